"""What is true of a customer's money, and one sentence that says so."""

from __future__ import annotations

from datetime import timedelta
from enum import StrEnum, auto
from typing import TYPE_CHECKING

from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from obh_django.models.history import HistoryEntry
from obh_django.models.session import GOING_BACK, UNPAID, BankSession, SessionState
from obh_django.models.states import Event, Outcome, Reason, Status

if TYPE_CHECKING:
    from django_stubs_ext import StrOrPromise

    from obh_django.models import PaymentAttempt

#: For this long after a customer is back from a hosted payment, its bank may still confirm it.
CONFIRMATION_TIME = timedelta(minutes=15)


class Situation(StrEnum):
    #: The customer has not been sent to a bank: it is being asked, or it could not be.
    CONNECTING = auto()
    UNAVAILABLE = auto()
    #: A conflict stopped the payment before any bank.
    HELD = auto()
    #: The customer was sent to a bank, and nothing has been heard since.
    UNFINISHED = auto()
    #: A checkout could not learn what became of the open payment, so it started no other.
    TRY_AGAIN = auto()
    CONFIRMING = auto()
    PAID = auto()
    PREPARING = auto()
    NOT_PAID = auto()
    GOING_BACK = auto()
    REVIEW = auto()
    REFUNDED = auto()

    @property
    def message(self) -> StrOrPromise:
        return _MESSAGES[self]


_MESSAGES = {
    Situation.CONNECTING: _("We are connecting to the bank, and nothing has been charged yet."),
    Situation.UNAVAILABLE: _("The bank cannot be reached right now, and nothing has been charged."),
    Situation.HELD: _(
        "Nothing has been charged just now, but our staff must check this order before you pay."
    ),
    Situation.UNFINISHED: _("This payment is not finished; if you have just paid, please do not pay again."),
    Situation.TRY_AGAIN: _(
        "We could not check your earlier payment, so we started no new one; please try again."
    ),
    Situation.CONFIRMING: _("We are confirming your payment with the bank, so please do not pay again."),
    Situation.PAID: _("Your payment was received."),
    Situation.PREPARING: _("Your payment was received, and your order is being prepared."),
    Situation.NOT_PAID: _("This payment was not made."),
    Situation.GOING_BACK: _(
        "This payment was not taken, and the bank returns any money that left your account."
    ),
    Situation.REVIEW: _("Our staff need to check this payment, so please do not pay again."),
    Situation.REFUNDED: _("This payment was refunded."),
}


def of_attempt(attempt: PaymentAttempt) -> Situation:
    outcome = attempt.outcome
    if outcome == Outcome.PAID:
        unheard = (
            HistoryEntry.current().filter(attempt=attempt, signal=Event.COMPLETED).exclude(deliver_at=None)
        )
        return Situation.PREPARING if unheard.exists() else Situation.PAID
    if _may_be_confirmed(attempt):
        return Situation.CONFIRMING
    if outcome == Outcome.REVIEW:
        is_before_the_bank = attempt.status == Status.CONFLICT and not attempt.checkout_url
        return Situation.HELD if is_before_the_bank and not attempt.offered_reference else Situation.REVIEW
    if attempt.refunded_at:
        return Situation.REFUNDED
    if attempt.status == Status.STARTED and attempt.is_direct and not attempt.is_fresh:
        return Situation.NOT_PAID
    if attempt.status == Status.STARTED:
        return Situation.UNAVAILABLE if attempt.unanswered_since else Situation.CONNECTING
    if attempt.is_open:
        return (
            Situation.CONFIRMING if attempt.claimed_at or attempt.unconfirmed_since else Situation.UNFINISHED
        )
    was_not_taken = attempt.is_direct and attempt.read_sessions().filter(state__in=GOING_BACK).exists()
    return Situation.GOING_BACK if was_not_taken else Situation.NOT_PAID


def of_session(session: BankSession) -> Situation:
    """For the tab that came back from this session, which may not be the one that pays."""
    if session.state in GOING_BACK:
        return Situation.GOING_BACK
    if session.state == SessionState.WAITING:
        return Situation.CONFIRMING
    situation = of_attempt(session.attempt)
    has_ended = session.state in (*UNPAID, SessionState.LAPSED)
    return Situation.NOT_PAID if has_ended and situation == Situation.UNFINISHED else situation


def _may_be_confirmed(attempt: PaymentAttempt) -> bool:
    since = attempt.unconfirmed_since
    is_recent = since is not None and timezone.now() < since + CONFIRMATION_TIME
    return is_recent and Reason.UNCONFIRMED in attempt.review_reasons
