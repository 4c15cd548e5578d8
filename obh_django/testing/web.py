"""What the server and the stand-ins behind it pass to each other."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from email.message import Message
from functools import cached_property
from typing import Any
from urllib.parse import parse_qsl


@dataclass(frozen=True)
class Request:
    method: str
    path: tuple[str, ...]
    query_string: str
    headers: Message
    body: bytes

    @cached_property
    def query(self) -> dict[str, str]:
        return dict(parse_qsl(self.query_string))

    @cached_property
    def form(self) -> dict[str, str]:
        return dict(parse_qsl(self.body.decode(errors="replace")))

    @cached_property
    def json(self) -> dict[str, Any]:
        """The body's JSON object. Any other body has no fields."""
        try:
            document = json.loads(self.body)
        except (ValueError, RecursionError):
            return {}
        is_json = self.headers.get_content_type() == "application/json"
        return document if is_json and isinstance(document, dict) else {}

    @property
    def bearer(self) -> str:
        scheme, _, token = self.headers.get("Authorization", "").partition(" ")
        return token if scheme == "Bearer" else ""


@dataclass(frozen=True)
class Response:
    status: int
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Operation:
    """A call to an API, recognised but not yet carried out. `run` takes the fault that it suffers."""

    kind: str
    target: str
    run: Callable[[str | None], Response]
    #: The faults that mean something for this call. Others wait for another call.
    faults: frozenset[str]


NOT_FOUND = Response(404, b"<h1>Not found</h1>")


def json_response(status: int, document: object, headers: dict[str, str] | None = None) -> Response:
    body = json.dumps(document, ensure_ascii=False).encode(errors="replace")
    return Response(status, body, {"Content-Type": "application/json", **(headers or {})})
