"""Does one job, and kills its own process at the step that is named: `python -m tests.doomed JOB STEP ...`."""

import json
import os
import signal
import sys

import django
import requests
from django.test.utils import setup_test_environment

django.setup()

from obh_django import services  # noqa: E402
from obh_django.models import HistoryEntry, PaymentAttempt  # noqa: E402
from obh_django.providers import http  # noqa: E402
from obh_django.providers.obh import Hosted  # noqa: E402
from obh_django.providers.registry import BANKS  # noqa: E402
from obh_django.services import (
    hosted,
    outbox,
    results,
)
from obh_django.services.bank import (
    capture,
)
from obh_django.signals import payment_completed  # noqa: E402
from obh_django.testing.tabs import browse  # noqa: E402


def die(*args, **kwargs):
    os.kill(os.getpid(), signal.SIGKILL)


def arm(step, places):
    if step in places:
        setattr(*places[step], die)


def arm_delivery(step):
    arm(step, {"before the delivery": (delivery, "deliver")})
    if step == "inside a receiver":
        payment_completed.connect(die)
    if step == "after the receivers' commit":
        payment_completed.connect(
            lambda **kwargs: outbox.transaction.on_commit(die, outbox.write_alias()), weak=False
        )


def pay_through_obh(step):
    arm(step, {"before the send": (Hosted, "create"), "after the send": (hosted, "record")})
    arm(step, {"before the checkout's commit": (HistoryEntry, "save")})
    attempt = services.start_payment("1", amount=50_000, description="Tea")
    requests.post(attempt.checkout_url, {"action": "pay"}, allow_redirects=False, proxies={"http": ""})

    arm(step, {"after the read": (hosted, "record"), "before the payment's commit": (HistoryEntry, "save")})
    arm_delivery(step)
    services.sync_payment(attempt)


def serve_a_callback(step, bank, way_back):
    arm(step, {"before the claim": (capture, "claim"), "after the claim": (BANKS[bank], "verify")})
    arm(step, {"after the verify": (results, "record_money")})
    arm_delivery(step)
    if step == "before the settle":
        exchange = http.exchange
        http.exchange = lambda request, **options: (
            die() if b"bpSettleRequest" in request.data else exchange(request, **options)
        )
    setup_test_environment()
    browse(**json.loads(way_back))


def refund(step, bank):
    arm(step, {"after it is stored": (BANKS[bank], "refund"), "after it is sent": (refund_calls, "_record")})
    services.refund_payment(PaymentAttempt.current().get(), key="returned")


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
