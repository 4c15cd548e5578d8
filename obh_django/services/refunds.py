"""The three decisions about a refund. One that goes through a bank is stored before `refunding` sends it."""

import hashlib
from decimal import Decimal
from functools import partial
from typing import Any
from uuid import UUID

from django.core.exceptions import ImproperlyConfigured
from django.utils import timezone
from django.utils.translation import gettext as _

from obh_django import dates, validation
from obh_django.exceptions import ReconciliationError
from obh_django.models import (
    Action,
    Origin,
    PaymentAttempt,
    Reason,
    Refund,
    RefundStatus,
    Route,
    Status,
    balance,
    schedule,
)
from obh_django.models.session import new_order_number
from obh_django.providers import Bank, registry
from obh_django.services import calling
from obh_django.services.bank import refunding
from obh_django.services.calling import Condition
from obh_django.services.decisions import Decision
from obh_django.services.outbox import delivering
from obh_django.services.transactions import refuse_in_any_transaction, write_alias

Amount = int | Decimal | str | None


def why_not_refund(attempt: PaymentAttempt) -> str | None:
    if attempt.status != Status.COMPLETED:
        return _("No money was received for this attempt.")
    return _("This payment is already marked refunded.") if attempt.refunded_at else None


def why_not_send(attempt: PaymentAttempt) -> str | None:
    bank = registry.BANKS.get(attempt.provider)
    if attempt.status == Status.COMPLETED and not (bank and bank.defines("refund")):
        return _("This provider cannot refund. Return the money yourself, and record it with mark_refunded.")
    if Reason.REPLAYED in attempt.review_reasons:
        return _("This receipt may be another payment's, so a refund could return someone else's money.")
    return why_not_refund(attempt)


def why_the_bank_cannot(attempt: PaymentAttempt, rials: int) -> str | None:
    """What would stop this refund if it were sent now, such as a bank that only reverses a whole payment."""
    refund = Refund(attempt=attempt, amount=rials, created_at=timezone.now())
    try:
        bank = calling.bank_of(attempt, attempt.provider)
        bank.validate()
        return bank.why_not_refund(refunding.request_for(refund))
    except ImproperlyConfigured as error:
        return str(error)


def refund_payment(
    attempt: PaymentAttempt,
    *,
    amount: Amount = None,
    key: str | None = None,
    user: Any = None,
    note: str = "",
    version: int | None = None,
) -> PaymentAttempt:
    """Return money through the bank: `amount`, or all that is left. The same `key` is the same refund."""
    attempt = PaymentAttempt.reread(attempt)
    refuse_in_any_transaction("refund_payment")
    digest = digest_of(key)
    refund = Refund(key=digest, order_number=new_order_number(), created_at=timezone.now())
    try:
        decision = Decision(attempt, why_not_send, user, note, version)
        attempt = refund.attempt = decision.attempt
        bank = calling.bank_of(attempt, attempt.provider)
        decision.apply(partial(_store, refund, amount, bank))
    except ReconciliationError:
        # Whatever stands in the way may be this very refund, sent a moment ago.
        if (earlier := _under_the_same_key(refund, attempt)) is None:
            raise
        attempt.reload()
        if earlier.status == RefundStatus.FAILED:
            raise _refusal(attempt, earlier.detail) from None
        return attempt

    with delivering(Route.RECONCILIATION, decision.user) as origin:
        refusal = refunding.send(refund, bank, origin)
    if isinstance(refusal, refunding.NeverSent):
        problem = _("The refund was not sent, so it is safe to try again. %(why)s") % {"why": refusal.message}
        raise ReconciliationError(problem, attempt=attempt)
    if refusal:
        raise _refusal(attempt, refusal.message, refusal.code)
    return attempt


def _under_the_same_key(refund: Refund, attempt: PaymentAttempt) -> Refund | None:
    return balance.refunds(attempt).filter(key=refund.key).first() if refund.key else None


def _store(refund: Refund, amount: Amount, bank: Bank, origin: Origin) -> None:
    attempt = refund.attempt
    if _under_the_same_key(refund, attempt):
        raise ReconciliationError("This refund is already stored.", attempt=attempt)
    refund.amount = _within_what_is_left(attempt, amount)
    if problem := why_the_bank_cannot(attempt, refund.amount):
        raise _refusal(attempt, problem)
    if (known := Condition.of(bank)).is_silent or known.pause:
        raise ReconciliationError(
            _("The bank is down, so nothing was sent. Try again later."), attempt=attempt
        )
    refund.check_at = timezone.now() + schedule.LEASE  # In case this process dies.
    attempt.change(origin, Action.REFUND_SENT, refund=refund, also=partial(refund.save, using=write_alias()))


def mark_refunded(
    attempt: PaymentAttempt,
    *,
    amount: Amount = None,
    user: Any = None,
    note: str = "",
    version: int | None = None,
) -> PaymentAttempt:
    """Record money that was returned elsewhere: `amount`, or all that is left."""
    decision = Decision(attempt, why_not_refund, user, note, version)
    attempt = decision.attempt

    def record(origin: Origin) -> None:
        refund = Refund(
            attempt=attempt, amount=_within_what_is_left(attempt, amount), created_at=timezone.now()
        )
        refunding.end(refund, RefundStatus.SUCCEEDED, origin, Action.REFUNDED)

    return decision.apply(record)


def settle_refund(
    refund: Refund, *, succeeded: bool, user: Any = None, note: str = "", version: int | None = None
) -> PaymentAttempt:
    """Record what staff found, in the bank's own panel, about a refund that is pending."""
    if not isinstance(refund, Refund) or not isinstance(succeeded, bool):
        raise TypeError("Expected one of attempt.refunds, and succeeded=True or False.")

    def obstacle(attempt: PaymentAttempt) -> str | None:
        return why_not_settle(balance.refunds(attempt).get(pk=refund.pk), succeeded=succeeded)

    decision = Decision(PaymentAttempt.current().get(pk=refund.attempt_id), obstacle, user, note, version)
    status = RefundStatus.SUCCEEDED if succeeded else RefundStatus.FAILED
    return decision.apply(
        lambda origin: refunding.end(balance.refunds(decision.attempt).get(pk=refund.pk), status, origin)
    )


def why_not_settle(refund: Refund, *, succeeded: bool) -> str | None:
    if refund.status != RefundStatus.PENDING:
        return _("This refund is no longer pending.")
    if not (refund.detail or refund.reference) and timezone.now() < refund.created_at + schedule.LEASE:
        return _("This refund is still being sent. Look again in two minutes.")
    if not succeeded and refund.may_be_in_flight and refund.reference:
        return _(
            "The bank has registered this refund, and may still make it. Wait until three days after it was sent."
        )
    if not succeeded and refund.may_be_in_flight:
        return _("The bank may still act on this refund. Wait until five minutes after it was sent.")
    return None


def _within_what_is_left(attempt: PaymentAttempt, amount: Amount) -> int:
    most = balance.left(attempt)
    rials = most if amount is None else validation.amount(amount)
    if rials > most or (not most and balance.pending_refunds(attempt).exists()):
        problem = _("Only %(left)s rials are left to refund, counting refunds that are pending.")
        raise ReconciliationError(problem % {"left": dates.local_digits(f"{most:,}")}, attempt=attempt)
    return rials


def digest_of(key: object) -> str | None:
    if key is None:
        return None
    if not isinstance(key, str | int | UUID) or key == "":
        raise validation.invalid("key", "must be a str, int or UUID that is not empty")
    return hashlib.sha256(str(key).encode(errors="backslashreplace")).hexdigest()


def _refusal(attempt: PaymentAttempt, why: str, code: str | None = None) -> ReconciliationError:
    message = _("Nothing was refunded. %(why)s") % {"why": why}
    if "mark_refunded" not in why:
        message += " " + _("If you return the money another way, record it with mark_refunded.")
    return ReconciliationError(message, attempt=attempt, code=code)
