"""Checkout to receipt through each bank, beside the two other Django payment apps."""

import os
import time
from dataclasses import dataclass
from importlib import import_module
from statistics import median
from typing import Any
from uuid import uuid4

from django.test import RequestFactory

from benchmarks.remote import Remote, finish, kept, stand_ins, suit_lenient_clients
from benchmarks.shop.browser import read_bank_page
from benchmarks.support import BANKS, MOBILE
from obh_django.models import PaymentAttempt
from obh_django.providers import http
from obh_django.shortcuts import checkout
from obh_django.testing.banks.payment import Return

ROUND_TRIP = 0.030
AMOUNT = 250_000
WARM_UP = 2
# Only the peers' own environment can import it, so the type checker must not.
shops: Any = import_module("tests.peers.shops")


@dataclass
class ThisApp:
    """Driven as the peers are, with their browser. A cold one has no connection left at either step."""

    shop: Any
    is_cold: bool
    banks = BANKS

    def checkout(self, bank: str, amount: int) -> Any:
        self._cool()
        order = uuid4().hex
        details = {"description": "Tea", "customer_mobile": MOBILE, "success_url": "/thanks/"}
        pay_page = checkout(RequestFactory().post("/"), order, amount=amount, gateway=bank, **details)
        response = self.shop.browser.get(pay_page["Location"])
        page = read_bank_page(response.get("Location", ""), response.content.decode())
        assert page
        return shops.Checkout(order, page.token, "", "", {})

    def come_back(self, started: Any, back: Return) -> bool:
        self._cool()
        self.shop.call_back(back)
        return PaymentAttempt.objects.for_order(started.row).get().outcome == "paid"

    def _cool(self) -> None:
        if self.is_cold:
            http._adapter.cache_clear()


def one_payment(app: Any, bank: str, remote: Remote) -> float:
    """The seconds of the shop's own work, without the customer's at the bank."""
    remote(suit_lenient_clients, isinstance(app, shops.IranianPayment))
    before = remote(kept, bank)
    began = time.perf_counter()
    started = app.checkout(bank, AMOUNT)
    left = time.perf_counter()
    back = remote(finish, bank, started.token)
    returned = time.perf_counter()
    is_paid = app.come_back(started, back)
    ended = time.perf_counter()
    assert is_paid
    assert remote(kept, bank) == before + AMOUNT
    return left - began + ended - returned


def measure(scale: float) -> None:
    with stand_ins(hosted=False, tls=True, round_trip=ROUND_TRIP) as remote:
        prefixes = tuple(f"OBH_{bank.upper()}_" for bank in BANKS)
        keys = {
            name.removeprefix("OBH_"): os.environ[name] for name in os.environ if name.startswith(prefixes)
        }
        ours = {"this app": ThisApp(shops.Shop(keys), False), "cold": ThisApp(shops.Shop(keys), True)}
        peers = {
            "django-iranian-payment": shops.IranianPayment(keys),
            "az-iranian-bank-gateways": shops.AzBankGateways(keys),
        }
        with shops.configured(keys):
            for bank in BANKS:
                apps = {name: app for name, app in (ours | peers).items() if bank in app.banks}
                rounds = WARM_UP + max(int(15 * scale), 1)
                times = [[one_payment(app, bank, remote) for app in apps.values()] for _ in range(rounds)]
                ms = {name: median(row[i] for row in times[WARM_UP:]) * 1000 for i, name in enumerate(apps)}
                best = min(ms[name] for name in peers if name in ms)
                print(
                    f"{bank}: {', '.join(f'{name} {each:.0f} ms' for name, each in ms.items())}; "
                    f"{best / ms['this app']:.2f} times as fast as the faster peer (aim 2), "
                    f"{best / ms['cold']:.2f} cold",
                    flush=True,
                )
