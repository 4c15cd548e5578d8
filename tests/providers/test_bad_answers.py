"""Whatever a bank, a proxy or a browser sends, a provider gives a documented result and shows no secret."""

from dataclasses import astuple

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from obh_django.providers import Paid, Returned
from tests.providers import direct
from tests.providers.direct import LOGIN_TOKEN, Failure

SECRETS = {
    "zarinpal": {
        "ZARINPAL_MERCHANT_ID": "5ec4e700-0000-4000-8000-000000000000",
        "ZARINPAL_ACCESS_TOKEN": "secret-access-token",
        "ZARINPAL_TERMINAL_ID": "918273",
    },
    "sadad": {
        "SADAD_MERCHANT_ID": "000000918273645",
        "SADAD_TERMINAL_ID": "24000615",
        "SADAD_TERMINAL_KEY": "MDEyMzQ1Njc4OWFiY2RlZmdoaWprbG1u",
    },
    "mellat": {
        "MELLAT_TERMINAL_ID": "9182736",
        "MELLAT_USERNAME": "secret-user",
        "MELLAT_PASSWORD": "a<b&secret",
    },
    "digipay": {
        f"DIGIPAY_{name}": f"secret-{name}" for name in ("USERNAME", "PASSWORD", "CLIENT_ID", "CLIENT_SECRET")
    },
}
PURCHASE = direct.new_purchase(
    order_number=1001, token="tok123", receipt="555", reference_number="555", method="0"
)
PAID_CALLBACKS = {
    "zarinpal": {"authority": "tok123", "status": "OK"},
    "sadad": {"orderid": "1001", "token": "tok123", "rescode": "0"},
    "mellat": {"refid": "tok123", "saleorderid": "1001", "rescode": "0", "salereferenceid": "555"},
    "digipay": {
        "result": "SUCCESS",
        "providerid": "1001",
        "amount": "150000",
        "trackingcode": "555",
        "type": "0",
    },
}
quick = settings(max_examples=40, derandomize=True, database=None, deadline=None)
every_bank = pytest.mark.parametrize("code", SECRETS)

text = st.text(st.characters(exclude_categories=()), max_size=80)
values = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers(min_value=10**6) | text.map("x{}".format),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(text, inner, max_size=2),
    max_leaves=3,
)


def soap(result, operation="bpVerifyRequest", prolog=""):
    return (
        f'{prolog}<s:Envelope xmlns:s="http://schemas.xmlsoap.org/soap/envelope/"><s:Body>'
        f'<b:{operation}Response xmlns:b="http://interfaces.core.sw.bps.com/"><return>{result}</return>'
        f"</b:{operation}Response></s:Body></s:Envelope>"
    )


def answering(code, call, *bodies, status=200, refunded=direct.AMOUNT):
    """What comes of the bank's `call` on these answers, of which the last repeats."""
    bank = direct.answering(
        code, SECRETS[code] | {f"{code.upper()}_URL": "http://127.0.0.1:1"}, *bodies, status=status
    )
    return direct.ask(bank, call, direct.refund_of(PURCHASE, refunded) if "refund" in call else PURCHASE)


def shaped(code, result, words=None, **fields):
    """An answer in the bank's own form."""
    return {
        "zarinpal": {"data": {"code": result, "message": words, **fields}, "errors": []},
        "sadad": {"ResCode": result, "Description": words, **fields},
        "mellat": soap(result).encode(errors="replace"),
        "digipay": {"result": {"status": result, "message": words}, **fields},
    }[code]


@pytest.mark.slow
@every_bank
@quick
@given(data=st.data(), status=st.sampled_from([200, 302, 400, 422, 500]))
def test_nonsense_decides_nothing(code, data, status):
    keys = st.sampled_from(["data", "errors", "result", "ResCode", "status"])
    body = data.draw(
        st.binary() | st.dictionaries(keys, values) | values.map(lambda each: shaped(code, each))
    )
    further_calls = {
        "zarinpal": ["inquire", "refund", "look_up_refund"],
        "sadad": [],
        "mellat": ["refund"],
        "digipay": ["refund", "look_up_refund", "confirm_delivery"],
    }[code]
    refunded = data.draw(st.sampled_from([direct.AMOUNT, 50_000]))
    for call in ("open", "verify", *further_calls):
        assert isinstance(answering(code, call, body, status=status, refunded=refunded), Failure), call


@every_bank
def test_only_the_documented_codes_end_a_verify(code):
    results = {
        each: answering(code, "verify", shaped(code, each)) for each in (*range(-70, 120), *range(8999, 9040))
    }
    paid, returned = (
        [each for each in results if isinstance(results[each], kind)] for kind in (Paid, Returned)
    )
    # Mellat's 0 and 43, and Zarinpal's -51, each need a second answer.
    assert (paid, returned) == {
        "zarinpal": ([100, 101], []),
        "sadad": ([0, 100], [101]),
        "mellat": ([45], [48]),
        "digipay": ([0], [9003, 9009]),
    }[code]


@pytest.mark.parametrize("status", ["PAID", "VERIFIED", "NEW"])
def test_zarinpals_not_paid_is_unclear_if_its_inquiry_disagrees(status):
    answers = {"errors": {"code": -51}}, shaped("zarinpal", 100, status=status)
    assert answering("zarinpal", "verify", *answers).kind == "unclear"


@pytest.mark.parametrize(("settled", "kind"), [(0, Paid), (45, Paid), (48, Returned), (42, Failure)])
def test_after_mellats_verify_no_answer_is_a_refusal(settled, kind):
    answers = soap(0).encode(), soap(settled, "bpSettleRequest").encode()
    assert isinstance(answering("mellat", "verify", *answers), kind)


def test_mellats_ref_id_may_follow_a_space():
    assert answering("mellat", "open", soap("0, AB12", "bpPayRequest").encode()).token == "AB12"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp037"])
def test_xml_with_entities_is_not_read(encoding):
    prolog = f'<?xml version="1.0" encoding="{encoding[:6]}"?><!DOCTYPE e [<!ENTITY paid "45">]>'
    error = answering("mellat", "verify", soap("&paid;", prolog=prolog).encode(encoding))
    assert error.kind == "silent"


@pytest.mark.parametrize(("code", "success"), [("zarinpal", 100), ("sadad", "0"), ("digipay", 0)])
@quick
@given(odd=values | st.just("6037 9912 3456 7890"))
def test_a_success_stands_however_odd_its_receipt(code, success, odd):
    names = ("ref_id", "card_pan", "RetrivalRefNo", "SystemTraceNo", "rrn", "maskedPan")
    paid = answering(code, "verify", shaped(code, success, odd, **dict.fromkeys(names, odd)))
    assert isinstance(paid, Paid)
    assert sum(map(str.isdigit, paid.card)) <= 10
    assert all(
        len(each.encode()) <= 256 and "\0" not in each for each in (paid.reference_number, paid.trace_number)
    )


@pytest.mark.parametrize(
    ("code", "names"), [("sadad", ("Amount", "OrderId")), ("digipay", ("amount", "providerId"))]
)
def test_an_unreadable_amount_or_order_number_matches_nothing(code, names):
    for stated, read in [
        ("01001", 1001),
        (1001.0, 1001),
        ("1001.5", 0),
        ("1,001", 1001),
        ("1 001", 0),
        (True, 0),
        ([1001], 0),
    ]:
        paid = answering(code, "verify", shaped(code, 0, **dict.fromkeys(names, stated)))
        assert (paid.amount, paid.order_number) == (read, read)


def test_a_digipay_success_that_names_no_order_may_be_anothers():
    assert answering("digipay", "verify", shaped("digipay", 0)).repeated


@every_bank
def test_secrets_that_a_bank_repeats_are_not_kept(code):
    secrets = [*SECRETS[code].values(), PURCHASE.mobile, *([LOGIN_TOKEN] if code == "digipay" else [])]
    words = "echo\n" + " ".join(secrets)
    body = {
        "zarinpal": {"errors": {"code": -50, "message": words}},
        "sadad": shaped("sadad", -1, words),
        "mellat": b'<Envelope xmlns="http://schemas.xmlsoap.org/soap/envelope/"><Body><Fault><faultstring>'
        b"<![CDATA[%s]]></faultstring></Fault></Body></Envelope>" % words.encode(),
        "digipay": shaped("digipay", 9000, words),
    }[code]
    message = answering(code, "verify", body).message
    assert "echo [secret]" in message
    assert not [secret for secret in secrets if secret in message]


@every_bank
@quick
@given(data=st.data())
def test_a_callback_is_refused_by_name_or_read_as_short_plain_text(code, data):
    names = st.sampled_from([*PAID_CALLBACKS[code], "cardholderpan", "primaryaccno"])
    changes = data.draw(st.dictionaries(names, text | st.text("0123456789-", max_size=80), max_size=2))
    callback = direct.read_callback(
        direct.answering(code, SECRETS[code]), PURCHASE, PAID_CALLBACKS[code] | changes
    )
    if isinstance(callback, str):
        assert any(f"callback's '{name}' is" in callback.lower() for name in changes)
    else:
        texts = [each for each in astuple(callback) if isinstance(each, str)]
        assert all(len(each) <= 64 and each.isascii() and each.isprintable() for each in texts)
