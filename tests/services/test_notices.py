"""What `retry-pending` tells OBH, and the banks that sell on credit."""

import threading
from contextlib import nullcontext
from unittest import mock

import pytest
from django.db import transaction

from obh_django import services
from obh_django.exceptions import NeedsReview, OutcomeUnknown
from obh_django.providers import Declined, http
from obh_django.providers.obh import Finance
from obh_django.providers.registry import BANKS
from obh_django.services.staff import dismiss_review
from obh_django.signals import payment_completed
from tests.helpers import (
    PAYMENTS_DB,
    calls_of,
    commits,
    fresh,
    heard,
    history,
    meanwhile,
    prepare,
    raising,
    receiving,
    run_worker,
    start,
    unverified,
)

OBHS_OWN = ("zarinpal", "sadad", "mellat", "digipay")


@pytest.fixture(autouse=True)
def _direct(obh, clock):
    obh.use_bank(*BANKS)


def reported(obh):
    obh.retry_pending()
    return {report["orderId"]: report["status"] for report in obh.server.reports.values()}


@pytest.mark.slow
def test_each_attempt_that_had_a_session_is_reported_once_by_the_worker_alone(obh, settings):
    settings.OBH_ORDER_PREFIX = "s-"
    for bank in (*OBHS_OWN, "saman"):
        obh.pay(start(bank, gateway=bank, customer_mobile="09123456789"))
    obh.fail(start("cancelled", gateway="mellat"))
    services.close_attempt(start("closed"))
    services.close_attempt(prepare("never-opened"))
    start("open")
    assert not [call for call in obh.calls if call.provider == "obh"]

    expected = {f"s-{bank}": "completed" for bank in OBHS_OWN} | {
        "s-cancelled": "cancelled",
        "s-closed": "expired",
    }
    assert reported(obh) == reported(obh) == expected
    assert sum(call.kind == "report" for call in obh.calls) == 6


@pytest.mark.parametrize(
    ("decide", "status"), [(services.accept_payment, "completed"), (services.refund_payment, "cancelled")]
)
def test_money_is_reported_only_once_the_shop_has_taken_or_returned_it(obh, decide, status):
    with receiving(payment_completed, raising(NeedsReview("Sold out."))):
        attempt = obh.pay(start())
    assert reported(obh) == {}
    decide(attempt)
    assert reported(obh) == {"1": status}


def test_a_refund_after_fulfilment_changes_no_report(obh):
    services.refund_payment(obh.pay(start()))
    assert reported(obh) == {"1": "completed"}


def test_a_report_is_retried_with_back_off_and_holds_up_no_payment(obh, clock):
    obh.inject("lost_answer", times=None, provider="obh")
    assert obh.pay(start()).outcome == "paid"
    assert [services.retry_pending().unanswered for _ in range(2)] == [1, 0]
    clock.advance(minutes=61)
    assert "report to OBH" in " ".join(services.health().problems)
    obh.come_up()
    assert (services.retry_pending().reported, services.health().ok) == (1, True)


def test_an_order_id_that_is_too_long_for_obh_is_not_reported(obh):
    attempt = obh.pay(start("x" * 161))
    assert (reported(obh), fresh(attempt).needs_review, obh.calls[-1].provider != "obh") == ({}, False, True)


def test_a_report_that_obh_refuses_is_shown_to_staff_and_not_resent(obh):
    attempt = obh.pay(start())
    obh.server.reports[attempt.reference] = earlier = {"amount": "1", "status": "completed", "orderId": "1"}
    assert reported(obh) == reported(obh) == {"1": "completed"}
    assert obh.server.reports[attempt.reference] is earlier
    assert (fresh(attempt).outcome, list(fresh(attempt).review_reasons)) == ("paid", ["report_refused"])
    assert sum(call.kind == "report" for call in obh.calls) == 1


@pytest.mark.parametrize(("name", "value"), [("OBH_REPORTS", False), ("OBH_SERVICE_KEY", "")])
def test_nothing_is_reported_once_reports_are_off(obh, settings, name, value):
    obh.pay(start("before"))
    setattr(settings, name, value)
    obh.pay(start("after"))
    assert (obh.retry_pending().exit_status, obh.server.reports) == (0, {})


@commits
@pytest.mark.parametrize("trouble", [None, "outage", "transaction"])
def test_digipay_hears_of_the_delivery_of_a_credit_purchase(obh, clock, trouble):
    attempt = start(gateway="digipay", customer_mobile="09123456789")
    tab = obh.open_tab(attempt)
    obh.banks["digipay"].finish(tab.token, type=13)
    tab.pay().come_back()
    details = obh.banks["digipay"].payments[tab.token].details
    if trouble == "outage":
        obh.go_down("digipay")
    with transaction.atomic(using=PAYMENTS_DB) if trouble == "transaction" else nullcontext():
        services.confirm_delivery(attempt)
    assert bool(details.get("delivered")) == (trouble is None)
    run_worker(clock, 8)
    assert services.health().ok == (trouble != "outage")
    obh.come_up()
    obh.retry_pending()
    assert details["delivered"]
    assert obh.server.reports[attempt.reference]["installment"]["purchaseType"] == "BNPL"


def test_confirming_a_delivery_elsewhere_does_nothing(obh):
    for bank in ("mellat", "digipay"):
        services.confirm_delivery(obh.pay(start(bank, gateway=bank, customer_mobile="09123456789")))
    obh.retry_pending()
    assert "deliver" not in [call.kind for call in obh.calls]


@pytest.fixture
def on_credit(obh):
    obh.banks["digipay"].usual_type = 13
    return obh.pay(start(gateway="digipay", customer_mobile="09123456789"))


def refusing():
    return mock.patch.object(BANKS["digipay"], "confirm_delivery", return_value=Declined(code="1054"))


def test_confirming_the_delivery_of_a_refunded_card_payment_does_nothing(obh):
    attempt = services.refund_payment(obh.pay(start(gateway="digipay", customer_mobile="09123456789")))
    obh.calls.clear()
    assert (services.confirm_delivery(attempt), obh.calls) == (attempt, [])


def test_a_delivery_notice_that_the_bank_refuses_goes_to_staff_once(on_credit):
    with refusing():
        services.confirm_delivery(on_credit)
        attempt = services.confirm_delivery(on_credit)
    assert (attempt.outcome, list(attempt.review_reasons)) == ("paid", ["delivery_refused"])
    assert heard().count("needs_review 1") == 1
    assert not dismiss_review(attempt).needs_review


def test_a_notice_that_gets_through_later_ends_its_review(obh, on_credit):
    with refusing():
        services.confirm_delivery(on_credit)
    attempt = services.confirm_delivery(on_credit)
    assert attempt.read_sessions().get().delivery_confirmed_at
    assert (fresh(attempt).review_reasons, history(attempt)[-1].action) == ({}, "handed_over")


def test_a_worker_does_not_repeat_a_notice_that_is_being_sent(obh, on_credit):
    with meanwhile(BANKS["digipay"], "confirm_delivery", services.retry_pending):
        services.confirm_delivery(on_credit)
    assert [call.kind for call in obh.calls].count("deliver") == 1


def test_a_notice_waits_while_a_whole_refund_is_pending(obh, clock, on_credit):
    obh.inject("lost_request", times=3, on="deliver")
    services.confirm_delivery(on_credit)
    obh.come_up()
    with mock.patch.object(BANKS["digipay"], "look_up_refund", side_effect=OutcomeUnknown("No answer.")):
        obh.drop_answer()
        services.refund_payment(on_credit)
        obh.calls.clear()
        clock.advance(minutes=2)
        services.retry_pending()
    assert "deliver" not in [call.kind for call in obh.calls]
    run_worker(clock, 1)  # The look-up shows that the refund was made.
    assert (fresh(on_credit).refunded_amount, calls_of(obh, "deliver")) == (50_000, 0)


def test_no_delivery_notice_is_sent_for_a_purchase_that_was_refunded_meanwhile(obh, clock, on_credit):
    obh.inject("lost_request", times=3, on="deliver")
    services.confirm_delivery(on_credit)
    obh.come_up()
    assert services.refund_payment(on_credit).refunded_at
    obh.calls.clear()
    obh.retry_pending()
    assert "digipay" not in [call.provider for call in obh.calls]


@pytest.mark.parametrize("takes_others", [True, False])
def test_a_report_that_obh_alone_keeps_failing_on_goes_to_staff(obh, clock, takes_others):
    obh.server.ledger.report({"attempt": 1, "reference": "PAY-staging", "orderId": "1"})
    attempt = obh.pay(start("1"))
    for hours, is_given_up in [(0, False), (23, False), (2, takes_others)]:
        clock.advance(hours=hours)
        if takes_others:
            obh.pay(start(f"later-{hours}"))
        services.retry_pending()
        assert ("report_refused" in fresh(attempt).review_reasons) == is_given_up


@pytest.mark.parametrize("fault", ["outage", "rate_limited"])
def test_a_report_is_not_given_up_for_a_503_or_a_429(obh, clock, fault):
    old = obh.pay(start("old"))
    obh.inject(fault, times=None, on="report")
    for _ in range(2):
        clock.advance(hours=13)
        services.retry_pending()
    obh.come_up()
    obh.pay(start("new"))
    services.retry_pending()  # The old one is in its back-off.
    obh.inject(fault, on="report")  # One more, as OBH recovers.
    for _ in range(2):
        clock.advance(hours=1)
        services.retry_pending()
    assert (fresh(old).review_reasons, len(obh.server.reports)) == ({}, 2)


def test_reports_are_not_given_up_because_obh_took_one_before_it_broke(obh, clock):
    old = obh.pay(start("old"))
    obh.pay(start("new"))
    obh.inject("lost_request", on="report")
    services.retry_pending(workers=1)
    obh.inject("internal_error", times=None, on="report")  # For everyone, from now on.
    for _ in range(2):
        clock.advance(hours=13)
        services.retry_pending()
    assert fresh(old).review_reasons == {}


def test_reports_are_not_given_up_because_another_account_is_served(obh, clock, monkeypatch):
    obh.add_account("other", "mellat")
    mine = [obh.pay(start(str(n))) for n in range(3)]
    obh.pay(start("theirs", account="other"))
    request = Finance.request

    def broken_for_one(self, *args, **kwargs):
        if self.account.name == "default":
            return http.Response(status=500, headers={}, body=b'{"error": {"code": "INTERNAL_ERROR"}}')
        return request(self, *args, **kwargs)

    monkeypatch.setattr(Finance, "request", broken_for_one)
    for _ in range(2):
        clock.advance(hours=13)
        services.retry_pending()
    assert [list(fresh(each).review_reasons) for each in mine] == [[]] * 3


@commits
@pytest.mark.slow
def test_a_report_that_hangs_holds_up_no_banks_claim(obh, clock):
    for order in range(2):
        obh.pay(start(order))
    unverified(obh, "claimed")
    is_paid, report = threading.Event(), Finance.report
    clock.advance(minutes=1)
    with (
        mock.patch.object(Finance, "report", lambda *args: report(*args) if is_paid.wait(20) else 1 / 0),
        receiving(payment_completed, lambda **kwargs: is_paid.set()),
    ):
        tally = services.retry_pending(workers=2)
    assert (tally.completed, tally.reported, tally.exit_status) == (1, 2, 0)
