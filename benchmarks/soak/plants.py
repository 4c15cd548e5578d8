"""Faults to put into the shop on purpose, to see the audit fail."""

from importlib import import_module
from unittest import mock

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


PLANTS = {
    "sadad-callbacks-refused": _refuse_paid_sadad_callbacks,
    "zarinpal-never-found": lambda: mock.patch.object(
        Zarinpal, "inquire", return_value=Inquiry.UNPAID
    ).start(),
    "shop-not-asked": lambda: before_capture.disconnect(import_module(_RECEIVERS).check),
    "shipped-twice": lambda: payment_completed.connect(import_module(_RECEIVERS).ship, dispatch_uid="again"),
}
