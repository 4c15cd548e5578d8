"""OBH's hosted API: OBH deals with the bank, and the shop creates and reads payments."""

import hmac
import json
import re
from collections.abc import Callable, Mapping
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import partial
from typing import Any, TypeVar

from django.conf import settings
from django.utils import timezone

from obh_django.exceptions import OutcomeUnknown, Trouble
from obh_django.providers.http import Response
from obh_django.providers.obh.client import OBHProvider, as_object, json_object
from obh_django.providers.obh.values import Conflict, Notice, Payment
from obh_django.providers.values import Declined, Gateway
from obh_django.text import absolute_url, field_text

T = TypeVar("T")

MAX_CLOCK_SKEW = 300
_STATUSES = ("pending", "completed", "failed", "cancelled", "expired")
_CONFLICTS = {"IDEMPOTENCY_CONFLICT": "idempotency_conflict", "ORDER_CONFLICT": "order_conflict"}
#: These leave no money in doubt, and may never clear.
_NOTHING_OPENED = {"PROVIDER_ERROR", "GATEWAY_NOT_AVAILABLE", "LIVE_NOT_AVAILABLE"}
_SENDS_AFTER_A_LOST_RACE = 3


class Hosted(OBHProvider):
    code = "obh"
    currency = "IRR"
    default_gateway = "sadad"
    reference_pattern = r"OBH-[A-Z0-9]{8,44}"
    max_webhook_bytes = 64 * 1024
    #: For this long after the customer is back, the bank may still confirm a payment.
    confirms_within = timedelta(minutes=15)

    def encode(
        self,
        *,
        external_order_id: str,
        public_id: str,
        amount: int,
        description: str,
        metadata: Mapping[str, object],
        gateway: str | None,
        customer_mobile: str,
    ) -> bytes:
        """The body of a create, which is stored because every resend must have the same bytes."""
        fields = {
            "externalOrderId": external_order_id,
            "amount": str(amount),
            "currency": self.currency,
            "description": description,
            "returnUrl": self.account.return_url(),
            # After a database reset, this turns a reused key into a conflict instead of a replay.
            "metadata": {**metadata, "obh_attempt": public_id},
            "simulator": self.account.simulator(),
            "gateway": gateway,
            "customer": {"mobile": customer_mobile} if customer_mobile else None,
        }
        return _compact({name: value for name, value in fields.items() if value is not None})

    @staticmethod
    def without_personal_data(body: bytes) -> bytes:
        kept = {
            name: value for name, value in json_object(body).items() if name not in ("customer", "metadata")
        }
        return _compact(kept) if kept else b""

    def create(self, key: str, body: bytes) -> Payment | Declined | Conflict:
        for _ in range(_SENDS_AFTER_A_LOST_RACE):
            response = self.request("POST", "/payments", body=body, headers={"Idempotency-Key": key})
            error = self.read_error(response)
            if error.code != "PAYMENT_CONFLICT":
                break
        if response.status_code == 409 and error.code:
            return _conflict(error, _CONFLICTS.get(error.code, "other_conflict"))
        if response.status_code in {400, 413, 415, 422} and error.code:
            return error
        if response.status_code >= 500 and error.code in _NOTHING_OPENED:
            raise OutcomeUnknown(
                error.message, code=error.code, request_id=error.request_id, trouble=Trouble.DECLINED
            )
        payment = self._parse(response, partial(self._payment, response))
        # OBH may yet drop such a payment and free the key, so its reference is worth nothing.
        if payment.status == "pending" and payment.checkout_url is None:
            raise self._unusable(response, "the payment has no http(s) checkout URL", Trouble.UNREADY)
        return payment

    def read(self, reference: str) -> Payment | Conflict:
        response = self.request("GET", f"/payments/{reference}")
        error = self.read_error(response)
        if response.status_code == 404 and error.code == "PAYMENT_NOT_FOUND":
            return _conflict(error, "not_found")
        if response.status_code == 409 and error.code:
            return _conflict(error, "other_conflict")
        payment = self._parse(response, partial(self._payment, response))
        if payment.reference != reference:
            raise self._unusable(response, "it is about another payment", Trouble.UNCLEAR)
        return payment

    def ping(self) -> None:
        # Not the gateway list: a retired API answers a read with 410, but that with a bare 404.
        self.read("OBH-0000000000000000")

    def gateways(self) -> list[Gateway]:
        response = self.request("GET", f"/gateways?simulator={str(self.account.simulator()).lower()}")
        return self._parse(response, _gateways)

    def signature_problem(self, headers: Mapping[str, str], body: bytes) -> str | None:
        """Say why a webhook is not signed by OBH, or return None if it is."""
        secrets, header = self.account.webhook_secrets(), headers.get("OBH-Signature", "")
        if not secrets:
            return f"{self.account.label('WEBHOOK_SECRET')} is not set"
        timestamp = re.search(r"(?:^|, ?)t=([0-9]{1,12})(?:,|$)", header)
        offered = re.findall(r"(?:^|, ?)v1=([0-9a-fA-F]{64})(?=,|$)", header)
        if not timestamp or not offered:
            return "the OBH-Signature header is missing or malformed"
        signed = timestamp[1].encode() + b"." + body
        expected = [hmac.digest(secret.value.encode(), signed, "sha256") for secret in secrets]
        if not any(
            hmac.compare_digest(ours, bytes.fromhex(theirs)) for ours in expected for theirs in offered
        ):
            return "the signature is wrong"
        if abs(timezone.now().timestamp() - int(timestamp[1])) > MAX_CLOCK_SKEW:
            return f"the timestamp is more than {MAX_CLOCK_SKEW} s from this server's clock"
        return None

    @staticmethod
    def read_webhook(body: bytes) -> Notice | None:
        """Return None for an event that is not about a payment, and raise ValueError for what is no event."""
        event = json_object(body)
        if not isinstance(event.get("type"), str):
            raise ValueError("it is not a JSON event with a type")
        if not event["type"].startswith("payment."):
            return None
        data = as_object(event.get("data"))
        receipt = as_object(data.get("receipt"))
        return Notice(
            reference=_reference(data),
            external_order_id=_external_order_id(data),
            completed=event["type"] == "payment.completed",
            trace_number=field_text(receipt.get("traceNumber")),
            reference_number=field_text(receipt.get("referenceNumber")),
            masked_card_number=field_text(receipt.get("maskedCardNumber")),
        )

    def _parse(self, response: Response, parse: Callable[[object], T]) -> T:
        if response.status_code not in {200, 201}:
            raise self.no_answer(response, self.read_error(response))
        if (data := json_object(response.content).get("data")) is None:
            raise self._unusable(response, "it is not OBH's JSON", Trouble.SILENT)
        try:
            return parse(data)
        except ValueError as problem:
            raise self._unusable(response, str(problem), Trouble.UNCLEAR) from None

    def _unusable(self, response: Response, problem: str, trouble: Trouble) -> OutcomeUnknown:
        return OutcomeUnknown(
            f"OBH's answer is unusable: {problem}. Try again later, under the same key.",
            request_id=self.redacted(response.headers.get("X-Request-Id")) or None,
            trouble=trouble,
        )

    def _payment(self, response: Response, document: object) -> Payment:
        """Be strict about what decides the payment, and forgiving about what only describes it."""
        data = as_object(document)
        if data.get("status") not in _STATUSES:
            raise ValueError("the payment's status is unknown")
        if not (field_text(data.get("currency")) and field_text(data.get("environment"))):
            raise ValueError("the currency or environment is missing")
        receipt, url = as_object(data.get("receipt")), data.get("checkoutUrl")
        return Payment(
            reference=_reference(data),
            external_order_id=_external_order_id(data),
            amount=_amount(data.get("amount")),
            currency=field_text(data["currency"], 8),
            environment=field_text(data["environment"], 8),
            status=data["status"],
            gateway=field_text(data.get("gateway"), 40),
            description=field_text(data.get("description"), 500),
            checkout_url=absolute_url(url) if isinstance(url, str) else None,
            created_at=_time(data.get("createdAt")),
            completed_at=_time(data.get("completedAt")),
            trace_number=field_text(receipt.get("traceNumber")),
            reference_number=field_text(receipt.get("referenceNumber")),
            masked_card_number=field_text(receipt.get("maskedCardNumber")),
            request_id=self.redacted(response.headers.get("X-Request-Id")),
            repeated=response.headers.get("Idempotent-Replayed") == "true",
        )


def _compact(fields: Mapping[str, object]) -> bytes:
    # Escaped Persian would outgrow OBH's 32 KiB.
    return json.dumps(fields, ensure_ascii=False, separators=(",", ":")).encode()


def _conflict(error: Declined, reason: str) -> Conflict:
    return Conflict(reason=reason, code=error.code, message=error.message, request_id=error.request_id)


def _gateways(items: object) -> list[Gateway]:
    if not isinstance(items, list) or not all(field_text(as_object(item).get("code")) for item in items):
        raise ValueError("it is not a list of gateways")
    return [
        Gateway(
            code=field_text(item["code"]),
            name=field_text(item.get("name"), 200),
            display_name=field_text(item.get("displayName"), 200),
            description=field_text(item.get("description"), 500),
            kind=field_text(item.get("kind")),
            requires_customer_mobile=item.get("requiresCustomerMobile") is True,
            min_amount=None if item.get("minAmount") is None else int(_amount(item["minAmount"])),
            is_default=item.get("isDefault") is True,
            environment=field_text(item.get("environment")),
        )
        for item in items
    ]


def _reference(data: dict[str, Any]) -> str:
    reference = data.get("reference")
    if not isinstance(reference, str) or not re.fullmatch(Hosted.reference_pattern, reference):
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
        moment = datetime.fromisoformat(field_text(value))
    except ValueError:
        return None
    if not 2000 <= moment.year < 3000:  # Far dates overflow when they change time zone.
        return None
    moment = moment.replace(tzinfo=moment.tzinfo or UTC)
    return moment if settings.USE_TZ else timezone.make_naive(moment, timezone.get_default_timezone())
