"""What an attempt's refunds leave of its payment."""

from __future__ import annotations

from typing import TYPE_CHECKING

from django.db import router
from django.db.models import QuerySet

from obh_django.models.refund import Refund, RefundStatus

if TYPE_CHECKING:
    from obh_django.models import PaymentAttempt


def refunds(attempt: PaymentAttempt) -> QuerySet[Refund]:
    """From the write database. Each has this instance as its attempt."""
    return attempt.refunds.using(router.db_for_write(Refund))


def pending_refunds(attempt: PaymentAttempt) -> QuerySet[Refund]:
    return refunds(attempt).filter(status=RefundStatus.PENDING)


def left(attempt: PaymentAttempt) -> int:
    """What may still be refunded. A pending refund may yet succeed, so it counts."""
    pending = sum(each.amount for each in pending_refunds(attempt))
    return (attempt.received_amount or 0) - attempt.refunded_amount - pending


def is_being_refunded(attempt: PaymentAttempt) -> bool:
    """Whether refunds that are made or pending cover the whole payment."""
    amounts = [each.amount for each in refunds(attempt).exclude(status=RefundStatus.FAILED)]
    return bool(amounts) and sum(amounts) >= (attempt.received_amount or 0)
