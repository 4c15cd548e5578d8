"""Tests that hold a provider and its stand-in to the promises. See docs/adding-a-gateway.md."""

from obh_django.testing.contract.callbacks import CallbackTests
from obh_django.testing.contract.credentials import CredentialTests
from obh_django.testing.contract.details import DetailTests
from obh_django.testing.contract.numbers import NumberTests
from obh_django.testing.contract.payments import PaymentTests
from obh_django.testing.contract.refunds import RefundTests
from obh_django.testing.contract.trouble import TroubleTests


class BankContract(
    PaymentTests, TroubleTests, CallbackTests, CredentialTests, DetailTests, RefundTests, NumberTests
):
    """Put it before Django's `TestCase`, and set `bank` to a provider's code.

    What each test expects follows from the stand-in's quirks and books, and never from the provider.
    """
