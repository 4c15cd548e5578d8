"""Builds the reports that the comparison is given."""

import csv
import io

import xlsxwriter

from obh_django.models import BankSession

HEADER = ["ردیف", "شماره درخواست", "کد رهگیری", "مبلغ تراکنش", "واریزی", "وضعیت"]
NUMBER, AMOUNT, SETTLED, STATUS = 1, 3, 4, 5
STRANGER = ["9", "123456789012345", "654321", "80000", "78800", "موفق"]


def session(order):
    return BankSession.current().select_related("attempt").filter(attempt__order_id=order).latest("pk")


def row_of(order, status="موفق", amount=None):
    own = session(order)
    amount = own.attempt.amount if amount is None else amount
    return ["1", str(own.order_number), own.trace_number, str(amount), str(amount - 1200), status]


def changed(rows, column, change):
    return [[change(cell) if index == column else cell for index, cell in enumerate(row)] for row in rows]


def headed(column, heading):
    return changed([HEADER], column, lambda cell: heading)[0]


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
