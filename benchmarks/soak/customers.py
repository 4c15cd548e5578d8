"""Customers who use the example shop over HTTP, and put up with its crashes."""

import random
import time
from contextlib import suppress
from urllib.parse import urljoin

import requests

CSRF = "x" * 32
HABITS = {"pays": 60, "never returns": 15, "cancels, then pays": 10, "pays in two tabs": 5, "walks away": 10}


class Customer:
    def __init__(self, shop: str, session: requests.Session) -> None:
        self.shop, self.session = shop, session
        session.trust_env = False
        session.cookies.set("csrftoken", CSRF)

    def go(self, url: str, **form: str) -> str | None:
        """Return where the page redirects to. Like a person, press again when the connection drops."""
        for _ in range(10):
            with suppress(requests.RequestException):
                method, data = ("POST", {"csrfmiddlewaretoken": CSRF, **form}) if form else ("GET", None)
                response = self.session.request(method, url, data=data, allow_redirects=False, timeout=60)
                if response.status_code >= 500:
                    raise RuntimeError(f"{url} answered {response.status_code}.")
                return urljoin(url, response.headers["Location"]) if response.is_redirect else None
            time.sleep(0.2)
        return None

    def reach_the_bank(self, order: str, **form: str) -> str | None:
        for _ in range(4):
            pay_page = self.go(f"{order}pay/", **{"gateway": "sadad", **form})
            if pay_page and "/obh/pay/" in pay_page and (bank := self.go(pay_page)):
                return bank
        return None

    def finish(self, bank: str | None, action: str, *, returns: bool = True) -> None:
        if bank and (back := self.go(bank, action=action)) and returns:
            self.go(back)

    def shop_once(self, product: int) -> None:
        [habit] = random.choices(list(HABITS), list(HABITS.values()))
        order = self.go(f"{self.shop}/buy/{product}/", buy="yes")
        if order is None:
            raise RuntimeError("The shop never answered.")
        bank = self.reach_the_bank(order)
        if habit == "cancels, then pays":
            self.finish(bank, "cancel")
            bank = self.reach_the_bank(order)
        elif habit == "pays in two tabs":
            self.finish(self.reach_the_bank(order, gateway="mellat", start_over="yes"), "pay")
        if habit != "walks away":
            self.finish(bank, "pay", returns=habit != "never returns")
