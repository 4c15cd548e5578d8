"""Runs many customers on a few threads."""

import heapq
import threading
import time
from collections import Counter
from collections.abc import Iterable

from benchmarks.soak import clock
from benchmarks.soak.customers import Steps


class Crowd:
    """A new customer comes only when no earlier one is ready, so the load follows the shop's speed."""

    def __init__(self, visits: Iterable[Steps[None]], threads: int) -> None:
        self.started = self.steps = 0
        self.errors: Counter[str] = Counter()
        self._to_come = list(visits)[::-1]
        self._waiting: list[tuple[float, int, Steps[None]]] = []
        self._busy, self._lock = 0, threading.Lock()
        for _ in range(threads):
            threading.Thread(target=self._work, daemon=True).start()

    def is_idle_for(self, seconds: float) -> bool:
        """Whether everyone has left, or will do nothing for that long."""
        with self._lock:
            is_due = self._waiting and self._waiting[0][0] <= clock.now() + seconds
            return not (self._to_come or self._busy or is_due)

    def close_the_door(self) -> None:
        with self._lock:
            self._to_come.clear()

    def _work(self) -> None:
        while True:
            if visit := self._next_ready():
                self._step(visit)
            else:
                time.sleep(0.1)

    def _next_ready(self) -> Steps[None] | None:
        with self._lock:
            if self._waiting and self._waiting[0][0] <= clock.now():
                visit = heapq.heappop(self._waiting)[2]
            elif self._to_come:
                visit = self._to_come.pop()
                self.started += 1
            else:
                return None
            self._busy += 1
            self.steps += 1
            return visit

    def _step(self, visit: Steps[None]) -> None:
        pause = problem = None
        try:
            pause = next(visit, None)
        except Exception as error:
            problem = f"{type(error).__name__}: {error}"
        with self._lock:
            self._busy -= 1
            if problem:
                self.errors[problem] += 1
            if pause is not None:
                heapq.heappush(self._waiting, (clock.now() + pause, id(visit), visit))
