"""Walks a report's rows, and then looks for our payments that no row named."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from itertools import islice
from typing import IO

from django.db.models import QuerySet
from django.utils.translation import gettext as _

from obh_django.books import spreadsheet
from obh_django.books.comparing import cells, files, layout
from obh_django.books.comparing.differences import Cause, Difference, Line
from obh_django.books.comparing.files import Row
from obh_django.books.comparing.layout import Layout
from obh_django.books.comparing.sessions import BATCH_SIZE, SHORTEST, Held, Sessions
from obh_django.books.periods import Period, day_of
from obh_django.books.statement import no_such_bank, of_account
from obh_django.models import PaymentAttempt, SessionState
from obh_django.providers.registry import BANKS
from obh_django.text import as_typed, one_line


@dataclass
class Comparison:
    layout: Layout
    #: Our payments of these days must be in the report. None if no days were given, and none could be told.
    period: Period | None = None
    #: Our payments that the report confirms.
    matched: int = 0
    matched_rials: int = 0
    differences: list[Difference] = field(default_factory=list)
    #: Rows that name no money kept: failures, refunds, and titles, empty rows and totals.
    failed: int = 0
    refunds: int = 0
    skipped: int = 0

    @property
    def columns(self) -> list[str]:
        found = self.layout
        unit = _("tomans") if found.unit == cells.TOMANS else _("rials")
        sentences = [
            _("Column %(column)s has the %(what)s.") % {"column": found.identifier, "what": found.key.label},
            _("Column %(column)s has the amounts, in %(unit)s.") % {"column": found.amount, "unit": unit},
        ]
        if found.table.sheet:
            sentences.append(
                _("Only the sheet “%(name)s” was read.") % {"name": one_line(found.table.sheet, 60)}
            )
        return sentences

    @property
    def scope(self) -> str:
        if self.period is None:
            return _(
                "The report names no payment that we took, so give a period to see whether it leaves any out."
            )
        return _("Our payments of these days were looked for in the report: %(period)s.") % {
            "period": self.period
        }

    def by_cause(self) -> dict[Cause, list[Difference]]:
        groups = {cause: [each for each in self.differences if each.cause is cause] for cause in Cause}
        return {cause: group for cause, group in groups.items() if group}

    def as_sheet(self, most: int | None = None) -> spreadsheet.Sheet:
        header = [
            *(_("Kind"), _("Difference"), _("Line"), _("Number in the file"), _("Amount in the file")),
            *(_("Order"), _("Account"), _("Bank order number"), _("Amount (rials)"), _("Date")),
            *(_("What we hold"), _("What to do")),
        ]
        return spreadsheet.Sheet(header, map(_as_row, self.differences[:most]))


def compare(
    file: IO[bytes], bank: str, attempts: QuerySet[PaymentAttempt], period: Period, account: str = ""
) -> Comparison:
    """`period` and `account` say which of our payments the report should list. Raises ValueError."""
    if (code := as_typed(bank).lower()) not in BANKS:
        raise no_such_bank(bank)
    expected, sessions = of_account(attempts, account), Sessions(code, attempts)
    walk = _Walk(layout.find(files.tables(file), sessions), sessions)
    rows = walk.layout.table.rows()
    while batch := list(islice(rows, BATCH_SIZE)):
        walk.read(batch)
    return walk.finish(expected, period)


class _Walk:
    def __init__(self, found: Layout, sessions: Sessions) -> None:
        self.layout, self.sessions, self.result = found, sessions, Comparison(found)
        #: Our sessions that the report shows as kept, and the lines that show others as failed.
        self.listed: set[int] = set()
        self.denied: dict[int, Line] = {}
        #: Of our payments that the report names.
        self.moments: list[datetime] = []
        self.environments: set[str] = set()
        self.has_seen_a_payment = False

    def read(self, rows: list[Row]) -> None:
        names = [cells.identifier(self.layout.identifier.of(row)) for _number, row in rows]
        ours = self.sessions.find(self.layout.key, names)
        refunds = self.sessions.refund_numbers(name for name in names if name not in ours)
        for (number, row), name in zip(rows, names, strict=True):
            line, held = self._line(number, row), ours.get(name)
            if held is None and not self._is_payment(row, name, line):
                self.result.skipped += 1
                continue
            self.has_seen_a_payment = True
            if held:
                self._note_day(held)
            if name in refunds or (line.rials or 0) < 0:
                self.result.refunds += 1
            elif line.failure:
                self.result.failed += 1
                if held and held.has_money:
                    self.denied[held.pk] = line
            elif cause := self._check(line, held) if held else _why_unknown(line, name):
                self.result.differences.append(Difference(cause, line, held))

    def finish(self, expected: QuerySet[PaymentAttempt], period: Period) -> Comparison:
        if period != Period():
            self.result.period = period
        elif self.moments:
            self.result.period = Period(day_of(min(self.moments)), day_of(max(self.moments)))
        if self.result.period:
            self.result.differences += self._only_here(expected, self.result.period)
        return self.result

    def _line(self, number: int, row: list[str]) -> Line:
        identifier, amount = self.layout.identifier.of(row), self.layout.amount.of(row)
        rials = cells.rials(amount, self.layout.unit)
        return Line(number, one_line(identifier, 191), one_line(amount, 64), cells.failure_in(row), rials)

    def _is_payment(self, row: list[str], name: str, line: Line) -> bool:
        """For a row that names none of our sessions, and so may be a title, a heading or a total."""
        if name and line.rials is not None:
            # A short number may be the count of a total. Beside a long one, "Total" may be a product's name.
            return not any(map(cells.is_total, row if len(name) < SHORTEST else row[:1]))
        if (not name and line.rials is None) or any(map(cells.is_total, row)):
            return False
        width = layout.width(row)
        is_title = not self.has_seen_a_payment and width <= 2 and bool(line.identifier)
        return width > self.layout.usual_width / 2 and not is_title

    def _note_day(self, held: Held) -> None:
        self.environments.add(held.environment)
        if held.has_money:
            self.moments.append(held.moment)

    def _check(self, line: Line, held: Held) -> Cause | None:
        if held.may_yet_be_taken:
            return Cause.UNFINISHED
        if not held.has_money:
            stays = held.keeps_money and held.state != SessionState.RETURNED
            return Cause.KEPT_UNVERIFIED if stays else Cause.UNVERIFIED
        if held.pk in self.listed:
            return Cause.REPEATED
        self.listed.add(held.pk)
        if line.rials != held.amount:
            return Cause.INCOMPLETE if line.rials is None else Cause.AMOUNT
        self.result.matched += 1
        self.result.matched_rials += held.amount
        return None

    def _only_here(self, expected: QuerySet[PaymentAttempt], period: Period) -> Iterator[Difference]:
        # A live report is not expected to list test payments.
        sessions = Sessions(self.sessions.bank, expected.filter(environment__in=self.environments))
        for held in sorted(sessions.with_money(period, but_for=self.listed), key=lambda held: held.moment):
            line = self.denied.get(held.pk)
            # Staff return extra money through the panel, and we hold no refund for it.
            was_returned = line and held.state == SessionState.STRAY
            if held.must_be_listed and not was_returned:
                yield Difference(Cause.FAILED_AT_BANK if line else Cause.MISSING, line, held)


def _why_unknown(line: Line, name: str) -> Cause:
    if cells.is_rounded(line.identifier):
        return Cause.ROUNDED
    return Cause.UNKNOWN if name and line.rials is not None else Cause.INCOMPLETE


def _as_row(difference: Difference) -> list[object]:
    cause, line, held = difference.cause, difference.line, difference.held
    theirs = [line.number, line.identifier, line.amount] if line else [None] * 3
    ours = (
        [held.order_id, held.account, str(held.order_number), held.amount, held.moment]
        if held
        else [None] * 5
    )
    return [cause.kind.value, str(cause.title), *theirs, *ours, difference.what_we_hold, str(cause.advice)]
