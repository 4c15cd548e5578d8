from obh_django.models.attempt import LostRace, PaymentAttempt
from obh_django.models.history import HistoryEntry, Origin
from obh_django.models.monitoring import Heartbeat, ProviderState
from obh_django.models.refund import Refund, RefundStatus
from obh_django.models.report import Report
from obh_django.models.session import BankSession, Loss, SessionState
from obh_django.models.situations import Situation
from obh_django.models.states import Action, Event, Outcome, Reason, Route, Status

__all__ = [
    "Action",
    "BankSession",
    "Event",
    "Heartbeat",
    "HistoryEntry",
    "Loss",
    "LostRace",
    "Origin",
    "Outcome",
    "PaymentAttempt",
    "ProviderState",
    "Reason",
    "Refund",
    "RefundStatus",
    "Report",
    "Route",
    "SessionState",
    "Situation",
    "Status",
]
