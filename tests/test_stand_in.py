"""The stand-in keeps OBH's awkward rules, and the kit works where merchants use it."""

import pytest
import requests
from django.db import transaction
from django.test import TestCase

from obh_django.signals import payment_completed
from obh_django.testing import OBHTestMixin
from obh_django.testing.ledger import SERVICE_KEY
from tests.helpers import heard, prepare, raising, receiving, start


@pytest.fixture
def http():
    with requests.Session() as session:
        session.trust_env = False
        yield session


@pytest.fixture
def create(obh, http):
    def create(key="k", **fields):
        request = {
            "externalOrderId": "1",
            "amount": "5000",
            "currency": "IRR",
            "description": "Tea",
            **fields,
        }
        headers = {"Authorization": f"Bearer {SERVICE_KEY}", "Idempotency-Key": key}
        response = http.post(f"{obh.server.url}/api/v1/payments", json=request, headers=headers)
        return response.status_code, response.json().get("data") or response.json()["error"]["code"]

    return create


def test_the_ledger(obh, create):
    status, payment = create(simulator=True)
    assert (status, create()) == (201, (200, payment))  # A live request replays a test payment.
    assert create(amount="1") == (409, "IDEMPOTENCY_CONFLICT")
    assert create("new", amount="1") == (409, "ORDER_CONFLICT")
    obh.server.ledger.finish(payment["reference"], paid=False)
    assert create("new")[1]["status"] == "failed"
    assert create("new", externalOrderId="2") == (409, "IDEMPOTENCY_CONFLICT")
    assert create("third", externalOrderId="2")[1]["environment"] == "live"


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"gateway": None}, "VALIDATION_ERROR"),
        ({"colour": "red"}, "VALIDATION_ERROR"),
        ({"amount": "۵"}, "VALIDATION_ERROR"),
        ({"metadata": {"a": "ی" * 6000}}, "PAYLOAD_TOO_LARGE"),
        ({"returnUrl": "http://testserver/obh/return/?order=1"}, "RETURN_URL_NOT_ALLOWED"),
        ({"gateway": "digipay", "customer": {"mobile": "9123456789"}}, "CUSTOMER_MOBILE_REQUIRED"),
        ({"gateway": "zarinpal"}, "PROVIDER_ERROR"),
    ],
)
def test_refusals_leave_the_key_free(create, fields, code):
    assert (create(**fields)[1], create()[0]) == (code, 201)


def test_the_bank_is_marked_fake_and_sends_the_webhook_before_the_redirect(obh, create, http):
    webhooks = []
    obh.server.ledger.deliver = lambda body, headers: webhooks.append(body)
    url = create(description="<b>Tea</b>")[1]["checkoutUrl"]
    page = http.get(url).text
    assert "FAKE BANK" in page
    assert "<b>" not in page
    response = http.post(url, {"action": "cancel"}, allow_redirects=False)
    assert (response.status_code, response.headers["Location"].endswith("&status=failed")) == (303, True)
    assert b'"payment.failed"' in webhooks[0]


def test_the_kit_shows_a_receivers_error(obh):
    with (
        receiving(payment_completed, raising(KeyError("stock"))),
        pytest.raises(AssertionError, match="stock"),
    ):
        obh.pay(start())


class UnittestKitTests(OBHTestMixin, TestCase):
    databases = "__all__"

    def test_signals_and_commit_callbacks_really_fire(self):
        thanked = []

        def thank(attempt, **kwargs):
            transaction.on_commit(lambda: thanked.append(attempt.number))

        with receiving(payment_completed, thank):
            self.obh.walk_away(prepare())
            self.obh.pay(prepare())
        assert (heard(), thanked) == (["abandoned 1", "completed 2"], [2])
