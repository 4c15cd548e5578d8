"""As much of a browser as the shop's pages need. It is cheap, since it shares the cores with the shop."""

import html
import re
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

from obh_django.testing.banks.payment import Return

CSRF = "x" * 32


class Dropped(Exception):
    """The shop's worker died, or is not there yet."""


class ErrorPage(Exception):
    """The shop answered with an error's status."""


class BankPage(NamedTuple):
    provider: str
    token: str


def read_bank_page(location: str, body: str) -> BankPage | None:
    """Where a response of the pay page sends the customer, if that is to a bank."""
    if found := re.search(r'name="RefId" value="(\w+)"', body):
        return BankPage("mellat", found[1])
    if found := re.fullmatch(r"https?://[^/]+/(zarinpal|sadad|digipay|bank)\b.*[/=]([\w-]+)", location):
        return BankPage("obh" if found[1] == "bank" else found[1], found[2])
    return None


@dataclass(frozen=True)
class Page:
    status: int
    location: str
    body: str

    @property
    def refresh(self) -> tuple[int, str] | None:
        """After how many seconds the page loads which address."""
        found = re.search(r'http-equiv="refresh" content="(\d+); ?url=([^"]+)"', self.body)
        return (int(found[1]), html.unescape(found[2])) if found else None


@dataclass(frozen=True)
class Browser:
    """It speaks only to this port on loopback, whatever host an address names."""

    port: int

    def get(self, url: str) -> Page:
        return self._request("GET", url, None)

    def post(self, url: str, **form: str) -> Page:
        return self._request("POST", url, urlencode(form))

    def come_back(self, back: Return) -> Page:
        if back.method == "POST":
            return self._request("POST", back.url, urlencode(back.fields))
        return self.get(f"{back.url}?{urlencode(back.fields)}" if back.fields else back.url)

    def _request(self, method: str, url: str, body: str | None) -> Page:
        parts = urlsplit(url)
        headers = {
            "Cookie": f"csrftoken={CSRF}",
            "X-CSRFToken": CSRF,
            "Content-Type": "application/x-www-form-urlencoded",
            "Connection": "close",
        }
        try:
            with closing(HTTPConnection("127.0.0.1", self.port, timeout=120)) as connection:
                connection.request(method, f"{parts.path}?{parts.query}", body, headers)
                response = connection.getresponse()
                page = Page(response.status, response.getheader("Location", ""), response.read().decode())
        except (OSError, HTTPException) as error:
            raise Dropped(type(error).__name__) from None
        if page.status >= 400 and page.status != 409:
            raise ErrorPage(f"{re.sub('[0-9a-f-]{36}', '<id>', parts.path)} answered {page.status}.")
        return page
