"""Every page that a customer can see, reached through the demo and checked against the stand-ins' books."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.browser.conftest import (
    BANKS,
    DESK,
    FLAGS,
    PHONE,
    buy,
    check_out,
    pay_at_the_bank,
    reach_the_bank,
    speak,
    use_panel,
)
from tests.helpers import ROOT

pytestmark = pytest.mark.browser

PRICE = 3_200_000
WAITING = ("connecting", "unavailable", "unfinished", "confirming")
SHOP = re.compile(r"/orders/[^/]+/$")


@pytest.fixture(autouse=True)
def _in_stock(demo):
    demo.rows("UPDATE shop_product SET stock = 99")


@pytest.fixture(params=["fa", "en"])
def customer(request, browser, demo):
    """On a phone in Persian, or at a desktop in English."""
    viewport = PHONE if request.param == "fa" else DESK
    with browser.new_context(base_url=demo.url, viewport=viewport) as context:
        page = context.new_page()
        speak(page, request.param)
        yield page
    demo.recover()


def told(page, situation, picture=None):
    page.wait_for_selector(f".obh-is-{situation}")
    look_over(page, picture or situation, reloads=situation in WAITING)


def look_over(page, picture, *, reloads=False):
    """The page is in the customer's language, fits their screen, and leads back to the shop."""
    page.wait_for_load_state()
    page.evaluate("stop()")  # Its own reload would race with the test's next step.
    is_persian = page.viewport_size == PHONE
    words = " ".join(page.locator("h1, p, dt, .obh-button").all_inner_texts()).replace("OBH", "")
    assert bool(re.search("[A-Za-z0-9]", words)) != is_persian, words
    assert page.evaluate("document.documentElement.scrollWidth <= document.documentElement.clientWidth")
    assert page.locator("a[href='/'], a[href^='/orders/']").count() == 1
    assert page.locator("meta[http-equiv=refresh]").count() == reloads
    if folder := os.environ.get("SCREENSHOTS"):
        for scheme in ("dark", "light"):
            page.emulate_media(color_scheme=scheme)
            page.screenshot(
                path=f"{folder}/{picture}-{'fa' if is_persian else 'en'}-{scheme}.png", full_page=True
            )


def receipt(page):
    """Its text, in Latin digits."""
    return page.inner_text(".obh-receipt").translate(str.maketrans("۰۱۲۳۴۵۶۷۸۹٬", "0123456789,"))


def at_the_bank(page, bank="", panel=None):
    """Returns the order, and the address of its page."""
    order, url = buy(page), page.url
    if panel:
        use_panel(page, panel)
    check_out(page, bank)
    reach_the_bank(page)
    return order, url


def new_tab(page, url):
    tab = page.context.new_page()
    tab.goto(url)
    return tab


def pay_page(demo, order):
    return demo.attempts(order)[-1]["url"]


def check_page(demo, order):
    ((reference,),) = demo.rows("SELECT reference FROM obh_django_paymentattempt WHERE order_id = ?", order)
    return f"/obh/return/?obh_reference={reference}"


def set_time(demo, order, column, seconds):
    sql = f"UPDATE obh_django_paymentattempt SET {column} = datetime('now', ?) WHERE order_id = ?"
    demo.rows(sql, f"{seconds} seconds", order)


def as_staff(demo, order, call):
    """Such as "close_attempt(attempt)". The admin's own tests press its buttons."""
    code = (
        "from obh_django import services; from obh_django.models import PaymentAttempt;"
        f"attempt = PaymentAttempt.objects.for_order('{order}').last(); services.{call}"
    )
    env = os.environ | {
        "DJANGO_SETTINGS_MODULE": "example_project.settings",
        "ENV_FILE": ".env.example",
        "DATABASE_URL": f"sqlite:///{demo.folder}/shop.sqlite3",
        "OBH_BASE_URL": demo.stand_in_url,
    }
    subprocess.run([sys.executable, "manage.py", "shell", "-v0", "-c", code], cwd=ROOT, env=env, check=True)


def states(demo, order):
    return [payment["state"] for payment in demo.bank_payments(order)]


def test_before_the_bank_nothing_is_charged_and_the_page_goes_on_once_it_answers(demo, customer):
    order = buy(customer)
    demo.fault("outage", times=None)
    check_out(customer, "sadad")
    told(customer, "unavailable")
    assert (states(demo, order), customer.locator(".obh-note").count()) == ([], 0)

    demo.recover()
    set_time(demo, order, "polled_at", -5)
    customer.locator(".obh-button").first.click()
    reach_the_bank(customer)
    set_time(demo, order, "polled_at", 60)  # As if another tab were asking the bank.
    second = new_tab(customer, pay_page(demo, order))
    told(second, "connecting")
    assert (states(demo, order), second.locator(".obh-note").count()) == (["in_bank"], 1)

    second.goto(check_page(demo, order))
    told(second, "unfinished")
    set_time(demo, order, "created_at", -901)
    second.goto(pay_page(demo, order))
    told(second, "expired")
    second.locator(".obh-button").first.click()
    check_out(second, "sadad")
    pay_at_the_bank(second, "cancel")
    second.goto(pay_page(demo, order))
    told(second, "not_paid")
    assert states(demo, order) == ["in_bank", "cancelled"]


@pytest.mark.parametrize(
    ("customer", "bank"),
    [("fa", "sadad"), ("fa", "zarinpal"), ("en", "mellat"), ("en", "digipay")],
    indirect=["customer"],
)
def test_of_two_tabs_one_gets_the_receipt_and_the_other_its_money_back(demo, customer, bank):
    order, _ = at_the_bank(customer, bank)
    set_time(demo, order, "polled_at", -5)
    second = new_tab(customer, pay_page(demo, order))
    pay_at_the_bank(customer)
    pay_at_the_bank(second)
    told(second, "going_back", f"going_back-{bank}")
    second.reload()
    kept, returning = demo.bank_payments(order)
    assert (kept["state"], returning["state"]) == ("kept", "paid")
    assert kept["receipt"] not in receipt(second)

    second.click(".obh-note a")
    told(second, "paid", f"paid-{bank}")
    assert kept["receipt"] in receipt(second)
    assert f"{demo.kept(order):,}" in receipt(second)


def test_an_unclear_payment_is_being_confirmed_until_staff_close_it(demo, customer):
    order, _ = at_the_bank(customer, "sadad")
    demo.fault("lost_answer", on="verify", times=None)
    pay_at_the_bank(customer)
    told(customer, "confirming")
    assert states(demo, order) == ["kept"]

    set_time(demo, order, "claimed_at", -1801)
    set_time(demo, order, "polled_at", -5)
    demo.rows("DELETE FROM obh_django_providerstate")
    customer.reload()
    told(customer, "review")
    as_staff(demo, order, "close_attempt(attempt)")
    customer.reload()
    told(customer, "closed")
    assert (states(demo, order), demo.shipments(order)) == (["kept"], 0)


def test_a_receipt_follows_the_money_from_preparing_to_refunded(demo, customer):
    order, _ = at_the_bank(customer, "mellat", panel="failing_receiver")
    pay_at_the_bank(customer)
    told(customer, "preparing")
    assert (demo.kept(order), demo.shipments(order)) == (PRICE, 0)

    order, _ = at_the_bank(customer, panel="hosted")
    pay_at_the_bank(customer)
    assert [payment["status"] for payment in demo.hosted_payments(order)] == ["completed"]
    for situation, amount in (("partly_refunded", 1_200_000), ("refunded", None)):
        as_staff(demo, order, f"mark_refunded(attempt, amount={amount})")
        customer.goto(pay_page(demo, order))
        told(customer, situation)
        assert receipt(customer).count(f"{amount or PRICE:,}") == (1 if amount else 2)


def test_a_conflict_at_hosted_obh_holds_the_order_with_nothing_charged(demo, customer):
    order = buy(customer)
    use_panel(customer, "conflict")
    check_out(customer)
    told(customer, "held")
    assert "completed" not in [payment["status"] for payment in demo.hosted_payments(order)]


def test_a_changed_order_starts_over_at_its_new_price_even_after_a_failed_read(demo, customer):
    order, url = at_the_bank(customer, panel="hosted")
    customer.goto(url)
    customer.fill("[name=quantity]", "2")
    check_out(customer)
    customer.wait_for_selector("[name=obh_start_over]", state="attached")
    look_over(customer, "in_progress")
    assert all(f"{amount:,}" in receipt(customer) for amount in (PRICE, 2 * PRICE))

    demo.fault("outage", times=None)
    customer.click("form button")
    customer.wait_for_selector(".obh-receipt", state="detached")
    look_over(customer, "try_again")
    demo.recover()
    set_time(demo, order, "polled_at", -5)
    customer.click("form button")
    pay_at_the_bank(customer)
    books = [(payment["status"], int(payment["amount"])) for payment in demo.hosted_payments(order)]
    assert books == [("pending", PRICE), ("completed", 2 * PRICE)]


def test_a_damaged_link_or_callback_gets_a_page_of_the_apps_own(demo, customer):
    order, _ = at_the_bank(customer, "zarinpal")
    (payment,) = demo.bank_payments(order)
    for picture, url in (
        ("not_found", pay_page(demo, order)[:-9]),
        ("bad_callback", payment["callback_url"]),
    ):
        look_over(new_tab(customer, url), picture)
    pay_at_the_bank(customer)
    assert demo.kept(order) == PRICE


@pytest.fixture(scope="module")
def keeping_browser(browser):
    """Playwright turns off the back-forward cache, which a customer's browser has."""
    return browser.browser_type.launch(
        executable_path=shutil.which("chromium"),
        args=FLAGS,
        ignore_default_args=["--disable-back-forward-cache"],
    )


@pytest.mark.parametrize("has_script", [True, False], ids=["script", "no script"])
@pytest.mark.parametrize("which", ["browser", "keeping_browser"])
def test_back_from_any_bank_reaches_the_shop_and_opens_no_session(request, demo, which, has_script):
    options = {"base_url": demo.url, "viewport": PHONE, "java_script_enabled": has_script}
    with request.getfixturevalue(which).new_context(**options) as context:
        page = context.new_page()
        for bank in [*BANKS, "hosted"] if which == "browser" else ["mellat"]:
            order, needs_a_press = buy(page), bank == "mellat" and not has_script
            if bank == "hosted":
                use_panel(page, bank)
            check_out(page, "" if bank == "hosted" else bank)
            if needs_a_press:
                page.click("#obh-to-bank button")
            reach_the_bank(page)
            set_time(demo, order, "polled_at", -5)
            page.go_back(wait_until="commit")
            if needs_a_press:
                page.click("#obh-to-shop")
            page.wait_for_url(SHOP, wait_until="commit")
            assert len(demo.bank_payments(order) + demo.hosted_payments(order)) == 1


def test_mellat_gets_the_customer_and_a_referer_under_a_strict_policy(demo, page):
    def tighten(route):
        response = route.fetch()
        policy = f"default-src 'none'; script-src 'self'; style-src 'self'; form-action {demo.stand_in_url}"
        route.fulfill(response=response, headers=response.headers | {"Content-Security-Policy": policy})

    order, _ = at_the_bank(page, "mellat")
    set_time(demo, order, "polled_at", -5)
    complaints = []
    page.on("console", lambda message: complaints.append(message.text))
    page.route("**/obh/pay/**", tighten)
    page.goto(pay_page(demo, order), wait_until="commit")
    reach_the_bank(page)
    assert page.inner_text("#referer") == f"{demo.url}/"
    assert [each for each in complaints if "Content Security Policy" in each] == []
    pay_at_the_bank(page)
    assert states(demo, order) == ["in_bank", "kept"]
