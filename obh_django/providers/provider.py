"""What banks and OBH have in common. A provider is protocol only: no ORM, no policy and no retries."""

import time
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar

import requests

from obh_django.accounts import Account
from obh_django.conf import Secret
from obh_django.providers import http
from obh_django.providers.errors import NoAnswer
from obh_django.text import one_line, without_secrets


@dataclass(kw_only=True)
class Channel:
    """The limits of one call, which may be several requests, and what those requests did."""

    #: The `time.monotonic()` by which the call must end, and the seconds for each request.
    until: float
    timeout: float
    keeps_connections: bool = True
    #: For each request that was tried, whether it may have changed something at the provider.
    effects: list[bool] = field(default_factory=list)
    retry_after: float | None = None
    #: The gateway's own words for each code that it answered with.
    quotes: dict[str, str] = field(default_factory=dict)

    def discount(self, since: int) -> None:
        """The requests from that index on are known to have changed nothing."""
        self.effects[since:] = [False] * len(self.effects[since:])


class Provider(ABC):
    #: Stored on attempts, so it never changes.
    code: ClassVar[str]
    name: ClassVar[str]
    #: OpenSSL's cipher list, for a host that its defaults cannot reach. Certificates are always checked.
    tls_ciphers: ClassVar[str | None] = None
    #: Seconds for one request from `retry-pending`, where `OBH_TIMEOUT` may be too short.
    worker_timeout: ClassVar[float] = 0

    #: Set on the copy that makes a call.
    _channel: Channel
    _national_id = ""

    def __init__(self, account: Account) -> None:
        self.account = account

    def ping(self) -> None:
        """Test the credentials with a call that moves no money, and raise unless they are accepted."""
        raise NotImplementedError

    @classmethod
    def defines(cls, method: str) -> bool:
        """Whether this provider has that optional method. Those that it inherits from the app are placeholders."""
        return getattr(cls, method).__module__ not in (__name__, "obh_django.providers.bank")

    @abstractmethod
    def secret_values(self) -> list[Secret]:
        """What must never appear in a row, a log or a page. This does not raise."""

    @abstractmethod
    def network_path(self) -> tuple[str, Secret | None]:
        """The base URL and the proxy."""

    def redacted(self, value: object, limit: int = 64) -> str:
        """The provider's own words, fit to store and to log. Anything but text or a whole number is dropped."""
        if type(value) not in (str, int) or value == "":
            return ""
        return one_line(without_secrets(str(value), self._hidden()), limit)

    def _hidden(self) -> list[str]:
        return [self._national_id, *(each.value for each in self.secret_values())]

    def _exchange(
        self, request: requests.Request, *, harmless: bool = False, timeout: float | None = None
    ) -> http.Response:
        channel, proxy = self._channel, self.network_path()[1]
        try:
            response = http.exchange(
                request,
                seconds=min(timeout or channel.timeout, channel.timeout, channel.until - time.monotonic()),
                proxy=proxy.value if proxy else None,
                tls=http.Tls(self.code, self.tls_ciphers),
                keep=channel.keeps_connections,
            )
        except NoAnswer as problem:
            channel.effects.append(not harmless and not isinstance(problem, http.NeverSent))
            self.account.listener(request, str(problem))
            raise
        channel.effects.append(not harmless)
        channel.retry_after = response.retry_after
        self.account.listener(request, response)
        return response
