from typing import Any

from django.contrib import admin
from django.db.models import Model
from django.http import HttpRequest

from obh_django.admin import rows
from obh_django.exceptions import InvalidPayment
from obh_django.models import PaymentAttempt


class OrderPaymentsMixin:
    """Shows an order's attempts on its own page: `class OrderAdmin(OrderPaymentsMixin, admin.ModelAdmin)`."""

    admin_site: admin.AdminSite

    def render_change_form(
        self,
        request: HttpRequest,
        context: dict[str, Any],
        add: bool = False,
        change: bool = False,
        form_url: str = "",
        obj: Any = None,
    ) -> Any:
        response = super().render_change_form(request, context, add, change, form_url, obj)  # type: ignore[misc]
        if obj is not None and rows.may_view(self.admin_site, request, PaymentAttempt):
            # Wraps whichever template the page has, so that the shop's own keeps working.
            page = response.resolve_template(response.template_name)
            response.context_data.update(obh_page=page, obh_attempts=rows.describe(_attempts_of(obj)))
            response.template_name = "admin/obh_django/order_payments.html"
        return response


def _attempts_of(order: Model) -> list[PaymentAttempt]:
    try:
        return list(rows.attempts().for_order(order))
    except InvalidPayment:  # No checkout takes an order with such an id.
        return []
