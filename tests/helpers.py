import io
import json
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from threading import Barrier
from unittest import mock

import pytest
from django.conf import settings
from django.core import checks
from django.core.management import CommandError, call_command
from django.db import connections, router
from django.test import Client

from obh_django import conf, services
from obh_django.models import BankSession, HistoryEntry, PaymentAttempt
from obh_django.providers import Unclear
from obh_django.providers.registry import BANKS
from tests.orders.models import Heard

ROOT = Path(__file__).parent.parent
commits = pytest.mark.django_db(transaction=True, databases="__all__")
attempts = PaymentAttempt.current
#: The alias of the database that holds the app's tables.
PAYMENTS_DB = router.db_for_write(PaymentAttempt)


class Clock:
    """Stands in for timezone.now(). It moves a millisecond a call, so runs repeat exactly."""

    def __init__(self, start):
        self.moment = start

    def __call__(self):
        self.moment += timedelta(milliseconds=1)
        return self.moment

    def advance(self, **duration):
        self.moment += timedelta(**duration)


def prepare(order="1", **details):
    return services.prepare_payment(order, **{"amount": 50_000, "description": "Tea", **details})


def start(order="1", **details):
    return services.start_payment(order, **{"amount": 50_000, "description": "Tea", **details})


def fresh(attempt):
    return attempts().get(pk=attempt.pk)


def history(attempt):
    return list(HistoryEntry.current().filter(attempt=attempt))


def heard():
    """Like ["failed 1 superseded", "completed 2"], with attempt numbers."""
    rows = Heard.objects.order_by("pk")
    return [f"{row.signal} {row.number}{' superseded' if row.superseded else ''}" for row in rows]


def at_obh(obh, attempt):
    """The stand-in's own record of the payment, for a test to tamper with."""
    ledger = obh.server.ledger
    return ledger.payments[attempt.reference or ledger.orders[attempt.external_order_id]]


def pay_unseen(obh, attempt):
    """Pay at the bank a payment whose reference the shop may not have. Returns the reference."""
    reference = at_obh(obh, attempt)["reference"]
    obh.server.ledger.finish(reference, paid=True, webhook=False)
    return reference


def conflict(obh, order="1", fault="order_conflict"):
    obh.inject(fault)
    return services.sync_payment(prepare(order))


def late(obh, order="1"):
    return obh.pay(services.close_attempt(start(order)))


def duplicate(obh, order="1"):
    first = services.close_attempt(start(order))
    second = start(order)
    services.accept_payment(obh.pay(first))
    return obh.pay(second)


def post_webhook(body, headers):
    return Client(enforce_csrf_checks=True).post("/obh/webhook/", body, "application/json", headers=headers)


@contextmanager
def receiving(signal, receiver, sender=None):
    signal.connect(receiver, sender)
    try:
        yield
    finally:
        signal.disconnect(receiver, sender)


@contextmanager
def meanwhile(provider, method, action):
    """Run `action` once, after the provider has answered such a call and before the caller hears of it."""
    original, actions = getattr(provider, method), [action]

    def call(*args):
        try:
            return original(*args)
        finally:
            if actions:
                actions.pop()()

    with mock.patch.object(provider, method, call):
        yield
    assert not actions, f"{method} was never called"


def raising(error):
    def receiver(**kwargs):
        raise error

    return receiver


def race(*actions):
    """Run each action in its own thread and connection, at once. Returns results and exceptions alike."""
    barrier = Barrier(len(actions))

    def run(action):
        barrier.wait()
        try:
            return action()
        except Exception as error:
            return error
        finally:
            connections.close_all()

    with ThreadPoolExecutor(len(actions)) as pool:
        return list(pool.map(run, actions))


def spawn(*arguments, **options):
    """Start Python on this test's databases and stand-in."""
    names = {alias: connections[alias].settings_dict["NAME"] for alias in connections}
    env = {
        name: conf.text(name) for name in dir(settings) if name.startswith("OBH_") and name != "OBH_ACCOUNTS"
    }
    env |= {"DJANGO_SETTINGS_MODULE": "tests.settings", "TEST_DATABASE_NAMES": json.dumps(names)}
    command = [sys.executable, *arguments]
    return subprocess.Popen(
        command, env=os.environ | env, cwd=ROOT, text=True, stdout=subprocess.PIPE, **options
    )


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "The condition never came true."
        time.sleep(0.02)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def run_worker(clock, minutes, step=1):
    for _ in range(0, minutes, step):
        clock.advance(minutes=step)
        services.retry_pending()


def visit(attempt):
    """Load its pay page."""
    return Client().get(attempt.get_absolute_url())


def retry_pending_command(*arguments, name="retry-pending", out=None):
    """Returns the exit status and the output."""
    out = out or io.StringIO()
    try:
        call_command(name, *arguments, stdout=out)
    except CommandError as error:
        return error.returncode, out.getvalue() + str(error)
    return 0, out.getvalue()


def problems(**options):
    """The messages of the app's system checks, by ids such as "E001"."""
    return {
        message.id.removeprefix("obh_django."): str(message)
        for message in checks.run_checks(tags=["obh_django"], **options)
        if not message.is_silenced()
    }


def calls_of(obh, kind, provider=None):
    """How many calls of that kind the stand-ins have had."""
    return sum(call.kind == kind and provider in (None, call.provider) for call in obh.calls)


def paid_tabs(obh, *orders, **details):
    """A tab for each order, paid and not yet back."""
    return [obh.open_tab(start(order, **details)).pay() for order in orders]


def unverified(obh, *orders, **details):
    """Attempts whose customers have paid and come back, and whose verifies have had no clear answer."""
    tabs = paid_tabs(obh, *orders, **details)
    for tab in tabs:
        with mock.patch.object(BANKS[tab.books.code], "verify", side_effect=Unclear("9999")):
            tab.come_back()
    return [attempts().for_order(order).last() for order in orders]


def sessions_of(attempt, *fields):
    """The states of its sessions, oldest first, or these fields of each."""
    rows = BankSession.current().filter(attempt=attempt)
    return list(rows.values_list(*fields) if fields else rows.values_list("state", flat=True))
