"""The work that is waiting for `retry-pending`."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from django.db.models import Count, Min, Q, QuerySet
from django.db.models.functions import Coalesce
from django.utils import timezone

from obh_django.models import HistoryEntry, PaymentAttempt, Status, schedule
from obh_django.services.delivery import undelivered
from obh_django.validation import Order

OVERDUE_AFTER = timedelta(minutes=5)


def due_attempts(now: datetime, order: Order | None = None) -> QuerySet[PaymentAttempt]:
    attempts = PaymentAttempt.current()
    if order is None:
        return attempts.filter(check_at__lte=now).order_by("check_at")
    watched = Q(status=Status.ABANDONED, reference__isnull=False)
    return attempts.for_order(order).filter(Q(is_open=True) | Q(check_at__isnull=False) | watched)


def due_signals(now: datetime, order: Order | None = None) -> QuerySet[HistoryEntry]:
    entries = undelivered().select_related("attempt")
    if order is None:
        return entries.filter(deliver_at__lte=now).order_by("deliver_at")
    return entries.filter(attempt__in=PaymentAttempt.current().for_order(order))


def plan(order: Order | None = None) -> Iterator[tuple[str, str]]:
    """Yield the key of each attempt that a pass would work on now, and what it would do."""
    now = timezone.now()
    for entry in due_signals(now, order).iterator():
        yield entry.attempt.idempotency_key, f"deliver {entry.signal}"
    for attempt in due_attempts(now, order).iterator():
        step, ending = ("read", "pending") if attempt.reference else ("resend", "unanswered")
        is_last = attempt.is_open and now >= schedule.give_up_at(attempt)
        yield attempt.idempotency_key, f"{step}, and abandon if still {ending}" if is_last else step


def measure() -> tuple[int, float | None]:
    """Count what is due, or has failed and awaits another try, and give the oldest one's age in seconds."""
    now = timezone.now()
    # A range keeps both queries on their index, however many finished rows there are.
    horizon = now + schedule.LONGEST_DELAY
    attempts = (
        PaymentAttempt.current()
        .filter(Q(check_at__lte=now) | Q(unanswered_since__isnull=False), check_at__lte=horizon)
        .aggregate(count=Count("*"), since=Min(Coalesce("unanswered_since", "check_at")))
    )
    signals = (
        HistoryEntry.current()
        .filter(Q(deliver_at__lte=now) | Q(failures__gt=0), deliver_at__lte=horizon)
        .aggregate(count=Count("*"), since=Min("created_at"))
    )
    oldest = min(filter(None, [attempts["since"], signals["since"]]), default=None)
    return attempts["count"] + signals["count"], None if oldest is None else (now - oldest).total_seconds()


def is_overdue() -> bool:
    cutoff = timezone.now() - OVERDUE_AFTER
    # first(), unlike exists(), keeps the ordering that makes the planner use the index.
    return bool(due_attempts(cutoff).first() or due_signals(cutoff).first())
