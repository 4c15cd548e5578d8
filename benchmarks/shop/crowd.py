"""Visitors of the example shop, each in a thread, and what they met."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

from benchmarks.browser import Browser, Dropped, Page
from obh_django.testing.server import StandIn

SECONDS_AT_THE_BANK = 2


class BankPage(NamedTuple):
    provider: str
    token: str


class Departure(NamedTuple):
    """A customer was sent to `bank` by a pay page that they had asked for at `asked_at`."""

    bank: str
    asked_at: float


@dataclass
class Crowd:
    browser: Browser
    banks: StandIn
    #: Once it is set, nobody makes another request.
    closing: threading.Event = field(default_factory=threading.Event)
    home_page_seconds: list[float] = field(default_factory=list)
    departures: list[Departure] = field(default_factory=list)
    callbacks: list[BankPage] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)

    def load_home_page(self) -> None:
        began = time.monotonic()
        self._load(partial(self.browser.get, "/"))
        self.home_page_seconds.append(time.monotonic() - began)

    def buy(self, order_url: str, gateway: str) -> None:
        if (tab := self.go_to_the_bank(order_url, gateway)) and not self.closing.wait(SECONDS_AT_THE_BANK):
            self.pay_and_come_back(tab)

    def go_to_the_bank(self, order_url: str, gateway: str) -> BankPage | None:
        return self._follow(partial(self.browser.post, f"{order_url}pay/", gateway=gateway))

    def pay_and_come_back(self, tab: BankPage) -> None:
        """The callback is sent once. Nobody reloads an error page."""
        back = self.banks.banks[tab.provider].finish(tab.token)
        self.callbacks.append(tab)
        self._follow(partial(self.browser.come_back, back))

    def _follow(self, request: Callable[[], Page]) -> BankPage | None:
        """Follow redirects and reload waiting pages, up to a bank or to a page that stays."""
        while True:
            asked_at = time.monotonic()
            if (page := self._load(request)) is None:
                return None
            if tab := self._bank_page(page):
                self.departures.append(Departure(tab.provider, asked_at))
                return tab
            pause, url = page.refresh or (0, page.location)
            if not url or self.closing.wait(pause):
                return None
            request = partial(self.browser.get, url)

    def _bank_page(self, page: Page) -> BankPage | None:
        for code, bank in self.banks.banks.items():
            if way := page.way_to(f"{bank.url}/"):
                url, form = way
                fields = form or dict(parse_qsl(urlsplit(url).query))
                return BankPage(code, next(value for value in fields.values() if bank.by_token(value)))
        return None

    def _load(self, request: Callable[[], Page]) -> Page | None:
        try:
            page = request()
        except (Dropped, RuntimeError) as error:
            self.errors.append(str(error))
            return None
        if page.status >= 400:
            self.errors.append(f"A page answered {page.status}.")
        return page
