"""Reads the shop's tables."""

import json
from collections import Counter, defaultdict
from datetime import datetime

from benchmarks.soak import audit
from benchmarks.soak.shop.models import Shipment
from obh_django.models import (
    BankSession,
    HistoryEntry,
    PaymentAttempt,
    Reason,
    Refund,
    Report,
)
from obh_django.testing import rules
from obh_django.testing.faults import DIVERTED, REFUSED
from obh_django.testing.server import StandIn


def read(server: StandIn) -> dict[int, list[audit.Attempt]]:
    """Each order's attempts."""
    stuck, reported = _unfinished(), _reported(server)
    shipments = Counter(Shipment.objects.values_list("payment_reference", flat=True))
    sessions = BankSession.current().values_list("attempt_id", flat=True)
    had_session = set(sessions)
    strays = Counter(sessions.filter(state="stray"))
    refunds: Counter[tuple[int, str]] = Counter()
    for refund in Refund.current():
        refunds[refund.attempt_id, refund.status] += refund.amount
    attempts = defaultdict(list)
    for each in PaymentAttempt.objects.iterator():
        attempts[int(each.order_id)].append(
            audit.Attempt(
                pk=each.pk,
                status=each.status,
                is_stuck=each.pk in stuck,
                reasons=set(each.review_reasons),
                is_reportable=each.pk in had_session and each.provider in rules.GATEWAYS,
                received=each.received_amount or 0,
                strays=strays[each.pk] if Reason.STRAY in each.review_reasons else 0,
                shipments=shipments[str(each.reference)],
                refunded=refunds[each.pk, "succeeded"],
                refunds_pending=refunds[each.pk, "pending"],
                reported=reported[str(each.reference)],
            )
        )
    return attempts


def has_work_due(by: datetime) -> bool:
    return (
        PaymentAttempt.current().filter(check_at__lte=by).exists()
        or HistoryEntry.current().filter(deliver_at__lte=by).exists()
        or Report.current().filter(check_at__lte=by).exists()
    )


def _unfinished() -> set[int]:
    """The attempts for which the app still has work. A refund that staff have been given is theirs."""
    pending = Refund.current().filter(status="pending").select_related("attempt")
    undelivered = HistoryEntry.current().exclude(deliver_at=None).select_related("attempt")
    return {
        *PaymentAttempt.objects.open().values_list("pk", flat=True),
        *BankSession.current().filter(state__in=["paid", "verifying"]).values_list("attempt_id", flat=True),
        # `payment_completed` waits for a whole refund that is pending, and the refund is counted below.
        *(
            each.attempt_id
            for each in undelivered
            if each.signal != "payment_completed" or not each.attempt.is_being_refunded()
        ),
        *Report.current().exclude(check_at=None).values_list("attempt_id", flat=True),
        *(each.attempt_id for each in pending if Reason.REFUND_UNCLEAR not in each.attempt.review_reasons),
    }


def _reported(server: StandIn) -> dict[str, set[str]]:
    """From the calls, since OBH's ledger refuses a second status and would hide it."""
    statuses = defaultdict(set)
    for call in server.calls:
        if call.kind == "report" and call.target in server.reports and call.fault not in REFUSED + DIVERTED:
            statuses[call.target].add(json.loads(call.body)["data"]["status"])
    return statuses


def describe(order: audit.Order) -> list[str]:
    """A line for each row that is stored about it."""
    pks = [each.pk for each in order.attempts]
    tables = [PaymentAttempt.current().filter(pk__in=pks)] + [
        table.current().filter(attempt__in=pks) for table in (BankSession, Refund, Report, HistoryEntry)
    ]
    return [
        " ".join([table.model.__name__, *(f"{name}={value}" for name, value in row.items() if value)])
        for table in tables
        for row in table.values()
    ]
