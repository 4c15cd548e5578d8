from typing import Any

from asgiref.sync import sync_to_async
from django.http import HttpRequest, HttpResponse

from obh_django import services, validation
from obh_django.exceptions import (
    CheckoutInProgress,
    OrderAlreadyPaid,
    OutcomeUnknown,
    PaymentConflict,
    ServiceRefused,
)
from obh_django.validation import Order
from obh_django.web import browsers, interruptions, redirects, situations
from obh_django.web.situations import Situation


def checkout(request: HttpRequest, order: Order, **details: Any) -> HttpResponse:
    """Send the customer to pay for `order`. `details` are those of `services.prepare_payment`."""
    if interruptions.asks_to_start_over(request):
        details["replace"] = True
    try:
        attempt = services.prepare_payment(order, **details)
    except CheckoutInProgress as error:
        return interruptions.in_progress(request, error.attempt, validation.amount(details["amount"]))
    except (OrderAlreadyPaid, PaymentConflict, OutcomeUnknown, ServiceRefused) as error:
        # Its attempt pays the order, holds it, is being paid or could not be checked.
        assert error.attempt is not None
        attempt = error.attempt
        attempt.reload()
        situation = situations.of_attempt(attempt)
        if attempt.is_open and situation not in (Situation.CONFIRMING, Situation.REVIEW):
            return interruptions.try_again(request, attempt)
        # Receivers may yet object. Then a view must choose the page, after this request's transaction.
        redirects.remember_origin(request, attempt)
        url = redirects.redirect_url(request, attempt, situation) or redirects.check_url(attempt)
        return browsers.redirect(request, url)
    redirects.remember_origin(request, attempt)
    return browsers.redirect(request, attempt.get_absolute_url())


async def acheckout(request: HttpRequest, order: Order, **details: Any) -> HttpResponse:
    """`checkout`, for an async view."""
    return await sync_to_async(checkout)(request, order, **details)
