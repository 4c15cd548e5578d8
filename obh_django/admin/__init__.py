from django.contrib import admin

from obh_django.admin.attempts import PaymentAttemptAdmin
from obh_django.models import PaymentAttempt

__all__ = ["PaymentAttemptAdmin"]

admin.site.register(PaymentAttempt, PaymentAttemptAdmin)
