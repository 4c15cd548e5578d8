"""OBH's three calls, and the one retry loop that they share."""

import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self, TypeVar

from obh_django import conf
from obh_django.client import transport, wire
from obh_django.client.values import Gateway, Payment
from obh_django.exceptions import CheckoutError

T = TypeVar("T")

FIRST_WAIT = 0.25
MAX_JITTER = 0.1
BRIEF_SECONDS = 3


@dataclass(frozen=True, kw_only=True)
class Patience:
    tries: int
    seconds: float

    @classmethod
    def full(cls) -> Self:
        return cls(tries=conf.max_tries(), seconds=conf.deadline())

    @classmethod
    def brief(cls) -> Self:
        return cls(tries=1, seconds=min(BRIEF_SECONDS, conf.deadline()))


def create_payment(key: str, body: bytes, patience: Patience) -> Payment:
    def parse(response: transport.Response) -> Payment:
        payment = wire.parse_payment(response)
        # OBH may yet drop such a payment and free the key, so its reference is worth nothing.
        if payment.status == "pending" and payment.checkout_url is None:
            raise ValueError("the payment has no http(s) checkout URL")
        return payment

    headers = {"Idempotency-Key": key, "Content-Type": "application/json"}
    return _call("POST", "/payments", parse, patience, body=body, headers=headers)


def read_payment(reference: str, patience: Patience) -> Payment:
    def parse(response: transport.Response) -> Payment:
        payment = wire.parse_payment(response)
        if payment.reference != reference:
            raise ValueError("it is about another payment")
        return payment

    return _call("GET", f"/payments/{reference}", parse, patience)


def list_gateways(patience: Patience) -> list[Gateway]:
    return _call("GET", f"/gateways?simulator={str(conf.simulator()).lower()}", wire.parse_gateways, patience)


def _call(
    method: str,
    path: str,
    parse: Callable[[transport.Response], T],
    patience: Patience,
    *,
    body: bytes | None = None,
    headers: dict[str, str] | None = None,
) -> T:
    def try_once(seconds: float) -> T:
        response = transport.exchange(method, path, body=body, headers=headers or {}, seconds=seconds)
        if response.status not in {200, 201}:
            raise wire.parse_error(response, creating=method == "POST")
        try:
            return parse(response)
        except ValueError as problem:
            raise wire.unreadable(response, problem) from None

    deadline = time.monotonic() + patience.seconds
    tries = 0
    while True:
        tries += 1
        try:
            return try_once(min(conf.timeout(), max(deadline - time.monotonic(), 0.001)))
        except CheckoutError as error:
            back_off = FIRST_WAIT * 2 ** (tries - 1) + random.uniform(0, MAX_JITTER)
            wait = max(back_off, error.retry_after or 0)
            if not error.retryable or tries >= patience.tries or time.monotonic() + wait >= deadline:
                raise
        time.sleep(wait)
