"""What we hold of one bank's payments."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple

from django.db.models import Exists, OuterRef, QuerySet
from django.utils.translation import gettext_lazy as _

from obh_django.books.periods import Period
from obh_django.models import BankSession, PaymentAttempt, Refund, SessionState
from obh_django.models.session import IN_CAPTURE, PAYABLE, UNPAID

if TYPE_CHECKING:
    from django_stubs_ext import StrOrPromise

BATCH_SIZE = 2000
#: A trace number has six digits and is used again, so nothing as short may name a payment.
SHORTEST = 7
#: The length of a card network's reference number, whose leading zeros a spreadsheet drops.
_PADDED = 12
#: A gateway that wants a letter in its numbers shows ours with one in front, as in P123456789012345.
_LETTERED = re.compile(r"[A-Z][1-9][0-9]{14}")
_WITH_MONEY = (SessionState.TAKEN, SessionState.STRAY)


@dataclass(frozen=True)
class Key:
    """A kind of value by which a report can name our sessions."""

    label: StrOrPromise
    #: The session's columns that hold it.
    columns: tuple[str, ...]
    #: A callback can say anything, so such a value is trusted only once it is verified.
    comes_from_callback: bool = False


ORDER_NUMBER = Key(_("bank order numbers"), ("order_number",))
#: `long_token` has no index, so a token of more than 191 characters is not looked up.
TOKEN = Key(_("tokens"), ("token",))
REFERENCE = Key(
    _("bank reference numbers"), ("verified_receipt", "reference_number", "receipt"), comes_from_callback=True
)


class Held(NamedTuple):
    """A session, with what is needed of its attempt. Models would be too slow for a large month."""

    pk: int
    state: str
    order_number: int
    created_at: datetime
    received_amount: int | None
    keeps_money: bool
    loss: str
    detail: str
    attempt_id: int
    order_id: str
    account: str
    environment: str
    asked_amount: int
    booked_at: datetime | None
    refunded_at: datetime | None
    attempt_check_at: datetime | None

    @property
    def has_money(self) -> bool:
        return self.state in _WITH_MONEY

    @property
    def may_yet_be_taken(self) -> bool:
        """An attempt has a next check for as long as it is open, or its gateway is still asked about it."""
        return self.state in IN_CAPTURE or (self.state in (*PAYABLE, *UNPAID) and bool(self.attempt_check_at))

    @property
    def must_be_listed(self) -> bool:
        """A panel may show a payment that was refunded whole as kept, or as gone."""
        return self.has_money and not (self.state == SessionState.TAKEN and self.refunded_at)

    @property
    def amount(self) -> int:
        return self.asked_amount if self.received_amount is None else self.received_amount

    @property
    def moment(self) -> datetime:
        """As in the statement."""
        return self.booked_at if self.state == SessionState.TAKEN and self.booked_at else self.created_at


_COLUMNS = [
    *("pk", "state", "order_number", "created_at", "received_amount", "keeps_money", "loss", "detail"),
    "attempt_id",
    *("attempt__order_id", "attempt__account", "attempt__environment", "attempt__amount"),
    *("attempt__booked_at", "attempt__refunded_at", "attempt__check_at"),
]


@dataclass(frozen=True)
class Sessions:
    """Those of `attempts` at one bank."""

    bank: str
    attempts: QuerySet[PaymentAttempt]

    def find(self, key: Key, identifiers: Iterable[str]) -> dict[str, Held]:
        """Where several sessions have one identifier, the one with the money is found."""
        names, found = set(identifiers), dict[str, Held]()
        for column in key.columns:
            wanted = {name for name in names if not ((held := found.get(_plain(name))) and held.has_money)}
            for batch in _batches(_spellings(column, wanted)):
                # The bank is tested here, since SQLite's planner is safest with one condition.
                rows = self._visible(BankSession.current()).filter((f"{column}__in", batch))
                for bank, value, *values in rows.values_list("bank", column, *_COLUMNS):
                    name, held = _plain(str(value)), Held(*values)
                    if bank == self.bank and (held.has_money or name not in found):
                        found[name] = held
        return {name: held for name in names if (held := found.get(_plain(name)))}

    def refund_numbers(self, identifiers: Iterable[str]) -> set[str]:
        """Those that name a refund of ours, which a panel may list as a row of its own."""
        refunds = self._visible(Refund.current()).filter(attempt__provider=self.bank)
        names, found = set(identifiers), set[str]()
        for column in ("order_number", "reference"):
            for batch in _batches(_spellings(column, names)):
                values = refunds.filter((f"{column}__in", batch)).values_list(column, flat=True)
                found |= {_plain(str(value)) for value in values}
        return {name for name in names if _plain(name) in found}

    def with_money(self, period: Period, but_for: Iterable[int]) -> Iterator[Held]:
        own = self._visible(BankSession.current()).filter(bank=self.bank)
        taken = own.filter(period.holds("attempt__booked_at"), state=SessionState.TAKEN)
        stray = own.filter(period.holds("created_at"), state=SessionState.STRAY)
        pks = {*taken.values_list("pk", flat=True), *stray.values_list("pk", flat=True)}.difference(but_for)
        for batch in _batches(sorted(pks)):
            yield from map(Held._make, BankSession.current().filter(pk__in=batch).values_list(*_COLUMNS))

    def _visible(self, rows: QuerySet[Any]) -> QuerySet[Any]:
        return rows.filter(Exists(self.attempts.filter(pk=OuterRef("attempt_id")))).order_by()


def _spellings(column: str, identifiers: set[str]) -> list[Any]:
    long_enough = {each for each in identifiers if len(each) >= SHORTEST}
    numbers = {each.lstrip("0") for each in long_enough if each.isdigit()}
    if column == "order_number":
        numbers |= {each[1:] for each in long_enough if _LETTERED.fullmatch(each)}
        return [int(each) for each in numbers if SHORTEST <= len(each) <= 18]
    unpadded = {each for each in numbers if len(each) >= SHORTEST}
    return list(long_enough | unpadded | {each.zfill(_PADDED) for each in numbers})


def _plain(value: str) -> str:
    return value.lstrip("0") if value.isdigit() else value[1:] if _LETTERED.fullmatch(value) else value


def _batches(values: list[Any]) -> Iterator[list[Any]]:
    return (values[start : start + BATCH_SIZE] for start in range(0, len(values), BATCH_SIZE))
