from django.dispatch import Signal

from obh_django.dispatch import PaymentSignal

#: These are sent with `sender=PaymentAttempt`, `attempt` and `superseded`; `payment_refunded` also with `refund`.
payment_completed = PaymentSignal()
payment_failed = PaymentSignal()
payment_abandoned = PaymentSignal()
payment_needs_review = PaymentSignal()
payment_refunded = PaymentSignal()

#: A question, with the same arguments, before a payment is verified. A receiver may raise `RefusePayment`.
before_capture = PaymentSignal()

#: For metrics, once a try, with `account`, `provider`, `call`, `seconds` and `outcome`.
provider_called = Signal()
