"""Moves an attempt on, whichever way it is paid, and decides when `retry-pending` next looks at it."""

from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial

from django.db.models import F, Q
from django.utils import timezone

from obh_django.exceptions import CheckoutError, OutcomeUnknown, Trouble
from obh_django.models import LostRace, Origin, PaymentAttempt, Route, Status, schedule
from obh_django.models.base import unindexed
from obh_django.models.states import TRANSITIONS
from obh_django.providers import Hosted
from obh_django.providers.values import Answer, Declined
from obh_django.services import calls, capture, hosted, results, sessions
from obh_django.services.calls import NO_ANSWER, Patience, Work
from obh_django.services.delivery import delivering
from obh_django.services.outages import InOutage
from obh_django.services.transactions import refuse_in_transaction

#: A provider that opens nothing in this many rounds is taken at its word.
MAX_DECLINED_ROUNDS = 3
TURN_INTERVAL = timedelta(seconds=2)
#: `PaymentAttempt.can_be_synced`, as a filter.
ASKABLE = Q(is_open=True) | Q(status__in=list(TRANSITIONS), reference__isnull=False, provider=Hosted.code)


def sync_payment(attempt: PaymentAttempt) -> PaymentAttempt:
    """Do now what `retry-pending` would do for the attempt: send it, read it, or take its money."""
    attempt = PaymentAttempt.reread(attempt)
    with delivering(Route.SYNC) as origin:
        sync(attempt, origin, Patience.full(attempt.merchant))
        if attempt.can_be_synced:
            attempt.catch_up()  # Someone else may have settled it during the call.
    return attempt


def sync(attempt: PaymentAttempt, origin: Origin, patience: Patience) -> Answer | None:
    """`advance`, in this thread."""
    if attempt.is_trial and patience.in_outage is InOutage.HEED:
        return None  # Pages leave its calls to obh_check, which shows them.
    if attempt.status == Status.STARTED:
        refuse_in_transaction("sync_payment")
        # A webhook must leave it due, and a page that reloads must not keep it from a worker who can wait.
        if origin.route != Route.WEBHOOK and not patience.is_hurried(attempt.merchant):
            _keep_workers_away(attempt, patience.seconds)
    try:
        return calls.run(advance(attempt, origin, patience))
    finally:
        if attempt.claimed_at:
            check_by(attempt, schedule.next_try(attempt))


def advance(attempt: PaymentAttempt, origin: Origin, patience: Patience) -> Work[Answer | None]:
    if not attempt.can_be_synced:
        return None
    try:
        if not attempt.is_direct:
            return (yield from hosted.advance(attempt, origin, patience))
        if attempt.status == Status.PENDING or not attempt.is_fresh:
            yield from _advance_opened(attempt, origin, patience)
            return None
        answer = yield from sessions.open_session(attempt, origin, patience)
    except NO_ANSWER as error:
        if attempt.status != Status.STARTED or not _has_declined_enough(attempt, error):
            raise
        assert isinstance(error, CheckoutError)
        answer = Declined(code=error.code or "", message=str(error), request_id=error.request_id or "")
    if isinstance(answer, Declined):
        attempt.retry_if_raced(
            partial(results.record_refusal, attempt, answer, origin, asked_as=Status.STARTED)
        )
    return answer


def _advance_opened(attempt: PaymentAttempt, origin: Origin, patience: Patience) -> Work[None]:
    try:
        yield from capture.advance(attempt, origin, patience)
    except NO_ANSWER:
        silent_bank = attempt.provider
        yield from sessions.open_spare(attempt, origin, patience)
        if attempt.is_open and attempt.provider == silent_bank:
            raise
    else:
        yield from sessions.open_spare(attempt, origin, patience)


def _has_declined_enough(attempt: PaymentAttempt, error: Exception) -> bool:
    """Note a send that failed."""
    declined = int(calls.trouble_of(error) is Trouble.DECLINED)
    if declined or not attempt.unanswered_since:
        since = attempt.unanswered_since or timezone.now()
        unsent = PaymentAttempt.current().filter(pk=attempt.pk, status=Status.STARTED)
        unsent.update(unanswered_since=since, declined_rounds=F("declined_rounds") + declined)
        attempt.unanswered_since, attempt.declined_rounds = since, attempt.declined_rounds + declined
    return bool(declined) and attempt.declined_rounds >= MAX_DECLINED_ROUNDS


def follow_up(attempt: PaymentAttempt, origin: Origin, patience: Patience, due_at: datetime) -> Work[None]:
    """A worker's turn at an attempt that it has leased, and that has waited since `due_at`."""
    lease, since = attempt.check_at, attempt.unanswered_since or due_at
    try:
        answer = yield from advance(attempt, origin, patience)
    except NO_ANSWER as error:
        was_called = calls.trouble_of(error) is not Trouble.NOT_CALLED
        if attempt.status == Status.ABANDONED and schedule.next_read(attempt) is None:
            attempt.reschedule(None, unanswered_since=None)  # A watch ends after its day, answered or not.
            if not was_called:
                return
        elif not was_called:
            pass  # It keeps its place in line.
        elif isinstance(error, OutcomeUnknown) or attempt.claimed_at:
            is_ours = attempt.reschedule(schedule.next_try(attempt), unanswered_since=since)
            if is_ours and attempt.status == Status.STARTED:
                _abandon_if_old(attempt, error, origin)
        else:
            # Still due, but last in line: a proxy may refuse only this one.
            attempt.reschedule(timezone.now(), unanswered_since=since)
        raise
    # If a webhook has moved the check meanwhile, this answer is no longer fresh.
    is_fresh = attempt.check_at == lease and attempt.reschedule(
        schedule.next_read(attempt), unanswered_since=None
    )
    if is_fresh and answer and attempt.is_open:
        _abandon_if_old(attempt, answer, origin)


def _abandon_if_old(attempt: PaymentAttempt, answer: Answer | Exception, origin: Origin) -> None:
    if timezone.now() >= schedule.give_up_at(attempt) and isinstance(answer, Answer | CheckoutError):
        with suppress(LostRace):
            attempt.change(origin, answer=answer, status=Status.ABANDONED)


def take_turn(attempt: PaymentAttempt) -> bool:
    """However many requests come for an attempt, one in two seconds may start a round of calls."""
    now = timezone.now()
    if attempt.polled_at and attempt.polled_at > now - TURN_INTERVAL:
        return False
    rested = Q(polled_at=None) | Q(polled_at__lte=now - TURN_INTERVAL)
    return bool(PaymentAttempt.current().filter(rested, pk=attempt.pk).update(polled_at=now))


def check_by(attempt: PaymentAttempt, when: datetime) -> None:
    """Have `retry-pending` look at the attempt no later than `when`."""
    row = PaymentAttempt.current().alias(due=unindexed("check_at")).filter(ASKABLE, pk=attempt.pk)
    if row.filter(Q(due=None) | Q(due__gt=when)).update(check_at=when):
        attempt.check_at = when


def _keep_workers_away(attempt: PaymentAttempt, seconds: float) -> None:
    """It stops at the attempt's old age, or a polling page would keep it open for ever."""
    now = timezone.now()
    is_due_meanwhile = attempt.check_at is None or attempt.check_at < now + timedelta(seconds=seconds)
    if is_due_meanwhile and now < schedule.give_up_at(attempt):
        attempt.reschedule(schedule.after_sending(seconds))
