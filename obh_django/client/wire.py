"""OBH's wire format. The parsers raise ValueError, and nothing else, for what they cannot read."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from django.conf import settings
from django.utils import timezone
from django.utils.http import parse_http_date_safe

from obh_django import conf
from obh_django.client.transport import Response
from obh_django.client.values import Gateway, Notice, Payment
from obh_django.exceptions import (
    CheckoutError,
    OutcomeUnknown,
    PaymentConflict,
    PaymentRejected,
    ServiceRefused,
)
from obh_django.logs import redact
from obh_django.text import absolute_url, one_line

CURRENCY = "IRR"
DEFAULT_GATEWAY = "sadad"
NOT_FOUND = "PAYMENT_NOT_FOUND"
REFERENCE = re.compile(r"OBH-[A-Z0-9]{8,44}")

_STATUSES = ("pending", "completed", "failed", "cancelled", "expired")
_REMEDIES = {
    401: "Check OBH_SERVICE_KEY: it is wrong or revoked.",
    403: "Ask OBH to activate the service, and check that no proxy blocks this server.",
    410: "This OBH has retired the hosted payment API. Ask OBH whether it can still serve you.",
}


def encode_request(
    *,
    external_order_id: str,
    amount: int,
    description: str,
    metadata: Mapping[str, object],
    environment: str,
    gateway: str | None,
    customer_mobile: str,
) -> bytes:
    fields = {
        "externalOrderId": external_order_id,
        "amount": str(amount),
        "currency": CURRENCY,
        "description": description,
        "returnUrl": conf.return_url(),
        "metadata": metadata,
        "simulator": environment == "test",
        "gateway": gateway,
        "customer": {"mobile": customer_mobile} if customer_mobile else None,
    }
    # OBH refuses nulls, and escaped Persian would outgrow its 32 KiB.
    present = {name: value for name, value in fields.items() if value is not None}
    return json.dumps(present, ensure_ascii=False, separators=(",", ":")).encode()


def parse_payment(response: Response) -> Payment:
    """Be strict about what decides the payment, and forgiving about what only describes it."""
    data = _object(_document(response.body).get("data"))
    if data.get("status") not in _STATUSES:
        raise ValueError("the payment's status is unknown")
    if not (_text(data.get("currency")) and _text(data.get("environment"))):
        raise ValueError("the currency or environment is missing")
    receipt = _object(data.get("receipt"))
    url = data.get("checkoutUrl")
    return Payment(
        reference=_reference(data),
        external_order_id=_external_order_id(data),
        amount=_amount(data.get("amount")),
        currency=_text(data["currency"], 8),
        environment=_text(data["environment"], 8),
        status=data["status"],
        gateway=_text(data.get("gateway"), 40),
        description=_text(data.get("description"), 500),
        checkout_url=absolute_url(url) if isinstance(url, str) else None,
        created_at=_time(data.get("createdAt")),
        completed_at=_time(data.get("completedAt")),
        trace_number=_text(receipt.get("traceNumber")),
        reference_number=_text(receipt.get("referenceNumber")),
        masked_card_number=_text(receipt.get("maskedCardNumber")),
        request_id=_label(response.headers.get("X-Request-Id")),
        replayed=response.headers.get("Idempotent-Replayed") == "true",
    )


def parse_gateways(response: Response) -> list[Gateway]:
    items = _document(response.body).get("data")
    if not isinstance(items, list) or not all(_text(_object(item).get("code")) for item in items):
        raise ValueError("it is not a list of gateways")
    return [
        Gateway(
            code=_text(item["code"]),
            name=_text(item.get("name"), 200),
            display_name=_text(item.get("displayName"), 200),
            description=_text(item.get("description"), 500),
            kind=_text(item.get("kind")),
            requires_customer_mobile=item.get("requiresCustomerMobile") is True,
            min_amount=None if item.get("minAmount") is None else int(_amount(item["minAmount"])),
            is_default=item.get("isDefault") is True,
            environment=_text(item.get("environment")),
        )
        for item in items
    ]


def parse_notice(body: bytes) -> Notice | None:
    """Return None for an event that is not about a payment."""
    event = _document(body)
    if not isinstance(event.get("type"), str):
        raise ValueError("the event has no type")
    if not event["type"].startswith("payment."):
        return None
    data = _object(event.get("data"))
    return Notice(
        reference=_reference(data),
        external_order_id=_external_order_id(data),
        completed=event["type"] == "payment.completed",
    )


def parse_error(response: Response, *, creating: bool) -> CheckoutError:
    error: dict[str, Any] = {}
    with suppress(ValueError):
        error = _object(_document(response.body).get("error"))
    status, code = response.status, _label(error.get("code"))
    details = [
        {name: redact(_text(_object(item).get(name), 2000)) for name in ("field", "message")}
        for item in (error["details"][:10] if isinstance(error.get("details"), list) else [])
    ]

    # A proxy can answer with any status, so only an error with OBH's code may change an attempt.
    kind: type[CheckoutError]
    if (code and status == 409) or (status == 404 and code == NOT_FOUND and not creating):
        kind, remedy = PaymentConflict, "Staff must reconcile it in the admin."
    elif code and creating and status in {400, 413, 415, 422}:
        kind, remedy = PaymentRejected, "Correct the request, then check out again."
    elif status in _REMEDIES:
        kind, remedy = ServiceRefused, _REMEDIES[status]
    elif 300 <= status < 400 or status in {404, 405}:
        kind, remedy = ServiceRefused, "Check OBH_BASE_URL: it does not lead straight to OBH's API."
    else:
        kind, remedy = OutcomeUnknown, "Try again later, under the same key."

    said = [redact(_text(error.get("message"), 2000)), *(f"{d['field']}: {d['message']}" for d in details)]
    return kind(
        " ".join(filter(None, [f"OBH answered {status} {code or 'without an error code'}.", *said, remedy])),
        code=code,
        request_id=_label(response.headers.get("X-Request-Id")) or _label(error.get("requestId")),
        details=details or None,
        retry_after=_retry_after(response.headers.get("Retry-After", "")),
    )


def unreadable(response: Response, problem: ValueError) -> OutcomeUnknown:
    return OutcomeUnknown(
        f"OBH's answer is unusable: {problem}. Try again later, under the same key.",
        request_id=_label(response.headers.get("X-Request-Id")),
    )


def _document(body: bytes) -> dict[str, Any]:
    try:
        return _object(json.loads(body))
    except (ValueError, RecursionError):
        raise ValueError("it is not JSON") from None


def _object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _text(value: object, limit: int = 64) -> str:
    return one_line(str(value), limit) if type(value) in (str, int) else ""


def _label(value: object) -> str | None:
    return redact(_text(value, 2000))[:64] or None


def _reference(data: dict[str, Any]) -> str:
    reference = data.get("reference")
    if not isinstance(reference, str) or not REFERENCE.fullmatch(reference):
        raise ValueError("it has no payment reference")
    return reference


def _external_order_id(data: dict[str, Any]) -> str | None:
    # Compared, never repaired: an id that no attempt could have matches none.
    value = data.get("externalOrderId")
    return value if isinstance(value, str) and re.fullmatch(r"[!-~]{1,191}", value) else None


def _amount(value: object) -> Decimal:
    if type(value) not in (str, int) or not re.fullmatch(r"[0-9]{1,18}(\.[0-9]{1,6})?", str(value)):
        raise ValueError("the amount is not a number")
    return Decimal(str(value))


def _time(value: object) -> datetime | None:
    try:
        moment = datetime.fromisoformat(_text(value))
    except ValueError:
        return None
    if not 2000 <= moment.year < 3000:  # Far dates overflow when they change time zone.
        return None
    moment = moment.replace(tzinfo=moment.tzinfo or UTC)
    return moment if settings.USE_TZ else timezone.make_naive(moment, timezone.get_default_timezone())


def _retry_after(value: str) -> float | None:
    if re.fullmatch(r"[0-9]{1,9}", value.strip()):
        return int(value)
    moment = parse_http_date_safe(value)
    return None if moment is None else max(0, moment - timezone.now().timestamp())
