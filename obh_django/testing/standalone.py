"""A stand-in that serves a shop in another process."""

import json
import threading
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

import requests

from obh_django.testing.banks import StandInBank
from obh_django.testing.ledger import SERVICE
from obh_django.testing.server import StandIn


def serve_shop(
    shop_url: str, port: int, *, state: Path | None = None, further_banks: Iterable[type[StandInBank]] = ()
) -> StandIn:
    """`shop_url` is where obh_django.urls is included. `state` is a file that keeps payments between runs."""
    server, shop_url = StandIn(port, further_banks), shop_url.rstrip("/")
    server.ledger.return_urls = [f"{shop_url}/return/"]
    server.ledger.deliver = partial(_post_webhook, f"{shop_url}/webhook/")
    if state:
        _keep_state(server, state)
    return server


def _post_webhook(url: str, body: bytes, headers: dict[str, str]) -> None:
    if (service := json.loads(body)["data"]["service"]) != SERVICE:
        url += f"{service}/"
    with requests.Session() as session, suppress(requests.RequestException):
        session.trust_env = False
        headers = {"Content-Type": "application/json", **headers}
        session.post(url, data=body, headers=headers, timeout=5, allow_redirects=False)


def _keep_state(server: StandIn, path: Path) -> None:
    lock = threading.Lock()

    def save() -> None:
        with lock:
            path.with_suffix(".new").write_text(json.dumps(server.ledger.dump()))
            path.with_suffix(".new").replace(path)

    if path.exists():
        server.ledger.load(json.loads(path.read_text()))
    server.after_post = save
