"""Real processes, killed and raced."""

import json
import signal
from collections import Counter

import pytest
from django.core.management import call_command
from django.db import connections
from django.utils import timezone

from obh_django.services.transactions import write_alias
from tests.helpers import attempts, commits, heard, prepare, spawn, start, wait_until

pytestmark = commits
COMMAND = ("-m", "django", "retry-pending")


@pytest.mark.parametrize(
    "step",
    [
        "before the send",
        "after the send",
        "before the checkout's commit",
        "after the read",
        "before the payment's commit",
        "before the delivery",
        "inside a receiver",
        "after the receivers' commit",
    ],
)
def test_sigkill_at_any_step_leaves_one_payment_and_one_fulfilment(obh, clock, step):
    with spawn("-m", "tests.doomed", step) as doomed:
        assert doomed.wait() == -signal.SIGKILL
    for _ in range(2):
        clock.advance(minutes=4)
        call_command("retry-pending", verbosity=0)
        obh.pay("1", come_back=False)
    assert (len(obh.payments), attempts().get().outcome, heard()) == (1, "paid", ["completed 1"])


def make_due():
    attempts().update(check_at=timezone.now())


def test_three_commands_at_once_make_no_call_twice(obh):
    for number in range(45):
        prepare(f"new-{number}")
        obh.pay(start(f"paid-{number}"), come_back=False)
    make_due()
    obh.calls.clear()
    obh.server.latency = 0.1
    runs = [spawn(*COMMAND, "--workers=2", "--json") for _ in range(3)]
    tallies = [json.loads(run.communicate()[0]) for run in runs]

    assert Counter(Counter(call.target for call in obh.calls).values()) == {1: 90}
    assert ([run.returncode for run in runs], heard()) == ([0, 0, 0], ["completed 1"] * 45)
    assert sum(bool(tally["read"] + tally["resent"]) for tally in tallies) > 1


def test_sigterm_finishes_what_is_in_flight_and_frees_the_rest(obh):
    for number in range(20):
        prepare(number)
    make_due()
    obh.server.latency = 0.5
    with spawn(*COMMAND, "--loop", "--workers=2") as worker:
        wait_until(lambda: obh.calls)
        worker.terminate()
        assert worker.wait() == 0
    assert attempts().filter(status="pending").count() == len(obh.calls) < 20
    assert attempts().filter(status="started", check_at__gt=timezone.now()).count() == 0


@pytest.mark.skipif(connections["default"].vendor != "postgresql", reason="needs a server to cut connections")
def test_the_loop_survives_losing_its_connection_in_mid_pass(obh):
    for number in range(6):
        prepare(number)
    make_due()
    obh.server.latency = 0.3
    with spawn(*COMMAND, "--loop", "--workers=1") as worker:
        try:
            wait_until(lambda: obh.calls)
            with connections[write_alias()].cursor() as cursor:
                cursor.execute(
                    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
                    "WHERE datname = current_database() AND pid <> pg_backend_pid()"
                )
                assert cursor.fetchall()
            wait_until(lambda: attempts().filter(status="pending").count() >= 4)
        finally:
            worker.terminate()
        assert worker.wait() == 0
