"""How often pages may call about one attempt, and how they call on `retry-pending`."""

from datetime import datetime, timedelta

from django.db.models import Q
from django.utils import timezone

from obh_django.models import PaymentAttempt
from obh_django.models.base import unindexed
from obh_django.models.queries import ASKABLE

TURN_INTERVAL = timedelta(seconds=2)


def take_turn(attempt: PaymentAttempt) -> bool:
    """However many requests come for an attempt, one in two seconds may start a round of calls."""
    now = timezone.now()
    if attempt.polled_at and attempt.polled_at > now - TURN_INTERVAL:
        return False
    rested = Q(polled_at=None) | Q(polled_at__lte=now - TURN_INTERVAL)
    return bool(PaymentAttempt.current().filter(rested, pk=attempt.pk).update(polled_at=now))


def is_waiting(attempt: PaymentAttempt) -> bool:
    """Whether its pay page is reloading itself, rather than opened by a customer who has just pressed Pay."""
    quiet_since = timezone.now() - timedelta(seconds=attempt.merchant.deadline())
    return bool(attempt.unanswered_since or (attempt.polled_at and attempt.polled_at > quiet_since))


def check_by(attempt: PaymentAttempt, when: datetime | None) -> None:
    """Have `retry-pending` look at the attempt no later than `when`."""
    row = PaymentAttempt.current().alias(due=unindexed("check_at")).filter(ASKABLE, pk=attempt.pk)
    if when and row.filter(Q(due=None) | Q(due__gt=when)).update(check_at=when):
        attempt.check_at = when
