"""Payments through hosted OBH."""

from datetime import UTC, datetime, timedelta

import pytest
from django.db import IntegrityError, transaction
from django.utils import timezone

from obh_django import services
from obh_django.exceptions import (
    CheckoutInProgress,
    OutcomeUnknown,
    PaymentConflict,
    PaymentRejected,
    ServiceRefused,
)
from obh_django.models import HistoryEntry
from obh_django.providers.obh import Hosted
from tests.helpers import (
    PAYMENTS_DB,
    at_obh,
    attempts,
    duplicate,
    fresh,
    heard,
    history,
    late,
    meanwhile,
    prepare,
    start,
)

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
def test_a_refused_service_keeps_the_attempt(obh, clock, fault):
    obh.inject(fault)
    with pytest.raises(ServiceRefused):
        start()
    clock.advance(minutes=1)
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


def test_a_matching_payment_pays_its_order_with_a_receipt(obh):
    stale = obh.pay(start(), come_back=False)
    attempt = services.sync_payment(stale)
    receipt = obh.payments[0]["receipt"]
    assert (attempt.outcome, attempts().paid().get(), heard()) == ("paid", attempt, ["completed 1"])
    assert (attempt.trace_number, attempt.masked_card_number) == (
        receipt["traceNumber"],
        receipt["maskedCardNumber"],
    )
    assert (services.sync_payment(stale).status, len(obh.calls)) == ("completed", 2)


def test_obhs_time_is_not_shifted(obh):
    attempt = obh.pay(start(), come_back=False)
    at_obh(obh, attempt)["completedAt"] = "2026-03-01T08:00:00.000Z"
    stored = fresh(services.sync_payment(attempt)).completed_at
    assert stored.astimezone(UTC) == datetime(2026, 3, 1, 8, tzinfo=UTC)
    assert abs(timezone.now() - attempt.created_at) < timedelta(hours=1)


@pytest.mark.parametrize("status", ["failed", "cancelled", "expired"])
def test_obhs_other_results_are_failures(obh, status):
    at_obh(obh, start())["status"] = status
    attempt = services.sync_payment(attempts().get())
    assert (attempt.status, attempt.outcome, heard()) == (status, "unpaid", ["failed 1"])


MISMATCHES = [
    {"amount": "5000"},
    {"amount": "50000.50"},
    {"currency": "IRT"},
    {"environment": "live"},
    {"externalOrderId": "2"},
]


@pytest.mark.parametrize("theirs", MISMATCHES)
def test_mismatched_money_is_recorded_but_does_not_pay(obh, theirs):
    at_obh(obh, start()).update(theirs)
    attempt = obh.pay("1")
    assert (attempt.status, attempt.outcome, list(attempt.review_reasons)) == (
        "completed",
        "review",
        ["mismatch"],
    )
    assert (attempts().paid().count(), heard()) == (0, ["needs_review 1"])


def test_test_money_does_not_pay_once_the_shop_is_live(obh, settings):
    attempt = start()
    settings.OBH_SIMULATOR = False
    assert list(obh.pay(attempt).review_reasons) == ["mismatch"]


def test_a_mismatched_pending_answer_is_a_conflict_that_clears_by_itself(obh):
    attempt = start()
    at_obh(obh, attempt)["amount"] = "1"
    assert services.sync_payment(attempt).status == "conflict"
    at_obh(obh, attempt)["amount"] = "50000.00"
    attempt = services.sync_payment(attempt)
    assert (attempt.status, attempt.needs_review) == ("pending", False)


def test_a_payment_that_obh_has_lost_is_a_conflict(obh):
    attempt = start()
    obh.server.ledger.payments.clear()
    assert services.sync_payment(attempt).review_reasons == {"not_found": "PAYMENT_NOT_FOUND"}


def test_late_money_goes_to_staff(obh):
    assert (list(late(obh).review_reasons), heard()) == (["late"], ["abandoned 1", "needs_review 1"])


def test_a_second_payment_goes_to_staff(obh):
    assert list(duplicate(obh).review_reasons) == ["duplicate"]
    assert heard()[-2:] == ["completed 1", "needs_review 2"]


def test_a_slow_answer_does_not_set_the_attempt_back(obh):
    stale = prepare()
    with meanwhile(Hosted, "create", lambda: obh.pay(stale)):
        services.sync_payment(stale)
    assert (fresh(stale).outcome, heard()) == ("paid", ["completed 1"])


def test_a_stale_instance_cannot_be_saved_over_a_payment(obh):
    stale = start()
    obh.pay(stale)
    for fields in (None, ["status", "pays_order"]):
        with pytest.raises(TypeError, match="services"):
            stale.save(update_fields=fields)


def test_an_old_attempt_that_fails_late_is_superseded(obh):
    first = services.close_attempt(start())
    second = obh.pay(start())
    obh.fail(first)
    assert (heard(), fresh(second).version) == (
        ["abandoned 1", "completed 2", "failed 1 superseded"],
        second.version,
    )


def test_an_end_is_announced_as_news_only_once(obh):
    obh.fail(services.close_attempt(start()))
    assert heard() == ["abandoned 1", "failed 1 superseded"]


def test_polling_adds_no_history(obh):
    attempt = start()
    services.sync_payment(attempt)
    obh.pay(attempt)
    assert [(row.status, row.route) for row in history(attempt)] == [
        ("pending", "checkout"),
        ("completed", "return"),
    ]


@pytest.mark.parametrize(
    "forged",
    [
        {"status": "pending", "is_open": True},
        {"status": "pending"},
        {"status": "completed", "pays_order": True},
        {"pays_order": True},
    ],
)
def test_the_database_itself_allows_one_open_and_one_paying_attempt(obh, forged):
    first = obh.fail(start())
    second = start()
    if "pays_order" in forged:
        obh.pay(second)
    with pytest.raises(IntegrityError), transaction.atomic(using=PAYMENTS_DB):
        attempts().filter(pk=first.pk).update(**forged)


@pytest.mark.parametrize("fault", ["provider_error", "gateway_not_available", "live_not_available"])
def test_a_payment_that_obh_never_opens_is_rejected_after_a_few_rounds(obh, fault, caplog):
    obh.inject(fault, times=None)
    for error in (OutcomeUnknown, OutcomeUnknown, PaymentRejected):
        with pytest.raises(error):
            start()
    assert (attempts().get().status, heard(), caplog.records[-1].levelname) == (
        "rejected",
        ["failed 1"],
        "ERROR",
    )


def test_a_slow_bank_behind_obh_uses_the_deadline_and_not_the_tries(obh, settings):
    settings.OBH_TIMEOUT = 0.2
    obh.inject("hang")
    obh.inject("null_url", times=4)
    assert (start().status, len(obh.calls)) == ("pending", 6)


def test_a_lost_race_at_obh_is_resent_before_staff_are_asked(obh):
    obh.inject("payment_conflict")
    assert start().status == "pending"
    obh.inject("payment_conflict", times=None)
    assert services.sync_payment(prepare("2")).status == "conflict"


@pytest.mark.parametrize("trouble", ["retired", "no key"])
@pytest.mark.parametrize("by", ["worker", "checkout"])
def test_a_hosted_attempt_that_can_no_longer_be_read_goes_to_staff_and_frees_its_order(
    obh, clock, settings, trouble, by
):
    hosted = start()
    obh.use_bank("zarinpal")
    with pytest.raises(CheckoutInProgress):
        prepare()
    obh.inject("retired", times=None)
    if trouble == "no key":
        settings.OBH_SERVICE_KEY = ""
    clock.advance(minutes=16)
    if by == "worker":
        assert services.retry_pending().abandoned == 1
    assert obh.pay(start()).outcome == "paid"
    assert (fresh(hosted).status, list(fresh(hosted).review_reasons)) == ("abandoned", ["unreadable"])
    for _ in range(2):
        clock.advance(hours=13)
        assert services.retry_pending().exit_status == 0
    assert fresh(hosted).check_at is None
