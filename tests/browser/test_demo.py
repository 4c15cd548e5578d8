"""What the demo is there to show, checked against the stand-ins' ledgers."""

import socket
import time

import pytest

from obh_django.models import Reason
from tests.browser.conftest import (
    BANKS,
    Demo,
    buy,
    check_out,
    pay_at_the_bank,
    reach_the_bank,
    see,
    speak,
    use_panel,
)

pytestmark = pytest.mark.browser
PRICE = 3_200_000


def eventually(is_true):
    deadline = time.monotonic() + 30
    while not is_true():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def test_the_seed_has_its_reviews_and_books_that_equal_the_banks(demo):
    reasons = demo.rows("SELECT key FROM obh_django_paymentattempt, json_each(review_reasons)")
    assert sorted(reason for (reason,) in reasons) == sorted(set(Reason.values) - {"stray", "refund_failed"})
    sql = "SELECT SUM(received_amount - refunded_sum) FROM obh_django_paymentattempt WHERE provider = ?"
    for bank, payments in demo.ledger()["banks"].items():
        kept = sum(each["amount"] - each["refunded"] for each in payments.values() if each["state"] == "kept")
        assert demo.rows(sql, bank) == [(kept,)]


@pytest.mark.parametrize("bank", BANKS)
def test_a_payment_whose_verify_answer_is_lost_ends_paid_once(demo, page, bank):
    order = buy(page)
    use_panel(page, "lost_answer")
    check_out(page, bank)
    pay_at_the_bank(page)
    page.wait_for_selector("#receipt")
    assert (demo.kept(order), demo.shipments(order)) == (PRICE, 1)
    assert demo.rows("SELECT open_verifies FROM obh_django_banksession ORDER BY id DESC LIMIT 1") == [(2,)]
    assert [(each["provider"], each["needs_review"]) for each in demo.attempts(order)] == [(bank, False)]


@pytest.mark.parametrize("bank", BANKS)
def test_an_order_paid_in_two_tabs_is_charged_once(demo, page, bank):
    order, other = buy(page), page.context.new_page()
    other.goto(page.url)
    for tab in (page, other):
        check_out(tab, bank)
        reach_the_bank(tab)
    for tab in (page, other):
        pay_at_the_bank(tab)

    see(other, "the bank returns")
    assert [each["state"] for each in demo.bank_payments(order)] == ["kept", "paid"]
    assert demo.shipments(order) == 1
    assert [each["needs_review"] for each in demo.attempts(order)] == [False]


def test_any_bank_means_the_next_one_when_the_first_is_down(demo, page):
    speak(page, "fa")
    order = buy(page)
    use_panel(page, "bank_down")
    see(page, "طاقچهٔ چای", "order-fa")
    check_out(page)
    pay_at_the_bank(page)
    see(page, "شمارهٔ مرجع", "order-paid-fa")
    assert [(each["bank"], each["state"]) for each in demo.bank_payments(order)] == [("sadad", "kept")]


def test_unclear_answers_end_paid_with_no_help(demo, page):
    order = buy(page)
    use_panel(page, "unclear_verify")
    check_out(page)
    pay_at_the_bank(page)
    eventually(lambda: demo.shipments(order))
    assert demo.kept(order) == PRICE


def test_a_failing_receiver_keeps_the_money_and_ships_nothing_yet(demo, page):
    order = buy(page)
    use_panel(page, "failing_receiver")
    check_out(page)
    pay_at_the_bank(page)
    assert (demo.kept(order), demo.shipments(order)) == (PRICE, 0)


def test_hosted_obh_takes_a_payment(demo, page):
    order = buy(page)
    use_panel(page, "hosted")
    check_out(page)
    pay_at_the_bank(page)
    page.wait_for_selector("#receipt")
    assert ([each["status"] for each in demo.hosted_payments(order)], demo.shipments(order)) == (
        ["completed"],
        1,
    )


def test_a_conflict_at_hosted_obh_holds_the_order(demo, page):
    order, order_url = buy(page), page.url
    use_panel(page, "conflict")
    check_out(page)
    page.wait_for_url("/obh/**")
    assert [(each["status"], each["needs_review"]) for each in demo.attempts(order)] == [("conflict", True)]
    page.goto(order_url)
    assert page.locator("#pay").count() == 0


def test_ctrl_c_stops_everything_and_a_restart_finishes_a_payment(browser, tmp_path):
    demo = Demo(tmp_path)
    with browser.new_context(base_url=demo.url) as context:
        page = context.new_page()
        with demo.running():
            order = buy(page)
            check_out(page)
            reach_the_bank(page)
            books = demo.ledger()["banks"]
        for port in demo.ports:
            with pytest.raises(ConnectionRefusedError):
                socket.create_connection(("127.0.0.1", port))
        with demo.running():
            assert demo.ledger()["banks"] == books
            pay_at_the_bank(page)
            assert (demo.kept(order), demo.shipments(order)) == (PRICE, 1)
