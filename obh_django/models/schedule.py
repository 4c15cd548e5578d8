"""When `retry-pending` next has work to do."""

from __future__ import annotations

from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from django.utils import timezone

from obh_django import conf
from obh_django.models.states import Status

if TYPE_CHECKING:
    from obh_django.models import PaymentAttempt

#: How long work stays with the process that took it, in case that process dies.
LEASE = timedelta(minutes=2)
#: After a call that got no answer. Under a minute, so that cron's next run finds it due.
SOON = timedelta(seconds=30)
FIRST_READ = timedelta(seconds=50)
WATCH = timedelta(days=1)
#: The longest that a failing receiver, or a Retry-After header, may put work off.
LONGEST_DELAY = timedelta(minutes=55)


def after_sending(seconds: float) -> datetime:
    """When a checkout that starts now, and sends for `seconds` at most, will surely have stopped."""
    return timezone.now() + timedelta(seconds=seconds + 15)


def give_up_at(attempt: PaymentAttempt) -> datetime:
    return attempt.created_at + 2 * conf.checkout_window()


def next_read(attempt: PaymentAttempt) -> datetime | None:
    """Spend about 33 reads on an attempt that nobody pays, most of them while a read can rescue it."""
    now = timezone.now()
    if attempt.status == Status.PENDING:
        window = conf.checkout_window()
        planned = now + window / (16 if now < attempt.created_at + window else 5)
        return min(planned, max(give_up_at(attempt), now + SOON))
    if attempt.status == Status.ABANDONED and attempt.watch_until and now < attempt.watch_until:
        watched = WATCH - (attempt.watch_until - now)
        return min(now + min(max(watched, timedelta(minutes=5)), timedelta(hours=5)), attempt.watch_until)
    return None


def next_try(attempt: PaymentAttempt) -> datetime:
    """After a call that got no answer. It backs off only once no customer can be waiting."""
    now = timezone.now()
    if attempt.unanswered_since is None or now < give_up_at(attempt):
        return now + SOON
    return now + min(max((now - attempt.unanswered_since) / 10, SOON), LONGEST_DELAY)


def next_delivery(failures: int) -> datetime:
    return timezone.now() + min(SOON * (1 << min(failures - 1, 10)), LONGEST_DELAY)
