"""The admin of attempts: the list, an attempt's own page, and the routes to every other page."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any

from django.contrib import admin, messages
from django.contrib.admin.helpers import ActionForm
from django.contrib.admin.views.main import PAGE_VAR
from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase, HttpResponseRedirect
from django.shortcuts import get_object_or_404
from django.urls import URLPattern, path, reverse_lazy
from django.utils.html import format_html
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_http_methods

from obh_django import dates
from obh_django.admin import actions, advice, books, filters, overview, pages, rows, search
from obh_django.admin.actions import BUTTONS, Button
from obh_django.admin.pages import Attempts
from obh_django.admin.periods import PeriodForm
from obh_django.books.numbers import labelled
from obh_django.models import HistoryEntry, PaymentAttempt, Report
from obh_django.models.queries import AttemptQuerySet
from obh_django.providers.registry import display_name
from obh_django.services import monitoring, refunds
from obh_django.web.decorators import never_atomic


class SkinnableActionForm(ActionForm):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # Without this, django-unfold never shows its button. Django's own skin ignores it.
        self.fields["action"].widget.attrs["x-model"] = "action"


class PaymentAttemptAdmin(admin.ModelAdmin):  # type: ignore[type-arg]
    list_display = ["attempt_number", "order_link", "badge", "money", "card", "date"]
    list_filter = [
        filters.ReviewFilter,
        filters.LossFilter,
        filters.DayFilter,
        "status",
        filters.AccountFilter,
        filters.GatewayFilter,
        "environment",
    ]
    list_per_page = 50
    ordering = ["-id"]
    search_fields = ["reference"]  # Only shows the box. get_search_results() does the searching.
    search_help_text = _("Order id, mobile, card, any number on the receipt, or an amount.")
    actions = [actions.check, actions.close, actions.deliver]
    change_list_template = "admin/obh_django/paymentattempt/dated_list.html"
    action_form = SkinnableActionForm
    show_facets = admin.ShowFacets.NEVER
    show_full_result_count = False
    view_on_site = False  # That would open the customer's checkout.

    class Media:
        css = {"all": ["obh_django/admin.css"]}

    # Permissions

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: object = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: object = None) -> bool:
        return False

    def has_check_permission(self, request: HttpRequest) -> bool:
        return request.user.has_perm("obh_django.check_paymentattempt")

    def has_reconcile_permission(self, request: HttpRequest) -> bool:
        return request.user.has_perm("obh_django.reconcile_paymentattempt")

    def has_refund_permission(self, request: HttpRequest) -> bool:
        return request.user.has_perm("obh_django.refund_paymentattempt")

    def _may_press(self, request: HttpRequest, button: Button) -> bool:
        return bool(getattr(self, f"has_{button.permission}_permission")(request))

    # Routes

    def get_urls(self) -> list[URLPattern]:
        urls = [
            self._route("", "changelist", self.changelist_view, takes_post=True),
            self._route("<int:object_id>/change/", "change", self.detail_view),
            self._route("<int:object_id>/<slug:name>/", "press", self.button_view, takes_post=True),
        ]
        for route, view in {"overview": overview.overview_view, **books.VIEWS}.items():
            name = route.replace("/", "_")
            urls.append(self._route(f"{route}/", name, partial(view, self), takes_post=route == "compare"))
        return urls

    def _route(
        self, route: str, name: str, view: Callable[..., HttpResponseBase], *, takes_post: bool = False
    ) -> URLPattern:
        @require_http_methods(["GET", "HEAD", "POST"] if takes_post else ["GET", "HEAD"])
        def permitted(request: HttpRequest, **kwargs: Any) -> Any:
            if not self.has_view_permission(request):
                raise PermissionDenied
            return view(request, **kwargs)

        # Staff's actions call gateways, and each row must commit by itself.
        callback = never_atomic(self.admin_site.admin_view(permitted))
        # For LoginRequiredMiddleware.
        vars(callback)["login_url"] = reverse_lazy("admin:login", current_app=self.admin_site.name)
        return path(route, callback, name=f"obh_django_paymentattempt_{name}")

    # An attempt's page

    def detail_view(self, request: HttpRequest, object_id: int) -> HttpResponse:
        attempt = get_object_or_404(self.get_queryset(request), pk=object_id)
        others = self.get_queryset(request).filter(order_id=attempt.order_id).exclude(pk=attempt.pk)
        buttons = {
            name: button.label
            for name, button in BUTTONS.items()
            if self._may_press(request, button) and not button.obstacle(attempt)
        }
        context = {
            **rows.describe([attempt])[0],
            "summary": advice.summary(attempt),
            "to_tell": advice.to_tell(attempt),
            "reviews": advice.reviews(attempt, buttons, may_decide=self.has_reconcile_permission(request)),
            "buttons": buttons,
            "national_id": attempt.national_id and "*" * 7 + attempt.national_id[-3:],
            "sessions": [
                (each, advice.of_session(each), labelled(each.numbers)) for each in attempt.sessions
            ],
            "refunds": advice.refunds_of(attempt),
            "report": Report.current().filter(attempt=attempt).first(),
            "others": rows.describe(list(others.order_by("number"))),
            "history": [
                (each, advice.in_words(each.detail) or each.detail)
                for each in HistoryEntry.current().filter(attempt=attempt).select_related("refund")
            ],
        }
        if not rows.has_lost_its_order(attempt):
            context["order_link"] = rows.order_link(self.admin_site, request, attempt)
        if "refund" in buttons and not refunds.why_not_send(attempt):
            context["why_only_by_hand"] = refunds.why_the_bank_cannot(attempt, attempt.left_to_refund)
        if body := bytes(attempt.request_body):
            context["stored_request"] = json.dumps(json.loads(body), indent=2, ensure_ascii=False)
        names = {"order": attempt.order_id, "number": dates.local_digits(attempt.number)}
        title = gettext("Order %(order)s, attempt %(number)s") % names
        return pages.render(self, request, "detail", title, **context)

    def button_view(self, request: HttpRequest, object_id: int, name: str) -> HttpResponse:
        attempt = get_object_or_404(self.get_queryset(request), pk=object_id)
        if name not in BUTTONS:
            raise Http404
        if not self._may_press(request, BUTTONS[name]):
            raise PermissionDenied
        if request.method != "POST":  # Signing in again comes back here, without the form.
            messages.warning(request, gettext("Nothing was done just now. If you meant to act, start again."))
        elif page := actions.press(self, request, attempt, name):
            return page
        return HttpResponseRedirect(pages.url(self, "change", attempt.pk))

    # The list

    def get_queryset(self, request: HttpRequest) -> AttemptQuerySet:
        return rows.attempts()

    def get_search_results(
        self, request: HttpRequest, queryset: Attempts, search_term: str
    ) -> tuple[Attempts, bool]:
        if not search_term.strip():
            return queryset, False
        return queryset.filter(search.matching(search_term, PeriodForm(request.GET).period)), False

    def lookup_allowed(self, lookup: str, value: str, request: HttpRequest) -> bool:
        return "\0" not in value and super().lookup_allowed(lookup, value, request)

    def get_paginator(
        self, request: HttpRequest, queryset: Attempts, per_page: int, *args: Any, **kwargs: Any
    ) -> Any:
        page = request.GET.get(PAGE_VAR, "")
        page_number = max(int(page), 1) if page.isdecimal() and len(page) < 10 else 1
        return filters.ShortCountPaginator(queryset, per_page, page_number=page_number)

    def changelist_view(
        self, request: HttpRequest, extra_context: dict[str, Any] | None = None
    ) -> HttpResponse:
        context = {
            "title": gettext("Payment attempts"),
            "review_count": PaymentAttempt.current().needing_review().count,
            "is_overdue": monitoring.is_overdue,
            "last_pass": (heartbeat := monitoring.last_pass()),
            "worker_problem": monitoring.worker_problem(heartbeat),
        }
        return super().changelist_view(request, context | (extra_context or {}))

    # The list's columns

    def get_list_display(self, request: HttpRequest) -> list[Any]:
        @admin.display(description=_("order"), ordering="order_id")
        def order_link(attempt: PaymentAttempt) -> str:
            return rows.order_link(self.admin_site, request, attempt)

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
        return rows.badges(attempt)

    @admin.display(description=_("amount"), ordering="amount")
    def money(self, attempt: PaymentAttempt) -> str:
        return rows.money(attempt)

    @admin.display(description=_("card"))
    def card(self, attempt: PaymentAttempt) -> str:
        return format_html(
            '<bdi dir="ltr">{}</bdi> <small>{} · {}</small>',
            attempt.masked_card_number or "–",
            display_name(attempt.gateway),
            attempt.get_environment_display(),
        )

    @admin.display(description=_("created"), ordering="created_at")
    def date(self, attempt: PaymentAttempt) -> str:
        return dates.display(attempt.created_at)
