"""The worker does all that is due. `retry-pending` runs it, and so does a thread of each web process.

Each provider has a lane of up to `workers` threads, and so have reports and signals. A thread holds a database
connection. So the worker's peak is one for its caller, one for each lane, and three times `workers`.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from typing import Self

from django.core.exceptions import ImproperlyConfigured
from django.db import Error as DatabaseError
from django.db import connections
from django.db.models import F, Q, QuerySet
from django.utils import timezone

from obh_django.exceptions import CheckoutError, OutcomeUnknown
from obh_django.logs import log
from obh_django.models import HistoryEntry, PaymentAttempt, Report, Route, Status
from obh_django.services import jobs, monitoring, notices, outbox
from obh_django.services.calls import NO_ANSWER, Wait
from obh_django.services.lanes import BATCH_SIZE, Lane
from obh_django.services.transactions import refuse_in_any_transaction, write_alias
from obh_django.validation import Order

PASS_SECONDS = 5
#: A long pass says this often that it still runs. It takes no new work, so between beats a web process does.
BEAT_SECONDS = 60
#: The field of the tally that counts each answered call.
_COUNTED = {
    **dict.fromkeys(("verify", "inquire", "read", "look_up_refund"), "read"),
    "create": "resent",
    "report": "reported",
}


@dataclass(kw_only=True)
class Tally:
    """What a pass did, and what is left."""

    resent: int = 0
    read: int = 0
    completed: int = 0
    abandoned: int = 0
    delivered: int = 0
    reported: int = 0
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
        self.backlog, self.oldest_age = monitoring.backlog()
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
    """Do all that is due, or all that `order` has left. Setting `stop` ends the pass once its jobs are done."""
    refuse_in_any_transaction("retry_pending")
    worker = Worker(workers=1 if order is not None else workers, limit=limit, stop=stop, progress=progress)
    if order is not None:
        worker.finish_order(order)
        return worker.tally.with_backlog()
    worker.begin_pass()
    while not worker.wait(BEAT_SECONDS):
        monitoring.beat()
    return worker.end_pass().with_backlog()


def due_attempts(due_by: datetime) -> QuerySet[PaymentAttempt]:
    """Claims first, since their money goes back within minutes, and then the newest."""
    return (
        PaymentAttempt.current()
        .filter(check_at__lte=due_by)
        .order_by(F("claimed_at").asc(nulls_last=True), "-pk")
    )


def due_signals(due_by: datetime) -> QuerySet[HistoryEntry]:
    """Those that a pass stores are its work too. One that has often failed comes last: it may kill the process."""
    waiting = HistoryEntry.current().filter(
        Q(deliver_at__lte=due_by) | Q(tries=0), deliver_at__lte=timezone.now()
    )
    return waiting.order_by("tries", "pk")


def due_reports(due_by: datetime) -> QuerySet[Report]:
    return Report.current().filter(check_at__lte=due_by).order_by("check_at")


def left_of(order: Order) -> tuple[QuerySet[PaymentAttempt], QuerySet[HistoryEntry], QuerySet[Report]]:
    """All that is unfinished, whether or not it is due."""
    attempts = PaymentAttempt.current().for_order(order)
    return (
        attempts.exclude(check_at=None),
        HistoryEntry.current().filter(attempt__in=attempts).exclude(deliver_at=None),
        Report.current().filter(attempt__in=attempts).exclude(check_at=None),
    )


class Worker:
    """A pass is `begin_pass()`, some `wait()`, and `end_pass()`. A job that hangs lasts into later passes."""

    def __init__(
        self,
        *,
        workers: int,
        limit: int | None = None,
        stop: threading.Event | None = None,
        progress: Callable[[Tally], None] | None = None,
    ) -> None:
        if workers < 1 or (limit is not None and limit < 1):
            raise ValueError("workers and limit must be at least 1.")
        self.limit, self.allowance = limit, limit
        self.stop, self.progress = stop or threading.Event(), progress or (lambda tally: None)
        self.tally, self.counting = Tally(), threading.Lock()
        self.began = timezone.now()
        self.missing_settings: str | None = None
        #: The last heartbeat that it wrote.
        self.beat_at: datetime | None = None

        database = connections[write_alias()]
        self.is_sqlite = database.vendor == "sqlite"
        # Other threads cannot see a TestCase's transaction, nor an SQLite database that is in memory.
        is_private = database.in_atomic_block or (self.is_sqlite and database.is_in_memory_db())  # type: ignore[attr-defined]
        self.size = 0 if workers == 1 or is_private else workers
        # A backlog at many gateways must not take all of the database's connections from the shop's pages.
        self.spare_threads = threading.Semaphore(3 * workers)
        self.providers: dict[str, Lane] = {}
        self.reports = self._lane(self._find_reports, self._send_report, self.size)
        # SQLite has one writer at a time, and a signal holds that lock for as long as its receivers run.
        signal_threads = min(self.size, 1) if self.is_sqlite else self.size
        self.signals = self._lane(self._find_signals, self._deliver, signal_threads)

    def _lane(self, find: Callable[[set[int]], list[int]], run: Callable[[int], bool], size: int) -> Lane:
        return Lane(find, run, self._note_error, size=size, spare_threads=self.spare_threads)

    def begin_pass(self) -> None:
        self.began, self.allowance = timezone.now(), self.limit
        providers = set(due_attempts(self.began).order_by().values_list("provider", flat=True).distinct())
        if self.size == 0:
            providers = {""}  # One thread has one lane, so that every provider's claims go first.
        for provider in providers - self.providers.keys():
            find = partial(self._find_attempts, provider)
            self.providers[provider] = self._lane(find, self._work_on_attempt, self.size)
        for lane in self._lanes():
            lane.begin_pass()
        for provider in providers:
            self.providers[provider].wake()
        if due_signals(self.began).exists():
            self.signals.wake()
        if due_reports(self.began).exists():
            self.reports.wake()

    def _lanes(self) -> list[Lane]:
        """Signals are last, since the other lanes add to them."""
        return [*self.providers.values(), self.reports, self.signals]

    def wait(self, seconds: float) -> bool:
        """Return whether every lane has come to rest."""
        until = time.monotonic() + seconds
        return all(lane.wait(until - time.monotonic()) for lane in self._lanes())

    def end_pass(self) -> Tally:
        with self.counting:
            tally, self.tally = self.tally, Tally()
        missing = monitoring.missing_settings()
        if missing and missing != self.missing_settings:
            log(logging.ERROR, "A setting is unusable: %s", missing)
        self.missing_settings, tally.refused = missing, tally.refused or missing
        self.beat_at = monitoring.beat(tally.refused or "")
        return tally

    def finish_order(self, order: Order) -> None:
        """Do all that the order has left, whatever its schedule and the breaker say."""
        attempts, signals, reports = left_of(order)
        for pk in attempts.values_list("pk", flat=True):
            self._work_on_attempt(pk, is_forced=True)
        for entry in signals.select_related("attempt"):
            self._deliver_entry(entry, None)
        for pk in reports.values_list("pk", flat=True):
            self._send_report(pk, is_forced=True)

    # What is due. A job that has had its turn is due later than this, so a pass takes each once.

    @property
    def _due_by(self) -> datetime:
        return min(self.began, timezone.now())  # The clock may have been set back.

    def _find_attempts(self, provider: str, taken: set[int]) -> list[int]:
        due = due_attempts(self._due_by).exclude(pk__in=taken)
        due = due.filter(provider=provider) if provider else due
        return self._unless_ending(list(due.values_list("pk", flat=True)[:BATCH_SIZE]))

    def _find_reports(self, taken: set[int]) -> list[int]:
        due = due_reports(self._due_by).exclude(pk__in=taken)
        return self._unless_ending(list(due.values_list("pk", flat=True)[:BATCH_SIZE]))

    def _find_signals(self, taken: set[int]) -> list[int]:
        """The job is an attempt, so that its signals go out in order."""
        due = due_signals(self._due_by).exclude(attempt_id__in=taken)
        return self._unless_ending(list(due.values_list("attempt_id", flat=True)[:BATCH_SIZE]))

    def _unless_ending(self, found: list[int]) -> list[int]:
        if found and (self.stop.is_set() or self.allowance == 0):
            self.tally.ended_early = True
            return []
        return found

    def _may_begin_job(self) -> bool:
        # With no threads, nothing else can say that a long pass still runs.
        if self.size == 0 and timezone.now() > (self.beat_at or self.began) + timedelta(seconds=BEAT_SECONDS):
            self.beat_at = monitoring.beat()
        with self.counting:
            if self.stop.is_set() or self.allowance == 0:
                self.tally.ended_early = True
                return False
            self.allowance = self.allowance and self.allowance - 1
            return True

    # The jobs. Each returns whether it is no longer due, because this or another process has taken it.

    def _work_on_attempt(self, pk: int, *, is_forced: bool = False) -> bool:
        attempt, wait = None, Wait.worker(bypasses_breaker=is_forced)
        with self._tallying(wait, lambda: attempt):
            if not self._may_begin_job():
                return False
            if (attempt := jobs.lease_attempt(pk, None if is_forced else self._due_by)) is None:
                return True
            status, version = attempt.status, attempt.version
            try:
                jobs.work_on(attempt, wait)
            finally:
                if attempt.status != status and attempt.status in (Status.COMPLETED, Status.ABANDONED):
                    self._count(attempt.status)
                if attempt.version != version and not is_forced:
                    self.signals.wake()
        return attempt is not None

    def _send_report(self, pk: int, *, is_forced: bool = False) -> bool:
        report, wait = None, Wait.worker(bypasses_breaker=is_forced)
        with self._tallying(wait, lambda: report and report.attempt):
            if not self._may_begin_job():
                return False
            if (report := jobs.lease_report(pk, None if is_forced else self._due_by)) is None:
                return True
            notices.send_report(report, wait)
            if report.last_error and not is_forced:  # Staff may have been called in.
                self.signals.wake()
        return report is not None

    def _deliver(self, attempt_id: int) -> bool:
        began, were_had = time.monotonic(), []
        due = due_signals(self._due_by).filter(attempt_id=attempt_id)
        for entry in due.select_related("attempt").order_by("pk"):
            were_had.append(self._deliver_entry(entry, entry.deliver_at))
        if self.is_sqlite and self.size:
            # The shop's pages get their turn at SQLite's one lock.
            time.sleep(min(time.monotonic() - began, 0.2))
        return all(were_had)

    def _deliver_entry(self, entry: HistoryEntry, due_by: datetime | None) -> bool:
        succeeded = None
        with self._tallying(None, lambda: entry.attempt):
            entry.attempt.by(Route.RETRY)
            if self._may_begin_job():
                succeeded = outbox.deliver_again(entry, due_by=due_by)
            if succeeded is not None:
                self._count("delivered" if succeeded else "failed_deliveries")
        return succeeded is not None

    @contextmanager
    def _tallying(self, wait: Wait | None, attempt: Callable[[], PaymentAttempt | None]) -> Iterator[None]:
        """Count a job's calls and its error, if any. One bad row must not block the rest."""
        try:
            yield
        except NO_ANSWER as error:
            if isinstance(error, ImproperlyConfigured):
                log(logging.ERROR, "A setting is unusable: %s", str(error), attempt=attempt())
            if not isinstance(error, OutcomeUnknown) and not jobs.is_mere_inquiry(error):
                self.tally.refused = str(error)
            elif isinstance(error, CheckoutError) and error.was_called:
                self._count("unanswered")
            else:
                self.tally.ended_early = True
        except Exception as error:
            self._note_error(attempt())
            if isinstance(error, DatabaseError) and not connections[write_alias()].in_atomic_block:
                connections.close_all()  # The next job connects afresh.
        for method in wait.answered if wait else ():
            if method in _COUNTED:
                self._count(_COUNTED[method])
        self.progress(self.tally)

    def _note_error(self, attempt: PaymentAttempt | None = None) -> None:
        self._count("errors")
        log(logging.ERROR, "The worker met an unexpected error", attempt=attempt, exc_info=True)

    def _count(self, field: str) -> None:
        with self.counting:
            setattr(self.tally, field, getattr(self.tally, field) + 1)


def plan(order: Order | None = None) -> Iterator[tuple[str, str]]:
    """The key of each attempt that a pass would work on now, and what it would do."""
    now = timezone.now()
    attempts, signals, reports = due_attempts(now), due_signals(now), due_reports(now)
    if order is not None:
        attempts, signals, reports = left_of(order)
    for attempt in attempts.iterator():
        yield attempt.idempotency_key, _next_step(attempt, now)
    for key, signal in signals.values_list("attempt__idempotency_key", "signal"):
        yield key, f"deliver {signal}"
    for key in reports.values_list("attempt__idempotency_key", flat=True):
        yield key, "report to OBH"


def _next_step(attempt: PaymentAttempt, now: datetime) -> str:
    if attempt.claim:
        return "take the money"
    if attempt.refunding_sum:
        return "look up a refund"
    is_over = attempt.is_open and now >= attempt.give_up_at
    if attempt.status == Status.STARTED and attempt.is_direct:
        return "abandon" if is_over else "wait for the customer"
    step, ending = ("resend", "unanswered") if attempt.status == Status.STARTED else ("read", "pending")
    return f"{step}, and abandon if still {ending}" if is_over else step
