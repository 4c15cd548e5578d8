"""How an attempt looks in a row, on every page that lists attempts."""

from collections.abc import Iterable
from typing import Any

from django.contrib import admin
from django.contrib.admin.utils import quote
from django.db.models import Exists, Model, OuterRef
from django.http import HttpRequest
from django.urls import reverse
from django.utils.html import format_html, format_html_join
from django.utils.translation import gettext

from obh_django import dates
from obh_django.models import Event, PaymentAttempt, Reason
from obh_django.models.queries import AttemptQuerySet
from obh_django.providers.obh import Hosted
from obh_django.providers.registry import BANKS
from obh_django.services.outbox import undelivered
from obh_django.templatetags.obh import rials, tomans


def attempts() -> AttemptQuerySet:
    """With what `badges` needs, so that no row costs a query."""
    unheard = undelivered().filter(attempt=OuterRef("pk"), signal=Event.COMPLETED)
    return PaymentAttempt.current().annotate(is_unfulfilled=Exists(unheard))


def rows(listed: Iterable[PaymentAttempt]) -> list[dict[str, Any]]:
    return [
        {"attempt": each, "badges": badges(each), "money": money(each), "gateway": name_of(each.gateway)}
        for each in listed
    ]


def badges(attempt: PaymentAttempt) -> str:
    shown = [(attempt.status, attempt.get_status_display())]
    shown += [("review", str(Reason(reason).label)) for reason in attempt.review_reasons]
    if getattr(attempt, "is_unfulfilled", False):
        shown.append(("review", gettext("Paid, not yet fulfilled")))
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


def name_of(code: str) -> str:
    """A gateway's or a provider's name. Hosted OBH may have gateways that are known only by their code."""
    if bank := BANKS.get(code):
        return bank.persian_name if dates.is_persian() else bank.name
    return Hosted.name if code == Hosted.code else code


def order_link(site: admin.AdminSite, request: HttpRequest, attempt: PaymentAttempt) -> str:
    label, model = format_html('<bdi dir="ltr">{}</bdi>', attempt.order_id), attempt.order_class
    if model is None or not may_view(site, request, model):
        return label
    page = f"admin:{model._meta.app_label}_{model._meta.model_name}_change"
    url = reverse(page, args=[quote(attempt.order_pk or "")], current_app=site.name)
    return format_html('<a href="{}">{}</a>', url, label)


def may_view(site: admin.AdminSite, request: HttpRequest, model: type[Model]) -> bool:
    return site.is_registered(model) and site.get_model_admin(model).has_view_or_change_permission(request)
