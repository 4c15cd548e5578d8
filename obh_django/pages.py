"""The pages that a customer sees."""

import copy
from typing import Any

from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import render
from django.urls import reverse
from django.utils import translation
from django.utils.cache import add_never_cache_headers

from obh_django import conf
from obh_django.models import Outcome, Situation
from obh_django.providers.values import BankPage
from obh_django.services.visits import Visit

#: The `outcome` that the template is given.
_OUTCOMES = {
    Situation.PAID: Outcome.PAID,
    Situation.PREPARING: Outcome.PAID,
    Situation.NOT_PAID: Outcome.UNPAID,
    Situation.GOING_BACK: Outcome.UNPAID,
    Situation.REFUNDED: Outcome.UNPAID,
    Situation.HELD: Outcome.REVIEW,
    Situation.REVIEW: Outcome.REVIEW,
}


class ShopRedirect(HttpResponseRedirect):
    """To a `success_url` or a `failure_url`, which may lead into the shop's app."""

    def __init__(self, url: str) -> None:
        self.allowed_schemes = ["http", "https", *conf.app_schemes()]
        super().__init__(url)


def check_url(visit: Visit) -> str:
    """A customer who may have been to the bank is never sent there again: the return view only asks."""
    attempt = visit.attempt
    if attempt.reference is None or visit.situation in (Situation.CONNECTING, Situation.UNAVAILABLE):
        return attempt.get_absolute_url()
    session = f"&session={visit.session.public_id}" if visit.session else ""
    return f"{reverse('obh:return')}?obh_reference={attempt.reference}{session}"


def after_the_bank(request: HttpRequest, visit: Visit) -> HttpResponse:
    attempt = visit.attempt
    destinations = {
        Situation.PAID: attempt.success_url,
        Situation.NOT_PAID: attempt.failure_url,
        Situation.REFUNDED: attempt.failure_url,
    }
    if destination := destinations.get(visit.situation):
        return ShopRedirect(destination)
    # A bank's POST comes without cookies, and a page drawn for it could start a new session at the shop.
    return HttpResponseRedirect(check_url(visit)) if request.method == "POST" else show(request, visit)


def show(request: HttpRequest, visit: Visit) -> HttpResponse:
    with translation.override(visit.attempt.language or translation.get_language()):
        if visit.bank_page:
            return _to_bank(request, visit, visit.bank_page)
        outcome = _OUTCOMES.get(visit.situation, Outcome.WAITING)
        refresh_url = check_url(visit) if outcome == Outcome.WAITING else None
        context: dict[str, Any] = {
            "outcome": outcome,
            "situation": visit.situation,
            "refresh_url": refresh_url,
        }
        return page(request, "outcome", attempt=visit.attempt, **context)


def _to_bank(request: HttpRequest, visit: Visit, bank_page: BankPage) -> HttpResponse:
    """Some banks refuse a visitor without a Referer, so give them the shop's origin and no more."""
    site = request.headers.get("Sec-Fetch-Site")
    # A redirect passes on the Referer that it came with. A browser from elsewhere must leave from a page.
    if bank_page.fields is not None:
        response = page(request, "post_to_bank", attempt=visit.attempt, bank_page=bank_page)
    elif site is None or (site == "same-origin" and "Referer" in request.headers):
        response = HttpResponseRedirect(bank_page.url)
    else:
        # A shop's own to_bank.html follows checkout_url, which for a bank would lead back to this page.
        attempt = copy.copy(visit.attempt)
        attempt.checkout_url = bank_page.url
        response = page(request, "to_bank", attempt=attempt)
    response["Referrer-Policy"] = "origin"
    return response


def not_found(request: HttpRequest, *, status: int = 404) -> HttpResponse:
    return page(request, "not_found", status=status)


def page(request: HttpRequest, name: str, *, status: int = 200, **context: object) -> HttpResponse:
    response = render(request, f"obh_django/{name}.html", context, status=status)
    add_never_cache_headers(response)
    return response
