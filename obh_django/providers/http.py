"""One HTTP exchange, bounded in time and size. It knows no provider."""

import json
import os
import re
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import requests
from django.utils import timezone
from django.utils.http import parse_http_date_safe
from requests.adapters import HTTPAdapter

MAX_ANSWER_BYTES = 256 * 1024
#: A NAT forgets an idle connection without a word, and a call on it would only time out.
MAX_CONNECTION_SECONDS = 60


class NoResponse(Exception):
    """Its message holds nothing of the request."""


@dataclass(frozen=True, kw_only=True)
class Response:
    status: int
    headers: Mapping[str, str] = field(repr=False)
    body: bytes = field(repr=False)

    @property
    def retry_after(self) -> float | None:
        value = self.headers.get("Retry-After", "").strip()
        if re.fullmatch(r"[0-9]{1,9}", value):
            return int(value)
        moment = parse_http_date_safe(value)
        return None if moment is None else max(0, moment - timezone.now().timestamp())


def json_object(body: bytes) -> dict[str, Any]:
    """The object in `body`, or an empty one if it holds anything else."""
    try:
        return as_object(json.loads(body))
    except (ValueError, RecursionError):
        return {}


def as_object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def exchange(request: requests.Request, *, seconds: float, proxy: str | None = None) -> Response:
    give_up_at = time.monotonic() + seconds
    results: list[Response | str] = []

    def call() -> None:
        try:
            results.append(_send(request.prepare(), seconds, give_up_at, proxy))
        except Exception as error:
            # Only a name leaves this thread: the error and its traceback hold the credentials.
            results.append(str(error) if isinstance(error, NoResponse) else type(error).__name__)

    # requests times each socket read, so only a thread can bound a dripping answer or a stuck DNS look-up.
    thread = threading.Thread(target=call, daemon=True)
    thread.start()
    thread.join(seconds)
    result = results[0] if results else f"timed out after {seconds:.3g} s"
    if isinstance(result, str):
        raise NoResponse(result)
    return result


def _send(
    request: requests.PreparedRequest, seconds: float, give_up_at: float, proxy: str | None
) -> Response:
    adapter = _adapter(os.getpid(), time.monotonic() // MAX_CONNECTION_SECONDS)
    options = _network_options(str(request.url), proxy)
    with adapter.send(request, timeout=seconds, stream=True, **options) as response:
        body = b""
        for chunk in response.iter_content(1024):
            body += chunk
            if len(body) > MAX_ANSWER_BYTES or time.monotonic() > give_up_at:
                raise NoResponse("the answer was too long or too slow")
        return Response(status=response.status_code, headers=response.headers, body=body)


@lru_cache(maxsize=1)
def _adapter(process_id: int, period: float) -> HTTPAdapter:
    """Kept connections, new in each period and after a fork.

    Unlike a session, an adapter is thread-safe and knows no cookies, redirects or .netrc.
    """
    return HTTPAdapter(pool_maxsize=128)


def _network_options(url: str, proxy: str | None) -> dict[str, Any]:
    """The proxy, and the CA bundle that the environment asks for."""
    if url.startswith("http:"):  # Only loopback is plain, and a proxy would get credentials in the clear.
        return {}
    options = requests.Session().merge_environment_settings(url, {}, None, None, None)
    return {"proxies": {"https": proxy} if proxy else options["proxies"], "verify": options["verify"]}
