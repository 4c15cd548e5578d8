"""A refund is stored before it is sent, and is never sent again: an unclear one is looked up, or goes to staff."""

import hashlib
import logging
from contextlib import suppress
from decimal import Decimal
from typing import Any
from uuid import UUID

from django.core.exceptions import ImproperlyConfigured
from django.utils import timezone
from django.utils.translation import gettext as _

from obh_django import amounts, dates, validation
from obh_django.exceptions import ReconciliationError
from obh_django.logs import log
from obh_django.models import (
    Action,
    Event,
    PaymentAttempt,
    Reason,
    Refund,
    RefundStatus,
    SessionState,
    Status,
)
from obh_django.models.choices import PAYMENT_REASONS
from obh_django.models.session import new_order_number
from obh_django.providers import Declined, Refunded, RefundRequest, registry
from obh_django.providers.values import Answer
from obh_django.services import calls, outbox
from obh_django.services.calls import NO_ANSWER, Wait
from obh_django.services.decisions import decided_by, deciding, require
from obh_django.services.outbox import locked
from obh_django.services.transactions import refuse_in_any_transaction, write_alias

Amount = int | Decimal | str | None


def why_not_refund(attempt: PaymentAttempt) -> str | None:
    if attempt.status != Status.COMPLETED:
        return _("No money was received for this attempt.")
    return _("This payment is already marked refunded.") if attempt.refunded_at else None


def why_not_send(attempt: PaymentAttempt) -> str | None:
    bank = registry.BANKS.get(attempt.provider)
    if attempt.status == Status.COMPLETED and not (bank and bank.defines("refund")):
        return _("This gateway cannot refund. Return the money yourself, and then mark it refunded.")
    if Reason.REPLAYED in attempt.review_reasons:
        return _("This receipt may be another payment's, so a refund could return someone else's money.")
    return why_not_refund(attempt)


def why_the_bank_cannot(attempt: PaymentAttempt, rials: int) -> str | None:
    """What would stop this refund if it were sent now, such as a gateway that only reverses a whole payment."""
    try:
        bank = calls.bank_of(attempt, attempt.provider)
        bank.validate()
        if rials % bank.amount_step:
            problem = _("This gateway takes only amounts that are a multiple of %(step)s.")
            return problem % {"step": amounts.rials(bank.amount_step)}
        proposed = Refund(attempt=attempt, amount=rials, created_at=timezone.now())
        return bank.why_not_refund(_request_for(proposed))
    except ImproperlyConfigured as error:
        return str(error)


def why_not_settle(refund: Refund, *, succeeded: bool) -> str | None:
    if refund.status != RefundStatus.PENDING:
        return _("This refund is no longer pending.")
    if refund.is_being_sent:
        return _("This refund is still being sent. Look again in two minutes.")
    if not succeeded and refund.may_be_in_flight and refund.reference:
        return _(
            "The gateway has registered this refund, and may still make it. Wait until three days after it was sent."
        )
    if not succeeded and refund.may_be_in_flight:
        return _("The gateway may still act on this refund. Wait until five minutes after it was sent.")
    return None


def refund_payment(
    attempt: PaymentAttempt,
    *,
    amount: Amount = None,
    key: str | None = None,
    user: Any = None,
    note: str = "",
    version: int | None = None,
) -> PaymentAttempt:
    """Return money through the gateway: `amount`, or all that is left. The same `key` is the same refund."""
    attempt = decided_by(attempt, user, note)
    refuse_in_any_transaction("refund_payment")
    digest = digest_of(key)
    with locked(attempt):
        if digest and (earlier := attempt.read_refunds().filter(key=digest).first()):
            _require_a_true_repeat(earlier, amount)
            return attempt
        require(attempt, why_not_send, version)
        rials = _within_what_is_left(attempt, amount)
        bank = calls.bank_of(attempt, attempt.provider)
        if problem := why_the_bank_cannot(attempt, rials):
            raise _refusal(attempt, problem)
        refund = _store(attempt, rials, key=digest, order_number=new_order_number())
        attempt.record(Action.REFUND_SENT, refund=refund)

    attempt.by(attempt.origin.route, user)  # The note stands once in the history.
    try:
        answer = calls.call(
            bank, "refund", _request_for(refund), wait=Wait.shop(attempt.merchant), attempt=attempt
        )
    except NO_ANSWER as error:
        if not calls.was_sent(error):
            _record(refund, Declined(message=str(error)), frees_key=True)
            problem = _("The refund was not sent, so it is safe to try again. %(why)s") % {"why": error}
            raise ReconciliationError(problem, attempt=attempt) from None
        answer = Refunded(is_final=False, message=str(error))
    _record(refund, answer)
    if isinstance(answer, Declined):
        raise _refusal(attempt, answer.message, answer.code)
    with suppress(*NO_ANSWER):
        if refund.status == RefundStatus.PENDING:
            _look_up(refund, Wait.page(attempt.merchant, bypasses_breaker=True))
    return attempt


def mark_refunded(
    attempt: PaymentAttempt,
    *,
    amount: Amount = None,
    user: Any = None,
    note: str = "",
    version: int | None = None,
) -> PaymentAttempt:
    """Record money that was returned elsewhere: `amount`, or all that is left."""
    attempt = decided_by(attempt, user, note)
    with deciding(attempt, why_not_refund, version, entries=outbox.undelivered_completions(attempt)):
        _succeed(_store(attempt, _within_what_is_left(attempt, amount)), Action.REFUNDED)
    return attempt


def settle_refund(
    refund: Refund, *, succeeded: bool, user: Any = None, note: str = "", version: int | None = None
) -> PaymentAttempt:
    """Record what staff found, in the gateway's own panel, about a refund that is pending."""
    if not isinstance(refund, Refund) or not isinstance(succeeded, bool):
        raise TypeError("Expected one of attempt.refunds, and succeeded=True or False.")
    attempt = decided_by(PaymentAttempt(pk=refund.attempt_id), user, note)
    with locked(attempt, entries=outbox.undelivered_completions(attempt) if succeeded else ()):
        current = attempt.read_refunds().get(pk=refund.pk)
        require(attempt, lambda _attempt: why_not_settle(current, succeeded=succeeded), version)
        if succeeded:
            _succeed(current, Action.REFUND_DONE)
        else:
            _fail(current)
    return attempt


def look_up_pending(attempt: PaymentAttempt, wait: Wait) -> None:
    for refund in attempt.pending_refunds():
        if not refund.is_being_sent:
            _look_up(refund, wait)


def can_look_up(refund: Refund) -> bool:
    bank = registry.installed(refund.attempt.provider)(refund.attempt.merchant)
    return bank.can_look_up(_request_for(refund))


def _look_up(refund: Refund, wait: Wait) -> None:
    attempt = refund.attempt
    if not can_look_up(refund):
        with locked(attempt):
            if refund in attempt.pending_refunds():
                flag_unclear(refund)
        return
    may_be_in_flight = refund.may_be_in_flight
    bank = calls.bank_of(attempt, attempt.provider)
    answer = calls.ask(bank, "look_up_refund", _request_for(refund), wait=wait, attempt=attempt)
    # A gateway that has not heard of a refund may be about to, unless it has given it a reference.
    if isinstance(answer, Refunded) or refund.reference or not may_be_in_flight:
        _record(refund, answer)


def flag_unclear(refund: Refund) -> None:
    """Under the lock."""
    if Reason.REFUND_UNCLEAR not in refund.attempt.review_reasons:
        refund.attempt.flag({Reason.REFUND_UNCLEAR: refund.detail}, refund=refund)


def _record(refund: Refund, answer: Refunded | Declined, *, frees_key: bool = False) -> None:
    attempt = refund.attempt
    is_made = isinstance(answer, Refunded) and answer.is_final
    with locked(attempt, entries=outbox.undelivered_completions(attempt) if is_made else ()):
        stored = attempt.read_refunds().get(pk=refund.pk)
        refund.status, refund.reference = stored.status, stored.reference
        refund.write(reference=getattr(answer, "reference", "") or refund.reference, detail=answer.message)
        if refund.status == RefundStatus.PENDING and is_made:
            _succeed(refund, Action.REFUND_DONE, answer)
        elif refund.status == RefundStatus.PENDING and isinstance(answer, Declined):
            refund.write(key=None if frees_key else refund.key)
            _fail(refund, answer)
        elif is_made and refund.status == RefundStatus.FAILED:
            message = "The gateway made a refund that staff have settled as not made"
            log(logging.ERROR, message, attempt=attempt)
        elif isinstance(answer, Declined) and refund.status == RefundStatus.SUCCEEDED:
            log(logging.ERROR, "The gateway denies a refund that staff have settled as made", attempt=attempt)


def _store(attempt: PaymentAttempt, rials: int, **sent_as: object) -> Refund:
    refund = Refund(attempt=attempt, amount=rials, created_at=timezone.now(), **sent_as)
    refund.save(using=write_alias())
    attempt.refunding_sum += rials
    return refund


def _succeed(refund: Refund, action: Action, answer: Answer | None = None) -> None:
    """Under a lock that names the undelivered completions, since only there is it known whether this drops them."""
    attempt = refund.attempt
    refund.write(status=RefundStatus.SUCCEEDED, completed_at=timezone.now())
    _end(refund)
    attempt.refunded_sum += refund.amount
    if attempt.refunded_sum >= (attempt.received_amount or 0):
        attempt.pays_order, attempt.refunded_at = None, refund.completed_at
        attempt.clear(*PAYMENT_REASONS)
        outbox.drop_completion(attempt)
        attempt.report(Status.CANCELLED)
    attempt.record(action, signal=Event.REFUNDED, answer=answer, refund=refund)

    # A failed refund is made good by a later one of the same amount, or of all that is left.
    for failed in attempt.read_refunds().filter(needs_review=True):
        if attempt.refunded_at or (failed.pk < refund.pk and failed.amount == refund.amount):
            failed.write(needs_review=False)
    if not attempt.read_refunds().filter(needs_review=True).exists():
        attempt.clear(Reason.REFUND_FAILED)


def _fail(refund: Refund, answer: Answer | None = None) -> None:
    refund.write(status=RefundStatus.FAILED, needs_review=True)
    _end(refund)
    refund.attempt.record(Action.REFUND_FAILED, answer=answer, refund=refund)
    refund.attempt.flag({Reason.REFUND_FAILED: answer.message if answer else ""}, refund=refund)


def _end(refund: Refund) -> None:
    refund.attempt.refunding_sum -= refund.amount
    if not refund.attempt.refunding_sum:
        refund.attempt.clear(Reason.REFUND_UNCLEAR)


def _require_a_true_repeat(earlier: Refund, amount: Amount) -> None:
    attempt, has_failed = earlier.attempt, earlier.status == RefundStatus.FAILED
    left_without_it = attempt.left_to_refund + (0 if has_failed else earlier.amount)
    if earlier.amount != (left_without_it if amount is None else validation.amount(amount)):
        problem = _("This key already names a refund of %(amount)s rials. Another refund needs another key.")
        raise ReconciliationError(
            problem % {"amount": dates.local_digits(f"{earlier.amount:,}")}, attempt=attempt
        )
    if has_failed:
        raise _refusal(attempt, earlier.detail)


def _within_what_is_left(attempt: PaymentAttempt, amount: Amount) -> int:
    most = attempt.left_to_refund
    rials = most if amount is None else validation.amount(amount)
    if rials > most or (not most and attempt.refunding_sum):
        problem = _("Only %(left)s rials are left to refund, counting refunds that are pending.")
        raise ReconciliationError(problem % {"left": dates.local_digits(f"{most:,}")}, attempt=attempt)
    return rials


def _request_for(refund: Refund) -> RefundRequest:
    attempt = refund.attempt
    standing = attempt.read_refunds().exclude(status=RefundStatus.FAILED)
    earlier = [each for each in standing if refund.pk is None or each.pk < refund.pk]
    return RefundRequest(
        purchase=attempt.sessions_in(SessionState.TAKEN)[0].purchase(),
        order_number=refund.order_number or 0,
        amount=refund.amount,
        left=(attempt.received_amount or 0) - sum(each.amount for each in earlier) - refund.amount,
        sent_before=sum(each.amount for each in earlier if each.order_number),
        pending_before=sum(each.status == RefundStatus.PENDING for each in earlier),
        paid_at=attempt.completed_at or attempt.created_at,
        created_at=refund.created_at,
        reference=refund.reference,
    )


def digest_of(key: object) -> str | None:
    if key is None:
        return None
    if not isinstance(key, str | int | UUID) or key == "":
        raise validation.invalid("key", "must be a str, int or UUID that is not empty")
    return hashlib.sha256(str(key).encode(errors="backslashreplace")).hexdigest()


def _refusal(attempt: PaymentAttempt, why: str, code: str | None = None) -> ReconciliationError:
    problem = _("Nothing was refunded. %(why)s If you return the money another way, mark it refunded.")
    return ReconciliationError(problem % {"why": why}, attempt=attempt, code=code)
