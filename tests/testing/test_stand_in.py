"""The stand-in keeps OBH's awkward rules, and the kit works where merchants use it."""

import csv
import json
import subprocess
import sys
from datetime import datetime

import pytest
import requests
from django.db import transaction
from django.test import TestCase

from obh_django.signals import payment_completed
from obh_django.testing import OBH, OBHTestMixin
from obh_django.testing.ledger import SERVICE_KEY
from tests.helpers import heard, prepare, raising, receiving, start


@pytest.fixture
def http():
    with requests.Session() as session:
        session.trust_env = False
        yield session


@pytest.fixture
def create(obh, http):
    def create(key="k", service_key=SERVICE_KEY, **fields):
        request = {
            "externalOrderId": "1",
            "amount": "5000",
            "currency": "IRR",
            "description": "Tea",
            **fields,
        }
        headers = {"Authorization": f"Bearer {service_key}", "Idempotency-Key": key}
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
    assert "STAND-IN GATEWAY" in page
    assert "<b>" not in page
    response = http.post(url, {"action": "cancel"}, allow_redirects=False)
    assert (response.status_code, response.headers["Location"].endswith("&status=failed")) == (303, True)
    assert b'"payment.failed"' in webhooks[0]


def test_mobiles_and_descriptions_are_normalised_before_they_are_compared(create):
    assert create(customer={"mobile": "00989123456789"})[0] == 201
    assert create(customer={"mobile": "09123456789"}, description=" Tea ")[0] == 200


def test_a_gateway_that_is_not_offered_is_a_lasting_503(obh, create, http):
    obh.server.gateways = ["mellat"]
    listed = http.get(f"{obh.server.url}/api/v1/gateways", headers={"Authorization": f"Bearer {SERVICE_KEY}"})
    assert [gateway["code"] for gateway in listed.json()["data"]] == ["mellat"]
    assert (create(), obh.payments) == ((503, "GATEWAY_NOT_AVAILABLE"), [])


def test_a_payment_that_the_bank_does_not_confirm_stays_pending(obh, create):
    url = obh.server.ledger.finish(create()[1]["reference"], paid=True, confirmed=False)
    assert (url.endswith("&status=pending"), create()[1]["status"]) == (True, "pending")


def test_each_service_has_its_own_payments_and_secret(obh, create, http):
    key, ledger = obh.server.add_service("second")["SERVICE_KEY"], obh.server.ledger
    (_, ours), (status, theirs) = create(), create(service_key=key)
    assert (status, theirs["service"]) == (201, "second")
    url = f"{obh.server.url}/api/v1/payments/{ours['reference']}"
    assert http.get(url, headers={"Authorization": f"Bearer {key}"}).status_code == 404
    assert ledger.sign(b"", "second")["OBH-Signature"][-64:] != ledger.sign(b"")["OBH-Signature"][-64:]


def test_reports_are_strict_and_a_final_one_never_changes(obh, create, http):
    time, url = "2026-01-02T10:00:00+03:30", f"{obh.server.url}/api/v1/finance"
    nulls = "providerReference traceNumber maskedCardNumber resultText resultCode installment"
    usual = dict.fromkeys([*nulls.split(), "callbackReceivedAt", "completedAt", "failedAt"])
    usual |= {"reference": "PAY-1", "orderId": "9", "attempt": 1, "gateway": "sadad", "gatewayOrderId": "7"}
    usual |= {"amount": "5000", "currency": "IRR", "description": "Tea", "status": "completed"}
    usual |= {"environment": "test", "createdAt": time}
    http.headers["Authorization"] = f"Bearer {SERVICE_KEY}"

    def report(**changes):
        data = {name: value for name, value in (usual | changes).items() if value is not ...}
        event = {"type": "payment.snapshot", "eventId": f"{data['reference']}:{data['status']}"}
        response = http.post(f"{url}/events", json=event | {"sentAt": time, "data": data})
        return response.status_code if response.ok else response.json()["error"]["code"]

    create()
    obh.inject("retired", times=None)
    assert [report(), report()] == [201, 200]
    assert [report(status="failed"), report(amount="1")] == ["STATE_CONFLICT", "AMOUNT_CONFLICT"]
    assert {report(reference="PAY-2"), report(reference="PAY-2", orderId="1")} == {"INTERNAL_ERROR"}
    assert {report(failedAt=...), report(colour="red"), report(createdAt=time[:19])} == {"VALIDATION_ERROR"}
    assert (obh.server.reports, http.get(f"{url}/ping").json()["ok"]) == ({"PAY-1": usual}, True)
    obh.server.has_finance = False
    assert http.get(f"{url}/ping").status_code == 404


def test_the_dashboard_shows_order_ids_as_text(obh, create, http):
    create(externalOrderId="<i>1")
    assert "<td>&lt;i&gt;1</td>" in http.get(obh.server.url).text


def test_the_command_prints_a_banks_settings_and_takes_faults_for_it(obh, http):
    command = [sys.executable, "-m", "obh_django.testing", "--port", "0", "--bank", "zarinpal"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            printed = {}
            while "OBH_ZARINPAL_GRAPHQL_URL" not in printed:
                line = next(process.stdout).strip()
                printed.update([line.split("=")] if "=" in line else [])
            plan = json.dumps({"name": "outage", "provider": "zarinpal"})
            assert http.post(f"{printed['OBH_BASE_URL']}/control/fault", plan).ok
            assert http.get(f"{printed['OBH_BASE_URL']}/api/v1/gateways").status_code == 401
            assert http.post(f"{printed['OBH_ZARINPAL_URL']}/pg/v4/payment/request.json").status_code == 503
        finally:
            process.terminate()
    merchant_id = obh.server.banks["zarinpal"].settings()["ZARINPAL_MERCHANT_ID"]
    assert (printed["OBH_ZARINPAL_MERCHANT_ID"], printed["OBH_SIMULATOR"]) == (merchant_id, "true")


def test_the_kit_shows_a_receivers_error(obh):
    with (
        receiving(payment_completed, raising(KeyError("stock"))),
        pytest.raises(AssertionError, match="stock"),
    ):
        obh.pay(start())


@pytest.mark.django_db(databases="__all__")
def test_an_account_keeps_its_banks_and_switches_but_not_its_credentials(settings):
    real = {"ZIBAL_MERCHANT": "real-merchant", "ZIBAL_LAZY": False, "ZIBAL_URL": "http://127.0.0.1:1"}
    settings.OBH_ACCOUNTS = {"branch": real}
    with OBH() as obh:
        obh.pay(start(account="branch"), come_back=False)
        assert (obh.kept(), [each["status"] for each in obh.payments]) == (50_000, ["completed"])
        assert not any(b"real-merchant" in call.body for call in obh.calls)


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


IBAN = "IR820540102680020817909002"


@pytest.fixture
def bank(obh):
    return obh.banks["mellat"]


def opened(bank, token, **fields):
    usual = {
        "merchant": "default",
        "order_number": token,
        "amount": 5000,
        "callback_url": "http://shop.test/",
    }
    return bank.open(token=token, **usual | fields)


def test_another_persons_card_fails_only_a_payment_that_has_a_national_id(bank):
    payments = [opened(bank, "1", national_id="0012345679"), opened(bank, "2")]
    for payment in payments:
        bank.finish(payment.token, card_owner="0499370899")
    assert [(each.state, each.wrong_owner) for each in payments] == [("cancelled", True), ("paid", False)]


def test_unverified_money_stays_only_where_the_gateway_keeps_it(bank, clock):
    payments = [opened(bank, "1", keeps_unverified=True), opened(bank, "2", amount=7000)]
    for payment in payments:
        bank.finish(payment.token)
    clock.advance(days=1)
    assert (bank.kept(), [each.state for each in payments]) == (5000, ["paid", "returned"])


def test_a_forged_callback_leaves_the_books_alone(bank):
    payment = opened(bank, "1")
    assert bank.forge("1", receipt="77").fields["SaleReferenceId"] == "77"
    assert (payment.state, payment.receipt, bank.by_receipt("default", "77")) == ("opened", "", None)


def test_the_dashboard_shows_shares_but_not_the_national_id(obh, bank, http):
    opened(bank, "1", shares={IBAN: 5000}, national_id="0012345679")
    page = http.get(obh.server.url).text
    assert (f"{IBAN}: 5,000" in page, "<td>✓</td>" in page, "0012345679" in page) == (True, True, False)


def test_a_banks_report_lists_one_month_of_tehrans_calendar(obh, bank, http):
    first_of_azar = datetime.fromisoformat("2026-11-22T00:10+03:30").timestamp()
    for token, seconds, paid in [("aban", -3600, True), ("=azar", 0, True), ("cancelled", 60, False)]:
        bank.clock = lambda seconds=seconds: first_of_azar + seconds
        payment = opened(bank, token)
        bank.finish(token, paid=paid)
        if paid:
            bank.keep(payment)
            bank.refund(payment, 2000, "81")
    opened(bank, "still paying")

    def download(**query):
        response = http.get(f"{obh.server.url}/control/report/mellat.csv", params=query)
        return list(csv.reader(response.content.decode("utf-8-sig").splitlines()))[1:]

    assert [[row[0], *row[4:7], *row[10:]] for row in download(month="۱۴۰۵/۹")] == [
        ["'=azar", "5000", "موفق", "1405/09/01", "2000", "81"],
        ["cancelled", "5000", "ناموفق", "1405/09/01", "", ""],
    ]
    assert (len(download()), download(merchant="branch")) == (3, [])
    assert "1405/09" in http.get(f"{obh.server.url}/control/report/mellat.csv?month=Azar").json()["error"]
