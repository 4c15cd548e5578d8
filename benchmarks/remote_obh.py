"""A stand-in OBH in a process of its own, so that its work is not charged to what is measured."""

import multiprocessing
import os
import ssl
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from tempfile import TemporaryDirectory
from unittest import mock

from obh_django.testing.server import StandIn


def _serve(pipe: Connection, certificate: str | None) -> None:
    server = StandIn()
    server.ledger.return_urls = ["http://127.0.0.1:8000/obh/return/"]
    if certificate:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate)
        server.socket = context.wrap_socket(server.socket, server_side=True)
    with server:
        pipe.send(server.url.replace("http:", "https:") if certificate else server.url)
        while True:
            command, value = pipe.recv()
            if command == "pay":
                server.ledger.finish(value, paid=True)
            else:
                server.latency = value
            pipe.send(None)


@contextmanager
def remote_obh(*, tls: bool = False) -> Iterator[Callable[[str, object], None]]:
    """Point the app at a new stand-in. Yields a function that takes ("pay", reference) or ("latency", seconds)."""

    def tell(command: str, value: object) -> None:
        ours.send((command, value))
        ours.recv()

    with TemporaryDirectory() as folder:
        certificate = f"{folder}/self-signed.pem"
        if tls:
            request = (
                "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=obh -addext subjectAltName=IP:127.0.0.1"
            )
            subprocess.run(
                [*request.split(), "-keyout", certificate, "-out", certificate],
                check=True,
                capture_output=True,
            )
        ours, theirs = multiprocessing.Pipe()
        process = multiprocessing.get_context("spawn").Process(
            target=_serve, args=(theirs, certificate if tls else None)
        )
        process.start()
        try:
            with mock.patch.dict(os.environ, OBH_BASE_URL=ours.recv(), REQUESTS_CA_BUNDLE=certificate):
                yield tell
        finally:
            process.terminate()
            process.join()
