"""System checks. Their ids are stable, and listed in docs/settings.md."""

import os
from difflib import get_close_matches
from typing import Any
from urllib.parse import unquote, urlsplit

from django.conf import settings
from django.core.checks import CheckMessage, Error, Tags, Warning, register
from django.core.exceptions import ImproperlyConfigured
from django.db import DEFAULT_DB_ALIAS, connections
from django.urls import LocalePrefixPattern, NoReverseMatch, URLResolver, get_resolver, reverse

from obh_django import conf
from obh_django.services.transactions import write_alias

TAG = "obh_django"
_IDS = {"OBH_SERVICE_KEY": "E001", "OBH_BASE_URL": "E002", "OBH_RETURN_URL": "E004"}


@register(TAG)
def check_values(**kwargs: Any) -> list[CheckMessage]:
    messages: list[CheckMessage] = []
    for name, read in conf.READERS.items():
        try:
            read()
        except ImproperlyConfigured as error:
            if name == "OBH_SERVICE_KEY" and not conf.has_service_key():
                # Only a warning, so that a build without secrets can migrate and collect static files.
                messages.append(Warning(str(error), id="obh_django.W001"))
            else:
                messages.append(Error(str(error), id=f"obh_django.{_IDS.get(name, 'E003')}"))
    return messages


@register(TAG)
def check_names(**kwargs: Any) -> list[CheckMessage]:
    messages: list[CheckMessage] = []
    for name in sorted({*dir(settings), *os.environ} - conf.READERS.keys()):
        if name.startswith("OBH_"):
            guess = get_close_matches(name, conf.READERS, n=1, cutoff=0.7)
            hint = f"Did you mean {guess[0]}?" if guess else f"The settings are {', '.join(conf.READERS)}."
            messages.append(Warning(f"{name} is not a setting, and is ignored.", hint, id="obh_django.W002"))
    return messages


@register(TAG, Tags.urls)
def check_urls(**kwargs: Any) -> list[CheckMessage]:
    hint = 'Add path("obh/", include("obh_django.urls")) to urlpatterns, outside i18n_patterns().'
    try:
        return_path = reverse("obh:return") if getattr(settings, "ROOT_URLCONF", None) else None
    except NoReverseMatch:
        return_path = None
    if return_path is None:
        return [Error("ROOT_URLCONF does not include obh_django.urls.", hint, id="obh_django.E005")]
    for entry in get_resolver().url_patterns:
        is_localized = isinstance(entry, URLResolver) and isinstance(entry.pattern, LocalePrefixPattern)
        if is_localized and "obh" in getattr(entry, "app_dict", ()):
            problem = (
                "obh_django.urls is under i18n_patterns(), and OBH does not follow a webhook's redirect."
            )
            return [Error(problem, hint, id="obh_django.E006")]
    try:
        url = conf.return_url()
    except ImproperlyConfigured:
        return []  # check_values reports it.
    # A suffix, since the site may be mounted under a prefix that only the web server knows.
    if url and not unquote(urlsplit(url).path).endswith(unquote(return_path)):
        problem = f"OBH_RETURN_URL is {url!r}, which does not lead to obh:return."
        return [Error(problem, f"End it with {return_path}, here and at OBH.", id="obh_django.E004")]
    return []


@register(TAG)
def check_sqlite(**kwargs: Any) -> list[CheckMessage]:
    connection = connections[write_alias()]
    options = connection.settings_dict
    locks_early = str(options["OPTIONS"].get("transaction_mode")).upper() in {"IMMEDIATE", "EXCLUSIVE"}
    if connection.vendor == "sqlite" and options["ATOMIC_REQUESTS"] and not locks_early:
        problem = 'With ATOMIC_REQUESTS on SQLite, simultaneous checkouts fail with "database is locked".'
        hint = f'Set DATABASES["{connection.alias}"]["OPTIONS"]["transaction_mode"] to "IMMEDIATE".'
        return [Warning(problem, hint, id="obh_django.W003")]
    return []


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


@register(TAG, Tags.security, deploy=True)
def check_deployment(**kwargs: Any) -> list[CheckMessage]:
    messages: list[CheckMessage] = []
    try:
        is_simulated = conf.simulator()
    except ImproperlyConfigured:
        is_simulated = False  # check_values reports it.
    if is_simulated:
        problem = "OBH_SIMULATOR is on, so test money pays for real orders."
        messages.append(Warning(problem, "Set OBH_SIMULATOR to false.", id="obh_django.W004"))
    if not conf.webhook_secrets():
        problem = "OBH_WEBHOOK_SECRET is not set, so webhooks are refused and payments settle later."
        messages.append(Warning(problem, "Copy it from OBH's dashboard.", id="obh_django.W005"))
    return messages
