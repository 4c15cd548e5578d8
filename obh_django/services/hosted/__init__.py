"""A hosted payment: OBH takes the money, and we send the request and record what OBH says. See `progress.Flow`."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial

from django.utils import timezone

from obh_django.exceptions import CheckoutError, OutcomeUnknown, ServiceRefused, Trouble
from obh_django.models import Action, Origin, PaymentAttempt, Reason, Status, schedule
from obh_django.models.rules import Changes
from obh_django.models.states import PAYMENT_REASONS, TRANSITIONS
from obh_django.providers import registry
from obh_django.providers.obh import Hosted
from obh_django.providers.obh.values import Payment
from obh_django.providers.values import Answer
from obh_django.services import calling, pacing, results
from obh_django.services.calling import NO_ANSWER, Budget, Work
from obh_django.services.results import BankPage


def advance(attempt: PaymentAttempt, origin: Origin, budget: Budget) -> Work[Answer | None]:
    try:
        answer = yield from _ask(attempt, budget)
    except ServiceRefused as error:
        if error.trouble is not Trouble.GONE or not _has_nobody_waiting(attempt):
            raise
        attempt.retry_if_raced(partial(_give_up, attempt, origin, error))
        return None
    if isinstance(answer, Payment):
        attempt.retry_if_raced(partial(record_payment, attempt, answer, origin))
    else:
        attempt.retry_if_raced(
            partial(results.record_refusal, attempt, answer, origin, asked_as=attempt.status)
        )
    return answer


def waiting_budget(attempt: PaymentAttempt) -> AbstractContextManager[Budget]:
    """`retry-pending` sends the very same request, and can wait longer."""
    return nullcontext(Budget.page(attempt.merchant))


def way_to_pay(attempt: PaymentAttempt, origin: Origin, *, is_new: bool) -> BankPage | None:
    return BankPage(url=attempt.checkout_url)


def come_back(attempt: PaymentAttempt, origin: Origin, *, may_have_paid: bool) -> bool:
    if not attempt.can_be_synced:
        return False
    now, unvisited = timezone.now(), PaymentAttempt.current().filter(pk=attempt.pk, returned_at=None)
    is_first = not attempt.returned_at and unvisited.update(returned_at=now, polled_at=now)
    is_unheard = False
    try:
        if is_first or pacing.take_turn(attempt):
            calling.run(
                advance(attempt, origin, (Budget.customer if is_first else Budget.page)(attempt.merchant))
            )
    except NO_ANSWER as error:
        is_unheard = getattr(error, "trouble", None) is not Trouble.GONE
    if may_have_paid:
        attempt.retry_if_raced(partial(_note_unconfirmed, attempt, origin))
    # The bank's verification may have timed out, and only a read saves the payment from reversal.
    if attempt.status in (Status.PENDING, Status.ABANDONED):
        pacing.check_by(attempt, timezone.now() + schedule.SOON)
    return is_unheard and attempt.status == Status.ABANDONED


def look_before_checkout(
    attempt: PaymentAttempt, draft: PaymentAttempt, origin: Origin, *, is_resumed: bool, is_ending: bool
) -> CheckoutError | None:
    # An answer ends the attempt that `is_ending`, so only failures could be repeated without limit.
    if not pacing.take_turn(attempt) and not (is_ending and attempt.unanswered_since is None):
        return OutcomeUnknown(f"{attempt} has only just been checked. Try again.", attempt=attempt)
    try:
        calling.run(advance(attempt, origin, Budget.page(attempt.merchant)))
    except (OutcomeUnknown, ServiceRefused) as error:
        return error
    return None


def closing(attempt: PaymentAttempt, *, by_staff: bool) -> Callable[[Origin], None]:
    answer: Answer | CheckoutError | None = None
    try:
        if attempt.reference:
            answer = calling.run(_ask(attempt, Budget.page(attempt.merchant, insists=True)))
    except (OutcomeUnknown, ServiceRefused) as error:
        answer = (
            error  # Safe even so: the attempt is watched afterwards, and money that turns up goes to staff.
        )
    if isinstance(answer, Payment) and answer.status != Status.PENDING:
        return partial(record_payment, attempt, answer)
    return partial(attempt.change, action=Action.CLOSED, answer=answer, status=Status.ABANDONED)


def _ask(attempt: PaymentAttempt, budget: Budget) -> Work[Answer]:
    """Read the attempt's payment, or send its stored request if it has none."""
    account = attempt.merchant
    if not account.has_service_key() and (registry.banks_of(account) or not account.exists):
        message = f"{account.label('SERVICE_KEY')} is gone, so the hosted attempt {attempt} cannot be read."
        raise ServiceRefused(message, attempt=attempt, trouble=Trouble.GONE)
    ask = partial(calling.ask, Hosted(account), budget=budget, attempt=attempt)
    if attempt.reference:
        return ask("read", attempt.reference)
    return ask("create", attempt.idempotency_key, bytes(attempt.request_body))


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


def _note_unconfirmed(attempt: PaymentAttempt, origin: Origin) -> None:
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
        "card_last_four": payment.masked_card_number[-4:],
    }


def _has_nobody_waiting(attempt: PaymentAttempt) -> bool:
    in_window = timezone.now() < attempt.created_at + attempt.merchant.checkout_window()
    return attempt.status == Status.ABANDONED or (bool(attempt.is_open) and not in_window)


def _give_up(attempt: PaymentAttempt, origin: Origin, error: ServiceRefused) -> None:
    """Left open, it would block its order for ever. Only a customer who had its URL can have paid it."""
    if attempt.is_open:
        flag = {Reason.UNREADABLE: str(error)} if attempt.reference else {}
        attempt.change(origin, answer=error, flag=flag, status=Status.ABANDONED)
