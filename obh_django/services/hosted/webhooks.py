"""A hosted payment's webhook. Events repeat and come out of order, so one is only a reason to ask OBH."""

import logging
from contextlib import suppress
from functools import partial

from django.utils import timezone

from obh_django.accounts import Account
from obh_django.logs import log
from obh_django.models import Action, HistoryEntry, Origin, PaymentAttempt, Route, Status, schedule
from obh_django.models.history import Offer
from obh_django.providers import Declined
from obh_django.providers.obh import Hosted
from obh_django.providers.obh.values import Conflict, Notice
from obh_django.services import pacing, progress
from obh_django.services.calling import NO_ANSWER, Budget
from obh_django.services.outbox import delivering


def handle(notice: Notice, account: Account) -> None:
    attempt = _match(notice, account)
    if attempt is None:
        if notice.completed:
            message = "OBH reports a completed payment that matches no attempt"
            log(logging.ERROR, message, reference=notice.reference, order_id=notice.external_order_id)
        return

    with delivering(Route.WEBHOOK) as origin, suppress(*NO_ANSWER):
        if notice.completed:
            attempt.retry_if_raced(partial(_offer, attempt, notice, origin))
        if attempt.status == Status.STARTED or (
            attempt.can_be_synced and attempt.reference == notice.reference
        ):
            _ask(attempt, notice, origin)


def _ask(attempt: PaymentAttempt, notice: Notice, origin: Origin) -> None:
    now, version = timezone.now(), attempt.version
    if notice.completed and attempt.status == Status.ABANDONED:
        attempt.write(watch_until=now + schedule.HOSTED_WATCH)  # In case OBH cannot be read just now.
    pacing.check_by(attempt, now)
    answer = progress.sync(attempt, origin, Budget.page(attempt.merchant))
    if notice.completed and isinstance(answer, Conflict | Declined):
        message = "OBH reports a completed payment, but answers %s when asked"
        log(
            logging.ERROR,
            message,
            answer.code,
            attempt=attempt,
            reference=notice.reference,
            request_id=answer.request_id,
        )
    if attempt.version == version:
        attempt.unanswered_since = None
        attempt.reschedule(schedule.next_due(attempt, timezone.now()), unanswered_since=None)


def _match(notice: Notice, account: Account) -> PaymentAttempt | None:
    attempts = PaymentAttempt.current().filter(account=account.name, provider=Hosted.code)
    if attempt := attempts.filter(reference=notice.reference).first():
        return attempt
    if notice.external_order_id is None:
        return None
    # Compared again here, because MySQL ignores letter case.
    alike = attempts.filter(external_order_id=notice.external_order_id)
    return next((each for each in alike if each.external_order_id == notice.external_order_id), None)


def _offer(attempt: PaymentAttempt, notice: Notice, origin: Origin) -> None:
    """Remember money that is not the attempt's. It needs review unless a resend proves that it is."""
    offer = Offer(notice.reference, notice.trace_number, notice.reference_number, notice.masked_card_number)
    earlier = (entry.offer for entry in HistoryEntry.current().filter(attempt=attempt, action=Action.OFFERED))
    if attempt.reference != offer.reference and all(e.reference != offer.reference for e in earlier if e):
        attempt.change(origin, Action.OFFERED, detail=str(offer), offered_reference=offer.reference)
