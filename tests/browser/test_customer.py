"""A customer's way to the bank and back in Chromium, always behind an nginx that adds `Referrer-Policy: same-origin`.

The stand-in banks refuse a visitor whose Referer is not on the host of the return URL. htmx and Turbo come from
`npm install --prefix .venv htmx.org @hotwired/turbo`.
"""

import os
import re
import shutil
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from obh_django.models import BankSession
from tests.browser.conftest import FLAGS, PHONE
from tests.browser.shop import nginx
from tests.helpers import attempts, commits, wait_until
from tests.orders.models import Order
from tests.web.unhappy_paths import PATHS

pytestmark = [pytest.mark.browser, commits]

PAY_AT_THE_BANK = "button[name=action][value=pay]"
LOOK = """({
    mark: document.querySelector(".obh-mark").className,
    fits: document.documentElement.scrollWidth <= document.documentElement.clientWidth,
    words: [...document.querySelectorAll("h1, p, dt, .obh-note, .obh-button")].map((each) => each.innerText).join(),
})"""


@pytest.fixture(scope="module")
def port(live_server, tmp_path_factory):
    scripts = Path(sys.prefix) / "node_modules"
    assert (scripts / "htmx.org").exists(), f"Run: npm install --prefix {sys.prefix} htmx.org @hotwired/turbo"
    django_url = f"http://127.0.0.1:{live_server.thread.port}"
    with (
        pytest.MonkeyPatch.context() as patch,
        nginx(tmp_path_factory.mktemp("nginx"), django_url, scripts) as port,
    ):
        patch.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "1")  # Playwright keeps an event loop in the test's thread.
        yield port


class Site:
    def __init__(self, obh, settings, port, new_context):
        self.obh, self.settings, self.new_context = obh, settings, new_context
        self.url, self.other_url = f"http://shop.localhost:{port}", f"http://other.localhost:{port}"

    def use(self, bank):
        self.obh.use_bank(*[] if bank == "hosted" else [bank])
        self.settings.OBH_RETURN_URL = f"{self.url}/obh/return/"
        self.obh.server.ledger.return_urls = [self.settings.OBH_RETURN_URL]

    def tab(self, **options):
        return self.new_context(**{"base_url": self.url, "viewport": PHONE, **options}).new_page()

    def check_out(self, page, bank, kind="plain", *, at="", query=""):
        self.use(bank)
        order = Order.objects.create()
        page.goto(f"{at}/{kind}/{order.pk}/{query}")
        page.click("#pay")
        return order

    def pay(self, page, action="pay"):
        page.wait_for_selector(PAY_AT_THE_BANK)
        assert page.inner_text("#referer") == f"{self.url}/"
        page.click(f"button[name=action][value={action}]")


@pytest.fixture
def site(port, browser, obh, settings):
    settings.ROOT_URLCONF, settings.ALLOWED_HOSTS = "tests.browser.shop", ["testserver", ".localhost"]
    with ExitStack() as stack:

        def new_context(browser=browser, **options):
            return stack.enter_context(browser.new_context(**options))

        yield Site(obh, settings, port, new_context)


def picture(page, name):
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{name}.png", full_page=True)


def shop_says(page):
    return page.inner_text("#order")


@pytest.mark.parametrize("has_script", [True, False], ids=["script", "no script"])
def test_every_kind_of_bank_gets_the_shops_origin_as_its_referer(site, has_script):
    page = site.tab(java_script_enabled=has_script)
    for bank in ("zarinpal", "sadad", "mellat"):
        order = site.check_out(page, bank)
        if bank == "mellat" and not has_script:
            page.click("#obh-to-bank button")
        site.pay(page)
        if bank != "zarinpal" and not has_script:
            page.get_by_text("Return to the shop").click()
        assert (shop_says(page), site.obh.kept(order)) == ("paid, known", 50_000)


def test_a_customer_on_a_second_domain_pays_from_the_first_and_returns_to_their_session(site):
    page = site.tab()
    for bank, action, told in (("sadad", "pay", "paid, known"), ("mellat", "cancel", "unpaid, known")):
        order = site.check_out(page, bank, at=site.other_url)
        site.pay(page, action)
        assert (shop_says(page), page.url) == (told, f"{site.other_url}/plain/{order.pk}/")


@pytest.mark.parametrize(("kind", "bank"), [("turbo", "sadad"), ("htmx", "mellat"), ("boost", "zarinpal")])
def test_a_form_that_a_script_sends_reaches_the_bank_and_can_start_over(site, kind, bank):
    page, errors = site.tab(), []
    page.on("pageerror", lambda error: errors.append(error))
    order = site.check_out(page, bank, kind)
    page.wait_for_selector(PAY_AT_THE_BANK)

    Order.objects.update(total=60_000)
    page.goto(f"/{kind}/{order.pk}/")
    page.evaluate("window.isTheShopsPage = true")
    page.click("#pay")
    page.wait_for_selector(".obh-card")
    assert page.evaluate("window.isTheShopsPage"), "The script did not send the form."
    picture(page, f"start-over-{kind}")
    page.get_by_role("button", name="Start over").click()
    site.pay(page)
    assert (shop_says(page), site.obh.kept(), errors) == ("paid, known", 60_000, [])
    assert BankSession.current().count() == 2


def test_the_documented_content_security_policy_blocks_nothing(site):
    site.url = site.url.replace("shop.", "strict.")
    page, complaints = site.tab(), []
    page.on("console", lambda message: complaints.append(message.text))
    assert "form-action" in page.goto("/obh/pay/cut").headers["content-security-policy"]
    for bank, at in (("mellat", ""), ("zarinpal", site.other_url)):
        site.check_out(page, bank, at=at)
        site.pay(page)
        assert shop_says(page) == "paid, known"
    assert [each for each in complaints if "Content Security Policy" in each] == []


def test_a_front_end_on_another_origin_starts_a_payment_and_reads_its_result(site):
    site.use("sadad")
    page = site.tab()
    page.goto(f"{site.other_url}/front/?api={site.url}/api/7/")
    page.click("#pay")
    site.pay(page)
    page.get_by_text("Your payment was received.").wait_for()
    assert (page.url, site.obh.kept()) == (f"{site.other_url}/front/", 50_000)


def test_on_the_way_to_an_app_the_browser_is_left_on_the_result(site, settings):
    settings.OBH_APP_SCHEMES = ["tea"]
    page = site.tab()
    devtools, asked_for = page.context.new_cdp_session(page), []
    devtools.on("Page.frameRequestedNavigation", lambda event: asked_for.append(event["url"]))
    devtools.send("Page.enable")
    site.check_out(page, "mellat", query="?back=tea://payments/7")
    site.pay(page)
    page.get_by_text("Payment received").wait_for()
    wait_until(lambda: page.title() and "tea://payments/7" in asked_for, 10)
    assert page.get_by_role("link", name="Back to the app").get_attribute("href") == "tea://payments/7"
    picture(page, "app")


@pytest.fixture(scope="module")
def keeping_browser(browser):
    """Playwright turns off the back-forward cache, which a customer's browser has."""
    options = {"args": FLAGS, "ignore_default_args": ["--disable-back-forward-cache"]}
    return browser.browser_type.launch(executable_path=shutil.which("chromium"), **options)


@pytest.mark.parametrize("has_script", [True, False], ids=["script", "no script"])
def test_back_from_the_bank_reaches_the_shop_and_opens_no_session(site, browser, keeping_browser, has_script):
    ways = [(browser, "sadad", "plain", site.other_url), (browser, "mellat", "plain", "")]
    ways += [(keeping_browser, "mellat", "htmx", "")]
    ways += [(keeping_browser, "hosted", "turbo", "")] if has_script else []
    for which, bank, kind, at in ways:
        page = site.tab(browser=which, java_script_enabled=has_script)
        order, needs_a_press = site.check_out(page, bank, kind, at=at), bank == "mellat" and not has_script
        if needs_a_press:
            page.click("#obh-to-bank button")
        page.wait_for_selector(PAY_AT_THE_BANK)
        attempts().update(polled_at=None)  # As after a few seconds, when a reload would open another session.
        opened = len(site.obh.payments)
        page.go_back(wait_until="commit")
        if needs_a_press:
            page.click("#obh-to-shop")
        page.wait_for_url(f"{at or site.url}/{kind}/{order.pk}/", wait_until="commit")
        assert len(site.obh.payments) == opened, (bank, kind)


@pytest.mark.parametrize("language", ["fa", "en"] if os.environ.get("SCREENSHOTS") else ["fa"])
def test_every_unhappy_page_fits_a_phone_in_the_customers_language(site, clock, language):
    page = site.tab(locale=language, java_script_enabled=False)

    def look_at(url, name):
        page.goto(url)
        picture(page, f"{language}-{name}")
        seen = page.evaluate(LOOK)
        assert seen["fits"], name
        assert bool(re.search("[A-Za-z]", seen["words"].replace("OBH", ""))) == (language == "en"), seen
        return seen["mark"]

    for order, path in enumerate(PATHS):
        site.obh.come_up()
        url = path.walk(site.obh, clock, str(order))
        attempts().update(language=language)
        site.settings.OBH_RETURN_URL = f"{site.url}/obh/return/"
        assert look_at(url, path.walk.__name__).endswith(f"obh-is-{path.situation}")
    look_at("/obh/pay/cut", "not_found")
    look_at(f"/obh/callback/{BankSession.current().last().public_id}/", "bad_callback")
