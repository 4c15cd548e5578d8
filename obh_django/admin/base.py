from typing import Any

from django.contrib import admin
from django.http import HttpRequest
from django.template.response import TemplateResponse
from django.urls import reverse

_TEMPLATES = "admin/obh_django/paymentattempt"


class PagesAdmin(admin.ModelAdmin):  # type: ignore[type-arg]
    """Draws and links the pages that are not Django's own."""

    def _url(self, page: str, *args: object) -> str:
        return reverse(f"admin:obh_django_paymentattempt_{page}", args=args, current_app=self.admin_site.name)

    def _render(self, request: HttpRequest, template: str, title: object, **context: Any) -> TemplateResponse:
        request.current_app = self.admin_site.name
        context = {**self.admin_site.each_context(request), "opts": self.opts, "title": title, **context}
        return TemplateResponse(request, f"{_TEMPLATES}/{template}.html", context)
