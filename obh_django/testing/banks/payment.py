"""What a stand-in bank knows about one payment. Times are seconds since 1970, by the stand-in's clock."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

#: `paid` is not yet verified. `verified` is not yet settled, which only Mellat tells apart from `kept`.
State = Literal["opened", "in_bank", "cancelled", "paid", "verified", "kept", "returned"]


@dataclass(frozen=True)
class Return:
    """The request with which the customer's browser comes back to the shop."""

    method: str
    url: str
    fields: dict[str, str]


class Refund(NamedTuple):
    amount: int
    at: float


@dataclass(kw_only=True)
class Payment:
    token: str
    merchant: str
    order_number: str
    amount: int
    callback_url: str
    description: str = ""
    state: State = "opened"
    receipt: str = ""
    card: str = ""
    opened_at: float
    paid_at: float | None = None
    refunded: int = 0
    refunds: list[Refund] = field(default_factory=list)
    #: Set once the customer has left the bank's page.
    callback: Return | None = None
    #: What only this bank keeps, as JSON values.
    details: dict[str, Any] = field(default_factory=dict)

    @property
    def is_open(self) -> bool:
        return self.state in ("opened", "in_bank")

    def dump(self) -> dict[str, Any]:
        return vars(self) | {
            "refunds": [refund._asdict() for refund in self.refunds],
            "callback": self.callback and vars(self.callback),
            "details": dict(self.details),
        }

    @classmethod
    def load(cls, dumped: dict[str, Any]) -> Self:
        payment = cls(**dumped)
        payment.refunds = [Refund(**refund) for refund in dumped["refunds"]]
        payment.callback = dumped["callback"] and Return(**dumped["callback"])
        return payment
