"""Refunds. Each is stored before it is sent, and is never sent again: an unclear one is looked up, or goes to staff."""

import hashlib
import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from decimal import Decimal
from functools import partial
from typing import Any
from uuid import UUID

from django.core.exceptions import ImproperlyConfigured
from django.db import router
from django.db.models import QuerySet
from django.utils import timezone
from django.utils.translation import gettext as _

from obh_django import validation
from obh_django.exceptions import ReconciliationError
from obh_django.logs import log
from obh_django.models import (
    Action,
    Origin,
    PaymentAttempt,
    Reason,
    Refund,
    RefundStatus,
    Route,
    SessionState,
    Status,
    schedule,
)
from obh_django.models.session import new_order_number
from obh_django.models.states import PAYMENT_REASONS
from obh_django.providers import BANKS, Bank
from obh_django.providers.values import Answer, Declined, Refunded, RefundOrder
from obh_django.services import calls, delivery, outages
from obh_django.services.calls import NO_ANSWER, Patience, Work
from obh_django.services.decisions import Decision
from obh_django.services.transactions import refuse_in_any_transaction, write_alias

Amount = int | Decimal | str | None


class _Repeated(Exception):
    """A rival stored a refund under the same key first."""


def of(attempt: PaymentAttempt) -> QuerySet[Refund]:
    """From the write database. Each has this instance as its attempt."""
    return attempt.refunds.using(router.db_for_write(Refund))


def pending(attempt: PaymentAttempt) -> QuerySet[Refund]:
    return of(attempt).filter(status=RefundStatus.PENDING)


def left(attempt: PaymentAttempt) -> int:
    """What may still be refunded. A pending refund may yet succeed, so it counts."""
    return (
        (attempt.received_amount or 0)
        - attempt.refunded_amount
        - sum(each.amount for each in pending(attempt))
    )


def why_not_refund(attempt: PaymentAttempt) -> str | None:
    if attempt.status != Status.COMPLETED:
        return _("No money was received for this attempt.")
    return _("This payment is already marked refunded.") if attempt.refunded_at else None


def why_not_send(attempt: PaymentAttempt) -> str | None:
    if attempt.status == Status.COMPLETED and not (attempt.is_direct and BANKS[attempt.provider].can_refund):
        return _("This provider cannot refund. Return the money yourself, and record it with mark_refunded.")
    if Reason.REPLAYED in attempt.review_reasons:
        return _("This receipt may be another payment's, so a refund could return someone else's money.")
    return why_not_refund(attempt)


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
    try:
        return _store_and_send(
            attempt, amount, digest, partial(Decision, user=user, note=note, version=version)
        )
    except _Repeated:
        earlier = of(attempt).get(key=digest)
    attempt.reload()
    if earlier.status == RefundStatus.FAILED:
        raise _refusal(attempt, earlier.detail)
    return attempt


def _store_and_send(
    attempt: PaymentAttempt, amount: Amount, digest: str | None, decide: partial[Decision]
) -> PaymentAttempt:
    refund = Refund(key=digest, order_number=new_order_number(), created_at=timezone.now())
    try:
        decision = decide(attempt, why_not_send)
        attempt = refund.attempt = decision.attempt
        bank = calls.bank_of(attempt, attempt.provider)
        decision.apply(partial(_store, refund, amount, bank))
    except ReconciliationError:
        # Whatever stands in the way may be this very refund, sent a moment ago.
        if digest and of(attempt).filter(key=digest).exists():
            raise _Repeated from None
        raise

    patience = replace(Patience.full(attempt.merchant), tries=1)
    with delivery.delivering(Route.RECONCILIATION, decision.user) as origin:
        try:
            answer = calls.run(calls.ask(bank, partial(bank.refund, _order(refund)), patience, attempt))
        except NO_ANSWER as error:
            _record(refund, Refunded(is_final=False, message=str(error)), origin)
        else:
            _record(refund, answer, origin)
            if isinstance(answer, Declined):
                raise _refusal(attempt, answer.message, answer.code)
        if refund.status == RefundStatus.PENDING:
            with suppress(*NO_ANSWER):
                calls.run(follow_up(refund, origin, Patience.brief(attempt.merchant)))
    return attempt


def _store(refund: Refund, amount: Amount, bank: Bank, origin: Origin) -> None:
    attempt = refund.attempt
    if refund.key and of(attempt).filter(key=refund.key).exists():
        raise _Repeated
    refund.amount = _within_what_is_left(attempt, amount)
    try:
        bank.validate()
    except ImproperlyConfigured as error:
        raise _refusal(attempt, str(error)) from None
    if problem := bank.why_not_refund(_order(refund)):
        raise _refusal(attempt, problem)
    if outages.is_down(bank):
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
        _end(refund, RefundStatus.SUCCEEDED, origin, Action.REFUNDED)

    return decision.apply(record)


def settle_refund(
    refund: Refund, *, succeeded: bool, user: Any = None, note: str = "", version: int | None = None
) -> PaymentAttempt:
    """Record what staff found, in the bank's own panel, about a refund that is pending."""
    if not isinstance(refund, Refund) or not isinstance(succeeded, bool):
        raise TypeError("Expected one of attempt.refunds, and succeeded=True or False.")

    def obstacle(attempt: PaymentAttempt) -> str | None:
        return why_not_settle(of(attempt).get(pk=refund.pk), succeeded=succeeded)

    decision = Decision(PaymentAttempt.current().get(pk=refund.attempt_id), obstacle, user, note, version)
    status = RefundStatus.SUCCEEDED if succeeded else RefundStatus.FAILED
    return decision.apply(lambda origin: _end(of(decision.attempt).get(pk=refund.pk), status, origin))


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


def follow_up(refund: Refund, origin: Origin, patience: Patience) -> Work[None]:
    """Look a pending refund up, or put it before staff."""
    attempt, order = refund.attempt, _order(refund)
    can_look_up = BANKS[attempt.provider](attempt.merchant).can_look_up(order)
    may_be_in_flight = refund.may_be_in_flight
    refund.reschedule(schedule.back_off(refund.created_at) if can_look_up else None)
    try:
        if can_look_up:
            bank = calls.bank_of(attempt, attempt.provider)
            answer = yield from calls.ask(bank, partial(bank.look_up_refund, order), patience, attempt)
            # A bank that has not heard of a refund may be about to, unless it has given it a reference.
            if isinstance(answer, Refunded) or refund.reference or not may_be_in_flight:
                _record(refund, answer, origin, is_late=True)
    except NO_ANSWER:
        attempt.retry_if_raced(partial(_flag_if_overdue, refund, origin, schedule.UNCLEAR_LIMIT))
        raise
    wait = schedule.UNCLEAR_LIMIT if can_look_up else timedelta()
    attempt.retry_if_raced(partial(_flag_if_overdue, refund, origin, wait))


def _record(refund: Refund, answer: Refunded | Declined, origin: Origin, *, is_late: bool = False) -> None:
    """`is_late` means that whoever asked for the refund no longer waits for it, so staff must hear if it failed."""
    is_refunded = isinstance(answer, Refunded)
    refund.write(reference=getattr(answer, "reference", "") or refund.reference, detail=answer.message)
    if isinstance(answer, Refunded) and not answer.is_final:
        return
    status = RefundStatus.SUCCEEDED if is_refunded else RefundStatus.FAILED
    flag = {Reason.REFUND_FAILED: answer.message} if is_late and not is_refunded else {}

    def decide() -> None:
        refund.reload_own_columns()
        if refund.status == RefundStatus.PENDING:
            _end(refund, status, origin, answer=answer, flag=flag)
        elif refund.status != status:
            log(
                logging.ERROR,
                f"The bank says that a refund {status}, after staff said otherwise",
                refund.attempt,
            )

    refund.attempt.retry_if_raced(decide)


def _end(
    refund: Refund,
    status: RefundStatus,
    origin: Origin,
    action: Action | None = None,
    answer: Answer | None = None,
    flag: Mapping[Reason, str] | None = None,
) -> None:
    attempt, now, has_succeeded = refund.attempt, timezone.now(), status == RefundStatus.SUCCEEDED
    total = attempt.refunded_sum + (refund.amount if has_succeeded else 0)
    clear = set() if pending(attempt).exclude(pk=refund.pk).exists() else {Reason.REFUND_UNCLEAR}

    def store() -> None:
        refund.status, refund.check_at, refund.completed_at = status, None, now if has_succeeded else None
        refund.save(using=write_alias())

    action = action or (Action.REFUND_DONE if has_succeeded else Action.REFUND_FAILED)
    change = partial(
        attempt.change, origin, action, answer=answer, refund=refund, also=store, refunded_sum=total
    )
    if not has_succeeded or total < (attempt.received_amount or 0):
        return change(clear=clear, flag=flag)
    with delivery.withdrawing_completion(attempt) as (_was_unsent, settled):
        change(
            clear={*clear, *PAYMENT_REASONS, *settled, Reason.REFUND_FAILED}, pays_order=None, refunded_at=now
        )


def _flag_if_overdue(refund: Refund, origin: Origin, wait: timedelta) -> None:
    attempt = refund.attempt
    is_overdue = timezone.now() >= refund.created_at + wait and pending(attempt).filter(pk=refund.pk).exists()
    if is_overdue and Reason.REFUND_UNCLEAR not in attempt.review_reasons:
        attempt.change(origin, Action.FLAGGED, refund=refund, flag={Reason.REFUND_UNCLEAR: refund.detail})


def _within_what_is_left(attempt: PaymentAttempt, amount: Amount) -> int:
    most = left(attempt)
    rials = most if amount is None else validation.amount(amount)
    if rials > most or (not most and pending(attempt).exists()):
        problem = _("Only %(left)s rials are left to refund, counting refunds that are pending.")
        raise ReconciliationError(problem % {"left": f"{most:,}"}, attempt=attempt)
    return rials


def _order(refund: Refund) -> RefundOrder:
    attempt = refund.attempt
    return RefundOrder(
        purchase=attempt.read_sessions().get(state=SessionState.TAKEN).purchase(),
        order_number=refund.order_number or 0,
        amount=refund.amount,
        is_whole=refund.amount == attempt.received_amount,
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
    message = _(
        "Nothing was refunded. %(why)s If you return the money another way, record it with mark_refunded."
    )
    return ReconciliationError(message % {"why": why}, attempt=attempt, code=code)
