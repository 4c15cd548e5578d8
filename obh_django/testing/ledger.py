"""The stand-in's books: OBH's services, payments, webhooks and reports, and the banks' books beside them."""

import hashlib
import hmac
import json
import secrets
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any
from uuid import uuid4

from obh_django.testing.banks.base import StandInBank
from obh_django.testing.rules import GATEWAYS, Refusal

SERVICE_KEY = "svc_test_standin.stand-in-service-secret"
WEBHOOK_SECRET = "whsec_stand-in-webhook-secret"
#: The service that has that key and secret.
SERVICE = "stand-in"

Payment = dict[str, Any]
_BOOKS = ("services", "payments", "requests", "keys", "orders", "reports", "reported")


def _within(service: str, name: str) -> str:
    """Keys and order ids are unique only within a service."""
    return name if service == SERVICE else f"{service}: {name}"


@dataclass(kw_only=True)
class Ledger:
    #: The first is the service's default.
    return_urls: list[str] = field(default_factory=list)
    bank_url: str = ""
    clock: Callable[[], float] = time.time
    #: Called with a webhook's body and headers.
    deliver: Callable[[bytes, dict[str, str]], object] = lambda body, headers: None

    payments: dict[str, Payment] = field(default_factory=dict)
    #: The request behind each reference, the reference behind each key, and behind each order id.
    requests: dict[str, dict[str, Any]] = field(default_factory=dict)
    keys: dict[str, str] = field(default_factory=dict)
    orders: dict[str, str] = field(default_factory=dict)
    #: The last report under each reference, and the reference behind each reported order id.
    reports: dict[str, dict[str, Any]] = field(default_factory=dict)
    reported: dict[str, str] = field(default_factory=dict)
    services: dict[str, dict[str, str]] = field(
        default_factory=lambda: {SERVICE: {"SERVICE_KEY": SERVICE_KEY, "WEBHOOK_SECRET": WEBHOOK_SECRET}}
    )
    banks: dict[str, StandInBank] = field(default_factory=dict)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def add_service(self, name: str) -> dict[str, str]:
        digest = hashlib.sha256(name.encode()).hexdigest()
        settings = {
            "SERVICE_KEY": f"svc_test_{digest[:8]}.{digest[8:36]}",
            "WEBHOOK_SECRET": f"whsec_{digest[36:]}",
        }
        with self.lock:
            return dict(self.services.setdefault(name, settings))

    def service_of(self, key: str) -> str:
        with self.lock:
            for name, settings in self.services.items():
                if settings["SERVICE_KEY"] == key:
                    return name
        raise Refusal(401, "AUTH_INVALID")

    def create(
        self, key: str, request: dict[str, Any], *, service: str = SERVICE, bank_fails: bool = False
    ) -> tuple[Payment, bool]:
        """Return the payment, and whether it is a replay."""
        key, order = _within(service, key), _within(service, request["externalOrderId"])
        fingerprint = {name: value for name, value in request.items() if name != "simulator"}
        with self.lock:
            if reference := self.keys.get(key) or self.orders.get(order):
                if self.requests[reference] != fingerprint:
                    raise Refusal(409, "IDEMPOTENCY_CONFLICT" if key in self.keys else "ORDER_CONFLICT")
                self.keys[key] = reference
                return dict(self.payments[reference]), True

            payment = self._new_payment(request, service)
            reference = payment["reference"]
            self.payments[reference], self.requests[reference] = payment, fingerprint
            if not bank_fails and int(request["amount"]) >= int(
                GATEWAYS[request["gateway"]]["minAmount"] or 0
            ):
                self.keys[key] = self.orders[order] = reference
                payment["checkoutUrl"] = f"{self.bank_url}/{reference}"
                return dict(payment), False
            payment.update(status="failed", externalOrderId=None)
        self.deliver(*self.webhook(reference))
        raise Refusal(502, "PROVIDER_ERROR")

    def read(self, reference: str) -> Payment:
        with self.lock:
            if reference not in self.payments:
                raise Refusal(404, "PAYMENT_NOT_FOUND")
            return dict(self.payments[reference])

    def finish(self, reference: str, *, paid: bool, webhook: bool = True, confirmed: bool = True) -> str:
        """Do what the customer does at the bank, and return the URL that they are sent back to.

        With `confirmed=False` the bank does not answer OBH, so the payment stays pending.
        """
        with self.lock:
            payment = self.payments[reference]
            if is_news := confirmed and payment["status"] == "pending":
                payment.update(status="completed" if paid else "failed", verifiedAt=self._now())
            if is_news and paid:
                payment["completedAt"] = payment["verifiedAt"]
                payment["receipt"] = payment["receipt"] | {
                    "traceNumber": f"{secrets.randbelow(10**6):06}",
                    "referenceNumber": f"{10**17 + secrets.randbelow(10**17)}",
                    "maskedCardNumber": f"603799******{secrets.randbelow(10**4):04}",
                }
        if is_news and webhook:
            self.deliver(*self.webhook(reference))
        url = self.requests[reference]["returnUrl"]
        return f"{url}{'&' if '?' in url else '?'}obh_reference={reference}&status={payment['status']}"

    def webhook(self, reference: str) -> tuple[bytes, dict[str, str]]:
        payment = self.read(reference)
        del payment["checkoutUrl"], payment["gateway"]
        kind = "payment.completed" if payment["status"] == "completed" else "payment.failed"
        event = {
            "id": f"evt_{reference[4:].lower()}",
            "type": kind,
            "createdAt": self._now(),
            "data": payment,
        }
        body = json.dumps(event, ensure_ascii=False).encode()
        return body, {"OBH-Event-Id": str(event["id"]), **self.sign(body, payment["service"])}

    def sign(self, body: bytes, service: str = SERVICE) -> dict[str, str]:
        timestamp = str(int(self.clock()))
        secret = self.services[service]["WEBHOOK_SECRET"]
        digest = hmac.new(secret.encode(), f"{timestamp}.".encode() + body, hashlib.sha256).hexdigest()
        return {"OBH-Timestamp": timestamp, "OBH-Signature": f"t={timestamp},v1={digest}"}

    def report(self, data: dict[str, Any], *, service: str = SERVICE) -> bool:
        """File a report of a bank payment, and return whether it is the first under its reference."""
        suffix = f"~{data['attempt']}" if data["attempt"] > 1 else ""
        reference, order = data["reference"], _within(service, data["orderId"] + suffix)
        with self.lock:
            if earlier := self.reports.get(reference):
                if int(earlier["amount"]) != int(data["amount"]):
                    raise Refusal(409, "AMOUNT_CONFLICT")
                if earlier["status"] not in ("pending", data["status"]):
                    raise Refusal(409, "STATE_CONFLICT")
            elif order in self.orders or self.reported.get(order) in self.reports:
                raise Refusal(500, "INTERNAL_ERROR")
            self.reports[reference], self.reported[order] = data, reference
        return not earlier

    def dump(self) -> dict[str, Any]:
        with self.lock:
            books = {name: dict(getattr(self, name)) for name in _BOOKS}
        return books | {
            "banks": {name: bank.dump() for name, bank in self.banks.items()},
            "merchants": {name: list(bank.merchants) for name, bank in self.banks.items()},
        }

    def load(self, dumped: dict[str, Any]) -> None:
        for name in _BOOKS:
            getattr(self, name).update(dumped.get(name, {}))
        for name, payments in dumped.get("banks", {}).items():
            self.banks[name].load(payments, dumped["merchants"][name])

    def _now(self) -> str:
        return (
            datetime.fromtimestamp(self.clock(), UTC)
            .isoformat(timespec="milliseconds")
            .replace("+00:00", "Z")
        )

    def _new_payment(self, request: dict[str, Any], service: str) -> Payment:
        return {
            **{
                name: request[name]
                for name in ("externalOrderId", "amount", "currency", "gateway", "description")
            },
            **dict.fromkeys(("checkoutUrl", "completedAt", "verifiedAt")),
            "id": str(uuid4()),
            "reference": f"OBH-{secrets.token_hex(8).upper()}",
            "service": service,
            "environment": "test" if request.get("simulator") else "live",
            "status": "pending",
            "createdAt": self._now(),
            "receipt": {
                **dict.fromkeys(("traceNumber", "referenceNumber", "maskedCardNumber", "resultMessage")),
                "orderNumber": str(len(self.payments) + 1),
                "resultCode": 0,
            },
        }
