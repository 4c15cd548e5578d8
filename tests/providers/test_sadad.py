"""What is particular to Sadad."""

import json
import sys
from unittest import mock

import pytest
from django.core.checks import run_checks

from obh_django.providers import Declined
from obh_django.testing.server import StandIn
from tests.helpers import fresh, start
from tests.providers.canned import answering
from tests.providers.direct import Shop, new_purchase

pytestmark = pytest.mark.slow


@pytest.fixture
def shop():
    with StandIn() as server:
        yield Shop(server, "sadad")


def test_the_signatures_are_openssls(shop):
    shop.settings |= {
        "SADAD_TERMINAL_KEY": "MDEyMzQ1Njc4OWFiY2RlZmdoaWprbG1u",
        "SADAD_TERMINAL_ID": "24000615",
    }
    shop.ask("open", new_purchase(order_number=1001, amount=150_000))
    shop.verify(new_purchase(token="tok123"))
    shop.settings["SADAD_TERMINAL_KEY"] = "MDEyMzQ1Njc4OWFiY2RlZg=="
    shop.verify(new_purchase(token="tok123"))
    signatures = [json.loads(call.body)["SignData"] for call in shop.server.calls]
    assert signatures == ["cSvMybSUo3bVyOHvUIw0TebaXzEOJrSL", "tPM8qWyBsoU=", "l1ROckiM+/M="]


def test_sadad_gets_an_empty_user_agent(shop):
    with mock.patch.object(shop.books, "route", wraps=shop.books.route) as route:
        shop.verify(shop.paid())
    assert [call.args[0].headers["User-Agent"] for call in route.call_args_list] == ["", ""]


def test_a_national_id_and_shares_are_sent_together_and_only_when_given(shop):
    shares = {"IR" + "1" * 24: 100_000, "IR" + "2" * 24: 50_000}
    payment = shop.books.payments[shop.open(national_id="0012345679", shares=shares).token]
    assert (payment.national_id, payment.shares) == ("0012345679", shares)
    shop.open()
    assert not json.loads(shop.calls("open")[1].body).keys() & {"PanAuthenticationType", "MultiplexingData"}


def test_shares_that_the_terminal_refuses_decline_only_that_payment(shop):
    declined = shop.ask("open", new_purchase(shares={"IR" + "1" * 24: 1}))
    assert isinstance(declined, Declined)
    assert "Register each IBAN" in declined.message


def test_a_wrong_key_at_verify_is_named_and_the_payment_waits_for_the_right_one(obh, settings, caplog):
    obh.use_bank("sadad")
    tab, key = obh.open_tab(attempt := start()).pay(), settings.OBH_SADAD_TERMINAL_KEY
    settings.OBH_SADAD_TERMINAL_KEY = "MDEyMzQ1Njc4OWFiY2RlZmdoaWprbG1u"
    tab.come_back()
    errors = [each.getMessage() for each in caplog.records if each.levelname == "ERROR"]
    assert any("The signature is wrong. Check OBH_SADAD_TERMINAL_KEY." in each for each in errors)
    settings.OBH_SADAD_TERMINAL_KEY = key
    obh.retry_pending()
    assert (fresh(attempt).outcome, obh.kept()) == ("paid", 50_000)


def test_a_check_names_the_extra_that_sadad_needs(obh, monkeypatch):
    obh.use_bank("sadad")
    monkeypatch.setitem(sys.modules, "cryptography", None)
    assert any("obh-django[crypto]" in problem.msg for problem in run_checks())


def test_a_repeat_with_zeros_for_its_missing_receipt_pays_the_order(obh, clock):
    obh.use_bank("sadad")
    tab = obh.open_tab(attempt := start()).pay()
    with answering(obh.banks["sadad"], "verify", {"ResCode": "100", "Amount": "0", "OrderId": "0"}):
        tab.come_back()
    assert (fresh(attempt).outcome, fresh(attempt).received_amount) == ("paid", 50_000)
