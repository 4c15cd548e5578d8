"""Refunds from an attempt's page."""

import re

import pytest

from obh_django import services
from obh_django.providers.mellat import Mellat
from obh_django.signals import payment_completed
from tests.admin.helpers import (
    LIST,
    advice,
    ask_refund,
    buttons,
    confirm,
    listed,
    member,
    page_of,
    press,
    submit,
    told,
)
from tests.helpers import commits, fresh, heard, meanwhile, raising, receiving, start

pytestmark = pytest.mark.slow


@pytest.fixture
def paid(obh):
    obh.use_bank("mellat")
    return obh.pay(start())


@commits
def test_a_refund_is_shown_in_both_units_and_a_double_click_sends_it_once(obh, staff, paid):
    page = ask_refund(staff, paid, "۳۰٬۰۰۰")
    for fact in ("30,000 rials", "3,000 tomans", "20,000 rials", "2,000 tomans", paid.masked_card_number):
        assert fact in page.text
    assert obh.kept() == 50_000
    first, second = told(confirm(staff, page)), told(confirm(staff, page))
    assert "The latest decision: Refund" in second
    assert "30,000 rials (3,000 tomans), by staff@shop.example" in second
    assert first.startswith("success: The gateway refunded 30,000 rials")
    assert obh.kept() == 20_000


def test_a_click_that_races_another_is_told_what_the_other_did(obh, staff, paid):
    page = ask_refund(staff, paid, "10000")
    other_click = lambda: services.refund_payment(paid, amount=10_000, note="The first click.")  # noqa: E731
    with meanwhile(Mellat, "why_not_refund", other_click):
        message = told(confirm(staff, page))
    assert re.match("warning: This attempt had already changed.* Refund.*10,000 rials", message)
    assert obh.kept() == 40_000


def test_a_bad_amount_is_named_on_the_form_and_changes_nothing(obh, staff, paid):
    problems = {"": "required", "50,001": "too much", "۰": "more than zero", "-5": "more than zero"}
    problems |= dict.fromkeys(["10.5", "۱۰٫۵", "1,5", "ten"], "without a fraction")
    for amount, problem in problems.items():
        assert problem in ask_refund(staff, paid, amount).text, amount
        assert problem in confirm(staff, ask_refund(staff, paid, "100", "refund"), amount=amount).text, amount
    assert (obh.kept(), fresh(paid).version) == (50_000, paid.version)


@pytest.mark.parametrize("typed", [" 20 000 ", "۲۰/۰۰۰ ریال"])
def test_marking_part_of_a_payment_refunded_records_the_amount_that_was_shown(obh, staff, typed):
    attempt = obh.pay(start())
    page = ask_refund(staff, attempt, typed, "refund")
    assert "Mark 20,000 rials as refunded" in page.text
    assert "no longer be paid" not in page.text
    assert "Partly refunded" in confirm(staff, page).text
    assert (fresh(attempt).refunded_amount, fresh(attempt).outcome) == (20_000, "paid")
    assert "the order will no longer be paid" in ask_refund(staff, attempt, "30000", "refund").text


def test_moving_money_has_its_own_permission(paid):
    decider = member("view", "reconcile")
    assert buttons(decider, paid) == ["refund"]
    assert decider.post(f"{LIST}{paid.pk}/send_refund/").status_code == 403
    assert buttons(member("view", "refund"), paid) == ["send_refund"]


@commits
@pytest.mark.parametrize(
    ("fault", "answer", "refunded"), [("lost_answer", "yes", 50_000), ("lost_request", "no", 0)]
)
def test_staff_settle_a_refund_that_had_no_answer(obh, staff, clock, paid, fault, answer, refunded):
    obh.inject(fault, on="refund")
    assert re.match(
        "warning: .* has not confirmed it", told(confirm(staff, ask_refund(staff, paid, "50000")))
    )
    assert buttons(staff, paid) == ["settle_refund"]
    page, refund = press(staff, paid, "settle_refund"), paid.read_refunds().get()
    assert "Wait until five minutes" in confirm(staff, page, refund=refund.pk, succeeded="no").text
    clock.advance(minutes=6)
    message = told(confirm(staff, page, refund=refund.pk, succeeded=answer))
    assert message.startswith("success" if refunded else "warning")
    assert listed(staff, review="yes") == ([] if refunded else [paid])
    assert fresh(paid).refunded_amount == refunded == 50_000 - obh.kept()
    assert str(refund.order_number) in page_of(staff, paid).text


@commits
def test_a_second_refund_warns_of_one_that_is_pending(obh, staff, paid):
    assert "An earlier refund" not in press(staff, paid, "send_refund").text
    obh.inject("lost_answer", on="refund")
    services.refund_payment(paid, amount=10_000)
    assert "An earlier refund is pending" in press(staff, paid, "send_refund").text


def test_no_button_ships_an_order_whose_whole_refund_is_pending(obh, staff):
    obh.use_bank("mellat")
    attempt = start()
    with receiving(payment_completed, raising(KeyError())):
        obh.open_tab(attempt).pay().come_back()
    obh.inject("lost_answer", on="refund")
    confirm(staff, ask_refund(staff, attempt, "50000"))
    assert "Settle that first" in told(press(staff, attempt, "deliver"))
    assert "completed 1" not in heard()


def test_a_second_tabs_refund_that_was_not_sent_is_not_called_a_success(obh, staff):
    obh.use_bank("mellat")
    paid = obh.pay(start())
    cup, saucer = ask_refund(staff, paid, "10000"), ask_refund(staff, paid, "10000")
    said = [told(confirm(staff, page, note="Returned")) for page in (cup, saucer)]
    assert ([each.startswith("success") for each in said], obh.kept()) == ([True, False], 40_000)


def test_changing_the_amount_keeps_the_note(staff, paid):
    amount_page = submit(staff, ask_refund(staff, paid, "10000"), edit="", note="A broken cup")
    assert "A broken cup</textarea>" in submit(staff, amount_page, amount="20000").text


def test_a_bank_that_only_reverses_says_so_before_anything_is_confirmed(obh, staff, clock):
    obh.use_bank("saman")
    attempt = obh.pay(start())
    assert "Saman can only reverse a whole payment" in (page := ask_refund(staff, attempt, "10000").text)
    assert 'name="confirm"' not in page
    assert 'name="confirm"' in ask_refund(staff, attempt, "50000").text
    clock.advance(hours=1)
    assert buttons(staff, attempt) == ["refund"]
    assert "within 45 minutes" in page_of(staff, attempt).text


def test_a_refund_that_the_gateway_refuses_is_an_error_and_stays_before_staff(obh, staff, paid):
    obh.inject("revoked_key", on="refund")
    message = told(confirm(staff, ask_refund(staff, paid, "10000")))
    assert (message.startswith("error"), "mark_refunded" in message) == (True, False)
    assert list(advice(staff, paid)) == ["A refund failed"]
