"""Customers who use the shop over HTTP, put up with its crashes, and remember what they did.

Each is a generator that yields the seconds for which it waits, so that waiting holds no thread.
"""

import random
from collections.abc import Callable, Generator
from contextlib import suppress
from dataclasses import dataclass
from email.message import Message
from functools import partial
from typing import TypeVar
from urllib.parse import unquote, urlencode, urlsplit

from benchmarks.browser import Dropped, Page
from benchmarks.soak import clock
from benchmarks.soak.audit import WayBack
from benchmarks.soak.records import Record, Tab
from benchmarks.soak.site import Site
from obh_django.testing import Request, Response, Return
from obh_django.testing.server import StandIn

T = TypeVar("T")
Steps = Generator[float, None, T]

PRICE = 500_000
#: OBH_CHECKOUT_WINDOW. The shop gives an attempt up after twice as long, when a bank's page can still be paid.
WINDOW = 5 * 60
#: For how long a seat is held. If a callback dies, only an inquiry before the deadline can find the payment. So
#: the hold of those who pay in time is long enough for one of several inquiries to escape the faults.
HOLDS = {"pays before a deadline": 9 * 60, "pays after a deadline": 3 * 60}
HABITS = {
    "pays": 36,
    "pays, and is refunded": 8,
    "cancels, then pays": 8,
    "pays in two tabs": 8,
    "cancels one of two tabs": 6,
    "picks another bank, and pays the first": 5,
    "pays before a deadline": 3,
    "pays after a deadline": 2,
    "changes the order at the bank": 7,
    "pays late": 3,
    "never returns": 10,
    "walks away": 4,
}
#: The series of refunds that staff may ask for, by what the bank can refund.
REFUNDS: dict[str, list[list[int]]] = {
    "none": [[]],
    "whole": [[PRICE]],
    "partial": [[PRICE], [100_000], [100_000, 150_000], [200_000, 300_000]],
}


@dataclass
class Customer:
    site: Site
    server: StandIn
    #: The accounts and gateways to choose from. An empty gateway leaves the choice to the shop.
    choices: list[tuple[str, str]]
    record: Record
    #: The account and the gateway of the last checkout.
    choice: tuple[str, str] = ("", "")
    #: The last that the shop gave, and when it first did.
    pay_page: str = ""
    since: float = 0

    def shop(self) -> Steps[None]:
        habit = self.record.habit
        if habit in HOLDS:
            self.record.deadline = clock.now() + HOLDS[habit]
        yield from self._save_the_order()
        if (tab := (yield from self._reach_a_bank())) is None or habit == "walks away":
            return
        yield random.uniform(1, 3)
        if habit == "cancels, then pays":
            yield from self._cancel(self._finish(tab, paid=False))
            yield from self._pay((yield from self._reach_a_bank()))
        elif habit == "pays in two tabs":
            yield from self._pay_in_two_tabs(tab)
        elif habit == "cancels one of two tabs":
            yield from self._cancel_one_of_two_tabs(tab)
        elif habit == "picks another bank, and pays the first":
            yield from self._reach_a_bank(replace=random.choice(["", "yes"]))
            yield from self._pay(tab)
        elif habit == "changes the order at the bank":
            self.record.total *= 2
            yield from self._save_the_order()
            yield from self._pay(tab)
            yield from self._pay((yield from self._reach_a_bank()))
        elif habit in ("pays late", "pays after a deadline"):
            yield HOLDS.get(habit, 2 * WINDOW + 30)
            yield from self._pay(tab, comes_back=random.random() < 0.5)
        else:
            yield from self._pay(tab, comes_back=habit != "never returns")
        if habit == "pays, and is refunded" and (bank := self.server.banks.get(tab.provider)):
            yield from self._get_refunds(random.choice(REFUNDS[bank.refunds]))

    def _save_the_order(self) -> Steps[Page]:
        hangs_until = clock.now() + self.record.hangs_for if self.record.hangs_for else 0
        return self._post("", total=str(self.record.total), hangs_until=str(hangs_until))

    def _post(self, action: str, **form: str) -> Steps[Page]:
        return self._insist(partial(self.site.browser.post, f"/orders/{self.record.order}/{action}", **form))

    def _insist(self, request: Callable[[], Page]) -> Steps[Page]:
        """Like a person, press again when the connection drops."""
        for _ in range(20):
            with suppress(Dropped):
                if (page := request()).status >= 400 and page.status != 409:
                    raise RuntimeError(f"A page answered {page.status}.")
                return page
            yield 0.5
        raise RuntimeError("The shop never answered.")

    def _reach_a_bank(self, *, replace: str = "") -> Steps[Tab | None]:
        """Press Pay, wait once for a page that reloads, and then start over with another bank."""
        for _ in range(3):
            url = (yield from self._check_out(random.choice(self.choices), replace)).location
            if "/obh/pay/" in url:
                if url != self.pay_page:
                    self.pay_page, self.since = url, clock.now()
                if tab := (yield from self._open_the_pay_page()):
                    return tab
            replace = "yes"
        return None

    def _check_out(self, choice: tuple[str, str], replace: str) -> Steps[Page]:
        account, gateway = choice
        if replace:
            for tab in self.record.tabs:
                tab.is_replaced |= choice != tab.choice if tab.provider == "obh" else account != tab.choice[0]
        self.choice = choice
        deadline = str(self.record.deadline or "")
        return self._post("pay/", account=account, gateway=gateway, replace=replace, deadline=deadline)

    def _open_the_pay_page(self) -> Steps[Tab | None]:
        for _ in range(2):
            page = yield from self._insist(partial(self.site.browser.get, self.pay_page))
            if way := page.way_to(self.server.url):
                self.record.tabs.append(
                    tab := Tab(*self._go_to_the_bank(*way), self.since + 2 * WINDOW, self.choice)
                )
                return tab
            if not page.refresh:
                break
            yield page.refresh[0]
        return None

    def _go_to_the_bank(self, url: str, fields: dict[str, str] | None) -> tuple[str, str]:
        """Open the stand-in's page, and return its code and the payment's token."""
        parts = urlsplit(url)
        code, *path = parts.path.strip("/").split("/")
        if not (bank := self.server.banks.get(code)):
            return "obh", path[-1]
        headers = Message()
        headers["Referer"] = self.server.ledger.return_urls[0]
        method, body = "POST" if fields else "GET", urlencode(fields or {}).encode()
        request = Request(method, tuple(path), parts.query, headers, body)
        if not isinstance(page := bank.route(request), Response) or page.status != 200:
            raise RuntimeError(f"The page of {code} did not open.")
        named = [*request.form.values(), *request.query.values(), *map(unquote, path)]
        return code, next(each for each in named if bank.by_token(each))

    def _pay_in_two_tabs(self, first: Tab) -> Steps[None]:
        """The second tab is the pay page again, or a new checkout. Both are paid before either returns."""
        starts_over = random.random() < 0.5
        second = yield from self._reach_a_bank(replace="yes") if starts_over else self._open_the_pay_page()
        ways_back = [(tab, self._finish(tab, paid=True)) for tab in (first, second) if tab]
        for tab, back in random.sample(ways_back, len(ways_back)):
            yield from self._come_back(tab, back)

    def _cancel_one_of_two_tabs(self, first: Tab) -> Steps[None]:
        """Either tab is the spare one, and either comes back first."""
        if (second := (yield from self._open_the_pay_page())) is None:
            yield from self._pay(first)
            return
        spare, wanted = random.sample([first, second], 2)
        paid, cancelled = self._finish(wanted, paid=True), self._finish(spare, paid=False)
        for way_back in random.sample([self._come_back(wanted, paid), self._cancel(cancelled)], 2):
            yield from way_back

    def _cancel(self, back: Return) -> Steps[None]:
        yield from self._insist(partial(self.site.browser.come_back, back))

    def _pay(self, tab: Tab | None, *, comes_back: bool = True) -> Steps[None]:
        if tab:
            back = self._finish(tab, paid=True)
            if comes_back:
                yield from self._come_back(tab, back)

    def _finish(self, tab: Tab, *, paid: bool) -> Return:
        tab.paid_at = clock.now() if paid else None
        if tab.provider == "obh":
            return Return("GET", self.server.ledger.finish(tab.token, paid=paid), {})
        return self.server.banks[tab.provider].finish(tab.token, paid=paid)

    def _come_back(self, tab: Tab, back: Return) -> Steps[None]:
        tab.way_back = WayBack.REFUSED  # Unless it turns out better.
        for _ in range(20):
            began = clock.now()
            try:
                page = self.site.browser.come_back(back)
                break
            except Dropped:
                # A killed process takes a moment to close its sockets.
                if any(at > began - 1 for at in self.site.web_kills[-1:]) and random.random() < 0.5:
                    tab.way_back = WayBack.KILLED
                    return
            yield 0.5
        else:
            raise RuntimeError("The shop never answered.")
        if page.status < 400:
            tab.way_back = WayBack.ANSWERED
        if "/obh/" in page.location:
            yield from self._insist(partial(self.site.browser.get, page.location))

    def _get_refunds(self, amounts: list[int]) -> Steps[None]:
        """Staff send each refund three times under its key, whatever they were told."""
        for key, amount in enumerate(amounts):
            self.record.refunds_asked.append(amount)
            for _ in range(3):
                yield 1
                yield from self._post("refund/", amount=str(amount), key=f"refund-{key}")
