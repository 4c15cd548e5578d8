"""Counts the threads that the app has started, in the processes that test_unattended.py runs."""

import sys
import threading
import time
import traceback
from urllib.request import ProxyHandler, build_opener

from django.core.handlers.wsgi import WSGIHandler
from django.test import Client, LiveServerTestCase, RequestFactory, TestCase

PAGE = "/admin/login/"


def count():
    """The other threads that are running the app's code."""
    time.sleep(0.2)
    stacks = [frame for thread, frame in sys._current_frames().items() if thread != threading.get_ident()]
    return sum(
        any(
            each.f_globals["__name__"].startswith("obh_django.")
            for each, _line in traceback.walk_stack(frame)
        )
        for frame in stacks
    )


def after_real_requests():
    for _ in range(3):
        WSGIHandler()(RequestFactory().get(PAGE).environ, lambda status, headers: None).close()
    return count()


def after_a_test_request():
    Client().get(PAGE)
    return count()


class WithTheTestClient(TestCase):
    databases = "__all__"

    def test_no_thread(self):
        assert (self.client.get(PAGE).status_code, count()) == (200, 0)


class WithALiveServer(LiveServerTestCase):
    databases = "__all__"

    def test_no_thread(self):
        with build_opener(ProxyHandler({})).open(self.live_server_url + PAGE) as response:
            assert (response.status, count()) == (200, 0)
