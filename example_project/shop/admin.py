from typing import Any

from django.contrib import admin
from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet
from django.http import HttpRequest
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from example_project.shop.models import Order, Product, Shipment
from obh_django import services
from obh_django.admin import OrderPaymentsMixin
from obh_django.models import PaymentAttempt

admin.site.register(Product, list_display=["name", "persian_name", "price", "stock"])


@admin.register(Order)
class OrderAdmin(OrderPaymentsMixin, admin.ModelAdmin):  # type: ignore[type-arg]
    list_display = ["id", "product", "quantity", "is_paid", "is_sent"]
    list_filter = ["is_paid"]
    readonly_fields = ["reserved", "is_paid", "is_sent", "account"]
    actions = ["send"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Order]:
        sent = Shipment.objects.filter(order=OuterRef("pk"), sent_at__isnull=False)
        orders: QuerySet[Order] = super().get_queryset(request)
        return orders.annotate(is_sent=Exists(sent))

    @admin.display(description=_("sent"), boolean=True)
    def is_sent(self, order: Any) -> bool:
        return getattr(order, "is_sent", False)

    @admin.action(description=_("Send the paid orders"), permissions=["change"])
    def send(self, request: HttpRequest, orders: QuerySet[Order]) -> None:
        count = sum(send_order(order) for order in orders)
        self.message_user(request, _("Orders sent: %(count)s") % {"count": count})


@transaction.atomic
def send_order(order: Order) -> bool:
    order = Order.objects.select_for_update().get(pk=order.pk)
    payment = PaymentAttempt.objects.for_order(order).paid().first()
    if payment is None or payment.is_being_refunded():  # Otherwise both the goods and the money would go.
        return False
    if not order.shipments.filter(sent_at=None).update(sent_at=timezone.now()):
        return False
    services.confirm_delivery(payment)  # Digipay waits for this when it has sold on credit.
    return True
