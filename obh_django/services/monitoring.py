"""Whether payments are working, as far as the database and the settings can tell. Nothing here makes a call."""

import logging
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.core.exceptions import ImproperlyConfigured
from django.utils import timezone
from django.utils.translation import gettext as _

from obh_django import accounts, providers
from obh_django.logs import log
from obh_django.models import BankSession, Heartbeat, PaymentAttempt, ProviderState, schedule
from obh_django.providers import Provider
from obh_django.services import backlog

REPORTS_OVERDUE_AFTER = timedelta(hours=1)
#: Seldom, since a bank may lock an account that keeps giving a wrong password.
REFUSAL_PROBE_INTERVAL = timedelta(minutes=15)


@dataclass(frozen=True, kw_only=True)
class Health:
    #: Sentences, in the active language.
    problems: tuple[str, ...]
    backlog: int
    oldest_age: float | None
    needing_review: int
    last_pass_at: datetime | None
    ok: bool


def health() -> Health:
    """`ok` is about the machinery. Attempts that wait for staff are counted, and are no problem."""
    now, heartbeat = timezone.now(), last_pass()
    count, oldest_age = backlog.measure()
    problems = []
    if heartbeat is None or now > heartbeat.at + backlog.OVERDUE_AFTER:
        problems.append(_("retry-pending has not run in the last five minutes."))
    if heartbeat and heartbeat.refused:
        problems.append(heartbeat.refused)
    if (oldest_age or 0) > backlog.OVERDUE_AFTER.total_seconds():
        problems.append(_("Some work has waited for more than five minutes."))
    for provider, state in troubled_providers():
        if state.down_at:
            message = _("%(provider)s is down for the account %(account)s.")
            problems.append(message % {"provider": provider.name, "account": state.account})
        elif state.refusal:
            problems.append(state.refusal)
    _count, since = backlog.unsent_reports()
    if since and now > since + REPORTS_OVERDUE_AFTER:
        problems.append(_("A report to OBH has waited for more than an hour."))
    if BankSession.current().filter(check_at__lte=now + schedule.LONGEST_DELAY).exclude(detail="").exists():
        problems.append(_("A bank has yet to hear of a delivery, and the last try failed."))
    return Health(
        ok=not problems,
        problems=tuple(dict.fromkeys(problems)),
        backlog=count,
        oldest_age=oldest_age,
        needing_review=PaymentAttempt.current().needing_review().count(),
        last_pass_at=heartbeat.at if heartbeat else None,
    )


def troubled_providers() -> list[tuple[Provider, ProviderState]]:
    """Only those that are still in use, since a shop that has left a provider is not troubled by it."""
    found = []
    for state in ProviderState.current().order_by("pk"):
        with suppress(ImproperlyConfigured):  # The system checks name it.
            in_use = providers.in_use(accounts.get(state.account))
            found += [(provider, state) for provider in in_use if provider.code == state.provider]
    return found


def providers_to_probe() -> list[Provider]:
    rested = timezone.now() - REFUSAL_PROBE_INTERVAL
    return [
        provider
        for provider, state in troubled_providers()
        if state.down_at or (state.refusal and state.refused_at and state.refused_at < rested)
    ]


def last_pass() -> Heartbeat | None:
    return Heartbeat.current().first()


def beat(refused: str | None = None) -> None:
    """Record that a pass is running, or with `refused`, how it ended."""
    fields = {"at": timezone.now()} | ({} if refused is None else {"refused": refused})
    if not Heartbeat.current().update(**fields):
        Heartbeat.current().bulk_create([Heartbeat(pk=1, **fields)], ignore_conflicts=True)


def missing_settings() -> str | None:
    """A worker that was started without the shop's environment would otherwise look idle and well."""
    try:
        if not accounts.further_accounts():
            providers.validate(accounts.get())
    except ImproperlyConfigured as error:
        log(logging.ERROR, f"A setting is unusable: {error}")
        return str(error)
    return None
