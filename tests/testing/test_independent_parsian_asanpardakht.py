"""Clients that other people wrote can use the stand-ins for Parsian and Asan Pardakht.

`.ci/peers` installs them and runs this file. They are imported late, since other runs do not have them.
"""

from unittest import mock

import pytest
import requests
from django.test import Client, RequestFactory

from obh_django.testing.server import StandIn
from tests.peers import loopback

pytestmark = [pytest.mark.peers, pytest.mark.django_db]
REFERER = {"Referer": "http://testserver/"}
ADDRESSES = {"https://ipgrest.asanpardakht.ir": "ASANPARDAKHT_URL"}


@pytest.fixture
def banks():
    with StandIn() as server:
        keys = {name: value for bank in server.banks.values() for name, value in bank.settings().items()}
        with mock.patch.dict(loopback.ADDRESSES, ADDRESSES), loopback.on_loopback(keys):
            yield server.banks


@pytest.fixture
def payit(banks):
    from payit.gateways import ParsianGateway

    bank = banks["parsian"]
    pin = bank.settings()["PARSIAN_LOGIN_ACCOUNT"]
    client = ParsianGateway({"pin": pin, "callback_url": "http://testserver/back/"})
    for name in ("_server_url_request", "_server_url_verify"):
        setattr(client, name, getattr(client, name).replace("https://pec.shaparak.ir", bank.url))
    return client


def open_with_payit(payit):
    from payit import Transaction

    return payit.request_transaction(Transaction(amount=250_000, order_id="1234"))


def test_payit_takes_a_payment_at_parsian_once(banks, payit):
    from payit import TransactionAlreadyPaidError

    bank, sale = banks["parsian"], open_with_payit(payit)
    way = payit.get_redirection(sale)
    url = way.url.replace("https://pec.shaparak.ir", bank.url)
    assert "250,000 rials" in requests.get(url, way.query_params, headers=REFERER).text
    back = bank.finish(sale.id)
    sale = payit.validate_transaction(back.fields)
    assert sale.validate_status
    assert payit.verify_transaction(sale, back.fields).pan == bank.payments[sale.id].card
    with pytest.raises(TransactionAlreadyPaidError):
        payit.verify_transaction(sale, back.fields)
    assert bank.kept() == 250_000


def test_payit_gives_parsians_refusals_the_meanings_that_the_stand_in_does(banks, payit):
    from payit import TransactionError

    back = banks["parsian"].finish(open_with_payit(payit).id, paid=False)
    sale = payit.validate_transaction(back.fields)
    assert not sale.validate_status
    with pytest.raises(TransactionError, match="CannotConfirmNonSuccessfulPayment"):
        payit.verify_transaction(sale, back.fields)
    with pytest.raises(TransactionError, match="OrderIdDuplicated"):
        open_with_payit(payit)
    payit.config["pin"] = "wrong"
    with pytest.raises(TransactionError, match="InvalidMerchantPin"):
        open_with_payit(payit)


@pytest.fixture
def az_checkout(banks):
    """A checkout by az-iranian-bank-gateways: its row, once the customer is on Asan Pardakht's page."""
    from azbankgateways import default_settings
    from azbankgateways.bankfactories import BankFactory

    bank = banks["asanpardakht"]
    keys = bank.settings()
    configuration = {
        "MERCHANT_CONFIGURATION_ID": keys["ASANPARDAKHT_CONFIGURATION_ID"],
        "USERNAME": keys["ASANPARDAKHT_USERNAME"],
        "PASSWORD": keys["ASANPARDAKHT_PASSWORD"],
    }
    with mock.patch.dict(default_settings.BANK_GATEWAYS, ASANPARDAKHT=configuration):
        client = BankFactory().create("ASANPARDAKHT")
        client.set_request(RequestFactory().get("/"))
        client.set_amount(250_000)
        client.set_client_callback_url("/thanks/")
        row, way = client.ready(), client.get_gateway()
        url = way["url"].replace("https://asan.shaparak.ir", bank.url)
        assert (
            "250,000 rials" in requests.request(way["method"], url, data=way["params"], headers=REFERER).text
        )
        yield row


def test_az_iranian_bank_gateways_verifies_and_settles_at_asan_pardakht(banks, az_checkout):
    bank = banks["asanpardakht"]
    bank.reads_body_of_get = True
    back = bank.finish(az_checkout.reference_number)
    Client().post(back.url, back.fields)
    az_checkout.refresh_from_db()
    assert (az_checkout.is_success, bank.kept()) == (True, 250_000)


def test_az_iranian_bank_gateways_takes_nothing_after_a_cancel_at_asan_pardakht(banks, az_checkout, caplog):
    bank = banks["asanpardakht"]
    bank.reads_body_of_get = True
    back = bank.finish(az_checkout.reference_number, paid=False)
    Client(raise_request_exception=False).post(back.url, back.fields)
    az_checkout.refresh_from_db()
    assert "472 Client Error" in caplog.text
    assert (az_checkout.is_success, bank.kept()) == (False, 0)
