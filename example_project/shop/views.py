from uuid import UUID

from django import forms
from django.contrib import messages
from django.core.cache import cache
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils.translation import gettext_lazy as _
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_POST

from example_project.shop.models import Order, Product
from obh_django import services
from obh_django.exceptions import CheckoutError, InvalidPayment
from obh_django.models import PaymentAttempt
from obh_django.shortcuts import checkout

PROBLEMS = {
    "quantity": _("Choose a quantity from 1 to 9."),
    "stock": _("Sorry, we do not have that many in stock."),
    "gateway": _("That bank cannot take this payment now. Please choose another."),
    "amount": _("That bank cannot take this amount. Please choose another."),
    "mobile": _("This bank needs your mobile number, like 0912 345 6789."),
}


class ChoicesForm(forms.Form):
    quantity = forms.IntegerField(min_value=1, max_value=9, required=False)
    gateway = forms.CharField(max_length=40, required=False)
    mobile = forms.CharField(max_length=40, required=False)


def gateways(account: str) -> dict[str, services.Gateway]:
    """Only a hosted account has to ask for its list. Without one, the customer can still choose any bank."""
    found: dict[str, services.Gateway] | None = cache.get(f"gateways:{account}")
    if found is None:
        try:
            found = {gateway.code: gateway for gateway in services.list_gateways(account=account)}
        except CheckoutError:
            found = {}
        cache.set(f"gateways:{account}", found, 300 if found else 30)
    return found


def products(request: HttpRequest) -> HttpResponse:
    orders = Order.objects.filter(pk__in=request.session.get("orders", [])).select_related("product")
    context = {"products": Product.objects.order_by("pk"), "orders": orders.order_by("-pk")}
    return render(request, "shop/products.html", context)


@require_POST
def buy(request: HttpRequest, pk: int) -> HttpResponse:
    order = Order.objects.create(product=get_object_or_404(Product, pk=pk))
    request.session["orders"] = [*request.session.get("orders", []), order.pk][-10:]
    return redirect(order)


@never_cache
def order_detail(request: HttpRequest, token: UUID) -> HttpResponse:
    order = get_object_or_404(Order, token=token)
    attempts = list(PaymentAttempt.objects.for_order(order).order_by("-number"))
    # Other reviews, such as that of a payment which was never confirmed, leave the order payable.
    held = [
        each for each in attempts if each.outcome == "review" and each.status in ("completed", "conflict")
    ]
    context = {
        "order": order,
        "attempts": attempts,
        "payment": next((each for each in attempts if each.outcome == "paid"), None),
        "held_by": held[0] if held else None,
        "is_sent": order.shipments.exclude(sent_at=None).exists(),
        "gateways": [] if order.is_paid else gateways(order.account).values(),
    }
    return render(request, "shop/order.html", context)


def keep_choices(request: HttpRequest, token: UUID) -> bool:
    """Store what the customer chose, so that the page shows it again. Return whether all of it was valid."""
    form = ChoicesForm(request.POST)
    for field in form.errors:
        messages.error(request, PROBLEMS[field])
    choices = {name: value for name, value in form.cleaned_data.items() if value is not None}
    Order.objects.filter(token=token, is_paid=False).update(**choices)
    return form.is_valid()


@require_POST
def change_quantity(request: HttpRequest, token: UUID) -> HttpResponse:
    keep_choices(request, token)
    return redirect("order", token)


@require_POST
def pay(request: HttpRequest, token: UUID) -> HttpResponse:
    if not keep_choices(request, token):
        return redirect("order", token)
    order = get_object_or_404(Order, token=token)
    gateway = gateways(order.account).get(order.gateway)
    mobile = order.mobile if gateway and gateway.requires_customer_mobile else None
    if order.gateway and gateway is None:
        return refuse(request, order, "gateway")
    if gateway and order.total < (gateway.min_amount or 0):
        return refuse(request, order, "amount")
    if mobile == "":
        return refuse(request, order, "mobile")

    try:
        # The stock and the attempt are committed together. The bank is called afterwards, by the pay page.
        with transaction.atomic():
            order = Order.objects.select_for_update().get(pk=order.pk)
            if order.is_paid:
                return redirect(order)
            if not order.reserve(order.quantity):
                return refuse(request, order, "stock")
            return checkout(
                request,
                order,
                account=order.account,
                amount=order.total,
                description=str(order),
                gateway=gateway.code if gateway else None,
                customer_mobile=mobile,
                success_url=order.get_absolute_url(),
                failure_url=order.get_absolute_url(),
                replace="start_over" in request.POST,
            )
    except InvalidPayment as error:
        field = error.details[0]["field"].removeprefix("customer_") if error.details else None
        if field not in PROBLEMS:
            raise  # Anything else is this shop's bug, not the customer's choice.
        return refuse(request, order, field)


def refuse(request: HttpRequest, order: Order, problem: str) -> HttpResponse:
    messages.error(request, PROBLEMS[problem])
    return redirect(order)
