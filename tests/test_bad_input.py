"""Property tests: no input is a 500, and none but OBH's readable answer changes state."""

import json
from contextlib import suppress
from itertools import count
from unittest import mock

import pytest
from django.test import Client
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from obh_django import services
from obh_django.exceptions import OutcomeUnknown, ServiceRefused
from obh_django.providers import http
from tests.helpers import at_obh, attempts, fresh, heard, post_webhook, prepare, start

quick = settings(max_examples=100, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))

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
    response = http.Response(status=status, body=body, headers=headers or {})
    return mock.patch.object(http, "exchange", return_value=response)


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
        with suppress(OutcomeUnknown, ServiceRefused):
            assert services.list_gateways() == []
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
