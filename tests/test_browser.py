"""The demo, as `make demo` runs it, in headless Chromium. SCREENSHOTS names a folder for pictures."""

import json
import os
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import uuid
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from obh_django.models import Reason
from tests.helpers import ROOT, free_port

pytestmark = pytest.mark.browser
FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


class Demo:
    def __init__(self, folder):
        self.folder, self.ports = folder, (free_port(), free_port())
        self.url = f"http://127.0.0.1:{self.ports[0]}"

    @contextmanager
    def running(self):
        env = os.environ | {
            "DJANGO_SETTINGS_MODULE": "example_project.settings",
            "ENV_FILE": ".env.example",
            "DATABASE_URL": f"sqlite:///{self.folder}/shop.sqlite3",
            "OBH_BASE_URL": f"http://127.0.0.1:{self.ports[1]}",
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
        with closing(sqlite3.connect(self.folder / "shop.sqlite3")) as database:
            return database.execute(sql, values).fetchall()

    def signals(self, attempt):
        sql = "SELECT signal_name FROM obh_django_historyentry WHERE attempt_id = ? AND delivered_at NOT NULL"
        sql += " ORDER BY id"
        return [name.removeprefix("payment_") for (name,) in self.rows(sql, attempt)]

    def shipments(self, order):
        return len(self.rows("SELECT id FROM shop_shipment WHERE order_id = ?", order))

    def payments(self, order):
        everything = json.loads((self.folder / "obh.json").read_text())["payments"].values()
        return [payment for payment in everything if payment["externalOrderId"].split("~")[0] == str(order)]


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
    with browser.new_context(
        base_url=demo.url, java_script_enabled=False, viewport={"width": 390, "height": 800}
    ) as phone:
        yield phone.new_page()


@pytest.fixture
def desk(browser, demo):
    with browser.new_context(base_url=demo.url, viewport={"width": 1360, "height": 900}) as context:
        page = context.new_page()
        page.goto("/admin/")
        page.fill("[name=username]", "staff")
        page.fill("[name=password]", "staff")
        press(page, "Log in")
        yield page


def press(page, name):
    page.get_by_role("button", name=name, exact=True).first.click()


def see(page, text, picture=None):
    page.get_by_text(text).first.wait_for()
    page.wait_for_load_state()
    assert page.evaluate("document.documentElement.scrollWidth <= document.documentElement.clientWidth")
    if picture and (folder := os.environ.get("SCREENSHOTS")):
        page.screenshot(path=Path(folder) / f"{picture}.png", full_page=True)


def buy(page, fault="No fault"):
    page.goto("/")
    see(page, "The Tea Shelf", "shop")
    press(page, "Buy")
    press(page, fault)
    see(page, "Demo: break", "order")
    return page.inner_text("h1").split()[-1]


def test_a_lost_answer_gives_one_payment_and_one_fulfilment(demo, page):
    order = buy(page, "Lost answer")
    press(page, "Pay")
    see(page, "FAKE BANK", "bank")
    assert page.inner_text("#referer") == f"{demo.url}/"
    press(page, "Pay")
    see(page, "Paid. Thank you!", "order-paid")
    assert (len(demo.payments(order)), demo.shipments(order)) == (1, 1)
    assert demo.rows("SELECT COUNT(*) FROM obh_django_historyentry WHERE replayed") == [(1,)]
    page.get_by_text("Attempt 1").click()
    see(page, "Payment received", "outcome-paid")


def test_a_cancelled_payment_is_paid_as_attempt_two(demo, page):
    order = buy(page)
    press(page, "Pay")
    see(page, "FAKE BANK")
    press(page, "Cancel")
    page.get_by_text("Attempt 1").click()
    see(page, "The payment was not made", "outcome-unpaid")
    page.get_by_text("Back to the shop").click()
    page.get_by_label("Digipay").check()
    page.get_by_label("Mobile").fill("۰۹۱۲ ۳۴۵ ۶۷۸۹")
    press(page, "Pay")
    see(page, "FAKE BANK")
    press(page, "Pay")
    see(page, f"order-{order}-attempt-2")
    assert ([each["status"] for each in demo.payments(order)], demo.shipments(order)) == (
        ["failed", "completed"],
        1,
    )


def test_an_outage_ends_at_the_bank_without_javascript(demo, page):
    buy(page, "Outage")
    press(page, "Pay")
    see(page, "Still checking", "outcome-waiting")
    see(page, "FAKE BANK")
    assert page.inner_text("#referer") == f"{demo.url}/"


def test_a_pay_page_opened_from_outside_the_shop_still_gives_the_bank_a_referer(demo, page):
    order = buy(page)
    order_url = page.url
    press(page, "Pay")
    see(page, "FAKE BANK")
    [(public_id,)] = demo.rows("SELECT public_id FROM obh_django_paymentattempt WHERE order_id = ?", order)
    page.goto(f"/obh/pay/{uuid.UUID(public_id)}/", wait_until="commit")
    see(page, "FAKE BANK")
    assert page.inner_text("#referer") == f"{demo.url}/"

    page.goto(order_url)
    page.get_by_label("Mellat").check()
    press(page, "Pay")
    see(page, "already in progress", "in-progress")


def test_the_shop_and_its_outcome_pages_speak_persian(page):
    buy(page, "Conflict")
    press(page, "فارسی")
    see(page, "طاقچهٔ چای", "order-fa")
    press(page, "پرداخت")
    see(page, "پرداخت شما در دست بررسی است", "outcome-review-fa")
    assert page.get_attribute("html", "dir") == "rtl"
    page.goto("/obh/return/")
    see(page, "این پرداخت پیدا نشد", "not-found-fa")


def open_review(demo, desk, reason):
    sql = "SELECT id, order_id FROM obh_django_paymentattempt WHERE review_reasons LIKE ? ORDER BY id"
    attempt, order = demo.rows(sql, f'%"{reason}"%')[0]
    desk.goto(f"/admin/obh_django/paymentattempt/{attempt}/change/")
    return attempt, order


def decide(desk, button, picture):
    desk.get_by_label("Note for the history").fill("Agreed with the customer by phone.")
    see(desk, button, picture)
    press(desk, button)
    see(desk, "1 done", f"{picture}-done")


@pytest.mark.parametrize("look", ["light", "dark", "rtl"])
def test_the_seeded_reviews_in_each_look(demo, desk, look):
    desk.emulate_media(color_scheme="dark" if look == "dark" else "light")
    if look == "rtl":
        desk.context.add_cookies([{"name": "django_language", "value": "fa", "url": demo.url}])
    for name, path in {"list": "?review=yes", "totals": "totals/"}.items():
        desk.goto(f"/admin/obh_django/paymentattempt/{path}")
        see(desk, "ریال" if look == "rtl" else "rials", f"admin-{name}-{look}")
    for reason in sorted(set(Reason.values) - {"other_conflict"}):
        open_review(demo, desk, reason)
        see(desk, "چه باید کرد" if look == "rtl" else "What to do", f"admin-{reason}-{look}")


def test_staff_link_an_order_conflict(demo, desk):
    attempt, order = open_review(demo, desk, "order_conflict")
    press(desk, "Link a payment")
    desk.get_by_label("OBH reference").fill(f" {demo.payments(order)[0]['reference'].lower()} ")
    press(desk, "Compare")
    decide(desk, "Link a payment", "admin-link")
    assert (demo.signals(attempt), demo.shipments(order)) == (["needs_review", "completed"], 1)


def test_staff_accept_late_money_from_the_list(demo, desk):
    attempt, order = open_review(demo, desk, "late")
    desk.goto("/admin/obh_django/paymentattempt/?review=yes")
    desk.check(f"[name=_selected_action][value='{attempt}']")
    desk.select_option("[name=action]", "accept")
    desk.click("[name=index]")
    decide(desk, "Accept the payment", "admin-accept")
    assert desk.url.endswith("?review=yes")
    assert (demo.signals(attempt), demo.shipments(order)) == (["abandoned", "needs_review", "completed"], 1)


def test_staff_refund_a_duplicate(demo, desk):
    attempt, order = open_review(demo, desk, "duplicate")
    press(desk, "Mark refunded")
    decide(desk, "Mark refunded", "admin-refund")
    assert (demo.signals(attempt), demo.shipments(order)) == (["needs_review"], 1)


def test_the_demo_stops_on_ctrl_c_and_runs_again(tmp_path):
    demo = Demo(tmp_path)
    for _ in range(2):
        with demo.running():
            assert len(demo.rows("SELECT id FROM shop_product")) == 4
        for port in demo.ports:
            with pytest.raises(ConnectionRefusedError):
                socket.create_connection(("127.0.0.1", port))
