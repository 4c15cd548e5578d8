"""Races for bank payments and refunds, in threads with their own connections. CI runs them on every database."""

from functools import partial
from threading import Barrier, Event

import pytest
from django.db import connection, transaction

from obh_django import services
from obh_django.exceptions import CheckoutError, NeedsReview, ReconciliationError, RefusePayment
from obh_django.models import BankSession, HistoryEntry, Refund
from obh_django.signals import before_capture, payment_completed, payment_failed
from obh_django.testing.banks import built_in
from obh_django.testing.tabs import browse
from tests import helpers
from tests.helpers import attempts, commits, fresh, heard, raising, receiving
from tests.orders.models import Order

pytestmark = [commits, pytest.mark.slow, pytest.mark.databases]
BANKS = [bank.code for bank in built_in()]
ROUNDS = range(3)
MOBILE = "09123456789"


def race(*actions):
    """A rival may be refused, but nothing else may go wrong, as a deadlock would in a worker or a delivery."""
    results = helpers.race(*actions)
    for result in results:
        if isinstance(result, Exception) and not isinstance(result, CheckoutError):
            raise result
        assert (getattr(result, "errors", 0), getattr(result, "failed_deliveries", 0)) == (0, 0)
    assert not HistoryEntry.current().exclude(last_error="").exists()
    return results


def start(order, bank="mellat", **details):
    return helpers.start(order, gateway=bank, customer_mobile=MOBILE, **details)


def count(obh, kind):
    return sum(call.kind == kind for call in obh.calls)


@pytest.fixture(autouse=True)
def _banks(obh):
    obh.use_bank(*BANKS)


@pytest.mark.parametrize("bank", BANKS)
def test_two_tabs_a_worker_and_a_replacing_checkout_charge_once(obh, bank):
    for order in range(2):
        attempt = start(order, bank)
        tabs = [obh.open_tab(attempt), obh.open_tab(attempt)]
        rivals = [tab.pay().come_back for tab in tabs] + [tabs[0].come_back]
        rivals.append(partial(services.retry_pending, order=order))
        if order:  # Without it, the order must be paid.
            rivals.append(partial(start, order, bank, amount=60_000, replace=True))
        race(*rivals)
        assert obh.retry_pending(order).errors == 0

        statuses = [each.status for each in attempts().for_order(order)]
        assert (statuses, obh.kept(order)) in [(["completed"], 50_000), (["abandoned", "pending"], 0)]
        verified = {call.target for call in obh.calls if call.kind == "verify"} & {tab.token for tab in tabs}
        assert len(verified) == (statuses == ["completed"])
    assert heard().count("completed 1") == attempts().filter(pays_order=True).count()
    assert not attempts().needing_review().exists()


def test_two_tabs_at_a_gateway_that_keeps_all_money_pay_once_and_staff_get_the_rest(obh, settings):
    settings.OBH_ZIBAL_LAZY = False
    for order in ROUNDS:
        attempt = start(order, "zibal")
        tabs = [obh.open_tab(attempt), obh.open_tab(attempt)]
        race(*[tab.pay().come_back for tab in tabs] * 2, partial(services.retry_pending, order=order))
        assert obh.retry_pending(order).errors == 0
        assert (fresh(attempt).outcome, list(fresh(attempt).review_reasons)) == ("paid", ["stray"])
        assert [obh.banks["zibal"].payments[tab.token].state for tab in tabs] == ["kept", "kept"]
    assert heard().count("completed 1") == len(ROUNDS)


@pytest.mark.parametrize("bank", ["mellat", "zarinpal"])
def test_a_cancel_or_a_change_of_bank_that_races_a_payment_never_voids_it(obh, bank):
    for order in range(4):
        attempt = start(order, bank)
        tabs = [obh.open_tab(attempt), obh.open_tab(attempt)]
        race(
            tabs.pop(order % 2).cancel().come_back,
            tabs[0].pay().come_back,
            partial(start, order, "sadad", replace=True),
            partial(browse, "GET", attempt.get_absolute_url()),
            partial(services.retry_pending, order=order),
        )
        assert obh.retry_pending(order).errors == 0
        assert ([each.outcome for each in attempts().for_order(order)], obh.kept(order)) == (["paid"], 50_000)
    assert heard() == ["completed 1"] * 4


def test_threaded_passes_callbacks_and_refunds_never_deadlock(obh, clock):
    for number in ROUNDS:
        orders = [f"{number}-{bank}" for bank in ("zarinpal", "pasargad", "zibal", "irankish")]
        tabs = [obh.open_tab(start(order, order.partition("-")[2])).pay() for order in orders]
        clock.advance(minutes=1)
        passes = [partial(services.retry_pending, workers=2)] * 2
        race(*passes, *[tab.come_back for tab in tabs])
        clock.advance(minutes=1)
        paid = [attempts().for_order(order).get() for order in orders]
        race(*passes, *[partial(services.mark_refunded, attempt) for attempt in paid])
        assert [fresh(attempt).refunded_amount for attempt in paid] == [50_000] * len(orders)
    assert obh.kept() == 50_000 * 4 * len(ROUNDS)


def test_refunds_that_become_whole_as_their_payment_is_delivered_never_deadlock(obh):
    for order in range(6):
        tab = obh.open_tab(attempt := start(order)).pay()
        with receiving(payment_completed, raising(KeyError())):
            tab.come_back()
        HistoryEntry.current().update(last_error="")
        halves = [partial(services.mark_refunded, attempt, amount=25_000)] * 2
        race(*halves, partial(services.retry_pending, order=order))
        assert obh.retry_pending(order).errors == 0
        assert (fresh(attempt).outcome, fresh(attempt).refunded_amount) == ("unpaid", 50_000)


def test_a_refusal_that_races_a_verify_never_cancels_money_that_was_kept(obh):
    is_claimed, both_are_asked = Event(), Barrier(2, timeout=20)

    def refuse_to_one_of_two(**kwargs):
        is_claimed.set()
        if both_are_asked.wait():
            raise RefusePayment("The order changed.")

    def sync(attempt):
        assert is_claimed.wait(20)
        services.sync_payment(attempt)

    for order in range(6):
        is_claimed.clear()
        tab = obh.open_tab(attempt := start(order)).pay()
        with receiving(before_capture, refuse_to_one_of_two):
            race(tab.come_back, partial(sync, attempt))
        assert (fresh(attempt).status, obh.kept(order)) in [("completed", 50_000), ("cancelled", 0)]
    assert not attempts().needing_review().exists()


def test_simultaneous_pay_pages_never_share_a_session(obh):
    for order in ROUNDS:
        attempt = helpers.prepare(order, gateway="sadad")
        pages = race(*[partial(browse, "GET", attempt.get_absolute_url())] * 5)
        shown = BankSession.current().filter(attempt=attempt).exclude(shown_at=None)
        sent_to = [session.token for session in shown for page in pages if leads_to(page, session.token)]
        assert 1 <= len(sent_to) == len(set(sent_to)) == shown.count()
        assert obh.pay(attempt).outcome == "paid"


def leads_to(page, token):
    return token in page.get("Location", "") + page.content.decode()


def test_simultaneous_refunds_under_one_key_are_one(obh):
    for order in ROUNDS:
        attempt = obh.pay(start(order))
        results = race(*[partial(services.refund_payment, attempt, amount=30_000, key="item")] * 4)
        assert (results, obh.kept(order), fresh(attempt).refunded_amount) == ([attempt] * 4, 20_000, 30_000)
    assert count(obh, "refund") == Refund.current().count() == len(ROUNDS)


def test_simultaneous_refunds_under_different_keys_never_exceed_the_payment(obh):
    for order in ROUNDS:
        attempt = obh.pay(start(order))
        results = race(*[partial(services.refund_payment, attempt, amount=20_000, key=key) for key in "abcd"])
        assert sum(isinstance(result, ReconciliationError) for result in results) == 2
        assert (obh.kept(order), fresh(attempt).refunded_amount) == (10_000, 40_000)
    assert count(obh, "refund") == Refund.current().count() == 2 * len(ROUNDS)


def test_accepting_and_refunding_at_once_make_one_decision(obh):
    for order in ROUNDS:
        with receiving(payment_completed, raising(NeedsReview("Sold out."))):
            attempt = obh.pay(start(order))
        before, decisions = heard().count("completed 1"), (services.accept_payment, services.refund_payment)
        results = race(*[partial(decide, attempt, version=attempt.version) for decide in decisions])
        assert sum(isinstance(result, ReconciliationError) for result in results) == 1
        shipped = heard().count("completed 1") - before
        assert (fresh(attempt).outcome, shipped, obh.kept(order)) in [("paid", 1, 50_000), ("unpaid", 0, 0)]


def test_simultaneous_failures_put_a_bank_down_and_simultaneous_answers_bring_it_back(obh, settings, clock):
    settings.OBH_MAX_TRIES = 1
    for number in ROUNDS:
        unsent = [helpers.prepare(f"{number}-{each}", gateway="sadad") for each in range(3)]
        syncs = [partial(services.sync_payment, attempt) for attempt in unsent]
        obh.go_down("sadad")
        race(*syncs)
        assert state_of("sadad") == "down"

        obh.banks["sadad"].faults.clear()
        clock.advance(seconds=31)
        race(*syncs)  # One of them is let through.
        assert state_of("sadad") == "up"

        others = [helpers.prepare(f"{number}-other-{each}", gateway="sadad") for each in range(4)]
        syncs += [partial(services.sync_payment, attempt) for attempt in others]
        obh.inject("outage", times=2, provider="sadad")
        race(*syncs)  # Some count a failure while others clear the count.
        assert {attempt.status for attempt in race(*syncs)} == {"pending"}
        assert state_of("sadad") == "up"


def test_simultaneous_silent_verifies_each_count(obh, settings):
    settings.OBH_MAX_TRIES = 1
    for number in ROUNDS:
        tabs = [obh.open_tab(start(f"{number}-{each}")).pay() for each in range(3)]
        obh.inject("outage", times=3, on="verify")
        race(*[tab.come_back for tab in tabs])
        assert state_of("mellat") == "cannot_verify"
        race(*[partial(services.sync_payment, attempt) for attempt in attempts().open()])
        assert (state_of("mellat"), obh.kept()) == ("up", 150_000 * (number + 1))


def state_of(bank):
    return next(each.state for each in services.health().providers if each.code == bank)


@pytest.mark.parametrize("provider", ["obh", "sadad", "zarinpal"])
@pytest.mark.parametrize("waits_for_the_receiver", [True, False])
def test_a_checkout_that_locked_its_order_does_not_deadlock_with_a_cancel(
    obh, provider, waits_for_the_receiver
):
    if waits_for_the_receiver and not connection.features.has_select_for_update:
        pytest.skip("SQLite has one lock for everything.")
    obh.use_bank(*{provider} - {"obh"})
    for _ in ROUNDS:
        order = Order.objects.create()
        attempt = obh.fail(helpers.start(order), come_back=False)
        attempt.write(polled_at=None)
        new = pay_again_as_a_cancel_lands(obh, order, attempt, waits_for_the_receiver)
        if waits_for_the_receiver or not isinstance(new, CheckoutError):
            assert (new.number, new.amount) == (2, 60_000)
        assert fresh(attempt).outcome == "unpaid"
    assert len(heard()) == len(ROUNDS)


def pay_again_as_a_cancel_lands(obh, order, attempt, waits_for_the_receiver):
    order_is_locked, receiver_has_begun = Event(), Event()

    def lock_the_order():
        Order.objects.filter(pk=order.pk).update(total=60_000)  # Unlike select_for_update(), SQLite heeds it.

    def pay_again():
        with transaction.atomic():
            lock_the_order()
            order_is_locked.set()
            assert not waits_for_the_receiver or receiver_has_begun.wait(20)
            return helpers.prepare(order, amount=60_000, replace=True)

    def cancel():
        assert order_is_locked.wait(20)
        assert obh.send_webhook(attempt).status_code < 400

    def free_the_stock(**kwargs):
        receiver_has_begun.set()
        lock_the_order()

    with receiving(payment_failed, free_the_stock):
        return race(pay_again, cancel)[0]
