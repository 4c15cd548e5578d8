"""When `retry-pending` next has work to do. `next_due` decides, and reads nothing but the row."""

from __future__ import annotations

from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from obh_django.models.session import UNPAID, SessionState
from obh_django.models.states import Status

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
#: A hosted payment cannot be cancelled, so one that we have given up is watched for this long.
HOSTED_WATCH = timedelta(days=1)
#: The same for a session at a gateway that keeps unverified money.
SESSION_WATCH = timedelta(hours=1)
#: A verify or a refund that is still unclear after this goes to staff.
UNCLEAR_LIMIT = timedelta(minutes=30)
#: The longest that a failure, or a Retry-After header, may put work off.
LONGEST_DELAY = timedelta(minutes=55)


def next_due(row: Any, now: datetime, *, has_changed: bool = False) -> datetime | None:
    """After a turn at `row`, or with `has_changed`, after a change that its maker goes on to act on."""
    match row._meta.model_name:
        case "paymentattempt":
            return _after_a_change(row, now) if has_changed else _after_a_turn(row, now)
        case "historyentry":  # A signal whose receivers have failed.
            return now + min(SOON * (1 << min(row.failures - 1, 10)), LONGEST_DELAY)
        case _:  # A refund to look up, a report, or a session's delivery notice.
            return _back_off(row.created_at, now)


def give_up_at(attempt: PaymentAttempt) -> datetime:
    return attempt.created_at + 2 * attempt.merchant.checkout_window()


def verifying_since(attempt: PaymentAttempt) -> datetime | None:
    surplus = (each.called_back_at for each in attempt.sessions if each.state == SessionState.SURPLUS)
    return attempt.claimed_at or next(surplus, None)


def _after_a_change(attempt: PaymentAttempt, now: datetime) -> datetime | None:
    """The earliest of these are in case the process that made the change dies."""
    if verifying_since(attempt):
        return now + CLAIM_LEASE
    if attempt.has_unread_callbacks:
        return now + AT_ONCE
    if attempt.is_open:
        has_news = any(each.state in (SessionState.WAITING, *UNPAID) for each in attempt.sessions)
        return now + (AT_ONCE if has_news else FIRST_READ)
    if attempt.status == Status.ABANDONED and attempt.watch_until:
        return now + FIRST_WATCH
    return now + FIRST_READ if _sessions_watched_until(attempt) else None


def _after_a_turn(attempt: PaymentAttempt, now: datetime) -> datetime | None:
    """An attempt that nobody pays gets about 33 reads, most of them while a read can rescue it."""
    if since := verifying_since(attempt):
        return _back_off(since + UNCLEAR_LIMIT, now, least=AT_ONCE)
    hosted_until = attempt.watch_until if attempt.status == Status.ABANDONED else None
    sessions_until = _sessions_watched_until(attempt)

    if attempt.unanswered_since:
        # The last inquiry of a session's watch must be answered, or kept money could go unseen.
        last_try = hosted_until or (sessions_until and sessions_until + HOSTED_WATCH) or now
        is_awaited = attempt.is_open or attempt.status == Status.CONFLICT or attempt.has_unread_callbacks
        if not is_awaited and now >= last_try:
            return None
        # It backs off only once no customer can be waiting.
        return now + SOON if now < give_up_at(attempt) else _back_off(attempt.unanswered_since, now)

    if hosted_until and now < hosted_until:
        watched = HOSTED_WATCH - (hosted_until - now)
        return min(now + min(max(watched, FIRST_WATCH), timedelta(hours=5)), hosted_until)
    if attempt.is_open:
        return min(_next_read(attempt, now), max(give_up_at(attempt), now + SOON))
    return min(_next_read(attempt, now), sessions_until) if sessions_until and now < sessions_until else None


def _next_read(attempt: PaymentAttempt, now: datetime) -> datetime:
    window = attempt.merchant.checkout_window()
    return now + window / (16 if now < attempt.created_at + window else 5)


def _sessions_watched_until(attempt: PaymentAttempt) -> datetime | None:
    starts = [each.shown_at or each.created_at for each in attempt.sessions if each.is_watched]
    return max(starts) + SESSION_WATCH if starts else None


def _back_off(since: datetime, now: datetime, least: timedelta = SOON) -> datetime:
    """Wait a tenth as long as the trouble has lasted."""
    return now + min(max((now - since) / 10, least), LONGEST_DELAY)
