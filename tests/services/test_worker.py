"""What a pass of the worker does, and when work is due."""

import threading
from datetime import timedelta
from itertools import pairwise
from unittest import mock

import pytest
from django.utils import timezone

from obh_django import services
from obh_django.exceptions import (
    OutcomeUnknown,
)
from obh_django.providers.obh import Finance
from obh_django.providers.registry import BANKS
from obh_django.services import hosted, retry_pending
from obh_django.services.pacing import check_by
from obh_django.services.worker import backlog, passes
from obh_django.signals import payment_completed
from tests.helpers import (
    attempts,
    conflict,
    fresh,
    heard,
    prepare,
    raising,
    receiving,
    run_worker,
    start,
    visit,
)

pytestmark = pytest.mark.usefixtures("obh", "clock")


@pytest.mark.parametrize(
    ("fault", "status"), [(None, "pending"), ("outage", "abandoned"), ("inactive", "started")]
)
def test_an_old_started_attempt_is_tried_before_it_is_abandoned(obh, clock, fault, status):
    attempt = prepare()
    clock.advance(days=9)
    if fault:
        obh.inject(fault)
    retry_pending()
    assert (len(obh.calls), fresh(attempt).status) == (1, status)


def test_a_pending_attempt_is_abandoned_only_on_a_fresh_answer(obh, clock):
    attempt = start()
    clock.advance(days=1)
    obh.inject("outage")
    retry_pending()
    assert fresh(attempt).status == "pending"
    clock.advance(minutes=1)
    assert (retry_pending().abandoned, heard()) == (1, ["abandoned 1"])


def test_a_webhook_during_the_last_read_prevents_abandoning(obh, clock, monkeypatch):
    attempt = start()
    clock.advance(days=1)
    record = hosted.record_payment

    def webhook_then_record(*args):
        obh.pay(attempt, come_back=False)
        check_by(attempt, timezone.now())
        record(*args)

    with monkeypatch.context() as patch:
        patch.setattr(hosted, "record_payment", webhook_then_record)
        retry_pending()
    retry_pending()
    assert heard() == ["completed 1"]


@pytest.mark.slow
def test_an_attempt_that_nobody_pays_costs_under_forty_reads(clock):
    attempt = start()
    reads = []
    while due_at := fresh(attempt).check_at:
        clock.moment = due_at
        assert retry_pending().read == 1
        reads.append(due_at - attempt.created_at)
    gaps = [later - earlier for earlier, later in pairwise(reads)]
    assert reads[0] < timedelta(minutes=1)
    assert max(gaps[:14]) < timedelta(minutes=1)
    assert max(gaps) < timedelta(hours=6)
    assert timedelta(hours=24) < reads[-1] < timedelta(hours=25)
    assert (len(reads), heard()) == (33, ["abandoned 1"])


def test_conflicts_are_left_to_staff(obh, clock):
    conflict(obh)
    clock.advance(days=1)
    assert (retry_pending().needing_review, retry_pending(order="1").resent, len(obh.calls)) == (1, 0, 1)


def test_one_bad_row_blocks_no_other(due, monkeypatch):
    bad = due(5)[0]
    record = hosted.record_payment
    monkeypatch.setattr(
        hosted, "record_payment", lambda attempt, *rest: 1 / 0 if attempt == bad else record(attempt, *rest)
    )
    tally = retry_pending()
    assert (tally.errors, tally.exit_status, attempts().filter(status="pending").count()) == (1, 1, 4)


def test_retry_after_holds_back_later_passes_too(obh, due, clock):
    due(5)
    obh.inject("rate_limited")
    retry_pending(workers=1)
    retry_pending()
    assert len(obh.calls) == 1
    clock.advance(seconds=1)
    assert retry_pending().resent == 4


def test_a_dead_workers_rows_are_free_within_three_minutes(due, clock, monkeypatch):
    due(3)
    with monkeypatch.context() as patch:
        patch.setattr(hosted, "record_payment", lambda *args: raising(KeyboardInterrupt())())
        with pytest.raises(KeyboardInterrupt):
            retry_pending()
    assert retry_pending().resent == 0
    clock.advance(minutes=3)
    assert retry_pending().resent == 3


def test_a_poll_can_revive_a_started_attempt(client):
    attempt = prepare()
    assert client.get(f"/obh/status/{attempt.public_id}/").json()["status"] == "pending"


def test_a_pass_finishes_all_that_its_limit_let_it_take(obh, due):
    due(4)
    obh.server.latency = 0.05
    tally = retry_pending(workers=2, limit=3)
    assert (tally.resent, tally.ended_early) == (3, True)


def test_failing_resends_do_not_delay_reads(obh, due, clock):
    due(60)
    obh.pay(start("paid"), come_back=False)
    clock.advance(minutes=1)
    obh.inject("outage", times=None, on="create")
    assert retry_pending().completed == 1


@pytest.mark.slow
def test_an_unanswered_watch_is_tried_ever_less_often_and_ends_after_its_day(obh, clock):
    attempt, tries = services.close_attempt(start()), []
    obh.inject("unknown_status", times=None)
    while due_at := fresh(attempt).check_at:
        clock.moment = due_at
        assert retry_pending().unanswered == 1
        tries.append(due_at - attempt.created_at)
    assert timedelta(minutes=30) < tries[-1] - tries[-2] < timedelta(hours=1)
    assert timedelta(hours=24) < tries[-1] < timedelta(hours=25)


def test_polling_does_not_keep_an_unanswered_attempt_open_for_ever(obh, clock, client):
    attempt = prepare()
    obh.go_down()
    clock.advance(minutes=31)
    client.get(f"/obh/status/{attempt.public_id}/")
    assert retry_pending().abandoned == 1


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


def test_one_banks_hanging_claims_do_not_hold_back_anothers(obh, clock, monkeypatch):
    obh.use_bank("sadad", "zarinpal")
    tabs = [
        obh.open_tab(start(order, gateway=bank)).pay()
        for order, bank in enumerate(["sadad"] * 3 + ["zarinpal"])
    ]
    obh.inject("unknown_status", times=None)
    for tab in tabs:
        tab.come_back()
    obh.come_up()
    clock.advance(seconds=5)

    zarinpal_is_paid, verify = threading.Event(), BANKS["sadad"].verify
    monkeypatch.setattr(BANKS["sadad"], "verify", lambda *args: zarinpal_is_paid.wait(20) and verify(*args))
    tally = services.retry_pending(
        workers=1, progress=lambda tally: tally.completed and zarinpal_is_paid.set()
    )
    assert tally.completed == 4


def test_money_that_is_paid_during_a_long_pass_does_not_wait_for_its_end(obh, clock, monkeypatch):
    for order in range(12):
        start(order)
    clock.advance(minutes=16)
    just_paid = obh.pay(start("just-paid"), come_back=False)
    obh.calls.clear()
    monkeypatch.setattr(passes, "TOP_UP_SECONDS", 0)
    services.retry_pending(workers=1, progress=lambda tally: tally.read == 1 and clock.advance(minutes=1))
    assert [call.target for call in obh.calls].index(just_paid.reference) < 6


def test_a_clock_that_steps_back_gives_each_row_one_turn(obh, clock):
    for order in range(60):
        start(order)
    clock.advance(minutes=10)
    tally = services.retry_pending(
        progress=lambda tally: tally.read == 1 and clock.advance(minutes=-5), limit=200
    )
    assert tally.read == 60


def test_retry_after_rewrites_no_other_row_and_hides_no_backlog(obh, clock):
    for order in range(5):
        start(order)
    clock.advance(hours=3)
    before = dict(attempts().values_list("pk", "check_at"))
    obh.inject("rate_limited")
    ages = [services.retry_pending(workers=1).oldest_age for _ in range(2)]
    assert len(set(attempts().values_list("pk", "check_at")) - set(before.items())) == 1
    assert min(ages) > 10_000


def test_a_worker_without_the_shops_settings_logs_an_error_even_when_idle(settings, caplog):
    settings.OBH_SERVICE_KEY = ""
    assert services.retry_pending().exit_status == 2
    assert (caplog.records[-1].levelname, "OBH_SERVICE_KEY" in caplog.text) == ("ERROR", True)


@pytest.fixture
def slow_reports(obh, clock, monkeypatch):
    """A pass with one worker needs ten minutes for them."""
    obh.use_bank("mellat", "zarinpal")
    for number in range(20):
        obh.pay(start(f"old-{number}"))
    report = Finance.report

    def slowly(*args):
        clock.advance(seconds=30)
        return report(*args)

    monkeypatch.setattr(Finance, "report", slowly)
    monkeypatch.setattr(passes, "TOP_UP_SECONDS", 0.001)


def test_a_long_pass_delivers_a_signal_that_falls_due_meanwhile(obh, slow_reports):
    with receiving(payment_completed, raising(KeyError())):
        obh.open_tab(start()).pay().come_back()
    assert services.retry_pending(workers=1).delivered == 1


def test_a_long_pass_goes_back_to_a_bank_that_has_come_back(obh, clock, slow_reports):
    obh.open_tab(attempt := start(gateway="zarinpal")).pay()
    obh.inject("lost_request", times=4, provider="zarinpal")  # Three tries, and the pass's first probe.
    with pytest.raises(OutcomeUnknown):
        services.sync_payment(attempt)
    clock.advance(minutes=1)
    services.retry_pending(workers=1)
    assert (fresh(attempt).status, obh.kept("1")) == ("completed", 50_000)


def test_a_backlog_of_several_pages_is_read_once_each_without_a_cursor(obh, clock, monkeypatch):
    references = {start(order).reference for order in range(5)}
    attempts().update(check_at=clock())
    monkeypatch.setattr(backlog, "PAGE_SIZE", 2)
    obh.calls.clear()
    with mock.patch("django.db.models.QuerySet.iterator", side_effect=AssertionError):
        services.retry_pending()
    assert sorted(call.target for call in obh.calls) == sorted(references)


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
