"""Each is sent with `sender=PaymentAttempt`, `attempt` and `superseded`."""

from django.dispatch import Signal

payment_completed = Signal()
payment_failed = Signal()
payment_abandoned = Signal()
payment_needs_review = Signal()
