"""What staff read: what happened, and what to do next."""

from collections.abc import Collection
from typing import Any

from django.utils.translation import gettext_lazy as _

from obh_django.models import PaymentAttempt, Reason, SessionState, Status, balance
from obh_django.models.session import GOING_BACK
from obh_django.services import outbox
from obh_django.templatetags.obh import rials

_FIND_AND_LINK = _(
    "Look up this attempt's order id in OBH's dashboard. If that payment belongs to this order, link it. "
    "If not, close this attempt, and the customer can pay again."
)
_CHECK_OR_CLOSE = _(
    "Check with OBH again. If nothing changes, close this attempt, and the customer can pay again."
)
_CLOSE = _("Close this attempt, and the customer can pay again.")
_ACCEPT_OR_REFUND = _(
    "If the order can still be fulfilled for this money, accept the payment. If not, return the money."
)
_MEND_OR_REFUND = _("Put the order right and accept the payment, or return the money.")
_REFUND = _("Another attempt pays this order. Return this money to the customer.")
_RETURN_BY_BANK = _("To return it, press “Refund through the bank”.")
_RETURN_BY_HAND = _("Once it has been returned outside this site, press “Mark refunded”.")
_DISMISS_UNLINKED = _(
    "It cannot be linked to this attempt. Settle it in OBH's dashboard, then dismiss the review."
)
_LOOK_IN_THE_PANEL = _(
    "Look up the bank order number in the bank's own panel. If the bank kept the money, return it from there. "
    "Then dismiss the review."
)
_SETTLE_FIRST = _("A refund of this payment is pending. Settle that first.")
_ASK_A_COLLEAGUE = _("Pass this page to a colleague who may decide about payments.")

_REVIEWS: dict[str, tuple[Any, Any]] = {
    Reason.IDEMPOTENCY_CONFLICT: (
        _(
            "OBH has seen this attempt's key before, with another request. "
            "A restored database or a copy of this site can cause that."
        ),
        _FIND_AND_LINK,
    ),
    Reason.ORDER_CONFLICT: (
        _("OBH already has a payment under this order id, with other details."),
        _FIND_AND_LINK,
    ),
    Reason.OTHER_CONFLICT: (
        _("OBH refused the request because of a payment that it already has."),
        _FIND_AND_LINK,
    ),
    Reason.NOT_FOUND: (
        _("OBH no longer shows this payment. It was deleted, or the service key is now another service's."),
        _CHECK_OR_CLOSE,
    ),
    Reason.MISMATCH: (
        _("The payment differs from what this attempt asked for, so it does not pay the order."),
        _CHECK_OR_CLOSE,
    ),
    Reason.LATE: (
        _("The customer paid after the shop had stopped waiting for this attempt."),
        _ACCEPT_OR_REFUND,
    ),
    Reason.DUPLICATE: (_("This money arrived when the order was already paid."), _ACCEPT_OR_REFUND),
    Reason.OBJECTION: (
        _("The money arrived, but the shop's code declined to fulfil the order."),
        _MEND_OR_REFUND,
    ),
    Reason.UNLINKED: (
        _("OBH reported a completed payment under this order id, and it is not attached to any attempt."),
        _(
            "Link it if it belongs to this attempt. Otherwise settle it in OBH's dashboard, then dismiss it here."
        ),
    ),
    Reason.RECEIVER_FAILED: (
        _(
            "The shop's code fails each time that it is told about this attempt, so the order may be out of date."
        ),
        _("Give a developer the error below. Once it is mended, deliver the signal, or wait up to an hour."),
    ),
    Reason.UNCONFIRMED: (
        _("The customer came back from the bank and may have paid, but the payment was never confirmed."),
        _(
            "Look up the reference in OBH's dashboard. If it is not paid there, dismiss the review. "
            "If it is paid and does not show here, settle it with the customer first."
        ),
    ),
    Reason.UNREADABLE: (
        _("OBH can no longer be asked about this payment, and the customer may have paid it."),
        _(
            "Look up the reference in OBH's dashboard, or ask OBH. If it was paid, fulfil the order by hand "
            "or return the money. Then dismiss the review."
        ),
    ),
    Reason.UNCLEAR: (
        _(
            "The customer paid, and the bank has not said whether it kept the money. "
            "The shop is still asking, and until it knows the customer cannot pay again."
        ),
        _(
            "Look up the bank order number in the bank's own panel first. If the money went back, close this attempt. "
            "If the bank kept it, leave the attempt open: it is paid as soon as the bank answers. "
            "If that cannot wait, return the money from the bank's panel, and only then close the attempt."
        ),
    ),
    Reason.REPLAYED: (
        _("The bank says that this receipt was used before, so the money may belong to another payment."),
        _(
            "Look up the bank order number in the bank's own panel. If it was paid there, accept the payment. "
            "If not, no money came: return nothing, and press “Mark refunded” to take it off the books."
        ),
    ),
    Reason.STRAY: (
        _(
            "The bank kept a payment that this attempt could no longer hold. It is not in the books, "
            "and the order can take no new payment meanwhile."
        ),
        _(
            "Find it by its bank order number in the bank's own panel, and return it. Then dismiss the review."
        ),
    ),
    Reason.REFUND_UNCLEAR: (
        _("A refund was sent, and the bank has not said whether it made it. It is never sent again."),
        _("Look for it in the bank's own panel, then press “Settle the refund” and say what you found."),
    ),
    Reason.REFUND_FAILED: (
        _(
            "A refund was pending, and the bank now says that it did not make it. The customer has not been repaid."
        ),
        _("Refund it again, or return the money another way and mark it refunded. Then dismiss the review."),
    ),
    Reason.REPORT_REFUSED: (
        _("OBH refused the report of this payment. The money and the order are not affected."),
        _(
            "The report is not sent again. Give OBH the reference and the answer below, then dismiss the review."
        ),
    ),
    Reason.DELIVERY_REFUSED: (
        _("This was bought on credit, and the bank refused to hear that the goods were handed over."),
        _("Record the delivery in the bank's own panel, or ask the bank to. Then dismiss the review."),
    ),
}

_HOSTED_STATES = {
    Status.STARTED: _(
        "OBH has not answered yet, and the customer has not been to the bank. It is resent automatically."
    ),
    Status.PENDING: _("The customer was sent to the bank, and OBH has no result yet."),
    Status.REJECTED: _("OBH refused the request, and nothing was charged. The history says why."),
    Status.ABANDONED: _("The shop stopped waiting. Money that still arrives will be put before staff."),
}
_BANK_STATES = {
    Status.STARTED: _("No bank has opened a payment yet, so nothing was charged."),
    Status.PENDING: _("The bank has opened a payment, and the shop has taken no money so far."),
    Status.REJECTED: _("The bank refused to open a payment, and nothing was charged. The history says why."),
}

_GOES_BACK = _(
    "The shop did not take this payment. The bank returns any money that left the customer's account."
)
#: What to tell a customer who asks about one visit to the bank.
SESSIONS: dict[str, Any] = {
    **dict.fromkeys(GOING_BACK, _GOES_BACK),
    SessionState.OPEN: _("No result has come back. The bank returns a payment that the shop does not take."),
    SessionState.CLOSED: _("The bank never said whether it kept this money. See the note in the history."),
}


def reviews(
    attempt: PaymentAttempt, *, paid_by_another: bool, buttons: Collection[str], may_decide: bool
) -> list[dict[str, Any]]:
    """`buttons` are those that the reader has on the page."""
    return [
        {
            "title": Reason(reason).label,
            "happened": _REVIEWS[reason][0],
            "advice": _advice(attempt, reason, paid_by_another, buttons) if may_decide else _ASK_A_COLLEAGUE,
            "detail": detail,
        }
        for reason, detail in attempt.review_reasons.items()
    ]


def _advice(attempt: PaymentAttempt, reason: Reason, paid_by_another: bool, buttons: Collection[str]) -> Any:
    advice = _REVIEWS[reason][1]
    is_about_money = reason in (Reason.MISMATCH, Reason.LATE, Reason.DUPLICATE, Reason.OBJECTION)
    if attempt.status == Status.COMPLETED and is_about_money:
        if balance.pending_refunds(attempt).exists():
            return _SETTLE_FIRST
        if reason != Reason.OBJECTION:
            advice = _REFUND if paid_by_another else _ACCEPT_OR_REFUND
        return f"{advice} {_RETURN_BY_BANK if 'send_refund' in buttons else _RETURN_BY_HAND}"
    if reason == Reason.UNCONFIRMED and attempt.is_direct:
        return _LOOK_IN_THE_PANEL
    if reason == Reason.UNLINKED and "link" not in buttons:
        return _DISMISS_UNLINKED
    if advice is _CHECK_OR_CLOSE or (advice is _FIND_AND_LINK and "link" not in buttons):
        return _CHECK_OR_CLOSE if "check" in buttons else _CLOSE
    return advice


def summary(attempt: PaymentAttempt) -> str:
    """What is true of the money, for an attempt that needs no review."""
    if attempt.refunded_at:
        return str(_("This money was returned to the customer. It does not pay the order."))
    if attempt.status == Status.COMPLETED:
        return " ".join(map(str, _about_money(attempt)))
    return str(_without_money(attempt))


def _about_money(attempt: PaymentAttempt) -> list[Any]:
    if unsent := outbox.unsent_completions(attempt):
        failing = _("Paid, not yet fulfilled: the shop's code failed, and will be tried again. %(error)s")
        waiting = _("Paid, not yet fulfilled: the shop's code has not been told yet.")
        facts = [failing % {"error": unsent[0].last_error} if unsent[0].failures else waiting]
    elif attempt.pays_order:
        facts = [_("This payment pays its order.")]
    else:
        facts = [_("This money does not pay the order.")]
    if attempt.refunded_amount:
        facts.append(_("Refunded so far: %(amount)s.") % {"amount": rials(attempt.refunded_amount)})
    if balance.pending_refunds(attempt).exists():
        facts.append(_("A refund is waiting for the bank's answer."))
    return facts


def _without_money(attempt: PaymentAttempt) -> Any:
    if not attempt.is_direct:
        return _HOSTED_STATES.get(
            Status(attempt.status), _("The payment ended at OBH without any money being taken.")
        )
    if attempt.claimed_at:
        return _(
            "The customer has paid, and the shop is confirming it with the bank. They should not pay again."
        )
    if attempt.read_sessions().filter(state__in=[SessionState.CLOSED, SessionState.STRAY]).exists():
        return _("Staff settled this payment outside the site. The history has their note.")
    return _BANK_STATES.get(Status(attempt.status), _GOES_BACK)
