"""Behpardakht, Bank Mellat's gateway: SOAP calls. A payment is verified, and then settled."""

import re
from collections.abc import Mapping
from datetime import timedelta
from xml.etree import ElementTree

import requests

from obh_django.exceptions import OutcomeUnknown, Trouble
from obh_django.providers.base import Bank, callback_field, masked_card, result_code, tehran_now
from obh_django.providers.values import (
    BankPage,
    Callback,
    Declined,
    GoneBack,
    Opened,
    Purchase,
    Refunded,
    RefundOrder,
    Taken,
)
from obh_django.text import field_text

_SOAP = "{http://schemas.xmlsoap.org/soap/envelope/}"
_BANK = "{http://interfaces.core.sw.bps.com/}"
_NOT_XML = re.compile(r"[\x00-\x1f\ud800-\udfff\ufffe\uffff]")
_CANCELLED, _VERIFIED, _SETTLED, _REVERSED = "17", "43", "45", "48"
_REFUND_REFUSALS = {
    "12": "The shop's account holds too little.",
    "19": "It is more than is left of the payment.",
    "21": "Ask Behpardakht to allow refunds on this terminal.",
    "25": "The amount is not valid.",
    "42": "It knows no such settled payment.",
}


class Mellat(Bank):
    code = "mellat"
    name = "Mellat"
    persian_name = "به‌پرداخت ملت"
    live_url = "https://bpm.shaparak.ir/pgwchannel"
    credentials = {
        "MELLAT_TERMINAL_ID": (r"[0-9]{1,18}", "the terminal's number, in digits"),
        "MELLAT_USERNAME": (r"[!-~]+", "the terminal's username, in Latin letters and digits"),
        "MELLAT_PASSWORD": (r"[ -~]+", "the terminal's password, in Latin letters and digits"),
    }
    verify_within = timedelta(minutes=20)
    can_refund = True

    def ping(self, until: float) -> None:
        self._request_payment(self.empty_purchase(), until)

    def open(self, purchase: Purchase, until: float) -> Opened | Declined:
        code, ref_id = self._request_payment(purchase, until)
        if code == "0" and re.fullmatch(r"[!-~]{1,191}", ref_id):
            page = BankPage(url=f"{self.base_url()}/startpay.mellat", fields={"RefId": ref_id})
            return Opened(code=code, token=ref_id, page=page)
        if code == "25":
            return self.declined(code, "The amount is not valid.")
        raise self.unclear(code, Trouble.DECLINED)

    @classmethod
    def read_callback(cls, fields: Mapping[str, str], purchase: Purchase) -> Callback:
        callback_field(fields, "RefId", re.escape(purchase.token))
        callback_field(fields, "SaleOrderId", f"0*{purchase.order_number}")
        code = result_code(callback_field(fields, "ResCode", r"-?[0-9]{1,5}"))
        if code != "0":
            return Callback(paid=False, cancelled=code == _CANCELLED, code=code)
        return Callback(
            paid=True,
            code=code,
            # The bank reads a number, so leading zeros must not make a used receipt look new.
            reference_number=callback_field(fields, "SaleReferenceId", r"0*[1-9][0-9]{0,17}").lstrip("0"),
            masked_card_number=masked_card(fields.get("cardholderpan")),
        )

    def take(self, purchase: Purchase, until: float) -> Taken | GoneBack | Declined:
        sale = {"orderId": purchase.order_number, **_sale(purchase)}
        verified, _ = self._call("bpVerifyRequest", sale, until)
        if verified == "42":
            return self.declined(verified, "It knows no such payment.")
        if remedy := self._remedy(verified):
            raise self.refusal(verified, remedy)
        # From here on the bank may keep the money, so no refusal of the settle is a "no".
        code = self._call("bpSettleRequest", sale, until)[0] if verified in {"0", _VERIFIED} else verified
        if code == _REVERSED:
            return GoneBack(code=code, message="Mellat says that the payment was reversed.")
        if code not in {"0", _SETTLED}:
            raise self.unclear(code)
        return Taken(
            code=verified,
            replayed=verified != "0",
            may_be_anothers=verified != "0",
            receipt=purchase.reference_number.lstrip("0"),
            reference_number=purchase.reference_number,
        )

    def refund(self, refund: RefundOrder, until: float) -> Refunded | Declined:
        fields = {"orderId": refund.order_number, **_sale(refund.purchase), "refundAmount": refund.amount}
        code, tracking = self._call("bpRefundRequest", fields, until)
        if code == "0":
            return Refunded(code=code, reference=field_text(tracking))
        if reason := _REFUND_REFUSALS.get(code) or self._remedy(code):
            return Declined(code=code, message=f"Mellat answered {code}. {reason}")
        raise self.unclear(code)

    def _request_payment(self, purchase: Purchase, until: float) -> tuple[str, str]:
        now = tehran_now()
        fields = {
            "orderId": purchase.order_number,
            "amount": purchase.amount,
            "localDate": f"{now:%Y%m%d}",
            "localTime": f"{now:%H%M%S}",
            # The limit of 1,000 may count bytes.
            "additionalData": purchase.description.encode(errors="ignore")[:1000].decode(errors="ignore"),
            "callBackUrl": purchase.callback_url,
            "payerId": 0,
        }
        if purchase.mobile:
            fields["mobileNo"] = "98" + purchase.mobile.removeprefix("0")
        code, ref_id = self._call("bpPayRequest", fields, until)
        if remedy := self._remedy(code):
            raise self.refusal(code, remedy)
        return code, ref_id

    def _remedy(self, code: str) -> str | None:
        label = self.account.label
        return {
            "21": f"Check {label('MELLAT_TERMINAL_ID')}, and that the terminal is active.",
            "24": f"Check {label('MELLAT_USERNAME')} and {label('MELLAT_PASSWORD')}.",
            "62": f"Register the domain of {label('RETURN_URL')} with Behpardakht.",
            "421": f"Register this server's IP address with Behpardakht, or set {label('BANK_PROXY')}.",
        }.get(code)

    def _call(self, operation: str, fields: Mapping[str, object], until: float) -> tuple[str, str]:
        """The answer's code, and what follows its comma."""
        request = requests.Request(
            "POST",
            f"{self.base_url()}/services/pgw",
            headers={"Content-Type": "text/xml; charset=utf-8", "SOAPAction": '""'},
            data=self._envelope(operation, fields),
        )
        response = self.send(request, until)
        body = _soap_body(response.body)
        if (fault := body.find("{*}Fault")) is not None:
            words = self.clean(fault.findtext("{*}faultstring"), 300)
            raise OutcomeUnknown(f"Mellat answered with a SOAP fault. {words}".strip())
        result = body.findtext(f"{{*}}{operation}Response/{{*}}return")
        if result is None:
            raise self.unreadable(response)
        code, _, rest = result.partition(",")
        return result_code(code.strip()), rest.strip()

    def _envelope(self, operation: str, fields: Mapping[str, object]) -> bytes:
        terminal, username, password = map(self.credential, self.credentials)
        login = {"terminalId": terminal.value, "userName": username.value, "userPassword": password.value}
        envelope = ElementTree.Element(f"{_SOAP}Envelope")
        call = ElementTree.SubElement(ElementTree.SubElement(envelope, f"{_SOAP}Body"), _BANK + operation)
        for name, value in {**login, **fields}.items():  # The bank reads them in order.
            ElementTree.SubElement(call, name).text = _NOT_XML.sub(" ", str(value))
        return ElementTree.tostring(envelope, encoding="unicode").encode()


def _sale(purchase: Purchase) -> dict[str, object]:
    return {"saleOrderId": purchase.order_number, "saleReferenceId": purchase.reference_number}


def _soap_body(document: bytes) -> ElementTree.Element:
    """The Body element, or an empty one if `document` is anything but plain SOAP."""
    text, nothing = document.decode(errors="replace"), ElementTree.Element("Body")
    # Entities need a DTD, and only an encoding with NULs could hide one from this search.
    if "<!DOCTYPE" in text or "\0" in text:
        return nothing
    try:
        return next(ElementTree.fromstring(text).iterfind(f"{_SOAP}Body"), nothing)
    except ElementTree.ParseError:
        return nothing
