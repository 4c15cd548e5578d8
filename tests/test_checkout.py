import pytest
from django.db import transaction

from obh_django import services
from obh_django.exceptions import (
    CheckoutInProgress,
    OrderAlreadyPaid,
    OutcomeUnknown,
    PaymentConflict,
    PaymentRejected,
    ServiceRefused,
)
from obh_django.models import HistoryEntry
from obh_django.services.transactions import write_alias
from tests.helpers import at_obh, attempts, commits, fresh, heard, history, late, prepare, start

pytestmark = pytest.mark.usefixtures("obh")


@pytest.mark.parametrize(
    "fault",
    [
        "lost_answer",
        "lost_request",
        "cut_answer",
        "html_502",
        "unknown_status",
        "bad_url",
        "null_url",
        "outage",
    ],
)
def test_an_unknown_outcome_is_retried_under_the_same_key_and_bytes(obh, fault):
    obh.inject(fault, times=2)
    attempt = start()
    assert {(call.target, call.body) for call in obh.calls} == {
        ("order-1-attempt-1", bytes(attempt.request_body))
    }
    assert [payment["checkoutUrl"] for payment in obh.payments] == [fresh(attempt).checkout_url]
    assert history(attempt)[0].replayed == (fault not in ("lost_request", "outage"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "fault", ["lost_answer", "html_502", "unknown_status", "bad_url", "null_url", "drip", "hang"]
)
def test_running_out_of_tries_is_never_a_failed_payment(obh, settings, fault):
    settings.OBH_TIMEOUT = 0.15
    obh.inject(fault, times=None)
    with pytest.raises(OutcomeUnknown) as caught:
        start()
    attempt = fresh(caught.value.attempt)
    assert (attempt.status, attempt.reference, attempt.checkout_url, heard()) == ("started", None, "", [])
    assert caught.value.retryable


def test_a_key_freed_by_a_502_gives_a_new_payment(obh):
    obh.inject("provider_error")
    attempt = start()
    assert [payment["status"] for payment in obh.payments] == ["failed", "pending"]
    assert attempt.reference == obh.payments[1]["reference"]


def test_a_repeated_checkout_resumes_the_stored_request(obh):
    first = prepare(metadata={"at": 1})
    again = start(description="چای", metadata={"at": 2}, gateway="sadad", replace=True)
    assert (again, start()) == (first, first)
    assert [call.body for call in obh.calls if call.kind == "create"] == [bytes(first.request_body)]


def test_the_same_details_resume_even_when_the_one_read_fails(obh):
    first = start()
    obh.go_down()
    assert start() == first
    assert [call.kind for call in obh.calls] == ["create", "read"]


@pytest.mark.parametrize(
    "change", [{"amount": 60_000}, {"gateway": "mellat"}, {"customer_mobile": "09123456789"}]
)
def test_other_details_need_replace(change):
    first = start()
    with pytest.raises(CheckoutInProgress, match="replace=True") as caught:
        start(**change)
    assert caught.value.attempt == first
    second = start(**change, replace=True)
    assert (second.idempotency_key, second.external_order_id) == ("order-1-attempt-2", "1~2")
    assert (fresh(first).amount, heard()) == (50_000, ["abandoned 1 superseded"])


@pytest.mark.parametrize("opened", [prepare, start])
@pytest.mark.parametrize("reason", ["window", "environment"])
def test_a_stale_attempt_is_abandoned_for_a_new_one(clock, settings, opened, reason):
    first = opened()
    if reason == "window":
        clock.advance(seconds=900)
    else:
        settings.OBH_SIMULATOR = False
    assert (start().number, fresh(first).status) == (2, "abandoned")


def test_a_pending_attempt_that_cannot_be_read_is_not_replaced(obh, clock):
    start()
    clock.advance(seconds=900)
    obh.go_down()
    with pytest.raises(OutcomeUnknown):
        start()
    assert attempts().get().status == "pending"


def test_a_checkout_finds_money_that_nobody_reported(obh):
    obh.pay(start(), come_back=False)
    with pytest.raises(OrderAlreadyPaid) as caught:
        start(amount=60_000, replace=True)
    assert (caught.value.attempt.outcome, heard()) == ("paid", ["completed 1"])


def test_a_checkout_announces_a_failure_after_opening_the_next_attempt(obh):
    obh.fail(start(), come_back=False)
    assert (start().number, heard()) == (2, ["failed 1 superseded"])


def test_a_held_order_cannot_be_checked_out(obh):
    holder = late(obh)
    with pytest.raises(PaymentConflict) as caught:
        start()
    assert caught.value.attempt == holder


def test_no_url_is_returned_if_the_order_became_held_during_the_send(obh, monkeypatch):
    first = services.close_attempt(start())
    second = prepare()
    obh.pay(first)
    monkeypatch.setattr("obh_django.services.checkout.prepare_payment", lambda *args, **kwargs: second)
    with pytest.raises(PaymentConflict):
        start()


def test_a_rejection_carries_obhs_reason_and_frees_the_order(obh):
    with pytest.raises(PaymentRejected) as caught:
        start(gateway="digipay")
    error = caught.value
    assert (error.code, error.attempt.status, error.retryable) == (
        "CUSTOMER_MOBILE_REQUIRED",
        "rejected",
        False,
    )
    assert history(error.attempt)[0].request_id == error.request_id
    assert (len(obh.calls), heard(), start().number) == (1, ["failed 1"], 2)


def test_a_replay_of_a_failed_payment_is_a_rejection(obh):
    obh.drop_answer(3)
    with pytest.raises(OutcomeUnknown) as caught:
        start()
    at_obh(obh, caught.value.attempt)["status"] = "failed"
    with pytest.raises(PaymentRejected):
        start()
    assert heard() == ["failed 1"]


@pytest.mark.parametrize("fault", ["revoked_key", "inactive", "retired", "redirect"])
def test_a_refused_service_keeps_the_attempt(obh, fault):
    obh.inject(fault)
    with pytest.raises(ServiceRefused):
        start()
    assert (len(obh.calls), attempts().get().status, start().number) == (1, "started", 1)


def test_a_reset_database_never_adopts_the_old_payment(obh, caplog):
    obh.pay(start())
    HistoryEntry.current().delete()
    attempts().delete()
    with pytest.raises(PaymentConflict) as caught:
        start()
    assert (caught.value.code, caught.value.attempt.outcome) == ("IDEMPOTENCY_CONFLICT", "review")
    record = caplog.records[-1]
    assert (record.levelname, record.order_id, record.request_id) == ("ERROR", "1", caught.value.request_id)


@commits
def test_nothing_is_sent_from_inside_a_transaction(obh):
    with transaction.atomic(using=write_alias()):
        for send in (start, lambda: services.sync_payment(prepare())):
            with pytest.raises(RuntimeError, match="prepare_payment"):
                send()
        transaction.set_rollback(True, using=write_alias())
    assert (obh.calls, attempts().count()) == ([], 0)


def test_gateways_are_frozen_values():
    gateways = {gateway.code: gateway for gateway in services.list_gateways()}
    assert (gateways["zarinpal"].min_amount, gateways["sadad"].environment) == (10_000, "test")
    assert gateways["digipay"].requires_customer_mobile
    with pytest.raises(AttributeError):
        gateways["sadad"].code = "other"
