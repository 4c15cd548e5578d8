"""Saman (SEP): JSON calls with no secret. Only the callback's receipt names a payment, and it is tied to no order."""

import re
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from django.utils.translation import gettext

from obh_django.providers import (
    Bank,
    Busy,
    Callback,
    Declined,
    Expired,
    Opened,
    Paid,
    Purchase,
    Refunded,
    RefundRequest,
    Response,
    Returned,
    Setting,
    ShopRefused,
    Unclear,
)
from obh_django.providers.helpers import any_case, callback_field, result_code, stated_number

#: Saman allows 50 minutes from the payment, which is a little before we verify it.
_REVERSE_WITHIN = timedelta(minutes=45)
#: A page on Saman's or Shaparak's domain. No URL parser is used, since a browser ends the host at a backslash.
_OWN_PAGE = re.compile(r"(?ai)(https://(?:[a-z0-9-]+\.)*(?:sep|shaparak)\.ir(?::443)?)((?:[/?][!-~]*)?)")
_CALLBACK_WORDS = {
    "1": "The customer cancelled.",
    "3": "The payment failed.",
    "4": "The customer ran out of time.",
}
_OPENING_REFUSALS = {
    "5": "A field of the request is invalid.",
    "21": "The shares were refused. Check that the terminal may split, and that each IBAN is registered.",
}
_REVERSAL_REFUSALS = {
    "-2": "It knows no such receipt.",
    "-6": "It is too late to reverse the payment.",
    "-112": "The payment cannot be reversed.",
}


class Saman(Bank):
    code = "saman"
    name = "Saman"
    persian_name = "سامان"
    live_url = "https://sep.shaparak.ir"
    settings = {
        "TERMINAL_ID": Setting(secret=True, pattern="[0-9]{1,18}", hint="the terminal's number, in digits")
    }
    verify_within = timedelta(minutes=30)
    max_shares = 9
    # A short Diffie-Hellman key would end the handshake. Browsers reach this host without those ciphers too.
    tls_ciphers = "DEFAULT:!DH"
    payment_numbers = ("order_number", "reference_number", "trace_number", "receipt")
    assumptions = {
        "Saman can be reached without Diffie-Hellman ciphers.": "open",
        "A page that Saman names in X-IPG-Url is on sep.ir or shaparak.ir.": "callback",
        "The callback's Token, ResNum and Amount, where it has them, are those that the app sent.": "callback",
        "A space in a receipt is a plus sign that was not escaped.": None,
        "A repeated verify states the amount.": "repeat",
        "A verify may answer -6 after 30 minutes even if an earlier one succeeded.": None,
        "The codes -102 and -103 mean try again, and -112 means that nothing was reversed.": None,
        "Shares must add up to the amount, and each IBAN must be registered with Saman.": None,
        "A payment's page opens only once.": None,
    }

    def ping(self) -> None:
        if isinstance(answer := self.open(self.sample_purchase(10_000)), Declined):
            raise Unclear(answer.code, answer.message)

    def open(self, purchase: Purchase) -> Opened | Declined:
        fields: dict[str, Any] = {
            "action": "token",
            "TerminalId": self.config["TERMINAL_ID"],
            "Amount": purchase.amount,
            "ResNum": str(purchase.order_number),
            "RedirectUrl": purchase.callback_url,
        }
        if purchase.mobile:
            fields["CellNumber"] = purchase.mobile
        if purchase.shares:
            fields["SettlementIbanInfo"] = [
                {"IBAN": iban, "Amount": rials, "PurchaseId": "0" * 30}
                for iban, rials in purchase.shares.items()
            ]
        response = self.post("/OnlinePG/OnlinePG", json=fields)
        status, answer = _read(response, "status")
        if status == "1":
            token = answer.get("token", "")
            return Opened(code=status, token=token, url=self._page(response), form={"Token": token})
        code = result_code(answer.get("errorCode"))
        self.quote(code, answer.get("errorDesc"))
        if remedy := self._remedy(code):
            raise ShopRefused(remedy, code)
        if code in _OPENING_REFUSALS:
            return Declined(code=code, message=_OPENING_REFUSALS[code])
        raise Busy(code)

    def read_callback(self, purchase: Purchase, fields: Mapping[str, str]) -> Callback:
        # Guide 4.1's callback has only Token and RefNum, so no other field can be required.
        if "refnum" not in fields and "status" not in fields:
            raise KeyError("RefNum")
        for name, ours in {"Token": purchase.token, "ResNum": str(purchase.order_number)}.items():
            if fields.get(name.lower()):
                callback_field(fields, name, re.escape(ours))
        status, receipt = result_code(fields.get("status")), fields.get("refnum", "")
        if not receipt.strip() or status not in ("", "2"):
            words = _CALLBACK_WORDS.get(status, "")
            return Callback(paid=False, cancelled=status == "1", code=status, message=words)
        if stated_number(fields.get("amount")) not in (None, purchase.amount):
            raise KeyError("Amount")
        return Callback(
            paid=True,
            code=status,
            receipt=receipt.replace(" ", "+"),  # In a query string, an unescaped plus sign reads as a space.
            reference_number=fields.get("rrn", ""),
            card=fields.get("securepan", ""),
        )

    def verify(self, purchase: Purchase) -> Paid | Returned | Expired | Declined:
        code, answer = self._by_receipt("VerifyTransaction", purchase)
        if code in ("0", "2"):
            detail = any_case(answer.get("TransactionDetail"))
            # The receipt may be any payment's, and the amount is all that there is to compare.
            if (amount := stated_number(detail.get("OrginalAmount"))) is None:
                raise Unclear(code, "It confirmed the receipt, but stated no amount.")
            return Paid(
                code=code,
                message="It was verified before." if code == "2" else "It is verified.",
                receipt=purchase.receipt,
                repeated=code == "2",
                amount=amount,
                reference_number=detail.get("RRN", ""),
                trace_number=detail.get("StraceNo", ""),
                card=detail.get("MaskedPan", ""),
            )
        if code == "5":
            return Returned(code=code, message="The payment was reversed.")
        if code == "-6":
            return Expired(code=code, message="Over 30 minutes have passed since the payment.")
        if code == "-2":
            return Declined(code=code, message="It knows no such receipt.")
        if remedy := self._remedy(code):
            raise ShopRefused(remedy, code)
        if code in ("-102", "-103"):
            raise Busy(code, "It asks to be tried again.")
        raise Unclear(code)

    def why_not_refund(self, refund: RefundRequest) -> str | None:
        if refund.is_whole and refund.created_at - refund.paid_at < _REVERSE_WITHIN:
            return None
        return gettext("Saman can only reverse a whole payment, within 45 minutes.")

    def refund(self, refund: RefundRequest) -> Refunded | Declined:
        code, _answer = self._by_receipt("ReverseTransaction", refund.purchase)
        if code in ("0", "2", "5"):
            return Refunded(code=code, message="The payment is reversed.")
        if reason := self._remedy(code) or _REVERSAL_REFUSALS.get(code):
            return Declined(code=code, message=reason)
        raise Unclear(code)

    def look_up_refund(self, refund: RefundRequest) -> Refunded:
        """A second verify takes nothing, and can show a reversal. No answer proves that there was none."""
        code, _answer = self._by_receipt("VerifyTransaction", refund.purchase)
        if code != "5":
            raise Unclear(code, "It does not say that the payment was reversed.")
        return Refunded(code=code, message="The payment is reversed.")

    def _page(self, opening: Response) -> str:
        """A terminal on Saman's Neo-PG is told where to post its token."""
        if named := _OWN_PAGE.fullmatch(opening.headers.get("X-IPG-Url", "").strip()):
            return self.host(named[1]) + named[2]
        return f"{self.base_url}/OnlinePG/OnlinePG"

    def _remedy(self, code: str) -> str:
        if code in ("8", "-106"):
            return f"Register this server's IP address with Saman, or set {self.config.label('BANK_PROXY')}."
        if code in ("12", "-104", "-105"):
            return f"Check {self.config.label('TERMINAL_ID')}, and that the terminal is active."
        return ""

    def _by_receipt(self, name: str, purchase: Purchase) -> tuple[str, Mapping[str, Any]]:
        fields = {"RefNum": purchase.receipt, "TerminalNumber": int(self.config["TERMINAL_ID"])}
        code, answer = _read(self.post(f"/verifyTxnRandomSessionkey/ipg/{name}", json=fields), "ResultCode")
        self.quote(code, answer.get("ResultDescription"))
        return code, answer


def _read(response: Response, result: str) -> tuple[str, Mapping[str, Any]]:
    answer = any_case(response.json())
    if result not in answer:
        raise response.unreadable()
    return result_code(answer[result]), answer
