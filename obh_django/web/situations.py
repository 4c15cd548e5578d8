"""What is true of a customer's money, judged from the attempt and the session of their tab."""

from __future__ import annotations

from enum import StrEnum, auto
from typing import TYPE_CHECKING

from django.core.exceptions import ImproperlyConfigured
from django.utils.translation import gettext_lazy as _

from obh_django.models import BankSession, Outcome, PaymentAttempt, Reason, SessionState, Why

if TYPE_CHECKING:
    from django_stubs_ext import StrOrPromise


class Situation(StrEnum):
    #: The gateway has yet to open a payment.
    CONNECTING = auto()
    #: The gateway could not open one.
    UNAVAILABLE = auto()
    #: The customer was sent to pay, and nothing has been heard since.
    UNFINISHED = auto()
    #: The attempt is open, but nobody may be sent to pay it any more.
    EXPIRED = auto()
    CONFIRMING = auto()
    #: It is paid, and the shop's receivers have not yet accepted it.
    PREPARING = auto()
    PAID = auto()
    #: It ended with no word of any money.
    UNPAID = auto()
    #: It was said to be paid and was not verified, so the gateway returns it.
    NOT_TAKEN = auto()
    #: It does not pay the order, and we cannot tell where the money is.
    UNCONFIRMED = auto()
    REVIEW = auto()
    REFUNDED = auto()

    @property
    def outcome(self) -> Outcome:
        return _MEANINGS[self][0]

    @property
    def message(self) -> StrOrPromise:
        return _MEANINGS[self][1]

    @property
    def is_before_the_bank(self) -> bool:
        return self in (Situation.CONNECTING, Situation.UNAVAILABLE)

    @property
    def reloads(self) -> bool:
        return self.outcome == Outcome.WAITING or self == Situation.PREPARING


_MEANINGS = {
    Situation.CONNECTING: (Outcome.WAITING, _("We are connecting to the bank.")),
    Situation.UNAVAILABLE: (Outcome.WAITING, _("Online payment is not available right now.")),
    Situation.UNFINISHED: (Outcome.WAITING, _("This payment is not finished.")),
    Situation.EXPIRED: (
        Outcome.UNPAID,
        _("This payment can no longer be continued; if you have not paid, please start again."),
    ),
    Situation.CONFIRMING: (
        Outcome.WAITING,
        _("We are confirming your payment with the bank, so please do not pay again."),
    ),
    Situation.PREPARING: (Outcome.PAID, _("Your payment was received, and your order is being prepared.")),
    Situation.PAID: (Outcome.PAID, _("Your payment was received.")),
    Situation.UNPAID: (Outcome.UNPAID, _("This payment was cancelled or did not go through.")),
    Situation.NOT_TAKEN: (
        Outcome.UNPAID,
        _("This payment was not taken, and the bank returns any money that left your account."),
    ),
    Situation.UNCONFIRMED: (
        Outcome.UNPAID,
        _(
            "The bank has not confirmed this payment; if money left your account, contact us before you pay again."
        ),
    ),
    Situation.REVIEW: (
        Outcome.REVIEW,
        _("Our staff need to check this payment, so please do not pay again."),
    ),
    Situation.REFUNDED: (Outcome.UNPAID, _("This payment was refunded.")),
}


def of_attempt(attempt: PaymentAttempt) -> Situation:
    if attempt.outcome == Outcome.PAID:
        if attempt.is_fulfilled():
            return Situation.PAID
        # A whole refund that is pending holds the signal back, so no order is being prepared.
        return Situation.REVIEW if attempt.is_being_refunded() else Situation.PREPARING
    if attempt.outcome == Outcome.REVIEW or attempt.holds_order:
        return Situation.REVIEW
    if attempt.refunded_at:
        return Situation.REFUNDED
    if not attempt.is_open:
        # At a gateway that keeps unverified money, a session with no result may have been paid.
        untaken = [each for each in attempt.shown_sessions if each.state != SessionState.TAKEN]
        is_in_doubt = any(of_session(attempt, each) == Situation.UNCONFIRMED for each in untaken)
        return Situation.UNCONFIRMED if is_in_doubt else Situation.UNPAID
    if attempt.is_being_paid:
        return Situation.CONFIRMING
    if not is_payable(attempt):
        return Situation.EXPIRED
    if attempt.shown_sessions or (attempt.checkout_url and not attempt.is_direct):
        return Situation.UNFINISHED
    return before_the_bank(attempt)


def before_the_bank(attempt: PaymentAttempt) -> Situation:
    return Situation.UNAVAILABLE if attempt.last_error else Situation.CONNECTING


def of_session(attempt: PaymentAttempt, session: BankSession) -> Situation:
    """For the tab that came back from this session, which may not be the one that pays."""
    state = session.state
    if state == SessionState.TAKEN:
        return of_attempt(attempt)
    if state in (SessionState.PAID, SessionState.VERIFYING) or session.unread_callbacks:
        return Situation.REVIEW if Reason.UNCLEAR in attempt.review_reasons else Situation.CONFIRMING
    if state == SessionState.STRAY and Reason.STRAY in attempt.review_reasons:
        return Situation.REVIEW
    if state in (SessionState.STRAY, SessionState.CLOSED):
        return Situation.UNCONFIRMED
    if state == SessionState.UNPAID:
        # A callback that lost its fields on the way looks like a cancel, and is noted as a loss.
        return Situation.UNCONFIRMED if session.keeps_money and session.loss else Situation.UNPAID
    if state == SessionState.OPEN and attempt.is_open and session.why != Why.DENIED:
        return of_attempt(attempt)
    return Situation.UNCONFIRMED if session.keeps_money else Situation.NOT_TAKEN


def is_payable(attempt: PaymentAttempt) -> bool:
    """A bad setting does not end an attempt: it can be paid once the shop has mended it."""
    try:
        return attempt.is_payable
    except ImproperlyConfigured:
        return True


def reason_not_to_pay(attempt: PaymentAttempt) -> PaymentAttempt | None:
    """The attempt that pays this one's order, or else one whose money may yet do so. It may be this one."""
    for each in sorted(attempt.siblings(), key=lambda each: not each.pays_order):
        if each.pays_order or each.holds_order or each.is_being_paid:
            return each
    return None


def untaken_money_goes_back(attempt: PaymentAttempt) -> bool:
    """Whether any payment for its order that we have not taken goes back by itself. Hosted OBH keeps them all."""
    sessions = BankSession.current().filter(attempt__order_id=attempt.order_id)
    in_doubt = (SessionState.STRAY, SessionState.CLOSED)
    return attempt.is_direct and not any(each.keeps_money or each.state in in_doubt for each in sessions)
