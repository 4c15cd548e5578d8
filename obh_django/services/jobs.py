"""The worker's turn at one attempt, or at one report. Each begins by scheduling the next, in case this process dies."""

from contextlib import suppress
from datetime import datetime, timedelta

from django.utils import timezone

from obh_django.exceptions import CheckoutError
from obh_django.models import PaymentAttempt, Reason, Report, Route, SessionState, schedule
from obh_django.providers.boundary import ProviderFault
from obh_django.services import notices, refunds
from obh_django.services.calls import Wait
from obh_django.services.checkout import flow_of
from obh_django.services.outbox import locked
from obh_django.services.transactions import writing


def lease_attempt(pk: int, due_by: datetime | None) -> PaymentAttempt | None:
    """None if another process has taken it first. Without `due_by`, it is taken whatever its schedule."""
    with writing():
        attempt = PaymentAttempt.current().select_for_update().get(pk=pk)
        if due_by and not (attempt.check_at and attempt.check_at <= due_by):
            return None
        attempt.write(check_at=attempt.next_check())
    return attempt.by(Route.RETRY)


def work_on(attempt: PaymentAttempt, wait: Wait) -> None:
    """Any exception is a failed try. It is noted, and raised again."""
    began = timezone.now()
    try:
        try:
            flow_of(attempt).advance(attempt, wait)
        finally:  # Trouble with an extra payment must not hold up a refund.
            refunds.look_up_pending(attempt, wait)
            notices.send_delivery_notices(attempt, wait)
    except Exception as error:
        with suppress(Exception):  # If the database is away, the first error says more.
            _note_result(attempt, began, error)
        raise
    _note_result(attempt, began, None)


def is_mere_inquiry(error: Exception) -> bool:
    """Such a call only looks for money that nobody has told of, or for what staff are shown anyway."""
    is_inquiry = isinstance(error, CheckoutError) and error.method in ("inquire", "look_up_refund")
    return is_inquiry and not isinstance(error, ProviderFault)  # A provider's bug needs a developer.


def _note_result(attempt: PaymentAttempt, began: datetime, error: Exception | None) -> None:
    if error is None and not (attempt.failing_since or attempt.watch_until or attempt.refunding_sum):
        return
    with locked(attempt):
        if error is None or is_mere_inquiry(error):
            attempt.failing_since = None
        else:
            attempt.failing_since = attempt.failing_since or began
        # The last question of a watch must be answered, or kept money could go unseen. That is given a day.
        if attempt.watch_until and began >= attempt.watch_until + timedelta(days=1 if error else 0):
            attempt.watch_until = None
        _flag_what_is_overdue(attempt, error)


def _flag_what_is_overdue(attempt: PaymentAttempt, error: Exception | None) -> None:
    overdue = timezone.now() - schedule.UNCLEAR_LIMIT
    # Another exception's words may hold anything. The log has its traceback.
    words = str(error) if isinstance(error, CheckoutError) else type(error).__name__ if error else ""
    for session in attempt.sessions_in(SessionState.VERIFYING):
        reason = Reason.UNCLEAR if attempt.claim == session.pk else Reason.UNCONFIRMED
        if session.verifying_since <= overdue and reason not in attempt.review_reasons:
            attempt.flag({reason: words})
    for refund in attempt.pending_refunds():
        if refund.created_at <= overdue:
            refunds.flag_unclear(refund)


def lease_report(pk: int, due_by: datetime | None) -> Report | None:
    with writing():
        report = Report.current().select_for_update().get(pk=pk)
        if report.check_at is None or (due_by and report.check_at > due_by):
            return None
        report.write(check_at=schedule.back_off(report.created_at))
    report.attempt = PaymentAttempt.current().get(pk=report.attempt_id).by(Route.RETRY)
    return report
