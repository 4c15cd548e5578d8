"""What the stand-in banks have in common: merchants, books, the clock and the customer's visit."""

import hashlib
import json
import re
import secrets
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from copy import deepcopy
from typing import Any, ClassVar
from urllib.parse import urlencode, urlsplit

from django.utils.encoding import iri_to_uri

from obh_django.testing import faults, pages
from obh_django.testing.banks.payment import Payment, Refund, Return
from obh_django.testing.banks.quirks import MINUTE as MINUTE
from obh_django.testing.banks.quirks import Quirks
from obh_django.testing.web import Operation, Request, Response, json_response

#: A code that no bank's guide defines.
UNKNOWN = 9999

_ERROR_PAGES = {
    "outage": Response(503, b"<html><h1>503 Service Unavailable</h1></html>"),
    "internal_error": Response(500, b"<html><h1>500 Internal Server Error</h1></html>"),
    "rate_limited": Response(429, b"<html><h1>429 Too Many Requests</h1></html>", {"Retry-After": "1"}),
}
_SPOILT_URLS = {"bad_url": "javascript:alert(1)", "null_url": None}


class Refused(Exception):
    """The bank says no, with one of its own codes."""

    def __init__(self, code: Any, about: str = "") -> None:
        self.code, self.about = code, about


class StandInBank(Quirks, ABC):
    """Plays one gateway. A subclass speaks its protocol, and this class keeps its books."""

    #: The provider's code. The stand-in is served under `/<code>/`.
    code: ClassVar[str]
    #: In English and in Persian.
    display_names: ClassVar[tuple[str, str]]
    #: The code with which the bank answers `revoked_key`, `inactive`, `provider_error` and `order_conflict`.
    refusals: ClassVar[dict[str, Any]]
    receipt_length: ClassVar[int] = 12

    def __init__(self, url: str, clock: Callable[[], float]) -> None:
        self.url, self.clock = url, clock
        self.faults = faults.Faults()
        self.merchants = {"default": self.credentials("default")}
        self._lock = threading.RLock()
        self._payments: dict[str, Payment] = {}
        #: Tokens, by merchant and receipt, and by merchant and the order number of a sale or a refund.
        self._receipts: dict[tuple[str, str], str] = {}
        self._orders: dict[tuple[str, str], str] = {}

    @property
    def name(self) -> str:
        return self.code

    @abstractmethod
    def credentials(self, merchant: str) -> dict[str, str]:
        """A merchant's credentials, by the names of their settings."""

    @abstractmethod
    def route(self, request: Request) -> Operation | Response:
        """Recognise a request: `self.operation(...)` for a call, and `self.visit(...)` for the customer."""

    @abstractmethod
    def callback(self, payment: Payment, *, lapsed: bool) -> Return:
        """How the customer comes back. Only a payment that was made has a receipt."""

    def choices(self, payment: Payment) -> dict[str, tuple[str, str]]:
        """The ways to pay that the page offers, each with its English and Persian label. The first is the usual."""
        return {}

    def trace_number(self, payment: Payment) -> str:
        """The trace number of a payment that was made, if the gateway gives one."""
        return ""

    def listed_refunds(self, payment: Payment) -> list[Refund]:
        """What the panel lists. A gateway whose refunds can be pending, or fail, adds those."""
        return payment.refunds

    # What a test can ask and do.

    def numbers(self, payment: Payment) -> dict[str, str]:
        """All that the gateway knows a payment by, under the panel's headings."""
        return {
            "Order": payment.order_number,
            "Reference": payment.reference_number or payment.receipt,
            "Trace": self.trace_number(payment) if payment.receipt else "",
            "Receipt": payment.receipt if payment.reference_number else "",
            "Token": payment.token,
        }

    def settings(self, merchant: str = "default") -> dict[str, str]:
        """The settings that a shop needs, without `OBH_`. A new name registers a further merchant."""
        with self._lock:
            credentials = self.merchants.setdefault(merchant, self.credentials(merchant))
        return credentials | {f"{self.code.upper()}_URL": self.url}

    @property
    def payments(self) -> dict[str, Payment]:
        with self._lock:
            for payment in self._payments.values():
                self._apply_clock(payment)
            return self._payments

    def kept(self) -> int:
        """The rials that the bank has kept for its merchants, less refunds."""
        with self._lock:
            return sum(each.amount - each.refunded for each in self.payments.values() if each.is_kept)

    def finish(self, token: str, *, paid: bool = True, card_owner: str = "", choice: str = "") -> Return:
        """Do what the customer does on the bank's page, and return how they come back.

        `card_owner` is the national id of the card's owner. Without it, the card is the right person's.
        """
        with self._lock:
            payment = self._apply_clock(self._payments[token])
            if payment.callback is None:
                lapsed, choices = not payment.is_open, self.choices(payment)
                if choice and choice not in choices:
                    raise ValueError(f"{self.code} does not offer {choice!r} for this payment.")
                payment.choice = choice or next(iter(choices), "")
                payment.wrong_owner = bool(
                    paid and card_owner and payment.national_id not in ("", card_owner)
                )
                if paid and not lapsed and not payment.wrong_owner:
                    self.charge(payment)
                    self._file(payment)
                else:
                    payment.state = "cancelled"
                payment.callback = self.callback(payment, lapsed=lapsed)
            return payment.callback

    def forge(self, token: str, *, receipt: str = "") -> Return:
        """The callback that paying would bring, from a customer who has not paid. The books do not change.

        With another payment's `receipt`, it has that payment's other numbers too.
        """
        with self._lock:
            pretence = deepcopy(self._payments[token])
            self.charge(pretence)
            pretence.receipt = receipt or pretence.receipt
            if lender := self.by_receipt(pretence.merchant, receipt):
                pretence.reference_number, pretence.details = lender.reference_number, lender.details
            return self.callback(pretence, lapsed=False)

    def dump(self) -> dict[str, Any]:
        with self._lock:
            return {token: payment.dump() for token, payment in self.payments.items()}

    def load(self, payments: dict[str, Any], merchants: Iterable[str]) -> None:
        for merchant in merchants:
            self.settings(merchant)
        for dumped in payments.values():
            self._file(Payment.load(dumped))

    # The books, for each bank's protocol to use.

    def merchant_with(self, **credentials: object) -> str | None:
        """The merchant who has all these credentials."""
        return next(
            (
                merchant
                for merchant, theirs in self.merchants.items()
                if all(theirs[name] == value for name, value in credentials.items())
            ),
            None,
        )

    def open(self, **fields: Any) -> Payment:
        fields.setdefault("keeps_unverified", self.verify_within is None)
        payment = Payment(**fields, opened_at=self.clock())
        self._file(payment)
        return payment

    def charge(self, payment: Payment) -> None:
        """The customer pays. An override changes only `payment`, which may be a forger's copy."""
        payment.state, payment.paid_at = "paid", self.clock()
        payment.receipt = random_digits(self.receipt_length)
        payment.card = f"603799******{random_digits(4)}"

    def keep(self, payment: Payment) -> None:
        payment.state = "kept"

    def refund(self, payment: Payment, amount: int, number: str = "", order_number: str = "") -> None:
        """Give `number` if the gateway numbers its refunds, and `order_number` if it is sent the shop's."""
        payment.refunded += amount
        payment.refunds.append(Refund(amount, self.clock(), number, order_number))

    def use_order_number(self, payment: Payment, number: str) -> None:
        """A refund's own number is taken from the same stock as those of sales."""
        payment.details["refund_numbers"] = [*payment.details.get("refund_numbers", []), number]
        self._file(payment)

    def by_token(self, token: str) -> Payment | None:
        with self._lock:
            payment = self._payments.get(token)
            return payment and self._apply_clock(payment)

    def by_receipt(self, merchant: str | None, receipt: str) -> Payment | None:
        return self.by_token(self._receipts.get((merchant or "", receipt), ""))

    def by_order(self, merchant: str | None, number: str) -> Payment | None:
        return self.by_token(self._orders.get((merchant or "", number), ""))

    def _file(self, payment: Payment) -> None:
        self._payments[payment.token] = payment
        if payment.receipt:
            self._receipts[payment.merchant, payment.receipt] = payment.token
        for number in (payment.order_number, *payment.details.get("refund_numbers", [])):
            self._orders[payment.merchant, number] = payment.token

    def _apply_clock(self, payment: Payment) -> Payment:
        if payment.is_open and self.clock() > payment.opened_at + self.pay_within:
            payment.state = "cancelled"
        elif payment.state in ("paid", "verified") and payment.paid_at is not None and not payment.is_kept:
            limit = self.verify_within if payment.state == "paid" else self.settle_within
            if limit is not None and self.clock() > payment.paid_at + limit:
                payment.state = "returned"
        return payment

    # Serving the merchant and the customer.

    def operation(
        self,
        kind: str,
        token: str,
        work: Callable[[], Response],
        refuse: Callable[[Refused], Response],
        *,
        url_key: str = "",
    ) -> Operation:
        """A call that does `work`, unless a fault strikes. `refuse` puts a code in the bank's own form.

        `url_key` is the key under which a JSON answer names the bank's page, so that faults can spoil it.
        """

        def run(fault: str | None) -> Response:
            if fault in _ERROR_PAGES:
                return _ERROR_PAGES[fault]
            if fault in self.refusals:
                return refuse(Refused(self.refusals[fault]))
            try:
                with self._lock:
                    response = work()
            except Refused as refused:
                return refuse(refused)
            if fault in _SPOILT_URLS:
                return _with_value(response, url_key, _SPOILT_URLS[fault])
            return refuse(Refused(UNKNOWN)) if fault == "unknown_status" else response

        on_opening = set(self.refusals) if kind == "open" else set()
        of_urls = set(_SPOILT_URLS) if url_key else set()
        return Operation(kind, token, run, faults.COMMON | {"unknown_status"} | on_opening | of_urls)

    def visit(self, request: Request, token: str, fields: dict[str, str] | None = None) -> Response:
        """Show the bank's page, once, or take the customer's choice on it."""
        referer = request.headers.get("Referer", "")
        with self._lock:
            if not (payment := self.by_token(token)):
                return pages.problem(404, "There is no such payment.")
            if "action" in request.form and payment.state != "opened":
                chosen = request.form.get("choice", "")
                back = self.finish(
                    token,
                    paid=request.form["action"] == "pay",
                    card_owner=request.form.get("card_owner", ""),
                    choice=chosen if chosen in self.choices(payment) else "",
                )
                return _send_back(back)
            if payment.state != "opened":
                return pages.problem(410, "This page has been used, or has expired.")
            if host_of(referer) != host_of(payment.callback_url):
                return pages.problem(403, "The Referer is not on the shop's domain.")
            payment.state = "in_bank"
        return pages.payment(
            self.display_names,
            payment.amount,
            description=payment.description,
            reference=token,
            referer=referer,
            fields=fields,
            choices=self.choices(payment),
            checks_owner=bool(payment.national_id),
        )

    def derive(self, merchant: str, purpose: str) -> bytes:
        """32 bytes that look random, and are the same in every process."""
        return hashlib.sha256(f"{self.code} {purpose} {merchant}".encode()).digest()

    def derive_digits(self, merchant: str, purpose: str, length: int) -> str:
        return str(int.from_bytes(self.derive(merchant, purpose)))[:length]


Bank = StandInBank


def _with_value(response: Response, key: str, value: object) -> Response:
    document = json.loads(
        response.body, object_hook=lambda each: each | {key: value} if key in each else each
    )
    return json_response(response.status, document)


def _send_back(back: Return) -> Response:
    if back.method == "POST":
        return pages.post_back(back.url, back.fields, as_json=back.as_json)
    query = f"{'&' if '?' in back.url else '?'}{urlencode(back.fields)}" if back.fields else ""
    return Response(302, headers={"Location": iri_to_uri(back.url + query)})


def random_digits(length: int) -> str:
    return str(10 ** (length - 1) + secrets.randbelow(9 * 10 ** (length - 1)))


def text(value: object) -> str:
    return value if isinstance(value, str) else ""


def number(value: object) -> int:
    """A positive 64-bit number, given as a number or in ASCII digits. Anything else is 0."""
    digits = str(value).removesuffix(".0") if isinstance(value, float) else str(value)
    return int(digits) if re.fullmatch("[0-9]{1,19}", digits) and int(digits) < 2**63 else 0


def host_of(url: object) -> str | None:
    """The host of a web address, or None if this is not one."""
    try:
        parts = urlsplit(text(url))
    except ValueError:
        return None
    return parts.hostname if parts.scheme in ("http", "https") else None
