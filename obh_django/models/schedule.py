"""How long unfinished work waits for its next try."""

from datetime import datetime, timedelta

from django.utils import timezone

#: For an attempt that can still be paid. It is under a minute, so that each run of cron finds the attempt due.
PAYABLE_GAP = timedelta(seconds=50)
#: A new claim or signal is left to the process that made it for this long, in case that process is still at work.
HEAD_START = timedelta(seconds=15)
#: The shortest gaps. A gateway may give only three minutes to verify, and a second verify does no harm.
VERIFY_GAP = timedelta(seconds=3)
SHORTEST_GAP = timedelta(seconds=30)
LONGEST_GAP = timedelta(minutes=55)
#: A hosted payment cannot be cancelled, so one that we have given up is watched for this long.
HOSTED_WATCH = timedelta(days=1)
#: The same for a session at a gateway that keeps unverified money.
SESSION_WATCH = timedelta(hours=1)
#: A verify or a refund that is still unclear after this goes to staff.
UNCLEAR_LIMIT = timedelta(minutes=30)


def back_off(since: datetime, least: timedelta = SHORTEST_GAP) -> datetime:
    """Work that began at `since` waits a tenth of its age."""
    now = timezone.now()
    return now + min(max((now - since) / 10, least), LONGEST_GAP)
