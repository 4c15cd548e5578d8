"""A stored refund is sent once, and never again: an unclear one is looked up, or goes to staff."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial

from django.utils import timezone

from obh_django.logs import log
from obh_django.models import Action, Origin, Reason, Refund, RefundStatus, SessionState, balance, schedule
from obh_django.models.states import PAYMENT_REASONS
from obh_django.providers import BANKS, Bank
from obh_django.providers.values import Answer, Declined, Refunded, RefundOrder
from obh_django.services import calls, delivery
from obh_django.services.calls import NO_ANSWER, Patience, Work
from obh_django.services.transactions import write_alias


def send(refund: Refund, bank: Bank, origin: Origin) -> Declined | None:
    """Return the bank's refusal, if it gave one."""
    attempt = refund.attempt
    patience = replace(Patience.full(attempt.merchant), tries=1)
    try:
        answer = calls.run(calls.ask(bank, partial(bank.refund, order_for(refund)), patience, attempt))
    except NO_ANSWER as error:
        answer = Refunded(is_final=False, message=str(error))
    _record(refund, answer, origin)
    if isinstance(answer, Declined):
        return answer
    if refund.status == RefundStatus.PENDING:
        with suppress(*NO_ANSWER):
            calls.run(follow_up(refund, origin, Patience.brief(attempt.merchant)))
    return None


def follow_up(refund: Refund, origin: Origin, patience: Patience) -> Work[None]:
    """Look a pending refund up, or put it before staff."""
    attempt, order = refund.attempt, order_for(refund)
    if not BANKS[attempt.provider](attempt.merchant).can_look_up(order):
        attempt.retry_if_raced(partial(_flag_if_overdue, refund, origin, timedelta()))
        refund.reschedule(None)  # Last, so that it stays due until staff have it.
        return
    may_be_in_flight = refund.may_be_in_flight
    refund.reschedule(schedule.back_off(refund.created_at))
    flag_if_overdue = partial(_flag_if_overdue, refund, origin, schedule.UNCLEAR_LIMIT)
    try:
        bank = calls.bank_of(attempt, attempt.provider)
        answer = yield from calls.ask(bank, partial(bank.look_up_refund, order), patience, attempt)
        # A bank that has not heard of a refund may be about to, unless it has given it a reference.
        if isinstance(answer, Refunded) or refund.reference or not may_be_in_flight:
            _record(refund, answer, origin, is_late=True)
    except NO_ANSWER:
        attempt.retry_if_raced(flag_if_overdue)
        raise
    attempt.retry_if_raced(flag_if_overdue)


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
            end(refund, status, origin, answer=answer, flag=flag)
        elif refund.status != status:
            log(
                logging.ERROR,
                f"The bank says that a refund {status}, after staff said otherwise",
                refund.attempt,
            )

    refund.attempt.retry_if_raced(decide)


def end(
    refund: Refund,
    status: RefundStatus,
    origin: Origin,
    action: Action | None = None,
    answer: Answer | None = None,
    flag: Mapping[Reason, str] | None = None,
) -> None:
    attempt, now, has_succeeded = refund.attempt, timezone.now(), status == RefundStatus.SUCCEEDED
    total = attempt.refunded_sum + (refund.amount if has_succeeded else 0)
    clear = (
        set() if balance.pending_refunds(attempt).exclude(pk=refund.pk).exists() else {Reason.REFUND_UNCLEAR}
    )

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
    is_overdue = (
        timezone.now() >= refund.created_at + wait
        and balance.pending_refunds(attempt).filter(pk=refund.pk).exists()
    )
    if is_overdue and Reason.REFUND_UNCLEAR not in attempt.review_reasons:
        attempt.change(origin, Action.FLAGGED, refund=refund, flag={Reason.REFUND_UNCLEAR: refund.detail})


def order_for(refund: Refund) -> RefundOrder:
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
