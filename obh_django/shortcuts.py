from typing import Any

from django.http import HttpRequest, HttpResponse

from obh_django import browsers, destinations, interruptions, services, validation
from obh_django.exceptions import (
    CheckoutInProgress,
    OrderAlreadyPaid,
    OutcomeUnknown,
    PaymentConflict,
    ServiceRefused,
)
from obh_django.models import Situation
from obh_django.services import visits
from obh_django.validation import Order


def checkout(request: HttpRequest, order: Order, **details: Any) -> HttpResponse:
    """Send the customer to pay for `order`. `details` are those of `services.prepare_payment`."""
    if interruptions.asks_to_start_over(request):
        details["replace"] = True
    try:
        attempt = services.prepare_payment(order, **details)
    except CheckoutInProgress as error:
        return interruptions.in_progress(request, error.attempt, validation.amount(details["amount"]))
    except (OrderAlreadyPaid, PaymentConflict, OutcomeUnknown, ServiceRefused) as error:
        visit = visits.instead_of_checkout(error)
        if visit.situation == Situation.TRY_AGAIN:
            return interruptions.try_again(request, visit.attempt)
        destinations.remember_origin(request, visit.attempt)
        # Receivers may yet object. Then a view must choose the page, after this request's transaction.
        return browsers.redirect(
            request, destinations.redirect_for(request, visit) or destinations.check_url(visit)
        )
    destinations.remember_origin(request, attempt)
    return browsers.redirect(request, attempt.get_absolute_url())
