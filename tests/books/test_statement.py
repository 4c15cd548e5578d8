import csv
import io
import re
import sys
from datetime import date, datetime, timedelta
from urllib.parse import urljoin

import pytest
import python_calamine
from asgiref.sync import async_to_sync
from django.core.management import CommandError, call_command
from django.test import AsyncClient, Client
from django.utils import timezone
from django.utils.html import escape

from obh_django import dates, services
from obh_django.admin import books
from obh_django.books import exports, spreadsheet
from obh_django.exceptions import NeedsReview
from obh_django.models import BankSession, Reason, Refund
from obh_django.signals import payment_completed
from tests.helpers import (
    at_obh,
    attempts,
    commits,
    conflict,
    duplicate,
    fresh,
    late,
    raising,
    receiving,
    run_worker,
    start,
)
from tests.orders.models import User

pytestmark = pytest.mark.databases
LIST = "/office/obh_django/paymentattempt/"
ABAN = {"from": "1405/08/01", "to": "1405/08/30"}
AZAR = {"from": "1405/09/01", "to": "1405/09/30"}


@pytest.fixture
def go_to(clock, staff, monkeypatch):
    """Set the clock by the Jalali calendar. Exports take several batches."""
    monkeypatch.setattr(exports, "BATCH_SIZE", 2)

    def go_to(day, **time):
        clock.moment = dates.midnight(dates.parse_day(day)) + timedelta(**time)
        staff.logout()  # Its session would expire.
        staff.force_login(User.objects.get(is_superuser=True))

    go_to("1405/08/10", hours=12)
    return go_to


def listed(staff, **query):
    return list(staff.get(LIST, query).context["cl"].result_list)


def download(staff, page, query):
    response = staff.get(LIST + page, query)
    content = b"".join(response.streaming_content)
    assert content.startswith(b"\xef\xbb\xbf")
    assert int(response["Content-Length"]) == len(content)
    return content.decode()


def lines(text):
    return list(csv.DictReader(io.StringIO(text.removeprefix("\ufeff"), newline="")))


def exported(staff, **query):
    return lines(download(staff, "export/", query))


def statement(staff, query):
    return {
        (section["code"], each["account"], each["name"]): (each["figures"].received, each["figures"].refunded)
        for section in staff.get(f"{LIST}statement/", query).context["sections"]
        for each in section["banks"]
    }


def net(staff, query):
    """The statement's, which its export must add up to."""
    shown = sum(section["total"].net for section in staff.get(f"{LIST}statement/", query).context["sections"])
    assert shown == sum(
        int(line["Amount (rials)"]) for line in lines(download(staff, "statement/export/", query))
    )
    return shown


def command(*arguments):
    call_command("obh_export", *arguments, stdout=(output := io.StringIO(newline="")))
    return output.getvalue()


@commits
def test_a_closed_month_equals_its_export_and_the_banks_and_never_changes(obh, staff, go_to):
    go_to("1405/08/01", seconds=1)
    unaccepted = late(obh, "late")
    obh.use_bank("mellat", "zarinpal")
    obh.add_account("books", "sadad")
    mellat = obh.pay(start("mellat", amount=700_001, customer_mobile="09123456789"))
    services.refund_payment(mellat, amount=100_000)
    obh.pay(start("sadad", amount=30_000, account="books"))
    obh.fail(start("failed"))
    go_to("1405/08/30", hours=23, minutes=58)
    zarinpal = obh.pay(start("zarinpal", amount=90_000, gateway="zarinpal"))
    straddling = obh.open_tab(start("straddling", amount=11_000))

    closed, file = statement(staff, ABAN), download(staff, "statement/export/", ABAN)
    assert closed["test", "default", "Mellat"] == (700_001, 100_000)
    assert net(staff, ABAN) == obh.kept() == 770_001
    assert net(staff, {**ABAN, "account": "books"}) == obh.kept("sadad") == 30_000
    assert [(line["Date (Jalali)"][:10], line["Kind"], line["Order"]) for line in lines(file)] == [
        ("1405-08-01", "payment", "late"),
        ("1405-08-01", "payment", "mellat"),
        ("1405-08-01", "refund", "mellat"),
        ("1405-08-01", "payment", "sadad"),
        ("1405-08-30", "payment", "zarinpal"),
    ]

    go_to("1405/09/01")
    straddling.pay().come_back()
    services.refund_payment(mellat, amount=200_000)
    services.refund_payment(zarinpal)
    services.accept_payment(unaccepted)
    services.erase_personal_data("mellat")
    assert statement(staff, ABAN) == closed
    assert download(staff, "statement/export/", ABAN) == command("statement", "--month", "۱۴۰۵-۰۸") == file
    assert net(staff, AZAR) == obh.kept() - 770_001 == -279_000


@commits
def test_one_day_at_one_bank_shows_its_lines_and_fees(obh, staff, go_to, monkeypatch):
    obh.use_bank("mellat", "sadad")
    obh.pay(start("earlier", amount=20_000))
    go_to("1405/08/12", hours=9)
    paid = obh.pay(start("paid", amount=700_000))
    attempts().filter(pk=paid.pk).update(fee=1_200)
    services.refund_payment(paid, amount=100_000)
    obh.pay(start("sadad", gateway="sadad"))
    session, refund = BankSession.current().get(attempt=paid), Refund.current().get()

    mellat = {**ABAN, "gateway": "mellat"}
    (section,) = staff.get(f"{LIST}statement/", mellat).context["sections"]
    assert (section["total"].net, section["total"].fees) == (net(staff, mellat), 1_200) == (620_000, 1_200)
    assert [(figures.net, figures.fees) for _day, figures in section["days"][9:]] == [
        (20_000, 0),
        (0, 0),
        (600_000, 1_200),
    ]

    day = {"from": "1405/08/12", "to": "1405/08/12", "gateway": "mellat"}
    page = staff.get(f"{LIST}statement/", day)
    assert [(line["order_id"], line["rials"]) for line in page.context["lines"]] == [
        ("paid", 700_000),
        ("paid", -100_000),
    ]
    assert all(str(each) in page.text for each in (session.order_number, refund.order_number, "1,200"))
    file = download(staff, "statement/export/", day)
    assert file == command("statement", "--from=1405/08/12", "--to=1405/08/12", "--gateway=Mellat")
    numbers = [f"'{session.order_number}", f"'{refund.order_number}", f"'{refund.reference}"]
    assert [list(line.values())[-6:-2] for line in lines(file)] == [
        [numbers[0], "", "", "1200"],
        [*numbers, ""],
    ]
    assert list(exported(staff, q="paid")[0].values())[-6:-2] == [*numbers, "1200"]

    monkeypatch.setattr(books, "MOST_LINES", 1)
    assert "too many payments and refunds to list" in staff.get(f"{LIST}statement/", day).text
    assert "no gateway with the code" in staff.get(f"{LIST}statement/", {"gateway": "melat"}).text


def sheets(content):
    workbook = python_calamine.load_workbook(io.BytesIO(content))
    return [
        workbook.get_sheet_by_name(name, load_merged_cells=False).to_python() for name in workbook.sheet_names
    ]


def test_a_workbook_has_references_as_text_and_amounts_as_numbers(obh, staff, go_to, monkeypatch, tmp_path):
    obh.use_bank("mellat")
    paid = obh.pay(start("007", description="=1+1"))
    for page in ("statement/export/", "export/"):
        ((header, cells),) = sheets(b"".join(staff.get(f"{LIST}{page}xlsx/").streaming_content))
        assert header == list(lines(download(staff, page, {}))[0])
        line = dict(zip(header, cells, strict=True))
        assert (line["Order"], line["Bank reference number"]) == ("007", paid.reference_number)
        assert line["Bank order number"] == str(BankSession.current().get().order_number)
    assert (line["Description"], line["Received (rials)"]) == ("=1+1", 50_000)
    assert line["Created"] == datetime(2026, 11, 1, 12)

    start("second")
    start("third")
    monkeypatch.setattr(spreadsheet, "ROWS_IN_A_SHEET", 2)
    command("attempts", "--output", tmp_path / "all.XLSX")
    orders = [[row[0] for row in sheet] for sheet in sheets((tmp_path / "all.XLSX").read_bytes())]
    assert orders == [["Order", "third", "second"], ["Order", "007"]]

    monkeypatch.setitem(sys.modules, "xlsxwriter", None)
    assert "Export Excel" not in staff.get(LIST).text
    assert "obh-django[excel]" in staff.get(f"{LIST}export/xlsx/").text
    with pytest.raises(CommandError, match=r"obh-django\[excel\]"):
        command("attempts", "--output", tmp_path / "none.xlsx")


def test_standard_output_is_utf_8_whatever_windows_chose(obh):
    start(description="چای یزد")
    call_command("obh_export", "attempts", stdout=(console := io.TextIOWrapper(io.BytesIO(), "cp1256")))
    console.flush()
    assert lines(console.buffer.getvalue().decode())[0]["Description"] == "چای یزد"


def test_the_pages_name_the_time_zone_in_which_days_begin(staff, settings):
    settings.TIME_ZONE = "UTC"
    for page in ("statement/", "overview/", "totals/"):
        assert "in the time zone <bdi>UTC</bdi>" in staff.get(LIST + page).text


def test_links_to_the_statement_keep_the_period_the_account_and_the_bank(staff):
    query = {**ABAN, "account": "default", "gateway": "mellat"}
    for page in ("", "totals/"):
        link = re.search(r'href="([^"]*/statement/[^"]*)"', staff.get(LIST + page, {**query, "q": "7"}).text)[
            1
        ]
        assert staff.get(link.replace("&amp;", "&")).wsgi_request.GET.dict() == query


def test_the_overview_opens_on_today_and_yesterday_even_without_trade(obh, staff, go_to):
    def recent():
        page = staff.get(f"{LIST}overview/", {"from": "1405/01/01", "to": "1405/01/02"})
        return [(each["label"], each["figures"].net) for each in page.context["recent"]]

    assert recent() == [("Today", 0), ("Yesterday", 0)]
    services.mark_refunded(obh.pay(start()), amount=10_000)
    go_to("1405/08/11", hours=7)
    assert recent() == [("Today", 0), ("Yesterday", 40_000)]
    (section,) = staff.get(f"{LIST}overview/").context["sections"]
    assert [figures.net for _day, figures in section["days"]] == [0, 40_000, *[0] * 28]


@commits
def test_a_line_names_its_account_and_only_the_numbers_that_its_gateway_has(obh, staff, go_to):
    hosted = obh.pay(start("hosted", gateway="zarinpal"))
    obh.use_bank("zarinpal")
    services.refund_payment(obh.pay(start("direct")))
    session, refund = BankSession.current().get(), Refund.current().get()
    query = {**ABAN, "gateway": "zarinpal"}
    page, file = staff.get(f"{LIST}statement/", query).text, download(staff, "statement/export/", query)
    for shown in (page, file, download(staff, "export/", {})):
        assert all(
            each in shown for each in (session.token, session.reference_number, hosted.reference_number)
        )
        assert not any(str(each.order_number) in shown for each in (session, refund))
    assert (page.count("Account: <bdi>default</bdi>"), page.count("through hosted OBH")) == (3, 1)


def test_money_that_is_found_after_a_month_has_closed_counts_in_the_next(obh, staff, go_to):
    attempt = obh.pay(start(), come_back=False)
    go_to("1405/09/02")
    assert dates.jalali(services.sync_payment(attempt).completed_at).startswith("1405-08-10")
    assert (net(staff, ABAN), net(staff, AZAR)) == (0, 50_000)


def test_the_statement_notes_what_may_make_a_bank_differ(obh, staff, go_to):
    late(obh, "late")
    unlinked = conflict(obh, "unlinked")
    attempts().filter(pk=unlinked.pk).update(review_reasons={Reason.UNLINKED: ""})
    obh.use_bank("mellat")
    Refund.current().create(attempt=obh.pay(start("pending")), amount=7_000, created_at=timezone.now())
    BankSession.current().filter(attempt=obh.fail(start("stray"))).update(
        state="stray", received_amount=9_000
    )
    tab = obh.open_tab(start("unclear", amount=3_000)).pay()
    obh.go_down("mellat")
    tab.come_back()
    notes = staff.get(f"{LIST}statement/", ABAN).context["notes"]
    assert [[(row["order"], row["rials"]) for row in note["rows"]] for note in notes] == [
        [("late", 50_000)],
        [("pending", 7_000)],
        [("stray", 9_000)],
        [("unclear", 3_000)],
        [("unlinked", 50_000)],
    ]
    assert net(staff, ABAN) == 100_000


def test_dates_are_typed_in_either_calendar_or_chosen_in_one_click(staff, go_to):
    old = start("1")
    go_to("1405/09/01")
    new = start("2")
    for day in ("1405-08-30", " ۱۴۰۵/۸/۳۰", "2026-11-21"):
        assert listed(staff, to=day) == [old]
    assert listed(staff, **{"from": "١٤٠٥/٠٩/٠١"}) == [new]
    link = re.search(r'href="([^"]+)">Last month \(Aban\)', staff.get(LIST, {"q": "1"}).text)[1]
    response = staff.get(urljoin(LIST, link.replace("&amp;", "&")))
    assert (response.context["cl"].query, list(response.context["cl"].result_list)) == ("1", [old])


@pytest.mark.parametrize(
    ("query", "message"),
    [({"from": "1405/08/31"}, "has no day 31"), ({"from": "1405/08/02", "to": "1405/08/01"}, "is after")],
)
def test_a_bad_date_is_explained_and_never_dropped(staff, query, message):
    start()
    assert listed(staff, **query) == []
    assert message in staff.get(LIST, query).text
    for page in ("totals/", "export/", "statement/", "statement/export/", "overview/"):
        response = staff.get(LIST + page, query)
        assert (response.status_code, message in response.text) == (400, True), page
    with pytest.raises(CommandError, match=message):
        command("statement", *(f"--{name}={day}" for name, day in query.items()))


def test_totals_name_their_filters_and_refuse_a_bad_one(staff):
    query = {**ABAN, "q": "77", "status__exact": "completed", "amount": "5"}
    assert staff.get(f"{LIST}totals/", query).context["filters"] == [
        ("Date", "2026-10-23 to 2026-11-21"),
        ("Search", "77"),
        ("Status", "Completed"),
        ("amount", "5"),
    ]
    for query in ({"review": "maybe"}, {"status__exact": "done"}, {"colour": "red"}):
        assert staff.get(f"{LIST}totals/", query).status_code == 400
    assert "no account named" in staff.get(f"{LIST}statement/", {"account": "boks"}).text


@pytest.mark.parametrize(
    "cells",
    [
        {"چای": "چای", "Decaf 2": "Decaf 2", "a;=1+1": "a;'=1+1"},
        {text: f"'{text}" for text in ("=1+1", "@x", "-2", "007", "DEC-2026", "March 5", "true")},
    ],
)
def test_the_export_keeps_text_and_long_numbers_as_they_are(obh, staff, cells):
    attempt, *_others = [start(1234567 + index, description=text) for index, text in enumerate(cells)]
    attempt, rows = obh.pay(attempt), exported(staff)[::-1]
    assert [row["Description"] for row in rows] == list(cells.values())
    assert rows[0]["Bank reference number"] == f"'{attempt.reference_number}"
    assert (rows[0]["Order"], rows[0]["Received (rials)"]) == ("1234567", "50000")
    assert rows[0]["Paid at (Jalali)"] == dates.jalali(attempt.completed_at)


def test_the_export_and_totals_tell_money_apart_as_the_attempt_does(obh, staff, settings):
    services.mark_refunded(obh.pay(start("paid")), amount=10_000)
    attempts().update(review_reasons={Reason.RECEIVER_FAILED: "", Reason.UNLINKED: ""})
    late(obh, "late")
    services.mark_refunded(obh.pay(start("refunded")))
    obh.fail(start("failed"))
    with receiving(payment_completed, raising(NeedsReview())):
        obh.pay(start("objected"))
    at_obh(obh, start("short"))["amount"] = "7"
    obh.pay("short")
    settings.OBH_SIMULATOR = False
    obh.pay(start("live", amount=3 * 10**9))

    money = {row["Order"]: row["Money"] for row in exported(staff, environment__exact="test")}
    assert money == {"paid": "paid", "refunded": "refunded", "failed": ""} | dict.fromkeys(
        ["late", "objected", "short"], "review"
    )
    totals = staff.get(f"{LIST}totals/").context["totals"]
    assert [
        (each["received_environment"], each["money"], each["rials"], each["kept"]) for each in totals
    ] == [
        ("live", "paid", 3 * 10**9, 3 * 10**9),
        ("test", "paid", 50_000, 40_000),
        ("test", "refunded", 50_000, 0),
        ("test", "review", 100_007, 100_007),
    ]
    duplicate(obh, "twice")
    assert [(row["Money"] == "paid", int(row["Refunded (rials)"])) for row in exported(staff)] == [
        (each.outcome == "paid", each.refunded_amount) for each in attempts().order_by("-pk")
    ]


@pytest.mark.parametrize("page", ["export/", "statement/export/"])
def test_an_export_is_whole_or_refused_with_a_command_that_writes_it(
    obh, staff, go_to, monkeypatch, tmp_path, page
):
    for order in "abcde":
        obh.pay(start(order))
    attempts().update(created_at=timezone.now(), booked_at=timezone.now())  # Batches end inside a tie.
    monkeypatch.setattr(books, "MOST_EXPORTED", 5)
    whole = download(staff, page, ABAN)
    assert sorted(line["Order"] for line in lines(whole)) == list("abcde")

    monkeypatch.setattr(books, "MOST_EXPORTED", 4)
    refusal = staff.get(LIST + page, ABAN)
    assert (refusal.status_code, "more than 4 lines" in refusal.text) == (400, True)
    monkeypatch.chdir(tmp_path)
    call_command(*refusal.context["command"].split()[2:])
    assert [file.read_bytes().decode() for file in tmp_path.iterdir()] == [whole]


def test_under_asgi_an_export_is_not_read_into_memory(staff):
    start("tea")
    client = AsyncClient()
    client.cookies = staff.cookies

    async def fetch():
        response = await client.get(f"{LIST}export/")
        return response.is_async, b"".join([block async for block in response.streaming_content])

    is_async, content = async_to_sync(fetch)()
    assert (is_async, lines(content.decode())[0]["Order"]) == (True, "tea")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--month", "1405-13"], "no month 13"),
        (["--month", "1405-08", "--to", "1405-08-02"], "either --month"),
        (["--account", "boks"], "no account named"),
        (["--output", "no/such/folder.csv"], "Could not write"),
    ],
)
def test_the_command_explains_bad_input(obh, arguments, message):
    with pytest.raises(CommandError, match=message):
        command("attempts", *arguments)


@commits
def test_the_overview_keeps_days_environments_and_banks_apart(obh, staff, go_to, settings):
    go_to("1405/08/10", hours=23, minutes=59)
    hosted = late(obh, "hosted")
    go_to("1405/08/11", seconds=1)
    services.mark_refunded(hosted, amount=5_000)
    obh.use_bank("mellat", "zarinpal")
    settings.OBH_SIMULATOR = False
    obh.pay(start("paid", amount=80_000))
    obh.fail(start("cancelled"))
    obh.open_tab(start("at-the-bank"))
    obh.go_down("mellat")
    for order in "abc":
        obh.pay(start(order, amount=10_000))

    response = staff.get(f"{LIST}overview/")
    live, test = response.context["sections"]

    def days(section):
        return {bar.day: bar.figures.net for bar in section["bars"] if bar.up or bar.down}

    assert days(live) == {date(2026, 11, 2): 110_000}
    assert days(test) == {date(2026, 11, 1): 50_000, date(2026, 11, 2): -5_000}
    assert [(each.bank, each.percent) for each in live["success"] + test["success"]] == [
        ("Mellat", 50),
        ("Zarinpal", 100),
        ("OBH", 100),
    ]
    assert re.search(r"Mellat</b>:\s+is down", response.text)
    assert re.search(r"Zarinpal</b>:\s+no trouble seen", response.text)
    assert escape(services.health().problems[0]) in response.text
    assert "?review=yes" in response.text
    assert "style=" not in response.text
    assert "up to 93 days" in staff.get(f"{LIST}overview/", {"from": "1404/01/01"}).text


@commits
def test_the_overview_counts_lost_sales_by_cause_and_warns_of_them(obh, staff):
    obh.use_bank("mellat")
    for order in "abc":
        back = obh.open_tab(start(order)).pay().way_back
        Client().get(back.url)  # As a redirect to www leaves a bank's POST.
    page = staff.get(f"{LIST}overview/")
    (section,) = page.context["sections"]
    assert [(each["cause"], each["banks"]) for each in section["losses"]] == [("unreadable", {"mellat": 3})]
    assert "Mellat has had 3 lost sales" in page.text
    assert re.search(r'href="[^"]*\?loss=unreadable&[^"]*">The callback could not be read: 3<', page.text)
    assert staff.get(f"{LIST}overview/", {"from": "1404/01/01", "to": "1404/01/02"}).context["sections"] == []


@commits
def test_the_overview_names_a_bank_that_opens_payments_but_cannot_verify(obh, staff):
    obh.use_bank("mellat")
    tabs = [obh.open_tab(start(order)).pay() for order in "abc"]
    obh.go_down("mellat")
    for tab in tabs:
        tab.come_back()
    assert re.search(r"Mellat</b>:\s+cannot verify payments", staff.get(f"{LIST}overview/").text)


def test_the_books_need_the_view_permission(obh):
    client = Client()
    client.force_login(User.objects.create(email="new@shop.example"))
    pages = ("overview/", "statement/", "statement/export/", "totals/", "export/", "export/xlsx/")
    assert {client.get(LIST + page, {"from": "soon"}).status_code for page in pages} == {403}


def test_the_statement_notes_an_unclear_claim_that_the_shops_code_closed(obh, staff, clock):
    obh.use_bank("zibal")
    obh.inject("lost_answer", on="verify", times=None)
    attempt = obh.pay(start())
    run_worker(clock, 31, step=31)
    assert staff.get(f"{LIST}statement/", {"from": "2020-01-01"}).context["notes"]
    assert (services.close_attempt(attempt).needs_review, obh.kept()) == (True, 50_000)
    assert staff.get(f"{LIST}statement/", {"from": "2020-01-01"}).context["notes"]


def test_a_banks_statement_notes_its_own_unclear_claim_after_a_failover(obh, staff, clock):
    obh.use_bank("mellat", "zarinpal")
    first = obh.open_tab(attempt := start())
    obh.go_down("mellat")
    clock.advance(minutes=1)
    obh.open_tab(attempt)
    obh.come_up()
    obh.inject("lost_answer", on="settle", times=None)
    obh.inject("lost_answer", on="verify", times=None)
    first.pay().come_back()
    assert [(each.bank, each.state) for each in fresh(attempt).sessions if each.shown_at] == [
        ("mellat", "verifying"),
        ("zarinpal", "open"),
    ]
    noted = [
        bank
        for bank in ("mellat", "zarinpal")
        if staff.get(f"{LIST}statement/", {"gateway": bank, "from": "2020-01-01"}).context["notes"]
    ]
    assert noted == ["mellat"]
