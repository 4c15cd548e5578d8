"""A queue of the worker's, with threads of its own, so that trouble in one lane holds up no other."""

import threading
from collections import deque
from collections.abc import Callable

from django.db import connections

BATCH_SIZE = 500
#: A thread that finds no work looks once more after this. Connecting to the database costs more than a job does.
LINGER_SECONDS = 0.1


class Lane:
    """Runs jobs, which it knows by id, in up to `size` threads. With a size of 0 it runs them in the caller's.

    `find` gives the most urgent ids that are due, but for those in the set that it is passed. `run` makes its job no
    longer due, or else returns False. A thread keeps its database connection until it finds nothing more to do.
    Every thread but the first is one of the `spare_threads` that all lanes share.
    """

    def __init__(
        self,
        find: Callable[[set[int]], list[int]],
        run: Callable[[int], bool],
        on_error: Callable[[], None],
        *,
        size: int,
        spare_threads: threading.Semaphore,
    ) -> None:
        self.find, self.run, self.on_error = find, run, on_error
        self.size, self.spare_threads = size, spare_threads
        self.queue: deque[int] = deque()
        self.running: set[int] = set()
        #: Jobs that are still due after their turn. They wait for the next pass.
        self.passed_over: set[int] = set()
        self.threads = 0
        #: How many of the threads are about to look for work once more.
        self.lingering = 0
        #: Guards the five above, and is notified when a thread ends.
        self.changed = threading.Condition()

    def begin_pass(self) -> None:
        """Forget the queue, so that newer and more urgent work goes ahead of a backlog."""
        with self.changed:
            self.queue.clear()
            self.passed_over.clear()

    def wake(self) -> None:
        if self.size == 0:
            return self._drain()
        with self.changed:
            if self.lingering:
                return
            if self.threads == 0 or (self.threads < self.size and self.spare_threads.acquire(blocking=False)):
                threading.Thread(target=self._drain_in_a_thread, name="obh-worker", daemon=True).start()
                self.threads += 1

    def wait(self, seconds: float) -> bool:
        """Return whether it has come to rest."""
        with self.changed:
            return self.changed.wait_for(lambda: self.threads == 0, seconds)

    def _drain_in_a_thread(self) -> None:
        while (pk := self._take_or_end()) is not None:
            try:
                self._run(pk)
            except BaseException:  # Such as a receiver that calls sys.exit().
                self.on_error()

    def _take_or_end(self) -> int | None:
        """A thread is counted out in the step that finds no work, or a wake() at that instant would start no other."""
        with self.changed:
            try:
                if (pk := self._take()) is None:
                    self._linger()
                    pk = self._take()
                if pk is not None:
                    if self.queue:
                        self.wake()
                    return pk
            except Exception:
                self.on_error()
            self.threads -= 1
            if self.threads:
                self.spare_threads.release()
            self.changed.notify_all()
            connections.close_all()
            return None

    def _linger(self) -> None:
        self.lingering += 1
        self.changed.wait(LINGER_SECONDS)
        self.lingering -= 1

    def _drain(self) -> None:
        while (pk := self._take()) is not None:
            self._run(pk)

    def _take(self) -> int | None:
        if not self.queue:
            self.queue.extend(dict.fromkeys(self.find(self.running | self.passed_over)))
        if not self.queue:
            return None
        self.running.add(self.queue[0])
        return self.queue.popleft()

    def _run(self, pk: int) -> None:
        is_done = False
        try:
            is_done = self.run(pk)
        finally:
            with self.changed:
                self.running.discard(pk)
                if not is_done:
                    self.passed_over.add(pk)
