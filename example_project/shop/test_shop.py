"""The shop's own tests, written as a merchant would write them with the `obh` fixture."""

import pytest
from django.core.cache import cache
from django.urls import reverse

from example_project.shop.admin import send_order
from example_project.shop.models import Order, Product
from obh_django import services
from obh_django.models import PaymentAttempt

BANKS, HOSTED = ("zarinpal", "sadad", "mellat", "digipay"), ()
only_on_banks = pytest.mark.parametrize("order", [BANKS], ids=["banks"], indirect=True)
only_hosted = pytest.mark.parametrize("order", [HOSTED], ids=["hosted"], indirect=True)


@pytest.fixture(params=[BANKS, HOSTED], ids=["banks", "hosted"])
def order(obh, request):
    obh.use_bank(*request.param)
    cache.clear()
    return Order.objects.create(
        product=Product.objects.create(name="Tea", persian_name="چای", price=500_000, stock=3)
    )


def press_pay(client, order, **form):
    return client.post(reverse("pay", args=[order.token]), form)


def update(client, order, **form):
    client.post(reverse("change_quantity", args=[order.token]), form)


def page(client, order):
    return client.get(order.get_absolute_url()).text


def stock():
    return Product.objects.get().stock


def test_paying_ships_the_order_once_and_shows_the_receipt(client, obh, order):
    press_pay(client, order)
    obh.drop_answer()
    attempt = obh.pay(order)
    obh.send_webhook(order)
    press_pay(client, order)

    assert (order.shipments.count(), obh.kept(order), stock()) == (1, 500_000, 2)
    assert f"{attempt.reference_number}</bdi>" in page(client, order)


def test_a_quantity_typed_without_update_is_what_is_paid_for(client, obh, order):
    press_pay(client, order, quantity="۲")
    assert (obh.pay(order).outcome, obh.kept(order), stock()) == ("paid", 1_000_000, 1)


@pytest.mark.parametrize("ending", ["fail", "walk_away"])
def test_an_unpaid_attempt_frees_its_stock_and_says_so(client, obh, order, ending):
    press_pay(client, order)
    assert stock() == 2
    attempt = getattr(obh, ending)(order)
    assert stock() == 3
    assert attempt.user_message in page(client, order)


@only_on_banks
def test_money_for_an_order_edited_at_the_bank_is_not_taken(client, obh, order):
    press_pay(client, order)
    update(client, order, quantity="۲")
    attempt = obh.pay(order)
    assert (attempt.status, attempt.needs_review, obh.kept(order), stock()) == ("cancelled", False, 0, 3)

    press_pay(client, order)
    assert (obh.pay(order).outcome, obh.kept(order), stock()) == ("paid", 1_000_000, 1)


def test_a_payment_of_an_earlier_total_is_not_offered_again(client, obh, order):
    earlier = press_pay(client, order).url
    update(client, order, quantity="2")
    assert earlier not in page(client, order)
    assert press_pay(client, order).status_code == 302
    assert (obh.pay(order).outcome, obh.kept(order)) == ("paid", 1_000_000)


def test_a_pay_that_is_stopped_saves_nothing_so_the_earlier_payment_can_finish(client, obh, order):
    press_pay(client, order)
    obh.open_tab(order)
    assert press_pay(client, order, quantity="2").status_code == 409
    assert (obh.pay(order).outcome, order.shipments.count(), stock()) == ("paid", 1, 2)


@only_hosted
def test_an_order_repriced_at_hosted_obh_goes_to_review(client, obh, order):
    press_pay(client, order)
    Product.objects.update(price=600_000)
    attempt = obh.pay(order)
    assert (attempt.outcome, order.shipments.count()) == ("review", 0)
    assert 'id="pay"' not in page(client, order)

    Product.objects.update(price=500_000)
    services.accept_payment(attempt)
    assert order.shipments.count() == 1


@pytest.mark.parametrize(
    "order", [BANKS, HOSTED, ["zibal"]], ids=["confirming", "hosted", "keeps"], indirect=True
)
def test_update_is_refused_while_money_for_the_old_total_may_be_taken(client, obh, order, settings):
    settings.OBH_ZIBAL_LAZY = False
    press_pay(client, order)
    tab = obh.open_tab(order).pay()
    if PaymentAttempt.objects.get().provider == "zarinpal":
        obh.inject("lost_answer", on="verify", times=None)
        tab.come_back()
    update(client, order, quantity="2")
    shown = page(client, order)
    assert "cannot be changed" in shown
    assert 'name="quantity" value="1"' in shown

    obh.come_up()
    obh.retry_pending()
    assert (order.shipments.count(), obh.kept(order)) == (1, 500_000)


def test_a_paid_order_shows_what_was_paid_after_the_price_has_changed(client, obh, order):
    press_pay(client, order)
    obh.pay(order)
    Product.objects.update(price=700_000)
    shown = page(client, order)
    assert ("500,000 rials" in shown, "700,000" in shown) == (True, False)


@only_on_banks
def test_an_order_is_not_sent_while_all_its_money_is_being_refunded(client, obh, order):
    press_pay(client, order, gateway="mellat")
    attempt = obh.pay(order)
    obh.inject("lost_answer", on="refund")
    services.refund_payment(attempt)
    assert attempt.refunds.get().status == "pending"
    assert (send_order(order), order.shipments.get().sent_at) == (False, None)


@only_hosted
def test_a_review_that_holds_no_money_leaves_the_order_payable(client, obh, order):
    press_pay(client, order)
    client.get(reverse("obh:return"), {"obh_reference": obh.open_tab(order).token, "status": "pending"})
    assert obh.walk_away(order).outcome == "review"
    assert 'id="pay"' in page(client, order)


def test_starting_over_replaces_the_attempt_and_keeps_the_stock(client, obh, order):
    press_pay(client, order)
    obh.open_tab(order)
    assert press_pay(client, order, quantity="2").status_code == 409
    assert ("close the earlier" in page(client, order)) == (PaymentAttempt.objects.get().provider == "obh")
    press_pay(client, order, quantity="2", start_over="")
    obh.retry_pending()

    assert [attempt.outcome for attempt in PaymentAttempt.objects.for_order(order)] == ["unpaid", "waiting"]
    assert stock() == 1


@only_on_banks
def test_another_bank_or_language_continues_the_same_attempt(client, obh, order):
    first = press_pay(client, order, gateway="sadad").url
    obh.open_tab(order)
    client.cookies["django_language"] = "fa"
    assert press_pay(client, order, gateway="mellat").url == first
    obh.open_tab(order).pay().come_back()
    assert (PaymentAttempt.objects.get().gateway, order.shipments.count()) == ("mellat", 1)


def test_a_mistyped_mobile_keeps_what_else_was_typed(client, order):
    press_pay(client, order, gateway="digipay", mobile="0912", quantity="2")
    shown = page(client, order)
    assert ('name="quantity" value="2"' in shown, 'value="0912"' in shown) == (True, True)


@pytest.mark.parametrize(
    ("form", "message"),
    [
        ({"mobile": ""}, "needs your mobile"),
        ({"mobile": "12", "quantity": "2"}, "needs your mobile"),
        ({"mobile": "09123456789", "quantity": "0"}, "from 1 to 9"),
        ({"mobile": "09123456789", "quantity": "4"}, "that many in stock"),
    ],
)
def test_a_mistake_is_explained_and_the_chosen_bank_is_kept(client, order, form, message):
    press_pay(client, order, gateway="digipay", **form)
    shown = page(client, order)
    assert message in shown
    assert 'value="digipay" data-needs-mobile checked' in shown
    assert (stock(), PaymentAttempt.objects.count(), Order.objects.get().quantity) == (3, 0, 1)


@only_on_banks
def test_a_bank_that_cannot_take_the_total_is_not_offered_and_its_limit_is_named(client, obh, order):
    Product.objects.update(price=5_000)
    shown = page(client, order)
    assert ('value="zarinpal"' in shown, 'value="mellat"' in shown) == (False, True)
    obh.use_bank("zarinpal")
    press_pay(client, order)
    assert "10,000 rials" in page(client, order)


@only_on_banks
@pytest.mark.parametrize(
    ("typed", "message"), [("", "Enter your"), ("\u200f", "Enter your"), ("0012345678", "not valid")]
)
def test_a_product_that_needs_a_national_id_is_not_sold_without_one(client, order, typed, message):
    Product.objects.update(needs_national_id=True)
    press_pay(client, order, national_id=typed)
    assert message in page(client, order)
    assert not PaymentAttempt.objects.exists()


@only_on_banks
def test_a_cut_off_order_link_gets_the_shops_own_page(client, order):
    response = client.get(order.get_absolute_url()[:-9], follow=True)
    assert (response.status_code, "cannot find that order" in response.text) == (404, True)


@only_hosted
def test_a_failed_list_of_gateways_is_asked_for_once_and_switches_no_bank(client, obh, order):
    obh.inject("revoked_key", on="gateways", times=None)
    press_pay(client, order, gateway="mellat")
    assert "Please choose another" in page(client, order)
    assert (len(obh.calls), PaymentAttempt.objects.count()) == (1, 0)


def test_a_checkout_during_an_outage_recovers(client, obh, order):
    page(client, order)
    obh.go_down()
    client.get(press_pay(client, order).url)
    assert "nothing has been charged" in page(client, order)
    obh.come_up()
    assert obh.pay(order).outcome == "paid"


@pytest.mark.parametrize(
    ("is_sent", "amount", "left", "shipments"), [(False, None, 3, 0), (False, 1000, 2, 1), (True, None, 2, 1)]
)
def test_only_a_whole_refund_of_an_unsent_order_frees_its_stock(
    client, obh, order, is_sent, amount, left, shipments
):
    press_pay(client, order)
    attempt = obh.pay(order)
    if is_sent:
        send_order(order)
    services.mark_refunded(attempt, amount=amount)
    obh.retry_pending()
    assert (stock(), order.shipments.count()) == (left, shipments)
    assert ('id="pay"' in page(client, order)) == (not shipments)


@only_on_banks
def test_sending_an_order_bought_on_credit_tells_digipay(client, admin_client, obh, order):
    press_pay(client, order, gateway="digipay", mobile="09123456789")
    obh.open_tab(order).pay(choice="5").come_back()  # Digipay's number for credit.
    admin_client.post(
        reverse("admin:shop_order_changelist"), {"action": "send", "_selected_action": order.pk}
    )
    obh.retry_pending()
    assert [call.kind for call in obh.calls].count("deliver") == 1
    assert "on its way" in page(client, order)


def test_staff_see_an_orders_payments_on_its_page(client, admin_client, obh, order):
    press_pay(client, order)
    link = reverse("admin:obh_django_paymentattempt_change", args=[obh.pay(order).pk])
    assert link in admin_client.get(reverse("admin:shop_order_change", args=[order.pk])).text
