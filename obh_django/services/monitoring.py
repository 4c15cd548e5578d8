"""Whether payments are working, as far as the database and the settings can tell. Nothing here makes a call."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.core.exceptions import ImproperlyConfigured
from django.db.models import Count, F, Min, Q
from django.db.models.functions import Coalesce
from django.utils import timezone
from django.utils.translation import gettext as _

from obh_django import accounts
from obh_django.models import Breaker, Event, Heartbeat, HistoryEntry, PaymentAttempt, Report, schedule
from obh_django.providers import registry
from obh_django.providers.obh import Finance, Hosted
from obh_django.services import losses
from obh_django.services.breaker import ASKING, OFFERING, VERIFYING

OVERDUE_AFTER = timedelta(minutes=5)
REPORTS_OVERDUE_AFTER = timedelta(hours=1)
CLOCK_TOLERANCE = timedelta(minutes=1)
#: A spare gateway may get no call to show that it is back, so an outage is only a warning after this long without one.
UNTESTED_AFTER = timedelta(hours=1)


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
    #: Sentences too. These stop no sale, or a visitor can provoke them, so they leave `ok` as it is.
    warnings: tuple[str, ...] = ()
    providers: tuple[ProviderHealth, ...] = ()


def health() -> Health:
    """`ok` is about the machinery. Attempts that wait for staff are counted, and are no problem."""
    heartbeat, (count, oldest_age) = last_pass(), backlog()
    problems = [
        worker_problem(heartbeat),
        heartbeat.refused if heartbeat else None,
        *_backlog_problems(oldest_age),
    ]
    warnings = list(losses.warnings())

    breakers = list(Breaker.current().order_by("account", "kind"))
    states = dict.fromkeys(_providers_in_use([row.account for row in breakers]), "up")
    for row in breakers:
        if not row.retry_at or (row.account, row.provider) not in states:
            continue
        # A gateway sells without its inquiries and offers. Hosted OBH's reads are how we learn of its money.
        if row.kind in (ASKING, OFFERING) and row.provider != Hosted.code:
            warnings.append(_trouble_of(row))
            continue
        states[row.account, row.provider] = "cannot_verify" if row.kind == VERIFYING else row.cause
        is_untested = row.cause != "refused" and timezone.now() > row.failed_at + UNTESTED_AFTER
        (warnings if is_untested else problems).append(_trouble_of(row))

    return Health(
        ok=not any(problems),
        problems=tuple(dict.fromkeys(filter(None, problems))),
        warnings=tuple(dict.fromkeys(warnings)),
        providers=tuple(
            ProviderHealth(account=account, code=code, state=state)
            for (account, code), state in states.items()
        ),
        backlog=count,
        oldest_age=oldest_age,
        needing_review=PaymentAttempt.current().needing_review().count(),
        last_pass_at=heartbeat.at if heartbeat else None,
    )


def worker_problem(heartbeat: Heartbeat | None) -> str | None:
    now = timezone.now()
    if heartbeat is None or now > heartbeat.at + OVERDUE_AFTER:
        return _("Neither retry-pending nor a web process has recovered payments in the last five minutes.")
    if heartbeat.at > now + CLOCK_TOLERANCE:
        return _(
            "The clock of retry-pending is ahead of this server's, so it gives payments up too early. Set both."
        )
    return None


def _backlog_problems(oldest_age: float | None) -> Iterator[str]:
    if (oldest_age or 0) > OVERDUE_AFTER.total_seconds():
        yield _("Some work has waited for more than five minutes.")
    _count, since = unsent_reports()
    if since and timezone.now() > since + REPORTS_OVERDUE_AFTER:
        yield _("A report to OBH has waited for more than an hour.")
    unknown = (
        PaymentAttempt.current()
        .filter(check_at__lte=_horizon())
        .exclude(provider__in=[Hosted.code, *registry.BANKS])
    )
    for code in unknown.order_by("provider").values_list("provider", flat=True).distinct():
        yield _("The provider %(code)s is not installed, so its payments wait. Add it to OBH_PROVIDERS.") % {
            "code": code
        }


def _trouble_of(row: Breaker) -> str:
    if row.kind == VERIFYING:
        trouble = _(
            "%(provider)s cannot verify payments for the account %(account)s, so it gets one customer in five minutes."
        )
    elif row.cause == "refused":
        trouble = _("%(provider)s refuses the account %(account)s. Give this to a developer:")
    elif row.kind == ASKING and row.provider != Hosted.code:
        trouble = _(
            "%(provider)s answers no inquiries for the account %(account)s, so payments need their callback."
        )
    elif row.kind == OFFERING:
        trouble = _(
            "%(provider)s does not say which amounts it takes, so the account %(account)s does not list it."
        )
    elif row.cause == "paused":
        trouble = _(
            "%(provider)s has asked for a pause, so the account %(account)s does not call it for now."
        )
    else:
        trouble = _(
            "%(provider)s is down for the account %(account)s. If it lasts, check this server's network."
        )
    return (
        f"{trouble % {'provider': registry.display_name(row.provider), 'account': row.account}} {row.error}"
    )


def _providers_in_use(troubled: list[str]) -> Iterator[tuple[str, str]]:
    """Each account's name with each provider's code. A shop that has left a provider is not troubled by it.

    The accounts that a function gives cannot be listed, so those are included while they are `troubled`.
    """
    names = [accounts.DEFAULT]
    with suppress(ImproperlyConfigured):  # Here and below, the system checks name it.
        names = [account.name for account in accounts.listed()]
    for name in dict.fromkeys([*names, *troubled]):
        with suppress(ImproperlyConfigured):
            yield from (
                (name, each.code) for each in registry.in_use(accounts.get(name)) if each.code != Finance.code
            )


def _horizon() -> datetime:
    """All scheduled work is due by then. The range keeps a query on its index, however many finished rows there are."""
    return timezone.now() + schedule.LONGEST_GAP


def backlog() -> tuple[int, float | None]:
    """Count what is due, or has failed and awaits another try, and give the oldest one's age in seconds."""
    now = timezone.now()
    attempts = (
        PaymentAttempt.current()
        .filter(Q(check_at__lte=now) | Q(failing_since__isnull=False), check_at__lte=_horizon())
        .aggregate(count=Count("*"), since=Min(Coalesce("failing_since", "check_at")))
    )
    # Such a payment's signal waits for its refund, and so perhaps for staff.
    going_back = Q(
        signal=Event.COMPLETED,
        attempt__refunding_sum__gt=0,
        attempt__received_amount__lte=F("attempt__refunded_sum") + F("attempt__refunding_sum"),
    )
    signals = (
        HistoryEntry.current()
        .filter(Q(deliver_at__lte=now) | Q(tries__gt=1) | ~Q(last_error=""), deliver_at__lte=_horizon())
        .exclude(going_back)
        .aggregate(count=Count("*"), since=Min("created_at"))
    )
    oldest = min(filter(None, [attempts["since"], signals["since"]]), default=None)
    return attempts["count"] + signals["count"], None if oldest is None else (now - oldest).total_seconds()


def is_overdue() -> bool:
    """Whether the worker has fallen behind. It reads two rows at most."""
    cutoff = timezone.now() - OVERDUE_AFTER
    # first(), unlike exists(), keeps the ordering that makes the planner use the index.
    attempt = PaymentAttempt.current().filter(check_at__lte=cutoff).order_by("check_at").first()
    return bool(
        attempt or HistoryEntry.current().filter(deliver_at__lte=cutoff).order_by("deliver_at").first()
    )


def unsent_reports() -> tuple[int, datetime | None]:
    """How many wait, and since when."""
    found = (
        Report.current().filter(check_at__lte=_horizon()).aggregate(count=Count("*"), since=Min("created_at"))
    )
    return found["count"], found["since"]


def last_pass() -> Heartbeat | None:
    return Heartbeat.current().first()


def beat(refused: str | None = None) -> datetime:
    """Record that a pass is running, or with `refused`, how it ended. Return the time that was recorded."""
    now = timezone.now()
    fields = {"at": now} | ({} if refused is None else {"refused": refused})
    if not Heartbeat.current().update(**fields):
        Heartbeat.current().bulk_create([Heartbeat(pk=1, **fields)], ignore_conflicts=True)
    return now


def beat_unless_changed(seen: Heartbeat) -> bool:
    """Return whether this process was the first to beat since it read `seen`."""
    return bool(Heartbeat.current().filter(at=seen.at).update(at=timezone.now()))


def missing_settings() -> str | None:
    """A worker that was started without the shop's environment would otherwise look idle and well."""
    try:
        registry.require_importable()
        if not accounts.further_accounts():
            registry.validate(accounts.get())
    except ImproperlyConfigured as error:
        return str(error)
    return None
