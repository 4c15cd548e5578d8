"""What the pages of totals and of the statement show, and the download of an export."""

import tempfile
from collections.abc import AsyncIterator
from itertools import groupby, islice
from typing import IO, Any

from asgiref.sync import sync_to_async
from django.core.handlers.asgi import ASGIRequest
from django.db.models import F
from django.http import FileResponse, HttpRequest
from django.utils.text import capfirst
from django.utils.translation import gettext as _

from obh_django.admin.periods import DateFilter
from obh_django.books import exports, spreadsheet
from obh_django.books.periods import today
from obh_django.books.statement import Figures, Statement
from obh_django.templatetags.obh import bank_name

MOST_NOTED = 20
MOST_LINES = 1000


def name_filters(request: HttpRequest, changelist: Any) -> list[tuple[str, str]]:
    """Raises ValueError for a filter that the list would drop or misread, since the sums would then mislead."""
    named = [(_("Search"), changelist.query)] if changelist.query.strip() else []
    specs, _has_filters, lookups, *_rest = changelist.get_filters(request)
    unread = {name for name, values in changelist.get_filters_params().items() if any(values)} - set(lookups)
    for spec in specs:
        if isinstance(spec, DateFilter):
            named.insert(0, (_("Created"), str(spec.period_form.require())))
        elif unread.isdisjoint(spec.expected_parameters()):
            continue
        elif chosen := [str(each["display"]) for each in spec.choices(changelist) if each["selected"]]:
            named.append((capfirst(spec.title), ", ".join(chosen)))
        else:
            continue
        unread -= set(spec.expected_parameters())
    if unread:
        raise ValueError(
            _("The filter “%(name)s” has a value that the list does not offer.") % {"name": min(unread)}
        )
    return named + [(name, ", ".join(request.GET.getlist(name))) for name in lookups]


def money_name(environment: str) -> str:
    return {"live": _("Live money"), "test": _("Test money")}.get(environment, environment)


def totals_sections(totals: list[dict[str, Any]]) -> list[dict[str, Any]]:
    sections = []
    for code, group in groupby(totals, key=lambda row: row["received_environment"]):
        rows = list(group)
        total = {name: sum(row[name] for row in rows) for name in ("count", "rials", "refunded", "kept")}
        rows = [*rows, {"label": _("Together"), **total}] if len(rows) > 1 else rows
        sections.append({"code": code, "name": money_name(code), "rows": rows})
    return sections


def statement_sections(statement: Statement) -> list[dict[str, Any]]:
    days = [day for day in statement.period.days() if day <= today()] if statement.period.is_short else []
    by_day = statement.by_day(days) if len(days) > 1 else {}
    sections = []
    for code, group in groupby(statement.by_bank().items(), key=lambda item: item[0][0]):
        banks = [
            {"account": account, "gateway": gateway, "name": bank_name(gateway), "figures": figures}
            for (_code, account, gateway), figures in group
        ]
        sections.append(
            {
                "code": code,
                "name": money_name(code),
                "banks": banks,
                "total": Figures.sum(each["figures"] for each in banks),
                "days": [
                    (day, by_day.get((code, index), Figures())) for index, day in enumerate(days) if by_day
                ],
            }
        )
    return sections


def statement_lines(statement: Statement) -> list[dict[str, Any]] | None:
    """None if there are too many for a page."""
    lines = list(islice(exports.statement_lines(statement), MOST_LINES + 1))
    return (
        [{**line, "bank": bank_name(line["gateway"])} for line in lines] if len(lines) <= MOST_LINES else None
    )


def statement_notes(statement: Statement) -> list[dict[str, Any]]:
    """Whatever may make a bank's own figures differ from the statement."""
    own = {"attempt_pk": F("pk"), "order": F("order_id"), "env": F("received_environment")}
    related = {
        "attempt_pk": F("attempt_id"),
        "order": F("attempt__order_id"),
        "env": F("attempt__environment"),
    }
    notes: dict[str, Any] = {
        _(
            "Counted above, and still under review. If you refund one, that counts on the day of the refund."
        ): (statement.under_review().values(rials=F("received_amount"), **own)),
        _(
            "Not counted above: refunds that the bank has not confirmed. Each counts on the day that it does."
        ): (statement.pending_refunds().values(rials=F("amount"), **related)),
        _(
            "Not counted above: extra money that a bank took, which staff return through the bank's own panel."
        ): (statement.strays().values(rials=F("received_amount"), **related)),
        _(
            "Not counted above: payments that the bank has not yet confirmed, but may have taken. "
            "One that pays its order counts on the day that it is confirmed."
        ): (statement.unclear_claims().values(rials=F("attempt__amount"), **related)),
        _(
            "Not counted above: money that OBH reports for these orders, which is linked to no attempt. The amount "
            "is the one that was asked for. Each counts on the day that you link it."
        ): (statement.unlinked().values(rials=F("amount"), **own | {"env": F("environment")})),
    }
    return [
        {"text": text, "rows": rows[:MOST_NOTED], "more": max(count - MOST_NOTED, 0)}
        for text, rows in notes.items()
        if (count := rows.count())
    ]


def download(request: HttpRequest, sheet: spreadsheet.Sheet, name: str, kind: str) -> FileResponse:
    """Written to disk first, so that a failure is an error and a broken download is shorter than its length."""
    file = tempfile.TemporaryFile()  # noqa: SIM115
    spreadsheet.write(sheet, file, kind)
    file.seek(0)
    response = FileResponse(
        file, as_attachment=True, filename=f"{name}.{kind}", content_type=spreadsheet.CONTENT_TYPES[kind]
    )
    if isinstance(request, ASGIRequest):  # There Django would read a plain file into memory.
        response.streaming_content = _blocks(file)
    return response


async def _blocks(file: IO[bytes]) -> AsyncIterator[bytes]:
    while block := await sync_to_async(file.read)(2**16):
        yield block
