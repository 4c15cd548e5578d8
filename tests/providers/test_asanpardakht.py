"""What is particular to Asan Pardakht. `BankContract` covers the rest."""

from dataclasses import replace

import pytest
from django.urls import reverse

from obh_django import services
from obh_django.exceptions import ReconciliationError
from obh_django.providers import Declined, Inquiry, Paid, Response, Returned
from obh_django.providers.asanpardakht import AsanPardakht
from obh_django.testing.server import StandIn
from tests.helpers import fresh, start
from tests.providers.canned import answering, come_back_with
from tests.providers.direct import AMOUNT, Shop, ask, new_purchase, with_settings

pytestmark = pytest.mark.slow

IBAN = "IR062960000000100324200001"


@pytest.fixture(scope="module")
def server():
    with StandIn() as server:
        yield server


@pytest.fixture
def shop(server):
    return Shop(server, "asanpardakht")


@pytest.fixture
def bank(obh, clock):
    obh.use_bank("asanpardakht")
    return obh.banks["asanpardakht"]


def meaning_of(result):
    return getattr(result, "kind", type(result))


@pytest.mark.parametrize(
    ("kind", "statuses", "meaning"),
    [
        ("open", [401, 473, 474, 487, 488, 490, 571, 573], "refused"),
        ("open", [475, 480, 482, 483, 485, 486, 491], Declined),
        ("open", [484, 574, 576, 577], "busy"),
        ("open", [489], "unclear"),
        ("inquire", [401, 471], "refused"),
        ("inquire", [472], Declined),
        ("inquire", [571, 573], "busy"),
        ("inquire", [200, 404, 500], "silent"),
        ("verify", [401, 477], "refused"),
        ("verify", [471], Declined),
        ("verify", [474, 476, 478], Returned),
        ("verify", [571, 572, 573], "busy"),
        ("verify", [499], "unclear"),
        ("verify", [202, 403, 502], "silent"),
        ("settle", [200, 474, 476], Paid),
        ("settle", [473, 475, 478], Returned),
        ("settle", [471, 472, 499], "unclear"),
        ("settle", [477], "refused"),
        ("settle", [571, 572, 573], "busy"),
    ],
)
def test_a_status_has_the_meaning_of_its_own_call(shop, kind, statuses, meaning):
    for status in statuses:
        method, purchase = ("open", new_purchase()) if kind == "open" else ("verify", shop.paid())
        with answering(shop.books, kind, None, status):
            assert meaning_of(shop.ask(method, purchase)) == meaning, status


@pytest.mark.parametrize("status", [472, 473, 475])
def test_a_payment_that_was_verified_before_is_still_settled(shop, status):
    purchase = shop.paid()
    shop.books.payments[purchase.token].state = "verified"
    with answering(shop.books, "verify", None, status):
        paid = shop.verify(purchase)
    assert (paid.repeated, paid.amount, paid.order_number) == (True, AMOUNT, purchase.order_number)
    assert shop.books.payments[purchase.token].state == "kept"


def test_money_that_one_call_says_is_settled_is_not_called_returned_on_anothers_word(shop):
    purchase = shop.paid()
    shop.verify(purchase)
    with answering(shop.books, "settle", None, 473):
        assert shop.verify(purchase).kind == "unclear"


def test_a_firewalls_page_with_status_200_is_no_success(shop):
    class BehindFirewall(AsanPardakht):
        def post(self, url, **options):
            return Response(status_code=200, headers={}, content=b"\n<html>Blocked</html>")

    provider = with_settings(BehindFirewall, shop.settings)
    assert ask(provider, "verify", shop.paid()).kind == "silent"
    assert ask(provider, "open", new_purchase()).kind == "silent"


@pytest.mark.parametrize(("change", "name"), [({"token": "other"}, "token"), ({"amount": 1000}, "amount")])
def test_a_record_that_differs_from_the_session_is_not_verified(shop, change, name):
    purchase = shop.paid()
    assert f"another {name}" in shop.verify(replace(purchase, **change)).message
    assert shop.books.payments[purchase.token].state == "paid"


def test_a_record_is_read_in_any_letter_case_with_numbers_as_text_and_must_have_our_number(shop):
    purchase = shop.paid()
    record = {"PayGateTranId": shop.books.payments[purchase.token].receipt, "RefId": purchase.token}
    record |= {"Amount": str(AMOUNT), "serviceStatusCode": "1"}
    with answering(shop.books, "inquire", record | {"SalesOrderId": "5"}):
        assert "another order number" in shop.verify(purchase).message
    with answering(shop.books, "inquire", record | {"SalesOrderId": str(purchase.order_number)}):
        assert isinstance(shop.verify(purchase), Paid)


def test_a_token_may_come_without_quotes_and_the_mobile_goes_in_the_form(shop, monkeypatch):
    monkeypatch.setattr(shop.books, "quotes_tokens", False)
    opened = shop.ask("open", new_purchase())
    assert opened.token in shop.books.payments
    assert (opened.url, opened.form["mobileap"]) == (f"{shop.books.url}/", "09121234567")


def test_a_cancel_is_not_final_for_an_inquiry_and_an_emptied_callback_is_no_cancel(shop):
    purchase = shop.open()
    fields = shop.come_back(purchase, paid=False)
    assert all(shop.read(purchase, fields | more).cancelled for more in ({}, {"paygatetranid": ""}))
    assert shop.ask("inquire", purchase) is Inquiry.UNPAID
    assert shop.read(purchase, {}) == "The callback has no fields."


def test_an_iban_that_is_not_registered_is_named_as_the_cause(shop, monkeypatch):
    monkeypatch.setattr(shop.books, "registered_ibans", set())
    assert "not registered" in shop.ask("open", new_purchase(shares={IBAN: AMOUNT})).message


def test_the_id_and_the_fee_in_a_callback_are_not_believed(obh, bank):
    other = obh.open_tab(start("other")).pay()
    attempt = start()
    tab = obh.open_tab(attempt).pay()
    come_back_with(tab, PayGateTranID=other.way_back.fields["PayGateTranID"], MerchantShaparakFee="49000")
    assert (bank.payments[tab.token].state, bank.payments[other.token].state) == ("kept", "paid")
    assert (fresh(attempt).outcome, fresh(attempt).fee) == ("paid", None)


def test_an_order_is_paid_only_once_its_payment_is_settled(obh, bank):
    obh.inject("outage", times=None, on="settle")
    attempt = obh.pay(start())
    assert (attempt.pays_order, obh.kept()) == (None, 0)
    obh.come_up()
    obh.retry_pending()
    assert (fresh(attempt).outcome, fresh(attempt).needs_review, obh.kept()) == ("paid", False, 50_000)
    with pytest.raises(ReconciliationError, match="cannot refund"):
        services.refund_payment(fresh(attempt))


@pytest.mark.parametrize("comes_back", [True, False])
def test_staff_can_search_for_the_transaction_id(obh, bank, staff, comes_back):
    attempt = obh.pay(start("tea-7"), come_back=comes_back)
    obh.retry_pending()
    [payment] = bank.payments.values()
    assert fresh(attempt).sessions[0].numbers["receipt"] == payment.receipt
    found = staff.get(reverse("admin:obh_django_paymentattempt_changelist"), {"q": payment.receipt})
    assert list(found.context["cl"].result_list) == [attempt]
