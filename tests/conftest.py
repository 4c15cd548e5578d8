import gc
import sys
import time

import pytest
from django.db import connections
from django.test import Client
from django.utils import timezone, translation

from obh_django.signals import payment_completed
from tests.helpers import Clock, prepare
from tests.orders.models import Order, User, hear


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "obh" in item.fixturenames and not item.get_closest_marker("django_db"):
            item.add_marker(pytest.mark.django_db(databases="__all__"))
    gc.freeze()  # Otherwise each full collection walks everything that was imported.


@pytest.fixture(autouse=True)
def rests(monkeypatch):
    """The seconds that the app would have slept between tries at a call. It does not sleep them."""
    skipped, sleep = [], time.sleep

    def sleep_unless_between_tries(seconds):
        is_between_tries = sys._getframe(1).f_globals["__name__"] == "obh_django.services.calls"
        (skipped.append if is_between_tries else sleep)(seconds)

    monkeypatch.setattr(time, "sleep", sleep_unless_between_tries)
    return skipped


@pytest.fixture(autouse=True)
def _english():
    yield
    translation.deactivate()


@pytest.fixture
def clock(monkeypatch):
    clock = Clock(timezone.now())
    monkeypatch.setattr(timezone, "now", clock)
    return clock


@pytest.fixture
def due(obh, clock):
    """Makes hosted attempts that nobody has sent, and that the worker should now look at."""

    def make(count):
        made = [prepare(number) for number in range(count)]
        clock.advance(minutes=1)
        return made

    return make


@pytest.fixture
def order(obh):
    return Order.objects.create()


@pytest.fixture
def atomic_requests(monkeypatch):
    for alias in connections:
        monkeypatch.setitem(connections[alias].settings_dict, "ATOMIC_REQUESTS", True)


@pytest.fixture
def staff(obh, atomic_requests):
    client = Client()
    client.force_login(User.objects.create(email="staff@shop.example", is_superuser=True))
    return client


@pytest.fixture
def no_receivers():
    payment_completed.disconnect(hear)
    yield
    payment_completed.connect(hear)
