"""CSV and xlsx that a spreadsheet shows as they were written."""

import codecs
import csv
import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from importlib.util import find_spec
from itertools import islice
from typing import IO, Any, NamedTuple

from django.utils import timezone
from django.utils.translation import get_language_bidi
from django.utils.translation import gettext_lazy as _

CONTENT_TYPES = {
    "csv": "text/csv; charset=utf-8",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}
NO_EXCEL = _("Excel workbooks need the extra obh-django[excel]. Ask a developer to install it, or use CSV.")
#: Excel's limit, less the header. The rest go on the next sheet.
ROWS_IN_A_SHEET = 2**20 - 1

#: A spreadsheet rounds a number that has more digits.
_LARGEST_NUMBER = 10**15 - 1
_PLAIN_NUMBER_OR_CARD = re.compile(r"[1-9][0-9]{0,10}|[0-9]+\*+[0-9]+")
_DATE_OR_BOOLEAN = re.compile(
    r"(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?"
    r"|nov(ember)?|dec(ember)?)\W*\d|(true|false)\s*$",
    re.IGNORECASE,
)


class Sheet(NamedTuple):
    header: Sequence[object]
    rows: Iterable[Iterable[object]]


class Verbatim(str):
    """Text of our own, which needs no guarding."""


def can_write(kind: str) -> bool:
    return kind == "csv" or (kind == "xlsx" and find_spec("xlsxwriter") is not None)


def write(sheet: Sheet, file: IO[bytes], kind: str) -> None:
    """Neither kind holds more than a row in memory."""
    if kind == "xlsx":
        _write_xlsx(sheet, file)
    else:
        write_csv(sheet, codecs.getwriter("utf-8")(file))


def write_csv(sheet: Sheet, file: Any) -> None:
    file.write("\ufeff")  # Without the mark, Excel does not read the file as UTF-8.
    writer = csv.writer(file)
    writer.writerow(sheet.header)
    writer.writerows(map(_csv_cell, row) for row in sheet.rows)


def _write_xlsx(sheet: Sheet, file: IO[bytes]) -> None:
    import xlsxwriter  # type: ignore[import-untyped]

    options = {"constant_memory": True, "use_zip64": True, "default_date_format": "yyyy-mm-dd hh:mm:ss"}
    with xlsxwriter.Workbook(file, options) as workbook:
        bold, grouped = workbook.add_format({"bold": True}), workbook.add_format({"num_format": "#,##0"})
        rows, written = iter(sheet.rows), ROWS_IN_A_SHEET
        while written == ROWS_IN_A_SHEET:
            page, written = workbook.add_worksheet(), 0
            if get_language_bidi():
                page.right_to_left()
            page.freeze_panes(1, 0)
            page.set_column(0, len(sheet.header) - 1, 20)
            page.write_row(0, 0, map(str, sheet.header), bold)
            for written, row in enumerate(islice(rows, ROWS_IN_A_SHEET), 1):
                for column, value in enumerate(row):
                    _write_cell(page, (written, column), value, grouped)


def _write_cell(page: Any, place: tuple[int, int], value: object, grouped: object) -> None:
    if isinstance(value, datetime):
        page.write_datetime(*place, _local(value).replace(microsecond=0))
    elif isinstance(value, int) and abs(value) <= _LARGEST_NUMBER:
        page.write_number(*place, value, grouped)
    elif (text := str(value or "")).startswith("<r>"):
        # XlsxWriter would copy this text into the file as markup. In pieces, it is escaped.
        page.write_rich_string(*place, text[0], text[1], text[2:])
    elif text:
        page.write_string(*place, text)


def _local(moment: datetime) -> datetime:
    return timezone.make_naive(moment) if timezone.is_aware(moment) else moment


def _csv_cell(value: object) -> object:
    if isinstance(value, datetime):
        return f"{_local(value):%Y-%m-%d %H:%M:%S}"
    if isinstance(value, int):
        return value if abs(value) <= _LARGEST_NUMBER else f"'{value}"
    return _as_text(value) if value and isinstance(value, str) and not isinstance(value, Verbatim) else value


def _as_text(text: str) -> str:
    """Put an apostrophe before whatever a spreadsheet would run, round, or take for a date."""
    # Where Excel splits on semicolons, what follows one, or a line break, starts a cell.
    text = re.sub(r"([;\t\r\n][\s\"]*)(?=[=+\-@])", r"\1'", text)
    is_words = text[0].isalpha() and not _DATE_OR_BOOLEAN.match(text)
    return text if is_words or _PLAIN_NUMBER_OR_CARD.fullmatch(text) else f"'{text}"
