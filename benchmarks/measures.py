"""Each measure runs in a process and a database of its own. docs/performance.md gives the method."""

import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from statistics import median
from uuid import uuid4

import requests
from django.contrib.auth.models import User
from django.test import Client
from django.utils import timezone

from benchmarks.filling import copy_attempt
from benchmarks.models import HandWrittenPayment
from benchmarks.remote_obh import remote_obh
from obh_django import accounts, services
from obh_django.models import PaymentAttempt

Pay = Callable[[str], None]


def seconds(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def start(order: str | None = None) -> PaymentAttempt:
    return services.start_payment(order or uuid4().hex, amount=50_000, description="Tea")


def with_the_app(pay: Pay) -> None:
    attempt = start()
    pay(str(attempt.reference))
    assert services.sync_payment(attempt).pays_order


def by_hand(pay: Pay, url: str, key: str) -> None:
    headers = {"Authorization": f"Bearer {key}"}
    row = HandWrittenPayment.objects.create(order_id=uuid4().hex, amount=50_000)
    body = {
        "externalOrderId": row.order_id,
        "amount": str(row.amount),
        "currency": "IRR",
        "description": "Tea",
    }
    data = requests.post(
        url, json=body, headers={**headers, "Idempotency-Key": row.order_id}, timeout=10
    ).json()["data"]
    row.reference, row.checkout_url, row.status = data["reference"], data["checkoutUrl"], data["status"]
    row.save()
    pay(row.reference)
    row = HandWrittenPayment.objects.get(pk=row.pk)
    row.status = requests.get(f"{url}/{row.reference}", headers=headers, timeout=10).json()["data"]["status"]
    row.save()
    assert row.status == "completed"


def compare(label: str, rounds: int, *, tls: bool = False) -> None:
    with remote_obh(tls=tls) as tell:
        at_the_bank: list[float] = []

        def pay(reference: str) -> None:
            at_the_bank.append(seconds(partial(tell, "pay", reference)))

        ways = [
            partial(with_the_app, pay),
            partial(
                by_hand, pay, f"{accounts.get().base_url()}/payments", accounts.get().service_key().value
            ),
        ]
        times = [[seconds(way) - at_the_bank.pop() for way in ways] for _ in range(rounds + 20)][20:]
    ours, theirs = (median(column) * 1000 for column in zip(*times, strict=True))
    print(f"start and settle, {label}: {ours:.1f} ms, by hand {theirs:.1f} ms, ratio {ours / theirs:.2f}")


def cost(scale: float) -> None:
    compare("loopback", int(1000 * scale))
    compare("TLS", int(1000 * scale), tls=True)


def drain(scale: float) -> None:
    count = int(1000 * scale)
    for workers in (16, 64):
        with remote_obh() as tell:
            for _ in range(count // 2):
                services.prepare_payment(uuid4().hex, amount=50_000, description="Tea")
                tell("pay", start().reference)
            PaymentAttempt.objects.exclude(check_at=None).update(check_at=timezone.now())
            tell("latency", 0.2)
            began = time.perf_counter()
            tally = services.retry_pending(workers=workers)
            rate = count / (time.perf_counter() - began)
        assert tally.resent == tally.delivered == count // 2
        print(f"drain {count:,}, {workers} workers: {rate:.1f}/s, {rate / (workers / 0.2):.0%} of the limit")
        PaymentAttempt.objects.update(check_at=None)


def memory(scale: float) -> None:
    script = (
        "import django; django.setup(); from obh_django import services; tally = services.retry_pending(); "
        "print(tally.resent, open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    first = 1
    for count in (int(10_000 * scale), int(100_000 * scale)):
        with remote_obh():
            template = services.prepare_payment(uuid4().hex, amount=50_000, description="Tea")
            PaymentAttempt.objects.filter(pk=template.pk).update(check_at=timezone.now())
            copy_attempt(template, first, first + count - 2)
            resent, peak = map(int, subprocess.check_output([sys.executable, "-c", script]).split())
        assert resent == count
        print(f"peak memory, {count:,} due: {peak / 1024:.1f} MiB")
        PaymentAttempt.objects.update(check_at=None)
        first += count


def growth(scale: float) -> None:
    with remote_obh() as tell:
        template = start()
        tell("pay", template.reference)
        template = services.sync_payment(template)
        for _ in range(20):
            late = services.close_attempt(start())
            tell("pay", late.reference)
            services.sync_payment(late)
    staff = Client(SERVER_NAME="localhost")
    staff.force_login(User.objects.create_superuser("staff"))

    def page(path: str) -> None:
        assert staff.get(f"/admin/obh_django/paymentattempt/{path}").status_code == 200

    actions: dict[str, Callable[[], object]] = {
        "idle pass": services.retry_pending,
        "admin list": partial(page, ""),
        "review queue": partial(page, "?review=yes"),
        "search by reference": partial(page, "?q=OBH-C1000000500"),
        "detail page": partial(page, f"{late.pk}/change/"),
    }
    medians, most = [], max(int(1_000_000 * scale), 2000)
    for first, last in ((22, 1000), (1001, most)):
        copy_attempt(template, first, last)
        rounds = [[seconds(action) for action in actions.values()] for _ in range(int(100 * scale) + 5)]
        medians.append([median(column) * 1000 for column in zip(*rounds, strict=True)])
    for name, few, many in zip(actions, *medians, strict=True):
        print(f"{name}: {few:.1f} ms with 1,000, {many:.1f} ms with {most:,}, ratio {many / few:.2f}")
    compare(f"{most:,} stored", int(1000 * scale))
