"""How a service calls a provider, and the one retry rule.

A service that calls out is a generator. It yields each call, which touches no database, and is sent the result. A
request makes those calls itself, with `run`. `retry-pending` hands them to threads, and so needs one connection.
"""

import logging
import random
import time
import traceback
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self, TypeVar

from django.core.exceptions import ImproperlyConfigured

from obh_django.accounts import Account
from obh_django.exceptions import CheckoutError, OutcomeUnknown, ServiceRefused, Trouble
from obh_django.logs import log
from obh_django.models import PaymentAttempt
from obh_django.providers import BANKS, Bank, Provider
from obh_django.services import outages
from obh_django.services.outages import InOutage

T = TypeVar("T")
Call = Callable[[], object]
Work = Generator[Call, Any, T]

#: The provider said nothing about the payment, or could not be asked.
NO_ANSWER = (OutcomeUnknown, ServiceRefused, ImproperlyConfigured)

FIRST_WAIT = 0.25
MAX_JITTER = 0.1
BRIEF_SECONDS = 3


@dataclass(frozen=True, kw_only=True)
class Patience:
    """For one round of calls. Its time starts when it is made."""

    tries: int
    seconds: float
    in_outage: InOutage
    started: float = field(default_factory=time.monotonic)

    @classmethod
    def full(cls, account: Account, in_outage: InOutage = InOutage.INSIST) -> Self:
        return cls(tries=account.max_tries(), seconds=account.deadline(), in_outage=in_outage)

    @classmethod
    def brief(cls, account: Account, in_outage: InOutage = InOutage.INSIST) -> Self:
        return cls(tries=1, seconds=min(BRIEF_SECONDS, account.deadline()), in_outage=in_outage)

    @property
    def until(self) -> float:
        return self.started + self.seconds

    def is_hurried(self, account: Account) -> bool:
        """Whether it stops waiting before the account's settings would."""
        return self.seconds < min(account.timeout(), account.deadline())


def run(work: Work[T]) -> T:
    result = None
    while True:
        try:
            call = work.send(result)
        except StopIteration as finished:
            value: T = finished.value
            return value
        result = make(call)


def make(call: Call) -> object:
    """Return the call's result or its error. The error loses its traceback, whose frames hold credentials."""
    try:
        return call()
    except (CheckoutError, ImproperlyConfigured) as error:
        error.__context__ = None
        return error.with_traceback(None)
    except Exception as error:
        where = traceback.extract_tb(error.__traceback__)[-1]
        return OutcomeUnknown(f"The call failed with {type(error).__name__} in {where.name}().")


def send(call: Callable[[], T]) -> Work[T]:
    result: T | Exception = yield call
    if isinstance(result, Exception):
        raise result
    return result


def ask(
    provider: Provider, call: Callable[[float], T], patience: Patience, attempt: PaymentAttempt | None = None
) -> Work[T]:
    """For a call that is safe to repeat as it is."""
    return retrying(provider, partial(send, partial(call, patience.until)), patience, attempt)


def retrying(
    provider: Provider, one_try: Callable[[], Work[T]], patience: Patience, attempt: PaymentAttempt | None
) -> Work[T]:
    """Try until there is an answer, with waits that double. Raise one of `NO_ANSWER` if none comes."""
    try:
        if time.monotonic() >= patience.until:
            raise OutcomeUnknown(f"No time was left to ask {provider.name}.")
        is_hurried = patience.is_hurried(provider.account)
        watch = outages.Watch(provider, patience.in_outage, is_hurried=is_hurried)
        tries = 0
        while True:
            tries, sent_at = tries + 1, time.monotonic()
            try:
                result = yield from one_try()
            except CheckoutError as error:
                if is_hurried and time.monotonic() >= patience.until:
                    watch.cut_short()
                else:
                    watch.failed(error)
                wait = _wait_after(error, tries, patience, provider.account)
                if wait is None or watch.is_probe:
                    raise
                time.sleep(wait)
            else:
                watch.answered(was_slow=time.monotonic() > sent_at + BRIEF_SECONDS)
                return result
    except NO_ANSWER as error:
        _report(error, attempt)
        raise


def _wait_after(error: CheckoutError, tries: int, patience: Patience, account: Account) -> float | None:
    now = time.monotonic()
    wait = max(FIRST_WAIT * 2.0 ** (tries - 1) + random.uniform(0, MAX_JITTER), error.retry_after or 0)
    # The provider is still busy with a try that timed out. Asking how it is going costs no try.
    is_catching_up = (
        error.trouble is Trouble.UNREADY and tries > 1 and now > patience.started + account.timeout()
    )
    may_retry = error.retryable and (tries < patience.tries or is_catching_up)
    return wait if may_retry and now + wait < patience.until else None


def _report(error: Exception, attempt: PaymentAttempt | None) -> None:
    if isinstance(error, CheckoutError):
        error.attempt = attempt
    if trouble_of(error) is not Trouble.NOT_CALLED:
        level = logging.WARNING if isinstance(error, OutcomeUnknown) else logging.ERROR
        log(level, str(error), attempt, request_id=getattr(error, "request_id", None))


def trouble_of(error: Exception) -> Trouble | None:
    return error.trouble if isinstance(error, CheckoutError) else None


def bank_of(attempt: PaymentAttempt, code: str) -> Bank:
    """The bank's address follows today's settings, so the attempt must be of today's environment."""
    account = attempt.merchant
    if attempt.environment != account.environment():
        raise account.error(
            "SIMULATOR", f"has changed, so the {attempt.environment} attempt {attempt} must wait."
        )
    return BANKS[code](account)
