"""The Oscar shop in headless Chromium. SCREENSHOTS names a folder for pictures."""

import os
import shutil

import pytest
from oscar_shop.checks import ADDRESS, Order, tea  # noqa: F401
from playwright.sync_api import expect, sync_playwright

# Oscar's pages name scripts on other hosts, and nothing here may leave loopback.
FLAGS = [
    "--disable-background-networking",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1",
]


@pytest.fixture
def page(monkeypatch):
    monkeypatch.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "1")  # Playwright runs an event loop in this thread.
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS).new_page()


@pytest.mark.parametrize("banks", [["zarinpal"], ["mellat"], []], ids=str)
def test_a_guest_goes_back_cancels_and_then_pays(live_server, obh, settings, tea, page, banks):  # noqa: F811
    obh.use_bank(*banks)
    settings.OBH_RETURN_URL = f"{live_server}/obh/return/"
    obh.server.ledger.return_urls = [settings.OBH_RETURN_URL]

    def press(name):
        if folder := os.environ.get("SCREENSHOTS"):
            page.screenshot(path=f"{folder}/oscar-{'-'.join(banks)}-{name}.png", full_page=True)
        page.get_by_role("button", name=name, exact=True).first.click()

    page.goto(f"{live_server}{tea.get_absolute_url()}")
    press("Add to cart")
    page.goto(f"{live_server}/checkout/")
    page.fill("[name=username]", "guest@shop.example")
    page.check("[value=anonymous]")
    press("Continue")
    for name, value in ADDRESS.items():
        page.fill(f"[name={name}]", value)
    press("Continue")
    press("Place order")
    expect(page.get_by_role("button", name="Cancel")).to_be_visible()
    page.go_back()
    press("Place order")
    press("Cancel")
    expect(page.locator(".basket-items")).to_contain_text("Tea")
    page.goto(f"{live_server}/checkout/preview/")
    press("Place order")
    press("Pay")
    page.wait_for_url("**/checkout/thank-you/")
    expect(page.locator("body")).to_contain_text(Order.objects.get().number)
    assert obh.kept() == 250_000
