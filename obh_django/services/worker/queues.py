"""A pass's work, in queues that cannot hold each other up: one for each kind of work, account and provider."""

from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from obh_django.exceptions import OutcomeUnknown, Trouble
from obh_django.models import PaymentAttempt
from obh_django.providers.obh import Finance
from obh_django.services.worker import backlog
from obh_django.services.worker.backlog import SIGNALS, Kind
from obh_django.validation import Order

#: After this many failed calls in a row, a queue is left until the next pass.
MAX_FAILURES_IN_A_ROW = 16


@dataclass(eq=False)
class Queue:
    kind: Kind
    account: str
    provider: str
    ids: Sequence[int] = ()
    rows: Iterator[Any] = field(default_factory=lambda: iter(()))
    is_empty: bool = False
    #: The rest is left for the next pass.
    is_halted: bool = False
    failures_in_a_row: int = 0
    running: int = 0
    #: The number of its last turn. The queue that has waited longest goes first.
    last_turn: int = 0

    @property
    def is_done(self) -> bool:
        return (self.is_empty or self.is_halted) and not self.running

    @property
    def pool(self) -> object:
        """Each provider has threads of its own, as has each account's claimed money."""
        return self.provider, self.account if self.kind is Kind.CLAIM else None

    def note(self, result: object) -> None:
        """Claimed money is tried whatever became of the call before."""
        self.failures_in_a_row = self.failures_in_a_row + 1 if isinstance(result, Exception) else 0
        if isinstance(result, Exception) and self.kind is not Kind.CLAIM:
            is_passing = isinstance(result, OutcomeUnknown) and not result.retry_after
            is_this_rows_alone = getattr(result, "trouble", None) is Trouble.GONE
            has_failed_enough = self.failures_in_a_row >= MAX_FAILURES_IN_A_ROW
            self.is_halted |= has_failed_enough or not (is_passing or is_this_rows_alone)


def fill(kind: Kind, now: datetime, order: Order | None) -> list[Queue]:
    """The ids are read once, so each row has one turn, whatever the clock does. Rows are read as needed."""
    due = backlog.due(kind, now, order)
    owner = "" if due.model is PaymentAttempt else "attempt__"
    ids: dict[tuple[str, str], array[int]] = defaultdict(lambda: array("q"))
    for pk, account, provider in backlog.in_pages(due, kind, f"{owner}account", f"{owner}provider"):
        ids[
            ("", "") if kind in SIGNALS else (account, Finance.code if kind is Kind.REPORT else provider)
        ].append(pk)
    return [Queue(kind, *key, pks, backlog.in_batches(due, pks)) for key, pks in ids.items()]
