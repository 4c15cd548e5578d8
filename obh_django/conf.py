"""Settings, read when used: a Django setting, else the environment variable, else the default."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta
from urllib.parse import urlsplit

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

from obh_django.text import absolute_url

_PADDING = " \t\r\n\xa0'\""


@dataclass(frozen=True)
class Secret:
    """Hides a value from Django's debug page, which prints locals despite `sensitive_variables`."""

    value: str = field(repr=False)


def text(name: str) -> str:
    return as_text(getattr(settings, name) if hasattr(settings, name) else os.environ.get(name))


def split(text: str) -> list[str]:
    return [part for each in text.split(",") if (part := each.strip(_PADDING))]


def as_text(value: object) -> str:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    elif isinstance(value, list | tuple):
        value = ",".join(map(str, value))
    return "" if value is None else str(value).strip(_PADDING)


_text = text


def _seconds(name: str, default: float) -> float:
    text = _text(name)
    if not text:
        return default
    if not re.fullmatch(r"\d{0,7}\.?\d{1,20}", text) or not 0 < float(text) < 10**7:
        raise ImproperlyConfigured(f"{name} is {text!r}. Set it to a number of seconds, such as {default}.")
    return float(text)


def service_key() -> Secret:
    key = Secret(_text("OBH_SERVICE_KEY"))
    if not key.value:
        raise ImproperlyConfigured("OBH_SERVICE_KEY is not set. Copy the service key from OBH's dashboard.")
    if not re.fullmatch(r"svc_[!-~]+\.[!-~]+", key.value):
        raise ImproperlyConfigured(
            "OBH_SERVICE_KEY is malformed. Copy the whole key, svc_<id>.<secret>, from OBH's dashboard."
        )
    return key


def has_service_key() -> bool:
    return bool(_text("OBH_SERVICE_KEY"))


def webhook_secrets() -> list[Secret]:
    secrets = [Secret(part.strip(_PADDING)) for part in _text("OBH_WEBHOOK_SECRET").split(",")]
    return [secret for secret in secrets if secret.value]


def without_secrets(text: str) -> str:
    for secret in (Secret(_text("OBH_SERVICE_KEY").rpartition(".")[2]), *webhook_secrets()):
        if secret.value:
            text = text.replace(secret.value, "[secret]")
    return text


def simulator() -> bool:
    # Not env.bool(): it reads a typo as false, and false means live money.
    text = _text("OBH_SIMULATOR").lower()
    if not text:
        return _text("OBH_SERVICE_KEY").startswith("svc_test_")
    if text in {"true", "yes", "on", "1"}:
        return True
    if text in {"false", "no", "off", "0"}:
        return False
    raise ImproperlyConfigured(f"OBH_SIMULATOR is {text!r}. Set it to true (test money) or false (live).")


def environment() -> str:
    return "test" if simulator() else "live"


def base_url() -> str:
    url = absolute_url(_text("OBH_BASE_URL").rstrip("/") or "https://obhco.ir")
    if url is None or re.search("[@?#]", url):
        raise ImproperlyConfigured("OBH_BASE_URL is unreadable. Set it like https://obhco.ir/api/v1.")
    parts = urlsplit(url)
    is_loopback = re.fullmatch(r"localhost|::1|127(\.[0-9]{1,3}){3}", parts.hostname or "")
    if parts.scheme == "http" and not is_loopback:
        raise ImproperlyConfigured("OBH_BASE_URL would send the service key unencrypted. Use https://.")
    return url.removesuffix("/api/v1") + "/api/v1"


def return_url() -> str | None:
    url = _text("OBH_RETURN_URL")
    if url and absolute_url(url) is None:
        raise ImproperlyConfigured(
            f"OBH_RETURN_URL is {url!r}. Set it to an absolute URL, like https://shop.example/obh/return/."
        )
    return url or None


def timeout() -> float:
    return _seconds("OBH_TIMEOUT", 10)


def deadline() -> float:
    return _seconds("OBH_DEADLINE", 25)


def max_tries() -> int:
    text = _text("OBH_MAX_TRIES") or "3"
    if not re.fullmatch(r"\d{1,3}", text) or not int(text):
        raise ImproperlyConfigured(f"OBH_MAX_TRIES is {text!r}. Set it to a whole number from 1, such as 3.")
    return int(text)


def checkout_window() -> timedelta:
    return timedelta(seconds=_seconds("OBH_CHECKOUT_WINDOW", 900))


def order_prefix() -> str:
    prefix = _text("OBH_ORDER_PREFIX")
    if not re.fullmatch(r"[!-}]{0,100}", prefix):
        raise ImproperlyConfigured(
            f"OBH_ORDER_PREFIX is {prefix!r}. Use up to 100 visible ASCII characters, without '~'."
        )
    return prefix


READERS: dict[str, Callable[[], object]] = {
    "OBH_SERVICE_KEY": service_key,
    "OBH_WEBHOOK_SECRET": webhook_secrets,
    "OBH_SIMULATOR": simulator,
    "OBH_BASE_URL": base_url,
    "OBH_RETURN_URL": return_url,
    "OBH_TIMEOUT": timeout,
    "OBH_DEADLINE": deadline,
    "OBH_MAX_TRIES": max_tries,
    "OBH_CHECKOUT_WINDOW": checkout_window,
    "OBH_ORDER_PREFIX": order_prefix,
}
