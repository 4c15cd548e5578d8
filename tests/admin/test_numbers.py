"""Every number that staff are given can be found in the gateway's panel."""

import re
from datetime import UTC, datetime

import pytest
import requests

from obh_django import services
from obh_django.providers.registry import BANKS
from tests.admin.helpers import numbers_in, page_of, press
from tests.helpers import fresh, run_worker, start

pytestmark = pytest.mark.slow


REFUNDING = [code for code, bank in BANKS.items() if bank.defines("refund")]


def checkout(obh, gateway):
    obh.use_bank(gateway)
    return start(gateway=gateway, customer_mobile="09123456789")


def assert_found(obh, gateway, page):
    numbers = numbers_in(page)
    assert numbers
    with requests.Session() as session:
        session.trust_env = False
        for number in numbers:
            panel = session.get(f"{obh.server.url}/control/panel/{gateway}", params={"q": number}, timeout=5)
            assert "50,000" in panel.text, number
    return numbers


def assert_no_other_order_number(page, numbers, rows):
    for row in rows:
        assert str(row.order_number) not in page or any(str(row.order_number) in each for each in numbers)


@pytest.mark.parametrize("gateway", BANKS)
def test_an_unclear_claim_is_found(obh, staff, clock, gateway):
    attempt = checkout(obh, gateway)
    obh.inject("lost_answer", on="verify", times=None)
    obh.inject("lost_answer", on="settle", times=None)
    tab = obh.open_tab(attempt).pay()
    obh.inject("lost_answer", on="inquire", times=None)
    tab.come_back()
    run_worker(clock, 31, step=31)
    attempt = fresh(attempt)
    assert list(attempt.review_reasons) == ["unclear"]
    for page in (page_of(staff, attempt).text, press(staff, attempt, "close").text):
        assert_found(obh, gateway, re.search(r'class="obh-lookup".*?</dl>', page, re.S)[0])
        assert_no_other_order_number(page, assert_found(obh, gateway, page), attempt.sessions)


def test_a_refunds_time_is_the_panels_whatever_the_sites_zone(obh, staff, clock, settings):
    settings.TIME_ZONE = "UTC"
    clock.moment = datetime(2026, 12, 26, 21, 0, tzinfo=UTC)
    attempt = obh.pay(checkout(obh, "parsian"))
    clock.advance(minutes=5)
    obh.inject("lost_answer", on="refund")
    services.refund_payment(attempt)
    times = re.findall("Time in Tehran</dt><dd><bdi>([^<]*)", page_of(staff, attempt).text)
    assert times == ["1405/10/06 00:30:00", "1405/10/06 00:35:00"]


@pytest.mark.parametrize("gateway", REFUNDING)
def test_a_refund_whose_answer_is_lost_is_found(obh, staff, gateway):
    attempt = obh.pay(checkout(obh, gateway))
    if gateway == "irankish":  # Its refund begins with the call that would also settle a lost answer.
        obh.inject("lost_request", on="refund")
    else:
        obh.inject("lost_answer", times=None)
    services.refund_payment(attempt)
    rows = [*attempt.read_sessions(), *attempt.read_refunds().filter(status="pending")]
    assert len(rows) == 2
    for page in (page_of(staff, attempt).text, press(staff, attempt, "settle_refund").text):
        assert_no_other_order_number(page, assert_found(obh, gateway, page), rows)
