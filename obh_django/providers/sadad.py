"""Sadad, Bank Melli's gateway: JSON calls, signed with the terminal key. It has no inquiry and no refund."""

import re
from base64 import b64decode, b64encode
from collections.abc import Mapping
from datetime import timedelta
from typing import Any
from urllib.parse import urlencode

from obh_django.providers import (
    Bank,
    Busy,
    Callback,
    Declined,
    Opened,
    Paid,
    Purchase,
    Returned,
    Setting,
    ShopRefused,
    Unclear,
)
from obh_django.providers.helpers import any_case, callback_field, result_code, tehran_now, text

_NEVER_OPENS = {"61", "1017", "1101", "1104"}
_USED_ORDER_NUMBER = "1011"
_ABOUT_THE_TERMINAL = {"3", "23", "58", "1004", "1019", "1020", "1027", "1028", "1033", "1037", "1053"}
_MEANINGS = {
    "0": "Done.",
    "100": "It was verified before.",
    "101": "It is too late to verify, and the money goes back to the customer.",
    "-1": "It knows no such payment.",
    **dict.fromkeys(("61", "1017", "1101"), "This terminal does not take that amount."),
    **dict.fromkeys(
        ("1002", "1005", "1006", "1015", "1056", "1058", "1064", "1065", "1066", "1068"),
        "It had an error of its own.",
    ),
    _USED_ORDER_NUMBER: "The order number was used before.",
    "1104": "The shares do not suit this terminal. Register each IBAN with Sadad. "
    "A terminal for split payments needs shares on every payment.",
}


class Sadad(Bank):
    code = "sadad"
    name = "Sadad"
    persian_name = "سداد (بانک ملی)"
    live_url = "https://sadad.shaparak.ir"
    settings = {
        "MERCHANT_ID": Setting(
            secret=True, pattern=r"[0-9A-Za-z]{1,32}", hint="the merchant id, with its leading zeros"
        ),
        "TERMINAL_ID": Setting(
            secret=True, pattern=r"[0-9A-Za-z]{1,32}", hint="the terminal id, with its leading zeros"
        ),
        "TERMINAL_KEY": Setting(
            secret=True,
            pattern=r"[0-9A-Za-z+/]{32}|[0-9A-Za-z+/]{22}==",
            hint="the terminal key in base64, of 32 or 24 characters",
        ),
    }
    packages = {"cryptography": "obh-django[crypto]"}
    verify_within = timedelta(minutes=15)
    checks_national_id = True
    max_shares = 10
    payment_numbers = ("order_number", "reference_number", "trace_number")
    assumptions = {
        "Sadad reads the time as month/day/year hour:minute:second, in Tehran.": "open",
        "Sadad accepts an empty User-Agent.": "open",
        "A verify may spoil a payment that is still being made, so none is sent without a callback.": None,
        "A verify may get the codes that refuse a terminal. Any other unlisted answer decides nothing.": None,
        "A payment's page opens only once.": None,
        "A payment can have ten shares, and a national id beside them.": None,
        "obh_check asks for a payment of 0 rials, and Sadad checks the credentials before the amount.": None,
    }

    def ping(self) -> None:
        self.open(self.sample_purchase())

    def open(self, purchase: Purchase) -> Opened | Declined:
        terminal = self.config["TERMINAL_ID"]
        fields = {
            "MerchantId": self.config["MERCHANT_ID"],
            "TerminalId": terminal,
            "Amount": purchase.amount,
            "OrderId": purchase.order_number,
            "LocalDateTime": f"{tehran_now():%m/%d/%Y %H:%M:%S}",
            "ReturnUrl": purchase.callback_url,
            "SignData": self._sign(f"{terminal};{purchase.order_number};{purchase.amount}"),
        }
        if purchase.national_id:
            fields |= {"PanAuthenticationType": 1, "NationalCode": purchase.national_id}
        if purchase.shares:
            rows = [{"IbanNumber": iban, "Value": rials} for iban, rials in purchase.shares.items()]
            fields["MultiplexingData"] = {"Type": "Amount", "MultiplexingRows": rows}
        code, words, answer = self._call("Request/PaymentRequest", fields)
        if code == "0":
            token = text(answer.get("Token"))
            return Opened(
                code=code, token=token, url=f"{self.base_url}/Purchase?{urlencode({'Token': token})}"
            )
        if code in _NEVER_OPENS:
            return Declined(code=code, message=words)
        raise (Unclear if code == _USED_ORDER_NUMBER else Busy)(code, words)

    def read_callback(self, purchase: Purchase, fields: Mapping[str, str]) -> Callback:
        callback_field(fields, "OrderId", f"0*{purchase.order_number}")
        code = result_code(callback_field(fields, "ResCode", r"-?[0-9]{1,5}"))
        if code == "0" or fields.get("token"):
            callback_field(fields, "Token", re.escape(purchase.token))
        return Callback(paid=code == "0", code=code, card=fields.get("primaryaccno", ""))

    def verify(self, purchase: Purchase) -> Paid | Returned | Declined:
        fields = {"Token": purchase.token, "SignData": self._sign(purchase.token)}
        code, words, answer = self._call("Advice/Verify", fields)
        if code in {"0", "100"}:
            # A repeat may leave out the receipt, or fill it with zeros.
            answer = any_case({name: each for name, each in answer.items() if each not in (0, "0")})
            return Paid(
                code=code,
                message=_MEANINGS[code],
                repeated=code == "100",
                receipt=purchase.token,
                amount=answer.get("Amount"),
                order_number=answer.get("OrderId"),
                reference_number=answer.get("RetrivalRefNo", ""),
                trace_number=answer.get("SystemTraceNo", ""),
            )
        if code == "101":  # A repeated success answers 100, so no earlier verify has taken the money.
            return Returned(code=code, message=words)
        if code == "-1":
            return Declined(code=code, message=words)
        raise Unclear(code, words)

    def _call(self, path: str, fields: Mapping[str, object]) -> tuple[str, str, Mapping[str, Any]]:
        """The answer's code, its meaning, and its fields."""
        # Sadad has answered a library's usual User-Agent with a 500.
        response = self.post(
            f"/api/v0/{path}", json=fields, headers={"Accept": "application/json", "User-Agent": ""}
        )
        # Sadad itself sends empty answers, perhaps to a verify that a visitor provoked. They are no outage.
        if response.status_code == 200 and not response.text.strip():
            return "", "Its answer was empty.", {}
        answer = any_case(response.json())
        if "ResCode" not in answer:
            raise response.unreadable()
        code = result_code(answer["ResCode"])
        self.quote(code, answer.get("Description"))
        if remedy := self._remedy(code):
            raise ShopRefused(remedy, code)
        return code, _MEANINGS.get(code, ""), answer

    def _remedy(self, code: str) -> str | None:
        label = self.config.label
        if code in {"1003", "1029"}:
            return f"Register this server's IP address with Sadad, or set {label('BANK_PROXY')}."
        if code in {"1023", "1030"}:
            return f"Register the domain of {label('RETURN_URL')} with Sadad."
        if code == "1025":
            return f"The signature is wrong. Check {label('TERMINAL_KEY')}."
        if code in {"1012", "1018", "1024"}:
            return f"Check {label('TERMINAL_KEY')}, and this server's clock."
        if code in _ABOUT_THE_TERMINAL:
            return f"Check {label('MERCHANT_ID')} and {label('TERMINAL_ID')}, and that both are active."
        return None

    def _sign(self, message: str) -> str:
        from cryptography.hazmat.decrepit.ciphers.algorithms import TripleDES
        from cryptography.hazmat.primitives.ciphers import Cipher, modes
        from cryptography.hazmat.primitives.padding import PKCS7

        key = b64decode(self.config["TERMINAL_KEY"])
        # A key of 16 bytes stands for one whose third part repeats its first.
        encryptor = Cipher(TripleDES((key * 2)[:24]), modes.ECB()).encryptor()
        padder = PKCS7(64).padder()
        padded = padder.update(message.encode()) + padder.finalize()
        return b64encode(encryptor.update(padded) + encryptor.finalize()).decode()
