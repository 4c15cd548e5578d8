"""One pass of `retry-pending`. Threads only make calls; the caller's thread does all the database work."""

import logging
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from django.utils import timezone

from obh_django.exceptions import OutcomeUnknown, Trouble
from obh_django.logs import log
from obh_django.models import HistoryEntry, Origin, PaymentAttempt, Route, Status, schedule
from obh_django.services import (
    calls,
    credit,
    delivery,
    monitoring,
    refund_calls,
    reports,
    settling,
)
from obh_django.services.backlog import ROWS, Kind
from obh_django.services.calls import NO_ANSWER, Call, Patience, Work
from obh_django.services.lines import Line, line_up
from obh_django.services.outages import InOutage
from obh_django.services.tally import Tally
from obh_django.services.transactions import refuse_in_any_transaction
from obh_django.validation import Order

#: Short enough that waiting for a thread and then calling both fit in the lease.
SECONDS_PER_JOB = schedule.LEASE.total_seconds() / 3
#: A long pass looks this often for work that cannot wait for the next one.
TOP_UP_SECONDS = 2
#: And this often for any other, and at the providers that it had to leave.
RENEW_AFTER = timedelta(seconds=30)
_URGENT = [Kind.CLAIM, Kind.READ, Kind.RESEND]
_SAFE: list[Kind] = [kind for kind in ROWS if kind is not Kind.FATAL_SIGNAL]
_OUTBOXES: dict[Kind, Callable[[Any, Origin, Patience], Work[None]]] = {
    Kind.REFUND: refund_calls.follow_up,
    Kind.DELIVERY: credit.send,
    Kind.REPORT: reports.send,
}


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
    run = _Pass(workers, limit, order, stop or threading.Event(), progress or (lambda tally: None))
    try:
        run.work_through(_SAFE, is_routine=order is None)
        run.work_through([Kind.FATAL_SIGNAL], is_routine=False)
    finally:
        for pool in run.pools.values():
            pool.shutdown(cancel_futures=True)
    if order is None:
        run.tally.refused = run.tally.refused or monitoring.missing_settings()
        monitoring.beat(run.tally.refused or "")
    return run.tally.with_backlog()


@dataclass
class _Job:
    """One row's turn, or a probe."""

    line: Line
    work: Work[None]
    origin: Origin
    row: Any = None
    #: The row's `check_at` before it was leased, and after.
    due_at: datetime | None = None
    lease: datetime | None = None
    has_called: bool = False

    @property
    def attempt(self) -> PaymentAttempt | None:
        return self.row if isinstance(self.row, PaymentAttempt | None) else self.row.attempt


class _Pass:
    def __init__(
        self,
        workers: int,
        limit: int | None,
        order: Order | None,
        stop: threading.Event,
        progress: Callable[[Tally], None],
    ) -> None:
        self.workers, self.allowance, self.order = workers, limit, order
        self.stop, self.progress = stop, progress
        self.started_at = self.renewed_at = timezone.now()
        self.tally = Tally()
        # Each provider has threads of its own, as has each account's claimed money, so one that hangs delays no other.
        self.pools: dict[object, ThreadPoolExecutor] = defaultdict(partial(ThreadPoolExecutor, workers))
        self.busy: Counter[object] = Counter()
        self.calls: dict[Future[object], _Job] = {}
        self.probing: set[tuple[str, str]] = set()

    def work_through(self, kinds: list[Kind], *, is_routine: bool) -> None:
        """The pass ends with the work that was due at its start. Whatever has joined since waits for the next."""
        first = self._probe() if is_routine else []
        first += [line for kind in kinds for line in line_up(kind, self.started_at, self.order)]
        lines, topped_up = list(first), time.monotonic()
        while (is_going := not all(line.is_done for line in first)) or self.calls:
            if is_going and is_routine and time.monotonic() > topped_up + TOP_UP_SECONDS:
                lines, topped_up = self._topped_up(lines), time.monotonic()
            started = [self._serve(line) for line in lines if is_going]
            for call in wait(self.calls, 0 if any(started) else TOP_UP_SECONDS, FIRST_COMPLETED).done:
                self._resume(call)

    def _topped_up(self, lines: list[Line]) -> list[Line]:
        """Only a line that has run dry gets more, so the lines behind it have their turn."""
        monitoring.beat()
        now, kinds = timezone.now(), _URGENT
        if now >= self.renewed_at + RENEW_AFTER:
            self.renewed_at, kinds = now, _SAFE
            lines = [line for line in lines if not line.is_done]
            self._probe()
        kept = {(e.kind, e.account, e.provider): e for e in lines if e.is_halted or not e.is_done}
        for kind in kinds:
            for line in line_up(kind, now, None):
                kept.setdefault((kind, line.account, line.provider), line)
        return sorted(kept.values(), key=lambda line: line.kind.value)

    def _probe(self) -> list[Line]:
        """Find out which providers are back. Their other lines wait for the answer."""
        lines = []
        for provider in monitoring.providers_to_probe():
            if (provider.account.name, provider.code) in self.probing:
                continue
            lines.append(Line(Kind.PROBE, provider.account.name, provider.code, iter(()), is_empty=True))
            self.probing.add((provider.account.name, provider.code))
            ping = calls.ask(provider, provider.ping, self._patience())
            self._start(_Job(lines[-1], ping, Origin(route=Route.RETRY)))
        return lines

    def _serve(self, line: Line) -> bool:
        """Start as many of the line's rows as there is room for. Return whether it had any."""
        is_claim = line.kind is Kind.CLAIM
        if not is_claim and (line.account, line.provider) in self.probing:
            return False
        # A call waits behind each running one, so that no thread idles while answers are recorded.
        room = self.workers * (1 if is_claim else 2) - self.busy[_pool_of(line)] if line.provider else 1
        served = 0
        while served < room and not (line.is_empty or line.is_halted):
            served += 1
            if (row := next(line.rows, None)) is None:
                line.is_empty = True
            elif self.stop.is_set() or self.allowance == 0:
                # Not halted, which would also drop the calls that it has taken and not yet made.
                line.is_empty = self.tally.ended_early = True
            elif self._take(line, row) and self.allowance is not None:
                self.allowance -= 1
        return served > 0

    def _take(self, line: Line, row: Any) -> bool:
        if isinstance(row, HistoryEntry):
            if is_ours := delivery.lease(row):
                self._deliver([row])
            return is_ours
        due_at, now, origin = row.check_at, timezone.now(), Origin(route=Route.RETRY)
        if not row.reschedule(now + (schedule.CLAIM_LEASE if line.kind is Kind.CLAIM else schedule.LEASE)):
            return False
        if isinstance(row, PaymentAttempt):
            work = settling.follow_up(row, origin, self._patience(), min(due_at or now, now))
        else:
            work = _OUTBOXES[line.kind](row, origin, self._patience())
        self._start(_Job(line, work, origin, row, due_at, row.check_at))
        return True

    def _patience(self) -> Patience:
        in_outage = InOutage.PROBE if self.order is None else InOutage.INSIST
        return Patience(tries=1, seconds=SECONDS_PER_JOB, in_outage=in_outage)

    def _start(self, job: _Job) -> None:
        job.line.running += 1
        self._step(job, None)

    def _make(self, job: _Job, call: Call) -> object:
        """Runs in a thread, and halts the line there, before the calls queued behind it are made."""
        has_money = job.line.kind is Kind.CLAIM or (
            isinstance(job.row, PaymentAttempt) and job.row.claimed_at
        )
        # A job that has begun goes on, since its next call may be to another bank.
        is_dropped = self.stop.is_set() or (job.line.is_halted and not job.has_called)
        if is_dropped and not has_money:
            return _NOT_MADE
        job.has_called = True
        result = calls.make(call)
        job.line.note(result)
        return result

    def _resume(self, call: Future[object]) -> None:
        job, result = self.calls.pop(call), call.result()
        self.busy[_pool_of(job.line)] -= 1
        if result is _NOT_MADE:
            job.work.close()
            self._put_back(job)
            return self._finish(job)
        if not isinstance(result, Exception) and job.line.kind in _COUNTED:
            counter = _COUNTED[job.line.kind]
            setattr(self.tally, counter, getattr(self.tally, counter) + 1)
        self._step(job, result)

    def _step(self, job: _Job, result: object) -> None:
        """Run the job up to its next call, or to its end."""
        try:
            call = job.work.send(result)
        except StopIteration:
            pass
        except NO_ANSWER as error:
            if job.row is not None:
                self._note_trouble(job, error)
        except Exception:
            # One bad row must not block the rest. Its lease runs out, and it is tried again.
            self.tally.errors += 1
            log(logging.ERROR, "Could not process the attempt", job.attempt, exc_info=True)
        else:
            pool = _pool_of(job.line)
            self.busy[pool] += 1
            self.calls[self.pools[pool].submit(self._make, job, call)] = job
            return
        self._finish(job)

    def _note_trouble(self, job: _Job, error: Exception) -> None:
        if calls.trouble_of(error) is Trouble.NOT_CALLED:
            self._put_back(job)
        elif isinstance(error, OutcomeUnknown):
            self.tally.unanswered += 1
        else:
            self.tally.refused = str(error)
            job.line.is_halted |= job.line.kind is not Kind.CLAIM
            if calls.trouble_of(error) is None:
                log(logging.ERROR, f"A setting is unusable: {error}", job.attempt)

    def _put_back(self, job: _Job) -> None:
        job.line.is_halted = self.tally.ended_early = True
        if job.row is not None and job.row.check_at == job.lease:
            job.row.reschedule(job.due_at)

    def _finish(self, job: _Job) -> None:
        job.line.running -= 1
        if job.row is None:
            self.probing.discard((job.line.account, job.line.provider))
        ended_as = (
            {entry.status for entry in job.origin.events} if isinstance(job.row, PaymentAttempt) else set()
        )
        self.tally.completed += Status.COMPLETED in ended_as
        self.tally.abandoned += Status.ABANDONED in ended_as
        self._deliver(job.origin.events)

    def _deliver(self, entries: list[HistoryEntry]) -> None:
        results = delivery.deliver(entries)
        self.tally.delivered += results.count(True)
        self.tally.failed_deliveries += results.count(False)
        self.progress(self.tally)


_NOT_MADE = object()
#: The field of the tally that counts each answered call.
_COUNTED = {
    **dict.fromkeys((Kind.CLAIM, Kind.READ, Kind.OLD_READ, Kind.REFUND), "read"),
    **dict.fromkeys((Kind.RESEND, Kind.OLD_RESEND), "resent"),
    Kind.REPORT: "reported",
}


def _pool_of(line: Line) -> object:
    return line.provider, line.account if line.kind is Kind.CLAIM else None
