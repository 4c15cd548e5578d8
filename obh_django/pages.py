"""The pages that a customer sees."""

import copy
from collections.abc import Mapping
from contextlib import AbstractContextManager
from datetime import timedelta
from typing import Any

from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import render
from django.utils import translation
from django.utils.cache import add_never_cache_headers

from obh_django import browsers, destinations
from obh_django.destinations import BEFORE_THE_BANK, FULFILLED
from obh_django.models import BankSession, Outcome, PaymentAttempt, SessionState, Situation, situations
from obh_django.providers.registry import BANKS
from obh_django.services import visits
from obh_django.services.results import BankPage
from obh_django.services.visits import Visit

#: The `outcome` that the template is given, where it is not "unpaid". Only a page that is waiting reloads itself.
_OUTCOMES = {
    **dict.fromkeys((*BEFORE_THE_BANK, Situation.UNFINISHED, Situation.CONFIRMING), Outcome.WAITING),
    **dict.fromkeys((*FULFILLED, Situation.PREPARING), Outcome.PAID),
    **dict.fromkeys((Situation.HELD, Situation.REVIEW, Situation.PAID_TWICE), Outcome.REVIEW),
}
#: These pages give the bank's numbers for the visit, which the customer may have to quote.
_ABOUT_A_VISIT = (Situation.GOING_BACK, Situation.NOT_ACCEPTED, Situation.UNCONFIRMED)


def show(request: HttpRequest, visit: Visit, *, is_back: bool = False) -> HttpResponse:
    """`is_back` says that the customer is on the way from the bank, perhaps to an app."""
    with in_language_of(visit.attempt):
        if visit.bank_page:
            return _to_bank(request, visit.attempt, visit.bank_page)
        return _outcome(request, visit, app_url=destinations.after_the_bank(visit) if is_back else "")


def _outcome(request: HttpRequest, visit: Visit, app_url: str) -> HttpResponse:
    attempt, situation = visit.attempt, visit.situation
    outcome = _OUTCOMES.get(situation, Outcome.UNPAID)
    other = situations.reason_not_to_pay(attempt) if outcome in (Outcome.UNPAID, Outcome.REVIEW) else None
    untaken = _untaken_session(visit)
    if other == attempt and outcome == Outcome.REVIEW and not untaken:
        other = None
    shop_url = destinations.shop(attempt, _way_back(visit, outcome, other))
    check_url = destinations.check_url(visit)
    if situation in BEFORE_THE_BANK and destinations.MOVED in request.GET:
        check_url += f"?{destinations.MOVED}=1"
    response = page(
        request,
        "outcome",
        attempt=attempt,
        outcome=outcome,
        situation=situation,
        refresh_url=check_url if outcome == Outcome.WAITING else None,
        check_url=check_url,
        shop_url=shop_url,
        app_url=app_url,
        is_app=destinations.is_app(shop_url),
        is_before_the_bank=situation in BEFORE_THE_BANK,
        is_bank_at_fault=situation == Situation.UNAVAILABLE and visits.is_bank_at_fault(attempt),
        other_payment=other,
        untaken=untaken,
        minutes=_minutes_until_returned(untaken),
        **_about_visits(visit, outcome, untaken),
    )
    if app_url:  # For a shop's own outcome.html, which may know nothing of apps.
        response["Refresh"] = f"0; url={app_url}"
    return response


def _about_visits(visit: Visit, outcome: Outcome, untaken: BankSession | None) -> dict[str, Any]:
    attempt = visit.attempt
    is_unvisited = not situations.was_at_a_bank(attempt)
    says_uncharged = visit.situation in (*BEFORE_THE_BANK, Situation.HELD) or (
        visit.situation == Situation.EXPIRED and is_unvisited
    )
    told = [visit.session] if visit.session else situations.visits_of(attempt)
    others = [] if outcome == Outcome.WAITING else situations.other_visits(attempt, untaken)
    return {
        "is_unvisited": is_unvisited,
        "may_have_paid": says_uncharged and situations.has_been_to_a_bank(attempt),
        "is_returned_by_the_bank": situations.return_unverified_money(told),
        "other_visits": others,
        "about_other_visits": situations.about_other_visits(others),
    }


def _minutes_until_returned(session: BankSession | None) -> int | None:
    bank = BANKS.get(session.bank) if session and not session.keeps_money else None
    return bank.verify_within // timedelta(minutes=1) if bank and bank.verify_within else None


def _untaken_session(visit: Visit) -> BankSession | None:
    """The visit to a bank that the page tells of, where the attempt's own receipt would be another tab's."""
    if visit.session:
        return None if visit.session.state == SessionState.TAKEN else visit.session
    return situations.main_visit(visit.attempt) if visit.situation in _ABOUT_A_VISIT else None


def _way_back(visit: Visit, outcome: Outcome, other: PaymentAttempt | None) -> str:
    """`failure_url` invites another payment, so it is only for a customer who may make one."""
    if other:
        return other.success_url if situations.of_attempt(other) in FULFILLED else ""
    if visit.situation in FULFILLED:
        return visit.attempt.success_url
    may_pay = visit.situation in BEFORE_THE_BANK or outcome == Outcome.UNPAID
    return visit.attempt.failure_url if may_pay else ""


def _to_bank(request: HttpRequest, attempt: PaymentAttempt, bank_page: BankPage) -> HttpResponse:
    """Banks refuse a visitor without a Referer, so they get the shop's origin and no more.

    A browser leaves from a page, because a proxy can overrule the policy in a header but not the one in the markup.
    """
    shop_url = destinations.shop(attempt, attempt.failure_url)
    if bank_page.fields is not None:
        response = page(request, "post_to_bank", attempt=attempt, bank_page=bank_page, shop_url=shop_url)
        # Without "no-store", Back shows the browser's own copy, and so opens no new session.
        response["Cache-Control"] = "private, no-cache"
    elif browsers.is_browser(request) or "Sec-Fetch-Site" in request.headers:
        # A shop's own to_bank.html follows checkout_url, which for a bank would lead back to this page.
        attempt = copy.copy(attempt)
        attempt.checkout_url = bank_page.url
        response = page(request, "to_bank", attempt=attempt, shop_url=shop_url)
        if (policy := '<meta name="referrer" content="origin">') not in response.text:
            response.write(policy)  # The shop's own template sets none.
    else:
        response = HttpResponseRedirect(bank_page.url)
    response["Referrer-Policy"] = "origin"
    return response


def onward(request: HttpRequest, attempt: PaymentAttempt, url: str) -> HttpResponse:
    """Moves the browser to another pay page. A redirect could be stopped by the form's Content Security Policy."""
    with in_language_of(attempt):
        return page(request, "onward", url=url, shop_url=destinations.shop(attempt))


def reload_whole(request: HttpRequest, attempt: PaymentAttempt) -> HttpResponse:
    """Has the browser itself open the pay page that htmx or Turbo is fetching."""
    url = attempt.get_absolute_url()
    return browsers.redirect(request, url) if browsers.is_htmx(request) else onward(request, attempt, url)


def bad_callback(request: HttpRequest, session: BankSession | None, *, status: int) -> HttpResponse:
    attempt = session.attempt if session else None
    with in_language_of(attempt):
        url = destinations.at_origin(attempt, destinations.return_url(attempt, session)) if attempt else None
        return page(
            request, "bad_callback", status=status, check_url=url, shop_url=destinations.shop(attempt)
        )


def not_recorded(
    request: HttpRequest, session: BankSession | None, fields: Mapping[str, str]
) -> HttpResponse:
    """Its button sends the callback again."""
    with in_language_of(session.attempt if session else None):
        return page(request, "not_recorded", status=503, session=session, fields=list(fields.items()))


def not_found(request: HttpRequest, *, status: int = 404) -> HttpResponse:
    return page(request, "not_found", status=status, shop_url=destinations.shop(None))


def page(request: HttpRequest, name: str, *, status: int = 200, **context: object) -> HttpResponse:
    response = render(request, f"obh_django/{name}.html", context, status=status)
    if language := translation.get_language():
        response["Content-Language"] = language
    add_never_cache_headers(response)
    return response


def in_language_of(attempt: PaymentAttempt | None) -> AbstractContextManager[None]:
    return translation.override((attempt.language if attempt else "") or translation.get_language())
