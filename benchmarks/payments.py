"""Attempts for the measures to work on, made as a shop and its customers would make them."""

from uuid import uuid4

from benchmarks.remote import Remote, finish
from benchmarks.support import MOBILE
from obh_django import services
from obh_django.models import PaymentAttempt
from obh_django.testing import Return
from obh_django.testing.tabs import browse

AMOUNT = 500_000


def prepare(provider: str) -> PaymentAttempt:
    """`provider` is a bank, or "obh" for the hosted account."""
    account, gateway = ("hosted", None) if provider == "obh" else (None, provider)
    return services.prepare_payment(
        uuid4().hex,
        amount=AMOUNT,
        description="Tea",
        customer_mobile=MOBILE,
        account=account,
        gateway=gateway,
    )


def at_the_bank(provider: str) -> PaymentAttempt:
    attempt = prepare(provider)
    browse("GET", attempt.get_absolute_url())
    return PaymentAttempt.reread(attempt)


def token_of(attempt: PaymentAttempt) -> str:
    return attempt.read_sessions().get().whole_token if attempt.is_direct else str(attempt.reference)


def pay(remote: Remote, attempt: PaymentAttempt, *, paid: bool = True) -> Return:
    back: Return = remote(finish, attempt.provider, token_of(attempt), paid)
    return back


def come_back(back: Return) -> None:
    assert browse(**vars(back)).status_code < 400
