"""One call to a provider: its errors, tries, waits and secrets."""

import os
import sys
import threading
import time
from functools import partial

import pytest
import responses
from django.test import Client, RequestFactory
from django.utils.http import http_date
from django.views.debug import ExceptionReporter

from obh_django import services, signals
from obh_django.accounts import Account
from obh_django.exceptions import (
    CheckoutError,
    OutcomeUnknown,
    PaymentConflict,
    PaymentRejected,
    ServiceRefused,
)
from obh_django.providers import boundary, http
from obh_django.providers.obh import Hosted
from obh_django.providers.provider import Channel
from tests.helpers import (
    calls_of,
    commits,
    fresh,
    heard,
    race,
    raising,
    receiving,
    run_worker,
    start,
)

URL = "https://obh.invalid/api/v1/payments"


SECRET = "-".join(["never", "to", "be", "seen"])


PAYMENT = {
    "reference": "OBH-0123456789ABCDEF",
    "externalOrderId": "1",
    "amount": "245000000.00",
    "currency": "IRR",
    "environment": "test",
    "status": "pending",
    "checkoutUrl": "https://bank.invalid/1",
    "addedLater": {},
}


@pytest.fixture
def api(obh, settings):
    settings.OBH_BASE_URL, settings.OBH_SERVICE_KEY = "https://obh.invalid", f"svc_id.{SECRET}"
    with responses.RequestsMock() as mock:
        yield mock


def create():
    return start(amount=245_000_000)


@pytest.mark.parametrize("status", [200, 201])
def test_an_older_servers_answer_is_success(api, status):
    api.post(URL, json={"data": PAYMENT}, status=status)
    assert create().status == "pending"


@pytest.mark.parametrize(
    ("status", "code", "kind"),
    [
        *[(status, "ANY", PaymentRejected) for status in (400, 413, 415, 422)],
        *[
            (status, code, ServiceRefused)
            for status in (301, 307, 401, 403, 404, 410)
            for code in ("ANY", None)
        ],
        *[(status, "ANY", OutcomeUnknown) for status in (202, 418, 429, 500, 502, 503)],
        *[(status, None, OutcomeUnknown) for status in (200, 400, 409, 413, 502)],
        (409, "PAYMENT_STATE_CONFLICT", PaymentConflict),
    ],
)
def test_errors_are_typed_and_only_retryable_ones_are_retried(api, status, code, kind):
    body = {"json": {"error": {"code": code}}} if code else {"body": "<html>A proxy</html>"}
    api.post(
        URL,
        status=status,
        headers={"X-Request-Id": "req_1", "Location": "https://elsewhere.invalid/"},
        **body,
    )
    with pytest.raises(kind) as caught:
        create()
    assert (caught.value.code, caught.value.request_id) == (code, "req_1")
    assert len(api.calls) == (3 if kind is OutcomeUnknown else 1)


def test_waits_double_and_none_follows_the_last_try(api, rests):
    api.post(URL, status=503)
    with pytest.raises(OutcomeUnknown):
        create()
    assert rests == [pytest.approx(0.3, abs=0.05), pytest.approx(0.55, abs=0.05)]


@pytest.mark.parametrize(("header", "expected"), [("7", [7, 7]), ("26", []), (http_date(2**32), [])])
def test_retry_after_is_honoured_within_the_deadline(api, rests, header, expected):
    api.post(URL, status=429, headers={"Retry-After": header})
    with pytest.raises(OutcomeUnknown):
        create()
    assert (rests, len(api.calls)) == (expected, len(expected) + 1)


def test_an_answer_is_bounded_in_size(api):
    api.post(URL, json={"data": PAYMENT, "padding": " " * http.MAX_ANSWER_BYTES})
    with pytest.raises(OutcomeUnknown, match="too long"):
        create()


def test_a_read_must_be_about_the_payment_that_was_asked_for(api):
    api.post(URL, json={"data": PAYMENT | {"reference": "OBH-AAAAAAAA"}})
    api.get(f"{URL}/OBH-AAAAAAAA", json={"data": PAYMENT})
    with pytest.raises(OutcomeUnknown, match="another payment"):
        services.sync_payment(create())


def test_the_proxy_and_ca_bundle_are_used_but_netrc_is_not(api, monkeypatch, tmp_path):
    (tmp_path / "netrc").write_text("machine obh.invalid login a password b")
    for name, value in {
        "NETRC": tmp_path / "netrc",
        "https_proxy": "http://127.0.0.1:1",
        "REQUESTS_CA_BUNDLE": "ca.pem",
    }.items():
        monkeypatch.setenv(name, str(value))
    api.post(URL, json={"data": PAYMENT})
    create()
    request = api.calls[0].request
    assert request.headers["Authorization"] == f"Bearer svc_id.{SECRET}"
    assert (request.req_kwargs["proxies"]["https"], request.req_kwargs["verify"]) == (
        "http://127.0.0.1:1",
        "ca.pem",
    )


def test_plain_loopback_never_goes_through_a_proxy(obh, monkeypatch):
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:1")
    assert services.list_gateways()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_connections_are_kept_but_not_shared_with_a_forked_worker(obh, monkeypatch):
    monkeypatch.setattr(http, "MAX_CONNECTION_SECONDS", 10**9)
    http._kept_adapter.cache_clear()
    for _ in range(3):
        services.list_gateways()
    assert len(obh.server.connections) == 1
    accepted = []
    obh.server.verify_request = lambda request, address: not accepted.append(address)
    if not (pid := os.fork()):
        try:
            boundary.call(Hosted(Account()), "gateways", (), Channel(until=time.monotonic() + 5, timeout=5))
        finally:
            os._exit(0)
    os.waitpid(pid, 0)
    services.list_gateways()
    assert (len(accepted), len(obh.calls)) == (1, 5)


def test_old_connections_are_not_trusted(obh, monkeypatch):
    accepted = []
    obh.server.verify_request = lambda request, address: not accepted.append(address)
    monkeypatch.setattr(http, "MAX_CONNECTION_SECONDS", 1e-6)
    services.list_gateways()
    services.list_gateways()
    assert len(accepted) == 2


@pytest.mark.parametrize("trouble", ["network", "echo", "malformed key"])
def test_no_secret_or_mobile_reaches_the_debug_page_or_the_log(obh, api, settings, caplog, trouble):
    settings.DEBUG = True
    if trouble == "malformed key":
        settings.OBH_SERVICE_KEY += " x"
    elif trouble == "echo":
        api.post(
            URL, status=422, json={"error": {"code": "X", "message": f"svc_id.{SECRET}\nFORGED 09123456789"}}
        )
    else:
        api.post(URL, body=OSError(SECRET))
    try:
        start(customer_mobile="09123456789")
    except Exception as error:
        is_typed = isinstance(error, CheckoutError)
        trace = sys.exc_info()[2].tb_next  # Without this test's own frame.
        page = ExceptionReporter(RequestFactory().get("/"), type(error), error, trace).get_traceback_html()
    assert is_typed == (trouble != "malformed key")
    assert SECRET not in page + caplog.text
    assert "09123456789" not in caplog.text
    assert "\nFORGED" not in caplog.text


def test_the_bank_proxy_carries_calls_to_banks_and_no_others(obh, api, settings):
    settings.OBH_BANK_PROXY = "http://127.0.0.1:1"
    api.post(URL, json={"data": PAYMENT})
    create()
    settings.OBH_ZARINPAL_MERCHANT_ID = obh.banks["zarinpal"].settings()["ZARINPAL_MERCHANT_ID"]
    settings.OBH_ZARINPAL_URL, settings.OBH_RETURN_URL = (
        "https://bank.invalid",
        "https://a.example/obh/return/",
    )
    api.post(
        "https://bank.invalid/pg/v4/payment/request.json", json={"data": {"code": 100, "authority": "A1"}}
    )
    start("2")
    proxies = [call.request.req_kwargs["proxies"].get("https") for call in api.calls]
    assert [proxy == "http://127.0.0.1:1" for proxy in proxies] == [False, True]


def test_each_try_is_signalled_for_metrics_whatever_its_receivers_do(obh):
    obh.use_bank("sadad")
    tries = []

    def note(account, provider, call, seconds, outcome, **kwargs):
        tries.append((account, provider, call, outcome, seconds > 0, threading.current_thread().name))

    obh.inject("provider_error")
    obh.inject("lost_answer", on="verify")
    with receiving(signals.provider_called, raising(KeyError())), receiving(signals.provider_called, note):
        obh.pay(start())
    outcomes = [("open", "busy"), ("open", "ok"), ("verify", "no_answer"), ("verify", "ok")]
    assert tries == [("default", "sadad", *each, True, "MainThread") for each in outcomes]
    assert heard() == ["completed 1"]


@pytest.mark.slow
@commits
def test_a_waiting_page_gives_up_on_its_one_try_and_has_learnt_nothing(obh):
    waiting = [start(order) for order in range(3)]
    obh.calls.clear()
    obh.inject("hang", times=3)
    pages = race(*(partial(Client().get, f"/obh/status/{each.public_id}/") for each in waiting))
    assert ([page.json()["outcome"] for page in pages], len(obh.calls)) == (["waiting"] * 3, 3)
    assert [each.state for each in services.health().providers] == ["up"]


def test_the_worker_makes_one_try_and_waits_longer_than_a_customer(obh, clock, settings):
    attempt = obh.pay(start(), come_back=False)
    obh.inject("lost_request")
    run_worker(clock, 1)
    assert (calls_of(obh, "read"), fresh(attempt).status) == (1, "pending")

    settings.OBH_DEADLINE, obh.server.latency = 0.05, 0.1
    with pytest.raises(OutcomeUnknown):
        services.sync_payment(attempt)
    run_worker(clock, 1)
    assert fresh(attempt).outcome == "paid"
