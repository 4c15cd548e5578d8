"""The stand-in OBH, over real HTTP on loopback."""

import json
import secrets
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self
from urllib.parse import parse_qs, urlsplit

from obh_django.testing import bank, faults, rules
from obh_django.testing.ledger import SERVICE_KEY, Ledger
from obh_django.testing.rules import Refusal

_SPOILT_FIELDS: dict[str | None, dict[str, str | None]] = {
    "unknown_status": {"status": "on_hold"},
    "bad_url": {"checkoutUrl": "javascript:alert(1)"},
    "null_url": {"checkoutUrl": None},
}


@dataclass(frozen=True)
class Call:
    """One request to the API. `target` is a create's key, or a read's reference."""

    kind: str
    target: str
    body: bytes
    fault: str | None


class StandIn(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, port: int = 0) -> None:
        self.closing = threading.Event()
        self.connections: set[socket.socket] = set()
        super().__init__(("127.0.0.1", port), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.latency = 0.0
        self.ledger = Ledger(bank_url=f"{self.url}/bank")
        self.faults = faults.Faults()
        self.calls: list[Call] = []
        self.after_post: Callable[[], object] = lambda: None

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
    fault: str | None = None

    def handle(self) -> None:
        self.server.connections.add(self.connection)
        with suppress(OSError):  # Clients hang up, and are killed, on purpose.
            super().handle()
        self.server.connections.discard(self.connection)

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def do_GET(self) -> None:
        self.fault, self.request_id = None, f"req_{secrets.token_hex(8)}"
        length = int(self.headers.get("Content-Length", 0))
        self.body = self.rfile.read(length)
        url = urlsplit(self.path)
        try:
            match self.command, *url.path.strip("/").split("/"):
                case "POST", "api", "v1", "payments":
                    self.serve_api("create", self.headers.get("Idempotency-Key", ""), self.create)
                case "GET", "api", "v1", "payments", reference:
                    self.serve_api("read", reference, self.read)
                case "GET", "api", "v1", "gateways":
                    self.serve_api("gateways", url.query, self.gateways)
                case _, "bank", reference:
                    self.serve_bank(reference)
                case "POST", "control", "fault":
                    self.plan_fault()
                case "GET", "control", "ledger":
                    self.send_json(200, self.server.ledger.dump())
                case _:
                    self.send(404, b"<h1>Not found</h1>")
        except Refusal as refusal:
            self.refuse(refusal)

    def do_POST(self) -> None:
        self.do_GET()
        self.server.after_post()

    def serve_api(self, kind: str, target: str, answer: Callable[[str], None]) -> None:
        self.fault = self.server.faults.take(kind)
        self.server.calls.append(Call(kind, target, self.body, self.fault))
        if self.server.latency:
            self.server.closing.wait(self.server.latency)
        if self.fault == "lost_request":
            self.close_connection = True
        elif self.fault == "redirect":
            self.send(301, b"", {"Location": f"{self.server.url}/moved"})
        elif self.fault == "retired" and kind == "gateways":
            self.send(404, b"<h1>Not found</h1>")
        elif self.fault in faults.REFUSALS:
            raise Refusal(*faults.REFUSALS[self.fault])
        elif self.headers.get("Authorization") != f"Bearer {SERVICE_KEY}":
            raise Refusal(401, "AUTH_INVALID")
        else:
            answer(target)

    def create(self, key: str) -> None:
        ledger = self.server.ledger
        request = rules.read_request(key, self.headers.get("Content-Type", ""), self.body, ledger.return_urls)
        if self.fault in ("order_conflict", "idempotency_conflict"):
            earlier_key = key if self.fault == "idempotency_conflict" else f"earlier-{self.request_id}"
            ledger.create(earlier_key, request | {"description": "An earlier payment"})
        payment, replayed = ledger.create(key, request, bank_fails=self.fault == "provider_error")
        headers = {"Idempotent-Replayed": "true"} if replayed else {}
        self.send_json(
            200 if replayed else 201, {"data": payment | _SPOILT_FIELDS.get(self.fault, {})}, headers
        )

    def read(self, reference: str) -> None:
        self.send_json(200, {"data": self.server.ledger.read(reference) | _SPOILT_FIELDS.get(self.fault, {})})

    def gateways(self, query: str) -> None:
        environment = "test" if parse_qs(query).get("simulator") == ["true"] else "live"
        self.send_json(
            200, {"data": [each | {"environment": environment} for each in rules.GATEWAYS.values()]}
        )

    def serve_bank(self, reference: str) -> None:
        payment = self.server.ledger.read(reference)
        if self.command == "GET":
            self.send(200, bank.page(payment, self.headers.get("Referer", "")))
        else:
            paid = parse_qs(self.body).get(b"action") == [b"pay"]
            self.send(303, b"", {"Location": self.server.ledger.finish(reference, paid=paid)})

    def plan_fault(self) -> None:
        try:
            plan = json.loads(self.body)
            self.server.faults.clear()
            if plan:
                self.server.faults.inject(**plan)
        except (TypeError, ValueError) as error:
            self.send_json(400, {"error": str(error)})
        else:
            self.send_json(200, {"data": plan})

    def refuse(self, refusal: Refusal) -> None:
        message = f"{refusal.code.replace('_', ' ').capitalize()}."
        error: dict[str, Any] = {"code": refusal.code, "message": message, "requestId": self.request_id}
        if refusal.field:
            error["details"] = [{"field": refusal.field, "message": "Not valid."}]
        self.send_json(
            refusal.status, {"error": error}, {"Retry-After": "1"} if refusal.status == 429 else {}
        )

    def send_json(self, status: int, document: object, headers: dict[str, str] | None = None) -> None:
        body = json.dumps(document, ensure_ascii=False).encode(errors="replace")
        self.send(status, body, {"Content-Type": "application/json", **(headers or {})})

    def send(self, status: int, body: bytes, headers: dict[str, str] | None = None) -> None:
        headers = {"X-Request-Id": self.request_id, **(headers or {})}
        if self.fault == "html_502":
            status, body, headers = 502, b"<html><h1>502 Bad Gateway</h1></html>", {}
        headers = {"Content-Type": "text/html; charset=utf-8", "Content-Length": str(len(body)), **headers}
        lines = [f"HTTP/1.1 {status} {self.responses[status][0]}", *map(": ".join, headers.items()), "", ""]
        answer = "\r\n".join(lines).encode() + body

        if self.fault == "drip":
            for byte in answer:
                if not self.server.closing.wait(0.1):
                    self.wfile.write(bytes([byte]))
        elif self.fault == "hang":
            self.server.closing.wait(60)
        elif self.fault == "cut_answer":
            self.wfile.write(answer[: -len(body) // 2])
        elif self.fault != "lost_answer":
            self.wfile.write(answer)
            return
        self.close_connection = True
