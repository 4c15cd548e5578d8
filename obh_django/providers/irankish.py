"""Iran Kish. Its verify may accept another payment's numbers, so an inquiry's outrank a callback's."""

import base64
import hashlib
import re
import secrets
from collections.abc import Mapping
from datetime import timedelta
from typing import Any, NamedTuple

from django.utils.translation import gettext as _

from obh_django.providers import (
    Bank,
    Busy,
    Callback,
    Declined,
    Expired,
    Inquiry,
    Opened,
    Paid,
    Purchase,
    Refunded,
    RefundRequest,
    Returned,
    Setting,
    ShopRefused,
    Unclear,
)
from obh_django.providers.helpers import any_case, result_code, stated_number, tehran_now, text

_REVERSE_WITHIN = timedelta(minutes=20)
_INQUIRE_WITHIN = timedelta(days=7)

#: An inquiry's `findOption`.
_BY_RECEIPT, _BY_TOKEN = 1, 2

_CANCELLED = ("5", "17")
_CALLBACK_WORDS = {
    **dict.fromkeys(_CANCELLED, "The customer cancelled."),
    "31": "The card is not that of the national id's owner.",
    "51": "The card's account has too little money.",
    "54": "The card has expired.",
    "55": "The card's password was wrong.",
    "61": "The amount is over the card's limit.",
}
_NOT_FOUND = ("25", "920", "921")
_BUSY = {"86": "It is not taking requests for now.", "96": "It has an internal error."}
_REMEDIES = {
    **dict.fromkeys(
        ("3", "909", "912", "915", "916", "918"),
        "Check {TERMINAL_ID} and {ACCEPTOR_ID}, and ask Iran Kish whether the terminal is active.",
    ),
    "906": "Set this server's clock right.",
    "907": "Register the domain of {RETURN_URL} with Iran Kish.",
    "914": "Register this server's IP address with Iran Kish.",
    "922": "Check {PASSWORD} and {PUBLIC_KEY}.",
}
_BAD_REQUESTS = {
    **dict.fromkeys(
        ("64", "910", "911", "913", "919"),
        "It refuses the shares. Ask Iran Kish to enable splits, and to register each IBAN.",
    ),
    "400": "A field is malformed.",
    "928": "It does not take this amount.",
    "930": "The national id is not valid.",
}
_WORDS = _BAD_REQUESTS | {
    "2": "The payment has been reversed.",
    "25": "It has no such payment.",
    "94": "The request is a repeat.",
    "905": "The order number has been used.",
    "920": "The token is not valid.",
    "921": "The token is not valid.",
}


class _Answer(NamedTuple):
    #: "0" is success.
    code: str
    words: str
    results: list[Mapping[str, Any]]


class IranKish(Bank):
    code, name, persian_name = "irankish", "Iran Kish", "ایران کیش"
    live_url = "https://ikc.shaparak.ir"
    settings = {
        "TERMINAL_ID": Setting(pattern="[0-9]{8}", hint="8 digits"),
        "ACCEPTOR_ID": Setting(pattern="[0-9]{15}", hint="15 digits"),
        "PASSWORD": Setting(secret=True, pattern="[0-9A-Fa-f]{16}", hint="16 hexadecimal digits"),
        "PUBLIC_KEY": Setting(hint="Iran Kish's RSA public key, as PEM or base64"),
    }
    packages = {"cryptography": "obh-django[crypto]"}
    tls_ciphers = "DEFAULT@SECLEVEL=1"  # Its Diffie-Hellman key is too small for OpenSSL's defaults.
    verify_within = timedelta(minutes=20)
    max_amount = 10**12 - 1  # The envelope has twelve digits for it.
    checks_national_id = True
    max_shares = 10
    payment_numbers = ("order_number", "reference_number", "trace_number")
    assumptions = {
        "The envelope and the fields are as public clients send them.": "open",
        "The callback names its token, and its code is 00 for a payment.": "callback",
        "A verify accepts the reference and trace numbers of the inquiry, or else of the callback.": "verify",
        "A repeated verify says duplicateVerify.": None,
        "An inquiry shows a payment that is verified. Without that, none can be reversed.": "inquiry",
        "An inquiry shows a payment before it is verified, by its token and by its reference number.": None,
        "An inquiry answers 25, 920, 921 or no payment for a token that is not paid.": "cancel",
        "A token can still be paid after an inquiry or a verify has said that it is not.": None,
        "Unverified money goes back after 20 minutes, and a later verify answers 2.": None,
        "A verified payment can be reversed for 20 minutes, and an inquiry then shows it.": None,
        "A cancel is code 5 or 17, and a card's refusal has its usual ISO 8583 code.": None,
        "905 is a used order number, 922 a wrong password or key, and 86 and 96 mean to try again.": None,
        "A payment can have ten shares, and a national id beside them.": None,
        "A payment's page opens only once.": None,
    }

    def check_settings(self) -> None:
        self._public_key()

    def ping(self) -> None:
        if isinstance(opened := self.open(self.sample_purchase(10_000)), Declined):
            raise Unclear(opened.code, opened.message)

    def open(self, purchase: Purchase) -> Opened | Declined:
        now = int(tehran_now().timestamp())
        request = {
            "transactionType": "Purchase",
            "terminalId": self.config["TERMINAL_ID"],
            "acceptorId": self.config["ACCEPTOR_ID"],
            "amount": purchase.amount,
            "revertUri": purchase.callback_url,
            "requestId": str(purchase.order_number),
            "requestTimestamp": now,
        }
        if purchase.mobile:
            request["cmsPreservationId"] = f"98{purchase.mobile[1:]}"
        if purchase.national_id:
            request["additionalParameters"] = [{"key": "nationalId", "value": purchase.national_id}]
        if purchase.shares:
            request["multiplexParameters"] = [
                {"iban": iban, "amount": rials} for iban, rials in purchase.shares.items()
            ]
        fields = {"authenticationEnvelope": self._envelope(purchase), "request": request}
        answer = self._call("tokenization/make", fields)
        if answer.code in _BAD_REQUESTS:
            return Declined(code=answer.code, message=answer.words)
        if answer.code != "0":
            raise self._error(answer, otherwise=Unclear if answer.code == "905" else Busy)
        token = text(answer.results[0].get("token"))
        return Opened(
            token=token,
            url=f"{self.base_url}/iuiv3/IPG/Index/",
            form={"tokenIdentity": token},
            data={"opened_at": now},
        )

    def read_callback(self, purchase: Purchase, fields: Mapping[str, str]) -> Callback:
        given = {name: value.strip() for name, value in fields.items() if value.strip() not in ("", "null")}
        for name, ours in (("token", purchase.token), ("requestid", str(purchase.order_number))):
            if given.get(name, ours) != ours:
                raise KeyError(name)
        if not (code := result_code(given.get("responsecode"))):
            raise KeyError("responseCode")
        receipt = _digits(given.get("retrievalreferencenumber", ""), 12)
        return Callback(
            paid=code == "0",
            cancelled=code in _CANCELLED,
            code=code,
            message=_CALLBACK_WORDS.get(code, ""),
            receipt=receipt,
            reference_number=receipt,
            card=given.get("maskedpan", ""),
            data={"trace": _digits(given.get("systemtraceauditnumber", ""), 6)},
        )

    def inquire(self, purchase: Purchase) -> Inquiry:
        answer = self._ask(findOption=_BY_TOKEN, tokenIdentity=purchase.token)
        if answer.code in _REMEDIES or answer.code in _BUSY:
            raise self._error(answer)
        if not (payment := _payment_in(answer)):
            return Inquiry.UNPAID
        return Inquiry.RETURNED if _is_true(payment.get("isReversed")) else Inquiry.PAID

    def verify(self, purchase: Purchase) -> Paid | Returned | Expired | Declined:
        if not (payment := self._find(purchase)):
            if tehran_now().timestamp() - purchase.data["opened_at"] > _INQUIRE_WITHIN.total_seconds():
                return Expired(message="Iran Kish forgets a payment after 7 days.")
            return self._verify_by_callback(purchase)
        if outcome := _outcome(payment):
            return outcome
        answer = self._call("confirmation/purchase", self._numbers(purchase, payment))
        if answer.code == "0":
            result = answer.results[0]
            return _paid(
                payment, repeated=_is_true(result.get("duplicateVerify")), amount=result.get("amount")
            )
        payment = self._find(purchase)
        if payment and (outcome := _outcome(payment)):
            return outcome
        if payment and answer.code == "2":
            return Returned(code=answer.code)
        raise self._error(answer)

    def why_not_refund(self, refund: RefundRequest) -> str | None:
        if refund.is_whole and refund.created_at - refund.paid_at <= _REVERSE_WITHIN:
            return None
        return _("Iran Kish can only reverse a whole payment, within 20 minutes.")

    def refund(self, refund: RefundRequest) -> Refunded | Declined:
        if not (payment := self._find(refund.purchase)):
            return Declined(message="Its inquiry does not show the payment, so no reversal was sent.")
        if _is_true(payment.get("isReversed")):
            return Refunded()
        answer = self._call("confirmation/reversePurchase", self._numbers(refund.purchase, payment))
        if answer.code in _REMEDIES:
            return Declined(code=answer.code, message=self._remedy(answer.code))
        # Clients disagree on whether a verified payment can be reversed, so only an inquiry is believed.
        if isinstance(outcome := self.look_up_refund(refund), Refunded):
            return outcome
        if answer.code in (*_NOT_FOUND, "400"):
            return Declined(code=answer.code, message="It did not reverse the payment.")
        raise self._error(answer._replace(words="Its inquiry does not show the payment as reversed."))

    def look_up_refund(self, refund: RefundRequest) -> Refunded | Declined:
        if not (payment := self._find(refund.purchase)):
            raise Unclear(message="Its inquiry no longer shows the payment.")
        if _is_true(payment.get("isReversed")):
            return Refunded()
        return Declined(message="Iran Kish has not reversed the payment.")

    def _verify_by_callback(self, purchase: Purchase) -> Paid | Returned | Declined:
        """For an Iran Kish whose inquiry does not show our token's payment. The callback may be forged."""
        claimed = {
            "retrievalReferenceNumber": purchase.receipt,
            "systemTraceAuditNumber": purchase.data.get("trace"),
        }
        if not all(claimed.values()):
            return Declined(message="Iran Kish has no such payment.")
        owner = self._look_up(findOption=_BY_RECEIPT, retrievalReferenceNumber=purchase.receipt)
        if owner and not _is_for(owner, purchase):
            return Declined(message="The callback's receipt is another payment's.")

        answer = self._call("confirmation/purchase", self._numbers(purchase, claimed))
        if answer.code in _NOT_FOUND:
            return Declined(code=answer.code, message=answer.words)
        if answer.code == "2":
            return Returned(code=answer.code)
        if answer.code != "0":
            raise self._error(answer)
        result = answer.results[0]
        # The receipt may be any payment's, and the amount is all that there is to compare.
        if (amount := stated_number(result.get("amount"))) is None:
            raise Unclear(answer.code, "It confirmed the receipt, but stated no amount.")
        return _paid(claimed, repeated=_is_true(result.get("duplicateVerify")), amount=amount)

    def _find(self, purchase: Purchase) -> Mapping[str, Any] | None:
        return self._look_up(findOption=_BY_TOKEN, tokenIdentity=purchase.token)

    def _look_up(self, **query: object) -> Mapping[str, Any] | None:
        """None only if Iran Kish clearly says that there is no such payment."""
        answer = self._ask(**query)
        if answer.code not in ("0", *_NOT_FOUND):
            raise self._error(answer)
        return _payment_in(answer)

    def _ask(self, **query: object) -> _Answer:
        fields = {"terminalId": self.config["TERMINAL_ID"], "passPhrase": self.config["PASSWORD"], **query}
        return self._call("inquiry/single", fields, is_inquiry=True)

    def _numbers(self, purchase: Purchase, payment: Mapping[str, Any]) -> dict[str, str]:
        return {
            "terminalId": self.config["TERMINAL_ID"],
            "tokenIdentity": purchase.token,
            "retrievalReferenceNumber": _reference(payment),
            "systemTraceAuditNumber": _trace(payment),
        }

    def _call(self, path: str, fields: Mapping[str, object], *, is_inquiry: bool = False) -> _Answer:
        response = self.post(f"/api/v3/{path}", json=fields, harmless=is_inquiry)
        body = any_case(response.json())
        if response.status_code == 400 and "errors" in body:
            return _Answer("400", _WORDS["400"], [])
        result = body.get("result")
        results = [any_case(each) for each in (result if isinstance(result, list) and result else [result])]
        code = result_code(body.get("responseCode"))
        if not code or (code == "0" and not _is_true(body.get("status"))):
            raise response.unreadable()
        if code == "0" and not is_inquiry:  # An inquiry's inner code is that of the payment, not of the call.
            code = result_code(results[0].get("responseCode")) or code
        if code != "0":
            self.quote(code, body.get("description"))
        return _Answer(code, _WORDS.get(code, ""), results)

    def _error(self, answer: _Answer, otherwise: type[Busy | Unclear] = Unclear) -> Exception:
        if answer.code in _REMEDIES:
            return ShopRefused(self._remedy(answer.code), answer.code)
        if answer.code in _BUSY:
            return Busy(answer.code, _BUSY[answer.code])
        return otherwise(answer.code, answer.words)

    def _remedy(self, code: str) -> str:
        labels = {name: self.config.label(name) for name in (*self.settings, "RETURN_URL")}
        return _REMEDIES[code].format_map(labels)

    def _envelope(self, purchase: Purchase) -> dict[str, str]:
        from cryptography.hazmat.primitives.asymmetric.padding import PKCS1v15
        from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
        from cryptography.hazmat.primitives.padding import PKCS7

        shares = "".join(
            f"{iban.replace('IR', '2718')}{rials:012}" for iban, rials in purchase.shares.items()
        )
        plain = f"{self.config['TERMINAL_ID']}{self.config['PASSWORD']}{purchase.amount:012}"
        plain += f"01{shares}" if shares else "00"
        key, iv, padder = secrets.token_bytes(16), secrets.token_bytes(16), PKCS7(128).padder()
        padded = padder.update(bytes.fromhex(plain)) + padder.finalize()
        ciphertext = Cipher(algorithms.AES(key), modes.CBC(iv)).encryptor().update(padded)
        data = self._public_key().encrypt(key + hashlib.sha256(ciphertext).digest(), PKCS1v15())
        return {"data": data.hex().upper(), "iv": iv.hex().upper()}

    def _public_key(self) -> Any:
        from cryptography.exceptions import UnsupportedAlgorithm
        from cryptography.hazmat.primitives.asymmetric.rsa import RSAPublicKey
        from cryptography.hazmat.primitives.serialization import load_der_public_key

        body = re.sub(r"-----[A-Z ]+-----|\\[rn]|[^!-~]", "", self.config["PUBLIC_KEY"])
        try:
            key = load_der_public_key(base64.b64decode(body))
        except (ValueError, UnsupportedAlgorithm):
            key = None
        if not isinstance(key, RSAPublicKey):
            raise self.config.error(
                "PUBLIC_KEY", "is malformed. It should be an RSA public key, as PEM or base64."
            )
        return key


def _payment_in(inquiry: _Answer) -> Mapping[str, Any] | None:
    """An inquiry may list failed tries beside the payment, and a reversal outranks the rest."""
    if inquiry.code != "0" or not any(inquiry.results):
        return None
    for flag in ("isReversed", "isVerified"):
        for each in inquiry.results:
            if _is_true(each.get(flag)):
                return each
    codes = [result_code(each.get("responseCode")) for each in inquiry.results]
    if "" in codes:
        raise Unclear(inquiry.code, "Its inquiry does not say whether the payment was made.")
    return inquiry.results[codes.index("0")] if "0" in codes else None


def _is_for(payment: Mapping[str, Any], purchase: Purchase) -> bool:
    return (
        text(payment.get("requestId")) == str(purchase.order_number)
        or text(payment.get("tokenIdentity")) == purchase.token
    )


def _outcome(payment: Mapping[str, Any]) -> Paid | Returned | None:
    """None while the payment waits for its verify."""
    if _is_true(payment.get("isReversed")):
        return Returned(message="Iran Kish has reversed the payment.")
    return _paid(payment, repeated=True) if _is_true(payment.get("isVerified")) else None


def _paid(payment: Mapping[str, Any], *, repeated: bool, amount: Any = None) -> Paid:
    return Paid(
        receipt=_reference(payment),
        repeated=repeated,
        amount=payment.get("amount") if amount is None else amount,
        order_number=payment.get("requestId"),
        reference_number=_reference(payment),
        trace_number=_trace(payment),
    )


def _reference(payment: Mapping[str, Any]) -> str:
    return _with_zeros(payment.get("retrievalReferenceNumber"), 12)


def _trace(payment: Mapping[str, Any]) -> str:
    return _with_zeros(payment.get("systemTraceAuditNumber"), 6)


def _with_zeros(value: object, length: int) -> str:
    """One that came as a JSON number has lost its leading zeros, which a verify needs."""
    return text(value).zfill(length) if isinstance(value, int) else text(value)


def _digits(field: str, length: int) -> str:
    """A callback's number in one spelling, or further zeros would make a used receipt look new."""
    return field.lstrip("0").zfill(length) if re.fullmatch("[0-9]{1,32}", field) else ""


def _is_true(value: object) -> bool:
    return str(value).lower() == "true"
