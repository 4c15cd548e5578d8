"""What a stand-in bank knows about one payment. Times are seconds since 1970, by the stand-in's clock."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

#: `paid` is not yet verified. `verified` is not yet settled, at a gateway that has that step.
State = Literal["opened", "in_bank", "cancelled", "paid", "verified", "kept", "returned"]


@dataclass(frozen=True)
class Return:
    """The request with which the customer's browser comes back to the shop."""

    method: str
    url: str
    fields: dict[str, Any]
    #: Whether a POST has the fields as a JSON object, and not as a form.
    as_json: bool = False


class Refund(NamedTuple):
    amount: int
    at: float
    #: The gateway's own number for it, and the shop's, where the gateway has them.
    number: str = ""
    order_number: str = ""
    status: Literal["made", "pending", "failed"] = "made"


@dataclass(kw_only=True)
class Payment:
    token: str
    merchant: str
    order_number: str
    amount: int
    callback_url: str
    description: str = ""
    #: Only this person's cards may pay.
    national_id: str = ""
    #: Rials by IBAN, written with its `IR`.
    shares: dict[str, int] = field(default_factory=dict)
    #: Each has `name`, `quantity` and `unit_amount`.
    items: list[dict[str, Any]] = field(default_factory=list)
    #: Set only if the gateway states it in an answer that the shop reads.
    fee: int | None = None
    #: Whether the money stays with the shop even if it is never verified.
    keeps_unverified: bool = False
    state: State = "opened"
    #: Which of the stand-in's `choices` the customer made.
    choice: str = ""
    #: Whether the payment failed because the card was another person's.
    wrong_owner: bool = False
    receipt: str = ""
    #: The number that the customer is shown, where that is not the receipt.
    reference_number: str = ""
    card: str = ""
    opened_at: float
    paid_at: float | None = None
    refunded: int = 0
    #: Those that were made.
    refunds: list[Refund] = field(default_factory=list)
    #: Set once the customer has left the bank's page.
    callback: Return | None = None
    #: What only this bank keeps, as JSON values.
    details: dict[str, Any] = field(default_factory=dict)

    @property
    def is_open(self) -> bool:
        return self.state in ("opened", "in_bank")

    @property
    def is_kept(self) -> bool:
        return self.state == "kept" or (self.state == "paid" and self.keeps_unverified)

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
