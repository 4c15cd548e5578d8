"""The rules for sessions and claims, which are the same at all gateways."""

import pytest
from django.db import transaction

from obh_django import services
from obh_django.exceptions import (
    OrderAlreadyPaid,
    OutcomeUnknown,
    ReconciliationError,
)
from obh_django.providers.registry import BANKS
from obh_django.testing.tabs import browse
from tests import helpers
from tests.helpers import (
    PAYMENTS_DB,
    attempts,
    commits,
    fresh,
    heard,
    meanwhile,
)
from tests.orders.models import User

MOBILE = "09123456789"


# One bank is verified by our token, and the other by a receipt that the browser brings.
@pytest.fixture(params=["zarinpal", pytest.param("mellat", marks=pytest.mark.slow)])
def bank(request, obh, clock):
    obh.use_bank(request.param)
    return request.param


@pytest.fixture
def start(bank):
    return lambda order="1", **details: helpers.start(order, gateway=bank, customer_mobile=MOBILE, **details)


def kinds(obh):
    return [call.kind for call in obh.calls if call.kind != "login"]


def situation(response):
    return (browse("GET", response.url) if response.status_code == 302 else response).context["situation"]


def test_an_ordinary_payment_makes_only_the_calls_that_its_bank_requires(obh, bank, start):
    attempt = start(success_url="/thanks/{public_id}/")
    assert attempt.checkout_url == f"http://testserver/obh/pay/{attempt.public_id}/"
    assert obh.open_tab(attempt).pay().come_back().url == f"/thanks/{attempt.public_id}/"

    attempt = fresh(attempt)
    assert (attempt.outcome, attempt.gateway, attempt.provider) == ("paid", bank, bank)
    assert (attempt.received_amount, obh.kept("1"), heard()) == (50_000, 50_000, ["completed 1"])
    assert kinds(obh) == list(obh.banks[bank].usual_calls)
    assert (attempt.reference[:4], bool(attempt.reference_number)) == ("PAY-", True)
    assert 0 < attempt.read_sessions().get().order_number < 2**53
    with pytest.raises(OrderAlreadyPaid):
        start()


def test_a_lost_answer_to_an_opening_costs_nothing(obh, start):
    obh.drop_answer()
    assert (obh.pay(start()).outcome, obh.kept(), len(obh.payments)) == ("paid", 50_000, 1)


@pytest.mark.parametrize("times", [1, 3])
def test_a_lost_answer_to_a_verify_ends_paid_once(obh, start, clock, times):
    tab = obh.open_tab(start()).pay()
    obh.inject("lost_answer", times=times, on="verify")
    assert situation(tab.come_back()) == ("paid" if times == 1 else "confirming")
    clock.advance(seconds=5)
    services.retry_pending()
    assert (attempts().get().needs_review, obh.kept(), heard()) == (False, 50_000, ["completed 1"])


def test_an_order_paid_in_two_tabs_is_charged_once(obh, start, clock):
    attempt = start()
    first, second = obh.open_tab(attempt), obh.open_tab(attempt)
    first.pay(), second.pay()
    assert [situation(tab.come_back()) for tab in (first, second, first)] == ["paid", "going_back", "paid"]
    clock.advance(days=1)
    obh.retry_pending()
    assert (obh.kept(), heard(), attempts().needing_review().count()) == (50_000, ["completed 1"], 0)


def test_a_second_payment_waits_behind_a_claim_and_is_next(obh, bank, start, clock):
    attempt, obh.banks[bank].pay_within = start(), 3600
    first = obh.open_tab(attempt)
    second = obh.open_tab(attempt)
    obh.go_down()
    first.pay().come_back()
    clock.advance(seconds=obh.banks[bank].verify_within - 60)
    assert situation(second.pay().come_back()) == "confirming"
    clock.advance(seconds=90)
    obh.come_up()
    services.retry_pending()
    assert (fresh(attempt).outcome, obh.kept(), heard()) == ("paid", 50_000, ["completed 1"])
    assert [situation(tab.come_back()) for tab in (first, second)] == ["going_back", "paid"]


def test_late_money_is_never_verified_and_needs_nobody(obh, start):
    old = start()
    tab = obh.open_tab(old)
    new = start(amount=60_000, replace=True)
    assert situation(tab.pay().come_back()) == "going_back"
    assert (kinds(obh), obh.kept(), heard()) == (["open", "open"], 0, ["abandoned 1 superseded"])
    assert "bank returns" in fresh(old).user_message
    assert obh.pay(new).outcome == "paid"


def test_a_claimed_attempt_is_not_replaced_closed_or_abandoned(obh, start, clock):
    attempt = start()
    tab = obh.open_tab(attempt).pay()
    obh.inject("lost_answer", times=None, on="verify")
    tab.come_back()
    with pytest.raises(OutcomeUnknown):
        start(amount=60_000, replace=True)
    with pytest.raises(ReconciliationError, match="being taken"):
        services.close_attempt(attempt)
    clock.advance(minutes=31)
    services.retry_pending()
    assert (fresh(attempt).status, heard()) == ("pending", ["needs_review 1"])

    obh.come_up()
    clock.advance(minutes=1)
    services.retry_pending()
    assert (fresh(attempt).outcome, fresh(attempt).needs_review, obh.kept()) == ("paid", False, 50_000)


@pytest.mark.parametrize("user", [User(email="staff@shop.example"), None], ids=["staff", "code"])
def test_closing_an_unclear_claim_ends_all_calls_and_only_staff_end_its_review(obh, start, clock, user):
    tab = obh.open_tab(start()).pay()
    obh.go_down()
    tab.come_back()
    clock.advance(minutes=31)
    attempt = services.close_attempt(attempts().get(), user=user)
    assert attempt.needs_review == (user is None)
    obh.come_up()
    obh.calls.clear()
    tab.come_back()
    obh.retry_pending()
    assert (fresh(attempt).status, kinds(obh), start().number) == ("abandoned", ["report"], 2)


def test_a_verify_that_lands_after_staff_closed_its_claim_goes_to_staff(obh, bank, start, clock):
    attempt = start()

    def staff_close():
        clock.advance(minutes=31)
        services.close_attempt(attempt)

    with meanwhile(BANKS[bank], "verify", staff_close):
        obh.pay(attempt)
    assert list(fresh(attempt).review_reasons) == ["late"]
    assert (services.accept_payment(attempt).outcome, obh.kept()) == ("paid", 50_000)


def test_money_that_is_verified_too_late_fails_the_attempt(obh, bank, start, clock):
    tab = obh.open_tab(start()).pay()
    clock.advance(seconds=obh.banks[bank].verify_within + 1)
    assert situation(tab.come_back()) == "going_back"
    assert (attempts().get().status, obh.kept(), heard()) == ("failed", 0, ["failed 1"])


def test_already_verified_to_a_first_verify_goes_to_staff(obh):
    obh.use_bank("mellat")
    tab = obh.open_tab(helpers.start()).pay()
    obh.banks["mellat"].by_token(tab.token).state = "verified"
    tab.come_back()
    attempt = attempts().get()
    assert (list(attempt.review_reasons), attempt.outcome) == (["replayed"], "review")
    assert heard() == ["needs_review 1"]


def test_a_forged_callback_pays_nothing_and_does_not_cost_the_real_payment(obh, bank, start, clock):
    attempt = start()
    tab = obh.open_tab(attempt)
    assert situation(browse(**vars(obh.banks[bank].forge(tab.token)))) == "going_back"
    assert (fresh(attempt).status, fresh(attempt).claimed_at, heard()) == ("pending", None, [])
    clock.advance(seconds=3)
    tab.pay().come_back()
    assert (fresh(attempt).outcome, obh.kept()) == ("paid", 50_000)


def test_a_no_proves_nothing_after_a_verify_that_went_unanswered(obh, bank, start):
    attempt = start()
    forged = obh.banks[bank].forge(obh.open_tab(attempt).token)
    obh.inject("lost_request", on="verify")
    browse(**vars(forged))
    assert fresh(attempt).claimed_at


@pytest.mark.parametrize("flaw", ["other session", "no such session", "oversized"])
def test_a_bad_callback_is_refused_without_a_call_and_loses_nothing(obh, start, flaw):
    tab, other = obh.open_tab(start("1")).pay(), obh.open_tab(start("2")).pay()
    method, url, fields, _ = vars(tab.way_back).values()
    if flaw == "other session":
        fields = other.way_back.fields
    elif flaw == "oversized":
        fields = fields | {"padding": "x" * 20_000}
    else:
        url = f"{url[:-5]}{'0000' if url[-5:-1] != '0000' else '1111'}/"
    assert browse(method, url, fields).status_code in (400, 404, 413)
    assert kinds(obh) == ["open", "open"]
    assert situation(tab.come_back()) == "paid"


def test_replayed_callbacks_start_one_round_of_calls_in_two_seconds(obh, start, clock):
    tab = obh.open_tab(start()).pay()
    obh.inject("unknown_status", times=None, on="verify")
    for _ in range(20):
        tab.come_back()
    clock.advance(seconds=2)
    tab.come_back()
    assert kinds(obh).count("verify") == 3 + 1


@pytest.mark.slow
def test_after_ten_sessions_checkout_opens_the_next_attempt(obh, start):
    attempt = start()
    for _ in range(10):
        obh.open_tab(attempt)
    with pytest.raises(AssertionError, match="never reached"):
        obh.open_tab(attempt)
    assert start().number == 2


@commits
def test_no_money_is_taken_inside_a_transaction(obh, start):
    tab = obh.open_tab(start()).pay()
    obh.go_down()
    tab.come_back()
    obh.come_up()
    with transaction.atomic(using=PAYMENTS_DB):
        assert (services.sync_payment(attempts().get()).status, obh.kept()) == ("pending", 0)
    assert services.sync_payment(attempts().get()).outcome == "paid"


def test_a_test_setting_never_reaches_the_bank_of_a_live_payment(obh, start, settings):
    settings.OBH_SIMULATOR = False
    tab = obh.open_tab(start()).pay()
    settings.OBH_SIMULATOR = True
    assert (situation(tab.come_back()), kinds(obh)) == ("going_back", ["open"])
