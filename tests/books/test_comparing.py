"""A true report agrees, and one in doubt does not."""

import csv
import io
import json
import re
from contextlib import suppress
from decimal import Decimal

import pytest
import requests
from django.core.management import call_command
from django.db import connections, router
from django.test.utils import CaptureQueriesContext
from django.utils import translation

from obh_django import services
from obh_django.exceptions import ReconciliationError
from obh_django.models import BankSession, Refund
from obh_django.testing.banks import built_in
from tests.books.reports import AMOUNT, HEADER, SETTLED, STATUS, STRANGER, changed, headed, row_of, session
from tests.helpers import attempts, commits, run_worker, start


def test_a_removed_an_added_and_a_changed_line_are_exactly_what_is_shown(rows, run):
    with CaptureQueriesContext(connections[router.db_for_write(BankSession)]) as queries:
        status, output = run([HEADER, *rows])
    assert {query["sql"].split()[0] for query in queries} == {"SELECT"}
    assert status == 0
    assert "Column B (شماره درخواست) has the bank order numbers." in output
    assert "Column D (مبلغ تراکنش) has the amounts, in rials." in output

    rows[2][AMOUNT] = "1000"
    status, output = run([HEADER, rows[0], STRANGER, rows[2]], "--json")
    result = json.loads(output)
    assert "dates and fees" in result.pop("not_compared")[-1]
    assert (status, result) == (
        1,
        {
            "matched": 1,
            "differences": [
                {"kind": "only_at_bank", "order_id": None, "line": 3},
                {"kind": "amount", "order_id": "c", "line": 4},
                {"kind": "only_here", "order_id": "b", "line": None},
            ],
        },
    )


# True reports


def stand_ins_report(obh, bank, month="1405/08"):
    with requests.Session() as browser:
        browser.trust_env = False
        return browser.get(f"{obh.server.url}/control/report/{bank}.csv?month={month}", timeout=5).content


@commits
@pytest.mark.slow
@pytest.mark.parametrize("bank", [each.code for each in built_in()])
def test_last_months_true_report_agrees_by_any_of_its_numbers(obh, go_to, clock, compare, refusal, bank):
    obh.use_bank(bank)
    details = {"amount": 1_000_000, "gateway": bank, "customer_mobile": "09123456789"}
    go_to("1405/07/30", hours=23, minutes=50)
    obh.pay(start("earlier", **details))
    go_to("1405/07/30", hours=23, minutes=59)
    tab = obh.open_tab(start("first", **details))
    go_to("1405/08/01", minutes=1)
    tab.pay().come_back()
    obh.fail(start("cancelled", **details))
    refunded = obh.pay(start("refunded", **details))
    with suppress(ReconciliationError):  # Not every gateway refunds, and fewer refund a part.
        services.refund_payment(refunded)
    with suppress(ReconciliationError):
        services.refund_payment(obh.pay(start("part", **details)), amount=300_000)
    obh.open_tab(start("walked-away", **details))
    obh.open_tab(start("closed-the-tab", **details)).pay()
    run_worker(clock, 120, step=40)
    attempt = start("twice", **details)
    tabs = [obh.open_tab(attempt), obh.open_tab(attempt)]
    for tab in [each.pay() for each in tabs]:
        tab.come_back()
    go_to("1405/08/30", hours=23, minutes=50)
    obh.pay(start("last", **details))
    go_to("1405/09/02")
    obh.pay(start("later", **details))

    assert bank != "mellat" or Refund.current().filter(status="succeeded").count() == 2
    report = stand_ins_report(obh, bank)
    kept = attempts().filter(status="completed", refunded_at=None).exclude(order_id__in=["earlier", "later"])
    matched, differences = compare(report, bank=bank)
    assert differences == []
    # A gateway may list the refunded payment as kept, or as reversed.
    assert matched - kept.count() in (0, 1)
    assert "another period" in refusal(stand_ins_report(obh, bank, "1405/09"), bank=bank)

    _headings, *rows = csv.reader(io.StringIO(report.decode()))
    # The token, the receipt and the reference number. A token that is too long for an index is not looked up.
    for column in (1, 2, 3) if session("first").token else (2, 3):
        assert compare([[row[column], *row[4:6]] for row in rows], bank=bank)[1] == [], column


@commits
def test_a_true_report_agrees_at_a_gateway_that_keeps_a_second_tabs_money(obh, go_to, compare, settings):
    obh.use_bank("zibal")
    settings.OBH_ZIBAL_LAZY = "false"
    go_to("1405/08/10")
    attempt = start("twice")
    tabs = [obh.open_tab(attempt), obh.open_tab(attempt)]
    for tab in [each.pay() for each in tabs]:
        tab.come_back()
    obh.fail(start("cancelled"))
    assert compare(stand_ins_report(obh, "zibal"), bank="zibal") == (2, [])


def test_a_gateways_days_are_irans_whatever_the_shops_are(obh, rows, go_to, compare, settings):
    if not settings.USE_TZ:
        pytest.skip("Stored times are then the server's own.")
    for order, day in (("first", "1405/08/01"), ("next", "1405/09/01")):
        go_to(day, hours=1)
        obh.pay(start(order))
    settings.TIME_ZONE = "UTC"
    assert compare([row_of("first"), *rows]) == (4, [])


def test_a_payment_that_crossed_midnight_may_be_in_either_month_but_must_be_in_one(obh, rows, go_to, compare):
    go_to("1405/08/30", hours=23, minutes=59)
    tab = obh.open_tab(start("midnight"))
    go_to("1405/09/01", minutes=1)
    tab.pay().come_back()
    go_to("1405/09/02")
    obh.pay(start("azar"))
    assert compare([*rows, row_of("midnight")]) == (4, [])
    assert compare(rows) == (3, [])
    assert compare([row_of("midnight"), row_of("azar")], month="1405/09") == (2, [])
    assert compare([row_of("azar")], month="1405/09") == (1, [("only_here", "midnight", None)])


def test_a_payment_that_was_verified_the_next_day_belongs_to_the_day_it_was_paid(obh, rows, go_to, compare):
    go_to("1405/08/30", hours=23, minutes=58)
    tab = obh.open_tab(attempt := start("slow")).pay()
    obh.go_down("mellat")
    tab.come_back()
    go_to("1405/09/01", minutes=5)
    obh.come_up()
    assert services.sync_payment(attempt).outcome == "paid"
    obh.pay(start("azar"))
    assert compare([*rows, row_of("slow")]) == (4, [])
    assert compare([row_of("azar")], month="1405/09") == (1, [])


def test_a_failed_try_before_a_payment_is_no_difference(rows, compare):
    assert compare([row_of("a", "ناموفق"), *rows]) == (3, [])
    assert compare([row_of("a", "برگشتی"), *rows]) == (3, [("only_here", "a", 1)])


@pytest.mark.parametrize("status", ["خطای سوییچ", "موجودی حساب کافی نمی‌باشد", "پرداخت شده - تاییدنشده"])
def test_an_unpaid_line_in_the_gateways_own_words_is_no_difference(obh, go_to, compare, status):
    obh.use_bank("zibal")
    go_to("1405/08/10")
    obh.pay(start("paid"))
    obh.fail(start("unpaid"))
    report = [HEADER, row_of("paid", "پرداخت شده - تاییدشده"), row_of("unpaid", status)]
    assert compare(report, bank="zibal") == (1, [])


def test_our_payments_commonest_status_means_kept_unless_it_raises_a_doubt(rows, compare, run):
    def with_status(status):
        return [HEADER, *changed(rows, STATUS, lambda cell: status)]

    for status in ("Done", "100", "پرداخت شده"):
        assert compare(with_status(status)) == (3, [])
    report = with_status("Done")
    report[2][STATUS] = "Undone"
    assert compare(report) == (2, [("only_here", "b", 3)])
    assert re.search("The statuses in the report: “.Done.” .2. · “.Undone.” .1.", run(report)[1])
    for status in ("پرداخت شده - تاییدنشده", "برگشت خورده سیستمی", "Pending"):
        assert compare(with_status(status))[0] == 0


def test_descriptions_and_dates_are_not_statuses(obh, rows, compare):
    obh.fail(start("cancelled"))
    notes = [["سفارش چای", "1405/08/10"], ["سفارش قند", "1405/08/11"], ["هدیه", "1405/08/12"], ["انصراف", ""]]
    body = [row + note for row, note in zip([*rows, row_of("cancelled", "ناموفق")], notes, strict=True)]
    assert compare([[*HEADER, "توضیحات", "تاریخ تغییر وضعیت"], *body]) == (3, [])


def test_a_status_in_a_title_does_not_make_a_column_of_statuses(rows, compare):
    title = ["وضعیت:", "", "موفق"]
    for row, cards_bank in zip(rows, ["ملت", "ملت", "سامان"], strict=True):
        row[2] = cards_bank
    assert compare([title, headed(2, "بانک"), *rows]) == (3, [])


def test_money_that_paid_no_order_may_come_in_and_go_back_on_two_lines(obh, rows, compare):
    obh.fail(start("extra"))
    came, went = row_of("extra"), row_of("extra", amount=-50_000)
    assert compare([*rows, came, went]) == compare([*rows, came, row_of("extra", "برگشت")]) == (3, [])
    assert compare([*rows, came]) == compare([*rows, went]) == (3, [("only_at_bank", "extra", 4)])
    assert len(compare([*rows, came, came, went])[1]) == 3


def test_extra_money_that_staff_returned_through_the_panel_is_no_difference(obh, rows, compare):
    obh.fail(start("extra"))
    BankSession.current().filter(pk=session("extra").pk).update(state="stray", received_amount=50_000)
    assert compare([*rows, row_of("extra")]) == (4, [])
    assert compare([*rows, row_of("extra", "استرداد شده")]) == (3, [])
    assert compare([*rows, row_of("extra"), row_of("extra", amount=-50_000)]) == (4, [])
    assert compare(rows) == (3, [("only_here", "extra", None)])


# Wrong reports


def test_a_heading_that_names_a_unit_decides_it(rows, compare):
    tenths = changed(rows, AMOUNT, lambda cell: str(Decimal(cell) / 10))
    all_differ = (0, [("amount", order, line) for line, order in enumerate("abc", 2)])
    assert compare([headed(AMOUNT, "مبلغ (ریال)"), *tenths]) == all_differ
    assert compare([headed(AMOUNT, "تومان"), *rows]) == all_differ
    assert compare([headed(AMOUNT, "مبلغ (تومان)"), *tenths]) == (3, [])


def test_one_of_two_amounts_that_is_cut_to_a_tenth_is_the_one_that_is_blamed(rows, compare):
    days = ["--from", "1405/08/10", "--to", "1405/08/11"]
    assert compare([row_of("a", amount=125_000), rows[1]], *days, month=None) == (1, [("amount", "a", 1)])


@pytest.mark.parametrize("column", [AMOUNT, SETTLED])
def test_each_column_that_mostly_has_our_amounts_is_checked(rows, compare, column):
    for row in rows:
        row[SETTLED] = row[AMOUNT]
    rows[2][SETTLED] = ""
    assert compare([HEADER, *rows]) == (3, [])
    rows[2][SETTLED], rows[0][column] = rows[2][AMOUNT], "990000"
    assert compare([HEADER, *rows]) == (2, [("amount", "a", 2)])


def test_a_period_is_asked_for_and_then_a_missing_end_is_found(rows, compare, refusal):
    assert "Give the period" in refusal(rows[1:], month=None)
    assert compare(rows[1:]) == (2, [("only_here", "a", None)])
    assert compare(rows[:2], "--from", "۱۴۰۵/۸/۱", month=None) == (2, [("only_here", "c", None)])
    assert compare(rows[:2], "--to", "1405/08/11", month=None) == (2, [])


def test_a_payment_of_another_period_is_a_difference_and_a_file_of_them_is_refused(rows, compare, refusal):
    assert compare(rows, "--from", "1405/08/11", month=None) == (2, [("only_at_bank", "a", 1)])
    for month in ("1405/07", "1405/09"):
        assert "another period: its payments are of 2026-11-01 to 2026-11-03" in refusal(rows, month=month)


def test_a_payment_of_another_account_is_a_difference_and_a_file_of_them_is_refused(
    obh, rows, compare, refusal, run
):
    obh.add_account("books", "mellat")
    obh.pay(start("books", account="books"))
    assert "another account: its payments are of “default”" in refusal(rows, "--account", "books")
    assert compare([*rows, row_of("books")], "--account", "default") == (3, [("only_at_bank", "books", 4)])
    assert compare(rows) == (3, [("only_here", "books", None)])
    status, output = run(rows, "--account", "default")
    assert (status, "Payments of accounts other than “default”" in output) == (0, True)


def test_a_report_must_list_live_payments_but_need_not_list_test_ones(obh, rows, compare, settings):
    settings.OBH_SIMULATOR = False
    obh.pay(start("live"))
    assert compare([row_of("live")]) == (1, [])
    assert compare(rows) == (3, [("only_here", "live", None)])


@pytest.mark.parametrize("name", ["ours.csv", "ours.xlsx"])
def test_our_own_exports_are_refused_in_any_language(rows, run, refusal, tmp_path, name):
    for what in ("statement", "attempts"):
        with translation.override("fa" if name.endswith("xlsx") else "en"):
            call_command("obh_export", what, output=tmp_path / name)
        assert "exported from our own books" in refusal((tmp_path / name).read_bytes())
    run(changed(rows, STATUS, lambda cell: "ناموفق"), "--output", str(tmp_path / name))
    assert "exported from our own books" in refusal((tmp_path / name).read_bytes())


@pytest.mark.parametrize(
    "status", ["تراکنش ریورس شده", "برگشت به کارت", "پرداخت شده - تاییدنشده", "در دست بررسی", "2"]
)
@pytest.mark.parametrize("header", [[HEADER], []])
def test_our_payment_with_any_other_status_is_a_difference_that_quotes_it(rows, compare, run, status, header):
    rows[1][STATUS] = status
    assert compare([*header, *rows]) == (2, [("only_here", "b", 2 + len(header))])
    assert f"{rows[1][AMOUNT]}, “{status}”. Order b" in run([*header, *rows])[1]


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        (["", "", "", "80000", "", "موفق"], "unreadable"),
        (["", "", "", "80000"], "unreadable"),
        (["", "", "", "3900015", "", "موفق"], "unreadable"),
        (["Total care", "", "", "80000", "", "موفق"], "unreadable"),
        ([*STRANGER[:STATUS], ""], "only_at_bank"),
        (["Total care", *STRANGER[1:]], "only_at_bank"),
        ([*STRANGER, "refund"], "only_at_bank"),
        ([*STRANGER[:AMOUNT], "-80000", "", "موفق"], "only_at_bank"),
    ],
)
def test_an_added_line_with_money_is_a_difference(rows, compare, line, kind):
    assert compare([HEADER, *rows, line]) == (3, [(kind, None, 5)])


def test_a_doubt_is_reported_and_never_hidden(obh, rows, compare, run):
    rows[1][STATUS] = " نا موفق"
    rows[2][STATUS] = "ناموفق نیست"
    doubts = [
        rows[0],
        ["", "2.28994E+14", *STRANGER[2:]],
        ["7", "", *STRANGER[2:]],
        [*STRANGER[:3], "؟", *STRANGER[4:]],
        [*STRANGER[:5], "Total care shampoo"],
    ]
    assert compare([*rows, *doubts]) == (
        1,
        [
            ("only_here", "c", 3),
            ("only_at_bank", "a", 4),
            *[("unreadable", None, line) for line in (5, 6, 7)],
            ("only_at_bank", None, 8),
            ("only_here", "b", 2),
        ],
    )
    assert "Do not send a refund as well" in run(rows)[1]


@pytest.mark.parametrize("first_cell", ["جمعه", "مجموعه آفتاب", "جمعیت امداد", "Summer shop"])
@pytest.mark.parametrize("number", ["123456789012345", "48213"])
def test_friday_or_a_shops_name_does_not_make_a_payment_a_total(rows, compare, first_cell, number):
    stranger = [first_cell, number, "1", "9000000", "8998800", ""]
    assert compare([*rows, stranger]) == (3, [("only_at_bank", None, 4)])


def test_the_result_says_that_it_left_out_hosted_payments_at_that_gateway(obh, rows, run):
    obh.use_hosted()
    obh.pay(start("hosted", gateway="mellat"))
    status, output = run(rows)
    assert (status, "hosted OBH took at this gateway (1, for 50,000 rials)" in output) == (0, True)


# Refunds


@commits
def test_each_refund_accounts_for_one_line_of_its_amount(rows, compare):
    negative = row_of("a", amount=-100_000)
    assert compare([*rows, negative]) == (3, [("only_at_bank", "a", 4)])

    services.refund_payment(session("a").attempt, amount=100_000)
    by_its_number = ["", str(Refund.current().get().order_number), "", "100000", "", "موفق"]
    for line in (negative, by_its_number, row_of("a", "استرداد", 100_000)):
        assert compare([*rows, line]) == (3, [])
        assert compare([*rows, line, negative]) == (3, [("only_at_bank", "a", 5)])
    assert compare([*rows, negative, row_of("a", "ناموفق", -100_000)]) == compare(rows) == (3, [])
    assert compare([*rows, row_of("a", amount=-100_001)]) == (3, [("only_at_bank", "a", 4)])
    assert compare([*rows, row_of("b", amount=-100_000)]) == (3, [("only_at_bank", "b", 4)])
    assert compare([row_of("a", "استرداد شده"), *rows[1:]]) == (2, [("only_here", "a", 1)])


@commits
def test_a_refund_belongs_in_the_report_of_its_own_month(obh, rows, compare, go_to):
    negative = row_of("a", amount=-100_000)
    go_to("1405/09/02")
    services.refund_payment(session("a").attempt, amount=100_000)
    obh.pay(start("azar"))
    assert compare([negative, row_of("azar")], month="1405/09") == (1, [])
    assert compare([*rows, negative]) == (3, [("only_at_bank", "a", 4)])
    go_to("1405/10/02")
    obh.pay(start("dey"))
    assert compare([row_of("dey"), negative], month="1405/10") == (1, [("only_at_bank", "a", 2)])


@commits
def test_a_whole_refund_may_be_listed_as_reversed_and_missing_only_if_the_gateway_made_it(rows, compare, run):
    services.refund_payment(session("b").attempt)
    services.mark_refunded(session("c").attempt)
    assert compare(rows) == (3, [])
    assert compare([rows[0], row_of("b", "Refunded"), row_of("c", "برگشت به کارت")]) == (1, [])
    assert compare([*rows, row_of("b", "برگشت")]) == (3, [])
    assert compare([*rows, row_of("b", "برگشت"), row_of("b", "برگشت")]) == (3, [("only_at_bank", "b", 5)])
    mostly_refunded = [HEADER, row_of("a", "Done"), row_of("b", "Refunded"), row_of("c", "Refunded")]
    assert compare(mostly_refunded) == (1, [])
    assert "refunded whole, and does not list (1)" in run(rows[::2])[1]
    assert compare(rows[::2]) == (2, [])
    assert compare(rows[:2]) == (2, [("only_here", "c", None)])


@commits
@pytest.mark.parametrize("amount", [100_000, 1_250_000], ids=["part", "whole"])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_refund_that_is_listed_as_failed_returned_no_money(rows, compare, run, amount, sign):
    sales = [[*row, "خرید"] for row in rows]
    failed = [*row_of("a", "ناموفق", sign * amount), "استرداد"]
    made = [*row_of("a", "موفق", sign * amount), "استرداد"]
    assert compare([*sales, failed]) == (3, [])

    services.refund_payment(session("a").attempt, amount=amount)
    assert compare([*sales, failed, made]) == compare([*sales, made, failed]) == (3, [])
    assert compare([*sales, failed]) == (3, [("only_here", "a", 4)])
    assert "lists this refund as failed" in run([*sales, failed])[1]


@commits
def test_a_failed_refund_under_its_own_number_contradicts_only_one_that_we_sent(rows, compare):
    services.mark_refunded(session("a").attempt, amount=100_000)
    assert compare([*rows, row_of("a", "ناموفق", -100_000)]) == (3, [])

    services.refund_payment(session("b").attempt, amount=100_000)
    number = Refund.current().latest("pk").order_number
    assert compare([*rows, ["", str(number), "", "100000", "", "ناموفق"]]) == (3, [("only_here", "b", 4)])


@commits
def test_a_pending_refund_under_its_own_number_is_not_taken_for_a_strangers_payment(obh, rows, compare, run):
    obh.inject("lost_answer", on="refund")
    services.refund_payment(session("a").attempt, amount=100_000)
    report = [*rows, ["", str(Refund.current().get().order_number), "", "100000", "", "موفق"]]
    assert "If the attempt has a pending refund, settle it." in run(report)[1]
    assert compare(report) == (3, [("only_at_bank", "a", 4)])


def test_money_that_went_back_under_a_number_that_we_lack_is_a_difference(rows, compare):
    refunded_in_the_panel = [*STRANGER[:STATUS], "استرداد"]
    assert compare([*rows, refunded_in_the_panel]) == (3, [("only_at_bank", None, 4)])

    # We never learn the reference number of a customer who did not come back.
    by_reference = [[each.reference_number, each.attempt.amount, "موفق"] for each in map(session, "abc")]
    assert compare([*by_reference, ["987654321098", "80000", "برگشتی"]]) == (3, [])


@commits
def test_nobody_is_told_to_mark_a_refund_that_we_already_hold(rows, run):
    services.refund_payment(session("a").attempt, amount=625_000)
    output = run([row_of("a", "استرداد جزئی"), *rows[1:]])[1]
    assert "If more went back to the customer than the attempt's refunds show" in output
    assert "Refunded so far: 625,000 rials." in output


def test_a_column_of_refunds_may_not_show_more_than_we_hold(rows, compare):
    report = [[*HEADER, "مبلغ استرداد"], [*rows[0], "100000"], [*rows[1], "0"], [*rows[2], ""]]
    assert compare(report) == (2, [("only_at_bank", "a", 2)])
    services.mark_refunded(session("a").attempt, amount=100_000)
    assert compare(report) == (3, [])


# Advice


def test_nobody_is_told_that_money_goes_back_from_a_gateway_that_keeps_it(obh, go_to, settings, run):
    go_to("1405/08/10")
    obh.use_bank("zibal")
    settings.OBH_ZIBAL_LAZY = "false"
    obh.pay(start("paid"))
    obh.open_tab(start("forgotten")).pay()
    assert "do not return it" in run([row_of("paid"), row_of("forgotten")], bank="zibal")[1]

    attempts().filter(order_id="forgotten").update(status="abandoned", is_open=None, check_at=None)
    assert "does not go back by itself" in run([row_of("paid"), row_of("forgotten")], bank="zibal")[1]
    unverified = row_of("forgotten", "پرداخت شده - تاییدنشده")
    assert "does not go back by itself" in run([row_of("paid"), unverified], bank="zibal")[1]


def test_a_payment_that_we_left_unverified_says_what_we_hold_and_what_to_check(obh, rows, compare, run):
    first, second = obh.open_tab(attempt := start("twice")), obh.open_tab(attempt)
    for tab in [first.pay(), second.pay()]:
        tab.come_back()
    obh.open_tab(start("paying")).pay()
    taken = BankSession.current().get(attempt=attempt, state="taken")
    rows.append(["1", str(taken.order_number), "", "50000", "", "موفق"])
    status, output = run([*rows, row_of("twice"), row_of("paying")])
    unverified, unfinished = output.split("Only at the gateway: ")[1:]
    assert status == 1
    assert re.search("whether it was settled.*Order twice.*Not taken", unverified, re.S)
    assert re.search("do not return it.*Order paying", unfinished, re.S)


def test_snapppays_own_number_shows_that_a_payment_is_still_being_confirmed(obh, go_to, run):
    go_to("1405/08/10")
    obh.use_bank("snapppay")
    details = {"gateway": "snapppay", "customer_mobile": "09123456789"}
    obh.pay(start("a", **details))
    obh.open_tab(start("b", **details)).pay()
    status, output = run([[f"P{session(order).order_number}", "50000"] for order in "ab"], bank="snapppay")
    assert (status, "do not return it" in output) == (1, True)
