"""The providers, and which of them an account uses. All of this is private."""

from obh_django.providers.base import Bank
from obh_django.providers.digipay import Digipay
from obh_django.providers.mellat import Mellat
from obh_django.providers.sadad import Sadad
from obh_django.providers.zarinpal import Zarinpal

#: In the order in which they are tried, unless OBH_GATEWAYS gives another.
BANKS: dict[str, type[Bank]] = {bank.code: bank for bank in (Zarinpal, Sadad, Mellat, Digipay)}
