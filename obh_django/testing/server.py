"""One server on loopback for the stand-in OBH and the stand-in banks: HTTP, and what can go wrong with it."""

import socket
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self
from urllib.parse import urlsplit

from obh_django.testing import control, hosted, rules
from obh_django.testing.banks import StandInBank, built_in
from obh_django.testing.faults import Faults
from obh_django.testing.ledger import Ledger
from obh_django.testing.web import Operation, Request, Response


@dataclass(frozen=True)
class Call:
    """One request to an API. `target` is a create's key, a read's reference, or a bank's token."""

    kind: str
    target: str
    body: bytes
    fault: str | None
    provider: str = "obh"


class StandIn(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, port: int = 0, further_banks: Iterable[type[StandInBank]] = ()) -> None:
        self.closing = threading.Event()
        self.connections: set[socket.socket] = set()
        super().__init__(("127.0.0.1", port), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.latency = 0.0
        self.banks: dict[str, StandInBank] = {}
        self.ledger: Ledger = Ledger(bank_url=f"{self.url}/bank", banks=self.banks)
        #: The codes of the gateways that OBH offers.
        self.gateways = list(rules.GATEWAYS)
        #: False plays an OBH from before it took reports.
        self.has_finance = True
        #: `faults` strike OBH and every bank alike. Each of them also has its own.
        self.faults = Faults()
        self.own_faults = {"obh": Faults()}
        self.calls: list[Call] = []
        #: Called after each request that may have changed the ledger.
        self.after_post: Callable[[], object] = lambda: None
        for bank in (*built_in(), *further_banks):
            self.add_bank(bank)

    def add_bank(self, stand_in: type[StandInBank]) -> None:
        bank = stand_in(f"{self.url}/{stand_in.code}", clock=lambda: self.ledger.clock())
        self.banks[bank.code], self.own_faults[bank.code] = bank, bank.faults

    @property
    def reports(self) -> dict[str, dict[str, Any]]:
        """The last accepted report of each bank payment, by its reference."""
        return self.ledger.reports

    def add_service(self, name: str) -> dict[str, str]:
        """Register a further service at OBH, and return its settings."""
        return self.ledger.add_service(name)

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.closing.set()
        self.shutdown()
        self.server_close()
        for connection in list(self.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _Handler(BaseHTTPRequestHandler):
    server: StandIn
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        self.server.connections.add(self.connection)
        with suppress(OSError):  # Clients hang up, and are killed, on purpose.
            super().handle()
        self.server.connections.discard(self.connection)

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, tuple(url.path.strip("/").split("/")), url.query, self.headers, body)

        provider, fault = "obh", None
        if bank := self.server.banks.get(request.path[0]):
            provider, answer = bank.code, bank.route(replace(request, path=request.path[1:]))
        elif request.path[0] in ("api", "bank"):
            answer = hosted.route(self.server, request)
        else:
            answer = control.route(self.server, request)

        if isinstance(answer, Operation):
            fault = self.take_fault(provider, answer)
            self.server.calls.append(Call(answer.kind, answer.target, body, fault, provider))
            answer = self.carry_out(answer, fault)
        if bank or self.command == "POST":  # Merely opening a bank's page uses it up.
            self.server.after_post()
        self.send(answer, fault)

    do_POST = do_GET

    def take_fault(self, provider: str, operation: Operation) -> str | None:
        own = self.server.own_faults[provider].take(operation.kind, operation.faults)
        return own or self.server.faults.take(operation.kind, operation.faults)

    def carry_out(self, operation: Operation, fault: str | None) -> Response:
        if self.server.latency:
            self.server.closing.wait(self.server.latency)
        if fault in ("lost_request", "redirect"):
            return Response(301, headers={"Location": f"{self.server.url}/moved"})
        return operation.run(fault)

    def send(self, response: Response, fault: str | None) -> None:
        if fault == "html_502":
            response = Response(502, b"<html><h1>502 Bad Gateway</h1></html>")
        elif fault == "empty_answer" and response.body:
            response = replace(response, status=200, body=b"")
        status, body = response.status, response.body
        headers = {"Content-Type": "text/html; charset=utf-8", "Content-Length": str(len(body))}
        headers |= response.headers
        reason = self.responses[status][0] if status in self.responses else "Unknown"
        lines = [f"HTTP/1.1 {status} {reason}", *map(": ".join, headers.items()), "", ""]
        answer = "\r\n".join(lines).encode() + body

        if fault == "drip":
            for byte in answer:
                if not self.server.closing.wait(0.1):
                    self.wfile.write(bytes([byte]))
        elif fault == "hang":
            self.server.closing.wait(60)
        elif fault == "cut_answer":
            self.wfile.write(answer[: -len(body) // 2])
        elif fault not in ("lost_request", "lost_answer"):
            self.wfile.write(answer)
            return
        self.close_connection = True
