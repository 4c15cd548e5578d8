"""The demo, as `make demo` runs it, in headless Chromium. SCREENSHOTS names a folder for pictures.

Each test module has a freshly seeded demo of its own.
"""

import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import uuid
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
import requests

from tests.helpers import ROOT, free_port

FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
PHONE, DESK = {"width": 390, "height": 800}, {"width": 1360, "height": 900}


class Demo:
    """An `order` is the number that `buy` returns, and an `attempt` is a row's id."""

    def __init__(self, folder):
        self.folder, self.ports = folder, (free_port(), free_port())
        self.url, self.stand_in_url = (f"http://127.0.0.1:{port}" for port in self.ports)

    @contextmanager
    def running(self, **settings):
        env = os.environ | {
            **settings,
            "DJANGO_SETTINGS_MODULE": "example_project.settings",
            "ENV_FILE": ".env.example",
            "DATABASE_URL": f"sqlite:///{self.folder}/shop.sqlite3",
            "OBH_BASE_URL": self.stand_in_url,
            "OBH_RETURN_URL": f"{self.url}/obh/return/",
        }
        command = [sys.executable, "manage.py", "demo", "--state", self.folder / "obh.json"]
        with subprocess.Popen(
            command, cwd=ROOT, env=env, stdout=subprocess.PIPE, text=True, start_new_session=True
        ) as demo:
            try:
                assert any("Ctrl-C" in line for line in demo.stdout)
                yield self
            finally:
                os.killpg(demo.pid, signal.SIGINT)
        assert demo.returncode == 0

    def rows(self, sql, *values):
        """Run a statement on the shop's database, and commit it."""
        with closing(sqlite3.connect(self.folder / "shop.sqlite3")) as database, database:
            return database.execute(sql, values).fetchall()

    def attempts(self, order):
        sql = "SELECT id, public_id, status, provider, needs_review FROM obh_django_paymentattempt"
        return [
            {"id": pk, "url": f"/obh/pay/{uuid.UUID(public_id)}/", "status": status}
            | {"provider": provider, "needs_review": bool(needs_review)}
            for pk, public_id, status, provider, needs_review in self.rows(
                f"{sql} WHERE order_id = ? ORDER BY id", str(order)
            )
        ]

    def signals(self, attempt):
        sql = "SELECT signal_name FROM obh_django_historyentry WHERE attempt_id = ? AND delivered_at NOT NULL"
        return [name.removeprefix("payment_") for (name,) in self.rows(f"{sql} ORDER BY id", attempt)]

    def shipments(self, order):
        return len(self.rows("SELECT id FROM shop_shipment WHERE order_id = ?", order))

    def ledger(self):
        """The stand-ins' books: `banks[name][token]`, hosted `payments`, and `reports`."""
        return self._control("GET", "ledger")

    def bank_payments(self, order):
        """What the banks know of an order, oldest first."""
        sql = """SELECT bank, token || long_token FROM obh_django_banksession AS s JOIN obh_django_paymentattempt AS a
            ON a.id = s.attempt_id WHERE order_id = ? ORDER BY s.id"""
        sessions, banks = self.rows(sql, str(order)), self.ledger()["banks"]
        return [banks[bank][token] | {"bank": bank} for bank, token in sessions]

    def hosted_payments(self, order):
        payments = self.ledger()["payments"].values()
        return [each for each in payments if (each["externalOrderId"] or "").split("~")[0] == str(order)]

    def kept(self, order):
        """The rials that the banks have kept for an order, less refunds."""
        payments = self.bank_payments(order)
        return sum(each["amount"] - each["refunded"] for each in payments if each["state"] == "kept")

    def fault(self, name=None, **plan):
        """Plan a fault (`times`, `on`, `provider`) in place of any other. With no name, end them all."""
        self._control("POST", "fault", json={"name": name, **plan} if name else {})

    def recover(self):
        """End every fault, and let the shop know at once."""
        self.fault()
        self.rows("DELETE FROM obh_django_breaker")

    def _control(self, method, path, **options):
        with requests.Session() as session:
            session.trust_env = False
            response = session.request(method, f"{self.stand_in_url}/control/{path}", timeout=5, **options)
        assert response.ok, response.text
        return response.json()


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    with Demo(tmp_path_factory.mktemp("demo")).running() as demo:
        yield demo


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)


@pytest.fixture
def page(browser, demo):
    """A customer's phone."""
    with browser.new_context(base_url=demo.url, viewport=PHONE) as phone:
        yield phone.new_page()
    demo.recover()


@pytest.fixture
def desk(browser, demo):
    """A member of staff, signed in at a desktop."""
    with browser.new_context(base_url=demo.url, viewport=DESK) as context:
        yield sign_in(context.new_page())
    demo.recover()


def sign_in(page):
    page.goto("/admin/login/?next=/admin/")
    page.fill("[name=username]", "staff")
    page.fill("[name=password]", "staff")
    page.click("#login-form [type=submit]")
    page.wait_for_url("/admin/")
    return page


def speak(page, language, host="127.0.0.1"):
    page.context.add_cookies([{"name": "django_language", "value": language, "domain": host, "path": "/"}])


def press(page, name):
    page.get_by_role("button", name=name, exact=True).first.click()


def see(page, text, picture=None):
    """Wait for the text, and check that the page fits its screen."""
    page.get_by_text(text).first.wait_for()
    page.wait_for_load_state()
    assert page.evaluate("document.documentElement.scrollWidth <= document.documentElement.clientWidth")
    if picture and (folder := os.environ.get("SCREENSHOTS")):
        page.screenshot(path=Path(folder) / f"{picture}.png", full_page=True)


def buy(page, product=0):
    """Make an order, stay on its page, and return its number. Like those below, it works in either language."""
    page.goto("/")
    page.locator(".products button").nth(product).click()
    return int(page.get_attribute("[data-order]", "data-order"))


def use_panel(page, choice):
    """Press one of the demo's own buttons on an order's page, by its value."""
    page.click(f"#demo button[value={choice}]")
    page.wait_for_load_state()


def check_out(page, bank=""):
    """Choose a bank on an order's page, or leave it to the shop, and press Pay."""
    if bank:
        page.check(f"[name=gateway][value={bank}]")
    if bank in ("digipay", "snapppay"):
        page.fill("[name=mobile]", "۰۹۱۲ ۳۴۵ ۶۷۸۹")
    page.click("#pay")


def reach_the_bank(page):
    page.wait_for_selector("button[name=action][value=pay]")


def pay_at_the_bank(page, action="pay"):
    """Pay, or "cancel", and come back to the shop."""
    reach_the_bank(page)
    bank = "/".join(page.url.split("/")[:3])
    page.click(f"button[name=action][value={action}]")
    page.wait_for_url(lambda url: not url.startswith(bank))
