"""The shop's own tests, written as a merchant would write them with the `obh` fixture."""

import pytest
from django.urls import reverse

from example_project.shop.models import Order, Product
from obh_django import services
from obh_django.models import PaymentAttempt


@pytest.fixture
def order(obh):
    return Order.objects.create(product=Product.objects.create(name="Tea", price=500_000, stock=3))


def press_pay(client, order, **form):
    return client.post(reverse("pay", args=[order.token]), form)


def stock():
    return Product.objects.get().stock


def test_paying_ships_the_order_once(client, obh, order):
    press_pay(client, order)
    obh.drop_answer()
    obh.pay(order)
    obh.send_webhook(order)

    assert (order.shipments.count(), len(obh.payments), stock()) == (1, 1, 2)
    assert "Paid. Thank you!" in client.get(order.get_absolute_url()).text


@pytest.mark.parametrize("ending", ["fail", "walk_away"])
def test_an_unpaid_attempt_frees_its_stock(client, obh, order, ending):
    press_pay(client, order)
    assert stock() == 2
    getattr(obh, ending)(order)
    assert stock() == 3


def test_an_order_edited_at_the_bank_goes_to_review(client, obh, order):
    press_pay(client, order)
    client.post(reverse("change_quantity", args=[order.token]), {"quantity": "۲"})
    attempt = obh.pay(order)
    assert (attempt.outcome, order.shipments.count()) == ("review", 0)

    Order.objects.update(quantity=1)
    services.accept_payment(attempt)
    assert order.shipments.count() == 1


def test_starting_over_replaces_the_attempt_and_keeps_the_stock(client, obh, order):
    press_pay(client, order)
    assert press_pay(client, order, gateway="mellat").status_code == 409
    press_pay(client, order, gateway="mellat", start_over="")
    obh.retry_pending()

    assert [attempt.status for attempt in PaymentAttempt.objects.for_order(order)] == ["abandoned", "pending"]
    assert stock() == 2


@pytest.mark.parametrize(("mobile", "message"), [("", "needs your mobile"), ("12", "Enter a mobile number")])
def test_a_bad_mobile_is_explained_and_reserves_nothing(client, order, mobile, message):
    press_pay(client, order, gateway="digipay", mobile=mobile)
    assert message in client.get(order.get_absolute_url()).text
    assert (stock(), PaymentAttempt.objects.count()) == (3, 0)


def test_a_checkout_during_an_outage_recovers(client, obh, order):
    obh.go_down()
    assert "Still checking" in client.get(press_pay(client, order).url).text
    obh.come_up()
    obh.retry_pending()
    assert obh.pay(order).outcome == "paid"
