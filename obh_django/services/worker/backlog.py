"""The work that is waiting for `retry-pending`."""

from array import array
from collections.abc import Iterator
from datetime import datetime, timedelta
from enum import Enum, auto
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.db.models import Count, Min, Q, QuerySet
from django.db.models.functions import Coalesce
from django.utils import timezone

from obh_django.accounts import Account
from obh_django.models import (
    BankSession,
    Event,
    HistoryEntry,
    PaymentAttempt,
    Refund,
    RefundStatus,
    Report,
    Status,
    balance,
    schedule,
)
from obh_django.models.queries import ASKABLE
from obh_django.models.session import IN_CAPTURE
from obh_django.services.outbox import undelivered
from obh_django.validation import Order

OVERDUE_AFTER = timedelta(minutes=5)
PAGE_SIZE = 10_000
BATCH_SIZE = 50


class Kind(Enum):
    """In the order of what a delay costs. Reads come before resends, since a late read can lose a payment."""

    CLAIM = auto()
    READ = auto()
    RESEND = auto()
    SIGNAL = auto()
    REFUND = auto()
    DELIVERY = auto()
    OLD_READ = auto()
    OLD_RESEND = auto()
    REPORT = auto()
    #: Its last delivery killed the process, and the next may too.
    FATAL_SIGNAL = auto()
    #: Not a row, but a call to a provider that is down.
    PROBE = auto()


ROWS: list[Kind] = [kind for kind in Kind if kind is not Kind.PROBE]
SIGNALS = (Kind.SIGNAL, Kind.FATAL_SIGNAL)


def due(kind: Kind, now: datetime, order: Order | None = None) -> QuerySet[Any]:
    """What is due, longest first. For an `order`, all that it has left, whatever its schedule."""
    attempts = PaymentAttempt.current() if order is None else PaymentAttempt.current().for_order(order)
    if kind in SIGNALS:
        rows, column = HistoryEntry.current().filter(is_leased=kind is Kind.FATAL_SIGNAL), "deliver_at"
    elif kind in _OUTBOXES:
        rows, column = _OUTBOXES[kind].current(), "check_at"
    else:
        unfinished = (
            Q(check_at__lte=now) if order is None else ASKABLE & ~Q(status=Status.CONFLICT, check_at=None)
        )
        return attempts.filter(unfinished, _attempts_of(kind, now)).order_by("check_at", "pk")
    rows = rows.select_related("attempt").order_by(column, "pk")
    if order is None:
        return rows.filter(**{f"{column}__lte": now})
    return rows.filter(attempt__in=attempts).exclude(**{column: None})


_OUTBOXES: dict[Kind, Any] = {Kind.REFUND: Refund, Kind.DELIVERY: BankSession, Kind.REPORT: Report}


def in_pages(rows: QuerySet[Any], kind: Kind, *columns: str) -> Iterator[tuple[Any, ...]]:
    """The id and `columns` of rows that are `due`. A server-side cursor would not survive PgBouncer."""
    time = "deliver_at" if kind in SIGNALS else "check_at"
    rest = rows = rows.values_list(time, "pk", *columns)
    while True:
        page = list(rest[:PAGE_SIZE])
        yield from (row[1:] for row in page)
        if len(page) < PAGE_SIZE:
            return
        last_time, last_pk = page[-1][:2]
        rest = rows.filter(**{f"{time}__gte": last_time}).exclude(pk__lte=last_pk, **{time: last_time})


def in_batches(rows: QuerySet[Any], pks: "array[int]") -> Iterator[Any]:
    """Those of `pks` that are still among `rows` when their turn comes."""
    for start in range(0, len(pks), BATCH_SIZE):
        yield from rows.filter(pk__in=pks[start : start + BATCH_SIZE].tolist())


def _attempts_of(kind: Kind, now: datetime) -> Q:
    paid = BankSession.current().filter(state__in=IN_CAPTURE).order_by().values_list("attempt_id", flat=True)
    has_money = Q(pk__in=paid)
    if kind is Kind.CLAIM:
        return Q(pk__in=list(paid))  # As a list, so that the database starts from these few.
    is_young, is_unsent = Q(created_at__gt=now - _usual_window()), Q(status=Status.STARTED)
    return (
        (is_young if kind in (Kind.READ, Kind.RESEND) else ~is_young)
        & (is_unsent if kind in (Kind.RESEND, Kind.OLD_RESEND) else ~is_unsent)
        & ~has_money
    )


def _usual_window() -> timedelta:
    """It only orders the work, so one account's will do for all, and a bad setting must not stop signals."""
    try:
        return Account().checkout_window()
    except ImproperlyConfigured:
        return timedelta()


def plan(order: Order | None = None) -> Iterator[tuple[str, str]]:
    """Yield the key of each attempt that a pass would work on now, and what it would do."""
    now = timezone.now()
    for kind in ROWS:
        rows = due(kind, now, order)
        for row in in_batches(rows, array("q", (pk for (pk,) in in_pages(rows, kind)))):
            attempt = row if isinstance(row, PaymentAttempt) else row.attempt
            yield attempt.idempotency_key, _describe(kind, row, now)


def _describe(kind: Kind, row: Any, now: datetime) -> str:
    if isinstance(row, HistoryEntry):
        return f"deliver {row.signal}"
    if kind in _STEPS:
        return _STEPS[kind]
    step, ending = ("resend", "unanswered") if row.status == Status.STARTED else ("read", "pending")
    if row.is_open and now >= schedule.give_up_at(row):
        return "abandon" if row.is_direct else f"{step}, and abandon if still {ending}"
    return step


_STEPS = {
    Kind.CLAIM: "take the money",
    Kind.REFUND: "look up a refund",
    Kind.DELIVERY: "confirm the delivery",
    Kind.REPORT: "report to OBH",
}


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
    waiting = HistoryEntry.current().filter(
        Q(deliver_at__lte=now) | Q(failures__gt=0), deliver_at__lte=horizon
    )
    refunds = Refund.current().filter(status=RefundStatus.PENDING, attempt__in=waiting.values("attempt"))
    # Such a payment's signal waits for its refund, and so perhaps for staff.
    going_back = [
        each.attempt for each in refunds.select_related("attempt") if balance.is_being_refunded(each.attempt)
    ]
    signals = waiting.exclude(attempt__in=going_back, signal=Event.COMPLETED).aggregate(
        count=Count("*"), since=Min("created_at")
    )
    oldest = min(filter(None, [attempts["since"], signals["since"]]), default=None)
    return attempts["count"] + signals["count"], None if oldest is None else (now - oldest).total_seconds()


def is_overdue() -> bool:
    cutoff = timezone.now() - OVERDUE_AFTER
    attempts = PaymentAttempt.current().filter(check_at__lte=cutoff).order_by("check_at")
    # first(), unlike exists(), keeps the ordering that makes the planner use the index.
    return bool(
        attempts.first() or undelivered().filter(deliver_at__lte=cutoff).order_by("deliver_at").first()
    )


def unsent_reports() -> tuple[int, datetime | None]:
    """How many wait, and since when."""
    waiting = Report.current().filter(check_at__lte=timezone.now() + schedule.LONGEST_DELAY)
    found = waiting.aggregate(count=Count("*"), since=Min("created_at"))
    return found["count"], found["since"]
