"""How a service calls a provider, and the one retry rule.

A service that calls out is a generator. It yields each `Call`, which touches no database, and is sent the result. A
request makes those calls itself, with `run`. `retry-pending` hands them to threads, and so needs one connection.
"""

import logging
import random
import time
from collections.abc import Callable, Generator
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, TypeVar

from django.core.exceptions import ImproperlyConfigured

from obh_django import signals
from obh_django.exceptions import CheckoutError, OutcomeUnknown, ServiceRefused, Trouble
from obh_django.logs import log
from obh_django.models import PaymentAttempt
from obh_django.providers import Bank, Declined, boundary, registry
from obh_django.providers.provider import Channel, Provider
from obh_django.services.calling.budgets import Budget, waiting_on
from obh_django.services.calling.conditions import Condition

T = TypeVar("T")
Work = Generator["Call", Any, T]

#: The provider said nothing about the payment, or could not be asked.
NO_ANSWER = (OutcomeUnknown, ServiceRefused, ImproperlyConfigured)

FIRST_WAIT = 0.25
MAX_JITTER = 0.1


@dataclass
class Call:
    provider: Provider
    method: str
    arguments: tuple[object, ...]
    channel: Channel
    seconds: float = 0

    def __call__(self) -> object:
        """Return the result, or the error."""
        began = time.monotonic()
        result = boundary.call(self.provider, self.method, self.arguments, self.channel)
        self.seconds = time.monotonic() - began
        return result


def run(work: Work[T]) -> T:
    result = None
    while True:
        try:
            call = work.send(result)
        except StopIteration as finished:
            value: T = finished.value
            return value
        result = call()


def ask(
    provider: Provider, method: str, *arguments: object, budget: Budget, attempt: PaymentAttempt | None = None
) -> Work[Any]:
    """For a call that is safe to repeat as it is."""
    calls = Round(provider, method, budget, attempt)
    return calls.retrying(lambda: calls.once(*arguments))


@dataclass
class Round:
    """The tries that one caller makes at one of a provider's methods."""

    provider: Provider
    method: str
    budget: Budget
    attempt: PaymentAttempt | None
    #: Give it if it has just been read.
    known: Condition | None = None
    #: False while the last try is sure to have changed nothing at the provider.
    was_sent: bool = False

    def retrying(self, one_try: Callable[[], Work[T]]) -> Work[T]:
        """Try until there is an answer, with waits that double. Raise one of `NO_ANSWER` if none comes."""
        try:
            if self.budget.is_spent:
                raise OutcomeUnknown(f"No time was left to ask {self.provider.name}.")
            with waiting_on(self.provider) if self.budget.is_public else nullcontext():
                self.known = self.known or Condition.of(self.provider)
                is_probe, tries = self.known.admit(self.method, self.budget, self.attempt), 0
                while True:
                    try:
                        return (yield from one_try())
                    except CheckoutError as error:
                        tries += 1
                        if is_probe or (wait := self._wait_after(error, tries)) is None:
                            raise
                    time.sleep(wait)
        except NO_ANSWER as error:
            self._log(error)
            raise

    def once(self, *arguments: object) -> Work[Any]:
        provider, budget, self.was_sent = self.provider, self.budget, False
        timeout = max(provider.account.timeout(), provider.worker_timeout if budget.kind == "worker" else 0)
        # A kept connection may just have been closed, and then nobody could tell whether a refund was sent.
        channel = Channel(until=budget.until, timeout=timeout, keeps_connections=self.method != "refund")
        call = Call(provider, self.method, arguments, channel)
        result = yield call

        # A provider that made no request of ours may have a client of its own.
        is_unobserved = not channel.effects and not isinstance(result, ImproperlyConfigured)
        self.was_sent = any(channel.effects) or is_unobserved
        # A page that gave up early has learnt nothing: the provider may be serving those who wait longer.
        gave_up = isinstance(result, Exception) and budget.kind == "page" and budget.is_spent
        if self.known and not (gave_up and budget.seconds < min(timeout, provider.account.deadline())):
            self.known.record(self.method, result, self.attempt)
        signals.provider_called.send_robust(
            type(provider),
            account=provider.account.name,
            provider=provider.code,
            call=self.method,
            seconds=call.seconds,
            outcome=_outcome(result),
        )
        if isinstance(result, Exception):
            raise result
        return result

    def _wait_after(self, error: CheckoutError, tries: int) -> float | None:
        now, budget = time.monotonic(), self.budget
        wait = max(FIRST_WAIT * 2.0 ** (tries - 1) + random.uniform(0, MAX_JITTER), error.retry_after or 0)
        # OBH is still busy with a try that timed out. Asking how that is going costs no try.
        has_timed_out = tries > 1 and now > budget.started + self.provider.account.timeout()
        may_retry = tries < budget.tries or (error.trouble is Trouble.UNREADY and has_timed_out)
        return wait if error.retryable and may_retry and now + wait < budget.until else None

    def _log(self, error: Exception) -> None:
        if isinstance(error, CheckoutError):
            error.attempt = self.attempt
        about: dict[str, Any] = {"attempt": self.attempt, "request_id": getattr(error, "request_id", None)}
        if isinstance(error, boundary.ProviderFault):
            log(logging.ERROR, "A provider's code failed. %s\n%s", str(error), error.trace, **about)
        elif isinstance(error, ImproperlyConfigured):
            log(logging.ERROR, "A setting is unusable: %s", str(error), **about)
        elif isinstance(error, ServiceRefused) and was_called(error):
            log(logging.ERROR, "The shop was refused. %s", str(error), **about)
        elif was_called(error):
            log(logging.WARNING, "A call settled nothing. %s", str(error), **about)


def _outcome(result: object) -> str:
    if isinstance(result, OutcomeUnknown):
        return {Trouble.SILENT: "no_answer", Trouble.BUSY: "busy"}.get(result.trouble, "unclear")
    if isinstance(result, Exception):
        return "refused"
    return "declined" if isinstance(result, Declined) else "ok"


def was_called(error: Exception) -> bool:
    return getattr(error, "trouble", None) not in (Trouble.NOT_CALLED, Trouble.CROWDED)


def bank_of(attempt: PaymentAttempt, code: str) -> Bank:
    """The bank's address follows today's settings, so the attempt must be of today's environment."""
    account = attempt.merchant
    if attempt.environment != account.environment():
        raise account.error(
            "SIMULATOR", f"has changed, so the {attempt.environment} attempt {attempt} must wait."
        )
    return registry.installed(code)(account)
