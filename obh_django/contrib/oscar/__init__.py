"""Payments for django-oscar. Importing this connects the receivers that place orders."""

from obh_django.contrib.oscar import receivers  # noqa: F401
from obh_django.contrib.oscar.views import PaymentDetailsView

__all__ = ["PaymentDetailsView"]
