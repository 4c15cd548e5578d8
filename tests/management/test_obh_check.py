import io
import re
import socket
import sys
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
import requests
import responses
from django.core import mail
from django.core.management import CommandError, call_command
from django.http import HttpResponse

from obh_django.management import trial
from obh_django.providers.registry import BANKS
from tests.helpers import attempts, heard

MAINTENANCE = "maintenance_mode.middleware.MaintenanceModeMiddleware"


@pytest.fixture(autouse=True)
def _only_loopback(monkeypatch):
    look_up = socket.getaddrinfo

    def guarded(host, *args, **kwargs):
        if host not in ("127.0.0.1", "localhost"):
            pytest.fail(f"obh_check tried to reach {host}.")
        return look_up(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)


def in_maintenance(get_response):
    return lambda request: HttpResponse(status=503)


def check(*arguments):
    out = io.StringIO()
    try:
        call_command("obh_check", *arguments, stdout=out)
    except CommandError as error:
        return error.returncode, out.getvalue()
    return 0, out.getvalue()


def test_a_hosted_account_is_described_and_nothing_is_created(obh, settings):
    settings.OBH_RETURN_URL = "https://shop.example/obh/return/"
    status, output = check()
    for text in ("accepted", "test (no real money", "https://shop.example/obh/webhook/", "10,000 rials"):
        assert text in output
    assert (status, [call.kind for call in obh.calls]) == (0, ["read", "gateways"])


@pytest.mark.parametrize(
    ("fault", "message", "status"),
    [("retired", "has retired", 2), ("revoked_key", "OBH_SERVICE_KEY", 2), ("outage", "503", 1)],
)
def test_trouble_at_obh_is_named(obh, fault, message, status):
    obh.inject(fault, times=None)
    found, output = check()
    assert (found, message in output) == (status, True)


def test_a_default_gateway_that_obh_does_not_offer_is_named(obh):
    obh.server.gateways = ["zarinpal"]
    status, output = check()
    assert (status, "gateway='zarinpal'" in output) == (1, True)


def test_every_account_and_bank_is_asked_whatever_became_of_the_one_before(obh, settings):
    obh.use_bank(*BANKS)
    obh.add_account("outlet")
    status, output = check()
    assert (status, output.count("(it answers)")) == (0, len(BANKS) + 1 + 1)
    for text in ("testserver (register", "http://testserver/obh/callback/<id>/", "/obh/webhook/outlet/"):
        assert text in output
    assert (attempts().count(), "callbacks are not redirected" in output) == (0, True)

    settings.OBH_MELLAT_PASSWORD = "not-the-password"
    status, output = check()
    assert (status, output.count("(it answers)"), "OBH_MELLAT_" in output) == (2, len(BANKS) + 1, True)
    assert "not-the-password" not in output
    assert (check("--account", "outlet")[0], check("--account", "nobody")[0]) == (0, 2)


@pytest.mark.parametrize(
    ("answer", "status", "words"),
    [
        (
            {"status": 301, "headers": {"Location": "https://www.testserver/obh/callback/1/"}},
            2,
            "www.testserver",
        ),
        ({"status": 404}, 0, "not redirected"),
        ({"status": 403}, 1, "HTTP 403"),
        ({"body": requests.ConnectionError()}, 0, "not tested"),
    ],
)
def test_a_callback_that_would_not_reach_the_app_is_named(obh, monkeypatch, answer, status, words):
    obh.use_bank("mellat")
    monkeypatch.delattr(mail, "outbox")  # As outside a test run, where the callback goes over the network.
    with responses.RequestsMock(passthru_prefixes=("http://127.0.0.1",)) as shop:
        shop.post(re.compile("http://testserver/obh/callback/.*"), **answer)
        found, output = check()
    assert (found, words in output) == (status, True)


@pytest.mark.parametrize("return_url", ["http://testserver/obh/return/", "https://shop.example/obh/return/"])
def test_under_the_kit_the_callback_goes_to_this_process(obh, settings, return_url):
    obh.use_bank("mellat")
    settings.OBH_RETURN_URL, settings.ALLOWED_HOSTS = return_url, ["testserver", "shop.example"]
    status, output = check()
    assert (status, "callbacks are not redirected" in output) == (0, True)


def test_maintenance_mode_is_named_while_it_is_on(obh, settings):
    obh.use_bank("mellat")
    settings.MIDDLEWARE = [f"{__name__}.in_maintenance", *settings.MIDDLEWARE]
    status, output = check()
    assert (status, "Exempt http://testserver/obh/ from maintenance mode" in output) == (1, True)


@pytest.mark.parametrize(
    ("exempt", "status"), [(None, 2), (["^/admin/"], 2), (["^/obh/"], 0), ([re.compile("/obh/callback/")], 0)]
)
def test_maintenance_mode_that_would_stop_callbacks_is_named_while_it_is_off(
    obh, settings, monkeypatch, exempt, status
):
    obh.use_bank("mellat")
    switched_off = SimpleNamespace(MaintenanceModeMiddleware=lambda get_response: get_response, __spec__=None)
    monkeypatch.setitem(sys.modules, "maintenance_mode.middleware", switched_off)
    settings.MIDDLEWARE, settings.MAINTENANCE_MODE_IGNORE_URLS = [*settings.MIDDLEWARE, MAINTENANCE], exempt
    found, output = check()
    assert (found, "Add '^/obh/' to MAINTENANCE_MODE_IGNORE_URLS" in output) == (status, bool(status))


def test_it_says_whether_recovery_runs_and_what_starts_it(obh, settings):
    assert re.search("Recovery: .* open a page of the shop", check()[1])
    settings.OBH_AUTO_RETRY = False
    assert re.search("Recovery: .* keep retry-pending running", check()[1])
    obh.retry_pending()
    assert "it runs" in check()[1]


@pytest.fixture
def customer(obh, monkeypatch):
    """Does what it is given while the command waits."""

    def act(deed):
        def sleep(seconds):
            deed(obh.open_tab(attempts().latest("pk"))).come_back()

        monkeypatch.setattr(trial, "time", SimpleNamespace(sleep=sleep))

    return act


@pytest.mark.parametrize("bank", BANKS)
def test_the_trial_follows_a_payment_without_signals_reports_or_secrets(obh, customer, bank):
    obh.use_bank(bank)
    customer(lambda tab: tab.pay())
    owner = ["--national-id", "0012345679"] if BANKS[bank].checks_national_id else []
    status, output = check("--pay", bank.upper(), "--mobile", "۰۹۱۲ ۳۴۵ ۶۷۸۹", "--amount", "100000", *owner)
    obh.retry_pending()

    attempt, [payment] = attempts().get(), obh.banks[bank].payments.values()
    assert (status, attempt.outcome, obh.kept(), heard(), obh.server.reports) == (0, "paid", 100_000, [], {})
    assert attempt.checkout_url in output
    assert "Callback: {" in output
    calls = [call for call in obh.calls if call.provider == bank]
    assert len(re.findall("^< [0-9]{3} ", output, re.M)) == len(calls)
    credentials = obh.banks[bank].credentials("default").values()
    private = [
        *credentials,
        payment.card,
        "9123456789",
        "0012345679",
        urlsplit(payment.callback_url).path,
        "Bearer",
    ]
    assert [text for text in private if text and text in output] == []
    confirmed, _, open_questions = output.partition("This payment has confirmed:")[2].partition(
        "It has not confirmed:"
    )
    assert [
        text
        for text, step in BANKS[bank].assumptions.items()
        if text not in (open_questions if step in (None, "cancel") else confirmed)
    ] == []
    assert (bool(payment.national_id), "Another person's card" in open_questions) == (
        bool(owner),
        bool(owner),
    )


def test_a_trial_that_is_cancelled_or_cannot_start_says_so(obh, customer):
    obh.use_bank("mellat", "digipay")
    assert [check("--pay", bank)[0] for bank in ("sadad", "digipay")] == [2, 2]
    customer(lambda tab: tab.cancel())
    status, output = check("--pay", "mellat")
    assert (status, "ended as cancelled" in output, heard()) == (1, True, [])
    assert "second verify" in output.partition("It has not confirmed:")[2]


@pytest.fixture
def at_a_terminal(obh, customer, monkeypatch):
    """Pays the first link, gives this answer to the command's offer, and does `then` at the second link."""

    def run(bank, answer="", then=lambda tab: tab.cancel()):
        deeds = [then, lambda tab: tab.pay()]
        customer(lambda tab: deeds.pop()(tab))
        monkeypatch.setattr(sys, "stdin", SimpleNamespace(isatty=lambda: True))
        monkeypatch.setattr("builtins.input", lambda question: answer)
        status, output = check("--pay", bank, "--mobile", "09123456789", "--amount", "100000")
        return status, output, "A cancel reaches" in output.partition("It has not confirmed:")[0]

    return run


@pytest.mark.parametrize(
    "bank", [code if code == "zarinpal" else pytest.param(code, marks=pytest.mark.slow) for code in BANKS]
)
def test_the_trial_offers_to_follow_a_cancel_too(obh, at_a_terminal, bank):
    obh.use_bank(bank)
    status, output, is_confirmed = at_a_terminal(bank)
    assert (status, is_confirmed, obh.kept(), heard()) == (0, True, 100_000, []), output
    assert [each.outcome for each in attempts().order_by("pk")] == ["paid", "unpaid"]


def test_the_offer_can_be_turned_down(obh, at_a_terminal):
    obh.use_bank("mellat")
    status, _output, is_confirmed = at_a_terminal("mellat", "No")
    assert (status, is_confirmed, attempts().count()) == (0, False, 1)


def test_a_cancel_shows_what_a_gateway_says_of_a_token_that_stays_pending(obh, at_a_terminal):
    obh.use_bank("snapppay")
    obh.banks["snapppay"].inquiry_tells_unpaid = False
    status, output, is_confirmed = at_a_terminal("snapppay")
    after_the_cancel = output.partition("cancel on the gateway's page")[2]
    assert (status, is_confirmed, "PENDING" in after_the_cancel, "1011," in after_the_cancel) == (
        0,
        True,
        True,
        True,
    )


def test_a_second_payment_confirms_nothing_about_a_cancel(obh, at_a_terminal):
    obh.use_bank("mellat")
    status, output, is_confirmed = at_a_terminal("mellat", then=lambda tab: tab.pay())
    assert (status, is_confirmed, "shows nothing about a cancel" in output) == (1, False, True)


def test_a_gateway_that_is_unclear_about_an_unpaid_token_is_named(obh, at_a_terminal):
    def cancel(tab):
        obh.inject("unknown_status", on="inquire", times=None)
        return tab.cancel()

    obh.use_bank("snapppay")
    status, output, is_confirmed = at_a_terminal("snapppay", then=cancel)
    assert (status, is_confirmed, "may stay held" in output) == (1, False, True)
