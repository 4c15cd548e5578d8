"""Behpardakht, Bank Mellat's gateway: SOAP calls. A payment is verified, and then settled."""

import re
from collections.abc import Mapping
from datetime import timedelta
from importlib.util import find_spec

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
from obh_django.providers.helpers import callback_field, result_code, tehran_now

_NAMESPACE = "http://interfaces.core.sw.bps.com/"
#: The guide gives every shop this same key.
_NATIONAL_ID_KEY = bytes.fromhex("2C7D202B960A96AA")
_CANCELLED, _VERIFIED, _SETTLED, _REVERSED = "17", "43", "45", "48"
#: A used order number, or a field that a visitor may have typed.
_ABOUT_THIS_REQUEST = {"32", "41"}
_MEANINGS = {
    "0": "Done.",
    "25": "The amount is not valid.",
    "32": "A field of the request is not in the right form.",
    "34": "It had an error of its own.",
    "35": "The date is not valid. Check this server's clock.",
    "41": "The order number was used before.",
    "42": "It knows no such payment.",
    _VERIFIED: "It was verified before.",
    "44": "The payment is not verified.",
    _SETTLED: "It was verified and settled before.",
    _REVERSED: "The payment was reversed.",
    "415": "The session is over.",
}
_CALLBACK_WORDS = {
    **dict.fromkeys(("11", "15", "111"), "The card is not valid."),
    "12": "The card's account has too little money.",
    "13": "The card's password was wrong.",
    "14": "The card's password was wrong too many times.",
    **dict.fromkeys(("16", "19"), "The payment is over the card's limit."),
    "18": "The card has expired.",
    **dict.fromkeys(("112", "113"), "The card's own bank failed, or did not answer."),
    "114": "The card's owner may not make this payment.",
    "415": "The customer ran out of time.",
}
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
    settings = {
        "TERMINAL_ID": Setting(secret=True, pattern=r"[0-9]{1,18}", hint="the terminal's number, in digits"),
        "USERNAME": Setting(
            secret=True, pattern=r"[!-~]+", hint="the terminal's username, in Latin letters and digits"
        ),
        "PASSWORD": Setting(
            secret=True, pattern=r"[ -~]+", hint="the terminal's password, in Latin letters and digits"
        ),
    }
    verify_within = timedelta(minutes=20)
    checks_national_id = True
    payment_numbers = ("order_number", "reference_number")
    refund_numbers = ("order_number", "reference")
    assumptions = {
        "A payment that is verified but not settled may go back, so it is paid only once it is settled.": None,
        "Code 42 to a verify means that the receipt is not this payment's.": None,
        "Code 23 is about the terminal, and not about one payment.": None,
        "A payment's page opens only once.": None,
        "The page shows a customer's saved cards when the browser's form has MobileNo.": None,
        "The opening call takes a national id in the cipher that the guide gives for the browser's form.": None,
        "obh_check asks for a payment of 0 rials, and Mellat checks the credentials before the amount.": None,
    }

    def ping(self) -> None:
        self.open(self.sample_purchase())

    def open(self, purchase: Purchase) -> Opened | Declined:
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
        form = {}
        if purchase.mobile:
            fields["mobileNo"] = form["MobileNo"] = "98" + purchase.mobile.removeprefix("0")
        if purchase.national_id:
            if find_spec("cryptography") is None:  # Only shops that send a national id have to install it.
                return Declined(
                    message="Mellat needs cryptography for a national id. Install obh-django[crypto]."
                )
            fields["enc"] = _encrypted(purchase.national_id)
        code, ref_id = self._call("bpPayRequest", fields)
        if code == "0":
            url = f"{self.base_url}/startpay.mellat"
            return Opened(code=code, token=ref_id, url=url, form={"RefId": ref_id, **form})
        if remedy := self._remedy(code):
            raise ShopRefused(remedy, code)
        if code == "25":
            return Declined(code=code, message=_MEANINGS[code])
        raise (Unclear if code in _ABOUT_THIS_REQUEST else Busy)(code, _MEANINGS.get(code))

    def read_callback(self, purchase: Purchase, fields: Mapping[str, str]) -> Callback:
        callback_field(fields, "RefId", re.escape(purchase.token))
        callback_field(fields, "SaleOrderId", f"0*{purchase.order_number}")
        code = result_code(callback_field(fields, "ResCode", r"-?[0-9]{1,5}"))
        if code != "0":
            words = _CALLBACK_WORDS.get(code, "")
            return Callback(paid=False, cancelled=code == _CANCELLED, code=code, message=words)
        return Callback(
            paid=True,
            code=code,
            # The bank reads a number, so leading zeros must not make a used receipt look new.
            receipt=callback_field(fields, "SaleReferenceId", r"0*[1-9][0-9]{0,17}").lstrip("0"),
            card=fields.get("cardholderpan", ""),
        )

    def verify(self, purchase: Purchase) -> Paid | Returned | Declined:
        sale = {"orderId": purchase.order_number, **_sale(purchase)}
        verified, _ = self._call("bpVerifyRequest", sale)
        if verified == "42":
            return Declined(code=verified, message=_MEANINGS[verified])
        if remedy := self._remedy(verified):
            raise ShopRefused(remedy, verified)
        # From here on the bank may keep the money, so no refusal of the settle is a "no".
        code = self._call("bpSettleRequest", sale)[0] if verified in {"0", _VERIFIED} else verified
        if code == _REVERSED:
            return Returned(code=code, message=_MEANINGS[code])
        if code not in {"0", _SETTLED}:
            raise Unclear(code, self._remedy(code) or _MEANINGS.get(code))
        return Paid(
            code=verified,
            message=_MEANINGS[verified],
            repeated=verified != "0",
            receipt=purchase.receipt,
            reference_number=purchase.receipt,
        )

    def refund(self, refund: RefundRequest) -> Refunded | Declined:
        fields = {"orderId": refund.order_number, **_sale(refund.purchase), "refundAmount": refund.amount}
        code, tracking = self._call("bpRefundRequest", fields)
        if code == "0":
            return Refunded(code=code, message="The refund is accepted.", reference=tracking)
        if reason := _REFUND_REFUSALS.get(code) or self._remedy(code):
            return Declined(code=code, message=reason)
        raise Unclear(code, _MEANINGS.get(code))

    def _remedy(self, code: str) -> str | None:
        label = self.config.label
        return {
            "21": f"Check {label('TERMINAL_ID')}, and that the terminal is active.",
            "23": f"It reports a security error. Check {label('USERNAME')} and {label('PASSWORD')}, "
            "and ask Behpardakht whether it has blocked the terminal.",
            "24": f"Check {label('USERNAME')} and {label('PASSWORD')}.",
            "62": f"Register the domain of {label('RETURN_URL')} with Behpardakht.",
            "421": f"Register this server's IP address with Behpardakht, or set {label('BANK_PROXY')}.",
        }.get(code)

    def _call(self, operation: str, fields: Mapping[str, object]) -> tuple[str, str]:
        """The answer's code, and what follows its comma. The bank reads `fields` in order."""
        login = {
            "terminalId": self.config["TERMINAL_ID"],
            "userName": self.config["USERNAME"],
            "userPassword": self.config["PASSWORD"],
        }
        answer = soap.call(self, "/services/pgw", _NAMESPACE, operation, {**login, **fields})
        code, _, rest = answer.get("return", "").partition(",")
        return result_code(code), rest.strip()


def _sale(purchase: Purchase) -> dict[str, object]:
    return {"saleOrderId": purchase.order_number, "saleReferenceId": purchase.receipt}


def _encrypted(national_id: str) -> str:
    """The ten digits read as five bytes, padded to one block of DES, which is 3DES with one key."""
    from cryptography.hazmat.decrepit.ciphers.algorithms import TripleDES
    from cryptography.hazmat.primitives.ciphers import Cipher, modes

    encryptor = Cipher(TripleDES(_NATIONAL_ID_KEY * 3), modes.ECB()).encryptor()
    return encryptor.update(bytes.fromhex(f"{national_id}030303")).hex().upper()
