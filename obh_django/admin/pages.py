"""Draws and links the admin's pages that are not Django's own."""

from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django.template.response import TemplateResponse
from django.urls import reverse

from obh_django.models import PaymentAttempt

Attempts = QuerySet[PaymentAttempt]


def url(model_admin: "admin.ModelAdmin[Any]", page: str, *args: object) -> str:
    name = f"admin:obh_django_paymentattempt_{page}"
    return reverse(name, args=args, current_app=model_admin.admin_site.name)


def render(
    model_admin: "admin.ModelAdmin[Any]",
    request: HttpRequest,
    template: str,
    title: object,
    *,
    status: int = 200,
    **context: Any,
) -> TemplateResponse:
    site = model_admin.admin_site
    request.current_app = site.name
    context = {**site.each_context(request), "opts": model_admin.opts, "title": title, **context}
    return TemplateResponse(
        request, f"admin/obh_django/paymentattempt/{template}.html", context, status=status
    )
