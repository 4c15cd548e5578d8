"""Reads the stand-ins' ledgers and the shop's tables. What the customers did joins the two."""

import json
from collections import Counter, defaultdict
from typing import Any

from benchmarks.soak import audit
from benchmarks.soak.customers import Customer, Payment
from example_project.shop.models import Order, Shipment
from obh_django.models import (
    BankSession,
    HistoryEntry,
    PaymentAttempt,
    Reason,
    Refund,
    Report,
    SessionState,
    balance,
)
from obh_django.services.outbox import undelivered
from obh_django.testing.faults import DIVERTED, REFUSED
from obh_django.testing.server import StandIn

TOO_SLOW = "we were too slow"


def unfinished() -> set[int]:
    """The attempts for which the app still has work. A refund that staff have been given is theirs."""
    pending = Refund.current().filter(status="pending").select_related("attempt")
    return {
        *PaymentAttempt.objects.open().values_list("pk", flat=True),
        # `payment_completed` waits for a whole refund that is pending, and the refund is counted below.
        *(
            each.attempt_id
            for each in undelivered().select_related("attempt")
            if each.signal != "payment_completed" or not balance.is_being_refunded(each.attempt)
        ),
        *Report.current().exclude(check_at=None).values_list("attempt_id", flat=True),
        *(each.attempt_id for each in pending if Reason.REFUND_UNCLEAR not in each.attempt.review_reasons),
    }


def describe(order: audit.Order) -> str:
    """All that is stored about it, since the database is dropped after the run."""
    tables, pks = (BankSession, Refund, Report, HistoryEntry), [each.pk for each in order.attempts]
    rows: list[Any] = [*PaymentAttempt.objects.filter(pk__in=pks).values()]
    rows += [row for table in tables for row in table.current().filter(attempt__in=pks).values()]
    lines = (" ".join(f"{name}={value}" for name, value in row.items() if value) for row in rows)
    return "\n  ".join([str(order), *lines])


def read_orders(server: StandIn, customers: list[Customer]) -> list[audit.Order]:
    orders = {str(order.pk): (order.get_absolute_url(), audit.Order()) for order in Order.objects.all()}
    for order_pk, attempt in _read_attempts(server):
        orders[order_pk][1].attempts.append(attempt)
    by_url = dict(orders.values())
    for customer in customers:
        if order := by_url.get(customer.order):
            order.refunds_asked = customer.refunds_asked
            for amount, refunds in _kept(server, customer).values():
                order.kept.append(amount)
                order.refunds_made += refunds
    return list(by_url.values())


def _read_attempts(server: StandIn) -> list[tuple[str, audit.Attempt]]:
    stuck, shipments = unfinished(), Counter(Shipment.objects.values_list("payment_reference", flat=True))
    opened = BankSession.current().exclude(state=SessionState.UNOPENED)
    had_session = set(opened.values_list("attempt_id", flat=True))
    refunds: Counter[tuple[int, str]] = Counter()
    for refund in Refund.current():
        refunds[refund.attempt_id, refund.status] += refund.amount
    # From the calls, since OBH's ledger refuses a second status and would hide it.
    reported = defaultdict(set)
    for call in server.calls:
        if (
            call.kind == "report"
            and call.target in server.reports
            and call.fault not in (*REFUSED, *DIVERTED)
        ):
            reported[call.target].add(json.loads(call.body)["data"]["status"])
    return [
        (
            str(each.order_pk),
            audit.Attempt(
                pk=each.pk,
                status=each.status,
                is_stuck=each.pk in stuck,
                reasons=set(each.review_reasons),
                had_session=each.pk in had_session,
                received=each.received_amount or 0,
                shipments=shipments[str(each.reference)],
                refunded=refunds[each.pk, "succeeded"],
                refunds_pending=refunds[each.pk, "pending"],
                reported=reported[str(each.reference)],
            ),
        )
        for each in PaymentAttempt.objects.iterator()
    ]


def _kept(server: StandIn, customer: Customer) -> dict[str, tuple[int, list[int]]]:
    """The amount and the refunds of each of the customer's payments that was kept, by its token."""
    kept: dict[str, tuple[int, list[int]]] = {}
    for provider, token in (payment.page for payment in customer.payments):
        if provider == "obh":
            if (hosted := server.ledger.read(token))["status"] == "completed":
                kept[token] = int(hosted["amount"]), []
        elif (direct := server.banks[provider].by_token(token)) and direct.state == "kept":
            kept[token] = direct.amount, [refund.amount for refund in direct.refunds]
    return kept


def returned(server: StandIn, customers: list[Customer]) -> Counter[str]:
    """The payments that went back to the customer without being taken, by cause."""
    heard = set(BankSession.current().exclude(called_back_at=None).values_list("token", flat=True))
    causes = Counter({TOO_SLOW: 0})
    for customer in customers:
        kept = _kept(server, customer)
        for payment in customer.payments:
            if payment.page.token not in kept:
                causes[_cause(payment, is_second=bool(kept), was_heard=payment.page.token in heard)] += 1
    return causes


def _cause(payment: Payment, *, is_second: bool, was_heard: bool) -> str:
    if is_second:
        return "paid twice"
    if payment.is_late:
        return "paid late"
    if not payment.came_back:
        return f"never came back from {payment.page.provider}"
    return "callback lost in a kill" if payment.was_cut_off and not was_heard else TOO_SLOW
