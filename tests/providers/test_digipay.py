"""What is particular to Digipay."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from obh_django import services
from obh_django.exceptions import ReconciliationError
from obh_django.providers import Declined, Paid
from obh_django.testing.server import StandIn
from tests.helpers import start
from tests.providers.direct import AMOUNT, Shop, new_purchase

pytestmark = pytest.mark.slow


@pytest.fixture
def shop():
    with StandIn() as server:
        yield Shop(server, "digipay")


@pytest.fixture
def books(obh):
    obh.use_bank("digipay")
    return obh.banks["digipay"]


def buy(obh, **details):
    return obh.pay(start(gateway="digipay", customer_mobile="09123456789", **details))


def basket(payment):
    return [(item["productCode"], item["count"], item["categoryId"]) for item in payment.details["basket"]]


def test_the_items_are_the_basket_and_are_named_in_the_delivery_notice(obh, books):
    books.usual_type = 5
    items = [
        {"name": "Tea", "quantity": 2, "unit_amount": 20_000, "id": "tea-1", "category": "drinks"},
        {"name": "Cup", "quantity": 1, "unit_amount": 10_000},
    ]
    services.confirm_delivery(buy(obh, items=items))
    [payment] = books.payments.values()
    assert basket(payment) == [("tea-1", 2, "drinks"), ("1-2", 1, "service")]
    assert payment.details["delivered_products"] == ["tea-1", "1-2"]


def test_without_items_the_basket_is_one_item_named_after_the_order(obh, books):
    buy(obh)
    assert [basket(payment) for payment in books.payments.values()] == [[("1", 1, "service")]]


@pytest.mark.parametrize("method", ["POST", "GET"])
def test_a_refund_is_looked_up_by_the_method_of_either_guide(obh, books, method):
    books.look_up_method = method
    assert services.refund_payment(buy(obh), amount=20_000).refunded_amount == 20_000


@pytest.mark.parametrize("refund_type", [0, 24])
def test_a_payment_by_credit_card_is_refunded_once_under_either_type(obh, books, refund_type):
    books.usual_type, books.credit_card_refund_type = 24, refund_type
    attempt = services.refund_payment(buy(obh), amount=20_000)
    assert (attempt.refunded_amount, obh.kept()) == (20_000, 30_000)


def test_a_refund_whose_login_is_lost_can_be_sent_again_under_its_key(obh, books):
    attempt = buy(obh)
    books.logins.clear()
    obh.inject("lost_request", on="login")
    with pytest.raises(ReconciliationError):
        services.refund_payment(attempt, amount=20_000, key="return-1")
    attempt = services.refund_payment(attempt, amount=20_000, key="return-1")
    assert (attempt.refunded_amount, attempt.review_reasons, obh.kept()) == (20_000, {}, 30_000)


def test_a_login_is_shared_until_shortly_before_it_expires(shop, clock):
    shop.open()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: shop.open(), range(8)))
    assert len(shop.calls("login")) == 1
    clock.advance(seconds=shop.books.login_lasts - 30)
    shop.open()
    assert len(shop.calls("login")) == 2


def test_merchants_do_not_share_a_login(shop):
    shop.open()
    shop.settings |= shop.books.settings("other")
    purchase = shop.open()
    assert shop.books.payments[purchase.token].merchant == "other"


def test_a_refused_login_is_renewed_once(shop):
    purchase = shop.paid()
    shop.books.logins.clear()
    assert isinstance(shop.verify(purchase), Paid)
    shop.books.faults.inject("revoked_key", on="verify", times=None)
    assert shop.verify(purchase).kind == "refused"
    assert len(shop.calls("verify")) == 4


def test_a_registered_refund_is_final_only_when_a_look_up_says_so(shop):
    refund = shop.refund_request()
    shop.books.refund_status = 2
    assert not shop.ask("refund", refund).is_final
    assert not shop.ask("look_up_refund", refund).is_final
    shop.books.refund_status = 0
    assert shop.ask("look_up_refund", refund).is_final
    assert (
        shop.ask("look_up_refund", replace(refund, order_number=1, reference="registered")).kind == "unclear"
    )

    failing = shop.refund_request()
    shop.books.refund_status = 1
    shop.ask("refund", failing)
    assert isinstance(shop.ask("look_up_refund", failing), Declined)
    assert shop.books.kept() == AMOUNT


@pytest.mark.parametrize("fault", ["bad_url", "null_url"])
def test_a_customer_is_sent_only_to_a_web_page(shop, fault):
    shop.books.faults.inject(fault, on="open")
    assert shop.ask("open", new_purchase()).kind == "unclear"


def test_a_purchase_on_credit_is_delivered_once_verified(shop):
    purchase = shop.paid(type=13)
    assert shop.bank.credit_methods[purchase.method] == "BNPL"
    assert isinstance(shop.ask("confirm_delivery", purchase), Declined)
    shop.verify(purchase)
    assert shop.ask("confirm_delivery", purchase) is None
    assert shop.books.payments[purchase.token].details["delivered"]


def test_a_tracking_code_sent_to_another_order_names_its_own(shop):
    paid = shop.paid()
    stolen = replace(shop.open(), receipt=paid.receipt, method=paid.method)
    assert shop.verify(stolen).order_number == paid.order_number


def test_a_callback_with_no_fields_is_a_cancel(shop):
    assert shop.read(shop.open(), {}).cancelled
