"""For reading what banks send: numbers as text or as numbers, and keys in any letter case."""

import re
from collections.abc import Mapping
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from django.utils import timezone
from requests.structures import CaseInsensitiveDict

from obh_django.text import as_typed, field_text


def any_case(value: object) -> Mapping[str, Any]:
    """A JSON object whose keys are found in any letter case. Anything else is an empty one."""
    return CaseInsensitiveDict(value if isinstance(value, Mapping) else {})


def text(value: object) -> str:
    """A field that may come as text or as a whole number, on one line. Anything else is empty."""
    return field_text(value, 16_000)


def result_code(value: object) -> str:
    """A numeric code in one spelling, so that 0, "0" and "00" are "0". Anything else is empty."""
    code = field_text(value)
    return str(int(code)) if re.fullmatch(r"-?[0-9]{1,9}", code) else ""


def stated_number(value: object) -> int | None:
    """None if the bank left it out. One that is unreadable is 0, which matches no amount or order number."""
    if value is None or value == "":
        return None
    match = re.fullmatch(r"0*([0-9]{1,18})(\.0+)?", str(value).strip().replace(",", ""))
    return int(match[1]) if match else 0


def masked_card(value: object) -> str:
    """At most the first six digits and the last four, whatever the bank sent."""
    card = as_typed(field_text(value))
    digits = re.sub(r"[^0-9]", "", card)
    if len(digits) > 10:
        return f"{digits[:6]}******{digits[-4:]}"
    return card if re.fullmatch(r"[0-9*xX#_-]{1,32}", card) else ""


def callback_field(fields: Mapping[str, str], name: str, pattern: str) -> str:
    """The field, if it matches this regular expression. Otherwise it is a bad callback."""
    value = fields.get(name.lower(), "").strip()
    if not value or not re.fullmatch(pattern, value):
        raise KeyError(name)
    return value


def tehran_now() -> datetime:
    return timezone.now().astimezone(ZoneInfo("Asia/Tehran"))
