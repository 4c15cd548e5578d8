"""The public functions. The modules beneath are private."""

from obh_django.client.values import Gateway
from obh_django.services.checkout import list_gateways, prepare_payment, start_payment
from obh_django.services.reconciliation import accept_payment, close_attempt, link_payment, mark_refunded
from obh_django.services.recovery import Tally, retry_pending
from obh_django.services.sync import sync_payment

__all__ = [
    "Gateway",
    "Tally",
    "accept_payment",
    "close_attempt",
    "link_payment",
    "list_gateways",
    "mark_refunded",
    "prepare_payment",
    "retry_pending",
    "start_payment",
    "sync_payment",
]
