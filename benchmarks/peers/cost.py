"""Checkout to receipt through each bank, beside the two other Django payment apps."""

import os
import ssl
import time
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from statistics import median
from typing import Any
from uuid import uuid4

import requests
from django.test import RequestFactory

from benchmarks.payments import token_of
from benchmarks.remote import Remote, finish, kept, stand_ins, suit_lenient_clients
from benchmarks.support import MOBILE, seconds, table
from obh_django.models import PaymentAttempt
from obh_django.providers import http
from obh_django.shortcuts import checkout
from obh_django.testing import Return
from obh_django.testing.banks import built_in

BANKS = ("zarinpal", "sadad", "mellat", "digipay", "saman", "zibal")
ROUND_TRIP = 0.030
TLS_VERSIONS = {"TLS 1.2": ssl.TLSVersion.TLSv1_2, "TLS 1.3": ssl.TLSVersion.TLSv1_3}
AMOUNT = 250_000
WARM_UP = 2
# Only the peers' own environment can import it, so the type checker must not.
shops: Any = import_module("tests.peers.shops")


@dataclass
class ThisApp:
    """Driven as the peers are, with their browser.

    A cold one has no connection left at either step. Its process has called the gateway before, and the gateway
    still resumes that TLS session.
    """

    shop: Any
    is_cold: bool
    banks = BANKS

    def checkout(self, bank: str, amount: int) -> Any:
        self._cool()
        order = uuid4().hex
        details = {"description": "Tea", "customer_mobile": MOBILE, "success_url": "/thanks/"}
        pay_page = checkout(RequestFactory().post("/"), order, amount=amount, gateway=bank, **details)
        self.shop.browser.get(pay_page["Location"], headers={"Accept": "text/html"})
        return shops.Checkout(order, "", "", "", {})

    def come_back(self, started: Any, back: Return) -> bool:
        self._cool()
        self.shop.call_back(back)
        return PaymentAttempt.objects.for_order(started.row).get().outcome == "paid"

    def _cool(self) -> None:
        if self.is_cold:
            http._kept_adapter.cache_clear()  # As a minute without a call would.


def one_payment(app: Any, bank: str, remote: Remote) -> float:
    """The seconds of the shop's own work, without the customer's at the bank."""
    remote(suit_lenient_clients, isinstance(app, shops.IranianPayment))
    before = remote(kept, bank)
    began = time.perf_counter()
    started = app.checkout(bank, AMOUNT)
    left = time.perf_counter()
    if bank == "saman" and started.url:  # One peer's form asks Saman to send the customer back with a GET.
        requests.request(started.method, started.url, data=started.fields, timeout=10)
    back = remote(
        finish, bank, started.token or token_of(PaymentAttempt.objects.for_order(started.row).get())
    )
    returned = time.perf_counter()
    is_paid = app.come_back(started, back)
    ended = time.perf_counter()
    assert is_paid
    assert remote(kept, bank) == before + AMOUNT
    return left - began + ended - returned


def measure(scale: float) -> None:
    for name, version in TLS_VERSIONS.items():
        print(f"With {name}:")
        _measure_with(version, scale)


def _measure_with(tls_version: ssl.TLSVersion, scale: float) -> None:
    rows, rounds = [], WARM_UP + max(int(15 * scale), 1)
    with stand_ins(hosted=False, tls=True, tls_version=tls_version, round_trip=ROUND_TRIP) as remote:
        # This app checks each of its banks at a checkout, so it gets no more of them than the peers do.
        for bank in {each.code for each in built_in()} - set(BANKS):
            os.environ.update({name: "" for name in os.environ if name.startswith(f"OBH_{bank.upper()}_")})
        keys = {name.removeprefix("OBH_"): os.environ[name] for name in os.environ if name.startswith("OBH_")}
        ours = {
            "This app": ThisApp(shops.Shop(keys), False),
            "This app, cold": ThisApp(shops.Shop(keys), True),
        }
        peers = {
            "django-iranian-payment": shops.IranianPayment(keys),
            "az-iranian-bank-gateways": shops.AzBankGateways(keys),
        }
        with shops.configured(keys):
            for bank in BANKS:
                apps = {name: app for name, app in (ours | peers).items() if bank in app.banks}
                times = [[one_payment(app, bank, remote) for app in apps.values()] for _ in range(rounds)]
                ms = {name: median(row[i] for row in times[WARM_UP:]) * 1000 for i, name in enumerate(apps)}
                best = min(ms[name] for name in peers if name in ms)
                cells = [f"{ms[name]:.0f} ms" if name in ms else "not supported" for name in ours | peers]
                rows.append([bank.title(), *cells, *(f"{best / ms[name]:.2f}" for name in ours)])
        read_bundle = partial(ssl.create_default_context, cafile=os.environ["REQUESTS_CA_BUNDLE"])
        print(f"Reading the CA bundle takes {median(seconds(read_bundle) for _ in range(5)) * 1000:.0f} ms.")
    table(["", *ours, *peers, "Times as fast", "Times as fast, cold"], rows)
