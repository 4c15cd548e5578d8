"""The shop is asked before its customer's money is taken."""

import re

import pytest
from django.db import connections, transaction

from obh_django import services
from obh_django.exceptions import NeedsReview, OrderAlreadyPaid, RefusePayment
from obh_django.models import BankSession
from obh_django.signals import before_capture, payment_completed, payment_needs_review
from tests.helpers import (
    PAYMENTS_DB,
    ROOT,
    commits,
    fresh,
    heard,
    history,
    raising,
    receiving,
    run_worker,
    start,
)

refusing = raising(RefusePayment("Sold out."))


@pytest.fixture(autouse=True)
def _mellat(obh, clock):
    obh.use_bank("mellat")


def test_a_refused_payment_is_never_verified_needs_nobody_and_frees_its_order(obh):
    with receiving(before_capture, refusing):
        attempt = obh.pay(start())
    assert (attempt.status, attempt.needs_review, heard()) == ("cancelled", False, ["failed 1"])
    assert (history(attempt)[-1].detail, [call.kind for call in obh.calls]) == ("Sold out.", ["open"])
    assert ("Sold out" in attempt.user_message, BankSession.current().get().loss) == (False, "")
    assert (obh.pay(start(amount=70_000)).outcome, obh.kept()) == ("paid", 70_000)


@commits
def test_it_is_asked_outside_any_transaction_with_todays_order(obh, order):
    asked = []
    with receiving(
        before_capture,
        lambda attempt, **kw: asked.append((attempt.order, connections[PAYMENTS_DB].in_atomic_block)),
    ):
        assert obh.pay(start(order)).outcome == "paid"
    assert asked == [(order, False)]


def test_the_worker_asks_too(obh, clock):
    obh.use_bank("zarinpal")
    attempt = obh.pay(start(), come_back=False)
    with receiving(before_capture, refusing):
        obh.retry_pending()
    assert (fresh(attempt).status, obh.kept()) == ("cancelled", 0)


def test_it_is_never_asked_once_a_verify_may_have_taken_the_money(obh):
    obh.inject("lost_answer", times=3, on="verify")
    attempt = obh.pay(start())
    with receiving(before_capture, refusing):
        obh.retry_pending()
    assert (fresh(attempt).outcome, obh.kept()) == ("paid", 50_000)


def test_a_refusal_is_ignored_if_a_verify_has_begun_meanwhile(obh, clock):
    tab, asked = obh.open_tab(attempt := start()).pay(), []

    def too_late(**kwargs):
        asked.append(True)
        if len(asked) == 1:
            obh.inject("lost_answer", on="verify")
            run_worker(clock, 1)
            raise RefusePayment

    with receiving(before_capture, too_late):
        tab.come_back()
    assert (fresh(attempt).outcome, obh.kept(), len(asked)) == ("paid", 50_000, 2)


@pytest.mark.parametrize("error", [KeyError(), NeedsReview()])
def test_any_other_error_is_logged_and_the_money_is_taken(obh, caplog, error):
    with receiving(before_capture, raising(error)):
        assert obh.pay(start()).outcome == "paid"
    assert "A receiver of before_capture failed" in caplog.text


@pytest.mark.parametrize("banks", [[], ["zibal"]], ids=["hosted", "keeps unverified money"])
def test_where_the_money_cannot_be_left_the_same_receiver_puts_it_before_staff(obh, settings, banks):
    obh.use_bank(*banks)
    settings.OBH_ZIBAL_LAZY = False
    with receiving(before_capture, refusing), receiving(payment_completed, refusing):
        attempt = obh.pay(start())
    assert (attempt.status, attempt.review_reasons) == ("completed", {"objection": "Sold out."})
    with pytest.raises(OrderAlreadyPaid) as caught:
        start()
    assert "staff" in str(caught.value.user_message)


@commits
def test_the_docs_receiver_refunds_a_declined_payment(obh):
    [code] = re.findall(r"^def give_back.*?(?=```)", (ROOT / "docs/refunds.md").read_text(), re.S | re.M)
    names = {"services": services, "transaction": transaction}
    exec(code, names)
    with receiving(payment_completed, refusing), receiving(payment_needs_review, names["give_back"]):
        attempt = fresh(obh.pay(start()))
    assert (attempt.refunded_amount, attempt.needs_review, obh.kept()) == (50_000, False, 0)


def test_the_shop_is_still_asked_after_a_verify_that_the_bank_turned_away(obh, clock):
    tab = obh.open_tab(start()).pay()
    obh.inject("revoked_key", on="verify")
    tab.come_back()
    assert BankSession.current().get().state == "verifying"
    with receiving(before_capture, raising(RefusePayment("Sold out."))):
        run_worker(clock, 1)
    assert obh.kept() == 0
