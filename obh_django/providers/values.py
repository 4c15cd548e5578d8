"""What the app and a provider say to each other. Amounts are rials.

A provider may pass a bank's fields on as they came. The app turns them into clean text and whole numbers.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import Enum, auto
from types import EllipsisType
from typing import Any, NotRequired, TypedDict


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
    max_amount: int | None = None


class Item(TypedDict):
    name: str
    quantity: int
    unit_amount: int
    id: NotRequired[str]
    category: NotRequired[str]


@dataclass(frozen=True, kw_only=True)
class Purchase:
    """One session at a bank, as far as it is known."""

    #: Ours, of 15 digits, and new for each session.
    order_number: int
    #: The shop's id for the order, of up to 191 visible ASCII characters.
    order_id: str
    amount: int
    description: str
    #: 09 and nine digits, or empty.
    mobile: str = field(default="", repr=False)
    #: Given to `open` alone.
    callback_url: str = field(default="", repr=False)
    #: Ten digits, or empty.
    national_id: str = field(default="", repr=False)
    #: Rials by IBAN (IR and 24 digits), adding up to `amount`. Empty if the payment is not split.
    shares: Mapping[str, int] = field(default_factory=dict, repr=False)
    #: One at least. What they fall short of `amount` is shipping, and what they exceed it by is a discount.
    items: Sequence[Item] = field(default=(), repr=False)
    metadata: Mapping[str, Any] = field(default_factory=dict, repr=False)
    #: From `Opened`.
    token: str = field(default="", repr=False)
    #: From `Callback`. They are empty for a payment that an inquiry has found.
    receipt: str = field(default="", repr=False)
    method: str = ""
    #: From `Paid`, once it is verified.
    reference_number: str = ""
    #: From `Opened` and `Callback`. Where both gave a key, `Opened` wins.
    data: Mapping[str, Any] = field(default_factory=dict, repr=False)


@dataclass(frozen=True, kw_only=True)
class Answer:
    """What any answer may carry, for the history and for staff."""

    code: str = ""
    message: str = ""
    request_id: str = ""


@dataclass(frozen=True, kw_only=True)
class Opened(Answer):
    #: At most 3,000 characters.
    token: str = field(repr=False)
    #: Where the customer pays. With `form`, the browser POSTs those fields.
    url: str = field(repr=False)
    form: Mapping[str, str] | None = field(default=None, repr=False)
    data: Mapping[str, Any] = field(default_factory=dict, repr=False)
    #: None if the gateway keeps this payment even when it is never verified. Left out, the class decides.
    verify_within: timedelta | EllipsisType | None = ...


@dataclass(frozen=True, kw_only=True)
class Callback:
    """What the customer's browser says. It proves nothing."""

    paid: bool
    cancelled: bool = False
    #: The bank's code, and what it means, for staff.
    code: str = ""
    message: str = ""
    #: What a verify names the payment by, if not by its token. At most 191 characters.
    receipt: str = field(default="", repr=False)
    #: What the customer's own slip shows, if that is not the receipt.
    reference_number: str = ""
    card: str = ""
    #: The bank's own word for how it was paid. See `Bank.credit_methods`.
    method: str = ""
    data: Mapping[str, Any] = field(default_factory=dict, repr=False)


@dataclass(frozen=True, kw_only=True)
class Paid(Answer):
    """The bank keeps this money for the shop. Leave out whatever its answer does not state."""

    #: Whatever the verify named the payment by, such as `purchase.token`. It pays once.
    receipt: str = field(repr=False)
    #: The bank had, or may have, verified it before. Staff check that, unless it is tied to this session.
    repeated: bool = False
    amount: int | None = None
    order_number: int | str | None = None
    reference_number: str = ""
    trace_number: str = ""
    card: str = ""
    #: What the shop pays the bank for it.
    fee: int | None = None


@dataclass(frozen=True, kw_only=True)
class Returned(Answer):
    """The bank states that the money has gone back to the customer."""


@dataclass(frozen=True, kw_only=True)
class Expired(Answer):
    """Too late to verify. That proves nothing if an earlier verify went unanswered."""


@dataclass(frozen=True, kw_only=True)
class Declined(Answer):
    """A firm no to this request, by which nothing was done. To a verify: no such payment, so far."""

    details: list[dict[str, str]] | None = None


class Inquiry(Enum):
    #: Not so far. The customer may still pay.
    UNPAID = auto()
    #: Whether or not it is verified.
    PAID = auto()
    #: It has ended for good, and was never paid.
    FAILED = auto()
    #: It was paid, and the money has gone back.
    RETURNED = auto()


@dataclass(frozen=True, kw_only=True)
class RefundRequest:
    purchase: Purchase
    #: Ours, new for each refund.
    order_number: int
    amount: int
    #: What is left of the payment after this refund and all earlier ones, those made elsewhere included.
    left: int
    #: The rials of earlier refunds that were sent to the bank and have not failed, and how many of them are pending.
    sent_before: int = 0
    pending_before: int = 0
    #: These never change, so a look-up can tell how the refund was sent.
    paid_at: datetime
    created_at: datetime
    #: The bank's, once it has given one.
    reference: str = ""

    @property
    def is_whole(self) -> bool:
        """Whether it returns the whole payment, of which nothing was returned before."""
        return self.amount >= self.purchase.amount and not self.left


@dataclass(frozen=True, kw_only=True)
class Refunded(Answer):
    reference: str = ""
    #: False if the bank has only registered it, and a look-up will tell.
    is_final: bool = True


@dataclass(frozen=True, kw_only=True)
class Offer:
    """The gateway will take this amount, and wants these texts shown."""

    title: str
    description: str = ""


@dataclass(frozen=True, kw_only=True)
class Login:
    token: str = field(repr=False)
    #: How long it lasts.
    seconds: float
