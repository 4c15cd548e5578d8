"""The pages that a customer sees."""

import copy
from contextlib import AbstractContextManager
from datetime import timedelta
from urllib.parse import urlsplit

from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import render
from django.urls import get_script_prefix, reverse
from django.utils import translation
from django.utils.cache import add_never_cache_headers

from obh_django.models import BankSession, Outcome, PaymentAttempt, SessionState, Situation, situations
from obh_django.models.session import GOING_BACK
from obh_django.providers.registry import BANKS
from obh_django.services.results import BankPage
from obh_django.services.visits import Visit

#: The `outcome` that the template is given. Only a page that is waiting reloads itself.
_OUTCOMES = {
    Situation.CONNECTING: Outcome.WAITING,
    Situation.UNAVAILABLE: Outcome.WAITING,
    Situation.UNFINISHED: Outcome.WAITING,
    Situation.CONFIRMING: Outcome.WAITING,
    Situation.PAID: Outcome.PAID,
    Situation.PREPARING: Outcome.PAID,
    Situation.PARTLY_REFUNDED: Outcome.PAID,
    Situation.EXPIRED: Outcome.UNPAID,
    Situation.NOT_PAID: Outcome.UNPAID,
    Situation.GOING_BACK: Outcome.UNPAID,
    Situation.CLOSED: Outcome.UNPAID,
    Situation.REFUNDED: Outcome.UNPAID,
    Situation.HELD: Outcome.REVIEW,
    Situation.REVIEW: Outcome.REVIEW,
}
_BEFORE_THE_BANK = (Situation.CONNECTING, Situation.UNAVAILABLE)
#: The shop knows of the money. Until it does, its `success_url` may ask for it again.
_FULFILLED = (Situation.PAID, Situation.PARTLY_REFUNDED)


class ShopRedirect(HttpResponseRedirect):
    """To a `success_url` or a `failure_url`. Checkout has checked its scheme, which may be an app's."""

    def __init__(self, url: str) -> None:
        self.allowed_schemes = [urlsplit(url).scheme]
        super().__init__(url)


def destination(visit: Visit) -> str:
    """The shop's own page for a customer who is back from the bank, unless ours has more to tell them."""
    attempt = visit.attempt
    if visit.situation in _FULFILLED:
        return attempt.success_url
    if visit.situation in (Situation.NOT_PAID, Situation.REFUNDED) and attempt.failure_url:
        return "" if situations.reason_not_to_pay(attempt) else attempt.failure_url
    return ""


def check_url(visit: Visit) -> str:
    """A customer who may have been to the bank is never sent there again: the return view only asks."""
    if visit.attempt.reference is None or visit.situation in _BEFORE_THE_BANK:
        return visit.attempt.get_absolute_url()
    return _return_url(visit.attempt, visit.session)


def _return_url(attempt: PaymentAttempt, session: BankSession | None) -> str:
    tab = f"&session={session.public_id}" if session else ""
    return f"{reverse('obh:return')}?obh_reference={attempt.reference}{tab}"


def show(request: HttpRequest, visit: Visit) -> HttpResponse:
    with _in_language_of(visit.attempt):
        return (
            _to_bank(request, visit.attempt, visit.bank_page) if visit.bank_page else _outcome(request, visit)
        )


def _outcome(request: HttpRequest, visit: Visit) -> HttpResponse:
    attempt, situation, outcome = visit.attempt, visit.situation, _OUTCOMES[visit.situation]
    other = situations.reason_not_to_pay(attempt) if outcome in (Outcome.UNPAID, Outcome.REVIEW) else None
    untaken = _untaken_session(visit)
    if other == attempt and outcome == Outcome.REVIEW and not untaken:
        other = None
    is_uncharged = situation in (*_BEFORE_THE_BANK, Situation.HELD)
    return page(
        request,
        "outcome",
        attempt=attempt,
        outcome=outcome,
        situation=situation,
        refresh_url=check_url(visit) if outcome == Outcome.WAITING else None,
        check_url=check_url(visit),
        shop_url=_way_back(visit, other),
        other_payment=other,
        may_have_paid=is_uncharged and situations.has_been_to_a_bank(attempt),
        untaken=untaken,
        minutes=_minutes_until_returned(untaken),
    )


def _minutes_until_returned(session: BankSession | None) -> int | None:
    bank = BANKS.get(session.bank) if session else None
    return bank.verify_within // timedelta(minutes=1) if bank and bank.verify_within else None


def _untaken_session(visit: Visit) -> BankSession | None:
    """The visit to a bank that the page tells of, where the attempt's own receipt would be another tab's."""
    if visit.session:
        return None if visit.session.state == SessionState.TAKEN else visit.session
    if visit.situation == Situation.GOING_BACK:
        return visit.attempt.read_sessions().filter(state__in=GOING_BACK).last()
    return None


def _way_back(visit: Visit, other: PaymentAttempt | None) -> str:
    """`failure_url` invites another payment, so it is only for a customer who may make one."""
    if other:
        return other.success_url if situations.of_attempt(other) in _FULFILLED else ""
    if visit.situation in _FULFILLED:
        return visit.attempt.success_url
    may_pay = visit.situation in _BEFORE_THE_BANK or _OUTCOMES[visit.situation] == Outcome.UNPAID
    return visit.attempt.failure_url if may_pay else ""


def _to_bank(request: HttpRequest, attempt: PaymentAttempt, bank_page: BankPage) -> HttpResponse:
    if bank_page.fields is not None:
        response = page(
            request, "post_to_bank", attempt=attempt, bank_page=bank_page, shop_url=attempt.failure_url
        )
        # Without "no-store", Back shows the browser's own copy, and so opens no new session.
        response["Cache-Control"] = "private, no-cache"
    elif _redirect_would_do(request):
        response = HttpResponseRedirect(bank_page.url)
    else:
        # A shop's own to_bank.html follows checkout_url, which for a bank would lead back to this page.
        attempt = copy.copy(attempt)
        attempt.checkout_url = bank_page.url
        response = page(request, "to_bank", attempt=attempt, shop_url=attempt.failure_url)
    # Banks refuse a visitor without a Referer, so give them the shop's origin and no more.
    response["Referrer-Policy"] = "origin"
    return response


def _redirect_would_do(request: HttpRequest) -> bool:
    """A redirect passes on the Referer that it came with. A browser without the shop's must leave from a page."""
    headers = request.headers
    is_browser = "Sec-Fetch-Site" in headers or "text/html" in headers.get("Accept", "")
    return not is_browser or headers.get("Referer", "").split("/")[2:3] == [request.get_host()]


def bad_callback(request: HttpRequest, session: BankSession | None, *, status: int) -> HttpResponse:
    attempt = session.attempt if session else None
    with _in_language_of(attempt):
        url = _return_url(attempt, session) if attempt else None
        return page(request, "bad_callback", status=status, check_url=url)


def not_found(request: HttpRequest, *, status: int = 404) -> HttpResponse:
    return page(request, "not_found", status=status)


def page(
    request: HttpRequest, name: str, *, status: int = 200, shop_url: str = "", **context: object
) -> HttpResponse:
    context["shop_url"] = shop_url or get_script_prefix()
    response = render(request, f"obh_django/{name}.html", context, status=status)
    if language := translation.get_language():
        response["Content-Language"] = language
    add_never_cache_headers(response)
    return response


def _in_language_of(attempt: PaymentAttempt | None) -> AbstractContextManager[None]:
    return translation.override((attempt.language if attempt else "") or translation.get_language())
