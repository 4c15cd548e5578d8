from typing import Any

from django.db import transaction
from django.dispatch import receiver

from example_project.shop.models import Order
from obh_django.exceptions import RefusePayment
from obh_django.models import PaymentAttempt
from obh_django.signals import (
    before_capture,
    payment_abandoned,
    payment_completed,
    payment_failed,
    payment_refunded,
)

SOLD_OUT = "The product sold out before the money arrived."


def locked_order(attempt: PaymentAttempt) -> Order | None:
    # The payment_* signals are sent in a transaction, so the lock lasts until their work is committed.
    return Order.objects.select_for_update().filter(pk=attempt.order.pk).first() if attempt.order else None


def check(order: Order | None, amount: int) -> Order:
    if order is None or order.total != amount:
        raise RefusePayment("The order changed while the customer was at the bank.")
    if order.is_paid:
        raise RefusePayment("The order was already fulfilled, for another payment.")
    if not order.is_in_stock:
        raise RefusePayment(SOLD_OUT)
    return order


@receiver(before_capture)
def leave_money_that_cannot_pay(attempt: PaymentAttempt, **kwargs: Any) -> None:
    """Money that is refused here is never taken, so the bank returns it and staff have nothing to do."""
    with transaction.atomic():  # The lock waits for a change of quantity that began before this payment came.
        check(locked_order(attempt), attempt.amount)


@receiver(payment_completed)
def fulfil(attempt: PaymentAttempt, **kwargs: Any) -> None:
    """The money has been taken, so a refusal here goes to staff."""
    order = check(locked_order(attempt), attempt.amount)
    if not order.reserve(order.quantity):
        raise RefusePayment(SOLD_OUT)
    order.is_paid = True
    order.save(update_fields=["is_paid"])
    order.shipments.create(payment_reference=str(attempt.reference))


@receiver([payment_failed, payment_abandoned])
def give_up(attempt: PaymentAttempt, superseded: bool, **kwargs: Any) -> None:
    if not superseded and (order := locked_order(attempt)):
        free_stock(order)


@receiver(payment_refunded)
def call_off(attempt: PaymentAttempt, **kwargs: Any) -> None:
    """A whole refund calls off an order that is still here. One that was sent stays sold."""
    if attempt.refunded_at and (order := locked_order(attempt)):
        deleted, _ = order.shipments.filter(payment_reference=str(attempt.reference), sent_at=None).delete()
        if deleted:
            order.is_paid = False
            order.save(update_fields=["is_paid"])
        free_stock(order)


def free_stock(order: Order) -> None:
    # Under the order's lock, because the customer may have pressed Pay again since the signal was sent.
    if not order.is_paid and not PaymentAttempt.objects.for_order(order).open().exists():
        order.reserve(0)
