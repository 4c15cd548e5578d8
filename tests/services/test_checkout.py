"""What a checkout resumes, replaces and refuses."""

from contextlib import nullcontext
from datetime import UTC, datetime, timedelta

import pytest
from asgiref.sync import async_to_sync
from django.db import connections, transaction
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from obh_django import services
from obh_django.exceptions import (
    CheckoutInProgress,
    InvalidPayment,
    OrderAlreadyPaid,
    OutcomeUnknown,
    PaymentConflict,
)
from obh_django.providers.obh import Hosted
from obh_django.signals import payment_completed
from obh_django.testing.tabs import browse
from tests.helpers import (
    PAYMENTS_DB,
    attempts,
    calls_of,
    commits,
    fresh,
    heard,
    late,
    meanwhile,
    prepare,
    receiving,
    run_worker,
    start,
    unverified,
    visit,
)

pytestmark = pytest.mark.usefixtures("obh")


def test_a_hosted_request_keeps_its_first_bytes(obh):
    first = prepare()
    again = start(description="چای", gateway="sadad", success_url="/second/")
    assert (again, again.success_url) == (first, "/second/")
    assert [call.body for call in obh.calls if call.kind == "create"] == [bytes(first.request_body)]


def test_the_same_details_resume_even_when_the_one_read_fails(obh):
    first = start()
    obh.go_down()
    assert start() == first
    assert [call.kind for call in obh.calls] == ["create", "read"]


@pytest.mark.parametrize(
    "change",
    [{"amount": 60_000}, {"gateway": "mellat"}, {"customer_mobile": "09123456789"}, {"metadata": {"a": 1}}],
)
def test_other_terms_need_replace_at_hosted_obh(change):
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


def test_no_url_is_returned_if_the_order_became_held_during_the_send(obh):
    first = services.close_attempt(start())
    with meanwhile(Hosted, "create", lambda: obh.pay(first)), pytest.raises(PaymentConflict):
        start()


@commits
def test_nothing_is_sent_from_inside_a_transaction(obh):
    with transaction.atomic(using=PAYMENTS_DB):
        for send in (start, lambda: services.sync_payment(prepare())):
            with pytest.raises(RuntimeError, match="prepare_payment"):
                send()
        transaction.set_rollback(True, using=PAYMENTS_DB)
    assert (obh.calls, attempts().count()) == ([], 0)


# Terms, at a bank.

TERMS = {
    "amount": 60_000,
    "account": "books",
    "national_id": "0012345679",
    "shares": {"IR062960000000100324200001": 50_000},
    "items": [{"name": "Tea", "quantity": 2, "unit_amount": 25_000}],
    "metadata": {"plan": "pro"},
}


@pytest.mark.parametrize(("term", "value"), TERMS.items(), ids=TERMS)
def test_a_receiver_gets_the_terms_that_were_paid_for(obh, term, value):
    obh.use_bank("sadad")
    obh.add_account("books", "sadad")
    old_tab, received = obh.open_tab(prepare()), []
    with pytest.raises(CheckoutInProgress):
        prepare(**{term: value})
    new_tab = obh.open_tab(prepare(**{term: value}, replace=True))
    with receiving(payment_completed, lambda attempt, **kwargs: received.append(getattr(attempt, term))):
        old_tab.pay().come_back()
        new_tab.pay().come_back()
    assert (received, heard()) == ([value], ["abandoned 1 superseded", "completed 2"])
    assert obh.kept() == (value if term == "amount" else 50_000)


@pytest.mark.parametrize("banks", [[], ["mellat"]], ids=str)
def test_terms_that_json_would_spell_otherwise_are_the_same_terms(obh, banks):
    obh.use_bank(*banks)
    obh.open_tab(first := prepare(metadata={"seats": (1, 2), "row": "ب"}))
    assert prepare(metadata={"row": "ب", "seats": (1, 2)}) == first


@pytest.mark.parametrize("banks", [[], ["mellat"]], ids=str)
def test_an_attempt_that_nobody_was_sent_to_pay_gives_way(obh, banks):
    obh.use_bank(*banks)
    prepare()
    assert (prepare(amount=60_000).number, heard(), obh.calls) == (2, ["abandoned 1 superseded"], [])


def test_an_attempt_gives_way_only_if_its_newest_session_is_unpaid(obh):
    obh.use_bank("mellat")
    attempt = prepare()
    oldest, _still_open, newest = [obh.open_tab(attempt) for _ in range(3)]
    oldest.cancel().come_back()
    with pytest.raises(CheckoutInProgress):
        prepare(amount=60_000)
    newest.cancel().come_back()
    assert (fresh(attempt).status, prepare(amount=60_000).number) == ("pending", 2)


def test_other_details_take_the_latest_checkouts_value_until_the_claim(obh):
    obh.use_bank("mellat")
    tab = obh.open_tab(attempt := prepare(success_url="/first/"))
    latest = {
        "description": "Green tea",
        "customer_mobile": "09123456789",
        "success_url": "/second/",
        "failure_url": "/cart/",
    }
    assert prepare(**latest) == attempt
    assert attempts().values(*latest).get() == latest

    obh.go_down()
    tab.pay().come_back()
    with pytest.raises(OutcomeUnknown):
        prepare(description="Coffee", success_url="/third/")
    assert attempts().values(*latest).get() == latest


@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize("paying", ["mellat", "saman"])
def test_another_bank_is_another_session_and_either_tab_can_pay(obh, paying, replace):
    obh.use_bank("mellat", "saman")
    tabs = {code: obh.open_tab(prepare(gateway=code, replace=replace)) for code in ("mellat", "saman")}
    assert [tab.books.code for tab in tabs.values()] == list(tabs)
    tabs.pop(paying).pay().come_back()
    tabs.popitem()[1].pay().come_back()
    assert (attempts().get().gateway, heard()) == (paying, ["completed 1"])
    assert (obh.banks[paying].kept(), obh.kept()) == (50_000, 50_000)


def test_a_checkout_calls_no_bank_and_the_payment_there_is_still_found(obh, clock):
    obh.use_bank("zarinpal", "mellat")
    attempt = obh.pay(prepare(gateway="zarinpal"), come_back=False)
    obh.calls.clear()
    clock.advance(seconds=5)
    assert (prepare(gateway="mellat", replace=True), obh.calls) == (attempt, [])

    visit(attempt)
    assert (fresh(attempt).outcome, obh.kept(), calls_of(obh, "open")) == ("paid", 50_000, 0)


def test_a_forged_claim_does_not_undo_the_customers_choice_of_bank(obh):
    obh.use_bank("mellat", "saman")
    left = obh.open_tab(prepare(gateway="mellat"))
    attempt = prepare(gateway="saman")
    browse(**vars(obh.banks["mellat"].forge(left.token)))
    assert obh.open_tab(attempt).books.code == "saman"


def test_an_unshown_session_of_a_bank_that_the_customer_has_left_is_not_shown(obh):
    obh.use_bank("mellat", "saman")
    start(gateway="mellat")
    assert obh.open_tab(prepare(gateway="saman")).books.code == "saman"


@pytest.mark.parametrize(("before", "after"), [([], ["mellat"]), (["mellat"], [])], ids=["to", "from"])
def test_no_attempt_is_resumed_across_a_move_to_or_from_the_banks(obh, before, after):
    obh.use_bank(*before)
    prepare()
    obh.use_bank(*after)
    paid = obh.pay(prepare())
    assert (paid.number, paid.provider, obh.kept()) == (2, (*after, "obh")[0], 50_000)


@commits
def test_a_checkout_that_changes_nothing_takes_no_lock(obh):
    obh.use_bank("mellat")
    obh.open_tab(prepare())
    with CaptureQueriesContext(connections[PAYMENTS_DB]) as queries:
        prepare()
    assert {query["sql"].split()[0] for query in queries} == {"SELECT"}
    assert not [query for query in queries if "FOR UPDATE" in query["sql"]]


def test_the_async_twin_prepares_and_refuses_alike(order):
    twin = async_to_sync(services.aprepare_payment)
    assert twin(order, amount=50_000, description="Tea") == prepare(order)
    with pytest.raises(InvalidPayment, match="amount"):
        twin(order, amount=0, description="Tea")


# A deadline.


@pytest.fixture
def in_ten_minutes(obh, clock):
    obh.use_bank("mellat")
    return clock() + timedelta(minutes=10)


def test_a_payment_before_the_deadline_is_taken(obh, clock, in_ten_minutes):
    attempt = prepare(expires_at=in_ten_minutes)
    clock.advance(minutes=9, seconds=50)
    assert obh.pay(attempt).outcome == "paid"


@pytest.mark.parametrize("banks", [[], ["mellat"]], ids=str)
def test_nobody_is_sent_to_pay_after_the_deadline(obh, clock, in_ten_minutes, banks):
    obh.use_bank(*banks)
    attempt = start(expires_at=in_ten_minutes)
    clock.advance(minutes=10)
    with pytest.raises(AssertionError, match="never reached") if banks else nullcontext():
        assert obh.server.url not in visit(attempt).get("Location", "")
        obh.open_tab(attempt)
    services.retry_pending()
    assert (fresh(attempt).status, heard()) == ("abandoned", ["abandoned 1"])


@pytest.mark.parametrize("bank", ["mellat", "zarinpal"])
@pytest.mark.parametrize("comes_back", [True, False])
def test_nothing_is_claimed_after_the_deadline(obh, clock, in_ten_minutes, bank, comes_back):
    obh.use_bank(bank)
    tab = obh.open_tab(prepare(expires_at=in_ten_minutes))
    clock.advance(minutes=10)
    tab.pay()
    if comes_back:
        tab.come_back()
    run_worker(clock, 1)
    assert (calls_of(obh, "verify"), obh.kept(), heard()) == (0, 0, ["abandoned 1"])


def test_a_claim_outlives_the_deadline(obh, clock, in_ten_minutes):
    [attempt] = unverified(obh, "1", expires_at=in_ten_minutes)
    clock.advance(minutes=11)
    services.retry_pending()
    assert (fresh(attempt).outcome, obh.kept(), heard()) == ("paid", 50_000, ["completed 1"])


def test_the_worker_abandons_an_attempt_as_soon_as_its_deadline_comes(obh, clock, in_ten_minutes):
    attempt = start()
    prepare(expires_at=clock() + timedelta(seconds=10))
    clock.advance(seconds=11)
    services.retry_pending()
    assert fresh(attempt).status == "abandoned"


def test_a_deadline_never_lengthens_the_window(obh, clock, in_ten_minutes):
    attempt = start(expires_at=in_ten_minutes + timedelta(days=1))
    clock.advance(minutes=16)
    with pytest.raises(AssertionError, match="never reached"):
        obh.open_tab(attempt)
    run_worker(clock, 15, step=15)
    assert fresh(attempt).status == "abandoned"


def test_a_deadline_that_is_past_or_no_datetime_is_invalid(clock, settings):
    naive = [datetime(2100, 1, 1)] if settings.USE_TZ else []
    for value in (clock(), "2100-01-01", datetime(2100, 1, 1).date(), 600, *naive):
        with pytest.raises(InvalidPayment, match="expires_at") as caught:
            prepare(expires_at=value)
        assert (caught.value.details[0]["field"], attempts().count()) == ("expires_at", 0)


def test_an_aware_deadline_means_its_moment_in_any_zone(obh, clock, in_ten_minutes):
    aware = in_ten_minutes if timezone.is_aware(in_ten_minutes) else timezone.make_aware(in_ten_minutes)
    assert fresh(prepare(expires_at=aware.astimezone(UTC))).expires_at == in_ten_minutes


def test_a_past_deadline_does_not_hide_that_an_order_is_paid_held_or_being_paid(obh, clock, in_ten_minutes):
    obh.pay(prepare("paid"))
    unverified(obh, "being-paid")
    obh.use_bank()
    late(obh, "held")
    obh.use_bank("mellat")
    for order, error in {
        "paid": OrderAlreadyPaid,
        "held": PaymentConflict,
        "being-paid": OutcomeUnknown,
    }.items():
        with pytest.raises(error):
            prepare(order, expires_at=clock())
