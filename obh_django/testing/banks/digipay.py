"""Digipay: a login that expires, tickets, purchases on credit, and refunds that are looked up."""

import base64
import email
import re
import secrets
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from obh_django.testing import (
    NOT_FOUND,
    Operation,
    Payment,
    Refused,
    Request,
    Response,
    Return,
    StandInBank,
    faults,
    json_response,
)
from obh_django.testing.banks.base import MINUTE, host_of, number, random_digits, text
from obh_django.testing.banks.payment import Refund

_WAYS_TO_PAY = {
    0: ("Card", "کارت بانکی"),
    11: ("Wallet", "کیف پول"),
    5: ("Credit", "اعتبار اقساطی"),
    13: ("Pay later", "اعتبار ماهانه"),
    24: ("Credit card", "کارت اعتباری"),
}
_CREDIT_TYPES = (5, 13)
_ITEM_FIELDS = {"sellerId", "supplierId", "productCode", "brand", "productType", "count", "categoryId"}


class Digipay(StandInBank):
    code = "digipay"
    display_names = ("Digipay", "اقساطی دیجی‌پی")
    refusals = {"revoked_key": 401, "inactive": 403, "provider_error": 9004, "order_conflict": 9008}
    receipt_length = 23
    verify_within = 3 * MINUTE
    refunds = "partial"
    not_secret = ("DIGIPAY_USERNAME", "DIGIPAY_CLIENT_ID")

    login_lasts = 60 * MINUTE
    #: What becomes of refunds: 0 they are done, 1 new ones fail, 2 look-ups say to ask again.
    refund_status = 0
    #: Refunds are looked up by POST in one guide, and by GET in a newer one. The other method gets 405.
    look_up_method = "POST"
    #: The type with which a payment by credit card (24) is refunded. One source says that it is a card's.
    credit_card_refund_type = 0
    #: Whether a customer who cancels comes back by a GET with no fields.
    bare_cancel = False
    #: The type of payment that the page offers first.
    usual_type = 0
    #: The guide's login is multipart. Some clients send a plain form.
    accepts_plain_login = False

    def __init__(self, url: str, clock: Callable[[], float]) -> None:
        super().__init__(url, clock)
        #: The merchant behind each access token, and when it expires.
        self.logins: dict[str, tuple[str, float]] = {}

    def credentials(self, merchant: str) -> dict[str, str]:
        return {
            f"DIGIPAY_{name}": self.derive(merchant, name).hex()[:24]
            for name in ("USERNAME", "PASSWORD", "CLIENT_ID", "CLIENT_SECRET")
        }

    def finish(self, token: str, *, paid: bool = True, type: int | None = None, **options: Any) -> Return:
        """`type` is the choice, as Digipay's number for it."""
        if type is not None:
            options["choice"] = str(type)
        return super().finish(token, paid=paid, **options)

    def choices(self, payment: Payment) -> dict[str, tuple[str, str]]:
        """Credit is offered only for a ticket that came with a basket."""
        return {
            str(type): _WAYS_TO_PAY[type]
            for type in (self.usual_type, *_WAYS_TO_PAY)
            if payment.details["has_basket"] or type not in _CREDIT_TYPES
        }

    def charge(self, payment: Payment) -> None:
        super().charge(payment)
        payment.details["type"] = int(payment.choice or self.usual_type)

    def listed_refunds(self, payment: Payment) -> list[Refund]:
        return [*payment.refunds, *(Refund(*each) for each in payment.details.get("failed_refunds", []))]

    def trace_number(self, payment: Payment) -> str:
        return payment.receipt[-12:] if payment.details["type"] == 0 else ""

    def callback(self, payment: Payment, *, lapsed: bool) -> Return:
        fields = {"providerId": payment.order_number, "amount": str(payment.amount)}
        fields["type"] = str(payment.details["type"])
        if payment.receipt:
            fields |= {"result": "SUCCESS", "trackingCode": payment.receipt}
        elif self.bare_cancel:
            return Return("GET", payment.callback_url, {})
        return Return("POST", payment.callback_url, {"result": "FAILURE"} | fields)

    def route(self, request: Request) -> Operation | Response:
        merchant, expires_at = self.logins.get(request.bearer, ("", 0))
        fields = request.json
        payment = self.by_receipt(
            merchant, text(fields.get("trackingCode") or fields.get("saleTrackingCode"))
        )
        ticket = ""
        work: Callable[[], dict[str, Any]]
        match request.method, *request.path:
            case "POST", "oauth", "token":
                login = self.operation("login", "", partial(self._login, request), _refuse)
                return replace(login, faults=faults.COMMON)
            case "POST", "tickets", "business":
                ticket = secrets.token_hex(16)
                kind, work = "open", partial(self._ticket, merchant, ticket, request)
            case "POST", "purchases", "verify":
                kind, work = "verify", lambda: self._verify(self._purchase(payment, request), fields)
            case "POST", "purchases", "deliver":
                kind, work = "deliver", lambda: self._deliver(self._purchase(payment, request), fields)
            case "POST", "refunds":
                kind, work = "refund", lambda: self._refund(self._refundable(payment, request), fields)
            case method, "refunds", refund_id:
                if method != self.look_up_method:
                    return Response(405, b"<html><h1>405 Method Not Allowed</h1></html>")
                payment = self.by_order(merchant, refund_id)
                kind, work = (
                    "refund_lookup",
                    lambda: self._look_up(self._refundable(payment, request), refund_id),
                )
            case _, "web-pay", token:
                return self.visit(request, token)
            case _:
                return NOT_FOUND

        def answer() -> Response:
            if self.clock() >= expires_at:
                raise Refused(401)
            if (request.headers["Agent"], request.headers["Digipay-Version"]) != ("WEB", "2022-02-02"):
                raise Refused(1054, "Agent or Digipay-Version")
            return json_response(200, {"result": {"status": 0, "message": "Done", "level": "INFO"}} | work())

        url_key = "redirectUrl" if kind == "open" else ""
        return self.operation(kind, payment.token if payment else ticket, answer, _refuse, url_key=url_key)

    def _login(self, request: Request) -> Response:
        form = _multipart(request) | (request.form if self.accepts_plain_login else {})
        merchant = self.merchant_with(
            DIGIPAY_USERNAME=form.get("username"), DIGIPAY_PASSWORD=form.get("password")
        )
        if not merchant or form.get("grant_type") != "password":
            raise Refused(401)
        client = "{DIGIPAY_CLIENT_ID}:{DIGIPAY_CLIENT_SECRET}".format_map(self.merchants[merchant])
        if request.headers["Authorization"] != f"Basic {base64.b64encode(client.encode()).decode()}":
            raise Refused(401)
        token = secrets.token_urlsafe(32)
        self.logins[token] = merchant, self.clock() + self.login_lasts
        return json_response(
            200, {"access_token": token, "token_type": "bearer", "expires_in": self.login_lasts}
        )

    def _ticket(self, merchant: str, ticket: str, request: Request) -> dict[str, Any]:
        fields = request.json
        basket = fields.get("basketDetailsDto")
        if not fields.get("cellNumber"):
            raise Refused(9030)
        _check(
            type=request.query.get("type") == "11",
            amount=number(fields.get("amount")),
            cellNumber=re.fullmatch("09[0-9]{9}", text(fields["cellNumber"])),
            providerId=_provider_id(fields),
            callbackUrl=host_of(fields.get("callbackUrl")),
            basketDetailsDto=basket is None or _is_basket(basket),
        )
        if self.by_order(merchant, _provider_id(fields)):
            raise Refused(9008)
        self.open(
            token=ticket,
            merchant=merchant,
            order_number=_provider_id(fields),
            amount=number(fields["amount"]),
            callback_url=fields["callbackUrl"],
            details={"has_basket": basket is not None, "type": 0, "delivered": False, "refunds": []}
            # A basket has no names or prices, so it cannot fill `items`.
            | {"basket": basket["items"] if basket else []},
        )
        return {"ticket": ticket, "redirectUrl": f"{self.url}/web-pay/{ticket}"}

    def _purchase(self, payment: Payment | None, request: Request) -> Payment:
        if not payment or request.query.get("type") != str(payment.details["type"]):
            raise Refused(9000)
        return payment

    def _refundable(self, payment: Payment | None, request: Request) -> Payment:
        if not payment or payment.details["type"] != 24:
            return self._purchase(payment, request)
        if request.query.get("type") != str(self.credit_card_refund_type):
            raise Refused(9000)
        return payment

    def _verify(self, payment: Payment, fields: dict[str, Any]) -> dict[str, Any]:
        # The tracking code alone finds the purchase, so the answer may name another providerId.
        _check(providerId=_provider_id(fields))
        if payment.state == "returned":
            raise Refused(9009)
        if payment.state == "paid":
            self.keep(payment)
        answer = {
            "providerId": payment.order_number,
            "amount": payment.amount,
            "trackingCode": payment.receipt,
        }
        card = {"rrn": rrn, "maskedPan": payment.card} if (rrn := self.trace_number(payment)) else {}
        return answer | card | {"paymentGateway": payment.details["type"]}

    def _deliver(self, payment: Payment, fields: dict[str, Any]) -> dict[str, Any]:
        products = fields.get("products")
        _check(
            type=payment.details["type"] in _CREDIT_TYPES,
            deliveryDate=number(fields.get("deliveryDate")) > 10**11,  # Milliseconds, not seconds.
            invoiceNumber=fields.get("invoiceNumber"),
            products=isinstance(products, list) and products and all(map(text, products)),
        )
        if payment.state != "kept":
            raise Refused(9007)
        payment.details |= {"delivered": True, "delivered_products": products}
        return {}

    def _refund(self, payment: Payment, fields: dict[str, Any]) -> dict[str, Any]:
        amount, provider_id = number(fields.get("amount")), _provider_id(fields)
        if self.by_order(payment.merchant, provider_id):
            raise Refused(9008)
        if payment.state != "kept":
            raise Refused(9007)
        _check(providerId=provider_id, amount=0 < amount <= payment.amount - payment.refunded)
        ids = {"providerId": provider_id, "trackingCode": random_digits(self.receipt_length)}
        for each in ids.values():
            self.use_order_number(payment, each)
        failed = self.refund_status == 1
        payment.details["refunds"] = [*payment.details["refunds"], ids | {"status": int(failed)}]
        if failed:
            refund = Refund(amount, self.clock(), ids["trackingCode"], provider_id, "failed")
            payment.details["failed_refunds"] = [*payment.details.get("failed_refunds", []), refund]
        else:
            self.refund(payment, amount, ids["trackingCode"], provider_id)
        return {"trackingCode": ids["trackingCode"]}

    def _look_up(self, payment: Payment, refund_id: str) -> dict[str, Any]:
        for refund in payment.details["refunds"]:
            if refund_id in (refund["providerId"], refund["trackingCode"]):
                return {**refund, "status": 2 if self.refund_status == 2 else refund["status"]}
        raise Refused(9000)


def _refuse(refused: Refused) -> Response:
    if refused.code in (401, 403):
        return json_response(
            refused.code, {"error": "unauthorized" if refused.code == 401 else "access_denied"}
        )
    message = f"Not valid: {refused.about}" if refused.about else "Refused"
    return json_response(422, {"result": {"status": refused.code, "message": message, "level": "BLOCKER"}})


def _check(**is_valid: object) -> None:
    for name in is_valid:
        if not is_valid[name]:
            raise Refused(1054, name)


def _provider_id(fields: dict[str, Any]) -> str:
    value = fields.get("providerId")
    return str(value) if number(value) else text(value)


def _is_basket(basket: Any) -> bool:
    match basket:
        case {"basketId": _, "items": [_, *_] as items}:
            return all(isinstance(item, dict) and item.keys() >= _ITEM_FIELDS for item in items)
    return False


def _multipart(request: Request) -> dict[Any, Any]:
    message = email.message_from_bytes(
        f"Content-Type: {request.headers['Content-Type']}\n\n".encode() + request.body
    )
    return {
        part.get_param("name", header="Content-Disposition"): part.get_payload() for part in message.walk()
    }
