"""A report is read however it was saved, or is refused with the cause."""

import io
import json
import re
import subprocess
import sys
import zipfile
from decimal import Decimal

import pytest
from django.core.management import CommandError, call_command

from obh_django.books.comparing import cells, files
from obh_django.models import BankSession
from tests.books.reports import (
    AMOUNT,
    HEADER,
    NUMBER,
    STATUS,
    STRANGER,
    as_text,
    as_workbook,
    changed,
    row_of,
    session,
)
from tests.helpers import start

PERSIAN = str.maketrans("0123456789,", "۰۱۲۳۴۵۶۷۸۹٬")
#: Reads a file with half a gigabyte of memory, and prints why it is refused.
CAPPED = """
import resource, sys, django.conf
django.conf.settings.configure(INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes", "obh_django"])
django.setup()
from obh_django.books.comparing import files
resource.setrlimit(resource.RLIMIT_AS, (2**29, 2**29))
for name in sys.argv[1:]:
    try:
        print("Read:", [sum(1 for _row in table.rows()) for table in files.tables(open(name, "rb"))])
    except files.BadReport as error:
        print(error)
"""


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
        ["", "", "", "3980015"],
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
        "letters as a PDF has them": ([[*rows[0][:STATUS], "ﻣﻮﻓﻖ."], *body[1:]], 5),
        "titles and totals": (titled, 9),
        "numeric cells": (as_workbook(titled), 9),
        "a cover sheet": (as_workbook(tomans, cover=True), 5),
    }
    for name, (content, line) in variants.items():
        assert compare(content) == (3, [("only_at_bank", None, line)]), name
    assert "unpaid or reversed (1), and titles, totals or empty (8)" in run(titled)[1]
    output = run(variants["a cover sheet"][0])[1]
    assert re.search("Column F has the amounts, in tomans.*Sheets other than “Payments”", output, re.S)


@pytest.mark.parametrize(
    ("cell", "rials"),
    {
        **dict.fromkeys(["1.250.000", "1 250 000", "1,250,000.00", "1.250.000,00", "1250000.0"], 1_250_000),
        **dict.fromkeys(
            ["1.25E+06", "۱۲۵٬۰۰۰ تومان", "1'250'000 IRR", "1250000 ﷼", "١٢٥٠٠٠٠ ريال"], 1_250_000
        ),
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


def test_the_columns_of_a_long_file_are_found_however_few_of_its_rows_are_ours(rows, compare):
    day = ["--from", "1405/08/10", "--to", "1405/08/10"]
    failed = [*STRANGER[:STATUS], "ناموفق"]
    assert compare([*[failed] * 4001, rows[0], *[failed] * 50], *day, month=None) == (1, [])
    every_other_line = [[], [session("a").token, rows[0][AMOUNT]], *[[]] * 2000]
    assert compare(every_other_line, *day, month=None) == (1, [])


def zipped(name, content):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, content)
    return file.getvalue()


def test_what_cannot_be_compared_gets_a_message_that_says_what_to_do(rows, run, refusal, monkeypatch):
    workbook = as_workbook(rows)
    assert "empty" in refusal(b"")
    assert "save it as an Excel workbook" in refusal("<html><table>…".encode("utf-16"))
    assert "is JSON" in refusal(json.dumps({"data": rows}).encode())
    assert "is JSON" in refusal(json.dumps(rows, indent=2).encode())
    assert "Unpack it" in refusal(zipped("report.csv", as_text(rows)))
    assert "damaged" in refusal(workbook[:-100])
    assert "damaged" in refusal(b"\xd0\xcf\x11\xe0" + bytes(600))
    assert "right gateway" in refusal(bytes(range(256)).replace(b'"', b"") * 9)
    assert "right gateway" in refusal(rows, bank="zarinpal")
    assert "Line 2 has a quotation mark" in refusal(as_text(rows[:1]) + b'"' + as_text(rows[1:]))
    assert "has rounded" in refusal(changed(rows, NUMBER, lambda cell: f"{int(cell):.5E}"))
    assert "before fees" in refusal(changed(rows, AMOUNT, lambda cell: ""))
    assert "The codes are: zarinpal" in refusal(rows, bank="melat")
    assert "no account named" in refusal(rows, "--account", "boks")
    assert "no month 13" in refusal(rows, month="1405/13")
    with pytest.raises(CommandError, match="Could not read"):
        call_command("obh_compare", "mellat", "no-such-file.csv", month="1405/08")

    assert "more than 8,000,000 cells" in refusal(as_workbook([*rows, *[[]] * 9000, [""] * 1000 + ["stray"]]))
    assert "more than 250,000 lines" in refusal(b"1,2\n" * 250_001)
    monkeypatch.setattr(files, "MOST_UNPACKED_MEGABYTES", 1)
    assert "1 MB when unpacked" in refusal(zipped("xl/workbook.xml", " " * 2**21))
    monkeypatch.setattr(files, "MOST_MEGABYTES", 1)
    assert "larger than 1 MB" in refusal(b" " * 2**21)

    monkeypatch.setitem(sys.modules, "python_calamine", None)
    assert "obh-django[excel]" in refusal(workbook)
    assert run(rows)[0] == 0


def workbook_of(cells_by_row, text="x"):
    """Each cell shows one shared text. The sheet does not declare its size."""
    rows = "".join(
        f'<row r="{line}">'
        + "".join(f'<c r="{column}{line}" t="s"><v>0</v></c>' for column in columns)
        + "</row>"
        for line, columns in cells_by_row.items()
    )
    parts = {
        "xl/worksheets/sheet1.xml": f"<worksheet><sheetData>{rows}</sheetData></worksheet>",
        "xl/sharedStrings.xml": f"<sst><si><t>{text}</t></si></sst>",
    }
    plain = zipfile.ZipFile(io.BytesIO(as_workbook([["x"]])))
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name in plain.namelist():
            archive.writestr(name, parts.get(name) or plain.read(name))
    return file.getvalue()


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="The cap on memory is Linux's.")
def test_a_file_past_a_limit_is_refused_under_a_cap_on_memory(tmp_path):
    many = dict.fromkeys(range(1, 5001), "A")
    answers = {
        workbook_of(many): "Read: [5000]",
        workbook_of(many, "x" * 2**20): "larger than 250 MB when unpacked",
        workbook_of({1: "A", 1_000_000: "Z"}): "more than 250,000 lines",
        workbook_of({1: ["XFD"], 200_000: "A"}): "more than 8,000,000 cells",
        b"," * 49 * 2**20: "more than 8,000,000 cells",
        "ی\n".encode() * 16 * 2**20: "more than 250,000 lines",
    }
    paths = [tmp_path / str(index) for index in range(len(answers))]
    for path, content in zip(paths, answers, strict=True):
        path.write_bytes(content)
    done = subprocess.run([sys.executable, "-c", CAPPED, *paths], capture_output=True, text=True, check=True)
    for line, answer in zip(done.stdout.splitlines(), answers.values(), strict=True):
        assert answer in line
