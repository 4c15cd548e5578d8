"""Moves an attempt's next check. None of this changes its state."""

from datetime import datetime, timedelta
from typing import Any

from django.db.models import Q, QuerySet
from django.db.models.functions import Coalesce
from django.utils import timezone

from obh_django.models import PaymentAttempt, Status, schedule
from obh_django.models.states import TRANSITIONS

#: `PaymentAttempt.can_be_synced`, as a filter.
ASKABLE = Q(status=Status.STARTED) | Q(status__in=list(TRANSITIONS), reference__isnull=False)


def unindexed(column: str) -> Coalesce:
    """For an UPDATE's condition. MySQL deadlocks when one update locks through an index and another by id."""
    return Coalesce(column, column)


def _by_id(*ids: int) -> QuerySet[Any]:
    return PaymentAttempt.current().filter(pk__in=ids).alias(due=unindexed("check_at"))


def reschedule(attempt: PaymentAttempt, when: datetime | None, **fields: Any) -> bool:
    """Move the next check, unless a webhook, a rival or a change of state has moved it since it was read."""
    if (
        not _by_id(attempt.pk)
        .filter(version=attempt.version, due=attempt.check_at)
        .update(check_at=when, **fields)
    ):
        return False
    attempt.__dict__.update(check_at=when, **fields)
    return True


def check_by(attempt: PaymentAttempt, when: datetime) -> None:
    """Have `retry-pending` ask about the attempt no later than `when`."""
    if _by_id(attempt.pk).filter(ASKABLE, Q(due=None) | Q(due__gt=when)).update(check_at=when):
        attempt.check_at = when


def keep_workers_away(attempt: PaymentAttempt, seconds: float) -> None:
    """Call before sending. It stops at the attempt's old age, or a polling page would keep it open for ever."""
    now = timezone.now()
    is_due_meanwhile = attempt.check_at is None or attempt.check_at < now + timedelta(seconds=seconds)
    if is_due_meanwhile and now < schedule.give_up_at(attempt):
        reschedule(attempt, schedule.after_sending(seconds))


def pause_until(when: datetime) -> None:
    """Write OBH's Retry-After to the rows, so that later passes and other hosts wait too."""
    too_early = PaymentAttempt.current().filter(check_at__lt=when).order_by("check_at")
    while ids := list(too_early.values_list("pk", flat=True)[:500]):
        _by_id(*ids).filter(due__lt=when).update(check_at=when)
