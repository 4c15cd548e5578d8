"""Zarinpal: JSON calls for payments, and GraphQL for refunds."""

import re
import secrets
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, Literal
from uuid import UUID

from obh_django.testing import (
    NOT_FOUND,
    Operation,
    Payment,
    Refused,
    Request,
    Response,
    Return,
    StandInBank,
    json_response,
)
from obh_django.testing.banks.base import MINUTE, UNKNOWN, host_of, number, text
from obh_django.testing.banks.payment import Refund

_MESSAGES = {
    -9: "The input is not valid.",
    -10: "The merchant id or the IP address is not valid.",
    -11: "The terminal is not active.",
    -12: "Too many attempts. Try again later.",
    -32: "The wages are more than the amount.",
    -36: "A wage is under 10,000 rials.",
    -37: "The IBAN of a wage is not valid.",
    -41: "The amount is too large.",
    -50: "The amount is not the one that was paid.",
    -51: "The session is not an active, paid one.",
    -53: "The session is another merchant's.",
    -54: "The authority is not valid.",
    -60: "The bank cannot reverse this session.",
    -61: "The session is not a successful one.",
    -63: "The time for reversing has passed.",
}
_STATUSES = {"opened": "IN_BANK", "in_bank": "IN_BANK", "paid": "PAID", "kept": "VERIFIED"}
_STATUSES |= {"cancelled": "FAILED", "returned": "REVERSED"}
_REASONS = ("CUSTOMER_REQUEST", "DUPLICATE_TRANSACTION", "SUSPICIOUS_TRANSACTION", "OTHER")
#: The one field that a GraphQL document asks for: its alias, name, arguments and selection.
_FIELD = re.compile(r"\{\s*(?:(\w+)\s*:\s*)?(Session|AddRefund)\s*\(([^)]*)\)\s*\{(.*)", re.DOTALL)
_ARGUMENT = re.compile(r'(\w+)\s*:\s*(?:\$(\w+)|"([^"]*)"|(\w+))')
#: A session's id is this and its receipt, so that one does not pass for the other.
_SESSION_PREFIX = "7"
_NO_REFUND = dict.fromkeys(("refund_amount", "refund_time", "refund_status"))


class Zarinpal(StandInBank):
    code = "zarinpal"
    display_names = ("ZarinPal", "زرین‌پال")
    refusals = {"revoked_key": -10, "inactive": -11, "provider_error": -12}
    receipt_length = 11
    verify_within = 15 * MINUTE
    can_be_asked = True
    refunds = "partial"
    refunds_once = True
    refund_within: int = 60 * 24 * 60 * MINUTE
    splits = True
    not_secret = ("ZARINPAL_TERMINAL_ID",)

    reverse_within = 30 * MINUTE
    #: The refund service queues each refund. This is what has become of it when it is next asked.
    refund_status: Literal["SUCCESS", "PENDING", "FAILED"] = "SUCCESS"
    #: Who pays Zarinpal's fee.
    fee_type: Literal["Merchant", "Payer"] = "Merchant"
    #: Errors come in three shapes. Each code has its usual one, unless this chooses one for all.
    error_shape: Literal["object", "list", "fields"] | None = None

    def credentials(self, merchant: str) -> dict[str, str]:
        return {
            "ZARINPAL_MERCHANT_ID": str(UUID(bytes=self.derive(merchant, "id")[:16], version=4)),
            "ZARINPAL_ACCESS_TOKEN": self.derive(merchant, "token").hex(),
            "ZARINPAL_TERMINAL_ID": self.derive_digits(merchant, "terminal", 6),
        }

    def settings(self, merchant: str = "default") -> dict[str, str]:
        return super().settings(merchant) | {"ZARINPAL_GRAPHQL_URL": f"{self.url}/graphql"}

    def route(self, request: Request) -> Operation | Response:
        token = text(request.json.get("authority"))
        work: Callable[[str, str, dict[str, Any]], dict[str, Any]]
        match request.method, *request.path:
            case "POST", "pg", "v4", "payment", "request.json":
                kind, token, work = "open", f"A{secrets.token_hex(15):0>35}", self._request
            case "POST", "pg", "v4", "payment", "inquiry.json":
                kind, work = "inquire", self._inquiry
            case "POST", "pg", "v4", "payment", "verify.json":
                kind, work = "verify", self._verify
            case "POST", "pg", "v4", "payment", "reverse.json":
                kind, work = "refund", self._reverse
            case "POST", "graphql":
                return self._graphql(request)
            case _, "pg", "StartPay", authority:
                return self.visit(request, authority)
            case _:
                return NOT_FOUND

        def answer() -> Response:
            merchant_id = text(request.json.get("merchant_id"))
            if len(merchant_id) != 36:
                raise Refused(-9, "merchant_id")
            if not (merchant := self.merchant_with(ZARINPAL_MERCHANT_ID=merchant_id)):
                raise Refused(-10)
            data = {"code": 100, "message": "Success"} | work(merchant, token, request.json)
            return json_response(200, {"data": data, "errors": []})

        return self.operation(kind, token, answer, self._refuse)

    def charge(self, payment: Payment) -> None:
        super().charge(payment)
        if payment.details["auto_verify"]:
            self.keep(payment)

    def listed_refunds(self, payment: Payment) -> list[Refund]:
        timeline = payment.details.get("timeline", _NO_REFUND)
        if timeline["refund_status"] not in ("PENDING", "FAILED"):
            return payment.refunds
        asked_at = datetime.fromisoformat(timeline["refund_time"]).timestamp()
        unmade = Refund(timeline["refund_amount"], asked_at, status=timeline["refund_status"].lower())
        return [*payment.refunds, unmade]

    def callback(self, payment: Payment, *, lapsed: bool) -> Return:
        fields = {"Authority": payment.token, "Status": "OK" if payment.receipt else "NOK"}
        return Return("GET", payment.callback_url, fields)

    def _request(self, merchant: str, token: str, fields: dict[str, Any]) -> dict[str, Any]:
        metadata, wages = fields.get("metadata") or {}, fields.get("wages") or []
        if not isinstance(metadata, dict):
            raise Refused(-9, "metadata")
        currency, order_id = fields.get("currency", "IRR"), metadata.get("order_id", "")
        amount = number(fields.get("amount")) * (10 if currency == "IRT" else 1)
        for name, is_valid in {
            "currency": currency in ("IRR", "IRT"),
            "amount": amount >= 10_000,
            "description": 1 <= len(text(fields.get("description"))) <= 500,
            "callback_url": host_of(fields.get("callback_url")),
            "metadata.order_id": isinstance(order_id, str) and len(order_id) <= 40,
            "metadata.mobile": isinstance(metadata.get("mobile", ""), str),
            "metadata.auto_verify": isinstance(metadata.get("auto_verify", True), bool),
            "wages": isinstance(wages, list)
            and all(isinstance(each, dict) and text(each.get("description")) for each in wages),
        }.items():
            if not is_valid:
                raise Refused(-9, name)
        shares = {text(each.get("iban")): number(each.get("amount")) for each in wages}
        for code, is_valid in {
            -41: amount <= 2_000_000_000,
            -37: all(re.fullmatch("IR[0-9]{24}", iban) for iban in shares),
            -36: all(rials >= 10_000 for rials in shares.values()),
            -32: sum(shares.values()) <= amount,
        }.items():
            if not is_valid:
                raise Refused(code)
        payment = self.open(
            token=token,
            merchant=merchant,
            order_number=order_id,
            amount=amount,
            callback_url=fields["callback_url"],
            description=fields["description"],
            shares=shares,
            fee=_fee(amount) if self.fee_type == "Merchant" else 0,
            # Left out, the merchant's panel decides. This one has the setting that surprises.
            details={"auto_verify": metadata.get("auto_verify", True), "asked": number(fields["amount"])},
        )
        return {"authority": token, **self._fee_of(payment)}

    def _inquiry(self, merchant: str, token: str, fields: dict[str, Any]) -> dict[str, Any]:
        return {"status": _status(self._session(merchant, token))}

    def _verify(self, merchant: str, token: str, fields: dict[str, Any]) -> dict[str, Any]:
        payment = self._session(merchant, token)
        if _status(payment) not in ("PAID", "VERIFIED"):
            raise Refused(-51)
        if number(fields.get("amount")) not in (payment.amount, payment.details["asked"]):
            raise Refused(-50)
        if payment.state == "paid":
            self.keep(payment)
        outcome = (
            {"code": 101, "message": "Verified"} if "verified" in payment.details else {"message": "Paid"}
        )
        payment.details["verified"] = True
        return outcome | {"ref_id": int(payment.receipt), "card_pan": payment.card, **self._fee_of(payment)}

    def _fee_of(self, payment: Payment) -> dict[str, Any]:
        return {"fee_type": self.fee_type, "fee": _fee(payment.amount)}

    def _reverse(self, merchant: str, token: str, fields: dict[str, Any]) -> dict[str, Any]:
        payment = self._session(merchant, token)
        if _status(payment) not in ("PAID", "VERIFIED") or payment.paid_at is None:
            raise Refused(-61)
        if self.clock() > payment.paid_at + self.reverse_within:
            raise Refused(-63)
        if _has_refund(payment):
            raise Refused(-60)
        if payment.state == "kept":
            self.refund(payment, payment.amount)
            payment.details["reversed"] = True
        else:
            payment.state = "returned"
        return {"message": "Reversed"}

    def _session(self, merchant: str, token: str) -> Payment:
        if not (payment := self.by_token(token)):
            raise Refused(-54)
        if payment.merchant != merchant:
            raise Refused(-53)
        return payment

    def _refuse(self, refused: Refused) -> Response:
        code = refused.code
        if code == UNKNOWN:
            return json_response(200, {"data": {"code": code, "message": "On hold"}, "errors": []})
        status = 401 if code in (-10, -11, -51, -53) else 422
        validations = [{refused.about: "This field is not valid."}] if refused.about else []
        error = {"code": code, "message": _MESSAGES[code], "validations": validations}
        match self.error_shape or {-9: "fields", -11: "list", -12: "list"}.get(code):
            case "fields":
                errors = {refused.about or "authority": [_MESSAGES[code], str(code)]}
                return json_response(status, {"message": _MESSAGES[code], "errors": errors})
            case "list":
                return json_response(status, {"data": [], "errors": [error]})
        return json_response(status, {"data": {} if status == 401 else [], "errors": error})

    def _graphql(self, request: Request) -> Operation | Response:
        variables = request.json.get("variables") or {}
        found = _FIELD.search(text(request.json.get("query")))
        if not found or not isinstance(variables, dict):
            return json_response(400, {"errors": [{"message": "Only Session and AddRefund are served."}]})
        alias, name, selection = found[1] or found[2], found[2], set(re.findall(r"\w+", found[4]))
        arguments = {
            key: variables.get(variable) if variable else quoted or bare
            for key, variable, quoted, bare in _ARGUMENT.findall(found[3])
        }
        merchant = self.merchant_with(ZARINPAL_ACCESS_TOKEN=request.bearer)
        session_id = str(arguments.get("session_id") or arguments.get("id") or "")
        receipt = session_id[1:] if session_id.startswith(_SESSION_PREFIX) else ""
        payment = self.by_receipt(merchant, receipt or str(arguments.get("reference_id")))

        def answer() -> Response:
            if not merchant:
                raise Refused(-10)
            if name == "AddRefund":
                result: object = self._add_refund(payment, arguments)
            else:
                result = self._sessions(merchant, payment, arguments)
            return json_response(200, {"data": {alias: _select(result, selection)}})

        def refuse(refused: Refused) -> Response:
            if refused.code in (-10, -11):
                return json_response(401, {"errors": [{"message": "Unauthenticated."}]})
            errors = {} if refused.code == UNKNOWN else {"errors": [{"message": refused.about}]}
            return json_response(200, {"data": {alias: None}} | errors)

        kind = "refund" if name == "AddRefund" else "refund_lookup"
        return self.operation(kind, payment.token if payment else "", answer, refuse)

    def _sessions(self, merchant: str, named: Payment | None, arguments: dict[str, Any]) -> list[object]:
        if str(arguments.get("terminal_id")) != self.merchants[merchant]["ZARINPAL_TERMINAL_ID"]:
            raise Refused(-9, "The terminal is not yours.")
        if arguments.get("reference_id") or arguments.get("id"):
            if named:
                self._pay_out(named)
            return [self._describe(named)] if named else []
        paid = (each for each in self.payments.values() if each.merchant == merchant and each.receipt)
        return [self._describe(payment) for payment in paid]

    def _add_refund(self, payment: Payment | None, arguments: dict[str, Any]) -> dict[str, Any]:
        amount = number(arguments.get("amount"))
        if not payment or payment.state != "kept" or payment.paid_at is None:
            raise Refused(-9, "There is no such verified session.")
        if _has_refund(payment) or self.clock() > payment.paid_at + self.refund_within:
            raise Refused(-9, "A session can have one refund, within two months.")
        if not 20_000 <= amount <= payment.amount:
            raise Refused(-9, "The amount is under 20,000 rials, or more than was paid.")
        if arguments.get("method") not in ("PAYA", "CARD", None) or arguments.get("reason") not in (
            *_REASONS,
            None,
        ):
            raise Refused(-9, "The method or the reason is not valid.")
        now = datetime.fromtimestamp(self.clock(), UTC).isoformat()
        payment.details["timeline"] = {
            "refund_amount": amount,
            "refund_time": now,
            "refund_status": "PENDING",
        }
        queued = self._describe(payment)
        self._pay_out(payment)
        return queued

    def _pay_out(self, payment: Payment) -> None:
        timeline = payment.details.get("timeline", _NO_REFUND)
        if timeline["refund_status"] == "PENDING":
            payment.details["timeline"] = timeline | {"refund_status": self.refund_status}
            if self.refund_status == "SUCCESS":
                self.refund(payment, timeline["refund_amount"])

    def _describe(self, payment: Payment) -> dict[str, Any]:
        return {
            "id": _SESSION_PREFIX + payment.receipt,
            "terminal_id": self.merchants[payment.merchant]["ZARINPAL_TERMINAL_ID"],
            "reference_id": payment.receipt,
            "status": _status(payment),
            "amount": payment.amount,
            "description": payment.description,
            "created_at": datetime.fromtimestamp(payment.opened_at, UTC).isoformat(),
            "timeline": payment.details.get("timeline", _NO_REFUND),
        }


def _fee(amount: int) -> int:
    """An invented tariff: one percent, up to a ceiling."""
    return min(amount // 100, 120_000)


def _has_refund(payment: Payment) -> bool:
    return bool(payment.refunded) or payment.details.get("timeline", _NO_REFUND)["refund_status"] == "PENDING"


def _status(payment: Payment) -> str:
    return "REVERSED" if "reversed" in payment.details else _STATUSES[payment.state]


def _select(value: object, names: set[str]) -> object:
    """GraphQL answers with only the fields that were asked for."""
    if isinstance(value, list):
        return [_select(each, names) for each in value]
    if isinstance(value, dict):
        return {name: _select(each, names) for name, each in value.items() if name in names}
    return value
