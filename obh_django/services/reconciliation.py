"""Staff decisions. `version`, where given, is the attempt's `version` that the decision was made on."""

from functools import partial
from typing import Any

from django.utils import timezone
from django.utils.translation import gettext as _

from obh_django import references
from obh_django.exceptions import CheckoutError, OutcomeUnknown, ReconciliationError, ServiceRefused
from obh_django.models import (
    Action,
    Origin,
    PaymentAttempt,
    Reason,
    Route,
    SessionState,
    Status,
    balance,
    schedule,
)
from obh_django.models.states import DISMISSIBLE_REASONS, PAYMENT_REASONS, TRANSITIONS
from obh_django.providers import Hosted
from obh_django.providers.values import Answer, Payment
from obh_django.services import calls, delivery, hosted, orders, refund_calls, refunds, settling
from obh_django.services.calls import Patience
from obh_django.services.decisions import Decision
from obh_django.services.outages import InOutage


def why_not_link(attempt: PaymentAttempt) -> str | None:
    if attempt.is_direct:
        return _("Only a payment through hosted OBH can be linked.")
    if attempt.status not in (Status.CONFLICT, Status.ABANDONED) or attempt.reference:
        return _("Only a conflict or an abandoned attempt, without a reference, can be linked.")
    return None


def why_not_close(attempt: PaymentAttempt) -> str | None:
    if not attempt.is_open and attempt.status != Status.CONFLICT:
        return _("Only an open attempt or a conflict can be closed.")
    if attempt.claimed_at and timezone.now() < attempt.claimed_at + schedule.UNCLEAR_LIMIT:
        return _("The customer has paid, and the money is being taken. It cannot be closed for 30 minutes.")
    return None


def why_not_accept(attempt: PaymentAttempt) -> str | None:
    if obstacle := refunds.why_not_refund(attempt):
        return obstacle
    if balance.pending_refunds(attempt).exists():
        return _("A refund of this payment is pending. Settle that first.")
    if attempt.pays_order:
        is_stuck = attempt.needs_review and delivery.unsent_completions(attempt)
        is_declined = Reason.OBJECTION in attempt.review_reasons
        return None if is_declined or is_stuck else _("This payment already pays its order.")
    if orders.is_paid(attempt):
        return _("Another attempt already pays this order.")
    if orders.siblings(attempt).exclude(claimed_at=None).exists():
        return _("Another attempt is taking money for this order. Wait until it has ended.")
    return None


def why_not_dismiss(attempt: PaymentAttempt) -> str | None:
    is_dismissible = not DISMISSIBLE_REASONS.isdisjoint(attempt.review_reasons)
    return None if is_dismissible else _("This attempt has no review that can be dismissed.")


def why_not_check(attempt: PaymentAttempt) -> str | None:
    can_be_asked = attempt.can_be_synced or balance.pending_refunds(attempt).exclude(check_at=None).exists()
    return None if can_be_asked else _("There is nothing to ask about this attempt.")


def why_not_deliver(attempt: PaymentAttempt) -> str | None:
    if delivery.unsent_completions(attempt) and balance.is_being_refunded(attempt):
        return _("A refund of this payment is pending. Settle that first.")
    is_waiting = delivery.undelivered().filter(attempt=attempt).exists()
    return None if is_waiting else _("No signal is waiting to be delivered.")


def find_payment(attempt: PaymentAttempt, reference: str) -> Payment:
    """Read the payment that staff propose to link."""
    cleaned = references.parse(reference)
    if cleaned is None:
        raise ReconciliationError(
            _("An OBH reference is OBH- and 8 to 44 letters or digits."), attempt=attempt
        )
    obh = Hosted(attempt.merchant)
    answer = calls.run(calls.ask(obh, partial(obh.read, cleaned), Patience.full(obh.account), attempt))
    if not isinstance(answer, Payment):
        message = _("OBH has no payment %(reference)s for this service.") % {"reference": cleaned}
        raise ReconciliationError(message, attempt=attempt, code=answer.code, request_id=answer.request_id)
    return answer


def link_payment(
    attempt: PaymentAttempt, reference: str, *, user: Any = None, note: str = "", version: int | None = None
) -> PaymentAttempt:
    """Attach the payment that OBH holds under this attempt's order id, and record it like any answer."""
    decision = Decision(attempt, why_not_link, user, note, version)
    payment = find_payment(decision.attempt, reference)
    if payment.external_order_id != decision.attempt.external_order_id:
        raise decision.refusal(_("That payment belongs to another order or attempt."))
    return decision.apply(
        partial(hosted.record_payment, decision.attempt, payment, action=Action.LINKED),
        conflict=_("That payment is already linked to another attempt."),
    )


def close_attempt(
    attempt: PaymentAttempt, *, user: Any = None, note: str = "", version: int | None = None
) -> PaymentAttempt:
    """Stop waiting for an attempt, unless it turns out to have ended."""
    decision = Decision(attempt, why_not_close, user, note, version)
    attempt = decision.attempt
    answer: Answer | CheckoutError | None = None
    try:
        if attempt.reference and not attempt.is_direct:
            answer = calls.run(hosted.ask(attempt, Patience.brief(attempt.merchant)))
    except (OutcomeUnknown, ServiceRefused) as error:
        # Safe even so: the attempt is watched afterwards, and money that turns up goes to staff.
        answer = error

    def close(origin: Origin) -> None:
        if isinstance(answer, Payment) and answer.status != Status.PENDING:
            return hosted.record_payment(attempt, answer, origin)
        # Closing a claim ends all calls about it, since taking it later could charge the order twice.
        claimed = attempt.read_sessions().filter(state=SessionState.CLAIMED)
        # The shop's code has not looked in the bank's panel, so staff still must.
        flag = {Reason.UNCONFIRMED: ""} if attempt.claimed_at and user is None else {}
        attempt.change(
            origin,
            Action.CLOSED,
            answer=answer,
            flag=flag,
            also=partial(claimed.update, state=SessionState.CLOSED),
            status=Status.ABANDONED,
            claimed_at=None,
        )

    try:
        return decision.apply(close)
    except ReconciliationError:
        if version is None and attempt.status not in TRANSITIONS:
            return attempt  # Someone else settled it meanwhile.
        raise


def accept_payment(
    attempt: PaymentAttempt, *, user: Any = None, note: str = "", version: int | None = None
) -> PaymentAttempt:
    """Let money that is under review pay its order, and deliver `payment_completed`."""
    decision = Decision(attempt, why_not_accept, user, note, version)
    attempt = decision.attempt

    def accept(origin: Origin) -> None:
        with delivery.withdrawing_completion(attempt) as (was_unsent, settled):
            if attempt.pays_order and Reason.OBJECTION not in attempt.review_reasons and not was_unsent:
                raise decision.refusal(_("This payment already pays its order."))
            attempt.change(origin, Action.ACCEPTED, clear={*PAYMENT_REASONS, *settled}, pays_order=True)

    return decision.apply(accept, conflict=_("Another attempt already pays this order."))


def dismiss_review(
    attempt: PaymentAttempt, *, user: Any = None, note: str = "", version: int | None = None
) -> PaymentAttempt:
    """Record that staff have dealt, outside this app, with something that no button here can settle."""
    decision = Decision(attempt, why_not_dismiss, user, note, version)
    attempt = decision.attempt

    def dismiss(origin: Origin) -> None:
        about = attempt.offered_reference or ", ".join(
            sorted(DISMISSIBLE_REASONS & attempt.review_reasons.keys())
        )
        attempt.change(
            origin, Action.DISMISSED, detail=about, clear=DISMISSIBLE_REASONS, offered_reference=""
        )

    return decision.apply(dismiss)


def check_now(attempt: PaymentAttempt, *, user: Any = None) -> PaymentAttempt:
    """Ask the provider once, about the payment and about any refund that can be looked up."""
    attempt = Decision(attempt, why_not_check, user, "", None).attempt
    patience = Patience(tries=1, seconds=10, in_outage=InOutage.INSIST)
    with delivery.delivering(Route.SYNC, user) as origin:
        settling.sync(attempt, origin, patience)
        for refund in balance.pending_refunds(attempt).exclude(check_at=None):
            calls.run(refund_calls.follow_up(refund, origin, patience))
    return attempt


def deliver_now(attempt: PaymentAttempt, *, user: Any = None) -> PaymentAttempt:
    decision = Decision(attempt, why_not_deliver, user, "", None)
    attempt = decision.apply(partial(decision.attempt.change, action=Action.RESENT))
    if not all(
        delivery.deliver(list(delivery.undelivered().filter(attempt=attempt).select_related("attempt")))
    ):
        raise decision.refusal(_("The shop's code failed again. The history shows the error."))
    return PaymentAttempt.reread(attempt)
