"""A stand-in's panel shows what its gateway knows, and nothing else."""

import re
from datetime import datetime
from html import unescape

import pytest
import requests

from obh_django import services
from tests.helpers import attempts, start


@pytest.fixture
def panel(obh):
    def read(code, **query):
        """The rows of each table, by their English headings."""
        page = browser.get(f"{obh.server.url}/control/panel/{code}", params=query).text
        page = re.sub('<span lang="fa".*?</span>|</?span>', "", page)
        tables = {}
        for name, table in re.findall('<section id="(.+?)">(.*?)</section>', page):
            headings = [each.strip() for each in re.findall("<th>(.*?)</th>", table)]
            rows = [re.findall("<td>(.*?)</td>", row) for row in table.split("<tr>")[2:]]
            tables[name] = [
                dict(zip(headings, (unescape(each).strip() for each in row), strict=True)) for row in rows
            ]
        return tables

    with requests.Session() as browser:
        browser.trust_env = False
        yield read


def test_a_payment_is_found_by_each_of_its_numbers_however_they_are_typed(obh, panel):
    obh.use_bank("saman")
    attempt, _other = obh.pay(start("1")), obh.pay(start("2"))
    in_persian = attempt.reference_number.translate(str.maketrans("0123456789", "۰۱۲۳۴۵۶۷۸۹"))
    for number in (attempt.trace_number, attempt.reference_number, f" {in_persian} "):
        [row] = panel("saman", q=number)["payments"]
        assert (row["Status"], row["Rials"], row["Reference"]) == (
            "Successful",
            "50,000",
            attempt.reference_number,
        )
    assert [len(panel("saman", **query)["payments"]) for query in ({}, {"merchant": "branch"})] == [2, 0]


def test_a_number_that_the_gateway_was_never_sent_finds_nothing(obh, panel):
    obh.use_bank("zarinpal")
    attempt = services.refund_payment(obh.pay(start()))
    for number in (
        attempt.bank_sessions.using(attempts().db).get().order_number,
        attempt.refunds.using(attempts().db).get().order_number,
    ):
        assert panel("zarinpal", q=number) == {"payments": [], "refunds": []}


def test_a_refund_without_a_number_is_listed_under_its_payment_in_tehrans_time(obh, clock, panel):
    clock.moment = datetime.fromisoformat("2026-11-21T21:00Z")
    obh.use_bank("saman")
    attempt = obh.pay(start())
    obh.inject("lost_answer", on="refund")
    services.refund_payment(attempt)
    assert panel("saman", q=attempt.reference_number)["refunds"] == [
        {
            "Status": "Refunded",
            "Rials": "50,000",
            "Time": "1405/09/01 00:30:00",
            "Payment": attempt.reference_number,
        }
    ]


def test_a_refund_whose_answer_was_lost_is_found_by_the_order_number_that_was_sent(obh, panel):
    obh.use_bank("mellat")
    attempt = obh.pay(start())
    obh.inject("lost_answer", on="refund")
    number = str(
        services.refund_payment(attempt, amount=20_000).refunds.using(attempts().db).get().order_number
    )
    [row] = panel("mellat", q=number)["refunds"]
    assert (row["Order"], row["Rials"]) == (number, "20,000")


@pytest.mark.parametrize(
    ("code", "refund_status", "shown"),
    [("zarinpal", "PENDING", "Pending"), ("zarinpal", "FAILED", "Failed"), ("digipay", 1, "Failed")],
)
def test_a_refund_that_was_not_made_is_listed_as_such(obh, panel, code, refund_status, shown):
    obh.use_bank(code)
    obh.banks[code].refund_status = refund_status
    services.refund_payment(obh.pay(start(gateway=code, customer_mobile="09123456789")), amount=20_000)
    assert [(row["Status"], row["Rials"]) for row in panel(code)["refunds"]] == [(shown, "20,000")]


def test_what_was_searched_for_stays_text(obh):
    with requests.Session() as browser:
        browser.trust_env = False
        page = browser.get(
            f"{obh.server.url}/control/panel/saman", params={"q": '"><i>', "merchant": '"><i>'}
        )
    assert (page.text.count("&quot;&gt;&lt;i&gt;"), "<i>" in page.text) == (2, False)
