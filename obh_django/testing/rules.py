"""What OBH accepts. It shares no code with the client, so that it cannot share a mistake."""

import json
import re
from collections.abc import Callable, Iterable
from typing import Any

from obh_django.testing.web import Request

Rule = Callable[[Any], object]

GATEWAYS: dict[str, dict[str, Any]] = {
    code: {
        "code": code,
        "name": name,
        "displayName": display_name,
        "description": f"Pay through {name}.",
        "kind": "installment" if code == "digipay" else "card",
        "requiresCustomerMobile": code == "digipay",
        "minAmount": "10000" if code == "zarinpal" else None,
        "isDefault": code == "sadad",
    }
    for code, name, display_name in [
        ("sadad", "Sadad", "درگاه سداد"),
        ("mellat", "Mellat", "درگاه ملت"),
        ("zarinpal", "ZarinPal", "زرین‌پال"),
        ("digipay", "Digipay", "اقساطی دیجی‌پی"),
    ]
}


class Refusal(Exception):
    def __init__(self, status: int, code: str, field: str | None = None) -> None:
        self.status, self.code, self.field = status, code, field


def _units(text: str) -> int:
    return sum(2 if ord(char) > 0xFFFF else 1 for char in text)


def _matches(pattern: str) -> Rule:
    return lambda value: isinstance(value, str) and re.fullmatch(pattern, value)


def _text(shortest: int, longest: int) -> Rule:
    return lambda value: isinstance(value, str) and shortest <= _units(value) <= longest


def _integer(least: int, most: int) -> Rule:
    return lambda value: type(value) is int and least <= value <= most


def _or_null(rule: Rule) -> Rule:
    return lambda value: value is None or rule(value)


_FIELDS: dict[str, Rule] = {
    "externalOrderId": _text(1, 191),
    "amount": _matches("[1-9][0-9]{0,17}"),
    "currency": _matches("IRR"),
    "description": lambda value: isinstance(value, str) and 1 <= _units(value.strip()) <= 500,
    "returnUrl": _matches("https?://.+"),
    "metadata": lambda value: (
        isinstance(value, dict)
        and _units(json.dumps(value, ensure_ascii=False, separators=(",", ":"))) <= 8192
    ),
    "simulator": lambda value: isinstance(value, bool),
    "gateway": _matches("[a-z0-9_-]{1,40}"),
    "customer": lambda value: (
        isinstance(value, dict)
        and set(value) == {"mobile"}
        and _matches(r"(\+?98|0098|0)?9[0-9]{9}")(value["mobile"])
    ),
}
_REQUIRED = ("externalOrderId", "amount", "currency", "description")

_TIME = _matches(r"(?a)\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)")
_EVENT: dict[str, Rule] = {
    "type": _matches(r"payment\.snapshot"),
    "eventId": _text(1, 191),
    "sentAt": _TIME,
    "data": lambda value: isinstance(value, dict),
}
_REPORT: dict[str, Rule] = {
    "reference": _text(1, 64),
    "orderId": lambda value: _text(1, 160)(value) and "~" not in value,
    "attempt": _integer(1, 10_000),
    "gateway": _matches("|".join(GATEWAYS)),
    "gatewayOrderId": _text(1, 191),
    "amount": _matches("[0-9]+"),
    "currency": _matches("IRR"),
    "description": _text(1, 500),
    "status": _matches("pending|completed|failed|cancelled|expired"),
    "environment": _matches("live|test"),
    "providerReference": _or_null(_text(0, 191)),
    "traceNumber": _or_null(_text(0, 64)),
    "maskedCardNumber": _or_null(_text(0, 32)),
    "resultText": _or_null(_text(0, 2000)),
    "resultCode": _or_null(_integer(-(2**31), 2**31 - 1)),
    "installment": _or_null(
        lambda value: (
            isinstance(value, dict)
            and set(value) == {"purchaseType", "count"}
            and value["purchaseType"] in ("BNPL", "CREDIT")
            and _or_null(_integer(1, 60))(value["count"])
        )
    ),
    "createdAt": _TIME,
    **dict.fromkeys(("callbackReceivedAt", "completedAt", "failedAt"), _or_null(_TIME)),
}


def read_request(key: str, http: Request, return_urls: list[str]) -> dict[str, Any]:
    """Return a create request, normalised and with its defaults filled in, or raise OBH's refusal."""
    request = _read_json(http)
    if not re.fullmatch("[!-~]{1,191}", key):
        raise Refusal(400, "VALIDATION_ERROR", "Idempotency-Key")
    _check(request, _FIELDS, required=_REQUIRED)

    request["description"] = request["description"].strip()
    mobile = request.pop("customer", {}).get("mobile", "")
    if len(mobile) > 10:  # A bare 9... passes validation, and is then dropped.
        request["customer"] = {"mobile": f"0{mobile[-10:]}"}
    if request.setdefault("gateway", "sadad") not in GATEWAYS:
        raise Refusal(422, "GATEWAY_NOT_SUPPORTED")
    if GATEWAYS[request["gateway"]]["requiresCustomerMobile"] and "customer" not in request:
        raise Refusal(422, "CUSTOMER_MOBILE_REQUIRED")
    if not return_urls and "returnUrl" not in request:
        raise Refusal(422, "RETURN_URL_REQUIRED")
    if request.setdefault("returnUrl", return_urls[0] if return_urls else "") not in return_urls:
        raise Refusal(422, "RETURN_URL_NOT_ALLOWED")
    return request


def read_report(http: Request) -> dict[str, Any]:
    """Return the `data` of a report, or raise OBH's refusal."""
    event = _read_json(http)
    _check(event, _EVENT, required=_EVENT)
    data: dict[str, Any] = event["data"]
    _check(data, _REPORT, required=_REPORT)
    if event["eventId"] != f"{data['reference']}:{data['status']}":
        raise Refusal(400, "VALIDATION_ERROR", "eventId")
    return data


def _read_json(http: Request) -> dict[str, Any]:
    if http.headers.get_content_type() != "application/json":
        raise Refusal(415, "UNSUPPORTED_MEDIA_TYPE")
    if len(http.body) > 32 * 1024:
        raise Refusal(413, "PAYLOAD_TOO_LARGE")
    return dict(http.json)


def _check(document: dict[str, Any], rules: dict[str, Rule], *, required: Iterable[str]) -> None:
    for name in (*required, *document):
        if name not in rules or name not in document or not rules[name](document[name]):
            raise Refusal(400, "VALIDATION_ERROR", name)
