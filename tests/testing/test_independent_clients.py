"""Clients that other people wrote can use the stand-in banks, so the app and its stand-ins share no mistake.

`.ci/peers` installs them and runs this file. They are imported late, since other runs do not have them.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import requests

from obh_django.testing.server import StandIn
from tests.peers.loopback import LeftLoopback, guarded

pytestmark = [pytest.mark.peers, pytest.mark.django_db]
REFERER = {"Referer": "http://testserver/"}


@pytest.fixture
def banks():
    with StandIn() as server:
        yield server.banks


@pytest.fixture
def keys(banks):
    return {name: value for bank in banks.values() for name, value in bank.settings().items()}


@pytest.fixture(autouse=True)
def shops(keys):
    from tests.peers import shops

    with shops.configured(keys):
        yield shops


def test_the_guard_lets_only_loopback_through():
    connect = mock.Mock()
    guard = guarded(connect, lambda host: host)
    guard("127.0.0.1")
    with pytest.raises(LeftLoopback):
        guard("elsewhere.invalid")
    assert connect.call_args_list == [mock.call("127.0.0.1")]


@pytest.mark.parametrize(
    ("app", "name"),
    [
        *(("IranianPayment", name) for name in ("zarinpal", "sadad", "mellat", "digipay")),
        *(("AzBankGateways", name) for name in ("zarinpal", "sadad", "mellat")),
    ],
)
def test_a_django_app_takes_a_payment(banks, keys, shops, app, name):
    shop, bank = getattr(shops, app)(keys), banks[name]
    if app == "IranianPayment":
        shop.suit(banks)
    checkout = shop.checkout(name, 250_000)
    if name == "mellat":  # Its guide says POST, though az-iranian-bank-gateways sends a GET.
        page = requests.post(checkout.url, checkout.fields, headers=REFERER)
    else:
        page = requests.request(checkout.method, checkout.url, params=checkout.fields, headers=REFERER)
    assert "250,000 rials" in page.text
    assert shop.come_back(checkout, bank.finish(checkout.token))
    assert bank.kept() == 250_000


@pytest.mark.parametrize(("name", "code"), [("sadad", "101"), ("mellat", "48"), ("digipay", "9009")])
def test_a_django_app_reads_the_refusal_of_a_late_verify(banks, keys, shops, name, code):
    shop, bank = shops.IranianPayment(keys), banks[name]
    shop.suit(banks)
    checkout = shop.checkout(name, 250_000)
    bank.verify_within = -1
    assert not shop.come_back(checkout, bank.finish(checkout.token))
    assert (checkout.row.error_code, bank.kept()) == (code, 0)


@pytest.mark.parametrize(("name", "code"), [("sadad", "0"), ("digipay", "auth_failed")])
def test_where_django_iranian_payment_departs_from_the_published_facts(keys, shops, name, code):
    from django_iranian_payment.core.exceptions import GatewayPaymentError

    with pytest.raises(GatewayPaymentError) as refusal:
        shops.IranianPayment(keys).checkout(name, 250_000)
    assert refusal.value.code == code


@pytest.fixture(params=["python", "node"])
def sdk(request, keys):
    from zarinpal import ZarinPal
    from zarinpal_utils.Config import Config

    def python(resource, method, /, **data):
        client = ZarinPal(Config(False, keys["ZARINPAL_MERCHANT_ID"], keys["ZARINPAL_ACCESS_TOKEN"]))
        with client.http_client, client.graphql_client:
            return getattr(getattr(client, resource), method)(data)["data"]

    def node(resource, method, /, **data):
        script = Path(__file__).parent.parent / "peers/zarinpal.js"
        command = [shutil.which("node"), script, json.dumps(keys), resource, method, json.dumps(data)]
        # Nothing else is in its environment, so it finds no proxy.
        output = subprocess.check_output(command, env={"NODE_PATH": f"{sys.prefix}/node_modules"})
        return json.loads(output)["data"]

    return {"python": python, "node": node}[request.param]


def pay_zarinpal(sdk, bank):
    order = {"amount": 250_000, "description": "Tea", "metadata": {"auto_verify": False}}
    authority = sdk("payments", "create", callback_url="http://testserver/back/", **order)["authority"]
    bank.finish(authority)
    assert sdk("inquiries", "inquire", authority=authority)["status"] == "PAID"
    receipt = sdk("verifications", "verify", authority=authority, amount=250_000)
    assert (receipt["code"], str(receipt["ref_id"])) == (100, bank.payments[authority].receipt)
    assert bank.kept() == 250_000
    return authority


def test_zarinpals_sdk_pays_and_reverses(banks, sdk):
    authority = pay_zarinpal(sdk, banks["zarinpal"])
    assert sdk("reversals", "reverse", authority=authority)["code"] == 100
    assert banks["zarinpal"].kept() == 0


def test_zarinpals_sdk_refunds_a_part(banks, keys, sdk):
    from zarinpal import ZarinPal
    from zarinpal_utils.Config import Config

    pay_zarinpal(sdk, banks["zarinpal"])
    # The Node SDK has no Session query, so the Python one finds the session.
    finder = ZarinPal(Config(access_token=keys["ZARINPAL_ACCESS_TOKEN"]))
    with finder.graphql_client:
        [session] = finder.transactions.list({"terminal_id": keys["ZARINPAL_TERMINAL_ID"]})["data"]["Session"]
    ids = {"session_id": session["id"], "sessionId": session["id"]}
    refund = sdk("refunds", "create", **ids, amount=50_000, method="PAYA", reason="CUSTOMER_REQUEST")
    assert (refund["resource"]["timeline"]["refund_amount"], banks["zarinpal"].kept()) == (50_000, 200_000)
