from __future__ import annotations

import logging
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from obh_django.models import PaymentAttempt

logger = logging.getLogger("obh_django")


def log(
    level: int,
    template: str,
    *args: object,
    attempt: PaymentAttempt | None = None,
    exc_info: bool = False,
    **known: str | None,
) -> None:
    """Every record has the same four fields, for formatters. Error trackers group records by `template`."""
    if not logger.isEnabledFor(level):
        return
    names = ("order_id", "idempotency_key", "reference", "request_id")
    fields = {name: known.get(name) or getattr(attempt, name, None) for name in names}
    summary = " ".join(f"{name}={value}" for name, value in fields.items() if value)
    logger.log(level, template + " [%s]", *args, summary, extra=fields, exc_info=exc_info, stacklevel=2)
