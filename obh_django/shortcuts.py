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
from obh_django.models import Situation
from obh_django.services import visits
from obh_django.validation import Order


def checkout(request: HttpRequest, order: Order, **details: Any) -> HttpResponse:
    """Send the customer to pay for `order`. `details` are those of `services.prepare_payment`."""
    try:
        attempt = services.prepare_payment(order, **details)
    except CheckoutInProgress as error:
        return pages.page(request, "in_progress", status=409, attempt=error.attempt)
    except (OrderAlreadyPaid, PaymentConflict, OutcomeUnknown, ServiceRefused) as error:
        visit = visits.instead_of_checkout(error)
        if visit.situation == Situation.TRY_AGAIN:
            return pages.show(request, visit)
        if visit.situation == Situation.PAID and visit.attempt.success_url:
            return pages.ShopRedirect(visit.attempt.success_url)
        # Receivers may yet object, so a view must choose the page, after this request's transaction.
        return HttpResponseRedirect(pages.check_url(visit))
    return HttpResponseRedirect(attempt.get_absolute_url())
