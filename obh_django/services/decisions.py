"""What every decision shares: it applies only to the attempt as its maker saw it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from django.utils.translation import gettext as _

from obh_django.exceptions import ReconciliationError
from obh_django.models import HistoryEntry, PaymentAttempt, Route
from obh_django.services.outbox import locked

#: Says why a decision does not apply, or returns None if it does.
Obstacle = Callable[[PaymentAttempt], str | None]


def decided_by(attempt: PaymentAttempt, user: Any, note: str) -> PaymentAttempt:
    return PaymentAttempt.reread(attempt).by(Route.RECONCILIATION, user, note)


def require(attempt: PaymentAttempt, obstacle: Obstacle, version: int | None) -> None:
    if version not in (None, attempt.version):
        problem = _("This attempt changed while you were deciding, so nothing was done. Look at it again.")
        raise ReconciliationError(problem, attempt=attempt, code="changed")
    if problem_found := obstacle(attempt):
        raise ReconciliationError(problem_found, attempt=attempt)


@contextmanager
def deciding(
    attempt: PaymentAttempt, obstacle: Obstacle, version: int | None, *, entries: Iterable[HistoryEntry] = ()
) -> Iterator[None]:
    """`locked()`, for a decision that applies. Raises ReconciliationError for one that does not."""
    with locked(attempt, entries=entries):
        require(attempt, obstacle, version)
        yield
