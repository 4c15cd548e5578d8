"""The public functions. The modules beneath are private."""

from obh_django.providers.values import Gateway
from obh_django.services.bank.credit import confirm_delivery
from obh_django.services.checkout import prepare_payment, start_payment
from obh_django.services.gateways import list_gateways
from obh_django.services.privacy import erase_personal_data
from obh_django.services.progress import sync_payment
from obh_django.services.refunds import mark_refunded, refund_payment, settle_refund
from obh_django.services.review import accept_payment, close_attempt, link_payment
from obh_django.services.worker.health import Health, health
from obh_django.services.worker.passes import retry_pending
from obh_django.services.worker.tally import Tally

__all__ = [
    "Gateway",
    "Health",
    "Tally",
    "accept_payment",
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
