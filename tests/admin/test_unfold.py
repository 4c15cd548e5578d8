"""Needs django-unfold, Playwright and Chromium, as .ci/recipes provides them."""

import shutil

import pytest
from django.contrib.staticfiles import finders
from django.urls import path

from obh_django.admin import PaymentAttemptAdmin
from obh_django.models import PaymentAttempt
from tests.admin.helpers import LIST, ask_refund, confirm
from tests.helpers import fresh, start

pytestmark = pytest.mark.recipes


def test_an_action_can_be_run_under_the_unfold_skin(obh, staff, settings):
    from playwright.sync_api import sync_playwright

    settings.INSTALLED_APPS = ["unfold.apps.BasicAppConfig", *settings.INSTALLED_APPS]
    from unfold.sites import UnfoldAdminSite

    site = UnfoldAdminSite()
    site.register(PaymentAttempt, PaymentAttemptAdmin)
    attempt, paid = start("1"), obh.pay(start("2"))
    settings.ROOT_URLCONF = (path("office/", site.urls),)
    pages = {LIST: staff.get(LIST).content}
    assert b"unfold/" in pages[LIST]
    posted = []

    def serve(route):
        """From memory, since Django refuses queries inside Playwright's event loop."""
        url = route.request.url.removeprefix("http://localhost")
        if route.request.method == "POST":
            posted.append(route.request.post_data)
        if url.startswith("/static/") and (found := finders.find(url.removeprefix("/static/"))):
            route.fulfill(path=found)
        else:
            route.fulfill(body=pages.get(url, b""), content_type="text/html")

    def submit():
        return staff.post(LIST, posted.pop(), "application/x-www-form-urlencoded")

    with sync_playwright() as playwright:
        flags = ["--disable-background-networking"]
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags).new_page()
        page.route("**/*", serve)
        page.goto(f"http://localhost{LIST}")
        page.check(f"[name=_selected_action][value='{attempt.pk}']")
        page.select_option("[name=action]", "close")
        with page.expect_navigation():
            page.get_by_role("button", name="Run").click()
    assert "The attempt was closed" in confirm(staff, submit()).text
    assert fresh(attempt).status == "abandoned"
    assert "A refund of 50,000 rials" in confirm(staff, ask_refund(staff, paid, "50000", "refund")).text
