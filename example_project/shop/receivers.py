from typing import Any

from django.dispatch import receiver

from example_project.shop.models import Order
from obh_django.exceptions import NeedsReview
from obh_django.models import PaymentAttempt
from obh_django.signals import payment_abandoned, payment_completed, payment_failed


def locked_order(attempt: PaymentAttempt) -> Order | None:
    # Receivers always run in a transaction, so the lock lasts until their work is committed.
    return Order.objects.select_for_update().filter(pk=attempt.order.pk).first() if attempt.order else None


@receiver(payment_completed)
def fulfil(attempt: PaymentAttempt, **kwargs: Any) -> None:
    order = locked_order(attempt)
    if order is None or order.total != attempt.amount:
        raise NeedsReview("The order changed while the customer was at the bank.")
    if order.is_paid:
        raise NeedsReview("The order was already shipped, for a payment that has since been refunded.")
    if not order.reserve(order.quantity):
        raise NeedsReview("The product sold out before the money arrived.")
    order.is_paid = True
    order.save(update_fields=["is_paid"])
    order.shipments.create(payment_reference=str(attempt.reference))


@receiver([payment_failed, payment_abandoned])
def free_stock(attempt: PaymentAttempt, superseded: bool, **kwargs: Any) -> None:
    order = None if superseded else locked_order(attempt)
    if order and not order.is_paid:
        order.reserve(0)
