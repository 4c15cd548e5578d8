import base64
import csv
import io
import json
import re
import sys
import zipfile
from datetime import timedelta
from decimal import Decimal

import pytest
import python_calamine
import requests
import xlsxwriter
from django.core.files.uploadedfile import SimpleUploadedFile
from django.core.management import CommandError, call_command
from django.db import connections, router
from django.test import Client
from django.test.utils import CaptureQueriesContext

from obh_django import dates, services
from obh_django.books.comparing import cells, files
from obh_django.models import BankSession, Refund
from obh_django.testing.banks import built_in
from tests.helpers import attempts, commits, start
from tests.orders.models import User

PAGE = "/office/obh_django/paymentattempt/compare/"
HEADER = ["ردیف", "شماره درخواست", "کد رهگیری", "مبلغ تراکنش", "واریزی", "وضعیت"]
NUMBER, AMOUNT, STATUS = 1, 3, 5
STRANGER = ["9", "123456789012345", "654321", "80000", "78800", "موفق"]
PERSIAN = str.maketrans("0123456789,", "۰۱۲۳۴۵۶۷۸۹٬")


def session(order):
    return BankSession.current().select_related("attempt").filter(attempt__order_id=order).latest("pk")


def row_of(order, status="موفق"):
    own = session(order)
    amount = own.attempt.amount
    return ["1", str(own.order_number), own.trace_number, str(amount), str(amount - 1200), status]


def as_text(rows, separator=",", encoding="utf-8"):
    csv.writer(text := io.StringIO(), delimiter=separator).writerows(rows)
    return text.getvalue().replace("ی", "ي" if encoding == "cp1256" else "ی").encode(encoding)


def as_workbook(rows, *, cover=False):
    with xlsxwriter.Workbook(file := io.BytesIO(), {"strings_to_numbers": True}) as workbook:
        if cover:
            workbook.add_worksheet("Cover").write_row(0, 0, ["Terminal", 12345678])
        sheet = workbook.add_worksheet("Payments")
        for index, row in enumerate(rows):
            sheet.write_row(index, 2, row)
    return file.getvalue()


def changed(rows, column, change):
    return [[change(cell) if index == column else cell for index, cell in enumerate(row)] for row in rows]


@pytest.fixture
def go_to(clock):
    def go_to(day):
        clock.moment = dates.midnight(dates.parse_day(day)) + timedelta(hours=12)

    return go_to


@pytest.fixture
def rows(obh, go_to):
    """The report of orders a, b and c, which were paid at Mellat on 10, 11 and 12 Aban."""
    obh.use_bank("mellat", "zarinpal")
    for index, order in enumerate("abc"):
        go_to(f"1405/08/1{index}")
        obh.pay(start(order, amount=1_250_000 + index * 50_005))
    return [row_of(order) for order in "abc"]


@pytest.fixture
def run(tmp_path):
    def run(content, *options, bank="mellat"):
        """The exit status, and what was printed."""
        (path := tmp_path / "report").write_bytes(content if isinstance(content, bytes) else as_text(content))
        try:
            call_command("obh_compare", bank, str(path), *options, stdout=(output := io.StringIO()))
        except CommandError as error:
            return error.returncode, output.getvalue() or str(error)
        return 0, output.getvalue()

    return run


@pytest.fixture
def compare(run):
    def compare(*arguments, **options):
        status, output = run(*arguments, "--json", **options)
        assert status != 2, output
        result = json.loads(output)
        assert status == bool(result["differences"])
        return result["matched"], [tuple(each.values()) for each in result["differences"]]

    return compare


def test_a_removed_an_added_and_a_changed_line_are_exactly_what_is_shown(rows, run):
    with CaptureQueriesContext(connections[router.db_for_write(BankSession)]) as queries:
        status, output = run([HEADER, *rows])
    assert {query["sql"].split()[0] for query in queries} == {"SELECT"}
    assert status == 0
    assert "Column B (شماره درخواست) has the bank order numbers." in output
    assert "Column D (مبلغ تراکنش) has the amounts, in rials." in output

    rows[2][AMOUNT] = "1000"
    status, output = run([HEADER, rows[0], STRANGER, rows[2]], "--json")
    assert (status, json.loads(output)) == (
        1,
        {
            "matched": 1,
            "differences": [
                {"kind": "only_at_bank", "order_id": None, "line": 3},
                {"kind": "amount", "order_id": "c", "line": 4},
                {"kind": "only_here", "order_id": "b", "line": None},
            ],
        },
    )


@commits
@pytest.mark.slow
@pytest.mark.parametrize("bank", [each.code for each in built_in()])
def test_each_stand_ins_report_agrees_by_any_of_its_numbers(obh, go_to, compare, bank):
    obh.use_bank(bank)
    details = {"amount": 1_000_000, "gateway": bank, "customer_mobile": "09123456789"}
    for order, day in (("earlier", "1405/07/30"), ("first", "1405/08/01"), ("last", "1405/08/30")):
        go_to(day)
        obh.pay(start(order, **details))
    obh.fail(start("cancelled", **details))
    with requests.Session() as browser:
        browser.trust_env = False
        report = browser.get(f"{obh.server.url}/control/report/{bank}.csv?month=1405/08", timeout=5).content
    assert compare(report, "--month", "1405/08", bank=bank) == (2, [])

    _headings, *rows = csv.reader(io.StringIO(report.decode()))
    # The token, the receipt and the reference number. A token that is too long for an index is not looked up.
    for column in (1, 2, 3) if session("first").token else (2, 3):
        assert compare([[row[column], *row[4:6]] for row in rows], bank=bank) == (2, []), column


def test_nobody_is_told_that_money_goes_back_from_a_gateway_that_keeps_it(obh, settings, run):
    obh.use_bank("zibal")
    settings.OBH_ZIBAL_LAZY = "false"
    obh.pay(start("paid"))
    obh.open_tab(start("forgotten")).pay()
    assert "do not return it" in run([row_of("paid"), row_of("forgotten")], bank="zibal")[1]

    attempts().filter(order_id="forgotten").update(status="abandoned", is_open=None, check_at=None)
    assert "does not go back by itself" in run([row_of("paid"), row_of("forgotten")], bank="zibal")[1]


def test_a_file_as_accountants_save_it_gives_the_result_of_a_clean_one(obh, rows, compare, run):
    obh.fail(start("cancelled"))
    body = [*rows, row_of("cancelled", "برگشتی"), STRANGER]
    total = ["", "جمع کل", "", "3980015", "", ""]
    titled = [
        ["گزارش تراکنش‌ها"],
        ["پایانه", "12345678"],
        [],
        HEADER,
        *body,
        [""] * 6,
        total,
        ["", "۵", "Total", "3980015", "", ""],
        ["", "", "", "5"],
    ]
    grouped = changed(body, AMOUNT, lambda cell: f"{int(cell):,}")
    tomans = changed(body, AMOUNT, lambda cell: str(Decimal(cell) / 10))
    variants = {
        "no header": (as_text(body), 5),
        "semicolons": (as_text(grouped, ";"), 5),
        "tabs in UTF-16": (as_text([HEADER, *grouped], "\t", "utf-16"), 6),
        "Windows-1256": (as_text([HEADER, *body], ",", "cp1256"), 6),
        "a byte-order mark": (as_text([row[1:] for row in body], ",", "utf-8-sig"), 5),
        "Persian digits": ([[cell.translate(PERSIAN) for cell in row] for row in grouped], 5),
        "apostrophes and spaces": ([[f" '{cell}\u200f " for cell in row] for row in body], 5),
        "formulas that keep text": (changed(body, NUMBER, lambda cell: f'="{cell}"'), 5),
        "tomans": (tomans, 5),
        "titles and totals": (titled, 9),
        "numeric cells": (as_workbook(titled), 9),
        "a cover sheet": (as_workbook(tomans, cover=True), 5),
    }
    for name, (content, line) in variants.items():
        assert compare(content) == (3, [("only_at_bank", None, line)]), name
    assert "failed (1), refunds (0), and titles, totals or empty (8)" in run(titled)[1]
    assert (
        "Column F has the amounts, in tomans.\nOnly the sheet “Payments”"
        in run(variants["a cover sheet"][0])[1]
    )


@pytest.mark.parametrize(
    ("cell", "rials"),
    {
        **dict.fromkeys(["1.250.000", "1 250 000", "1,250,000.00", "1.250.000,00", "1250000.0"], 1_250_000),
        **dict.fromkeys(["1.25E+06", "۱۲۵٬۰۰۰ تومان", "1'250'000 IRR", "١٢٥٠٠٠٠ ريال"], 1_250_000),
        **dict.fromkeys(["-1,250", "1250-", "(1250)"], -1250),
        **dict.fromkeys(["", "1405/08/01", "12,50,000", "NaN", "6037****1234", "9" * 5000], None),
    }.items(),
    ids=lambda value: str(value)[:16],
)
def test_an_amount_is_read_however_it_is_written(cell, rials):
    assert cells.rials(cell, cells.RIALS) == rials


def test_tokens_or_verified_references_serve_where_order_numbers_are_missing_or_rounded(
    obh, rows, compare, run
):
    BankSession.current().filter(pk=session("a").pk).update(reference_number="001234567890")

    def report(column):
        return [
            ["2.28994E+14", getattr(session(order), column), session(order).attempt.amount] for order in "abc"
        ]

    assert compare(report("token")) == compare(as_workbook(report("reference_number"))) == (3, [])
    BankSession.current().filter(pk=session("b").pk).update(reference_number="00000000001234567891")
    assert compare(report("reference_number")) == (3, [])
    for order in "abc":
        BankSession.current().filter(pk=session(order).pk).update(trace_number=f"1000{ord(order):02}"[-6:])
    assert run([row[1:] for row in report("trace_number")])[0] == 2

    obh.fail(start("forged"))
    BankSession.current().filter(pk=session("forged").pk).update(reference_number="777777777777")
    assert run([["777777777777", "50000"]])[0] == 2
    assert compare([*report("reference_number"), ["", "777777777777", "50000"]])[1] == [
        ("only_at_bank", "forged", 4)
    ]


def test_a_doubt_is_reported_and_never_hidden(obh, rows, compare, run):
    rows[1][STATUS] = " نا موفق"
    rows[2][STATUS] = "ناموفق نیست"
    doubts = [
        rows[0],
        ["", "2.28994E+14", *STRANGER[2:]],
        ["7", "", *STRANGER[2:]],
        [*STRANGER[:3], "؟", *STRANGER[4:]],
        [*STRANGER[:5], "Total care shampoo"],
    ]
    assert compare([*rows, *doubts]) == (
        2,
        [
            ("only_at_bank", "a", 4),
            *[("unreadable", None, line) for line in (5, 6, 7)],
            ("only_at_bank", None, 8),
            ("only_here", "b", 2),
        ],
    )
    assert "Do not send a refund as well" in run(rows)[1]


def test_a_payment_that_we_left_unverified_says_what_we_hold_and_what_to_check(obh, rows, compare, run):
    first, second = obh.open_tab(attempt := start("twice")), obh.open_tab(attempt)
    for tab in [first.pay(), second.pay()]:
        tab.come_back()
    obh.open_tab(start("paying")).pay()
    status, output = run([*rows, row_of("twice"), row_of("paying")], "--to", "1405/08/11")
    unverified, unfinished = output.split("Only at the bank: ")[1:]
    assert status == 1
    assert re.search("whether it was settled.*Order twice.*Not taken: the bank returns it", unverified, re.S)
    assert re.search("do not return it.*Order paying", unfinished, re.S)


@commits
def test_refunds_are_not_compared_and_a_whole_one_may_be_listed_either_way(obh, rows, compare):
    services.refund_payment(session("a").attempt, amount=100_000)
    part = Refund.current().get()
    services.refund_payment(session("b").attempt)
    refunds = [["", str(part.order_number), "", "100000", "", "موفق"], [*rows[0][:3], "-100000", "", "موفق"]]
    assert compare([*rows, *refunds]) == (3, [])
    assert compare([rows[0], row_of("b", "Refunded"), rows[2]]) == compare(rows[::2]) == (2, [])
    assert compare(rows[1:], "--month", "1405/08") == (2, [("only_here", "a", None)])


def test_the_period_and_the_account_limit_only_what_the_report_should_list(
    obh, rows, compare, go_to, settings
):
    obh.pay(start("elsewhere", gateway="zarinpal"))
    obh.add_account("books", "mellat")
    obh.pay(start("books", account="books"))
    settings.OBH_SIMULATOR = False
    obh.pay(start("live"))
    go_to("1405/09/01")
    missing = [("only_here", order, None) for order in ("a", "c", "books")]
    assert compare([rows[1]]) == (1, [])
    assert compare([rows[1]], "--month", "۱۴۰۵/۸") == (1, missing)
    assert compare([rows[1]], "--from", "1405/08/11", "--account", "default") == (1, missing[1:2])
    assert compare(rows, "--month", "1405/09") == (3, [])


def test_the_columns_of_a_long_file_are_found_however_few_of_its_rows_are_ours(rows, compare):
    failed = [*STRANGER[:STATUS], "ناموفق"]
    assert compare([*[failed] * 4001, rows[0], *[failed] * 50]) == (1, [])
    every_other_line = [[], [session("a").token, rows[0][AMOUNT]], *[[]] * 2000]
    assert compare(every_other_line) == (1, [])


def test_extra_money_that_staff_returned_through_the_panel_is_no_difference(obh, rows, compare):
    obh.fail(start("extra"))
    BankSession.current().filter(pk=session("extra").pk).update(state="stray", received_amount=50_000)
    assert compare([*rows, row_of("extra")]) == (4, [])
    assert compare([*rows, row_of("extra", "استرداد شده")]) == (3, [])
    assert compare(rows) == (3, [("only_here", "extra", None)])


def zipped(name, content):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, content)
    return file.getvalue()


def test_what_cannot_be_compared_gets_a_message_that_says_what_to_do(rows, run, monkeypatch):
    def refusal(*arguments, **options):
        status, message = run(*arguments, **options)
        assert status == 2
        return message

    workbook = as_workbook(rows)
    assert "empty" in refusal(b"")
    assert "save it as an Excel workbook" in refusal("<html><table>…".encode("utf-16"))
    assert "Unpack it" in refusal(zipped("report.csv", as_text(rows)))
    assert "damaged" in refusal(workbook[:-100])
    assert "damaged" in refusal(b"\xd0\xcf\x11\xe0" + bytes(600))
    assert "right bank" in refusal(bytes(range(256)).replace(b'"', b"") * 9)
    assert "right bank" in refusal(rows, bank="zarinpal")
    assert "Line 2 has a quotation mark" in refusal(as_text(rows[:1]) + b'"' + as_text(rows[1:]))
    assert "has rounded" in refusal(changed(rows, NUMBER, lambda cell: f"{int(cell):.5E}"))
    assert "before fees" in refusal(changed(rows, AMOUNT, lambda cell: ""))
    assert "The codes are: zarinpal" in refusal(rows, bank="melat")
    assert "no account named" in refusal(rows, "--account", "boks")
    assert "no month 13" in refusal(rows, "--month", "1405/13")
    with pytest.raises(CommandError, match="Could not read"):
        call_command("obh_compare", "mellat", "no-such-file.csv")

    assert "more than 8,000,000 cells" in refusal(as_workbook([*rows, *[[]] * 9000, [""] * 1000 + ["stray"]]))
    assert "more than 250,000 lines" in refusal(b"1,2\n" * 250_001)
    monkeypatch.setattr(files, "MOST_UNPACKED_MEGABYTES", 1)
    assert "1 MB when unpacked" in refusal(zipped("xl/workbook.xml", " " * 2**21))
    monkeypatch.setattr(files, "MOST_MEGABYTES", 1)
    assert "larger than 1 MB" in refusal(b" " * 2**21)

    monkeypatch.setitem(sys.modules, "python_calamine", None)
    assert "obh-django[excel]" in refusal(workbook)
    assert run(rows)[0] == 0


def upload(staff, rows, **fields):
    return staff.post(
        PAGE, {"gateway": "mellat", "file": SimpleUploadedFile("<i>.csv", as_text(rows)), **fields}
    )


def test_the_page_links_each_difference_and_keeps_the_files_text_as_text(rows, staff, run, tmp_path):
    assert "The report and our books agree." in upload(staff, rows).text

    hostile = ["<script>alert(1)</script>", "@SUM(A1)", "<r><t>1</t></r>"]
    report = [changed([HEADER], NUMBER, lambda cell: "<b>")[0], rows[0], rows[2]]
    report += [["", text, *STRANGER[2:]] for text in hostile]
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
    response = upload(staff, [STRANGER], **{"from": "1405/08/01"})
    assert (response.status_code, "right bank" in response.text) == (400, True)
    assert 'value="mellat" selected' in response.text
    assert 'value="1405/08/01"' in response.text
    assert "has no day 31" in upload(staff, rows, to="1405/08/31").text
    assert "Choose the bank" in staff.post(PAGE, {"gateway": "mellat"}).text


def test_the_page_shows_only_what_the_user_may_see(rows, staff, monkeypatch):
    client = Client()
    client.force_login(User.objects.create(email="new@shop.example"))
    assert {client.get(PAGE).status_code, upload(client, rows).status_code} == {403}

    visible = attempts().exclude(order_id="b")
    monkeypatch.setattr("obh_django.admin.PaymentAttemptAdmin.get_queryset", lambda *args: visible.all())
    result = upload(staff, rows).context["result"]
    assert (result.matched, [each.held for each in result.differences]) == (2, [None])


@pytest.mark.parametrize("first_cell", ["جمعه", "مجموعه آفتاب"])
@pytest.mark.parametrize("number", ["123456789012345", "48213"])
def test_friday_or_a_shops_name_does_not_make_a_payment_a_total(rows, compare, first_cell, number):
    stranger = [first_cell, number, "1", "9000000", "8998800", "موفق"]
    assert compare([*rows, stranger]) == (3, [("only_at_bank", None, 4)])


def test_snapppays_own_number_shows_that_a_payment_is_still_being_confirmed(obh, run):
    obh.use_bank("snapppay")
    details = {"gateway": "snapppay", "customer_mobile": "09123456789"}
    obh.pay(start("a", **details))
    obh.open_tab(start("b", **details)).pay()
    status, output = run([[f"P{session(order).order_number}", "50000"] for order in "ab"], bank="snapppay")
    assert (status, "do not return it" in output) == (1, True)
