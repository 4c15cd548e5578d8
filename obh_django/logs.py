from __future__ import annotations

import logging
import re
from typing import TYPE_CHECKING

from obh_django import conf
from obh_django.text import one_line

if TYPE_CHECKING:
    from obh_django.models import PaymentAttempt

logger = logging.getLogger("obh_django")

_MOBILE = re.compile(r"(?<![0-9A-Za-z])(\+?98|0)9[0-9]{9}(?![0-9A-Za-z])")


def redact(text: str) -> str:
    """Make an error from OBH or from a receiver safe to store and to log."""
    return one_line(_MOBILE.sub("[mobile]", conf.without_secrets(text)), 500)


def log(
    level: int,
    message: str,
    attempt: PaymentAttempt | None = None,
    *,
    exc_info: bool = False,
    **known: str | None,
) -> None:
    """Log with the same four fields on every record, so that a formatter can rely on them."""
    if not logger.isEnabledFor(level):
        return
    names = ("order_id", "idempotency_key", "reference", "request_id")
    fields = {name: known.get(name) or getattr(attempt, name, None) for name in names}
    summary = " ".join(f"{name}={value}" for name, value in fields.items() if value)
    logger.log(level, "%s [%s]", message, summary, extra=fields, exc_info=exc_info, stacklevel=2)
