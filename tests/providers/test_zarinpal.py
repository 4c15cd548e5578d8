"""What is particular to Zarinpal."""

from dataclasses import replace
from datetime import timedelta
from uuid import uuid4

import pytest
from django.core.checks import run_checks

from obh_django import services
from obh_django.exceptions import InvalidPayment, ReconciliationError
from obh_django.providers import Declined, Inquiry, Refunded
from obh_django.testing.server import StandIn
from tests.helpers import fresh, start
from tests.providers.direct import AMOUNT, Shop, new_purchase

pytestmark = pytest.mark.slow


@pytest.fixture
def shop():
    with StandIn() as server:
        yield Shop(server, "zarinpal")


@pytest.fixture
def books(obh, clock):
    obh.use_bank("zarinpal")
    return obh.banks["zarinpal"]


def statuses(attempt):
    return [refund.status for refund in fresh(attempt).refunds.all()]


@pytest.mark.parametrize(
    ("order_id", "shown"), [("x" * 40, "x" * 40), (f"donation-{uuid4()}", "")], ids=["40", "45"]
)
def test_an_order_id_that_is_too_long_for_zarinpal_is_left_out(obh, books, order_id, shown):
    assert obh.pay(start(order_id)).outcome == "paid"
    assert [payment.order_number for payment in books.payments.values()] == [shown]


def test_two_billion_rials_can_be_paid_and_no_more(obh, books):
    obh.pay(start(amount=2_000_000_000))
    assert obh.kept() == 2_000_000_000
    with pytest.raises(InvalidPayment):
        start("2", amount=2_000_000_001)


@pytest.mark.parametrize(("payer", "fee"), [("Merchant", 500), ("Payer", 0)])
def test_the_fee_is_stored_only_if_the_shop_pays_it(obh, books, payer, fee):
    books.fee_type = payer
    assert obh.pay(start(amount=50_000)).fee == fee


def test_a_payment_waits_through_a_change_of_merchant_id(obh, books, settings, caplog):
    tab, old = obh.open_tab(attempt := start()).pay(), settings.OBH_ZARINPAL_MERCHANT_ID
    settings.OBH_ZARINPAL_MERCHANT_ID = books.settings("other")["ZARINPAL_MERCHANT_ID"]
    tab.come_back()
    assert any(each.levelname == "ERROR" and "put it back" in each.getMessage() for each in caplog.records)
    settings.OBH_ZARINPAL_MERCHANT_ID = old
    obh.retry_pending()
    assert (fresh(attempt).outcome, obh.kept()) == ("paid", 50_000)


def test_another_merchants_payment_refuses_the_shop_at_a_verify_but_not_at_an_inquiry(shop):
    purchase = shop.paid()
    shop.settings |= shop.books.settings("other")
    failures = shop.verify(purchase), shop.ask("inquire", purchase)
    assert [each.kind for each in failures] == ["refused", "unclear"]
    assert all("ZARINPAL_MERCHANT_ID" in each.message for each in failures)


@pytest.mark.parametrize("shape", ["object", "list", "fields"])
def test_errors_are_read_in_each_shape_and_name_the_field(shop, shape):
    shop.books.error_shape = shape
    assert shop.verify(replace(shop.paid(), amount=AMOUNT + 1)).code == "-50"
    assert "callback_url" in shop.ask("open", new_purchase(callback_url="nowhere")).message


def test_a_terminal_without_split_payments_declines_only_that_payment(shop):
    declined = shop.ask_answered([{"data": [], "errors": {"code": -30}}], "open", new_purchase())
    assert isinstance(declined, Declined)
    assert "allow split payments" in declined.message


def test_an_inquiry_follows_the_payment_and_takes_nothing(shop):
    purchase = shop.open()
    assert shop.ask("inquire", purchase) is Inquiry.UNPAID
    shop.come_back(purchase)
    assert shop.ask("inquire", purchase) is Inquiry.PAID
    shop.wait(timedelta(minutes=16))
    assert shop.ask("inquire", purchase) is Inquiry.RETURNED
    assert shop.books.kept() == 0


def test_not_paid_decides_nothing_without_an_inquiry(shop):
    purchase = shop.open()
    shop.books.faults.inject("outage", on="inquire")
    assert shop.verify(purchase).kind == "silent"


def test_a_payment_already_reversed_counts_as_refunded(shop):
    refund = shop.refund_request()
    shop.ask("refund", refund)
    assert isinstance(shop.ask("refund", refund), Refunded)


def test_a_refused_reversal_does_not_become_another_kind_of_refund(shop):
    refund = shop.refund_request()
    shop.wait(timedelta(minutes=31))
    assert shop.ask("refund", refund).code == "-63"
    assert shop.books.kept() == AMOUNT


def test_a_late_refund_goes_through_the_refund_service(shop):
    refund = shop.refund_request(minutes=31)
    shop.wait(timedelta(minutes=31))
    assert not shop.ask("refund", refund).is_final
    assert shop.ask("look_up_refund", refund).is_final
    assert shop.books.kept() == 0


@pytest.mark.parametrize(
    ("ending", "status", "refunded"), [("SUCCESS", "succeeded", 20_000), ("FAILED", "failed", 0)]
)
def test_a_queued_refund_is_booked_only_once_it_is_made(obh, books, ending, status, refunded):
    books.refund_status = "PENDING"
    attempt = services.refund_payment(obh.pay(start()), amount=20_000)
    obh.retry_pending()
    assert (statuses(attempt), fresh(attempt).refunded_amount) == (["pending"], 0)
    books.refund_status = ending
    obh.retry_pending()
    assert (statuses(attempt), fresh(attempt).refunded_amount) == ([status], refunded)
    assert obh.kept() == 50_000 - refunded


@pytest.mark.parametrize("first", ["PENDING", "SUCCESS"])
def test_a_second_part_is_not_sent(obh, books, first):
    books.refund_status = first
    attempt = services.refund_payment(obh.pay(start()), amount=20_000)
    with pytest.raises(ReconciliationError, match="only one refund"):
        services.refund_payment(attempt, amount=20_000)
    assert sum(call.kind == "refund" for call in obh.calls) == 1


def test_a_refund_whose_search_is_lost_can_be_sent_again_under_its_key(obh, books):
    attempt = obh.pay(start())
    obh.inject("lost_request", on="refund_lookup")
    with pytest.raises(ReconciliationError):
        services.refund_payment(attempt, amount=20_000, key="return-1")
    attempt = services.refund_payment(attempt, amount=20_000, key="return-1")
    assert (attempt.refunded_amount, attempt.review_reasons, obh.kept()) == (20_000, {}, 30_000)


def test_a_refund_made_in_the_panel_is_not_taken_for_ours(shop):
    refund = shop.refund_request(50_000)
    shop.ask("refund", refund)
    assert "already holds a refund" in shop.ask("refund", refund).message
    assert shop.ask("look_up_refund", replace(refund, amount=30_000)).kind == "unclear"
    assert len(shop.calls("refund")) == 1


def test_a_refund_that_zarinpal_has_queued_is_never_called_unknown(shop):
    assert shop.ask("look_up_refund", replace(shop.refund_request(50_000), reference="7")).kind == "unclear"


def test_no_refund_is_sent_or_decided_unless_its_own_payment_is_found(shop):
    refund = shop.refund_request(50_000)
    for changes in ({"reference_number": "1"}, {"amount": AMOUNT + 1}):
        stranger = replace(refund, purchase=replace(refund.purchase, **changes))
        assert not shop.ask("refund", stranger).was_sent
        assert shop.ask("look_up_refund", stranger).kind == "unclear"
    for fault in ("lost_answer", "outage", "revoked_key"):
        shop.books.faults.inject(fault, on="refund_lookup")
        assert not shop.ask("refund", refund).was_sent
    assert not shop.calls("refund")


def test_zarinpal_says_why_it_cannot_refund(shop):
    whole, part = shop.refund_request(), shop.refund_request(50_000)
    assert "20,000" in shop.bank.why_not_refund(replace(part, amount=19_999))
    unnumbered = replace(part, purchase=replace(part.purchase, reference_number=""))
    assert "no reference number" in shop.bank.why_not_refund(unnumbered)
    del shop.settings["ZARINPAL_GRAPHQL_URL"]
    assert "simulator" in shop.bank.why_not_refund(part)
    assert not shop.bank.can_look_up(part)
    del shop.settings["ZARINPAL_ACCESS_TOKEN"], shop.settings["ZARINPAL_TERMINAL_ID"]
    assert "ZARINPAL_ACCESS_TOKEN" in shop.bank.why_not_refund(part)
    assert shop.bank.why_not_refund(whole) is None


@pytest.mark.parametrize("name", ["OBH_ZARINPAL_ACCESS_TOKEN", "OBH_ZARINPAL_TERMINAL_ID"])
def test_half_of_the_refund_settings_is_an_error(books, settings, name):
    setattr(settings, name, "")
    assert any(f"{name} is not set" in problem.msg for problem in run_checks())
