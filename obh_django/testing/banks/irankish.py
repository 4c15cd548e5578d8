"""Iran Kish: an encrypted envelope, a verify that ignores its token, and an inquiry."""

import hashlib
import re
import secrets
from collections.abc import Callable
from functools import cache, partial
from typing import Any, Literal

from obh_django.testing.banks.base import MINUTE, Refused, StandInBank, host_of, number, random_digits, text
from obh_django.testing.banks.payment import Payment, Return
from obh_django.testing.banks.quirks import Mode
from obh_django.testing.web import NOT_FOUND, Operation, Request, Response, json_response

# A key pair for tests alone. It is fixed, so that every process has the same one and none has to generate it.
_PUBLIC_KEY = (
    "MIGfMA0GCSqGSIb3DQEBAQUAA4GNADCBiQKBgQCavPJBgQOwHBNj1O+g/BrycUyvZP83PCI9EmiVARVwOK8ZzWRAvM3XJqdfqmmCaljuGumi"
    "PCrvFhM1GX4fTQgU0POhb0Y9K6aI+CSUN5YjMV8QPlv4cK9frEBukr+8jI/SB2w37CibkiHL3r3ZNhMAQlmljP8cjdNLdIycM+GB2wIDAQAB"
)
_PRIMES = (
    "ca553af57e9229446fe9d460b15323efb6b5e2487f74b15f79a55fb61ffb527c"
    "fbd4664720f8ce274794774559046484d3946d4a41ca14d4980b9ae0efeba5d7",
    "c3c7f0834bc3b321b6697abf24b60e202e7f02638cda82eeaa71912f7eea440c"
    "8f3e5aa521882e4f63c9042c30d25418c2cd6f679439a795cc57848d62f5fb9d",
)
_INQUIRY_LASTS = 7 * 24 * 60 * MINUTE
_CLOCK_TOLERANCE = 10 * MINUTE
#: The quirks of an Iran Kish whose inquiry does not show a payment that waits for its verify.
_FROM_THE_CALLBACK = {"can_be_asked": False, "usual_calls": ("open", "inquire", "inquire", "verify")}


class IranKish(StandInBank):
    code = "irankish"
    display_names = ("Iran Kish", "درگاه ایران کیش")
    refusals = {"revoked_key": 922, "inactive": 918, "provider_error": 96, "order_conflict": 905}
    verify_within = 20 * MINUTE
    usual_calls = ("open", "inquire", "verify")
    can_be_asked = True
    refunds = "whole"
    refund_within = 20 * MINUTE
    checks_owner = True
    splits = True
    not_secret = ("IRANKISH_TERMINAL_ID", "IRANKISH_ACCEPTOR_ID", "IRANKISH_PUBLIC_KEY")
    #: Whether an inquiry's result is a list of one payment, and not the payment itself.
    inquiry_lists = False
    #: Clients disagree on whether a verified payment can be reversed. False accepts the call, and does nothing.
    reverses_verified = True
    #: Which payments an inquiry shows. No real answer to one is known.
    inquiry_shows: Literal["paid", "verified", "none"] = "paid"
    modes = {
        "late_inquiry": Mode(settings={}, quirks={"inquiry_shows": "verified", **_FROM_THE_CALLBACK}),
        "empty_inquiry": Mode(
            settings={}, quirks={"inquiry_shows": "none", "refunds": "none", **_FROM_THE_CALLBACK}
        ),
    }

    def credentials(self, merchant: str) -> dict[str, str]:
        return {
            "IRANKISH_TERMINAL_ID": self.derive_digits(merchant, "terminal", 7).zfill(8),
            "IRANKISH_ACCEPTOR_ID": self.derive_digits(merchant, "acceptor", 15),
            "IRANKISH_PASSWORD": self.derive(merchant, "password")[:8].hex().upper(),
            "IRANKISH_PUBLIC_KEY": _PUBLIC_KEY,
        }

    def route(self, request: Request) -> Operation | Response:
        fields = request.json
        token = text(fields.get("tokenIdentity"))
        work: Callable[[], object]
        match request.method, *request.path:
            case "POST", "api", "v3", "tokenization", "make":
                token = secrets.token_hex(18).upper()
                kind, work = "open", partial(self._make, token, fields)
            case "POST", "api", "v3", "confirmation", "purchase":
                kind, work = "verify", partial(self._confirm, fields)
            case "POST", "api", "v3", "confirmation", "reversePurchase":
                kind, work = "refund", partial(self._reverse, fields)
            case "POST", "api", "v3", "inquiry", "single":
                kind, work = "inquire", partial(self._inquire, fields)
            case "POST", "iuiv3", "IPG", "Index":
                token = request.form.get("tokenIdentity", "")
                return self.visit(request, token, {"tokenIdentity": token})
            case _:
                return NOT_FOUND
        return self.operation(kind, token, lambda: _answer(0, work()), _refuse)

    def charge(self, payment: Payment) -> None:
        super().charge(payment)
        payment.details["trace"] = random_digits(4).zfill(6)

    def trace_number(self, payment: Payment) -> str:
        return text(payment.details["trace"])

    def callback(self, payment: Payment, *, lapsed: bool) -> Return:
        failure = "31" if payment.wrong_owner else "5" if lapsed else "17"
        fields = {
            "token": payment.token,
            "responseCode": "00" if payment.receipt else failure,
            "requestId": payment.order_number,
            "amount": str(payment.amount),
            "retrievalReferenceNumber": payment.receipt or "null",
            "systemTraceAuditNumber": payment.details.get("trace", "null"),
            "maskedPan": payment.card or "null",
        }
        return Return("POST", payment.callback_url, fields)

    def _make(self, token: str, fields: dict[str, Any]) -> dict[str, Any]:
        envelope, order = fields.get("authenticationEnvelope"), fields.get("request")
        if not isinstance(envelope, dict) or not isinstance(order, dict):
            raise Refused(400, "request")
        for name, is_valid in {
            "transactionType": order.get("transactionType") == "Purchase",
            "terminalId": text(order.get("terminalId")),
            "acceptorId": text(order.get("acceptorId")),
            "amount": isinstance(order.get("amount"), int),
            "requestId": re.fullmatch("[A-Za-z0-9]{1,20}", text(order.get("requestId"))),
        }.items():
            if not is_valid:
                raise Refused(400, name)
        merchant, amount = self._merchant(order), number(order["amount"])
        theirs, shares = self.merchants[merchant], _shares(order.get("multiplexParameters"))
        national_id = _national_id(order.get("additionalParameters"))
        sealed = f"{order['terminalId']}{theirs['IRANKISH_PASSWORD']}{amount:012}{'01' if shares else '00'}"
        sealed += "".join(f"2718{iban[2:]}{rials:012}" for iban, rials in shares.items())
        for code, is_valid in {
            916: order["acceptorId"] == theirs["IRANKISH_ACCEPTOR_ID"],
            928: amount >= 1000,
            922: _envelope_holds(envelope, sealed),
            906: abs(number(order.get("requestTimestamp")) - self.clock()) <= _CLOCK_TOLERANCE,
            907: host_of(order.get("revertUri")),
            64: not shares or sum(shares.values()) == amount,
            905: not self.by_order(merchant, order["requestId"]),
        }.items():
            if not is_valid:
                raise Refused(code)
        self.open(
            token=token,
            merchant=merchant,
            order_number=order["requestId"],
            amount=amount,
            callback_url=order["revertUri"],
            national_id=national_id,
            shares=shares,
        )
        return {"token": token}

    def _confirm(self, fields: dict[str, Any]) -> dict[str, Any]:
        payment = self._by_numbers(fields)
        if _is_reversed(payment):
            raise Refused(2)
        repeat = {"duplicateVerify": True} if payment.state == "kept" else {}
        self.keep(payment)
        return _receipt(payment) | {"amount": f"{payment.amount:012}"} | repeat

    def _reverse(self, fields: dict[str, Any]) -> dict[str, Any]:
        payment = self._by_numbers(fields)
        if _is_reversed(payment):
            raise Refused(2)
        if self.clock() > (payment.paid_at or 0) + self.refund_within:
            raise Refused(25)
        if payment.state == "paid":
            payment.state = "returned"
        elif self.reverses_verified:
            self.refund(payment, payment.amount)
        return _receipt(payment)

    def _inquire(self, fields: dict[str, Any]) -> object:
        merchant = self._merchant(fields)
        if fields.get("passPhrase") != self.merchants[merchant]["IRANKISH_PASSWORD"]:
            raise Refused(922)
        match fields.get("findOption"):
            case 1:
                payment = self.by_receipt(merchant, text(fields.get("retrievalReferenceNumber")))
            case 2:
                payment = self.by_token(text(fields.get("tokenIdentity")))
            case 3:
                payment = self.by_order(merchant, text(fields.get("requestId")))
            case _:
                raise Refused(400, "findOption")
        if not payment or payment.merchant != merchant or payment.paid_at is None:
            raise Refused(25)
        is_shown = {"paid": True, "verified": payment.state == "kept", "none": False}[self.inquiry_shows]
        if not is_shown or self.clock() > payment.paid_at + _INQUIRY_LASTS:
            raise Refused(25)
        found = _receipt(payment) | {
            "requestId": payment.order_number,
            "isVerified": payment.state == "kept",
            "isReversed": _is_reversed(payment),
        }
        return [found] if self.inquiry_lists else found

    def _merchant(self, fields: dict[str, Any]) -> str:
        if not (merchant := self.merchant_with(IRANKISH_TERMINAL_ID=fields.get("terminalId"))):
            raise Refused(915)
        return merchant

    def _by_numbers(self, fields: dict[str, Any]) -> Payment:
        """Nothing says that the numbers must be the token's own, so any of the terminal's tokens will do."""
        merchant = self._merchant(fields)
        named = self.by_token(text(fields.get("tokenIdentity")))
        if not named or named.merchant != merchant:
            raise Refused(921)
        payment = self.by_receipt(merchant, text(fields.get("retrievalReferenceNumber")))
        if not payment or payment.details["trace"] != fields.get("systemTraceAuditNumber"):
            raise Refused(25)
        return payment


def _is_reversed(payment: Payment) -> bool:
    return payment.state == "returned" or payment.refunded > 0


def _receipt(payment: Payment) -> dict[str, Any]:
    return {
        "responseCode": "00",
        "amount": payment.amount,
        "retrievalReferenceNumber": payment.receipt,
        "systemTraceAuditNumber": payment.details["trace"],
    }


def _shares(rows: object) -> dict[str, int]:
    shares = {}
    for row in rows if isinstance(rows, list) else ():
        match row:
            case {"iban": str(iban), "amount": int(rials)} if re.fullmatch("IR[0-9]{24}", iban) and rials > 0:
                shares[iban] = rials
            case _:
                raise Refused(911)
    return shares


def _national_id(parameters: object) -> str:
    for parameter in parameters if isinstance(parameters, list) else ():
        match parameter:
            case {"key": "nationalId", "value": value}:
                if not re.fullmatch("[0-9]{10}", text(value)):
                    raise Refused(930)
                return text(value)
    return ""


def _envelope_holds(envelope: dict[str, Any], expected_hex: str) -> bool:
    """The envelope has only a digest of the ciphertext, so the bank encrypts what it expects, and compares."""
    # Only a shop that uses Iran Kish has this package.
    from cryptography.hazmat.primitives.asymmetric.padding import PKCS1v15
    from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

    try:
        opened = _private_key().decrypt(bytes.fromhex(text(envelope.get("data"))), PKCS1v15())
        cipher = Cipher(algorithms.AES128(opened[:16]), modes.CBC(bytes.fromhex(text(envelope.get("iv")))))
        plain = bytes.fromhex(expected_hex)
    except ValueError:
        return False
    missing = 16 - len(plain) % 16
    ciphertext = cipher.encryptor().update(plain + bytes([missing]) * missing)
    return bool(opened[16:] == hashlib.sha256(ciphertext).digest())


@cache
def _private_key() -> Any:
    from cryptography.hazmat.primitives.asymmetric import rsa

    p, q = (int(prime, 16) for prime in _PRIMES)
    public = rsa.RSAPublicNumbers(65537, p * q)
    d = pow(public.e, -1, (p - 1) * (q - 1))
    return rsa.RSAPrivateNumbers(p, q, d, d % (p - 1), d % (q - 1), pow(q, -1, p), public).private_key()


def _answer(code: int, result: object = None) -> Response:
    description = "درخواست پذیرفته نشد" if code else "عملیات موفق"
    return json_response(
        200, {"responseCode": f"{code:02}", "status": not code, "description": description, "result": result}
    )


def _refuse(refused: Refused) -> Response:
    if refused.code == 400:
        return json_response(400, {"status": 400, "errors": {refused.about: ["The field is not valid."]}})
    return _answer(refused.code)
