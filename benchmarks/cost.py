"""A hosted payment's start and end, beside the least that a merchant would write by hand."""

from collections.abc import Callable
from functools import partial
from statistics import median
from uuid import uuid4

import requests

from benchmarks.models import HandWrittenPayment
from benchmarks.remote import finish, stand_ins
from benchmarks.support import seconds, table
from obh_django import accounts, services

Pay = Callable[[str], None]
WARM_UP = 5


def with_the_app(pay: Pay) -> None:
    attempt = services.start_payment(uuid4().hex, amount=50_000, description="Tea")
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


def measure(scale: float) -> None:
    with stand_ins(hosted=True, tls=True) as remote:
        at_the_bank: list[float] = []

        def pay(reference: str) -> None:
            at_the_bank.append(seconds(partial(remote, finish, "obh", reference)))

        url, key = f"{accounts.get().base_url()}/payments", accounts.get().service_key().value
        ways = [partial(with_the_app, pay), partial(by_hand, pay, url, key)]
        rounds = WARM_UP + max(int(300 * scale), 1)
        times = [[seconds(way) - at_the_bank.pop() for way in ways] for _ in range(rounds)][WARM_UP:]
    ours, theirs = (median(column) * 1000 for column in zip(*times, strict=True))
    table(["This app", "By hand", "Ratio"], [(f"{ours:.1f} ms", f"{theirs:.1f} ms", f"{ours / theirs:.2f}")])
