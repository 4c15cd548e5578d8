"""The stand-ins in a process of their own, so that their work is not charged to what is measured."""

import multiprocessing
import os
import ssl
import subprocess
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest import mock
from urllib.parse import urlsplit

import certifi

from benchmarks.delay import DelayingProxy, slow_connects
from benchmarks.support import environment
from obh_django.testing import Return
from obh_django.testing.server import StandIn

#: Calls a function in the other process, with the server as its first argument.
Remote = Callable[..., Any]


def finish(server: StandIn, provider: str, token: str, paid: bool = True) -> Return:
    """The customer's part at the bank."""
    if provider in server.banks:
        return server.banks[provider].finish(token, paid=paid)
    return Return("GET", server.ledger.finish(token, paid=paid, webhook=False), {})


def set_latency(server: StandIn, latency: float) -> None:
    server.latency = latency


def lose_next_verify(server: StandIn) -> None:
    server.faults.inject("lost_request", on="verify")


def kept(server: StandIn, bank: str) -> int:
    return server.banks[bank].kept()


def suit_lenient_clients(server: Any, suit: bool) -> None:
    """django-iranian-payment departs from two banks' guides."""
    server.banks["sadad"].numeric_codes = server.banks["digipay"].accepts_plain_login = suit
    server.banks["digipay"].usual_type = 11 if suit else 0


@contextmanager
def stand_ins(
    *,
    hosted: bool,
    tls: bool = False,
    tls_version: ssl.TLSVersion = ssl.TLSVersion.TLSv1_3,
    round_trip: float = 0,
) -> Iterator[Remote]:
    """Point the app at new stand-ins: at hosted OBH, or else at all the banks."""

    def remote(function: Callable[..., object], *args: object) -> Any:
        ours.send((function, args))
        return ours.recv()

    with TemporaryDirectory() as folder:
        certificate, bundle = _certificates(folder) if tls else ("", "")
        ours, theirs = multiprocessing.Pipe()
        process = multiprocessing.get_context("spawn").Process(
            target=_serve, args=(theirs, certificate, tls_version, round_trip)
        )
        process.start()
        theirs.close()
        try:
            settings = remote(partial(environment, hosted=hosted))
            with (
                mock.patch.dict(os.environ, settings, REQUESTS_CA_BUNDLE=bundle),
                slow_connects(remote(_port), round_trip),
            ):
                yield remote
        finally:
            process.terminate()
            process.join()


def _port(server: StandIn) -> int | None:
    return urlsplit(server.url).port


def _certificates(folder: str) -> tuple[str, str]:
    """The server's, with its key, and a CA bundle that trusts it. Reading a bundle of real size takes time."""
    key, public, server, bundle = (Path(folder, f"{name}.pem") for name in ("key", "ca", "server", "bundle"))
    request = (
        "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=stand-in -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run([*request.split(), "-keyout", key, "-out", public], check=True, capture_output=True)
    server.write_bytes(key.read_bytes() + public.read_bytes())
    bundle.write_bytes(Path(certifi.where()).read_bytes() + public.read_bytes())
    return str(server), str(bundle)


def _serve(pipe: Connection, certificate: str, tls_version: ssl.TLSVersion, round_trip: float) -> None:
    server = StandIn()
    server.ledger.return_urls = ["http://testserver/obh/return/"]
    port = server.server_port
    if certificate:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.maximum_version = tls_version
        context.load_cert_chain(certificate)
        server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    if round_trip:
        proxy = DelayingProxy(port, round_trip)
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        port = proxy.server_address[1]
    server.url = f"{'https' if certificate else 'http'}://127.0.0.1:{port}"
    for bank in server.banks.values():
        bank.url = f"{server.url}/{bank.code}"
    with server:
        while True:
            function, args = pipe.recv()
            pipe.send(function(server, *args))
