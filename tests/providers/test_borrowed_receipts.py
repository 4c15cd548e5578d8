"""What another order's receipt can buy, at each gateway and under each reading of its guide."""

from dataclasses import replace

import pytest

from obh_django.testing.banks import built_in
from tests.helpers import fresh, heard, start

pytestmark = pytest.mark.slow

PRICE = 500_000
#: Here a verify names only a receipt, and its answer only an amount. The gateways' pages state this limit.
UNTIED = {
    ("saman", ""),
    ("saman", "neo_pg"),
    ("sepehr", "plain_advice"),
    ("irankish", "late_inquiry"),
    ("irankish", "empty_inquiry"),
}
#: Digipay verifies any receipt, and only then names its order. Staff get that money.
TOLD_AFTERWARDS = {("digipay", "")}


@pytest.fixture(params=[(bank.code, mode) for bank in built_in() for mode in ("", *bank.modes)], ids="-".join)
def reading(request, obh, clock, settings):
    code, mode = request.param
    obh.use_bank(code)
    if mode:
        own_settings, quirks = obh.banks[code].modes[mode]
        vars(obh.banks[code]).update(quirks)
        for name, value in own_settings.items():
            setattr(settings, f"OBH_{name}", value)
    return request.param


def is_paid(attempt):
    return attempt.outcome == "paid"


def borrow(obh, clock, code, *, lenders_price, is_verified):
    """One customer pays. Another pays nothing, and comes back with the first one's numbers."""
    details = {"gateway": code, "customer_mobile": "09123456789"}
    lender, borrower = (
        start("lender", amount=lenders_price, **details),
        start("borrower", amount=PRICE, **details),
    )
    paid, unpaid, bank = obh.open_tab(lender).pay(), obh.open_tab(borrower), obh.banks[code]
    if is_verified:
        paid.come_back()
    replace(unpaid, way_back=bank.forge(unpaid.token, receipt=bank.payments[paid.token].receipt)).come_back()
    paid.come_back()
    clock.advance(minutes=1)
    obh.retry_pending()
    assert bank.kept() == lenders_price
    assert sum(each.startswith("completed") for each in heard()) <= 1
    return fresh(lender), fresh(borrower)


@pytest.mark.parametrize("price", [PRICE, PRICE // 5])
def test_a_receipt_that_has_paid_its_order_buys_nothing(obh, clock, reading, price):
    lender, borrower = borrow(obh, clock, reading[0], lenders_price=price, is_verified=True)
    assert (lender.outcome, is_paid(borrower)) == ("paid", False)


def test_an_unverified_receipt_of_a_lower_price_buys_nothing(obh, clock, reading):
    lender, borrower = borrow(obh, clock, reading[0], lenders_price=PRICE // 5, is_verified=False)
    assert not is_paid(borrower)
    assert borrower.needs_review if reading in UNTIED | TOLD_AFTERWARDS else lender.outcome == "paid"


def test_an_unverified_receipt_of_the_same_price_pays_only_its_own_order_where_the_gateway_can_tell(
    obh, clock, reading
):
    lender, borrower = borrow(obh, clock, reading[0], lenders_price=PRICE, is_verified=False)
    assert is_paid(borrower) == (reading in UNTIED)
    assert borrower.needs_review == (reading in TOLD_AFTERWARDS)
    assert is_paid(lender) == (reading not in UNTIED | TOLD_AFTERWARDS)
