"""What happens when a customer opens one of the app's pages, and what they should then be told."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta

from django.utils import timezone

from obh_django.exceptions import CheckoutError, OrderAlreadyPaid, PaymentConflict, Trouble
from obh_django.models import (
    BankSession,
    Origin,
    PaymentAttempt,
    Route,
    Situation,
    Status,
    schedule,
    situations,
)
from obh_django.providers.values import BankPage
from obh_django.services import callbacks, calls, capture, hosted, sessions, settling
from obh_django.services.calls import NO_ANSWER, Patience
from obh_django.services.checkout import why_not_payable
from obh_django.services.delivery import deliver, delivering, undelivered
from obh_django.services.outages import InOutage


@dataclass(frozen=True)
class Visit:
    #: The attempt to tell of. For an order that is paid or held, it is the one that pays or holds it.
    attempt: PaymentAttempt
    situation: Situation
    #: The session that this tab came back from.
    session: BankSession | None = None
    #: Where to send the customer, if they may pay.
    bank_page: BankPage | None = None


def pay(attempt: PaymentAttempt) -> Visit:
    if attempt.status == Status.STARTED:
        with delivering(Route.PAY) as origin:
            _round(attempt, origin, _patience_to_send(attempt))
    obstacle = why_not_payable(attempt) if attempt.is_open else None
    if attempt.is_open and obstacle is None:
        if not attempt.is_direct:
            return Visit(attempt, Situation.UNFINISHED, bank_page=BankPage(url=attempt.checkout_url))
        return _to_a_session(attempt)
    if isinstance(obstacle, OrderAlreadyPaid | PaymentConflict):
        attempt = obstacle.attempt or attempt
    return _tell(attempt)


def _to_a_session(attempt: PaymentAttempt) -> Visit:
    if page := sessions.hand_over(attempt, only_if_first=True):
        return Visit(attempt, Situation.UNFINISHED, bank_page=page)
    patience, has_spare = _patience_to_send(attempt), sessions.unshown(attempt).exists()
    has_turn = settling.take_turn(attempt)
    # A status poll may take every turn. It has then looked at the earlier sessions, and only opening is left.
    if not has_turn and not has_spare and sessions.was_opened_within(attempt, settling.TURN_INTERVAL):
        return Visit(attempt, Situation.CONNECTING)
    with delivering(Route.PAY) as origin:
        if has_turn:
            with suppress(*NO_ANSWER):  # The customer may have paid in an earlier session, and not come back.
                calls.run(capture.collect(attempt, origin, _patience(attempt, is_full=False)))
        if attempt.is_open and not attempt.claimed_at and not has_spare:
            with suppress(*NO_ANSWER):
                calls.run(sessions.open_session(attempt, origin, patience))
    if not attempt.is_open or attempt.claimed_at:
        return _tell(attempt)
    if page := sessions.hand_over(attempt):
        return Visit(attempt, Situation.UNFINISHED, bank_page=page)
    attempt.write(session_wanted_at=timezone.now())
    settling.check_by(attempt, timezone.now())
    return Visit(attempt, Situation.UNAVAILABLE)


def come_back(attempt: PaymentAttempt, *, may_have_paid: bool, session: BankSession | None = None) -> Visit:
    """The return from a hosted payment, and every later look of a page that is waiting."""
    unvisited = PaymentAttempt.current().filter(pk=attempt.pk, returned_at=None)
    now, is_hosted = timezone.now(), not attempt.is_direct
    may_be_first = is_hosted and attempt.can_be_synced and not attempt.returned_at
    is_first = may_be_first and bool(unvisited.update(returned_at=now, polled_at=now))
    with delivering(Route.RETURN) as origin:
        error = _round(attempt, origin, _patience(attempt, is_full=is_first), is_spared=is_first)
        if is_hosted and may_have_paid:
            attempt.retry_if_raced(lambda: hosted.note_unconfirmed(attempt, origin))
    # The bank's verification may have timed out, and only a read saves the payment from reversal.
    if is_hosted and attempt.status in (Status.PENDING, Status.ABANDONED):
        settling.check_by(attempt, timezone.now() + schedule.SOON)
    visit = _after_the_bank(attempt, origin, session)
    # Until OBH answers, "not paid" would be a guess that invites a second payment.
    is_unheard = error is not None and calls.trouble_of(error) is not Trouble.GONE
    if (
        is_unheard
        and attempt.status == Status.ABANDONED
        and is_hosted
        and visit.situation == Situation.NOT_PAID
    ):
        return Visit(attempt, Situation.CONFIRMING)
    return visit


def call_back(session: BankSession, fields: Mapping[str, str]) -> Visit:
    """Raises `BadCallback` for one that is refused."""
    attempt = session.attempt
    with delivering(Route.CALLBACK) as origin:
        is_new = callbacks.record(session, fields, origin)
        with suppress(*NO_ANSWER):
            capture.claim(attempt, origin)
        if is_new:
            settling.take_turn(attempt)
        _round(
            attempt, origin, _patience(attempt, is_full=is_new and bool(attempt.claimed_at)), is_spared=is_new
        )
    return _after_the_bank(attempt, origin, session)


def poll(attempt: PaymentAttempt) -> None:
    with delivering(Route.STATUS) as origin:
        _round(attempt, origin, _patience(attempt, is_full=False))


def instead_of_checkout(error: CheckoutError) -> Visit:
    """For a checkout that found its order paid, held, being paid, or impossible to check."""
    attempt = error.attempt
    assert attempt is not None
    visit = as_stored(attempt)
    is_unchecked = visit.situation in (Situation.UNFINISHED, Situation.EXPIRED)
    return Visit(attempt, Situation.TRY_AGAIN) if is_unchecked else visit


def as_stored(attempt: PaymentAttempt, session: BankSession | None = None) -> Visit:
    """What the database says now. It makes no call, changes nothing, and needs no setting."""
    attempt.reload()
    if session:
        session.reload_own_columns()
    return _tell(attempt, session)


def _round(
    attempt: PaymentAttempt, origin: Origin, patience: Patience, *, is_spared: bool = False
) -> Exception | None:
    """Make a round of calls if this request may. Return what kept it from an answer."""
    try:
        if attempt.can_be_synced and (is_spared or settling.take_turn(attempt)):
            settling.sync(attempt, origin, patience)
    except NO_ANSWER as error:
        return error
    return None


def _patience(attempt: PaymentAttempt, *, is_full: bool) -> Patience:
    return (Patience.full if is_full else Patience.brief)(attempt.merchant, InOutage.HEED)


def _patience_to_send(attempt: PaymentAttempt) -> Patience:
    """A page that reloads itself is only waiting, and must not hold a worker for long."""
    quiet_since = timezone.now() - timedelta(seconds=attempt.merchant.deadline())
    is_waiting = attempt.unanswered_since or (attempt.polled_at and attempt.polled_at > quiet_since)
    return _patience(attempt, is_full=not is_waiting)


def _after_the_bank(attempt: PaymentAttempt, origin: Origin, session: BankSession | None) -> Visit:
    # Another process recorded the money, and is still delivering or has died. Its receivers may yet object.
    if attempt.pays_order and not origin.events:
        deliver(
            list(undelivered().filter(attempt=attempt, failures=0, is_leased=False).select_related("attempt"))
        )
        attempt.reload()
    if session:
        session.reload_own_columns()
    return _tell(attempt, session)


def _tell(attempt: PaymentAttempt, session: BankSession | None = None) -> Visit:
    situation = situations.of_session(session) if session else situations.of_attempt(attempt)
    if situation == Situation.UNFINISHED and sessions.is_used_up(attempt):
        situation = Situation.EXPIRED
    return Visit(attempt, situation, session)
