"""One HTTP exchange, bounded in time and size, that knows whether its request was sent. It knows no provider."""

import json
import os
import re
import socket
import ssl
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import requests
from django.utils import timezone
from django.utils.http import parse_http_date_safe
from requests.adapters import HTTPAdapter

from obh_django.providers.errors import NoAnswer

MAX_ANSWER_BYTES = 256 * 1024
#: How long a connection is kept after its last answer. A NAT forgets an idle one without a word, and a call
#: on it would only time out.
MAX_CONNECTION_SECONDS = 60


class NeverSent(NoAnswer):
    """No connection was made, so the provider cannot have acted."""


class Tls(NamedTuple):
    provider: str
    ciphers: str | None


@dataclass(frozen=True, kw_only=True)
class Response:
    """An answer at any HTTP status."""

    status_code: int
    headers: Mapping[str, str] = field(repr=False)
    content: bytes = field(repr=False)

    @property
    def ok(self) -> bool:
        return self.status_code < 400

    @property
    def text(self) -> str:
        return self.content.decode(errors="replace")

    def json(self) -> Any:
        try:
            return json.loads(self.content)
        except (ValueError, RecursionError):
            raise self.unreadable() from None

    def unreadable(self) -> NoAnswer:
        """The error to raise for an answer that is not in the bank's own form."""
        return NoAnswer(f"no readable answer came with HTTP {self.status_code}")

    @property
    def retry_after(self) -> float | None:
        value = self.headers.get("Retry-After", "").strip()
        if re.fullmatch(r"[0-9]{1,9}", value):
            return int(value)
        moment = parse_http_date_safe(value)
        return None if moment is None else max(0, moment - timezone.now().timestamp())


def exchange(
    request: requests.Request, *, seconds: float, proxy: str | None, tls: Tls, keep: bool
) -> Response:
    """`keep` allows a kept connection. The error's message holds nothing of the request."""
    if seconds <= 0:
        raise NeverSent("no time was left")
    prepared = request.prepare()
    adapter = _kept_adapter(tls, os.getpid()) if keep else _Adapter(tls)
    thread = _Exchange(adapter, prepared, seconds, proxy)
    thread.start()
    thread.join(seconds)
    with thread.lock:
        thread.is_abandoned = True
    if not keep:
        adapter.close()
    if isinstance(thread.result, Response):
        return thread.result
    raise (NeverSent if thread.is_connecting else NoAnswer)(thread.result)


class _Exchange(threading.Thread):
    """requests times each socket read, so only a thread can bound a dripping answer or a stuck DNS look-up."""

    def __init__(
        self, adapter: HTTPAdapter, request: requests.PreparedRequest, seconds: float, proxy: str | None
    ) -> None:
        super().__init__(daemon=True)
        self.adapter, self.request, self.seconds, self.proxy = adapter, request, seconds, proxy
        self.result: Response | str = f"timed out after {seconds:.3g} s"
        self.lock = threading.Lock()
        self.is_connecting = self.is_abandoned = False

    def run(self) -> None:
        try:
            options = _network_options(str(self.request.url), self.proxy)
            with self.adapter.send(self.request, timeout=self.seconds, stream=True, **options) as response:
                body = b""
                for chunk in response.iter_content(1024):
                    body += chunk
                    if len(body) > MAX_ANSWER_BYTES or self.is_abandoned:
                        raise NoAnswer("the answer was too long or too slow")
                self.result = Response(
                    status_code=response.status_code, headers=response.headers, content=body
                )
        except Exception as error:
            self.result = _cause_of(error)  # The error itself, and its traceback, hold the credentials.

    def begin_sending(self) -> None:
        with self.lock:
            if self.is_abandoned:
                raise TimeoutError  # The caller has been told that it was never sent.
            self.is_connecting = False


def _this_exchange() -> _Exchange:
    thread = threading.current_thread()
    assert isinstance(thread, _Exchange)
    return thread


class _Adapter(HTTPAdapter):
    """Unlike a session, an adapter is thread-safe and knows no cookies, redirects or .netrc."""

    def __init__(self, tls: Tls) -> None:
        super().__init__(pool_maxsize=128)
        self.tls = tls

    def get_connection_with_tls_context(self, *args: Any, **kwargs: Any) -> Any:
        _this_exchange().is_connecting = True
        pool = super().get_connection_with_tls_context(*args, **kwargs)
        pool.ConnectionCls = _watched(type(pool).ConnectionCls)
        return pool

    def build_connection_pool_key_attributes(self, request: Any, verify: Any, cert: Any = None) -> Any:
        host, _options = super().build_connection_pool_key_attributes(request, verify, cert)
        if host["scheme"] != "https":
            return host, {}
        bundle = verify if isinstance(verify, str) else requests.utils.DEFAULT_CA_BUNDLE_PATH
        return host, {"ssl_context": _tls_context(self.tls, bundle), "cert_reqs": "CERT_REQUIRED"}

    def cert_verify(self, *args: Any, **kwargs: Any) -> None:
        """The context checks certificates. This would read the CA bundle again for each connection."""


@cache
def _watched(connection_class: Any) -> type:
    class Connection(connection_class):  # type: ignore[misc]
        answered_at = 0.0

        @property
        def is_connected(self) -> bool:
            """The pool asks this before it reuses a connection, and connects again if not."""
            return time.monotonic() - self.answered_at < MAX_CONNECTION_SECONDS and super().is_connected

        def request(self, *args: Any, **kwargs: Any) -> None:
            """Tell the exchange when DNS, the proxy and TLS are behind it."""
            if self.sock is None:
                self.connect()
            _this_exchange().begin_sending()
            super().request(*args, **kwargs)

        def getresponse(self) -> Any:
            response = super().getresponse()
            self.answered_at = time.monotonic()
            return response

    return Connection


class _ResumingContext(ssl.SSLContext):
    """Offers each host its last TLS session, which saves a new connection a round trip under TLS 1.2."""

    def __init__(self, protocol: int) -> None:
        self._sessions: dict[str, ssl.SSLSession | None] = {}

    def wrap_socket(self, sock: socket.socket, *, server_hostname: str) -> ssl.SSLSocket:  # type: ignore[override]
        # The session is taken out, so that a host which fails on it is not offered it again.
        session = self._sessions.pop(server_hostname, None)
        wrapped = super().wrap_socket(sock, server_hostname=server_hostname, session=session)
        self._sessions[server_hostname] = wrapped.session
        return wrapped


@cache
def _tls_context(tls: Tls, bundle: str) -> ssl.SSLContext:
    location: dict[str, Any] = {"capath" if os.path.isdir(bundle) else "cafile": bundle}
    context = _ResumingContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(**location)
    if tls.ciphers:
        context.set_ciphers(tls.ciphers)
    return context


@cache
def _kept_adapter(tls: Tls, process_id: int) -> HTTPAdapter:
    """Kept connections. A forked process must not share its parent's."""
    return _Adapter(tls)


def _network_options(url: str, proxy: str | None) -> dict[str, Any]:
    """The proxy, and the CA bundle that the environment asks for."""
    if url.startswith("http:"):  # Only loopback is plain, and a proxy would get credentials in the clear.
        return {}
    bundle = os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE")
    proxies = {"https": proxy} if proxy else requests.utils.get_environ_proxies(url)
    return {"proxies": proxies, "verify": bundle or True}


def _cause_of(error: BaseException) -> str:
    if isinstance(error, NoAnswer):
        return str(error)
    root = error
    while deeper := root.__cause__ or root.__context__:
        root = deeper
    if isinstance(error, requests.exceptions.ProxyError):
        status = re.search(r"Tunnel connection failed: ([0-9]{3})", str(root))
        if status and status[1] == "407":
            return "the proxy refused its credentials with HTTP 407"
        return f"the proxy answered HTTP {status[1]}" if status else "the proxy cannot be reached"
    if isinstance(root, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted: {root.verify_message}"
    if isinstance(root, ssl.SSLError):
        return f"TLS failed: {root.reason}"
    return next((words for kind, words in _CAUSES if isinstance(root, kind)), type(error).__name__)


_CAUSES = (
    (socket.gaierror, "DNS did not find its host"),
    (ConnectionRefusedError, "the connection was refused"),
    (ConnectionError, "the connection was closed"),
    (TimeoutError, "timed out"),
    (FileNotFoundError, "the CA bundle is missing"),
    (requests.exceptions.InvalidSchema, "a SOCKS proxy needs PySocks"),
)
