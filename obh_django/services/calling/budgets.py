"""How long a caller can wait."""

import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal, Self

from obh_django import conf
from obh_django.accounts import Account
from obh_django.exceptions import OutcomeUnknown, Trouble
from obh_django.models import schedule
from obh_django.providers.provider import Provider

PAGE_SECONDS = 3
#: Short enough that waiting for a thread and then calling both fit in a lease.
WORKER_SECONDS = schedule.LEASE.total_seconds() / 3


@dataclass(frozen=True)
class Budget:
    """For one round of calls. Its time starts when it is made."""

    kind: Literal["page", "customer", "worker"]
    tries: int
    seconds: float
    #: Staff, or the shop's code, asked for this very call, so it is made even if the provider is down.
    insists: bool = False
    #: The shop's code and the worker may probe a provider that is down a little sooner than a visitor's page.
    probes_early: bool = False
    started: float = field(default_factory=time.monotonic)

    @classmethod
    def page(cls, account: Account, *, insists: bool = False) -> Self:
        """A page that is only waiting, and will reload."""
        return cls("page", 1, min(PAGE_SECONDS, account.deadline()), insists)

    @classmethod
    def customer(cls, account: Account, *, insists: bool = False, probes_early: bool = False) -> Self:
        """Someone who has just pressed Pay, or come back."""
        return cls("customer", account.max_tries(), account.deadline(), insists, probes_early)

    @classmethod
    def worker(cls, *, insists: bool = False) -> Self:
        return cls("worker", 1, WORKER_SECONDS, insists, probes_early=True)

    @property
    def until(self) -> float:
        return self.started + self.seconds

    @property
    def is_spent(self) -> bool:
        return time.monotonic() >= self.until

    @property
    def is_public(self) -> bool:
        """Whether a web worker waits for it on behalf of a visitor."""
        return self.kind != "worker" and not self.insists


_waiting: Counter[str] = Counter()
_lock = threading.Lock()


@contextmanager
def waiting_on(provider: Provider) -> Iterator[None]:
    """Keeps some of this process's threads and database connections free, whatever one provider does."""
    limit = conf.max_waiting()
    with _lock:
        if _waiting[provider.code] >= limit:
            message = f"{limit} pages are already waiting for {provider.name}. Try again."
            raise OutcomeUnknown(message, trouble=Trouble.CROWDED)
        _waiting[provider.code] += 1
    try:
        yield
    finally:
        with _lock:
            _waiting[provider.code] -= 1
