from typing import Any

from django.http import HttpRequest, HttpResponse, HttpResponseRedirect

from obh_django import pages, services
from obh_django.exceptions import (
    CheckoutInProgress,
    OrderAlreadyPaid,
    OutcomeUnknown,
    PaymentConflict,
    ServiceRefused,
)
from obh_django.models import Outcome, PaymentAttempt
from obh_django.services.delivery import undelivered
from obh_django.validation import Order


def checkout(request: HttpRequest, order: Order, **details: Any) -> HttpResponse:
    """Send the customer to pay for `order`. `details` are those of `services.prepare_payment`."""
    try:
        attempt = services.prepare_payment(order, **details)
    except CheckoutInProgress as error:
        return pages.page(request, "in_progress", status=409, attempt=error.attempt)
    except (OrderAlreadyPaid, PaymentConflict, OutcomeUnknown, ServiceRefused) as error:
        assert error.attempt is not None
        return _instead_of_the_bank(request, error.attempt)
    return HttpResponseRedirect(attempt.get_absolute_url())


def _instead_of_the_bank(request: HttpRequest, attempt: PaymentAttempt) -> HttpResponse:
    # Receivers may yet object. Then a view must choose the page, after this request's transaction.
    is_announced = not undelivered().filter(attempt=attempt).exists()
    attempt.reload()
    if attempt.is_open:  # Its pay page would lead to the bank, with the old details.
        return pages.outcome_page(request, attempt)
    if attempt.outcome == Outcome.PAID and attempt.success_url:
        return HttpResponseRedirect(attempt.success_url if is_announced else pages.check_url(attempt))
    return HttpResponseRedirect(attempt.get_absolute_url())
