"""The stand-in OBH's routes: hosted payments, their bank page, and reports of bank payments."""

from __future__ import annotations

import secrets
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from obh_django.testing import faults, pages, rules
from obh_django.testing.rules import Refusal
from obh_django.testing.web import NOT_FOUND, Operation, Request, Response, json_response

if TYPE_CHECKING:
    from obh_django.testing.server import StandIn

#: Faults that are answered with OBH's own error, before anything is done.
_REFUSALS = {
    "outage": (503, "PROVIDER_UNAVAILABLE"),
    "internal_error": (500, "INTERNAL_ERROR"),
    "rate_limited": (429, "RATE_LIMITED"),
    "revoked_key": (401, "AUTH_INVALID"),
    "inactive": (403, "SERVICE_INACTIVE"),
    "retired": (410, "ENDPOINT_RETIRED"),
    "payment_conflict": (409, "PAYMENT_CONFLICT"),
    "gateway_not_available": (503, "GATEWAY_NOT_AVAILABLE"),
    "live_not_available": (503, "LIVE_NOT_AVAILABLE"),
}
_SPOILT_FIELDS: dict[str | None, dict[str, str | None]] = {
    "unknown_status": {"status": "on_hold"},
    "bad_url": {"checkoutUrl": "javascript:alert(1)"},
    "null_url": {"checkoutUrl": None},
}
_FINANCE = ("ping", "report")


def route(server: StandIn, request: Request) -> Operation | Response:
    match request.method, *request.path:
        case "POST", "api", "v1", "payments":
            kind, target, work = "create", request.headers.get("Idempotency-Key", ""), _Call.create
        case "GET", "api", "v1", "payments", reference:
            kind, target, work = "read", reference, _Call.read
        case "GET", "api", "v1", "gateways":
            kind, target, work = "gateways", request.query_string, _Call.gateways
        case "GET", "api", "v1", "finance", "ping":
            kind, target, work = "ping", "", _Call.ping
        case "POST", "api", "v1", "finance", "events":
            event_id = str(request.json.get("eventId", ""))
            kind, target, work = "report", event_id.rpartition(":")[0], _Call.report
        case _, "bank", reference if reference in server.ledger.payments:
            return _bank_page(server, request, reference)
        case _:
            return NOT_FOUND
    possible = faults.COMMON if kind in _FINANCE else frozenset(faults.NAMES)
    if kind != "create":
        possible -= set(faults.CREATE_ONLY)
    return Operation(
        kind, target, lambda fault: _Call(server, request, kind, target, fault).answer(work), possible
    )


def _bank_page(server: StandIn, request: Request, reference: str) -> Response:
    if request.method == "POST":
        url = server.ledger.finish(reference, paid=request.form.get("action") == "pay")
        return Response(303, headers={"Location": url})
    payment = server.ledger.read(reference)
    gateway = rules.GATEWAYS[payment["gateway"]]
    return pages.payment(
        (gateway["name"], gateway["displayName"]),
        int(payment["amount"]),
        description=payment["description"],
        reference=f"{reference} ({payment['status']})",
        referer=request.headers.get("Referer", ""),
    )


@dataclass
class _Call:
    server: StandIn
    request: Request
    kind: str
    target: str
    fault: str | None
    service: str = ""

    def answer(self, work: Callable[[_Call], Response]) -> Response:
        if self.kind in _FINANCE and not self.server.has_finance:
            return NOT_FOUND
        if self.kind == "gateways" and self.fault == "retired":
            return NOT_FOUND
        request_id = f"req_{secrets.token_hex(8)}"
        try:
            if self.fault in _REFUSALS:
                raise Refusal(*_REFUSALS[self.fault])
            self.service = self.server.ledger.service_of(self.request.bearer)
            response = work(self)
        except Refusal as refusal:
            response = _error(refusal, request_id)
        return replace(response, headers=response.headers | {"X-Request-Id": request_id})

    def create(self) -> Response:
        ledger, key = self.server.ledger, self.target
        fields = rules.read_request(key, self.request, ledger.return_urls)
        if fields["gateway"] not in self.server.gateways:
            raise Refusal(503, "GATEWAY_NOT_AVAILABLE")
        if self.fault in ("order_conflict", "idempotency_conflict"):
            earlier_key = key if self.fault == "idempotency_conflict" else f"earlier-{secrets.token_hex(8)}"
            ledger.create(earlier_key, fields | {"description": "An earlier payment"}, service=self.service)
        payment, replayed = ledger.create(
            key, fields, service=self.service, bank_fails=self.fault == "provider_error"
        )
        document = {"data": payment | _SPOILT_FIELDS.get(self.fault, {})}
        if replayed:
            return json_response(200, document, {"Idempotent-Replayed": "true"})
        return json_response(201, document)

    def read(self) -> Response:
        payment = self.server.ledger.read(self.target)
        if payment["service"] != self.service:
            raise Refusal(404, "PAYMENT_NOT_FOUND")
        return json_response(200, {"data": payment | _SPOILT_FIELDS.get(self.fault, {})})

    def gateways(self) -> Response:
        environment = "test" if self.request.query.get("simulator") == "true" else "live"
        offered = [rules.GATEWAYS[code] | {"environment": environment} for code in self.server.gateways]
        return json_response(200, {"data": offered})

    def ping(self) -> Response:
        return json_response(200, {"ok": True, "service": {"slug": self.service, "name": self.service}})

    def report(self) -> Response:
        data = rules.read_report(self.request)
        is_new = self.server.ledger.report(data, service=self.service)
        filed = {"status": data["status"].upper(), "created": is_new}
        return json_response(201 if is_new else 200, {"data": filed})


def _error(refusal: Refusal, request_id: str) -> Response:
    message = f"{refusal.code.replace('_', ' ').capitalize()}."
    error: dict[str, Any] = {"code": refusal.code, "message": message, "requestId": request_id}
    if refusal.field:
        error["details"] = [{"field": refusal.field, "message": "Not valid."}]
    return json_response(
        refusal.status, {"error": error}, {"Retry-After": "1"} if refusal.status == 429 else {}
    )
