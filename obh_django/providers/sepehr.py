"""Sepehr, Bank Saderat's gateway: JSON calls with no secret. Its word for a verify is "advice"."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any
from urllib.parse import urlencode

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
    Response,
    Returned,
    Setting,
    ShopRefused,
    Unclear,
)
from obh_django.providers.helpers import any_case, callback_field, result_code, stated_number, text

#: Sepehr allows 30 minutes from the verify, and starts counting a little before we do.
_REVERSE_WITHIN = timedelta(minutes=25)
#: Servers and proxies may refuse a longer address, and a token may have 3,000 characters.
_MAX_URL_LENGTH = 2000
_CALLBACK_WORDS = {"-1": "The customer cancelled.", "-2": "The customer ran out of time."}
#: The codes of a verify and a reversal. Opening gives the same numbers other meanings.
_WORDS = {
    "-1": "It knows no such receipt at this terminal.",
    "-2": "The money has gone back to the customer.",
    "-3": "It asks to be tried again.",
    "-4": "That is not possible for this payment.",
    "-6": "Reversal is switched off for this terminal. Ask Sepehr to switch it on.",
    "-7": "The receipt is another order's.",
}


class Sepehr(Bank):
    code = "sepehr"
    name = "Sepehr"
    persian_name = "سپهر (بانک صادرات)"
    live_url = "https://sepehr.shaparak.ir"
    settings = {
        "TERMINAL_ID": Setting(secret=True, pattern="[0-9]{8}", hint="the terminal's number, of 8 digits")
    }
    verify_within = timedelta(minutes=30)
    min_amount = 1_000
    payment_numbers = ("order_number", "reference_number", "trace_number", "receipt")
    assumptions = {
        "Sepehr is reached on the usual HTTPS port, under /Rest, and not on the ports of older guides.": "open",
        "Its page opens by GET at /Payment/Pay, or by POST at /Pay for a token that is too long for that.": "callback",
        "The callback's receipt has at most 191 characters.": "callback",
        "AdviceWithInvoicId accepts the order's own receipt, or else is missing and answers HTTP 404.": "verify",
        "AdviceWithInvoicId refuses another order's receipt, even one that is verified already.": None,
        "A verify that comes too late answers -2, and a payment that is verified never does.": None,
        "A verify's -4 decides nothing.": None,
        "A payment's page opens only once.": None,
    }

    def ping(self) -> None:
        self.open(self.sample_purchase(10_000))

    def open(self, purchase: Purchase) -> Opened:
        terminal, label = self.config["TERMINAL_ID"], self.config.label
        response = self._post(
            "GetToken",
            TerminalID=terminal,
            Amount=purchase.amount,
            InvoiceID=str(purchase.order_number),
            callbackURL=purchase.callback_url,
            **({"CellNumber": purchase.mobile} if purchase.mobile else {}),
        )
        answer = _read(response)
        code, token = result_code(answer["Status"]), text(answer.get("AccessToken"))
        self.quote(code, answer.get("Message"))
        if code == "0":
            url = f"{self.base_url}/Payment/Pay?{urlencode({'token': token, 'terminalid': terminal})}"
            if len(url) <= _MAX_URL_LENGTH:
                return Opened(code=code, token=token, url=url)
            form = {"token": token, "TerminalID": terminal}
            return Opened(code=code, token=token, url=f"{self.base_url}/Pay", form=form)
        if code in ("-2", "-5"):
            raise ShopRefused(self._remedy(), code)
        if code == "-4":
            raise ShopRefused(f"Register the domain of {label('RETURN_URL')} with Sepehr.", code)
        raise Busy(code, "It did not open the payment.")

    def read_callback(self, purchase: Purchase, fields: Mapping[str, str]) -> Callback:
        code = result_code(callback_field(fields, "respcode", "-?[0-9]{1,9}"))
        if code != "0":  # No other field can be relied on then.
            words = _CALLBACK_WORDS.get(code, "The payment failed.")
            return Callback(paid=False, cancelled=code == "-1", code=code, message=words)
        for name, ours in {"invoiceid": purchase.order_number, "amount": purchase.amount}.items():
            if stated_number(fields[name]) != ours:
                raise KeyError(name)
        return Callback(
            paid=True,
            code=code,
            receipt=callback_field(fields, "digitalreceipt", ".+"),
            reference_number=fields.get("rrn", ""),
            card=fields.get("cardnumber", ""),
            data={"trace": text(fields.get("tracenumber"))[:64]},
        )

    def verify(self, purchase: Purchase) -> Paid | Returned | Declined:
        response, checks_order = self._advise(purchase)
        code, amount = self._result(response)
        if code in ("Ok", "Duplicate"):
            if amount is None and not checks_order:
                raise Unclear(code, "It confirmed the receipt, but stated no amount.")
            return Paid(
                code=code,
                message="It was verified before." if code == "Duplicate" else "It is verified.",
                receipt=purchase.receipt,
                repeated=code == "Duplicate",
                amount=amount,
                order_number=purchase.order_number if checks_order else None,
                trace_number=purchase.data.get("trace", ""),
            )
        if code == "-2":
            return Returned(code=code, message=_WORDS[code])
        if code in ("-1", "-7"):
            return Declined(code=code, message=_WORDS[code])
        if code == "-5":
            raise ShopRefused(self._remedy(), code)
        if code == "-3":
            raise Busy(code, _WORDS[code])
        raise Unclear(code, _WORDS.get(code))

    def why_not_refund(self, refund: RefundRequest) -> str | None:
        if refund.is_whole and refund.created_at - refund.paid_at < _REVERSE_WITHIN:
            return None
        return gettext("Sepehr can only reverse a whole payment, within 25 minutes.")

    def refund(self, refund: RefundRequest) -> Refunded | Declined:
        code, _amount = self._result(self._by_receipt("Rollback", refund.purchase))
        if code in ("Ok", "Duplicate", "-2"):
            return Refunded(code=code, message="The payment is reversed.")
        if code == "-5":
            return Declined(code=code, message=self._remedy())
        if code in ("-1", "-4", "-6"):
            return Declined(code=code, message=_WORDS[code])
        raise Unclear(code, _WORDS.get(code))

    def look_up_refund(self, refund: RefundRequest) -> Refunded:
        """A second verify takes nothing, and can show a reversal. No answer proves that there was none."""
        response, _checks_order = self._advise(refund.purchase)
        code, _amount = self._result(response)
        if code != "-2":
            raise Unclear(code, "It does not say that the payment was reversed.")
        return Refunded(code=code, message="The payment is reversed.")

    def _remedy(self) -> str:
        label = self.config.label
        return (
            f"Check {label('TERMINAL_ID')}. "
            f"Register this server's IP address with Sepehr, or set {label('BANK_PROXY')}."
        )

    def _advise(self, purchase: Purchase) -> tuple[Response, bool]:
        """Also return whether this call would have refused another order's receipt."""
        response = self._by_receipt("AdviceWithInvoicId", purchase, InvoiceID=str(purchase.order_number))
        # Plain Advice accepts any receipt of the terminal, so neither a refusal nor trouble may lead to it.
        if response.status_code == 404 and "returnid" not in response.text.lower():
            return self._by_receipt("Advice", purchase), False
        return response, True

    def _result(self, response: Response) -> tuple[str, int | None]:
        """Return "Ok" or "Duplicate" with the amount, or else the refusal's code. `ReturnId` holds either."""
        answer = _read(response)
        status, value = text(answer["Status"]).capitalize(), answer.get("ReturnId")
        if status in ("Ok", "Duplicate"):
            return status, stated_number(value)
        code = result_code(value) if status == "Nok" else ""
        self.quote(code, answer.get("Message"))
        return code, None

    def _by_receipt(self, name: str, purchase: Purchase, **fields: str) -> Response:
        return self._post(name, digitalreceipt=purchase.receipt, Tid=self.config["TERMINAL_ID"], **fields)

    def _post(self, name: str, **fields: object) -> Response:
        return self.post(f"/Rest/V1/PeymentApi/{name}", json=fields)


def _read(response: Response) -> Mapping[str, Any]:
    answer = any_case(response.json())
    if "Status" not in answer:
        raise response.unreadable()
    return answer
