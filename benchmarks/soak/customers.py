"""Customers who use the example shop over HTTP, and put up with its crashes.

Each is a generator that yields the seconds for which it waits, so that waiting holds no thread.
"""

import random
from collections.abc import Callable, Generator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from benchmarks.shop.browser import BankPage, Browser, Dropped, Page, read_bank_page
from benchmarks.support import BANKS, MOBILE
from obh_django.testing.banks.payment import Return
from obh_django.testing.server import StandIn

T = TypeVar("T")
Steps = Generator[float, None, T]

PRICE = 500_000
HABITS = {
    "pays": 58,
    "cancels, then pays": 10,
    "pays in two tabs": 8,
    "pays late": 4,
    "never returns": 10,
    "walks away": 10,
}
#: Of the customers who simply pay, this share is refunded in one of these ways.
REFUNDED_SHARE = 0.15
REFUNDS = ([PRICE], [100_000], [100_000, 150_000], [200_000, 300_000])


@dataclass
class Payment:
    page: BankPage
    #: Made after its attempt's time was up, or in a tab that the customer had replaced.
    is_late: bool
    came_back: bool = False
    #: The connection dropped on the way back, and the customer did not try again.
    was_cut_off: bool = False


@dataclass
class Customer:
    browser: Browser
    server: StandIn
    habit: str
    #: Seconds after which the shop has given an attempt up.
    late_after: float
    order: str = ""
    pay_page: str = ""
    payments: list[Payment] = field(default_factory=list)
    refunds_asked: list[int] = field(default_factory=list)

    def shop(self, product: int) -> Steps[None]:
        self.order = (yield from self._insist(partial(self.browser.post, f"/buy/{product}/"))).location
        if (tab := (yield from self._reach_a_bank())) is None or self.habit == "walks away":
            return
        yield random.uniform(1, 3)
        if self.habit == "cancels, then pays":
            yield from self._insist(partial(self.browser.come_back, self._finish(tab, paid=False)))
            yield from self._pay((yield from self._reach_a_bank()))
        elif self.habit == "pays in two tabs":
            yield from self._pay_in_two_tabs(tab)
        elif self.habit == "pays late":
            yield self.late_after
            yield from self._pay(tab, is_late=True)
        else:
            yield from self._pay(tab)
        if self.habit == "pays" and tab.provider not in ("sadad", "obh") and random.random() < REFUNDED_SHARE:
            yield from self._get_refunds()

    def _insist(self, request: Callable[[], Page]) -> Steps[Page]:
        """Like a person, press again when the connection drops."""
        for _ in range(20):
            with suppress(Dropped):
                return request()
            yield 0.5
        raise RuntimeError("The shop never answered.")

    def _reach_a_bank(self, **form: str) -> Steps[BankPage | None]:
        """Press Pay, wait once for a page that reloads, and then try another bank."""
        for _ in range(3):
            fields = {"gateway": random.choice([*BANKS, ""]), "mobile": MOBILE, **form}
            url = (
                yield from self._insist(partial(self.browser.post, f"{self.order}pay/", **fields))
            ).location
            if "/obh/pay/" in url and (tab := (yield from self._open(url))):
                return tab
            form = {"start_over": "yes"}
        return None

    def _open(self, pay_page: str) -> Steps[BankPage | None]:
        self.pay_page = pay_page
        for _ in range(2):
            page = yield from self._insist(partial(self.browser.get, pay_page))
            if (tab := read_bank_page(page.location, page.body)) or not page.refresh:
                return tab
            yield page.refresh[0]
        return None

    def _pay_in_two_tabs(self, first: BankPage) -> Steps[None]:
        """The second tab is another visit to the pay page, or a new checkout. Both are paid before either returns."""
        starts_over = random.random() < 0.5
        second = yield from (
            self._reach_a_bank(start_over="yes") if starts_over else self._open(self.pay_page)
        )
        payments = [
            Payment(first, is_late=starts_over),
            *([Payment(second, is_late=False)] if second else []),
        ]
        self.payments += payments
        ways_back = [(payment, self._finish(payment.page, paid=True)) for payment in payments]
        for payment, back in random.sample(ways_back, len(ways_back)):
            yield from self._come_back(payment, back)

    def _pay(self, tab: BankPage | None, *, is_late: bool = False) -> Steps[None]:
        if tab is None:
            return
        self.payments.append(payment := Payment(tab, is_late))
        back = self._finish(tab, paid=True)
        if self.habit != "never returns":
            yield from self._come_back(payment, back)

    def _finish(self, tab: BankPage, *, paid: bool) -> Return:
        if tab.provider == "obh":
            return Return("GET", self.server.ledger.finish(tab.token, paid=paid), {})
        return self.server.banks[tab.provider].finish(tab.token, paid=paid)

    def _come_back(self, payment: Payment, back: Return) -> Steps[None]:
        payment.came_back = True
        try:
            page = self.browser.come_back(back)
        except Dropped:
            payment.was_cut_off = random.random() < 0.5
            if payment.was_cut_off:
                return
            page = yield from self._insist(partial(self.browser.come_back, back))
        if "/obh/" in page.location:
            yield from self._insist(partial(self.browser.get, page.location))

    def _get_refunds(self) -> Steps[None]:
        """Staff send each refund three times under its key, whatever they were told."""
        for key, amount in enumerate(random.choice(REFUNDS)):
            self.refunds_asked.append(amount)
            send = partial(self.browser.post, f"{self.order}refund/", amount=str(amount), key=f"refund-{key}")
            for _ in range(3):
                yield 2
                yield from self._insist(send)
