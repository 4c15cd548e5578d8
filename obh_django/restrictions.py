"""A checkout's `national_id`, `shares` and `items`, checked and turned into clean values."""

import re
from collections.abc import Mapping, Sequence
from uuid import UUID

from django.utils.translation import gettext_lazy as _

from obh_django import validation
from obh_django.providers import Item
from obh_django.text import as_typed, one_line
from obh_django.validation import invalid

MAX_SHARES = 20
MAX_ITEMS = 200
MAX_QUANTITY = 1_000_000
_ITEM_TEXTS = {"name": 200, "id": 64, "category": 200}


def national_id(value: object) -> str:
    """The error never repeats the value, which is personal data."""
    if not as_typed(text := validation.string("national_id", value)):
        return ""
    digits = _without_separators(text)
    # People leave out the one or two zeros that it may start with.
    if not re.fullmatch("[0-9]{8,10}", digits) or not _has_its_check_digit(digits.zfill(10)):
        error = invalid("national_id", "must be the ten digits of a national id, with the right check digit")
        error.user_message = _("The national id is not valid. Please check it and try again.")
        raise error
    return digits.zfill(10)


def _has_its_check_digit(digits: str) -> bool:
    remainder = sum(int(digit) * (10 - place) for place, digit in enumerate(digits[:9])) % 11
    return len(set(digits)) > 1 and int(digits[9]) == (remainder if remainder < 2 else 11 - remainder)


def shares(value: object, amount: int) -> dict[str, int] | None:
    if value is None:
        return None
    if not isinstance(value, Mapping) or not 0 < len(value) <= MAX_SHARES:
        raise invalid("shares", f"must be a dict of 1 to {MAX_SHARES} IBANs, each with its rials")
    cleaned = {_iban(iban): validation.amount(rials, "shares") for iban, rials in value.items()}
    if len(cleaned) < len(value):
        raise invalid("shares", "names one IBAN twice")
    if sum(cleaned.values()) != amount:
        raise invalid("shares", f"add up to {sum(cleaned.values()):,} rials, and the amount is {amount:,}")
    return cleaned


def _iban(value: object) -> str:
    digits = _without_separators(text := validation.string("shares", value)).upper().removeprefix("IR")
    # The check reads the country and the two check digits last, with I as 18 and R as 27.
    if not re.fullmatch("[0-9]{24}", digits) or int(f"{digits[2:]}1827{digits[:2]}") % 97 != 1:
        raise invalid(
            "shares", f"has {text[:40]!r}, which is not IR and 24 digits with the right check digits"
        )
    return f"IR{digits}"


def _without_separators(text: str) -> str:
    return re.sub(r"[-_.\u2010-\u2015\u2212]", "", as_typed(text))


def items(value: object) -> list[Item] | None:
    if value is None:
        return None
    if isinstance(value, str | bytes) or not isinstance(value, Sequence) or len(value) > MAX_ITEMS:
        raise invalid("items", f"must be a list of at most {MAX_ITEMS} dicts")
    return [_item(each, number) for number, each in enumerate(value, 1)] or None


def _item(value: object, number: int) -> Item:
    required = {"name", "quantity", "unit_amount"}
    if not isinstance(value, Mapping) or not required <= value.keys() <= {*required, *_ITEM_TEXTS}:
        raise invalid(
            "items",
            f"needs name, quantity and unit_amount in item {number}, and allows only id and category too",
        )
    if not (name := _item_text(value, "name", number)):
        raise invalid("items", f"needs a name in item {number}")
    item = Item(
        name=name,
        quantity=_item_number(value, "quantity", number, range(1, MAX_QUANTITY + 1)),
        unit_amount=_item_number(value, "unit_amount", number, range(10**18)),  # A gift costs nothing.
    )
    if item_id := _item_text(value, "id", number):
        item["id"] = item_id
    if category := _item_text(value, "category", number):
        item["category"] = category
    return item


def _item_text(item: Mapping[str, object], key: str, number: int) -> str:
    value = item.get(key)
    text = validation.string("items", str(value) if type(value) in (int, UUID) else value)
    if len(text) > _ITEM_TEXTS[key]:
        raise invalid("items", f"has a {key} of over {_ITEM_TEXTS[key]} characters in item {number}")
    return one_line(text, _ITEM_TEXTS[key])


def _item_number(item: Mapping[str, object], key: str, number: int, allowed: range) -> int:
    whole = validation.whole_number(item[key], "items")
    if whole is None or whole not in allowed:
        raise invalid("items", f"needs a whole {key} from {allowed[0]} to {allowed[-1]:,} in item {number}")
    return whole
