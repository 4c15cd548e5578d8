"""One pass of `retry-pending`. Threads only make calls; the caller's thread does all the database work."""

import logging
import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from itertools import count
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.utils import timezone

from obh_django.exceptions import OutcomeUnknown
from obh_django.logs import log
from obh_django.models import Action, HistoryEntry, Origin, PaymentAttempt, Route, Status, schedule
from obh_django.services import calling, outbox
from obh_django.services.bank import credit, refunding, reports
from obh_django.services.calling import NO_ANSWER, Budget, Call, Work
from obh_django.services.progress import follow_up
from obh_django.services.transactions import refuse_in_any_transaction
from obh_django.services.worker import health, queues
from obh_django.services.worker.backlog import ROWS, SIGNALS, Kind
from obh_django.services.worker.queues import Queue
from obh_django.services.worker.tally import Tally
from obh_django.validation import Order

#: A long pass looks this often for work that cannot wait for the next one.
TOP_UP_SECONDS = 2
#: And this often for any other, and at the providers that it had to leave.
RENEW_AFTER = timedelta(seconds=30)
_URGENT = [Kind.CLAIM, Kind.READ, Kind.RESEND]
_SAFE: list[Kind] = [kind for kind in ROWS if kind is not Kind.FATAL_SIGNAL]
_SENDERS: dict[Kind, Callable[[Any, Origin, Budget], Work[None]]] = {
    Kind.REFUND: refunding.follow_up,
    Kind.DELIVERY: credit.send,
    Kind.REPORT: reports.send,
}
#: The field of the tally that counts each answered call.
_COUNTED = {
    **dict.fromkeys(("verify", "inquire", "read", "look_up_refund"), "read"),
    **dict.fromkeys(("open", "create"), "resent"),
    "report": "reported",
}
_NOT_MADE = object()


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
        run.tally.refused = run.tally.refused or health.missing_settings()
        health.beat(run.tally.refused or "")
    return run.tally.with_backlog()


@dataclass
class _Job:
    """One row's turn, or a probe."""

    queue: Queue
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
        self.tally, self.turns = Tally(), count(1)
        self.pools: dict[object, ThreadPoolExecutor] = defaultdict(partial(ThreadPoolExecutor, workers))
        self.busy: Counter[object] = Counter()
        self.calls: dict[Future[object], tuple[_Job, Call]] = {}
        self.probing: set[tuple[str, str]] = set()
        #: Receivers can be slow, and a bank's deadline cannot. So signals wait here while a claim has had no try.
        self.events: deque[HistoryEntry] = deque()
        self.tried_claims: set[int] = set()
        self.untried_claims: set[int] = set()

    def work_through(self, kinds: list[Kind], *, is_routine: bool) -> None:
        """The pass ends with the work that was due at its start. Whatever has joined since waits for the next."""
        first = self._probe() if is_routine else []
        first += [queue for kind in kinds for queue in self._fill(kind, self.started_at)]
        waiting, topped_up = list(first), time.monotonic()
        while (is_going := self.events or not all(queue.is_done for queue in first)) or self.calls:
            if is_going and is_routine and time.monotonic() > topped_up + TOP_UP_SECONDS:
                waiting, topped_up = self._topped_up(waiting), time.monotonic()
            has_worked = bool(is_going) and self._serve(waiting)
            if all(queue.is_done for queue in waiting if queue.kind is Kind.CLAIM):
                self.untried_claims.clear()  # Another process has taken those that are left.
            if not self.untried_claims:
                has_worked |= self._deliver_some(waiting, until=topped_up + TOP_UP_SECONDS)
            for call in wait(self.calls, 0 if has_worked else TOP_UP_SECONDS, FIRST_COMPLETED).done:
                self._resume(call)

    def _fill(self, kind: Kind, now: datetime) -> list[Queue]:
        filled = queues.fill(kind, now, self.order)
        if kind is Kind.CLAIM:
            self.untried_claims |= {pk for queue in filled for pk in queue.ids} - self.tried_claims
        return filled

    def _topped_up(self, waiting: list[Queue]) -> list[Queue]:
        """Only a queue that has run dry gets more, so the queues behind it have their turn."""
        health.beat()
        now, kinds = timezone.now(), _URGENT
        if now >= self.renewed_at + RENEW_AFTER:
            self.renewed_at, kinds = now, _SAFE
            waiting = [queue for queue in waiting if not queue.is_done]
            self._probe()
        kept = {(e.kind, e.account, e.provider): e for e in waiting if e.is_halted or not e.is_done}
        for kind in kinds:
            for queue in self._fill(kind, now):
                kept.setdefault((kind, queue.account, queue.provider), queue)
        return list(kept.values())

    def _probe(self) -> list[Queue]:
        """Find out which providers are back. Their other queues wait for the answer."""
        probes = []
        for provider in health.providers_to_probe():
            if (key := (provider.account.name, provider.code)) not in self.probing:
                self.probing.add(key)
                probes.append(Queue(Kind.PROBE, *key, is_empty=True))
                ping = calling.ask(provider, "ping", budget=Budget.worker())
                self._start(_Job(probes[-1], ping, Origin(route=Route.RETRY)))
        return probes

    def _serve(self, waiting: list[Queue]) -> bool:
        """Start rows while there is room: the most urgent kind first, and accounts in turn. Return whether any was."""
        for served in range(
            4 * self.workers
        ):  # Bounded, so that rows which need no call do not hold up answers.
            if not (
                ready := [queue for queue in waiting if queue.kind not in SIGNALS and self._has_room(queue)]
            ):
                return served > 0
            self._serve_one(min(ready, key=lambda queue: (queue.kind.value, queue.last_turn)))
        return True

    def _has_room(self, queue: Queue) -> bool:
        if queue.is_empty or queue.is_halted:
            return False
        if queue.kind is Kind.CLAIM:
            return self.busy[queue.pool] < self.workers
        # A call waits behind each running one, so that no thread idles while answers are recorded.
        return (queue.account, queue.provider) not in self.probing and self.busy[
            queue.pool
        ] < 2 * self.workers

    def _serve_one(self, queue: Queue) -> None:
        queue.last_turn = next(self.turns)
        if (row := next(queue.rows, None)) is None:
            queue.is_empty = True
        elif self.stop.is_set() or self.allowance == 0:
            # Not halted, which would also drop the calls that it has started and not yet made.
            queue.is_empty = self.tally.ended_early = True
        elif self._lease_and_start(queue, row) and self.allowance is not None:
            self.allowance -= 1

    def _lease_and_start(self, queue: Queue, row: Any) -> bool:
        if isinstance(row, HistoryEntry):
            if is_ours := outbox.lease(row):
                self._deliver(row)
            return is_ours
        due_at, now, origin = row.check_at, timezone.now(), Origin(route=Route.RETRY)
        if not row.reschedule(now + (schedule.CLAIM_LEASE if queue.kind is Kind.CLAIM else schedule.LEASE)):
            return False
        budget = Budget.worker(insists=self.order is not None)
        if isinstance(row, PaymentAttempt):
            work = follow_up(row, origin, budget, min(due_at or now, now))
        else:
            work = _SENDERS[queue.kind](row, origin, budget)
        self._start(_Job(queue, work, origin, row, due_at, row.check_at))
        return True

    def _start(self, job: _Job) -> None:
        job.queue.running += 1
        self._step(job, None)

    def _make(self, job: _Job, call: Call) -> object:
        """Runs in a thread, and halts the queue there, before the calls that wait behind it are made."""
        # A job that has begun goes on, since its next call may be to another bank.
        if call.method != "verify" and (self.stop.is_set() or (job.queue.is_halted and not job.has_called)):
            return _NOT_MADE
        job.has_called = True
        result = call()
        if call.provider.code == job.queue.provider:
            job.queue.note(result)
        return result

    def _resume(self, future: Future[object]) -> None:
        (job, call), result = self.calls.pop(future), future.result()
        self.busy[job.queue.pool] -= 1
        if result is _NOT_MADE:
            job.work.close()
            self._put_back(job)
            return self._finish(job)
        if not isinstance(result, Exception) and (counter := _COUNTED.get(call.method)):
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
            log(logging.ERROR, "Could not process the attempt", attempt=job.attempt, exc_info=True)
        else:
            self.busy[job.queue.pool] += 1
            self.calls[self.pools[job.queue.pool].submit(self._make, job, call)] = job, call
            return
        self._finish(job)

    def _note_trouble(self, job: _Job, error: Exception) -> None:
        if not isinstance(error, OutcomeUnknown):
            self.tally.refused = str(error)
            job.queue.is_halted |= job.queue.kind is not Kind.CLAIM
        if isinstance(error, ImproperlyConfigured):
            log(logging.ERROR, "A setting is unusable: %s", str(error), attempt=job.attempt)
        elif not calling.was_called(error):
            self._put_back(job)
        elif isinstance(error, OutcomeUnknown):
            self.tally.unanswered += 1

    def _put_back(self, job: _Job) -> None:
        self.tally.ended_early = True
        job.queue.is_halted |= job.queue.kind is not Kind.CLAIM
        if job.row is not None and job.row.check_at == job.lease:
            job.row.reschedule(job.due_at)

    def _finish(self, job: _Job) -> None:
        job.queue.running -= 1
        if job.row is None:
            self.probing.discard((job.queue.account, job.queue.provider))
        elif isinstance(job.row, PaymentAttempt):
            endings = {entry.status for entry in job.origin.events if entry.action != Action.FLAGGED}
            self.tally.completed += Status.COMPLETED in endings
            self.tally.abandoned += Status.ABANDONED in endings
            if job.queue.kind is Kind.CLAIM:
                self.tried_claims.add(job.row.pk)
                self.untried_claims.discard(job.row.pk)
        self.events.extend(job.origin.events)
        self.progress(self.tally)

    def _deliver_some(self, waiting: list[Queue], *, until: float) -> bool:
        """One signal only, if a verify is under way or it is time to look for new claims. Return whether any was."""
        is_verifying = any(call.method == "verify" for _job, call in self.calls.values())
        has_events = bool(self.events)
        while self.events:
            self._deliver(self.events.popleft())
            if is_verifying or time.monotonic() > until:
                break
        stored = (
            [] if has_events else [each for each in waiting if each.kind in SIGNALS and not each.is_empty]
        )
        for queue in stored:
            self._serve_one(queue)
        return has_events or bool(stored)

    def _deliver(self, entry: HistoryEntry) -> None:
        results = outbox.deliver([entry])
        self.tally.delivered += results.count(True)
        self.tally.failed_deliveries += results.count(False)
        self.progress(self.tally)
