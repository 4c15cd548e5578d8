"""Following a page's advice never moves the same money twice."""

import re

import pytest

from obh_django import services
from obh_django.exceptions import ReconciliationError
from tests.helpers import fresh, heard, run_worker, start
from tests.test_admin import LIST, act, advice, buttons, confirm, listed, page_of, press, submit, told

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


@pytest.mark.parametrize("button", ["send_refund", "refund"])
def test_a_failed_part_refund_names_its_amount_and_ends_once_it_is_made_good(
    obh, staff, paid, fail_later, button
):
    fail_later(paid, 30_000)
    assert "still owed 30,000 rials (3,000 tomans)" in advice(staff, paid)[FAILED]
    page = press(staff, paid, button)
    assert re.search(r'name="amount" value="(\d+)"', page.text)[1] == "30000"
    page = submit(staff, page, amount="30000") if button == "send_refund" else page
    assert told(confirm(staff, page, amount="30000")).startswith("success")
    assert (advice(staff, paid), fresh(paid).refunded_amount) == ({}, 30_000)
    assert obh.kept() == (70_000 if button == "send_refund" else 100_000)


def test_what_is_owed_follows_every_try_to_make_it_good(obh, staff, paid, fail_later):
    def owed():
        return re.findall(r"still owed ([\d,]+)", advice(staff, paid)[FAILED])

    fail_later(paid, 30_000)
    while_pending = []
    fail_later(paid, 30_000, meanwhile=lambda: while_pending.append(advice(staff, paid)[FAILED]))
    assert while_pending == ["It has been sent again, and a refund is still pending. Do not refund it again."]
    assert owed() == ["30,000"]

    obh.inject("revoked_key", on="refund", times=None)
    with pytest.raises(ReconciliationError):
        services.refund_payment(paid, amount=30_000)
    obh.come_up()
    assert owed() == ["30,000"]

    services.mark_refunded(paid, amount=10_000)
    assert owed() == ["20,000"]
    assert not services.refund_payment(paid, amount=20_000).needs_review


def test_a_refund_that_was_made_before_the_failure_does_not_make_it_good(staff, paid, fail_later):
    fail_later(paid, 30_000, meanwhile=lambda: services.refund_payment(paid, amount=30_000))
    assert re.match(
        "First see .* no other refund was made in its place.* owed 30,000", advice(staff, paid)[FAILED]
    )
    confirm(staff, press(staff, paid, "dismiss"))
    fail_later(paid, 10_000)
    assert "still owed 10,000" in advice(staff, paid)[FAILED]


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
    assert re.findall(r"\d{6,}", review) == [
        str(attempt.sessions[0].order_number)
    ]  # And not the used receipt.
    assert "If no money came, return nothing." in press(staff, attempt, "refund").text
    assert "50,000 rials" in staff.get(f"{LIST}statement/").text
    page = press(staff, attempt, "not_received")
    first, second = told(confirm(staff, page)), told(confirm(staff, page))
    assert first == second
    assert first.endswith("staff found that no money arrived.")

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
        assert told(act(staff, "not_received", [attempt])).startswith("error")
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
        assert "look up the bank order number in the gateway" in pages[-1]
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
        assert "and not the extra money" in press(staff, attempt, "refund").text
        confirm(staff, press(staff, attempt, "dismiss"))
        assert "staff have dealt with it" in page_of(staff, attempt).text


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
    assert "own panel" in what_to_do
    assert "The bank returns any other by itself" not in what_to_do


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
