"""Staff decisions. `version`, where given, is the attempt's `version` that the decision was made on."""

from collections.abc import Callable
from typing import Any

from django.db import IntegrityError, transaction
from django.db.models import F
from django.utils import timezone
from django.utils.translation import gettext as _

from obh_django import client, validation
from obh_django.client import Patience
from obh_django.client.values import Payment
from obh_django.exceptions import CheckoutError, PaymentConflict, ReconciliationError
from obh_django.models import (
    Action,
    Announcement,
    Answer,
    Cause,
    PaymentAttempt,
    Reason,
    Route,
    Status,
)
from obh_django.models.states import PAYMENT_REASONS, TRANSITIONS
from obh_django.services.delivery import delivering, failing_signals, still_waiting, undelivered
from obh_django.services.sync import NO_ANSWER, ask, order_is_paid, record_payment
from obh_django.services.transactions import write_alias

#: Says why a decision does not apply, or returns None if it does.
Obstacle = Callable[[PaymentAttempt], str | None]


def why_not_link(attempt: PaymentAttempt) -> str | None:
    if attempt.status not in (Status.CONFLICT, Status.ABANDONED) or attempt.reference:
        return _("Only a conflict or an abandoned attempt, without a reference, can be linked.")
    return None


def why_not_close(attempt: PaymentAttempt) -> str | None:
    if not attempt.is_open and attempt.status != Status.CONFLICT:
        return _("Only an open attempt or a conflict can be closed.")
    return None


def why_not_refund(attempt: PaymentAttempt) -> str | None:
    if attempt.status != Status.COMPLETED:
        return _("No money was received for this attempt.")
    return _("This payment is already marked refunded.") if attempt.refunded_at else None


def why_not_accept(attempt: PaymentAttempt) -> str | None:
    if obstacle := why_not_refund(attempt):
        return obstacle
    if not attempt.pays_order:
        return _("Another attempt already pays this order.") if order_is_paid(attempt) else None
    is_stuck = attempt.needs_review and _unsent_completions(attempt)
    if Reason.OBJECTION not in attempt.review_reasons and not is_stuck:
        return _("This payment already pays its order.")
    return None


def why_not_dismiss(attempt: PaymentAttempt) -> str | None:
    return None if Reason.UNLINKED in attempt.review_reasons else _("This attempt has no unlinked money.")


def find_payment(attempt: PaymentAttempt, reference: str) -> Payment:
    """Read the payment that staff propose to link."""
    cleaned = validation.parse_reference(reference)
    if cleaned is None:
        raise ReconciliationError(
            _("An OBH reference is OBH- and 8 to 44 letters or digits."), attempt=attempt
        )
    try:
        return client.read_payment(cleaned, Patience.full())
    except PaymentConflict as error:
        message = _("OBH has no payment %(reference)s for this service.") % {"reference": cleaned}
        raise ReconciliationError(
            message, attempt=attempt, code=error.code, request_id=error.request_id
        ) from None
    except CheckoutError as error:
        error.attempt = attempt
        raise


def link_payment(
    attempt: PaymentAttempt, reference: str, *, user: Any = None, note: str = "", version: int | None = None
) -> PaymentAttempt:
    """Attach the payment that OBH holds under this attempt's order id, and record it like any answer."""
    attempt = _load(attempt, why_not_link, version)
    payment = find_payment(attempt, reference)
    if payment.external_order_id != attempt.external_order_id:
        raise ReconciliationError(_("That payment belongs to another order or attempt."), attempt=attempt)

    def link(cause: Cause) -> None:
        record_payment(attempt, payment, cause, Action.LINKED)

    conflict = _("That payment is already linked to another attempt.")
    return _decide(attempt, link, why_not_link, user, note, version, conflict)


def close_attempt(
    attempt: PaymentAttempt, *, user: Any = None, note: str = "", version: int | None = None
) -> PaymentAttempt:
    """Stop waiting for an attempt, unless OBH says that it has ended."""
    attempt = _load(attempt, why_not_close, version)
    answer: Answer | None
    try:
        answer = ask(attempt, Patience.brief()) if attempt.reference else None
    except NO_ANSWER as error:
        # Safe even so: the attempt is watched afterwards, and money that turns up goes to staff.
        answer = error

    def close(cause: Cause) -> None:
        if isinstance(answer, Payment) and answer.status != Status.PENDING:
            record_payment(attempt, answer, cause)
        else:
            attempt.change(cause, Action.CLOSED, answer=answer, status=Status.ABANDONED)

    try:
        return _decide(attempt, close, why_not_close, user, note, version)
    except ReconciliationError:
        if version is None and attempt.status not in TRANSITIONS:
            return attempt  # A webhook settled it during the read.
        raise


def accept_payment(
    attempt: PaymentAttempt, *, user: Any = None, note: str = "", version: int | None = None
) -> PaymentAttempt:
    """Let money that is under review pay its order, and deliver `payment_completed`."""
    attempt = _load(attempt, why_not_accept, version)

    def accept(cause: Cause) -> None:
        unsent = still_waiting(*_unsent_completions(attempt))
        with transaction.atomic(using=write_alias()):
            dropped = unsent.update(deliver_at=None)
            if attempt.pays_order and Reason.OBJECTION not in attempt.review_reasons and not dropped:
                raise ReconciliationError(_("This payment already pays its order."), attempt=attempt)
            attempt.change(cause, Action.ACCEPTED, clear=_settled_reasons(attempt), pays_order=True)

    conflict = _("Another attempt already pays this order.")
    return _decide(attempt, accept, why_not_accept, user, note, version, conflict)


def mark_refunded(
    attempt: PaymentAttempt, *, user: Any = None, note: str = "", version: int | None = None
) -> PaymentAttempt:
    """Record a refund that was made elsewhere. The attempt no longer pays or holds its order."""
    attempt = _load(attempt, why_not_refund, version)

    def refund(cause: Cause) -> None:
        unsent = still_waiting(*_unsent_completions(attempt))
        with transaction.atomic(using=write_alias()):
            unsent.update(deliver_at=None)
            settled = _settled_reasons(attempt)
            attempt.change(cause, Action.REFUNDED, clear=settled, pays_order=None, refunded_at=timezone.now())

    return _decide(attempt, refund, why_not_refund, user, note, version)


def dismiss_unlinked(
    attempt: PaymentAttempt, *, user: Any = None, note: str = "", version: int | None = None
) -> PaymentAttempt:
    """Record that staff have dealt, outside this app, with money that cannot or should not be linked."""
    attempt = _load(attempt, why_not_dismiss, version)

    def dismiss(cause: Cause) -> None:
        attempt.change(cause, Action.DISMISSED, detail=attempt.offered_reference, offered_reference="")

    return _decide(attempt, dismiss, why_not_dismiss, user, note, version)


def _load(attempt: PaymentAttempt, obstacle: Obstacle, version: int | None) -> PaymentAttempt:
    attempt = PaymentAttempt.reread(attempt)
    _require(attempt, obstacle, version)
    return attempt


def _require(attempt: PaymentAttempt, obstacle: Obstacle, version: int | None) -> None:
    if version not in (None, attempt.version):
        message = _("This attempt changed while you were deciding, so nothing was done. Look at it again.")
        raise ReconciliationError(message, attempt=attempt)
    if problem := obstacle(attempt):
        raise ReconciliationError(problem, attempt=attempt)


def _decide(
    attempt: PaymentAttempt,
    decision: Callable[[Cause], None],
    obstacle: Obstacle,
    user: Any,
    note: str,
    version: int | None,
    conflict: str | None = None,
) -> PaymentAttempt:
    """`conflict` explains the unique constraint that the decision can run into."""

    def decide_if_it_applies() -> None:
        _require(attempt, obstacle, version)
        decision(cause)

    with delivering(Route.RECONCILIATION, user, note) as cause:
        try:
            attempt.decide(decide_if_it_applies)
        except IntegrityError:
            if conflict is None:
                raise
            raise ReconciliationError(conflict, attempt=attempt) from None
    return attempt


def _unsent_completions(attempt: PaymentAttempt) -> list[int]:
    return [entry.pk for entry in undelivered().filter(attempt=attempt, signal=Announcement.COMPLETED)]


def _settled_reasons(attempt: PaymentAttempt) -> frozenset[Reason]:
    # Locks the attempt, so that a delivery which succeeds now is either seen here or sees the decision.
    PaymentAttempt.current().filter(pk=attempt.pk).update(version=F("version"))
    still_failing = failing_signals(attempt).exclude(signal=Announcement.COMPLETED).exists()
    return PAYMENT_REASONS if still_failing else PAYMENT_REASONS | {Reason.RECEIVER_FAILED}
