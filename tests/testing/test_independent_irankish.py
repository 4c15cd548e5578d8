"""django-iranian-payment can open a payment at Iran Kish's stand-in. Its verify is of an older API, and is not tried.

`.ci/peers` installs it and runs this file. It is imported late, since other runs do not have it.
"""

import textwrap

import pytest
import requests

from obh_django.testing.server import StandIn
from tests.peers.loopback import on_loopback

pytestmark = pytest.mark.peers


@pytest.fixture
def bank():
    with StandIn() as server:
        settings = {name: value for each in server.banks.values() for name, value in each.settings().items()}
        with on_loopback(settings):
            yield server.banks["irankish"]


def open_payment(bank, **changes):
    from django_iranian_payment.core.experimental.irankish import IrankishGateway
    from django_iranian_payment.core.models import PaymentRequest

    settings = bank.settings()
    key = textwrap.fill(settings["IRANKISH_PUBLIC_KEY"], 64)
    config = {
        "terminal_id": settings["IRANKISH_TERMINAL_ID"],
        "acceptor_id": settings["IRANKISH_ACCEPTOR_ID"],
        "pass_phrase": settings["IRANKISH_PASSWORD"],
        "public_key": f"-----BEGIN PUBLIC KEY-----\n{key}\n-----END PUBLIC KEY-----\n",
        "token_url": f"{bank.url}/api/v3/tokenization/make",
        "confirm_url": f"{bank.url}/api/v3/confirmation/purchase",
        "redirect_url": f"{bank.url}/iuiv3/IPG/Index/",
    }
    request = PaymentRequest(amount=250_000, order_id="1001", callback_url="http://testserver/back/")
    return IrankishGateway(config | changes).initiate(request)


def test_its_envelope_opens_a_payment_and_its_form_reaches_the_page(bank):
    opened = open_payment(bank)
    form = {opened.raw["token_field"]: opened.authority}
    page = requests.post(opened.raw["post_to"], form, headers={"Referer": "http://testserver/"})
    assert "250,000 rials" in page.text
    assert bank.payments[opened.authority].order_number == "1001"


def test_its_envelope_is_refused_with_a_wrong_password(bank):
    from django_iranian_payment.core.exceptions import GatewayPaymentError

    with pytest.raises(GatewayPaymentError) as refusal:
        open_payment(bank, pass_phrase="0123456789ABCDEF")
    assert (refusal.value.code, bank.payments) == ("922", {})
