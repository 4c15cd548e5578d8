"""Makes loopback as slow as a network: a proxy delays the bytes, and the client waits for TCP's handshake."""

import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from socketserver import BaseRequestHandler, ThreadingTCPServer
from typing import Any
from unittest import mock


@contextmanager
def slow_connects(port: int, round_trip: float) -> Iterator[None]:
    """In this process, connect() to that port takes a round trip.

    No proxy can do this, since the kernel accepts at once. A client would then read its CA bundle for free,
    while the proxy was waiting.
    """
    connect = socket.socket.connect

    def slowly(sock: socket.socket, address: Any) -> None:
        if address == ("127.0.0.1", port):
            time.sleep(round_trip)
        connect(sock, address)

    with mock.patch.object(socket.socket, "connect", slowly):
        yield


class DelayingProxy(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, to_port: int, round_trip: float) -> None:
        super().__init__(("127.0.0.1", 0), _Connection)
        self.to_port, self.round_trip = to_port, round_trip


class _Connection(BaseRequestHandler):
    server: DelayingProxy

    def handle(self) -> None:
        one_way = self.server.round_trip / 2
        with socket.create_connection(("127.0.0.1", self.server.to_port)) as upstream:
            answers = threading.Thread(target=_carry, args=(upstream, self.request, one_way), daemon=True)
            answers.start()
            _carry(self.request, upstream, one_way)
            answers.join()


def _carry(source: socket.socket, sink: socket.socket, delay: float) -> None:
    """Chunks travel together, so one that follows another is not delayed twice."""
    in_flight: SimpleQueue[tuple[float, bytes]] = SimpleQueue()

    def read() -> None:
        with suppress(OSError):
            while chunk := source.recv(65536):
                in_flight.put((time.monotonic() + delay, chunk))
        in_flight.put((0, b""))

    threading.Thread(target=read, daemon=True).start()
    with suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for arrives_at, chunk in iter(in_flight.get, (0, b"")):
            time.sleep(max(0, arrives_at - time.monotonic()))
            sink.sendall(chunk)
        sink.shutdown(socket.SHUT_WR)
