"""How an attempt looks in a row, on every page that lists attempts."""

from collections.abc import Sequence
from typing import Any

from django.contrib import admin
from django.contrib.admin.utils import quote
from django.db.models import Exists, Model, OuterRef, prefetch_related_objects
from django.http import HttpRequest
from django.urls import reverse
from django.utils.html import format_html, format_html_join
from django.utils.translation import gettext

from obh_django.amounts import rials, tomans
from obh_django.models import Event, HistoryEntry, Outcome, PaymentAttempt, Reason
from obh_django.models.queries import AttemptQuerySet


def attempts() -> AttemptQuerySet:
    """With what `badges` needs, so that no row costs a query."""
    unheard = HistoryEntry.current().filter(
        attempt=OuterRef("pk"), signal=Event.COMPLETED, deliver_at__isnull=False
    )
    return PaymentAttempt.current().annotate(is_unfulfilled=Exists(unheard))


def describe(listed: Sequence[PaymentAttempt]) -> list[dict[str, Any]]:
    prefetch_related_objects(listed, "order")
    return [
        {
            "attempt": each,
            "badges": badges(each),
            "money": money(each),
            "pays_order": each.outcome == Outcome.PAID and not (each.is_trial or has_lost_its_order(each)),
        }
        for each in listed
    ]


def has_lost_its_order(attempt: PaymentAttempt) -> bool:
    return attempt.order_class is not None and attempt.order is None


def badges(attempt: PaymentAttempt) -> str:
    shown = [(attempt.status, attempt.get_status_display())]
    shown += [("review", str(Reason(reason).label)) for reason in attempt.review_reasons]
    if getattr(attempt, "is_unfulfilled", False):
        shown.append(("review", gettext("Paid, not yet fulfilled")))
    if attempt.refunding_sum:
        shown.append(("review", gettext("Refund pending: do not refund it again")))
    if attempt.refunded_at:
        shown.append(("refunded", gettext("Refunded")))
    elif attempt.refunded_amount:
        shown.append(("refunded", gettext("Partly refunded")))
    return format_html_join(" ", '<span class="obh-badge obh-{}">{}</span>', shown)


def money(attempt: PaymentAttempt) -> str:
    """What was asked for, and beside it what was received if that differs."""
    if attempt.received_amount in (None, attempt.amount):
        return _sum(attempt.amount)
    return format_html(
        '<span class="obh-unequal"><span>{} {}</span> <strong>{} {}</strong></span>',
        *(gettext("Asked"), _sum(attempt.amount), gettext("Received"), _sum(attempt.received_amount)),
    )


def _sum(amount: int | None) -> str:
    return format_html('<span class="obh-money">{} <small>{}</small></span>', rials(amount), tomans(amount))


def in_both_units(amount: int) -> str:
    return f"{rials(amount)} ({tomans(amount)})"


def order_link(site: admin.AdminSite, request: HttpRequest, attempt: PaymentAttempt) -> str:
    label, model = format_html('<bdi dir="ltr">{}</bdi>', attempt.order_id), attempt.order_class
    if model is None or not may_view(site, request, model):
        return label
    page = f"admin:{model._meta.app_label}_{model._meta.model_name}_change"
    url = reverse(page, args=[quote(attempt.order_pk or "")], current_app=site.name)
    return format_html('<a href="{}">{}</a>', url, label)


def may_view(site: admin.AdminSite, request: HttpRequest, model: type[Model]) -> bool:
    return site.is_registered(model) and site.get_model_admin(model).has_view_or_change_permission(request)
