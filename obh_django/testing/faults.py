"""The ways in which the stand-in misbehaves on request."""

import random
import threading
from dataclasses import dataclass, field

#: Answered with OBH's own error, before anything is done.
REFUSALS = {
    "outage": (503, "PROVIDER_UNAVAILABLE"),
    "internal_error": (500, "INTERNAL_ERROR"),
    "rate_limited": (429, "RATE_LIMITED"),
    "revoked_key": (401, "AUTH_INVALID"),
    "inactive": (403, "SERVICE_INACTIVE"),
    "retired": (410, "ENDPOINT_RETIRED"),
}
#: OBH does the work, but the answer is spoilt on its way.
SPOILT = ("lost_answer", "cut_answer", "drip", "hang", "html_502", "unknown_status", "bad_url", "null_url")
#: These happen only to a create.
CREATE_ONLY = ("provider_error", "order_conflict", "idempotency_conflict")
NAMES = (*REFUSALS, *SPOILT, *CREATE_ONLY, "lost_request", "redirect")
#: These pass by themselves, and quickly.
PASSING = tuple(
    name
    for name in NAMES
    if name not in {"revoked_key", "inactive", "retired", "redirect", "drip", "hang", "rate_limited"}
    and not name.endswith("conflict")
)


@dataclass
class _Planned:
    name: str
    times: int | None
    on: str


@dataclass
class Faults:
    #: The share of calls that suffer one of PASSING.
    rate: float = 0
    _planned: list[_Planned] = field(default_factory=list)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def inject(self, name: str, *, times: int | None = 1, on: str = "any") -> None:
        """Spoil the next `times` calls, or all of them if None. `on` is create, read, gateways or any."""
        if name not in NAMES:
            raise ValueError(f"There is no fault {name!r}. Choose from {', '.join(NAMES)}.")
        if on not in ("any", "create", "read", "gateways") or (times is not None and times < 1):
            raise ValueError("on must be any, create, read or gateways, and times at least 1 or None.")
        with self._lock:
            self._planned.append(_Planned(name, times, "create" if name in CREATE_ONLY else on))

    def clear(self) -> None:
        with self._lock:
            self._planned.clear()

    def take(self, call: str) -> str | None:
        with self._lock:
            for planned in self._planned:
                if planned.on in ("any", call) and planned.times != 0:
                    planned.times = None if planned.times is None else planned.times - 1
                    return planned.name
        if random.random() < self.rate:
            return random.choice([name for name in PASSING if call == "create" or name not in CREATE_ONLY])
        return None
