"""What the rest of the app knows of OBH's answers."""

from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal


@dataclass(frozen=True, kw_only=True)
class Payment:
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
    request_id: str | None
    replayed: bool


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
class Notice:
    """What a webhook claims. It is a reason to ask, never a result."""

    reference: str
    external_order_id: str | None
    completed: bool
