"""A gateway that keeps unverified money: every payment is verified, and what cannot pay its order goes to staff."""

from datetime import timedelta

import pytest

from obh_django import services
from obh_django.services.staff import dismiss_review
from tests.helpers import attempts, fresh, heard, run_worker, start


@pytest.fixture(autouse=True)
def _zibal(obh, clock, settings):
    obh.use_bank("zibal")
    settings.OBH_ZIBAL_LAZY = False


def states(attempt):
    return [each.state for each in fresh(attempt).sessions]


def two_paid_tabs(obh):
    attempt = start()
    tabs = obh.open_tab(attempt), obh.open_tab(attempt)
    return attempt, *(tab.pay() for tab in tabs)


@pytest.mark.parametrize("second_comes_back", [True, False])
def test_a_second_tabs_money_reaches_staff(obh, clock, second_comes_back):
    attempt, first, second = two_paid_tabs(obh)
    first.come_back()
    if second_comes_back:
        second.come_back()
    clock.advance(minutes=1)
    services.retry_pending()
    assert (states(attempt), list(fresh(attempt).review_reasons)) == (["taken", "stray"], ["stray"])
    assert (fresh(attempt).outcome, heard()) == ("paid", ["completed 1", "needs_review 1"])


def test_a_payment_that_waited_behind_the_claim_is_verified_after_it(obh, clock):
    attempt, first, second = two_paid_tabs(obh)
    obh.go_down()
    first.come_back(), second.come_back()
    obh.come_up()
    clock.advance(seconds=15)
    services.retry_pending()
    assert states(attempt) == ["taken", "stray"]


def test_money_paid_without_a_callback_after_its_attempt_was_replaced_is_late(obh, clock):
    obh.banks["zibal"].pay_within = 10**6
    tab = obh.open_tab(old := start())
    start(amount=60_000, replace=True)
    for _ in range(10):
        clock.advance(minutes=5)
        services.retry_pending()
    tab.pay()
    clock.advance(minutes=6)
    services.retry_pending()
    assert (fresh(old).status, list(fresh(old).review_reasons)) == ("completed", ["late"])


def test_a_session_is_asked_about_for_an_hour_and_then_no_more(obh, clock):
    obh.banks["zibal"].pay_within = 10**6
    obh.open_tab(attempt := start())
    services.close_attempt(attempt)
    clock.advance(minutes=61)
    obh.inject("outage")
    assert services.retry_pending().unanswered == 1
    clock.advance(minutes=7)
    assert (services.retry_pending().read, fresh(attempt).check_at) == (1, None)


@pytest.mark.parametrize("ending", ["the bank answers", "staff dismiss it"])
def test_extra_money_that_cannot_be_verified_goes_to_staff_after_half_an_hour(obh, clock, ending):
    attempt, first, second = two_paid_tabs(obh)
    first.come_back()
    obh.go_down()
    second.come_back()
    clock.advance(minutes=31)
    services.retry_pending()
    assert list(fresh(attempt).review_reasons) == ["unconfirmed"]
    obh.come_up()
    if ending == "staff dismiss it":
        dismiss_review(attempt)
    run_worker(clock, 60, step=30)
    expected = (["taken", "stray"], ["stray"]) if ending == "the bank answers" else (["taken", "closed"], [])
    assert (states(attempt), list(attempts().get().review_reasons), fresh(attempt).check_at) == (
        *expected,
        None,
    )


@pytest.mark.parametrize("worker_comes_first", [True, False])
def test_money_paid_just_after_the_deadline_can_be_accepted(obh, clock, worker_comes_first):
    tab = obh.open_tab(attempt := start(expires_at=clock() + timedelta(minutes=5)))
    clock.advance(minutes=5, seconds=2)
    if worker_comes_first:
        services.retry_pending()
    tab.pay().come_back()
    assert list(fresh(attempt).review_reasons) == ["late"]
    assert services.accept_payment(attempt).outcome == "paid"
