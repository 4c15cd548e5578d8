"""What is particular to Mellat."""

import sys
from dataclasses import replace

import pytest

from obh_django.providers import Declined, Opened
from obh_django.testing.server import StandIn
from tests.helpers import start
from tests.providers.canned import come_back_with
from tests.providers.direct import AMOUNT, Shop, new_purchase

pytestmark = pytest.mark.slow


@pytest.fixture
def shop():
    with StandIn() as server:
        yield Shop(server, "mellat")


def test_a_mobile_goes_in_the_browsers_form_so_that_saved_cards_are_offered(obh, client):
    obh.use_bank("mellat")
    attempt = start(customer_mobile="09123456789")
    assert b'name="MobileNo" value="989123456789"' in client.get(attempt.get_absolute_url()).content


def test_a_national_id_is_encrypted_as_openssl_does_it_and_stays_out_of_the_browser(shop):
    opened = shop.ask("open", new_purchase(national_id="0012345678"))
    assert b"</mobileNo><enc>F4524293DD78FADA</enc>" in shop.calls("open")[0].body
    assert shop.books.payments[opened.token].national_id == "0012345678"
    assert opened.form.keys() == {"RefId", "MobileNo"}


def test_only_a_national_id_needs_cryptography_and_it_is_never_dropped(shop, monkeypatch):
    monkeypatch.setitem(sys.modules, "cryptography", None)
    declined = shop.ask("open", new_purchase(national_id="0012345678"))
    assert isinstance(declined, Declined)
    assert "obh-django[crypto]" in declined.message
    assert not shop.calls("open")
    assert isinstance(shop.ask("open", new_purchase()), Opened)


def test_a_security_error_names_its_remedy(shop):
    purchase = shop.paid()
    shop.books.refusals = {"revoked_key": 23}
    shop.books.faults.inject("revoked_key", times=2)
    for failure in (shop.ask("open", new_purchase()), shop.verify(purchase)):
        assert failure.kind == "refused"
        assert "security error. Check MELLAT_USERNAME" in failure.message


def test_a_verified_payment_that_is_not_settled_is_unclear_until_it_is(shop):
    for fault in ("revoked_key", "inactive", "outage", "lost_answer", "unknown_status"):
        purchase, before = shop.paid(), shop.books.kept()
        shop.books.faults.inject(fault, on="settle")
        failure = shop.verify(purchase)
        assert (failure.kind != "refused", failure.was_sent) == (True, True)
        assert shop.verify(purchase).repeated
        assert shop.books.kept() == before + AMOUNT


def test_a_settled_payment_is_not_settled_again(shop):
    purchase = shop.paid()
    assert [shop.verify(purchase).code for _ in range(2)] == ["0", "45"]
    assert len(shop.calls("settle")) == 1


def test_a_receipt_has_one_spelling_and_a_card_is_never_whole(shop):
    purchase = shop.open()
    fields = shop.come_back(purchase) | {"salereferenceid": "00123", "cardholderpan": "6037-9912-3456-7890"}
    callback = shop.read(purchase, fields)
    assert (callback.receipt, callback.card) == ("123", "603799******7890")
    for receipt in ("", "0", "1x", "۱۲۳", "9" * 19):
        assert "SaleReferenceId" in shop.read(purchase, fields | {"salereferenceid": receipt})


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("17", "The customer cancelled."),
        ("18", "The card has expired."),
        ("999", "The payment was not made."),
    ],
)
def test_a_callbacks_code_reaches_staff_with_words(obh, code, words):
    obh.use_bank("mellat")
    come_back_with(obh.open_tab(attempt := start()).cancel(), ResCode=code)
    assert attempt.read_sessions().get().detail == f"Mellat answered {code}. {words}"


def test_a_soap_fault_is_no_outage(shop):
    failure = shop.verify(replace(shop.open(), receipt="x"))
    assert (failure.kind, "SOAP fault" in failure.message) == ("unclear", True)
