"""When `retry-pending` next has work to do."""

from __future__ import annotations

from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from django.utils import timezone

from obh_django.models.states import Status
from obh_django.providers import Hosted

if TYPE_CHECKING:
    from obh_django.models import PaymentAttempt

#: How long work stays with the process that took it, in case that process dies.
LEASE = timedelta(minutes=2)
#: The same for claimed money. A bank may give only three minutes, and a second verify does no harm.
CLAIM_LEASE = timedelta(seconds=15)
#: After a call that got no answer. Under a minute, so that cron's next run finds it due.
SOON = timedelta(seconds=30)
AT_ONCE = timedelta(seconds=3)
FIRST_READ = timedelta(seconds=50)
FIRST_WATCH = timedelta(minutes=5)
#: A claim or a refund that is still unclear after this goes to staff.
UNCLEAR_LIMIT = timedelta(minutes=30)
#: The longest that a failure, or a Retry-After header, may put work off.
LONGEST_DELAY = timedelta(minutes=55)


def after_sending(seconds: float) -> datetime:
    """When a checkout that starts now, and sends for `seconds` at most, will surely have stopped."""
    return timezone.now() + timedelta(seconds=seconds + 15)


def give_up_at(attempt: PaymentAttempt) -> datetime:
    return attempt.created_at + 2 * attempt.merchant.checkout_window()


def next_read(attempt: PaymentAttempt) -> datetime | None:
    """Spend about 33 reads on an attempt that nobody pays, most of them while a read can rescue it."""
    now = timezone.now()
    if attempt.is_open:
        window = attempt.merchant.checkout_window()
        planned = now + window / (16 if now < attempt.created_at + window else 5)
        return min(planned, max(give_up_at(attempt), now + SOON))
    if attempt.status == Status.ABANDONED and attempt.watch_until and now < attempt.watch_until:
        watched = Hosted.late_money_within - (attempt.watch_until - now)
        return min(now + min(max(watched, FIRST_WATCH), timedelta(hours=5)), attempt.watch_until)
    return None


def next_try(attempt: PaymentAttempt) -> datetime:
    """After a call that got no answer. It backs off only once no customer can be waiting."""
    now = timezone.now()
    if attempt.claimed_at:
        return back_off(attempt.claimed_at + UNCLEAR_LIMIT, least=AT_ONCE)
    if attempt.unanswered_since is None or now < give_up_at(attempt):
        return now + SOON
    return back_off(attempt.unanswered_since)


def back_off(since: datetime, least: timedelta = SOON) -> datetime:
    """Wait a tenth as long as the trouble has lasted."""
    now = timezone.now()
    return now + min(max((now - since) / 10, least), LONGEST_DELAY)


def next_delivery(failures: int) -> datetime:
    return timezone.now() + min(SOON * (1 << min(failures - 1, 10)), LONGEST_DELAY)
