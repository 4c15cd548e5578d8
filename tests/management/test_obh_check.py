import io
import re
from urllib.parse import urlsplit

import pytest
import requests
import responses
from django.core.management import CommandError, call_command

from obh_django.management import trial
from obh_django.providers.registry import BANKS
from tests.helpers import attempts, heard

CALLBACK = re.compile("http://testserver/obh/callback/.*")


@pytest.fixture(autouse=True)
def shop():
    """Answers for the shop's own address, which no test may look up."""
    with responses.RequestsMock(
        assert_all_requests_are_fired=False, passthru_prefixes=("http://127.0.0.1",)
    ) as mock:
        mock.post(CALLBACK, status=404)
        yield mock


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
        ({"status": 403}, 1, "HTTP 403"),
        ({"body": requests.ConnectionError()}, 0, "not tested"),
    ],
)
def test_a_callback_that_would_not_reach_the_app_is_named(obh, shop, answer, status, words):
    obh.use_bank("mellat")
    shop.replace("POST", CALLBACK, **answer)
    found, output = check()
    assert (found, words in output) == (status, True)


def test_it_says_whether_retry_pending_runs(obh):
    assert "Neither retry-pending nor" in check()[1]
    obh.retry_pending()
    assert "it runs" in check()[1]


@pytest.fixture
def customer(obh, monkeypatch):
    """Does what it is given while the command waits."""

    def act(deed):
        monkeypatch.setattr(
            trial.time, "sleep", lambda seconds: deed(obh.open_tab(attempts().get())).come_back()
        )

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
