"""The view to which a gateway sends the customer back.

Only the customer's browser holds a callback. If it is lost, most gateways return the money and the sale is lost too.
"""

import json
import logging
import re
import time
from contextlib import suppress
from typing import Any
from uuid import UUID

from django.core.exceptions import ImproperlyConfigured, SuspiciousOperation
from django.db import Error as DatabaseError
from django.db import connections
from django.http import HttpRequest, HttpResponse, UnreadablePostError
from django.http.multipartparser import MultiPartParserError
from django.views.decorators.http import require_http_methods

from obh_django import accounts
from obh_django.logs import log
from obh_django.models import BankSession
from obh_django.providers import boundary, registry
from obh_django.providers.boundary import BadCallback, ProviderFault
from obh_django.services import bank, visits
from obh_django.text import one_line
from obh_django.web import browsers, pages, redirects, situations
from obh_django.web.decorators import public, sets_no_cookie
from obh_django.web.views import log_trouble

MAX_CALLBACK_BYTES = 16 * 1024
SECONDS_BETWEEN_TRIES = 0.5


@public
@sets_no_cookie
@require_http_methods(["GET", "POST"])
def callback(request: HttpRequest, public_id: UUID) -> HttpResponse:
    began, session = time.monotonic(), None
    while True:
        try:
            session = BankSession.current().select_related("attempt").filter(public_id=public_id).first()
            if not _is_small(request):
                return pages.bad_callback(session, status=413)
            if session is None:
                return pages.bad_callback(None, status=404)
            is_new = _store(request, session)
            break
        except BadCallback as problem:
            attempt = session.attempt if session else None
            log(logging.WARNING, "Refused a callback: %s", str(problem), attempt=attempt)
            return pages.bad_callback(session, status=400)
        except DatabaseError as error:
            _close_connections()
            if time.monotonic() + SECONDS_BETWEEN_TRIES >= began + _deadline():
                return _ask_to_resend(request, session, public_id, error)
            time.sleep(SECONDS_BETWEEN_TRIES)

    return _verify_and_redirect(request, session, is_new)


def _verify_and_redirect(request: HttpRequest, session: BankSession, is_new: bool) -> HttpResponse:
    attempt, url = session.attempt, ""
    try:
        visits.after_callback(attempt, is_new)
        if not redirects.is_old(attempt):  # A callback's URL may be in a log, as a reference is.
            situation = situations.of_session(attempt, attempt.session(session.pk))
            url = redirects.redirect_url(request, attempt, situation)
    except (ImproperlyConfigured, DatabaseError) as error:  # The callback is stored, so it can wait.
        log_trouble(error, attempt)
    # Never a page: a reload would repeat the callback, and a shop's layout needs the cookies that a GET brings.
    return browsers.redirect(
        request, url or redirects.at_origin(attempt, redirects.return_url(attempt, session))
    )


def _store(request: HttpRequest, session: BankSession) -> bool:
    try:
        fields = _fields(request)
    except BadCallback as problem:
        bank.note_unreadable(session, problem)
        raise
    return visits.store_callback(session, fields)


def _deadline() -> float:
    """The default account's, since only the database knows whose callback it is."""
    try:
        return accounts.get().deadline()
    except ImproperlyConfigured:
        return 0


def _close_connections() -> None:
    """A connection that has failed stays broken, or stays on a server that is no longer the primary."""
    for connection in connections.all(initialized_only=True):
        if not connection.in_atomic_block:  # A test's own transaction.
            with suppress(DatabaseError):
                connection.close()


def _ask_to_resend(
    request: HttpRequest, session: BankSession | None, public_id: UUID, error: Exception
) -> HttpResponse:
    """The customer may close the page that sends it again, so the log gets what staff would need of it."""
    try:
        fields = _fields(request) if _is_small(request) else None
    except BadCallback:
        fields = None
    if fields is None:  # Sent again without its fields, it would look like a cancel.
        return pages.bad_callback(session, status=400)
    heard = "unread"
    with suppress(BadCallback, ProviderFault, ImproperlyConfigured, DatabaseError):
        if session:
            provider = registry.installed(session.bank)(session.attempt.merchant)
            read = boundary.read_callback(provider, session.purchase(), fields)
            heard = f"paid, receipt {read.receipt or 'none'}" if read.paid else "not paid"
    log(
        logging.ERROR,
        "The database failed during a callback, and the customer's page will send it again. Session %s, %s: %s",
        f"{public_id} ({session})" if session else public_id,
        heard,
        one_line(str(error), 200),
        attempt=session.attempt if session else None,
    )
    return pages.not_recorded(session, fields)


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
