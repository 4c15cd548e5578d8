"""The ways in which the stand-ins misbehave on request."""

import random
import threading
from collections.abc import Collection
from dataclasses import dataclass, field

#: The provider does nothing, and says so.
REFUSED = ("outage", "internal_error", "rate_limited", "revoked_key", "inactive")
#: The request never reaches the provider.
DIVERTED = ("lost_request", "redirect")
#: The provider does the work, but the answer is spoilt on its way.
SPOILT = ("lost_answer", "cut_answer", "empty_answer", "drip", "hang", "html_502")
#: The provider does the work, and its answer makes no sense.
ODD = ("unknown_status", "bad_url", "null_url")
#: These happen only to a call that starts a payment.
CREATE_ONLY = (
    "provider_error",
    "order_conflict",
    "idempotency_conflict",
    "payment_conflict",
    "gateway_not_available",
    "live_not_available",
)
#: These can happen to any call.
COMMON = frozenset((*REFUSED, *DIVERTED, *SPOILT))
NAMES = (*REFUSED, "retired", *SPOILT, *ODD, *CREATE_ONLY, *DIVERTED)
#: These pass by themselves, and quickly.
PASSING = (
    *("outage", "internal_error", "lost_request", "provider_error"),
    *("lost_answer", "cut_answer", "empty_answer", "html_502", *ODD),
)

_OBH_CALLS = ("create", "read", "gateways", "ping", "report")
_BANK_CALLS = ("open", "inquire", "verify", "settle", "refund", "refund_lookup", "deliver", "eligible")
#: The kinds of call that each value of `on` stands for.
_ON = {kind: {kind} for kind in (*_OBH_CALLS, *_BANK_CALLS, "login")} | {
    "any": {*_OBH_CALLS, *_BANK_CALLS},
    "create": {"create", "open"},
    "read": {"read", "inquire", "verify"},
}


@dataclass
class _Planned:
    name: str
    times: int | None
    kinds: set[str]


@dataclass
class Faults:
    #: The share of calls that suffer one of PASSING.
    rate: float = 0
    _planned: list[_Planned] = field(default_factory=list)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def inject(self, name: str, *, times: int | None = 1, on: str = "any") -> None:
        """Spoil the next `times` calls, or all of them if None. `on` is a kind of call, or any."""
        if name not in NAMES:
            raise ValueError(f"There is no fault {name!r}. Choose from {', '.join(NAMES)}.")
        if on not in _ON or (times is not None and times < 1):
            raise ValueError(f"on must be one of {', '.join(_ON)}, and times at least 1 or None.")
        if name in CREATE_ONLY and on != "open":
            on = "create"
        with self._lock:
            self._planned.append(_Planned(name, times, _ON[on]))

    def clear(self) -> None:
        with self._lock:
            self._planned.clear()

    def take(self, kind: str, possible: Collection[str]) -> str | None:
        """The fault, among those `possible`, that a call of this kind suffers now."""
        with self._lock:
            for planned in self._planned:
                if kind in planned.kinds and planned.name in possible and planned.times != 0:
                    planned.times = None if planned.times is None else planned.times - 1
                    return planned.name
        if possible and random.random() < self.rate:
            return random.choice([name for name in PASSING if name in possible])
        return None
