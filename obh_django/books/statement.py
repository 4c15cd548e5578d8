"""Money in and out, each on the day that it was recorded here. No later event changes a day that has ended."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from typing import Any, Self

from django.db.models import Case, Count, Exists, F, OuterRef, Q, QuerySet, Sum, Value, When
from django.utils.translation import gettext as _

from obh_django import accounts, dates
from obh_django.books.periods import DAY, Period
from obh_django.books.totals import PAID
from obh_django.models import BankSession, PaymentAttempt, Reason, Refund, RefundStatus, SessionState, Status
from obh_django.providers.registry import BANKS
from obh_django.text import as_typed, one_line


@dataclass
class Figures:
    """Rials, and how many movements they came in."""

    received: int = 0
    payments: int = 0
    refunded: int = 0
    refunds: int = 0
    #: Only some banks state a fee, so it is shown beside the net and never taken from it.
    fees: int = 0
    payments_with_fee: int = 0

    @property
    def net(self) -> int:
        return self.received - self.refunded

    @classmethod
    def sum(cls, parts: Iterable[Self]) -> Self:
        return cls(*map(sum, zip(*(vars(part).values() for part in parts), strict=True)))


@dataclass(frozen=True)
class Source:
    """Rows that are each one movement of money, and that have its `moment` and its `rials`."""

    kind: str
    rows: QuerySet[Any]
    #: The lookup that leads from a row to its attempt's columns.
    path: str = ""


class Statement:
    def __init__(self, attempts: QuerySet[PaymentAttempt], period: Period, gateway: str = "") -> None:
        """Raises ValueError for a mistyped gateway."""
        self.attempts, self.period = of_gateway(attempts, gateway), period
        # A customer may have tried several gateways, so a session's need not be its attempt's.
        self.sessions = BankSession.current().filter(Exists(attempts.filter(pk=OuterRef("attempt_id"))))
        if code := as_typed(gateway).lower():
            self.sessions = self.sessions.filter(bank=code)

    def sources(self) -> list[Source]:
        """The one definition of what counts, and when. Every figure and every line comes from it."""
        completed = self.attempts.filter(status=Status.COMPLETED)
        refunds = self._refunds().filter(status=RefundStatus.SUCCEEDED)
        return [
            Source("payment", self._dated(completed, "booked_at", "received_amount")),
            Source("refund", self._dated(refunds, "completed_at", "amount"), "attempt__"),
        ]

    def by_bank(self) -> dict[tuple[Any, ...], Figures]:
        """By environment, account and gateway."""
        return self._add_up("received_environment", "account", "gateway")

    def by_day(self, days: list[date]) -> dict[tuple[Any, ...], Figures]:
        """By environment, and position among `days`, which are the period's."""
        ends = [When(moment__lt=dates.midnight(day + DAY), then=index) for index, day in enumerate(days)]
        return self._add_up("received_environment", day=Case(*ends))

    def count_lines(self) -> int:
        return sum(source.rows.count() for source in self.sources())

    def under_review(self) -> QuerySet[PaymentAttempt]:
        """Counted, though staff may yet return them."""
        in_period = self.period.holds("booked_at")
        waiting = self.attempts.filter(in_period, needs_review=Value(True), status=Status.COMPLETED)
        return waiting.filter(refunded_at=None).exclude(PAID)

    def pending_refunds(self) -> QuerySet[Refund]:
        """Not counted yet, though the gateway may have made them."""
        sent = Period(last=self.period.last).holds("created_at")
        return self._refunds().filter(sent, status=RefundStatus.PENDING)

    def strays(self) -> QuerySet[BankSession]:
        """Never counted, though the gateway took them."""
        return self.sessions.filter(self.period.holds("created_at"), state=SessionState.STRAY)

    def unclear_claims(self) -> QuerySet[BankSession]:
        """Not counted yet, though the gateway may have taken them."""
        in_doubt = self.sessions.filter(state__in=[SessionState.VERIFYING, SessionState.CLOSED]).filter(
            ~Q(state=SessionState.CLOSED) | Q(attempt__review_reasons__has_key=Reason.UNCONFIRMED.value)
        )
        return in_doubt.filter(Period(last=self.period.last).holds("created_at"))

    def unlinked(self) -> QuerySet[PaymentAttempt]:
        """Not counted yet, though hosted OBH says that it took them."""
        waiting = self.attempts.filter(
            Period(last=self.period.last).holds("created_at"), needs_review=Value(True)
        )
        return waiting.filter(review_reasons__has_key=Reason.UNLINKED.value)

    def _refunds(self) -> QuerySet[Refund]:
        return Refund.current().filter(Exists(self.attempts.filter(pk=OuterRef("attempt_id"))))

    def _dated(self, rows: QuerySet[Any], column: str, rials: str) -> QuerySet[Any]:
        dated: QuerySet[Any] = rows.filter(self.period.holds(column)).annotate(
            moment=F(column), rials=F(rials)
        )
        return dated.order_by()

    def _add_up(self, *columns: str, **computed: Case) -> dict[tuple[Any, ...], Figures]:
        found: dict[tuple[Any, ...], Figures] = defaultdict(Figures)
        for source in self.sources():
            groups = source.rows.annotate(**computed).values_list(
                *(source.path + column for column in columns), *computed
            )
            rials, count = Sum("rials", default=0), Count("*")
            sums = (
                {
                    "received": rials,
                    "payments": count,
                    "fees": Sum("fee", default=0),
                    "payments_with_fee": Count("fee"),
                }
                if source.kind == "payment"
                else {"refunded": rials, "refunds": count}
            )
            # The prefix keeps these names apart from the model's own.
            for row in groups.annotate(**{f"sum_{name}": each for name, each in sums.items()}):
                key, part = row[: -len(sums)], Figures(**dict(zip(sums, row[-len(sums) :], strict=True)))
                found[key] = Figures.sum([found[key], part])
        return dict(sorted(found.items()))


def of_account(attempts: QuerySet[PaymentAttempt], name: str) -> QuerySet[PaymentAttempt]:
    """Raises ValueError for a mistyped name, whose books would look empty. No name means every account."""
    if not (name := as_typed(name)):
        return attempts
    own = attempts.filter(account=name)
    if not accounts.NAME.fullmatch(name) or not (accounts.get(name).exists or own.exists()):
        raise ValueError(_("There is no account named “%(name)s”.") % {"name": one_line(name, 64)})
    return own


def of_gateway(attempts: QuerySet[PaymentAttempt], code: str) -> QuerySet[PaymentAttempt]:
    """Likewise for a gateway. Hosted OBH may have gateways that are known only from their attempts."""
    if not (code := one_line(as_typed(code), 64)):
        return attempts
    own = attempts.filter(gateway=code.lower() if code.lower() in BANKS else code)
    if code.lower() not in BANKS and not own.exists():
        raise no_such_bank(code)
    return own


def no_such_bank(code: str) -> ValueError:
    message = _("There is no gateway with the code “%(code)s”. The codes are: %(codes)s.")
    return ValueError(message % {"code": one_line(code, 64), "codes": ", ".join(BANKS)})
