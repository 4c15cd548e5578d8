"""OBH's two services: hosted payments, and reports of payments that went straight through a bank."""

from obh_django.providers.obh.finance import Finance
from obh_django.providers.obh.hosted import Hosted

__all__ = ["Finance", "Hosted"]
