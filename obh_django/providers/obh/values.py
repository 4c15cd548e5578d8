"""What the app and OBH say to each other. Amounts are rials, and text is safe to store and show."""

from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal

from obh_django.providers.values import Answer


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
    #: OBH had this payment already.
    repeated: bool = False


@dataclass(frozen=True, kw_only=True)
class Notice:
    """What a webhook claims. It is a reason to ask, never a result."""

    reference: str
    external_order_id: str | None
    completed: bool
    trace_number: str = ""
    reference_number: str = ""
    masked_card_number: str = ""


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
