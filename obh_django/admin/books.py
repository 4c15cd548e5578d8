from django.contrib.admin.options import IncorrectLookupParameters
from django.core.exceptions import BadRequest, PermissionDenied
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.urls import URLPattern, path
from django.utils.translation import gettext
from django.views.decorators.http import require_safe

from obh_django.admin import accounting
from obh_django.admin.base import PagesAdmin
from obh_django.admin.finding import Attempts


class BooksAdmin(PagesAdmin):
    def books_urls(self) -> list[URLPattern]:
        view, name = self.admin_site.admin_view, "obh_django_paymentattempt"
        return [
            path("export/", view(require_safe(self.export_view)), name=f"{name}_export"),
            path("totals/", view(require_safe(self.totals_view)), name=f"{name}_totals"),
        ]

    def export_view(self, request: HttpRequest) -> HttpResponseBase:
        return accounting.export(self._filtered(request))

    def totals_view(self, request: HttpRequest) -> HttpResponse:
        return self._render(
            request, "totals", gettext("Totals"), totals=accounting.totals(self._filtered(request))
        )

    def _filtered(self, request: HttpRequest) -> Attempts:
        if not self.has_view_permission(request):
            raise PermissionDenied
        try:
            attempts: Attempts = self.get_changelist_instance(request).queryset
        except IncorrectLookupParameters:
            raise BadRequest("The list's filters are not valid.") from None
        return attempts
