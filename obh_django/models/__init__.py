from obh_django.models.attempt import PaymentAttempt
from obh_django.models.choices import (
    Action,
    Event,
    Loss,
    Outcome,
    Reason,
    RefundStatus,
    Route,
    SessionState,
    Status,
    Why,
)
from obh_django.models.records import Breaker, Heartbeat, HistoryEntry, Refund, Report
from obh_django.models.session import BankSession

__all__ = [
    "Action",
    "BankSession",
    "Breaker",
    "Event",
    "Heartbeat",
    "HistoryEntry",
    "Loss",
    "Outcome",
    "PaymentAttempt",
    "Reason",
    "Refund",
    "RefundStatus",
    "Report",
    "Route",
    "SessionState",
    "Status",
    "Why",
]
