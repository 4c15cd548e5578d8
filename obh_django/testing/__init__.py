"""A kit for testing a shop (docs/testing.md), and for testing a gateway (docs/adding-a-gateway.md)."""

from typing import TYPE_CHECKING

from obh_django.testing.banks.base import Refused, StandInBank
from obh_django.testing.banks.payment import Payment, Return
from obh_django.testing.banks.quirks import Mode
from obh_django.testing.kit import OBH, OBHTestMixin
from obh_django.testing.web import NOT_FOUND, Operation, Request, Response, json_response

if TYPE_CHECKING:
    from obh_django.testing.contract import BankContract

__all__ = [
    "NOT_FOUND",
    "OBH",
    "BankContract",
    "Mode",
    "OBHTestMixin",
    "Operation",
    "Payment",
    "Refused",
    "Request",
    "Response",
    "Return",
    "StandInBank",
    "json_response",
]


def __getattr__(name: str) -> object:
    # The contract needs the models, and pytest loads this package before Django is set up.
    if name == "BankContract":
        from obh_django.testing.contract import BankContract

        return BankContract
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
