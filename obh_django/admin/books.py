import shlex
from functools import partial
from typing import Any

from django.contrib.admin.options import IncorrectLookupParameters
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.urls import URLPattern, path
from django.utils.text import slugify
from django.utils.translation import gettext as _
from django.views.decorators.http import require_http_methods, require_safe

from obh_django import dates
from obh_django.admin import accounting, comparing, overview
from obh_django.admin.base import PagesAdmin
from obh_django.admin.finding import Attempts
from obh_django.admin.periods import PeriodForm
from obh_django.books import exports, spreadsheet
from obh_django.books.periods import Period
from obh_django.books.statement import Statement, of_account, of_gateway
from obh_django.books.totals import totals
from obh_django.templatetags.obh import bank_name

#: What a web worker can write well within the usual timeout of 30 seconds.
MOST_EXPORTED = 50_000


class BooksAdmin(PagesAdmin):
    change_list_template = "admin/obh_django/paymentattempt/dated_list.html"

    def books_urls(self) -> list[URLPattern]:
        views: dict[str, Any] = {
            "overview": require_safe(self.overview_view),
            "statement": require_safe(self.statement_view),
            "statement/export": require_safe(self.statement_export_view),
            "statement/export/xlsx": require_safe(partial(self.statement_export_view, kind="xlsx")),
            "totals": require_safe(self.totals_view),
            "export": require_safe(self.export_view),
            "export/xlsx": require_safe(partial(self.export_view, kind="xlsx")),
            "compare": require_http_methods(["GET", "HEAD", "POST"])(self.compare_view),
        }
        return [
            path(
                f"{route}/",
                self.admin_site.admin_view(view),
                name=f"obh_django_paymentattempt_{route.replace('/', '_')}",
            )
            for route, view in views.items()
        ]

    def overview_view(self, request: HttpRequest) -> HttpResponse:
        attempts, form = self._visible(request), PeriodForm(request.GET, overview.last_30_days())
        now = {**overview.machinery(), "recent": overview.today_and_yesterday(attempts)}
        page = partial(self._render, request, "overview", _("Overview"), form=form, **now)
        try:
            days = overview.days_of(form.require())
        except ValueError as error:
            return _refusal(page(error=error))
        return page(sections=overview.sections(Statement(attempts, Period(days[0], days[-1])), days))

    def statement_view(self, request: HttpRequest) -> HttpResponse:
        form, gateway = _statement_form(request), request.GET.get("gateway", "")
        page = partial(self._render, request, "statement", _("Statement"), form=form, bank=bank_name(gateway))
        try:
            statement = self._statement(request)
        except ValueError as error:
            return _refusal(page(error=error))
        shows_lines = bool(gateway) or statement.period.first == statement.period.last
        return page(
            sections=accounting.statement_sections(statement),
            notes=accounting.statement_notes(statement),
            shows_lines=shows_lines,
            lines=accounting.statement_lines(statement) if shows_lines else None,
        )

    def statement_export_view(self, request: HttpRequest, kind: str = "csv") -> HttpResponseBase:
        try:
            statement = self._statement(request)
        except ValueError:
            return self.statement_view(request)
        if statement.count_lines() > MOST_EXPORTED:
            return self._too_large(request, "statement", statement.period, kind)
        ends = [dates.jalali(day) for day in (statement.period.first, statement.period.last) if day]
        name = "_".join(filter(None, ["statement", slugify(request.GET.get("gateway", "")), *ends]))
        return self._download(request, exports.of_statement(statement), name, kind)

    def totals_view(self, request: HttpRequest) -> HttpResponse:
        page = partial(self._render, request, "totals", _("Totals"), form=PeriodForm(request.GET))
        try:
            attempts, filters = self._filtered(request)
        except ValueError as error:
            return _refusal(page(error=error))
        rows = totals(attempts)
        return page(totals=rows, sections=accounting.totals_sections(rows), filters=filters)

    def export_view(self, request: HttpRequest, kind: str = "csv") -> HttpResponseBase:
        try:
            attempts, _filters = self._filtered(request)
        except ValueError:
            return self.totals_view(request)
        if attempts.order_by()[MOST_EXPORTED:].exists():
            return self._too_large(request, "attempts", PeriodForm(request.GET).require(), kind)
        return self._download(request, exports.of_attempts(attempts), "payments", kind)

    def compare_view(self, request: HttpRequest) -> HttpResponse:
        attempts, form = self._visible(request), comparing.ReportForm(request)
        page = partial(self._render, request, "compare", _("Compare with a bank"), form=form)
        if not form.is_bound:
            return page()
        try:
            result = form.compare(attempts)
        except ValueError as error:
            return _refusal(page(error=error))
        return page(result=result, **comparing.findings(result))

    def _download(
        self, request: HttpRequest, sheet: spreadsheet.Sheet, name: str, kind: str
    ) -> HttpResponseBase:
        if not spreadsheet.can_write(kind):
            return _refusal(self._render(request, "no_excel", _("Export Excel"), error=spreadsheet.NO_EXCEL))
        return accounting.download(request, sheet, name, kind)

    def _too_large(self, request: HttpRequest, what: str, period: Period, kind: str) -> HttpResponse:
        options = {"--from": period.first, "--to": period.last}
        filters = {f"--{name}": request.GET.get(name) for name in ("account", "gateway")}
        words = [str(word) for option in (*options.items(), *filters.items()) if option[1] for word in option]
        command = shlex.join(
            ["python", "manage.py", "obh_export", what, *words, "--output", f"{what}.{kind}"]
        )
        back = self._url("statement" if what == "statement" else "changelist")
        context = {"command": command, "what": what, "most": MOST_EXPORTED, "back": back}
        return _refusal(self._render(request, "too_large", _("Too large to download"), **context))

    def _visible(self, request: HttpRequest) -> Attempts:
        if not self.has_view_permission(request):
            raise PermissionDenied
        return self.get_queryset(request)

    def _statement(self, request: HttpRequest) -> Statement:
        attempts = of_account(self._visible(request), request.GET.get("account", ""))
        attempts = of_gateway(attempts, request.GET.get("gateway", ""))
        return Statement(attempts, _statement_form(request).require())

    def _filtered(self, request: HttpRequest) -> tuple[Attempts, list[tuple[str, str]]]:
        """The list's rows, and its filters in words."""
        self._visible(request)
        try:
            changelist = self.get_changelist_instance(request)
        except IncorrectLookupParameters:
            raise ValueError(_("The list's filters are not valid.")) from None
        return changelist.queryset, accounting.name_filters(request, changelist)


def _statement_form(request: HttpRequest) -> PeriodForm:
    return PeriodForm(request.GET, Period(*dates.this_month(jalali=dates.is_persian())))


def _refusal(page: HttpResponse) -> HttpResponse:
    page.status_code = 400
    return page
