"""The frame around every staff decision: it applies only to the attempt as staff saw it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from django.db import IntegrityError
from django.utils.translation import gettext as _

from obh_django.exceptions import ReconciliationError
from obh_django.models import Origin, PaymentAttempt, Route
from obh_django.services.outbox import delivering

#: Says why a decision does not apply, or returns None if it does.
Obstacle = Callable[[PaymentAttempt], str | None]


@dataclass
class Decision:
    """Making one reads the attempt afresh, and raises ReconciliationError if the decision does not apply."""

    attempt: PaymentAttempt
    obstacle: Obstacle
    user: Any
    note: str
    version: int | None

    def __post_init__(self) -> None:
        self.attempt = PaymentAttempt.reread(self.attempt)
        self._require()

    def apply(self, change: Callable[[Origin], object], *, conflict: str | None = None) -> PaymentAttempt:
        """`conflict` explains the unique constraint that the change can run into."""

        def change_if_it_applies() -> None:
            self._require()
            change(origin)

        with delivering(Route.RECONCILIATION, self.user, self.note) as origin:
            try:
                self.attempt.retry_if_raced(change_if_it_applies)
            except IntegrityError:
                if conflict is None:
                    raise
                raise self.refusal(conflict) from None
        return self.attempt

    def refusal(self, problem: str) -> ReconciliationError:
        return ReconciliationError(problem, attempt=self.attempt)

    def _require(self) -> None:
        if self.version not in (None, self.attempt.version):
            raise self.refusal(
                _("This attempt changed while you were deciding, so nothing was done. Look at it again.")
            )
        if problem := self.obstacle(self.attempt):
            raise self.refusal(problem)
