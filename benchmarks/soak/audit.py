"""Compares the stand-ins' ledgers with the shop's books. It reads neither itself."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

LATE_OR_SECOND = {"late", "duplicate", "stray"}
#: These say nothing about a payment, so they do not account for money that shipped nothing.
NOT_ABOUT_MONEY = {"refund_unclear", "report_refused"}


@dataclass(kw_only=True)
class Attempt:
    """The shop's word on an attempt, but for `reported`."""

    pk: int = 0
    status: str
    is_stuck: bool = False
    reasons: set[str] = field(default_factory=set)
    had_session: bool = True
    received: int = 0
    shipments: int = 0
    refunded: int = 0
    refunds_pending: int = 0
    #: The status in each different report that reached OBH.
    reported: set[str] = field(default_factory=set)

    @property
    def waits_for_a_refund(self) -> bool:
        """All of it may have gone back. Until staff say, it is neither shipped nor reported."""
        is_covered = self.refunded < self.received <= self.refunded + self.refunds_pending
        return is_covered and "refund_unclear" in self.reasons and not self.shipments

    @property
    def is_held(self) -> bool:
        return self.waits_for_a_refund or (bool(self.reasons - NOT_ABOUT_MONEY) and not self.shipments)


@dataclass(kw_only=True)
class Order:
    attempts: list[Attempt] = field(default_factory=list)
    #: The banks' word: the amount of each payment that they kept, and of each refund that they made.
    kept: list[int] = field(default_factory=list)
    refunds_made: list[int] = field(default_factory=list)
    #: One amount for each key that staff used.
    refunds_asked: list[int] = field(default_factory=list)


def audit(orders: Iterable[Order], *, hosted: bool = False) -> dict[str, int]:
    """Count the orders that have each kind of fault."""
    findings: Counter[str] = Counter()
    for order in orders:
        faults = _faults(order) | ({} if hosted else _faults_through_banks(order))
        findings.update({name: int(is_found) for name, is_found in faults.items()})
    return dict(findings)


def _faults(order: Order) -> dict[str, bool]:
    shipments = sum(attempt.shipments for attempt in order.attempts)
    held = sum(attempt.is_held for attempt in order.attempts)
    refunded = sum(attempt.refunded for attempt in order.attempts)
    pending = sum(attempt.refunds_pending for attempt in order.attempts)
    return {
        "lost": len(order.kept) > shipments + held and sum(order.kept) > sum(order.refunds_made),
        "shipped twice": shipments > 1,
        "shipped without money": bool(shipments and not order.kept),
        "refunded twice": bool(Counter(order.refunds_made) - Counter(order.refunds_asked)),
        "refunds booked wrongly": not refunded <= sum(order.refunds_made) <= refunded + pending,
        "stuck": any(attempt.is_stuck for attempt in order.attempts),
    }


def _faults_through_banks(order: Order) -> dict[str, bool]:
    return {
        "charged twice": len(order.kept) > 1,
        "late or second payment with staff": any(each.reasons & LATE_OR_SECOND for each in order.attempts),
        "not reported": any(_report_due(each) and not each.reported for each in order.attempts),
        "reported twice or wrongly": any(each.reported - _report_due(each) for each in order.attempts),
    }


def _report_due(attempt: Attempt) -> set[str]:
    if not attempt.had_session or attempt.status in ("started", "pending") or attempt.waits_for_a_refund:
        return set()
    if attempt.status == "completed" and not attempt.shipments:
        return {"cancelled"} if attempt.refunded else set()
    return {"expired" if attempt.status == "abandoned" else attempt.status}
