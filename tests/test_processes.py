"""Real processes, killed and raced."""

import json
import signal
from collections import Counter
from itertools import product

import pytest
from django.core.management import call_command
from django.db import connections
from django.utils import timezone

from obh_django import services
from obh_django.models import Refund
from obh_django.providers.registry import BANKS
from obh_django.services.transactions import write_alias
from tests.helpers import attempts, commits, fresh, heard, prepare, spawn, start, wait_until

pytestmark = [commits, pytest.mark.slow]
COMMAND = ("-m", "django", "retry-pending")


def kill(*arguments):
    with spawn("-m", "tests.doomed", *arguments) as doomed:
        assert doomed.wait() == -signal.SIGKILL


HOSTED_STEPS = [
    "before the send",
    "after the send",
    "before the checkout's commit",
    "after the read",
    "before the payment's commit",
    "before the delivery",
    "inside a receiver",
    "after the receivers' commit",
]


@pytest.mark.parametrize("step", HOSTED_STEPS)
def test_sigkill_at_any_step_leaves_one_payment_and_one_fulfilment(obh, clock, step):
    kill("pay_through_obh", step)
    for _ in range(2):
        clock.advance(minutes=4)
        call_command("retry-pending", verbosity=0)
        obh.pay("1", come_back=False)
    assert (len(obh.payments), attempts().get().outcome, heard()) == (1, "paid", ["completed 1"])


def at_the_bank(obh, bank):
    obh.use_bank(bank)
    return obh.open_tab(start(gateway=bank, customer_mobile="09123456789"))


def run_cron(request, minutes):
    clock = request.getfixturevalue("clock")  # It stands still, so it starts only after the other process.
    for _ in range(minutes):
        clock.advance(minutes=1)
        call_command("retry-pending", verbosity=0)


BANK_STEPS = [
    *product(BANKS, ["before the claim", "after the claim", "after the verify", "inside a receiver"]),
    ("mellat", "before the settle"),
]


@pytest.mark.parametrize(
    ("bank", "step"),
    BANK_STEPS,
)
def test_after_sigkill_in_a_callback_cron_alone_takes_the_money_in_time(obh, request, bank, step):
    tab = at_the_bank(obh, bank).pay()
    kill("serve_a_callback", step, bank, json.dumps(vars(tab.way_back)))
    assert (obh.kept(), heard()) == (50_000 * (step in ("after the verify", "inside a receiver")), [])

    run_cron(request, minutes=1)  # Digipay, the least patient, gives three.
    assert (obh.kept(), attempts().get().outcome) == (50_000, "paid")
    run_cron(request, minutes=3)
    assert (attempts().get().needs_review, heard(), len(obh.server.reports)) == (False, ["completed 1"], 1)


REFUND_STEPS = product(
    [code for code, bank in BANKS.items() if bank.defines("refund")],
    ["after it is stored", "after it is sent"],
)


@pytest.mark.parametrize(("bank", "step"), list(REFUND_STEPS))
def test_after_sigkill_a_refund_is_looked_up_or_goes_to_staff_and_is_never_sent_again(
    obh, request, bank, step
):
    at_the_bank(obh, bank).pay().come_back()
    kill("refund", step, bank)
    attempt, was_sent = services.refund_payment(attempts().get(), key="returned"), step == "after it is sent"
    run_cron(request, minutes=7)

    expected = ("succeeded", []) if was_sent else ("failed", ["refund_failed"])
    if bank == "mellat":  # It has no look-up.
        expected = ("pending", ["refund_unclear"])
    assert (Refund.current().get().status, list(fresh(attempt).review_reasons)) == expected
    assert sum(call.kind == "refund" for call in obh.calls) == was_sent
    assert obh.kept() == (0 if was_sent else 50_000)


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
