from django.contrib import admin

from obh_django.admin.attempts import PaymentAttemptAdmin
from obh_django.admin.orders import OrderPaymentsMixin
from obh_django.models import PaymentAttempt

__all__ = ["OrderPaymentsMixin", "PaymentAttemptAdmin"]

admin.site.register(PaymentAttempt, PaymentAttemptAdmin)
