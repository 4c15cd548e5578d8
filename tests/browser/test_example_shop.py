"""The example shop in Chromium, as one web process with no worker, and a middleware that writes to the session.

The shop is on localhost and the stand-ins on 127.0.0.1. Those are two sites, so a gateway's POST brings no cookies.
"""

import os
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from example_project.demo import stand_ins
from obh_django.testing.standalone import serve_shop
from tests.browser.conftest import PHONE, buy, check_out, pay_at_the_bank, reach_the_bank, see, sign_in, speak
from tests.browser.shop import is_listening
from tests.helpers import ROOT, free_port, wait_until

pytestmark = pytest.mark.browser

SET_UP = """
from django.core.management import call_command
call_command("migrate", verbosity=0)
from django.contrib.auth.models import User
from example_project.shop.models import Product
User.objects.create_superuser("staff", password="staff")
Product.objects.create(name="Tea", persian_name="چای", price=500_000, stock=99)
"""


class Shop:
    def __init__(self, url, stand_in):
        self.url, self.stand_in = url, stand_in

    def kept(self):
        payments = [each for bank in self.stand_in.banks.values() for each in bank.payments.values()]
        return sum(each.amount for each in payments if each.is_kept)


@contextmanager
def running_shop(database_url):
    port = free_port()
    url = f"http://localhost:{port}"
    with serve_shop(f"{url}/obh", free_port()) as stand_in:
        env = os.environ | {
            **stand_ins.environment(stand_in),
            "DJANGO_SETTINGS_MODULE": "tests.browser.visit_counting",
            "ENV_FILE": ".env.example",
            "DATABASE_URL": database_url,
            "OBH_RETURN_URL": f"{url}/obh/return/",
            "OBH_GATEWAYS": "mellat,sadad",
        }
        manage = [sys.executable, "manage.py"]
        subprocess.run([*manage, "shell", "--no-imports", "-c", SET_UP], cwd=ROOT, env=env, check=True)
        serve = [*manage, "runserver", f"127.0.0.1:{port}", "--noreload", "--insecure"]
        with subprocess.Popen(serve, cwd=ROOT, env=env) as server:
            try:
                wait_until(lambda: is_listening(port))
                yield Shop(url, stand_in)
            finally:
                server.terminate()


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    with running_shop(f"sqlite:///{tmp_path_factory.mktemp('shop')}/shop.sqlite3") as shop:
        yield shop


@pytest.fixture
def page(browser, shop):
    with browser.new_context(base_url=shop.url, viewport=PHONE) as phone:
        yield phone.new_page()


def two_tabs(page, first_bank, second_bank):
    buy(page)
    second = page.context.new_page()
    second.goto(page.url)
    for tab, bank in ((page, first_bank), (second, second_bank)):
        check_out(tab, bank)
        reach_the_bank(tab)
    return page, second


@pytest.mark.parametrize("cancelled", [0, 1], ids=["older", "newer"])
def test_a_cancel_in_one_tab_and_a_payment_in_the_other_is_paid_once(shop, page, cancelled):
    before, tabs = shop.kept(), two_tabs(page, "mellat", "mellat")
    pay_at_the_bank(tabs[cancelled], "cancel")
    tabs[cancelled].wait_for_selector("#pay")
    pay_at_the_bank(tabs[1 - cancelled])
    see(tabs[1 - cancelled], "Paid. Thank you!")
    assert shop.kept() - before == 500_000


def test_picking_another_bank_and_then_paying_the_first_is_paid_once(shop, page):
    before, (first, second) = shop.kept(), two_tabs(page, "mellat", "sadad")
    pay_at_the_bank(first)
    see(first, "Paid. Thank you!")
    assert "Mellat" in first.inner_text("#receipt")
    pay_at_the_bank(second)
    see(second, "already paid by another payment")
    assert shop.kept() - before == 500_000


def test_a_customer_is_still_signed_in_after_mellat(page):
    sign_in(page)
    buy(page)
    check_out(page, "mellat")
    pay_at_the_bank(page)
    see(page, "Paid. Thank you!")
    page.goto("/admin/")
    assert "/login/" not in page.url


@pytest.mark.parametrize(("language", "name"), [("en", "Mellat"), ("fa", "ملت")])
def test_a_customer_whose_bank_is_down_is_told_which_and_pays_at_another(shop, page, language, name):
    before = shop.kept()
    shop.stand_in.own_faults["mellat"].inject("outage", times=None, on="any")
    speak(page, language, host="localhost")
    buy(page)
    check_out(page, "mellat")
    see(page, name, f"bank-down-{language}")
    assert name in page.inner_text(".obh-card h1")
    page.click("#obh-another-bank")
    assert name in page.inner_text("[role=status]")
    see(page, name, f"bank-down-shop-{language}")
    check_out(page, "sadad")
    pay_at_the_bank(page)
    page.wait_for_selector("#receipt")
    assert shop.kept() - before == 500_000


class Postgres:
    """A server of the test's own, since the test stops it."""

    def __init__(self, programs, folder):
        self.programs, self.folder, self.port = programs, folder, free_port()
        self.url = f"postgres://obh@127.0.0.1:{self.port}/postgres"
        self.user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
        shutil.chown(folder, self.user or os.geteuid())
        self.run("initdb", "-U", "obh", "-A", "trust", "-E", "UTF8", "--no-sync")

    def run(self, program, *arguments):
        command = [self.programs / program, "-D", "data", *arguments]
        subprocess.run(command, cwd=self.folder, user=self.user, check=True, stdout=subprocess.DEVNULL)

    def start(self):
        self.run("pg_ctl", "start", "-l", "log", "-o", f"-p {self.port} -h 127.0.0.1 -k {self.folder} -F")

    def stop(self):
        if Path(self.folder, "data/postmaster.pid").exists():
            self.run("pg_ctl", "stop", "-m", "fast")


def test_a_customer_who_comes_back_while_postgresql_is_stopped_ends_paid_unaided(browser):
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)
    assert programs, "Run: apt-get install postgresql"
    with ExitStack() as stack:
        postgres = Postgres(programs, stack.enter_context(TemporaryDirectory()))
        stack.callback(postgres.stop)
        postgres.start()
        shop = stack.enter_context(running_shop(postgres.url))
        page = stack.enter_context(browser.new_context(base_url=shop.url, viewport=PHONE)).new_page()
        page.set_default_timeout(60_000)
        buy(page)
        check_out(page, "mellat")
        reach_the_bank(page)

        postgres.stop()
        back_at = time.monotonic() + 30
        pay_at_the_bank(page)
        see(page, "tries again by itself", "database-away")
        page.wait_for_timeout(max(0, back_at - time.monotonic()) * 1000)
        assert shop.kept() == 0
        postgres.start()
        see(page, "Paid. Thank you!")
        assert shop.kept() == 500_000
