"""`retry-pending --loop`, in a shop whose receiver hangs on the order "hangs".

It makes the file "hanging" in the folder that it is given, and hangs until there is a file "mended".
"""

import sys
from datetime import timedelta
from pathlib import Path
from time import sleep

import django
from django.core.management import call_command
from django.utils import timezone

from obh_django.signals import payment_completed

FOLDER = Path(sys.argv[1])


def hang(attempt, **kwargs):
    if attempt.order_id == "hangs":
        (FOLDER / "hanging").touch()
        while not (FOLDER / "mended").exists():
            sleep(0.1)


def now(real=timezone.now):
    """Five minutes pass as the receiver hangs, so that its signal falls due again while its row is locked."""
    return real() + timedelta(minutes=5 * (FOLDER / "hanging").exists())


if __name__ == "__main__":
    timezone.now = now
    django.setup()
    payment_completed.connect(hang)
    call_command("retry-pending", "--loop", verbosity=0)
