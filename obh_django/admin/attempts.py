import json
from contextlib import suppress
from functools import partial
from typing import Any

from django.contrib import admin, messages
from django.contrib.admin.utils import quote
from django.contrib.admin.views.main import PAGE_VAR
from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import get_object_or_404
from django.urls import NoReverseMatch, URLPattern, path, reverse
from django.utils import timezone
from django.utils.html import format_html, format_html_join
from django.utils.timesince import timesince
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_POST, require_safe

from obh_django.admin import finding, guidance, operations
from obh_django.admin.books import BooksAdmin
from obh_django.admin.confirming import DecisionForm, preview_link
from obh_django.admin.finding import Attempts
from obh_django.admin.operations import OPERATIONS, Operation
from obh_django.admin.periods import DateFilter
from obh_django.models import HistoryEntry, PaymentAttempt, Reason
from obh_django.models.queries import AttemptQuerySet
from obh_django.services import backlog
from obh_django.templatetags.obh import rials, tomans
from obh_django.text import redirect_target
from obh_django.views import never_atomic


def _as_action(operation: Operation) -> Any:
    @admin.action(description=operation.label, permissions=[operation.permission])
    def action(
        model_admin: "PaymentAttemptAdmin", request: HttpRequest, attempts: Attempts
    ) -> HttpResponse | None:
        return model_admin.operate(request, operation, attempts)

    action.__name__ = operation.name
    return action


class PaymentAttemptAdmin(BooksAdmin):
    list_display = ["attempt_number", "order_link", "badge", "money", "gateway", "environment", "age"]
    list_filter = [finding.ReviewFilter, "status", finding.GatewayFilter, "environment", DateFilter]
    list_per_page = 50
    ordering = ["-id"]
    search_fields = ["reference"]  # Only shows the box. get_search_results() does the searching.
    search_help_text = _(
        "Order id, OBH reference, key, bank trace or reference number, mobile, or the card's last four digits."
    )
    actions = [_as_action(operation) for operation in OPERATIONS.values()]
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

    def has_check_permission(self, request: HttpRequest) -> bool:
        return request.user.has_perm("obh_django.check_paymentattempt")

    def has_reconcile_permission(self, request: HttpRequest) -> bool:
        return request.user.has_perm("obh_django.reconcile_paymentattempt")

    def get_queryset(self, request: HttpRequest) -> AttemptQuerySet:
        return PaymentAttempt.current()

    def get_search_results(
        self, request: HttpRequest, queryset: Attempts, search_term: str
    ) -> tuple[Attempts, bool]:
        return queryset.filter(finding.search(search_term)) if search_term.strip() else queryset, False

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
            path(
                "<int:object_id>/<slug:name>/",
                view(require_POST(self.operation_view)),
                name=f"{name}_operate",
            ),
        ]
        for url in urls:  # Staff's actions call OBH, and each row must commit by itself.
            never_atomic(url.callback)
        return urls

    # Columns

    @admin.display(description=_("attempt"))
    def attempt_number(self, attempt: PaymentAttempt) -> str:
        return f"{gettext('Attempt')}\N{NO-BREAK SPACE}{attempt.number}"

    @admin.display(description=_("order"), ordering="order_id")
    def order_link(self, attempt: PaymentAttempt) -> str:
        label = format_html('<bdi dir="ltr">{}</bdi>', attempt.order_id)
        with suppress(NoReverseMatch):
            page = f"admin:{(attempt.order_model or '').replace('.', '_')}_change"
            url = reverse(page, args=[quote(attempt.order_pk or "")], current_app=self.admin_site.name)
            return format_html('<a href="{}">{}</a>', url, label)
        return label

    @admin.display(description=_("status"), ordering="status")
    def badge(self, attempt: PaymentAttempt) -> str:
        badges = [(attempt.status, attempt.get_status_display())]
        badges += [("review", str(Reason(reason).label)) for reason in attempt.review_reasons]
        if attempt.refunded_at:
            badges.append(("refunded", gettext("Refunded")))
        return format_html_join(" ", '<span class="obh-badge obh-{}">{}</span>', badges)

    @admin.display(description=_("amount"), ordering="amount")
    def money(self, attempt: PaymentAttempt) -> str:
        return format_html(
            '<span class="obh-money">{}<small>{}</small></span>',
            rials(attempt.amount),
            tomans(attempt.amount),
        )

    @admin.display(description=_("age"), ordering="-created_at")
    def age(self, attempt: PaymentAttempt) -> str:
        return timesince(attempt.created_at, timezone.now(), depth=1)

    # Pages

    def changelist_view(
        self, request: HttpRequest, extra_context: dict[str, Any] | None = None
    ) -> HttpResponse:
        context = {
            "title": gettext("Payment attempts"),
            "review_count": self.get_queryset(request).needing_review().count,
            "is_overdue": backlog.is_overdue,
        }
        return super().changelist_view(request, context | (extra_context or {}))

    def detail_view(self, request: HttpRequest, object_id: int) -> HttpResponse:
        attempt = self._get(request, object_id)
        others = (
            self.get_queryset(request)
            .filter(order_id=attempt.order_id)
            .exclude(pk=attempt.pk)
            .order_by("number")
        )
        context = {
            "reviews": guidance.reviews(attempt, paid_by_another=any(other.pays_order for other in others)),
            "summary": guidance.summary(attempt),
            "operations": [
                each
                for each in OPERATIONS.values()
                if self._may(request, each) and not each.obstacle(attempt)
            ],
            "stored_request": json.dumps(
                json.loads(bytes(attempt.request_body) or "{}"), indent=2, ensure_ascii=False
            ),
            "history": HistoryEntry.current().filter(attempt=attempt),
            "others": [(other, self.badge(other)) for other in others],
            "order_link": self.order_link(attempt),
            "badge": self.badge(attempt),
        }
        title = gettext("Order %(order)s, attempt %(number)s") % {
            "order": attempt.order_id,
            "number": attempt.number,
        }
        return self._render(request, "detail", title, attempt=attempt, **context)

    def operation_view(self, request: HttpRequest, object_id: int, name: str) -> HttpResponse:
        attempt = self._get(request, object_id)
        if name not in OPERATIONS:
            raise Http404
        if not self._may(request, OPERATIONS[name]):
            raise PermissionDenied
        response = self.operate(request, OPERATIONS[name], self.get_queryset(request).filter(pk=attempt.pk))
        back = request.POST.get("next", "")
        is_ours = back.startswith(self._url("changelist")) and redirect_target(back)
        return response or HttpResponseRedirect(back if is_ours else self._url("change", attempt.pk))

    def operate(self, request: HttpRequest, operation: Operation, selection: Attempts) -> HttpResponse | None:
        """Return the page that asks for confirmation, or None once the messages say what was done."""
        most = operations.MAX_DECIDED_AT_ONCE if operation.warning else operations.MAX_CHECKED_AT_ONCE
        most = 1 if operation.name == "link" else most
        attempts = list(selection[: most + 1])
        if not operation.warning:
            if len(attempts) > most:
                operations.leave_rest(request, operation, selection)
            else:
                operations.perform(request, operation, attempts)
            return None
        if len(attempts) > most:
            messages.error(
                request, gettext("Select no more than %(count)s for this action.") % {"count": most}
            )
            return None
        return self._confirm(request, operation, attempts)

    def _confirm(
        self, request: HttpRequest, operation: Operation, attempts: list[PaymentAttempt]
    ) -> HttpResponse | None:
        is_link = operation.name == "link"
        form = DecisionForm(request.POST) if "confirm" in request.POST else DecisionForm.about(attempts)
        if versions := form.versions():
            # Chosen by what was shown: a rival's decision may since have taken a row out of the filtered list.
            attempts = list(self.get_queryset(request).filter(pk__in=versions)) or attempts
        if form.is_valid():
            arguments = {"reference": request.POST.get("reference", "")} if is_link else {}
            shown = [attempt for attempt in attempts if attempt.pk in versions]
            operations.perform(
                request, operation, shown, versions, note=form.cleaned_data["note"], **arguments
            )
            return None

        rows = [(attempt, self.badge(attempt), operation.obstacle(attempt)) for attempt in attempts]
        obstacles = {obstacle for _attempt, _badge, obstacle in rows}
        if None not in obstacles:
            messages.error(request, " ".join(sorted(filter(None, obstacles))))
            return None
        link = preview_link(attempts[0], request.POST.get("reference")) if is_link else {}
        target = self._url("operate", attempts[0].pk, operation.name)
        origin = self._url("change", attempts[0].pk) if request.path == target else request.get_full_path()
        page = partial(self._render, request, "link" if is_link else "confirm", operation.label)
        return page(operation=operation, rows=rows, form=form, target=target, back=origin, **link)

    def _get(self, request: HttpRequest, object_id: int) -> PaymentAttempt:
        if not self.has_view_permission(request):
            raise PermissionDenied
        return get_object_or_404(self.get_queryset(request), pk=object_id)

    def _may(self, request: HttpRequest, operation: Operation) -> bool:
        return bool(getattr(self, f"has_{operation.permission}_permission")(request))
