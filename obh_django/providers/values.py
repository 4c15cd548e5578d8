"""What the app and its providers say to each other. Amounts are rials, and text is safe to store and show."""

from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from enum import Enum, auto


@dataclass(frozen=True, kw_only=True)
class Gateway:
    code: str
    name: str
    display_name: str
    description: str
    kind: str
    requires_customer_mobile: bool
    min_amount: int | None
    is_default: bool
    environment: str


@dataclass(frozen=True, kw_only=True)
class Answer:
    """What any answer may carry, for the history and for staff."""

    code: str = ""
    message: str = ""
    request_id: str = ""
    #: The provider says that it had already done this.
    replayed: bool = False


@dataclass(frozen=True, kw_only=True)
class Declined(Answer):
    """A firm no to this request. Nothing was done, and the same request would get the same answer."""

    details: list[dict[str, str]] | None = None


# Hosted payments


@dataclass(frozen=True, kw_only=True)
class Conflict(Answer):
    """The provider's records and ours disagree. `reason` is the value of a `Reason`."""

    reason: str


@dataclass(frozen=True, kw_only=True)
class Payment(Answer):
    reference: str
    external_order_id: str | None
    amount: Decimal
    currency: str
    environment: str
    status: str
    gateway: str
    description: str
    checkout_url: str | None = field(repr=False)
    created_at: datetime | None
    completed_at: datetime | None
    trace_number: str
    reference_number: str
    masked_card_number: str


@dataclass(frozen=True, kw_only=True)
class Notice:
    """What a webhook claims. It is a reason to ask, never a result."""

    reference: str
    external_order_id: str | None
    completed: bool
    trace_number: str = ""
    reference_number: str = ""
    masked_card_number: str = ""


# Payments through a bank


@dataclass(frozen=True, kw_only=True)
class Purchase:
    """One session at a bank, as far as it is known. The last three are empty until the bank gives them."""

    order_number: int
    order_id: str
    amount: int
    description: str
    mobile: str = field(repr=False)
    callback_url: str = field(repr=False)
    token: str = field(default="", repr=False)
    reference_number: str = ""
    #: The bank's own word for how it was paid, where later calls need it.
    method: str = ""


@dataclass(frozen=True, kw_only=True)
class BankPage:
    """Where the customer pays. With `fields` the browser must POST them."""

    url: str = field(repr=False)
    fields: dict[str, str] | None = field(default=None, repr=False)


@dataclass(frozen=True, kw_only=True)
class Opened(Answer):
    #: At most 191 characters.
    token: str = field(repr=False)
    page: BankPage


@dataclass(frozen=True, kw_only=True)
class Callback:
    """What the customer's browser says. It proves nothing. Each text is at most 64 characters."""

    paid: bool
    cancelled: bool = False
    code: str = ""
    reference_number: str = ""
    method: str = ""
    masked_card_number: str = ""


class Standing(Enum):
    """The result of an inquiry."""

    UNPAID = auto()
    PAID = auto()
    #: It ended without money, or the money has gone back.
    ENDED = auto()


@dataclass(frozen=True, kw_only=True)
class Taken(Answer):
    """The bank keeps this money for the shop. `amount` and `order_number` are None where it gives none."""

    #: Whatever the verify named the payment by. It pays once.
    receipt: str = field(repr=False)
    amount: int | None = None
    order_number: str | None = None
    reference_number: str = ""
    trace_number: str = ""
    masked_card_number: str = ""
    #: The bank had verified it before, and nothing in its answer ties it to this session.
    may_be_anothers: bool = False


@dataclass(frozen=True, kw_only=True)
class GoneBack(Answer):
    """The money has gone back to the customer, and no verify can take it."""


# Refunds


@dataclass(frozen=True, kw_only=True)
class RefundOrder:
    purchase: Purchase
    #: Ours, new for each refund.
    order_number: int
    amount: int
    #: Whether it returns the whole payment, of which nothing was returned before.
    is_whole: bool
    #: These never change, so a look-up can tell how the refund was sent.
    paid_at: datetime
    created_at: datetime
    #: The bank's, once it has given one.
    reference: str = ""


@dataclass(frozen=True, kw_only=True)
class Refunded(Answer):
    reference: str = ""
    #: False if the bank has only registered it, and a look-up will tell.
    is_final: bool = True


# Reports to OBH


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    """An attempt that has ended. Text that is unknown is empty."""

    reference: str
    order_id: str
    number: int
    gateway: str
    order_number: int
    amount: int
    description: str
    status: str
    environment: str
    reference_number: str
    trace_number: str
    masked_card_number: str
    code: str
    #: "BNPL", "CREDIT" or empty.
    installment: str
    created_at: datetime
    called_back_at: datetime | None
    ended_at: datetime
