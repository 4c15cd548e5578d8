"""Sadad (Bank Melli): signed JSON calls, answered in strings."""

import base64
import re
import secrets
from typing import Any

from obh_django.testing import (
    NOT_FOUND,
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

_DESCRIPTIONS = {
    0: "عملیات موفق",
    -1: "پارامترها نادرست است یا چنین تراکنشی وجود ندارد",
    100: "درخواست تکراری است",
    101: "مهلت تأیید گذشته است",
    1011: "شمارهٔ سفارش تکراری است",
    1025: "امضا نادرست است",
}


class Sadad(StandInBank):
    code = "sadad"
    display_names = ("Sadad", "درگاه سداد")
    refusals = {"revoked_key": 1025, "inactive": 23, "provider_error": 1002, "order_conflict": 1011}
    receipt_length = 12
    verify_within = 15 * MINUTE
    early_verify_spoils = True
    checks_owner = True
    splits = True
    not_secret = ("SADAD_MERCHANT_ID", "SADAD_TERMINAL_ID")

    #: Published answers have their code as a string. Some clients read only a number.
    numeric_codes = False

    def credentials(self, merchant: str) -> dict[str, str]:
        return {
            "SADAD_MERCHANT_ID": self.derive_digits(merchant, "id", 9).zfill(15),
            "SADAD_TERMINAL_ID": self.derive_digits(merchant, "terminal", 7).zfill(8),
            "SADAD_TERMINAL_KEY": base64.b64encode(self.derive(merchant, "key")[:24]).decode(),
        }

    def route(self, request: Request) -> Operation | Response:
        fields = request.json
        match request.method, *request.path:
            case "POST", "api", *_ if request.headers.get("User-Agent", "").startswith("python-urllib3"):
                return Response(500, b"<html><h1>Runtime Error</h1></html>")
            case "POST", "api", "v0", "Request", "PaymentRequest":
                token = secrets.token_hex(24).upper()
                return self.operation("open", token, lambda: self._request(token, fields), self._refuse)
            case "POST", "api", "v0", "Advice", "Verify":
                token = text(fields.get("Token"))
                return self.operation("verify", token, lambda: self._verify(token, fields), self._refuse)
            case _, "Purchase":
                return self.visit(request, request.query.get("Token") or request.query.get("token", ""))
        return NOT_FOUND

    def trace_number(self, payment: Payment) -> str:
        return payment.receipt[-5:].zfill(6)

    def callback(self, payment: Payment, *, lapsed: bool) -> Return:
        outcome = {"ResCode": "0", "PrimaryAccNo": payment.card} if payment.receipt else {"ResCode": "-1"}
        fields = {"OrderId": payment.order_number, "token": payment.token}
        return Return("POST", payment.callback_url, fields | outcome)

    def _request(self, token: str, fields: dict[str, Any]) -> Response:
        terminal = fields.get("TerminalId")
        order, amount = number(fields.get("OrderId")), number(fields.get("Amount"))
        merchant = self.merchant_with(SADAD_MERCHANT_ID=fields.get("MerchantId"), SADAD_TERMINAL_ID=terminal)
        if not merchant:
            raise Refused(3)
        owner = text(fields.get("NationalCode")) if fields.get("PanAuthenticationType") == 1 else None
        shares = _shares(fields.get("MultiplexingData"))
        for code, is_valid in {
            1101: amount,
            1026: order,
            1025: fields.get("SignData") == self._sign(merchant, f"{terminal};{order};{amount}"),
            1018: text(fields.get("LocalDateTime")),
            1023: host_of(fields.get("ReturnUrl")),
            1072: re.fullmatch("[A-Za-z0-9]*", str(fields.get("AdditionalData") or ""))
            and (owner is None or re.fullmatch("[0-9]{10}", owner)),
            1104: shares is None or sum(shares.values()) == amount,
            1011: not self.by_order(merchant, str(order)),
        }.items():
            if not is_valid:
                raise Refused(code)
        self.open(
            token=token,
            merchant=merchant,
            order_number=str(order),
            amount=amount,
            callback_url=fields["ReturnUrl"],
            national_id=owner or "",
            shares=shares or {},
        )
        return self._answer(0, Token=token)

    def _verify(self, token: str, fields: dict[str, Any]) -> Response:
        payment = self.by_token(token)
        if not payment:
            raise Refused(-1)
        if fields.get("SignData") != self._sign(payment.merchant, token):
            raise Refused(1025)
        if payment.is_open:  # Nobody knows whether this spoils the token, so assume the worst.
            payment.state = "cancelled"
        if payment.state != "paid":
            return self._answer({"kept": 100, "returned": 101}.get(payment.state, -1))
        self.keep(payment)
        return self._answer(
            0,
            Amount=str(payment.amount),
            OrderId=payment.order_number,
            RetrivalRefNo=payment.receipt,
            SystemTraceNo=self.trace_number(payment),
        )

    def _sign(self, merchant: str, message: str) -> str:
        # Only a shop that uses Sadad has this package.
        from cryptography.hazmat.decrepit.ciphers.algorithms import TripleDES
        from cryptography.hazmat.primitives.ciphers import Cipher, modes

        key = base64.b64decode(self.merchants[merchant]["SADAD_TERMINAL_KEY"])
        data = message.encode()
        padding = 8 - len(data) % 8
        encryptor = Cipher(TripleDES(key), modes.ECB()).encryptor()
        return base64.b64encode(encryptor.update(data + bytes([padding]) * padding)).decode()

    def _refuse(self, refused: Refused) -> Response:
        return self._answer(refused.code)

    def _answer(self, code: int, **fields: str) -> Response:
        description = _DESCRIPTIONS.get(code, "درخواست پذیرفته نشد")
        res_code = code if self.numeric_codes else str(code)
        return json_response(200, {"ResCode": res_code, "Description": description, **fields})


def _shares(multiplexing: Any) -> dict[str, int] | None:
    """None for a payment that is not split. Rows that cannot be read are left out, and so do not add up."""
    match multiplexing:
        case None:
            return None
        case {"Type": "Amount", "MultiplexingRows": [*rows]}:
            return {
                row["IbanNumber"]: number(row.get("Value"))
                for row in rows
                if isinstance(row, dict) and re.fullmatch("IR[0-9]{24}", text(row.get("IbanNumber")))
            }
    return {}
