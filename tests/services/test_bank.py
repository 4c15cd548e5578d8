"""The rules for sessions and claims, which are the same at all gateways."""

from unittest import mock

import pytest
from django.db import transaction
from django.test import override_settings

from obh_django import services
from obh_django.exceptions import (
    OrderAlreadyPaid,
    OutcomeUnknown,
    ReconciliationError,
    RefusePayment,
)
from obh_django.providers import Declined, Expired, Returned, ShopRefused, Unclear
from obh_django.providers.registry import BANKS
from obh_django.signals import before_capture
from obh_django.testing.tabs import browse
from tests import helpers
from tests.helpers import (
    PAYMENTS_DB,
    attempts,
    commits,
    fresh,
    heard,
    history,
    meanwhile,
    paid_tabs,
    raising,
    receiving,
    run_worker,
    sessions_of,
    visit,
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
    clock.advance(seconds=15)
    services.retry_pending()
    assert (attempts().get().needs_review, obh.kept(), heard()) == (False, 50_000, ["completed 1"])


def test_an_order_paid_in_two_tabs_is_charged_once(obh, start, clock):
    attempt = start()
    first, second = obh.open_tab(attempt), obh.open_tab(attempt)
    first.pay(), second.pay()
    assert [situation(tab.come_back()) for tab in (first, second, first)] == ["paid", "not_taken", "paid"]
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
    assert [situation(tab.come_back()) for tab in (first, second)] == ["not_taken", "paid"]


def test_late_money_is_never_verified_and_needs_nobody(obh, start):
    old = start()
    tab = obh.open_tab(old)
    new = start(amount=60_000, replace=True)
    assert situation(tab.pay().come_back()) == "not_taken"
    assert (kinds(obh), obh.kept(), heard()) == (["open", "open"], 0, ["abandoned 1 superseded"])
    assert (fresh(old).outcome, fresh(old).needs_review) == ("unpaid", False)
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
    clock.advance(minutes=4)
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
    assert situation(tab.come_back()) == "not_taken"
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
    assert situation(browse(**vars(obh.banks[bank].forge(tab.token)))) == "not_taken"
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
    assert (situation(tab.come_back()), kinds(obh)) == ("not_taken", ["open"])


# Cancelling.


@pytest.mark.parametrize("cancelled", [0, 1], ids=["older", "newer"])
@pytest.mark.parametrize("pays_first", [False, True], ids=["then pays", "having paid"])
def test_a_cancel_in_one_tab_does_not_void_the_payment_in_the_other(obh, start, clock, cancelled, pays_first):
    attempt = start(failure_url="/cart/", success_url="/thanks/")
    tabs = [obh.open_tab(attempt), obh.open_tab(attempt)]
    spare, real = tabs.pop(cancelled), tabs.pop()
    if pays_first:
        real.pay()
    is_sent_to_the_cart = spare.cancel().come_back().url == "/cart/"
    assert is_sent_to_the_cart == (fresh(attempt).outcome != "paid")  # An inquiry may have found the payment.
    assert real.pay().come_back().url == "/thanks/"
    assert (fresh(attempt).outcome, obh.kept(), heard()) == ("paid", 50_000, ["completed 1"])


def test_the_attempt_ends_with_the_last_tab_that_could_pay(obh, start):
    attempt = start(failure_url="/cart/")
    older, newer = obh.open_tab(attempt), obh.open_tab(attempt)
    assert (newer.cancel().come_back().url, fresh(attempt).status, heard()) == ("/cart/", "pending", [])
    assert older.cancel().come_back().url == "/cart/"
    assert (fresh(attempt).outcome, heard(), "verify" in kinds(obh)) == ("unpaid", ["failed 1"], False)


def test_a_session_that_nobody_was_sent_to_keeps_no_attempt_open(obh, start, clock):
    tab = obh.open_tab(attempt := start())
    clock.advance(seconds=5)
    start()
    tab.cancel().come_back()
    assert (fresh(attempt).outcome, heard()) == ("unpaid", ["failed 1"])


def test_an_attempt_with_a_forgotten_tab_ends_when_its_time_is_up(obh, bank, start, clock):
    attempt, obh.banks[bank].pay_within = start(), 3600
    obh.open_tab(attempt)
    obh.open_tab(attempt).cancel().come_back()
    run_worker(clock, 29, step=29)
    assert fresh(attempt).status == "pending"
    run_worker(clock, 2, step=2)
    assert (fresh(attempt).outcome, len(heard())) == ("unpaid", 1)


@pytest.mark.parametrize("order_is", ["paid", "being confirmed"])
def test_a_cancelled_tab_is_not_told_of_a_failure_once_another_has_paid(obh, start, order_is):
    attempt = start(failure_url="/cart/")
    spare, real = obh.open_tab(attempt), obh.open_tab(attempt)
    if order_is == "being confirmed":
        obh.inject("lost_answer", times=None, on="verify")
    real.pay().come_back()
    assert spare.cancel().come_back().get("Location") != "/cart/"


def test_a_refusal_by_the_shop_ends_the_attempt_although_another_tab_is_open(obh, start):
    attempt = start()
    first, second = obh.open_tab(attempt), obh.open_tab(attempt)
    with receiving(before_capture, raising(RefusePayment("Sold out."))):
        first.pay().come_back()
    second.pay().come_back()
    assert (fresh(attempt).status, obh.kept(), heard()) == ("cancelled", 0, ["failed 1"])


def test_a_bank_that_can_be_asked_is_asked_before_a_callback_ends_the_attempt(obh):
    obh.use_bank("zarinpal")
    tab = obh.open_tab(attempt := helpers.start()).pay()
    browse("GET", tab.way_back.url, tab.way_back.fields | {"Status": "NOK"})
    assert (fresh(attempt).outcome, obh.kept(), heard()) == ("paid", 50_000, ["completed 1"])


def test_a_bank_that_can_be_asked_is_asked_before_the_attempt_is_abandoned(obh, clock):
    obh.use_bank("zarinpal")
    obh.banks["zarinpal"].pay_within = 3600
    tab = obh.open_tab(attempt := helpers.start())
    clock.advance(minutes=29)
    tab.pay()
    run_worker(clock, 2, step=2)
    assert (fresh(attempt).outcome, obh.kept()) == ("paid", 50_000)


# Opening sessions.


def test_an_attempt_that_nobody_comes_to_pay_costs_no_call_and_no_report(obh, bank, clock):
    attempt = helpers.prepare()
    run_worker(clock, 35, step=5)
    assert (fresh(attempt).status, obh.calls, sessions_of(attempt)) == ("abandoned", [], [])


@pytest.mark.parametrize("opener", [visit, services.sync_payment])
def test_the_pay_page_and_the_shops_code_open_a_session(obh, bank, opener):
    opener(attempt := helpers.prepare())
    assert (fresh(attempt).status, sessions_of(attempt), kinds(obh)) == ("pending", ["open"], ["open"])


def test_failed_openings_leave_the_banks_words_and_no_session(obh, bank, clock):
    attempt = helpers.prepare()
    with mock.patch.object(BANKS[bank], "open", side_effect=ShopRefused("The switch is asleep.")):
        for _ in range(5):
            visit(attempt)
            clock.advance(seconds=31)
    assert "The switch is asleep." in fresh(attempt).last_error
    assert (fresh(attempt).status, sessions_of(attempt), len(history(attempt)) <= 1) == ("started", [], True)


def test_three_declined_rounds_reject_an_attempt(bank, clock):
    attempt, statuses = helpers.prepare(), []
    with mock.patch.object(BANKS[bank], "open", side_effect=Unclear("77")):
        for _ in range(3):
            visit(attempt)
            statuses.append(fresh(attempt).status)
            clock.advance(seconds=3)
    assert (statuses, heard()) == (["started", "started", "rejected"], ["failed 1"])


# Answers that come late, twice or in another shape.


def test_a_subclass_of_an_answer_is_that_answer(obh, bank, start):
    class NoSuchPayment(Declined):
        pass

    tab = obh.open_tab(attempt := start()).pay()
    with mock.patch.object(BANKS[bank], "verify", return_value=NoSuchPayment(code="77")):
        tab.come_back()
    assert (sessions_of(attempt, "state", "why"), fresh(attempt).needs_review) == (
        [("open", "denied")],
        False,
    )
    assert start() == attempt


def test_a_crash_in_a_provider_is_logged_although_the_next_try_succeeds(obh, bank, start, caplog):
    with meanwhile(BANKS[bank], "verify", lambda: {}["amount"]):
        assert obh.pay(start()).outcome == "paid"
    [record] = [each for each in caplog.records if each.levelname == "ERROR"]
    assert (record.order_id, "KeyError" in caplog.text, "Traceback" in caplog.text) == ("1", True, True)


def test_a_stale_no_does_not_end_the_claim_on_a_payment_that_was_made_meanwhile(obh, clock):
    obh.use_bank("zarinpal")
    tab = obh.open_tab(attempt := helpers.start())

    def really_pay():
        clock.advance(seconds=3)
        obh.inject("lost_answer", on="verify")
        tab.pay().come_back()

    with meanwhile(BANKS["zarinpal"], "verify", really_pay):
        browse(**vars(obh.banks["zarinpal"].forge(tab.token)))
    assert (sessions_of(attempt), obh.kept()) == (["verifying"], 50_000)
    run_worker(clock, 1)
    assert (fresh(attempt).outcome, obh.kept(), heard()) == ("paid", 50_000, ["completed 1"])


@pytest.mark.parametrize(
    ("answer", "state"),
    [(Declined(), "verifying"), (Expired(), "verifying"), (Returned(), "untaken")],
    ids=repr,
)
def test_after_an_unanswered_verify_only_a_return_ends_the_claim(obh, bank, start, clock, answer, state):
    tab = obh.open_tab(attempt := start()).pay()
    obh.inject("lost_request", times=3, on="verify")
    tab.come_back()
    with mock.patch.object(BANKS[bank], "verify", return_value=answer):
        run_worker(clock, 1)
    assert (sessions_of(attempt), fresh(attempt).status == "pending") == ([state], state == "verifying")


def test_a_verify_is_counted_before_it_is_sent(obh, bank, start, clock):
    tab = obh.open_tab(attempt := start()).pay()
    with meanwhile(BANKS[bank], "verify", raising(SystemExit())), pytest.raises(SystemExit):
        tab.come_back()
    with mock.patch.object(BANKS[bank], "verify", return_value=Expired()):
        run_worker(clock, 1)
    assert (fresh(attempt).status, heard()) == ("pending", [])
    run_worker(clock, 1)
    assert (fresh(attempt).outcome, fresh(attempt).needs_review, obh.kept()) == ("paid", False, 50_000)


def test_another_orders_receipt_pays_nothing(obh):
    obh.use_bank("saman")
    [real] = paid_tabs(obh, "real")
    real.come_back()
    tab, receipt = obh.open_tab(attempt := helpers.start("free")), real.books.payments[real.token].receipt
    obh.inject("lost_request", on="verify")  # So that "already verified" could be this session's own doing.
    browse(**vars(obh.banks["saman"].forge(tab.token, receipt=receipt)))
    assert fresh(attempt).outcome != "paid"
    assert (heard().count("completed 1"), obh.kept()) == (1, 50_000)


def test_the_workers_tries_at_an_unclear_claim_do_not_keep_staff_from_closing_it(obh, start, clock):
    tab = obh.open_tab(attempt := start()).pay()
    obh.inject("unknown_status", times=None, on="verify")
    tab.come_back()
    run_worker(clock, 31, step=31)
    version = fresh(attempt).version
    run_worker(clock, 15, step=5)
    assert services.close_attempt(attempt, version=version).status == "abandoned"


def test_a_callback_whose_provider_cannot_run_holds_nothing_open(obh, bank, start, clock):
    tab = obh.open_tab(attempt := start()).pay()
    with override_settings(OBH_SIMULATOR="flase"):
        tab.come_back()
        assert services.close_attempt(attempt).status == "abandoned"
    run_worker(clock, 2)
    assert (sessions_of(attempt), obh.kept(), fresh(attempt).check_at) == (["untaken"], 0, None)


def test_a_tab_that_was_said_to_be_unpaid_is_asked_about_before_an_inquiry_ends_the_attempt(obh, clock):
    obh.use_bank("zarinpal")
    attempt = helpers.start()
    real, spare = obh.open_tab(attempt), obh.open_tab(attempt)
    browse("GET", real.pay().way_back.url, real.way_back.fields | {"Status": "NOK"})
    spare.cancel()
    run_worker(clock, 2)
    assert (fresh(attempt).outcome, obh.kept()) == ("paid", 50_000)
