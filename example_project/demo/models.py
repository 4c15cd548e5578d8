from typing import Any

from django.db import models
from django.dispatch import receiver

from example_project.shop.models import Order
from obh_django.models import PaymentAttempt
from obh_django.signals import payment_completed


class WarehouseFault(models.Model):
    """While this row exists, a receiver of its order's `payment_completed` fails."""

    order = models.OneToOneField(Order, models.CASCADE)

    def __str__(self) -> str:
        return str(self.order)


@receiver(payment_completed)
def tell_the_warehouse(attempt: PaymentAttempt, **kwargs: Any) -> None:
    if isinstance(attempt.order, Order) and WarehouseFault.objects.filter(order=attempt.order).exists():
        raise ConnectionError("The warehouse does not answer.")
