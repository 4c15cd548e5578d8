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
from obh_django.books.totals import MONEY, REFUNDED
from obh_django.models import BankSession, PaymentAttempt, Refund, RefundStatus, SessionState

BATCH_SIZE = 2000

_BANK_COLUMNS = {
    "bank_order_number": _("Bank order number"),
    "refund_number": _("Refund number"),
    "refund_reference": _("Refund reference"),
    "fee": _("Fee (rials)"),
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
    **_BANK_COLUMNS,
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
    header = [*_MOVEMENT_COLUMNS, *_PAYMENT_COLUMNS.values(), *_BANK_COLUMNS.values()]
    lines = (
        [line["moment"], Verbatim(dates.jalali(line["moment"])), line["kind"], line["rials"]]
        + [line[name] for name in (*_PAYMENT_COLUMNS, *_BANK_COLUMNS)]
        for line in statement_lines(statement)
    )
    return Sheet(header, lines)


def statement_lines(statement: Statement) -> Iterator[dict[str, Any]]:
    """Oldest first. The `rials` of a refund are negative."""
    return heapq.merge(*map(_movements, statement.sources()), key=itemgetter("moment"))


def _attempt_lines(attempts: QuerySet[PaymentAttempt]) -> Iterator[list[Any]]:
    rows = attempts.annotate(money=MONEY, refunded=REFUNDED, moment=F("created_at"))
    stored = [name for name in _ATTEMPT_COLUMNS if not name.endswith("_jalali") and name not in _BANK_COLUMNS]
    for batch in _batches(rows, [*stored, "received_environment", "fee"], newest_first=True):
        pks = [row["pk"] for row in batch]
        order_numbers, refunds = _order_numbers(pks), _refunds(pks)
        for row in batch:
            row["environment"] = row["received_environment"] or row["environment"]
            for name in ("created_at", "completed_at", "refunded_at"):
                row[f"{name}_jalali"] = Verbatim(dates.jalali(row[name]))
            row["bank_order_number"] = order_numbers.get(row["pk"])
            row["refund_number"] = " ".join(str(number) for number, _theirs in refunds[row["pk"]] if number)
            row["refund_reference"] = " ".join(theirs for _number, theirs in refunds[row["pk"]] if theirs)
            yield [row[name] for name in _ATTEMPT_COLUMNS]


def _movements(source: Source) -> Iterator[dict[str, Any]]:
    of_attempt = {name: source.path + name for name in (*_PAYMENT_COLUMNS, "id", "fee")}
    of_refund = ["order_number", "reference"] if source.path else []
    is_payment = source.kind == "payment"
    for batch in _batches(source.rows, ["rials", *of_attempt.values(), *of_refund]):
        order_numbers = _order_numbers([row[of_attempt["id"]] for row in batch])
        for row in batch:
            line = {name: row[column] for name, column in of_attempt.items()}
            yield line | {
                "moment": row["moment"],
                "kind": source.kind,
                "rials": row["rials"] if is_payment else -row["rials"],
                "fee": line["fee"] if is_payment else None,
                "bank_order_number": order_numbers.get(line["id"]),
                "refund_number": str(row["order_number"] or "") if of_refund else "",
                "refund_reference": row["reference"] if of_refund else "",
            }


def _order_numbers(attempt_pks: list[int]) -> dict[int, str]:
    """Of the session that paid each attempt, or else of the last that its customer saw."""
    sessions = BankSession.current().filter(attempt__in=attempt_pks).order_by("pk")
    seen, paid = {}, {}
    for pk, number, state, shown_at in sessions.values_list("attempt", "order_number", "state", "shown_at"):
        if state == SessionState.TAKEN:
            paid[pk] = str(number)
        elif shown_at:
            seen[pk] = str(number)
    return seen | paid


def _refunds(attempt_pks: list[int]) -> dict[int, list[tuple[int | None, str]]]:
    """Our number and the bank's, for each refund that was made."""
    made = Refund.current().filter(attempt__in=attempt_pks, status=RefundStatus.SUCCEEDED).order_by("pk")
    found = defaultdict(list)
    for pk, number, reference in made.values_list("attempt", "order_number", "reference"):
        found[pk].append((number, reference))
    return found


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
