"""Where a customer goes next: to the host that banks know, back to the one that they came from, or into an app."""

from contextlib import suppress
from datetime import timedelta
from urllib.parse import urlsplit

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import Error as DatabaseError
from django.http import HttpRequest
from django.http.request import split_domain_port, validate_host
from django.urls import get_script_prefix, reverse
from django.utils import timezone

from obh_django import accounts
from obh_django.models import BankSession, PaymentAttempt
from obh_django.web import browsers, situations
from obh_django.web.situations import Situation

#: A reference is in logs, so it opens its attempt's receipt only for this long after the attempt's time is up.
REFERENCE_LIFE = timedelta(hours=1)
#: Marks a pay page that the customer has been moved to. Behind a proxy that changes Host, they would move for ever.
MOVED = "moved"


def move_to_bank_host(request: HttpRequest, attempt: PaymentAttempt) -> str:
    """The pay page to open instead of this one, if any. Banks refuse a visitor from a host that they do not know."""
    if not (attempt.is_direct and attempt.is_open and browsers.is_browser(request)) or MOVED in request.GET:
        return ""
    url = attempt.pay_url
    is_there = urlsplit(url).hostname == urlsplit(f"//{request.get_host()}").hostname
    return "" if is_there else f"{url}?{MOVED}=1"


def remember_origin(request: HttpRequest, attempt: PaymentAttempt) -> None:
    """The customer's session is on the host where they checked out, which may not be the one that banks return to."""
    origin = request.headers.get("Origin", "").lower()
    scheme, _, host = origin.partition("://")
    own_hosts = [each for each in settings.ALLOWED_HOSTS if each != "*"]
    domain, _ = split_domain_port(host)
    if (
        scheme not in ("http", "https")
        or not domain
        or len(origin) > 300
        or not validate_host(domain, own_hosts)
    ):
        return
    pay_url = attempt.pay_url
    # Nothing is stored in the usual case, nor for a hosted account whose return URL only OBH knows.
    origin = "" if pay_url.lower().startswith(("/", f"{origin}/")) else origin
    if attempt.checkout_origin != origin:
        attempt.write(checkout_origin=origin)


def at_origin(attempt: PaymentAttempt | None, url: str) -> str:
    return attempt.checkout_origin + url if attempt and url.startswith("/") else url


def is_app(url: str) -> bool:
    return urlsplit(url).scheme not in ("", "http", "https")


def is_old(attempt: PaymentAttempt) -> bool:
    return timezone.now() > attempt.give_up_at + REFERENCE_LIFE


def shops_page(attempt: PaymentAttempt, situation: Situation) -> str:
    """`success_url` or `failure_url`, for a customer who is back from the bank. Empty if we have more to say."""
    if situation == Situation.PAID:
        return at_origin(attempt, attempt.success_url)
    if situation in (Situation.UNPAID, Situation.REFUNDED) and attempt.failure_url:
        return "" if situations.reason_not_to_pay(attempt) else at_origin(attempt, attempt.failure_url)
    return ""


def redirect_url(request: HttpRequest, attempt: PaymentAttempt, situation: Situation) -> str:
    """A browser may refuse to open an app unasked, and a redirect would then leave it on the bank's page."""
    url = shops_page(attempt, situation)
    return "" if is_app(url) and browsers.is_browser(request) else url


def check_url(attempt: PaymentAttempt, session: BankSession | None = None) -> str:
    """Where to look at a payment again. The pay page could send the customer to pay, and the return view only asks."""
    if attempt.reference is None or (is_old(attempt) and not session):
        return attempt.get_absolute_url()
    return return_url(attempt, session)


def return_url(attempt: PaymentAttempt, session: BankSession | None) -> str:
    tab = f"&session={session.public_id}" if session else ""
    return f"{reverse('obh:return')}?obh_reference={attempt.reference}{tab}"


def shop_url(attempt: PaymentAttempt | None, preferred: str = "") -> str:
    """For "Back to the shop". It may be the order's own page, so it is only for the order's customer."""
    url = preferred
    if not url and attempt and attempt.success_url == attempt.failure_url:
        url = attempt.success_url  # One page for every result is the order's own, which is right at any time.
    return at_origin(attempt, url) if url else home_url(attempt)


def home_url(attempt: PaymentAttempt | None) -> str:
    """The shop's front page, which anyone may be shown."""
    url = None
    with suppress(ImproperlyConfigured, DatabaseError):
        url = (attempt.merchant if attempt else accounts.get()).shop_url()
    return at_origin(attempt, url or get_script_prefix())
