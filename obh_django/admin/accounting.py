"""The export and the totals. Both count what OBH took, which for a mismatch is not what was asked."""

import csv
import io
import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from django.db.models import Case, Count, Q, Sum, Value, When
from django.http import StreamingHttpResponse
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from obh_django.admin.finding import Attempts
from obh_django.models import Reason, Status

MONEY_LABELS = {"paid": _("Paid an order"), "review": _("Under review"), "refunded": _("Refunded")}
_MONEY = Case(
    When(~Q(status=Status.COMPLETED), then=Value("")),
    When(refunded_at__isnull=False, then=Value("refunded")),
    When(Q(pays_order=None) | Q(review_reasons__has_key=Reason.OBJECTION.value), then=Value("review")),
    default=Value("paid"),
)
_COLUMNS = {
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
}


def totals(attempts: Attempts) -> list[dict[str, Any]]:
    groups = (
        attempts.filter(status=Status.COMPLETED)
        .annotate(money=_MONEY)
        .values("received_environment", "money")
        .annotate(count=Count("*"), rials=Sum("received_amount"))
        .order_by("received_environment", "money")
    )
    environments = {"test": _("Test"), "live": _("Live")}
    return [
        {
            **group,
            "label": MONEY_LABELS[group["money"]],
            "environment": environments.get(group["received_environment"], group["received_environment"]),
        }
        for group in groups
    ]


def export(attempts: Attempts) -> StreamingHttpResponse:
    # Resolved now: the rows are written after the request's language and time zone are gone.
    header, zone = [str(label) for label in _COLUMNS.values()], timezone.get_current_timezone()
    rows = attempts.annotate(money=_MONEY).values(*_COLUMNS, "received_environment")

    def cell(value: object) -> object:
        if isinstance(value, datetime):
            return f"{value.astimezone(zone) if value.tzinfo else value:%Y-%m-%d %H:%M:%S}"
        if isinstance(value, int):
            return value if value < 10**15 else f"'{value}"
        return _as_text(value) if isinstance(value, str) else value

    def lines() -> Iterator[str]:
        yield "\ufeff" + _line(header)  # Without the mark, Excel does not read the file as UTF-8.
        for row in rows.iterator():
            row["environment"] = row["received_environment"] or row["environment"]
            yield _line([cell(row[name]) for name in _COLUMNS])

    disposition = {"Content-Disposition": 'attachment; filename="payments.csv"'}
    return StreamingHttpResponse(lines(), content_type="text/csv; charset=utf-8", headers=disposition)


def _as_text(text: str) -> str:
    """Put an apostrophe before whatever a spreadsheet would run, round, or take for a date."""
    # Where Excel splits on semicolons, what follows one, or a line break, starts a cell.
    text = re.sub(r"([;\t\r\n][\s\"]*)(?=[=+\-@])", r"\1'", text)
    is_safe = not text or text[0].isalpha() or re.fullmatch(r"[1-9][0-9]{0,10}|[0-9]+\*+[0-9]+", text)
    return text if is_safe else f"'{text}"


def _line(cells: list[Any]) -> str:
    buffer = io.StringIO()
    csv.writer(buffer).writerow(cells)
    return buffer.getvalue()
