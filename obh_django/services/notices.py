"""Telling others afterwards: a gateway, that goods bought on credit were handed over, and OBH, how a payment ended."""

from contextlib import suppress
from datetime import timedelta

from django.utils import timezone

from obh_django.exceptions import OutcomeUnknown
from obh_django.models import Action, BankSession, PaymentAttempt, Reason, Report, Route, SessionState
from obh_django.providers import Declined, registry
from obh_django.providers.obh import Finance
from obh_django.providers.obh.values import Snapshot
from obh_django.services import calls, refunds
from obh_django.services.calls import NO_ANSWER, Wait
from obh_django.services.decisions import deciding
from obh_django.services.outbox import locked
from obh_django.services.transactions import in_transaction, write_alias

HOPELESS_AFTER = timedelta(days=1)
#: OBH is taken to be well if it has accepted a report within this time.
LATELY = timedelta(hours=3)


def confirm_delivery(attempt: PaymentAttempt) -> PaymentAttempt:
    """The worker tells the gateway if this cannot: inside a transaction, or for want of an answer."""
    attempt = PaymentAttempt.reread(attempt).by(Route.SYNC)
    bank = registry.BANKS.get(attempt.provider)
    taken = attempt.sessions_in(SessionState.TAKEN)
    if not (bank and bank.credit_methods) or (taken and taken[0].method not in bank.credit_methods):
        return attempt
    with deciding(attempt, refunds.why_not_refund, None):
        for session in attempt.sessions_in(SessionState.TAKEN):
            if not session.delivery_confirmed_at:
                session.handed_over_at = timezone.now()
    if not in_transaction(write_alias()):
        with suppress(*NO_ANSWER):
            send_delivery_notices(attempt, Wait.shop(attempt.merchant))
    return attempt


def send_delivery_notices(attempt: PaymentAttempt, wait: Wait) -> None:
    for ours in [each for each in attempt.sessions if each.handed_over_at]:
        if attempt.refunded_at:
            _end_notice(ours, None)
        elif not attempt.is_being_refunded():  # If that refund fails, the notice is sent after all.
            bank = calls.bank_of(attempt, ours.bank)
            _end_notice(
                ours, calls.ask(bank, "confirm_delivery", ours.purchase(), wait=wait, attempt=attempt)
            )


def _end_notice(ours: BankSession, refusal: Declined | None) -> None:
    with locked(attempt := ours.attempt):
        session = attempt.session(ours.pk)
        is_needed = session.handed_over_at and not attempt.refunded_at
        session.handed_over_at, session.detail = None, refusal.message if refusal else ""
        if is_needed and refusal is None:
            session.delivery_confirmed_at = timezone.now()
            attempt.clear(Reason.DELIVERY_REFUSED)
            attempt.record(Action.HANDED_OVER)
        elif is_needed and refusal and Reason.DELIVERY_REFUSED not in attempt.review_reasons:
            attempt.flag({Reason.DELIVERY_REFUSED: refusal.message}, answer=refusal)


def send_report(report: Report, wait: Wait) -> None:
    """Only the worker sends reports, so no customer waits for one."""
    attempt = report.attempt
    account = attempt.merchant
    # A process that lacks the shop's settings has no gateways either, and must not take that for a decision.
    if not account.reports() and (
        registry.banks_of(account) or account.text("REPORTS") or not account.exists
    ):
        report.write(check_at=None, last_error="Reports were turned off.")
        return
    try:
        refusal = calls.ask(Finance(account), "report", _snapshot(report), wait=wait, attempt=attempt)
    except NO_ANSWER as error:
        if not _is_hopeless(report, error):
            report.write(last_error=str(error))
            raise
        refusal = Declined(message=str(error))
    if refusal is None:
        report.write(check_at=None, sent_at=timezone.now(), last_error="")
        return
    with locked(attempt):
        report.write(check_at=None, last_error=refusal.message)
        attempt.flag({Reason.REPORT_REFUSED: refusal.message}, answer=refusal)


def _is_hopeless(report: Report, error: Exception) -> bool:
    """OBH answers an order id that it already has with a 500, which looks like trouble that will pass."""
    now = timezone.now()
    later = Report.current().filter(pk__gt=report.pk, attempt__account=report.attempt.account)
    return (
        isinstance(error, OutcomeUnknown)
        and error.code == "INTERNAL_ERROR"
        and str(error) == report.last_error
        and now > report.created_at + HOPELESS_AFTER
        and later.filter(sent_at__gt=now - LATELY).exists()
    )


def _snapshot(report: Report) -> Snapshot:
    attempt = report.attempt
    opened = [each for each in attempt.sessions if each.bank in Finance.gateways]
    session = max(opened, key=lambda each: (each.state == SessionState.TAKEN, bool(each.shown_at), each.pk))
    return Snapshot(
        reference=str(attempt.reference),
        order_id=attempt.external_order_id.partition("~")[0],
        number=attempt.number,
        gateway=session.bank,
        order_number=session.order_number,
        amount=attempt.received_amount or attempt.amount,
        description=attempt.description,
        status=report.status,
        environment=attempt.environment,
        reference_number=attempt.reference_number,
        trace_number=attempt.trace_number,
        masked_card_number=attempt.masked_card_number,
        code=session.code,
        installment=registry.BANKS[session.bank].credit_methods.get(session.method, ""),
        created_at=attempt.created_at,
        called_back_at=session.called_back_at,
        ended_at=attempt.completed_at or report.created_at,
    )
