"""Two Django payment apps that other people wrote can use the stand-ins for Saman and Zibal.

`.ci/peers` installs them. They are imported late, since other runs do not have them. Neither uses Zibal's lazy
paths or its refunds.
"""

from unittest import mock

import pytest
import requests

from obh_django.testing.server import StandIn
from tests.peers import loopback

pytestmark = [pytest.mark.peers, pytest.mark.django_db]
ADDRESSES = {"https://sep.shaparak.ir": "SAMAN_URL", "https://gateway.zibal.ir": "ZIBAL_URL"}


@pytest.fixture
def banks():
    with StandIn() as server:
        yield server.banks


@pytest.fixture
def apps(banks, settings):
    from azbankgateways.default_settings import BANK_GATEWAYS

    from tests.peers import shops

    keys = {name: value for bank in banks.values() for name, value in bank.settings().items()}
    terminal, merchant = keys["SAMAN_TERMINAL_ID"], keys["ZIBAL_MERCHANT"]
    settings.IRANIAN_PAYMENT = {
        "gateways": {"saman": {"terminal_id": terminal}, "zibal": {"merchant": merchant}},
        "return_url": "/thanks/",
    }
    az_gateways = {
        "SEP": {"MERCHANT_CODE": terminal, "TERMINAL_CODE": terminal},
        "ZIBAL": {"MERCHANT_CODE": merchant},
    }
    with (
        mock.patch.dict(loopback.ADDRESSES, ADDRESSES),
        loopback.on_loopback(keys),
        mock.patch.dict(BANK_GATEWAYS, az_gateways),
        mock.patch.dict(shops.AzBankGateways.banks, saman="SEP", zibal="ZIBAL"),
    ):
        yield {"iranian": shops.IranianPayment(keys), "az": shops.AzBankGateways(keys)}


def reach_the_bank(shop, code):
    checkout = shop.checkout(code, 250_000)
    checkout.token = str(checkout.token)  # One app keeps the number that Zibal sent.
    headers = {"Referer": "http://testserver/"}
    page = requests.request(checkout.method, checkout.url, data=checkout.fields, headers=headers)
    assert "250,000 rials" in page.text
    return checkout


@pytest.mark.parametrize("code", ["saman", "zibal"])
@pytest.mark.parametrize("app", ["iranian", "az"])
@pytest.mark.parametrize("paid", [True, False])
def test_a_django_app_takes_a_payment_and_understands_a_cancel(banks, apps, app, code, paid):
    shop, bank = apps[app], banks[code]
    checkout = reach_the_bank(shop, code)
    assert shop.come_back(checkout, bank.finish(checkout.token, paid=paid)) is paid
    assert bank.payments[checkout.token].state == ("kept" if paid else "cancelled")


def test_django_iranian_payment_reads_samans_too_late(banks, apps):
    shop, bank = apps["iranian"], banks["saman"]
    checkout = reach_the_bank(shop, "saman")
    bank.verify_within = -1
    assert not shop.come_back(checkout, bank.finish(checkout.token))
    assert (checkout.row.error_code, bank.kept()) == ("-6", 0)


def test_django_iranian_payment_reverses_a_payment_at_saman(banks, apps):
    from django_iranian_payment import get_gateway

    shop, bank = apps["iranian"], banks["saman"]
    checkout = reach_the_bank(shop, "saman")
    assert shop.come_back(checkout, bank.finish(checkout.token))
    result = get_gateway("saman").reverse(ref_num=bank.payments[checkout.token].receipt)
    assert (result.status.name, bank.kept()) == ("CANCELLED", 0)


@pytest.mark.parametrize(("code", "status"), [("zibal", "DUPLICATE"), ("saman", "FAILED")])
def test_how_django_iranian_payment_reads_a_repeated_verify(banks, apps, code, status):
    """It wants `Success` beside Saman's 2. No guide promises that, so the stand-in withholds it."""
    from django_iranian_payment import get_gateway

    shop, bank = apps["iranian"], banks[code]
    checkout = reach_the_bank(shop, code)
    assert shop.come_back(checkout, bank.finish(checkout.token))
    extra = {"ref_num": bank.payments[checkout.token].receipt}
    result = get_gateway(code).verify(authority=checkout.token, amount=250_000, order_id="1", extra=extra)
    assert (result.status.name, bank.kept()) == (status, 250_000)
