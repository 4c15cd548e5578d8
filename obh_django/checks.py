"""System checks. Their ids are stable, and listed in the settings reference."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from difflib import get_close_matches
from functools import partial
from typing import Any
from urllib.parse import unquote, urlsplit
from zoneinfo import ZoneInfo

from django.conf import settings
from django.core.checks import CheckMessage, Error, Tags, Warning, register
from django.core.exceptions import ImproperlyConfigured
from django.db import DEFAULT_DB_ALIAS, connections
from django.urls import LocalePrefixPattern, NoReverseMatch, URLResolver, get_resolver, reverse

from obh_django import accounts, conf, signals
from obh_django.accounts import Account
from obh_django.models import PaymentAttempt
from obh_django.providers import registry
from obh_django.services.transactions import write_alias

TAG = "obh_django"


def _require_minutes_to_pay(account: Account) -> None:
    if account.checkout_window() < timedelta(minutes=2):
        raise account.error(
            "CHECKOUT_WINDOW", "is under two minutes, which is too short to pay in. It is in seconds."
        )


#: Each of an account's settings, other than a bank's, with the id of its check and its reader.
_READERS: dict[str, tuple[str, Callable[[Account], object]]] = {
    "SERVICE_KEY": ("E001", lambda account: account.has_service_key() and account.service_key()),
    "WEBHOOK_SECRET": ("E003", Account.webhook_secrets),
    "SIMULATOR": ("E003", Account.simulator),
    "BASE_URL": ("E002", Account.base_url),
    "RETURN_URL": ("E004", Account.return_url),
    "SHOP_URL": ("E003", Account.shop_url),
    "TIMEOUT": ("E003", Account.timeout),
    "DEADLINE": ("E003", Account.deadline),
    "MAX_TRIES": ("E003", Account.max_tries),
    "CHECKOUT_WINDOW": ("E003", _require_minutes_to_pay),
    "ORDER_PREFIX": ("E003", Account.order_prefix),
    "REPORTS": ("E003", Account.reports),
    "BANK_PROXY": ("E002", Account.bank_proxy),
    "GATEWAYS": (
        "E007",
        lambda account: (banks := registry.banks_of(account)) and registry.default_banks(account, banks),
    ),
}
_PROJECT_NAMES = ("ACCOUNTS", "APP_SCHEMES", "AUTO_RETRY", "MAX_WAITING", "PROVIDERS")
#: A foreign key from a shop's model would silently replace any of these.
_ATTEMPT_PROPERTIES = {
    "order",
    "outcome",
    "user_message",
    "refunded_amount",
    "merchant",
    "claim",
    "origin",
    "record",
    "report",
    "session",
    "sessions",
    "pay_url",
}


def _listed() -> list[Account]:
    with suppress(ImproperlyConfigured):  # check_values reports it.
        return accounts.listed()
    return [Account()]


def problems_of(account: Account) -> list[CheckMessage]:
    banks = registry.banks_of(account)
    reads: list[tuple[str, Callable[[], object]]] = [
        (check, partial(read, account)) for check, read in _READERS.values()
    ]
    reads += [("E007", partial(bank.config.get, name)) for bank in banks for name in bank.config]
    reads += [("E007", bank.validate) for bank in banks]
    reads += [("E007", partial(registry.validate, account))] if banks else []
    return _failures(reads)


def _failures(reads: Iterable[tuple[str, Callable[[], object]]]) -> list[CheckMessage]:
    found: dict[str, CheckMessage] = {}
    for check, read in reads:
        try:
            read()
        except ImproperlyConfigured as error:
            found.setdefault(str(error), Error(str(error), id=f"obh_django.{check}"))
    return list(found.values())


@register(TAG)
def check_values(**kwargs: Any) -> list[CheckMessage]:
    messages = _failures(
        [
            ("E003", conf.app_schemes),
            ("E003", conf.auto_retry),
            ("E003", conf.max_waiting),
            ("E008", accounts.listed),
            ("E010", registry.require_importable),
        ]
    )
    is_only_account = not conf.text("OBH_ACCOUNTS").strip("{}")
    for account in _listed():
        messages += problems_of(account)
        missing = _failures([("W001", partial(registry.require_named_gateways, account))])
        is_empty = not account.has_service_key() and not registry.banks_of(account)
        if is_empty and (is_only_account or account.name != accounts.DEFAULT):
            missing = missing or _failures([("W001", account.service_key)])
        # Only a warning, so that a build without secrets can migrate and collect static files.
        messages += [Warning(each.msg, id=each.id) for each in missing]
    return messages


@register(TAG)
def check_names(**kwargs: Any) -> list[CheckMessage]:
    plain = sorted(name for name in {*dir(settings), *os.environ} if name.startswith("OBH_"))
    known = [
        *_READERS,
        *(name for bank in registry.BANKS.values() for name in bank(Account()).config.full_names()),
    ]
    messages = list(_misspelt(plain, [f"OBH_{name}" for name in (*known, *_PROJECT_NAMES)], str))
    for account in _listed()[1:]:
        messages += _misspelt(list(map(str, account.own or {})), known, account.label)
    return messages


def _misspelt(names: list[str], known: list[str], label: Callable[[str], str]) -> Iterator[CheckMessage]:
    for name in names:
        if name not in known:
            guess = get_close_matches(name, known, n=1, cutoff=0.7)
            hint = f"Did you mean {guess[0]}?" if guess else f"The settings are {', '.join(known)}."
            yield Warning(f"{label(name)} is not a setting, and is ignored.", hint, id="obh_django.W002")


@register(TAG, Tags.urls)
def check_urls(**kwargs: Any) -> list[CheckMessage]:
    hint = 'Add path("obh/", include("obh_django.urls")) to urlpatterns, outside i18n_patterns().'
    try:
        return_path = reverse("obh:return") if getattr(settings, "ROOT_URLCONF", None) else None
    except NoReverseMatch:
        return_path = None
    if return_path is None:
        # Only a warning: middleware may give each host a URLconf of its own, which no check can see.
        hint += " If a per-host URLconf includes it, silence this."
        return [Warning("ROOT_URLCONF does not include obh_django.urls.", hint, id="obh_django.E005")]
    for entry in get_resolver().url_patterns:
        is_localized = isinstance(entry, URLResolver) and isinstance(entry.pattern, LocalePrefixPattern)
        if is_localized and "obh" in getattr(entry, "app_dict", ()):
            problem = (
                "obh_django.urls is under i18n_patterns(), and a redirect would lose a webhook or a callback."
            )
            return [Error(problem, hint, id="obh_django.E006")]
    for account in _listed():
        with suppress(ImproperlyConfigured):  # check_values reports it.
            url = account.return_url()
            # A suffix, since the site may be mounted under a prefix that only the web server knows.
            if url and not unquote(urlsplit(url).path).endswith(unquote(return_path)):
                problem = f"{account.label('RETURN_URL')} is {url!r}, which does not lead to obh:return."
                return [Error(problem, f"End it with {return_path}.", id="obh_django.E004")]
    return []


@register(TAG, Tags.urls)
def check_receivers(**kwargs: Any) -> list[CheckMessage]:
    if getattr(settings, "ROOT_URLCONF", None):
        get_resolver().url_patterns  # noqa: B018 (Receivers are often written beside a view.)
    if signals.payment_completed.has_listeners(PaymentAttempt):
        return []
    problem = "Nothing receives payment_completed, so paid orders would not be fulfilled."
    hint = "Connect a receiver in AppConfig.ready(), or in a module that your URLconf imports."
    return [Warning(problem, hint, id="obh_django.W010")]


@register(TAG, Tags.models)
def check_relations(**kwargs: Any) -> list[CheckMessage]:
    return [
        Error(
            f"Its reverse accessor replaces PaymentAttempt.{name}, so paid orders would not be fulfilled.",
            'Give the field another related_name, such as "+".',
            obj=relation.field,
            id="obh_django.E009",
        )
        for relation in PaymentAttempt._meta.related_objects
        if (name := relation.get_accessor_name()) in _ATTEMPT_PROPERTIES
    ]


@register(TAG)
def check_sqlite(**kwargs: Any) -> list[CheckMessage]:
    connection = connections[write_alias()]
    options = connection.settings_dict
    locks_early = str(options["OPTIONS"].get("transaction_mode")).upper() in {"IMMEDIATE", "EXCLUSIVE"}
    if connection.vendor == "sqlite" and not locks_early:
        problem = 'On SQLite, a transaction of yours can fail with "database is locked" while a payment is recorded.'
        hint = f'Set DATABASES["{connection.alias}"]["OPTIONS"]["transaction_mode"] to "IMMEDIATE".'
        return [Warning(problem, hint, id="obh_django.W003")]
    return []


@register(TAG)
def check_isolation(**kwargs: Any) -> list[CheckMessage]:
    connection = connections[write_alias()]
    level = connection.settings_dict["OPTIONS"].get("isolation_level")
    # psycopg 3 gives an enum, and psycopg2 the numbers 2 and 3.
    name = getattr(level, "name", {2: "repeatable", 3: "serializable"}.get(level, level))
    return [] if connection.vendor == "sqlite" else _isolation_problems(str(name))


@register(Tags.database)
def check_servers_isolation(**kwargs: Any) -> list[CheckMessage]:
    """Django leaves PostgreSQL at the server's own default. This connects, so only `migrate` and the like run it."""
    connection = connections[write_alias()]
    is_left = (
        connection.vendor == "postgresql" and "isolation_level" not in connection.settings_dict["OPTIONS"]
    )
    if not is_left or connection.alias not in (kwargs.get("databases") or ()):
        return []
    with connection.cursor() as cursor:
        cursor.execute("SHOW default_transaction_isolation")
        return _isolation_problems(cursor.fetchone()[0])


def _isolation_problems(level: str) -> list[CheckMessage]:
    if not level.lower().startswith(("repeatable", "serializable")):
        return []
    problem = f'The database "{write_alias()}" is not at read committed, so a customer\'s return can fail.'
    return [Warning(problem, "Use the isolation level read committed.", id="obh_django.W007")]


@register(TAG)
def check_time_zone(**kwargs: Any) -> list[CheckMessage]:
    if settings.USE_TZ or not settings.TIME_ZONE:
        return []
    year, zone = datetime.now().year, ZoneInfo(settings.TIME_ZONE)
    if len({zone.utcoffset(datetime(year, month, 15)) for month in range(1, 13)}) == 1:
        return []
    problem = (
        f"USE_TZ is off and {settings.TIME_ZONE} changes its clocks, so payments would be given up too early."
    )
    return [Warning(problem, "Turn USE_TZ on, or use a TIME_ZONE such as Asia/Tehran.", id="obh_django.W008")]


@register(TAG, deploy=True)
def check_database(**kwargs: Any) -> list[CheckMessage]:
    if write_alias() == DEFAULT_DB_ALIAS:
        return []
    problem = (
        f'DATABASE_ROUTERS sends obh_django to "{write_alias()}". If receivers write to another database, '
        "a crash between the two commits delivers their signal again."
    )
    hint = "Keep orders and payments in one database, or make receivers safe to repeat; then silence this."
    return [Warning(problem, hint, id="obh_django.W006")]


def _why_callbacks_are_lost(return_url: str | None) -> str | None:
    if return_url is None:
        return None
    parts = urlsplit(return_url)
    if parts.scheme != "https":
        return "is not https" + (
            ", so SECURE_SSL_REDIRECT redirects it" if settings.SECURE_SSL_REDIRECT else ""
        )
    if settings.PREPEND_WWW and not (parts.hostname or "").startswith("www."):
        return "lacks www, so PREPEND_WWW redirects it"
    return None


@register(TAG, Tags.security, deploy=True)
def check_deployment(**kwargs: Any) -> list[CheckMessage]:
    messages = _failures(("E011", partial(registry.require_named_gateways, account)) for account in _listed())
    if str(settings.SESSION_COOKIE_SAMESITE).lower() == "strict":
        problem = 'SESSION_COOKIE_SAMESITE is "Strict", so customers seem signed out when they come back from paying.'
        messages.append(Warning(problem, 'Set it to "Lax".', id="obh_django.W011"))
    for account in _listed():
        with suppress(ImproperlyConfigured):  # check_values reports it.
            if account.simulator():
                problem = f"{account.label('SIMULATOR')} is on, so test money pays for real orders."
                messages.append(Warning(problem, "Set it to false.", id="obh_django.W004"))
            elif flaw := _why_callbacks_are_lost(account.return_url()):
                hint = (
                    "A redirect empties a bank's callback. Give the https address at which the shop answers."
                )
                messages.append(Warning(f"{account.label('RETURN_URL')} {flaw}.", hint, id="obh_django.W009"))
        is_hosted = (
            account.has_service_key() and not registry.banks_of(account) and not account.text("GATEWAYS")
        )
        if is_hosted and not account.webhook_secrets():
            problem = f"{account.label('WEBHOOK_SECRET')} is not set, so webhooks are refused."
            messages.append(Warning(problem, "Copy it from OBH's dashboard.", id="obh_django.W005"))
    return messages
