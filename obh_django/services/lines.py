"""A pass's work, in lines that cannot hold each other up: one for each kind of work, account and provider."""

from array import array
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db.models import QuerySet

from obh_django.exceptions import OutcomeUnknown, Trouble
from obh_django.models import PaymentAttempt
from obh_django.providers import Finance
from obh_django.services import backlog
from obh_django.services.backlog import Kind
from obh_django.validation import Order

BATCH_SIZE = 50
#: Even answers that are errors end a line for this pass, once there are this many in a row.
MAX_FAILURES_IN_A_ROW = 16


@dataclass(eq=False)
class Line:
    kind: Kind
    account: str
    provider: str
    rows: Iterator[Any]
    is_empty: bool = False
    #: The rest is left for the next pass.
    is_halted: bool = False
    failures_in_a_row: int = 0
    running: int = 0

    @property
    def is_done(self) -> bool:
        return (self.is_empty or self.is_halted) and not self.running

    def note(self, result: object) -> None:
        """Claimed money is tried whatever became of the call before."""
        self.failures_in_a_row = self.failures_in_a_row + 1 if isinstance(result, Exception) else 0
        if isinstance(result, Exception) and self.kind is not Kind.CLAIM:
            may_pass = (isinstance(result, OutcomeUnknown) and not result.retry_after) or getattr(
                result, "trouble", None
            ) is Trouble.GONE
            self.is_halted |= not may_pass or self.failures_in_a_row >= MAX_FAILURES_IN_A_ROW


def line_up(kind: Kind, now: datetime, order: Order | None) -> list[Line]:
    """The ids are read once, so each row has one turn, whatever the clock does. Rows are read as needed."""
    due = backlog.due(kind, now, order)
    owner = "" if due.model is PaymentAttempt else "attempt__"
    ids: dict[tuple[str, str], array[int]] = defaultdict(lambda: array("q"))
    for pk, account, provider in due.values_list("pk", f"{owner}account", f"{owner}provider").iterator():
        if kind in (Kind.SIGNAL, Kind.FATAL_SIGNAL):
            account = provider = ""
        ids[account, Finance.code if kind is Kind.REPORT else provider].append(pk)
    return [Line(kind, *lane, _rows(due, pks)) for lane, pks in ids.items()]


def _rows(due: QuerySet[Any], pks: "array[int]") -> Iterator[Any]:
    for start in range(0, len(pks), BATCH_SIZE):
        yield from due.filter(pk__in=pks[start : start + BATCH_SIZE].tolist())
