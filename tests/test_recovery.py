import io
import json
from datetime import timedelta
from itertools import pairwise
from threading import Event

import pytest
from django.core.management import CommandError, call_command
from django.db import OperationalError
from django.utils import timezone

from obh_django import services
from obh_django.management.commands import retry_pending as command
from obh_django.services import hosted, retry_pending
from obh_django.services.pacing import check_by
from obh_django.signals import payment_completed
from tests.helpers import attempts, commits, conflict, fresh, heard, prepare, raising, receiving, start

pytestmark = pytest.mark.usefixtures("obh", "clock")


def run(*arguments, name="retry-pending", out=None):
    out = out or io.StringIO()
    try:
        call_command(name, *arguments, stdout=out)
    except CommandError as error:
        return error.returncode, out.getvalue() + str(error)
    return 0, out.getvalue()


@pytest.fixture
def due(clock):
    def make(count):
        made = [prepare(number) for number in range(count)]
        clock.advance(minutes=1)
        return made

    return make


def test_a_started_attempt_is_due_within_a_minute_but_not_while_it_may_be_sent(obh, clock, client):
    attempt = prepare()
    clock.advance(seconds=25)
    assert retry_pending().resent == 0
    obh.go_down()
    client.get(attempt.get_absolute_url())
    obh.come_up()
    clock.advance(seconds=25)
    assert retry_pending().resent == 0
    clock.advance(seconds=35)
    assert (retry_pending().resent, fresh(attempt).status) == (1, "pending")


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


@pytest.mark.parametrize("trouble", ["outage", "no key"])
def test_signals_are_delivered_while_obh_cannot_be_asked(obh, due, settings, trouble):
    with receiving(payment_completed, raising(KeyError())):
        services.sync_payment(obh.pay(start("paid"), come_back=False))
    due(1)
    obh.go_down()
    if trouble == "no key":
        settings.OBH_SERVICE_KEY = ""
    assert (run()[0], heard()) == (1 if trouble == "outage" else 2, ["completed 1"])


def test_one_bad_row_blocks_no_other(due, monkeypatch):
    bad = due(5)[0]
    record = hosted.record_payment
    monkeypatch.setattr(
        hosted, "record_payment", lambda attempt, *rest: 1 / 0 if attempt == bad else record(attempt, *rest)
    )
    tally = retry_pending()
    assert (tally.errors, tally.exit_status, attempts().filter(status="pending").count()) == (1, 1, 4)


def test_an_outage_ends_the_pass_early_and_loses_nothing(obh, due, clock):
    due(80)
    obh.go_down()
    tally = retry_pending()
    assert 16 <= len(obh.calls) < 36
    assert (tally.exit_status, tally.backlog, tally.oldest_age > 15) == (1, 80, True)
    obh.come_up()
    clock.advance(minutes=1)
    tally = retry_pending()
    assert (tally.resent, tally.backlog, tally.oldest_age, tally.exit_status) == (80, 0, None, 0)


def test_retry_after_holds_back_later_passes_too(obh, due, clock):
    due(5)
    obh.inject("rate_limited")
    retry_pending(workers=1)
    retry_pending()
    assert len(obh.calls) == 1
    clock.advance(seconds=1)
    assert retry_pending().resent == 4


def test_a_refusal_stops_the_calls_and_says_what_to_mend(obh, due):
    due(20)
    obh.inject("revoked_key", times=None)
    status, output = run("--workers=1")
    assert (status, len(obh.calls)) == (2, 1)
    assert "OBH_SERVICE_KEY" in output
    obh.come_up()
    assert retry_pending().resent == 20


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


@pytest.mark.parametrize("name", ["retry-pending", "retry_pending"])
def test_the_command_is_quiet_when_idle_and_reports_work(due, name):
    assert run(name=name) == (0, "")
    due(2)
    assert run(name=name) == (0, "2 resent. Backlog: 0. Needing review: 0.\n")


def test_a_terminal_is_shown_progress(due):
    due(2)
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    assert run(out=terminal)[1].startswith("1 resent\r2 resent\r")


def test_limit_and_json(due):
    due(3)
    out = io.StringIO()
    assert run("--limit=2", "--json", out=out)[0] == 1
    report = json.loads(out.getvalue())
    assert (report["resent"], report["backlog"], report["needing_review"]) == (2, 1, 0)
    assert run("--limit=1")[0] == 0


def test_a_pass_finishes_all_that_its_limit_let_it_take(obh, due):
    due(4)
    obh.server.latency = 0.05
    tally = retry_pending(workers=2, limit=3)
    assert (tally.resent, tally.ended_early) == (3, True)


def test_order_ignores_the_schedule():
    wanted, other = prepare("12"), prepare("2")
    assert run("--order", " ۱۲")[0] == 0
    assert (fresh(wanted).status, fresh(other).status) == ("pending", "started")
    assert "has no payment attempts" in run("--order", "3")[1]


def test_a_dry_run_changes_and_calls_nothing(obh, due):
    due(1)
    before = list(attempts().values())
    assert run("--dry-run") == (0, "order-0-attempt-1: resend\n")
    assert json.loads(run("--dry-run", "--json")[1])["planned"] == [
        {"key": "order-0-attempt-1", "action": "resend"}
    ]
    assert (list(attempts().values()), obh.calls) == (before, [])


@commits
def test_the_loop_outlives_a_database_error(due, monkeypatch):
    due(1)
    troubles = [OperationalError("the server is restarting")]

    def make_pass(*, stop: Event, **options):
        if troubles:
            raise troubles.pop()
        tally = retry_pending(**options)
        stop.set()
        return tally

    monkeypatch.setattr(command, "LOOP_SECONDS", 0)
    monkeypatch.setattr(services, "retry_pending", make_pass)
    assert (run("--loop")[0], attempts().get().status) == (0, "pending")


def test_a_row_that_a_proxy_refuses_goes_to_the_back_of_the_line(obh, due):
    due(3)
    obh.inject("inactive")
    retry_pending(workers=1)
    retry_pending(workers=1)
    assert [call.target for call in obh.calls].index("order-0-attempt-1", 1) == 3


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


def test_an_unusable_setting_is_named_with_exit_status_2(clock, settings):
    start()
    clock.advance(minutes=1)
    settings.OBH_CHECKOUT_WINDOW = "15m"
    status, output = run()
    assert (status, "OBH_CHECKOUT_WINDOW" in output) == (2, True)
