"""The site that test_unattended.py serves. The test steers it, and hears from it, through files in SHOP_FOLDER."""

import os
import threading
from datetime import timedelta
from pathlib import Path

from django.conf import settings
from django.core.asgi import get_asgi_application
from django.core.wsgi import get_wsgi_application
from django.db.backends.signals import connection_created
from django.dispatch import receiver
from django.utils import timezone

from obh_django.signals import payment_completed, provider_called

FOLDER = Path(os.environ["SHOP_FOLDER"])
real_now = timezone.now
timezone.now = lambda: real_now() + timedelta(minutes=len(list(FOLDER.glob("minute-*"))))
settings.ALLOWED_HOSTS = ["127.0.0.1"]
wsgi, asgi = get_wsgi_application(), get_asgi_application()


def note(name, line):
    with (FOLDER / name).open("a") as file:
        print(line, file=file)


@receiver(payment_completed)
def fail_once(attempt, **kwargs):
    if attempt.order_id == "receiver-fails" and not (FOLDER / "failures").exists():
        note("failures", attempt.order_id)
        raise ConnectionError("The warehouse is closed.")


@receiver(provider_called)
def note_call(call, **kwargs):
    note("calls", call)


@receiver(connection_created)
def note_statements(connection, **kwargs):
    if note_statement not in connection.execute_wrappers:
        connection.execute_wrappers.append(note_statement)


def note_statement(execute, sql, params, many, context):
    note("statements", sql.split()[0])
    return execute(sql, params, many, context)


@receiver(payment_completed)
def hang(attempt, **kwargs):
    if attempt.order_id == "receiver-hangs":
        note("hangs", attempt.order_id)
        threading.Event().wait()
