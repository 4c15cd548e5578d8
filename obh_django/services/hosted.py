"""A hosted payment. OBH takes the money by itself, so we only send the stored request and record what OBH says."""

import logging
from contextlib import suppress

from django.db import IntegrityError
from django.utils import timezone

from obh_django.accounts import Account
from obh_django.exceptions import CheckoutError, OutcomeUnknown, ServiceRefused, Trouble
from obh_django.logs import log
from obh_django.models import Action, HistoryEntry, PaymentAttempt, Reason, Route, Status
from obh_django.models.attempt import differences
from obh_django.models.choices import FINAL, PAYMENT_REASONS
from obh_django.models.records import Offer
from obh_django.providers import Declined, registry
from obh_django.providers.obh import Hosted
from obh_django.providers.obh.values import Conflict, Notice, Payment
from obh_django.providers.values import Answer
from obh_django.services import calls, openings
from obh_django.services.calls import NO_ANSWER, Wait
from obh_django.services.openings import BankPage
from obh_django.services.outbox import locked


def ask(attempt: PaymentAttempt, wait: Wait) -> Answer:
    """Read the attempt's payment, or send its stored request if it has none. Nothing is recorded."""
    account = attempt.merchant
    if not account.has_service_key() and (registry.banks_of(account) or not account.exists):
        message = f"{account.label('SERVICE_KEY')} is gone, so the hosted attempt {attempt} cannot be read."
        raise ServiceRefused(message, attempt=attempt, trouble=Trouble.GONE)
    arguments: list[object]
    if attempt.reference:
        method, arguments = "read", [attempt.reference]
    else:
        method, arguments = "create", [attempt.idempotency_key, bytes(attempt.request_body)]
    answer: Answer = calls.ask(Hosted(account), method, *arguments, wait=wait, attempt=attempt)
    return answer


def open_payment(attempt: PaymentAttempt, wait: Wait) -> Answer:
    """OBH knows a request by its key, so sending it again finds the same payment."""
    asked_as = attempt.status
    try:
        answer = ask(attempt, wait)
    except NO_ANSWER as error:
        if asked_as != Status.STARTED:
            raise
        answer = openings.note_failure(attempt, error)
    store(attempt, answer, asked_as)
    return answer


def store(attempt: PaymentAttempt, answer: Answer, asked_as: str) -> None:
    try:
        _store(attempt, answer, asked_as)
    except IntegrityError:  # Another attempt paid the order at that very moment.
        _store(attempt, answer, asked_as)


def _store(attempt: PaymentAttempt, answer: Answer, asked_as: str) -> None:
    with locked(attempt):
        # A slow refusal must not undo a quick answer.
        if attempt.status == asked_as or isinstance(answer, Payment):
            record(attempt, answer)


def page_to_pay(attempt: PaymentAttempt, wait: Wait | None) -> BankPage | None:
    if wait and attempt.status == Status.STARTED:
        open_payment(attempt, wait)
    is_ready = attempt.status == Status.PENDING and attempt.is_payable
    return BankPage(url=attempt.checkout_url) if is_ready else None


def advance(attempt: PaymentAttempt, wait: Wait) -> Answer | None:
    """Ask OBH, and abandon an attempt whose time is up. One that may be paid is abandoned only on OBH's word."""
    if not attempt.is_open and attempt.reference is None:
        return None
    try:
        answer = open_payment(attempt, wait)
    except (OutcomeUnknown, ServiceRefused) as error:
        is_unsent_and_over = attempt.status == Status.STARTED and timezone.now() >= attempt.give_up_at
        if not (is_unsent_and_over or is_beyond_reach(attempt, error)):
            raise
        asked_as = attempt.status
        with locked(attempt):
            attempt.watch_until = None
            if attempt.is_open and attempt.status == asked_as:
                abandon(attempt, answer=error)
        return None
    if attempt.is_open and timezone.now() >= attempt.give_up_at:
        with locked(attempt):
            if attempt.is_open:
                abandon(attempt, answer=answer)
    return answer


def is_beyond_reach(attempt: PaymentAttempt, error: CheckoutError) -> bool:
    """It can never be read again, and nobody is still paying it. Left open, it would block its order for ever."""
    has_nobody_waiting = attempt.status == Status.ABANDONED or timezone.now() >= attempt.pay_until
    return error.trouble is Trouble.GONE and has_nobody_waiting


def abandon(
    attempt: PaymentAttempt, action: Action = Action.CHANGED, answer: Answer | CheckoutError | None = None
) -> None:
    """Under the lock. OBH cannot cancel, so the attempt is watched, and money that turns up goes to staff."""
    attempt.become(Status.ABANDONED, action, answer=answer)
    if attempt.unconfirmed_since:
        attempt.flag({Reason.UNCONFIRMED: ""})
    if isinstance(answer, CheckoutError) and answer.trouble is Trouble.GONE and attempt.reference:
        attempt.watch_until = None
        attempt.flag({Reason.UNREADABLE: str(answer)})
    _review_offer(attempt)


def record(attempt: PaymentAttempt, answer: Answer, action: Action = Action.CHANGED) -> None:
    """Under the lock."""
    if isinstance(answer, Declined):
        openings.reject(attempt, answer)
    elif isinstance(answer, Conflict) and attempt.is_open:
        attempt.become(Status.CONFLICT, answer=answer)
        attempt.flag({Reason(answer.reason): answer.code}, answer=answer)
    # A slow answer must not set back what a quicker one has recorded.
    elif (
        isinstance(answer, Payment)
        and attempt.status not in FINAL
        and attempt.reference in (None, answer.reference)
    ):
        _record_payment(attempt, answer, action)
    _review_offer(attempt)


def _record_payment(attempt: PaymentAttempt, payment: Payment, action: Action) -> None:
    is_first_sight = attempt.reference is None
    attempt.reference, attempt.last_error = payment.reference, ""
    mismatch = differences(
        external_order_id=(attempt.external_order_id, payment.external_order_id),
        amount=(attempt.amount, payment.amount),
        currency=(Hosted.currency, payment.currency),
        environment=(attempt.environment, payment.environment),
    )
    url = payment.checkout_url or attempt.checkout_url
    if payment.status == Status.COMPLETED:
        _complete(attempt, payment, mismatch, action)
    elif payment.status != Status.PENDING:
        attempt.become(payment.status, action, answer=payment)
    elif attempt.status == Status.ABANDONED:
        if is_first_sight:
            attempt.watch()
            attempt.record(Action.LINKED, answer=payment)
    elif mismatch and attempt.status != Status.CONFLICT:
        attempt.become(Status.CONFLICT, action, answer=payment)
        attempt.flag({Reason.MISMATCH: mismatch}, detail=mismatch)
    elif mismatch and Reason.MISMATCH not in attempt.review_reasons:
        attempt.clear(*PAYMENT_REASONS)
        attempt.record(action, answer=payment)
        attempt.flag({Reason.MISMATCH: mismatch}, detail=mismatch)
    elif not mismatch and attempt.status != Status.PENDING and url:
        attempt.checkout_url = url
        attempt.become(Status.PENDING, action, answer=payment)
    elif is_first_sight:
        attempt.record(action, answer=payment)


def _complete(attempt: PaymentAttempt, payment: Payment, mismatch: str, action: Action) -> None:
    attempt.completed_at = payment.completed_at or timezone.now()
    attempt.received_amount, attempt.received_environment = int(payment.amount), payment.environment
    attempt.gateway = payment.gateway or attempt.gateway
    attempt.reference_number, attempt.trace_number = payment.reference_number, payment.trace_number
    attempt.keep_card(payment.masked_card_number)
    doubts = {}
    if mismatch or (payment.environment == "test" and not attempt.merchant.simulator()):
        doubts[Reason.MISMATCH] = mismatch or differences(environment=("live", "test"))
    has_missed_its_deadline = attempt.expires_at and attempt.completed_at >= attempt.expires_at
    if attempt.status == Status.ABANDONED or has_missed_its_deadline:
        doubts[Reason.LATE] = ""
    attempt.complete(doubts, action, answer=payment)


def note_unconfirmed(attempt: PaymentAttempt) -> None:
    """The customer is back, and may have paid. If OBH never confirms it, staff must look."""
    with locked(attempt):
        if attempt.status not in (Status.PENDING, Status.ABANDONED) or attempt.unconfirmed_since:
            return
        # OBH's own verify may have timed out, and only a read makes it try again before the money goes back.
        attempt.unconfirmed_since = attempt.check_at = timezone.now()
        if attempt.status == Status.ABANDONED:
            attempt.watch()
            attempt.flag({Reason.UNCONFIRMED: ""})


def hear_webhook(notice: Notice, account: Account) -> None:
    """Events repeat and come out of order, so one is only a reason to ask OBH."""
    attempt = _match(notice, account)
    if attempt is None:
        if notice.completed:
            message = "OBH reports a completed payment that matches no attempt"
            log(logging.ERROR, message, reference=notice.reference, order_id=notice.external_order_id)
        return
    with locked(attempt.by(Route.WEBHOOK)):
        if notice.completed:
            _note_offer(attempt, notice)
        is_its_payment = attempt.reference == notice.reference and attempt.status not in FINAL
        if not is_its_payment and attempt.status != Status.STARTED:
            return
        if notice.completed:  # In case OBH cannot be read just now, the worker is to ask next.
            attempt.watch()
        attempt.check_at = timezone.now()
    with suppress(*NO_ANSWER):
        answer = open_payment(attempt, Wait.page(account))
        if notice.completed and isinstance(answer, Conflict | Declined):
            message = "OBH reports a completed payment, but answers %s when asked"
            about = {"reference": notice.reference, "request_id": answer.request_id}
            log(logging.ERROR, message, answer.code, attempt=attempt, exc_info=False, **about)


def _match(notice: Notice, account: Account) -> PaymentAttempt | None:
    attempts = PaymentAttempt.current().filter(account=account.name, provider=Hosted.code)
    if attempt := attempts.filter(reference=notice.reference).first():
        return attempt
    if notice.external_order_id is None:
        return None
    # Compared again here, because MySQL ignores letter case.
    alike = attempts.filter(external_order_id=notice.external_order_id)
    return next((each for each in alike if each.external_order_id == notice.external_order_id), None)


def _note_offer(attempt: PaymentAttempt, notice: Notice) -> None:
    """Remember money that is not the attempt's. It needs review unless a resend proves that it is."""
    earlier = HistoryEntry.current().filter(attempt=attempt, action=Action.OFFERED)
    if notice.reference not in (attempt.reference, *(each.offer.reference for each in earlier if each.offer)):
        offer = Offer(
            notice.reference, notice.trace_number, notice.reference_number, notice.masked_card_number
        )
        attempt.offered_reference = notice.reference
        attempt.record(Action.OFFERED, detail=str(offer))
        _review_offer(attempt)


def _review_offer(attempt: PaymentAttempt) -> None:
    offered = attempt.offered_reference
    if attempt.status == Status.STARTED or offered in ("", attempt.reference):
        attempt.clear(Reason.UNLINKED)
    elif attempt.review_reasons.get(Reason.UNLINKED) != offered:
        attempt.flag({Reason.UNLINKED: offered})
