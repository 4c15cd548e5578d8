from datetime import UTC, datetime

from django.http import HttpRequest, HttpResponse
from django.urls import include, path

from benchmarks.soak.shop.models import Order
from benchmarks.support import MOBILE
from obh_django import services
from obh_django.exceptions import ReconciliationError
from obh_django.models import PaymentAttempt
from obh_django.shortcuts import checkout


def set_total(request: HttpRequest, pk: int) -> HttpResponse:
    """Makes the order, or changes it."""
    Order(pk=pk, total=int(request.POST["total"]), hangs_until=float(request.POST["hangs_until"])).save()
    return HttpResponse()


def pay(request: HttpRequest, pk: int) -> HttpResponse:
    order, deadline = Order.objects.get(pk=pk), request.POST["deadline"]
    return checkout(
        request,
        order,
        amount=order.total,
        description="Tea",
        account=request.POST["account"],
        gateway=request.POST["gateway"] or None,
        customer_mobile=MOBILE,
        success_url="/thanks/",
        failure_url="/sorry/",
        expires_at=datetime.fromtimestamp(float(deadline), UTC) if deadline else None,
        replace=bool(request.POST["replace"]),
    )


def refund(request: HttpRequest, pk: int) -> HttpResponse:
    """Stands for the shop's back office. It runs in a web worker, so that it can be killed."""
    attempts = PaymentAttempt.objects.for_order(Order.objects.get(pk=pk))
    if (attempt := attempts.filter(status="completed").first()) is None:
        return HttpResponse(status=409)
    try:
        services.refund_payment(attempt, amount=request.POST["amount"], key=request.POST["key"])
    except ReconciliationError:
        return HttpResponse(status=409)
    return HttpResponse()


urlpatterns = [
    path("", lambda request: HttpResponse()),
    path("orders/<int:pk>/", set_total),
    path("orders/<int:pk>/pay/", pay),
    path("orders/<int:pk>/refund/", refund),
    path("obh/", include("obh_django.urls")),
]
