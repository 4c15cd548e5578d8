"""What staff read: what happened, and what to do next."""

from typing import Any

from django.utils.translation import gettext_lazy as _

from obh_django.models import PaymentAttempt, Reason, Status

_FIND_AND_LINK = _(
    "Look up this attempt's order id in OBH's dashboard. If that payment belongs to this order, link it. "
    "If not, close this attempt, and the customer can pay again."
)
_CHECK_OR_CLOSE = _(
    "Check with OBH again. If nothing changes, close this attempt, and the customer can pay again."
)
_ACCEPT_OR_REFUND = _(
    "If the order can still be fulfilled for this money, accept the payment. "
    "If not, return the money and mark it refunded."
)
_REFUND = _("Another attempt pays this order. Return this money to the customer, then mark it refunded.")

_REVIEWS = {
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
        _("OBH's payment differs from this attempt, so it does not pay the order."),
        _CHECK_OR_CLOSE,
    ),
    Reason.LATE: (
        _("The customer paid after the shop had stopped waiting for this attempt."),
        _ACCEPT_OR_REFUND,
    ),
    Reason.DUPLICATE: (_("This money arrived when the order was already paid."), _ACCEPT_OR_REFUND),
    Reason.OBJECTION: (
        _("The money arrived, but the shop's code declined to fulfil the order."),
        _("Put the order right and accept the payment, or return the money and mark it refunded."),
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
}

_REVIEWS |= {reason: (reason.label, _CHECK_OR_CLOSE) for reason in Reason if reason not in _REVIEWS}

_STATES = {
    Status.STARTED: _(
        "OBH has not answered yet, and the customer has not been to the bank. It is resent automatically."
    ),
    Status.PENDING: _("The customer was sent to the bank, and OBH has no result yet."),
    Status.REJECTED: _("OBH refused the request, and nothing was charged. The history says why."),
    Status.ABANDONED: _("The shop stopped waiting. Money that still arrives will be put before staff."),
}


def reviews(attempt: PaymentAttempt, *, paid_by_another: bool) -> list[dict[str, Any]]:
    explained = []
    for reason, detail in attempt.review_reasons.items():
        happened, advice = _REVIEWS[Reason(reason)]
        if attempt.status == Status.COMPLETED and reason in (Reason.MISMATCH, Reason.LATE, Reason.DUPLICATE):
            advice = _REFUND if paid_by_another else _ACCEPT_OR_REFUND
        elif attempt.reference and advice is _FIND_AND_LINK:
            advice = _CHECK_OR_CLOSE
        explained.append(
            {"title": Reason(reason).label, "happened": happened, "advice": advice, "detail": detail}
        )
    return explained


def summary(attempt: PaymentAttempt) -> Any:
    """For an attempt that needs no review."""
    if attempt.refunded_at:
        return _("This money was returned to the customer. It does not pay the order.")
    if attempt.pays_order:
        return _("This payment pays its order.")
    return _STATES.get(Status(attempt.status), _("The payment ended at OBH without any money being taken."))
