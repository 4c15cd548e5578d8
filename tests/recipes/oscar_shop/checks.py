"""Shops through Oscar's own views. `.ci/recipes` runs it."""

import re
from datetime import timedelta
from decimal import Decimal
from pathlib import Path

import pytest
from django.contrib.auth.models import User
from django.core.exceptions import ImproperlyConfigured
from django.db import connection, transaction
from django.dispatch import receiver
from django.test import Client
from django.utils import timezone
from oscar.apps.checkout.applicator import SurchargeApplicator
from oscar.apps.checkout.surcharges import FlatCharge
from oscar.apps.partner import strategy
from oscar.apps.shipping.methods import FixedPrice
from oscar.apps.shipping.repository import Repository
from oscar.core.loading import get_model

from obh_django import services
from obh_django.models import PaymentAttempt
from obh_django.signals import payment_needs_review

# Every request really commits, as under ATOMIC_REQUESTS in production.
pytestmark = pytest.mark.django_db(transaction=True)

Basket, Order = get_model("basket", "Basket"), get_model("order", "Order")
StockRecord = get_model("partner", "StockRecord")
ADDRESS = {"first_name": "سارا", "last_name": "Test", "line1": "خیابان آزادی", "line4": "Tehran"}
ADDRESS |= {"postcode": "12345-67890", "phone_number": "+989123456789"}


def make(model, **fields):
    return get_model(*model.split(".")).objects.create(**fields)


def stock(title, price, currency="IRT"):
    kind, partner = make("catalogue.ProductClass", name=title), make("partner.Partner", name=title)
    product = make("catalogue.Product", title=title, product_class=kind)
    fields = {"partner_sku": title, "price": price, "price_currency": currency, "num_in_stock": 5}
    make("partner.StockRecord", product=product, partner=partner, **fields)
    return product


def voucher(kind="Percentage", value=10, usage="Multi-use"):
    everything = make("offer.Range", name="All", includes_all_products=True)
    offer = make(
        "offer.ConditionalOffer",
        name="Nowruz",
        offer_type="Voucher",
        condition=make("offer.Condition", range=everything, type="Count", value=1),
        benefit=make(
            "offer.Benefit", range=everything if kind == "Percentage" else None, type=kind, value=value
        ),
    )
    now = timezone.now()
    dates = {"start_datetime": now, "end_datetime": now + timedelta(days=1)}
    made = make("voucher.Voucher", name="Nowruz", code="NOWRUZ", usage=usage, **dates)
    made.offers.add(offer)
    return made


class Customer(Client):
    def add(self, product, quantity=1):
        self.post(f"/basket/add/{product.pk}/", {"quantity": quantity})

    def basket(self):
        lines = self.get("/basket/").context["basket"].all_lines()
        return {line.product.title: line.quantity for line in lines}

    def check_out(self, code=None):
        if code:
            self.post("/basket/vouchers/add/", {"code": code})
        self.post("/checkout/", {"username": "guest@shop.example", "options": "anonymous"})
        page = self.post("/checkout/shipping-address/", ADDRESS, follow=True)
        assert page.redirect_chain[-1][0] == "/checkout/preview/"
        return self.place_order()

    def place_order(self):
        self.answer = self.post("/checkout/preview/", {"action": "place_order"})
        return PaymentAttempt.objects.last()

    def come_back(self, tab):
        return self.get(tab.come_back().url, follow=True)


@pytest.fixture
def tea(obh, monkeypatch, settings, tmp_path):
    settings.MEDIA_ROOT = tmp_path
    monkeypatch.setattr(Repository, "methods", [FixedPrice(Decimal(5000), Decimal(5000))])
    make("address.Country", iso_3166_1_a2="IR", printable_name="Iran", is_shipping_country=True)
    return stock("Tea", 20_000)


@pytest.fixture
def customer(tea):
    customer = Customer()
    customer.add(tea, 2)
    return customer


@pytest.fixture(params=["mellat", "hosted"])
def provider(request, obh):
    obh.use_bank(*{request.param} - {"hosted"})
    return request.param


def test_the_page_shows_the_code_that_runs_here():
    folder = Path(__file__).parents[1]
    blocks = re.findall(r"```python\n# (\S+)\n(.*?)```", (folder / "../../docs/oscar.md").read_text(), re.S)
    assert len(blocks) == 4
    assert [name for name, code in blocks if code not in (folder / name).read_text()] == []


@pytest.mark.parametrize("atomic", [True, False])
def test_a_basket_is_frozen_until_it_is_paid_and_then_is_one_order(
    obh, provider, customer, mailoutbox, atomic, monkeypatch
):
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", atomic)
    attempt = customer.check_out()
    assert (Basket.objects.get().status, Order.objects.count()) == ("Frozen", 0)
    tab = obh.open_tab(attempt).pay()
    assert customer.come_back(tab).redirect_chain[-1][0] == "/checkout/thank-you/"
    customer.come_back(tab)
    order = Order.objects.get()
    assert (order.total_incl_tax, order.sources.get().amount_debited, obh.kept()) == (45_000, 45_000, 450_000)
    assert (order.basket.status, StockRecord.objects.get().num_allocated) == ("Submitted", 2)
    assert [mail.to for mail in mailoutbox] == [["guest@shop.example"]]
    assert customer.basket() == {}


@pytest.mark.parametrize("banks", [["zarinpal"], []])
def test_a_customer_who_never_returns_gets_what_was_quoted(obh, customer, banks, mailoutbox, monkeypatch):
    obh.use_bank(*banks)
    code = voucher()
    with monkeypatch.context() as patch:
        packing = FlatCharge(Decimal(100), Decimal(100))
        patch.setattr(SurchargeApplicator, "get_surcharges", lambda *args, **kwargs: [packing])
        attempt = customer.check_out(code.code)
    obh.pay(attempt, come_back=False)
    customer.logout()
    StockRecord.objects.update(price=99_000)
    code.offers.update(end_datetime=timezone.now())
    monkeypatch.setattr(Repository, "methods", [])
    obh.retry_pending()

    order = Order.objects.get()
    assert (order.total_incl_tax, order.shipping_incl_tax, obh.kept()) == (41_100, 5000, 411_000)
    assert (order.lines.get().unit_price_incl_tax, order.lines.get().line_price_incl_tax) == (20_000, 36_000)
    assert (order.discounts.get().voucher_code, code.applications.count()) == ("NOWRUZ", 1)
    assert (order.shipping_code, order.surcharges.get().incl_tax) == ("fixed-price-shipping", 100)
    assert {name: str(getattr(order.shipping_address, name)) for name in ADDRESS} == ADDRESS
    assert [mail.to for mail in mailoutbox] == [[order.guest_email]] == [["guest@shop.example"]]
    assert b"guest@" not in bytes(attempt.request_body)


def test_a_users_order_keeps_its_owner_and_its_shipping_discount(obh, tea):
    customer, user = Customer(), User.objects.create(username="user", email="user@shop.example")
    customer.force_login(user)
    customer.add(tea)
    obh.pay(customer.check_out(voucher("Shipping percentage", 50).code))
    order = user.orders.get()
    assert (order.total_incl_tax, order.discounts.get().amount, user.addresses.count()) == (22_500, 2500, 1)


@pytest.mark.parametrize("signed_in", [False, True])
@pytest.mark.parametrize("newer", [False, True])
def test_a_cancel_gives_the_basket_back_with_what_was_added_since(obh, provider, tea, signed_in, newer):
    customer = Customer()
    if signed_in:
        customer.force_login(User.objects.create(username="user"))
    customer.add(tea, 2)
    tab = obh.open_tab(customer.check_out())
    assert customer.basket() == {}
    if newer:
        customer.add(tea)
        customer.add(stock("Cup", 1000))
    page = customer.come_back(tab.cancel())
    assert [str(each) for each in page.context["messages"]][-1] == PaymentAttempt.objects.get().user_message
    assert customer.basket() == ({"Tea": 2, "Cup": 1} if newer else {"Tea": 2})
    obh.pay(customer.check_out())
    assert Order.objects.get().total_incl_tax * 10 == obh.kept() == (460_000 if newer else 450_000)


@pytest.mark.parametrize("is_changed", [False, True])
def test_a_cancel_gives_the_basket_back_and_the_other_tab_can_pay_only_for_it(obh, customer, tea, is_changed):
    obh.use_bank("mellat")
    first = obh.open_tab(customer.check_out())
    customer.come_back(obh.open_tab(customer.place_order()).cancel())
    assert customer.basket() == {"Tea": 2}
    if is_changed:
        customer.add(tea)
    customer.come_back(first.pay())
    assert (Order.objects.count(), obh.kept()) == ((0, 0) if is_changed else (1, 450_000))


def test_back_from_the_bank_or_a_second_click_resumes_the_payment(obh, provider, customer):
    attempt = customer.check_out()
    assert customer.get("/checkout/preview/").context["order_total"].incl_tax == 45_000
    assert (customer.place_order(), customer.answer.url) == (attempt, attempt.get_absolute_url())
    StockRecord.objects.update(price=30_000)
    newer = customer.place_order()
    assert (newer.amount, Basket.objects.get().status) == (650_000, "Frozen")
    obh.pay(newer)
    assert Order.objects.get().total_incl_tax == 65_000


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda: get_model("basket", "Line").objects.update(quantity=3), "basket has changed"),
        (lambda: get_model("offer", "Benefit").objects.update(value=20), "discount has changed"),
        (lambda: StockRecord.objects.update(num_in_stock=1), "Tea: "),
    ],
)
def test_money_for_what_no_longer_matches_is_not_taken_and_the_basket_thaws(obh, customer, change, reason):
    obh.use_bank("mellat")
    tab = obh.open_tab(customer.check_out(voucher().code)).pay()
    change()
    assert "the bank returns" in customer.come_back(tab).text
    attempt = PaymentAttempt.objects.get()
    assert reason in str(list(attempt.history.values()))
    assert (attempt.status, attempt.needs_review, obh.kept()) == ("cancelled", False, 0)
    assert (Basket.objects.get().status, Order.objects.count()) == ("Open", 0)


def test_money_that_was_taken_for_a_sold_out_basket_is_refunded_as_the_docs_show(obh, customer, mailoutbox):
    page = (Path(__file__).parents[3] / "docs/refunds.md").read_text()
    code = re.search(r"```python\n(@receiver\(payment_needs_review\).*?)```", page, re.S)[1]
    names = globals() | {"receiver": receiver, "transaction": transaction}
    exec(code, names)
    try:
        obh.use_bank("mellat")
        attempt = customer.check_out()
        obh.inject("lost_answer", on="verify", times=None)
        obh.pay(attempt)
        StockRecord.objects.update(num_in_stock=1)
        obh.come_up()
        obh.retry_pending()
    finally:
        payment_needs_review.disconnect(names["give_back"])
    attempt.refresh_from_db()
    assert (attempt.refunded_amount, attempt.needs_review, obh.kept()) == (450_000, False, 0)
    assert (Basket.objects.get().status, Order.objects.count(), mailoutbox) == ("Open", 0, [])


def test_a_single_use_voucher_in_two_baskets_makes_one_order(obh, provider, customer, tea):
    rival, code = Customer(), voucher(usage="Single use").code
    rival.add(tea)
    attempts = [customer.check_out(code), rival.check_out(code)]
    second = "review" if provider == "hosted" else "unpaid"
    assert [obh.pay(each).outcome for each in attempts] == ["paid", second]
    assert Order.objects.count() == 1


def test_late_money_goes_back_at_a_bank_and_waits_for_staff_at_obh(obh, provider, customer):
    attempt = customer.check_out()
    tab = obh.open_tab(attempt)
    obh.walk_away(attempt)
    tab.pay().come_back()
    assert (customer.basket(), Order.objects.count()) == ({"Tea": 2}, 0)
    if provider == "hosted":
        services.accept_payment(attempt)
    assert (Order.objects.count(), obh.kept()) == ((1, 450_000) if provider == "hosted" else (0, 0))


def test_each_refund_is_on_the_payment_source_once(obh, provider, customer):
    refund = services.mark_refunded if provider == "hosted" else services.refund_payment
    attempt = customer.check_out()
    obh.open_tab(attempt)
    obh.inject("lost_answer", on="read", times=None)  # So that the stock runs out after the money was taken.
    obh.pay(attempt)
    StockRecord.objects.update(num_in_stock=0)
    obh.come_up()
    obh.retry_pending()
    refund(attempt, amount=50_000)
    StockRecord.objects.update(num_in_stock=5)
    services.accept_payment(attempt)
    refund(attempt, amount=200_005)
    obh.retry_pending()
    source = Order.objects.get().sources.get()
    assert (source.amount_refunded, source.transactions.count()) == (Decimal("25000.5"), 3)


def test_tax_in_rials_is_rounded_to_a_whole_rial(obh, tea, monkeypatch):
    monkeypatch.setattr(strategy.UK, "rate", Decimal("0.09"))
    monkeypatch.setattr(strategy.Selector, "strategy", lambda self, request=None, **_: strategy.UK(request))
    customer = Customer()
    customer.add(stock("Cup", 100_007, "IRR"))
    attempt = customer.check_out(voucher().code)
    shown = customer.get("/checkout/preview/").context["order_total"].incl_tax
    obh.pay(attempt)
    assert Order.objects.get().total_incl_tax == shown != obh.kept() == round(shown)


def test_another_currency_is_never_charged_as_rials(tea):
    customer = Customer()
    customer.add(stock("Cup", 10, "GBP"))
    with pytest.raises(ImproperlyConfigured, match="priced in GBP"):
        customer.check_out()


def test_a_free_order_needs_no_bank_and_one_that_no_bank_takes_stays_open(obh, customer, monkeypatch):
    obh.use_bank("zarinpal")
    monkeypatch.setattr(Repository, "methods", [FixedPrice(Decimal(0), Decimal(0))])
    StockRecord.objects.update(price=1)
    assert customer.check_out() is None
    assert (customer.answer.status_code, customer.basket()) == (200, {"Tea": 2})
    assert "10,000 rials" in customer.answer.text
    StockRecord.objects.update(price=0)
    assert (customer.place_order(), Order.objects.get().total_incl_tax) == (None, 0)


def test_another_browser_is_not_shown_the_order(obh, customer):
    tab = obh.open_tab(customer.check_out()).pay()
    stranger = Customer()
    assert stranger.come_back(tab).redirect_chain == [("/basket/", 302)]
    assert "checkout_order_id" not in stranger.session
    assert stranger.get("/checkout/preview/?payment=nonsense").status_code == 404


def test_a_mail_server_that_is_down_costs_no_order(obh, customer, settings, caplog):
    attempt = customer.check_out()
    settings.EMAIL_BACKEND = "no.such.Backend"
    assert obh.pay(attempt).outcome == "paid"
    assert Order.objects.count() == 1
    assert "No module named 'no'" in caplog.text
    assert "callback of payment_completed failed" not in caplog.text


def test_a_guest_whose_bank_is_down_keeps_their_basket(obh, customer):
    obh.use_bank("mellat")
    obh.go_down()
    page = customer.get(customer.check_out().get_absolute_url())
    customer.get(page.context["shop_url"], follow=True)
    assert (page.context["situation"], customer.basket()) == ("unavailable", {"Tea": 2})
