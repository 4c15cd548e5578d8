"""What an attempt's refunds leave of its payment."""

from __future__ import annotations

from typing import TYPE_CHECKING

from django.db import router
from django.db.models import QuerySet

from obh_django.models.history import HistoryEntry
from obh_django.models.refund import Refund, RefundStatus
from obh_django.models.states import Action, Reason

if TYPE_CHECKING:
    from obh_django.models import PaymentAttempt


def refunds(attempt: PaymentAttempt) -> QuerySet[Refund]:
    """From the write database. Each has this instance as its attempt."""
    return attempt.refunds.using(router.db_for_write(Refund))


def pending_refunds(attempt: PaymentAttempt) -> QuerySet[Refund]:
    return refunds(attempt).filter(status=RefundStatus.PENDING)


def pending(attempt: PaymentAttempt) -> int:
    return sum(each.amount for each in pending_refunds(attempt))


def left(attempt: PaymentAttempt) -> int:
    """What may still be refunded. A pending refund may yet succeed, so it counts."""
    return (attempt.received_amount or 0) - attempt.refunded_amount - pending(attempt)


def owed(attempt: PaymentAttempt) -> int:
    """What is still to be sent in place of the failed refunds that are before staff.

    Nothing says what a refund is for, so any that is begun after such a failure is taken to replace it.
    """
    if Reason.REFUND_FAILED not in attempt.review_reasons:
        return 0
    rials, replaces = 0, dict[int, int]()
    for entry in HistoryEntry.current().filter(attempt=attempt).select_related("refund"):
        if entry.action == Action.DISMISSED:
            rials, replaces = 0, {}
        elif (refund := entry.refund) and entry.action in (Action.REFUND_SENT, Action.REFUNDED):
            replaces[refund.pk] = min(refund.amount, rials)
            rials -= replaces[refund.pk]
        elif refund and entry.action == Action.REFUND_FAILED:
            # A failure that its sender heard of at once is not put before staff. A trial has no signals to tell by.
            is_before_staff = entry.signal or attempt.is_trial
            rials += refund.amount if is_before_staff else replaces.get(refund.pk, 0)
    return min(rials, left(attempt))


def is_being_refunded(attempt: PaymentAttempt) -> bool:
    """Whether refunds that are made or pending cover the whole payment."""
    amounts = [each.amount for each in refunds(attempt).exclude(status=RefundStatus.FAILED)]
    return bool(amounts) and sum(amounts) >= (attempt.received_amount or 0)
