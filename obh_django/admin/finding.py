"""Search, filters and paging that stay quick on a large table."""

from typing import Any

from django.contrib import admin
from django.core.paginator import Paginator
from django.db.models import Q, QuerySet, Value
from django.http import HttpRequest
from django.utils.functional import cached_property
from django.utils.translation import gettext_lazy as _

from obh_django import references, validation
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
    if reference := references.parse(text):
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
