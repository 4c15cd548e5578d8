"""What one cell of a report says, however a panel or a spreadsheet has written it."""

import re
from decimal import Decimal
from functools import lru_cache

from obh_django.text import as_typed

RIALS, TOMANS = 1, 10

# Windows-1256 has only the Arabic forms of these letters, and panels mix the two.
_PERSIAN_LETTERS = str.maketrans("يىك", "ییک", "ـ")
_UNITS = {"ریال": RIALS, "﷼": RIALS, "irr": RIALS, "rials": RIALS, "rial": RIALS}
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
#: Not «جمعه» (Friday), nor «مجموعه», with which the names of businesses start.
_TOTAL = re.compile(r"((جمع|مجموع|سرجمع)(?!ه)|(sub|grand)?total|sum)\D{0,16}")

#: Any other status counts as money kept, so that a doubt is reported. Zarinpal's PAID, which is unverified, is one.
_FAILURES = """
    ناموفق، تراکنش ناموفق، پرداخت ناموفق، خرید ناموفق، پرداخت نشده، انجام نشده، خطا، رد شده، منقضی، منقضی شده،
    لغو، لغو شده، لغو شده توسط کاربر، انصراف، انصراف کاربر، انصراف از پرداخت، تایید نشده، تأیید نشده،
    برگشت، برگشتی، برگشت خورده، برگشت داده شده، برگشت وجه، بازگشت وجه، استرداد، استرداد شده، استرداد وجه، مسترد شده،
    failed، failure، fail، unsuccessful، unpaid، not paid، error، declined، rejected، expired، trash،
    cancelled، canceled، reversed، returned، refund، refunded
"""
_FAILURE_WORDS = {as_typed(words) for words in _FAILURES.split("،")}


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
    text = _word(_bare(cell))
    if named := _UNIT.search(text):
        text, unit = text.replace(named[0], "", 1), _UNITS[named[0]]
    if negative := _NEGATIVE.fullmatch(text):
        text, unit = "".join(negative.groups("")), -unit
    return _value(number) * unit if (number := _NUMBER.fullmatch(text)) else None


def failure_in(cells: list[str]) -> str:
    """The cell that says that no money was kept. Whole cells count, since «ناموفق» contains «موفق»."""
    return next((cell for cell in cells if not cell[:1].isdigit() and _is_failure(cell[:64])), "")


def is_total(cell: str) -> bool:
    return bool(_TOTAL.fullmatch(_word(_bare(cell))))


@lru_cache(maxsize=1024)  # A status is repeated on every row.
def _is_failure(cell: str) -> bool:
    return _word(_bare(cell)) in _FAILURE_WORDS


def _bare(cell: str) -> str:
    """Without spaces, and without the marks that keep a number as text in a spreadsheet: '123 and ="123"."""
    text = cell if cell.isascii() and cell.isalnum() else as_typed(cell[:400])
    return text.removeprefix("=").strip("'’\"")


def _word(text: str) -> str:
    return text.translate(_PERSIAN_LETTERS).lower()


def _value(number: re.Match[str]) -> Decimal:
    whole = number["whole"].replace(number["mark"] or ",", "")
    return Decimal(f"{whole}.{number['fraction'] or ''}e{number['exponent'] or 0}")
