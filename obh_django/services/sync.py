"""Asks OBH about an attempt, and records the answer."""

import logging
from functools import partial
from typing import Any

from django.db import IntegrityError
from django.utils import timezone

from obh_django import client, conf
from obh_django.client import Patience, wire
from obh_django.client.values import Payment
from obh_django.exceptions import (
    CheckoutError,
    OutcomeUnknown,
    PaymentConflict,
    PaymentRejected,
    ServiceRefused,
)
from obh_django.logs import log
from obh_django.models import Action, Answer, Cause, PaymentAttempt, Reason, Route, Status
from obh_django.models.states import PAYMENT_REASONS, TRANSITIONS
from obh_django.services.delivery import delivering
from obh_django.services.scheduling import keep_workers_away
from obh_django.services.transactions import refuse_in_transaction

#: OBH said nothing about the payment, so the attempt keeps its status.
NO_ANSWER = (OutcomeUnknown, ServiceRefused)

_CONFLICTS: dict[str | None, Reason] = {
    "IDEMPOTENCY_CONFLICT": Reason.IDEMPOTENCY_CONFLICT,
    "ORDER_CONFLICT": Reason.ORDER_CONFLICT,
    wire.NOT_FOUND: Reason.NOT_FOUND,
}


def sync_payment(attempt: PaymentAttempt) -> PaymentAttempt:
    """Resend a started attempt, or read an unfinished one, and record what OBH says."""
    attempt = PaymentAttempt.reread(attempt)
    with delivering(Route.SYNC) as cause:
        version = attempt.version
        if sync(attempt, cause, Patience.full()) and attempt.version == version:
            attempt.reload()  # Someone else may have settled it during the call.
    return attempt


def sync(attempt: PaymentAttempt, cause: Cause, patience: Patience) -> Answer | None:
    if not attempt.can_be_synced:
        return None
    if attempt.status == Status.STARTED:
        refuse_in_transaction("sync_payment")
        if cause.route != Route.WEBHOOK:  # That one must stay due.
            keep_workers_away(attempt, patience.seconds)
    answer = ask(attempt, patience)
    record(attempt, answer, cause)
    return answer


def ask(attempt: PaymentAttempt, patience: Patience) -> Answer:
    """Call OBH without touching the database, so that any thread may."""
    try:
        if attempt.reference:
            return client.read_payment(attempt.reference, patience)
        return client.create_payment(attempt.idempotency_key, bytes(attempt.request_body), patience)
    except CheckoutError as error:
        error.attempt = attempt
        if not isinstance(error, NO_ANSWER):
            return error
        level = logging.WARNING if error.retryable else logging.ERROR
        log(level, str(error), attempt, request_id=error.request_id)
        raise


def record(attempt: PaymentAttempt, answer: Answer, cause: Cause) -> None:
    if isinstance(answer, Payment):
        attempt.decide(partial(record_payment, attempt, answer, cause))
    else:
        attempt.decide(partial(_record_refusal, attempt, answer, cause, asked_as=attempt.status))


def _mismatch(attempt: PaymentAttempt, payment: Payment) -> str:
    pairs: dict[str, tuple[object, object]] = {
        "external_order_id": (attempt.external_order_id, payment.external_order_id),
        "amount": (attempt.amount, payment.amount),
        "currency": (wire.CURRENCY, payment.currency),
        "environment": (attempt.environment, payment.environment),
    }
    return "; ".join(f"{name}: {ours} ≠ {theirs}" for name, (ours, theirs) in pairs.items() if ours != theirs)


def record_payment(
    attempt: PaymentAttempt, payment: Payment, cause: Cause, action: Action = Action.CHANGED
) -> None:
    # A slow answer must not set back what a quicker one has recorded.
    if attempt.status not in TRANSITIONS or attempt.reference not in (None, payment.reference):
        return
    is_new = attempt.reference is None
    fields: dict[str, Any] = {"reference": payment.reference} if is_new else {}
    change = partial(attempt.change, cause, action, answer=payment, **fields)
    mismatch = _mismatch(attempt, payment)

    if payment.status == Status.COMPLETED:
        _record_money(attempt, payment, partial(change, **_receipt(attempt, payment)), mismatch)
    elif payment.status != Status.PENDING:
        change(status=payment.status)
    elif attempt.status == Status.ABANDONED:
        if is_new:
            attempt.change(cause, Action.LINKED, answer=payment, **fields)
    elif mismatch:
        if Reason.MISMATCH not in attempt.review_reasons:
            flag = {Reason.MISMATCH: mismatch}
            change(status=Status.CONFLICT, detail=mismatch, flag=flag, clear=PAYMENT_REASONS)
    elif attempt.status != Status.PENDING and (url := payment.checkout_url or attempt.checkout_url):
        change(status=Status.PENDING, checkout_url=url)
    elif is_new:
        change()


def _record_money(attempt: PaymentAttempt, payment: Payment, change: partial[None], mismatch: str) -> None:
    flag = {}
    if mismatch or (payment.environment == "test" and not conf.simulator()):
        flag[Reason.MISMATCH] = mismatch or "environment: live ≠ test"
    if attempt.status == Status.ABANDONED:
        flag[Reason.LATE] = ""
    if not flag:
        try:
            return change(pays_order=True)
        except IntegrityError:  # The database, not a read that could be stale, picks the one that pays.
            if not order_is_paid(attempt):
                raise
            flag[Reason.DUPLICATE] = ""
    elif order_is_paid(attempt):
        flag[Reason.DUPLICATE] = ""
    change(flag=flag, detail=flag.get(Reason.MISMATCH, ""))


def order_is_paid(attempt: PaymentAttempt) -> bool:
    return PaymentAttempt.current().filter(order_id=attempt.order_id).paid().exists()


def _receipt(attempt: PaymentAttempt, payment: Payment) -> dict[str, Any]:
    return {
        "status": Status.COMPLETED,
        "completed_at": payment.completed_at or timezone.now(),
        "received_amount": int(payment.amount),
        "received_environment": payment.environment,
        "gateway": payment.gateway or attempt.gateway,
        "trace_number": payment.trace_number,
        "reference_number": payment.reference_number,
        "masked_card_number": payment.masked_card_number,
        "card_last_four": payment.masked_card_number[-4:],
    }


def _record_refusal(attempt: PaymentAttempt, error: CheckoutError, cause: Cause, *, asked_as: str) -> None:
    if not attempt.is_open or attempt.status != asked_as:
        return
    if isinstance(error, PaymentRejected):
        attempt.change(cause, answer=error, detail=str(error), status=Status.REJECTED)
        log(logging.ERROR, str(error), attempt, request_id=error.request_id)
    elif isinstance(error, PaymentConflict):
        flag = {_CONFLICTS.get(error.code, Reason.OTHER_CONFLICT): error.code or ""}
        attempt.change(cause, answer=error, flag=flag, status=Status.CONFLICT)
