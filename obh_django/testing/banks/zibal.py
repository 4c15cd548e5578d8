"""Zibal: two pairs of paths, of which only the lazy one returns unverified money, and a refund service."""

import re
from typing import Any

from obh_django.testing import (
    NOT_FOUND,
    Mode,
    Operation,
    Payment,
    Refused,
    Request,
    Response,
    Return,
    StandInBank,
    json_response,
)
from obh_django.testing.banks.base import MINUTE, UNKNOWN, host_of, number, random_digits, text

_STATUSES = {"opened": -1, "in_bank": -1, "paid": 2, "kept": 1, "cancelled": 3, "returned": 18}


class Zibal(StandInBank):
    code = "zibal"
    display_names = ("Zibal", "زیبال")
    refusals = {"revoked_key": 104, "inactive": 103, "provider_error": -2}
    verify_within = 20 * MINUTE
    refunds = "partial"
    checks_owner = True
    splits = True
    modes = {"usual": Mode(settings={"ZIBAL_LAZY": "false"}, quirks={"can_be_asked": True})}
    #: Nothing says whether the inquiry knows a lazy payment, so by default it does not.
    knows_lazy_payments = False

    def credentials(self, merchant: str) -> dict[str, str]:
        return {
            "ZIBAL_MERCHANT": self.derive(merchant, "merchant").hex()[:24],
            "ZIBAL_ACCESS_TOKEN": self.derive(merchant, "token").hex()[:32],
            "ZIBAL_ACCOUNT_ID": self.derive(merchant, "account").hex()[:24],
        }

    def route(self, request: Request) -> Operation | Response:
        fields, is_lazy = request.json, request.path[:1] != ("v1",)
        token = str(number(fields.get("trackId")))
        match request.method, *request.path:
            case ("POST", "request", "lazy") | ("POST", "v1", "request"):
                token = random_digits(18)  # More than a float can hold.
                return self.operation("open", token, lambda: self._request(token, fields, is_lazy), _refuse)
            case ("POST", "verify") | ("POST", "v1", "verify"):
                return self.operation("verify", token, lambda: self._verify(token, fields, is_lazy), _refuse)
            case "POST", "v1", "inquiry":
                return self.operation("inquire", token, lambda: self._inquire(token, fields), _refuse)
            case "POST", "v1", "account", "refund":
                return self.operation("refund", token, lambda: self._refund(token, request), _refuse_refund)
            case _, "start", track_id:
                return self.visit(request, track_id)
        return NOT_FOUND

    def callback(self, payment: Payment, *, lapsed: bool) -> Return:
        fields = {
            "success": "1" if payment.receipt else "0",
            "trackId": payment.token,
            "orderId": payment.order_number,
        }
        if payment.keeps_unverified:
            status = 2 if payment.receipt else _status(payment)
            return Return("GET", payment.callback_url, fields | {"status": str(status)})
        card = {"cardNumber": payment.card} if payment.card else {}
        return Return("POST", payment.callback_url, fields | {"status": ""} | card, as_json=True)

    def _request(self, token: str, fields: dict[str, Any], is_lazy: bool) -> Response:
        merchant, amount = self._merchant(fields), number(fields.get("amount"))
        national_id = fields.get("nationalCode")
        for code, is_valid in {
            140: fields.get("callbackUrl"),
            106: host_of(fields.get("callbackUrl")),
            105: amount >= 1000,
            113: amount <= 4_000_000_000,
            114: national_id is None or re.fullmatch("[0-9]{10}", text(national_id)),
        }.items():
            if not is_valid:
                raise Refused(code)
        self.open(
            token=token,
            merchant=merchant,
            order_number=str(fields.get("orderId") or ""),
            amount=amount,
            callback_url=fields["callbackUrl"],
            description=text(fields.get("description")),
            national_id=text(national_id),
            shares=_shares(fields, amount),
            keeps_unverified=not is_lazy,
        )
        return _answer(100, trackId=int(token))

    def _verify(self, token: str, fields: dict[str, Any], is_lazy: bool) -> Response:
        payment = self._payment(token, self._merchant(fields))
        if is_lazy == payment.keeps_unverified:  # It was opened through the other pair of paths.
            raise Refused(203)
        if payment.state != "paid":
            raise Refused(201 if payment.state == "kept" else 202)
        self.keep(payment)
        return _describe(payment)

    def _inquire(self, token: str, fields: dict[str, Any]) -> Response:
        payment = self._payment(token, self._merchant(fields))
        if not (payment.keeps_unverified or self.knows_lazy_payments):
            raise Refused(203)
        return _describe(payment)

    def _refund(self, token: str, request: Request) -> Response:
        fields = request.json
        merchant = self.merchant_with(
            ZIBAL_ACCESS_TOKEN=request.bearer, ZIBAL_ACCOUNT_ID=fields.get("accountId")
        )
        if not merchant:
            raise Refused(104)
        payment = self._payment(token, merchant)
        amount = number(fields.get("amount", payment.amount))
        if not payment.is_kept or not 0 < amount <= payment.amount - payment.refunded:
            raise Refused(105)
        if fields.get("tryReverse") is True and amount == payment.amount:
            self.refund(payment, amount)
            payment.details["reversed"] = True
            return _answer(1, data={"reversed": True})
        self.refund(payment, amount, refund_id := random_digits(12))
        return _answer(1, data={"refundId": refund_id})

    def _merchant(self, fields: dict[str, Any]) -> str:
        if merchant := self.merchant_with(ZIBAL_MERCHANT=fields.get("merchant")):
            return merchant
        raise Refused(102)

    def _payment(self, token: str, merchant: str) -> Payment:
        payment = self.by_token(token)
        if not payment or payment.merchant != merchant:
            raise Refused(203)
        return payment


def _shares(fields: dict[str, Any], amount: int) -> dict[str, int]:
    rows = fields.get("multiplexingInfos")
    if rows is None:
        return {}
    if not isinstance(rows, list) or not all(
        isinstance(row, dict) and re.fullmatch("IR[0-9]{24}", text(row.get("bankAccount"))) for row in rows
    ):
        raise Refused(108)
    if fields.get("feeMode") != 1 and not any(row.get("wagePayer") is True for row in rows):
        raise Refused(110)
    shares = {row["bankAccount"]: number(row.get("amount")) for row in rows}
    if sum(shares.values()) != amount:
        raise Refused(111)
    return shares


def _status(payment: Payment) -> int:
    if payment.refunded:
        return 18 if payment.details.get("reversed") else 15
    return 9 if payment.wrong_owner else _STATUSES[payment.state]


def _describe(payment: Payment) -> Response:
    return _answer(
        100,
        status=_status(payment),
        amount=payment.amount,
        orderId=payment.order_number,
        refNumber=int(payment.receipt) if payment.receipt else None,
        cardNumber=payment.card or None,
    )


def _refuse(refused: Refused) -> Response:
    """With nothing but the code, even for a payment that is verified already."""
    return _answer(refused.code)


def _refuse_refund(refused: Refused) -> Response:
    """The refund service's own codes are unknown, so only the HTTP status means anything."""
    status = {UNKNOWN: 200, 104: 401}.get(refused.code, 400)
    return json_response(status, {"result": refused.code, "message": "درخواست پذیرفته نشد"})


def _answer(result: int, **fields: object) -> Response:
    message = "success" if result in (1, 100) else "refused"
    return json_response(200, {"result": result, "message": message, **fields})
