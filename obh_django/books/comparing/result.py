"""What a comparison found, and what it did not compare, in words and as a sheet."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from django.utils.translation import gettext as _

from obh_django import dates
from obh_django.amounts import rials
from obh_django.books import numbers
from obh_django.books.comparing import cells
from obh_django.books.comparing.differences import Cause, Difference
from obh_django.books.comparing.layout import Column, Layout
from obh_django.books.comparing.lines import Line
from obh_django.books.comparing.sessions import BATCH_SIZE, Held
from obh_django.books.periods import Period
from obh_django.books.spreadsheet import Sheet
from obh_django.models import BankSession
from obh_django.text import one_line

MOST_STATUSES = 12


class Described(NamedTuple):
    """A difference, with what staff need to look it up."""

    cause: Cause
    line: Line | None
    held: Held | None
    what_we_hold: str
    #: Those that the gateway has, each with its label.
    numbers: list[tuple[str, str]]


@dataclass
class Comparison:
    layout: Layout
    period: Period
    account: str
    #: The period's payments that hosted OBH took at this gateway. They are in its statement, but have no session.
    hosted: int
    hosted_rials: int
    #: Our payments, and our refunds, that the report confirms.
    matched: int = 0
    matched_rials: int = 0
    refunds: int = 0
    differences: list[Difference] = field(default_factory=list)
    #: Lines that name no money kept, and lines that are titles, totals or empty.
    failed: int = 0
    skipped: int = 0
    #: Our payments that the gateway refunded whole, and does not list.
    unlisted_refunded: int = 0
    statuses: Counter[str] = field(default_factory=Counter)

    def how_it_was_read(self) -> Iterator[str]:
        layout = self.layout
        yield _("Column %(column)s has the %(what)s.") % {
            "column": layout.identifier,
            "what": layout.key.label,
        }
        for column in layout.amounts:
            yield _("Column %(column)s has the amounts, in %(unit)s.") % _with_unit(column)
        if layout.refunded:
            yield _("Column %(column)s has what was refunded, in %(unit)s.") % _with_unit(layout.refunded)
        if any(self.statuses):
            commonest = self.statuses.most_common(MOST_STATUSES)
            met = [f"{_quoted(text)} ({_count(count)})" for text, count in commonest]
            more = ["…"] if len(self.statuses) > MOST_STATUSES else []
            yield _("The statuses in the report: %(statuses)s.") % {"statuses": " · ".join(met + more)}
        else:
            yield _("No status was found, so each line counts as money kept.")
        if self.refunds:
            yield _("Refunds that agree: %(number)s.") % {"number": _count(self.refunds)}
        yield _("Our payments of these days were looked for in the report: %(period)s.") % {
            "period": self.period
        }

    def not_compared(self) -> Iterator[str]:
        counts = {"failed": _count(self.failed), "skipped": _count(self.skipped)}
        yield (
            _("Lines that are unpaid or reversed (%(failed)s), and titles, totals or empty (%(skipped)s).")
            % counts
        )
        if self.hosted:
            message = _("Payments that hosted OBH took at this gateway (%(number)s, for %(amount)s).")
            yield message % {"number": _count(self.hosted), "amount": rials(self.hosted_rials)}
        if self.unlisted_refunded:
            message = _("Payments that the gateway refunded whole, and does not list (%(number)s).")
            yield message % {"number": _count(self.unlisted_refunded)}
        if self.account:
            yield _("Payments of accounts other than “%(name)s”.") % {"name": self.account}
        if sheet := self.layout.table.sheet:
            yield _("Sheets other than “%(name)s”.") % {"name": one_line(sheet, 60)}
        yield _("The report's dates and fees, and any refund of ours that it does not list.")

    def by_cause(self) -> dict[Cause, list[Difference]]:
        groups = {cause: [each for each in self.differences if each.cause is cause] for cause in Cause}
        return {cause: group for cause, group in groups.items() if group}

    def as_sheet(self, most: int | None = None) -> Sheet:
        # Merchants' spreadsheets rely on the order, so a new column goes last.
        header = [
            _("Kind"),
            _("Difference"),
            _("Line"),
            _("Number in the file"),
            _("Amount in the file"),
            _("Order"),
            _("Account"),
            _("Numbers at the gateway"),
            _("Amount (rials)"),
            _("Date"),
            _("What we hold"),
            _("What to do"),
            _("Status in the file"),
            _("Environment"),
        ]
        return Sheet(header, map(_as_row, describe(self.differences[:most])))


def describe(differences: list[Difference]) -> Iterator[Described]:
    for start in range(0, len(differences), BATCH_SIZE):
        batch = differences[start : start + BATCH_SIZE]
        sessions = BankSession.current().in_bulk([each.held.pk for each in batch if each.held])
        for each in batch:
            if each.held is None:
                yield Described(each.cause, each.line, None, _("No record"), [])
                continue
            session = sessions[each.held.pk]
            what_we_hold = _in_words(each.held, session)
            yield Described(each.cause, each.line, each.held, what_we_hold, numbers.labelled(session.numbers))


def _in_words(held: Held, session: BankSession) -> str:
    facts = [session.get_state_display()]
    if not held.has_money:
        facts += [session.get_why_display(), session.detail]
    if held.refunded:
        facts.append(_("Refunded so far: %(amount)s.") % {"amount": rials(held.refunded)})
    return ". ".join(filter(None, dict.fromkeys(facts)))


def _as_row(each: Described) -> list[object]:
    cause, line, held = each.cause, each.line, each.held
    theirs = [line.number, line.identifier, line.amount] if line else [None] * 3
    found_by = " · ".join(f"{label}: {value}" for label, value in each.numbers)
    ours = [held.order_id, held.account, found_by, held.amount, held.paid_at] if held else [None] * 5
    words = [each.what_we_hold, str(cause.advice), line and line.status, held and held.environment]
    return [cause.kind.value, str(cause.title), *theirs, *ours, *words]


def _with_unit(column: Column) -> dict[str, object]:
    return {"column": column, "unit": _("tomans") if column.unit == cells.TOMANS else _("rials")}


def _quoted(text: str) -> str:
    """Without the marks, Persian statuses in an English sentence are drawn beside each other's counts."""
    return _("“%(text)s”") % {
        "text": f"\N{FIRST STRONG ISOLATE}{one_line(text, 60)}\N{POP DIRECTIONAL ISOLATE}"
    }


def _count(number: int) -> str:
    return dates.local_digits(f"{number:,}")
