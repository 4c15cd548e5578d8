"""What customers remember, joined with the stand-ins' books. Nothing here reads the shop's tables."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from math import inf

from benchmarks.soak import audit
from benchmarks.soak.audit import WayBack
from obh_django.testing.server import StandIn


@dataclass
class Tab:
    """A gateway's page, open in a customer's browser."""

    provider: str
    token: str
    #: When the shop's usual time for the payment is up.
    due_by: float = inf
    #: The account and the gateway that its checkout asked for.
    choice: tuple[str, str] = ("", "")
    #: The customer has since checked out on terms that need another attempt. Another bank alone does not.
    is_replaced: bool = False
    paid_at: float | None = None
    way_back: WayBack = WayBack.NOT_TAKEN


@dataclass
class Record:
    order: int
    #: What the order costs now.
    total: int
    habit: str = ""
    #: The `expires_at` of its checkouts.
    deadline: float | None = None
    #: For how many seconds its receiver hangs.
    hangs_for: float = 0
    tabs: list[Tab] = field(default_factory=list)
    refunds_asked: list[int] = field(default_factory=list)


def read(server: StandIn, records: Iterable[Record]) -> Iterator[audit.Order]:
    """Call it once the banks have returned whatever was not verified."""
    verified = {(call.provider, call.target) for call in server.calls if call.kind == "verify"}
    for record in records:
        # Every tab of a hosted attempt shows the same payment.
        tabs = {(tab.provider, tab.token): tab for tab in record.tabs if tab.paid_at}
        payments = [_payment(server, record, tab, saw_a_verify=key in verified) for key, tab in tabs.items()]
        yield audit.Order(
            total=record.total, payments=list(filter(None, payments)), refunds_asked=record.refunds_asked
        )


def _payment(server: StandIn, record: Record, tab: Tab, *, saw_a_verify: bool) -> audit.Payment | None:
    """None if the bank's page had lapsed, and took no money."""
    paid_at = tab.paid_at or 0
    is_late, missed_the_deadline = paid_at > tab.due_by, paid_at > (record.deadline or inf)
    if tab.provider == "obh":
        hosted = server.ledger.read(tab.token)
        if hosted["status"] != "completed":
            return None
        return audit.Payment(
            gateway="obh",
            amount=int(hosted["amount"]),
            keeps_unverified=True,
            is_replaced=tab.is_replaced,
            is_late=is_late,
            missed_the_deadline=missed_the_deadline,
        )
    bank = server.banks[tab.provider]
    payment = bank.by_token(tab.token)
    if payment is None or payment.paid_at is None:
        return None
    return audit.Payment(
        gateway=bank.code + ", not lazy" * payment.keeps_unverified,
        amount=payment.amount,
        is_kept=payment.is_kept,
        keeps_unverified=payment.keeps_unverified,
        can_be_asked=bank.can_be_asked,
        saw_a_verify=saw_a_verify,
        refunds=[refund.amount for refund in payment.refunds],
        is_replaced=tab.is_replaced,
        is_late=is_late,
        missed_the_deadline=missed_the_deadline,
        way_back=tab.way_back,
    )
