"""Property tests: no input is a 500, and none but a provider's readable answer pays.

INPUT_EXAMPLES=1000 makes a long run, with fresh randomness.
"""

import json
import os
from contextlib import suppress
from io import BytesIO
from itertools import count
from unittest import mock
from urllib.parse import urlencode, urlsplit

import pytest
import requests
from django.test import Client
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from obh_django import services
from obh_django.exceptions import OutcomeUnknown, ServiceRefused
from obh_django.testing.banks import built_in
from tests.helpers import at_obh, attempts, fresh, heard, post_webhook, prepare, start

pytestmark = pytest.mark.slow
quick = settings(
    max_examples=int(os.environ.get("INPUT_EXAMPLES", 15)),
    derandomize="INPUT_EXAMPLES" not in os.environ,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
#: For tests that run at each of the twelve gateways.
quicker = settings(quick, max_examples=quick.max_examples * 2 // 5)

text = st.text(st.characters()) | st.sampled_from(
    ["\0", "\ud800", "9" * 5000, "0001-01-01T00:00:00+23:59", "😀" * 70, "http://["]
)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | text,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["data", "error", "type", "details", "status"]), inner)
    ),
    max_leaves=6,
)
bodies = (
    st.binary()
    | values.map(lambda value: json.dumps(value).encode())
    | st.sampled_from([b"[" * 60_000, b'{"data":' * 7000, b"9" * 9000])
)


def answering(status, body, headers=None):
    def send(*args, **kwargs):
        response = requests.Response()
        response.status_code, response.raw = status, BytesIO(body)
        response.headers.update(headers or {})
        return response

    return mock.patch.object(requests.adapters.HTTPAdapter, "send", side_effect=send)


@pytest.fixture
def unchanged(obh):
    """Two open attempts, and a check that they are as they were."""

    def state():
        return list(attempts().values("status", "version", "reference")), heard()

    prepare("started")
    start("pending")
    before = state()
    return lambda: state() == before


@quick
@given(body=bodies, signature=st.none() | st.text())
def test_any_webhook_body(obh, unchanged, body, signature):
    headers = obh.server.ledger.sign(body) if signature is None else {"OBH-Signature": signature}
    assert post_webhook(body, headers).status_code in (200, 400, 403, 413)
    assert unchanged()


@quick
@given(reference=values | st.just("OBH-0123456789ABCDEF"), order=values)
def test_any_fields_in_a_signed_webhook(obh, unchanged, reference, order):
    body = json.dumps(
        {"type": "payment.completed", "data": {"reference": reference, "externalOrderId": order}}
    ).encode()
    assert post_webhook(body, obh.server.ledger.sign(body)).status_code in (200, 400, 413)
    assert unchanged()


@quick
@given(value=st.binary() | st.just(b"OBH-" + b"A" * 100_000))
def test_any_return(unchanged, value):
    query = "obh_reference=" + "".join(f"%{byte:02x}" for byte in value)
    assert Client().get("/obh/return/", QUERY_STRING=query).status_code in (400, 404)
    assert unchanged()


@quick
@given(status=st.sampled_from([200, 201, 204, 302, 400, 404, 409, 422, 429, 502]), body=bodies, header=text)
@example(status=429, body=b"", header="Sun, 06 Nov 0000 08:49:37 GMT")
def test_any_answer_that_is_not_obhs(unchanged, settings, status, body, header):
    settings.OBH_MAX_TRIES = 1
    with answering(status, body, {"X-Request-Id": header, "Retry-After": header}):
        for attempt in attempts():
            with pytest.raises((OutcomeUnknown, ServiceRefused)):
                services.sync_payment(attempt)
        try:
            gateways = services.list_gateways()
        except (OutcomeUnknown, ServiceRefused):
            gateways = []
    assert gateways == []
    assert unchanged()


orders = count()


@quick
@given(
    receipt=values
    | st.fixed_dictionaries(dict.fromkeys(["traceNumber", "referenceNumber", "maskedCardNumber"], values)),
    odd=st.dictionaries(
        st.sampled_from(["completedAt", "createdAt", "gateway", "description", "checkoutUrl"]), values
    ),
    request_id=text,
)
def test_a_real_payment_is_recorded_however_odd_its_receipt(obh, receipt, odd, request_id):
    attempt = start(next(orders))
    payment = at_obh(obh, attempt) | odd | {"status": "completed", "receipt": receipt}
    with answering(200, json.dumps({"data": payment}).encode(), {"X-Request-Id": request_id}):
        response = Client().get("/obh/return/", {"obh_reference": attempt.reference})
    assert (response.status_code, fresh(attempt).outcome) == (200, "paid")


@quick
@given(
    field=st.sampled_from(["reference", "externalOrderId", "amount", "currency", "environment"]), value=values
)
def test_an_odd_deciding_field_never_pays_the_order(obh, field, value):
    attempt = start(f"order-{next(orders)}", amount=123_456_789)
    payment = at_obh(obh, attempt) | {"status": "completed", field: value}
    with answering(200, json.dumps({"data": payment}).encode()), suppress(OutcomeUnknown):
        services.sync_payment(attempt)
    assert fresh(attempt).outcome in ("waiting", "review")


@pytest.fixture(params=[bank.code for bank in built_in()])
def new_tab(request, obh, settings):
    """Gives a new order's attempt, and its tab at each bank."""
    obh.use_bank(request.param)
    settings.OBH_MAX_TRIES = 1

    def new_tab():
        obh.come_up()  # A bank that counts as down would not be asked.
        attempt = start(next(orders), gateway=request.param, customer_mobile="09123456789")
        return attempt, obh.open_tab(attempt)

    return new_tab


FORM = "application/x-www-form-urlencoded"
field_text = text | st.sampled_from(
    ["", "0", "OK", "-1", "۱۲۳", "1e3", "9" * 64, "0" * 900 + "1", "<a>&", "ſuccess"]
)
#: Not charsets such as idna, on which Django itself fails as it builds the request, for any URL.
content_types = st.sampled_from(
    [
        *[FORM] * 4,
        *[f"{FORM}; charset={charset}" for charset in ("utf-16", "cp1256", "none")],
        *[f"multipart/form-data; boundary={boundary}" for boundary in ("x", "", "x; charset=utf-7")],
        *[f"text/plain; charset={charset}" for charset in ("utf-16", "cp1256", "none")],
        "application/json",
        "",
    ]
)


@quicker
@given(data=st.data())
def test_any_callback_from_a_customer_who_has_not_paid(obh, new_tab, data):
    attempt, tab = new_tab()
    # What paying would bring, with some fields spoilt, so that the input gets past the first check.
    forged = tab.books.forge(tab.token)
    names = st.sampled_from(sorted(forged.fields))
    fields = forged.fields | data.draw(st.dictionaries(names | field_text, field_text, max_size=2))
    encoding = data.draw(st.sampled_from(["utf-8", "utf-8", "cp1256", "utf-16"]))
    form = urlencode(fields, encoding=encoding, errors="backslashreplace")
    as_json = st.just(json.dumps(fields).encode())
    part = b'--x\r\nContent-Disposition: form-data; name="%s"%s\r\n\r\n\xff\0\r\n--x--'
    odd_bodies = bodies | st.sampled_from(
        [part % (b"ResCode", b""), part % (b"a", b'; filename="b"'), b"a&" * 5000]
    )

    response = Client().generic(
        data.draw(st.sampled_from(["GET", "POST"])),
        urlsplit(forged.url).path,
        data.draw(st.just(form.encode()) | as_json | odd_bodies),
        CONTENT_TYPE=data.draw(content_types),
        QUERY_STRING=data.draw(st.just(form) | st.just("") | st.binary().map(lambda b: b.decode("latin-1"))),
    )
    assert response.status_code in (200, 302, 303, 400, 413)
    assert (fresh(attempt).received_amount, obh.kept(attempt.order_id)) == (None, 0)


def soap(operation, result, prologue="", within="return"):
    return (
        f'{prologue}<s:Envelope xmlns:s="http://schemas.xmlsoap.org/soap/envelope/"><s:Body>'
        f"<{operation}Response><{within}>{result}</{within}></{operation}Response></s:Body></s:Envelope>"
    )


LAUGHS = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))
#: Were their entities expanded, the first would say "settled" and the second would fill the memory.
ENTITIES = [
    soap("bpVerifyRequest", "&ok;", '<!DOCTYPE s [<!ENTITY ok "45">]>'),
    soap("bpVerifyRequest", "&e9;", f'<!DOCTYPE s [<!ENTITY e0 "0">{LAUGHS}]>'),
    soap("bpVerifyRequest", "&file;", '<!DOCTYPE s [<!ENTITY file SYSTEM "no-such-file">]>'),
]
#: Every bank's ways to say that it has the money.
SUCCESS = {0, 2, 43, 45, 100, 101, 201, -1533, 13428}


def is_no_success(value):
    try:
        return isinstance(value, bool) or int(value) not in SUCCESS
    except (TypeError, ValueError, OverflowError):
        return True


codes = (values | st.integers(-60, 120) | st.sampled_from(["9003", "9000", "0x0", "0 0", [0]])).filter(
    is_no_success
)
answers = st.one_of(
    bodies,
    st.builds(str.encode, st.sampled_from(ENTITIES), st.sampled_from(["utf-8", "utf-16", "utf-16-le"])),
    codes.map(lambda code: soap("bpVerifyRequest", code).encode(errors="replace")),
    codes.map(
        lambda code: soap("ConfirmPayment", f"<Status>{code}</Status>", within="ConfirmPaymentResult").encode(
            errors="replace"
        )
    ),
    st.builds(
        lambda code, odd: json.dumps(
            dict.fromkeys(["ResultCode", "result", "resultCode", "responseCode", "Status", "ReturnId"], code)
            | dict.fromkeys(
                ["TransactionDetail", "data", "message", "response", "errorData", "successful"], odd
            )
        ).encode(),
        codes,
        values,
    ),
    st.builds(
        lambda code, odd, status: json.dumps(
            {"ResCode": code, "Description": odd, "errors": {"code": code, "message": odd}}
            | {"data": {"code": code, "status": status}, "result": {"status": code, "message": odd}}
        ).encode(),
        codes,
        values,
        values | st.sampled_from(["PAID", "VERIFIED", "FAILED"]),
    ),
)


@quicker
@given(status=st.sampled_from([200, 200, 200, 302, 401, 422, 429, 500]), body=answers, header=text)
@example(status=200, body=ENTITIES[0].encode(), header="")
@example(status=200, body=ENTITIES[1].encode("utf-16"), header="")
def test_any_answer_to_a_verify_or_an_inquiry(obh, new_tab, caplog, status, body, header):
    caplog.clear()
    attempt, tab = new_tab()
    with answering(status, body, {"Retry-After": header}) as exchange:
        # Where the bank has an inquiry, the poll asks it. The callback then leads to a verify.
        obh.come_up()
        pages = [Client().get(f"/obh/status/{attempt.public_id}/")]
        obh.come_up()
        pages.append(tab.pay().come_back())
    assert {page.status_code for page in pages} <= {200, 302, 303}
    assert (exchange.called, fresh(attempt).received_amount) == (True, None)
    assert "Traceback" not in caplog.text
