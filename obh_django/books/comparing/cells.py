"""What one cell of a report says, however a panel or a spreadsheet has written it."""

import re
import unicodedata
from decimal import Decimal

from obh_django.text import as_typed

RIALS, TOMANS = 1, 10

# Windows-1256 has only the Arabic forms of these letters, and panels mix the two.
_PERSIAN_LETTERS = str.maketrans("يىكأ", "ییکا", "ـ")
_UNITS = {"ریال": RIALS, "irr": RIALS, "rials": RIALS, "rial": RIALS}
_UNITS |= {"تومان": TOMANS, "irt": TOMANS, "tomans": TOMANS, "toman": TOMANS}
_UNIT = re.compile("|".join(_UNITS))
#: Three digits after a mark are thousands, since neither rials nor tomans have so fine a fraction.
_NUMBER = re.compile(
    r"\+?(?P<whole>[0-9]{1,3}(?P<mark>[,.٬،'’/])[0-9]{3}(?:(?P=mark)[0-9]{3}){0,20}|[0-9]{1,64})"
    r"(?:[.,٫/](?P<fraction>[0-9]{1,20}))?(?:[eE]\+?(?P<exponent>[0-9]{1,2}))?"
)
_NEGATIVE = re.compile(r"[-−](.+)|(.+)[-−]|\((.+)\)")
_ROUNDED = re.compile(r"[0-9]([.,٫/][0-9]+)?[eE]\+[0-9]+|[0-9]{15}0+")
_IDENTIFIER = re.compile(r"(?=.*[0-9])[!-~]{1,191}")
#: Not «جمعه» (Friday), nor «مجموعه» or «جمعیت», with which the names of businesses start.
_TOTAL = re.compile(r"((جمع|مجموع|سرجمع)(?!ه|یت)|تعداد|(sub|grand)?total|sumof)\D{0,16}|sum|count")


def identifier(cell: str) -> str:
    """The cell as we would have stored it. Empty unless it can name a payment."""
    text = _bare(cell)
    if text.isascii() and text.isdigit():  # With its leading zeros.
        return text if text.strip("0") and len(text) <= 191 else ""
    if number := _NUMBER.fullmatch(text):
        _sign, digits, exponent = (value := _value(number)).as_tuple()
        if exponent == 0 or (not number["exponent"] and value == int(value)):
            return str(int(value)) if any(digits) else ""
    return text if _IDENTIFIER.fullmatch(text) else ""


def is_rounded(cell: str) -> bool:
    """Whether a spreadsheet has dropped the last digits, as in 2.28994E+11."""
    return bool(_ROUNDED.fullmatch(identifier(cell) or _bare(cell)))


def rials(cell: str, unit: int) -> Decimal | None:
    """`unit` is the column's, and a cell that names its own overrules it."""
    if cell.isascii() and cell.isdigit() and len(cell) <= 64:  # The usual cell, at a tenth of the cost.
        return Decimal(cell) * unit
    text = word(cell)
    if named := _UNIT.search(text):
        text, unit = text.replace(named[0], "", 1), _UNITS[named[0]]
    if negative := _NEGATIVE.fullmatch(text):
        text, unit = "".join(negative.groups("")), -unit
    return _value(number) * unit if (number := _NUMBER.fullmatch(text)) else None


def unit_named(heading: str) -> int | None:
    units = {_UNITS[name] for name in _UNIT.findall(word(heading))}
    return units.pop() if len(units) == 1 else None


def has_digit(cell: str) -> bool:
    return any(map(str.isdecimal, cell))


def is_total(cell: str) -> bool:
    return bool(_TOTAL.fullmatch(word(cell)))


def word(cell: str) -> str:
    """In one spelling: without spaces or a last full stop, in lower case, and with Persian letters."""
    return unicodedata.normalize("NFKC", _bare(cell)).translate(_PERSIAN_LETTERS).lower().rstrip(".:")


def _bare(cell: str) -> str:
    """Without spaces, and without the marks that keep a number as text in a spreadsheet: '123 and ="123"."""
    text = cell if cell.isascii() and cell.isalnum() else as_typed(cell[:400])
    return text.removeprefix("=").strip("'’\"")


def _value(number: re.Match[str]) -> Decimal:
    whole = number["whole"].replace(number["mark"] or ",", "")
    return Decimal(f"{whole}.{number['fraction'] or ''}e{number['exponent'] or 0}")
