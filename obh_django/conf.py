"""Reads a setting when it is used: the Django setting, else the environment variable, exactly as written."""

import os
import re
from dataclasses import dataclass, field
from datetime import timedelta

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

_UNSAFE_SCHEMES = {"javascript", "vbscript", "data", "blob", "file"}


@dataclass(frozen=True)
class Secret:
    """Hides a value from Django's debug page, which prints locals despite `sensitive_variables`."""

    value: str = field(repr=False)


def text(name: str) -> str:
    return as_text(getattr(settings, name) if hasattr(settings, name) else os.environ.get(name))


def as_text(value: object) -> str:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    elif isinstance(value, list | tuple):
        value = ",".join(map(str, value))
    return "" if value is None else _unwrapped(str(value))


def _unwrapped(text: str) -> str:
    """Without the spaces, and the one pair of quotes, that a file of variables may leave around it."""
    text = text.strip()
    return text[1:-1].strip() if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text


def split(text: str) -> list[str]:
    return [part for each in text.split(",") if (part := _unwrapped(each))]


def max_waiting() -> int:
    written = text("OBH_MAX_WAITING") or "16"
    if not re.fullmatch(r"\d{1,6}", written) or not int(written):
        raise ImproperlyConfigured(
            f"OBH_MAX_WAITING is {written!r}. Set it to a whole number from 1, such as 16."
        )
    return int(written)


def auto_retry() -> bool:
    return boolean("OBH_AUTO_RETRY", text("OBH_AUTO_RETRY"), default=True)


def boolean(label: str, written: str, *, default: bool, choices: str = "true or false") -> bool:
    # A typo is never read as false, because false can mean live money.
    if written.lower() not in {"", "true", "yes", "on", "1", "false", "no", "off", "0"}:
        raise ImproperlyConfigured(f"{label} is {written!r}. Set it to {choices}.")
    return written.lower() in {"true", "yes", "on", "1"} if written else default


def app_schemes() -> list[str]:
    schemes = [scheme.lower().removesuffix("://") for scheme in split(text("OBH_APP_SCHEMES"))]
    for scheme in schemes:
        if not re.fullmatch(r"[a-z][a-z0-9+.-]*", scheme) or scheme in _UNSAFE_SCHEMES:
            raise ImproperlyConfigured(
                f"OBH_APP_SCHEMES has {scheme!r}. List your apps' schemes, like myapp."
            )
    return schemes
