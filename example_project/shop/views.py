from typing import Any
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
    "being_paid": _("This order cannot be changed while a payment for it is under way."),
    "stock": _("Sorry, we do not have that many in stock."),
    "gateway": _("That bank cannot take this payment now. Please choose another."),
    "mobile": _("This bank needs your mobile number, like 0912 345 6789."),
    "national_id": _("Enter your national id. Only your own card can pay for this."),
}


class ChoicesForm(forms.Form):
    quantity = forms.IntegerField(min_value=1, max_value=9, required=False)
    gateway = forms.CharField(max_length=40, required=False)  # Empty means any bank that works.
    mobile = forms.CharField(max_length=40, required=False)
    national_id = forms.RegexField(r"\d", max_length=40, required=False)  # The app checks the rest.


def gateways(order: Order) -> dict[str, services.Gateway]:
    """The banks to choose from. Without a list, the customer can still ask for any bank."""
    if order.product.needs_national_id or order.shares:
        return {}  # The app finds a bank that can honour these.
    key = f"gateways:{order.account}:{order.total}"
    found: dict[str, services.Gateway] | None = cache.get(key)
    if found is None:
        try:
            offered = services.list_gateways(account=order.account, amount=order.total)
        except CheckoutError:  # A hosted account has to ask OBH for its list.
            offered = []
        found = {gateway.code: gateway for gateway in offered}
        cache.set(key, found, 30)
    return found


def products(request: HttpRequest, status: int = 200) -> HttpResponse:
    orders = Order.objects.filter(pk__in=request.session.get("orders", [])).select_related("product")
    context = {"products": Product.objects.order_by("pk"), "orders": orders.order_by("-pk")}
    return render(request, "shop/products.html", context, status=status)


def order_not_found(request: HttpRequest, rest: str = "") -> HttpResponse:
    messages.error(request, _("We cannot find that order. Check that its link is complete."))
    return products(request, status=404)


@require_POST
def buy(request: HttpRequest, pk: int) -> HttpResponse:
    order = Order.objects.create(product=get_object_or_404(Product, pk=pk))
    request.session["orders"] = [*request.session.get("orders", []), order.pk][-10:]
    return redirect(order)


@never_cache
def order_detail(request: HttpRequest, token: UUID) -> HttpResponse:
    if (order := Order.objects.filter(token=token).first()) is None:
        return order_not_found(request)
    attempts = list(PaymentAttempt.objects.for_order(order).order_by("-number"))
    # Other reviews, such as that of a payment which was never confirmed, leave the order payable.
    held = [
        each for each in attempts if each.outcome == "review" and each.status in ("completed", "conflict")
    ]
    payment = next((each for each in attempts if each.outcome == "paid"), None)
    taken = payment or next((each for each in attempts if each.status == "completed"), None)
    # Prices change, so an order that can no longer be paid shows what was paid for it.
    paid_with = taken if payment or held or order.is_paid else None
    context = {
        "order": order,
        "attempts": attempts,
        "payment": payment,
        "total": paid_with.received_amount if paid_with else order.total,
        "shares": paid_with.shares if paid_with else order.shares,
        "held_by": held[0] if held else None,
        "is_sent": order.shipments.exclude(sent_at=None).exists(),
        "gateways": [] if order.is_paid else gateways(order).values(),
        "chosen": request.session.get(f"chosen:{token}", {}),
    }
    return render(request, "shop/order.html", context)


def read_choices(request: HttpRequest, token: UUID) -> dict[str, Any] | None:
    """None if the customer has a mistake to correct. The page shows what they typed again."""
    form = ChoicesForm(request.POST)
    for field in form.errors:
        messages.error(request, PROBLEMS[field])
    request.session[f"chosen:{token}"] = form.cleaned_data
    return form.cleaned_data if form.is_valid() else None


@require_POST
def change_quantity(request: HttpRequest, token: UUID) -> HttpResponse:
    choices = read_choices(request, token)
    with transaction.atomic():
        order = get_object_or_404(Order.objects.select_for_update(), token=token)
        if order.is_paid or not choices or choices["quantity"] in (None, order.quantity):
            return redirect(order)
        if any(may_take_money(attempt) for attempt in PaymentAttempt.objects.for_order(order)):
            del request.session[f"chosen:{token}"]["quantity"]
            return refuse(request, order, "being_paid")
        order.quantity = choices["quantity"]
        order.save(update_fields=["quantity"])
    return redirect(order)


def may_take_money(attempt: PaymentAttempt) -> bool:
    """Whether it is too late for before_capture to refuse a payment of the old total."""
    if attempt.is_open:
        # Hosted OBH takes money without asking the shop, and so does a gateway that keeps unverified money.
        takes_unasked = attempt.provider == "obh" or any(each.keeps_money for each in attempt.sessions)
        return attempt.is_being_paid or (takes_unasked and attempt.status == "pending")
    return attempt.status == "completed" and not attempt.refunded_at


@require_POST
def pay(request: HttpRequest, token: UUID) -> HttpResponse:
    order = get_object_or_404(Order, token=token)
    if (choices := read_choices(request, token)) is None:
        return redirect(order)
    order.quantity = choices["quantity"] or order.quantity
    gateway = gateways(order).get(choices["gateway"])
    if choices["gateway"] and gateway is None:
        return refuse(request, order, "gateway")
    mobile = choices["mobile"] if gateway and gateway.requires_customer_mobile else None
    if mobile == "":
        return refuse(request, order, "mobile")
    if order.product.needs_national_id and not choices["national_id"]:
        return refuse(request, order, "national_id")
    try:
        return reserve_and_check_out(
            request,
            order.pk,
            order.quantity,
            gateway=gateway.code if gateway else None,
            customer_mobile=mobile,
            national_id=choices["national_id"],
        )
    except InvalidPayment as error:
        is_mobile = error.details and error.details[0]["field"] == "customer_mobile"
        messages.error(request, PROBLEMS["mobile"] if is_mobile else error.user_message)
        return redirect(order)


@transaction.atomic
def reserve_and_check_out(request: HttpRequest, pk: int, quantity: int, **details: Any) -> HttpResponse:
    """The quantity, the stock and the attempt are committed together. The pay page calls the bank afterwards."""
    order = Order.objects.select_for_update().get(pk=pk)
    if order.is_paid:
        return redirect(order)
    open_attempts = PaymentAttempt.objects.for_order(order).open()
    # before_capture would refuse a payment of an earlier total, so the customer is not offered to finish it.
    is_outdated = open_attempts.exclude(amount=order.total).exists()
    order.quantity = quantity
    response = checkout(
        request,
        order,
        account=order.account,
        amount=order.total,
        description=str(order),
        # Other items would need another attempt, so the name does not follow the customer's language.
        items=[{"name": order.product.name, "quantity": quantity, "unit_amount": order.product.price}],
        shares=order.shares,
        success_url=order.get_absolute_url(),
        failure_url=order.get_absolute_url(),
        replace=is_outdated or "start_over" in request.POST,
        **details,
    )
    if open_attempts.filter(amount=order.total).exists():  # Otherwise an earlier payment stopped this one.
        order.save(update_fields=["quantity"])
        if not order.reserve(quantity):
            transaction.set_rollback(True)
            return refuse(request, order, "stock")
    return response


def refuse(request: HttpRequest, order: Order, problem: str) -> HttpResponse:
    messages.error(request, PROBLEMS[problem])
    return redirect(order)
