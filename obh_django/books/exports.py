"""The two exports. Both are read in batches, since MySQL's driver holds a whole result in memory."""

import heapq
from collections import defaultdict
from collections.abc import Iterator
from operator import itemgetter
from typing import Any

from django.db.models import F, Q, QuerySet
from django.utils.translation import gettext_lazy as _

from obh_django import dates
from obh_django.books.spreadsheet import Sheet, Verbatim
from obh_django.books.statement import Source, Statement
from obh_django.books.totals import MONEY
from obh_django.models import BankSession, PaymentAttempt, Refund, RefundStatus, SessionState

BATCH_SIZE = 2000
#: What `BankSession.numbers` reads. Whole sessions would make an export half as slow again.
_NUMBER_COLUMNS = [
    "bank",
    "order_number",
    "token",
    "long_token",
    "receipt",
    "verified_receipt",
    "reference_number",
    "trace_number",
]

#: Each number is empty where the gateway does not have it.
_GATEWAY_COLUMNS = {
    "order_number": _("Bank order number"),
    "refund_number": _("Refund number"),
    "refund_reference": _("Refund reference"),
    "fee": _("Fee (rials)"),
    "token": _("Token"),
    "receipt": _("Receipt number"),
}
# Merchants' spreadsheets rely on the order, so a new column goes last.
_ATTEMPT_COLUMNS = {
    "order_id": _("Order"),
    "number": _("Attempt"),
    "status": _("Status"),
    "money": _("Money"),
    "amount": _("Asked (rials)"),
    "received_amount": _("Received (rials)"),
    "environment": _("Environment"),
    "gateway": _("Gateway"),
    "reference": _("OBH reference"),
    "trace_number": _("Trace number"),
    "reference_number": _("Bank reference number"),
    "masked_card_number": _("Card"),
    "customer_mobile": _("Mobile"),
    "description": _("Description"),
    "idempotency_key": _("Idempotency key"),
    "created_at": _("Created"),
    "completed_at": _("Paid at"),
    "refunded_at": _("Refunded at"),
    "created_at_jalali": _("Created (Jalali)"),
    "completed_at_jalali": _("Paid at (Jalali)"),
    "refunded_at_jalali": _("Refunded at (Jalali)"),
    "account": _("Account"),
    "refunded": _("Refunded (rials)"),
    **_GATEWAY_COLUMNS,
}
_MOVEMENT_COLUMNS = [_("Date"), _("Date (Jalali)"), _("Kind"), _("Amount (rials)")]
# No card or mobile: erasing them later would change a closed month's file.
_PAYMENT_COLUMNS = {
    "received_environment": _("Environment"),
    "account": _("Account"),
    "gateway": _("Gateway"),
    "order_id": _("Order"),
    "number": _("Attempt"),
    "reference": _("OBH reference"),
    "trace_number": _("Trace number"),
    "reference_number": _("Bank reference number"),
}


def of_attempts(attempts: QuerySet[PaymentAttempt]) -> Sheet:
    """One line for each attempt, newest first."""
    return Sheet(list(_ATTEMPT_COLUMNS.values()), _attempt_lines(attempts))


def of_statement(statement: Statement) -> Sheet:
    """One line for each payment and each refund, oldest first."""
    header = [*_MOVEMENT_COLUMNS, *_PAYMENT_COLUMNS.values(), *_GATEWAY_COLUMNS.values()]
    lines = (
        [line["moment"], Verbatim(dates.jalali(line["moment"])), line["kind"], line["rials"]]
        + [line[name] for name in (*_PAYMENT_COLUMNS, *_GATEWAY_COLUMNS)]
        for line in statement_lines(statement)
    )
    return Sheet(header, lines)


def statement_lines(statement: Statement) -> Iterator[dict[str, Any]]:
    """Oldest first. The `rials` of a refund are negative."""
    return heapq.merge(*map(_movements, statement.sources()), key=itemgetter("moment"))


def _attempt_lines(attempts: QuerySet[PaymentAttempt]) -> Iterator[list[Any]]:
    rows = attempts.annotate(money=MONEY, refunded=F("refunded_sum"), moment=F("created_at"))
    stored = [
        name for name in _ATTEMPT_COLUMNS if not name.endswith("_jalali") and name not in _GATEWAY_COLUMNS
    ]
    for batch in _batches(rows, [*stored, "received_environment", "fee"], newest_first=True):
        pks = [row["pk"] for row in batch]
        payments = _payment_numbers(pks)
        refunds = defaultdict(list)
        for refund in _refunds().filter(attempt__in=pks, status=RefundStatus.SUCCEEDED):
            refunds[refund.attempt_id].append(refund.numbers)
        for row in batch:
            row["environment"] = row["received_environment"] or row["environment"]
            for name in ("created_at", "completed_at", "refunded_at"):
                row[f"{name}_jalali"] = Verbatim(dates.jalali(row[name]))
            row |= _number_cells(payments.get(row["pk"], {}), refunds[row["pk"]])
            yield [row[name] for name in _ATTEMPT_COLUMNS]


def _movements(source: Source) -> Iterator[dict[str, Any]]:
    of_attempt = {name: source.path + name for name in (*_PAYMENT_COLUMNS, "id", "provider", "fee")}
    is_payment = source.kind == "payment"
    for batch in _batches(source.rows, ["rials", *of_attempt.values()]):
        payments = _payment_numbers([row[of_attempt["id"]] for row in batch])
        refunds = {} if is_payment else _refunds().in_bulk([row["pk"] for row in batch])
        for row in batch:
            line = {name: row[column] for name, column in of_attempt.items()}
            numbers = payments.get(line["id"], {})
            refund_numbers = {} if is_payment else refunds[row["pk"]].numbers
            yield {
                **line,
                **_number_cells(numbers, [refund_numbers]),
                "numbers": numbers,
                "refund_numbers": refund_numbers,
                "moment": row["moment"],
                "kind": source.kind,
                "rials": row["rials"] if is_payment else -row["rials"],
                "fee": line["fee"] if is_payment else None,
            }


def _number_cells(payment: dict[str, str], refunds: list[dict[str, str]]) -> dict[str, str]:
    cells = {name: payment.get(name, "") for name in ("order_number", "token", "receipt")}
    for column, name in (("refund_number", "order_number"), ("refund_reference", "reference")):
        cells[column] = " ".join(each[name] for each in refunds if name in each)
    return cells


def _payment_numbers(attempt_pks: list[int]) -> dict[int, dict[str, str]]:
    """Of the session that paid each attempt, or else of the last that its customer saw."""
    sessions = BankSession.current().filter(attempt__in=attempt_pks).order_by("pk")
    seen, paid = {}, {}
    for session in sessions.only("attempt", "state", "shown_at", *_NUMBER_COLUMNS):
        if session.state == SessionState.TAKEN:
            paid[session.attempt_id] = session.numbers
        elif session.shown_at:
            seen[session.attempt_id] = session.numbers
    return seen | paid


def _refunds() -> QuerySet[Refund]:
    """With just what their `numbers` need."""
    refunds = Refund.current().select_related("attempt").order_by("pk")
    return refunds.only("order_number", "reference", "attempt__provider")


def _batches(
    rows: QuerySet[Any], columns: list[str], *, newest_first: bool = False
) -> Iterator[list[dict[str, Any]]]:
    """In the order of `moment`. Each batch starts after the last row of the one before."""
    sign, past = ("-", "lt") if newest_first else ("", "gt")
    ordered = rows.order_by(f"{sign}moment", f"{sign}pk").values("pk", "moment", *columns)
    rest = Q()
    while batch := list(ordered.filter(rest)[:BATCH_SIZE]):
        yield batch
        moment, pk = batch[-1]["moment"], batch[-1]["pk"]
        rest = Q((f"moment__{past}e", moment)) & (Q((f"moment__{past}", moment)) | Q((f"pk__{past}", pk)))
