"""Saman (SEP): JSON calls with no secret, and a receipt that is tied to no order."""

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
from obh_django.testing.banks.base import MINUTE, host_of, number, random_digits, text


class Saman(StandInBank):
    code = "saman"
    display_names = ("Saman", "سامان")
    refusals = {"revoked_key": 12, "inactive": 8, "provider_error": -1}
    pay_within = 20 * MINUTE
    verify_within = 30 * MINUTE
    confirms_late_repeats = False
    states_returns = False
    refunds = "whole"
    refund_within = 50 * MINUTE
    splits = True
    #: True plays guide 4.1, whose callback has only the token and the receipt, in the query string.
    short_callback = False
    #: True plays a terminal on Neo-PG, whose tokens open only at the page that a header names.
    is_neo_pg = False
    modes = {"neo_pg": Mode(settings={}, quirks={"is_neo_pg": True})}

    def credentials(self, merchant: str) -> dict[str, str]:
        return {"SAMAN_TERMINAL_ID": self.derive_digits(merchant, "terminal", 8)}

    def route(self, request: Request) -> Operation | Response:
        fields = {name.lower(): value for name, value in request.json.items()}
        match request.method, *map(str.lower, request.path):
            case "POST", "onlinepg", "onlinepg" if fields:
                token = secrets.token_hex(16)
                return self.operation("open", token, lambda: self._give_token(token, fields), _refuse_token)
            case "POST", "transaction", "init" if self.is_neo_pg:
                return self._show_page(request)
            case "POST", "onlinepg", "onlinepg" if not self.is_neo_pg:
                return self._show_page(request)
            case _, "onlinepg", "sendtoken" if not self.is_neo_pg:
                return self.visit(request, request.query.get("token", ""))
            case "POST", "verifytxnrandomsessionkey", "ipg", "verifytransaction":
                return self._by_receipt("verify", fields, self._verify)
            case "POST", "verifytxnrandomsessionkey", "ipg", "reversetransaction":
                return self._by_receipt("refund", fields, self._reverse)
        return NOT_FOUND

    def charge(self, payment: Payment) -> None:
        super().charge(payment)
        payment.reference_number = payment.receipt
        payment.receipt = f"{secrets.token_hex(8)}+{secrets.token_hex(8)}/{secrets.token_hex(4)}"
        payment.details["trace"] = random_digits(6)

    def trace_number(self, payment: Payment) -> str:
        return text(payment.details["trace"])

    def callback(self, payment: Payment, *, lapsed: bool) -> Return:
        fields = {"Token": payment.token, "RefNum": payment.receipt}
        if self.short_callback:
            return Return("GET", payment.callback_url, fields)
        fields |= {"ResNum": payment.order_number, "Amount": str(payment.amount)}
        if payment.receipt:
            fields |= {
                "MID": self.merchants[payment.merchant]["SAMAN_TERMINAL_ID"],
                "State": "OK",
                "Status": "2",
                "Rrn": payment.reference_number,
                "TraceNo": payment.details["trace"],
                "SecurePan": payment.card,
            }
        elif lapsed:
            fields |= {"MID": "0", "State": "SessionIsNull", "Status": "4"}
        else:
            fields |= {"MID": "0", "State": "CanceledByUser", "Status": "1"}
        return Return("GET" if payment.details.get("get_method") else "POST", payment.callback_url, fields)

    def _give_token(self, token: str, fields: dict[str, Any]) -> Response:
        merchant = self.merchant_with(SAMAN_TERMINAL_ID=str(fields.get("terminalid")))
        if not merchant:
            raise Refused(12)
        order, amount, url = fields.get("resnum"), number(fields.get("amount")), fields.get("redirecturl")
        is_valid = (
            text(fields.get("action")).lower() == "token"
            and amount
            and order
            and not self.by_order(merchant, str(order))
            and host_of(url)
            and len(text(url)) <= 2083
        )
        if not is_valid:
            raise Refused(5)
        self.open(
            token=token,
            merchant=merchant,
            order_number=str(order),
            amount=amount,
            callback_url=url,
            shares=_shares(fields.get("settlementibaninfo"), amount),
        )
        headers = {"X-IPG-Url": "https://neo-pg.sep.ir/transaction/init"} if self.is_neo_pg else {}
        return json_response(200, {"status": 1, "token": token}, headers)

    def _show_page(self, request: Request) -> Response:
        token = request.form.get("Token", "")
        if request.form.get("GetMethod") == "true" and (payment := self.by_token(token)):
            payment.details["get_method"] = True
        return self.visit(request, token, {"Token": token})

    def _by_receipt(self, kind: str, fields: dict[str, Any], act: Callable[[Payment], int]) -> Operation:
        merchant = self.merchant_with(SAMAN_TERMINAL_ID=str(fields.get("terminalnumber")))
        receipt = text(fields.get("refnum"))
        named = self.by_receipt(merchant, receipt)

        def work() -> Response:
            if not merchant:
                raise Refused(-105)
            if not (payment := self.by_receipt(merchant, receipt)):
                raise Refused(-2)
            detail = {
                "OrginalAmount": payment.amount,
                "AffectiveAmount": payment.amount,
                "RRN": payment.reference_number,
                "StraceNo": payment.details["trace"],
                "MaskedPan": payment.card,
            }
            return _result(act(payment), detail)

        return self.operation(kind, named.token if named else "", work, _refuse_receipt)

    def _verify(self, payment: Payment) -> int:
        # The guide does not exempt a verified payment from -6, so assume the worst.
        if payment.state == "returned" or self._age(payment) > self.verify_within:
            raise Refused(-6)
        if payment.refunded:
            raise Refused(5)
        if payment.state == "kept":
            return 2
        self.keep(payment)
        return 0

    def _reverse(self, payment: Payment) -> int:
        if payment.refunded:
            return 2
        if payment.state != "kept" or self._age(payment) > self.refund_within:
            raise Refused(-112)
        self.refund(payment, payment.amount)
        return 0

    def _age(self, payment: Payment) -> float:
        return self.clock() - (payment.paid_at or 0)


def _shares(rows: object, amount: int) -> dict[str, int]:
    if rows is None:
        return {}
    if not isinstance(rows, list) or len(rows) > 9:
        raise Refused(21)
    shares = {
        row["IBAN"]: number(row.get("Amount"))
        for row in rows
        if isinstance(row, dict)
        and re.fullmatch("IR[0-9]{24}", text(row.get("IBAN")))
        and re.fullmatch("[0-9]{30}", text(row.get("PurchaseId")))
    }
    if len(shares) != len(rows) or sum(shares.values()) != amount:
        raise Refused(21)
    return shares


def _refuse_token(refused: Refused) -> Response:
    answer = {"status": -1, "errorCode": str(refused.code), "errorDesc": "درخواست پذیرفته نشد"}
    return json_response(200, answer)


def _refuse_receipt(refused: Refused) -> Response:
    """These calls have codes of their own for the terminal and its address."""
    return _result({12: -105, 8: -106}.get(refused.code, refused.code))


def _result(code: int, detail: dict[str, Any] | None = None) -> Response:
    """`Success` is false beside a repeat, although the money is kept."""
    description = "عملیات با موفقیت انجام شد" if code == 0 else "درخواست انجام نشد"
    answer = {"ResultCode": code, "ResultDescription": description, "Success": code == 0}
    return json_response(200, answer | {"TransactionDetail": detail})
