"""A TCP proxy that makes loopback as slow as a network, handshakes included."""

import socket
import threading
import time
from contextlib import suppress
from queue import SimpleQueue
from socketserver import BaseRequestHandler, ThreadingTCPServer


class DelayingProxy(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, to_port: int, round_trip: float) -> None:
        super().__init__(("127.0.0.1", 0), _Connection)
        self.to_port, self.round_trip = to_port, round_trip


class _Connection(BaseRequestHandler):
    server: DelayingProxy

    def handle(self) -> None:
        # The kernel has accepted at once, so the client's first bytes wait out TCP's handshake here.
        time.sleep(self.server.round_trip)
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
