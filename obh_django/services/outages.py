"""Remembers, for every process, which providers are down, so that nobody waits for them."""

import logging
from collections.abc import Callable
from datetime import timedelta
from enum import Enum, auto
from functools import partial

from django.db.models import F, QuerySet
from django.utils import timezone

from obh_django.exceptions import CheckoutError, OutcomeUnknown, Trouble
from obh_django.logs import log
from obh_django.models import ProviderState, schedule
from obh_django.models.monitoring import FAILURES_IN_AN_OUTAGE
from obh_django.providers import Provider
from obh_django.services.transactions import after_commit, in_transaction, write_alias

PROBE_INTERVAL = timedelta(seconds=30)
#: A worker probes a little sooner than a page, because it can wait longer for the answer.
HEAD_START = timedelta(seconds=5)
_UP = {"failures": 0, "down_at": None}


class InOutage(Enum):
    """What a caller does about a provider that is down."""

    #: A public page. It answers at once, unless a probe is due.
    HEED = auto()
    #: A worker or the shop's code. The same, with a head start, and the first probe is due at once.
    PROBE = auto()
    #: Claimed money, staff and explicit requests always call.
    INSIST = auto()


def is_down(provider: Provider) -> bool:
    state = _rows(provider).first()
    return state is not None and (state.down_at is not None or _pause_left(state) > 0)


def _rows(provider: Provider) -> QuerySet[ProviderState]:
    return ProviderState.current().filter(account=provider.account.name, provider=provider.code)


def _pause_left(state: ProviderState) -> float:
    return (state.paused_until - timezone.now()).total_seconds() if state.paused_until else 0


class Watch:
    """Follows one round of calls. Making it raises OutcomeUnknown if the round should not start."""

    def __init__(self, provider: Provider, in_outage: InOutage, *, is_hurried: bool) -> None:
        self.provider, self.is_probe = provider, False
        state = _rows(provider).first()
        self.has_record = state is not None
        if state is None or in_outage is InOutage.INSIST:
            return
        if (pause := _pause_left(state)) > 0:
            message = f"{provider.name} has asked for a pause. Try again in {pause:.0f} s."
            raise OutcomeUnknown(message, retry_after=pause, trouble=Trouble.NOT_CALLED)
        if state.down_at or (is_hurried and state.cut_short >= FAILURES_IN_AN_OUTAGE):
            self.is_probe = _take_probe(state, in_outage)
            if not self.is_probe:
                message = f"{provider.name} is {'down' if state.down_at else 'slow'}. Try again later."
                raise OutcomeUnknown(message, trouble=Trouble.NOT_CALLED)

    def answered(self, *, was_slow: bool) -> None:
        if self.has_record:
            rows = _rows(self.provider)
            self._write(
                partial(rows.update, **_UP, paused_until=None, refusal="") if was_slow else rows.delete
            )

    def cut_short(self) -> None:
        """A hurried caller stopped waiting. The provider may be serving those who wait longer."""
        self._write(
            lambda: _row_made(self.provider).update(cut_short=F("cut_short") + 1, probed_at=timezone.now())
        )

    def failed(self, error: CheckoutError) -> None:
        if error.trouble is Trouble.SILENT or error.retry_after or not error.retryable:
            self.has_record = True
            self._write(partial(_record, self.provider, error))
        else:
            self.answered(was_slow=False)

    def _write(self, change: Callable[[], object]) -> None:
        # After any transaction of the caller's, whose lock on this shared row would hold up everyone.
        after_commit([write_alias()], change)


def _take_probe(state: ProviderState, in_outage: InOutage) -> bool:
    now, is_page = timezone.now(), in_outage is InOutage.HEED
    last = max(filter(None, [state.probed_at, state.down_at if is_page else None]), default=None)
    is_due = last is None or now >= last + PROBE_INTERVAL - (timedelta() if is_page else HEAD_START)
    unprobed = ProviderState.current().filter(pk=state.pk, probed_at=state.probed_at)
    return is_due and not in_transaction(write_alias()) and bool(unprobed.update(probed_at=now))


def _row_made(provider: Provider) -> QuerySet[ProviderState]:
    new_row = ProviderState(account=provider.account.name, provider=provider.code)
    ProviderState.current().bulk_create([new_row], ignore_conflicts=True)
    return _rows(provider)


def _record(provider: Provider, error: CheckoutError) -> None:
    now, rows = timezone.now(), _row_made(provider)
    if error.retry_after:
        rows.update(
            paused_until=now + timedelta(seconds=min(error.retry_after, schedule.LONGEST_DELAY.seconds))
        )
    if not error.retryable:
        rows.update(refusal=str(error), refused_at=now, **_UP)
    elif error.trouble is Trouble.SILENT:
        rows.update(failures=F("failures") + 1)
        if rows.filter(failures__gte=FAILURES_IN_AN_OUTAGE, down_at=None).update(down_at=now):
            log(logging.ERROR, f"{provider.name} is down for the account {provider.account.name}")
