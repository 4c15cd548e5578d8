"""The circuit breaker. It remembers, for every process, which calls keep failing, so that nobody waits for them."""

import logging
from datetime import datetime, timedelta
from functools import partial

from django.db.models import QuerySet
from django.utils import timezone

from obh_django.exceptions import CheckoutError, OutcomeUnknown, ServiceRefused, Trouble
from obh_django.logs import log
from obh_django.models import Breaker, schedule
from obh_django.providers.provider import Provider
from obh_django.services.transactions import after_commit, in_transaction, write_alias, writing

OPENING, ASKING, OFFERING, VERIFYING = "opening", "asking", "offering", "verifying"
#: The kind of each method. Refunds and delivery notices have none, so they are never skipped and stop nothing.
KINDS = {
    **dict.fromkeys(("open", "create", "ping"), OPENING),
    **dict.fromkeys(("inquire", "read", "gateways", "report"), ASKING),
    # A gateway that makes no offer is not listed, so failing inquiries must not stop this call.
    "offer": OFFERING,
    "verify": VERIFYING,
}
IN_A_ROW = 3


def rows_of(provider: Provider) -> QuerySet[Breaker]:
    return Breaker.current().filter(account=provider.account.name, provider=provider.code)


def admit(provider: Provider, method: str, *, is_brief: bool) -> None:
    """Raise if the call is to be skipped. `is_brief` says that its caller can wait only a few seconds."""
    kind = KINDS.get(method)
    if kind in (None, VERIFYING):  # Money that has been paid is verified whatever has happened before.
        return
    # A customer must not be sent to a gateway that could not take their money.
    kinds = [OPENING, VERIFYING] if kind == OPENING else [kind]
    tripped = list(rows_of(provider).filter(kind__in=kinds, retry_at__isnull=False).order_by("kind"))
    # A brief call to a slow provider learns nothing, so it leaves the worker a minute to make the test first.
    due_by = timezone.now() - timedelta(minutes=1 if is_brief else 0)
    for row in tripped:
        if row.retry_at and row.retry_at > due_by:
            raise _skipped(provider, row)
    for row in tripped:
        unchanged = Breaker.current().filter(pk=row.pk, retry_at=row.retry_at)
        take_the_test = partial(unchanged.update, retry_at=timezone.now() + _rest(row))
        if in_transaction(write_alias()):  # The caller's lock on this shared row would hold up everyone.
            after_commit([write_alias()], take_the_test)
        elif not take_the_test():  # Another process is making it.
            raise _skipped(provider, row)


def _rest(row: Breaker) -> timedelta:
    if row.kind == VERIFYING:  # Each test puts a customer's payment at risk.
        return timedelta(minutes=5)
    # Gateways lock an account that keeps giving a wrong password.
    return timedelta(seconds=60 if row.cause == "refused" else 30)


def _skipped(provider: Provider, row: Breaker) -> CheckoutError:
    if row.kind == VERIFYING:
        return OutcomeUnknown(
            f"{provider.name} cannot verify payments. Try again later.", trouble=Trouble.NOT_CALLED
        )
    if row.cause == "refused":
        return ServiceRefused(row.error, trouble=Trouble.NOT_CALLED)
    if row.cause == "paused" and row.retry_at:
        seconds = max(0, (row.retry_at - timezone.now()).total_seconds())
        message = f"{provider.name} has asked for a pause. Try again in {seconds:.0f} s."
        return OutcomeUnknown(message, retry_after=seconds, trouble=Trouble.NOT_CALLED)
    return OutcomeUnknown(f"{provider.name} is down. Try again later.", trouble=Trouble.NOT_CALLED)


def has_stopped_verifying(provider: Provider, *, since: datetime) -> bool:
    return rows_of(provider).filter(kind=VERIFYING, retry_at__isnull=False, failed_at__gt=since).exists()


def is_failure(method: str, error: CheckoutError) -> bool:
    """Any other error is an answer. A visitor could provoke those, and must not be able to close a gateway."""
    is_busy = error.trouble is Trouble.BUSY and KINDS.get(method) == OPENING
    is_refused = isinstance(error, ServiceRefused)
    return error.trouble is Trouble.SILENT or is_refused or is_busy or bool(error.retry_after)


def note_answer(provider: Provider, method: str) -> None:
    for pk in rows_of(provider).filter(kind=KINDS[method]).values_list("pk", flat=True):
        # After any transaction of the caller's, whose lock on this shared row would hold up everyone.
        after_commit([write_alias()], Breaker.current().filter(pk=pk).delete)


def note_failure(provider: Provider, method: str, error: CheckoutError, *, is_repeat: bool) -> None:
    """`is_repeat` says that this claim has failed before. A stuck receipt must not keep closing a gateway."""
    after_commit([write_alias()], partial(_count, provider, KINDS[method], error, is_repeat))


def _count(provider: Provider, kind: str, error: CheckoutError, is_repeat: bool) -> None:
    now, rows = timezone.now(), rows_of(provider).filter(kind=kind)
    if is_repeat:
        for row in rows.filter(retry_at__isnull=False):
            row.write(failed_at=now)
        return
    if not rows.exists():
        first = Breaker(account=provider.account.name, provider=provider.code, kind=kind, failed_at=now)
        Breaker.current().bulk_create([first], ignore_conflicts=True)
    pks = list(rows.values_list("pk", flat=True))
    with writing():
        # An answer may have cleared the row meanwhile.
        for row in Breaker.current().select_for_update().filter(pk__in=pks):
            row.failures, row.failed_at, row.error = row.failures + 1, now, str(error)
            row.cause = (
                "refused" if isinstance(error, ServiceRefused) else "paused" if error.retry_after else "down"
            )
            if not row.retry_at and (row.failures >= IN_A_ROW or row.cause != "down"):
                row.retry_at = now + _rest(row)
                log(logging.ERROR, "%s is failing at %s for the account %s", provider.name, kind, row.account)
            if error.retry_after and kind != VERIFYING:
                row.retry_at = now + min(timedelta(seconds=error.retry_after), schedule.LONGEST_GAP)
            row.save(using=write_alias())
