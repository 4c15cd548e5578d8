"""Staff decisions. `version`, where given, is the attempt's `version` that the decision was made on."""

from dataclasses import replace
from functools import partial
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.utils import timezone
from django.utils.translation import gettext as _

from obh_django import references
from obh_django.exceptions import ReconciliationError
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
from obh_django.providers.obh import Hosted
from obh_django.providers.obh.values import Payment
from obh_django.services import calling, hosted, orders, outbox, progress, refunds
from obh_django.services.bank import inquiries, refunding
from obh_django.services.calling import Budget
from obh_django.services.decisions import Decision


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
        is_stuck = attempt.needs_review and outbox.unsent_completions(attempt)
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


def why_not_mark_not_received(attempt: PaymentAttempt) -> str | None:
    if Reason.REPLAYED not in attempt.review_reasons:
        return _("Only a payment whose receipt was used before can be marked as never received.")
    if attempt.refunded_amount:
        return _("Part of this payment is marked refunded, so the books need it to have been received.")
    return None


def why_not_check(attempt: PaymentAttempt) -> str | None:
    if balance.pending_refunds(attempt).exclude(check_at=None).exists():
        return None
    if not attempt.can_be_synced:
        return _("There is nothing more to ask about this attempt.")
    return None if _has_a_question(attempt) else _("This bank cannot be asked about this payment.")


def _has_a_question(attempt: PaymentAttempt) -> bool:
    """Many banks can say nothing about a payment until its customer brings back a receipt."""
    if not attempt.is_direct or attempt.status == Status.STARTED:
        return True
    if any(each.is_being_confirmed for each in attempt.sessions):
        return True
    try:
        return bool(inquiries.askable(attempt))
    except ImproperlyConfigured:
        return True  # Asking names the setting.


def why_not_deliver(attempt: PaymentAttempt) -> str | None:
    if outbox.unsent_completions(attempt) and balance.is_being_refunded(attempt):
        return _("A refund of this payment is pending. Settle that first.")
    is_waiting = outbox.undelivered().filter(attempt=attempt).exists()
    return None if is_waiting else _("No signal is waiting to be delivered.")


def find_payment(attempt: PaymentAttempt, reference: str) -> Payment:
    """Read the payment that staff propose to link."""
    cleaned = references.parse(reference)
    if cleaned is None:
        raise ReconciliationError(
            _("An OBH reference is OBH- and 8 to 44 letters or digits."), attempt=attempt
        )
    obh = Hosted(attempt.merchant)
    answer = calling.run(
        calling.ask(obh, "read", cleaned, budget=Budget.customer(obh.account, insists=True), attempt=attempt)
    )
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
    try:
        return decision.apply(progress.flow_of(attempt).closing(attempt, by_staff=user is not None))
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
        with outbox.withdrawing_completion(attempt) as (was_unsent, settled):
            if attempt.pays_order and Reason.OBJECTION not in attempt.review_reasons and not was_unsent:
                raise decision.refusal(_("This payment already pays its order."))
            attempt.change(origin, Action.ACCEPTED, clear={*PAYMENT_REASONS, *settled}, pays_order=True)

    return decision.apply(accept, conflict=_("Another attempt already pays this order."))


def mark_not_received(
    attempt: PaymentAttempt, *, user: Any = None, note: str = "", version: int | None = None
) -> PaymentAttempt:
    """Record that a used receipt brought no money. The attempt fails, and leaves the books without a refund."""
    decision = Decision(attempt, why_not_mark_not_received, user, note, version)
    attempt = decision.attempt

    def record(origin: Origin) -> None:
        taken = [each for each in attempt.sessions if each.state == SessionState.TAKEN]
        attempt.change(
            origin,
            Action.NOT_RECEIVED,
            moves=[replace(each.close(), fields={"received_amount": None}) for each in taken],
            status=Status.FAILED,
            completed_at=None,
            booked_at=None,
            received_amount=None,
            received_environment="",
            fee=None,
            # These are another payment's. The session keeps them, so that a search still finds it.
            trace_number="",
            reference_number="",
            masked_card_number="",
            card_last_four="",
        )

    return decision.apply(record)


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
        # Staff have looked in the bank's panel, so surplus money that it would not confirm is asked about no more.
        surplus = [each for each in attempt.sessions if each.state == SessionState.SURPLUS]
        moves = [each.close() for each in surplus if Reason.UNCONFIRMED in attempt.review_reasons]
        attempt.change(
            origin,
            Action.DISMISSED,
            moves=moves,
            detail=about,
            clear=DISMISSIBLE_REASONS,
            offered_reference="",
        )

    return decision.apply(dismiss)


def check_now(attempt: PaymentAttempt, *, user: Any = None) -> PaymentAttempt:
    """Ask the provider once, about the payment and about any refund that can be looked up."""
    attempt = Decision(attempt, why_not_check, user, "", None).attempt
    budget = replace(Budget.customer(attempt.merchant, insists=True), tries=1)
    with outbox.delivering(Route.SYNC, user) as origin:
        progress.sync(attempt, origin, budget)
        for refund in balance.pending_refunds(attempt).exclude(check_at=None):
            calling.run(refunding.follow_up(refund, origin, budget))
    return attempt


def deliver_now(attempt: PaymentAttempt, *, user: Any = None) -> PaymentAttempt:
    decision = Decision(attempt, why_not_deliver, user, "", None)
    attempt = decision.apply(partial(decision.attempt.change, action=Action.RESENT))
    if not all(outbox.deliver(list(outbox.undelivered().filter(attempt=attempt).select_related("attempt")))):
        raise decision.refusal(_("The shop's code failed again. The history shows the error."))
    return PaymentAttempt.reread(attempt)
