"""Moves an attempt on, whichever way it is paid. Hosted or bank is chosen here, and nowhere else."""

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from datetime import datetime, timedelta
from functools import partial
from typing import Protocol

from django.db.models import F
from django.utils import timezone

from obh_django.exceptions import CheckoutError, OutcomeUnknown, Trouble
from obh_django.models import LostRace, Origin, PaymentAttempt, Route, Status, schedule
from obh_django.providers.values import Answer, Declined
from obh_django.services import bank, calling, hosted, pacing, results
from obh_django.services.calling import NO_ANSWER, Budget, Work
from obh_django.services.outbox import delivering
from obh_django.services.results import BankPage
from obh_django.services.transactions import refuse_in_transaction

#: A provider that answers, and opens nothing, in this many rounds is taken at its word.
MAX_DECLINED_ROUNDS = 3


class Flow(Protocol):
    """What `hosted` and `bank` each define."""

    def advance(self, attempt: PaymentAttempt, origin: Origin, budget: Budget) -> Work[Answer | None]:
        """Make the calls that are due, and record their answers."""

    def waiting_budget(self, attempt: PaymentAttempt) -> AbstractContextManager[Budget]:
        """The budget of a pay page that reloads because the attempt could not be sent."""

    def way_to_pay(self, attempt: PaymentAttempt, origin: Origin, *, is_new: bool) -> BankPage | None:
        """Where a pending attempt can be paid now. `is_new` says that this request has just sent it."""

    def come_back(self, attempt: PaymentAttempt, origin: Origin, *, may_have_paid: bool) -> bool:
        """The customer is on the return page. Return whether the provider has yet to say what became of the money."""

    def look_before_checkout(
        self,
        attempt: PaymentAttempt,
        draft: PaymentAttempt,
        origin: Origin,
        *,
        is_resumed: bool,
        is_ending: bool,
    ) -> CheckoutError | None:
        """Find money that nobody has reported. Return what stands in the way of replacing the attempt."""

    def closing(self, attempt: PaymentAttempt, *, by_staff: bool) -> Callable[[Origin], None]:
        """Make any call that must come first, and return the change that abandons it."""


def flow_of(attempt: PaymentAttempt) -> Flow:
    return bank if attempt.is_direct else hosted


def sync_payment(attempt: PaymentAttempt) -> PaymentAttempt:
    """Do now what `retry-pending` would do for the attempt: send it, read it, or take its money."""
    attempt = PaymentAttempt.reread(attempt)
    with delivering(Route.SYNC) as origin:
        sync(attempt, origin, Budget.customer(attempt.merchant, insists=True))
        if attempt.can_be_synced:
            attempt.catch_up()  # Someone else may have settled it during the call.
    return attempt


def sync(attempt: PaymentAttempt, origin: Origin, budget: Budget) -> Answer | None:
    """`advance`, in this thread."""
    if attempt.status == Status.STARTED:
        refuse_in_transaction("sync_payment")
        # A page that keeps reloading must not keep it from the worker, who can wait longer and can abandon it.
        is_first_send = budget.kind == "customer" and not (
            origin.route == Route.PAY and pacing.is_waiting(attempt)
        )
        ends_at = timezone.now() + timedelta(seconds=budget.seconds)
        if is_first_send and (attempt.check_at or ends_at) <= ends_at < schedule.give_up_at(attempt):
            attempt.reschedule(ends_at + schedule.CLAIM_LEASE)
    return calling.run(advance(attempt, origin, budget))


def advance(attempt: PaymentAttempt, origin: Origin, budget: Budget) -> Work[Answer | None]:
    if not attempt.can_be_synced:
        return None
    try:
        return (yield from flow_of(attempt).advance(attempt, origin, budget))
    except NO_ANSWER as error:
        if attempt.status != Status.STARTED or not _note_failed_send(attempt, error):
            raise
        assert isinstance(error, CheckoutError)
        answer = Declined(code=error.code or "", message=str(error), request_id=error.request_id or "")
    attempt.retry_if_raced(partial(results.record_refusal, attempt, answer, origin, asked_as=Status.STARTED))
    return answer


def _note_failed_send(attempt: PaymentAttempt, error: Exception) -> bool:
    """Return whether the provider has now declined it often enough."""
    trouble, unsent = (
        getattr(error, "trouble", None),
        attempt.current().filter(pk=attempt.pk, status=Status.STARTED),
    )
    if trouble is Trouble.CROWDED:  # That was no try, so its next page is a first one again.
        unsent.update(polled_at=None, session_wanted_at=timezone.now())
        pacing.check_by(attempt, timezone.now())
        return False
    declined = int(trouble in (Trouble.DECLINED, Trouble.BUSY))
    if declined or not attempt.unanswered_since:
        since = attempt.unanswered_since or timezone.now()
        unsent.update(
            unanswered_since=since, session_wanted_at=since, declined_rounds=F("declined_rounds") + declined
        )
        attempt.unanswered_since = attempt.session_wanted_at = since
        attempt.declined_rounds += declined
    return bool(declined) and attempt.declined_rounds >= MAX_DECLINED_ROUNDS


def follow_up(attempt: PaymentAttempt, origin: Origin, budget: Budget, due_at: datetime) -> Work[None]:
    """A worker's turn at an attempt that it has leased, and that has waited since `due_at`."""
    lease = attempt.check_at
    try:
        answer = yield from advance(attempt, origin, budget)
    except NO_ANSWER as error:
        # The backlog's age counts from when it fell due, and the back-off from its first failure.
        since, attempt.unanswered_since = (
            attempt.unanswered_since or due_at,
            attempt.unanswered_since or timezone.now(),
        )
        if (due := schedule.next_due(attempt, timezone.now())) is None:
            attempt.reschedule(None, unanswered_since=None)  # A watch ends after its time, answered or not.
            if not calling.was_called(error):
                return
        elif not calling.was_called(error):
            pass  # It keeps its place in the queue.
        elif isinstance(error, OutcomeUnknown) or schedule.verifying_since(attempt):
            if attempt.reschedule(due, unanswered_since=since) and attempt.status == Status.STARTED:
                _abandon_if_old(attempt, error, origin)
        else:
            # Still due, but last in the queue: a proxy may refuse only this one.
            attempt.reschedule(timezone.now(), unanswered_since=since)
        raise
    # If a webhook has moved the check meanwhile, this answer is no longer fresh.
    if attempt.check_at == lease:
        attempt.unanswered_since = None
        is_fresh = attempt.reschedule(schedule.next_due(attempt, timezone.now()), unanswered_since=None)
        if is_fresh and answer and attempt.is_open:
            _abandon_if_old(attempt, answer, origin)


def _abandon_if_old(attempt: PaymentAttempt, answer: Answer | Exception, origin: Origin) -> None:
    if timezone.now() >= schedule.give_up_at(attempt) and isinstance(answer, Answer | CheckoutError):
        with suppress(LostRace):
            attempt.change(origin, answer=answer, status=Status.ABANDONED)
