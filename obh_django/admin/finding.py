"""Search, filters and paging that stay quick on a large table."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from typing import Any

from django.conf import settings
from django.contrib import admin
from django.contrib.admin.options import IncorrectLookupParameters
from django.core.paginator import Paginator
from django.db.models import Q, QuerySet, Value
from django.http import HttpRequest
from django.utils import timezone
from django.utils.functional import cached_property
from django.utils.translation import gettext_lazy as _

from obh_django import validation
from obh_django.models import PaymentAttempt
from obh_django.text import as_typed, one_line

Attempts = QuerySet[PaymentAttempt]

COUNT_AHEAD = 10_000


def search(term: str) -> Q:
    """Match whole values only, so that every branch has an index."""
    # An apostrophe comes along when a number is copied from the export.
    text = as_typed(one_line(term, 300))
    values = {text, text.lstrip("#'")} - {""}
    columns = (
        "order_id",
        "external_order_id",
        "idempotency_key",
        "trace_number",
        "reference_number",
        "card_last_four",
    )
    found = Q(*[(f"{column}__in", values) for column in columns], _connector=Q.OR)
    if reference := validation.parse_reference(text):
        found |= Q(reference=reference) | Q(needs_review=Value(True), offered_reference=reference)
    if mobile := validation.parse_mobile(text.lstrip("'")):
        found |= Q(customer_mobile=mobile)
    return found


class ShortCountPaginator(Paginator):  # type: ignore[type-arg]
    """Counts only a little past the current page, since counting a million rows takes longer than the page."""

    def __init__(self, *args: Any, page_number: int, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.ceiling = (page_number - 1) * self.per_page + COUNT_AHEAD

    @cached_property
    def count(self) -> int:
        rows: Any = self.object_list
        return int(rows.order_by().values("pk")[: self.ceiling].count())


class ReviewFilter(admin.SimpleListFilter):
    title = _("needs review")
    parameter_name = "review"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return [("yes", _("Needs review")), ("no", _("Needs no review"))]

    def queryset(self, request: HttpRequest, queryset: Attempts) -> Attempts:
        return queryset.filter(needs_review=Value(self.value() == "yes")) if self.value() else queryset


class GatewayFilter(admin.SimpleListFilter):
    title = _("gateway")
    parameter_name = "gateway"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        # From recent attempts, since DISTINCT would read the whole table. Any other code works in the URL.
        recent = PaymentAttempt.current().order_by("-id").values_list("gateway", flat=True)[:2000]
        return [(code, code) for code in sorted({*recent, self.value() or ""} - {""})]

    def value(self) -> str | None:
        return one_line(super().value() or "", 40) or None

    def queryset(self, request: HttpRequest, queryset: Attempts) -> Attempts:
        return queryset.filter(gateway=self.value()) if self.value() else queryset


class DateFilter(admin.ListFilter):
    """Any range of days, since a Persian month is none of Django's presets."""

    title = _("date")
    template = "admin/obh_django/paymentattempt/date_filter.html"

    def __init__(self, request: HttpRequest, params: dict[str, Any], *args: Any) -> None:
        super().__init__(request, params, *args)
        self.days = {name: as_typed(params.pop(name, [""])[-1]) for name in self.expected_parameters()}

    def has_output(self) -> bool:
        return True

    def expected_parameters(self) -> list[Any]:
        return ["from", "to"]

    def choices(self, changelist: Any) -> Iterator[Any]:
        kept = {name: value for name, value in changelist.params.items() if name not in self.days}
        yield {"kept": kept, **self.days}

    def queryset(self, request: HttpRequest, queryset: Attempts) -> Attempts:
        if self.days["from"]:
            queryset = queryset.filter(created_at__gte=_midnight(self.days["from"], days_later=0))
        if self.days["to"]:
            queryset = queryset.filter(created_at__lt=_midnight(self.days["to"], days_later=1))
        return queryset


def _midnight(day: str, *, days_later: int) -> datetime:
    with suppress(ValueError, OverflowError):
        moment = datetime.combine(date.fromisoformat(day) + timedelta(days=days_later), time.min)
        if 1900 < moment.year < 9000:
            return timezone.make_aware(moment) if settings.USE_TZ else moment
    raise IncorrectLookupParameters(day)
