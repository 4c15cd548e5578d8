"""Plays OBH, the bank and the customer in a merchant's tests."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Self
from unittest import TestCase as PlainTestCase
from urllib.parse import urlsplit

from django.db import connections
from django.db.models import F
from django.test import Client, TestCase, override_settings
from django.urls import reverse
from django.utils import timezone

from obh_django import conf
from obh_django.testing.ledger import SERVICE_KEY, WEBHOOK_SECRET
from obh_django.testing.server import Call, StandIn

# Models are imported late: pytest loads this module before Django is set up.
if TYPE_CHECKING:
    from obh_django.models import PaymentAttempt
    from obh_django.services import Tally
    from obh_django.validation import Order


class OBH:
    """A context manager that starts a stand-in OBH and points the app at it.

    A `target` is an attempt, or an order, which stands for its latest attempt.
    """

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self.server = stack.enter_context(StandIn())
            self.server.ledger.return_urls = [f"http://testserver{reverse('obh:return')}"]
            self.server.ledger.clock = lambda: timezone.now().timestamp()
            stack.enter_context(
                override_settings(
                    OBH_BASE_URL=self.server.url,
                    OBH_SERVICE_KEY=SERVICE_KEY,
                    OBH_WEBHOOK_SECRET=WEBHOOK_SECRET,
                    OBH_SIMULATOR=True,
                    OBH_RETURN_URL=None,
                )
            )
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._stack.close()

    @property
    def payments(self) -> list[dict[str, Any]]:
        """Every payment that the stand-in holds, as OBH's API would show it."""
        return list(self.server.ledger.payments.values())

    @property
    def calls(self) -> list[Call]:
        return self.server.calls

    def pay(self, target: PaymentAttempt | Order, *, come_back: bool = True) -> PaymentAttempt:
        """The customer pays. With `come_back=False`, nothing tells the shop yet."""
        return self._finish(target, paid=True, come_back=come_back)

    def fail(self, target: PaymentAttempt | Order, *, come_back: bool = True) -> PaymentAttempt:
        """The customer cancels at the bank."""
        return self._finish(target, paid=False, come_back=come_back)

    def walk_away(self, target: PaymentAttempt | Order) -> PaymentAttempt:
        """The customer closes the bank's tab, and the attempt ages until `retry-pending` abandons it."""
        attempt = self._at_the_bank(target)
        age = 2 * conf.checkout_window() + timedelta(seconds=1)
        attempt.current().filter(pk=attempt.pk).update(created_at=F("created_at") - age)
        self.retry_pending(attempt.order_id)
        return self._find(attempt)

    def send_webhook(self, target: PaymentAttempt | Order) -> Any:
        """OBH sends a signed webhook about a finished payment. Returns the shop's response."""
        attempt, ledger = self._find(target), self.server.ledger
        reference = attempt.reference or ledger.orders.get(attempt.external_order_id)
        if reference is None or ledger.payments[reference]["status"] == "pending":
            raise AssertionError(f"{attempt} is unfinished. Call pay() or fail() with come_back=False first.")
        body, headers = ledger.webhook(reference)
        with self._committing():
            return Client().post(
                reverse("obh:webhook"), body, "application/json", secure=True, headers=headers
            )

    def drop_answer(self, times: int = 1) -> None:
        """OBH does the work of the next calls, but their answers never arrive."""
        self.inject("lost_answer", times=times)

    def go_down(self) -> None:
        self.inject("outage", times=None)

    def come_up(self) -> None:
        """End the outage, and any other fault."""
        self.server.faults.clear()

    def inject(self, fault: str, *, times: int | None = 1, on: str = "any") -> None:
        self.server.faults.inject(fault, times=times, on=on)

    def retry_pending(self, order: Order | None = None) -> Tally:
        """Run `retry-pending` on every unfinished order, or on one, without waiting for its schedule."""
        from obh_django import services
        from obh_django.models import HistoryEntry, PaymentAttempt

        if order is None:
            PaymentAttempt.current().exclude(check_at=None).update(check_at=timezone.now())
            HistoryEntry.current().exclude(deliver_at=None).update(deliver_at=timezone.now())
        with self._committing():
            return services.retry_pending(order=order)

    def _finish(self, target: PaymentAttempt | Order, *, paid: bool, come_back: bool) -> PaymentAttempt:
        from obh_django.services.delivery import undelivered

        attempt = self._at_the_bank(target)
        url = urlsplit(self.server.ledger.finish(str(attempt.reference), paid=paid, webhook=False))
        if come_back:
            with self._committing():
                Client().get(f"{url.path}?{url.query}", secure=True)
            # In production a receiver's error is logged and retried. In a test it should be seen.
            if failed := undelivered().filter(attempt=attempt, failures__gt=0).first():
                raise AssertionError(f"A receiver of {failed.signal} raised {failed.last_error}")
        return self._find(attempt)

    def _at_the_bank(self, target: PaymentAttempt | Order) -> PaymentAttempt:
        attempt = self._find(target)
        if attempt.status == "started":
            with self._committing():
                Client().get(attempt.get_absolute_url(), secure=True)
            attempt = self._find(attempt)
        if not attempt.checkout_url:
            raise AssertionError(f"{attempt} is {attempt.status}, so the customer never reached the bank.")
        return attempt

    def _find(self, target: PaymentAttempt | Order) -> PaymentAttempt:
        from obh_django.models import PaymentAttempt

        rows = PaymentAttempt.current()
        attempt = (
            rows.filter(pk=target.pk) if isinstance(target, PaymentAttempt) else rows.for_order(target)
        ).last()
        if attempt is None:
            raise AssertionError(f"{target!r} has no payment attempt. Check out first.")
        return attempt

    @contextmanager
    def _committing(self) -> Iterator[None]:
        """TestCase never commits, so run the callbacks that receivers leave for the commit."""
        with ExitStack() as stack:
            for connection in connections.all(initialized_only=True):
                if connection.in_atomic_block:
                    stack.enter_context(
                        TestCase.captureOnCommitCallbacks(using=connection.alias, execute=True)
                    )
            yield


class OBHTestMixin(PlainTestCase):
    """Gives each test of a Django test case `self.obh`."""

    obh: OBH

    def setUp(self) -> None:
        self.obh = self.enterContext(OBH())
        super().setUp()
