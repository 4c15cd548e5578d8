"""Real processes, killed and raced."""

import json
from collections import Counter
from contextlib import ExitStack

import pytest
from django.core.management import call_command
from django.db import connections
from django.utils import timezone

from obh_django import services
from obh_django.testing.banks import built_in
from tests.helpers import attempts, commits, heard, prepare, spawn, start, wait_until
from tests.orders.models import Heard
from tests.promises import doomed

pytestmark = [commits, pytest.mark.slow]
COMMAND = ("-m", "django", "retry-pending")
BANKS = {bank.code: bank for bank in built_in()}
AROUND_A_CALL = ["before the call", "after the call", "before the commit", "after the commit"]
IN_A_DELIVERY = ["inside a receiver", "after the receivers' commit"]


def order_for(step):
    """Each step has an order of its own, so that a failure names it."""
    return step.replace("'", "").replace(" ", "-")


def run_cron(clock, minutes):
    for _ in range(minutes):
        clock.advance(minutes=1)
        call_command("retry-pending", verbosity=0)


def fulfilments():
    return Counter(Heard.objects.values_list("signal", "order_id"))


def test_sigkill_at_any_step_leaves_one_payment_and_one_fulfilment(obh, clock):
    orders = []
    for step in AROUND_A_CALL:
        orders.append(order := f"checkout-{order_for(step)}")
        doomed.kill(doomed.check_out, step, order)
    run_cron(clock, minutes=2)
    assert [attempt.status for attempt in attempts()] == ["pending"] * len(orders)
    for order in orders:
        obh.pay(order, come_back=False)
    for step in AROUND_A_CALL + IN_A_DELIVERY:
        orders.append(order := f"return-{order_for(step)}")
        doomed.kill(doomed.come_back, step, obh.open_tab(start(order)).pay().way_back)
    run_cron(clock, minutes=4)

    assert {each.order_id: each.outcome for each in attempts()} == dict.fromkeys(orders, "paid")
    assert (len(obh.payments), fulfilments()) == (len(orders), {("completed", order): 1 for order in orders})


def at_the_bank(obh, bank, order):
    obh.use_bank(bank)
    return obh.open_tab(start(order, gateway=bank, customer_mobile="09123456789"))


@pytest.mark.parametrize("bank", BANKS)
def test_after_sigkill_in_a_callback_cron_alone_takes_the_money_in_time(obh, clock, bank):
    steps = [
        *AROUND_A_CALL,
        "inside a receiver",
        *["before the settle"] * ("settle" in BANKS[bank].usual_calls),
    ]
    orders = [order_for(step) for step in steps]
    for step, order in zip(steps, orders, strict=True):
        doomed.kill(doomed.come_back, step, at_the_bank(obh, bank, order).pay().way_back)
        if step != "before the settle":
            assert obh.kept(order) == (0 if step == "before the call" else 50_000), step
    assert heard() == []

    run_cron(clock, minutes=1)  # Digipay, the least patient, gives three.
    found = {each.order_id: (obh.kept(each.order_id), each.outcome) for each in attempts()}
    assert found == dict.fromkeys(orders, (50_000, "paid"))
    settled = {call.target for call in obh.calls if call.kind == "settle"}
    assert len(settled) == len(orders) * ("before the settle" in steps)
    run_cron(clock, minutes=3)
    assert fulfilments() == {("completed", order): 1 for order in orders}
    assert not attempts().needing_review().exists()
    assert len(obh.server.reports) == len(orders) * (bank in ("zarinpal", "sadad", "mellat", "digipay"))


#: What a refund comes to if its process died before the call, and after it.
LOOKED_UP = (("failed", ["refund_failed"]), ("succeeded", []))
UNCLEAR = ("pending", ["refund_unclear"])
REFUNDS = {
    **dict.fromkeys(["zarinpal", "digipay", "pasargad", "irankish", "snapppay"], LOOKED_UP),
    # They can show a reversal, but no answer of theirs proves that there was none.
    **dict.fromkeys(["saman", "sepehr"], (UNCLEAR, LOOKED_UP[1])),
    **dict.fromkeys(["mellat", "zibal", "parsian"], (UNCLEAR, UNCLEAR)),
}


@pytest.mark.parametrize("bank", [code for code, bank in BANKS.items() if bank.refunds != "none"])
def test_after_sigkill_a_refund_is_looked_up_or_goes_to_staff_and_is_never_sent_again(obh, clock, bank):
    for step in AROUND_A_CALL[:2]:
        at_the_bank(obh, bank, order := order_for(step)).pay().come_back()
        doomed.kill(doomed.refund, step, order)
        services.refund_payment(attempts().for_order(order).get(), key="returned")
    for minutes in (3, 4, 25):
        clock.advance(minutes=minutes)
        assert services.retry_pending().errors == 0

    assert tuple((e.refunds.get().status, list(e.review_reasons)) for e in attempts()) == REFUNDS[bank]
    assert [obh.kept(each.order_id) for each in attempts()] == [50_000, 0]
    assert sum(call.kind == "refund" for call in obh.calls) == 1


def make_due():
    attempts().update(check_at=timezone.now())


def test_three_commands_at_once_make_no_call_twice(obh):
    for number in range(24):
        prepare(f"new-{number}")
        obh.pay(start(f"paid-{number}"), come_back=False)
    make_due()
    obh.calls.clear()
    obh.server.latency = 0.15
    runs = [spawn(*COMMAND, "--workers=2", "--json") for _ in range(3)]
    tallies = [json.loads(run.communicate()[0]) for run in runs]

    assert Counter(Counter(call.target for call in obh.calls).values()) == {1: 48}
    assert ([run.returncode for run in runs], heard()) == ([0, 0, 0], ["completed 1"] * 24)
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
@pytest.mark.databases
def test_the_loop_survives_losing_its_connection_in_mid_pass(obh):
    for number in range(6):
        prepare(number)
    make_due()
    obh.server.latency = 0.3
    with spawn(*COMMAND, "--loop", "--workers=1") as worker:
        try:
            wait_until(lambda: obh.calls)
            with connections[attempts().db].cursor() as cursor:
                cursor.execute(
                    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
                    "WHERE datname = current_database() AND pid <> pg_backend_pid()"
                )
                assert cursor.fetchall()
            wait_until(lambda: attempts().filter(status="pending").count() >= 4)
        finally:
            worker.terminate()
        assert worker.wait() == 0


@pytest.mark.skipif(connections["default"].vendor == "sqlite", reason="A receiver holds SQLite's only lock.")
@pytest.mark.databases
def test_while_one_receiver_hangs_two_loops_go_on_fulfilling_other_orders(obh, tmp_path):
    others = [f"other-{number}" for number in range(12)]
    at_the_bank(obh, "zarinpal", "hangs").pay()
    make_due()
    with ExitStack() as stack:
        for _ in range(2):
            loop = stack.enter_context(spawn("-m", "tests.promises.hanging", str(tmp_path)))
            stack.callback(loop.kill)
        wait_until((tmp_path / "hanging").exists)
        for batch in (others[:6], others[6:]):  # The second comes after each loop has met the locked signal.
            for order in batch:
                at_the_bank(obh, "zarinpal", order).pay()
            wait_until(lambda: not attempts().open().exists() and len(heard()) == attempts().count() - 1)
        assert fulfilments() == {("completed", order): 1 for order in others}

        (tmp_path / "mended").touch()
        wait_until(lambda: ("completed", "hangs") in fulfilments())
    assert fulfilments() == {("completed", order): 1 for order in ["hangs", *others]}
