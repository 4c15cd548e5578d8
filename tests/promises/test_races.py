"""Threads with their own connections. CI runs these on PostgreSQL and MariaDB too."""

import random
from contextlib import suppress
from functools import partial
from threading import Event, Thread

import pytest
from django.db import DatabaseError, connection, transaction
from django.db.models.signals import post_save
from django.test import Client

from obh_django import services
from obh_django.exceptions import CheckoutError, NeedsReview, ReconciliationError
from obh_django.models import HistoryEntry, Refund
from obh_django.providers.obh import Hosted
from obh_django.services import staff
from obh_django.signals import payment_completed, payment_needs_review
from tests.helpers import (
    attempts,
    commits,
    fresh,
    heard,
    history,
    late,
    meanwhile,
    prepare,
    race,
    raising,
    receiving,
    start,
)
from tests.orders.models import Order, TextOrder

pytestmark = [commits, pytest.mark.slow, pytest.mark.databases]
ROUNDS = range(3)


def test_simultaneous_checkouts_share_one_attempt(obh):
    for order in ROUNDS:
        results = race(*[partial(start, order)] * 6)
        assert {attempt.checkout_url for attempt in results} == {
            attempts().for_order(order).get().checkout_url
        }
    assert len(obh.payments) == len(ROUNDS)


def test_simultaneous_checkouts_inside_transactions_share_one_attempt(obh):
    def in_a_request(order):
        with transaction.atomic(using=attempts().db):
            attempts().filter(pk=0).update(version=0)  # On SQLite, what transaction_mode=IMMEDIATE does.
            return prepare(order)

    for order in ROUNDS:
        assert set(race(*[partial(in_a_request, order)] * 4)) == {attempts().for_order(order).get()}


def test_simultaneous_replacements_leave_one_open_attempt(obh):
    for order in ROUNDS:
        start(order)
        results = race(*[partial(start, order, amount=60_000 + extra, replace=True) for extra in range(4)])
        assert [
            each for each in results if isinstance(each, Exception) and not isinstance(each, CheckoutError)
        ] == []
        statuses = [attempt.status for attempt in attempts().for_order(order)]
        assert statuses[:-1] == ["abandoned"] * (len(statuses) - 1)
        assert statuses[-1] == "pending"


def test_two_models_racing_for_one_id_do_not_share_it(obh):
    results = race(
        partial(prepare, Order.objects.create(pk=1)), partial(prepare, TextOrder.objects.create(pk="1"))
    )
    assert sorted(type(result).__name__ for result in results) == ["InvalidPayment", "PaymentAttempt"]


def test_return_webhook_and_worker_fulfil_once_and_the_customer_sees_success(obh):
    for order in ROUNDS:
        attempt = obh.pay(start(order, success_url="/thanks/"), come_back=False)
        come_back = partial(Client().get, f"/obh/return/?obh_reference={attempt.reference}")
        page, webhook, tally, synced = race(
            come_back,
            partial(obh.send_webhook, attempt),
            partial(services.retry_pending, order=order),
            partial(services.sync_payment, attempt),
        )
        if page.status_code == 200:  # A rival was still delivering, so the page reloads.
            assert b'http-equiv="refresh"' in page.content
            page = come_back()
        assert (page.url, webhook.status_code, tally.exit_status, synced.outcome) == (
            "/thanks/",
            200,
            0,
            "paid",
        )
        assert [row.status for row in history(attempt)] == ["pending", "completed"]
    assert heard() == ["completed 1"] * len(ROUNDS)


def test_accepting_late_money_while_the_next_attempt_is_paid_pays_once(obh):
    for order in ROUNDS:
        first = services.close_attempt(start(order))
        second = obh.pay(start(order), come_back=False)
        accepted, synced = race(
            partial(services.accept_payment, obh.pay(first)), partial(services.sync_payment, second)
        )
        assert isinstance(accepted, ReconciliationError) == (synced.outcome == "paid")
        assert sorted(attempt.outcome for attempt in attempts().for_order(order)) == ["paid", "review"]
    assert sum(line.startswith("completed") for line in heard()) == len(ROUNDS)


def test_two_people_deciding_at_once_make_one_decision(obh):
    for order in ROUNDS:
        attempt = late(obh, order)
        decisions = (services.accept_payment, services.mark_refunded, services.accept_payment)
        results = race(*[partial(decide, attempt, version=attempt.version) for decide in decisions])
        assert sum(isinstance(result, ReconciliationError) for result in results) == 2
        assert fresh(attempt).version == attempt.version + 1


@pytest.mark.parametrize("rival", ["worker", "staff", "refund"])
def test_a_stuck_signal_is_delivered_at_most_once_whoever_races_it(obh, rival):
    for order in ROUNDS:
        with receiving(payment_completed, raising(KeyError())):
            attempt = services.sync_payment(obh.pay(start(order), come_back=False))
            for _ in range(4):
                obh.retry_pending(order)
        before = heard().count("completed 1")
        actions = {
            "worker": partial(services.retry_pending, order=order),
            "staff": partial(staff.deliver_now, attempt),
            "refund": partial(services.mark_refunded, attempt),
        }
        results = race(actions[rival], actions["worker"])

        assert [
            each for each in results if isinstance(each, Exception) and not isinstance(each, CheckoutError)
        ] == []
        delivered = (
            HistoryEntry.current()
            .filter(attempt=attempt, signal="payment_completed")
            .exclude(delivered_at=None)
        )
        assert heard().count("completed 1") - before == delivered.count()
        assert delivered.count() in ((0, 1) if rival == "refund" else (1,))
        assert not fresh(attempt).needs_review


def test_rival_workers_do_not_each_leave_a_signal_to_the_other(obh):
    with receiving(payment_completed, raising(KeyError())):
        for order in range(30):
            services.sync_payment(obh.pay(start(order), come_back=False))
    obh.advance(minutes=1)
    tallies = race(*[partial(services.retry_pending, workers=1)] * 3)
    assert (sum(each.delivered for each in tallies), heard()) == (30, ["completed 1"] * 30)


def test_no_mixture_of_rivals_deadlocks(obh):
    chance = random.Random(1)
    for order in range(12):
        first, second = services.close_attempt(start(order)), start(order)
        obh.pay(first, come_back=False)
        deeds = (
            services.sync_payment,
            services.close_attempt,
            services.accept_payment,
            services.mark_refunded,
        )
        rivals = [partial(deed, attempt) for deed in deeds for attempt in (first, second)]
        rivals += [
            partial(start, order, amount=70_000, replace=True),
            *[partial(services.retry_pending, order=order)] * 2,
        ]
        for result in race(*chance.sample(rivals, 7)):
            assert isinstance(result, CheckoutError) or not isinstance(result, Exception)
            assert (getattr(result, "errors", 0), getattr(result, "failed_deliveries", 0)) == (0, 0)


@pytest.mark.skipif(connection.vendor != "mysql", reason="Only InnoDB carries on after a deadlock.")
def test_a_receiver_that_catches_a_deadlock_fulfils_once(obh, order):
    attempt, stock = obh.pay(start(order), come_back=False), Order.objects.create()
    order_is_locked, stock_is_locked = Event(), Event()

    def lock_in_the_other_order():
        order_is_locked.wait(20)
        with transaction.atomic():
            Order.objects.bulk_create(Order() for _ in range(200))  # InnoDB ends the lighter transaction.
            Order.objects.select_for_update().get(pk=stock.pk)
            stock_is_locked.set()
            Order.objects.select_for_update().get(pk=order.pk)

    def fulfil(**kwargs):
        with suppress(DatabaseError):
            Order.objects.select_for_update().get(pk=order.pk)
            order_is_locked.set()
            stock_is_locked.wait(20)
            Order.objects.select_for_update().get(pk=stock.pk)
        row = Order.objects.select_for_update().get(pk=stock.pk)
        row.total -= 1
        row.save()

    with receiving(payment_completed, fulfil):
        race(partial(services.sync_payment, attempt), lock_in_the_other_order)
        assert history(attempt)[-1].last_error
        obh.retry_pending()
    assert (Order.objects.get(pk=stock.pk).total, heard()) == (stock.total - 1, ["completed 1"])


@pytest.mark.skipif(
    attempts().db == "default" or connection.vendor == "sqlite", reason="Needs a second alias."
)
@pytest.mark.parametrize("is_mended", [True, False])
def test_a_delivery_that_waited_for_a_commit_counts_the_failures_meanwhile(obh, order, is_mended):
    attempt = obh.pay(start(order), come_back=False)
    errors = [KeyError("stock")] * (5 if is_mended else 6)

    def fail(**kwargs):
        if errors:
            raise errors.pop()

    with receiving(payment_completed, fail), transaction.atomic():
        services.sync_payment(attempt)
        for _ in range(5):
            race(partial(services.retry_pending, order=order))
        assert fresh(attempt).needs_review
    assert (history(attempt)[1].tries, fresh(attempt).needs_review) == (6, not is_mended)


def test_a_refund_that_races_a_recovering_signal_leaves_no_review(obh, order):
    attempt, broken = obh.pay(start(order), come_back=False), raising(KeyError("stock"))
    with receiving(payment_completed, broken), receiving(payment_needs_review, broken):
        for _ in range(11):
            obh.retry_pending()
    worker = Thread(target=race, args=[partial(services.retry_pending, order=order)])

    def a_worker_delivers(sender, **kwargs):
        if sender is Refund:
            worker.start()
            worker.join(0.3)  # It finishes only if the refund has not locked it out.

    with receiving(post_save, a_worker_delivers):
        services.mark_refunded(attempt)
    worker.join()
    assert (HistoryEntry.current().exclude(deliver_at=None).count(), fresh(attempt).review_reasons) == (0, {})


def test_a_return_that_loses_the_race_does_not_thank_before_an_objection(obh):
    attempt = obh.pay(start(success_url="/thanks/"), come_back=False)

    def a_rival_records_and_has_yet_to_deliver():
        with receiving(payment_completed, raising(KeyError())):
            services.sync_payment(attempt)

    with meanwhile(Hosted, "read", a_rival_records_and_has_yet_to_deliver):
        page = Client().get(f"/obh/return/?obh_reference={attempt.reference}")
    assert page.get("Location") != "/thanks/"
    with receiving(payment_completed, raising(NeedsReview("Sold out."))):
        obh.retry_pending()
    assert fresh(attempt).outcome == "review"


def test_a_return_sees_an_objection_that_a_rival_delivered(obh, order):
    attempt, tallies = obh.pay(start(order, success_url="/thanks/"), come_back=False), []

    def a_rival_delivers_first(sender, instance, using, **kwargs):
        if sender is HistoryEntry and instance.signal == "payment_completed":
            transaction.on_commit(lambda: tallies.extend(race(partial(obh.retry_pending, order))), using)

    with (
        receiving(post_save, a_rival_delivers_first),
        receiving(payment_completed, raising(NeedsReview("Gone."))),
    ):
        page = Client().get(f"/obh/return/?obh_reference={attempt.reference}")
    assert tallies[0].delivered
    assert (fresh(attempt).outcome, page.get("Location")) == ("review", None)
