"""What is true of a customer's money, and the words that say so."""

from __future__ import annotations

from contextlib import suppress
from enum import StrEnum, auto
from typing import TYPE_CHECKING

from django.core.exceptions import ImproperlyConfigured, SynchronousOnlyOperation
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from obh_django.models import balance
from obh_django.models.history import HistoryEntry
from obh_django.models.session import GOING_BACK, UNPAID, BankSession, SessionState
from obh_django.models.states import INTERNAL_REASONS, Event, Outcome, Reason, Status
from obh_django.providers.obh import Hosted

if TYPE_CHECKING:
    from django_stubs_ext import StrOrPromise

    from obh_django.models import PaymentAttempt


class Situation(StrEnum):
    #: The customer has not been sent to a bank: it is being asked, or it could not be.
    CONNECTING = auto()
    UNAVAILABLE = auto()
    #: A bank is ready for the payment, and the customer has yet to be sent there.
    READY = auto()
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
    CANCELLED = auto()
    #: The bank says that it failed. Some banks say so of a cancel too.
    FAILED = auto()
    #: It ended with no word of any money.
    NOT_PAID = auto()
    #: The same, at a gateway that would keep the money of a customer who did pay.
    UNCONFIRMED = auto()
    #: A receiver of `before_capture` refused it, so the bank returns it.
    NOT_ACCEPTED = auto()
    #: It was never verified, so the bank returns it.
    GOING_BACK = auto()
    #: Staff settled it outside the app, which does not know where the money is.
    CLOSED = auto()
    REVIEW = auto()
    #: Another payment pays its order, and staff are to return this one.
    PAID_TWICE = auto()
    REFUNDED = auto()

    @property
    def message(self) -> StrOrPromise:
        return _MESSAGES[self]


_MESSAGES = {
    Situation.CONNECTING: _("We are connecting to the bank, and nothing has been charged for this payment."),
    Situation.UNAVAILABLE: _(
        "Online payment is not available right now, and nothing has been charged for this payment."
    ),
    Situation.READY: _("You have not been to the bank yet, so nothing has been charged for this payment."),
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
    Situation.CANCELLED: _("This payment was cancelled."),
    Situation.FAILED: _("This payment was cancelled or did not go through."),
    Situation.NOT_PAID: _("We have not received this payment."),
    Situation.UNCONFIRMED: _(
        "The bank has not confirmed this payment; if money left your account, contact us before you pay again."
    ),
    Situation.NOT_ACCEPTED: _(
        "The shop could not accept this payment, and the bank returns any money that left your account."
    ),
    Situation.GOING_BACK: _(
        "This payment was not taken, and the bank returns any money that left your account."
    ),
    Situation.CLOSED: _("Our staff closed this payment; if any money has not come back, please contact us."),
    Situation.REVIEW: _("Our staff need to check this payment, so please do not pay again."),
    Situation.PAID_TWICE: _("You paid for this order twice, and our staff will return one of the payments."),
    Situation.REFUNDED: _("This payment was refunded."),
}
#: The shop's `failure_url` tells the customer all that they need to know of these.
PLAINLY_UNPAID = (Situation.CANCELLED, Situation.FAILED, Situation.NOT_PAID)
_MAY_TRY_AGAIN = (Situation.CANCELLED, Situation.FAILED)
#: When an attempt's sessions ended in several ways, the first of these matters most.
_GRAVEST_FIRST = (Situation.CONFIRMING, Situation.CLOSED, Situation.UNCONFIRMED, Situation.NOT_ACCEPTED)


def message_of(attempt: PaymentAttempt) -> str:
    """What became of the attempt's money, and of any other visit to a bank for its order."""
    try:
        situation = of_attempt(attempt)
        sentences = [situation.message]
        if not attempt.is_open and (others := other_visits(attempt)):
            sentences.append(about_other_visits(others))
        if situation in _MAY_TRY_AGAIN and not reason_not_to_pay(attempt):
            sentences.append(_("You can try again."))
    except SynchronousOnlyOperation:  # An async view.
        sentences = [_of_columns(attempt).message]
    return " ".join(map(str, sentences))


def of_attempt(attempt: PaymentAttempt) -> Situation:
    outcome = attempt.outcome
    if outcome == Outcome.PAID:
        unheard = (
            HistoryEntry.current().filter(attempt=attempt, signal=Event.COMPLETED).exclude(deliver_at=None)
        )
        if unheard.exists():
            return Situation.REVIEW if balance.is_being_refunded(attempt) else Situation.PREPARING
        return _of_columns(attempt)
    if _may_be_confirmed(attempt):
        return Situation.CONFIRMING
    if outcome == Outcome.REVIEW:
        return Situation.PAID_TWICE if _is_second_payment(attempt) else _of_columns(attempt)
    if attempt.refunded_at:
        return Situation.REFUNDED
    return _of_open(attempt) if attempt.is_open else _of_unpaid(attempt)


def _of_columns(attempt: PaymentAttempt) -> Situation:
    """As much as is sure without a query, which an async view may not make."""
    if attempt.outcome == Outcome.PAID:
        return Situation.PARTLY_REFUNDED if attempt.refunded_amount else Situation.PAID
    if attempt.outcome == Outcome.REVIEW:
        is_before_the_bank = attempt.status == Status.CONFLICT and not attempt.checkout_url
        return Situation.HELD if is_before_the_bank and not attempt.offered_reference else Situation.REVIEW
    if attempt.refunded_at:
        return Situation.REFUNDED
    if not attempt.is_open:
        return Situation.NOT_PAID if attempt.status == Status.REJECTED else Situation.UNCONFIRMED
    if attempt.claimed_at or attempt.unconfirmed_since:
        return Situation.CONFIRMING
    if attempt.status == Status.STARTED:
        return Situation.UNAVAILABLE if attempt.unanswered_since else Situation.CONNECTING
    return Situation.UNFINISHED


def _is_second_payment(attempt: PaymentAttempt) -> bool:
    is_sound = attempt.review_reasons.keys() - INTERNAL_REASONS <= {Reason.DUPLICATE, Reason.LATE}
    if not is_sound or attempt.refunded_at or any(each.keeps_money for each in attempt.sessions):
        return False
    return (
        attempt.current().filter(order_id=attempt.order_id, pays_order=True).exclude(pk=attempt.pk).exists()
    )


def _of_open(attempt: PaymentAttempt) -> Situation:
    situation, visits = _of_columns(attempt), visits_of(attempt)
    if situation == Situation.CONFIRMING or any(each.is_being_confirmed for each in visits):
        return Situation.CONFIRMING
    with suppress(ImproperlyConfigured):  # Without its settings, nobody knows when its time is up.
        if attempt.is_used_up or not attempt.is_fresh:
            return Situation.EXPIRED
    if situation == Situation.UNFINISHED and not was_at_a_bank(attempt):
        return Situation.READY
    # Cancelling in an older tab leaves the attempt open for the newer one.
    if visits and (last := _latest(visits)).state in UNPAID:
        return of_session(last)
    return situation


def _of_unpaid(attempt: PaymentAttempt) -> Situation:
    if not (visits := visits_of(attempt)):
        by_status = {Status.CANCELLED: Situation.CANCELLED, Status.FAILED: Situation.FAILED}
        return by_status.get(Status(attempt.status), Situation.NOT_PAID)
    found = {of_session(each) for each in visits if each.state != SessionState.TAKEN}
    if gravest := next((each for each in _GRAVEST_FIRST if each in found), None):
        return gravest
    last = _latest(visits)
    return Situation.GOING_BACK if _goes_back(last) else of_session(last)


def of_session(session: BankSession) -> Situation:
    """For the tab that came back from this session, which may not be the one that pays."""
    state, attempt = session.state, session.attempt
    if state == SessionState.TAKEN or (state == SessionState.CLAIMED and attempt.is_open):
        return of_attempt(attempt)
    if state == SessionState.STRAY and Reason.STRAY in attempt.review_reasons:
        return Situation.REVIEW
    if state in (SessionState.STRAY, SessionState.CLOSED):
        return Situation.CLOSED
    if session.is_being_confirmed:
        return Situation.CONFIRMING
    if state == SessionState.UNWANTED:
        return Situation.NOT_ACCEPTED
    if state == SessionState.OPEN and attempt.is_open:
        situation = of_attempt(attempt)
        return Situation.UNFINISHED if situation in PLAINLY_UNPAID else situation
    if session.keeps_money and _may_hold_money(session):
        return Situation.UNCONFIRMED
    if state in (*UNPAID, SessionState.LAPSED):
        # A callback that lost its fields on the way looks like a cancel.
        return (
            Situation.CANCELLED if state == SessionState.CANCELLED and not session.loss else Situation.FAILED
        )
    return Situation.GOING_BACK


def visits_of(attempt: PaymentAttempt) -> list[BankSession]:
    """Its sessions that a customer was sent to."""
    return [each for each in attempt.sessions if each.shown_at or each.state != SessionState.OPEN]


def _latest(visits: list[BankSession]) -> BankSession:
    return max(visits, key=lambda each: each.called_back_at or each.shown_at or each.created_at)


def return_unverified_money(visits: list[BankSession]) -> bool:
    """False without any, as for a hosted payment, whose money OBH takes unasked."""
    return bool(visits) and not any(each.keeps_money for each in visits)


def _may_hold_money(session: BankSession) -> bool:
    """Whether the customer may have paid at this visit."""
    if session.state == SessionState.LAPSED:  # Where money goes back, an inquiry may mean that it has.
        return not session.keeps_money
    return session.state not in UNPAID or bool(session.loss)


def _goes_back(session: BankSession) -> bool:
    """Whether the customer may have paid at this visit, and if they did, the bank returns it."""
    if session.keeps_money or session.unread_callbacks or not _may_hold_money(session):
        return False
    if session.state == SessionState.OPEN:
        return not session.attempt.is_open
    return session.state in (*GOING_BACK, *UNPAID, SessionState.LAPSED)


def main_visit(attempt: PaymentAttempt) -> BankSession | None:
    """The visit that the situation of an attempt that has ended tells of."""
    visits = visits_of(attempt)
    decisive = (SessionState.TAKEN, SessionState.UNWANTED, SessionState.CLOSED)
    chosen = [each for each in visits if each.state in decisive] or visits
    return _latest(chosen) if chosen and not attempt.is_open else None


def other_visits(attempt: PaymentAttempt, told: BankSession | None = None) -> list[BankSession]:
    """Its order's visits at which money may have left and pays nothing, but for the one that has been `told` of."""
    told = told or main_visit(attempt)
    return [
        each
        for ended in attempt.current().filter(order_id=attempt.order_id, is_open=None)
        for each in visits_of(ended)
        if each != told and each.state != SessionState.TAKEN and _may_hold_money(each)
    ]


def about_other_visits(visits: list[BankSession]) -> StrOrPromise:
    if all(map(_goes_back, visits)):
        return _(
            "If you also paid on another visit to the bank, that payment was not taken, and the bank returns it."
        )
    return _("If you also paid on another visit to the bank, please contact us about that payment.")


def reason_not_to_pay(attempt: PaymentAttempt) -> PaymentAttempt | None:
    """The attempt that pays this one's order, or else one whose money may yet do so."""
    for each in sorted(attempt.current().filter(order_id=attempt.order_id), key=lambda a: not a.pays_order):
        is_confirming = each.claimed_at or (each.is_open and each.unconfirmed_since)
        if each.pays_order or each.holds_order or is_confirming:
            return each
    return None


def was_at_a_bank(attempt: PaymentAttempt) -> bool:
    if attempt.is_direct:
        return bool(visits_of(attempt))
    return bool(attempt.checkout_url) and not attempt.session_wanted_at


def has_been_to_a_bank(attempt: PaymentAttempt) -> bool:
    """Whether any tab of its order has. If so, "nothing has been charged" is more than is known."""
    return any(map(was_at_a_bank, attempt.current().filter(order_id=attempt.order_id)))


def _may_be_confirmed(attempt: PaymentAttempt) -> bool:
    since = attempt.unconfirmed_since
    is_recent = since is not None and timezone.now() < since + Hosted.confirms_within
    return is_recent and Reason.UNCONFIRMED in attempt.review_reasons
