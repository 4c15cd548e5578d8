"""The command's options, output and exit statuses."""

import io
import json
import signal

import pytest
from django.db import ProgrammingError, connections

from obh_django import services, signals
from obh_django.services import retry_pending
from obh_django.signals import payment_completed
from tests.helpers import (
    PAYMENTS_DB,
    attempts,
    commits,
    fresh,
    heard,
    prepare,
    raising,
    receiving,
    retry_pending_command,
    start,
)

pytestmark = pytest.mark.usefixtures("obh", "clock")


@pytest.mark.parametrize("trouble", ["outage", "no key"])
def test_signals_are_delivered_while_obh_cannot_be_asked(obh, due, settings, trouble):
    with receiving(payment_completed, raising(KeyError())):
        services.sync_payment(obh.pay(start("paid"), come_back=False))
    due(1)
    obh.go_down()
    if trouble == "no key":
        settings.OBH_SERVICE_KEY = ""
    assert (retry_pending_command()[0], heard()) == (1 if trouble == "outage" else 2, ["completed 1"])


def test_a_refusal_stops_the_calls_and_says_what_to_mend(obh, due, clock):
    due(3)
    obh.inject("revoked_key", times=None)
    status, output = retry_pending_command("--workers=1")
    assert (status, len(obh.calls)) == (2, 1)
    assert "OBH_SERVICE_KEY" in output
    obh.server.faults.clear()
    clock.advance(minutes=1)
    assert retry_pending().resent == 3


@pytest.mark.parametrize("name", ["retry-pending", "retry_pending"])
def test_the_command_is_quiet_when_idle_and_reports_work(due, name):
    assert retry_pending_command(name=name) == (0, "")
    due(2)
    assert retry_pending_command(name=name) == (0, "2 resent. Backlog: 0. Needing review: 0.\n")


def test_a_terminal_is_shown_progress(due):
    due(2)
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    assert retry_pending_command(out=terminal)[1].startswith("1 resent\r2 resent\r")


def test_limit_and_json(due):
    due(3)
    out = io.StringIO()
    assert retry_pending_command("--limit=2", "--json", out=out)[0] == 1
    report = json.loads(out.getvalue())
    assert (report["resent"], report["backlog"], report["needing_review"]) == (2, 1, 0)
    assert retry_pending_command("--limit=1")[0] == 0


def test_order_ignores_the_schedule():
    wanted, other = prepare("12"), prepare("2")
    assert retry_pending_command("--order", " ۱۲")[0] == 0
    assert (fresh(wanted).status, fresh(other).status) == ("pending", "started")
    assert "has no payment attempts" in retry_pending_command("--order", "3")[1]


def test_a_dry_run_changes_and_calls_nothing(obh, due):
    due(1)
    before = list(attempts().values())
    assert retry_pending_command("--dry-run") == (0, "order-0-attempt-1: resend\n")
    assert json.loads(retry_pending_command("--dry-run", "--json")[1])["planned"] == [
        {"key": "order-0-attempt-1", "action": "resend"}
    ]
    assert (list(attempts().values()), obh.calls) == (before, [])


@pytest.mark.slow
@commits
def test_the_loop_outlives_a_database_error_and_names_it(due, caplog):
    due(1)
    troubles = [ProgrammingError('relation "obh_django_paymentattempt" does not exist')]

    def fail_once(execute, sql, params, many, context):
        if troubles:
            raise troubles.pop()
        return execute(sql, params, many, context)

    with (
        connections[PAYMENTS_DB].execute_wrapper(fail_once),
        receiving(signals.provider_called, lambda **kwargs: signal.raise_signal(signal.SIGTERM)),
    ):
        assert retry_pending_command("--loop", "--workers=1")[0] == 0
    assert (attempts().get().status, "does not exist" in caplog.text) == ("pending", True)


def test_an_unusable_setting_is_named_with_exit_status_2(clock, settings):
    start()
    clock.advance(minutes=1)
    settings.OBH_TIMEOUT = "10s"
    status, output = retry_pending_command()
    assert (status, "OBH_TIMEOUT" in output) == (2, True)
