"""What the demo is there to show, checked against the stand-ins' ledgers."""

import re
import socket
from contextlib import ExitStack

import pytest

from obh_django.models import Reason
from tests.browser.conftest import (
    Demo,
    buy,
    check_out,
    pay_at_the_bank,
    press,
    reach_the_bank,
    see,
    speak,
    use_panel,
)

pytestmark = pytest.mark.browser
PRICE = 3_200_000
GIFT_CARD, TEAPOT = 4, 5


@pytest.fixture(scope="module")
def process():
    """Closing it presses Ctrl-C."""
    with ExitStack() as stack:
        yield stack


@pytest.fixture(scope="module")
def demo(tmp_path_factory, process):
    return process.enter_context(Demo(tmp_path_factory.mktemp("demo")).running())


def states(demo, order):
    return [each["state"] for each in demo.bank_payments(order)]


def reviews(demo, order):
    return [each["needs_review"] for each in demo.attempts(order)]


def pay_in_two_tabs(page, bank):
    order, other = buy(page), page.context.new_page()
    other.goto(page.url)
    for tab in (page, other):
        check_out(tab, bank)
        reach_the_bank(tab)
    for tab in (page, other):
        pay_at_the_bank(tab)
    return order, other


def open_as_staff(desk, demo, order):
    desk.goto(f"/admin/obh_django/paymentattempt/{demo.attempts(order)[-1]['id']}/change/")


def test_the_seed_has_its_reviews_and_books_that_equal_the_banks(demo):
    reasons = demo.rows("SELECT key FROM obh_django_paymentattempt, json_each(review_reasons)")
    assert sorted(reason for (reason,) in reasons) == sorted(set(Reason.values) - {"stray"})
    # The one pending refund was made, and only its answer was lost.
    left = "received_amount - refunded_sum - refunding_sum"
    sql = f"SELECT SUM({left}) FROM obh_django_paymentattempt WHERE provider = ?"
    for bank, payments in demo.ledger()["banks"].items():
        kept = sum(each["amount"] - each["refunded"] for each in payments.values() if each["state"] == "kept")
        assert demo.rows(sql, bank) == [(kept,)]


def test_the_panel_links_to_a_report_that_agrees_with_last_month(desk, tmp_path):
    buy(desk)
    see(desk, "Pay through", "order-desk")
    with desk.expect_download() as download:
        desk.click("#report")
    download.value.save_as(tmp_path / "saman.csv")
    desk.click("#compare")
    desk.set_input_files("[name=file]", tmp_path / "saman.csv")
    press(desk, "Compare")
    see(desk, "The report and our books agree.", "report")


def test_a_customer_pays_through_each_of_the_twelve_gateways(demo, page):
    banks = list(demo.ledger()["banks"])
    assert len(banks) == 12
    for bank in banks:
        order = buy(page)
        check_out(page, bank)
        pay_at_the_bank(page)
        see(page, "Paid. Thank you!", f"paid-{bank}")
        books = [(each["bank"], each["amount"], each["state"]) for each in demo.bank_payments(order)]
        assert (books, demo.shipments(order)) == ([(bank, PRICE, "kept")], 1)


@pytest.mark.parametrize("bank", ["saman", "zibal"])
def test_a_payment_whose_verify_answer_is_lost_ends_paid_once(demo, page, bank):
    order = buy(page)
    use_panel(page, "lost_answer")
    check_out(page, bank)
    pay_at_the_bank(page)
    page.wait_for_selector("#receipt")
    assert (demo.kept(order), demo.shipments(order), reviews(demo, order)) == (PRICE, 1, [False])
    assert demo.rows("SELECT open_verifies FROM obh_django_banksession ORDER BY id DESC LIMIT 1") == [(2,)]


@pytest.mark.parametrize("bank", ["saman", "zibal"])
def test_an_order_paid_in_two_tabs_is_charged_once(demo, page, bank):
    order, other = pay_in_two_tabs(page, bank)
    see(other, "the bank returns", f"second-tab-{bank}")
    assert (states(demo, order), demo.shipments(order), reviews(demo, order)) == (
        ["kept", "paid"],
        1,
        [False],
    )


def test_a_customer_who_changed_the_quantity_gets_the_money_back_and_pays_again_without_staff(demo, page):
    order, other = buy(page), page.context.new_page()
    other.goto(page.url)
    check_out(page, "saman")
    reach_the_bank(page)
    other.fill("[name=quantity]", "2")
    with other.expect_navigation():
        press(other, "Update")
    pay_at_the_bank(page)
    see(page, "the bank returns", "changed")
    page.locator(".obh-button").first.click()
    see(page, "2 × Lahijan", "changed-order")
    check_out(page)
    pay_at_the_bank(page)
    see(page, "Paid. Thank you!")
    assert (states(demo, order), demo.kept(order)) == (["paid", "kept"], 2 * PRICE)
    assert (demo.shipments(order), reviews(demo, order)) == (1, [False, False])


def test_an_order_with_a_national_id_fails_over_only_to_a_bank_that_enforces_it(demo, page):
    speak(page, "fa")
    order = buy(page, GIFT_CARD)
    page.fill("[name=national_id]", "۰۰۱-۲۳۴۵۶۷-۹")
    see(page, "کد ملی", "national-id")
    demo.fault("outage", provider="sadad", times=None)
    check_out(page)
    reach_the_bank(page)
    page.check("[name=card_owner]")
    pay_at_the_bank(page)
    see(page, "کد ملی", "national-id-another-card")
    page.fill("[name=national_id]", "0012345679")
    check_out(page)
    pay_at_the_bank(page)
    see(page, "شمارهٔ مرجع", "national-id-paid")
    # Zarinpal is up, and comes first for any other order.
    books = [(each["bank"], each["national_id"], each["state"]) for each in demo.bank_payments(order)]
    assert books == [("mellat", "0012345679", "cancelled"), ("mellat", "0012345679", "kept")]


def test_a_split_payment_shows_each_ibans_share_in_the_banks_books(demo, page):
    order = buy(page, TEAPOT)
    page.fill("[name=quantity]", "2")
    check_out(page)
    pay_at_the_bank(page)
    see(page, "The seller's share", "split")
    page.get_by_role("link", name="See what the banks have kept.").click()
    row = page.get_by_role("row").filter(has_text=demo.bank_payments(order)[0]["token"]).inner_text()
    assert "IR430120000000000000000001: 16,200,000\nIR160120000000000000000002: 1,800,000" in row


def test_a_snapppay_purchase_is_refunded_in_part_and_then_in_whole(demo, page, desk):
    order = buy(page)
    page.check("[value=snapppay]")
    page.fill("[name=mobile]", "0912 345 6789")
    see(page, "Mobile", "snapppay")
    page.press("[name=mobile]", "Enter")
    pay_at_the_bank(page)
    open_as_staff(desk, demo, order)
    for amount, told in ((1_200_000, "part of it was refunded"), (2_000_000, "This payment was refunded.")):
        kept = demo.kept(order)
        press(desk, "Refund through the gateway")
        desk.fill("[name=amount]", str(amount))
        press(desk, "Continue")
        desk.fill("[name=note]", "Returned.")
        desk.click("[name=confirm]")
        desk.locator(".messagelist .success").wait_for()
        page.reload()
        see(page, told, f"snapppay-refund-{amount}")
        assert demo.kept(order) == kept - amount
    assert (demo.kept(order), demo.shipments(order), reviews(demo, order)) == (0, 0, [False])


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
    assert [each["status"] for each in demo.hosted_payments(order)] == ["completed"]
    assert demo.shipments(order) == 1


def restart(demo, process):
    """Its test comes last, since the demo stays in Zibal's other mode."""
    process.close()
    for port in demo.ports:
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", port))
    process.enter_context(demo.running(OBH_ZIBAL_LAZY="false"))


def test_a_payment_outlives_a_restart_after_which_zibal_keeps_a_second_tabs_money_for_staff(
    demo, process, page, desk
):
    lazy = buy(page)
    check_out(page, "zibal")
    reach_the_bank(page)
    restart(demo, process)
    pay_at_the_bank(page)
    assert (demo.kept(lazy), demo.shipments(lazy)) == (PRICE, 1)

    order, other = pay_in_two_tabs(page, "zibal")
    see(other, "our staff", "second-tab-kept")
    assert (states(demo, order), demo.shipments(order), reviews(demo, order)) == (["kept", "kept"], 1, [True])
    open_as_staff(desk, demo, order)
    see(desk, "Extra money taken", "second-tab-staff")
    page.reload()
    for screen in (page, other, desk):
        assert not re.search("bank returns|goes back|going back", screen.inner_text("body"), re.I)
