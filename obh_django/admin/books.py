"""The pages of the books: the statement, the list's totals, their exports, and the comparison with a gateway."""

import io
import shlex
import tempfile
from base64 import b64encode
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from functools import partial
from itertools import groupby, islice
from typing import IO, Any, TypeAlias

from asgiref.sync import sync_to_async
from django.contrib import admin
from django.contrib.admin.options import IncorrectLookupParameters
from django.core.exceptions import ImproperlyConfigured
from django.core.handlers.asgi import ASGIRequest
from django.db.models import F
from django.http import FileResponse, HttpRequest, HttpResponse, HttpResponseBase
from django.utils import timezone
from django.utils.text import capfirst, slugify
from django.utils.translation import gettext as _

from obh_django import accounts, dates
from obh_django.admin import pages
from obh_django.admin.periods import DateFilter, PeriodForm
from obh_django.books import comparing, exports, numbers, spreadsheet
from obh_django.books.comparing.result import describe
from obh_django.books.periods import Period, today
from obh_django.books.statement import Figures, Statement, of_account
from obh_django.books.totals import totals
from obh_django.providers.obh import Hosted
from obh_django.providers.registry import BANKS, display_name

Admin: TypeAlias = "admin.ModelAdmin[Any]"

#: On the statement's page: its lines, and the orders in one note.
MOST_LINES, MOST_NOTED = 1000, 20
#: What a web worker can write well within the usual timeout of 30 seconds.
MOST_EXPORTED = 50_000
#: Differences: of each cause on the page, and in its downloads. Those are inside the page, since nothing is kept.
MOST_SHOWN, MOST_DOWNLOADED = 100, 5000


def money_name(environment: str) -> str:
    return {"live": _("Live money"), "test": _("Test money")}.get(environment, environment)


# The statement


def statement_view(model_admin: Admin, request: HttpRequest) -> HttpResponse:
    form, gateway = _statement_form(request), request.GET.get("gateway", "")
    page = partial(pages.render, model_admin, request, "statement", _("Statement"), form=form)
    try:
        statement = _statement(model_admin, request)
    except ValueError as error:
        return page(bank=display_name(gateway), error=error, status=400)
    shows_lines = bool(gateway) or statement.period.first == statement.period.last
    return page(
        bank=display_name(gateway),
        sections=_sections(statement),
        notes=_notes(statement),
        shows_lines=shows_lines,
        lines=_lines(statement) if shows_lines else None,
    )


def _statement_form(request: HttpRequest) -> PeriodForm:
    return PeriodForm(request.GET, Period(*dates.this_month(jalali=dates.is_persian())))


def _statement(model_admin: Admin, request: HttpRequest) -> Statement:
    attempts = of_account(model_admin.get_queryset(request), request.GET.get("account", ""))
    return Statement(attempts, _statement_form(request).require(), request.GET.get("gateway", ""))


def _sections(statement: Statement) -> list[dict[str, Any]]:
    days = [day for day in statement.period.days() if day <= today()] if statement.period.is_short else []
    by_day = statement.by_day(days) if len(days) > 1 else {}
    sections = []
    for code, group in groupby(statement.by_bank().items(), key=lambda item: item[0][0]):
        banks = [
            {"account": account, "gateway": gateway, "name": display_name(gateway), "figures": figures}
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


def _lines(statement: Statement) -> list[dict[str, Any]] | None:
    """None if there are too many for a page."""
    lines = list(islice(exports.statement_lines(statement), MOST_LINES + 1))
    for line in lines:
        line["is_hosted"] = line["provider"] == Hosted.code
        if line["is_hosted"]:  # It has no session. These are the numbers that OBH passed on from the gateway.
            line["numbers"] = {
                name: line[name] for name in ("reference_number", "trace_number") if line[name]
            }
        line["numbers"] = numbers.labelled(line["numbers"])
        line["refund_numbers"] = numbers.labelled(line["refund_numbers"])
    return lines if len(lines) <= MOST_LINES else None


def _notes(statement: Statement) -> list[dict[str, Any]]:
    """Whatever may make a gateway's own figures differ from the statement."""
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
            "Not counted above: refunds that the gateway has not confirmed. Each counts on the day that it does."
        ): (statement.pending_refunds().values(rials=F("amount"), **related)),
        _(
            "Not counted above: extra money that a gateway took, which staff return through the gateway's own panel."
        ): (statement.strays().values(rials=F("received_amount"), **related)),
        _(
            "Not counted above: payments that the gateway has not yet confirmed, but may have taken. "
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


# The totals of the list


def totals_view(model_admin: Admin, request: HttpRequest) -> HttpResponse:
    page = partial(pages.render, model_admin, request, "totals", _("Totals"), form=PeriodForm(request.GET))
    try:
        attempts, filters = _filtered(model_admin, request)
    except ValueError as error:
        return page(error=error, status=400)
    found, sections = totals(attempts), []
    for code, group in groupby(found, key=lambda row: row["received_environment"]):
        rows = list(group)
        total = {name: sum(row[name] for row in rows) for name in ("count", "rials", "refunded", "kept")}
        rows = [*rows, {"label": _("Together"), **total}] if len(rows) > 1 else rows
        sections.append({"code": code, "name": money_name(code), "rows": rows})
    return page(totals=found, sections=sections, filters=filters)


def _filtered(model_admin: Admin, request: HttpRequest) -> tuple[pages.Attempts, list[tuple[str, str]]]:
    """The list's rows, and its filters in words."""
    try:
        changelist = model_admin.get_changelist_instance(request)
    except IncorrectLookupParameters:
        raise ValueError(_("The list's filters are not valid.")) from None
    return changelist.queryset, _name_filters(request, changelist)


def _name_filters(request: HttpRequest, changelist: Any) -> list[tuple[str, str]]:
    """Raises ValueError for a filter that the list would drop or misread, since the sums would then mislead."""
    named = [(_("Search"), changelist.query)] if changelist.query.strip() else []
    specs, _has_filters, lookups, *_rest = changelist.get_filters(request)
    unread = {name for name, values in changelist.get_filters_params().items() if any(values)} - set(lookups)
    for spec in specs:
        if isinstance(spec, DateFilter):
            named.insert(0, (_("Date"), str(spec.period_form.require())))
        elif unread.isdisjoint(spec.expected_parameters()):
            continue
        elif chosen := [str(each["display"]) for each in spec.choices(changelist) if each["selected"]]:
            named.append((capfirst(spec.title), _(", ").join(chosen)))
        else:
            continue
        unread -= set(spec.expected_parameters())
    if unread:
        raise ValueError(
            _("The filter “%(name)s” has a value that the list does not offer.") % {"name": min(unread)}
        )
    return named + [(name, ", ".join(request.GET.getlist(name))) for name in lookups]


# Exports


def export_statement(model_admin: Admin, request: HttpRequest, kind: str) -> HttpResponseBase:
    try:
        statement = _statement(model_admin, request)
    except ValueError:
        return statement_view(model_admin, request)
    if statement.count_lines() > MOST_EXPORTED:
        return _too_large(model_admin, request, "statement", statement.period, kind)
    ends = [dates.jalali(day) for day in (statement.period.first, statement.period.last) if day]
    name = "_".join(filter(None, ["statement", slugify(request.GET.get("gateway", "")), *ends]))
    return _download(model_admin, request, exports.of_statement(statement), name, kind)


def export_attempts(model_admin: Admin, request: HttpRequest, kind: str) -> HttpResponseBase:
    try:
        attempts, _filters = _filtered(model_admin, request)
    except ValueError:
        return totals_view(model_admin, request)
    if attempts.order_by()[MOST_EXPORTED:].exists():
        return _too_large(model_admin, request, "attempts", PeriodForm(request.GET).require(), kind)
    return _download(model_admin, request, exports.of_attempts(attempts), "payments", kind)


def _too_large(
    model_admin: Admin, request: HttpRequest, what: str, period: Period, kind: str
) -> HttpResponse:
    options = {"--from": period.first, "--to": period.last}
    filters = {f"--{name}": request.GET.get(name) for name in ("account", "gateway")}
    words = [str(word) for option in (*options.items(), *filters.items()) if option[1] for word in option]
    command = shlex.join(["python", "manage.py", "obh_export", what, *words, "--output", f"{what}.{kind}"])
    back = pages.url(model_admin, "statement" if what == "statement" else "changelist")
    page = partial(pages.render, model_admin, request, "too_large", _("Too large to download"), status=400)
    return page(command=command, what=what, most=MOST_EXPORTED, back=back)


def _download(
    model_admin: Admin, request: HttpRequest, sheet: spreadsheet.Sheet, name: str, kind: str
) -> HttpResponseBase:
    """Written to disk first, so that a failure is an error and a broken download is shorter than its length."""
    if not spreadsheet.can_write(kind):
        return pages.render(
            model_admin, request, "no_excel", _("Export Excel"), error=spreadsheet.NO_EXCEL, status=400
        )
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


# The comparison


class ReportForm:
    """It starts with the period, the gateway and the account of the page that led to it, or with last month."""

    def __init__(self, request: HttpRequest) -> None:
        self.is_bound = request.method == "POST"
        query = request.POST if self.is_bound else request.GET
        self.gateway, self.account = query.get("gateway", ""), query.get("account", "")
        self.gateways = list(BANKS)
        self.file = request.FILES.get("file")
        self.days = PeriodForm(query, None if self.is_bound else Period(*dates.last_month(jalali=True)))
        self.days.rest.pop("csrfmiddlewaretoken", None)  # The rest goes into links.

    def accounts(self) -> list[str]:
        """Empty if there is nothing to choose."""
        names = {self.account} - {""}
        with suppress(ImproperlyConfigured):  # The system checks name it.
            names |= {account.name for account in accounts.listed()}
        return sorted(names) if len(names) > 1 or self.account else []

    def compare(self, attempts: pages.Attempts) -> comparing.Comparison:
        """Raises ValueError, with a message for staff."""
        if not self.gateway or self.file is None:
            raise ValueError(_("Choose the gateway, and the file of its report."))
        return comparing.compare(self.file, self.gateway, attempts, self.days.require(), self.account)


def compare_view(model_admin: Admin, request: HttpRequest) -> HttpResponse:
    with timezone.override(comparing.TIME_ZONE):
        form = ReportForm(request)
        page = partial(pages.render, model_admin, request, "compare", _("Compare with a gateway"), form=form)
        try:
            result = form.compare(model_admin.get_queryset(request)) if form.is_bound else None
        except ValueError as error:
            return page(error=error, status=400).render()
        # Drawn now, while that time zone is current.
        return page(**_findings(result) if result else {}).render()


def _findings(result: comparing.Comparison) -> dict[str, Any]:
    groups = [
        {"title": cause.title, "advice": cause.advice, "kind": cause.kind, "count": len(differences)}
        | {"rows": list(describe(differences[:MOST_SHOWN])), "more": len(differences[MOST_SHOWN:])}
        for cause, differences in result.by_cause().items()
    ]
    kinds = filter(spreadsheet.can_write, spreadsheet.CONTENT_TYPES) if groups else []
    return {
        "result": result,
        "groups": groups,
        "downloads": {kind: _data_url(result.as_sheet(MOST_DOWNLOADED), kind) for kind in kinds},
        "download_ends_at": MOST_DOWNLOADED if len(result.differences) > MOST_DOWNLOADED else None,
    }


def _data_url(sheet: spreadsheet.Sheet, kind: str) -> str:
    spreadsheet.write(sheet, file := io.BytesIO(), kind)
    return f"data:{spreadsheet.CONTENT_TYPES[kind].replace(' ', '')};base64,{b64encode(file.getvalue()).decode()}"


#: By route. The attempts' admin mounts them, and checks the permission to view.
VIEWS: dict[str, Callable[..., HttpResponseBase]] = {
    "statement": statement_view,
    "statement/export": partial(export_statement, kind="csv"),
    "statement/export/xlsx": partial(export_statement, kind="xlsx"),
    "totals": totals_view,
    "export": partial(export_attempts, kind="csv"),
    "export/xlsx": partial(export_attempts, kind="xlsx"),
    "compare": compare_view,
}
