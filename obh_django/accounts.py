"""Merchant accounts, and each one's settings. Nothing is cached: a value is read when it is used."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from importlib.util import find_spec
from typing import Any, cast
from urllib.parse import urljoin, urlsplit

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured, ObjectDoesNotExist
from django.db import DatabaseError
from django.utils.module_loading import import_string

from obh_django import conf
from obh_django.conf import Secret
from obh_django.text import absolute_url, one_line, redirect_target

Source = Mapping[str, object] | Callable[[str], object]

DEFAULT = "default"
NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
#: With every `_URL`, this is all that another account takes from the plain settings.
_INHERITED = {
    "SIMULATOR",
    "TIMEOUT",
    "DEADLINE",
    "MAX_TRIES",
    "CHECKOUT_WINDOW",
    "ORDER_PREFIX",
    "BANK_PROXY",
}


class PerhapsUnknown(ImproperlyConfigured):
    """A function had no such key. A visitor may have made the name up, but a stored attempt's must wait."""


@dataclass(frozen=True)
class Account:
    """Its methods name a setting without `OBH_`, and raise ImproperlyConfigured for a bad value."""

    name: str = DEFAULT
    #: None for the default account, whose settings are the plain ones.
    own: Mapping[str, object] | None = field(default=None, repr=False)
    #: False for an account that a stored attempt names, and that the settings no longer do.
    exists: bool = True
    #: Hears each request and its response, for the go-live trial's transcript.
    listener: Callable[[Any, Any], None] = field(default=lambda request, response: None, repr=False)

    def text(self, name: str) -> str:
        if self.own is None:
            return conf.text(f"OBH_{name}")
        is_inherited = name in _INHERITED or name.endswith("_URL")
        return conf.as_text(self.own.get(name)) or (conf.text(f"OBH_{name}") if is_inherited else "")

    def secret(self, name: str) -> Secret:
        return Secret(self.text(name))

    def label(self, name: str) -> str:
        """The setting as its owner wrote it, for a message."""
        return f"OBH_{name}" if self.own is None else f"{name} of the account {self.name!r}"

    def error(self, name: str, problem: str) -> ImproperlyConfigured:
        return ImproperlyConfigured(f"{self.label(name)} {problem}")

    def service_key(self) -> Secret:
        key = self.secret("SERVICE_KEY")
        if not key.value:
            raise self.error(
                "SERVICE_KEY",
                "is not set. Set a bank's credentials, or the service key from OBH's dashboard.",
            )
        if not re.fullmatch(r"svc_[!-~]+\.[!-~]+", key.value):
            raise self.error(
                "SERVICE_KEY", "is malformed. Copy the whole key, svc_<id>.<secret>, from OBH's dashboard."
            )
        return key

    def has_service_key(self) -> bool:
        return bool(self.text("SERVICE_KEY"))

    def webhook_secrets(self) -> list[Secret]:
        return [Secret(part) for part in conf.split(self.text("WEBHOOK_SECRET"))]

    def simulator(self) -> bool:
        has_test_key = any(each.text("SERVICE_KEY").startswith("svc_test_") for each in (self, Account()))
        return self.boolean("SIMULATOR", has_test_key, "true (test money) or false (live)")

    def environment(self) -> str:
        return "test" if self.simulator() else "live"

    def reports(self) -> bool:
        return self.boolean("REPORTS", self.has_service_key())

    def base_url(self) -> str:
        return (self.server_url("BASE_URL") or "https://obhco.ir").removesuffix("/api/v1") + "/api/v1"

    def server_url(self, name: str) -> str | None:
        """A base that gets credentials, without its last slash."""
        if not (written := self.text(name).rstrip("/")):
            return None
        url = absolute_url(written)
        if url is None or re.search("[@?#]", url):
            raise self.error(name, "is unreadable. Set it to a URL that starts with https://.")
        parts = urlsplit(url)
        is_loopback = re.fullmatch(r"localhost|::1|127(\.[0-9]{1,3}){3}", parts.hostname or "")
        if parts.scheme == "http" and not is_loopback:
            raise self.error(name, "would send credentials unencrypted. Use https://.")
        return url

    def return_url(self) -> str | None:
        url = self.text("RETURN_URL")
        if url and absolute_url(url) is None:
            raise self.error(
                "RETURN_URL", f"is {url!r}. Set it to an absolute URL, like https://shop.example/obh/return/."
            )
        return url or None

    def shop_url(self) -> str | None:
        url = self.text("SHOP_URL")
        target = redirect_target(url, conf.app_schemes()) if url else None
        if url and target is None:
            raise self.error(
                "SHOP_URL", f"is {url!r}. Set it to a URL or a path, like https://shop.example/."
            )
        return target

    def site_url(self, path: str) -> str:
        """The absolute URL of one of the app's routes, made from that of its neighbour `obh:return`."""
        url = self.return_url() or ""
        if not urlsplit(url).path.endswith("/return/"):
            raise self.error(
                "RETURN_URL",
                "must be set to take payments through a bank, like https://shop.example/obh/return/.",
            )
        return urljoin(url, f"../{path}")

    def bank_proxy(self) -> Secret | None:
        proxy = self.secret("BANK_PROXY")
        if proxy.value and not re.fullmatch(r"(https?|socks5h?)://[!-~]+", proxy.value):
            raise self.error("BANK_PROXY", "is unreadable. Set it like http://proxy.example:3128.")
        if proxy.value.startswith("socks") and find_spec("socks") is None:
            raise self.error("BANK_PROXY", "is a SOCKS proxy, which needs the package PySocks.")
        return proxy if proxy.value else None

    def timeout(self) -> float:
        return self._seconds("TIMEOUT", 10)

    def deadline(self) -> float:
        return self._seconds("DEADLINE", 25)

    def checkout_window(self) -> timedelta:
        return timedelta(seconds=self._seconds("CHECKOUT_WINDOW", 900))

    def max_tries(self) -> int:
        text = self.text("MAX_TRIES") or "3"
        if not re.fullmatch(r"\d{1,3}", text) or not int(text):
            raise self.error("MAX_TRIES", f"is {text!r}. Set it to a whole number from 1, such as 3.")
        return int(text)

    def order_prefix(self) -> str:
        prefix = self.text("ORDER_PREFIX")
        if not re.fullmatch(r"[!-}]{0,100}", prefix):
            raise self.error(
                "ORDER_PREFIX", f"is {prefix!r}. Use up to 100 visible ASCII characters, without '~'."
            )
        return prefix

    def _seconds(self, name: str, default: float) -> float:
        text = self.text(name) or str(default)
        if not re.fullmatch(r"\d{0,7}\.?\d{1,20}", text) or not 0 < float(text) < 10**7:
            raise self.error(name, f"is {text!r}. Set it to a number of seconds, such as {default}.")
        return float(text)

    def boolean(self, name: str, default: bool, choices: str = "true or false") -> bool:
        return conf.boolean(self.label(name), self.text(name), default=default, choices=choices)


def get(name: str = DEFAULT) -> Account:
    """An unknown name gives an account that does not `exist`, and has no credentials."""
    if name == DEFAULT:
        return Account()
    own = _look_up(name) if NAME.fullmatch(name) else None
    if own is not None and not isinstance(own, Mapping):
        del own  # It may hold credentials, and a debug page would print it.
        raise ImproperlyConfigured(f"OBH_ACCOUNTS must give {name!r} a dict of settings, or None.")
    return Account(name, own or {}, exists=own is not None)


def named_by_a_caller(name: str) -> Account:
    try:
        return get(name)
    except PerhapsUnknown:
        return Account(name, {}, exists=False)


def listed() -> list[Account]:
    """The default account, and those that OBH_ACCOUNTS lists. A function's accounts cannot be listed."""
    names = _names()
    if wrong := [name for name in names if name == DEFAULT or not NAME.fullmatch(name)]:
        raise ImproperlyConfigured(
            f"OBH_ACCOUNTS names {wrong[0]!r}. Use up to 64 letters, digits, '_', '.' or '-', and not 'default'."
        )
    return [Account(), *map(get, names)]


def further_accounts() -> Source:
    source: Source | str | None = getattr(settings, "OBH_ACCOUNTS", None)
    if isinstance(source, Mapping) or callable(source):
        return source
    try:
        return cast(Source, import_string(conf.text("OBH_ACCOUNTS")) if conf.text("OBH_ACCOUNTS") else {})
    except ImportError:
        # The value stays out of the message: it may be credentials, written as JSON by mistake.
        raise ImproperlyConfigured(
            "OBH_ACCOUNTS must be a dict, or the dotted path of a function that can be imported."
        ) from None


def _look_up(name: str) -> object:
    source = further_accounts()
    try:
        return source.get(name) if isinstance(source, Mapping) else source(name)
    except ObjectDoesNotExist:  # As a function that is written with objects.get() says "no such account".
        return None
    except DatabaseError:
        raise
    except Exception as error:
        is_unknown = isinstance(error, LookupError) and error.args == (name,)
        # A missing key is only a name. Another error's text may hold a credential.
        which = f": {one_line(str(error), 100)}" if isinstance(error, LookupError) else "."
        problem = f"OBH_ACCOUNTS failed for {name!r} with {type(error).__name__}{which}"
    raise (PerhapsUnknown if is_unknown else ImproperlyConfigured)(problem)


def _names() -> list[str]:
    source = further_accounts()
    return [str(name) for name in source] if isinstance(source, Mapping) else []
