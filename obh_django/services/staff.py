"""Staff decisions. `version`, where given, is the attempt's `version` that the decision was made on."""

from dataclasses import replace
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.db import IntegrityError
from django.utils import timezone
from django.utils.translation import gettext as _

from obh_django import validation
from obh_django.exceptions import CheckoutError, OutcomeUnknown, ReconciliationError, ServiceRefused
from obh_django.models import (
    Action,
    Event,
    HistoryEntry,
    PaymentAttempt,
    Reason,
    Route,
    SessionState,
    Status,
    schedule,
)
from obh_django.models.choices import DISMISSIBLE_REASONS, FINAL, PAYMENT_REASONS
from obh_django.providers.obh import Hosted
from obh_django.providers.obh.values import Payment
from obh_django.providers.values import Answer
from obh_django.services import bank, calls, hosted, notices, outbox, refunds
from obh_django.services.calls import Wait
from obh_django.services.checkout import flow_of
from obh_django.services.decisions import decided_by, deciding, require
from obh_django.services.outbox import locked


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
    if attempt.refunding_sum:
        return _("A refund of this payment is pending. Settle that first.")
    if attempt.pays_order:
        return (
            None if Reason.OBJECTION in attempt.review_reasons else _("This payment already pays its order.")
        )
    others = attempt.other_attempts()
    if any(each.pays_order for each in others):
        return _("Another attempt already pays this order.")
    if any(each.claim for each in others):
        return _("Another attempt is taking money for this order. Wait until it has ended.")
    return None


def why_not_dismiss(attempt: PaymentAttempt) -> str | None:
    is_dismissible = not DISMISSIBLE_REASONS.isdisjoint(attempt.review_reasons)
    return None if is_dismissible else _("This attempt has no review that can be dismissed.")


def why_not_mark_not_received(attempt: PaymentAttempt) -> str | None:
    if Reason.REPLAYED not in attempt.review_reasons:
        return _("Only a payment whose receipt was used before can be marked as never received.")
    if attempt.refunded_sum:
        return _("Part of this payment is marked refunded, so the books need it to have been received.")
    return None


def why_not_check(attempt: PaymentAttempt) -> str | None:
    if not attempt.can_be_synced:
        return _("There is nothing more to ask about this attempt.")
    return None if _has_a_question(attempt) else _("This gateway cannot be asked about this payment.")


def _has_a_question(attempt: PaymentAttempt) -> bool:
    """Many gateways can say nothing about a payment until its customer brings back a receipt."""
    if not attempt.is_direct or attempt.sessions_in(SessionState.VERIFYING):
        return True
    if any(each.unread_callbacks or each.handed_over_at for each in attempt.sessions):
        return True
    try:
        return bool(bank.askable(attempt)) or any(map(refunds.can_look_up, attempt.pending_refunds()))
    except ImproperlyConfigured:
        return True  # Asking names the setting.


def why_not_deliver(attempt: PaymentAttempt) -> str | None:
    if attempt.is_being_refunded() and outbox.undelivered_completions(attempt):
        return _("A refund of this payment is pending. Settle that first.")
    return None if attempt.undelivered_signals().exists() else _("No signal is waiting to be delivered.")


def find_payment(attempt: PaymentAttempt, reference: str) -> Payment:
    """Read the payment that staff propose to link."""
    cleaned = validation.parse_reference(reference)
    if cleaned is None:
        raise ReconciliationError(
            _("An OBH reference is OBH- and 8 to 44 letters or digits."), attempt=attempt
        )
    wait = Wait.shop(attempt.merchant, bypasses_breaker=True)
    answer = calls.ask(Hosted(attempt.merchant), "read", cleaned, wait=wait, attempt=attempt)
    if not isinstance(answer, Payment):
        message = _("OBH has no payment %(reference)s for this service.") % {"reference": cleaned}
        raise ReconciliationError(message, attempt=attempt, code=answer.code, request_id=answer.request_id)
    return answer


def link_payment(
    attempt: PaymentAttempt, reference: str, *, user: Any = None, note: str = "", version: int | None = None
) -> PaymentAttempt:
    """Attach the payment that OBH holds under this attempt's order id, and record it like any answer."""
    attempt = decided_by(attempt, user, note)
    require(attempt, why_not_link, version)
    payment = find_payment(attempt, reference)
    if payment.external_order_id != attempt.external_order_id:
        raise ReconciliationError(_("That payment belongs to another order or attempt."), attempt=attempt)
    try:
        with deciding(attempt, why_not_link, version):
            hosted.record(attempt, payment, Action.LINKED)
    except IntegrityError:
        raise ReconciliationError(
            _("That payment is already linked to another attempt."), attempt=attempt
        ) from None
    return attempt


def close_attempt(
    attempt: PaymentAttempt, *, user: Any = None, note: str = "", version: int | None = None
) -> PaymentAttempt:
    """Stop waiting for an attempt, unless it turns out to have ended."""
    attempt = decided_by(attempt, user, note)
    require(attempt, why_not_close, version)
    answer = None if attempt.is_direct else _read_before_closing(attempt)
    with locked(attempt):
        if version is None and attempt.status in FINAL:
            return attempt  # Someone else settled it meanwhile.
        require(attempt, why_not_close, version)
        if isinstance(answer, Payment) and answer.status != Status.PENDING:
            hosted.record(attempt, answer)
        elif not attempt.is_direct:
            hosted.abandon(attempt, Action.CLOSED, answer)
        else:
            had_claim = attempt.claim
            bank.abandon(attempt, Action.CLOSED)
            if had_claim and user is None:  # The money may have been taken, and no person has looked.
                attempt.flag({Reason.UNCONFIRMED: ""})
    return attempt


def _read_before_closing(attempt: PaymentAttempt) -> Answer | CheckoutError | None:
    try:
        return (
            hosted.ask(attempt, Wait.page(attempt.merchant, bypasses_breaker=True))
            if attempt.reference
            else None
        )
    except (OutcomeUnknown, ServiceRefused) as error:
        # Closing is safe even so: the attempt is watched, and money that turns up goes to staff.
        return error


def accept_payment(
    attempt: PaymentAttempt, *, user: Any = None, note: str = "", version: int | None = None
) -> PaymentAttempt:
    """Let money that is under review pay its order, and deliver `payment_completed`."""
    attempt = decided_by(attempt, user, note)
    try:
        with deciding(attempt, why_not_accept, version):
            attempt.pays_order = True
            attempt.clear(*PAYMENT_REASONS)
            attempt.record(Action.ACCEPTED, signal=Event.COMPLETED)
    except IntegrityError:
        raise ReconciliationError(_("Another attempt already pays this order."), attempt=attempt) from None
    return attempt


def mark_not_received(
    attempt: PaymentAttempt, *, user: Any = None, note: str = "", version: int | None = None
) -> PaymentAttempt:
    """Record that a used receipt brought no money. The attempt fails, and leaves the books without a refund."""
    attempt = decided_by(attempt, user, note)
    with deciding(attempt, why_not_mark_not_received, version):
        for session in attempt.sessions_in(SessionState.TAKEN):
            session.received_amount = None
            session.become(SessionState.CLOSED)
        attempt.completed_at = attempt.booked_at = attempt.received_amount = attempt.fee = None
        attempt.received_environment = ""
        # These are another payment's. The session keeps them, so that a search still finds it.
        attempt.trace_number = attempt.reference_number = ""
        attempt.keep_card("")
        attempt.become(Status.FAILED, Action.NOT_RECEIVED)
    return attempt


def dismiss_review(
    attempt: PaymentAttempt, *, user: Any = None, note: str = "", version: int | None = None
) -> PaymentAttempt:
    """Record that staff have dealt, outside this app, with something that no button here can settle."""
    attempt = decided_by(attempt, user, note)
    with deciding(attempt, why_not_dismiss, version):
        about = attempt.offered_reference or ", ".join(
            sorted(DISMISSIBLE_REASONS & attempt.review_reasons.keys())
        )
        if Reason.UNCONFIRMED in attempt.review_reasons and not attempt.claim:
            # Staff have looked in the gateway's panel, so an extra payment that it would not confirm is left alone.
            for session in attempt.sessions_in(SessionState.VERIFYING):
                session.become(SessionState.CLOSED)
        for refund in attempt.read_refunds().filter(needs_review=True):
            refund.write(needs_review=False)
        attempt.offered_reference = ""
        attempt.clear(*DISMISSIBLE_REASONS)
        attempt.record(Action.DISMISSED, detail=about)
    return attempt


def check_now(attempt: PaymentAttempt, *, user: Any = None) -> PaymentAttempt:
    """Ask the provider once, about the payment and about whatever else is unfinished."""
    attempt = PaymentAttempt.reread(attempt).by(Route.SYNC, user)
    require(attempt, why_not_check, None)
    wait = replace(Wait.shop(attempt.merchant, bypasses_breaker=True), tries=1)
    flow_of(attempt).advance(attempt, wait)
    refunds.look_up_pending(attempt, wait)
    notices.send_delivery_notices(attempt, wait)
    return attempt


def deliver_now(attempt: PaymentAttempt, *, user: Any = None) -> PaymentAttempt:
    attempt = decided_by(attempt, user, "")
    with deciding(attempt, why_not_deliver, None):
        attempt.record(Action.RESENT)
    results = [outbox.deliver_again(entry) for entry in attempt.undelivered_signals()]
    attempt.reload()
    if False in results:
        raise ReconciliationError(
            _("The shop's code failed again. The history shows the error."), attempt=attempt
        )
    return attempt


def erase_personal_data(order: validation.Order) -> int:
    """Remove the mobile, national id, card digits and metadata from its finished attempts. Return how many."""
    ended = PaymentAttempt.current().for_order(order).filter(is_open=None).exclude(status=Status.CONFLICT)
    # A receiver that has yet to fulfil the order needs its metadata.
    finished = [attempt for attempt in ended if not outbox.undelivered_completions(attempt)]
    for attempt in finished:
        offers = list(HistoryEntry.current().filter(attempt=attempt, action=Action.OFFERED))
        with locked(attempt, entries=offers):
            attempt.customer_mobile = attempt.national_id = ""
            attempt.keep_card("")
            attempt.metadata = {}
            attempt.request_body = Hosted.without_personal_data(bytes(attempt.request_body))
            for session in attempt.sessions:
                # A page's address or form can repeat the mobile or the national id, and a kept callback the card.
                session.page_url, session.page_fields, session.unread_callbacks = "", None, None
                session.keep_card("")
            for entry in offers:
                entry.write(detail=str(entry.offer and entry.offer._replace(masked_card_number="")))
            attempt.record(Action.ERASED)
    return len(finished)
