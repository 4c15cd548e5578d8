"""What we hold of one gateway's payments."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import TYPE_CHECKING, Any, NamedTuple

from django.db.models import Exists, OuterRef, Q, QuerySet
from django.utils.translation import gettext_lazy as _

from obh_django import dates
from obh_django.books.periods import DAY, Period, today
from obh_django.models import BankSession, PaymentAttempt, Refund, RefundStatus, SessionState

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
_NOT_SAID_PAID = (SessionState.OPEN, SessionState.UNPAID)
_BEING_TAKEN = (SessionState.PAID, SessionState.VERIFYING)
_LONGEST_AT_GATEWAY = timedelta(hours=1)
_BEFORE_ANY_PAYMENT = date(2000, 1, 1)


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
    created_at: datetime
    called_back_at: datetime | None
    received_amount: int | None
    keeps_money: bool
    attempt_id: int
    order_id: str
    account: str
    environment: str
    asked_amount: int
    refunded_sum: int
    is_open: bool | None
    attempt_check_at: datetime | None

    @property
    def has_money(self) -> bool:
        return self.state in _WITH_MONEY

    @property
    def is_unpaid(self) -> bool:
        """Whether we know that the gateway keeps none of its money, even if the customer paid."""
        return not self.keeps_money and self.state in (*_NOT_SAID_PAID, SessionState.UNTAKEN)

    @property
    def may_yet_be_taken(self) -> bool:
        """A gateway that keeps unverified money is asked about it even after its attempt has ended."""
        is_watched = self.is_open or (self.keeps_money and self.attempt_check_at)
        return self.state in _BEING_TAKEN or (self.state in _NOT_SAID_PAID and bool(is_watched))

    @property
    def amount(self) -> int:
        return self.asked_amount if self.received_amount is None else self.received_amount

    @property
    def refunded(self) -> int:
        return self.refunded_sum if self.state == SessionState.TAKEN else 0

    @property
    def is_refunded_whole(self) -> bool:
        return 0 < self.amount <= self.refunded

    @property
    def paid_at(self) -> datetime:
        """As near as we know. A verify may come much later, and so may the news of a customer who never came back."""
        heard = self.called_back_at
        return heard if heard and heard - self.created_at < _LONGEST_AT_GATEWAY else self.created_at


_COLUMNS = [
    "pk",
    "state",
    "created_at",
    "called_back_at",
    "received_amount",
    "keeps_money",
    "attempt_id",
    "attempt__order_id",
    "attempt__account",
    "attempt__environment",
    "attempt__amount",
    "attempt__refunded_sum",
    "attempt__is_open",
    "attempt__check_at",
]


@dataclass(frozen=True)
class Scope:
    """Which of our payments a report should list."""

    starts: datetime
    ends: datetime
    #: Empty for every account.
    account: str

    @classmethod
    def of(cls, period: Period, account: str) -> Scope:
        days = period.first or _BEFORE_ANY_PAYMENT, (period.last or today()) + DAY
        # In UTC, as stored moments are, since Python compares moments of two zones several times more slowly.
        starts, ends = (each.astimezone(UTC) if each.tzinfo else each for each in map(dates.midnight, days))
        return cls(starts, ends, account)

    def has_account(self, held: Held) -> bool:
        return self.account in ("", held.account)

    def may_list(self, held: Held) -> bool:
        """A gateway may date a payment that crossed midnight by either day."""
        return held.created_at < self.ends and self.starts <= held.paid_at

    def must_list(self, held: Held) -> bool:
        """Each payment belongs to exactly one day, so that none slips between two months."""
        return self.has_account(held) and self.starts <= held.paid_at < self.ends


class Refunds:
    """Those of ours that a report may list. Each that was made accounts for one line."""

    def __init__(self, refunds: QuerySet[Refund], scope: Scope) -> None:
        # These three count refunds by their attempt and amount.
        self._sent = Counter[tuple[int, Decimal | int]]()
        self._marked = Counter[tuple[int, Decimal | int]]()
        self._listed = Counter[tuple[int, Decimal | int]]()
        self._attempt_by_number: dict[str, int] = {}
        #: The attempts that had a refund which the app did not send.
        self.marked_by_hand: set[int] = set()
        recent_or_not_made = refunds.filter(Q(completed_at__gte=scope.starts) | Q(completed_at=None))
        columns = ("attempt_id", "amount", "status", "order_number", "reference", "created_at")
        for attempt_id, amount, status, number, reference, sent_at in recent_or_not_made.values_list(
            *columns
        ):
            for each in filter(None, (number, reference)):
                self._attempt_by_number[_plain(str(each))] = attempt_id
            # Staff may mark a refund long after they made it, but the app stores one before it sends it.
            if number is None:
                self.marked_by_hand.add(attempt_id)
                self._marked[attempt_id, amount] += 1
            elif status == RefundStatus.SUCCEEDED and sent_at < scope.ends:
                self._sent[attempt_id, amount] += 1

    def attempt_of(self, identifier: str) -> int | None:
        """For a line that has a refund's own number."""
        return self._attempt_by_number.get(_plain(identifier))

    def account_for(self, attempt_id: int, rials: Decimal) -> bool:
        key = attempt_id, rials
        self._listed[key] += 1
        return self._listed[key] <= self._sent[key] + self._marked[key]

    def is_unlisted(self, attempt_id: int, rials: Decimal) -> bool:
        """Whether we hold such a refund as made by the gateway, and no line has shown it so."""
        return self._listed[attempt_id, rials] < self._sent[attempt_id, rials]


@dataclass(frozen=True)
class Sessions:
    """Those of `attempts` at one gateway."""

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

    def payment_of(self, attempt_id: int) -> Held:
        """For an attempt that has a refund."""
        taken = BankSession.current().filter(attempt=attempt_id, state=SessionState.TAKEN)
        return Held(*taken.values_list(*_COLUMNS).get())

    def refunds(self, scope: Scope) -> Refunds:
        return Refunds(self._visible(Refund.current()).filter(attempt__provider=self.bank), scope)

    def with_money(self, scope: Scope, but_for: Iterable[int]) -> Iterator[Held]:
        """Those that a report must list."""
        near = self._visible(BankSession.current()).filter(
            created_at__gte=scope.starts - _LONGEST_AT_GATEWAY, created_at__lt=scope.ends
        )
        paid = near.filter(bank=self.bank, state__in=_WITH_MONEY)
        pks = set(paid.values_list("pk", flat=True)).difference(but_for)
        for batch in _batches(sorted(pks)):
            found = BankSession.current().filter(pk__in=batch).values_list(*_COLUMNS)
            yield from filter(scope.must_list, map(Held._make, found))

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
