"""A report's bytes, as numbered rows of text."""

import csv
import io
import re
import shutil
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import IO, Any

import charset_normalizer
from django.utils.translation import gettext as _

from obh_django import dates
from obh_django.books import spreadsheet

MOST_MEGABYTES = 50
MOST_UNPACKED_MEGABYTES = 250
MOST_ROWS = 250_000
#: A sheet is held in memory as a rectangle, so one stray cell far from the rest costs as much as a full sheet.
MOST_CELLS = 8_000_000

_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "cp1256"]
_SEPARATORS = ",;\t|"
_NUMBERS = (float, int)
_ZIP, _XLS = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_MARKUP = re.compile(r"\s*(<[!?a-z]|MIME-Version:|%PDF)", re.IGNORECASE)
_JSON = re.compile(r'\s*(\[\s*[\[{]|\{\s*")')
# In a sheet's XML: a row that has cells, a filled cell beyond column Z, and a use of a shared text.
_XML_ROW = re.compile(rb'row r="([0-9]{1,9})"[^<>/]*>')
_XML_FAR_CELL = re.compile(rb' r="([A-Z]{2,9})[0-9]+"[^<>/]*>')
_XML_SHARED = re.compile(rb't="s"[^<>]*>\s*<(?:\w+:)?v>([0-9]{1,9})')
# In the XML of the shared texts.
_XML_TEXT_END = re.compile(rb"</(?:\w+:)?si>|<(?:\w+:)?si ?/>")

#: The number of its line, from 1, and its cells.
Row = tuple[int, list[str]]


class BadReport(ValueError):
    """Nothing can be compared. The message says why, and what to do."""


@dataclass(frozen=True)
class Table:
    """One way to read a file: a sheet of a workbook, or text that is split at one separator."""

    rows: Callable[[], Iterator[Row]]
    length: int
    sheet: str = ""


def tables(file: IO[bytes]) -> Iterator[Table]:
    """The likeliest first. The file's name is ignored, since panels often give the wrong extension."""
    content = file.read(MOST_MEGABYTES * 2**20 + 1)
    _limit(len(content) / 2**20, MOST_MEGABYTES, _("The file is larger than %(most)s MB."))
    return _sheets(content) if content.startswith((_ZIP, _XLS)) else _texts(content)


def _texts(content: bytes) -> Iterator[Table]:
    # Rows of numbers look like noise to the library, which the threshold tells it to accept.
    text = str(charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS, threshold=10).best() or "")
    if not text.strip():
        raise BadReport(_("The file is empty. Export the report from the gateway's panel again."))
    if _MARKUP.match(text):
        raise BadReport(
            _(
                "The file is a web page, XML or a PDF, whatever its name says. Open it in Excel and save it as "
                "an Excel workbook (xlsx), or export it from the gateway's panel as CSV."
            )
        )
    if _JSON.match(text):
        raise BadReport(_("The file is JSON. Export the report from the gateway's panel as Excel or CSV."))
    length = max(text.count("\n"), text.count("\r"))
    _limit_rows(length)
    for separator, count in Counter({each: text.count(each) for each in _SEPARATORS}).most_common():
        if count:
            _limit_cells(count)
            yield Table(partial(_split, text, separator), length)


def _split(text: str, separator: str) -> Iterator[Row]:
    # io.StringIO would copy the text, at four bytes to a character.
    lines = (match[0] for match in re.finditer(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text))
    # Without `strict`, a quotation mark that is never closed would swallow the rows after it.
    reader, line = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True), 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error:
        message = _(
            "Line %(line)s has a quotation mark out of place. Remove it, or export the report as xlsx."
        )
        raise BadReport(message % {"line": dates.local_digits(line)}) from None


def _sheets(content: bytes) -> Iterator[Table]:
    try:
        import python_calamine as calamine
    except ImportError:
        raise BadReport(spreadsheet.NO_EXCEL) from None
    try:
        if content.startswith(_ZIP):
            _check_xlsx(zipfile.ZipFile(io.BytesIO(content)))
        with calamine.load_workbook(io.BytesIO(content)) as workbook:
            for name in workbook.sheet_names:
                sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
                if sheet.start and sheet.end:
                    _limit_rows(length := sheet.end[0] + 1)
                    yield Table(partial(_cells, sheet), length, name if workbook.sheet_names[1:] else "")
    except (calamine.CalamineError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError):
        raise BadReport(
            _(
                "The workbook is damaged, or has a password. Open it in Excel, and save a copy without a password."
            )
        ) from None


def _check_xlsx(archive: zipfile.ZipFile) -> None:
    """Refuse what would fill the memory, before the library reads it."""
    if "xl/workbook.xml" not in archive.namelist():
        raise BadReport(
            _(
                "The file is a zip archive, or a workbook of another kind. Unpack it, or save it as xlsx or CSV."
            )
        )
    unpacked = sum(part.file_size for part in archive.infolist())
    _limit_unpacked(unpacked)
    ends = [0]
    for name in archive.namelist():
        if name.lower().endswith("sharedstrings.xml"):
            ends = [0, *(match.end() for match in _XML_TEXT_END.finditer(_unpack(archive, name)))]
    text_sizes = [end - start for start, end in pairwise(ends)]
    longest = max(text_sizes, default=0)
    for name in archive.namelist():
        xml = _unpack(archive, name)
        height = max((int(match[1]) for match in _XML_ROW.finditer(xml)), default=0)
        _limit_rows(height)
        far_columns = {match[1] for match in _XML_FAR_CELL.finditer(xml)}
        _limit_cells(height * max(map(_column_number, far_columns), default=0))
        # A text is stored once, but each cell that shows it gets a copy. Adding them up is slow, and rarely needed.
        if unpacked + longest * xml.count(b't="s"') > MOST_UNPACKED_MEGABYTES * 2**20:
            uses = (int(match[1]) for match in _XML_SHARED.finditer(xml))
            _limit_unpacked(unpacked + sum(text_sizes[index] for index in uses if index < len(text_sizes)))


def _unpack(archive: zipfile.ZipFile, name: str) -> bytes:
    """In blocks, since `read()` would take twice the memory, and far more if the archive understates a size."""
    with archive.open(name) as part:
        shutil.copyfileobj(part, whole := io.BytesIO())
    return whole.getvalue()


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters)))


def _cells(sheet: Any) -> Iterator[Row]:
    margin = [""] * sheet.start[1]
    for line, values in enumerate(sheet.iter_rows(), 1):
        # A number has 15 digits at most. A longer one comes out as "1.23e+17", and so shows that it is rounded.
        yield line, margin + [f"{each:.15g}" if type(each) in _NUMBERS else str(each) for each in values]


def _limit_unpacked(size: int) -> None:
    _limit(size / 2**20, MOST_UNPACKED_MEGABYTES, _("The workbook is larger than %(most)s MB when unpacked."))


def _limit_cells(count: int) -> None:
    _limit(count, MOST_CELLS, _("The file spans more than %(most)s cells, empty ones included."))


def _limit_rows(length: int) -> None:
    _limit(length, MOST_ROWS, _("The file has more than %(most)s lines."))


def _limit(size: float, most: int, message: str) -> None:
    if size > most:
        remedy = _("Export a shorter period from the gateway's panel, and compare each part.")
        problem = message % {"most": dates.local_digits(f"{most:,}")}
        raise BadReport(f"{problem} {remedy}")
