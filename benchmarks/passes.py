"""What one pass of `retry-pending` does with a backlog."""

import threading
import time
from datetime import datetime, timedelta
from typing import Any

from django.test import override_settings
from django.utils import timezone

from benchmarks.filling import analyse, copy_attempt
from benchmarks.payments import at_the_bank, come_back, pay, prepare
from benchmarks.remote import Remote, lose_next_verify, set_latency, stand_ins
from obh_django import services, signals
from obh_django.models import PaymentAttempt

LATENCY = 0.2
WORKERS = 16
#: When the second set of urgent attempts becomes due, and when the pass is stopped at the latest.
MID_PASS = timedelta(seconds=8)
LONGEST_PASS = 60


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
    return {"claimed money": claimed, "just paid at Zarinpal": direct, "just paid at OBH": hosted}


def urgent(scale: float) -> None:
    # Any fewer would be gone before the middle of the pass.
    half = max(int(50_000 * scale), 2000)
    with stand_ins(hosted=False) as remote:
        yesterday = timezone.now() - timedelta(days=1)
        for first, template in enumerate([at_the_bank("zarinpal"), prepare("obh")]):
            _set_due(template, yesterday, created_at=yesterday)
            copy_attempt(template, range(first, 2 * half - 2, 2))
        analyse()
        sets = {"due at the start": _urgent_attempts(remote), "due in mid-pass": _urgent_attempts(remote)}
        remote(set_latency, LATENCY)

        began, stop = timezone.now(), threading.Event()
        due_at, paid_at = {}, {}
        for attempts, when in zip(sets.values(), (began, began + MID_PASS), strict=True):
            for attempt in attempts.values():
                _set_due(attempt, when)
                due_at[attempt.pk] = when

        def note(attempt: PaymentAttempt, **kwargs: Any) -> None:
            paid_at[attempt.pk] = timezone.now()

        def stop_when_done(tally: services.Tally) -> None:
            if len(paid_at) == len(due_at) or timezone.now() > began + timedelta(seconds=LONGEST_PASS):
                stop.set()

        signals.payment_completed.connect(note)
        tally = services.retry_pending(stop=stop, progress=stop_when_done)

    def wait_of(pk: int) -> str:
        return f"{(paid_at[pk] - due_at[pk]).total_seconds():.1f} s" if pk in paid_at else "NOT HANDLED"

    print(f"{2 * half:,} old attempts due, of which the pass ended {tally.abandoned:,} before it was stopped")
    for label, attempts in sets.items():
        print(f"{label}: {', '.join(f'{name} {wait_of(a.pk)}' for name, a in attempts.items())} (limit 5 s)")


def drain(scale: float) -> None:
    half = max(int(500 * scale), 1)
    with stand_ins(hosted=False) as remote:
        for _ in range(half):
            prepare("obh")
            pay(remote, services.sync_payment(prepare("obh")))
        PaymentAttempt.objects.update(check_at=timezone.now())
        remote(set_latency, LATENCY)
        began = time.perf_counter()
        tally = services.retry_pending(workers=WORKERS)
        rate = 2 * half / (time.perf_counter() - began)
    assert tally.resent == tally.delivered == half
    share = rate / (WORKERS / LATENCY)
    print(f"{2 * half:,} due, {WORKERS} workers: {rate:.1f}/s, {share:.0%} of workers / latency (limit 90%)")
