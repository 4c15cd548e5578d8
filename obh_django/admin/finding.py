"""Search, filters and paging that stay quick on a large table."""

import re
from typing import Any

from django.contrib import admin
from django.core.paginator import Paginator
from django.db.models import Q, QuerySet, Value
from django.http import HttpRequest
from django.utils.functional import cached_property
from django.utils.translation import gettext_lazy as _

from obh_django import references, validation
from obh_django.admin.columns import name_of
from obh_django.models import Action, BankSession, HistoryEntry, PaymentAttempt
from obh_django.text import as_typed, one_line

Attempts = QuerySet[PaymentAttempt]

COUNT_AHEAD = 10_000


def search(term: str) -> Q:
    """Match whole values only, so that every branch has an index."""
    # An apostrophe comes along when a number is copied from the export.
    text = as_typed(one_line(term, 300))
    bare = text.lstrip("#'")
    values = {text, bare} - {""}
    numbers, card = values | _paddings(bare), _last_four(bare)
    found = (
        Q(order_id__in=values)
        | Q(external_order_id__in=values)
        | Q(idempotency_key__in=values)
        | Q(trace_number__in=numbers)
        | Q(reference_number__in=numbers)
        | Q(card_last_four__in=card)
        # Read first: an OR with a subquery would make the database scan the table.
        | Q(pk__in=[*_by_session(bare, numbers, card), *_by_unlinked_money(numbers, card)])
    )
    if reference := references.parse(text):
        found |= Q(reference=reference) | Q(needs_review=Value(True), offered_reference=reference)
    if mobile := validation.parse_mobile(bare):
        found |= Q(customer_mobile=mobile)
    return found


def _paddings(text: str) -> set[str]:
    """Receipts and spreadsheets add and drop leading zeros."""
    is_number = re.fullmatch(r"0*[1-9][0-9]*", text)
    return {text.lstrip("0").zfill(width) for width in range(1, 21)} if is_number else set()


def _last_four(text: str) -> list[str]:
    """Of a card that is written in full, masked, or as those four digits."""
    match = re.fullmatch(r"(?:[0-9]{12}|[0-9]{0,8}[*xX#_.•×…]+)?([0-9]{4})", text.replace("-", ""))
    return [match[1]] if match else []


def _by_session(text: str, numbers: set[str], card: list[str]) -> list[int]:
    found = Q(token__in={text} - {""}) | Q(reference_number__in=numbers) | Q(card_last_four__in=card)
    if re.fullmatch(r"[0-9]{1,18}", text):
        found |= Q(order_number=int(text))
    return list(BankSession.current().filter(found).order_by().values_list("attempt_id", flat=True))


def _by_unlinked_money(numbers: set[str], card: list[str]) -> list[int]:
    flagged = PaymentAttempt.current().needing_review().exclude(offered_reference="")
    return [
        entry.attempt_id
        for entry in HistoryEntry.current().filter(attempt__in=flagged, action=Action.OFFERED).order_by()
        if (offer := entry.offer) and (numbers.intersection(offer) or offer.masked_card_number[-4:] in card)
    ]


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


class RecentFilter(admin.SimpleListFilter):
    """Offers the values of recent attempts, since DISTINCT would read the whole table. Any other works in the URL."""

    parameter_name: str

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        recent = PaymentAttempt.current().order_by("-id").values_list(self.parameter_name, flat=True)[:2000]
        values = sorted({*recent, self.value() or ""} - {""})
        return [(value, self.label(value)) for value in values] if len(values) > 1 or self.value() else []

    def label(self, value: str) -> str:
        return name_of(value)

    def value(self) -> str | None:
        return one_line(super().value() or "", 64) or None

    def queryset(self, request: HttpRequest, queryset: Attempts) -> Attempts:
        return queryset.filter(**{self.parameter_name: self.value()}) if self.value() else queryset


class GatewayFilter(RecentFilter):
    title = _("gateway")
    parameter_name = "gateway"


class ProviderFilter(RecentFilter):
    title = _("provider")
    parameter_name = "provider"


class AccountFilter(RecentFilter):
    title = _("account")
    parameter_name = "account"

    def label(self, value: str) -> str:
        return value
