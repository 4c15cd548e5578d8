"""A bank that sold on credit must hear that the goods were handed over."""

from contextlib import suppress
from functools import partial

from django.utils import timezone

from obh_django.exceptions import ReconciliationError, Trouble
from obh_django.models import (
    Action,
    BankSession,
    Origin,
    PaymentAttempt,
    Reason,
    Route,
    SessionState,
    balance,
    schedule,
)
from obh_django.providers import BANKS
from obh_django.providers.values import Declined
from obh_django.services import calls, refunds
from obh_django.services.calls import NO_ANSWER, Patience, Work
from obh_django.services.delivery import delivering
from obh_django.services.outages import InOutage
from obh_django.services.transactions import in_transaction, write_alias


def confirm_delivery(attempt: PaymentAttempt) -> PaymentAttempt:
    """`retry-pending` tells the bank if this cannot: inside a transaction, or for want of an answer."""
    attempt = PaymentAttempt.reread(attempt)
    if not attempt.is_direct or not BANKS[attempt.provider].credit_methods:
        return attempt
    if problem := refunds.why_not_refund(attempt):
        raise ReconciliationError(problem, attempt=attempt)
    session = attempt.read_sessions().get(state=SessionState.TAKEN)
    if session.method in BANKS[session.bank].credit_methods and not session.delivery_confirmed_at:
        is_sent_now = not in_transaction(write_alias())
        session.write(check_at=timezone.now() + (schedule.LEASE if is_sent_now else schedule.AT_ONCE))
        if is_sent_now:
            with delivering(Route.SYNC) as origin, suppress(*NO_ANSWER):
                calls.run(send(session, origin, Patience.full(attempt.merchant, InOutage.PROBE)))
    return attempt


def send(session: BankSession, origin: Origin, patience: Patience) -> Work[None]:
    attempt = session.attempt
    if balance.is_being_refunded(attempt):  # It is sent after all if the refund fails.
        session.write(check_at=None if attempt.refunded_at else schedule.back_off(session.created_at))
        return
    try:
        bank = calls.bank_of(attempt, session.bank)
        refusal = yield from calls.ask(
            bank, partial(bank.confirm_delivery, session.purchase()), patience, attempt
        )
    except NO_ANSWER as error:
        if calls.trouble_of(error) is not Trouble.NOT_CALLED:
            session.reschedule(schedule.back_off(session.created_at), detail=str(error))
        raise
    attempt.retry_if_raced(partial(_record, session, refusal, origin))


def _record(session: BankSession, refusal: Declined | None, origin: Origin) -> None:
    attempt, reason = session.attempt, Reason.DELIVERY_REFUSED
    if refusal is None:
        confirm = partial(session.write, check_at=None, detail="", delivery_confirmed_at=timezone.now())
        return attempt.change(origin, Action.HANDED_OVER, clear=[reason], also=confirm)
    give_up = partial(session.write, check_at=None, detail=refusal.message)
    if reason in attempt.review_reasons or attempt.refunded_at:
        return give_up()
    attempt.change(origin, Action.FLAGGED, answer=refusal, flag={reason: refusal.message}, also=give_up)
