"""A bank that sold on credit must hear that the goods were handed over."""

from contextlib import suppress
from functools import partial

from django.utils import timezone

from obh_django.exceptions import ReconciliationError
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
from obh_django.providers import Declined, registry
from obh_django.services import calling, refunds
from obh_django.services.calling import NO_ANSWER, Budget, Work
from obh_django.services.outbox import delivering
from obh_django.services.transactions import in_transaction, write_alias


def confirm_delivery(attempt: PaymentAttempt) -> PaymentAttempt:
    """`retry-pending` tells the bank if this cannot: inside a transaction, or for want of an answer."""
    attempt = PaymentAttempt.reread(attempt)
    bank = registry.BANKS.get(attempt.provider)
    session = next((each for each in attempt.sessions if each.state == SessionState.TAKEN), None)
    if not (bank and bank.credit_methods) or (session and session.method not in bank.credit_methods):
        return attempt
    if problem := refunds.why_not_refund(attempt):
        raise ReconciliationError(problem, attempt=attempt)
    if session and not session.delivery_confirmed_at:
        is_sent_now = not in_transaction(write_alias())
        session.write(check_at=timezone.now() + (schedule.LEASE if is_sent_now else schedule.AT_ONCE))
        if is_sent_now:
            with delivering(Route.SYNC) as origin, suppress(*NO_ANSWER):
                calling.run(send(session, origin, Budget.customer(attempt.merchant)))
    return attempt


def send(session: BankSession, origin: Origin, budget: Budget) -> Work[None]:
    attempt = session.attempt
    if balance.is_being_refunded(attempt):  # It is sent after all if the refund fails.
        session.write(check_at=None if attempt.refunded_at else schedule.next_due(session, timezone.now()))
        return
    try:
        bank = calling.bank_of(attempt, session.bank)
        refusal = yield from calling.ask(
            bank, "confirm_delivery", session.purchase(), budget=budget, attempt=attempt
        )
    except NO_ANSWER as error:
        if calling.was_called(error):
            session.reschedule(schedule.next_due(session, timezone.now()), detail=str(error))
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
