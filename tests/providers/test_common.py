"""What Zarinpal, Sadad, Mellat and Digipay have in common beyond the contract, and the calls that report to OBH."""

from dataclasses import replace
from datetime import UTC, datetime

import pytest
from django.utils import timezone

from obh_django.providers import Declined, Paid, Refunded
from obh_django.providers.obh import Finance
from obh_django.providers.obh.values import Snapshot
from obh_django.testing.server import StandIn
from tests.providers.direct import AMOUNT, Shop, ask, new_purchase, with_settings

NO_WORK_DONE = ["outage", "internal_error", "rate_limited", "lost_request", "redirect"]
ANSWER_SPOILT = ["lost_answer", "cut_answer", "empty_answer", "html_502", "unknown_status"]
WRONG_CREDENTIAL = {
    "zarinpal": ("ZARINPAL_MERCHANT_ID", "00000000-0000-4000-8000-000000000000"),
    "sadad": ("SADAD_MERCHANT_ID", "000000000000001"),
    "mellat": ("MELLAT_PASSWORD", "not-the-password"),
    "digipay": ("DIGIPAY_PASSWORD", "not-the-password"),
}


def only(*names):
    return pytest.mark.parametrize("shop", names, indirect=True)


refunding = only("zarinpal", "mellat", "digipay")


@pytest.fixture
def server():
    with StandIn() as server:
        yield server


@pytest.fixture(params=WRONG_CREDENTIAL)
def shop(request, server):
    return Shop(server, request.param)


def test_any_description_opens_a_payment(shop):
    purchase = shop.open(description="<a>&amp;]]>\"'\0\x1b\ufffe\ud800" + "چای🍵" * 400)
    assert shop.books.payments[purchase.token].amount == AMOUNT


def test_an_amount_that_can_never_pass_is_declined(shop):
    assert isinstance(shop.ask("open", new_purchase(amount=0)), Declined)


@only("zarinpal", "sadad", "mellat")
def test_a_callback_with_no_fields_is_bad(shop):
    assert "missing" in shop.read(shop.open(), {})


def test_a_ping_opens_nothing(shop):
    assert shop.ask("ping") is None
    assert len(shop.server.calls) == 1
    assert not shop.books.payments


def test_a_wrong_credential_is_named_and_not_shown(shop):
    name, value = WRONG_CREDENTIAL[shop.code]
    shop.settings[name] = value
    for failure in (shop.ask("open", new_purchase()), shop.ask("ping")):
        assert failure.kind == "refused"
        assert f"{name} of the account 'x'" in failure.message
        assert value not in failure.message


def test_an_inactive_terminal_refuses_the_shop(shop):
    purchase = shop.paid()
    shop.books.faults.inject("inactive", times=2)
    assert [shop.ask("open", new_purchase()).kind, shop.verify(purchase).kind] == ["refused", "refused"]


def test_a_banks_own_error_at_opening_is_trouble_at_the_bank_and_comes_with_words(shop):
    shop.books.faults.inject("provider_error", on="open")
    shop.books.faults.inject("unknown_status", on="open")
    known, unknown = shop.ask("open", new_purchase()), shop.ask("open", new_purchase())
    assert (known.kind, unknown.kind) == ("busy", "busy")
    assert {
        "zarinpal": "-12. There were too many calls",
        "sadad": "1002. It had an error of its own.",
        "mellat": "34. It had an error of its own.",
        "digipay": "9004. The payment is still in progress.",
    }[shop.code] in known.message


@only("sadad", "mellat", "digipay")
def test_a_used_order_number_is_worth_another_try_and_is_no_trouble_at_the_bank(shop):
    assert shop.ask("open", new_purchase(order_number=shop.open().order_number)).kind == "unclear"


@pytest.mark.slow
def test_a_verify_without_a_clear_answer_decides_nothing_and_can_be_repeated(shop):
    for fault in NO_WORK_DONE + ANSWER_SPOILT:
        purchase, before = shop.paid(), shop.books.kept()
        shop.books.faults.inject(fault, on="verify")
        failure = shop.verify(purchase)
        is_the_banks_own = fault == "unknown_status" or (shop.code, fault) == ("sadad", "empty_answer")
        assert failure.kind == ("unclear" if is_the_banks_own else "silent"), fault
        assert failure.retry_after == (1 if fault == "rate_limited" else None)
        assert isinstance(shop.verify(purchase), Paid), fault
        assert shop.books.kept() == before + AMOUNT


@only("mellat")
def test_a_bank_that_hangs_is_given_up_on(shop):
    purchase = shop.paid()
    shop.books.faults.inject("hang", on="verify")
    assert shop.ask("verify", purchase, seconds=0.05).kind == "silent"


@refunding
@pytest.mark.slow
@pytest.mark.parametrize("amount", [AMOUNT, 50_000])
def test_a_refund_without_a_clear_answer_is_sent_once_and_never_called_failed(shop, amount):
    for fault in NO_WORK_DONE + ANSWER_SPOILT:
        refund, sent = shop.refund_request(amount), len(shop.calls("refund"))
        shop.books.faults.inject(fault, on="refund")
        assert shop.ask("refund", refund).was_sent, fault
        assert len(shop.calls("refund")) == sent + 1
        if shop.code != "mellat":
            found = shop.ask("look_up_refund", refund)
            assert isinstance(found, Refunded if fault in ANSWER_SPOILT else Declined), fault


@refunding
@pytest.mark.parametrize("amount", [AMOUNT, 50_000])
def test_a_refund_that_the_terminal_may_not_make_is_declined(shop, amount):
    refund = shop.refund_request(amount)
    shop.books.faults.inject("revoked_key", on="refund", times=None)
    assert isinstance(shop.ask("refund", refund), Declined)
    assert shop.books.kept() == AMOUNT


@only("mellat", "digipay")
def test_a_refund_of_more_than_was_paid_is_declined(shop):
    assert isinstance(shop.ask("refund", shop.refund_request(AMOUNT + 1)), Declined)


@pytest.mark.parametrize("use_tz", [True, False])
@only("sadad", "mellat")
def test_the_bank_is_told_tehrans_time(shop, settings, monkeypatch, use_tz):
    settings.TIME_ZONE, settings.USE_TZ = "America/New_York", use_tz
    now = datetime(2026, 3, 4, 21, 0, tzinfo=UTC)
    monkeypatch.setattr(timezone, "now", lambda: now if use_tz else timezone.make_naive(now))
    shop.open()
    expected = {"sadad": b"03/05/2026 00:30:00", "mellat": b"20260305</localDate><localTime>003000"}
    assert expected[shop.code] in shop.calls("open")[0].body


# Reports to OBH

SNAPSHOT = Snapshot(
    reference="PAY-0123456789ABCDEF",
    order_id="order-7",
    number=1,
    gateway="digipay",
    order_number=10**14,
    amount=AMOUNT,
    description="چای",
    status="completed",
    environment="test",
    reference_number="123",
    trace_number="",
    masked_card_number="603799******7890",
    code="0",
    installment="BNPL",
    created_at=datetime(2026, 3, 4, 21, 0, tzinfo=UTC),
    called_back_at=None,
    ended_at=datetime(2026, 3, 4, 21, 5),
)


@pytest.fixture
def finance(server):
    return with_settings(Finance, server.add_service("shop") | {"BASE_URL": server.url})


def test_a_report_can_be_repeated_but_not_changed(server, finance):
    assert ask(finance, "ping") is None
    assert [ask(finance, "report", SNAPSHOT) for _ in range(2)] == [None, None]
    assert list(server.reports) == [SNAPSHOT.reference]
    refusal = ask(finance, "report", replace(SNAPSHOT, status="cancelled", code="NOK", installment=""))
    assert refusal.code == "STATE_CONFLICT"


def test_a_report_without_obhs_own_answer_is_neither_done_nor_refused(server, finance):
    for fault, kind in [
        ("empty_answer", "silent"),
        ("html_502", "silent"),
        ("internal_error", "unclear"),
        ("rate_limited", "unclear"),
        ("revoked_key", "refused"),
        ("redirect", "refused"),
    ]:
        server.faults.inject(fault, on="report")
        assert ask(finance, "report", SNAPSHOT).kind == kind, fault


def test_an_obh_that_takes_no_reports_says_how_to_turn_them_off(server, finance):
    server.has_finance = False
    for failure in (ask(finance, "ping"), ask(finance, "report", SNAPSHOT)):
        assert failure.kind == "refused"
        assert "REPORTS of the account 'x' to false" in failure.message
