from uuid import UUID

from django import forms
from django.contrib import messages
from django.core.cache import cache
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils.translation import gettext as _
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_POST

from example_project.shop.models import Order, Product
from obh_django import services
from obh_django.exceptions import CheckoutError, InvalidPayment
from obh_django.models import PaymentAttempt
from obh_django.shortcuts import checkout


class QuantityForm(forms.Form):
    quantity = forms.IntegerField(min_value=1, max_value=9)


def gateways() -> list[services.Gateway]:
    try:
        return cache.get_or_set("gateways", services.list_gateways, 300) or []
    except CheckoutError:
        return []  # The customer can still pay, through OBH's default.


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
    attempts = list(PaymentAttempt.objects.for_order(order))
    context = {
        "order": order,
        "attempts": attempts,
        "latest": attempts[-1] if attempts else None,
        "in_review": any(attempt.outcome == "review" for attempt in attempts),
        "gateways": [] if order.is_paid else gateways(),
    }
    return render(request, "shop/order.html", context)


@require_POST
def change_quantity(request: HttpRequest, token: UUID) -> HttpResponse:
    order, form = get_object_or_404(Order, token=token), QuantityForm(request.POST)
    if form.is_valid():
        Order.objects.filter(pk=order.pk, is_paid=False).update(quantity=form.cleaned_data["quantity"])
    else:
        messages.error(request, _("Choose a quantity from 1 to 9."))
    return redirect(order)


@require_POST
def pay(request: HttpRequest, token: UUID) -> HttpResponse:
    order = get_object_or_404(Order, token=token)
    gateway = next((each for each in gateways() if each.code == request.POST.get("gateway")), None)
    mobile = request.POST.get("mobile", "").strip() if gateway and gateway.requires_customer_mobile else None
    if mobile == "":
        messages.error(request, _("This gateway needs your mobile number."))
        return redirect(order)
    if gateway and order.total < (gateway.min_amount or 0):
        messages.error(request, _("The total is too small for this gateway."))
        return redirect(order)

    try:
        # The stock and the attempt are committed together. OBH is called afterwards, by the pay page.
        with transaction.atomic():
            order = Order.objects.select_for_update().get(pk=order.pk)
            if order.is_paid:
                return redirect(order)
            if not order.reserve(order.quantity):
                messages.error(request, _("Sorry, we do not have that many in stock."))
                return redirect(order)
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
        if not error.details or error.details[0]["field"] != "customer_mobile":
            raise  # Anything else is this shop's bug, not the customer's typing.
        messages.error(request, _("Enter a mobile number like 0912 345 6789."))
        return redirect(order)
