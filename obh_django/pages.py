"""The pages that a customer sees."""

from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import render
from django.urls import reverse
from django.utils.cache import add_never_cache_headers

from obh_django.models import Outcome, PaymentAttempt


def check_url(attempt: PaymentAttempt) -> str:
    """A customer who may have been to the bank is never sent there again: the return view only asks OBH."""
    if attempt.reference is None:
        return attempt.get_absolute_url()
    return f"{reverse('obh:return')}?obh_reference={attempt.reference}"


def outcome_page(request: HttpRequest, attempt: PaymentAttempt) -> HttpResponse:
    refresh_url = check_url(attempt) if attempt.outcome == Outcome.WAITING else None
    return page(request, "outcome", attempt=attempt, outcome=attempt.outcome, refresh_url=refresh_url)


def to_bank(request: HttpRequest, attempt: PaymentAttempt) -> HttpResponse:
    """Some banks refuse a visitor without a Referer, so give them the shop's origin and no more."""
    site = request.headers.get("Sec-Fetch-Site")
    # A redirect passes on the Referer that it came with. A browser from elsewhere must leave from a page.
    if site is None or (site == "same-origin" and "Referer" in request.headers):
        response: HttpResponse = HttpResponseRedirect(attempt.checkout_url)
    else:
        response = page(request, "to_bank", attempt=attempt)
    response["Referrer-Policy"] = "origin"
    return response


def page(request: HttpRequest, name: str, *, status: int = 200, **context: object) -> HttpResponse:
    response = render(request, f"obh_django/{name}.html", context, status=status)
    add_never_cache_headers(response)
    return response
