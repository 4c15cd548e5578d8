"""The table in docs/gateways.md says what the providers' classes say."""

import re
from datetime import timedelta

import pytest

from obh_django.providers.registry import BANKS
from obh_django.testing.banks import built_in
from tests.helpers import ROOT
from tests.providers.direct import new_purchase, refund_of, with_settings

STAND_INS = {bank.code: bank for bank in built_in()}


def read_table():
    page = (ROOT / "docs/gateways.md").read_text().partition("## Who can do what")[2].partition("\n## ")[0]
    header, _rule, *rows = (
        line.strip("| ").split(" | ") for line in page.splitlines() if line.startswith("|")
    )
    return {re.search(r"banks/(\w+)\.md", row[0])[1]: dict(zip(header, row, strict=True)) for row in rows}


TABLE = read_table()
each_gateway = pytest.mark.parametrize("code", STAND_INS)


def test_every_gateway_has_a_row_and_a_page_in_the_default_order():
    assert [row["Gateway"] for row in TABLE.values()] == [
        f"[{bank.name}](banks/{code}.md)" for code, bank in BANKS.items()
    ]
    assert sorted(page.stem for page in ROOT.glob("docs/banks/*.md")) == sorted(TABLE)


@each_gateway
def test_yes_and_no_follow_the_class(code):
    bank = BANKS[code]
    for column, can in {
        "Can be asked": bank.defines("inquire"),
        "Checks the card's owner": bank.checks_national_id,
        "Returns a second payment": bank.verify_within is not None,
    }.items():
        assert TABLE[code][column].partition(",")[0] == ("Yes" if can else "No"), column


@each_gateway
def test_the_limits_on_shares_follow_the_class(code):
    bank = BANKS[code]
    limits = [f"Up to {bank.max_shares}"]
    if bank.min_share > 1:
        limits.append(f"each from {bank.min_share:,} rials")
    if not bank.shares_with_national_id:
        limits.append("without a national id")
    assert TABLE[code]["Shares"] == (", ".join(limits) if bank.max_shares else "No")


@each_gateway
def test_the_refunds_are_those_that_the_provider_would_send(code):
    credentials = STAND_INS[code]("http://127.0.0.1", clock=float).settings()
    bank = with_settings(BANKS[code], credentials | {"SIMULATOR": "true"})
    purchase = new_purchase(reference_number="1")

    def sends(amount, minutes):
        return bank.defines("refund") and bank.why_not_refund(refund_of(purchase, amount, minutes)) is None

    whole, part, week = purchase.amount, purchase.amount // 2, timedelta(weeks=1) / timedelta(minutes=1)
    if sends(part, week) and sends(whole, week):
        expected = "Whole or in part"
    elif minutes := sum(sends(whole, minute + 0.5) for minute in range(120)):
        expected = f"Whole, for {minutes} minutes"
    else:
        expected = "No"
    assert TABLE[code]["Refunds"] == expected


@each_gateway
def test_a_client_is_named_only_for_a_stand_in_that_the_independent_tests_use(code):
    tests = "".join(path.read_text() for path in ROOT.glob("tests/testing/test_independent_*.py"))
    installed = (ROOT / "tests/peers/requirements.txt").read_text() + (ROOT / ".ci/peers").read_text()
    clients = re.findall("`(.+?)`", TABLE[code]["Stand-in checked by"])
    assert bool(clients) == (f'"{code}"' in tests)
    assert [client for client in clients if client not in installed + tests] == []


@each_gateway
def test_the_numbers_in_a_panel_follow_the_class(code):
    bank = BANKS[code]
    cells = [
        ", ".join(names).replace("_", " ").capitalize() or "None"
        for names in (bank.payment_numbers, bank.refund_numbers)
    ]
    assert f"| {bank.name} | {' | '.join(cells)} |" in (ROOT / "docs/gateways.md").read_text()


@each_gateway
def test_a_gateways_page_lists_each_of_its_assumptions(code):
    listed = " ".join(
        (ROOT / f"docs/banks/{code}.md").read_text().partition("## Assumptions")[2].replace("`", "").split()
    )
    assert [text for text in BANKS[code].assumptions if text.rstrip(".") not in listed] == []
