"""Sepehr (Bank Saderat): calls with no secret, long tokens, and an amount where a refusal has its code."""

import re
import secrets
from collections.abc import Callable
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
from obh_django.testing.banks.base import MINUTE, host_of, number, text


class Sepehr(StandInBank):
    code = "sepehr"
    display_names = ("Sepehr", "سپهر (بانک صادرات)")
    refusals = {"revoked_key": -5, "inactive": -5, "provider_error": -3, "order_conflict": -3}
    verify_within = 30 * MINUTE
    names_bad_credentials = False
    refunds = "whole"
    #: Counted from the advice, which is Sepehr's word for a verify.
    refund_within = 30 * MINUTE
    #: The customer's browser takes it to the bank.
    not_secret = ("SEPEHR_TERMINAL_ID",)
    #: A real one may have 3,000 characters.
    token_length = 256
    #: A real terminal has it only once the merchant has asked for it.
    allows_rollback = True
    #: False leaves only what a live shop is known to use: the page that opens by GET, and plain Advice.
    has_guides_routes = True
    modes = {"plain_advice": Mode(settings={}, quirks={"has_guides_routes": False})}

    def credentials(self, merchant: str) -> dict[str, str]:
        return {"SEPEHR_TERMINAL_ID": self.derive_digits(merchant, "terminal", 8)}

    def route(self, request: Request) -> Operation | Response:
        fields = {name.lower(): value for name, value in (request.json or request.form).items()}
        match request.method, *request.path:
            case "POST", "Rest", "V1", "PeymentApi", "GetToken":
                token = f"{secrets.token_hex(self.token_length)[: self.token_length - 3]}+/="
                return self.operation("open", token, lambda: self._give_token(token, fields), _refuse_token)
            case "POST", "Rest", "V1", "PeymentApi", "Advice":
                return self._by_receipt("verify", fields, self._advise)
            case "POST", "Rest", "V1", "PeymentApi", "AdviceWithInvoicId" if self.has_guides_routes:
                return self._by_receipt("verify", fields, self._advise, str(fields.get("invoiceid")))
            case "POST", "Rest", "V1", "PeymentApi", "Rollback":
                return self._by_receipt("refund", fields, self._roll_back)
            case "POST", "Pay" if self.has_guides_routes:
                return self._show_page(request, request.form.get("token"), request.form.get("TerminalID"))
            case _, "Payment", "Pay":
                return self._show_page(request, request.query.get("token"), request.query.get("terminalid"))
        return NOT_FOUND

    def charge(self, payment: Payment) -> None:
        super().charge(payment)
        payment.reference_number = payment.receipt
        payment.receipt = f"{secrets.token_hex(20)}+/{secrets.token_hex(22)}=="

    def trace_number(self, payment: Payment) -> str:
        return payment.reference_number[-6:]

    def callback(self, payment: Payment, *, lapsed: bool) -> Return:
        if not payment.receipt:
            return Return("POST", payment.callback_url, {"respcode": "-2" if lapsed else "-1"})
        fields = {
            "respcode": "0",
            "invoiceid": payment.order_number,
            "amount": str(payment.amount),
            "terminalid": self.merchants[payment.merchant]["SEPEHR_TERMINAL_ID"],
            "digitalreceipt": payment.receipt,
            "rrn": payment.reference_number,
            "tracenumber": self.trace_number(payment),
            "cardnumber": payment.card,
        }
        return Return("POST", payment.callback_url, fields)

    def _give_token(self, token: str, fields: dict[str, Any]) -> Response:
        merchant = self.merchant_with(SEPEHR_TERMINAL_ID=str(fields.get("terminalid")))
        if not merchant:
            raise Refused(-2)
        invoice, amount = str(fields.get("invoiceid") or ""), number(fields.get("amount"))
        url = text(fields.get("callbackurl"))
        if not host_of(url):
            raise Refused(-4)
        is_valid = (
            amount >= 1000
            and 0 < len(invoice) <= 100
            and not self.by_order(merchant, invoice)
            and len(url) <= 500
            and re.fullmatch("(09[0-9]{9})?", str(fields.get("cellnumber", "")))
        )
        if not is_valid:
            raise Refused(-3)
        self.open(token=token, merchant=merchant, order_number=invoice, amount=amount, callback_url=url)
        return json_response(200, {"Status": 0, "Accesstoken": token})

    def _show_page(self, request: Request, token: object, terminal: object) -> Response:
        payment = self.by_token(text(token))
        if not payment or payment.merchant != self.merchant_with(SEPEHR_TERMINAL_ID=terminal):
            return self.visit(request, "")
        return self.visit(request, payment.token, {"token": payment.token, "TerminalID": text(terminal)})

    def _by_receipt(
        self, kind: str, fields: dict[str, Any], act: Callable[[Payment], str], invoice: str | None = None
    ) -> Operation:
        """Without an invoice, any receipt of the terminal is accepted."""
        merchant = self.merchant_with(SEPEHR_TERMINAL_ID=str(fields.get("tid")))
        receipt = text(fields.get("digitalreceipt"))
        named = self.by_receipt(merchant, receipt)

        def work() -> Response:
            if not (payment := self.by_receipt(merchant, receipt)):
                raise Refused(-1)
            if invoice not in (None, payment.order_number):
                raise Refused(-7)
            return json_response(200, {"Status": act(payment), "ReturnId": str(payment.amount)})

        return self.operation(kind, named.token if named else "", work, _refuse_receipt)

    def _advise(self, payment: Payment) -> str:
        if payment.state == "returned" or payment.refunded:
            raise Refused(-2)
        if payment.state == "kept":
            return "Duplicate"
        self.keep(payment)
        payment.details["advised_at"] = self.clock()
        return "Ok"

    def _roll_back(self, payment: Payment) -> str:
        if not self.allows_rollback:
            raise Refused(-6)
        if payment.refunded:
            return "Duplicate"
        if payment.state != "kept" or self.clock() > payment.details["advised_at"] + self.refund_within:
            raise Refused(-4)
        self.refund(payment, payment.amount)
        return "Ok"


def _refuse_token(refused: Refused) -> Response:
    return json_response(200, {"Status": refused.code, "Accesstoken": None})


def _refuse_receipt(refused: Refused) -> Response:
    return json_response(
        200, {"Status": "NOk", "ReturnId": str(refused.code), "Message": "درخواست پذیرفته نشد"}
    )
