"""The providers, and which of them an account uses. All of this is private."""

from obh_django.providers.base import Bank

#: In the order in which they are tried, unless OBH_GATEWAYS gives another.
BANKS: dict[str, type[Bank]] = {bank.code: bank for bank in ()}
