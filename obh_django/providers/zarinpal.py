"""Zarinpal: JSON calls for payments, and a GraphQL service for refunds that are partial or late."""

import re
from collections.abc import Mapping
from datetime import timedelta
from typing import Any, NamedTuple

from django.utils.translation import gettext

from obh_django.providers import (
    Bank,
    Busy,
    Callback,
    Declined,
    Inquiry,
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

_ABOUT_THE_TERMINAL = {"-10", "-11", "-13", "-14", "-15", "-16", "-17", "-18", "-19"}
_TRY_AGAIN = {"-12", "-52"}
_NEVER_OPENS = {"-9", "-41", "-30", "-31", "-32", "-34", "-35", "-36", "-37", "-38"}
_NOT_THIS_PAYMENT = {"-9", "-50", "-54", "-55"}
_ANOTHER_MERCHANTS = "-53"
_NOT_REVERSED = {"-12", "-60", "-62", "-63", _ANOTHER_MERCHANTS, *_NOT_THIS_PAYMENT}
_MEANINGS = {
    "100": "Done.",
    "101": "It was verified before.",
    "-9": "A field of the request is not valid.",
    "-12": "There were too many calls in a short time.",
    **dict.fromkeys(("-30", "-31"), "Ask Zarinpal to allow split payments on this terminal."),
    **dict.fromkeys(("-32", "-34"), "The shares are more than it can pay out of this amount."),
    "-35": "There are too many shares.",
    "-36": "A share is under 10,000 rials.",
    **dict.fromkeys(("-37", "-38"), "Register each share's IBAN in Zarinpal's panel."),
    "-41": "The amount is too large.",
    "-50": "The amount is not the one that was paid.",
    "-51": "The payment has not been made.",
    "-52": "It had an error of its own.",
    **dict.fromkeys(("-54", "-55"), "It knows no such payment."),
    "-60": "The customer's bank cannot reverse this payment.",
    "-62": "A reversal needs this server's IP address in Zarinpal's panel.",
    "-63": "The 30 minutes for a reversal have passed.",
}
_INQUIRIES = {
    "IN_BANK": Inquiry.UNPAID,
    "PAID": Inquiry.PAID,
    "VERIFIED": Inquiry.PAID,
    "FAILED": Inquiry.FAILED,
    "REVERSED": Inquiry.RETURNED,
}
_MAX_ORDER_ID = 40

#: Zarinpal allows 30 minutes, and starts counting a little before we do.
_REVERSE_WITHIN = timedelta(minutes=25)
_MIN_REFUND = 20_000
_REFUND_SETTINGS = ("ACCESS_TOKEN", "TERMINAL_ID")
_FIND_SESSION = """query Session($terminal_id: ID!, $reference_id: String) {
  Session(terminal_id: $terminal_id, reference_id: $reference_id) {
    id amount timeline { refund_amount refund_status } }
}"""
_ADD_REFUND = """mutation AddRefund($session_id: ID!, $amount: BigInteger!, $description: String,
    $method: InstantPayoutActionTypeEnum, $reason: RefundReasonEnum) {
  resource: AddRefund(session_id: $session_id, amount: $amount, description: $description,
    method: $method, reason: $reason) { id timeline { refund_amount refund_status } }
}"""


class _Reply(NamedTuple):
    code: str
    data: Mapping[str, Any]
    words: str = ""


class _Session(NamedTuple):
    """A payment as the refund service shows it, with its latest refund if it has one."""

    id: str
    refund_status: str
    refund_amount: int | None


class Zarinpal(Bank):
    code = "zarinpal"
    name = "Zarinpal"
    persian_name = "زرین‌پال"
    live_url = "https://payment.zarinpal.com"
    test_url = "https://sandbox.zarinpal.com"
    settings = {
        "MERCHANT_ID": Setting(
            secret=True,
            pattern=r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}",
            hint="the merchant id of 36 characters, with its dashes",
        ),
        "ACCESS_TOKEN": Setting(
            secret=True,
            required=False,
            pattern=r"(?!Bearer)[!-~]+",
            hint="the access token from the panel, without 'Bearer'",
        ),
        "TERMINAL_ID": Setting(
            secret=True, required=False, pattern=r"[0-9]{1,18}", hint="the terminal's number, in digits"
        ),
        "GRAPHQL_URL": Setting(),
    }
    verify_within = timedelta(minutes=15)
    min_amount = 10_000
    max_amount = 2_000_000_000
    max_shares = 10
    min_share = 10_000
    # It is never sent the order number.
    payment_numbers = ("reference_number", "token")
    assumptions = {
        "Unverified money goes back after no less than 15 minutes, and a verify then answers -51.": None,
        "A page that is still open answers -51 too, so only an inquiry shows that money has gone back.": None,
        "A payment's page opens only once.": None,
        "The largest payment is 2,000,000,000 rials, though the list of errors says half that.": None,
        "A payment can have ten shares, and they can add up to its whole amount.": None,
        "A payment can have one refund through the refund service, within two months.": None,
        "An error from the refund service may follow a payout, so only a look-up can fail that refund.": None,
        "The refund service shows a refund within five minutes, as PENDING, SUCCESS or FAILED.": None,
        "obh_check asks about a payment that does not exist, and Zarinpal checks the merchant id first.": None,
    }

    def check_settings(self) -> None:
        for name, other in (_REFUND_SETTINGS, _REFUND_SETTINGS[::-1]):
            if self.config[other] and not self.config[name]:
                raise self.config.error(
                    name, f"is not set. Zarinpal needs it with {self.config.label(other)}."
                )

    def ping(self) -> None:
        self._call("inquiry", authority=("A" if self.is_live else "S") + "0" * 35)

    def open(self, purchase: Purchase) -> Opened | Declined:
        # Without auto_verify the panel decides, and Zarinpal may keep money that we never verified.
        metadata: dict[str, object] = {"auto_verify": False}
        if len(purchase.order_id) <= _MAX_ORDER_ID:
            metadata["order_id"] = purchase.order_id
        if purchase.mobile:
            metadata["mobile"] = purchase.mobile
        wages = [
            {"iban": iban, "amount": rials, "description": f"Payment {purchase.order_number}"}
            for iban, rials in purchase.shares.items()
        ]
        code, data, words = self._call(
            "request",
            amount=purchase.amount,
            currency="IRR",
            description=purchase.description[:500] or purchase.order_id,
            callback_url=purchase.callback_url,
            metadata=metadata,
            **({"wages": wages} if wages else {}),
        )
        authority = text(data.get("authority"))
        if code == "100" and re.fullmatch(r"[0-9A-Za-z-]{1,191}", authority):
            return Opened(code=code, token=authority, url=f"{self.base_url}/pg/StartPay/{authority}")
        if code in _NEVER_OPENS:
            return Declined(code=code, message=words)
        # A complaint without a code is about this request, and a visitor might provoke it.
        raise (Busy if code else Unclear)(code, words)

    def read_callback(self, purchase: Purchase, fields: Mapping[str, str]) -> Callback:
        callback_field(fields, "Authority", re.escape(purchase.token))
        status = callback_field(fields, "Status", "(?ai)OK|NOK").upper()
        return Callback(paid=status == "OK", code=status)

    def verify(self, purchase: Purchase) -> Paid | Returned | Declined:
        code, data, words = self._call("verify", amount=purchase.amount, authority=purchase.token)
        if code in {"100", "101"}:
            return Paid(
                code=code,
                message=words,
                repeated=code == "101",
                receipt=purchase.token,
                reference_number=data.get("ref_id", ""),
                card=data.get("card_pan", ""),
                fee=0 if data.get("fee_type") == "Payer" else data.get("fee"),
            )
        if code == _ANOTHER_MERCHANTS:
            raise ShopRefused(words, code)
        if code in _NOT_THIS_PAYMENT:
            return Declined(code=code, message=words)
        if code == "-51":  # A page that is still open gets it too.
            found = self.inquire(purchase)
            if found in (Inquiry.FAILED, Inquiry.RETURNED):
                return Returned(code=code, message="The payment failed or was reversed.")
            if found is Inquiry.UNPAID:
                return Declined(code=code, message=words)
            raise Unclear(code, "It did not verify a payment that it lists as paid.")
        raise (Busy if code in _TRY_AGAIN else Unclear)(code, words)

    def inquire(self, purchase: Purchase) -> Inquiry:
        return _INQUIRIES[self._status(purchase)]

    def why_not_refund(self, refund: RefundRequest) -> str | None:
        if _is_reversal(refund):
            return None
        if missing := [name for name in _REFUND_SETTINGS if not self.config[name]]:
            return gettext("Zarinpal needs %(settings)s for a refund that is partial or late.") % {
                "settings": ", ".join(map(self.config.label, missing))
            }
        if refund.sent_before:
            return gettext("Zarinpal allows only one refund for each payment.")
        if refund.amount < _MIN_REFUND:
            return gettext("Zarinpal refunds no less than 20,000 rials.")
        if not self.is_live and not self.config["GRAPHQL_URL"]:
            return gettext("Zarinpal's simulator has no refund service.")
        if not refund.purchase.reference_number:  # An empty filter would match other payments.
            return gettext("Zarinpal gave this payment no reference number to refund it by.")
        return None

    def refund(self, refund: RefundRequest) -> Refunded | Declined:
        # One way never gives way to the other: a look-up could then not tell which was used.
        return self._reverse(refund) if _is_reversal(refund) else self._add_refund(refund)

    def can_look_up(self, refund: RefundRequest) -> bool:
        return self.why_not_refund(refund) is None

    def look_up_refund(self, refund: RefundRequest) -> Refunded | Declined:
        return self._look_up_reversal(refund) if _is_reversal(refund) else self._look_up_transfer(refund)

    # The payment calls.

    def _reverse(self, refund: RefundRequest) -> Refunded | Declined:
        try:
            code, _, words = self._call("reverse", authority=refund.purchase.token)
        except ShopRefused as refusal:
            return Declined(code=text(refusal.code), message=text(refusal.message))
        if code == "100":
            return Refunded(code=code, message="The payment is reversed.")
        if code == "-61":  # Already reversed, or never paid.
            return self._look_up_reversal(refund)
        if code in _NOT_REVERSED:
            return Declined(code=code, message=words)
        raise Unclear(code, words)

    def _look_up_reversal(self, refund: RefundRequest) -> Refunded | Declined:
        status = self._status(refund.purchase)
        if status == "REVERSED":
            return Refunded(code=status, message="The payment is reversed.")
        if status == "FAILED":
            raise Unclear(status, "That does not say where the money of a verified payment is.")
        return Declined(code=status, message="The payment is not reversed.")

    def _status(self, purchase: Purchase) -> str:
        code, data, words = self._call("inquiry", authority=purchase.token)
        if (status := text(data.get("status"))) not in _INQUIRIES:
            raise Unclear(code, words)
        return status

    def _call(self, name: str, **fields: object) -> _Reply:
        response = self.post(
            f"/pg/v4/payment/{name}.json",
            json={**fields, "merchant_id": self.config["MERCHANT_ID"]},
            headers={"Accept": "application/json"},
            harmless=name == "inquiry",
        )
        code, data, words = _read_reply(response)
        self.quote(code, words)
        merchant_id = self.config.label("MERCHANT_ID")
        if code in _ABOUT_THE_TERMINAL:
            raise ShopRefused(
                f"Check {merchant_id}, and in Zarinpal's panel that the terminal is active and has "
                f"this shop's domain and this server's IP address.",
                code,
            )
        if code == _ANOTHER_MERCHANTS:
            remedy = f"Another merchant id opened this payment. If {merchant_id} has changed, put it back."
            return _Reply(code, data, remedy)
        return _Reply(code, data, _MEANINGS.get(code, ""))

    # The refund service.

    def _add_refund(self, refund: RefundRequest) -> Refunded | Declined:
        session = self._find_session(refund.purchase)
        if session.refund_status not in {"", "FAILED"}:  # A look-up would take that refund for this one.
            return Declined(message="Zarinpal already holds a refund of this payment, and allows only one.")
        response = self._graphql(
            _ADD_REFUND,
            session_id=session.id,
            amount=refund.amount,
            description=f"Refund {refund.order_number}",
            method="PAYA",
            reason="CUSTOMER_REQUEST",
        )
        answer = any_case(response.json())
        if (session := _read_session(any_case(answer.get("data")).get("resource"))).id:
            return _refund_of(session)
        if not (error := _first_error(answer)):
            raise response.unreadable()
        words = text(error.get("message"))
        # In GraphQL only an answer without `data` proves that nothing ran. Any other error may follow a payout.
        if response.status_code < 500 and ("data" not in answer or "validation" in error):
            return Declined(message=f"Zarinpal refused the refund. {words}")
        raise Unclear(message=f"It did not confirm the refund. {words}")

    def _look_up_transfer(self, refund: RefundRequest) -> Refunded | Declined:
        session = self._find_session(refund.purchase)
        if session.refund_status and session.refund_amount == refund.amount:
            return _refund_of(session)
        if session.refund_status in {"", "FAILED"} and not refund.reference:
            return Declined(message="Zarinpal has no record of this refund.")
        raise Unclear(session.refund_status, "It shows no refund of this amount.")

    def _find_session(self, purchase: Purchase) -> _Session:
        response = self._graphql(
            _FIND_SESSION, terminal_id=self.config["TERMINAL_ID"], reference_id=purchase.reference_number
        )
        answer = any_case(response.json())
        match any_case(answer.get("data")).get("Session"):
            case [{"id": str() | int(), "amount": amount} as found] if not answer.get("errors"):
                if stated_number(amount) == purchase.amount:
                    return _read_session(found)
        settings = " and ".join(map(self.config.label, _REFUND_SETTINGS))
        words = text(_first_error(answer).get("message"))
        raise Unclear(
            f"HTTP {response.status_code}", f"It did not find the payment. Check {settings}. {words}"
        )

    def _graphql(self, query: str, **variables: object) -> Response:
        return self.post(
            f"{self.config['GRAPHQL_URL'] or 'https://next.zarinpal.com/api/v4/graphql'}/",
            json={"query": query, "variables": variables},
            headers={"Accept": "application/json", "Authorization": f"Bearer {self.config['ACCESS_TOKEN']}"},
            harmless=query.startswith("query"),
        )


def _is_reversal(refund: RefundRequest) -> bool:
    return refund.is_whole and refund.created_at - refund.paid_at < _REVERSE_WITHIN


def _read_session(value: object) -> _Session:
    session = any_case(value)
    timeline = any_case(session.get("timeline"))
    status, amount = text(timeline.get("refund_status")), stated_number(timeline.get("refund_amount"))
    return _Session(text(session.get("id")), status.upper(), amount)


def _refund_of(session: _Session) -> Refunded | Declined:
    status = session.refund_status
    if status == "FAILED":
        return Declined(code=status, message="The refund failed.")
    if status == "SUCCESS":
        return Refunded(code=status, message="The refund is made.", reference=session.id)
    return Refunded(code=status, message="The refund is queued.", reference=session.id, is_final=False)


def _first_error(answer: Mapping[str, Any]) -> Mapping[str, Any]:
    errors = answer.get("errors")
    return any_case(errors[0] if isinstance(errors, list) and errors else errors)


def _read_reply(response: Response) -> _Reply:
    """The body decides, since ordinary refusals come with 401 and 422."""
    answer = any_case(response.json())
    data, error = any_case(answer.get("data")), _first_error(answer)
    if (code := result_code(data.get("code"))) or "status" in data:
        return _Reply(code, data)
    if (code := result_code(error.get("code"))).startswith("-"):
        return _Reply(code, {}, _validations(error) or text(error.get("message")))
    for name, complaints in error.items():  # A field's complaints, of which the last may be the code.
        if isinstance(complaints, list) and complaints:
            code = result_code(complaints[-1])
            return _Reply(code if code.startswith("-") else "", {}, f"{name}: {text(complaints[0])}")
    raise response.unreadable()


def _validations(error: Mapping[str, Any]) -> str:
    """What is wrong with each field, which the error's own message does not say."""
    validations = error.get("validations")
    return " ".join(
        f"{name}: {text(complaint)}"
        for each in (validations if isinstance(validations, list) else [validations])
        for name, complaint in any_case(each).items()
    )
