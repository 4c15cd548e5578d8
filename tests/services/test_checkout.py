"""What a checkout resumes, replaces and refuses."""

import pytest
from django.db import transaction

from obh_django import services
from obh_django.exceptions import (
    CheckoutInProgress,
    OrderAlreadyPaid,
    OutcomeUnknown,
    PaymentConflict,
)
from tests.helpers import (
    PAYMENTS_DB,
    attempts,
    commits,
    fresh,
    heard,
    late,
    prepare,
    start,
)

pytestmark = pytest.mark.usefixtures("obh")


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


@commits
def test_nothing_is_sent_from_inside_a_transaction(obh):
    with transaction.atomic(using=PAYMENTS_DB):
        for send in (start, lambda: services.sync_payment(prepare())):
            with pytest.raises(RuntimeError, match="prepare_payment"):
                send()
        transaction.set_rollback(True, using=PAYMENTS_DB)
    assert (obh.calls, attempts().count()) == ([], 0)
