import logging
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar
from uuid import UUID

from django.conf import settings
from django.db import transaction
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_http_methods, require_POST, require_safe

from obh_django import accounts, pages, references
from obh_django.logs import log
from obh_django.models import BankSession, PaymentAttempt, SessionState
from obh_django.providers import Hosted
from obh_django.services import visits, webhooks
from obh_django.services.callbacks import BadCallback

View = TypeVar("View", bound=Callable[..., HttpResponse])

MAX_CALLBACK_BYTES = 16 * 1024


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
        return pages.not_found(request)
    return pages.show(request, visits.pay(attempt))


@public
@require_safe
def customer_return(request: HttpRequest) -> HttpResponse:
    reference = references.parse(request.GET.get("obh_reference") or request.GET.get("reference", ""))
    attempt = PaymentAttempt.current().filter(reference=reference).first() if reference else None
    if attempt is None:
        return pages.not_found(request, status=404 if reference else 400)
    session = None
    with suppress(ValueError):
        session = attempt.read_sessions().filter(public_id=UUID(request.GET.get("session", ""))).first()
    may_have_paid = request.GET.get("status") in ("pending", "completed")
    return pages.after_the_bank(
        request, visits.come_back(attempt, may_have_paid=may_have_paid, session=session)
    )


@public
@require_http_methods(["GET", "POST"])
def callback(request: HttpRequest, public_id: UUID) -> HttpResponse:
    length = request.META.get("CONTENT_LENGTH") or "0"
    is_small = length.isdecimal() and len(length) < 9 and int(length) <= MAX_CALLBACK_BYTES
    if not is_small or len(request.META.get("QUERY_STRING", "")) > MAX_CALLBACK_BYTES:
        return pages.not_found(request, status=413)
    opened = BankSession.current().exclude(state=SessionState.UNOPENED)
    session = opened.select_related("attempt").filter(public_id=public_id).first()
    if session is None:
        return pages.not_found(request)
    fields = {name.lower(): value for name, value in (request.GET.dict() | request.POST.dict()).items()}
    try:
        visit = visits.call_back(session, fields)
    except BadCallback as problem:
        log(logging.WARNING, f"Refused a callback: {problem}", session.attempt)
        return pages.not_found(request, status=400)
    return pages.after_the_bank(request, visit)


@public
@require_safe
def status(request: HttpRequest, public_id: UUID) -> HttpResponse:
    attempt = PaymentAttempt.current().filter(public_id=public_id).first()
    if attempt is None:
        return JsonResponse({"error": "There is no such payment."}, status=404)
    visits.poll(attempt)
    return JsonResponse({"status": attempt.status, "outcome": attempt.outcome})


@public
@require_POST
def webhook(request: HttpRequest, account: str = accounts.DEFAULT) -> HttpResponse:
    body = request.read(Hosted.max_webhook_bytes + 1)
    if len(body) > Hosted.max_webhook_bytes:
        return _refuse_webhook(413, f"the body is over {Hosted.max_webhook_bytes} bytes")
    obh = Hosted(accounts.get(account[:65]))
    if problem := obh.signature_problem(request.headers, body):
        return _refuse_webhook(403, problem)
    try:
        notice = obh.read_webhook(body)
    except ValueError as error:
        return _refuse_webhook(400, str(error))
    if notice:
        webhooks.handle(notice, obh.account)
    return JsonResponse({"received": True})


def _refuse_webhook(status: int, problem: str) -> HttpResponse:
    log(logging.WARNING, f"Refused a webhook: {problem}")
    return JsonResponse({"error": f"Refused: {problem}."}, status=status)
