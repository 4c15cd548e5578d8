"""The shop, the clock and the witnesses that the contract's tests share."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from itertools import count
from typing import TYPE_CHECKING, Any, ClassVar
from unittest import mock

from django.dispatch import Signal
from django.test import TestCase, override_settings
from django.utils import timezone

from obh_django import services, signals
from obh_django.accounts import Account
from obh_django.models import PaymentAttempt
from obh_django.providers import registry
from obh_django.testing.banks import StandInBank
from obh_django.testing.banks.payment import Payment
from obh_django.testing.kit import OBH
from obh_django.testing.tabs import Tab, committing

# At run time this is no TestCase, or test runners would collect the contract wherever it is imported.
if TYPE_CHECKING:
    _Case = TestCase
else:
    _Case = object

#: After each of these the caller cannot tell what the bank did. In the first group it did nothing.
UNREADABLE = (
    *("outage", "internal_error", "rate_limited", "redirect", "lost_request"),
    *("lost_answer", "cut_answer", "empty_answer", "html_502", "unknown_status"),
)
#: One try a call, so that no test sleeps. The rest undoes whatever the project has set.
_SETTINGS: dict[str, object] = {
    "OBH_MAX_TRIES": 1,
    "OBH_REPORTS": False,
    "OBH_ACCOUNTS": {},
    **dict.fromkeys(("OBH_TIMEOUT", "OBH_DEADLINE", "OBH_CHECKOUT_WINDOW", "OBH_ORDER_PREFIX")),
}


class _Log(logging.Handler):
    text = ""

    def emit(self, record: logging.LogRecord) -> None:
        self.text += f"{self.format(record)}\n"


class ContractCase(_Case):
    #: The provider's code.
    bank: ClassVar[str]
    #: One of the stand-in's `modes`, if not its usual one.
    mode: ClassVar[str] = ""
    databases = "__all__"

    obh: OBH
    stand_in: StandInBank

    def setUp(self) -> None:
        super().setUp()
        # By day, since some banks close their books at midnight.
        self._now = timezone.now().replace(hour=7, minute=0)
        self.enterContext(mock.patch.object(timezone, "now", self._tick))
        self._order_ids = count(1)
        self._listen()
        self.enterContext(override_settings(**_SETTINGS))
        switches = registry.installed(self.bank)(Account()).config.switch_names()
        self.enterContext(self.with_settings(**dict.fromkeys(switches)))
        self.obh = self.enterContext(OBH())
        self.obh.use_bank(self.bank)
        self.stand_in = self.obh.banks[self.bank]
        if self.mode:
            mode = self.stand_in.modes[self.mode]
            self.enterContext(self.with_settings(**mode.settings))
            vars(self.stand_in).update(mode.quirks)
        self.amount = self.stand_in.usual_amount

    def _tick(self) -> datetime:
        self._now += timedelta(milliseconds=1)
        return self._now

    def _listen(self) -> None:
        """Hear the log and `payment_completed`, in place of the project, whose receivers know other orders."""
        for signal in vars(signals).values():
            if isinstance(signal, Signal):
                self.enterContext(mock.patch.object(signal, "receivers", []))
        self._fulfilled: list[str] = []
        signals.payment_completed.connect(self._fulfil)

        self.log, logger = _Log(), logging.getLogger("obh_django")
        self.enterContext(mock.patch.multiple(logger, handlers=[self.log], propagate=False, disabled=False))
        self.addCleanup(logger.setLevel, logger.level)
        logger.setLevel(logging.DEBUG)

    def _fulfil(self, attempt: PaymentAttempt, **kwargs: object) -> None:
        self._fulfilled.append(attempt.order_id)

    # The shop.

    def with_settings(self, **values: object) -> override_settings:
        return override_settings(**{f"OBH_{name}": value for name, value in values.items()})

    def prepare(self, order: str = "", **details: Any) -> PaymentAttempt:
        """An attempt for a new order, unless one is named."""
        usual: dict[str, Any] = {
            "amount": self.amount,
            "description": "Tea",
            "customer_mobile": "09123456789",
        }
        order = order or f"contract-{next(self._order_ids)}"
        return services.prepare_payment(order, gateway=self.bank, **usual | details)

    def at_the_bank(self, **details: Any) -> tuple[PaymentAttempt, Tab]:
        attempt = self.prepare(**details)
        return attempt, self.obh.open_tab(attempt)

    def paid(self, **details: Any) -> tuple[PaymentAttempt, Tab]:
        attempt, tab = self.at_the_bank(**details)
        tab.pay().come_back()
        self.assert_paid_once(attempt, tab)
        return self.fresh(attempt), tab

    def fresh(self, attempt: PaymentAttempt) -> PaymentAttempt:
        return PaymentAttempt.current().get(pk=attempt.pk)

    # Time and trouble.

    def advance(self, seconds: float) -> None:
        self._now += timedelta(seconds=seconds)

    def run_worker(self, *, after: float) -> None:
        """One pass of `retry-pending`, so many seconds later."""
        self.advance(after)
        with committing():
            services.retry_pending()

    def come_to_rest(self) -> None:
        """Let a day pass, with `retry-pending` running often enough for every bank's deadline."""
        for minutes in (1, 2, 31, 60, 24 * 60):
            self.run_worker(after=minutes * 60)

    @contextmanager
    def suffering(self, fault: str, *, on: str) -> Iterator[None]:
        """Every call of that kind suffers the fault, and one at least must be made."""
        before = len(self.obh.calls)
        self.obh.inject(fault, times=None, on=on, provider=self.bank)
        try:
            yield
        finally:
            self.obh.come_up()
        self.assertIn(fault, [call.fault for call in self.obh.calls[before:]], f"No {on} call was made.")

    # What happened.

    def books(self, tab: Tab) -> Payment:
        """The stand-in's own record of that tab's payment."""
        return self.stand_in.payments[tab.token]

    def kept(self, *tabs: Tab) -> int:
        return sum(each.amount - each.refunded for each in map(self.books, tabs) if each.is_kept)

    def calls(self) -> Sequence[str]:
        return [call.kind for call in self.obh.calls if call.provider == self.bank and call.kind != "login"]

    def fulfilments(self, attempt: PaymentAttempt) -> int:
        return self._fulfilled.count(attempt.order_id)

    def assert_paid_once(self, attempt: PaymentAttempt, *tabs: Tab) -> None:
        self._assert_result(
            attempt, tabs, outcome="paid", with_staff=False, kept=attempt.amount, fulfilments=1
        )

    def assert_unpaid(self, attempt: PaymentAttempt, *tabs: Tab) -> None:
        self._assert_result(attempt, tabs, outcome="unpaid", with_staff=False, kept=0, fulfilments=0)

    def assert_still_open(self, attempt: PaymentAttempt) -> None:
        self._assert_result(attempt, (), outcome="waiting", with_staff=False, kept=0, fulfilments=0)

    def assert_with_staff(self, attempt: PaymentAttempt) -> None:
        self.assertTrue(self.fresh(attempt).needs_review, f"Staff are not told.\n{self.log.text}")

    def assert_no_crash(self) -> None:
        self.assertFalse("Traceback" in self.log.text, f"The provider's own code failed.\n{self.log.text}")

    def _assert_result(self, attempt: PaymentAttempt, tabs: Sequence[Tab], **expected: object) -> None:
        attempt = self.fresh(attempt)
        found = {
            "outcome": str(attempt.outcome),
            "with_staff": attempt.needs_review,
            "kept": self.kept(*tabs),
            "fulfilments": self.fulfilments(attempt),
        }
        self.assertEqual(found, expected, f"The calls were {self.calls()}.\n{self.log.text}")
