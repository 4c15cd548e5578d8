"""CSV that a spreadsheet shows as it was written."""

import csv
import re
from collections.abc import Iterable
from datetime import datetime
from typing import IO

from django.utils import timezone

_PLAIN_NUMBER_OR_CARD = re.compile(r"[1-9][0-9]{0,10}|[0-9]+\*+[0-9]+")
_DATE_OR_BOOLEAN = re.compile(
    r"(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?"
    r"|nov(ember)?|dec(ember)?)\W*\d|(true|false)\s*$",
    re.IGNORECASE,
)


class Verbatim(str):
    """Text of our own, which needs no guarding."""


def write(file: IO[str], header: Iterable[object], rows: Iterable[Iterable[object]]) -> None:
    file.write("\ufeff")  # Without the mark, Excel does not read the file as UTF-8.
    writer = csv.writer(file)
    writer.writerow(header)
    writer.writerows(map(_cell, row) for row in rows)


def _cell(value: object) -> object:
    if isinstance(value, datetime):
        return f"{timezone.localtime(value) if value.tzinfo else value:%Y-%m-%d %H:%M:%S}"
    if isinstance(value, int):
        return value if abs(value) < 10**15 else f"'{value}"
    return _as_text(value) if value and isinstance(value, str) and not isinstance(value, Verbatim) else value


def _as_text(text: str) -> str:
    """Put an apostrophe before whatever a spreadsheet would run, round, or take for a date."""
    # Where Excel splits on semicolons, what follows one, or a line break, starts a cell.
    text = re.sub(r"([;\t\r\n][\s\"]*)(?=[=+\-@])", r"\1'", text)
    is_words = text[0].isalpha() and not _DATE_OR_BOOLEAN.match(text)
    return text if is_words or _PLAIN_NUMBER_OR_CARD.fullmatch(text) else f"'{text}"
