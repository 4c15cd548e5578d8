"""Staff find a payment by whatever its customer can quote."""

from datetime import timedelta

import pytest
from django.db import connections
from django.utils import timezone

from obh_django import dates, services
from tests.admin.helpers import LIST, listed, page_of
from tests.helpers import at_obh, attempts, conflict, pay_unseen, prepare, start


def test_search_finds_what_a_customer_can_quote(obh, staff):
    start("other")
    attempt = obh.pay(start("77", customer_mobile="09123456789"))
    quoted = [
        "#۷۷",
        attempt.reference.lower(),
        attempt.idempotency_key,
        attempt.trace_number,
        "+۹۸ ۹۱۲ ۳۴۵ ۶۷۸۹",
    ]
    for term in [*quoted, f" '{attempt.reference_number} ", attempt.masked_card_number[-4:]]:
        assert listed(staff, q=term) == [attempt], term
    assert listed(staff, q="\u200e") == listed(staff, q="%") == []


def test_search_finds_unlinked_money(obh, staff):
    attempt = conflict(obh)
    reference = pay_unseen(obh, attempt)
    obh.send_webhook(attempt)
    assert listed(staff, q=reference) == [attempt]


def test_search_finds_a_card_and_a_trace_as_people_write_them(obh, staff):
    start("other")
    attempt = obh.pay(start("77"))
    attempt.write(trace_number="004217", masked_card_number="603799******1234", card_last_four="1234")
    forwards = ["603799******1234", "6037-99**-****-1234", "۶۰۳۷ ۹۹۱۱ ۲۲۲۲ ۱۲۳۴", "6037–99**–****–1234"]
    backwards = ["1234******603799", "1234-****-**99-6037", "۱۲۳۴ ۲۲۲۲ ۹۹۱۱ ۶۰۳۷"]
    for term in ["4217", "۰۰۴۲۱۷", *forwards, *backwards, "Order 77", "order #77", "شمارهٔ سفارش: ۷۷"]:
        assert listed(staff, q=term) == [attempt], term
    assert "Search for one whole value" in staff.get(LIST, {"q": "421"}).text


def test_unlinked_money_is_found_by_its_receipt_until_its_card_is_erased(obh, staff):
    attempt = services.close_attempt(conflict(obh))
    pay_unseen(obh, attempt)
    obh.send_webhook(attempt)
    receipt = at_obh(obh, attempt)["receipt"]
    card = receipt["maskedCardNumber"]
    assert listed(staff, q=card) == listed(staff, q=receipt["traceNumber"]) == [attempt]
    assert card in page_of(staff, attempt).text
    services.erase_personal_data("1")
    assert listed(staff, q=card) == []
    assert card not in page_of(staff, attempt).text


@pytest.mark.parametrize("term", ["1234", "50,000 tomans", "09123456789", "PAY-0123456789ABCDEF"])
def test_search_reads_no_whole_table(staff, term):
    if connections[attempts().db].vendor != "sqlite":
        pytest.skip("Other databases choose a scan for a small table.")
    plan = staff.get(LIST, {"q": term}).context["cl"].queryset.order_by().explain()
    assert "SEARCH" in plan
    assert "SCAN" not in plan


def test_a_mellat_customer_who_never_came_back_is_found_by_amount_and_day(obh, staff, clock):
    obh.use_bank("mellat")
    attempt, day = start(amount=1_250_000), clock()
    tab = obh.open_tab(attempt).pay()
    start("other")
    assert "Tell the customer:</strong> We have not confirmed a payment yet." in page_of(staff, attempt).text
    clock.advance(hours=2)
    services.retry_pending()
    nothing = staff.get(LIST, {"q": obh.banks["mellat"].by_token(tab.token).receipt}).text
    for words in ("the shop never learns their card", "The bank returns that money", "search for the amount"):
        assert words in nothing
    for term in ("1250000", "1,250,000 rials", "۱۲۵٬۰۰۰", "۱۲۵ ۰۰۰ تومان", "125.000"):
        assert listed(staff, q=term) == [attempt], term
    assert listed(staff, q="125,000 rials") == []

    attempts().update(created_at=(day := day - timedelta(days=20)))
    typed = timezone.localdate(day).isoformat()
    assert listed(staff, q="125000") == []
    assert listed(staff, q="125000", **{"from": typed, "to": typed}) == [attempt]
    assert listed(staff, q=f"{typed} 125000") == listed(staff, q=f"125,000 {typed}") == [attempt]
    page = page_of(staff, attempt).text
    assert "the shop never learns their card or the numbers on their receipt" in page
    assert "Tell the customer:</strong> We did not take this payment." in page
    assert "It is safe to pay again." in page
    obh.pay(start(amount=1_250_000))
    assert "It is safe to pay again." not in page_of(staff, attempt).text


def test_snapppays_own_number_finds_a_payment_that_has_had_no_callback(obh, staff):
    obh.use_bank("snapppay")
    attempt = start(gateway="snapppay", customer_mobile="09123456789")
    tab = obh.open_tab(attempt).pay()
    assert listed(staff, q=tab.way_back.fields["transactionId"]) == [attempt]


def test_an_amount_is_found_as_people_write_it(obh, staff):
    attempt, today = prepare(amount=7_400_000), dates.jalali(timezone.localdate()).replace("-", "/")
    prepare("other", amount=740)
    in_words = [
        "۷۴۰ هزار تومان",
        "۷ میلیون و ۴۰۰ هزار ریال",
        "۷٫۴ ميليون",
        "7.4 million rials",
        "740 thousand",
    ]
    with_a_day = [f"740000, {today}", f"۷۴۰٬۰۰۰ تومان، {today}", f"{today}, 740,000", f"740000,{today}"]
    for term in ["۷/۴۰۰/۰۰۰ ریال", *in_words, *with_a_day]:
        assert listed(staff, q=term) == [attempt], term
    for term in ["۷۴۰ هزار ریال", "740000, 1400/01/01", "هزار تومان"]:
        assert listed(staff, q=term) == [], term


@pytest.mark.parametrize("come_back", [True, False])
def test_a_payment_is_found_by_the_day_on_which_it_was_paid_after_midnight(obh, staff, clock, come_back):
    obh.use_bank("mellat")
    day = timezone.localdate() + timedelta(days=1)
    clock.moment = dates.midnight(day) - timedelta(minutes=2)
    obh.open_tab(attempt := start())
    clock.advance(minutes=4)
    obh.pay(attempt, come_back=come_back)
    assert listed(staff, q=f"50000 {day}") == [attempt]
    assert listed(staff, q="50000", **{"from": day, "to": day}) == [attempt]
    assert listed(staff, q=f"50000 {day + timedelta(days=1)}") == []


def test_asan_pardakhts_transaction_id_finds_its_payment(obh, staff):
    obh.use_bank("asanpardakht")
    tab = obh.open_tab(attempt := start()).pay()
    tab.come_back()
    assert listed(staff, q=tab.way_back.fields["PayGateTranID"]) == [attempt]
