import json
import logging
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial, wraps
from typing import Any, TypeVar, cast
from uuid import UUID

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured, SuspiciousOperation
from django.db import Error as DatabaseError
from django.db import transaction
from django.http import HttpRequest, HttpResponse, JsonResponse, UnreadablePostError
from django.http.multipartparser import MultiPartParserError
from django.shortcuts import redirect
from django.utils.cache import add_never_cache_headers
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_http_methods, require_POST, require_safe

from obh_django import accounts, browsers, destinations, pages, references
from obh_django.logs import log
from obh_django.models import BankSession, PaymentAttempt, SessionState, situations
from obh_django.providers import boundary, registry
from obh_django.providers.boundary import BadCallback, ProviderFault
from obh_django.providers.obh import Hosted
from obh_django.services import visits
from obh_django.services.bank import callbacks
from obh_django.services.hosted import webhooks
from obh_django.services.visits import Visit
from obh_django.text import one_line

View = TypeVar("View", bound=Callable[..., HttpResponse])

MAX_CALLBACK_BYTES = 16 * 1024


def never_atomic(view: View) -> View:
    for alias in settings.DATABASES:
        view = transaction.non_atomic_requests(using=alias)(view)
    return view


def public(view: View) -> View:
    """Customers come back from the bank without cookies, and OBH has none."""

    @wraps(view)
    def wrapper(request: HttpRequest, *args: object, **kwargs: object) -> HttpResponse:
        if request.encoding:  # A request can name a charset, such as "hex", that decodes no text.
            request.encoding = "utf-8"
        response = view(request, *args, **kwargs)
        if "Cache-Control" not in response:
            add_never_cache_headers(response)
        return response

    # What login_not_required sets. Importing it would need django.contrib.auth.
    wrapper.login_required = False  # type: ignore[attr-defined]
    return cast(View, never_atomic(csrf_exempt(wrapper)))


@public
@require_http_methods(["GET", "HEAD", "POST"])
def pay(request: HttpRequest, public_id: UUID) -> HttpResponse:
    attempt = PaymentAttempt.current().filter(public_id=public_id).first()
    if attempt is None:
        return pages.not_found(request)
    if request.method == "HEAD":  # A link's preview must not use up a bank's page.
        return pages.show(request, visits.as_stored(attempt))
    # A bank's page may open only once, so none is used on a request that could not reach it.
    if browsers.is_in_background(request):
        return pages.reload_whole(request, attempt)
    if url := destinations.move_to_bank_host(request, attempt):
        return pages.onward(request, attempt, url)
    return pages.show(request, _or_as_stored(partial(visits.pay, attempt), attempt))


@public
def damaged_link(request: HttpRequest) -> HttpResponse:
    """Messengers cut links short, and add to their ends."""
    whole_id = re.search(r"/pay/([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})", request.path.lower())
    return redirect("obh:pay", whole_id[1]) if whole_id else pages.not_found(request)


@public
@require_safe
def customer_return(request: HttpRequest) -> HttpResponse:
    reference = references.parse(request.GET.get("obh_reference") or request.GET.get("reference", ""))
    attempt = PaymentAttempt.current().filter(reference=reference).first() if reference else None
    if attempt is None:
        return pages.not_found(request, status=404 if reference else 400)
    session = None
    with suppress(ValueError):
        session = {each.public_id: each for each in attempt.sessions}.get(
            UUID(request.GET.get("session", ""))
        )
    may_have_paid = request.GET.get("status") in ("pending", "completed")
    come_back = partial(visits.come_back, attempt, may_have_paid=may_have_paid, session=session)
    visit = _or_as_stored(come_back, attempt, session)
    url = destinations.redirect_for(request, visit)
    return browsers.redirect(request, url) if url else pages.show(request, visit, is_back=True)


@public
@require_http_methods(["GET", "POST"])
def callback(request: HttpRequest, public_id: UUID) -> HttpResponse:
    opened, session = BankSession.current().exclude(state=SessionState.UNOPENED), None
    try:
        session = opened.select_related("attempt").filter(public_id=public_id).first()
        return _hear_callback(request, session)
    except DatabaseError as error:
        return _ask_to_repeat(request, session, public_id, error)


def _hear_callback(request: HttpRequest, session: BankSession | None) -> HttpResponse:
    if not _is_small(request):
        return pages.bad_callback(request, session, status=413)
    if session is None:
        return pages.bad_callback(request, None, status=404)
    try:
        visit = visits.call_back(session, _fields(request))
    except ImproperlyConfigured as error:
        _log_trouble(error, session.attempt)
        visit = visits.as_stored(session.attempt, session)
    except BadCallback as problem:
        log(logging.WARNING, "Refused a callback: %s", str(problem), attempt=session.attempt)
        callbacks.note_unreadable(session, problem)
        return pages.bad_callback(request, session, status=400)
    # Never a page: a reload would repeat the callback, and one drawn without cookies could log the customer out.
    check_url = destinations.at_origin(visit.attempt, destinations.check_url(visit))
    return browsers.redirect(request, destinations.redirect_for(request, visit) or check_url)


def _ask_to_repeat(
    request: HttpRequest, session: BankSession | None, public_id: UUID, error: Exception
) -> HttpResponse:
    """Only the customer's browser now holds the callback, so the log gets what staff would need of it."""
    fields, heard = {}, "unread"
    with suppress(BadCallback, ProviderFault, ImproperlyConfigured, DatabaseError):
        fields = _fields(request) if _is_small(request) else {}
        if session:
            bank = registry.installed(session.bank)(session.attempt.merchant)
            read = boundary.read_callback(bank, session.purchase(), fields)
            heard = f"paid, receipt {read.receipt or 'none'}" if read.paid else "not paid"
    log(
        logging.ERROR,
        "The database failed during a callback, and its customer was asked to reload. Session %s, %s: %s",
        f"{public_id} ({session})" if session else public_id,
        heard,
        one_line(str(error), 200),
        attempt=session.attempt if session else None,
    )
    return pages.not_recorded(request, session, fields)


def _is_small(request: HttpRequest) -> bool:
    length = request.META.get("CONTENT_LENGTH") or "0"
    if not re.fullmatch("[0-9]{1,8}", length):
        return False
    return max(int(length), len(request.META.get("QUERY_STRING", ""))) <= MAX_CALLBACK_BYTES


def _fields(request: HttpRequest) -> dict[str, str]:
    try:
        # Under ASGI, Django would read a body of no stated length to its end.
        posted = _posted(request) if request.META.get("CONTENT_LENGTH") else {}
        return {name.lower(): str(value) for name, value in (request.GET.dict() | posted).items()}
    except (MultiPartParserError, SuspiciousOperation, UnreadablePostError, ValueError, RecursionError):
        raise BadCallback("The callback is not a readable form or JSON object.") from None


def _posted(request: HttpRequest) -> dict[str, Any]:
    # A form can send JSON only as plain text.
    if request.content_type not in ("application/json", "text/plain") or not request.body:
        return request.POST.dict()
    # Numbers stay as they were written, so that a long receipt is not rounded.
    document = json.loads(request.body, parse_int=str, parse_float=str)
    if not isinstance(document, dict):
        raise ValueError
    return {k: v if isinstance(v, str) else json.dumps(v) for k, v in document.items() if v is not None}


@public
@require_safe
def status(request: HttpRequest, public_id: UUID) -> HttpResponse:
    # Knowing the id is all the permission that there is, so a front end on any origin may ask.
    headers = {"Access-Control-Allow-Origin": "*"}
    attempt = PaymentAttempt.current().filter(public_id=public_id).first()
    if attempt is None:
        return JsonResponse({"error": "There is no such payment."}, status=404, headers=headers)
    try:
        visits.poll(attempt)
    except (ImproperlyConfigured, DatabaseError) as error:
        _log_trouble(error, attempt)
        attempt.reload()
    with pages.in_language_of(attempt):
        answer = {
            "status": attempt.status,
            "outcome": attempt.outcome,
            "message": situations.message_of(attempt),
            "can_pay": visits.can_pay(attempt),
            "pay_url": request.build_absolute_uri(attempt.pay_url),
        }
    return JsonResponse(answer, headers=headers)


def _or_as_stored(
    visit: Callable[[], Visit], attempt: PaymentAttempt, session: BankSession | None = None
) -> Visit:
    """A bad setting or a read-only database is for the shop to mend. Its customer is still told what is known."""
    try:
        return visit()
    except (ImproperlyConfigured, DatabaseError) as error:
        _log_trouble(error, attempt)
        return visits.as_stored(attempt, session)


def _log_trouble(error: Exception, attempt: PaymentAttempt) -> None:
    if isinstance(error, ImproperlyConfigured):
        log(logging.ERROR, "A setting is unusable: %s", str(error), attempt=attempt)
    else:
        log(
            logging.ERROR, "The database failed during a page: %s", one_line(str(error), 200), attempt=attempt
        )


@public
@require_POST
def webhook(request: HttpRequest, account: str = accounts.DEFAULT) -> HttpResponse:
    body = request.read(Hosted.max_webhook_bytes + 1)
    if len(body) > Hosted.max_webhook_bytes:
        return _refuse_webhook(413, f"the body is over {Hosted.max_webhook_bytes} bytes")
    try:
        return _hear_webhook(request, body, Hosted(accounts.named_by_a_caller(account[:65])))
    except ImproperlyConfigured as error:
        log(logging.ERROR, "A setting is unusable: %s", str(error))
        return JsonResponse({"error": "The shop's settings need mending."}, status=503)


def _hear_webhook(request: HttpRequest, body: bytes, obh: Hosted) -> HttpResponse:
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
    log(logging.WARNING, "Refused a webhook: %s", problem)
    return JsonResponse({"error": f"Refused: {problem}."}, status=status)
