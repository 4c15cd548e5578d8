"""Remembers, for every process, which providers are in trouble, so that nobody waits for them.

Opening and verifying are judged apart, so that a success of one never hides trouble with the other.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import partial
from typing import Self

from django.core.exceptions import ImproperlyConfigured
from django.db import transaction
from django.db.models import F, Q, QuerySet
from django.utils import timezone
from django.utils.crypto import salted_hmac

from obh_django.exceptions import OutcomeUnknown, ServiceRefused, Trouble
from obh_django.logs import log
from obh_django.models import PaymentAttempt, ProviderState, schedule
from obh_django.providers import Bank, Opened
from obh_django.providers.provider import Provider
from obh_django.services.calling.budgets import Budget
from obh_django.services.transactions import after_commit, in_transaction, write_alias

#: This many failures in a row are trouble.
IN_A_ROW = 3
#: One call is let through this often to a provider that is down. A worker's comes first, since it can wait longer.
PROBE_INTERVAL = timedelta(seconds=30)
EARLY_PROBE_INTERVAL = timedelta(seconds=25)
#: The same after a bank has refused an account, since banks lock accounts that keep giving a wrong password.
REFUSAL_INTERVAL = timedelta(minutes=1)
#: With no new customers there may be no verify to show that a bank is back, so they return after this.
VERIFY_REST = timedelta(minutes=5)
#: A spare bank may get no opening to show that it is back, so its errors are forgotten after this long without one.
BUSY_MEMORY = timedelta(hours=1)
#: Calls that count with opening. Refunds, reports and the like count for nothing.
_OPENING = {"open", "inquire", "ping", "offer", "create", "read", "gateways"}


@dataclass
class Condition:
    """What is known of one provider, for one account."""

    provider: Provider
    #: Silence is shared by the accounts that reach it in the same way. The rest is one account's.
    shared: ProviderState
    own: ProviderState

    @classmethod
    def of(cls, provider: Provider) -> Self:
        return cls.of_each([provider])[0]

    @classmethod
    def of_each(cls, providers: Sequence[Provider]) -> list[Self]:
        """With one query."""
        names = [(_shared_name(each), each.account.name) for each in providers]
        stored = ProviderState.current().filter(account__in={name for pair in names for name in pair})
        rows = {(row.account, row.provider): row for row in stored}
        return [
            cls(
                each,
                *(rows.get((n, each.code)) or ProviderState(account=n, provider=each.code) for n in pair),
            )
            for each, pair in zip(providers, names, strict=True)
        ]

    @property
    def is_silent(self) -> bool:
        return self.shared.down_at is not None

    @property
    def is_busy(self) -> bool:
        is_recent = self.own.probed_at is not None and timezone.now() < self.own.probed_at + BUSY_MEMORY
        return is_recent and len(self.own.busy_orders or ()) >= IN_A_ROW

    @property
    def verify_error(self) -> str | None:
        """The last one, for as long as the bank counts as unable to verify."""
        orders = {order for row in (self.shared, self.own) for order in row.unverified_orders or ()}
        if len(orders) < IN_A_ROW:
            return None
        at, error = max((e.unverified_at, e.verify_error) for e in (self.shared, self.own) if e.unverified_at)
        return error if timezone.now() < at + VERIFY_REST else None

    @property
    def pause(self) -> float:
        until = self.own.paused_until
        return max(0, (until - timezone.now()).total_seconds()) if until else 0

    @property
    def state(self) -> str:
        troubles = {
            "down": self.is_silent or self.is_busy,
            "cannot_verify": self.verify_error,
            "refused": self.own.refusal,
            "paused": self.pause,
        }
        return next((state for state, applies in troubles.items() if applies), "up")

    # Before a call.

    def would_open(self) -> bool:
        """Whether a customer should be kept waiting for it, while another bank could serve them."""
        gates = self._gates("open", Budget.customer(self.provider.account))
        return not self.pause and not self.verify_error and all(gate.is_due for gate in gates)

    def admit(self, method: str, budget: Budget, attempt: PaymentAttempt | None) -> bool:
        """Raise unless the call may be made. Return whether it is the one that is let through, which gets one try."""
        name = self.provider.name
        is_obh_check = budget.insists and (method == "ping" or bool(attempt and attempt.is_trial))
        if method == "verify" or is_obh_check:
            return False
        if self.pause and not budget.insists:
            message = f"{name} has asked for a pause. Try again in {self.pause:.0f} s."
            raise OutcomeUnknown(message, retry_after=self.pause, trouble=Trouble.NOT_CALLED)
        if method == "open" and self.verify_error and not budget.insists:
            raise OutcomeUnknown(
                f"{name} cannot verify payments. Try again later.", trouble=Trouble.NOT_CALLED
            )
        for gate in (gates := self._gates(method, budget)):
            if not gate.let_through():
                raise gate.error
        return bool(gates)

    def _gates(self, method: str, budget: Budget) -> list["_Gate"]:
        gates = []
        if self.own.refusal and isinstance(self.provider, Bank):
            refused = ServiceRefused(self.own.refusal, trouble=Trouble.NOT_CALLED)
            gates.append(_Gate(self.own, "refused_at", REFUSAL_INTERVAL, refused))
        down = OutcomeUnknown(f"{self.provider.name} is down. Try again later.", trouble=Trouble.NOT_CALLED)
        if self.is_silent and method in _OPENING and not budget.insists:
            interval, since = (
                (EARLY_PROBE_INTERVAL, None) if budget.probes_early else (PROBE_INTERVAL, self.shared.down_at)
            )
            gates.append(_Gate(self.shared, "probed_at", interval, down, since))
        elif self.is_busy and method == "open" and not budget.insists:
            gates.append(_Gate(self.own, "probed_at", PROBE_INTERVAL, down))
        return gates

    @contextmanager
    def budget_for_a_waiting_page(self) -> Iterator[Budget]:
        """One at a time gets the customer's seconds. Otherwise a bank that is only slow could serve none of them."""
        now, account, row = timezone.now(), self.provider.account, _stored(self.own)
        until = now + timedelta(seconds=account.deadline())
        if not row.filter(Q(lent_until=None) | Q(lent_until__lte=now)).update(lent_until=until):
            yield Budget.page(account)
            return
        try:
            yield replace(Budget.customer(account), tries=1)
        finally:
            row.filter(lent_until=until).update(lent_until=None)

    # After a call.

    def record(self, method: str, result: object, attempt: PaymentAttempt | None) -> None:
        if isinstance(result, ImproperlyConfigured) or method in ("refund", "look_up_refund"):
            return
        if retry_after := getattr(result, "retry_after", None):
            pause = min(timedelta(seconds=retry_after), schedule.LONGEST_DELAY)
            self._set(self.own, paused_until=timezone.now() + pause)
        elif not isinstance(result, Exception):
            self._set(self.own, paused_until=None)
        order = attempt.order_id if attempt else ""
        if method == "verify":
            self._record_verify(result, order)
        elif method in _OPENING:
            self._record_opening(method, result, order)

    def _record_opening(self, method: str, result: object, order: str) -> None:
        if _is_silence(result):
            return self._edit(self.shared, self._count_silence)
        self._set(self.shared, failures=0, down_at=None, probed_at=None)
        if isinstance(result, ServiceRefused):
            return self._set(self.own, refusal=str(result), refused_at=timezone.now())
        self._set(self.own, refusal="", refused_at=None)
        if isinstance(result, Opened):
            self._set(self.own, busy_orders=None)
        elif method == "open" and getattr(result, "trouble", None) is Trouble.BUSY and not self.is_busy:
            self._edit(self.own, partial(self._count_busy, order))

    def _record_verify(self, result: object, order: str) -> None:
        if _is_silence(result) or isinstance(result, ServiceRefused):
            row = self.shared if _is_silence(result) else self.own
            if order not in (*(self.shared.unverified_orders or ()), *(self.own.unverified_orders or ())):
                self._edit(row, partial(self._count_unverified, order, str(result)))
        else:
            for row in (self.shared, self.own):
                self._set(row, unverified_orders=None, unverified_at=None, verify_error="")

    def _count_silence(self, row: ProviderState) -> None:
        row.failures += 1
        if row.failures >= IN_A_ROW and not row.down_at:
            row.down_at = timezone.now()
            self._log("%s is down for the account %s")

    def _count_busy(self, order: str, row: ProviderState) -> None:
        row.busy_orders, row.probed_at = sorted({*(row.busy_orders or ()), order}), timezone.now()
        if len(row.busy_orders) == IN_A_ROW:
            self._log("%s opens no payments for the account %s")

    def _count_unverified(self, order: str, error: str, row: ProviderState) -> None:
        if order not in (row.unverified_orders or ()):
            row.unverified_orders = [*(row.unverified_orders or ()), order]
            row.unverified_at, row.verify_error = timezone.now(), error
            if self.verify_error:
                self._log("%s cannot verify payments for the account %s")

    def _log(self, template: str) -> None:
        log(logging.ERROR, template, self.provider.name, self.provider.account.name)

    def _set(self, row: ProviderState, **fields: object) -> None:
        """It writes nothing while all is well."""
        if any(getattr(row, name) != value for name, value in fields.items()):
            self._edit(row, lambda locked: vars(locked).update(fields))

    def _edit(self, row: ProviderState, change: Callable[[ProviderState], None]) -> None:
        def write() -> None:
            _stored(self.own)  # health() finds an account that a function gives by its own row.
            stored = _stored(row)
            with transaction.atomic(using=write_alias()):
                if stored.update(failures=F("failures")):  # A lock that SQLite waits for too.
                    row.reload()
                    change(row)
                    row.save(using=write_alias())

        # After any transaction of the caller's, whose lock on this shared row would hold up everyone.
        after_commit([write_alias()], write)


@dataclass
class _Gate:
    """Lets one call through in each `interval`, which `column` keeps the start of."""

    row: ProviderState
    column: str
    interval: timedelta
    error: Exception
    not_before: datetime | None = None

    @property
    def is_due(self) -> bool:
        last = max(filter(None, [getattr(self.row, self.column), self.not_before]), default=None)
        return last is None or timezone.now() >= last + self.interval

    def let_through(self) -> bool:
        unchanged = ProviderState.current().filter(
            pk=self.row.pk, **{self.column: getattr(self.row, self.column)}
        )
        if not self.is_due or in_transaction(write_alias()):
            return False
        setattr(self.row, self.column, now := timezone.now())
        return bool(unchanged.update(**{self.column: now}))


def _is_silence(result: object) -> bool:
    return isinstance(result, OutcomeUnknown) and result.trouble is Trouble.SILENT


def _shared_name(provider: Provider) -> str:
    url, proxy = provider.network_path()
    path = f"{url} {provider.account.timeout()} {proxy.value if proxy else ''}"
    return "@" + salted_hmac("obh_django", path, algorithm="sha256").hexdigest()[:32]


def _stored(row: ProviderState) -> QuerySet[ProviderState]:
    if row.pk is None:
        key = {"account": row.account, "provider": row.provider}
        ProviderState.current().bulk_create([ProviderState(**key)], ignore_conflicts=True)
        row.pk = ProviderState.current().get(**key).pk
    return ProviderState.current().filter(pk=row.pk)
