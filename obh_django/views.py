import logging
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar
from uuid import UUID

from django.conf import settings
from django.db import transaction
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect, JsonResponse
from django.utils import timezone
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_http_methods, require_POST, require_safe

from obh_django import pages, validation
from obh_django.client import Patience, webhooks, wire
from obh_django.exceptions import OrderAlreadyPaid, PaymentConflict
from obh_django.logs import log
from obh_django.models import Outcome, PaymentAttempt, Route, Status
from obh_django.services import prompts
from obh_django.services.checkout import why_not_payable
from obh_django.services.delivery import delivering
from obh_django.services.sync import NO_ANSWER, sync

View = TypeVar("View", bound=Callable[..., HttpResponse])

MAX_WEBHOOK_BYTES = 64 * 1024
BANK_REVERSAL_SECONDS = 15 * 60


def never_atomic(view: View) -> View:
    for alias in settings.DATABASES:
        view = transaction.non_atomic_requests(using=alias)(view)
    return view


def public(view: View) -> View:
    """Customers come back from the bank without cookies, and OBH has none."""
    view = never_atomic(csrf_exempt(never_cache(view)))
    # What login_not_required sets. Importing it would need django.contrib.auth.
    view.login_required = False  # type: ignore[attr-defined]
    return view


@public
@require_http_methods(["GET", "HEAD", "POST"])
def pay(request: HttpRequest, public_id: UUID) -> HttpResponse:
    attempt = PaymentAttempt.current().filter(public_id=public_id).first()
    if attempt is None:
        return pages.page(request, "not_found", status=404)
    if attempt.status == Status.STARTED:
        with delivering(Route.PAY) as cause, suppress(*NO_ANSWER):
            sync(attempt, cause, Patience.full())
    if not attempt.is_open:
        return pages.outcome_page(request, attempt)
    obstacle = why_not_payable(attempt)
    if obstacle is None:
        return pages.to_bank(request, attempt)
    if isinstance(obstacle, OrderAlreadyPaid | PaymentConflict):
        attempt = obstacle.attempt or attempt
    return pages.outcome_page(request, attempt)


@public
@require_safe
def customer_return(request: HttpRequest) -> HttpResponse:
    reference = validation.parse_reference(
        request.GET.get("obh_reference") or request.GET.get("reference", "")
    )
    attempt = PaymentAttempt.current().filter(reference=reference).first() if reference else None
    if attempt is None:
        return pages.page(request, "not_found", status=404 if reference else 400)
    answered = prompts.handle_return(attempt)
    # For a while the bank may still confirm a customer who has come from it, even to an abandoned attempt,
    # and "not paid" would invite a second payment.
    now, since = int(timezone.now().timestamp()), request.GET.get("since", "")
    if request.GET.get("status") in ("pending", "completed"):
        since = str(now)
    may_be_confirmed = since.isdecimal() and len(since) < 12 and now - int(since) < BANK_REVERSAL_SECONDS
    is_uncertain = attempt.status == Status.ABANDONED and (may_be_confirmed or not answered)
    if is_uncertain or attempt.outcome == Outcome.WAITING:
        url = pages.check_url(attempt) + (f"&since={int(since)}" if may_be_confirmed else "")
        return pages.page(request, "outcome", attempt=attempt, outcome=Outcome.WAITING, refresh_url=url)
    destinations: dict[str, str] = {Outcome.PAID: attempt.success_url, Outcome.UNPAID: attempt.failure_url}
    if destination := destinations.get(attempt.outcome):
        return HttpResponseRedirect(destination)
    return pages.outcome_page(request, attempt)


@public
@require_safe
def status(request: HttpRequest, public_id: UUID) -> HttpResponse:
    attempt = PaymentAttempt.current().filter(public_id=public_id).first()
    if attempt is None:
        return JsonResponse({"error": "There is no such payment."}, status=404)
    prompts.handle_poll(attempt)
    return JsonResponse({"status": attempt.status, "outcome": attempt.outcome})


@public
@require_POST
def webhook(request: HttpRequest) -> HttpResponse:
    body = request.read(MAX_WEBHOOK_BYTES + 1)
    if len(body) > MAX_WEBHOOK_BYTES:
        return _refuse_webhook(413, f"the body is over {MAX_WEBHOOK_BYTES} bytes")
    if problem := webhooks.signature_problem(request.headers.get("OBH-Signature", ""), body):
        return _refuse_webhook(403, problem)
    try:
        notice = wire.parse_notice(body)
    except ValueError as error:
        return _refuse_webhook(400, str(error))
    if notice:
        prompts.handle_webhook(notice)
    return JsonResponse({"received": True})


def _refuse_webhook(status: int, problem: str) -> HttpResponse:
    log(logging.WARNING, f"Refused a webhook: {problem}")
    return JsonResponse({"error": f"Refused: {problem}."}, status=status)
