"""Plays OBH, the banks and the customer in a merchant's tests."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Self
from unittest import TestCase as PlainTestCase
from unittest import mock

from django.conf import settings
from django.db.models import F
from django.test import override_settings
from django.urls import reverse
from django.utils import timezone

from obh_django import accounts
from obh_django.providers import registry
from obh_django.testing import sandbox
from obh_django.testing.server import Call, StandIn
from obh_django.testing.tabs import Tab, browse, committing

# Models are imported late: pytest loads this module before Django is set up.
if TYPE_CHECKING:
    from obh_django.models import PaymentAttempt
    from obh_django.services import Tally
    from obh_django.testing.banks import Bank
    from obh_django.validation import Order

    Target = PaymentAttempt | Order

_AS_AT_OBH = {"kept": "completed", "cancelled": "failed", "returned": "failed"}


class OBH:
    """A context manager that starts stand-ins for OBH and the banks, and points the app at them.

    A `target` is an attempt, or an order, which stands for its latest attempt.
    """

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            real_now, self._ahead = timezone.now, timedelta()
            stack.enter_context(mock.patch.object(timezone, "now", lambda: real_now() + self._ahead))  # noqa: PT008
            self.server = stack.enter_context(StandIn())
            self.server.ledger.return_urls = [sandbox.return_url()]
            self.server.ledger.clock = lambda: timezone.now().timestamp()
            sandbox.add_stand_ins(self.server)
            plain, further = sandbox.projects_own_settings(self.server), sandbox.further_accounts(self.server)
            stack.enter_context(override_settings(**plain, OBH_ACCOUNTS=further))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._stack.close()

    def use_bank(self, *banks: str) -> None:
        """New checkouts go straight to these banks, tried in this order. With none, they go to hosted OBH."""
        self._require(banks)
        self._set(sandbox.plain_settings(self.server, banks))

    def use_hosted(self) -> None:
        """New checkouts go to hosted OBH."""
        self.use_bank()

    def advance(self, **duration: float) -> None:
        """Move the clock of the app and the stand-ins forward. It takes the arguments of `timedelta`."""
        self._ahead += timedelta(**duration)

    def add_account(self, name: str, *banks: str) -> None:
        """Add a merchant account with credentials of its own at these banks. With none, it is hosted."""
        self._require(banks)
        own, others = (
            sandbox.account_settings(self.server, name, banks, has_key=True),
            accounts.further_accounts(),
        )
        if not isinstance(others, Mapping):
            raise AssertionError("OBH_ACCOUNTS is a function. Add the account where that function looks.")
        self._set({"OBH_ACCOUNTS": {**others, name: own}})

    @property
    def banks(self) -> Mapping[str, Bank]:
        return self.server.banks

    @property
    def payments(self) -> list[dict[str, Any]]:
        """Every hosted payment, as OBH's API would show it, and then the shop's sessions at the banks."""
        from obh_django.models import BankSession

        payments = list(self.server.ledger.payments.values())
        has_banks = any(bank.payments for bank in self.banks.values())
        for session in BankSession.current().select_related("attempt") if has_banks else ():
            if payment := self.banks[session.bank].by_token(session.whole_token):
                payments.append(
                    {
                        "reference": session.attempt.reference,
                        "externalOrderId": session.attempt.external_order_id,
                        "gateway": session.bank,
                        "amount": str(payment.amount),
                        "description": session.attempt.description,
                        "status": _AS_AT_OBH.get("kept" if payment.is_kept else payment.state, "pending"),
                    }
                )
        return payments

    @property
    def calls(self) -> list[Call]:
        return self.server.calls

    def kept(self, order: Order | None = None) -> int:
        """The rials that the banks have kept for the shop, or for one order, less what they have refunded."""
        from obh_django.models import BankSession, PaymentAttempt

        hosted = [each for each in self.server.ledger.payments.values() if each["status"] == "completed"]
        direct = [each for bank in self.banks.values() for each in bank.payments.values() if each.is_kept]
        if order is not None:
            attempts = PaymentAttempt.current().for_order(order)
            ids = {attempt.external_order_id for attempt in attempts}
            tokens = {session.whole_token for session in BankSession.current().filter(attempt__in=attempts)}
            hosted = [each for each in hosted if each["externalOrderId"] in ids]
            direct = [each for each in direct if each.token in tokens]
        return sum(int(each["amount"]) for each in hosted) + sum(
            each.amount - each.refunded for each in direct
        )

    def open_tab(self, target: Target) -> Tab:
        """The customer opens the pay page in a new tab, and reaches the bank."""
        attempt = self._find(target)
        before = self._tab(attempt, shown=True)
        self._skip_waits(attempt)
        browse("GET", attempt.get_absolute_url())
        attempt = self._find(attempt)
        tab = self._tab(attempt, shown=True)
        if tab is None or (attempt.is_direct and tab == before):
            raise AssertionError(f"{attempt} is {attempt.status}, so the customer never reached the bank.")
        return tab

    def pay(self, target: Target, *, come_back: bool = True) -> PaymentAttempt:
        """The customer pays. With `come_back=False`, nothing tells the shop yet."""
        return self._finish(target, paid=True, come_back=come_back)

    def fail(self, target: Target, *, come_back: bool = True) -> PaymentAttempt:
        """The customer cancels at the bank."""
        return self._finish(target, paid=False, come_back=come_back)

    def walk_away(self, target: Target) -> PaymentAttempt:
        """The customer closes the bank's tab, and the attempt ages until `retry-pending` abandons it."""
        attempt = self._find(target)
        self._at_the_bank(attempt)
        age = 2 * attempt.window + timedelta(seconds=1)
        attempt.current().filter(pk=attempt.pk).update(created_at=F("created_at") - age)
        self.retry_pending(attempt.order_id)
        return self._find(attempt)

    def send_webhook(self, target: Target) -> Any:
        """OBH sends a signed webhook about a finished payment, or a bank's callback comes. Returns the response."""
        attempt, ledger = self._find(target), self.server.ledger
        unfinished = AssertionError(
            f"{attempt} is unfinished. Call pay() or fail() with come_back=False first."
        )
        self._skip_waits(attempt)
        if attempt.is_direct:
            tab = self._at_the_bank(attempt)
            if self.banks[tab.books.name].payments[tab.token].callback is None:  # type: ignore[union-attr]
                raise unfinished
            return tab.pay().come_back()  # A finished payment gives the callback that it gave before.
        reference = attempt.reference or ledger.orders.get(attempt.external_order_id)
        if reference is None or ledger.payments[reference]["status"] == "pending":
            raise unfinished
        body, headers = ledger.webhook(reference)
        url = reverse("obh:webhook", args=[] if attempt.account == accounts.DEFAULT else [attempt.account])
        return browse("POST", url, body, content_type="application/json", headers=headers)

    def drop_answer(self, times: int = 1) -> None:
        """The provider does the work of the next calls, but their answers never arrive."""
        self.inject("lost_answer", times=times)

    def go_down(self, provider: str | None = None) -> None:
        self.inject("outage", times=None, provider=provider)

    def come_up(self) -> None:
        """End the outage, and any other fault. The shop knows it at once."""
        from obh_django.models import Breaker, PaymentAttempt

        for faults in (self.server.faults, *self.server.own_faults.values()):
            faults.clear()
        Breaker.current().delete()
        PaymentAttempt.current().exclude(polled_at=None, opening_at=None).update(
            polled_at=None, opening_at=None
        )

    def inject(
        self, fault: str, *, times: int | None = 1, on: str = "any", provider: str | None = None
    ) -> None:
        """`provider` is "obh" or a bank. Without it, the fault strikes whichever is called."""
        self._require([] if provider in (None, "obh") else [str(provider)])
        faults = self.server.own_faults[provider] if provider else self.server.faults
        faults.inject(fault, times=times, on=on)

    def retry_pending(self, order: Order | None = None) -> Tally:
        """Run `retry-pending` on every unfinished order, or on one, without waiting for its schedule."""
        from obh_django import models, services

        if order is None:
            models.Breaker.current().delete()
            for model in (models.PaymentAttempt, models.Report):
                model.current().exclude(check_at=None).update(check_at=timezone.now())
            models.HistoryEntry.current().exclude(deliver_at=None).update(deliver_at=timezone.now())
        with committing():
            return services.retry_pending(order=order)

    def _finish(self, target: Target, *, paid: bool, come_back: bool) -> PaymentAttempt:
        attempt = self._find(target)
        tab = self._at_the_bank(attempt)
        tab = tab.pay() if paid else tab.cancel()
        if come_back:
            self._skip_waits(attempt)
            tab.come_back()
            # In production a receiver's error is logged and retried. In a test it should be seen.
            if failed := attempt.undelivered_signals().exclude(last_error="").first():
                raise AssertionError(f"A receiver of {failed.signal} raised {failed.last_error}")
        return self._find(attempt)

    def _at_the_bank(self, attempt: PaymentAttempt) -> Tab:
        # A test that ends an attempt before anyone has opened its pay page means a tab that was already there.
        return self._tab(attempt, shown=bool(attempt.is_open)) or self.open_tab(attempt)

    def _tab(self, attempt: PaymentAttempt, *, shown: bool) -> Tab | None:
        """The newest tab that the attempt has."""
        if not attempt.is_direct:
            return Tab(self.server.ledger, str(attempt.reference)) if attempt.checkout_url else None
        sessions = attempt.read_sessions()
        session = sessions.exclude(shown_at=None).last() or (None if shown else sessions.last())
        return Tab(self.banks[session.bank], session.whole_token) if session else None

    def _skip_waits(self, attempt: PaymentAttempt) -> None:
        """A customer takes longer than a test, so the limits on calls have run out by the time that they act."""
        from obh_django.models import Breaker

        attempt.write(polled_at=None, opening_at=None)
        # A gateway that cannot verify stays closed, as it would for minutes.
        resting = Breaker.current().exclude(retry_at=None).exclude(kind="verifying")
        resting.update(retry_at=timezone.now() - timedelta(hours=1))

    def _find(self, target: Target) -> PaymentAttempt:
        from obh_django.models import PaymentAttempt

        rows = PaymentAttempt.current()
        attempt = (
            rows.filter(pk=target.pk) if isinstance(target, PaymentAttempt) else rows.for_order(target)
        ).last()
        if attempt is None:
            raise AssertionError(f"{target!r} has no payment attempt. Check out first.")
        return attempt

    def _require(self, banks: Iterable[str]) -> None:
        sandbox.add_stand_ins(self.server)  # The test may have changed OBH_PROVIDERS.
        for code in set(banks) - self.banks.keys():
            if code in registry.BANKS:
                raise ValueError(
                    f"The provider {code!r} needs a stand_in with that code, to be played in tests."
                )
            raise ValueError(f"There is no bank {code!r}. Choose from {', '.join(self.banks)}.")

    def _set(self, values: Mapping[str, object]) -> None:
        """In place, since another override would have to end in the right order among the test's own."""
        for name, value in values.items():
            setattr(settings, name, value)


class OBHTestMixin(PlainTestCase):
    """Gives each test of a Django test case `self.obh`."""

    obh: OBH

    def setUp(self) -> None:
        self.obh = self.enterContext(OBH())
        super().setUp()
