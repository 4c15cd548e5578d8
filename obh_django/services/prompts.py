"""A customer's return, a poll and a webhook prove nothing. Each is a reason to ask OBH."""

import logging
from contextlib import suppress
from datetime import timedelta
from functools import partial

from django.db.models import Q
from django.utils import timezone

from obh_django.client import Patience
from obh_django.client.values import Notice
from obh_django.exceptions import CheckoutError
from obh_django.logs import log
from obh_django.models import Action, Cause, HistoryEntry, PaymentAttempt, Route, Status, schedule
from obh_django.services.delivery import deliver, delivering, undelivered
from obh_django.services.scheduling import check_by, reschedule
from obh_django.services.sync import NO_ANSWER, sync

POLL_INTERVAL = timedelta(seconds=2)


def handle_return(attempt: PaymentAttempt) -> bool:
    """Return whether the attempt's state can be trusted: OBH answered, or had already."""
    answered = False
    with delivering(Route.RETURN) as cause, suppress(*NO_ANSWER):
        sync(attempt, cause, Patience.full())
        answered = True
    # The bank's verification may have timed out, and only a read saves the payment from reversal.
    if attempt.status in (Status.PENDING, Status.ABANDONED) or not answered:
        check_by(attempt, timezone.now() + schedule.SOON)
    # A webhook came first, and is still delivering or has died. Its receivers may yet object.
    if attempt.pays_order and not cause.signals:
        deliver(list(undelivered().filter(attempt=attempt, failures=0).select_related("attempt")))
        attempt.reload()
    return answered


def handle_poll(attempt: PaymentAttempt) -> None:
    now = timezone.now()
    rested = Q(polled_at=None) | Q(polled_at__lte=now - POLL_INTERVAL)
    if attempt.can_be_synced and PaymentAttempt.current().filter(rested, pk=attempt.pk).update(polled_at=now):
        with delivering(Route.STATUS) as cause, suppress(*NO_ANSWER):
            sync(attempt, cause, Patience.brief())


def handle_webhook(notice: Notice) -> None:
    attempt = _match(notice)
    if attempt is None:
        if notice.completed:
            message = "OBH reports a completed payment that matches no attempt"
            log(logging.ERROR, message, reference=notice.reference, order_id=notice.external_order_id)
        return

    with delivering(Route.WEBHOOK) as cause, suppress(*NO_ANSWER):
        if notice.completed:
            attempt.decide(partial(_offer, attempt, notice.reference, cause))
        if attempt.status == Status.STARTED or (
            attempt.can_be_read and attempt.reference == notice.reference
        ):
            check_by(attempt, timezone.now())
            version = attempt.version
            answer = sync(attempt, cause, Patience.brief())
            if notice.completed and isinstance(answer, CheckoutError):
                message = f"OBH reports a completed payment, but answers {answer.code} when asked"
                log(logging.ERROR, message, attempt, reference=notice.reference, request_id=answer.request_id)
            if attempt.version == version:
                reschedule(attempt, schedule.next_read(attempt), unanswered_since=None)


def _match(notice: Notice) -> PaymentAttempt | None:
    attempts = PaymentAttempt.current()
    if attempt := attempts.filter(reference=notice.reference).first():
        return attempt
    if notice.external_order_id is None:
        return None
    # Compared again here, because MySQL ignores letter case.
    alike = attempts.filter(external_order_id=notice.external_order_id)
    return next((each for each in alike if each.external_order_id == notice.external_order_id), None)


def _offer(attempt: PaymentAttempt, reference: str, cause: Cause) -> None:
    """Remember money that is not the attempt's. It needs review unless a resend proves that it is."""
    offers = HistoryEntry.current().filter(attempt=attempt, action=Action.OFFERED, detail=reference)
    if attempt.reference != reference and not offers.exists():
        attempt.change(cause, Action.OFFERED, detail=reference, offered_reference=reference)
