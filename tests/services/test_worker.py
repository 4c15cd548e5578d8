"""What a pass of the worker does, and when work is due."""

import sys
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress
from datetime import timedelta
from unittest import mock

import pytest
from django.db import connection, connections
from django.db.backends.signals import connection_created

from obh_django import services, signals
from obh_django.providers.obh import Hosted
from obh_django.providers.registry import BANKS
from obh_django.services import background, monitoring, retry_pending, worker
from obh_django.signals import payment_completed, provider_called
from tests.helpers import (
    PAYMENTS_DB,
    attempts,
    commits,
    conflict,
    fresh,
    heard,
    meanwhile,
    paid_tabs,
    prepare,
    race,
    raising,
    receiving,
    run_worker,
    start,
    unverified,
    visit,
    wait_until,
)
from tests.orders.models import Heard

pytestmark = pytest.mark.usefixtures("obh", "clock")


@pytest.mark.parametrize("fault", [None, "outage", "inactive"])
def test_an_old_started_attempt_is_tried_once_and_abandoned(obh, clock, fault):
    attempt = prepare()
    clock.advance(days=9)
    if fault:
        obh.inject(fault)
    retry_pending()
    assert (len(obh.calls), fresh(attempt).status, bool(fresh(attempt).reference)) == (
        1,
        "abandoned",
        not fault,
    )


def test_a_pending_attempt_is_abandoned_only_on_a_fresh_answer(obh, clock):
    attempt = start()
    clock.advance(days=1)
    obh.inject("outage")
    retry_pending()
    assert fresh(attempt).status == "pending"
    clock.advance(minutes=55)
    assert (retry_pending().abandoned, heard()) == (1, ["abandoned 1"])


@pytest.mark.parametrize(("minutes", "outcome"), [(1, "paid"), (31, "review")])
def test_the_worker_does_not_put_off_a_webhook_that_came_during_its_read(obh, clock, minutes, outcome):
    attempt = start()
    clock.advance(minutes=minutes)

    def pay_and_tell():
        obh.inject("outage", on="read")  # So the webhook can only leave word for the worker.
        obh.send_webhook(obh.pay(attempt, come_back=False))

    with meanwhile(Hosted, "read", pay_and_tell):
        retry_pending()
    retry_pending()
    assert (fresh(attempt).status, fresh(attempt).outcome) == ("completed", outcome)


def gaps_of_the_schedule(clock, attempt, count):
    """Run the worker whenever the attempt is due. Returns its age at each run, with the seconds until the next."""
    gaps = []
    while (due_at := fresh(attempt).check_at) and len(gaps) < count:
        gaps.append(
            ((clock.moment - attempt.created_at).total_seconds(), (due_at - clock.moment).total_seconds())
        )
        clock.moment = due_at
        retry_pending()
    return gaps


@pytest.mark.slow
def test_an_unpaid_attempt_is_due_every_fifty_seconds_and_then_at_a_tenth_of_its_age(clock):
    gaps = gaps_of_the_schedule(clock, attempt := start(), 200)
    assert {round(gap) for age, gap in gaps if age < 29 * 60} == {50}
    for age, gap in gaps[[age > 31 * 60 for age, _gap in gaps].index(True) :]:
        assert gap == pytest.approx(min(age / 10, 55 * 60), abs=1)
    assert (fresh(attempt).check_at, heard(), 23 < gaps[-1][0] / 3600 < 25) == (None, ["abandoned 1"], True)


def test_a_claim_is_left_to_its_maker_and_then_waits_a_tenth_of_its_age(obh, clock):
    obh.use_bank("mellat")
    [tab] = paid_tabs(obh, "1")
    obh.inject("unknown_status", times=None)
    with meanwhile(BANKS["mellat"], "verify", raising(SystemExit())), pytest.raises(SystemExit):
        tab.come_back()
    first, *later = gaps_of_the_schedule(clock, attempts().get(), 12)
    assert first[1] == pytest.approx(15, abs=1)
    assert [gap for _age, gap in later] == [pytest.approx(max(3, age / 10), abs=0.5) for age, _gap in later]


def test_conflicts_are_left_to_staff(obh, clock):
    conflict(obh)
    clock.advance(days=1)
    assert (retry_pending().needing_review, retry_pending(order="1").resent, len(obh.calls)) == (1, 0, 1)


def test_one_bad_row_blocks_no_other(due):
    bad = due(5)[0]
    with failing_history(bad):
        tally = retry_pending()
    assert (tally.errors, tally.exit_status, attempts().filter(status="pending").count()) == (1, 1, 4)


@contextmanager
def failing_history(attempt):
    """Any change to this attempt meets an error that the app does not expect."""

    def fail(execute, sql, params, many, context):
        if sql.startswith("INSERT") and "historyentry" in sql and params[0] == attempt.pk:
            raise ZeroDivisionError
        return execute(sql, params, many, context)

    with connections[PAYMENTS_DB].execute_wrapper(fail):
        yield


def test_an_unexpected_error_after_the_bank_kept_the_money_reaches_health_and_staff(obh, clock, caplog):
    obh.use_bank("mellat")
    [attempt] = unverified(obh, "1")

    def fail(execute, sql, params, many, context):
        if sql.startswith("UPDATE") and "taken" in params:
            raise ZeroDivisionError
        return execute(sql, params, many, context)

    with connections[PAYMENTS_DB].execute_wrapper(fail):
        run_worker(clock, 8, step=2)
        health = services.health()
        assert (obh.kept(), health.ok, health.backlog) == (50_000, False, 1)
        run_worker(clock, 30, step=10)
    assert (list(fresh(attempt).review_reasons), "ZeroDivisionError" in caplog.text) == (["unclear"], True)
    run_worker(clock, 10, step=10)
    assert (fresh(attempt).outcome, fresh(attempt).needs_review, services.health().ok) == (
        "paid",
        False,
        True,
    )


def test_retry_after_holds_back_all_calls_of_its_kind_and_hides_no_backlog(obh, due, clock):
    due(5)
    obh.inject("rate_limited")
    tally = retry_pending(workers=1)
    assert (len(obh.calls), tally.backlog, tally.exit_status) == (1, 5, 1)
    clock.advance(seconds=50)
    assert retry_pending().resent == 5


def test_a_dead_workers_row_is_free_within_three_minutes(due, clock):
    due(1)
    with meanwhile(Hosted, "create", raising(KeyboardInterrupt())), pytest.raises(KeyboardInterrupt):
        retry_pending()
    assert retry_pending().resent == 0
    clock.advance(minutes=3)
    assert retry_pending().resent == 1


def test_a_poll_can_revive_a_started_attempt(client):
    attempt = prepare()
    assert client.get(f"/obh/status/{attempt.public_id}/").json()["status"] == "pending"


def test_a_pass_finishes_all_that_its_limit_let_it_take(obh, due):
    due(4)
    obh.server.latency = 0.05
    tally = retry_pending(workers=2, limit=3)
    assert (tally.resent, tally.ended_early) == (3, True)


def test_failing_resends_do_not_delay_reads(obh, due, clock):
    due(8)
    obh.pay(start("paid"), come_back=False)
    clock.advance(minutes=1)
    obh.inject("outage", times=None, on="create")
    assert retry_pending().completed == 1


@pytest.mark.slow
def test_an_unanswered_watch_is_tried_ever_less_often_and_is_given_a_second_day(obh, clock):
    attempt, tries = services.close_attempt(start()), []
    obh.inject("unknown_status", times=None)
    while due_at := fresh(attempt).check_at:
        clock.moment = due_at
        assert retry_pending().unanswered == 1
        tries.append(due_at - attempt.created_at)
    assert timedelta(minutes=30) < tries[-1] - tries[-2] < timedelta(hours=1)
    assert timedelta(hours=48) < tries[-1] < timedelta(hours=49)


def test_polling_does_not_keep_an_unanswered_attempt_open_for_ever(obh, clock, client):
    attempt = prepare()
    obh.go_down()
    clock.advance(minutes=31)
    client.get(f"/obh/status/{attempt.public_id}/")
    retry_pending()
    assert fresh(attempt).status == "abandoned"


def test_a_read_that_a_proxy_keeps_refusing_does_not_starve_resends(obh, due):
    start("refused")
    due(3)
    obh.inject("inactive", times=None, on="read")
    assert [retry_pending(workers=1).resent for _ in range(2)] == [3, 0]


def test_a_page_that_reloads_does_not_keep_its_attempt_from_the_worker(obh, clock):
    attempt = prepare()
    obh.go_down()
    for _ in range(10):
        visit(attempt)
        clock.advance(seconds=5)
    obh.come_up()
    assert services.retry_pending().resent == 1


@commits
@pytest.mark.slow
def test_one_banks_hanging_claims_do_not_hold_back_anothers(obh, clock):
    obh.use_bank("sadad", "zarinpal")
    unverified(obh, "z", gateway="zarinpal")
    unverified(obh, "a", "b", "c", gateway="sadad")
    clock.advance(seconds=16)
    zarinpal_is_paid, verify = threading.Event(), BANKS["sadad"].verify
    with (
        mock.patch.object(
            BANKS["sadad"], "verify", lambda *args: zarinpal_is_paid.wait(20) and verify(*args)
        ),
        receiving(payment_completed, lambda **kwargs: zarinpal_is_paid.set()),
    ):
        assert retry_pending(workers=2).completed == 4


@commits
@pytest.mark.parametrize("workers", [1, 3])
def test_a_provider_has_as_many_threads_as_workers_and_one_worker_is_the_callers_thread(obh, due, workers):
    due(8)
    obh.server.latency, threads = 0.03, set()
    with receiving(signals.provider_called, lambda **kwargs: threads.add(threading.current_thread())):
        assert retry_pending(workers=workers).resent == 8
    assert (len(threads), threading.current_thread() in threads) == (workers, workers == 1)


def test_inside_a_test_case_all_runs_in_the_callers_thread(obh, due):
    due(3)
    threads = set()
    with receiving(signals.provider_called, lambda **kwargs: threads.add(threading.current_thread())):
        assert retry_pending(workers=8).resent == 3
    assert threads == {threading.current_thread()}


@commits
@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_receiver_that_exits_its_thread_stalls_no_pass(obh, clock):
    obh.use_bank("mellat")
    unverified(obh, "exits", "sound")

    def receiver(attempt, **kwargs):
        if attempt.order_id == "exits":
            sys.exit(1)

    with receiving(payment_completed, receiver):
        for _ in range(2):
            with suppress(SystemExit):
                run_worker(clock, 1)
    assert list(Heard.objects.values_list("order_id", flat=True)) == ["sound"]
    run_worker(clock, 5, step=5)
    assert heard() == ["completed 1"] * 2


def test_claims_go_first_and_then_the_newest(obh, clock):
    obh.use_bank("zarinpal")
    tabs = [obh.open_tab(start("older"))]
    unverified(obh, "claimed")
    tabs.append(obh.open_tab(start("newer")))
    clock.advance(minutes=1)
    obh.calls.clear()
    retry_pending(workers=1)
    at_the_bank = [call for call in obh.calls if call.provider == "zarinpal"]
    assert [call.kind for call in at_the_bank] == ["verify", "inquire", "inquire"]
    assert [call.target for call in at_the_bank[1:]] == [tabs[1].token, tabs[0].token]


def test_a_reloading_page_never_moves_the_workers_turn_later(obh, clock, client):
    obh.use_bank("zarinpal")
    obh.open_tab(attempt := start())
    due_at = fresh(attempt).check_at
    for _ in range(4):
        clock.advance(seconds=20)
        client.get(f"/obh/status/{attempt.public_id}/")
        visit(attempt)
        assert fresh(attempt).check_at <= due_at


@pytest.mark.slow
def test_a_clock_that_steps_back_gives_each_row_one_turn(obh, clock):
    for order in range(12):
        start(order)
    clock.advance(minutes=10)
    tally = services.retry_pending(
        progress=lambda tally: tally.read == 1 and clock.advance(minutes=-5), limit=200
    )
    assert tally.read == 12


def test_a_worker_without_the_shops_settings_logs_an_error_even_when_idle(settings, caplog):
    settings.OBH_SERVICE_KEY = ""
    assert services.retry_pending().exit_status == 2
    assert (caplog.records[-1].levelname, "OBH_SERVICE_KEY" in caplog.text) == ("ERROR", True)


@pytest.mark.slow
def test_a_long_backlog_is_taken_once_each_without_a_cursor(obh, clock):
    keys = [prepare(order).idempotency_key for order in range(520)]
    clock.advance(minutes=1)
    obh.calls.clear()
    with mock.patch("django.db.models.QuerySet.iterator", side_effect=AssertionError):
        retry_pending(progress=lambda tally: clock.advance(seconds=0.2))
    assert sorted(call.target for call in obh.calls) == sorted(keys)


@pytest.mark.slow
def test_watching_a_session_at_a_bank_that_is_down_holds_up_no_other_banks_inquiries(obh, clock, settings):
    obh.use_bank("zibal", "pasargad")
    settings.OBH_ZIBAL_LAZY = False
    obh.open_tab(moved := start("moved"))
    obh.go_down("zibal")
    clock.advance(seconds=30)
    obh.open_tab(moved).pay().come_back()
    assert (fresh(moved).provider, fresh(moved).outcome) == ("pasargad", "paid")
    for order in range(3):
        obh.pay(start(order))

    clock.advance(seconds=30)
    obh.open_tab(victim := start("victim", gateway="pasargad")).pay()  # The customer closes the tab.
    run_worker(clock, 2)
    assert (fresh(victim).outcome, obh.kept("victim")) == ("paid", 50_000)


def test_silence_at_the_newer_bank_does_not_cost_the_payment_at_the_older(obh, clock):
    obh.use_bank("zarinpal", "irankish")
    first = obh.open_tab(attempt := start())
    obh.inject("provider_error", provider="zarinpal")
    clock.advance(seconds=30)
    assert obh.open_tab(attempt).books.code == "irankish"
    obh.go_down("irankish")
    first.pay()
    run_worker(clock, 2)
    assert (fresh(attempt).outcome, obh.kept()) == ("paid", 50_000)


@commits
@pytest.mark.databases
@pytest.mark.slow
def test_a_thread_keeps_its_connection_and_sqlite_has_one_thread_for_signals(obh, clock):
    for order in range(6):
        obh.pay(start(order), come_back=False)
    clock.advance(minutes=1)
    connected, delivering, at_once = [], [], []

    def note_connection(connection, **kwargs):
        connected.append((threading.current_thread(), connection.alias))

    def count_rivals(**kwargs):
        delivering.append(True)
        time.sleep(0.05)
        at_once.append(len(delivering))
        delivering.pop()

    with receiving(connection_created, note_connection), receiving(payment_completed, count_rivals):
        assert retry_pending(workers=2).delivered == 6
    assert (len(connected) > 1, set(Counter(connected).values())) == (True, {1})
    assert max(at_once) == (1 if connection.vendor == "sqlite" else 2)


@pytest.mark.slow
@commits
def test_each_gateway_gets_a_thread_and_all_share_three_times_workers_more(obh, clock):
    codes = ["zarinpal", "sadad", "mellat", "saman", "zibal", "parsian", "sepehr", "pasargad"]
    obh.use_bank(*codes)
    for code in codes:
        unverified(obh, f"{code}-1", f"{code}-2", gateway=code)
    clock.advance(seconds=16)
    waiting, may_go_on = [], threading.Event()

    def hold(provider, **kwargs):
        waiting.append(provider)
        may_go_on.wait(60)

    def peak():
        try:
            wait_until(lambda: len(waiting) >= len(codes) + 3 * 2)
            time.sleep(0.5)
            return list(waiting)
        finally:
            may_go_on.set()

    with receiving(signals.provider_called, hold):
        tally, at_once = race(lambda: retry_pending(workers=2), peak)
    assert (len(at_once), set(at_once)) == (len(codes) + 3 * 2, set(codes))
    assert (tally.completed, heard()) == (16, ["completed 1"] * 16)


@commits
def test_a_single_pass_that_hangs_leaves_new_work_to_the_web_processes(obh, clock, monkeypatch):
    obh.use_bank("zarinpal")
    monkeypatch.setattr(worker, "PASS_SECONDS", 0.01)
    unverified(obh, "1")
    clock.advance(seconds=20)
    is_hanging, release = threading.Event(), threading.Event()

    def hang(**kwargs):
        is_hanging.set()
        release.wait(60)

    def serve():
        assert is_hanging.wait(60)
        try:
            prepare("2")
            clock.advance(minutes=1)
            time.sleep(0.1)
            return background._take_turn(None)
        finally:
            release.set()

    with receiving(provider_called, hang):
        _tally, is_our_turn = race(services.retry_pending, serve)
    assert is_our_turn is True


@commits
@pytest.mark.databases
def test_of_web_processes_that_find_a_backlog_together_one_takes_it(obh, clock, monkeypatch):
    retry_pending()
    prepare("1")
    clock.advance(minutes=10)
    last_pass, together = monitoring.last_pass, threading.Barrier(4)

    def read_together():
        heartbeat = last_pass()
        together.wait(60)
        return heartbeat

    monkeypatch.setattr(monitoring, "last_pass", read_together)
    assert sorted(race(*[lambda: background._take_turn(None)] * 4)) == [False, False, False, True]
