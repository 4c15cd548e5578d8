"""The pay page, the return page and the status route. Each moves its payment on, and then tells what is known."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from uuid import UUID

from django.core.exceptions import ImproperlyConfigured
from django.db import Error as DatabaseError
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_http_methods, require_safe

from obh_django.exceptions import OrderAlreadyPaid, PaymentConflict
from obh_django.logs import log
from obh_django.models import PaymentAttempt
from obh_django.services import visits
from obh_django.services.checkout import why_not_payable
from obh_django.text import one_line
from obh_django.validation import parse_reference
from obh_django.web import browsers, pages, redirects, situations
from obh_django.web.decorators import public
from obh_django.web.situations import Situation


@public
@require_http_methods(["GET", "HEAD", "POST"])
def pay(request: HttpRequest, public_id: UUID) -> HttpResponse:
    attempt = PaymentAttempt.current().filter(public_id=public_id).first()
    if attempt is None:
        return pages.not_found(request)
    # A bank's page may open only once, so none is used up on a link's preview, or on a request that cannot reach it.
    if request.method == "HEAD":
        return pages.outcome(request, attempt, situations.of_attempt(attempt))
    if browsers.is_in_background(request):
        return pages.reload_whole(request, attempt)
    if url := redirects.move_to_bank_host(request, attempt):
        return pages.onward(request, attempt, url)

    before_the_bank = Situation.UNAVAILABLE
    with _despite_trouble(attempt):
        if bank_page := visits.pay(attempt):
            return pages.to_bank(request, attempt, bank_page)
        error = why_not_payable(attempt) if attempt.is_open else None
        if isinstance(error, OrderAlreadyPaid | PaymentConflict):
            attempt = error.attempt or attempt  # The attempt that pays or holds the order has more to tell.
        before_the_bank = situations.before_the_bank(attempt)
    situation = before_the_bank if situations.is_payable(attempt) else situations.of_attempt(attempt)
    return pages.outcome(request, attempt, situation)


@public
def damaged_link(request: HttpRequest) -> HttpResponse:
    """Messengers cut links short, and add to their ends."""
    whole_id = re.search(r"/pay/([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})", request.path.lower())
    return redirect("obh:pay", whole_id[1]) if whole_id else pages.not_found(request)


@public
@require_safe
def customer_return(request: HttpRequest) -> HttpResponse:
    """The way back from a hosted payment, and what a page that waits for a result reloads."""
    try:
        return _customer_return(request)
    except DatabaseError as error:  # An error page would end the reloading.
        log_trouble(error, None)
        return pages.not_readable()


def _customer_return(request: HttpRequest) -> HttpResponse:
    reference = parse_reference(request.GET.get("obh_reference") or request.GET.get("reference", ""))
    attempt = PaymentAttempt.current().filter(reference=reference).first() if reference else None
    if attempt is None:
        return pages.not_found(request, status=404 if reference else 400)

    is_unheard = False
    may_have_paid = request.GET.get("status") in ("pending", "completed")
    with _despite_trouble(attempt):
        is_unheard = visits.come_back(attempt, may_have_paid=may_have_paid)
    session = {str(each.public_id): each for each in attempt.sessions}.get(request.GET.get("session", ""))
    situation = situations.of_session(attempt, session) if session else situations.of_attempt(attempt)
    if is_unheard and situation == Situation.UNPAID:
        situation = Situation.CONFIRMING  # "Not paid" would be a guess that invites a second payment.

    if redirects.is_old(attempt):
        return pages.outcome_alone(request, attempt, situation)
    if url := redirects.redirect_url(request, attempt, situation):
        return browsers.redirect(request, url)
    return pages.outcome(
        request, attempt, situation, session, app_url=redirects.shops_page(attempt, situation)
    )


@public
@require_safe
def status(request: HttpRequest, public_id: UUID) -> HttpResponse:
    # Knowing the id is all the permission that there is, so a front end on any origin may ask.
    headers = {"Access-Control-Allow-Origin": "*"}
    attempt = PaymentAttempt.current().filter(public_id=public_id).first()
    if attempt is None:
        return JsonResponse({"error": "There is no such payment."}, status=404, headers=headers)
    can_pay = False
    with _despite_trouble(attempt):
        visits.poll(attempt)
        can_pay = why_not_payable(attempt) is None
    with pages.in_language_of(attempt):
        answer = {
            "status": attempt.status,
            "outcome": attempt.outcome,
            "fulfilled": attempt.is_fulfilled(),
            "message": attempt.user_message,
            "can_pay": can_pay,
            "pay_url": request.build_absolute_uri(attempt.pay_url),
        }
    return JsonResponse(answer, headers=headers)


@contextmanager
def _despite_trouble(attempt: PaymentAttempt) -> Iterator[None]:
    """A bad setting or a read-only database is for the shop to mend. Its customer is still told what is stored."""
    try:
        yield
    except (ImproperlyConfigured, DatabaseError) as error:
        log_trouble(error, attempt)
        attempt.reload()


def log_trouble(error: Exception, attempt: PaymentAttempt | None) -> None:
    if isinstance(error, ImproperlyConfigured):
        log(logging.ERROR, "A setting is unusable: %s", str(error), attempt=attempt)
    else:
        cause = one_line(str(error), 200)
        log(logging.ERROR, "The database failed during a page: %s", cause, attempt=attempt)
