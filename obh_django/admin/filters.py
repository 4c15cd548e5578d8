"""The list's filters and paging, which stay quick on a large table."""

from datetime import date
from typing import Any

from django.contrib import admin
from django.contrib.admin.views.main import SEARCH_VAR
from django.core.paginator import Paginator
from django.db.models import Value
from django.http import HttpRequest
from django.utils.functional import cached_property
from django.utils.translation import gettext_lazy as _

from obh_django import dates
from obh_django.admin import search
from obh_django.admin.pages import Attempts
from obh_django.admin.periods import DateFilter
from obh_django.models import BankSession, Loss, PaymentAttempt
from obh_django.providers.registry import display_name
from obh_django.text import one_line

COUNT_AHEAD = 10_000


class ShortCountPaginator(Paginator):  # type: ignore[type-arg]
    """Counts only a little past the current page, since counting a million rows takes longer than the page."""

    def __init__(self, *args: Any, page_number: int, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.ceiling = (page_number - 1) * self.per_page + COUNT_AHEAD

    @cached_property
    def count(self) -> int:
        rows: Any = self.object_list
        return int(rows.order_by().values("pk")[: self.ceiling].count())


class DayFilter(DateFilter):
    def queryset(self, request: HttpRequest, queryset: Attempts) -> Attempts:
        period = self.period_form.period
        if period and request.GET.get(SEARCH_VAR, "").strip():
            return queryset.filter(search.paid_within(period))
        return super().queryset(request, queryset)


class ReviewFilter(admin.SimpleListFilter):
    title = _("needs review")
    parameter_name = "review"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return [("yes", _("Needs review")), ("no", _("Needs no review"))]

    def queryset(self, request: HttpRequest, queryset: Attempts) -> Attempts:
        return queryset.filter(needs_review=Value(self.value() == "yes")) if self.value() else queryset


class LossFilter(admin.SimpleListFilter):
    title = _("lost sale")
    parameter_name = "loss"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return [("any", _("Any lost sale")), *Loss.choices]

    def queryset(self, request: HttpRequest, queryset: Attempts) -> Attempts:
        if not (chosen := self.value()):
            return queryset
        causes = [cause for cause in Loss.values if chosen in (cause, "any")]
        # A range, since `lost_at` has the index, and SQLite does not use it for IS NOT NULL.
        lost = BankSession.current().filter(lost_at__gte=dates.midnight(date(2000, 1, 1)), loss__in=causes)
        return queryset.filter(pk__in=lost.values("attempt_id"))


class RecentFilter(admin.SimpleListFilter):
    """Offers the values of recent attempts, since DISTINCT would read the whole table. Any other works in the URL."""

    parameter_name: str

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        recent = PaymentAttempt.current().order_by("-id").values_list(self.parameter_name, flat=True)[:2000]
        values = sorted({*recent, self.value() or ""} - {""})
        return [(value, self.label(value)) for value in values] if len(values) > 1 or self.value() else []

    def label(self, value: str) -> str:
        return display_name(value)

    def value(self) -> str | None:
        return one_line(super().value() or "", 64) or None

    def queryset(self, request: HttpRequest, queryset: Attempts) -> Attempts:
        return queryset.filter(**{self.parameter_name: self.value()}) if self.value() else queryset


class GatewayFilter(RecentFilter):
    title = _("gateway")
    parameter_name = "gateway"


class AccountFilter(RecentFilter):
    title = _("account")
    parameter_name = "account"

    def label(self, value: str) -> str:
        return value
