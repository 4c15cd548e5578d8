"""Stand-ins for the banks. They share no code with the app's clients, so that they cannot share a mistake."""

from obh_django.testing.banks.base import Bank
from obh_django.testing.banks.digipay import Digipay
from obh_django.testing.banks.mellat import Mellat
from obh_django.testing.banks.sadad import Sadad
from obh_django.testing.banks.zarinpal import Zarinpal

__all__ = ["BANKS", "Bank"]

BANKS: tuple[type[Bank], ...] = (Zarinpal, Sadad, Mellat, Digipay)
