"""Runs many customers on a few threads."""

import heapq
import threading
import time
from collections import Counter
from collections.abc import Iterator

from benchmarks.soak.customers import Steps


class Crowd:
    """A new customer comes only when no earlier one is ready, so the load follows the shop's speed."""

    def __init__(self, visits: Iterator[Steps[None]], threads: int) -> None:
        self.started = self.steps = 0
        self.errors: Counter[str] = Counter()
        self.stop = threading.Event()
        self._visits, self._lock = visits, threading.Lock()
        self._waiting: list[tuple[float, int, Steps[None]]] = []
        self._threads = [threading.Thread(target=self._work, daemon=True) for _ in range(threads)]
        for thread in self._threads:
            thread.start()

    def wait(self, seconds: float) -> bool:
        """Return whether everyone has left."""
        until = time.monotonic() + seconds
        for thread in self._threads:
            thread.join(max(0, until - time.monotonic()))
        return not any(thread.is_alive() for thread in self._threads)

    def _work(self) -> None:
        while not self.stop.is_set():
            with self._lock:
                visit = self._next_ready()
                if visit is None and not self._waiting:
                    return
                self.steps += visit is not None
            if visit is None:
                time.sleep(0.1)
            else:
                self._step(visit)

    def _next_ready(self) -> Steps[None] | None:
        if self._waiting and self._waiting[0][0] <= time.monotonic():
            return heapq.heappop(self._waiting)[2]
        visit = next(self._visits, None)
        self.started += visit is not None
        return visit

    def _step(self, visit: Steps[None]) -> None:
        try:
            pause = next(visit, None)
        except Exception as error:
            with self._lock:
                self.errors[f"{type(error).__name__}: {error}"] += 1
            return
        if pause is not None:
            with self._lock:
                heapq.heappush(self._waiting, (time.monotonic() + pause, id(visit), visit))
