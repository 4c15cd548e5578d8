"""Zarinpal: JSON calls for payments, and a GraphQL service for refunds that are partial or late."""

import re
from collections.abc import Mapping
from datetime import timedelta
from typing import Any, NamedTuple

from django.utils.translation import gettext

from obh_django.exceptions import OutcomeUnknown, ServiceRefused, Trouble
from obh_django.providers import http
from obh_django.providers.base import Bank, callback_field, json_post, masked_card, result_code, stated_number
from obh_django.providers.values import (
    BankPage,
    Callback,
    Declined,
    GoneBack,
    Opened,
    Purchase,
    Refunded,
    RefundOrder,
    Standing,
    Taken,
)
from obh_django.text import field_text

_ABOUT_THE_TERMINAL = {"-10", "-11", "-13", "-14", "-15", "-16", "-17", "-18", "-19"}
_NOT_THIS_PAYMENT = {"-9", "-50", "-53", "-54", "-55"}
_NOT_REVERSED = {"-12", "-60", "-62", "-63", *_NOT_THIS_PAYMENT}
_STANDINGS = {
    "IN_BANK": Standing.UNPAID,
    "PAID": Standing.PAID,
    "VERIFIED": Standing.PAID,
    "FAILED": Standing.ENDED,
    "REVERSED": Standing.ENDED,
}
#: Zarinpal allows 30 minutes, and starts counting a little before we do.
_REVERSE_WITHIN = timedelta(minutes=25)
_MIN_REFUND = 20_000
_FIND_SESSION = """query Session($terminal_id: ID!, $reference_id: String) {
  Session(terminal_id: $terminal_id, reference_id: $reference_id) { id amount }
}"""
_ADD_REFUND = """mutation AddRefund($session_id: ID!, $amount: BigInteger!, $description: String,
    $method: InstantPayoutActionTypeEnum, $reason: RefundReasonEnum) {
  resource: AddRefund(session_id: $session_id, amount: $amount, description: $description,
    method: $method, reason: $reason) { id }
}"""


class _Reply(NamedTuple):
    code: str
    data: dict[str, Any]
    words: str = ""


class Zarinpal(Bank):
    code = "zarinpal"
    name = "Zarinpal"
    persian_name = "زرین‌پال"
    live_url = "https://payment.zarinpal.com"
    test_url = "https://sandbox.zarinpal.com"
    credentials = {
        "ZARINPAL_MERCHANT_ID": (
            r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}",
            "the merchant id of 36 characters, with its dashes",
        ),
    }
    optional_credentials = {
        "ZARINPAL_ACCESS_TOKEN": (r"(?!Bearer)[!-~]+", "the access token from the panel, without 'Bearer'"),
        "ZARINPAL_TERMINAL_ID": (r"[0-9]{1,18}", "the terminal's number, in digits"),
    }
    other_urls = ("ZARINPAL_GRAPHQL_URL",)
    min_amount = 10_000
    max_amount = 1_000_000_000
    verify_within = timedelta(minutes=15)
    can_inquire = True
    can_refund = True

    def validate(self) -> None:
        super().validate()
        self.account.server_url("ZARINPAL_GRAPHQL_URL")

    def ping(self, until: float) -> None:
        self._call("inquiry", until, authority=("S" if self.account.simulator() else "A") + "0" * 35)

    def open(self, purchase: Purchase, until: float) -> Opened | Declined:
        # Without auto_verify the panel decides, and Zarinpal may keep money that we never verified.
        metadata = {"order_id": purchase.order_id, "auto_verify": False}
        reply = self._call(
            "request",
            until,
            amount=purchase.amount,
            currency="IRR",
            description=purchase.description[:500] or purchase.order_id,
            callback_url=purchase.callback_url,
            metadata=metadata | ({"mobile": purchase.mobile} if purchase.mobile else {}),
        )
        authority = field_text(reply.data.get("authority"), 192)
        if reply.code == "100" and re.fullmatch(r"[0-9A-Za-z-]{1,191}", authority):
            page = BankPage(url=f"{self.base_url()}/pg/StartPay/{authority}")
            return Opened(code=reply.code, token=authority, page=page)
        if reply.code in {"-9", "-41"}:
            return self.declined(reply.code, reply.words)
        raise self.unclear(reply.code, Trouble.DECLINED)

    @classmethod
    def read_callback(cls, fields: Mapping[str, str], purchase: Purchase) -> Callback:
        callback_field(fields, "Authority", re.escape(purchase.token))
        status = callback_field(fields, "Status", "(?ai)OK|NOK").upper()
        return Callback(paid=status == "OK", code=status)

    def take(self, purchase: Purchase, until: float) -> Taken | GoneBack | Declined:
        reply = self._call("verify", until, amount=purchase.amount, authority=purchase.token)
        if reply.code in {"100", "101"}:
            return Taken(
                code=reply.code,
                replayed=reply.code == "101",
                receipt=purchase.token,
                reference_number=field_text(reply.data.get("ref_id")),
                masked_card_number=masked_card(reply.data.get("card_pan")),
            )
        if reply.code in _NOT_THIS_PAYMENT:
            return self.declined(reply.code, reply.words)
        if reply.code == "-51":  # A page that is still open gets it too.
            standing = self.inquire(purchase, until)
            if standing is Standing.ENDED:
                return GoneBack(code=reply.code, message="Zarinpal says that it failed or was reversed.")
            if standing is Standing.UNPAID:
                return self.declined(reply.code, reply.words)
        raise self.unclear(reply.code)

    def inquire(self, purchase: Purchase, until: float) -> Standing:
        return _STANDINGS[self._status(purchase, until)]

    def why_not_refund(self, refund: RefundOrder) -> str | None:
        if _is_reversal(refund):
            return None
        if missing := [name for name in self.optional_credentials if not self.account.text(name)]:
            return gettext("Zarinpal needs %(settings)s for a refund that is partial or late.") % {
                "settings": ", ".join(map(self.account.label, missing))
            }
        if refund.amount < _MIN_REFUND:
            return gettext("Zarinpal refunds no less than 20,000 rials.")
        if self.account.simulator() and not self.account.text("ZARINPAL_GRAPHQL_URL"):
            return gettext("Zarinpal's simulator has no refund service.")
        return None

    def refund(self, refund: RefundOrder, until: float) -> Refunded | Declined:
        # One way never gives way to the other: a look-up could then not tell which was taken.
        return self._reverse(refund, until) if _is_reversal(refund) else self._add_refund(refund, until)

    def can_look_up(self, refund: RefundOrder) -> bool:
        return _is_reversal(refund)

    def look_up_refund(self, refund: RefundOrder, until: float) -> Refunded | Declined:
        status = self._status(refund.purchase, until)
        if status == "FAILED":  # It does not say where the money of a verified payment is.
            raise self.unclear(status)
        return Refunded(code=status) if status == "REVERSED" else self.declined(status, "It is not reversed.")

    def _reverse(self, refund: RefundOrder, until: float) -> Refunded | Declined:
        try:
            reply = self._call("reverse", until, authority=refund.purchase.token)
        except ServiceRefused as refusal:
            return Declined(code=refusal.code or "", message=str(refusal))
        if reply.code == "100":
            return Refunded(code=reply.code)
        if reply.code == "-61":  # Already reversed, or never paid.
            return self.look_up_refund(refund, until)
        if reply.code in _NOT_REVERSED:
            return self.declined(reply.code, reply.words)
        raise self.unclear(reply.code)

    def _add_refund(self, refund: RefundOrder, until: float) -> Refunded | Declined:
        session_id = self._find_session(refund.purchase, until)
        if isinstance(session_id, Declined):
            return session_id
        response = self._graphql(
            _ADD_REFUND,
            until,
            session_id=session_id,
            amount=refund.amount,
            description=f"Refund {refund.order_number}",
            method="PAYA",
            reason="CUSTOMER_REQUEST",
        )
        answer = http.json_object(response.body)
        resource = http.as_object(http.as_object(answer.get("data")).get("resource"))
        if reference := field_text(resource.get("id")):
            return Refunded(reference=reference)
        if not (error := _first_error(answer)):
            raise self.unreadable(response)
        words = self.clean(error.get("message"), 300)
        # In GraphQL only an answer without `data` proves that nothing ran. Any other error may follow a payout.
        if response.status < 500 and ("data" not in answer or "validation" in error):
            return Declined(message=f"Zarinpal refused the refund. {words}")
        raise OutcomeUnknown(f"Zarinpal did not confirm the refund. {words}")

    def _find_session(self, purchase: Purchase, until: float) -> str | Declined:
        """The refund service's own id for a payment."""
        if not purchase.reference_number:  # An empty filter would match other payments.
            return Declined(message="Zarinpal gave this payment no reference number to refund it by.")
        try:
            response = self._graphql(
                _FIND_SESSION,
                until,
                terminal_id=self.credential("ZARINPAL_TERMINAL_ID"),
                reference_id=purchase.reference_number,
            )
        except OutcomeUnknown as problem:
            return Declined(message=f"{problem} No refund was sent.")
        answer = http.json_object(response.body)
        match http.as_object(answer.get("data")).get("Session"):
            case [{"id": str() | int()} as session] if (
                stated_number(session.get("amount")) == purchase.amount
            ):
                return field_text(session["id"])
        words = self.clean(_first_error(answer).get("message"), 300)
        settings = " and ".join(map(self.account.label, self.optional_credentials))
        return Declined(
            message=f"Zarinpal did not find the payment ({words or f'HTTP {response.status}'}). Check {settings}."
        )

    def _graphql(self, query: str, until: float, **variables: object) -> http.Response:
        url = self.choose_url("ZARINPAL_GRAPHQL_URL", "https://next.zarinpal.com/api/v4/graphql", None)
        token = self.credential("ZARINPAL_ACCESS_TOKEN")
        return self.send(json_post(f"{url}/", {"query": query, "variables": variables}, token), until)

    def _status(self, purchase: Purchase, until: float) -> str:
        reply = self._call("inquiry", until, authority=purchase.token)
        status = field_text(reply.data.get("status"))
        if status not in _STANDINGS:
            raise self.unclear(reply.code)
        return status

    def _call(self, name: str, until: float, **fields: object) -> _Reply:
        fields["merchant_id"] = self.credential("ZARINPAL_MERCHANT_ID")
        response = self.send(json_post(f"{self.base_url()}/pg/v4/payment/{name}.json", fields), until)
        # The body decides: ordinary refusals come with 401 and 422.
        reply = _read_reply(http.json_object(response.body))
        if reply is None:
            raise self.unreadable(response)
        if reply.code in _ABOUT_THE_TERMINAL:
            raise self.refusal(
                reply.code,
                f"Check {self.account.label('ZARINPAL_MERCHANT_ID')}, and in Zarinpal's panel that the terminal "
                "is active and has this shop's domain and this server's IP address.",
            )
        return reply


def _is_reversal(refund: RefundOrder) -> bool:
    return refund.is_whole and refund.created_at - refund.paid_at < _REVERSE_WITHIN


def _first_error(answer: dict[str, Any]) -> dict[str, Any]:
    errors = answer.get("errors")
    return http.as_object(errors[0] if isinstance(errors, list) and errors else errors)


def _read_reply(answer: dict[str, Any]) -> _Reply | None:
    data, error = http.as_object(answer.get("data")), _first_error(answer)
    if (code := result_code(data.get("code"))) or "status" in data:
        return _Reply(code, data)
    if (code := result_code(error.get("code"))).startswith("-"):
        return _Reply(code, {}, field_text(error.get("message"), 2000))
    for complaints in error.values():  # A field's complaints, of which the last may be the code.
        if isinstance(complaints, list) and complaints:
            code = result_code(complaints[-1])
            return _Reply(code if code.startswith("-") else "", {}, field_text(complaints[0], 2000))
    return None
