"""Sadad, Bank Melli's gateway: JSON calls, signed with the terminal key. It has no inquiry and no refund."""

import re
from base64 import b64decode, b64encode
from collections.abc import Mapping
from datetime import timedelta
from importlib.util import find_spec
from typing import Any
from urllib.parse import urlencode

from django.core.exceptions import ImproperlyConfigured

from obh_django.exceptions import Trouble
from obh_django.providers import http
from obh_django.providers.base import (
    Bank,
    callback_field,
    json_post,
    masked_card,
    result_code,
    stated_number,
    tehran_now,
)
from obh_django.providers.values import BankPage, Callback, Declined, GoneBack, Opened, Purchase, Taken
from obh_django.text import field_text

_ABOUT_THE_AMOUNT = {"61", "1017", "1101"}
_ABOUT_THE_TERMINAL = {"3", "23", "58", "1004", "1019", "1020", "1027", "1028", "1033", "1037", "1053"}


class Sadad(Bank):
    code = "sadad"
    name = "Sadad"
    persian_name = "سداد (بانک ملی)"
    live_url = "https://sadad.shaparak.ir"
    credentials = {
        "SADAD_MERCHANT_ID": (r"[0-9A-Za-z]{1,32}", "the merchant id, with its leading zeros"),
        "SADAD_TERMINAL_ID": (r"[0-9A-Za-z]{1,32}", "the terminal id, with its leading zeros"),
        "SADAD_TERMINAL_KEY": (
            r"[0-9A-Za-z+/]{32}|[0-9A-Za-z+/]{22}==",
            "the terminal key in base64, of 32 or 24 characters",
        ),
    }
    verify_within = timedelta(minutes=15)

    def validate(self) -> None:
        super().validate()
        if find_spec("cryptography") is None:
            raise ImproperlyConfigured("Sadad signs its calls with cryptography. Install obh-django[sadad].")

    def ping(self, until: float) -> None:
        self._request_payment(self.empty_purchase(), until)

    def open(self, purchase: Purchase, until: float) -> Opened | Declined:
        code, answer = self._request_payment(purchase, until)
        token = field_text(answer.get("Token"), 192)
        if code == "0" and re.fullmatch(r"[!-~]{1,191}", token):
            page = BankPage(url=f"{self.base_url()}/Purchase?{urlencode({'Token': token})}")
            return Opened(code=code, token=token, page=page)
        if code in _ABOUT_THE_AMOUNT:
            return self.declined(code, answer.get("Description"))
        raise self.unclear(code, Trouble.DECLINED)

    @classmethod
    def read_callback(cls, fields: Mapping[str, str], purchase: Purchase) -> Callback:
        callback_field(fields, "OrderId", f"0*{purchase.order_number}")
        code = result_code(callback_field(fields, "ResCode", r"-?[0-9]{1,5}"))
        if code == "0" or fields.get("token"):
            callback_field(fields, "Token", re.escape(purchase.token))
        return Callback(
            paid=code == "0", code=code, masked_card_number=masked_card(fields.get("primaryaccno"))
        )

    def take(self, purchase: Purchase, until: float) -> Taken | GoneBack | Declined:
        code, answer = self._call(
            "Advice/Verify", until, Token=purchase.token, SignData=self._sign(purchase.token)
        )
        if code in {"0", "100"}:
            order_number = stated_number(answer.get("OrderId"))
            return Taken(
                code=code,
                replayed=code == "100",
                receipt=purchase.token,
                amount=stated_number(answer.get("Amount")),
                order_number=None if order_number is None else str(order_number),
                reference_number=field_text(answer.get("RetrivalRefNo")),
                trace_number=field_text(answer.get("SystemTraceNo")),
            )
        if code == "101":
            return GoneBack(code=code, message="Sadad says that it is too late to verify.")
        if code == "-1":
            return self.declined(code, answer.get("Description"))
        raise self.unclear(code)

    def _request_payment(self, purchase: Purchase, until: float) -> tuple[str, dict[str, Any]]:
        terminal = self.credential("SADAD_TERMINAL_ID")
        code, answer = self._call(
            "Request/PaymentRequest",
            until,
            MerchantId=self.credential("SADAD_MERCHANT_ID"),
            TerminalId=terminal,
            Amount=purchase.amount,
            OrderId=purchase.order_number,
            LocalDateTime=f"{tehran_now():%m/%d/%Y %H:%M:%S}",
            ReturnUrl=purchase.callback_url,
            SignData=self._sign(f"{terminal.value};{purchase.order_number};{purchase.amount}"),
        )
        if remedy := self._remedy(code):
            raise self.refusal(code, remedy)
        return code, answer

    def _remedy(self, code: str) -> str | None:
        label = self.account.label
        if code in {"1003", "1029"}:
            return f"Register this server's IP address with Sadad, or set {label('BANK_PROXY')}."
        if code in {"1023", "1030"}:
            return f"Register the domain of {label('RETURN_URL')} with Sadad."
        if code in {"1012", "1018", "1024", "1025"}:
            return f"Check {label('SADAD_TERMINAL_KEY')}, and this server's clock."
        if code in _ABOUT_THE_TERMINAL:
            return f"Check {label('SADAD_MERCHANT_ID')} and {label('SADAD_TERMINAL_ID')}, and that both are active."
        return None

    def _call(self, path: str, until: float, **fields: object) -> tuple[str, dict[str, Any]]:
        response = self.send(json_post(f"{self.base_url()}/api/v0/{path}", fields), until)
        # Sadad itself sends empty answers, perhaps to a verify that a visitor provoked. They are no outage.
        if response.status == 200 and not response.body.strip():
            raise self.unclear("")
        answer = http.json_object(response.body)
        if "ResCode" not in answer:
            raise self.unreadable(response)
        return result_code(answer["ResCode"]), answer

    def _sign(self, text: str) -> str:
        from cryptography.hazmat.decrepit.ciphers.algorithms import TripleDES
        from cryptography.hazmat.primitives.ciphers import Cipher, modes
        from cryptography.hazmat.primitives.padding import PKCS7

        key = b64decode(self.credential("SADAD_TERMINAL_KEY").value)
        # A key of 16 bytes stands for one whose third part repeats its first.
        encryptor = Cipher(TripleDES((key * 2)[:24]), modes.ECB()).encryptor()
        padder = PKCS7(64).padder()
        padded = padder.update(text.encode()) + padder.finalize()
        return b64encode(encryptor.update(padded) + encryptor.finalize()).decode()
