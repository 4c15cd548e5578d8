"""What customers remember, joined with the stand-ins' books. Nothing here reads the shop's tables."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from benchmarks.soak import audit
from benchmarks.soak.audit import WayBack
from obh_django.testing.server import StandIn


@dataclass
class Tab:
    """A visit to a bank's page."""

    provider: str
    token: str
    #: The pay page that led here, and when the shop first gave the customer that address.
    pay_page: str = ""
    since: float = 0
    is_paid: bool = False
    #: Paid after the shop's time was up, or after the customer had started over.
    is_late: bool = False
    way_back: WayBack = WayBack.NOT_TAKEN


@dataclass
class Record:
    order: int
    #: What the order costs now.
    total: int
    habit: str = ""
    tabs: list[Tab] = field(default_factory=list)
    refunds_asked: list[int] = field(default_factory=list)


def read(server: StandIn, records: Iterable[Record]) -> Iterator[audit.Order]:
    """Call it once the banks have returned whatever was not verified."""
    verified = {(call.provider, call.target) for call in server.calls if call.kind == "verify"}
    for record in records:
        # Every tab of a hosted attempt shows the same payment.
        tabs = {(tab.provider, tab.token): tab for tab in record.tabs if tab.is_paid}
        payments = [_payment(server, tab, saw_a_verify=key in verified) for key, tab in tabs.items()]
        yield audit.Order(
            total=record.total, payments=list(filter(None, payments)), refunds_asked=record.refunds_asked
        )


def _payment(server: StandIn, tab: Tab, *, saw_a_verify: bool) -> audit.Payment | None:
    """None if the bank's page had lapsed, and took no money."""
    if tab.provider == "obh":
        hosted = server.ledger.read(tab.token)
        if hosted["status"] != "completed":
            return None
        amount = int(hosted["amount"])
        return audit.Payment(gateway="obh", amount=amount, keeps_unverified=True, is_late=tab.is_late)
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
        is_late=tab.is_late,
        way_back=tab.way_back,
    )
