from typing import Any
from uuid import UUID

from django.db.models.signals import pre_save
from django.dispatch import receiver
from django.http import HttpRequest, HttpResponse
from django.urls import include, path
from django.utils import timezone

from example_project.shop.models import Order, Shipment
from obh_django import services
from obh_django.exceptions import ReconciliationError
from obh_django.models import PaymentAttempt


@receiver(pre_save, sender=Shipment)
def send_at_once(instance: Shipment, **kwargs: Any) -> None:
    """A whole refund deletes a shipment that is not yet sent, and the audit must count every one."""
    instance.sent_at = timezone.now()


def refund(request: HttpRequest, token: UUID) -> HttpResponse:
    """Stands for the shop's back office. It runs in a web worker, so that it can be killed."""
    attempts = PaymentAttempt.objects.for_order(Order.objects.get(token=token))
    if (attempt := attempts.filter(status="completed").first()) is None:
        return HttpResponse(status=409)
    try:
        services.refund_payment(attempt, amount=request.POST["amount"], key=request.POST["key"])
    except ReconciliationError:
        return HttpResponse(status=409)
    return HttpResponse()


urlpatterns = [path("orders/<uuid:token>/refund/", refund), path("", include("example_project.urls"))]
