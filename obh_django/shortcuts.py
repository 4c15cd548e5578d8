from typing import Any

from django.http import HttpRequest, HttpResponse
from django.urls import reverse

from obh_django import interruptions, pages, services, validation
from obh_django.exceptions import (
    CheckoutInProgress,
    OrderAlreadyPaid,
    OutcomeUnknown,
    PaymentConflict,
    ServiceRefused,
)
from obh_django.interruptions import Interruption
from obh_django.models import PaymentAttempt, Situation
from obh_django.services import visits
from obh_django.validation import Order


def checkout(request: HttpRequest, order: Order, **details: Any) -> HttpResponse:
    """Send the customer to pay for `order`. `details` are those of `services.prepare_payment`."""
    if interruptions.asks_to_start_over(request):
        details["replace"] = True
    try:
        attempt = services.prepare_payment(order, **details)
    except CheckoutInProgress as error:
        return _interrupt(request, error.attempt, details["amount"], is_unchecked=False)
    except (OrderAlreadyPaid, PaymentConflict, OutcomeUnknown, ServiceRefused) as error:
        visit = visits.instead_of_checkout(error)
        if visit.situation == Situation.TRY_AGAIN:
            return _interrupt(request, visit.attempt, details["amount"], is_unchecked=True)
        # Receivers may yet object. Then a view must choose the page, after this request's transaction.
        return _redirect(request, pages.destination(visit) or pages.check_url(visit))
    return _redirect(request, attempt.get_absolute_url())


def _interrupt(
    request: HttpRequest, attempt: PaymentAttempt | None, amount: object, *, is_unchecked: bool
) -> HttpResponse:
    interruption = Interruption.of(request, attempt, validation.amount(amount), is_unchecked=is_unchecked)
    if not _is_htmx(request):
        return interruption.show(request)
    response = _redirect(request, reverse("obh:interrupted"))
    interruption.keep_in_cookie(request, response)
    return response


def _redirect(request: HttpRequest, url: str) -> HttpResponse:
    """htmx would follow a redirect to the bank in the background, where the browser forbids it."""
    return HttpResponse(headers={"HX-Redirect": url}) if _is_htmx(request) else pages.ShopRedirect(url)


def _is_htmx(request: HttpRequest) -> bool:
    return request.headers.get("HX-Request") == "true"
