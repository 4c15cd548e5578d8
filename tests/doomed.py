"""Takes a payment for order 1, and kills its own process at the step that is named in the arguments."""

import os
import signal
import sys

import django
import requests


def die(*args, **kwargs):
    os.kill(os.getpid(), signal.SIGKILL)


def main(step):
    django.setup()
    from obh_django import services
    from obh_django.models import HistoryEntry
    from obh_django.providers import Hosted
    from obh_django.services import delivery, hosted
    from obh_django.signals import payment_completed

    def arm(steps):
        if step in steps:
            setattr(*steps[step], die)

    arm({"before the send": (Hosted, "create"), "after the send": (hosted, "record")})
    arm({"before the checkout's commit": (HistoryEntry, "save")})
    attempt = services.start_payment("1", amount=50_000, description="Tea")
    requests.post(attempt.checkout_url, {"action": "pay"}, allow_redirects=False, proxies={"http": ""})

    arm({"after the read": (hosted, "record"), "before the payment's commit": (HistoryEntry, "save")})
    arm({"before the delivery": (delivery, "deliver")})
    if step == "inside a receiver":
        payment_completed.connect(die)
    if step == "after the receivers' commit":
        payment_completed.connect(
            lambda **kwargs: delivery.transaction.on_commit(die, delivery.write_alias()), weak=False
        )
    services.sync_payment(attempt)


if __name__ == "__main__":
    main(sys.argv[1])
