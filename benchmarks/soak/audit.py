"""Holds the shop's books against what the banks and the customers know. It reads none of them itself."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum, auto

#: These say nothing about a payment, so they do not account for money that shipped nothing.
NOT_ABOUT_MONEY = {"refund_unclear", "refund_failed", "report_refused"}


class WayBack(Enum):
    """What became of the customer's return from the bank."""

    NOT_TAKEN = auto()
    ANSWERED = auto()
    REFUSED = auto()
    #: The connection dropped as a web worker was killed, and the customer did not reload.
    KILLED = auto()


class Cause(Enum):
    """Why a bank returned a payment."""

    CHANGED = "the order had changed"
    REPLACED = "the customer had started over on other terms"
    LATE = "paid late"
    TWICE = "paid twice"
    STAYED_AWAY = "never came back from a bank that cannot be asked"
    KILLED = "the callback died with its process, at a bank that cannot be asked"
    REFUSED = "we refused the callback"
    NOT_FOUND = "we failed to find it by asking"
    NOT_VERIFIED = "we did not verify it in time"
    TURNED_AWAY = "we never tried to verify it, though its order was unpaid, unchanged and in time"


OUR_FAULT = (Cause.REFUSED, Cause.NOT_FOUND, Cause.NOT_VERIFIED, Cause.TURNED_AWAY)


@dataclass(kw_only=True)
class Payment:
    """Money that left a customer's account."""

    # The bank's word on it.
    gateway: str = ""
    amount: int
    is_kept: bool = True
    keeps_unverified: bool = False
    can_be_asked: bool = False
    saw_a_verify: bool = False
    refunds: list[int] = field(default_factory=list)
    # The customer's.
    is_replaced: bool = False
    is_late: bool = False
    missed_the_deadline: bool = False
    way_back: WayBack = WayBack.ANSWERED


@dataclass(kw_only=True)
class Attempt:
    """The shop's word on an attempt, but for `reported`."""

    pk: int = 0
    status: str
    is_stuck: bool = False
    reasons: set[str] = field(default_factory=set)
    #: It had a session, and its gateway is one that OBH takes reports of.
    is_reportable: bool = True
    received: int = 0
    #: Further payments that it holds for staff.
    strays: int = 0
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
    def is_in_review(self) -> bool:
        return bool(self.reasons - NOT_ABOUT_MONEY - {"stray"})

    @property
    def accounts_for(self) -> int:
        """How many payments it has shipped, or put before staff."""
        is_held = bool(self.received) and self.is_in_review
        return (bool(self.shipments) or is_held or self.waits_for_a_refund) + self.strays


@dataclass(kw_only=True)
class Order:
    #: The customer's word: what it costs now, and one amount for each refund key that staff used.
    total: int
    refunds_asked: list[int] = field(default_factory=list)
    payments: list[Payment] = field(default_factory=list)
    attempts: list[Attempt] = field(default_factory=list)

    @property
    def kept(self) -> list[Payment]:
        return [each for each in self.payments if each.is_kept]

    @property
    def refunds_made(self) -> list[int]:
        return [amount for each in self.payments for amount in each.refunds]

    def causes(self) -> list[Cause]:
        """One for each payment that a bank returned. The shop's books have no say in it."""
        return [self.why_unwanted(each) or _why_missed(each) for each in self.payments if not each.is_kept]

    def why_unwanted(self, payment: Payment) -> Cause | None:
        if payment.amount != self.total:
            return Cause.CHANGED
        if payment.is_replaced:
            return Cause.REPLACED
        if payment.is_late or payment.missed_the_deadline:
            return Cause.LATE
        return Cause.TWICE if any(each is not payment for each in self.kept) else None


def _why_missed(payment: Payment) -> Cause:
    if payment.way_back is WayBack.REFUSED:
        return Cause.REFUSED
    if payment.saw_a_verify:
        return Cause.NOT_VERIFIED
    if payment.way_back is WayBack.ANSWERED:
        return Cause.TURNED_AWAY
    if payment.can_be_asked:
        return Cause.NOT_FOUND
    return Cause.KILLED if payment.way_back is WayBack.KILLED else Cause.STAYED_AWAY


def audit(orders: Iterable[Order]) -> dict[str, int]:
    """Count the orders that have each kind of fault."""
    findings: Counter[str] = Counter()
    for order in orders:
        findings.update({name: int(is_found) for name, is_found in faults(order).items()})
    return dict(findings)


def faults(order: Order) -> dict[str, bool]:
    attempts, kept, made = order.attempts, order.kept, order.refunds_made
    shipments = sum(each.shipments for each in attempts)
    refunded = sum(each.refunded for each in attempts)
    pending = sum(each.refunds_pending for each in attempts)
    # Only money that its gateway would keep anyway may reach staff, and only if it cannot pay its order.
    excuses = list(filter(None, (order.why_unwanted(each) for each in kept if each.keeps_unverified)))
    objections = sum("objection" in each.reasons for each in attempts)
    needless_objections = max(0, objections - excuses.count(Cause.CHANGED))
    with_staff = sum(each.is_in_review + each.strays for each in attempts) - needless_objections
    return {
        "lost": len(kept) > sum(each.accounts_for for each in attempts)
        and sum(each.amount for each in kept) > sum(made),
        "charged twice": sum(not each.keeps_unverified for each in kept) > 1,
        "shipped twice": shipments > 1,
        "shipped without its money": bool(shipments) and all(each.amount != order.total for each in kept),
        "shipped after its deadline": bool(shipments and kept) and all(e.missed_the_deadline for e in kept),
        "refunded twice": bool(Counter(made) - Counter(order.refunds_asked)),
        "refunds booked wrongly": not refunded <= sum(made) <= refunded + pending,
        "stuck": any(each.is_stuck for each in attempts),
        **{f"returned because {cause.value}": cause in order.causes() for cause in OUR_FAULT},
        "changed order with staff": bool(needless_objections),
        "other payment with staff needlessly": with_staff > len(excuses),
        "not reported": any(_report_due(each) and not each.reported for each in attempts),
        "reported twice or wrongly": any(each.reported - _report_due(each) for each in attempts),
    }


def _report_due(attempt: Attempt) -> set[str]:
    if not attempt.is_reportable or attempt.status in ("started", "pending") or attempt.waits_for_a_refund:
        return set()
    if attempt.status == "completed" and not attempt.shipments:
        return {"cancelled"} if attempt.refunded else set()
    return {"expired" if attempt.status == "abandoned" else attempt.status}
