from obh_django.models.attempt import Answer, LostRace, PaymentAttempt
from obh_django.models.history import Cause, HistoryEntry
from obh_django.models.states import Action, Announcement, Outcome, Reason, Route, Status

__all__ = [
    "Action",
    "Announcement",
    "Answer",
    "Cause",
    "HistoryEntry",
    "LostRace",
    "Outcome",
    "PaymentAttempt",
    "Reason",
    "Route",
    "Status",
]
