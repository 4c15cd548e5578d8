"""A shop that runs only its web server, as real processes. Its clock is moved on, so no test waits out a gap."""

import os
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import count
from urllib.parse import urlsplit

import pytest
import requests
from django.db import connection

from obh_django import services
from tests.helpers import attempts, calls_of, commits, free_port, paid_tabs, spawn, unverified, wait_until
from tests.orders.models import Heard
from tests.services import threads

pytestmark = [pytest.mark.slow, commits]

SERVERS = {
    "gunicorn": "-m gunicorn tests.services.shop:wsgi --bind 127.0.0.1:{port}",
    "uvicorn": "-m uvicorn tests.services.shop:asgi --port {port} --no-access-log",
}
LOOP = """
import tests.services.shop
from django.core.management import call_command
call_command("retry-pending", "--loop")
"""


class Shop:
    def __init__(self, folder, stack):
        self.folder, self.stack, self.minutes = folder, stack, count()

    def run(self, *arguments):
        process = self.stack.enter_context(spawn(*arguments, start_new_session=True))
        self.stack.callback(self.kill, process)
        return process

    def serve(self, server="gunicorn"):
        """Returns the process, once it has answered a request that has nothing to do with payments."""
        port = free_port()
        self.url, process = f"http://127.0.0.1:{port}", self.run(*SERVERS[server].format(port=port).split())
        assert wait_until(lambda: self.request("GET", threads.PAGE))
        return process

    def kill(self, process):
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def request(self, method, path, **options):
        with suppress(requests.ConnectionError), requests.Session() as browser:
            browser.trust_env = False
            return browser.request(method, self.url + path, allow_redirects=False, timeout=60, **options)

    def come_back(self, tab):
        return self.request("POST", urlsplit(tab.way_back.url).path, data=tab.way_back.fields)

    def skip_a_minute(self):
        (self.folder / f"minute-{next(self.minutes)}").touch()

    def notes(self, name):
        path = self.folder / name
        return path.read_text().splitlines() if path.exists() else []


@pytest.fixture
def shop(obh, tmp_path, monkeypatch):
    obh.use_bank("mellat")
    monkeypatch.setenv("SHOP_FOLDER", str(tmp_path))
    with ExitStack() as stack:
        yield Shop(tmp_path, stack)


def fulfilments():
    return Counter(Heard.objects.filter(signal="completed").values_list("order_id", flat=True))


@pytest.mark.databases
@pytest.mark.skipif(connection.vendor == "mysql", reason="It is slow, and the races cover MySQL's locks.")
@pytest.mark.parametrize("server", SERVERS)
def test_the_web_server_alone_fulfils_each_order_once_across_a_sigkill(obh, shop, server):
    pytest.importorskip(server)
    orders = ["answers-lost", "receiver-fails", "killed"]
    lost, failing, killed = paid_tabs(obh, *orders)
    process = shop.serve(server)

    obh.inject("lost_answer", times=3, on="verify")
    shop.come_back(lost)
    shop.come_back(failing)
    assert (obh.kept("receiver-fails"), shop.notes("failures"), fulfilments()) == (
        50_000,
        ["receiver-fails"],
        {},
    )
    shop.skip_a_minute()
    wait_until(lambda: len(fulfilments()) == 2)

    obh.inject("hang", on="verify")
    with ThreadPoolExecutor() as browser:
        browser.submit(shop.come_back, killed)
        wait_until(lambda: "hang" in [call.fault for call in obh.calls])
        shop.kill(process)
    shop.skip_a_minute()
    process = shop.serve(server)
    wait_until(lambda: len(fulfilments()) == 3)

    process.terminate()
    assert process.wait(20) in (0, -signal.SIGTERM)
    assert fulfilments() == dict.fromkeys(orders, 1)
    assert [(each.outcome, each.needs_review, obh.kept(each.order_id)) for each in attempts()] == [
        ("paid", False, 50_000)
    ] * 3


def test_retry_pending_takes_the_work_over_and_an_idle_server_only_reads_a_little(obh, shop, monkeypatch):
    pytest.importorskip("gunicorn")
    (loops_folder := shop.folder / "loop").mkdir()
    loop_side = Shop(loops_folder, shop.stack)
    with monkeypatch.context() as patch:
        patch.setenv("SHOP_FOLDER", str(loops_folder))
        loop = loop_side.run("-c", LOOP)
    wait_until(lambda: services.health().last_pass_at)
    shop.serve()

    before, began = len(shop.notes("statements")), time.monotonic()
    for order in "ab":
        unverified(obh, order)
        attempts().filter(order_id=order).update(check_at=attempts().first().created_at)
        wait_until(lambda order=order: fulfilments()[order])
    assert (shop.notes("calls"), loop_side.notes("calls").count("verify")) == ([], 2)
    statements = shop.notes("statements")[before:]
    assert set(statements) <= {"SELECT"}
    assert len(statements) <= 3 + (time.monotonic() - began) / 2

    shop.kill(loop)
    unverified(obh, "after")
    for _ in range(3):
        shop.skip_a_minute()
    wait_until(lambda: fulfilments()["after"])
    assert (shop.notes("calls").count("verify"), calls_of(obh, "verify")) == (1, 3)


def test_an_idle_server_alone_makes_about_thirty_reads_a_minute_and_no_write(shop):
    pytest.importorskip("gunicorn")
    shop.serve()
    wait_until(lambda: services.health().last_pass_at)
    time.sleep(1)
    before = len(shop.notes("statements"))
    time.sleep(10)
    statements = shop.notes("statements")[before:]
    assert (set(statements), len(statements) <= 6, services.health().ok) == ({"SELECT"}, True, True)


def output_of(*arguments):
    with spawn(*arguments) as process:
        output = process.stdout.read()
    assert process.returncode == 0, output
    return output.split()


@pytest.mark.parametrize(("switch", "started"), [("", "1"), ("false", "0")])
def test_real_requests_start_one_thread_unless_it_is_switched_off(obh, monkeypatch, switch, started):
    monkeypatch.setenv("OBH_AUTO_RETRY", switch)
    code = "import django; django.setup(); from tests.services import threads; print(threads.after_real_requests())"
    assert output_of("-c", code) == [started]


def test_no_thread_starts_in_a_management_command(obh):
    code = "from tests.services import threads; print(threads.after_a_test_request())"
    assert output_of("-m", "django", "shell", "--verbosity=0", "--command", code) == ["0"]


def test_no_thread_starts_under_djangos_test_runner(obh):
    assert "2" in output_of("-m", "django", "test", threads.__name__, "--noinput")


def test_no_thread_starts_under_pytest():
    assert threads.after_real_requests() == 0


@pytest.mark.databases
@pytest.mark.skipif(
    connection.vendor == "sqlite", reason="There a receiver's transaction holds the whole file."
)
def test_the_loop_goes_on_taking_new_work_while_a_receiver_hangs(obh, shop):
    unverified(obh, "receiver-hangs")
    shop.skip_a_minute()
    shop.run("-c", LOOP)
    wait_until(lambda: shop.notes("hangs"))
    unverified(obh, "next")
    for _ in range(5):
        shop.skip_a_minute()
    wait_until(fulfilments)
    assert (fulfilments(), shop.notes("hangs")) == ({"next": 1}, ["receiver-hangs"])
