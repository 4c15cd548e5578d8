"""The pages that a customer sees."""

import copy
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from datetime import timedelta

from django.core.exceptions import ImproperlyConfigured
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.loader import render_to_string
from django.utils import translation
from django.utils.cache import add_never_cache_headers

from obh_django.models import BankSession, Outcome, PaymentAttempt, SessionState, Status
from obh_django.providers.registry import BANKS
from obh_django.services.gateways import can_choose_another
from obh_django.services.openings import BankPage
from obh_django.web import browsers, redirects, situations
from obh_django.web.situations import Situation


def outcome(
    request: HttpRequest,
    attempt: PaymentAttempt,
    situation: Situation,
    session: BankSession | None = None,
    *,
    app_url: str = "",
) -> HttpResponse:
    """`session` is the one that this tab came back from. `app_url` is opened at once."""
    # The attempt's own receipt would be another tab's, so such a page gives the details of its session.
    untaken = session if session and session.state != SessionState.TAKEN else None
    goes_back = situations.untaken_money_goes_back(attempt)
    other = situations.reason_not_to_pay(attempt) if situation.outcome != Outcome.PAID else None
    if other == attempt and not (untaken and situation != Situation.CONFIRMING):
        other = None

    # failure_url invites another payment, so it is only for a customer who may make one.
    if other:
        way_back = other.success_url if other.is_fulfilled() else ""
    elif situation == Situation.PAID:
        way_back = attempt.success_url
    elif situation.outcome == Outcome.UNPAID or situation.is_before_the_bank:
        way_back = attempt.failure_url
    else:
        way_back = attempt.failure_url if situation == Situation.UNFINISHED and goes_back else ""
    shop_url = redirects.shop_url(attempt, way_back)

    if not situation.is_before_the_bank:
        check_url = redirects.check_url(attempt, session)
    elif redirects.MOVED in request.GET:
        check_url = f"{attempt.get_absolute_url()}?{redirects.MOVED}=1"
    else:
        check_url = attempt.get_absolute_url()

    offers_another_bank = False
    if not other and (situation == Situation.UNAVAILABLE or attempt.status == Status.REJECTED):
        with suppress(ImproperlyConfigured):
            offers_another_bank = can_choose_another(attempt)
    tries = attempt.number - 1 + len(attempt.shown_sessions)
    with in_language_of(attempt):
        return page(
            request,
            "outcome",
            attempt=attempt,
            outcome=situation.outcome,
            situation=situation,
            refresh_url=check_url if situation.reloads else None,
            check_url=check_url,
            shop_url=shop_url,
            app_url=app_url,
            is_app=redirects.is_app(shop_url),
            other_payment=other,
            untaken=untaken,
            minutes=_minutes_until_returned(untaken),
            goes_back=goes_back,
            has_tried=tries > 0,
            has_tried_twice=tries > 1 or attempt.number > 1,
            offers_another_bank=offers_another_bank,
        )


def _minutes_until_returned(session: BankSession | None) -> int | None:
    bank = BANKS.get(session.bank) if session else None
    return bank.verify_within // timedelta(minutes=1) if bank and bank.verify_within else None


def outcome_alone(request: HttpRequest, attempt: PaymentAttempt, situation: Situation) -> HttpResponse:
    """For a visitor who may only have read the reference in a log. Even the shop's layout gets no attempt."""
    with in_language_of(attempt):
        return page(
            request,
            "outcome_alone",
            outcome=situation.outcome,
            situation=situation,
            shop_url=redirects.home_url(attempt),
        )


def to_bank(request: HttpRequest, attempt: PaymentAttempt, bank_page: BankPage) -> HttpResponse:
    """Banks refuse a visitor without a Referer, so they get the shop's origin and no more.

    A browser leaves from a page, because a proxy can overrule the policy in a header but not the one in the markup.
    """
    shop_url = redirects.shop_url(attempt, attempt.failure_url)
    with in_language_of(attempt):
        if bank_page.fields is not None:
            response = page(request, "post_to_bank", attempt=attempt, bank_page=bank_page, shop_url=shop_url)
            # Without "no-store", Back shows the browser's own copy, and so opens no new session.
            response["Cache-Control"] = "private, no-cache"
        elif browsers.is_browser(request) or "Sec-Fetch-Site" in request.headers:
            # to_bank.html follows checkout_url. The stored one would lead back to this page.
            attempt = copy.copy(attempt)
            attempt.checkout_url = bank_page.url
            response = page(request, "to_bank", attempt=attempt, shop_url=shop_url)
        else:
            response = HttpResponseRedirect(bank_page.url)
    response["Referrer-Policy"] = "origin"
    return response


def onward(request: HttpRequest, attempt: PaymentAttempt, url: str) -> HttpResponse:
    """Moves the browser to another pay page. A redirect could be stopped by the form's Content Security Policy."""
    with in_language_of(attempt):
        return page(request, "onward", url=url, shop_url=redirects.shop_url(attempt))


def reload_whole(request: HttpRequest, attempt: PaymentAttempt) -> HttpResponse:
    """Has the browser itself open the pay page that htmx or Turbo is fetching."""
    url = attempt.get_absolute_url()
    return browsers.redirect(request, url) if browsers.is_htmx(request) else onward(request, attempt, url)


def not_found(request: HttpRequest, *, status: int = 404) -> HttpResponse:
    return page(request, "not_found", status=status, shop_url=redirects.home_url(None))


def bad_callback(session: BankSession | None, *, status: int) -> HttpResponse:
    """Anyone who has read a callback's URL in a log can get this page, so it has no link to the order."""
    attempt = session.attempt if session else None
    url = redirects.at_origin(attempt, redirects.return_url(attempt, session)) if attempt else None
    with in_language_of(attempt):
        return page(None, "bad_callback", status=status, check_url=url, shop_url=redirects.home_url(attempt))


def not_recorded(session: BankSession | None, fields: Mapping[str, str]) -> HttpResponse:
    """It sends the callback again, until the database takes it."""
    shown = session if session and not redirects.is_old(session.attempt) else None
    with in_language_of(session.attempt if session else None):
        return page(None, "not_recorded", status=503, session=shown, fields=list(fields.items()))


def not_readable() -> HttpResponse:
    """It reloads, until the database answers."""
    return page(None, "not_readable", status=503)


def page(request: HttpRequest | None, name: str, *, status: int = 200, **context: object) -> HttpResponse:
    """Without `request`, none of the shop's context processors runs. They may need a session or the database."""
    response = HttpResponse(render_to_string(f"obh_django/{name}.html", context, request), status=status)
    if language := translation.get_language():
        response["Content-Language"] = language
    add_never_cache_headers(response)
    return response


def in_language_of(attempt: PaymentAttempt | None) -> AbstractContextManager[None]:
    return translation.override((attempt.language if attempt else "") or translation.get_language())
