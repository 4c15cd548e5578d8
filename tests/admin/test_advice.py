"""Following a page's advice never moves the same money twice."""

import re

import pytest
from django.test import Client

from obh_django import services
from obh_django.exceptions import RefusePayment
from obh_django.models import BankSession, Reason
from obh_django.signals import before_capture
from tests.admin.helpers import (
    LIST,
    advice,
    ask_refund,
    buttons,
    confirm,
    listed,
    numbers_in,
    page_of,
    press,
    told,
)
from tests.helpers import (
    at_obh,
    attempts,
    fresh,
    heard,
    history,
    prepare,
    raising,
    receiving,
    run_worker,
    start,
)

pytestmark = pytest.mark.slow


FAILED = "A refund failed"


@pytest.fixture
def fail_later(obh, clock):
    """Sends a refund that stays pending, and that the bank then says it never made."""

    def refund(attempt, amount, meanwhile=lambda: None):
        obh.inject("lost_request", on="refund")
        services.refund_payment(attempt, amount=amount)
        meanwhile()
        clock.advance(minutes=6)
        services.retry_pending()

    return refund


@pytest.fixture
def paid(obh, clock):
    obh.use_bank("digipay")
    return obh.pay(start(amount=100_000, gateway="digipay", customer_mobile="09123456789"))


def test_every_reason_is_explained_and_outside_text_stays_text(staff):
    attempt = start(description="<i>tea</i>")
    attempts().update(review_reasons=dict.fromkeys(Reason, "<i>why</i>"))
    page = page_of(staff, attempt).text
    explained = re.findall(r"</h2>\s*<p>.{40,}</p>\s*<p><strong>What to do:</strong> .{40,}</p>", page)
    assert len(explained) == len(Reason)
    assert history(attempt)[0].request_id in page
    assert "<i>" not in page
    assert attempt.get_absolute_url() not in page


@pytest.mark.parametrize("button", ["send_refund", "refund"])
def test_a_failed_part_refund_stays_before_staff_until_it_is_made_good(obh, staff, paid, fail_later, button):
    fail_later(paid, 30_000)
    assert "Not made: <strong>30,000 rials" in page_of(staff, paid).text
    assert told(confirm(staff, ask_refund(staff, paid, "10000", button))).startswith("warning")
    assert list(advice(staff, paid)) == [FAILED]
    assert told(confirm(staff, ask_refund(staff, paid, "30000", button))).startswith("success")
    assert (advice(staff, paid), fresh(paid).refunded_amount) == ({}, 40_000)
    assert obh.kept() == (60_000 if button == "send_refund" else 100_000)


def test_a_refund_that_fails_after_its_sum_was_returned_by_hand_claims_nothing(staff, paid, fail_later):
    fail_later(paid, 30_000, meanwhile=lambda: services.mark_refunded(paid, amount=30_000))
    assert "If “Refunds” shows that money as returned since, dismiss" in advice(staff, paid)[FAILED]
    for page in (page_of(staff, paid), press(staff, paid, "send_refund"), press(staff, paid, "refund")):
        assert re.findall(r"<h3>30,000 rials <span[^>]*>(\w+)", page.text) == ["Failed", "Succeeded"]
        assert not re.search(r'\bowed|name="amount" value', page.text)
    page = press(staff, paid, "dismiss")
    assert f"<li>{FAILED}</li>" in page.text
    confirm(staff, page)
    assert advice(staff, paid) == {}


def test_a_failed_refund_that_was_returned_by_hand_is_recorded_and_not_dismissed(staff, paid, fail_later):
    fail_later(paid, 30_000)
    assert "returned in another way and is not listed, press “Mark refunded”" in advice(staff, paid)[FAILED]
    confirm(staff, ask_refund(staff, paid, "30000", "refund"))
    assert (advice(staff, paid), fresh(paid).left_to_refund) == ({}, 70_000)


def test_nobody_is_told_to_make_good_a_refund_while_another_is_pending(staff, paid, fail_later):
    fail_later(paid, 30_000)
    seen = []
    fail_later(paid, 30_000, meanwhile=lambda: seen.append(advice(staff, paid)[FAILED]))
    assert seen == ["A refund of this payment is pending. Settle that first."]


def used_receipt(obh):
    obh.use_bank("mellat")
    tab = obh.open_tab(attempt := start()).pay()
    obh.banks["mellat"].by_token(tab.token).state = "verified"
    tab.come_back()
    return fresh(attempt)


def test_a_used_receipt_that_brought_no_money_leaves_the_books_without_a_refund(obh, staff):
    attempt = used_receipt(obh)
    assert "press “Mark as never received”" in advice(staff, attempt)["Receipt used before"]
    [review] = re.findall(r"<h2>Receipt used before.*?</section>", page_of(staff, attempt).text, re.S)
    assert re.findall(r"\d{6,}", review) == [str(attempt.sessions[0].order_number)]  # Not the used receipt.
    assert "If no money came, return nothing." in press(staff, attempt, "refund").text
    assert "50,000 rials" in staff.get(f"{LIST}statement/").text
    page = press(staff, attempt, "not_received")
    assert told(confirm(staff, page)).startswith("success: The payment was taken off the books.")

    after = fresh(attempt)
    assert (after.status, after.outcome, after.refunded_amount) == ("failed", "unpaid", 0)
    assert (heard(), "refund" in after.user_message) == (["needs_review 1", "failed 1"], False)
    for books in ("statement/", "totals/", "overview/"):
        assert "50,000" not in staff.get(LIST + books).text
    assert (buttons(staff, attempt), listed(staff, q=attempt.reference_number)) == ([], [attempt])
    assert obh.pay(start()).outcome == "paid"


def test_money_that_is_not_in_doubt_cannot_be_marked_as_never_received(obh, staff):
    partly_returned = services.mark_refunded(used_receipt(obh), amount=10_000)
    for attempt in (obh.pay(start("2")), partly_returned):
        assert told(press(staff, attempt, "not_received")).startswith("error")
        assert fresh(attempt).status == "completed"


def test_a_second_review_does_not_advise_returning_money_that_may_never_have_come(obh, staff):
    attempt = used_receipt(obh)
    attempt.write(review_reasons={**attempt.review_reasons, "mismatch": "amount: 50000 ≠ 5000"})
    assert advice(staff, attempt)["Does not match"].startswith("This money may never have arrived.")


class TestAGatewayThatKeepsUnverifiedMoney:
    @pytest.fixture(autouse=True)
    def _zibal(self, obh, clock, settings):
        obh.use_bank("zibal")
        settings.OBH_ZIBAL_LAZY = False

    def test_nobody_is_told_that_its_money_goes_back(self, obh, staff, clock):
        obh.banks["zibal"].pay_within = 10**6
        obh.open_tab(attempt := start())
        pages = [page_of(staff, attempt).text, page_of(staff, services.close_attempt(attempt)).text]
        clock.advance(minutes=61)
        services.retry_pending()
        pages.append(page_of(staff, attempt).text)
        assert ["return nothing yet" in page for page in pages] == [True, True, False]
        assert "look in the gateway&#x27;s panel" in pages[-1]
        assert not re.search("bank returns|Tell the customer", "".join(pages))

    def test_extra_money_is_returned_only_once_the_gateway_has_confirmed_it(self, obh, staff, clock):
        attempt = start()
        first, second = obh.open_tab(attempt), obh.open_tab(attempt)
        first.pay(), second.pay(), first.come_back()
        obh.go_down()
        second.come_back()
        clock.advance(minutes=31)
        services.retry_pending()
        assert advice(staff, attempt)["Never confirmed"].startswith("Return nothing yet")
        obh.come_up()
        press(staff, attempt, "check")
        [(title, what_to_do)] = advice(staff, attempt).items()
        assert (title, "refund buttons here are never for this money" in what_to_do) == (
            "Extra money taken",
            True,
        )
        [review] = re.findall(r"<h2>Extra money taken.*?</section>", page_of(staff, attempt).text, re.S)
        assert (second.token in numbers_in(review), first.token in review) == (True, False)
        assert "and not the extra money" in press(staff, attempt, "refund").text
        confirm(staff, press(staff, attempt, "dismiss"))
        assert advice(staff, attempt) == {}


def test_money_that_shows_up_after_staff_dealt_with_it_sends_them_to_their_note(obh, staff):
    attempt = start()
    confirm(staff, press(staff, attempt, "close"), note="Returned by card transfer.")
    assert advice(staff, obh.pay(attempt))["Late money"].startswith("First read the notes in the history")


def test_staff_are_not_told_that_parsian_returns_money_after_minus_107(obh, staff, clock):
    obh.use_bank("parsian")
    obh.banks["parsian"].confirms = False
    attempt = obh.pay(start())
    run_worker(clock, 31, step=31)
    [what_to_do] = advice(staff, attempt).values()
    assert "gateway's panel" in what_to_do
    assert "Any other goes back by itself" not in what_to_do


def test_an_unclear_claim_that_is_returned_as_advised_does_not_also_fulfil_the_order(obh, staff, clock):
    obh.use_bank("saman")
    obh.inject("lost_answer", on="verify", times=None)
    attempt = obh.pay(start())
    run_worker(clock, 31, step=31)
    [what_to_do] = advice(staff, attempt).values()
    assert "first close the attempt" in what_to_do
    confirm(staff, press(staff, attempt, "close"))
    obh.come_up()
    run_worker(clock, 10, step=5)
    assert not fresh(attempt).pays_order


def test_a_mismatch_is_told_in_sentences(obh, staff):
    at_obh(obh, start()).update(amount="5000", currency="USD")
    page = page_of(staff, obh.pay("1")).text
    assert "asked for 50,000 rials (5,000 tomans), but the payment is for 5,000 rials (500 tomans)." in page
    assert "asked for the currency IRR, but the payment is in USD." in page
    assert "≠" not in page


def test_asked_and_received_stand_side_by_side_where_they_differ(obh, staff):
    at_obh(obh, start())["amount"] = "5000"
    attempt = obh.pay("1")
    for page in (staff.get(LIST), page_of(staff, attempt), press(staff, attempt, "accept")):
        assert re.search(r"Asked .*50,000 rials.*Received .*>5,000 rials", page.text)


def refused_payment(obh):
    """The order is paid in two tabs. Returns the attempt, and the session that was not taken."""
    obh.use_bank("mellat")
    attempt = start()
    first, second = obh.open_tab(attempt).pay(), obh.open_tab(attempt).pay()
    first.come_back()
    second.come_back()
    return fresh(attempt), BankSession.current().get(state="untaken")


def test_a_payment_that_was_not_taken_is_found_and_explained(obh, staff):
    attempt, session = refused_payment(obh)
    session.write(card_last_four="0042")
    for term in [session.reference_number, session.token, session.order_number, "0042"]:
        assert listed(staff, q=term) == [attempt], term
    page = page_of(staff, attempt).text
    assert session.reference_number in page
    assert "The shop did not take this payment, since it came too late or after another." in page
    assert "If they were charged twice, do not refund this payment" in page
    for hidden in (str(session.public_id), session.public_id.hex, session.page_url, "dashboard"):
        assert hidden not in page


def test_a_bank_payments_page_has_no_bare_code_and_does_not_speak_of_obh(obh, staff):
    obh.use_bank("mellat")
    cancelled = obh.fail(start("1"))
    obh.inject("lost_answer", on="verify")
    repeated = obh.pay(start("2"))
    assert history(repeated)[-1].replayed
    for attempt in (cancelled, repeated, obh.pay(start("3"))):
        page = page_of(staff, attempt).text
        assert not re.search(r"<code[^>]*>\d+</code>|OBH replayed|OBH reference", page)


def test_the_page_shows_what_the_checkout_asked_for_and_masks_the_national_id(obh, staff):
    obh.use_bank("zibal")
    iban = "IR062960000000100324200001"
    items = [{"name": "<b>Tea</b>", "quantity": 2, "unit_amount": 25_000}]
    attempt = obh.pay(start(national_id="0499370899", shares={iban: 50_000}, items=items))
    attempt.write(fee=1_200)
    page = page_of(staff, attempt).text
    for fact in ("*******899", iban, "&lt;b&gt;Tea", "2 × 25,000 rials", "1,200 rials"):
        assert fact in page
    assert "0499370" not in page


def test_a_payment_that_the_shop_refused_shows_the_reason(obh, staff):
    obh.use_bank("mellat")
    with receiving(before_capture, raising(RefusePayment("Sold <out>"))):
        page = page_of(staff, obh.pay(start())).text
    assert "The shop's reason</dt><dd><bdi>Sold &lt;out&gt;" in page
    assert "do not return it yourself" in page


def test_a_failed_opening_leaves_the_gateways_words(obh, staff):
    obh.use_bank("mellat")
    obh.go_down()
    attempt = prepare()
    Client().get(attempt.get_absolute_url())
    page = page_of(staff, attempt).text
    assert re.search("Why it last failed to open</dt><dd><code[^>]*>.*503", page)
    assert "nothing was charged" in page
