"""How a service calls a provider: who waits and until when, the one retry rule, and the limits on pages."""

import logging
import random
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from itertools import count
from typing import Any, Literal, Self, TypeVar

from django.core.exceptions import ImproperlyConfigured
from django.db.models import Q
from django.utils import timezone

from obh_django import conf, signals
from obh_django.accounts import Account
from obh_django.exceptions import CheckoutError, OutcomeUnknown, ServiceRefused, Trouble
from obh_django.logs import log
from obh_django.models import PaymentAttempt
from obh_django.providers import Bank, Declined, boundary, registry
from obh_django.providers.provider import Channel, Provider
from obh_django.services import breaker

T = TypeVar("T")

#: The provider said nothing about the payment, or could not be asked.
NO_ANSWER = (OutcomeUnknown, ServiceRefused, ImproperlyConfigured)

FIRST_WAIT = 0.25
MAX_JITTER = 0.1
PAGE_SECONDS = 3
WORKER_SECONDS = 40
TURN_INTERVAL = timedelta(seconds=2)


@dataclass(frozen=True)
class Wait:
    """Who waits for some calls, and for how long. Its time starts when it is made."""

    who: Literal["page", "customer", "shop", "worker"]
    tries: int
    seconds: float
    #: Staff or `obh_check` asked for these calls, so the breaker lets them through.
    bypasses_breaker: bool = False
    started: float = field(default_factory=time.monotonic)
    #: The method of each call that was answered, for the worker's tally.
    answered: list[str] = field(default_factory=list)

    @classmethod
    def page(cls, account: Account, *, bypasses_breaker: bool = False) -> Self:
        """A page that is only waiting for a result, and will reload."""
        return cls("page", 1, min(PAGE_SECONDS, account.deadline()), bypasses_breaker)

    @classmethod
    def customer(cls, account: Account) -> Self:
        """Someone who has just pressed Pay, or come back."""
        return cls("customer", account.max_tries(), account.deadline())

    @classmethod
    def shop(cls, account: Account, *, bypasses_breaker: bool = False) -> Self:
        """The shop's own code, or its staff."""
        return cls("shop", account.max_tries(), account.deadline(), bypasses_breaker)

    @classmethod
    def worker(cls, *, bypasses_breaker: bool = False) -> Self:
        return cls("worker", 1, WORKER_SECONDS, bypasses_breaker)

    @property
    def until(self) -> float:
        return self.started + self.seconds

    @property
    def is_spent(self) -> bool:
        return time.monotonic() >= self.until

    @property
    def is_for_a_visitor(self) -> bool:
        """Whether a web process waits on behalf of a visitor."""
        return self.who in ("page", "customer") and not self.bypasses_breaker


def ask(
    provider: Provider, method: str, *arguments: object, wait: Wait, attempt: PaymentAttempt | None = None
) -> Any:
    """A round of tries at a call that is safe to repeat as it is."""
    one_try = partial(call, provider, method, *arguments, wait=wait, attempt=attempt)
    return retrying(one_try, provider, method, wait=wait, attempt=attempt)


def retrying(
    one_try: Callable[[], T],
    provider: Provider,
    method: str,
    *,
    wait: Wait,
    attempt: PaymentAttempt | None,
    is_repeat: bool = False,
) -> T:
    """A round of tries, which the breaker may skip, and hears the end of. Raises one of `NO_ANSWER`."""
    try:
        if wait.is_spent:
            raise OutcomeUnknown(f"No time was left to ask {provider.name}.", trouble=Trouble.NOT_CALLED)
        with _waiting_on(provider) if wait.is_for_a_visitor else nullcontext():
            if not wait.bypasses_breaker:
                breaker.admit(provider, method, is_brief=wait.who == "page")
            result = _try_until_answered(one_try, provider, wait)
    except CheckoutError as error:
        error.attempt, error.method = attempt, method
        if method in breaker.KINDS and has_learnt(error, provider, wait):
            if breaker.is_failure(method, error):
                breaker.note_failure(provider, method, error, is_repeat=is_repeat)
            else:
                breaker.note_answer(provider, method)
        raise
    # None is a verify that was not sent after all, or else a call that has no result.
    if method in breaker.KINDS and (result is not None or method != "verify"):
        breaker.note_answer(provider, method)
    return result


def _try_until_answered(one_try: Callable[[], T], provider: Provider, wait: Wait) -> T:
    for tries in count(1):
        try:
            return one_try()
        except OutcomeUnknown as error:
            now = time.monotonic()
            rest = max(FIRST_WAIT * 2 ** (tries - 1) + random.uniform(0, MAX_JITTER), error.retry_after or 0)
            # OBH is still busy with a try that timed out. Asking how that is going costs no try.
            has_timed_out = tries > 1 and now > wait.started + provider.account.timeout()
            has_tries = tries < wait.tries or (error.trouble is Trouble.UNREADY and has_timed_out)
            if not has_tries or now + rest >= wait.until:
                raise
        time.sleep(rest)
    raise AssertionError


def has_learnt(error: CheckoutError, provider: Provider, wait: Wait) -> bool:
    """A page that gave up early has not: the provider may be serving those who wait longer."""
    patience = min(provider.account.timeout(), provider.account.deadline())
    gave_up = wait.who == "page" and wait.is_spent and wait.seconds < patience
    return error.was_called and not gave_up


def call(
    provider: Provider, method: str, *arguments: object, wait: Wait, attempt: PaymentAttempt | None
) -> Any:
    """One try. Its error says whether a request `was_sent` that may have changed something."""
    timeout = max(provider.account.timeout(), provider.worker_timeout if wait.who == "worker" else 0)
    # A kept connection may just have been closed, and then nobody could tell whether a refund was sent.
    channel = Channel(until=wait.until, timeout=timeout, keeps_connections=method != "refund")
    began = time.monotonic()
    result = boundary.call(provider, method, arguments, channel)
    signals.provider_called.send_robust(
        type(provider),
        account=provider.account.name,
        provider=provider.code,
        call=method,
        seconds=time.monotonic() - began,
        outcome=_outcome(result),
    )
    if not isinstance(result, Exception):
        wait.answered.append(method)
        return result
    # A provider that made no request of ours may have a client of its own.
    is_unobserved = not channel.effects and not isinstance(result, ImproperlyConfigured)
    vars(result)["was_sent"] = any(channel.effects) or is_unobserved
    _log(result, attempt)
    raise result


def was_sent(error: Exception) -> bool:
    """False if the try that raised this is sure to have changed nothing at the provider."""
    return bool(getattr(error, "was_sent", False))


def _outcome(result: object) -> str:
    if isinstance(result, OutcomeUnknown):
        return {Trouble.SILENT: "no_answer", Trouble.BUSY: "busy"}.get(result.trouble, "unclear")
    if isinstance(result, Exception):
        return "refused"
    return "declined" if isinstance(result, Declined) else "ok"


def _log(error: Exception, attempt: PaymentAttempt | None) -> None:
    about: dict[str, Any] = {"attempt": attempt, "request_id": getattr(error, "request_id", None)}
    if isinstance(error, boundary.ProviderFault):
        log(logging.ERROR, "A provider's code failed. %s\n%s", str(error), error.trace, **about)
    elif isinstance(error, ImproperlyConfigured):
        log(logging.ERROR, "A setting is unusable: %s", str(error), **about)
    elif isinstance(error, ServiceRefused):
        log(logging.ERROR, "The shop was refused. %s", str(error), **about)
    else:
        log(logging.WARNING, "A call settled nothing. %s", str(error), **about)


def bank_of(attempt: PaymentAttempt, code: str) -> Bank:
    """A gateway's address follows today's settings, so a test attempt must never be verified at a live one."""
    account = attempt.merchant
    if attempt.environment != account.environment():
        raise account.error(
            "SIMULATOR", f"has changed, so the {attempt.environment} attempt {attempt} must wait."
        )
    return registry.installed(code)(account)


def take_turn(attempt: PaymentAttempt, column: Literal["polled_at", "opening_at"] = "polled_at") -> bool:
    """However many requests come for an attempt, one in two seconds may start a round of calls."""
    now = timezone.now()
    if (last := getattr(attempt, column)) and last > now - TURN_INTERVAL:
        return False
    rested = Q(**{column: None}) | Q(**{f"{column}__lte": now - TURN_INTERVAL})
    return bool(PaymentAttempt.current().filter(rested, pk=attempt.pk).update(**{column: now}))


_waiting: Counter[str] = Counter()
_waiting_lock = threading.Lock()


@contextmanager
def _waiting_on(provider: Provider) -> Iterator[None]:
    """Keeps some of this process's threads and database connections free, whatever one provider does."""
    limit = conf.max_waiting()
    with _waiting_lock:
        if _waiting[provider.code] >= limit:
            message = f"{limit} pages are already waiting for {provider.name}. Try again."
            raise OutcomeUnknown(message, trouble=Trouble.CROWDED)
        _waiting[provider.code] += 1
    try:
        yield
    finally:
        with _waiting_lock:
            _waiting[provider.code] -= 1
