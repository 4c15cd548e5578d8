"""Merchants' input, checked and turned into clean values. The limits suit every provider."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from uuid import UUID

from django.apps import apps
from django.conf import settings
from django.core.serializers.json import DjangoJSONEncoder
from django.db.models import Model
from django.utils import timezone
from django.utils.functional import Promise
from django.utils.translation import gettext_lazy as _

from obh_django import accounts, conf
from obh_django.accounts import Account
from obh_django.exceptions import InvalidPayment
from obh_django.providers import Item
from obh_django.providers.obh import Hosted
from obh_django.text import as_typed, one_line, redirect_target

Order = Model | str | int | UUID

MAX_ID_LENGTH = 191 - len("order--attempt-9999")
MAX_METADATA_LENGTH = 8192 - len(',"obh_attempt":"00000000-0000-0000-0000-000000000000"')
MAX_METADATA_DEPTH = 20
_METADATA_TOO_LONG = f"must be at most {MAX_METADATA_LENGTH} characters as compact JSON"
#: Longer text is refused before any work is done on it.
MAX_TEXT_LENGTH = 10_000
MAX_SHARES = 20
MAX_ITEMS = 200
MAX_QUANTITY = 1_000_000
_ITEM_TEXTS = {"name": 200, "id": 64, "category": 200}


@dataclass(frozen=True, kw_only=True)
class OrderIdentity:
    id: str
    model: str | None = None
    pk: str | None = None
    #: The label of every model that the same row can be loaded as.
    family: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Details:
    account: Account
    amount: int
    description: str
    gateway: str | None
    customer_mobile: str
    metadata: dict[str, object] = field(default_factory=dict)
    success_url: str = ""
    failure_url: str = ""
    national_id: str = field(default="", repr=False)
    shares: dict[str, int] | None = None
    items: list[Item] | None = None
    #: As it was given. A past one is no error if the order is paid, so it is checked later than the rest.
    expires_at: object = None


def invalid(field: str, problem: str) -> InvalidPayment:
    return InvalidPayment(f"{field} {problem}.", details=[{"field": field, "message": problem}])


def identify(order: Order) -> OrderIdentity:
    if not isinstance(order, Model):
        return OrderIdentity(id=_order_id(order))
    if order._state.adding or order.pk is None:
        raise invalid("order", "must be saved before it is paid")
    options = order._meta
    # Spelt as the database will give it back: a new instance holds whatever was assigned to it.
    is_composite = isinstance(order.pk, tuple)
    pk = options.pk.value_to_string(order) if is_composite else str(options.pk.to_python(order.pk))
    if len(pk) > 191:
        raise invalid("order", "has a primary key of over 191 characters; pass its obh_order_id instead")
    root = _root(type(order))
    family = tuple(each._meta.label_lower for each in apps.get_models() if _root(each) is root)
    order_id = _order_id(getattr(order, "obh_order_id", pk))
    return OrderIdentity(id=order_id, model=options.label_lower, pk=pk, family=(options.label_lower, *family))


def _root(model: type[Model]) -> type[Model]:
    """The furthest ancestor whose row has this model's primary key."""
    link = getattr(model._meta.pk, "remote_field", None)
    return _root(link.model) if link and link.parent_link else model._meta.concrete_model or model


def _order_id(value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | UUID):
        raise invalid(
            "obh_order_id", f"(the order's id) must be a str, int or UUID, not {type(value).__name__}"
        )
    if not re.fullmatch(r"[!-}]+", str(value)):
        raise invalid("obh_order_id", "(the order's id) must be visible ASCII, without spaces or '~'")
    return str(value)


def account(value: object) -> Account:
    found = accounts.named_by_a_caller(string("account", value) or accounts.DEFAULT)
    if not found.exists:
        raise invalid("account", f"{found.name[:64]!r} is not in OBH_ACCOUNTS")
    return found


def prefixed_id(order_id: str, account: Account) -> str:
    prefixed = account.order_prefix() + order_id
    if len(prefixed) > MAX_ID_LENGTH:
        raise invalid("obh_order_id", f"(the order's id) and its prefix exceed {MAX_ID_LENGTH} characters")
    return prefixed


def whole_number(value: object, field: str) -> int | None:
    """From an int, a whole Decimal or a string of digits. One of over 18 digits is given as 10**18."""
    if isinstance(value, str) and re.fullmatch(r"[0-9]{1,30}", as_typed(string(field, value))):
        value = int(as_typed(value))
    if isinstance(value, Decimal) and value.is_finite() and value == value.to_integral_value():
        value = int(value) if -(10**18) < value < 10**18 else 10**18
    return min(value, 10**18) if isinstance(value, int) and not isinstance(value, bool) else None


def amount(value: object, field: str = "amount") -> int:
    if (rials := whole_number(value, field)) is None:
        raise invalid(field, "must be whole rials: an int, a whole Decimal or a string of digits")
    if not 0 < rials < 10**18:
        error = invalid(field, "must be at least 1 rial, and at most 18 digits long")
        if rials <= 0:
            error.user_message = _("The amount to pay must be more than zero.")
        raise error
    return int(rials)


def description(value: object) -> str:
    text = string("description", value).strip("\ufeff").strip()
    if not 0 < _length("description", text) <= 500 or "\0" in text:
        raise invalid("description", "must be 1 to 500 characters (an emoji counts as 2), without NUL")
    return text


def gateway(value: object) -> str | None:
    code = string("gateway", value).lower()
    if not re.fullmatch(r"[a-z0-9_-]{0,40}", code):
        raise invalid("gateway", "must be a code from list_gateways(), such as 'sadad'")
    return code or None


def parse_mobile(text: str) -> str | None:
    digits = re.sub(r"[-.()\u2010-\u2015\u2212]", "", as_typed(text))
    match = re.fullmatch(r"(?:\+98|0098|98)?0?(9[0-9]{9})", digits)
    return f"0{match[1]}" if match else None


def customer_mobile(value: object) -> str:
    if not isinstance(value, int | float | bytes) and type(value).__str__ is not object.__str__:
        value = str(getattr(value, "as_e164", value) or "")  # Such as a PhoneNumber.
    text = string("customer_mobile", value)
    mobile = parse_mobile(text) if as_typed(text) else ""
    if mobile is None:
        raise invalid("customer_mobile", "must be an Iranian mobile number: 09 and nine more digits")
    return mobile


def metadata(value: object) -> dict[str, object]:
    if value is None:
        return {}
    if not isinstance(value, Mapping) or "obh_attempt" in value:
        raise invalid("metadata", "must be a dict, without the reserved key 'obh_attempt'")
    _check_parts(value)
    try:
        text = DjangoJSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode(
            dict(value)
        )
    except (TypeError, ValueError) as error:
        raise invalid("metadata", f"must hold only what JSON can ({error})") from None
    if _length("metadata", text) > MAX_METADATA_LENGTH:
        raise invalid("metadata", _METADATA_TOO_LONG)
    return dict(json.loads(text))


def _check_parts(metadata: Mapping[str, object]) -> None:
    """Stops at the limit, so that a huge or circular value costs no more than a small one."""
    size = 0
    waiting: list[tuple[object, int]] = [(metadata, 1)]
    while waiting:
        part, depth = waiting.pop()
        size += len(part) if isinstance(part, str | Mapping | list | tuple) else 0
        if size > MAX_METADATA_LENGTH:
            raise invalid("metadata", _METADATA_TOO_LONG)
        if isinstance(part, str) and "\0" in part:
            raise invalid("metadata", "must not hold a NUL character")
        if isinstance(part, Mapping | list | tuple):
            if depth > MAX_METADATA_DEPTH:
                raise invalid("metadata", f"must be at most {MAX_METADATA_DEPTH} levels deep")
            inner = [*part, *part.values()] if isinstance(part, Mapping) else part
            waiting.extend((each, depth + 1) for each in inner)


def url(field: str, value: object) -> str:
    text = string(field, value)
    target = redirect_target(text, conf.app_schemes()) if text else ""
    if target is None:
        raise invalid(
            field,
            "must be a path from '/', or a URL of http(s) or of OBH_APP_SCHEMES, of up to 2048 characters",
        )
    return target


def national_id(value: object) -> str:
    """The error never repeats the value, which is personal data."""
    if not as_typed(text := string("national_id", value)):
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


def shares(value: object, total: int) -> dict[str, int] | None:
    if value is None:
        return None
    if not isinstance(value, Mapping) or not 0 < len(value) <= MAX_SHARES:
        raise invalid("shares", f"must be a dict of 1 to {MAX_SHARES} IBANs, each with its rials")
    cleaned = {_iban(iban): amount(rials, "shares") for iban, rials in value.items()}
    if len(cleaned) < len(value):
        raise invalid("shares", "names one IBAN twice")
    if sum(cleaned.values()) != total:
        raise invalid("shares", f"add up to {sum(cleaned.values()):,} rials, and the amount is {total:,}")
    return cleaned


def _iban(value: object) -> str:
    digits = _without_separators(text := string("shares", value)).upper().removeprefix("IR")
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
    text = string("items", str(value) if type(value) in (int, UUID) else value)
    if len(text) > _ITEM_TEXTS[key]:
        raise invalid("items", f"has a {key} of over {_ITEM_TEXTS[key]} characters in item {number}")
    return one_line(text, _ITEM_TEXTS[key])


def _item_number(item: Mapping[str, object], key: str, number: int, allowed: range) -> int:
    whole = whole_number(item[key], "items")
    if whole is None or whole not in allowed:
        raise invalid("items", f"needs a whole {key} from {allowed[0]} to {allowed[-1]:,} in item {number}")
    return whole


def expires_at(value: object) -> datetime | None:
    if value is None:
        return None
    if not isinstance(value, datetime) or (settings.USE_TZ and timezone.is_naive(value)):
        raise invalid("expires_at", "must be a datetime, and have a time zone if USE_TZ is on")
    if not settings.USE_TZ and timezone.is_aware(value):
        value = timezone.make_naive(value, timezone.get_default_timezone())
    if value <= timezone.now():
        error = invalid("expires_at", "is in the past")
        error.user_message = _("The time to pay for this order has run out.")
        raise error
    return value


def parse_reference(text: str) -> str | None:
    """An attempt's `reference`: OBH's for a hosted payment, and ours for one through a gateway."""
    reference = as_typed(text[:200]).upper()
    return reference if re.fullmatch(f"PAY-[0-9A-F]{{16}}|{Hosted.reference_pattern}", reference) else None


def string(field: str, value: object) -> str:
    if value is not None and not isinstance(value, str | Promise):
        raise invalid(field, f"must be text, not {type(value).__name__}")
    if len(text := str(value or "")) > MAX_TEXT_LENGTH:
        raise invalid(field, f"is far too long, at {len(text)} characters")
    return text.strip()


def _length(field: str, text: str) -> int:
    """Count as OBH does, in UTF-16 code units."""
    try:
        return len(text.encode("utf-16-le")) // 2
    except UnicodeEncodeError:
        raise invalid(field, "holds half of a surrogate pair") from None
