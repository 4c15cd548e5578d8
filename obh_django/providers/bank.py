"""The base of every gateway's provider."""

import re
from abc import abstractmethod
from collections.abc import Callable, Mapping
from datetime import timedelta
from importlib.util import find_spec
from secrets import randbelow
from typing import Any, ClassVar, Literal

import requests
from django.core.exceptions import ImproperlyConfigured
from django.utils import timezone

from obh_django.accounts import Account
from obh_django.conf import Secret
from obh_django.providers.config import Config, Setting
from obh_django.providers.errors import NoAnswer
from obh_django.providers.http import Response
from obh_django.providers.provider import Provider
from obh_django.providers.values import (
    Callback,
    Declined,
    Expired,
    Inquiry,
    Login,
    Offer,
    Opened,
    Paid,
    Purchase,
    Refunded,
    RefundRequest,
    Returned,
)

#: What `obh_check --pay` does. "repeat" is a second verify, and "cancel" a payment that is cancelled.
TrialStep = Literal["open", "callback", "verify", "repeat", "inquiry", "cancel"]

_RENEW_EARLY_SECONDS = 60
#: Each token and when to renew it. Threads only get and replace whole entries, so none waits for another's login.
_logins: dict[tuple[object, ...], tuple[Secret, float]] = {}


class Bank(Provider):
    """Define `open`, `read_callback` and `verify`. What else a bank can do follows from its class.

    A call may raise `Busy`, `Unclear` or `ShopRefused`. Deadlines, retries and storage are the app's business.
    """

    persian_name: ClassVar[str] = ""
    #: Only card banks are tried for a checkout that names no gateway.
    kind: ClassVar[Literal["card", "installment"]] = "card"
    #: `OBH_<CODE>_URL` replaces both. Without the one that is needed, that setting is required.
    live_url: ClassVar[str | None] = None
    test_url: ClassVar[str | None] = None
    #: By name, without `OBH_<CODE>_`.
    settings: ClassVar[Mapping[str, Setting]]
    #: Modules that it needs, each with what to install.
    packages: ClassVar[Mapping[str, str]] = {}
    #: The dotted path of its stand-in, for the test kit.
    stand_in: ClassVar[str] = ""

    #: Money that is not verified for this long goes back. None if the gateway keeps unverified money.
    verify_within: ClassVar[timedelta | None]
    min_amount: ClassVar[int | None] = None
    max_amount: ClassVar[int | None] = None
    #: Every amount is a multiple of this. It is 10 for a gateway that takes whole tomans.
    amount_step: ClassVar[int] = 1
    needs_mobile: ClassVar[bool] = False
    #: Whether `open` passes `purchase.national_id` on, so that only that person's card can pay.
    checks_national_id: ClassVar[bool] = False
    #: How many `purchase.shares` it can pay out, the smallest of them, and whether beside a national id.
    max_shares: ClassVar[int] = 0
    min_share: ClassVar[int] = 1
    shares_with_national_id: ClassVar[bool] = True
    #: Each `Callback.method` that buys on credit, as "BNPL" or "CREDIT". These need `confirm_delivery`.
    credit_methods: ClassVar[Mapping[str, str]] = {}
    #: The numbers by which staff can find a payment in the gateway's panel, best first. Choose from
    #: order_number, token, receipt, reference_number and trace_number. Every gateway has these two.
    payment_numbers: ClassVar[tuple[str, ...]] = ("reference_number", "token")
    #: The same for a refund, from order_number and reference. With none, staff look under its payment.
    refund_numbers: ClassVar[tuple[str, ...]] = ()
    #: What no guide confirms, each with the step of a real payment that would, or None.
    assumptions: ClassVar[Mapping[str, TrialStep | None]] = {}

    def __init__(self, account: Account) -> None:
        super().__init__(account)
        self.config = Config(account, self.code, self.settings)

    # What a provider must define.

    @abstractmethod
    def open(self, purchase: Purchase) -> Opened | Declined:
        """Each try has a new order number. `Declined` rejects the attempt, unless another bank opens it."""

    @abstractmethod
    def read_callback(self, purchase: Purchase, fields: Mapping[str, str]) -> Callback:
        """`fields` has lower-case keys. Make no call. KeyError or ValueError says that it is a bad callback."""

    @abstractmethod
    def verify(self, purchase: Purchase) -> Paid | Returned | Expired | Declined:
        """Do all that makes the bank keep the money, such as settling too. It must be safe to repeat."""

    # What it may define. `ping` is one more.

    def check_settings(self) -> None:
        """Raise `self.config.error(...)` for values that are wrong together, or wrong with `self.is_live`."""

    def inquire(self, purchase: Purchase) -> Inquiry:
        """Ask about a session that has no callback. This never takes money. `Inquiry.PAID` leads to a verify."""
        raise NotImplementedError

    def can_inquire(self, purchase: Purchase) -> bool:
        """Override it if only some sessions can be asked about. Make no call."""
        return self.defines("inquire")

    def why_not_refund(self, refund: RefundRequest) -> str | None:
        """A translated reason why this refund cannot be sent. Make no call."""
        return None

    def refund(self, refund: RefundRequest) -> Refunded | Declined:
        """Once a request that is not harmless has gone out, an error leaves it pending, never to be sent again."""
        raise NotImplementedError

    def look_up_refund(self, refund: RefundRequest) -> Refunded | Declined:
        """`Declined` means that it failed, or that the bank has not heard of it."""
        raise NotImplementedError

    def can_look_up(self, refund: RefundRequest) -> bool:
        """Override it if only some refunds can be looked up. Make no call."""
        return self.defines("look_up_refund")

    def confirm_delivery(self, purchase: Purchase) -> Declined | None:
        """Tell the bank that a purchase on credit was handed over. It must be safe to repeat."""
        raise NotImplementedError

    def offer(self, amount: int) -> Offer | None:
        """For a gateway that must be asked whether it takes an amount. None is no."""
        raise NotImplementedError

    def log_in(self) -> Login:
        """For `with_login`. Its requests count as harmless."""
        raise NotImplementedError

    # What it can use.

    @property
    def is_live(self) -> bool:
        return not self.account.simulator()

    @property
    def base_url(self) -> str:
        return self.host(self.live_url, self.test_url)

    def host(self, live_url: str | None, test_url: str | None = None) -> str:
        """The base for one of the gateway's hosts. `OBH_<CODE>_URL` replaces them all."""
        if url := self.config["URL"] or (live_url if self.is_live else test_url):
            return str(url)
        if live_url is None:
            raise self.config.error(
                "URL", f"is not set. {self.name} gives each terminal an address of its own."
            )
        raise self.config.error(
            "URL", f"is not set, and {self.name} has no test server. The simulator never reaches a live bank."
        )

    def get(self, url: str, params: Any = None, **options: Any) -> Response:
        return self.request("GET", url, params=params, **options)

    def post(self, url: str, data: Any = None, **options: Any) -> Response:
        return self.request("POST", url, data=data, **options)

    def request(self, method: str, url: str, *, harmless: bool = False, **options: Any) -> Response:
        """Takes the arguments that requests does, and a `url` from "/" is on `base_url`. Raises `NoAnswer`.

        Mark as `harmless` a request of a verify or a refund that cannot move money, such as an inquiry.
        """
        options.pop("allow_redirects", None)  # One would take the credentials elsewhere.
        timeout = options.pop("timeout", None)
        request = requests.Request(method, self.base_url + url if url.startswith("/") else url, **options)
        return self._exchange(
            request, harmless=harmless, timeout=sum(timeout) if isinstance(timeout, tuple) else timeout
        )

    def with_login(
        self,
        send: Callable[[str], Response],
        is_expired: Callable[[Response], bool] = lambda response: response.status_code == 401,
    ) -> Response:
        """Call `send` with a cached token from `log_in`, and once more with a new one if that has expired."""
        before = len(self._channel.effects)
        for renew in (False, True):
            token = self._access_token(renew=renew)
            response = send(token.value)
            if not is_expired(response):
                break
            self._channel.discount(before)  # The bank turned it away unread.
        return response

    def quote(self, code: object, words: object) -> None:
        """Keep the gateway's own words. If the call fails with that code, staff see them beside yours."""
        self._channel.quotes[self.redacted(code)] = self.redacted(words, 300)

    def sample_purchase(self, amount: int = 0) -> Purchase:
        """For a `ping` that opens a payment and abandons it."""
        return Purchase(
            order_number=10**14 + randbelow(9 * 10**14),
            order_id="ping",
            amount=amount,
            description="ping",
            items=[{"name": "ping", "quantity": 1, "unit_amount": amount}],
            callback_url=self.account.return_url() or "",
        )

    # What the app uses.

    def validate(self) -> None:
        """Raise ImproperlyConfigured unless calls can be made."""
        for module, package in self.packages.items():
            if find_spec(module) is None:
                raise ImproperlyConfigured(f"{self.name} needs {module}. Install {package}.")
        for name in self.config:
            self.config[name]
        self.check_settings()
        self.network_path()

    def network_path(self) -> tuple[str, Secret | None]:
        return self.base_url, self.account.bank_proxy()

    def secret_values(self) -> list[Secret]:
        return [*self.config.secrets(), *(token for token, _renew_at in _logins.copy().values())]

    def _access_token(self, *, renew: bool) -> Secret:
        key = (self.code, self.base_url, *map(self.account.secret, self.config.credential_names()))
        now, before = timezone.now().timestamp(), len(self._channel.effects)
        if renew or key not in _logins or _logins[key][1] <= now:
            try:
                login = self.log_in()
            finally:
                self._channel.discount(before)
            if not isinstance(login.token, str) or not re.fullmatch(r"[!-~]{1,16000}", login.token):
                raise NoAnswer("its login gave no usable token")
            _logins[key] = Secret(login.token), now + login.seconds - _RENEW_EARLY_SECONDS
        return _logins[key][0]
