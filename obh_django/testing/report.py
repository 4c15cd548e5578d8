"""A stand-in bank's books, as the file that a bank's panel would export."""

import csv
import io
import re
from collections.abc import Iterable
from datetime import timedelta, timezone

import jdatetime  # type: ignore[import-untyped]

from obh_django.testing.banks.payment import Payment

TEHRAN = timezone(timedelta(hours=3, minutes=30))
_HEADINGS = (
    *("شماره سفارش", "توکن", "رسید", "شماره مرجع", "مبلغ (ریال)", "وضعیت", "تاریخ تراکنش", "زمان تراکنش"),
    *("شماره کارت", "کارمزد", "مبلغ استرداد", "شماره استرداد"),
)
_SUCCEEDED, _FAILED = "موفق", "ناموفق"


def as_csv(payments: Iterable[Payment], month: str = "") -> bytes:
    """Every payment that the customer finished, or those of one Jalali month, written like 1405/09."""
    wanted = _year_and_month(month) if month else None
    output = io.StringIO()
    writer = csv.writer(output)
    writer.writerow(_HEADINGS)
    for payment in payments:
        when = jdatetime.datetime.fromtimestamp(payment.paid_at or payment.opened_at, TEHRAN)
        if not payment.is_open and wanted in (None, (when.year, when.month)):
            writer.writerow(map(_inert, _row(payment, when)))
    return output.getvalue().encode("utf-8-sig", errors="replace")


def _year_and_month(month: str) -> tuple[int, int]:
    found = re.fullmatch(r"(\d{4})[/-](\d{1,2})", month.strip())
    if not found or not 1 <= int(found[2]) <= 12:
        raise ValueError("Give month as a Jalali year and month, like 1405/09.")
    return int(found[1]), int(found[2])


def _row(payment: Payment, when: jdatetime.datetime) -> list[str]:
    return [
        payment.order_number,
        payment.token,
        payment.receipt,
        payment.reference_number or payment.receipt,
        str(payment.amount),
        _FAILED if payment.state in ("cancelled", "returned") else _SUCCEEDED,
        f"{when.year}/{when.month:02}/{when.day:02}",
        f"{when.hour:02}:{when.minute:02}:{when.second:02}",
        payment.card,
        "" if payment.fee is None else str(payment.fee),
        str(payment.refunded or ""),
        " ".join(refund.number for refund in payment.refunds if refund.number),
    ]


def _inert(cell: str) -> str:
    """A spreadsheet would run an order id that looks like a formula."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@")) else cell
