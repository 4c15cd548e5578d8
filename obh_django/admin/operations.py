"""What staff can do to an attempt. The list's actions and the attempt's buttons are both made from this."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from django.http import QueryDict
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from obh_django import services
from obh_django.admin import forms, linking
from obh_django.models import Action, PaymentAttempt, balance
from obh_django.services import refunds, review
from obh_django.services.decisions import Obstacle

MAX_CHECKED_AT_ONCE = 20
MAX_DECIDED_AT_ONCE = 100


@dataclass(frozen=True, kw_only=True)
class Operation:
    name: str
    label: Any
    permission: str
    obstacle: Obstacle
    run: Callable[..., object]
    #: How many attempts one request takes.
    most: int = MAX_DECIDED_AT_ONCE
    #: What confirming will do. An operation that has one is a decision: it asks first, and takes a note.
    warning: Any = None
    #: What the history calls the decision.
    recorded_as: Sequence[Action] = ()
    form: type[forms.DecisionForm] = forms.DecisionForm
    template: str = "confirm"
    #: More context for that template, from the attempt and what has been typed so far.
    preview: Callable[[PaymentAttempt, QueryDict], dict[str, Any]] = lambda attempt, posted: {}

    def label_for(self, attempt: PaymentAttempt) -> str:
        if self.name != "check":
            return str(self.label)
        return gettext("Check now") if attempt.is_direct else gettext("Check with OBH")


def _why_not_send(attempt: PaymentAttempt) -> str | None:
    problem = refunds.why_not_send(attempt) or _why_not_mark(attempt)
    return problem or refunds.why_the_bank_cannot(attempt, balance.left(attempt))


def _why_not_mark(attempt: PaymentAttempt) -> str | None:
    if balance.pending_refunds(attempt).exists() and not balance.left(attempt):
        return gettext("A refund of this payment is pending. Settle that first.")
    return refunds.why_not_refund(attempt)


def _why_not_settle(attempt: PaymentAttempt) -> str | None:
    return (
        None
        if balance.pending_refunds(attempt).exists()
        else gettext("No refund of this payment is pending.")
    )


OPERATIONS = {
    operation.name: operation
    for operation in [
        Operation(
            name="check",
            label=_("Check with OBH or the bank"),
            permission="check",
            obstacle=review.why_not_check,
            run=review.check_now,
            most=MAX_CHECKED_AT_ONCE,
        ),
        Operation(
            name="link",
            label=_("Link a payment"),
            permission="reconcile",
            obstacle=review.why_not_link,
            run=services.link_payment,
            recorded_as=[Action.LINKED],
            most=1,
            form=forms.LinkForm,
            template="link",
            preview=linking.preview,
            warning=_(
                "The payment becomes this attempt's for good. If it is completed, it may pay the order at once."
            ),
        ),
        Operation(
            name="close",
            label=_("Close the attempt"),
            permission="reconcile",
            obstacle=review.why_not_close,
            run=services.close_attempt,
            recorded_as=[Action.CLOSED, Action.CHANGED],
            warning=_("The shop stops waiting, and the customer can pay again. No money moves."),
        ),
        Operation(
            name="accept",
            label=_("Accept the payment"),
            permission="reconcile",
            obstacle=review.why_not_accept,
            run=services.accept_payment,
            recorded_as=[Action.ACCEPTED],
            warning=_("This money will pay its order, and the shop will fulfil it."),
        ),
        Operation(
            name="send_refund",
            label=_("Refund through the bank"),
            permission="refund",
            obstacle=_why_not_send,
            run=services.refund_payment,
            recorded_as=[Action.REFUND_SENT],
            most=1,
            form=forms.RefundForm,
            template="refund",
            preview=forms.preview_refund,
            warning=_("The bank returns this money to the customer. This cannot be undone."),
        ),
        Operation(
            name="settle_refund",
            label=_("Settle the refund"),
            permission="reconcile",
            obstacle=_why_not_settle,
            run=lambda attempt, **arguments: services.settle_refund(**arguments),
            recorded_as=[Action.REFUND_DONE, Action.REFUND_FAILED],
            most=1,
            form=forms.SettleRefundForm,
            warning=_(
                "Look in the bank's own panel first. If you call a refund failed that the bank made, "
                "the customer could be refunded twice."
            ),
        ),
        Operation(
            name="refund",
            label=_("Mark refunded"),
            permission="reconcile",
            obstacle=_why_not_mark,
            run=services.mark_refunded,
            recorded_as=[Action.REFUNDED],
            form=forms.MarkRefundedForm,
            warning=_(
                "This moves no money, and cannot be undone. Return the money first, then record it here."
            ),
        ),
        Operation(
            name="not_received",
            label=_("Mark as never received"),
            permission="reconcile",
            obstacle=review.why_not_mark_not_received,
            run=review.mark_not_received,
            recorded_as=[Action.NOT_RECEIVED],
            warning=_(
                "Do this only if the bank's own panel has no payment under this attempt's bank order number. "
                "The attempt fails and leaves the books, and no money moves. This cannot be undone."
            ),
        ),
        Operation(
            name="dismiss",
            label=_("Dismiss the review"),
            permission="reconcile",
            obstacle=review.why_not_dismiss,
            run=review.dismiss_review,
            recorded_as=[Action.DISMISSED],
            warning=_(
                "This moves no money, and adds none to the books. Say in the note what you found and did."
            ),
        ),
        Operation(
            name="deliver",
            label=_("Deliver the signal now"),
            permission="reconcile",
            obstacle=review.why_not_deliver,
            run=review.deliver_now,
            most=MAX_CHECKED_AT_ONCE,
        ),
    ]
}
