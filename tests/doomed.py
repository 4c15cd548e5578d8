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
    from obh_django import client, services
    from obh_django.models import sql
    from obh_django.services import delivery, sync
    from obh_django.signals import payment_completed

    def arm(steps):
        if step in steps:
            setattr(*steps[step], die)

    arm({"before the send": (client, "create_payment"), "after the send": (sync, "record")})
    arm({"before the checkout's commit": (sql, "insert")})
    attempt = services.start_payment("1", amount=50_000, description="Tea")
    requests.post(attempt.checkout_url, {"action": "pay"}, allow_redirects=False, proxies={"http": ""})

    arm({"after the read": (sync, "record"), "before the payment's commit": (sql, "insert")})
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
