"""Finds a report's columns by what is in them, since no two panels share their headings."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from statistics import median
from string import ascii_uppercase

from django.utils.translation import gettext as _

from obh_django.books.comparing import cells, statuses
from obh_django.books.comparing.files import BadReport, Row, Table
from obh_django.books.comparing.sessions import ORDER_NUMBER, REFERENCE, TOKEN, Held, Key, Sessions
from obh_django.text import one_line

#: The columns are chosen on about this many rows, spread over the whole file.
SAMPLE_SIZE = 2000
MOST_COLUMNS = 200
ORDER_NUMBER_DIGITS = 15
MOST_TITLE_LINES = 100
_REFUNDED_HEADING = re.compile(
    r"(مبلغ(استرداد|برگشت|بازگشت|عودت|مسترد)(ی|شده|وجه|دادهشده)?|refund(ed)?amount|amountrefunded)(\(.*\))?"
)

#: Rows of the sample that name our sessions, each with its session.
Matches = list[tuple[list[str], Held]]


@dataclass(frozen=True)
class Column:
    index: int
    heading: str = ""
    #: For a column of money, the rials in one of its units.
    unit: int = cells.RIALS

    def __str__(self) -> str:
        """As a spreadsheet names it."""
        high, low = divmod(self.index, 26)
        letters = (ascii_uppercase[high - 1] if high else "") + ascii_uppercase[low]
        return f"{letters} ({self.heading})" if self.heading else letters

    def of(self, row: list[str]) -> str:
        return row[self.index] if self.index < len(row) else ""


@dataclass(frozen=True)
class Layout:
    table: Table
    key: Key
    identifier: Column
    #: Each must agree with our books.
    amounts: list[Column]
    #: Where the report says how much of each payment has been refunded.
    refunded: Column | None
    statuses: statuses.Columns
    #: 0 if the report has no headings. The lines above it are titles.
    heading_line: int
    #: How many cells a payment's row usually fills.
    usual_width: float


class WrongTable(BadReport):
    """The table names our payments, so this says more than the failure of any other way to read the file."""


def find(tables: Iterable[Table], sessions: Sessions) -> Layout:
    """Of the first table that names our payments and their amounts."""
    problems: list[BadReport] = []
    for table in tables:
        try:
            return _of_table(table, sessions)
        except BadReport as problem:
            problems.append(problem)
    nearest = sorted(problems, key=lambda problem: not isinstance(problem, WrongTable))
    raise nearest[0] if nearest else _no_identifier([])


def _of_table(table: Table, sessions: Sessions) -> Layout:
    step = table.length // SAMPLE_SIZE + 1
    filled = (row[:MOST_COLUMNS] for _line, row in table.rows() if any(row))
    sample = list(islice(filled, 0, None, step))
    found = _identify(sample, sessions) or (step > 1 and _identify(_first_of_ours(table, sessions), sessions))
    if not found:
        raise _no_identifier(sample)
    key, identifier, matches = found
    # Only our own files know what we call a payment's account and its environment.
    if any(held.account in row and held.environment in row for row, held in matches):
        raise WrongTable(
            _(
                "This file was exported from our own books. Export the report from the gateway's panel instead."
            )
        )

    # A refunded payment may be listed with another amount, and agrees with a column of refunds.
    plain = [(row, held) for row, held in matches if held.has_money and not held.refunded]
    units = _find_amounts(plain or matches, identifier)
    heading_line, headings = _find_headings(table, Column(identifier), Column(next(iter(units))))

    def column(index: int, unit: int = cells.RIALS) -> Column:
        heading = Column(index).of(headings)
        return Column(index, one_line(heading, 60), cells.unit_named(heading) or unit)

    column_of_numbers = column(identifier)
    amounts = [column(index, unit) for index, unit in sorted(units.items())]
    refunded = [index for index, each in enumerate(headings) if _REFUNDED_HEADING.fullmatch(cells.word(each))]
    body = [row for row in sample if _has_number_or_amount(row, column_of_numbers, amounts[0])]
    return Layout(
        table,
        key,
        column_of_numbers,
        amounts,
        column(refunded[0], amounts[0].unit) if refunded else None,
        statuses.find_columns(headings, body, [row for row, held in matches if held.has_money]),
        heading_line,
        usual_width=median(width(row) for row, _held in matches),
    )


def _has_number_or_amount(row: list[str], identifier: Column, amount: Column) -> bool:
    return bool(cells.identifier(identifier.of(row))) or cells.rials(amount.of(row), amount.unit) is not None


def width(row: list[str]) -> int:
    return sum(1 for cell in row if cell.strip())


def _first_of_ours(table: Table, sessions: Sessions) -> list[list[str]]:
    """For a long report in which the sample missed the few payments that are ours. Only order numbers are tried."""
    rows = (row[:MOST_COLUMNS] for _line, row in table.rows())
    while batch := list(islice(rows, SAMPLE_SIZE)):
        long_cells = (cell for row in batch for cell in row if len(cell) >= ORDER_NUMBER_DIGITS)
        if sessions.find(ORDER_NUMBER, map(cells.identifier, long_cells)):
            return batch
    return []


def _identify(sample: list[list[str]], sessions: Sessions) -> tuple[Key, int, Matches] | None:
    names = [[cells.identifier(cell) for cell in row] for row in sample]
    for keys in ([ORDER_NUMBER], [TOKEN, REFERENCE]):
        matches: dict[tuple[Key, int], Matches] = {}
        for key in keys:
            found = sessions.find(key, (name for row in names for name in row))
            for row, named in zip(sample, names, strict=True):
                for index, name in enumerate(named):
                    if (held := found.get(name)) and (held.has_money or not key.comes_from_callback):
                        matches.setdefault((key, index), []).append((row, held))
        if matches:
            best = max(matches, key=lambda choice: len(matches[choice]))
            return *best, matches[best]
    return None


def _no_identifier(sample: list[list[str]]) -> BadReport:
    if any(cells.is_rounded(cell) for row in sample for cell in row):
        return BadReport(
            _(
                "A spreadsheet has rounded this file's long numbers, as in 2.28994E+11, so they name no payment. "
                "Export the report again, and compare it without saving it from a spreadsheet."
            )
        )
    return BadReport(
        _(
            "No column has this gateway's order numbers, tokens or reference numbers for any payment of ours. "
            "Check that you chose the right gateway, and that the report lists each internet payment and its amount."
        )
    )


def _find_amounts(matches: Matches, identifier: int) -> dict[int, int]:
    """The unit of the column that agrees best with our amounts, and of every other that mostly agrees."""
    agreements = Counter(
        (index, unit)
        for unit in (cells.RIALS, cells.TOMANS)  # Rials come first, and so win a tie.
        for row, held in matches
        for index, cell in enumerate(row)
        if index != identifier and cells.rials(cell, unit) == held.amount
    )
    if not agreements:
        message = _(
            "Column %(column)s names payments of ours, but no column has their amounts, in rials or in tomans. "
            "Export the report with the amount that each customer paid, before fees."
        )
        raise WrongTable(message % {"column": Column(identifier)})
    paid = len({held.pk for _row, held in matches})
    units: dict[int, int] = {}
    for (index, unit), count in agreements.most_common():
        if not units or 2 * count >= paid:
            units.setdefault(index, unit)
    return units


def _find_headings(table: Table, identifier: Column, amount: Column) -> Row:
    """Of the rows above the first payment that have text over the amounts, the one with the most words."""
    found: list[Row] = [(0, [])]
    for line, row in islice(table.rows(), MOST_TITLE_LINES):
        if cells.rials(amount.of(row), cells.RIALS) is not None:
            if cells.identifier(identifier.of(row)):
                break
        elif amount.of(row).strip() and not cells.identifier(identifier.of(row)).isdigit():
            found.append((line, row[:MOST_COLUMNS]))
    return max(found, key=lambda each: width([cell for cell in each[1] if not cells.has_digit(cell)]))
