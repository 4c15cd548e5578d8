import csv
import re
from collections import Counter
from datetime import UTC, timedelta

import pytest
from django.utils import translation
from django.utils.translation import gettext as _

from obh_django import dates
from obh_django.text import as_typed
from tests.browser.conftest import BANKS, DESK, buy, check_out, pay_at_the_bank, press, see, sign_in, speak

pytestmark = pytest.mark.browser
LIST = "/admin/obh_django/paymentattempt/"
SCREENS = {"en": (DESK, "light"), "fa": ({"width": 360, "height": 740}, "dark")}


def kept_by_banks(demo):
    return {
        bank: sum(each["amount"] - each["refunded"] for each in payments.values() if each["state"] == "kept")
        for bank, payments in demo.ledger()["banks"].items()
    }


def read_month(staff, month, picture):
    """Open a Jalali month's statement, and return its export's net by bank, which must add up to the page's."""
    staff.locator(".obh-months a").nth(["this", "last"].index(month)).click()
    see(staff, _("Net"), picture)
    shown = staff.locator(".obh-net dd").inner_text().splitlines()[0]
    with staff.expect_download() as download:
        staff.get_by_role("link", name=_("Export CSV")).click()
    net = Counter()
    for line in csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines()):
        is_direct = line[_("Account")] == "default"
        net[line[_("Gateway")] if is_direct else "hosted"] += int(line[_("Amount (rials)")])
    assert int(re.sub(r"[^-0-9]", "", as_typed(shown))) == net.total()
    return net


@pytest.mark.parametrize("language", SCREENS)
def test_staff_close_a_month_that_equals_the_banks_and_stays_closed(browser, demo, page, language):
    order = buy(page)
    check_out(page, "mellat")
    pay_at_the_bank(page)
    viewport, scheme = SCREENS[language]
    context = browser.new_context(base_url=demo.url, viewport=viewport, color_scheme=scheme)
    with context, translation.override(language):
        staff = sign_in(context.new_page())
        speak(staff, language)
        staff.goto(LIST)
        see(staff, _("Overview"), f"{language}-books-list")
        assert staff.locator("input[name=from]").bounding_box()["y"] < viewport["height"]
        staff.get_by_role("link", name=_("Totals")).click()
        see(staff, _("All time"), f"{language}-totals")
        staff.go_back()
        staff.get_by_role("link", name=_("Overview")).click()
        see(staff, _("Figures by day"), f"{language}-overview")

        # The demo runs on the real clock, so its money so far is moved into last month.
        moment = (dates.midnight(dates.last_month(jalali=True)[0]) + timedelta(days=9)).astimezone(UTC)
        for table, column in (("paymentattempt", "booked_at"), ("refund", "completed_at")):
            demo.rows(
                f"UPDATE obh_django_{table} SET {column} = ? WHERE {column} NOT NULL", f"{moment:%F %T}"
            )
        staff.get_by_role("link", name=_("Statement")).click()
        closed, kept = read_month(staff, "last", f"{language}-statement"), kept_by_banks(demo)
        assert {bank: closed[bank] for bank in BANKS} == kept

        staff.goto(f"{LIST}{demo.attempts(order)[0]['id']}/change/")
        press(staff, _("Refund through the bank"))
        staff.fill("[name=amount]", "100000")
        press(staff, _("Continue"))
        staff.fill("[name=note]", "One was broken.")
        staff.click("[name=confirm]")
        see(staff, _("Partly refunded"))

        staff.goto(f"{LIST}statement/")
        assert read_month(staff, "last", None) == closed
        assert read_month(staff, "this", f"{language}-statement-next") == {"mellat": -100_000}
        assert kept_by_banks(demo) == kept | {"mellat": kept["mellat"] - 100_000}
