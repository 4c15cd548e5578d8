"""What `retry-pending` does with a backlog."""

import multiprocessing
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from typing import Any

import django
from django.core.management import call_command
from django.db import connection
from django.test import override_settings
from django.utils import timezone

from benchmarks.filling import analyse, copy_attempt
from benchmarks.payments import at_the_bank, come_back, pay, prepare
from benchmarks.remote import Remote, lose_next_verify, set_latency, stand_ins
from benchmarks.support import table
from obh_django import services, signals
from obh_django.models import PaymentAttempt
from obh_django.services.worker import PASS_SECONDS, Worker

LATENCY = 0.2
WORKERS = 16
#: When the second set of urgent attempts becomes due, and when the loop is stopped at the latest.
MID_PASS = timedelta(seconds=8)
LONGEST_RUN = timedelta(minutes=1)


def _set_due(attempt: PaymentAttempt, when: datetime, **columns: datetime) -> None:
    PaymentAttempt.objects.filter(pk=attempt.pk).update(check_at=when, **columns)


def _urgent_attempts(remote: Remote) -> dict[str, PaymentAttempt]:
    claimed, direct, hosted = at_the_bank("zarinpal"), at_the_bank("zarinpal"), at_the_bank("obh")
    remote(lose_next_verify)
    with override_settings(OBH_MAX_TRIES=1):
        come_back(pay(remote, claimed))
    assert PaymentAttempt.reread(claimed).claimed_at
    pay(remote, direct)
    pay(remote, hosted)
    return {"Claimed money": claimed, "Just paid at Zarinpal": direct, "Just paid at OBH": hosted}


def urgent(scale: float) -> None:
    # Any fewer would be gone before the middle of the pass.
    half = max(int(50_000 * scale), 2000)
    with stand_ins(hosted=False) as remote:
        yesterday = timezone.now() - timedelta(days=1)
        for first, template in enumerate([at_the_bank("zarinpal"), prepare("obh")]):
            _set_due(template, yesterday, created_at=yesterday)
            copy_attempt(template, range(first, 2 * half - 2, 2))
        analyse()
        sets = [_urgent_attempts(remote), _urgent_attempts(remote)]
        remote(set_latency, LATENCY)

        began, stop = timezone.now(), threading.Event()
        due_at, paid_at = {}, {}
        for attempts, when in zip(sets, (began, began + MID_PASS), strict=True):
            for attempt in attempts.values():
                _set_due(attempt, when)
                due_at[attempt.pk] = when

        def note(attempt: PaymentAttempt, **kwargs: Any) -> None:
            paid_at[attempt.pk] = timezone.now()

        signals.payment_completed.connect(note)
        loop = Worker(workers=8, stop=stop)
        while due_at.keys() - paid_at.keys() and timezone.now() < began + LONGEST_RUN:
            loop.begin_pass()
            time.sleep(PASS_SECONDS)
        stop.set()
        loop.wait(60)
        tally = loop.end_pass()

    def wait_of(pk: int) -> str:
        return f"{(paid_at[pk] - due_at[pk]).total_seconds():.1f} s" if pk in paid_at else "NOT HANDLED"

    print(f"{2 * half:,} old attempts were due. The loop ended {tally.abandoned:,} before it was stopped.")
    at_the_start, in_mid_pass = sets
    table(
        ["", "Due when the loop starts", f"Due {MID_PASS.seconds} s later"],
        [(name, wait_of(each.pk), wait_of(in_mid_pass[name].pk)) for name, each in at_the_start.items()],
    )
    assert due_at.keys() <= paid_at.keys()


def drain(scale: float) -> None:
    count, rows = 2 * max(int(500 * scale), 2), []
    for loops in (1, 2):
        call_command("flush", interactive=False)
        with stand_ins(hosted=False) as remote:
            for _ in range(count // 2):
                prepare("obh")
                pay(remote, services.sync_payment(prepare("obh")))
            PaymentAttempt.objects.open().update(check_at=timezone.now())
            remote(set_latency, LATENCY)
            with _counting_connections() as samples:
                rate = count / _seconds_to_drain(count, loops)
        share = rate / (loops * WORKERS / LATENCY)
        rows.append((loops, f"{rate:.0f}", f"{share:.0%}", max(samples, default="not counted")))
    table(
        [
            f"Loops of {WORKERS} workers",
            "Attempts a second",
            "Share of workers / latency",
            "Most connections",
        ],
        rows,
    )


@contextmanager
def _counting_connections() -> Iterator[list[int]]:
    """Ten samples a second of the connections that PostgreSQL has from other processes."""
    samples: list[int] = []
    is_done = threading.Event()
    others = (
        "SELECT count(*) - 1 FROM pg_stat_activity WHERE datname = current_database() AND backend_type = %s"
    )

    def sample() -> None:
        while connection.vendor == "postgresql" and not is_done.wait(0.1):
            with connection.cursor() as cursor:
                cursor.execute(others, ["client backend"])
                samples.append(cursor.fetchone()[0])
        connection.close()

    connection.close()
    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield samples
    finally:
        is_done.set()
        thread.join()


def _seconds_to_drain(count: int, loops: int) -> float:
    """From the first pass's start to the last one's end. Each has a process of its own."""
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, context.Pool(loops, django.setup) as pool:
        starts, ends, tallies = zip(*pool.map(_one_pass, [manager.Barrier(loops)] * loops), strict=True)
    assert sum(each.resent for each in tallies) == sum(each.delivered for each in tallies) == count // 2
    return float(max(ends) - min(starts))


def _one_pass(together: threading.Barrier) -> tuple[float, float, services.Tally]:
    connection.ensure_connection()
    together.wait()
    began = time.monotonic()
    tally = services.retry_pending(workers=WORKERS)
    return began, time.monotonic(), tally
