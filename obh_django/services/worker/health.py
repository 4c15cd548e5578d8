"""Whether payments are working, as far as the database and the settings can tell. Nothing here makes a call."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.core.exceptions import ImproperlyConfigured
from django.utils import timezone
from django.utils.translation import gettext as _

from obh_django import accounts
from obh_django.logs import log
from obh_django.models import BankSession, Heartbeat, PaymentAttempt, ProviderState, schedule
from obh_django.providers import registry
from obh_django.providers.obh import Finance, Hosted
from obh_django.providers.provider import Provider
from obh_django.services.calling import Condition
from obh_django.services.worker import backlog, losses
from obh_django.templatetags.obh import bank_name

REPORTS_OVERDUE_AFTER = timedelta(hours=1)
CLOCK_TOLERANCE = timedelta(minutes=1)
#: Seldom, since a bank may lock an account that keeps giving a wrong password.
REFUSAL_PROBE_INTERVAL = timedelta(minutes=15)


@dataclass(frozen=True, kw_only=True)
class ProviderHealth:
    account: str
    code: str
    #: "up", "down", "cannot_verify", "refused" or "paused".
    state: str


@dataclass(frozen=True, kw_only=True)
class Health:
    #: Sentences, in the active language.
    problems: tuple[str, ...]
    backlog: int
    oldest_age: float | None
    needing_review: int
    last_pass_at: datetime | None
    ok: bool
    #: Sentences too. A visitor can provoke these, so they leave `ok` as it is.
    warnings: tuple[str, ...] = ()
    providers: tuple[ProviderHealth, ...] = ()


def health() -> Health:
    """`ok` is about the machinery. Attempts that wait for staff are counted, and are no problem."""
    heartbeat, known = last_pass(), conditions()
    count, oldest_age = backlog.measure()
    problems = [
        worker_problem(heartbeat),
        heartbeat.refused if heartbeat else None,
        *_backlog_problems(oldest_age),
        *(problem for each in known for problem in _provider_problems(each)),
    ]
    return Health(
        ok=not any(problems),
        problems=tuple(dict.fromkeys(filter(None, problems))),
        warnings=tuple(losses.warnings()),
        providers=tuple(
            ProviderHealth(account=each.provider.account.name, code=each.provider.code, state=each.state)
            for each in known
        ),
        backlog=count,
        oldest_age=oldest_age,
        needing_review=PaymentAttempt.current().needing_review().count(),
        last_pass_at=heartbeat.at if heartbeat else None,
    )


def worker_problem(heartbeat: Heartbeat | None) -> str | None:
    now = timezone.now()
    if heartbeat is None or now > heartbeat.at + backlog.OVERDUE_AFTER:
        return _("retry-pending has not run in the last five minutes.")
    if heartbeat.at > now + CLOCK_TOLERANCE:
        return _(
            "The clock of retry-pending is ahead of this server's, so it gives payments up too early. Set both."
        )
    return None


def _backlog_problems(oldest_age: float | None) -> Iterator[str]:
    now = timezone.now()
    if (oldest_age or 0) > backlog.OVERDUE_AFTER.total_seconds():
        yield _("Some work has waited for more than five minutes.")
    _count, since = backlog.unsent_reports()
    if since and now > since + REPORTS_OVERDUE_AFTER:
        yield _("A report to OBH has waited for more than an hour.")
    scheduled = {"check_at__lte": now + schedule.LONGEST_DELAY}
    if BankSession.current().filter(**scheduled).exclude(detail="").exists():
        yield _("A bank has yet to hear of a delivery, and the last try failed.")
    unknown = (
        PaymentAttempt.current().filter(**scheduled).exclude(provider__in=[Hosted.code, *registry.BANKS])
    )
    for code in unknown.order_by("provider").values_list("provider", flat=True).distinct():
        yield _("The provider %(code)s is not installed, so its payments wait. Add it to OBH_PROVIDERS.") % {
            "code": code
        }


def _provider_problems(known: Condition) -> Iterator[str]:
    provider = known.provider
    names = {"provider": bank_name(provider.code), "account": provider.account.name}
    if known.is_silent:
        yield (
            _("%(provider)s is down for the account %(account)s. If it lasts, check this server's network.")
            % names
        )
    elif known.is_busy:
        yield (
            _(
                "%(provider)s is down for the account %(account)s: it answers with errors. If it lasts, ask the bank."
            )
            % names
        )
    if known.verify_error:
        problem = _(
            "%(provider)s cannot verify payments for the account %(account)s, so no customer is sent there."
        )
        yield f"{problem % names} {known.verify_error}"
    if known.pause > backlog.OVERDUE_AFTER.total_seconds():
        yield (
            _("%(provider)s has asked for a long pause, so the account %(account)s opens no payments there.")
            % names
        )
    if known.own.refusal:
        problem = _("%(provider)s refuses the account %(account)s. Give this to a developer:")
        yield f"{problem % names} {known.own.refusal}"


def conditions() -> list[Condition]:
    """Of the providers in use, since a shop that has left one is not troubled by it.

    The accounts that a function gives cannot be listed, so those are included once they have had trouble.
    """
    troubled = ProviderState.current().order_by("account").values_list("account", flat=True).distinct()
    names = [accounts.DEFAULT, *troubled]
    with suppress(ImproperlyConfigured):  # Here and below, the system checks name it.
        names[1:1] = [account.name for account in accounts.listed()]
    in_use: list[Provider] = []
    for name in dict.fromkeys(names):
        with suppress(ImproperlyConfigured):
            for provider in registry.in_use(accounts.get(name)):
                provider.network_path(), provider.account.timeout()
                in_use += [] if isinstance(provider, Finance) else [provider]
    return Condition.of_each(in_use)


def providers_to_probe() -> list[Provider]:
    rested = timezone.now() - REFUSAL_PROBE_INTERVAL
    troubled = [each for each in conditions() if each.is_silent or (each.own.refused_at or rested) < rested]
    return [each.provider for each in troubled if each.provider.defines("ping")]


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
        registry.require_importable()
        if not accounts.further_accounts():
            registry.validate(accounts.get())
    except ImproperlyConfigured as error:
        log(logging.ERROR, "A setting is unusable: %s", str(error))
        return str(error)
    return None
