"""What is true of the money of an attempt, and of each visit to a bank."""

from typing import Any

from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from obh_django.admin.columns import has_lost_its_order
from obh_django.models import (
    Action,
    BankSession,
    HistoryEntry,
    PaymentAttempt,
    Reason,
    SessionState,
    Status,
    balance,
)
from obh_django.models.session import UNPAID
from obh_django.services import outbox
from obh_django.templatetags.obh import rials

_GOES_BACK = _("The bank returns any money that left the customer's account, so do not return it yourself.")
_NOT_TAKEN = _("The shop did not take this payment.")
_STILL_WATCHED = _(
    "This gateway keeps a payment even if the shop never confirms it. "
    "The shop may still learn of one, so return nothing yet."
)
_NO_LONGER_WATCHED = _(
    "This gateway keeps a payment even if the shop never confirms it, and the shop has stopped waiting. "
    "If the customer says that they paid, look up the bank order number in the gateway's own panel."
)
_UNREAD = _(
    "A result has come back, and the shop cannot read it until a developer mends this gateway's settings or code. "
    "The customer should not pay again."
)
_ANOTHER_VISIT = _(
    "The customer went to the bank more than once. If they were charged twice, do not refund this payment: "
    "“Visits to the bank” says what becomes of the other."
)
_NEVER_RECEIVED = _("The receipt was another payment's, and staff found that no money arrived.")

_HOSTED = {
    Status.STARTED: _(
        "OBH has not answered yet, and the customer has not been to the bank. It is resent automatically."
    ),
    Status.PENDING: _("The customer was sent to the bank, and OBH has no result yet."),
    Status.REJECTED: _("OBH refused the request, and nothing was charged. The history says why."),
    Status.ABANDONED: _("The shop stopped waiting. Money that still arrives will be put before staff."),
}
_BEFORE_A_BANK = {
    Status.STARTED: _("No bank has opened a payment yet, so nothing was charged."),
    Status.REJECTED: _("The bank refused to open a payment, and nothing was charged. The history says why."),
}

_S = SessionState
#: Sessions that were not verified, so that the fate of any money depends on the gateway.
_UNVERIFIED = {
    _S.OPEN: _(
        "The customer went to the bank, and no result has come back. "
        "Without one, the shop never learns their card or the numbers on their receipt."
    ),
    _S.CANCELLED: _("The result that came back says that the customer cancelled."),
    _S.FAILED: _("The result that came back says that the payment failed."),
    _S.DENIED: _("The result that came back said “paid”, but the bank did not confirm it."),
    _S.REFUSED: _("The shop did not take this payment, since it came too late or after another."),
    _S.UNWANTED: _("The shop's code refused this payment before the money was taken."),
}
_SESSIONS = {
    _S.UNOPENED: _("The bank did not open this payment, so nobody could pay it."),
    _S.LAPSED: _("The bank says that this payment was never made, or has gone back to the customer."),
    _S.WAITING: _("It is said to be paid, and waits until another visit's payment is confirmed or denied."),
    _S.CLAIMED: _("It is said to be paid, and the shop is confirming it with the bank."),
    _S.SURPLUS: _(
        "It is said to be paid, and cannot pay the order. This gateway keeps it anyway, "
        "so the shop is confirming it, and will then put it before staff. Return nothing yet."
    ),
    _S.TAKEN: "",
    _S.STRAY: _(
        "The bank kept this extra payment, and staff have dealt with it. The history has their note."
    ),
    _S.RETURNED: _("It was not confirmed in time, so the bank returns it. Do not return it yourself."),
    _S.CLOSED: _("The bank never said whether it kept this money. See the note in the history."),
}


def of_attempt(attempt: PaymentAttempt) -> str:
    """For one that needs no review, or that pays its order all the same."""
    if attempt.refunded_at:
        facts = [_("This money was returned to the customer. It does not pay the order.")]
    elif attempt.status == Status.COMPLETED:
        facts = _about_money(attempt)
    elif attempt.is_direct:
        facts = _without_money(attempt)
    else:
        ended = _("The payment ended at OBH without any money being taken.")
        facts = [_HOSTED.get(Status(attempt.status), ended)]
    return " ".join(map(str, facts))


def to_tell(attempt: PaymentAttempt, *, may_pay_again: bool) -> str:
    """For a customer who says that they paid, if the bank is sure to return whatever they did pay."""
    visits = _visits(attempt)
    if attempt.status == Status.COMPLETED or not visits or not all(map(_goes_back, visits)):
        return ""
    if attempt.is_open:
        return gettext(
            "We have not confirmed a payment yet. If we do not, your bank returns the money by itself."
        )
    words = gettext(
        "We did not take this payment. Any money that left your account is returned by the bank itself."
    )
    return " ".join([words, gettext("It is safe to pay again.")] if may_pay_again else [words])


def of_session(session: BankSession) -> str:
    attempt, state = session.attempt, SessionState(session.state)
    if session.unread_callbacks:
        return str(_UNREAD)
    if state == _S.OPEN and not session.shown_at and not session.loss:
        return str(_("The bank opened this payment, and the customer was not sent to it."))
    if state == _S.CLOSED and _was_never_received(attempt):
        return str(_NEVER_RECEIVED)
    if state == _S.STRAY and str(session) in attempt.review_reasons.get(Reason.STRAY, ""):
        return str(_("The bank kept this extra payment. It is not in the books."))
    if state in _SESSIONS:
        return str(_SESSIONS[state])
    is_unreadable = session.loss and state in (_S.OPEN, *UNPAID)
    happened = _("A result came back, but it could not be read.") if is_unreadable else _UNVERIFIED[state]
    return f"{happened} {_fate(attempt, [session])}"


def _about_money(attempt: PaymentAttempt) -> list[Any]:
    if unsent := outbox.unsent_completions(attempt):
        failing = _("Paid, not yet fulfilled: the shop's code failed, and will be tried again. %(error)s")
        waiting = _("Paid, not yet fulfilled: the shop's code has not been told yet.")
        facts = [failing % {"error": unsent[0].last_error} if unsent[0].failures else waiting]
    elif attempt.is_trial:
        facts = [_("This was a trial payment, made with obh_check. It has no order.")]
    elif has_lost_its_order(attempt):
        facts = [_("This money was received for an order that has been deleted.")]
    elif attempt.pays_order:
        facts = [_("This payment pays its order.")]
    else:
        facts = [_("This money does not pay the order.")]
    if attempt.refunded_amount:
        facts.append(_("Refunded so far: %(amount)s.") % {"amount": rials(attempt.refunded_amount)})
    if pending := balance.pending(attempt):
        waiting = _("A refund of %(amount)s is waiting for the bank's answer. Do not refund it again.")
        facts.append(waiting % {"amount": rials(pending)})
    if any(each.state not in (_S.TAKEN, _S.STRAY, _S.LAPSED, *UNPAID) for each in _visits(attempt)):
        facts.append(_ANOTHER_VISIT)
    return facts


def _without_money(attempt: PaymentAttempt) -> list[Any]:
    visits = _visits(attempt)
    states = {each.state for each in visits}
    if any(each.unread_callbacks for each in visits):
        return [_UNREAD]
    if attempt.claimed_at or _S.WAITING in states:
        return [
            _(
                "The customer has paid, and the shop is confirming it with the bank. They should not pay again."
            )
        ]
    if _S.SURPLUS in states:
        return [_SESSIONS[_S.SURPLUS]]
    if _was_never_received(attempt):
        return [_NEVER_RECEIVED]
    if states & {_S.CLOSED, _S.STRAY}:
        return [_("Staff settled this payment outside the site. The history has their note.")]
    if not visits:
        unvisited = _("The customer has not been sent to a bank, so nothing was charged.")
        return [_BEFORE_A_BANK.get(Status(attempt.status), unvisited)]
    if attempt.is_open:
        pending = _("The customer was sent to the bank, and the shop has taken no money so far.")
        return [pending, _fate(attempt, visits)]
    if any(each.is_watched for each in visits):
        return [_fate(attempt, visits)]
    return [_UNVERIFIED[_S.UNWANTED] if _S.UNWANTED in states else _NOT_TAKEN, _GOES_BACK]


def _visits(attempt: PaymentAttempt) -> list[BankSession]:
    return [each for each in attempt.sessions if each.shown_at or each.state != _S.OPEN or each.loss]


def _goes_back(session: BankSession) -> bool:
    is_undecided = session.is_being_confirmed or session.state in (_S.STRAY, _S.CLOSED)
    return not is_undecided and not session.is_watched


def _fate(attempt: PaymentAttempt, sessions: list[BankSession]) -> Any:
    """Of any money that was paid in these sessions, none of which is verified."""
    if any(each.is_watched for each in sessions):
        return _STILL_WATCHED if attempt.check_at else _NO_LONGER_WATCHED
    if attempt.is_open:
        return _("A payment may still be confirmed. If it is not, the bank returns it by itself.")
    return _GOES_BACK


def _was_never_received(attempt: PaymentAttempt) -> bool:
    return HistoryEntry.current().filter(attempt=attempt, action=Action.NOT_RECEIVED).exists()
