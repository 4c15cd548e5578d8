"""The contract that every bank keeps, and then what is particular to each, against the stand-ins."""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import count

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.utils import timezone

from obh_django.accounts import Account
from obh_django.exceptions import OutcomeUnknown, ServiceRefused, Trouble
from obh_django.providers import BANKS
from obh_django.providers.finance import Finance
from obh_django.providers.values import (
    Declined,
    GoneBack,
    Purchase,
    Refunded,
    RefundOrder,
    Snapshot,
    Standing,
    Taken,
)
from obh_django.testing.server import StandIn

AMOUNT = 150_000
NO_WORK_DONE = ["outage", "internal_error", "rate_limited", "lost_request", "redirect"]
ANSWER_SPOILT = ["lost_answer", "cut_answer", "empty_answer", "html_502", "unknown_status"]
WRONG_CREDENTIAL = {
    "zarinpal": ("ZARINPAL_MERCHANT_ID", "00000000-0000-4000-8000-000000000000"),
    "sadad": ("SADAD_MERCHANT_ID", "000000000000001"),
    "mellat": ("MELLAT_PASSWORD", "not-the-password"),
    "digipay": ("DIGIPAY_PASSWORD", "not-the-password"),
}
numbers = count(2**52)


def only(*names):
    return pytest.mark.parametrize("shop", names, indirect=True)


refunding = only(*(code for code, bank in BANKS.items() if bank.can_refund))


def soon():
    return time.monotonic() + 10


def new_purchase(**changes):
    purchase = Purchase(
        order_number=next(numbers),
        order_id="order-7",
        amount=AMOUNT,
        description="چای",
        mobile="09121234567",
        callback_url="https://shop.test/obh/callback/1/",
    )
    return replace(purchase, **changes)


class Shop:
    def __init__(self, server, code):
        self.server, self.code, self.books = server, code, server.banks[code]
        self.settings = self.books.settings() | {"SIMULATOR": "true", "RETURN_URL": "https://shop.test/"}

    @property
    def bank(self):
        return BANKS[self.code](Account("x", own=self.settings))

    def open(self, **changes):
        purchase = new_purchase(**changes)
        return replace(purchase, token=self.bank.open(purchase, soon()).token)

    def come_back(self, purchase, **choices):
        fields = self.books.finish(purchase.token, **choices).fields
        return {name.lower(): value for name, value in fields.items()}

    def paid(self, **choices):
        purchase = self.open()
        callback = self.bank.read_callback(self.come_back(purchase, **choices), purchase)
        assert callback.paid
        return replace(purchase, reference_number=callback.reference_number, method=callback.method)

    def take(self, purchase):
        return self.bank.take(purchase, soon())

    def refund_order(self, amount=AMOUNT, minutes=1):
        purchase, now = self.paid(), timezone.now()
        return RefundOrder(
            purchase=replace(purchase, reference_number=self.take(purchase).reference_number),
            order_number=next(numbers),
            amount=amount,
            is_whole=amount == AMOUNT,
            paid_at=now - timedelta(minutes=minutes),
            created_at=now,
        )

    def wait(self, delay):
        now = self.server.ledger.clock() + delay.total_seconds()
        self.server.ledger.clock = lambda: now

    def calls(self, kind):
        return [call for call in self.server.calls if call.kind == kind]


@pytest.fixture
def server():
    with StandIn() as server:
        yield server


@pytest.fixture(params=BANKS)
def shop(request, server):
    return Shop(server, request.param)


# Every bank


def test_money_is_kept_only_when_taken_and_taking_again_changes_nothing(shop):
    shop.bank.validate()
    purchase = shop.paid()
    assert shop.books.kept() == 0

    first, again = shop.take(purchase), shop.take(purchase)

    assert (type(first), type(again)) == (Taken, Taken)
    assert first.receipt == again.receipt != ""
    assert first.reference_number == shop.books.payments[purchase.token].receipt
    assert first.amount in (None, AMOUNT)
    assert first.order_number in (None, str(purchase.order_number))
    assert not first.may_be_anothers
    assert shop.books.kept() == AMOUNT


def test_the_page_is_at_the_bank_and_names_the_token(shop):
    opened = shop.bank.open(new_purchase(), soon())
    assert opened.page.url.startswith(shop.books.url)
    assert opened.page.fields == {"RefId": opened.token} or opened.page.url.endswith(opened.token)


def test_any_description_opens_a_payment(shop):
    purchase = shop.open(description="<a>&amp;]]>\"'\0\x1b\ufffe\ud800" + "چای🍵" * 400)
    assert shop.books.payments[purchase.token].amount == AMOUNT


def test_an_amount_that_can_never_pass_is_declined(shop):
    assert isinstance(shop.bank.open(new_purchase(amount=0), soon()), Declined)


def test_a_customer_who_gave_up_has_not_paid(shop):
    purchase = shop.open()
    callback = shop.bank.read_callback(shop.come_back(purchase, paid=False), purchase)
    assert (callback.paid, callback.cancelled) == (False, shop.code == "mellat")


def test_another_payments_callback_is_refused(shop):
    with pytest.raises(ValueError, match="another payment's"):
        shop.bank.read_callback(shop.come_back(shop.open()), shop.open())


def test_a_forged_callback_takes_nothing_and_is_no_proof_that_money_went_back(shop):
    forged = replace(shop.open(), reference_number="123", method="0")
    assert isinstance(shop.take(forged), Declined)


def test_money_taken_too_late_has_gone_back(shop):
    purchase = shop.paid()
    shop.wait(shop.bank.verify_within + timedelta(seconds=1))
    assert isinstance(shop.take(purchase), GoneBack)
    assert shop.books.kept() == 0


def test_a_ping_opens_nothing(shop):
    shop.bank.ping(soon())
    assert len(shop.server.calls) == 1
    assert not shop.books.payments


def test_a_wrong_credential_is_named_and_not_shown(shop):
    name, value = WRONG_CREDENTIAL[shop.code]
    shop.settings[name] = value
    for call in (shop.open, lambda: shop.bank.ping(soon())):
        with pytest.raises(ServiceRefused, match=f"{name} of the account 'x'") as raised:
            call()
        assert value not in str(raised.value)


def test_an_inactive_terminal_refuses_the_shop(shop):
    shop.books.faults.inject("inactive", on="open")
    with pytest.raises(ServiceRefused):
        shop.open()


def test_a_passing_refusal_to_open_is_neither_final_nor_an_outage(shop):
    for fault in ("provider_error", "unknown_status"):
        shop.books.faults.inject(fault, on="open")
        with pytest.raises(OutcomeUnknown) as raised:
            shop.open()
        assert raised.value.trouble is Trouble.DECLINED


def test_a_verify_without_a_clear_answer_decides_nothing_and_can_be_repeated(shop):
    for fault in NO_WORK_DONE + ANSWER_SPOILT:
        purchase, before = shop.paid(), shop.books.kept()
        shop.books.faults.inject(fault, on="verify")
        with pytest.raises(OutcomeUnknown) as raised:
            shop.take(purchase)
        is_the_banks_own = fault == "unknown_status" or (shop.code, fault) == ("sadad", "empty_answer")
        assert raised.value.trouble is (Trouble.UNCLEAR if is_the_banks_own else Trouble.SILENT), fault
        assert raised.value.retry_after == (1 if fault == "rate_limited" else None)
        assert isinstance(shop.take(purchase), Taken), fault
        assert shop.books.kept() == before + AMOUNT


def test_a_bank_that_hangs_is_given_up_on(shop):
    purchase = shop.paid()
    shop.books.faults.inject("hang", on="verify")
    with pytest.raises(OutcomeUnknown, match=r"timed out|Timeout"):
        shop.bank.take(purchase, time.monotonic() + 0.05)


@refunding
@pytest.mark.parametrize("amount", [AMOUNT, 50_000])
def test_a_refund_returns_its_amount(shop, amount):
    refund = shop.refund_order(amount)
    assert shop.bank.why_not_refund(refund) is None
    assert isinstance(shop.bank.refund(refund, soon()), Refunded)
    assert shop.books.kept() == AMOUNT - amount


@refunding
@pytest.mark.parametrize("amount", [AMOUNT, 50_000])
def test_a_refund_without_a_clear_answer_is_sent_once_and_never_called_failed(shop, amount):
    for fault in NO_WORK_DONE + ANSWER_SPOILT:
        refund, sent = shop.refund_order(amount), len(shop.calls("refund"))
        shop.books.faults.inject(fault, on="refund")
        with pytest.raises(OutcomeUnknown):
            shop.bank.refund(refund, soon())
        assert len(shop.calls("refund")) == sent + 1
        if shop.bank.can_look_up(refund):
            found = shop.bank.look_up_refund(refund, soon())
            assert isinstance(found, Refunded if fault in ANSWER_SPOILT else Declined), fault


@refunding
@pytest.mark.parametrize("amount", [AMOUNT, 50_000])
def test_a_refund_that_the_terminal_may_not_make_is_declined(shop, amount):
    refund = shop.refund_order(amount)
    shop.books.faults.inject("revoked_key", on="refund", times=None)
    assert isinstance(shop.bank.refund(refund, soon()), Declined)
    assert shop.books.kept() == AMOUNT


@only("mellat", "digipay")
def test_a_refund_of_more_than_was_paid_is_declined(shop):
    assert isinstance(shop.bank.refund(shop.refund_order(AMOUNT + 1), soon()), Declined)


@only("sadad", "mellat", "digipay")
def test_a_used_order_number_is_worth_another_try(shop):
    with pytest.raises(OutcomeUnknown) as raised:
        shop.open(order_number=shop.open().order_number)
    assert raised.value.trouble is Trouble.DECLINED


@pytest.mark.parametrize("use_tz", [True, False])
@only("sadad", "mellat")
def test_the_bank_is_told_tehrans_time(shop, settings, monkeypatch, use_tz):
    settings.TIME_ZONE, settings.USE_TZ = "America/New_York", use_tz
    now = datetime(2026, 3, 4, 21, 0, tzinfo=UTC)
    monkeypatch.setattr(timezone, "now", lambda: now if use_tz else timezone.make_naive(now))
    shop.open()
    expected = {"sadad": b"03/05/2026 00:30:00", "mellat": b"20260305</localDate><localTime>003000"}
    assert expected[shop.code] in shop.calls("open")[0].body


# Zarinpal


@only("zarinpal")
def test_an_inquiry_follows_the_payment_and_takes_nothing(shop):
    purchase = shop.open()
    assert shop.bank.inquire(purchase, soon()) is Standing.UNPAID
    shop.come_back(purchase)
    assert shop.bank.inquire(purchase, soon()) is Standing.PAID
    shop.wait(timedelta(minutes=16))
    assert shop.bank.inquire(purchase, soon()) is Standing.ENDED
    assert shop.books.kept() == 0


@only("zarinpal")
@pytest.mark.parametrize("shape", ["object", "list", "fields"])
def test_zarinpals_errors_are_read_in_each_shape(shop, shape):
    shop.books.error_shape = shape
    assert shop.take(replace(shop.paid(), amount=AMOUNT + 1)).code == "-50"


@only("zarinpal")
def test_not_paid_decides_nothing_without_an_inquiry(shop):
    purchase = shop.open()
    shop.books.faults.inject("outage", on="inquire")
    with pytest.raises(OutcomeUnknown):
        shop.take(purchase)


@only("zarinpal")
def test_a_payment_already_reversed_counts_as_refunded(shop):
    refund = shop.refund_order()
    shop.bank.refund(refund, soon())
    assert isinstance(shop.bank.refund(refund, soon()), Refunded)


@only("zarinpal")
def test_a_refused_reversal_does_not_become_another_kind_of_refund(shop):
    refund = shop.refund_order()
    shop.wait(timedelta(minutes=31))
    assert shop.bank.refund(refund, soon()).code == "-63"
    assert shop.books.kept() == AMOUNT


@only("zarinpal")
def test_a_late_refund_goes_through_the_refund_service_and_cannot_be_looked_up(shop):
    refund = shop.refund_order(minutes=31)
    shop.wait(timedelta(minutes=31))
    assert not shop.bank.can_look_up(refund)
    assert isinstance(shop.bank.refund(refund, soon()), Refunded)
    assert shop.books.kept() == 0


@only("zarinpal")
def test_no_refund_is_sent_unless_its_own_payment_is_found(shop):
    refund = shop.refund_order(50_000)
    for changes in ({"reference_number": ""}, {"reference_number": "1"}, {"amount": AMOUNT + 1}):
        stranger = replace(refund, purchase=replace(refund.purchase, **changes))
        assert isinstance(shop.bank.refund(stranger, soon()), Declined)
    for fault in ("lost_answer", "outage", "revoked_key"):
        shop.books.faults.inject(fault, on="refund_lookup")
        assert isinstance(shop.bank.refund(refund, soon()), Declined)
    assert not shop.calls("refund")


@only("zarinpal")
def test_zarinpal_says_why_it_cannot_refund(shop):
    whole, part = shop.refund_order(), shop.refund_order(50_000)
    assert "20,000" in shop.bank.why_not_refund(replace(part, amount=19_999))
    del shop.settings["ZARINPAL_GRAPHQL_URL"]
    assert "simulator" in shop.bank.why_not_refund(part)
    del shop.settings["ZARINPAL_ACCESS_TOKEN"], shop.settings["ZARINPAL_TERMINAL_ID"]
    assert "ZARINPAL_ACCESS_TOKEN" in shop.bank.why_not_refund(part)
    assert shop.bank.why_not_refund(whole) is None


# Sadad


@only("sadad")
def test_sadads_signatures_are_openssls(shop):
    shop.settings |= {
        "SADAD_TERMINAL_KEY": "MDEyMzQ1Njc4OWFiY2RlZmdoaWprbG1u",
        "SADAD_TERMINAL_ID": "24000615",
    }
    with pytest.raises(ServiceRefused):
        shop.open(order_number=1001, amount=150_000)
    shop.take(new_purchase(token="tok123"))
    shop.settings["SADAD_TERMINAL_KEY"] = "MDEyMzQ1Njc4OWFiY2RlZg=="
    shop.take(new_purchase(token="tok123"))
    signatures = [json.loads(call.body)["SignData"] for call in shop.server.calls]
    assert signatures == ["cSvMybSUo3bVyOHvUIw0TebaXzEOJrSL", "tPM8qWyBsoU=", "l1ROckiM+/M="]


@only("sadad")
def test_sadad_names_the_extra_that_it_needs(shop, monkeypatch):
    monkeypatch.setitem(sys.modules, "cryptography", None)
    with pytest.raises(ImproperlyConfigured, match=r"obh-django\[sadad\]"):
        shop.bank.validate()


# Mellat


@only("mellat")
def test_a_verified_payment_that_is_not_settled_is_unclear_until_it_is(shop):
    for fault in ("revoked_key", "inactive", "outage", "lost_answer", "unknown_status"):
        purchase, before = shop.paid(), shop.books.kept()
        shop.books.faults.inject(fault, on="settle")
        with pytest.raises(OutcomeUnknown):
            shop.take(purchase)
        assert shop.take(purchase).may_be_anothers
        assert shop.books.kept() == before + AMOUNT


@only("mellat")
def test_a_settled_payment_is_not_settled_again(shop):
    purchase = shop.paid()
    assert [shop.take(purchase).code for _ in range(2)] == ["0", "45"]
    assert len(shop.calls("settle")) == 1


@only("mellat")
def test_a_receipt_has_one_spelling_and_a_card_is_never_whole(shop):
    purchase = shop.open()
    fields = shop.come_back(purchase) | {"salereferenceid": "00123", "cardholderpan": "6037-9912-3456-7890"}
    callback = shop.bank.read_callback(fields, purchase)
    assert (callback.reference_number, callback.masked_card_number) == ("123", "603799******7890")
    for receipt in ("", "0", "1x", "۱۲۳", "9" * 19):
        with pytest.raises(ValueError, match="SaleReferenceId"):
            shop.bank.read_callback(fields | {"salereferenceid": receipt}, purchase)


@only("mellat")
def test_a_soap_fault_is_no_outage(shop):
    with pytest.raises(OutcomeUnknown, match="SOAP fault") as raised:
        shop.take(replace(shop.open(), reference_number="x"))
    assert raised.value.trouble is Trouble.UNCLEAR


# Digipay


@only("digipay")
def test_a_login_is_shared_until_shortly_before_it_expires(shop, clock, monkeypatch):
    shop.bank.ping(soon())
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: shop.open(), range(8)))
    assert len(shop.calls("login")) == 1
    later = clock() + timedelta(seconds=shop.books.login_lasts - 30)
    monkeypatch.setattr(timezone, "now", lambda: later)
    shop.open()
    assert len(shop.calls("login")) == 2


@only("digipay")
def test_merchants_do_not_share_a_login(shop):
    shop.open()
    shop.settings |= shop.books.settings("other")
    purchase = shop.open()
    assert shop.books.payments[purchase.token].merchant == "other"


@only("digipay")
def test_a_refused_login_is_renewed_once(shop):
    purchase = shop.paid()
    shop.books.logins.clear()
    assert isinstance(shop.take(purchase), Taken)
    shop.books.faults.inject("revoked_key", on="verify", times=None)
    with pytest.raises(ServiceRefused):
        shop.take(purchase)
    assert len(shop.calls("verify")) == 4


@only("digipay")
def test_a_refund_whose_login_goes_unanswered_was_not_made(shop):
    refund = shop.refund_order()
    shop.books.logins.clear()
    shop.books.faults.inject("outage", on="login")
    assert isinstance(shop.bank.refund(refund, soon()), Declined)
    assert shop.books.kept() == AMOUNT


@only("digipay")
def test_a_registered_refund_is_final_only_when_a_look_up_says_so(shop):
    refund = shop.refund_order()
    shop.books.refund_status = 2
    assert not shop.bank.refund(refund, soon()).is_final
    assert not shop.bank.look_up_refund(refund, soon()).is_final
    shop.books.refund_status = 0
    assert shop.bank.look_up_refund(refund, soon()).is_final
    with pytest.raises(OutcomeUnknown):
        shop.bank.look_up_refund(replace(refund, order_number=1, reference="registered"), soon())

    failing = shop.refund_order()
    shop.books.refund_status = 1
    shop.bank.refund(failing, soon())
    assert isinstance(shop.bank.look_up_refund(failing, soon()), Declined)


@only("digipay")
@pytest.mark.parametrize("fault", ["bad_url", "null_url"])
def test_a_customer_is_sent_only_to_a_web_page(shop, fault):
    shop.books.faults.inject(fault, on="open")
    with pytest.raises(OutcomeUnknown):
        shop.open()


@only("digipay")
def test_a_purchase_on_credit_is_delivered_once_taken(shop):
    purchase = shop.paid(type=13)
    assert shop.bank.credit_methods[purchase.method] == "BNPL"
    assert isinstance(shop.bank.confirm_delivery(purchase, soon()), Declined)
    shop.take(purchase)
    assert shop.bank.confirm_delivery(purchase, soon()) is None
    assert shop.books.payments[purchase.token].details["delivered"]


@only("digipay")
def test_a_tracking_code_sent_to_another_order_names_its_own(shop):
    paid = shop.paid()
    taken = shop.take(replace(shop.open(), reference_number=paid.reference_number, method=paid.method))
    assert taken.order_number == str(paid.order_number)


def test_only_digipay_cancels_with_no_fields(shop):
    if shop.code == "digipay":
        assert shop.bank.read_callback({}, shop.open()).cancelled
    else:
        with pytest.raises(ValueError, match="missing"):
            shop.bank.read_callback({}, shop.open())


# Reports to OBH

SNAPSHOT = Snapshot(
    reference="PAY-0123456789ABCDEF",
    order_id="order-7",
    number=1,
    gateway="digipay",
    order_number=2**52,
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
    return Finance(Account("x", own=server.add_service("shop") | {"BASE_URL": server.url}))


def test_a_report_can_be_repeated_but_not_changed(server, finance):
    finance.ping(soon())
    assert [finance.report(SNAPSHOT, soon()) for _ in range(2)] == [None, None]
    assert list(server.reports) == [SNAPSHOT.reference]
    refusal = finance.report(replace(SNAPSHOT, status="cancelled", code="NOK", installment=""), soon())
    assert refusal.code == "STATE_CONFLICT"


def test_a_report_without_obhs_own_answer_is_neither_done_nor_refused(server, finance):
    for fault, kind, trouble in [
        ("empty_answer", OutcomeUnknown, Trouble.SILENT),
        ("html_502", OutcomeUnknown, Trouble.SILENT),
        ("internal_error", OutcomeUnknown, Trouble.UNCLEAR),
        ("rate_limited", OutcomeUnknown, Trouble.UNCLEAR),
        ("revoked_key", ServiceRefused, Trouble.UNCLEAR),
        ("redirect", ServiceRefused, Trouble.SILENT),
    ]:
        server.faults.inject(fault, on="report")
        with pytest.raises(kind) as raised:
            finance.report(SNAPSHOT, soon())
        assert raised.value.trouble is trouble, fault


def test_an_obh_that_takes_no_reports_says_how_to_turn_them_off(server, finance):
    server.has_finance = False
    for call in (lambda: finance.ping(soon()), lambda: finance.report(SNAPSHOT, soon())):
        with pytest.raises(ServiceRefused, match=r"REPORTS.* to false"):
            call()
