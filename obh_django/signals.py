"""Each is sent with `sender=PaymentAttempt`, `attempt` and `superseded`; `payment_refunded` also with `refund`."""

from obh_django.dispatch import PaymentSignal

payment_completed = PaymentSignal()
payment_failed = PaymentSignal()
payment_abandoned = PaymentSignal()
payment_needs_review = PaymentSignal()
payment_refunded = PaymentSignal()
