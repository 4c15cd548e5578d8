"""What holds across an order's attempts."""

from collections.abc import Iterable

from django.db.models import QuerySet

from obh_django.exceptions import CheckoutError, OrderAlreadyPaid, PaymentConflict
from obh_django.models import Outcome, PaymentAttempt, Situation


def siblings(attempt: PaymentAttempt) -> QuerySet[PaymentAttempt]:
    """Every attempt of its order, itself included."""
    return PaymentAttempt.current().filter(order_id=attempt.order_id)


def is_paid(attempt: PaymentAttempt) -> bool:
    return siblings(attempt).filter(pays_order=True).exists()


def blocker(attempts: Iterable[PaymentAttempt]) -> CheckoutError | None:
    """Why the order of these attempts can take no more money: it is paid, or held."""
    for attempt in sorted(attempts, key=lambda each: not each.pays_order):
        if attempt.pays_order:
            error = OrderAlreadyPaid(
                f"{attempt} already pays this order. Do not charge again.", attempt=attempt
            )
            if attempt.outcome != Outcome.PAID:  # A receiver has put it before staff.
                error.user_message = Situation.REVIEW.message
            return error
        if attempt.holds_order:
            return PaymentConflict(f"{attempt} holds this order until staff reconcile it.", attempt=attempt)
    return None
