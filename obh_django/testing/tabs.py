"""A customer's browser, for tests."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import urlencode, urlsplit

from django.db import connections
from django.test import Client, TestCase
from django.urls import get_script_prefix

from obh_django.testing.banks import StandInBank
from obh_django.testing.banks.payment import Return
from obh_django.testing.ledger import Ledger


@dataclass
class Tab:
    """One tab that is on a bank's page. `token` is the bank's, or a hosted payment's reference."""

    books: StandInBank | Ledger
    token: str
    #: The request that would bring the customer back, once they have paid or cancelled.
    way_back: Return | None = None

    def pay(self, *, card_owner: str = "", choice: str = "") -> Self:
        """`card_owner` is the national id of the card's owner. `choice` is a way to pay that the page offers."""
        return self._finish(paid=True, card_owner=card_owner, choice=choice)

    def cancel(self) -> Self:
        return self._finish(paid=False)

    def come_back(self) -> Any:
        """Return the shop's response. It can be repeated, as a reload would."""
        if self.way_back is None:
            raise AssertionError("Call pay() or cancel() first.")
        return browse(**vars(self.way_back))

    def _finish(self, *, paid: bool, **options: str) -> Self:
        if isinstance(self.books, Ledger):
            self.way_back = Return("GET", self.books.finish(self.token, paid=paid, webhook=False), {})
        else:
            self.way_back = self.books.finish(self.token, paid=paid, **options)
        return self


def browse(method: str, url: str, fields: Any = None, as_json: bool = False, **options: Any) -> Any:
    """A request without cookies. Django's client wants the path without the site's script prefix."""
    parts = urlsplit(url)
    path = "/" + parts.path.removeprefix(get_script_prefix()).lstrip("/")
    with committing():
        if method == "GET":
            query = "&".join(filter(None, [parts.query, urlencode(fields or {})]))
            return Client().get(f"{path}?{query}", secure=True, **options)
        if as_json:
            options["content_type"] = "application/json"
        return Client().post(f"{path}?{parts.query}", fields, secure=True, **options)


@contextmanager
def committing() -> Iterator[None]:
    """TestCase never commits, so run the callbacks that receivers leave for the commit."""
    with ExitStack() as stack:
        for connection in connections.all(initialized_only=True):
            if connection.in_atomic_block:
                stack.enter_context(TestCase.captureOnCommitCallbacks(using=connection.alias, execute=True))
        yield
