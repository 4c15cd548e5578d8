"""Tells OBH how each bank payment ended. Only `retry-pending` sends reports, so no customer waits for one."""

from datetime import timedelta
from functools import partial

from django.utils import timezone

from obh_django.exceptions import OutcomeUnknown
from obh_django.models import Action, Origin, Reason, Report, SessionState, schedule
from obh_django.providers import Declined, registry
from obh_django.providers.obh import Finance
from obh_django.providers.obh.values import Snapshot
from obh_django.services import calling
from obh_django.services.calling import NO_ANSWER, Budget, Work

HOPELESS_AFTER = timedelta(days=1)
#: OBH is taken to be well if it has accepted a report within this time.
LATELY = timedelta(hours=3)


def send(report: Report, origin: Origin, budget: Budget) -> Work[None]:
    attempt = report.attempt
    account = attempt.merchant
    # A process that lacks the shop's settings has no banks either, and must not take that for a decision.
    if not account.reports() and (
        registry.banks_of(account) or account.text("REPORTS") or not account.exists
    ):
        report.reschedule(None, last_error="Reports were turned off.")
        return
    try:
        refusal = yield from calling.ask(
            Finance(account), "report", _snapshot(report), budget=budget, attempt=attempt
        )
    except NO_ANSWER as error:
        if not _is_hopeless(report, error):
            if calling.was_called(error):
                report.reschedule(schedule.next_due(report, timezone.now()), last_error=str(error))
            raise
        refusal = Declined(message=str(error))
    if refusal is None:
        report.write(check_at=None, sent_at=timezone.now(), last_error="")
        return
    give_up = partial(report.write, check_at=None, last_error=refusal.message)
    flag = {Reason.REPORT_REFUSED: refusal.message}
    attempt.retry_if_raced(
        partial(attempt.change, origin, Action.FLAGGED, answer=refusal, flag=flag, also=give_up)
    )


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
