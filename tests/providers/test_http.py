"""A request knows whether it was ever sent, and says why it failed. Every server here is on loopback."""

import datetime
import ipaddress
import socket
import ssl
import threading
import time
from contextlib import contextmanager
from unittest import mock

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from django.core import checks

from obh_django import services
from obh_django.exceptions import OutcomeUnknown, ReconciliationError, RefusePayment
from obh_django.providers import http
from obh_django.signals import before_capture
from tests.helpers import free_port, fresh, heard, raising, receiving, start


@pytest.fixture
def paid(obh, clock):
    obh.use_bank("mellat")
    return obh.pay(start())


@pytest.fixture
def certificate(tmp_path):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=stand-in")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    hosts = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    signed, pem = builder.add_extension(hosts, False).sign(key, hashes.SHA256()), serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (path := tmp_path / "stand-in.pem").write_bytes(signed.public_bytes(pem) + private)
    return str(path)


@pytest.fixture
def server_tls(certificate):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    return context


@pytest.fixture
def resumed():
    """For each connection that the server has accepted, whether it resumed a TLS session."""
    return []


@pytest.fixture
def over_tls(obh, settings, certificate, server_tls, resumed, monkeypatch):
    def accept():
        plain, address = obh.server.socket.accept()
        connection = server_tls.wrap_socket(plain, server_side=True)
        resumed.append(connection.session_reused)
        return connection, address

    obh.server.get_request = accept
    obh.use_bank("mellat")
    settings.OBH_MELLAT_URL = obh.banks["mellat"].url.replace("http:", "https:")
    monkeypatch.setenv("no_proxy", "*")
    return certificate


@contextmanager
def listening(answer):
    """A server that answers each connection with these bytes, or with None, never."""
    with socket.create_server(("127.0.0.1", 0)) as server:

        def serve():
            with server.accept()[0] as connection:
                connection.recv(4096)
                connection.sendall(answer)

        if answer:
            threading.Thread(target=serve, daemon=True).start()
        yield server.getsockname()[1]


@pytest.mark.parametrize("trouble", ["refused", "DNS", "silent TLS", "proxy"])
def test_a_refund_that_was_never_sent_needs_no_staff_and_the_same_key_sends_it(obh, settings, paid, trouble):
    causes = {"refused": "connection was refused", "DNS": "DNS", "silent TLS": "timed out", "proxy": "407"}
    lookup = mock.Mock(wraps=socket.getaddrinfo, side_effect=socket.gaierror() if trouble == "DNS" else None)
    with listening(b"HTTP/1.1 407 No\r\n\r\n" if trouble == "proxy" else None) as port:
        settings.OBH_MELLAT_URL = f"https://127.0.0.1:{free_port() if trouble == 'refused' else port}"
        settings.OBH_BANK_PROXY = f"http://127.0.0.1:{port}" if trouble == "proxy" else ""
        settings.OBH_TIMEOUT = 0.3 if trouble == "silent TLS" else 10
        with (
            mock.patch("socket.getaddrinfo", lookup),
            mock.patch.dict("os.environ", no_proxy="*"),
            pytest.raises(ReconciliationError, match=f"not sent.*{causes[trouble]}"),
        ):
            services.refund_payment(paid, amount=20_000, key="return-1")
    obh.use_bank("mellat")
    settings.OBH_TIMEOUT = 10
    obh.retry_pending()
    for _ in range(2):
        services.refund_payment(paid, amount=20_000, key="return-1")
    assert (fresh(paid).needs_review, fresh(paid).refunded_amount, obh.kept()) == (False, 20_000, 30_000)


def test_a_request_that_was_given_up_while_connecting_is_never_sent_afterwards(obh, settings, paid):
    settings.OBH_TIMEOUT, given_up, lookup, threads = 0.1, threading.Event(), socket.getaddrinfo, []

    def stuck(*args):
        threads.append(threading.current_thread())
        given_up.wait(20)
        return lookup(*args)

    with mock.patch("socket.getaddrinfo", stuck), pytest.raises(ReconciliationError, match="not sent"):
        services.refund_payment(paid)
    given_up.set()
    threads[0].join()
    assert "refund" not in [call.kind for call in obh.calls]


def test_a_refund_has_a_connection_of_its_own(obh, paid):
    accepted = []
    obh.server.verify_request = lambda request, address: not accepted.append(address)
    for _ in range(2):
        services.refund_payment(paid, amount=1000)
    assert len(accepted) == 2


def test_a_verify_that_was_never_sent_cannot_have_taken_the_money(obh, settings, clock):
    obh.use_bank("mellat")
    tab = obh.open_tab(attempt := start()).pay()
    settings.OBH_MELLAT_URL = f"http://127.0.0.1:{free_port()}"
    tab.come_back()
    obh.use_bank("mellat")
    with receiving(before_capture, raising(RefusePayment())):
        obh.retry_pending()
    assert (fresh(attempt).status, heard()) == ("cancelled", ["failed 1"])


def test_an_untrusted_certificate_is_named(over_tls):
    with pytest.raises(OutcomeUnknown, match="certificate is not trusted"):
        start()


def test_a_trusted_certificate_must_be_for_that_host(over_tls, settings, monkeypatch):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", over_tls)
    settings.OBH_MELLAT_URL = settings.OBH_MELLAT_URL.replace("127.0.0.1", "localhost")
    with pytest.raises(OutcomeUnknown, match="certificate is not trusted"):
        start()


def test_the_ca_bundle_is_read_once_however_many_connections_are_made(over_tls, monkeypatch):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", over_tls)
    monkeypatch.setattr(http, "MAX_CONNECTION_SECONDS", 1e-6)
    load, loads = ssl.SSLContext.load_verify_locations, []
    monkeypatch.setattr(ssl.SSLContext, "load_verify_locations", lambda *a, **k: loads.append(load(*a, **k)))
    assert ({start(order).status for order in range(3)}, len(loads)) == ({"pending"}, 1)


@pytest.fixture
def wait(monkeypatch):
    """Lets so many seconds pass for the kept connections."""
    passed = []
    monkeypatch.setattr(http, "time", mock.Mock(monotonic=lambda: time.monotonic() + sum(passed)))
    return passed.append


def test_a_connection_is_kept_for_a_minute_after_its_last_use(over_tls, resumed, wait, monkeypatch):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", over_tls)
    connections = []
    for order, seconds in enumerate((0, 50, 50, 50, 61, 50)):
        wait(seconds)
        assert start(order).status == "pending"
        connections.append(len(resumed))
    assert connections == [1, 1, 1, 1, 2, 2]


def test_a_new_connection_resumes_the_last_tls_session(obh, over_tls, server_tls, resumed, wait, monkeypatch):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", over_tls)
    server_tls.maximum_version = ssl.TLSVersion.TLSv1_2
    attempt = start()
    wait(61)
    assert services.refund_payment(obh.pay(attempt)).refunded_amount == 50_000
    assert resumed == [False, True, True]


def test_a_tls_session_is_no_way_round_the_certificate_of_another_host(
    over_tls, server_tls, settings, monkeypatch
):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", over_tls)
    server_tls.maximum_version = ssl.TLSVersion.TLSv1_2
    start("1")
    settings.OBH_MELLAT_URL = settings.OBH_MELLAT_URL.replace("127.0.0.1", "localhost")
    with pytest.raises(OutcomeUnknown, match="certificate is not trusted"):
        start("2")


def test_a_host_that_has_forgotten_the_tls_session_is_still_reached(
    over_tls, server_tls, resumed, wait, monkeypatch
):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", over_tls)
    server_tls.maximum_version = ssl.TLSVersion.TLSv1_2
    start("1")
    server_tls.options |= ssl.OP_NO_TICKET
    wait(61)
    assert (start("2").status, resumed) == ("pending", [False, False])


def test_a_socks_proxy_without_its_package_is_named(obh, settings):
    obh.use_bank("mellat")
    settings.OBH_BANK_PROXY = "socks5://127.0.0.1:1"
    with mock.patch.dict("sys.modules", socks=None):
        assert sum("PySocks" in each.msg for each in checks.run_checks(tags=["obh_django"])) == 1
