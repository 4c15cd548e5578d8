"""What a gateway's provider is written with. See docs/adding-a-gateway.md.

These names are public, as are the modules `helpers` and `soap`. The other modules are private.
"""

from obh_django.providers.bank import Bank
from obh_django.providers.config import Setting
from obh_django.providers.errors import Busy, NoAnswer, ShopRefused, Unclear
from obh_django.providers.http import Response
from obh_django.providers.values import (
    Callback,
    Declined,
    Expired,
    Inquiry,
    Item,
    Login,
    Offer,
    Opened,
    Paid,
    Purchase,
    Refunded,
    RefundRequest,
    Returned,
)

__all__ = [
    "Bank",
    "Busy",
    "Callback",
    "Declined",
    "Expired",
    "Inquiry",
    "Item",
    "Login",
    "NoAnswer",
    "Offer",
    "Opened",
    "Paid",
    "Purchase",
    "RefundRequest",
    "Refunded",
    "Response",
    "Returned",
    "Setting",
    "ShopRefused",
    "Unclear",
]
