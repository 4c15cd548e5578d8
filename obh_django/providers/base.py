"""The provider interface. A provider is protocol only: no ORM, no request, no policy and no retries.

Its calls return values, and raise only when there is no usable answer: `ServiceRefused` if the shop's credentials or
address are refused, and otherwise `OutcomeUnknown`. Each takes `until`, the `time.monotonic()` by which it must end.
"""

import json
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from datetime import datetime, timedelta
from secrets import randbelow
from typing import ClassVar
from zoneinfo import ZoneInfo

import requests
from django.utils import timezone

from obh_django.accounts import Account
from obh_django.conf import Secret
from obh_django.exceptions import OutcomeUnknown, ServiceRefused, Trouble
from obh_django.providers import http
from obh_django.providers.values import (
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
from obh_django.text import as_typed, field_text, one_line, without_secrets


class Provider(ABC):
    #: Stored on attempts, so it never changes.
    code: ClassVar[str]
    name: ClassVar[str]

    def __init__(self, account: Account) -> None:
        self.account = account

    @abstractmethod
    def ping(self, until: float) -> None:
        """Make a call that changes nothing, and raise unless it is answered."""

    @abstractmethod
    def secrets(self) -> list[Secret]:
        """What must never appear in a row, a log or a page. This does not raise."""

    def proxy(self) -> Secret | None:
        return None

    def send(self, request: requests.Request, until: float) -> http.Response:
        seconds = min(self.account.timeout(), max(until - time.monotonic(), 0.001))
        proxy = self.proxy()
        try:
            response = http.exchange(request, seconds=seconds, proxy=proxy.value if proxy else None)
        except http.NoResponse as problem:
            self.account.listener(request, str(problem))
            raise OutcomeUnknown(f"{self.name} did not answer ({problem}).", trouble=Trouble.SILENT) from None
        self.account.listener(request, response)
        return response

    def clean(self, value: object, limit: int = 64) -> str:
        """The provider's own words, fit to store and to log. Anything but text or a whole number is dropped."""
        secrets = [secret.value for secret in self.secrets()]
        return one_line(without_secrets(str(value), secrets), limit) if type(value) in (str, int) else ""


class Bank(Provider):
    """What a bank can do is data on its class."""

    persian_name: ClassVar[str]
    #: "card" or "installment". Only card banks are tried for a checkout that names no gateway.
    kind: ClassVar[str] = "card"
    live_url: ClassVar[str]
    test_url: ClassVar[str | None] = None
    #: Each setting's name, without `OBH_`, with its pattern and a few words that describe it.
    credentials: ClassVar[Mapping[str, tuple[str, str]]]
    #: All or none of these may be set.
    optional_credentials: ClassVar[Mapping[str, tuple[str, str]]] = {}
    #: Settings that replace a base, other than `<CODE>_URL`.
    other_urls: ClassVar[tuple[str, ...]] = ()
    min_amount: ClassVar[int | None] = None
    max_amount: ClassVar[int | None] = None
    needs_mobile: ClassVar[bool] = False
    #: Money that is not verified for this long goes back to the customer.
    verify_within: ClassVar[timedelta]
    can_inquire: ClassVar[bool] = False
    can_refund: ClassVar[bool] = False
    #: Each `method` that buys on credit, as "BNPL" or "CREDIT". The bank must hear of their delivery.
    credit_methods: ClassVar[Mapping[str, str]] = {}

    @classmethod
    def setting_names(cls) -> list[str]:
        return [*cls.credentials, *cls.optional_credentials, f"{cls.code.upper()}_URL", *cls.other_urls]

    def is_configured(self) -> bool:
        """Half a set of credentials counts, so that it is an error and never "no bank"."""
        return any(self.account.text(name) for name in (*self.credentials, *self.optional_credentials))

    def accepts(self, amount: int, mobile: str) -> bool:
        is_in_range = (self.min_amount or 1) <= amount <= (self.max_amount or amount)
        return is_in_range and bool(mobile or not self.needs_mobile)

    def validate(self) -> None:
        """Raise ImproperlyConfigured unless calls can be made."""
        for name in self.needed_credentials():
            self.credential(name)
        self.base_url()
        self.proxy()

    def needed_credentials(self) -> list[str]:
        has_optional = any(map(self.account.text, self.optional_credentials))
        return [*self.credentials, *(self.optional_credentials if has_optional else ())]

    def credential(self, name: str) -> Secret:
        pattern, form = {**self.credentials, **self.optional_credentials}[name]
        secret = self.account.secret(name)
        if not secret.value:
            raise self.account.error(name, f"is not set. {self.name} needs it: {form}.")
        # An id may be pasted with Persian digits or direction marks. A password is taken as it is.
        for spelling in (secret, Secret(as_typed(secret.value))):
            if re.fullmatch(pattern, spelling.value):
                return spelling
        raise self.account.error(name, f"is malformed. It should be {form}.")

    def secrets(self) -> list[Secret]:
        return [self.account.secret(name) for name in (*self.credentials, *self.optional_credentials)]

    def proxy(self) -> Secret | None:
        return self.account.bank_proxy()

    def base_url(self) -> str:
        return self.choose_url(f"{self.code.upper()}_URL", self.live_url, self.test_url)

    def choose_url(self, setting: str, live_url: str, test_url: str | None) -> str:
        url = self.account.server_url(setting) or (test_url if self.account.simulator() else live_url)
        if url is None:
            raise self.account.error(
                setting,
                f"is not set, and {self.name} has no test server. The simulator never reaches a live bank.",
            )
        return url

    def unreadable(self, response: http.Response) -> OutcomeUnknown:
        """For an answer that is not in the bank's own form, such as a proxy's error page."""
        message = f"{self.name} gave no readable answer (HTTP {response.status})."
        return OutcomeUnknown(message, retry_after=response.retry_after, trouble=Trouble.SILENT)

    def unclear(self, code: str, trouble: Trouble = Trouble.UNCLEAR) -> OutcomeUnknown:
        return OutcomeUnknown(f"{self.name} answered {code or 'without a code'}.", code=code, trouble=trouble)

    def declined(self, code: str, words: object = None) -> Declined:
        return Declined(code=code, message=f"{self.name} answered {code}. {self.clean(words, 300)}".strip())

    def refusal(self, code: str, remedy: str) -> ServiceRefused:
        return ServiceRefused(f"{self.name} refuses this shop ({code}). {remedy}", code=code)

    def empty_purchase(self) -> Purchase:
        """Nobody can pay no rials, so asking for them tries the credentials and opens nothing."""
        return Purchase(
            order_number=1 + randbelow(2**52),
            order_id="ping",
            amount=0,
            description="ping",
            mobile="",
            callback_url=self.account.return_url() or "",
        )

    @abstractmethod
    def open(self, purchase: Purchase, until: float) -> Opened | Declined:
        """A refusal that may pass, or that a new order number mends, raises with `Trouble.DECLINED`."""

    @classmethod
    @abstractmethod
    def read_callback(cls, fields: Mapping[str, str], purchase: Purchase) -> Callback:
        """`fields` has lower-case keys. Raise ValueError, naming the field, if it is not about `purchase`."""

    @abstractmethod
    def take(self, purchase: Purchase, until: float) -> Taken | GoneBack | Declined:
        """Verify, and do whatever else makes the bank keep the money. It is safe to repeat."""

    def inquire(self, purchase: Purchase, until: float) -> Standing:
        """With `can_inquire`. Looking never takes money."""
        raise NotImplementedError

    def why_not_refund(self, refund: RefundOrder) -> str | None:
        """With `can_refund`: a translated reason why this one cannot be sent. It makes no call."""
        return None

    def refund(self, refund: RefundOrder, until: float) -> Refunded | Declined:
        """With `can_refund`. It is never repeated, so raise only if money may have moved."""
        raise NotImplementedError

    def can_look_up(self, refund: RefundOrder) -> bool:
        return False

    def look_up_refund(self, refund: RefundOrder, until: float) -> Refunded | Declined:
        """With `can_look_up`. Declined means that it failed, or that the bank has not heard of it."""
        raise NotImplementedError

    def confirm_delivery(self, purchase: Purchase, until: float) -> Declined | None:
        """For `credit_methods`. It is safe to repeat."""
        raise NotImplementedError


def json_post(
    url: str,
    fields: Mapping[str, object],
    bearer: Secret | None = None,
    headers: Mapping[str, str] | None = None,
) -> requests.Request:
    """A `Secret` in `fields` is sent as its value, so callers never hold one in the clear."""
    return requests.Request(
        "POST",
        url,
        headers={"Accept": "application/json", "Content-Type": "application/json", **(headers or {})}
        | ({"Authorization": f"Bearer {bearer.value}"} if bearer else {}),
        data=json.dumps(fields, default=lambda secret: secret.value).encode(),
    )


def tehran_now() -> datetime:
    return timezone.now().astimezone(ZoneInfo("Asia/Tehran"))


def result_code(value: object) -> str:
    """A bank's code, sent as text or as a number, in one spelling. Anything else is empty."""
    text = field_text(value)
    return str(int(text)) if re.fullmatch(r"-?[0-9]{1,5}", text) else ""


def stated_number(value: object) -> int | None:
    """None if the bank left it out. One that is unreadable is 0, which matches no amount or order number."""
    if value is None or value == "":
        return None
    match = re.fullmatch(r"0*([0-9]{1,18})(\.0+)?", str(value).strip())
    return int(match[1]) if match else 0


def masked_card(value: object) -> str:
    """At most the first six digits and the last four, whatever the bank sent."""
    text = as_typed(field_text(value))
    digits = re.sub(r"[^0-9]", "", text)
    if len(digits) > 10:
        return f"{digits[:6]}******{digits[-4:]}"
    return text if re.fullmatch(r"[0-9*xX#_-]{1,32}", text) else ""


def callback_field(fields: Mapping[str, str], name: str, pattern: str) -> str:
    text = fields.get(name.lower(), "").strip()
    if not text or not re.fullmatch(pattern, text):
        raise ValueError(f"The callback's {name} is missing, malformed or another payment's.")
    return text
