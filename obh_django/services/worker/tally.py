from dataclasses import dataclass
from typing import Self

from obh_django.models import PaymentAttempt
from obh_django.services.worker import backlog


@dataclass(kw_only=True)
class Tally:
    """What a pass of `retry-pending` did, and what is left."""

    resent: int = 0
    read: int = 0
    completed: int = 0
    abandoned: int = 0
    delivered: int = 0
    reported: int = 0
    unanswered: int = 0
    failed_deliveries: int = 0
    errors: int = 0
    ended_early: bool = False
    refused: str | None = None
    backlog: int = 0
    oldest_age: float | None = None
    needing_review: int = 0

    @property
    def exit_status(self) -> int:
        if self.refused:
            return 2
        return int(bool(self.unanswered or self.failed_deliveries or self.errors or self.ended_early))

    def with_backlog(self) -> Self:
        self.backlog, self.oldest_age = backlog.measure()
        self.needing_review = PaymentAttempt.current().needing_review().count()
        return self
