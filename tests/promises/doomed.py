"""Jobs that run in a process of their own, which sends itself SIGKILL at the step that is named."""

import multiprocessing
import os
import signal
from unittest import mock

import django
import requests
from django.apps import apps
from django.conf import settings
from django.db import connections, transaction
from django.db.models.signals import post_save
from django.test import override_settings
from django.urls import get_resolver
from django.utils import timezone

if not apps.ready:
    django.setup()

from obh_django import services, signals
from obh_django.models import HistoryEntry
from obh_django.testing.tabs import browse
from tests.helpers import Clock, attempts, start

# Each process is forked from one that has done all the importing.
get_resolver().url_patterns  # noqa: B018
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload([__name__])


def kill(job, *arguments):
    """Run the job on this test's databases, stand-ins and clock, and require it to die."""
    ours = {
        name: getattr(settings, name)
        for name in dir(settings)
        if name.startswith("OBH_") or name == "ALLOWED_HOSTS"
    }
    databases = {alias: connections[alias].settings_dict["NAME"] for alias in connections}
    process = FORKS.Process(target=_run, args=(ours, databases, timezone.now(), job, arguments))
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL, f"{job.__name__} was to die at {arguments[0]!r}."


def _run(ours, databases, now, job, arguments):
    for alias, name in databases.items():
        connections[alias].settings_dict["NAME"] = name
    with override_settings(**ours), mock.patch.object(timezone, "now", Clock(now)):
        job(*arguments)


def die(*args, **kwargs):
    os.kill(os.getpid(), signal.SIGKILL)


def die_on_commit(**kwargs):
    transaction.on_commit(die, attempts().db)


def die_before_a_request(that_has=b""):
    send = requests.adapters.HTTPAdapter.send

    def send_or_die(adapter, request, **options):
        body = request.body or b""
        if (
            that_has
            in request.url.encode().lower() + (body if isinstance(body, bytes) else body.encode()).lower()
        ):
            die()
        return send(adapter, request, **options)

    requests.adapters.HTTPAdapter.send = send_or_die


def arm(step):
    match step:
        case "before the call":
            die_before_a_request()
        case "before the settle":
            die_before_a_request(that_has=b"settle")
        case "after the call":
            signals.provider_called.connect(die)
        case "before the commit":
            post_save.connect(die, HistoryEntry)
        case "after the commit":
            post_save.connect(die_on_commit, HistoryEntry)
        case "inside a receiver":
            signals.payment_completed.connect(die)
        case "after the receivers' commit":
            signals.payment_completed.connect(die_on_commit)


def check_out(step, order):
    arm(step)
    start(order)


def come_back(step, way_back):
    arm(step)
    browse(**vars(way_back))


def refund(step, order):
    arm(step)
    services.refund_payment(attempts().for_order(order).get(), key="returned")
