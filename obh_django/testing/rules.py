"""What OBH accepts. It shares no code with the client, so that it cannot share a mistake."""

import json
import re
from collections.abc import Callable
from typing import Any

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


def _matches(pattern: str) -> Callable[[Any], object]:
    return lambda value: isinstance(value, str) and re.fullmatch(pattern, value)


_FIELDS: dict[str, Callable[[Any], object]] = {
    "externalOrderId": lambda value: isinstance(value, str) and 1 <= _units(value) <= 191,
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
        and _matches(r"(\+?98|0)?9[0-9]{9}")(value["mobile"])
    ),
}
_REQUIRED = ("externalOrderId", "amount", "currency", "description")


def read_request(key: str, content_type: str, body: bytes, return_urls: list[str]) -> dict[str, Any]:
    """Return a create request with its defaults filled in, or raise OBH's refusal."""
    if not content_type.startswith("application/json"):
        raise Refusal(415, "UNSUPPORTED_MEDIA_TYPE")
    if len(body) > 32 * 1024:
        raise Refusal(413, "PAYLOAD_TOO_LARGE")
    if not re.fullmatch("[!-~]{1,191}", key):
        raise Refusal(400, "VALIDATION_ERROR", "Idempotency-Key")
    try:
        request = json.loads(body)
    except (ValueError, RecursionError):
        request = None
    if not isinstance(request, dict):
        raise Refusal(400, "VALIDATION_ERROR")
    for name in (*_REQUIRED, *request):
        if name not in _FIELDS or not _FIELDS[name](request.get(name)):
            raise Refusal(400, "VALIDATION_ERROR", name)

    if (
        request.get("customer", {}).get("mobile", "").startswith("9")
        and len(request["customer"]["mobile"]) == 10
    ):
        del request["customer"]
    if request.setdefault("gateway", "sadad") not in GATEWAYS:
        raise Refusal(422, "GATEWAY_NOT_SUPPORTED")
    if GATEWAYS[request["gateway"]]["requiresCustomerMobile"] and "customer" not in request:
        raise Refusal(422, "CUSTOMER_MOBILE_REQUIRED")
    if not return_urls and "returnUrl" not in request:
        raise Refusal(422, "RETURN_URL_REQUIRED")
    if request.setdefault("returnUrl", return_urls[0] if return_urls else "") not in return_urls:
        raise Refusal(422, "RETURN_URL_NOT_ALLOWED")
    return request
