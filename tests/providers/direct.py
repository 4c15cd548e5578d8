"""Calls a provider as the app does, but with no database, retries or schedule in between.

This is the only place where the tests of a provider's protocol need the app's private names.
"""

import json
import time
from dataclasses import dataclass, replace
from datetime import timedelta
from itertools import count

from django.utils import timezone

from obh_django.accounts import Account
from obh_django.exceptions import ServiceRefused
from obh_django.providers import Purchase, RefundRequest, Response, boundary
from obh_django.providers.provider import Channel
from obh_django.providers.registry import BANKS

AMOUNT = 150_000
LOGIN_TOKEN = "secret-login-token"
numbers = count(10**14)


@dataclass
class Failure:
    """A call that settled nothing. `kind` is "silent", "busy", "unclear" or "refused"."""

    kind: str
    message: str
    retry_after: float | None
    #: Whether a request that can move money went out.
    was_sent: bool


def ask(provider, method, *arguments, seconds=10):
    channel = Channel(until=time.monotonic() + seconds, timeout=seconds)
    result = boundary.call(provider, method, arguments, channel)
    if not isinstance(result, Exception):
        return result
    assert not isinstance(result, boundary.ProviderFault), result.trace
    kind = "refused" if isinstance(result, ServiceRefused) else result.trouble.name.lower()
    return Failure(kind, str(result), result.retry_after, any(channel.effects))


def with_settings(provider_class, settings):
    return provider_class(Account("x", own=settings))


def read_callback(bank, purchase, fields):
    """The callback, or the reason why it is bad."""
    try:
        return boundary.read_callback(bank, purchase, fields)
    except boundary.BadCallback as problem:
        return str(problem)


def new_purchase(**changes):
    purchase = Purchase(
        order_number=next(numbers),
        order_id="order-7",
        amount=AMOUNT,
        description="چای",
        mobile="09121234567",
        items=[{"name": "چای", "quantity": 1, "unit_amount": AMOUNT}],
        callback_url="https://shop.test/obh/callback/1/",
    )
    return replace(purchase, **changes)


def refund_of(purchase, amount=AMOUNT, minutes=1):
    now = timezone.now()
    return RefundRequest(
        purchase=purchase,
        order_number=next(numbers),
        amount=amount,
        left=purchase.amount - amount,
        paid_at=now - timedelta(minutes=minutes),
        created_at=now,
    )


def answering(code, settings, *bodies, status=200):
    """A provider whose bank gives these answers, of which the last repeats. A login always succeeds."""
    queue = list(bodies)

    class Scripted(BANKS[code]):
        def request(self, method, url, **options):
            if url.endswith("/oauth/token"):
                login = {"access_token": LOGIN_TOKEN, "expires_in": 3600}
                return Response(status_code=200, headers={}, content=json.dumps(login).encode())
            body = queue.pop(0) if len(queue) > 1 else queue[0]
            content = body if isinstance(body, bytes) else json.dumps(body).encode()
            return Response(status_code=status, headers={}, content=content)

    return with_settings(Scripted, settings)


class Shop:
    """A merchant at one of a running stand-in's banks."""

    def __init__(self, server, code):
        self.server, self.code, self.books = server, code, server.banks[code]
        self.settings = self.books.settings() | {"SIMULATOR": "true", "RETURN_URL": "https://shop.test/"}

    @property
    def bank(self):
        return with_settings(BANKS[self.code], self.settings)

    def ask(self, method, *arguments, **options):
        return ask(self.bank, method, *arguments, **options)

    def ask_answered(self, bodies, method, *arguments):
        return ask(answering(self.code, self.settings, *bodies), method, *arguments)

    def open(self, **changes):
        purchase = new_purchase(**changes)
        opened = self.ask("open", purchase)
        return replace(purchase, token=opened.token, data=opened.data)

    def come_back(self, purchase, **choices):
        fields = self.books.finish(purchase.token, **choices).fields
        return {name.lower(): value for name, value in fields.items()}

    def read(self, purchase, fields):
        return read_callback(self.bank, purchase, fields)

    def paid(self, **choices):
        purchase = self.open()
        callback = self.read(purchase, self.come_back(purchase, **choices))
        assert callback.paid
        return replace(purchase, receipt=callback.receipt, method=callback.method)

    def verify(self, purchase):
        return self.ask("verify", purchase)

    def refund_request(self, amount=AMOUNT, minutes=1, **choices):
        purchase = self.paid(**choices)
        reference_number = self.verify(purchase).reference_number
        return refund_of(replace(purchase, reference_number=reference_number), amount, minutes)

    def wait(self, delay):
        now = self.server.ledger.clock() + delay.total_seconds()
        self.server.ledger.clock = lambda: now

    def calls(self, kind):
        return [call for call in self.server.calls if call.kind == kind]
