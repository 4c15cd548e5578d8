"""Parsian (PEC): SOAP calls. A payment is confirmed by its token, which fixes the amount."""

import re
from collections.abc import Mapping
from datetime import timedelta

from django.utils.translation import gettext

from obh_django.providers import (
    Bank,
    Busy,
    Callback,
    Declined,
    Opened,
    Paid,
    Purchase,
    Refunded,
    RefundRequest,
    Returned,
    Setting,
    ShopRefused,
    Unclear,
    soap,
)
from obh_django.providers.helpers import any_case, callback_field, result_code, stated_number, text

#: Each operation's path, and the end of its namespace. For a reversal the two differ.
_SERVICES = {
    "SalePaymentRequest": ("Sale/SaleService", "Sale/SaleService"),
    "ConfirmPayment": ("Confirm/ConfirmService", "Confirm/ConfirmService"),
    "ReversalRequest": ("Reverse/ReversalService", "Reversal/ReversalService"),
}
_REVERSE_WITHIN = timedelta(minutes=20)
_USED_ORDER_NUMBER, _CANCELLED = "-112", "-138"
_CONFIRMING_IS_OFF = "-107"
_CONFIRMED_BEFORE = {"-1533", "-1532", "-1505", "2"}
_REVERSED = {"-1551", "-102"}
_NOT_PAID = {"-1528", "-1531"}
_NOT_REVERSIBLE = {"-108", "-1528", "-1549", "-1550", "-1552"}
_BAD_REQUEST = {
    "-111": "The amount is over this terminal's limit.",
    "-132": "The amount is under Parsian's minimum.",
    **{str(code): "A field of the request is not valid." for code in range(-121, -112)},
}
_MEANINGS = {
    "0": "Done.",
    **dict.fromkeys(("-1", "-32768"), "It had an error of its own."),
    **dict.fromkeys(_CONFIRMED_BEFORE, "The payment was confirmed before."),
    **_BAD_REQUEST,
    "-108": "Ask Parsian to allow reversals on this terminal.",
    _USED_ORDER_NUMBER: "The order number was used before.",
    "-130": "The token has expired.",
    _CANCELLED: "The customer cancelled.",
    "-1528": "It knows no such payment.",
    "-1531": "The payment was not made, or it is too late to confirm it.",
    "-1540": "The confirmation failed on its side.",
    "-1549": "It is too late to reverse the payment.",
    **dict.fromkeys(("-1550", "-1552"), "This payment cannot be reversed."),
    **dict.fromkeys(_REVERSED, "The payment has been reversed."),
}


class Parsian(Bank):
    code = "parsian"
    name = "Parsian"
    persian_name = "تجارت الکترونیک پارسیان"
    live_url = "https://pec.shaparak.ir"
    settings = {
        "LOGIN_ACCOUNT": Setting(
            secret=True, pattern=r"[!-~]+", hint="the terminal's PIN, in Latin letters and digits"
        ),
    }
    verify_within = timedelta(minutes=15)
    min_amount = 1000
    payment_numbers = ("order_number", "reference_number", "trace_number", "token")
    assumptions = {
        "A payment can be confirmed for at least 15 minutes, and goes back if it is not.": None,
        "A confirmation that comes too late is answered with -1531, as if nothing had been paid, or as reversed.": None,
        "To a confirmation, -1532 and -1505 mean that it is confirmed, and -1551 and -102 that it is reversed.": None,
        "A confirmation before the customer has paid may spoil the token.": None,
        "A terminal that answers -107 may keep money that is not confirmed.": None,
        "A payment can be reversed for 20 minutes from its opening.": None,
        "The reversal's namespace ends in Reversal/ReversalService, though its path has Reverse.": None,
        "A SOAP fault means a malformed request, and decides nothing about the money.": None,
        "The callback and the browser's Referer must be on the registered domain.": None,
        "A payment's page opens only once.": None,
    }

    def ping(self) -> None:
        if isinstance(result := self.open(self.sample_purchase(10_000)), Declined):
            raise Unclear(result.code, result.message)

    def open(self, purchase: Purchase) -> Opened | Declined:
        fields = {
            "Amount": purchase.amount,
            "OrderId": purchase.order_number,
            "CallBackUrl": purchase.callback_url,
        }
        if purchase.mobile:
            fields["Originator"] = purchase.mobile
        code, answer = self._call("SalePaymentRequest", fields)
        if code == "0" and re.fullmatch(r"[1-9][0-9]{0,18}", token := answer.get("Token", "")):
            return Opened(code=code, token=token, url=f"{self.base_url}/NewIPG/?Token={token}")
        if remedy := self._remedy(code):
            raise ShopRefused(remedy, code)
        if code in _BAD_REQUEST:
            return Declined(code=code, message=_MEANINGS[code])
        if code == "0":
            raise Unclear(code, "It gave no usable token.")
        raise (Unclear if code == _USED_ORDER_NUMBER else Busy)(code, _MEANINGS.get(code))

    def read_callback(self, purchase: Purchase, fields: Mapping[str, str]) -> Callback:
        callback_field(fields, "Token", purchase.token)
        callback_field(fields, "OrderId", f"0*{purchase.order_number}")
        code = result_code(callback_field(fields, "status", r"-?[0-9]{1,5}"))
        if code != "0":
            # A positive status comes from the card's own bank.
            words = "The card was refused." if int(code) > 0 else _MEANINGS.get(code, "")
            return Callback(paid=False, cancelled=code == _CANCELLED, code=code, message=words)
        return Callback(
            paid=True,
            code=code,
            reference_number=callback_field(fields, "RRN", r"0*[1-9][0-9]{0,18}"),
            data={"trace": text(fields.get("straceno"))[:12]},  # No confirmation states it.
        )

    def verify(self, purchase: Purchase) -> Paid | Returned | Declined:
        code, answer = self._call("ConfirmPayment", {"Token": purchase.token})
        if code == "0" or code in _CONFIRMED_BEFORE:
            return Paid(
                code=code,
                message=_MEANINGS[code],
                receipt=purchase.token,
                repeated=code != "0",
                # A repeat may state it as 0, and the callback's then stands.
                reference_number=answer["RRN"] if stated_number(answer.get("RRN")) else "",
                trace_number=purchase.data.get("trace", ""),
                card=answer.get("CardNumberMasked", ""),
            )
        if code in _REVERSED:
            return Returned(code=code, message=_MEANINGS[code])
        if code in _NOT_PAID:
            return Declined(code=code, message=_MEANINGS[code])
        if remedy := self._remedy(code):
            raise ShopRefused(remedy, code, keeps_money=code == _CONFIRMING_IS_OFF)
        raise Unclear(code, _MEANINGS.get(code))

    def why_not_refund(self, refund: RefundRequest) -> str | None:
        # Parsian counts from the opening, so it may itself refuse a little sooner.
        if refund.is_whole and refund.created_at - refund.paid_at <= _REVERSE_WITHIN:
            return None
        return gettext("Parsian can return only a whole payment, within 20 minutes.")

    def refund(self, refund: RefundRequest) -> Refunded | Declined:
        code, _ = self._call("ReversalRequest", {"Token": refund.purchase.token})
        if code == "0" or code in _REVERSED:
            return Refunded(code=code, message=_MEANINGS[code])
        if reason := _MEANINGS[code] if code in _NOT_REVERSIBLE else self._remedy(code):
            return Declined(code=code, message=reason)
        raise Unclear(code, _MEANINGS.get(code))

    def _remedy(self, code: str) -> str | None:
        login, proxy = self.config.label("LOGIN_ACCOUNT"), self.config.label("BANK_PROXY")
        address = f"Register this server's IP address with Parsian, or set {proxy}."
        return {
            "-100": "Ask Parsian to activate the terminal.",
            "-101": f"Check {login}.",
            "-103": "Ask Parsian to allow sales on this terminal.",
            _CONFIRMING_IS_OFF: "Ask Parsian to switch confirming on for this terminal. "
            "It may have kept this money unconfirmed, so look in its panel.",
            "-126": f"Check {login}.",
            "-127": address,
            "-128": address,
            "-1530": f"The payment is another terminal's. Check whether {login} has changed since it was opened.",
        }.get(code)

    def _call(self, operation: str, fields: Mapping[str, object]) -> tuple[str, Mapping[str, str]]:
        """The answer's status, and all its fields."""
        path, service = _SERVICES[operation]
        namespace = f"https://pec.Shaparak.ir/NewIPGServices/{service}"
        answer = any_case(
            soap.call(
                self,
                f"/NewIPGServices/{path}.asmx",
                namespace,
                operation,
                {"requestData": {"LoginAccount": self.config["LOGIN_ACCOUNT"], **fields}},
                action=f"{namespace}/{operation}",
                qualified=True,
            )
        )
        code = result_code(answer.get("Status"))
        self.quote(code, answer.get("Message"))
        return code, answer
