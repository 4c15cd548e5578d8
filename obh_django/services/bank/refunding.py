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
from obh_django.providers import Bank, Declined, Refunded, RefundRequest, registry
from obh_django.providers.values import Answer
from obh_django.services import calling, outbox
from obh_django.services.calling import NO_ANSWER, Budget, Round, Work
from obh_django.services.transactions import write_alias


class NeverSent(Declined):
    """No request that could move money reached the bank."""


def send(refund: Refund, bank: Bank, origin: Origin) -> Declined | None:
    """Return the refusal, if there was one."""
    attempt = refund.attempt
    calls = Round(bank, "refund", replace(Budget.customer(attempt.merchant, insists=True), tries=1), attempt)
    try:
        answer: Refunded | Declined = calling.run(calls.retrying(partial(calls.once, request_for(refund))))
    except NO_ANSWER as error:
        answer = (
            Refunded(is_final=False, message=str(error)) if calls.was_sent else NeverSent(message=str(error))
        )
    _record(refund, answer, origin)
    if isinstance(answer, Declined):
        return answer
    if refund.status == RefundStatus.PENDING:
        with suppress(*NO_ANSWER):
            calling.run(follow_up(refund, origin, Budget.page(attempt.merchant, insists=True)))
    return None


def follow_up(refund: Refund, origin: Origin, budget: Budget) -> Work[None]:
    """Look a pending refund up, or put it before staff."""
    attempt, request = refund.attempt, request_for(refund)
    if not registry.installed(attempt.provider)(attempt.merchant).can_look_up(request):
        attempt.retry_if_raced(partial(_flag_if_overdue, refund, origin, timedelta()))
        refund.reschedule(None)  # Last, so that it stays due until staff have it.
        return
    may_be_in_flight = refund.may_be_in_flight
    refund.reschedule(schedule.next_due(refund, timezone.now()))
    flag_if_overdue = partial(_flag_if_overdue, refund, origin, schedule.UNCLEAR_LIMIT)
    try:
        bank = calling.bank_of(attempt, attempt.provider)
        answer = yield from calling.ask(bank, "look_up_refund", request, budget=budget, attempt=attempt)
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
            refund.key = (
                None if isinstance(answer, NeverSent) else refund.key
            )  # So that the same key can send it.
            end(refund, status, origin, answer=answer, flag=flag)
        elif refund.status != status:
            log(
                logging.ERROR,
                "The bank says that a refund %s, after staff said otherwise",
                status,
                attempt=refund.attempt,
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
    with outbox.withdrawing_completion(attempt) as (_was_unsent, settled):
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


def request_for(refund: Refund) -> RefundRequest:
    attempt = refund.attempt
    standing = balance.refunds(attempt).exclude(status=RefundStatus.FAILED)
    earlier = [each for each in standing if refund.pk is None or each.pk < refund.pk]
    return RefundRequest(
        purchase=attempt.read_sessions().get(state=SessionState.TAKEN).purchase(),
        order_number=refund.order_number or 0,
        amount=refund.amount,
        left=(attempt.received_amount or 0) - sum(each.amount for each in earlier) - refund.amount,
        sent_before=sum(each.amount for each in earlier if each.order_number),
        pending_before=sum(each.status == RefundStatus.PENDING for each in earlier),
        paid_at=attempt.completed_at or attempt.created_at,
        created_at=refund.created_at,
        reference=refund.reference,
    )
