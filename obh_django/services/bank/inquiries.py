"""Asks, where the bank allows it, about sessions that may be paid although no callback says so."""

from functools import partial

from django.utils import timezone

from obh_django.exceptions import OutcomeUnknown
from obh_django.models import BankSession, Origin, PaymentAttempt, schedule
from obh_django.models.session import PAYABLE, UNPAID
from obh_django.providers import Inquiry, registry
from obh_django.services import calling
from obh_django.services.bank import capture
from obh_django.services.calling import NO_ANSWER, Budget, Work


def askable(attempt: PaymentAttempt) -> list[BankSession]:
    """Newest first. A failure is doubted only if it would end the attempt, or if the gateway would keep the money."""
    may_be_paid = attempt.is_open and timezone.now() < schedule.give_up_at(attempt)
    shown = [each for each in attempt.sessions if each.shown_at and may_be_paid]
    in_doubt = [
        each for each in shown if each.state in PAYABLE or (each.state in UNPAID and each is shown[-1])
    ]
    return [
        each
        for each in reversed(attempt.sessions)
        if (each in in_doubt or (each.is_watched and (each.shown_at or not attempt.is_open)))
        and registry.installed(each.bank)(attempt.merchant).can_inquire(each.purchase())
    ]


def ask_about(attempt: PaymentAttempt, origin: Origin, budget: Budget) -> Work[None]:
    """One bank's silence does not keep another from being asked."""
    unanswered: Exception | None = None
    for session in askable(attempt):
        if attempt.claimed_at:
            return
        try:
            bank = calling.bank_of(attempt, session.bank)
            answer = yield from calling.ask(
                bank, "inquire", session.purchase(), budget=budget, attempt=attempt
            )
        except NO_ANSWER as error:
            if session.bank == attempt.provider:
                unanswered = error
            elif not attempt.is_open:
                # Its watch goes on. A plain error, so that the worker does not leave the attempt's own bank for it.
                unanswered = unanswered or OutcomeUnknown(str(error), attempt=attempt)
        else:
            if answer is not Inquiry.UNPAID:
                attempt.retry_if_raced(partial(_record, session, answer, origin))
    if unanswered and not attempt.claimed_at:
        raise unanswered


def _record(session: BankSession, answer: Inquiry, origin: Origin) -> None:
    session = session.latest()
    if answer is not Inquiry.PAID and session.state in PAYABLE:
        session.attempt.change(origin, moves=[session.lapse(was_paid=answer is Inquiry.RETURNED)])
    elif answer is Inquiry.PAID and session.state in (*PAYABLE, *UNPAID):
        heard = {"called_back_at": timezone.now(), "callback_data": session.callback_data or {}}
        capture.receive(session, origin, **heard)
