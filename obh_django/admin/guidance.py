"""For each review: what happened, and what to do. No advice here may move the same money twice."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from django.utils.translation import gettext_lazy as _

from obh_django.admin.columns import has_lost_its_order
from obh_django.admin.outcomes import in_both_units
from obh_django.models import Action, HistoryEntry, PaymentAttempt, Reason, SessionState, Status, balance
from obh_django.services import review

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
_UNVERIFIED_GOES_BACK = _(
    "Money is kept only if the panel shows it as verified or settled. The bank returns any other by itself."
)
_READ_THE_NOTES = _(
    "First read the notes in the history: staff dealt with this attempt before, "
    "and money that they have returned must not be returned again."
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
            "If that cannot wait, first close the attempt, which ends the asking. "
            "Then return the money from the panel."
        ),
    ),
    Reason.REPLAYED: (
        _("The bank says that this receipt was used before, so the money may belong to another payment."),
        _(
            "Look up the bank order number in the bank's own panel. "
            "If it was not paid there, no money came: return nothing, and press “Mark as never received”."
        ),
    ),
    Reason.STRAY: (
        _(
            "The bank kept a payment that this attempt could no longer hold. It is not in the books, "
            "and the order can take no new payment meanwhile."
        ),
        _(
            "Find the bank order number below in the bank's own panel, and return that payment from there. "
            "Then dismiss the review. The refund buttons here are never for this money."
        ),
    ),
    Reason.REFUND_UNCLEAR: (
        _("A refund was sent, and the bank has not said whether it made it. It is never sent again."),
        _(
            "Do not refund it again. "
            "Look for it in the bank's own panel, then press “Settle the refund” and say what you found."
        ),
    ),
    Reason.REFUND_FAILED: (
        _("A refund was pending, and the bank then said that it did not make it."),
        _("The customer is still owed %(amount)s. Return that amount once, and this review ends by itself."),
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

_UNCONFIRMED_SURPLUS = (
    _(
        "The customer may have made a payment that cannot pay the order. This gateway would keep it, "
        "and has not confirmed it. The shop is still asking."
    ),
    _(
        "Return nothing yet: once the gateway answers, this page says what to do. If that cannot wait, "
        "first dismiss the review, which ends the asking. Then look up the bank order number in the gateway's "
        "own panel, and return the payment from there if it was kept."
    ),
)
_IN_DOUBT: dict[str, Collection[str]] = {
    Reason.REPLAYED: [SessionState.TAKEN],
    Reason.UNCLEAR: [SessionState.CLAIMED],
    Reason.UNCONFIRMED: [SessionState.SURPLUS, SessionState.CLOSED],
}
_ABOUT_MONEY = (Reason.MISMATCH, Reason.LATE, Reason.DUPLICATE, Reason.OBJECTION)


@dataclass(frozen=True, kw_only=True)
class Guide:
    attempt: PaymentAttempt
    paid_by_another: bool
    #: Those that the reader has on the page.
    buttons: Collection[str]
    may_decide: bool

    def reviews(self) -> list[dict[str, Any]]:
        return [
            {
                "title": Reason(reason).label,
                "happened": self._texts(reason)[0],
                "advice": " ".join(map(str, self._advice(reason) if self.may_decide else [_ASK_A_COLLEAGUE])),
                "order_numbers": self._order_numbers(reason),
                # Staff who looked a used receipt up would find it paid, since it is another payment's.
                "detail": "" if reason == Reason.REPLAYED else detail,
            }
            for reason, detail in self.attempt.review_reasons.items()
        ]

    def _order_numbers(self, reason: str) -> list[int | None]:
        """What to look up in the bank's panel."""
        if reason == Reason.REFUND_UNCLEAR:
            return [each.order_number for each in balance.pending_refunds(self.attempt)]
        states = _IN_DOUBT.get(reason, ())
        return [each.order_number for each in self.attempt.sessions if each.state in states]

    def _texts(self, reason: str) -> tuple[Any, Any]:
        if reason != Reason.UNCONFIRMED or not self.attempt.is_direct:
            return _REVIEWS[reason]
        is_asking = any(each.state == SessionState.SURPLUS for each in self.attempt.sessions)
        return _UNCONFIRMED_SURPLUS if is_asking else (_REVIEWS[reason][0], _LOOK_IN_THE_PANEL)

    def _advice(self, reason: str) -> list[Any]:
        advice, buttons = self._texts(reason)[1], self.buttons
        if reason in _ABOUT_MONEY and self.attempt.status == Status.COMPLETED:
            return self._about_money(reason)
        if reason == Reason.REFUND_FAILED:
            return self._about_failed_refunds(advice)
        if reason == Reason.REPLAYED:
            accept = _("If it was paid there, accept the payment.")
            give_back = _("If it was paid there, return it from the panel, and press “Mark refunded”.")
            return [advice, accept if "accept" in buttons else give_back]
        if reason == Reason.STRAY:
            return [*self._earlier_decisions(), advice]
        if reason == Reason.UNCLEAR or advice is _LOOK_IN_THE_PANEL:
            is_kept_anyway = any(each.keeps_money for each in self.attempt.sessions)
            return [advice] if is_kept_anyway else [advice, _UNVERIFIED_GOES_BACK]
        if reason == Reason.UNLINKED and "link" not in buttons:
            return [_DISMISS_UNLINKED]
        if advice is _CHECK_OR_CLOSE or (advice is _FIND_AND_LINK and "link" not in buttons):
            return [_CHECK_OR_CLOSE if "check" in buttons else _CLOSE]
        return [advice]

    def _about_money(self, reason: str) -> list[Any]:
        attempt = self.attempt
        if Reason.REPLAYED in attempt.review_reasons:
            return [_("This money may never have arrived. Follow the advice under “Receipt used before”.")]
        if balance.pending(attempt):
            return [_SETTLE_FIRST]
        if has_lost_its_order(attempt):
            advice: Any = _("The order has been deleted. Return this money to the customer.")
        elif self.paid_by_another:
            advice = _REFUND
        elif obstacle := review.why_not_accept(attempt):
            return [obstacle]
        else:
            advice = _MEND_OR_REFUND if reason == Reason.OBJECTION else _ACCEPT_OR_REFUND
        return [*self._earlier_decisions(), advice, self._how_to_return()]

    def _about_failed_refunds(self, advice: Any) -> list[Any]:
        if owed := balance.owed(self.attempt):
            # One that was made while the failed one was pending may have been meant in its place.
            others = [_("First see under “Refunds” that no other refund was made in its place.")]
            has_others = self.attempt.refunded_amount or balance.pending(self.attempt)
            return [
                *(others if has_others else []),
                advice % {"amount": in_both_units(owed)},
                self._how_to_return(),
            ]
        if balance.pending(self.attempt):
            return [_("It has been sent again, and a refund is still pending. Do not refund it again.")]
        return [_("The customer has been repaid since. Refund nothing more, and dismiss the review.")]

    def _how_to_return(self) -> Any:
        return _RETURN_BY_BANK if "send_refund" in self.buttons else _RETURN_BY_HAND

    def _earlier_decisions(self) -> list[Any]:
        """Staff may have returned, from a panel, money that the shop only heard of afterwards."""
        history = HistoryEntry.current().filter(attempt=self.attempt).exclude(note="")
        return [_READ_THE_NOTES] if history.filter(action__in=[Action.CLOSED, Action.DISMISSED]) else []
