"""A kit for testing a shop (docs/testing.md), and for testing a gateway (docs/adding-a-gateway.md)."""

from obh_django.testing.banks.base import Refused, StandInBank
from obh_django.testing.banks.payment import Payment, Return
from obh_django.testing.banks.quirks import Mode
from obh_django.testing.kit import OBH, OBHTestMixin
from obh_django.testing.web import NOT_FOUND, Operation, Request, Response, json_response

__all__ = [
    "NOT_FOUND",
    "OBH",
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
