"""The list of attempts, and the admin's routes."""

from typing import Any

from django.contrib import admin
from django.contrib.admin.helpers import ActionForm
from django.contrib.admin.views.main import PAGE_VAR
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern, path, reverse_lazy
from django.utils.html import format_html
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_safe

from obh_django import dates
from obh_django.admin import columns, finding, searching
from obh_django.admin.books import BooksAdmin
from obh_django.admin.detail import DetailAdmin
from obh_django.admin.finding import Attempts
from obh_django.admin.periods import DateFilter, PeriodForm
from obh_django.models import PaymentAttempt
from obh_django.models.queries import AttemptQuerySet
from obh_django.services.worker import backlog
from obh_django.services.worker.health import last_pass, worker_problem
from obh_django.templatetags.obh import bank_name
from obh_django.views import never_atomic


class SkinnableActionForm(ActionForm):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # Without this, django-unfold never shows its button. Django's own skin ignores it.
        self.fields["action"].widget.attrs["x-model"] = "action"


class PaymentAttemptAdmin(DetailAdmin, BooksAdmin):
    list_display = ["attempt_number", "order_link", "badge", "money", "card", "date"]
    list_filter = [
        finding.ReviewFilter,
        finding.LossFilter,
        DateFilter,
        "status",
        finding.AccountFilter,
        finding.GatewayFilter,
        "environment",
    ]
    list_per_page = 50
    ordering = ["-id"]
    search_fields = ["reference"]  # Only shows the box. get_search_results() does the searching.
    search_help_text = _("Order id, mobile, card, any number on the receipt, or an amount.")
    action_form = SkinnableActionForm
    show_facets = admin.ShowFacets.NEVER
    show_full_result_count = False
    view_on_site = False  # That would open the customer's checkout.

    class Media:
        css = {"all": ["obh_django/admin.css"]}

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: object = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: object = None) -> bool:
        return False

    def get_queryset(self, request: HttpRequest) -> AttemptQuerySet:
        return columns.attempts()

    def get_search_results(
        self, request: HttpRequest, queryset: Attempts, search_term: str
    ) -> tuple[Attempts, bool]:
        if not search_term.strip():
            return queryset, False
        return queryset.filter(searching.search(search_term, PeriodForm(request.GET).period)), False

    def lookup_allowed(self, lookup: str, value: str, request: HttpRequest) -> bool:
        return "\0" not in value and super().lookup_allowed(lookup, value, request)

    def get_paginator(
        self, request: HttpRequest, queryset: Attempts, per_page: int, *args: Any, **kwargs: Any
    ) -> Any:
        page = request.GET.get(PAGE_VAR, "")
        page_number = max(int(page), 1) if page.isdecimal() and len(page) < 10 else 1
        return finding.ShortCountPaginator(queryset, per_page, page_number=page_number)

    def get_urls(self) -> list[URLPattern]:
        view, name = self.admin_site.admin_view, "obh_django_paymentattempt"
        urls = [
            path("", view(self.changelist_view), name=f"{name}_changelist"),
            *self.books_urls(),
            path("<int:object_id>/change/", view(require_safe(self.detail_view)), name=f"{name}_change"),
            path("<int:object_id>/<slug:name>/", view(self.operation_view), name=f"{name}_operate"),
        ]
        login = reverse_lazy("admin:login", current_app=self.admin_site.name)
        for url in urls:
            never_atomic(url.callback)  # Staff's actions call providers, and each row must commit by itself.
            vars(url.callback)["login_url"] = login  # For LoginRequiredMiddleware.
        return urls

    def changelist_view(
        self, request: HttpRequest, extra_context: dict[str, Any] | None = None
    ) -> HttpResponse:
        context = {
            "title": gettext("Payment attempts"),
            "review_count": PaymentAttempt.current().needing_review().count,
            "is_overdue": backlog.is_overdue,
            "last_pass": (heartbeat := last_pass()),
            "worker_problem": worker_problem(heartbeat),
        }
        return super().changelist_view(request, context | (extra_context or {}))

    # Columns

    def get_list_display(self, request: HttpRequest) -> list[Any]:
        @admin.display(description=_("order"), ordering="order_id")
        def order_link(attempt: PaymentAttempt) -> str:
            return columns.order_link(self.admin_site, request, attempt)

        return [order_link if each == "order_link" else each for each in super().get_list_display(request)]

    @admin.display(description=_("order"), ordering="order_id")
    def order_link(self, attempt: PaymentAttempt) -> str:
        """Only the request tells whether the link would open, so `get_list_display` adds it."""
        return attempt.order_id

    @admin.display(description=_("attempt"))
    def attempt_number(self, attempt: PaymentAttempt) -> str:
        return f"{gettext('Attempt')}\N{NO-BREAK SPACE}{dates.local_digits(attempt.number)}"

    @admin.display(description=_("status"), ordering="status")
    def badge(self, attempt: PaymentAttempt) -> str:
        # An action applies to the row as it is shown here.
        seen = f"{attempt.pk}:{attempt.version}"
        return format_html('{}<input type="hidden" name="seen" value="{}">', columns.badges(attempt), seen)

    @admin.display(description=_("amount"), ordering="amount")
    def money(self, attempt: PaymentAttempt) -> str:
        return columns.money(attempt)

    @admin.display(description=_("card"))
    def card(self, attempt: PaymentAttempt) -> str:
        return format_html(
            '<bdi dir="ltr">{}</bdi> <small>{} · {}</small>',
            attempt.masked_card_number or "–",
            bank_name(attempt.gateway),
            attempt.get_environment_display(),
        )

    @admin.display(description=_("created"), ordering="created_at")
    def date(self, attempt: PaymentAttempt) -> str:
        return dates.display(attempt.created_at)
