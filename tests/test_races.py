"""Threads with their own connections. CI runs these on PostgreSQL and MariaDB too."""

import random
from functools import partial

import pytest
from django.db import transaction
from django.test import Client

from obh_django import services
from obh_django.exceptions import CheckoutError, ReconciliationError
from obh_django.models import HistoryEntry
from obh_django.services.delivery import deliver, undelivered
from obh_django.signals import payment_completed
from tests.helpers import (
    attempts,
    commits,
    fresh,
    heard,
    history,
    late,
    prepare,
    race,
    raising,
    receiving,
    start,
)
from tests.orders.models import Order, TextOrder

pytestmark = commits
ROUNDS = range(5)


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


@pytest.mark.parametrize("rival", ["deliver", "accept", "refund"])
def test_a_stuck_signal_is_delivered_at_most_once_whoever_races_it(obh, rival):
    for order in ROUNDS:
        with receiving(payment_completed, raising(KeyError())):
            attempt = services.sync_payment(obh.pay(start(order), come_back=False))
            for _ in range(4):
                obh.retry_pending(order)
        before = heard().count("completed 1")
        entries = undelivered().filter(attempt=attempt).select_related("attempt")
        actions = {
            "deliver": partial(deliver, list(entries.all())),
            "accept": partial(services.accept_payment, attempt),
            "refund": partial(services.mark_refunded, attempt),
        }
        results = race(actions[rival], partial(deliver, list(entries.all())))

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


def test_no_mixture_of_rivals_deadlocks(obh):
    chance = random.Random(1)
    for order in range(20):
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
