"""The admin's page of the comparison."""

import base64
import csv
import io
import re

import python_calamine
from django.core.files.uploadedfile import SimpleUploadedFile
from django.test import Client

from tests.books.reports import (
    NUMBER,
    STATUS,
    STRANGER,
    as_text,
    headed,
    session,
)
from tests.helpers import attempts, start
from tests.orders.models import User

PAGE = "/office/obh_django/paymentattempt/compare/"
ABAN = {"from": "1405/08/01", "to": "1405/08/30"}


def upload(staff, rows, **fields):
    return staff.post(
        PAGE, {"gateway": "mellat", "file": SimpleUploadedFile("<i>.csv", as_text(rows)), **ABAN, **fields}
    )


def test_the_page_links_each_difference_and_keeps_the_files_text_as_text(rows, staff, run, tmp_path):
    assert "The report and our books agree." in upload(staff, rows).text

    hostile = ["<script>alert(1)</script>", "@SUM(A1)", "<r><t>1</t></r>"]
    report = [headed(NUMBER, "<b>"), rows[0], rows[2]]
    report += [["", text, *STRANGER[2:STATUS], text] for text in hostile]
    page = upload(staff, report).text
    assert f'href="{PAGE.replace("compare", str(session("b").attempt_id))}change/"' in page
    assert not re.search("<script>alert|<i>|\\(<b>", page)
    assert "&lt;script&gt;alert(1)" in page

    text, workbook = map(base64.b64decode, re.findall(r'href="data:[^"]*;base64,([^"]*)"', page))
    lines = list(csv.DictReader(io.StringIO(text.decode("utf-8-sig"))))
    assert [line["Number in the file"] for line in lines] == [*(f"'{each}" for each in hostile), ""]
    assert (lines[-1]["Kind"], lines[-1]["Order"], lines[-1]["Amount (rials)"]) == (
        "only_here",
        "b",
        "1300005",
    )
    sheet = (
        python_calamine.load_workbook(io.BytesIO(workbook))
        .get_sheet_by_index(0, load_merged_cells=False)
        .to_python()
    )
    assert [row[3] for row in sheet[1:]] == [*hostile, ""]

    run(report, "--output", str(tmp_path / "differences.csv"))
    assert (tmp_path / "differences.csv").read_bytes() == text
    assert "would replace" in run(report, "--output", str(tmp_path / "report"))[1]


def test_the_page_explains_bad_input_and_keeps_what_was_chosen(rows, staff):
    response = upload(staff, [STRANGER])
    assert (response.status_code, "right gateway" in response.text) == (400, True)
    assert 'value="mellat" selected' in response.text
    assert 'value="1405/08/01"' in response.text
    assert "has no day 31" in upload(staff, rows, to="1405/08/31").text
    assert "Choose the gateway" in staff.post(PAGE, {"gateway": "mellat"}).text


def test_the_page_opens_on_last_month_and_asks_for_a_period_that_was_cleared(rows, staff, clock):
    assert re.search(r'aria-current="true">Last month \(Mehr\)', staff.get(PAGE).text)
    response = upload(staff, rows, **dict.fromkeys(ABAN, ""))
    assert (response.status_code, "Give the period" in response.text) == (400, True)


def test_a_difference_shows_only_numbers_that_its_gateway_has(obh, rows, staff, run):
    for order in ("listed", "missing"):
        obh.pay(start(order, gateway="zarinpal"))
    report, missing = [[session("listed").token, "50000"]], session("missing")
    page = upload(staff, report, gateway="zarinpal").text
    sheet = base64.b64decode(re.search(r'href="data:text[^"]*;base64,([^"]*)"', page)[1]).decode()
    for shown in (page, sheet, run(report, bank="zarinpal")[1]):
        assert missing.token in shown
        assert missing.reference_number in shown
        assert str(missing.order_number) not in shown


def test_the_page_shows_only_what_the_user_may_see(rows, staff, monkeypatch):
    client = Client()
    client.force_login(User.objects.create(email="new@shop.example"))
    assert {client.get(PAGE).status_code, upload(client, rows).status_code} == {403}

    visible = attempts().exclude(order_id="b")
    monkeypatch.setattr("obh_django.admin.PaymentAttemptAdmin.get_queryset", lambda *args: visible.all())
    result = upload(staff, rows).context["result"]
    assert (result.matched, [each.held for each in result.differences]) == (2, [None])
