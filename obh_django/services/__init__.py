"""The public functions. The modules beneath are private. A payment reads in `checkout`, `bank` and `outbox`."""

from obh_django.providers.values import Gateway
from obh_django.services.checkout import aprepare_payment, prepare_payment, start_payment, sync_payment
from obh_django.services.gateways import list_gateways
from obh_django.services.monitoring import Health, health
from obh_django.services.notices import confirm_delivery
from obh_django.services.refunds import mark_refunded, refund_payment, settle_refund
from obh_django.services.staff import accept_payment, close_attempt, erase_personal_data, link_payment
from obh_django.services.worker import Tally, retry_pending

__all__ = [
    "Gateway",
    "Health",
    "Tally",
    "accept_payment",
    "aprepare_payment",
    "close_attempt",
    "confirm_delivery",
    "erase_personal_data",
    "health",
    "link_payment",
    "list_gateways",
    "mark_refunded",
    "prepare_payment",
    "refund_payment",
    "retry_pending",
    "settle_refund",
    "start_payment",
    "sync_payment",
]
