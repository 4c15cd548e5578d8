"""Faults to put into the shop on purpose, to see the audit fail."""

from importlib import import_module
from typing import Any
from unittest import mock
from uuid import uuid4

from obh_django.providers import Callback, Inquiry, Purchase
from obh_django.providers.sadad import Sadad
from obh_django.providers.zarinpal import Zarinpal
from obh_django.signals import before_capture, payment_completed

_RECEIVERS = "benchmarks.soak.shop.receivers"  # It needs Django to be set up.


def _refuse_paid_sadad_callbacks() -> None:
    read = Sadad.read_callback

    def refuse(self: Sadad, purchase: Purchase, fields: dict[str, str]) -> Callback:
        if (callback := read(self, purchase, fields)).paid:
            raise ValueError("planted")
        return callback

    mock.patch.object(Sadad, "read_callback", refuse).start()


def _replace_the_attempt_at_each_checkout() -> None:
    views = import_module("benchmarks.soak.shop.urls")
    checkout = views.checkout

    def on_new_terms(*args: Any, **details: Any) -> Any:
        return checkout(*args, **details | {"metadata": {"serial": uuid4().hex}, "replace": True})

    mock.patch.object(views, "checkout", on_new_terms).start()


PLANTS = {
    "another-bank-voids-the-first": _replace_the_attempt_at_each_checkout,
    "sadad-callbacks-refused": _refuse_paid_sadad_callbacks,
    "zarinpal-never-found": lambda: mock.patch.object(
        Zarinpal, "inquire", return_value=Inquiry.UNPAID
    ).start(),
    "shop-not-asked": lambda: before_capture.disconnect(import_module(_RECEIVERS).check),
    "shipped-twice": lambda: payment_completed.connect(import_module(_RECEIVERS).ship, dispatch_uid="again"),
}
