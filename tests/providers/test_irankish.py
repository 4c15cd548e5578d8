"""What is particular to Iran Kish. The shared contract covers the rest."""

import json
import ssl
import subprocess
import sys
import textwrap
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from unittest import mock

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat
from django.core.exceptions import ImproperlyConfigured

from obh_django import services
from obh_django.exceptions import OutcomeUnknown, ReconciliationError, ServiceRefused
from obh_django.testing import json_response
from obh_django.testing.server import StandIn
from tests.helpers import ROOT, attempts, fresh, heard, start
from tests.providers.canned import answering, come_back_with, sent

pytestmark = pytest.mark.slow

SMALL_DH_KEY = """-----BEGIN DH PARAMETERS-----
MIGHAoGBAM4aFyTZIoPFMK3Eki28CUTk9jbZ4POvk04x0FqaeR2olv70hoWHrz0q
qwMhGssRgPDkncU1JAIExLHtRCDUQeM9R6Zup/WyYeTOwZToJkQz8F3d/NtNrheh
7bb43N/OTitRMn3ETlohZC315UrvOPDb6Rst7KLDPv3IaajzBpp3AgEC
-----END DH PARAMETERS-----
"""


@pytest.fixture
def bank(obh):
    obh.use_bank("irankish")
    return obh.banks["irankish"]


@pytest.fixture(scope="module")
def key():
    return rsa.generate_private_key(65537, 2048)


def rewrite(monkeypatch, bank, kind, change):
    """Pass the stand-in's answers to one kind of call through `change`."""
    operation = bank.operation

    def altered(called, token, work, refuse, **options):
        def answer():
            return json_response(200, change(json.loads(work().body)))

        return operation(called, token, answer if called == kind else work, refuse, **options)

    monkeypatch.setattr(bank, "operation", altered)


def test_the_envelope_is_the_one_that_openssl_gives(obh, bank, settings, key):
    aes_key, iv = bytes(range(16)), bytes(range(16, 32))
    settings.OBH_IRANKISH_TERMINAL_ID, settings.OBH_IRANKISH_PASSWORD = "08001234", "0123456789ABCDEF"
    settings.OBH_IRANKISH_PUBLIC_KEY = (
        key.public_key().public_bytes(Encoding.PEM, PublicFormat.PKCS1).decode()
    )
    with (
        mock.patch("obh_django.providers.irankish.secrets", **{"token_bytes.side_effect": [aes_key, iv]}),
        pytest.raises(ServiceRefused),
    ):
        start(amount=150_000)
    envelope = sent(obh, "open")[0]["authenticationEnvelope"]
    digest = bytes.fromhex("7b091c296d20fb34e8336c2c6d534acb40717fcabb67a445144644cff0e0ca19")
    assert key.decrypt(bytes.fromhex(envelope["data"]), padding.PKCS1v15()) == aes_key + digest
    assert bytes.fromhex(envelope["iv"]) == iv


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\\n", "\\r\\n", " "])
def test_the_public_key_may_be_pem_however_its_lines_are_joined(obh, bank, settings, newline):
    lines = textwrap.wrap(settings.OBH_IRANKISH_PUBLIC_KEY, 64)
    pem = ["-----BEGIN PUBLIC KEY-----", *lines, "-----END PUBLIC KEY-----", ""]
    settings.OBH_IRANKISH_PUBLIC_KEY = newline.join(pem)
    assert obh.pay(start()).status == "completed"


@pytest.mark.parametrize("value", ["/etc/irankish.pem", "MIGfMA0GCSqGSIb3DQEBAQUAA4GN", "کلید"])
def test_a_public_key_that_is_not_one_is_named_before_anything_is_stored(obh, bank, settings, value):
    settings.OBH_IRANKISH_PUBLIC_KEY = value
    with pytest.raises(ImproperlyConfigured, match="OBH_IRANKISH_PUBLIC_KEY is malformed"):
        start()
    assert (attempts().count(), obh.calls) == (0, [])


def test_without_cryptography_the_error_names_the_extra(bank, monkeypatch):
    for module in [name for name in sys.modules if name.startswith("cryptography")]:
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImproperlyConfigured, match=r"obh-django\[crypto\]"):
        start()


@pytest.mark.slow
def test_the_stand_in_starts_without_cryptography_and_has_one_key_in_every_process(bank):
    script = """
        import sys
        sys.modules["cryptography"] = None
        from obh_django.testing.server import StandIn
        with StandIn() as server:
            print(server.banks["irankish"].settings()["IRANKISH_PUBLIC_KEY"])
    """
    output = subprocess.check_output([sys.executable, "-c", textwrap.dedent(script)], cwd=ROOT, text=True)
    assert output.strip() == bank.settings()["IRANKISH_PUBLIC_KEY"]


def test_a_wrong_clock_is_named(bank, monkeypatch):
    now = bank.clock()
    monkeypatch.setattr(bank, "clock", lambda: now + 3600)
    with pytest.raises(ServiceRefused, match="clock"):
        start()


def test_another_payments_numbers_in_a_callback_take_nothing(obh, bank):
    theirs, ours = obh.open_tab(start("1")).pay(), obh.open_tab(start("2"))
    numbers = ("responseCode", "retrievalReferenceNumber", "systemTraceAuditNumber")
    ours.way_back = bank.forge(ours.token)
    ours.way_back.fields.update({name: theirs.way_back.fields[name] for name in numbers})
    ours.come_back()
    assert (sent(obh, "verify"), obh.kept()) == ([], 0)
    theirs.come_back()
    assert [attempt.order_id for attempt in attempts().paid()] == ["1"]


def test_the_receipt_has_the_banks_numbers_and_not_the_callbacks(obh, bank):
    attempt = start()
    tab = obh.open_tab(attempt).pay()
    tab.way_back.fields.update(retrievalReferenceNumber="111111111111", systemTraceAuditNumber="null")
    tab.come_back()
    payment, attempt = bank.payments[tab.token], fresh(attempt)
    assert (attempt.reference_number, attempt.trace_number) == (payment.receipt, payment.details["trace"])


def as_numbers(answer):
    trace = int(answer["result"]["systemTraceAuditNumber"])
    return answer | {"responseCode": 0, "result": answer["result"] | {"systemTraceAuditNumber": trace}}


def after_a_failed_try(answer):
    failed = {"responseCode": "55", "retrievalReferenceNumber": "1", "isVerified": False, "isReversed": False}
    return answer | {"result": [failed, answer["result"]]}


@pytest.mark.parametrize("change", [as_numbers, after_a_failed_try])
def test_an_inquiry_may_drop_leading_zeros_or_list_several_tries(obh, bank, monkeypatch, change):
    rewrite(monkeypatch, bank, "inquire", change)
    assert obh.pay(start()).status == "completed"
    assert obh.kept() == 50_000


def test_an_inquiry_that_is_a_list_finds_a_customer_who_never_came_back(obh, bank):
    bank.inquiry_lists = True
    attempt = obh.pay(start(), come_back=False)
    obh.retry_pending()
    assert fresh(attempt).status == "completed"


def test_a_verify_whose_inner_code_is_a_refusal_is_not_believed(obh, bank, monkeypatch):
    attempt = start()
    tab = obh.open_tab(attempt).pay()

    def refuse(answer):
        bank.payments[tab.token].state = "paid"
        return answer | {"result": answer["result"] | {"responseCode": "25"}}

    rewrite(monkeypatch, bank, "verify", refuse)
    tab.come_back()
    assert sent(obh, "verify")
    assert fresh(attempt).status == "pending"


def test_a_payment_that_is_both_verified_and_reversed_pays_nothing(obh, bank):
    attempt = start()
    tab = obh.open_tab(attempt).pay()
    payment = bank.payments[tab.token]
    bank.keep(payment)
    bank.refund(payment, payment.amount)
    tab.come_back()
    assert (fresh(attempt).status, sent(obh, "verify")) == ("failed", [])


def test_a_claim_that_the_bank_has_forgotten_stays_with_staff(obh, bank, clock, monkeypatch):
    attempt = start()
    tab = obh.open_tab(attempt).pay()
    obh.inject("lost_answer", on="verify")
    rewrite(monkeypatch, bank, "verify", lambda answer: obh.go_down() or answer)
    tab.come_back()
    clock.advance(days=8)
    obh.come_up()
    obh.retry_pending()
    assert obh.kept() == 50_000
    assert fresh(attempt).is_open
    assert attempts().needing_review().get() == attempt


def test_a_part_or_a_late_refund_says_why_and_sends_nothing(obh, bank, clock):
    attempt = obh.pay(start())
    with pytest.raises(ReconciliationError, match="whole payment"):
        services.refund_payment(attempt, amount=10_000)
    clock.advance(minutes=21)
    with pytest.raises(ReconciliationError, match="whole payment"):
        services.refund_payment(attempt)
    assert sent(obh, "refund") == []


def test_a_reversal_that_is_accepted_and_not_made_is_never_booked(obh, bank, clock):
    bank.reverses_verified = False
    attempt = services.refund_payment(obh.pay(start()))
    assert attempt.refunds.get().status == "pending"
    clock.advance(minutes=6)
    obh.retry_pending()
    assert (attempt.refunds.get().status, fresh(attempt).refunded_amount) == ("failed", 0)
    assert (len(sent(obh, "refund")), obh.kept()) == (1, 50_000)


def test_a_reversal_whose_answer_was_lost_is_found_by_inquiry(obh, bank):
    attempt = obh.pay(start())
    obh.inject("lost_answer", on="refund")
    services.refund_payment(attempt)
    obh.retry_pending()
    assert (fresh(attempt).refunded_amount, len(sent(obh, "refund")), obh.kept()) == (50_000, 1, 0)


@pytest.fixture
def old_server(key, tmp_path, monkeypatch):
    """Serves the stand-ins over TLS 1.2, with one old cipher and a 1,024-bit Diffie-Hellman key."""
    monkeypatch.setenv("no_proxy", "*")
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)

    @contextmanager
    def serve(cipher="AES128-SHA", *, address="127.0.0.1", is_trusted=True):
        name, now = x509.Name.from_rfc4514_string("CN=loopback"), datetime.now(UTC)
        certificate = (
            x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
            .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address(address))]), critical=False)
            .sign(key, hashes.SHA256())
        )
        (tmp_path / "cert").write_bytes(certificate.public_bytes(Encoding.PEM))
        (tmp_path / "key").write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
        (tmp_path / "dh").write_text(SMALL_DH_KEY)
        if is_trusted:
            monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "cert"))
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.maximum_version = ssl.TLSVersion.TLSv1_2
        try:
            context.set_ciphers(f"{cipher}:@SECLEVEL=1")
        except ssl.SSLError:
            pytest.skip(f"This OpenSSL lacks {cipher}.")
        context.load_dh_params(tmp_path / "dh")
        context.load_cert_chain(tmp_path / "cert", tmp_path / "key")
        server = StandIn()
        server.socket = context.wrap_socket(server.socket, server_side=True)
        with server:
            yield server.url.replace("http:", "https:")

    return serve


@pytest.mark.parametrize("cipher", ["DHE-RSA-AES128-GCM-SHA256", "AES128-SHA"])
def test_older_tls_is_for_iran_kish_alone(obh, settings, old_server, cipher):
    obh.use_bank("irankish", "sadad")
    with old_server(cipher) as url:
        settings.OBH_IRANKISH_URL, settings.OBH_SADAD_URL = f"{url}/irankish", f"{url}/sadad"
        assert start("1", gateway="irankish").status == "pending"
        with pytest.raises(OutcomeUnknown, match="TLS failed"):
            start("2", gateway="sadad")


@pytest.mark.parametrize("flaw", [{"is_trusted": False}, {"address": "127.0.0.2"}])
def test_older_tls_still_checks_the_certificate_and_its_host(bank, settings, old_server, flaw):
    with old_server(**flaw) as url:
        settings.OBH_IRANKISH_URL = f"{url}/irankish"
        with pytest.raises(OutcomeUnknown, match="certificate is not trusted"):
            start()


@pytest.mark.parametrize("is_lost", [False, True])
def test_a_payment_that_no_inquiry_shows_is_taken_once(obh, bank, is_lost):
    bank.inquiry_shows = "none"
    attempt = start()
    tab = obh.open_tab(attempt).pay()
    if is_lost:
        obh.inject("lost_answer", on="verify")
    tab.come_back(), tab.come_back()
    obh.retry_pending()
    attempt = fresh(attempt)
    assert (attempt.outcome, attempt.needs_review, obh.kept(), heard()) == (
        "paid",
        False,
        50_000,
        ["completed 1"],
    )
    assert (attempt.reference_number, len(sent(obh, "verify"))) == (
        bank.payments[tab.token].receipt,
        1 + is_lost,
    )


@pytest.mark.parametrize("result", [None, [], {}])
def test_an_inquiry_that_succeeds_with_no_result_shows_no_payment(obh, bank, result):
    with answering(bank, "inquire", {"responseCode": "00", "status": True, "result": result}):
        assert obh.pay(start()).outcome == "paid"


def test_the_callbacks_numbers_pay_nothing_without_an_amount(obh, bank):
    bank.inquiry_shows = "none"
    with answering(bank, "verify", {"responseCode": "00", "status": True, "result": {"responseCode": "00"}}):
        assert obh.pay(start()).outcome == "waiting"


def borrow(obh, bank, lender, **changes):
    """Come back from a new order's page, unpaid, with the numbers of the lender's payment."""
    tab = obh.open_tab(start("borrower"))
    tab.way_back = bank.forge(tab.token, receipt=bank.payments[lender.token].receipt)
    come_back_with(tab, **changes)


@pytest.mark.parametrize("answer", [{"responseCode": "96"}, {"responseCode": "9999"}, {}])
def test_no_callbacks_numbers_are_verified_while_the_inquiry_by_receipt_fails(obh, bank, monkeypatch, answer):
    route = bank.route
    monkeypatch.setattr(
        bank,
        "route",
        lambda request: json_response(200, answer) if request.json.get("findOption") == 1 else route(request),
    )
    borrow(obh, bank, obh.open_tab(start("lender")).pay())
    assert (sent(obh, "verify"), obh.kept()) == ([], 0)


def test_a_payment_that_the_inquiry_finds_only_by_receipt_must_name_our_order(obh, bank, monkeypatch):
    rewrite(
        monkeypatch,
        bank,
        "inquire",
        lambda answer: answer | {"result": answer["result"] | {"requestId": None}},
    )
    borrow(obh, bank, obh.open_tab(start("lender")).pay())
    assert (sent(obh, "verify"), obh.kept()) == ([], 0)


def test_a_payment_of_ours_that_the_inquiry_finds_only_by_receipt_is_taken(obh, bank, monkeypatch):
    route, not_found = bank.route, json_response(200, {"responseCode": "25", "status": False})
    monkeypatch.setattr(
        bank, "route", lambda request: not_found if request.json.get("findOption") == 2 else route(request)
    )
    assert obh.pay(start()).outcome == "paid"


def test_further_zeros_do_not_make_a_used_receipt_look_new(obh, bank):
    bank.inquiry_shows = "none"
    lender = obh.open_tab(start("lender")).pay()
    lender.come_back()
    borrow(obh, bank, lender, retrievalReferenceNumber=f"00{bank.payments[lender.token].receipt}")
    assert (len(sent(obh, "verify")), heard()) == (1, ["completed 1"])


def test_no_reversal_is_sent_that_no_inquiry_could_show(obh, bank):
    bank.inquiry_shows = "none"
    with pytest.raises(ReconciliationError, match="no reversal was sent"):
        services.refund_payment(obh.pay(start()))
    assert (sent(obh, "refund"), obh.kept()) == ([], 50_000)
