"""The two CSV files. Both are read in batches, since MySQL's driver holds a whole result in memory."""

import heapq
from collections.abc import Iterator
from operator import itemgetter
from typing import IO, Any

from django.db.models import F, Q, QuerySet
from django.utils.translation import gettext_lazy as _

from obh_django import dates
from obh_django.books import spreadsheet
from obh_django.books.spreadsheet import Verbatim
from obh_django.books.statement import Source, Statement
from obh_django.books.totals import MONEY, REFUNDED
from obh_django.models import PaymentAttempt

BATCH_SIZE = 2000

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


def write_attempts(attempts: QuerySet[PaymentAttempt], file: IO[str]) -> None:
    """One line for each attempt, newest first."""
    spreadsheet.write(file, _ATTEMPT_COLUMNS.values(), _attempt_lines(attempts))


def write_statement(statement: Statement, file: IO[str]) -> None:
    """One line for each payment and each refund, oldest first."""
    lines = heapq.merge(*map(_statement_lines, statement.sources()), key=itemgetter(0))
    spreadsheet.write(file, [*_MOVEMENT_COLUMNS, *_PAYMENT_COLUMNS.values()], lines)


def _attempt_lines(attempts: QuerySet[PaymentAttempt]) -> Iterator[list[Any]]:
    rows = attempts.annotate(money=MONEY, refunded=REFUNDED, moment=F("created_at"))
    stored = [name for name in _ATTEMPT_COLUMNS if not name.endswith("_jalali")]
    for row in _in_batches(rows, [*stored, "received_environment"], newest_first=True):
        row["environment"] = row["received_environment"] or row["environment"]
        for name in ("created_at", "completed_at", "refunded_at"):
            row[f"{name}_jalali"] = Verbatim(dates.jalali(row[name]))
        yield [row[name] for name in _ATTEMPT_COLUMNS]


def _statement_lines(source: Source) -> Iterator[list[Any]]:
    columns = [source.path + name for name in _PAYMENT_COLUMNS]
    sign = 1 if source.kind == "payment" else -1
    for row in _in_batches(source.rows, ["rials", *columns]):
        movement = [row["moment"], Verbatim(dates.jalali(row["moment"])), source.kind, sign * row["rials"]]
        yield movement + [row[name] for name in columns]


def _in_batches(
    rows: QuerySet[Any], columns: list[str], *, newest_first: bool = False
) -> Iterator[dict[str, Any]]:
    """In the order of `moment`. Each batch starts after the last row of the one before."""
    sign, past = ("-", "lt") if newest_first else ("", "gt")
    ordered = rows.order_by(f"{sign}moment", f"{sign}pk").values("pk", "moment", *columns)
    rest = Q()
    while batch := list(ordered.filter(rest)[:BATCH_SIZE]):
        yield from batch
        moment, pk = batch[-1]["moment"], batch[-1]["pk"]
        rest = Q((f"moment__{past}e", moment)) & (Q((f"moment__{past}", moment)) | Q((f"pk__{past}", pk)))
