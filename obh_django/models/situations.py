"""What is true of a customer's money, and one sentence that says so."""

from __future__ import annotations

from contextlib import suppress
from enum import StrEnum, auto
from typing import TYPE_CHECKING

from django.core.exceptions import ImproperlyConfigured
from django.db.models import Q
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from obh_django.models import balance
from obh_django.models.history import HistoryEntry
from obh_django.models.session import GOING_BACK, UNPAID, BankSession, SessionState
from obh_django.models.states import Event, Outcome, Reason, Status
from obh_django.providers.obh import Hosted

if TYPE_CHECKING:
    from django_stubs_ext import StrOrPromise

    from obh_django.models import PaymentAttempt


class Situation(StrEnum):
    #: The customer has not been sent to a bank: it is being asked, or it could not be.
    CONNECTING = auto()
    UNAVAILABLE = auto()
    #: A conflict stopped the payment before any bank.
    HELD = auto()
    #: The customer was sent to a bank, and nothing has been heard since.
    UNFINISHED = auto()
    #: It is open, but too old or too often tried for anyone to be sent to a bank.
    EXPIRED = auto()
    #: A checkout could not learn what became of the open payment, so it started no other.
    TRY_AGAIN = auto()
    CONFIRMING = auto()
    PAID = auto()
    #: It is paid, and the shop's receivers have not yet all heard so.
    PREPARING = auto()
    PARTLY_REFUNDED = auto()
    NOT_PAID = auto()
    #: It was never verified, so the bank returns it.
    GOING_BACK = auto()
    #: Staff settled it outside the app, which does not know where the money is.
    CLOSED = auto()
    REVIEW = auto()
    REFUNDED = auto()

    @property
    def message(self) -> StrOrPromise:
        return _MESSAGES[self]


_MESSAGES = {
    Situation.CONNECTING: _("We are connecting to the bank, and nothing has been charged for this payment."),
    Situation.UNAVAILABLE: _(
        "The bank cannot be reached right now, and nothing has been charged for this payment."
    ),
    Situation.HELD: _(
        "Nothing has been charged just now, but our staff must check this order before you pay."
    ),
    Situation.UNFINISHED: _("This payment is not finished; if you have just paid, please do not pay again."),
    Situation.EXPIRED: _(
        "This payment can no longer be continued; if you have not paid, please start again."
    ),
    Situation.TRY_AGAIN: _(
        "We could not check your earlier payment, so we started no new one; please try again."
    ),
    Situation.CONFIRMING: _("We are confirming your payment with the bank, so please do not pay again."),
    Situation.PAID: _("Your payment was received."),
    Situation.PREPARING: _("Your payment was received, and your order is being prepared."),
    Situation.PARTLY_REFUNDED: _("Your payment was received, and part of it was refunded."),
    Situation.NOT_PAID: _("We have not received this payment."),
    Situation.GOING_BACK: _(
        "This payment was not taken, and the bank returns any money that left your account."
    ),
    Situation.CLOSED: _("Our staff closed this payment; if any money has not come back, please contact us."),
    Situation.REVIEW: _("Our staff need to check this payment, so please do not pay again."),
    Situation.REFUNDED: _("This payment was refunded."),
}


def of_attempt(attempt: PaymentAttempt) -> Situation:
    outcome = attempt.outcome
    if outcome == Outcome.PAID:
        unheard = (
            HistoryEntry.current().filter(attempt=attempt, signal=Event.COMPLETED).exclude(deliver_at=None)
        )
        if unheard.exists():
            return Situation.REVIEW if balance.is_being_refunded(attempt) else Situation.PREPARING
        return Situation.PARTLY_REFUNDED if attempt.refunded_amount else Situation.PAID
    if _may_be_confirmed(attempt):
        return Situation.CONFIRMING
    if outcome == Outcome.REVIEW:
        is_before_the_bank = attempt.status == Status.CONFLICT and not attempt.checkout_url
        return Situation.HELD if is_before_the_bank and not attempt.offered_reference else Situation.REVIEW
    if attempt.refunded_at:
        return Situation.REFUNDED
    return _of_open(attempt) if attempt.is_open else _of_unpaid(attempt)


def _of_open(attempt: PaymentAttempt) -> Situation:
    if attempt.claimed_at or attempt.unconfirmed_since:
        return Situation.CONFIRMING
    with suppress(ImproperlyConfigured):  # Without its settings, nobody knows when its time is up.
        if not attempt.is_fresh:
            return Situation.EXPIRED
    if attempt.status == Status.STARTED:
        return Situation.UNAVAILABLE if attempt.unanswered_since else Situation.CONNECTING
    return Situation.UNFINISHED


def _of_unpaid(attempt: PaymentAttempt) -> Situation:
    states = {each.state for each in attempt.sessions}
    if states & {SessionState.CLOSED, SessionState.STRAY}:
        return Situation.CLOSED
    return Situation.NOT_PAID if states.isdisjoint(GOING_BACK) else Situation.GOING_BACK


def of_session(session: BankSession) -> Situation:
    """For the tab that came back from this session, which may not be the one that pays."""
    if session.state in GOING_BACK:
        return Situation.GOING_BACK
    if session.state in (*UNPAID, SessionState.LAPSED):
        return Situation.NOT_PAID
    if session.state in (SessionState.WAITING, SessionState.SURPLUS) or session.unread_callbacks:
        return Situation.CONFIRMING
    if session.state == SessionState.STRAY and Reason.STRAY in session.attempt.review_reasons:
        return Situation.REVIEW
    if session.state in (SessionState.STRAY, SessionState.CLOSED):
        return Situation.CLOSED
    if session.state == SessionState.OPEN and not session.attempt.is_open:
        return Situation.NOT_PAID
    return of_attempt(session.attempt)


def reason_not_to_pay(attempt: PaymentAttempt) -> PaymentAttempt | None:
    """The attempt that pays this one's order, or else one whose money may yet do so."""
    for each in sorted(attempt.current().filter(order_id=attempt.order_id), key=lambda a: not a.pays_order):
        is_confirming = each.claimed_at or (each.is_open and each.unconfirmed_since)
        if each.pays_order or each.holds_order or is_confirming:
            return each
    return None


def has_been_to_a_bank(attempt: PaymentAttempt) -> bool:
    """Whether any tab of its order has. If so, "nothing has been charged" is more than is known."""
    was_sent = Q(bank_sessions__shown_at__isnull=False) | Q(~Q(checkout_url=""), provider=Hosted.code)
    return attempt.current().filter(was_sent, order_id=attempt.order_id).exists()


def _may_be_confirmed(attempt: PaymentAttempt) -> bool:
    since = attempt.unconfirmed_since
    is_recent = since is not None and timezone.now() < since + Hosted.confirms_within
    return is_recent and Reason.UNCONFIRMED in attempt.review_reasons
