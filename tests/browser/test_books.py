import csv
import os
import re

import pytest
import xlsxwriter
from django.utils import translation
from django.utils.translation import gettext as _

from obh_django import dates
from obh_django.text import as_typed
from tests.browser.conftest import press, see, sign_in, speak

pytestmark = pytest.mark.browser
LIST = "/admin/obh_django/paymentattempt/"
SCREENS = {"en": ({"width": 820, "height": 1100}, "light"), "fa": ({"width": 360, "height": 740}, "dark")}
A4, SIDES = {"width": 718, "height": 1047}, ("top", "right", "bottom", "left")


def net_on_the_page(staff):
    return int(re.sub(r"[^-0-9]", "", as_typed(staff.inner_text(".obh-net dd").splitlines()[0])))


def exported(staff):
    with staff.expect_download() as download:
        staff.get_by_role("link", name=_("Export CSV")).click()
    return list(csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines()))


def compare(staff, report):
    staff.set_input_files("[name=file]", report)
    with staff.expect_navigation():
        press(staff, _("Compare"))


def edited_in_a_spreadsheet(report, path):
    """Without its first payment, with the second's amount changed, and with a stranger's at the end."""
    header, *rows = csv.reader(report.read_text("utf-8-sig").splitlines())
    removed, changed, *_others = [row for row in rows if "موفق" in row]
    rows.remove(removed)
    changed[4] += "0"
    with xlsxwriter.Workbook(path, {"strings_to_numbers": True}) as workbook:
        sheet = workbook.add_worksheet()
        for index, row in enumerate([header, *rows, ["123456789012345", *removed[1:]]]):
            sheet.write_row(index, 0, row)
    return removed[0], changed[0]


def on_paper(staff, picture):
    """What is printed is black, fits the sheet, and has no buttons, forms or menus."""
    screen = staff.viewport_size
    staff.emulate_media(media="print")
    staff.set_viewport_size(A4)
    assert staff.locator(".button:visible, form:visible, #header:visible, #nav-sidebar:visible").count() == 0
    assert staff.locator("h3").first.evaluate("each => getComputedStyle(each).color") == "rgb(0, 0, 0)"
    see(staff, _("Figures by day"))
    if folder := os.environ.get("SCREENSHOTS"):
        staff.pdf(path=f"{folder}/{picture}.pdf", format="A4", margin=dict.fromkeys(SIDES, "1cm"))
    staff.emulate_media(media="screen")
    staff.set_viewport_size(screen)


@pytest.mark.parametrize("language", SCREENS)
def test_last_month_agrees_with_the_gateways_report_until_three_lines_are_changed(
    browser, demo, tmp_path, language
):
    viewport, scheme = SCREENS[language]
    context = browser.new_context(base_url=demo.url, viewport=viewport, color_scheme=scheme)
    with context, translation.override(language):
        staff, report = sign_in(context.new_page()), tmp_path / "saman.csv"
        speak(staff, language)
        staff.goto(demo.stand_in_url)
        staff.fill("#saman [name=month]", dates.jalali(dates.last_month(jalali=True)[0])[:7])
        with staff.expect_download() as download:
            staff.click("#saman form button")
        download.value.save_as(report)

        staff.goto(f"{LIST}overview/")
        see(staff, _("Figures by day"), f"{language}-overview")
        on_paper(staff, f"{language}-overview")
        staff.get_by_role("link", name=_("Statement")).click()
        staff.locator(".obh-months a").nth(1).click()
        see(staff, _("Figures by day"), f"{language}-statement")
        assert net_on_the_page(staff) == sum(int(line[_("Amount (rials)")]) for line in exported(staff)) > 0
        staff.locator(".obh-figures a[href*='gateway=saman']").first.click()
        see(staff, _("Each payment and refund"), f"{language}-statement-bank")
        on_paper(staff, f"{language}-statement-bank")
        staff.get_by_role("link", name=_("Compare with a gateway")).click()
        see(staff, _("Days that the report covers"), f"{language}-compare")
        (tmp_path / "panel.xls").write_text("<html><table></table></html>")
        compare(staff, tmp_path / "panel.xls")
        see(staff, "PDF", f"{language}-compare-unreadable")
        assert "xlsx" in staff.get_by_role("alert").inner_text()
        staff.set_input_files("[name=file]", report)
        staff.locator(".obh-months a").nth(0).click()
        with staff.expect_navigation():  # Choosing a month has kept the gateway and the file.
            press(staff, _("Compare"))
        see(staff, dates.display(dates.this_month(jalali=True)[0]), f"{language}-compare-other-month")
        assert staff.get_by_role("alert").is_visible()
        staff.locator(".obh-months a").nth(1).click()
        compare(staff, report)
        see(staff, _("The report and our books agree."), f"{language}-compare-agrees")

        removed, changed = edited_in_a_spreadsheet(report, tmp_path / "edited.xlsx")
        compare(staff, tmp_path / "edited.xlsx")
        see(staff, _("The amounts differ"), f"{language}-compare-differs")
        expected = {"amount": changed, "only_at_bank": "123456789012345", "only_here": removed}
        assert staff.locator(".obh-differences tbody tr").count() == 3
        for kind, number in expected.items():
            assert number in staff.inner_text(f"[data-kind={kind}]")
        assert sorted(line[_("Kind")] for line in exported(staff)) == list(expected)
        staff.click("[data-kind=only_here] a")
        see(staff, removed)
