"""One HTTP exchange with OBH, bounded in time and size."""

import math
import os
import queue  # Not its names: gevent may patch them after this import.
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import requests
from requests.adapters import HTTPAdapter

from obh_django import conf
from obh_django.exceptions import OutcomeUnknown

MAX_ANSWER_BYTES = 256 * 1024
MAX_CONNECTION_SECONDS = 60


@dataclass(frozen=True, kw_only=True)
class Response:
    status: int
    headers: Mapping[str, str] = field(repr=False)
    body: bytes = field(repr=False)


class _Pool:
    """Kept connections, and the threads that use them."""

    def __init__(self) -> None:
        self._adapter, self._renewed_at = HTTPAdapter(), -math.inf
        self._jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._idle = threading.Semaphore(0)

    def adapter(self) -> HTTPAdapter:
        """Unlike a session, an adapter is thread-safe and knows no cookies, redirects or .netrc."""
        # A NAT forgets an idle connection without a word, and a call on it would only time out.
        if time.monotonic() - self._renewed_at > MAX_CONNECTION_SECONDS:
            self._adapter, self._renewed_at = HTTPAdapter(pool_maxsize=128), time.monotonic()
        return self._adapter

    def submit(self, job: Callable[[], None]) -> None:
        # Not ThreadPoolExecutor: the process would wait at exit for a call that was given up on.
        if not self._idle.acquire(blocking=False):
            threading.Thread(target=self._work, daemon=True).start()
        self._jobs.put(job)

    def _work(self) -> None:
        while True:
            self._jobs.get()()
            self._idle.release()


@cache
def _pool(process_id: int) -> _Pool:
    """One for each process, so that a forked worker never writes to its parent's sockets."""
    return _Pool()


def _network_options(url: str) -> dict[str, Any]:
    """The proxy and the CA bundle that the environment asks for."""
    if url.startswith("http:"):  # Only loopback is plain, and a proxy would get the key in the clear.
        return {}
    options = requests.Session().merge_environment_settings(url, {}, None, None, None)
    return {"proxies": options["proxies"], "verify": options["verify"]}


def exchange(
    method: str, path: str, *, body: bytes | None, headers: dict[str, str], seconds: float
) -> Response:
    base_url, key = conf.base_url(), conf.service_key()
    pool = _pool(os.getpid())
    give_up_at = time.monotonic() + seconds
    results: queue.SimpleQueue[Response | str] = queue.SimpleQueue()

    def call() -> Response | str:
        authorized = {**headers, "Accept": "application/json", "Authorization": f"Bearer {key.value}"}
        request = requests.Request(method, base_url + path, headers=authorized, data=body).prepare()
        with pool.adapter().send(
            request, timeout=seconds, stream=True, **_network_options(base_url)
        ) as response:
            content = b""
            for chunk in response.iter_content(1024):
                content += chunk
                if len(content) > MAX_ANSWER_BYTES or time.monotonic() > give_up_at:
                    return "the answer was too long or too slow"
            return Response(status=response.status_code, headers=response.headers, body=content)

    def run() -> None:
        try:
            results.put(call())
        except Exception as error:
            # Only the name leaves this thread: the traceback holds the Authorization header.
            results.put(type(error).__name__)

    # requests times each socket read, so only a thread can bound a dripping answer or a stuck DNS look-up.
    pool.submit(run)
    try:
        result = results.get(timeout=seconds)
    except queue.Empty:
        result = f"timed out after {seconds:.3g} s"
    if isinstance(result, str):
        raise OutcomeUnknown(f"OBH did not answer ({result}). Try again later, under the same key.")
    return result
