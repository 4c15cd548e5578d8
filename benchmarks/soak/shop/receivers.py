import time
from typing import Any

from django.dispatch import receiver

from benchmarks.soak import clock
from benchmarks.soak.shop.models import Shipment
from obh_django.exceptions import RefusePayment
from obh_django.models import PaymentAttempt
from obh_django.signals import before_capture, payment_completed


@receiver([before_capture, payment_completed])
def check(attempt: PaymentAttempt, **kwargs: Any) -> None:
    if attempt.order is None or attempt.order.total != attempt.amount:
        raise RefusePayment("The order changed while the customer was at the bank.")


@receiver(payment_completed)
def ship(attempt: PaymentAttempt, **kwargs: Any) -> None:
    Shipment.objects.create(payment_reference=str(attempt.reference))
    while attempt.order and clock.now() < attempt.order.hangs_until:
        time.sleep(0.2)
