"""A hosted payment: OBH takes the money, and we send the request and record what OBH says."""

from functools import partial

from django.utils import timezone

from obh_django import providers
from obh_django.exceptions import ServiceRefused, Trouble
from obh_django.models import Action, Origin, PaymentAttempt, Reason, Status
from obh_django.models.rules import Changes
from obh_django.models.states import PAYMENT_REASONS, TRANSITIONS
from obh_django.providers import Hosted
from obh_django.providers.values import Answer, Payment
from obh_django.services import calls, results
from obh_django.services.calls import Patience, Work


def advance(attempt: PaymentAttempt, origin: Origin, patience: Patience) -> Work[Answer | None]:
    try:
        answer = yield from ask(attempt, patience)
    except ServiceRefused as error:
        if error.trouble is not Trouble.GONE or not _has_nobody_waiting(attempt):
            raise
        attempt.retry_if_raced(partial(_give_up, attempt, origin, error))
        return None
    record(attempt, answer, origin)
    return answer


def ask(attempt: PaymentAttempt, patience: Patience) -> Work[Answer]:
    """Read the attempt's payment, or send its stored request if it has none."""
    account = attempt.merchant
    if not account.has_service_key() and (providers.banks_of(account) or not account.exists):
        message = f"{account.label('SERVICE_KEY')} is gone, so the hosted attempt {attempt} cannot be read."
        raise ServiceRefused(message, attempt=attempt, trouble=Trouble.GONE)
    obh = Hosted(account)
    if attempt.reference:
        return (yield from calls.ask(obh, partial(obh.read, attempt.reference), patience, attempt))
    create = partial(obh.create, attempt.idempotency_key, bytes(attempt.request_body))
    return (yield from calls.ask(obh, create, patience, attempt))


def record(attempt: PaymentAttempt, answer: Answer, origin: Origin) -> None:
    if isinstance(answer, Payment):
        attempt.retry_if_raced(partial(record_payment, attempt, answer, origin))
    else:
        attempt.retry_if_raced(
            partial(results.record_refusal, attempt, answer, origin, asked_as=attempt.status)
        )


def record_payment(
    attempt: PaymentAttempt, payment: Payment, origin: Origin, action: Action = Action.CHANGED
) -> None:
    # A slow answer must not set back what a quicker one has recorded.
    if attempt.status not in TRANSITIONS or attempt.reference not in (None, payment.reference):
        return
    new: Changes = {} if attempt.reference else {"reference": payment.reference}
    change = partial(attempt.change, origin, action, answer=payment, **new)
    mismatch = _mismatch(attempt, payment)

    if payment.status == Status.COMPLETED:
        doubts = _doubts(attempt, payment, mismatch)
        results.record_money(
            attempt, origin, action, answer=payment, doubts=doubts, **_receipt(attempt, payment) | new
        )
    elif payment.status != Status.PENDING:
        change(status=payment.status)
    elif attempt.status == Status.ABANDONED:
        if new:
            attempt.change(origin, Action.LINKED, answer=payment, **new)
    elif mismatch:
        if Reason.MISMATCH not in attempt.review_reasons:
            change(
                status=Status.CONFLICT,
                detail=mismatch,
                flag={Reason.MISMATCH: mismatch},
                clear=PAYMENT_REASONS,
            )
    elif attempt.status != Status.PENDING and (url := payment.checkout_url or attempt.checkout_url):
        change(status=Status.PENDING, checkout_url=url)
    elif new:
        change()


def note_unconfirmed(attempt: PaymentAttempt, origin: Origin) -> None:
    """The customer is back, and may have paid. If OBH never confirms it, staff must look."""
    if attempt.status in (Status.PENDING, Status.ABANDONED) and not attempt.unconfirmed_since:
        attempt.change(origin, unconfirmed_since=timezone.now())


def _mismatch(attempt: PaymentAttempt, payment: Payment) -> str:
    return results.differences(
        external_order_id=(attempt.external_order_id, payment.external_order_id),
        amount=(attempt.amount, payment.amount),
        currency=(Hosted.currency, payment.currency),
        environment=(attempt.environment, payment.environment),
    )


def _doubts(attempt: PaymentAttempt, payment: Payment, mismatch: str) -> dict[Reason, str]:
    doubts = {}
    if mismatch or (payment.environment == "test" and not attempt.merchant.simulator()):
        doubts[Reason.MISMATCH] = mismatch or "environment: live ≠ test"
    if attempt.status == Status.ABANDONED:
        doubts[Reason.LATE] = ""
    return doubts


def _receipt(attempt: PaymentAttempt, payment: Payment) -> Changes:
    return {
        "completed_at": payment.completed_at or timezone.now(),
        "received_amount": int(payment.amount),
        "received_environment": payment.environment,
        "gateway": payment.gateway or attempt.gateway,
        "trace_number": payment.trace_number,
        "reference_number": payment.reference_number,
        "masked_card_number": payment.masked_card_number,
    }


def _has_nobody_waiting(attempt: PaymentAttempt) -> bool:
    in_window = timezone.now() < attempt.created_at + attempt.merchant.checkout_window()
    return attempt.status == Status.ABANDONED or (bool(attempt.is_open) and not in_window)


def _give_up(attempt: PaymentAttempt, origin: Origin, error: ServiceRefused) -> None:
    """Left open, it would block its order for ever. Only a customer who had its URL can have paid it."""
    if attempt.is_open:
        flag = {Reason.UNREADABLE: str(error)} if attempt.reference else {}
        attempt.change(origin, answer=error, flag=flag, status=Status.ABANDONED)
