"""What a row of a report says about money."""

from __future__ import annotations

from dataclasses import dataclass, replace
from decimal import Decimal

from obh_django.books.comparing import cells, statuses
from obh_django.books.comparing.layout import Layout, width
from obh_django.books.comparing.sessions import SHORTEST, Held
from obh_django.text import one_line


@dataclass(slots=True)
class Line:
    """A row of the report."""

    number: int
    #: These three are the file's own text.
    identifier: str
    amount: str
    status: str
    #: None if the amount cannot be read.
    rials: Decimal | None
    #: What its statuses mean. It is empty if nothing speaks against the payment.
    meanings: set[str]
    #: The rials that a column of refunds gives.
    refunded: Decimal | None

    def tidied(self) -> Line:
        """Fit to be shown. Only differences are, which spares the other lines the cost."""
        identifier, amount, status = (
            one_line(each, 191) for each in (self.identifier, self.amount, self.status)
        )
        return replace(self, identifier=identifier, amount=amount, status=status)

    @property
    def is_kept(self) -> bool:
        return self.meanings <= {statuses.KEPT}

    @property
    def is_gone(self) -> bool:
        """Whether any of its statuses says that the gateway does not have the money."""
        return statuses.UNPAID in self.meanings or statuses.REVERSED in self.meanings

    @property
    def is_surely_gone(self) -> bool:
        return self.is_gone and statuses.KEPT not in self.meanings

    @property
    def has_failed(self) -> bool:
        """Whether it moved no money, be it a payment or a refund."""
        return statuses.UNPAID in self.meanings and statuses.KEPT not in self.meanings


class LineReader:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        #: Of the lines so far, and of those that are kept. An accountant may add either below them, without a label.
        self.sum_of_all = self.sum_of_kept = Decimal()

    def read(self, number: int, row: list[str], name: str, held: Held | None) -> Line | None:
        """None for a title, a total or an empty row. `name` is its identifier, and `held` the session that it names."""
        amount, rials = self._amount(row, held)
        column = self.layout.refunded
        refunded = cells.rials(column.of(row), column.unit) if column else None
        meanings, status = statuses.read(row, self.layout.statuses)
        line = Line(number, self.layout.identifier.of(row), amount, status, rials, meanings, refunded)
        if held is None and self._is_title_or_total(row, name, line):
            return None
        if rials:
            self.sum_of_all += rials
            self.sum_of_kept += rials if line.is_kept else 0
        return line

    def _amount(self, row: list[str], held: Held | None) -> tuple[str, Decimal | None]:
        """From the first column that does not agree with our books, if there is one."""
        found: tuple[str, Decimal | None] = self.layout.amounts[0].of(row), None
        for column in self.layout.amounts:
            if cells.has_digit(text := column.of(row)):  # One, such as what was settled, may be left empty.
                found = text, cells.rials(text, column.unit)
                if held is None or found[1] != held.amount:
                    break
        return found

    def _is_title_or_total(self, row: list[str], name: str, line: Line) -> bool:
        may_be_total = statuses.KEPT not in line.meanings
        if len(name) >= SHORTEST and line.rials is not None:  # A shorter number may be the count of a total.
            return may_be_total and cells.is_total(row[0])  # Further on, "Total" may be a product's name.
        if line.number <= self.layout.heading_line:
            return True
        is_sum = not name and line.rials in (self.sum_of_all, self.sum_of_kept)
        if may_be_total and (is_sum or any(map(cells.is_total, row))):
            return True
        is_like_a_payment = width(row) > self.layout.usual_width / 2 and any(map(cells.has_digit, row))
        return not (line.rials or is_like_a_payment)
