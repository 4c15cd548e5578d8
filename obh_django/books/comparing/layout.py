"""Finds a report's columns by what is in them, since no two panels share their headings."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from statistics import median
from string import ascii_uppercase

from django.utils.translation import gettext as _

from obh_django.books.comparing import cells
from obh_django.books.comparing.files import BadReport, Table
from obh_django.books.comparing.sessions import ORDER_NUMBER, REFERENCE, TOKEN, Held, Key, Sessions
from obh_django.text import one_line

#: The columns are chosen on about this many rows, spread over the whole file.
SAMPLE_SIZE = 2000
MOST_COLUMNS = 200
ORDER_NUMBER_DIGITS = 15


@dataclass(frozen=True)
class Column:
    index: int
    heading: str = ""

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
    amount: Column
    #: The rials in one unit of the amount column.
    unit: int
    #: How many cells a payment's row usually fills.
    usual_width: float


class NoAmount(BadReport):
    pass


def find(tables: Iterable[Table], sessions: Sessions) -> Layout:
    """Of the first table that names our payments and their amounts."""
    problems: list[BadReport] = []
    for table in tables:
        try:
            return _of_table(table, sessions)
        except BadReport as problem:
            problems.append(problem)
    nearest = sorted(problems, key=lambda problem: not isinstance(problem, NoAmount))
    raise nearest[0] if nearest else _no_identifier([])


def _of_table(table: Table, sessions: Sessions) -> Layout:
    step = table.length // SAMPLE_SIZE + 1
    filled = (row[:MOST_COLUMNS] for _line, row in table.rows() if any(row))
    sample = list(islice(filled, 0, None, step))
    found = _identify(sample, sessions) or (step > 1 and _identify(_first_of_ours(table, sessions), sessions))
    if not found:
        raise _no_identifier(sample)
    key, identifier, matches = found
    amount, unit = _find_amount(matches, identifier)
    headings = _headings(table, Column(identifier), Column(amount))
    return Layout(
        table,
        key,
        Column(identifier, headings[0]),
        Column(amount, headings[1]),
        unit,
        usual_width=median(width(row) for row, _held in matches),
    )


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


def _identify(
    sample: list[list[str]], sessions: Sessions
) -> tuple[Key, int, list[tuple[list[str], Held]]] | None:
    names = [[cells.identifier(cell) for cell in row] for row in sample]
    for keys in ([ORDER_NUMBER], [TOKEN, REFERENCE]):
        matches: dict[tuple[Key, int], list[tuple[list[str], Held]]] = {}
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
            "No column has this bank's order numbers, tokens or reference numbers for any payment of ours. "
            "Check that you chose the right bank, and that the report lists each internet payment and its amount."
        )
    )


def _find_amount(matches: list[tuple[list[str], Held]], identifier: int) -> tuple[int, int]:
    agreements = Counter(
        (index, unit)
        for row, held in matches
        for index, cell in enumerate(row)
        for unit in (cells.RIALS, cells.TOMANS)
        if index != identifier and cells.rials(cell, unit) == held.amount
    )
    if not agreements:
        message = _(
            "Column %(column)s names payments of ours, but no column has their amounts, in rials or in tomans. "
            "Export the report with the amount that each customer paid, before fees."
        )
        raise NoAmount(message % {"column": Column(identifier)})
    return agreements.most_common(1)[0][0]


def _headings(table: Table, identifier: Column, amount: Column) -> tuple[str, str]:
    """Only to name the columns in the result: the last row near the top that has words in both."""
    headings = "", ""
    for _line, row in islice(table.rows(), 30):
        name, rials = identifier.of(row).strip(), amount.of(row).strip()
        if cells.rials(rials, cells.RIALS) is None:
            headings = (one_line(name, 60), one_line(rials, 60)) if name and rials else headings
        elif cells.identifier(name):
            break
    return headings
