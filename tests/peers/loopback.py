"""Gives other people's clients the stand-ins' addresses, and keeps them from reaching any other."""

import os
import socket
from contextlib import contextmanager
from unittest import mock

import requests

#: The addresses that are written into the clients, and the setting that replaces each. The first match wins.
ADDRESSES = {
    "https://payment.zarinpal.com": "ZARINPAL_URL",
    "https://next.zarinpal.com/api/v4/graphql": "ZARINPAL_GRAPHQL_URL",
    "https://sadad.shaparak.ir/vpg": "SADAD_URL",
    "https://sadad.shaparak.ir/VPG": "SADAD_URL",
    "https://sadad.shaparak.ir": "SADAD_URL",
    "https://bpm.shaparak.ir/pgwchannel": "MELLAT_URL",
    "https://api.mydigipay.com/digipay/api": "DIGIPAY_URL",
    "https://sep.shaparak.ir": "SAMAN_URL",
    "https://gateway.zibal.ir": "ZIBAL_URL",
}


class LeftLoopback(BaseException):
    """Not an Exception, so that no client can swallow it."""


def readdress(url, settings):
    # zeep believes that it read the WSDL over TLS, and so calls the address in it over TLS too.
    forced = {settings["MELLAT_URL"].replace("http:", "https:"): "MELLAT_URL"}
    for address, name in (ADDRESSES | forced).items():
        if url.startswith(f"{address}/"):
            return settings[name] + url.removeprefix(address)
    return url


def guarded(function, host_of):
    def call(*args, **kwargs):
        if (host := host_of(*args)) != "127.0.0.1":
            raise LeftLoopback(host)
        return function(*args, **kwargs)

    return call


@contextmanager
def on_loopback(settings):
    """`settings` are those of the stand-in banks. Every client here speaks through `requests`."""
    send = requests.Session.request

    def request(session, method, url, *args, **kwargs):
        return send(session, method, readdress(url, settings), *args, **kwargs)

    with (
        mock.patch.dict(os.environ, no_proxy="*"),
        mock.patch.object(requests.Session, "request", request),
        mock.patch.object(socket, "getaddrinfo", guarded(socket.getaddrinfo, lambda host, *_: host)),
        mock.patch.object(socket.socket, "connect", guarded(socket.socket.connect, lambda _, to: to[0])),
    ):
        yield
