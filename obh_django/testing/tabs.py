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

from obh_django.testing.banks import Bank
from obh_django.testing.banks.payment import Return
from obh_django.testing.ledger import Ledger


@dataclass
class Tab:
    """One tab that is on a bank's page. `token` is the bank's, or a hosted payment's reference."""

    books: Bank | Ledger
    token: str
    #: The request that would bring the customer back, once they have paid or cancelled.
    way_back: Return | None = None

    def pay(self) -> Self:
        return self._finish(paid=True)

    def cancel(self) -> Self:
        return self._finish(paid=False)

    def come_back(self) -> Any:
        """Return the shop's response. It can be repeated, as a reload would."""
        if self.way_back is None:
            raise AssertionError("Call pay() or cancel() first.")
        return browse(self.way_back.method, self.way_back.url, self.way_back.fields)

    def _finish(self, *, paid: bool) -> Self:
        if isinstance(self.books, Ledger):
            self.way_back = Return("GET", self.books.finish(self.token, paid=paid, webhook=False), {})
        else:
            self.way_back = self.books.finish(self.token, paid=paid)
        return self


def browse(method: str, url: str, fields: dict[str, str] | bytes | None = None, **options: Any) -> Any:
    """A request without cookies. Django's client wants the path without the site's script prefix."""
    parts = urlsplit(url)
    path = "/" + parts.path.removeprefix(get_script_prefix()).lstrip("/")
    with committing():
        if method == "GET":
            query = "&".join(filter(None, [parts.query, urlencode(fields or {})]))  # type: ignore[arg-type]
            return Client().get(f"{path}?{query}", secure=True, **options)
        return Client().post(path, fields, secure=True, **options)


@contextmanager
def committing() -> Iterator[None]:
    """TestCase never commits, so run the callbacks that receivers leave for the commit."""
    with ExitStack() as stack:
        for connection in connections.all(initialized_only=True):
            if connection.in_atomic_block:
                stack.enter_context(TestCase.captureOnCommitCallbacks(using=connection.alias, execute=True))
        yield
