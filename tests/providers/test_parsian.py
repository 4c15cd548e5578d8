"""What is particular to Parsian. `BankContract` covers the rest."""

from dataclasses import replace

import pytest
import requests

from obh_django import services
from obh_django.exceptions import ReconciliationError
from obh_django.providers import Declined, Paid, Refunded
from obh_django.testing.server import StandIn
from tests.helpers import fresh, start
from tests.providers.direct import Shop, new_purchase, refund_of

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server():
    with StandIn() as server:
        yield server


@pytest.fixture
def shop(server):
    return Shop(server, "parsian")


@pytest.fixture
def bank(obh, clock):
    obh.use_bank("parsian")
    return obh.banks["parsian"]


def answered(shop, method, status, **more):
    """What the provider makes of that status."""
    operation = {"open": "SalePaymentRequest", "verify": "ConfirmPayment", "refund": "ReversalRequest"}[
        method
    ]
    fields = "".join(f"<{name}>{value}</{name}>" for name, value in {"Status": status, **more}.items())
    body = f"""<s:Envelope xmlns:s="http://schemas.xmlsoap.org/soap/envelope/"><s:Body>
      <{operation}Response><{operation}Result>{fields}</{operation}Result></{operation}Response>
    </s:Body></s:Envelope>"""
    purchase = new_purchase(token="77")
    result = shop.ask_answered(
        [body.encode()], method, refund_of(purchase) if method == "refund" else purchase
    )
    return getattr(result, "kind", type(result))


@pytest.mark.parametrize(
    ("method", "statuses", "meaning"),
    [
        ("open", [-100, -101, -103, -126, -127, -128], "refused"),
        ("open", [-111, -132, -113, -121], Declined),
        ("open", [-112, 0], "unclear"),
        ("open", [-1, -32768, 9999], "busy"),
        ("verify", [0, 2, -1533], Paid),
        ("verify", [-1528, -1531], Declined),
        ("verify", [-107, -126, -127, -1530], "refused"),
        ("verify", [-1, -32768, -1540, -130, 9999, ""], "unclear"),
        ("refund", [0, -1551], Refunded),
        ("refund", [-108, -126, -1549, -1550, -1552], Declined),
        ("refund", [-1, -32768, 9999, ""], "unclear"),
    ],
)
def test_each_status_has_its_meaning(shop, method, statuses, meaning):
    assert {status: answered(shop, method, status) for status in statuses} == dict.fromkeys(statuses, meaning)


@pytest.mark.parametrize("token", ["0", "-5", "1&amp;x=2"])
def test_a_token_must_be_a_number_above_zero(shop, token):
    assert answered(shop, "open", 0, Token=token) == "unclear"


@pytest.mark.parametrize("change", [{"token": "1234"}, {"orderid": "1234"}, {"rrn": "0"}, {"status": "ok"}])
def test_a_callback_must_name_its_token_and_have_a_reference(shop, change):
    purchase = shop.open()
    fields = shop.come_back(purchase)
    assert shop.read(purchase, fields).paid
    assert "malformed or another payment's" in shop.read(purchase, fields | change)


def test_a_cancel_is_told_from_a_cards_refusal(shop):
    purchase = shop.open()
    fields = shop.come_back(purchase, paid=False)
    cancel, refusal = (shop.read(purchase, fields | change) for change in ({}, {"status": "2"}))
    assert (cancel.paid, cancel.cancelled, refusal.paid, refusal.cancelled) == (False, True, False, False)
    assert "card was refused" in refusal.message


def test_the_hash_of_a_card_is_not_taken_for_its_number(shop):
    purchase = shop.open()
    assert shop.read(purchase, shop.come_back(purchase)).card == ""


def test_the_mobile_is_sent_and_a_description_is_never_read_as_instructions(shop):
    purchase = shop.open(description='{"ThirdPartyCode": "1"}')
    assert shop.books.payments[purchase.token].details["mobile"] == purchase.mobile
    assert b"ThirdPartyCode" not in shop.calls("open")[-1].body


def test_the_stand_in_wants_a_reversal_in_its_own_namespace(shop):
    request = shop.refund_request()
    assert isinstance(shop.ask("refund", replace(request, purchase=shop.paid())), Refunded)
    wrong = "https://pec.Shaparak.ir/NewIPGServices/Reverse/ReversalService"
    answer = requests.post(
        f"{shop.books.url}/NewIPGServices/Reverse/ReversalService.asmx",
        shop.calls("refund")[-1].body.replace(b"/Reversal/", b"/Reverse/"),
        headers={"Content-Type": "text/xml", "SOAPAction": f'"{wrong}/ReversalRequest"'},
    )
    assert (answer.status_code, "Fault" in answer.text) == (500, True)


@pytest.mark.parametrize("status", [-1533, 2])
def test_a_repeated_confirmation_keeps_the_callbacks_numbers(obh, bank, status):
    bank.repeat_status, attempt = status, start()
    tab = obh.open_tab(attempt).pay()
    obh.inject("lost_answer", on="verify")
    tab.come_back()
    attempt, fields = fresh(attempt), tab.way_back.fields
    assert (attempt.outcome, attempt.needs_review) == ("paid", False)
    assert (attempt.reference_number, attempt.trace_number) == (fields["RRN"], fields["STraceNo"])


def test_money_at_a_terminal_that_cannot_confirm_goes_to_staff_and_is_not_called_returned(obh, bank, clock):
    bank.confirms = False
    attempt = obh.pay(start())
    clock.advance(hours=2)
    obh.retry_pending()
    attempt = fresh(attempt)
    assert (attempt.needs_review, bool(attempt.claimed_at), bank.kept()) == (True, True, 50_000)
    assert "switch confirming on" in str(attempt.review_reasons)


def test_a_reversal_is_timed_from_the_opening_and_its_refusal_says_what_to_do(obh, bank, clock):
    attempt = start()
    tab = obh.open_tab(attempt)
    clock.advance(minutes=10)
    tab.pay().come_back()
    clock.advance(minutes=11)
    with pytest.raises(ReconciliationError, match=r"too late to reverse.*mark it refunded"):
        services.refund_payment(fresh(attempt))
    assert (fresh(attempt).refunds.get().status, obh.kept()) == ("failed", 50_000)


@pytest.mark.parametrize("status", [-1532, -1505])
def test_the_other_words_for_confirmed_pay_after_a_lost_answer(obh, bank, status):
    bank.repeat_status = status
    obh.inject("lost_answer", on="verify")
    attempt = obh.pay(start())
    obh.retry_pending()
    assert (fresh(attempt).outcome, fresh(attempt).needs_review, obh.kept()) == ("paid", False, 50_000)


@pytest.mark.parametrize("status", [-1551, -102])
def test_reversed_ends_a_payment_without_staff_even_after_an_unanswered_verify(obh, bank, clock, status):
    bank.returned_status = status
    obh.inject("lost_request", on="verify", times=None)
    attempt = obh.pay(start())
    clock.advance(minutes=16)
    obh.come_up()
    obh.retry_pending()
    assert (fresh(attempt).outcome, fresh(attempt).needs_review, obh.kept()) == ("unpaid", False, 0)
