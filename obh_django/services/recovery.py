"""One pass of `retry-pending`. Threads only call OBH; the caller's thread does all the database work."""

import logging
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Self, TypeVar

from django.core.exceptions import ImproperlyConfigured
from django.db.models import Model, Q, QuerySet
from django.utils import timezone

from obh_django.client import Patience
from obh_django.exceptions import OutcomeUnknown, ServiceRefused
from obh_django.logs import log
from obh_django.models import Answer, Cause, HistoryEntry, LostRace, PaymentAttempt, Route, Status, schedule
from obh_django.services import backlog
from obh_django.services.delivery import UNFINISHED, deliver, lease_signal
from obh_django.services.scheduling import pause_until, reschedule
from obh_django.services.sync import NO_ANSWER, ask, record
from obh_django.services.transactions import refuse_in_any_transaction
from obh_django.validation import Order

Row = TypeVar("Row", bound=Model)

BATCH_SIZE = 100
#: Counted apart for reads and resends, since OBH can fail at one while it serves the other.
FAILURES_IN_AN_OUTAGE = 16
#: One try, short enough that waiting for a thread and then calling both fit in the lease.
PATIENCE = Patience(tries=1, seconds=schedule.LEASE.total_seconds() / 3)


@dataclass(kw_only=True)
class Tally:
    """What a pass did, and what is left. docs/production.md describes each field."""

    resent: int = 0
    read: int = 0
    completed: int = 0
    abandoned: int = 0
    delivered: int = 0
    unanswered: int = 0
    failed_deliveries: int = 0
    errors: int = 0
    ended_early: bool = False
    refused: str | None = None
    backlog: int = 0
    oldest_age: float | None = None
    needing_review: int = 0

    @property
    def exit_status(self) -> int:
        if self.refused:
            return 2
        return int(bool(self.unanswered or self.failed_deliveries or self.errors or self.ended_early))

    def with_backlog(self) -> Self:
        self.backlog, self.oldest_age = backlog.measure()
        self.needing_review = PaymentAttempt.current().needing_review().count()
        return self


def retry_pending(
    *,
    workers: int = 8,
    limit: int | None = None,
    order: Order | None = None,
    stop: threading.Event | None = None,
    progress: Callable[[Tally], None] | None = None,
) -> Tally:
    """Do all that is due, or all that `order` has left. Setting `stop` ends the pass once its calls are in."""
    if workers < 1 or (limit is not None and limit < 1):
        raise ValueError("workers and limit must be at least 1.")
    refuse_in_any_transaction("retry_pending")
    run = _Pass(order, limit, stop or threading.Event(), progress or (lambda tally: None))
    signals = backlog.due_signals(run.started_at, order)
    run.deliver_signals(signals.exclude(last_error=UNFINISHED))
    run.ask_obh(workers)
    # Last, because their receivers may kill this process too.
    run.deliver_signals(signals.filter(last_error=UNFINISHED))
    return run.tally.with_backlog()


class _Pass:
    def __init__(
        self, order: Order | None, limit: int | None, stop: threading.Event, progress: Callable[[Tally], None]
    ) -> None:
        self.order, self.allowance, self.stop, self.progress = order, limit, stop, progress
        self.started_at = timezone.now()
        self.tally = Tally()
        self.failures_in_a_row: Counter[str] = Counter()
        self.halted: set[str] = set()
        self.resume_at: datetime | None = None

    def deliver_signals(self, due: QuerySet[HistoryEntry]) -> None:
        for entry in self._take("signal", due, lease_signal):
            self._deliver([entry])

    def ask_obh(self, workers: int) -> None:
        def lease(attempt: PaymentAttempt) -> bool:
            return reschedule(attempt, timezone.now() + schedule.LEASE)

        def finish_calls(*, leaving: int) -> None:
            while len(calls) > leaving:
                for call in wait(calls, return_when=FIRST_COMPLETED).done:
                    self._finish(calls.pop(call), call)

        calls: dict[Future[Answer | None], PaymentAttempt] = {}
        due, started = backlog.due_attempts(self.started_at, self.order), Q(status=Status.STARTED)
        # Reads come first, because a late one can lose a payment at the bank.
        with ThreadPoolExecutor(workers) as pool:
            for kind, attempts in (("read", due.exclude(started)), ("resend", due.filter(started))):
                for attempt in self._take(kind, attempts, lease):
                    calls[pool.submit(self._call, kind, attempt)] = attempt
                    # One call waits behind each running one, so no thread idles while answers are recorded.
                    finish_calls(leaving=2 * workers - 1)
            finish_calls(leaving=0)
        if self.resume_at:
            pause_until(self.resume_at)

    def _take(self, kind: str, due: QuerySet[Row], lease: Callable[[Row], bool]) -> Iterator[Row]:
        # A lease moves its row out of `due`, so the first batch is always the next one.
        while batch := list(due[:BATCH_SIZE]):
            for row in batch:
                if kind in self.halted or self.stop.is_set() or self.allowance == 0:
                    self.tally.ended_early = True
                    return
                if lease(row):
                    self.allowance = None if self.allowance is None else self.allowance - 1
                    yield row
            if self.order is not None:
                return

    def _call(self, kind: str, attempt: PaymentAttempt) -> Answer | None:
        """Runs in a thread, and halts the pass there, before the calls queued behind it are made."""
        if kind in self.halted or self.stop.is_set():
            return None
        try:
            answer = ask(attempt, PATIENCE)
        except (*NO_ANSWER, ImproperlyConfigured) as error:
            self.failures_in_a_row[kind] += 1
            is_refusal = not isinstance(error, OutcomeUnknown)
            # A row that has failed before may be refused alone, by a proxy, and must not starve the other kind.
            if getattr(error, "retry_after", None) or (is_refusal and attempt.unanswered_since is None):
                self.halted.update(("read", "resend"))
            elif is_refusal or self.failures_in_a_row[kind] >= FAILURES_IN_AN_OUTAGE:
                self.halted.add(kind)
            raise
        self.failures_in_a_row[kind] = 0
        return answer

    def _finish(self, attempt: PaymentAttempt, call: Future[Answer | None]) -> None:
        cause, now = Cause(route=Route.RETRY), timezone.now()
        try:
            error = call.exception()
            if isinstance(error, OutcomeUnknown):
                self._unanswered(attempt, error, cause)
            elif isinstance(error, ServiceRefused | ImproperlyConfigured):
                self.tally.refused = str(error)
                # Still due, but last in line: a proxy may refuse only this row.
                reschedule(attempt, now, unanswered_since=attempt.unanswered_since or now)
            elif (answer := call.result()) is None:
                self.tally.ended_early = True
                reschedule(attempt, self.started_at)
            else:
                self._answered(attempt, answer, cause)
        except ImproperlyConfigured as unusable:
            self.tally.refused = str(unusable)
            self.halted.update(("read", "resend"))
        except Exception:
            # One bad row must not block the rest. Its lease runs out, and it is tried again.
            self.tally.errors += 1
            log(logging.ERROR, "Could not process the attempt", attempt, exc_info=True)
        self._deliver(cause.signals)

    def _answered(self, attempt: PaymentAttempt, answer: Answer, cause: Cause) -> None:
        if attempt.reference:
            self.tally.read += 1
        else:
            self.tally.resent += 1
        version = attempt.version
        record(attempt, answer, cause)
        if attempt.version != version:
            self.tally.completed += attempt.status == Status.COMPLETED
            return
        # If a webhook moved the check meanwhile, this answer is no longer fresh.
        is_fresh = reschedule(attempt, schedule.next_read(attempt), unanswered_since=None)
        if is_fresh and attempt.status == Status.PENDING:
            self._abandon_if_old(attempt, answer, cause)

    def _unanswered(self, attempt: PaymentAttempt, error: OutcomeUnknown, cause: Cause) -> None:
        self.tally.unanswered += 1
        now = timezone.now()
        is_ours = reschedule(
            attempt, schedule.next_try(attempt), unanswered_since=attempt.unanswered_since or now
        )
        if is_ours and attempt.status == Status.STARTED:
            self._abandon_if_old(attempt, error, cause)
        if error.retry_after:
            resume_at = now + min(timedelta(seconds=error.retry_after), schedule.LONGEST_DELAY)
            self.resume_at = max(resume_at, self.resume_at or now)

    def _abandon_if_old(self, attempt: PaymentAttempt, answer: Answer, cause: Cause) -> None:
        if timezone.now() >= schedule.give_up_at(attempt):
            with suppress(LostRace):
                attempt.change(cause, answer=answer, status=Status.ABANDONED)
                self.tally.abandoned += 1

    def _deliver(self, entries: list[HistoryEntry]) -> None:
        results = deliver(entries)
        self.tally.delivered += results.count(True)
        self.tally.failed_deliveries += results.count(False)
        self.progress(self.tally)
