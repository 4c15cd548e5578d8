"""What `health()` reports."""

import json

import pytest

from obh_django import services
from obh_django.models import BankSession
from obh_django.signals import payment_completed
from obh_django.testing.tabs import browse
from tests.helpers import (
    attempts,
    free_port,
    fresh,
    paid_tabs,
    prepare,
    raising,
    receiving,
    retry_pending_command,
    run_worker,
    start,
)

pytestmark = pytest.mark.usefixtures("obh", "clock")


def test_work_that_keeps_failing_stays_in_the_backlog_and_becomes_a_problem(obh, clock):
    start()
    obh.inject("unknown_status", times=None)
    run_worker(clock, 5)
    assert (services.health().backlog, services.health().ok) == (1, True)
    run_worker(clock, 2)
    health = services.health()
    assert (health.backlog, round(health.oldest_age / 60), health.ok) == (1, 6, False)


def test_monitoring_sees_the_last_passs_refusal(obh, clock):
    assert not services.health().ok
    services.retry_pending()
    assert (services.health().ok, services.health().problems) == (True, ())
    prepare()
    clock.advance(minutes=1)
    obh.inject("revoked_key")
    services.retry_pending()
    obh.calls.clear()
    assert "OBH_SERVICE_KEY" in json.loads(retry_pending_command("--dry-run", "--json")[1])["refused"]
    health = services.health()
    assert (health.ok, health.backlog, obh.calls) == (False, 1, [])
    run_worker(clock, 1)
    assert services.health().ok
    clock.advance(minutes=6)
    assert "last five minutes" in services.health().problems[0]


def lose(obh, clock, order, cause):
    tab = obh.open_tab(start(order))
    if cause == "denied":
        return browse(*vars(obh.banks["mellat"].forge(tab.token)).values())
    tab.pay()
    if cause == "too_late":
        clock.advance(minutes=21)
        return tab.come_back()
    return browse("GET", tab.way_back.url)


@pytest.mark.parametrize(
    ("cause", "remedy"),
    [("unreadable", "redirect"), ("denied", "credentials"), ("too_late", "the worker runs")],
)
def test_three_lost_sales_are_a_warning_until_the_next_payment(obh, clock, cause, remedy):
    obh.use_bank("mellat")
    for order in range(3):
        assert services.health().warnings == ()
        lose(obh, clock, order, cause)
    services.retry_pending()
    health = services.health()
    assert (health.ok, [remedy in each and "Mellat" in each for each in health.warnings]) == (True, [True])
    assert [each.loss for each in BankSession.current()] == [cause] * 3
    assert (obh.pay(start("paid")).provider, services.health().warnings) == ("mellat", ())


def test_second_and_late_payments_and_one_that_is_paid_after_all_are_no_lost_sales(obh):
    obh.use_bank("mellat")
    attempt = start()
    first, second = obh.open_tab(attempt).pay(), obh.open_tab(attempt).pay()
    browse("GET", first.way_back.url)
    first.come_back(), browse("GET", second.way_back.url), second.come_back()
    late = obh.open_tab(closed := start("late"))
    services.close_attempt(closed)
    late.pay().come_back()
    assert {each.loss for each in BankSession.current()} == {""}


@pytest.mark.slow
def test_ten_unpaid_orders_are_a_warning_for_a_day(obh, clock):
    obh.use_bank("mellat")
    for order in range(10):
        assert services.health().warnings == ()
        obh.fail(start(order))
    assert "10 unpaid orders" in services.health().warnings[0]
    clock.advance(days=1)
    assert services.health().warnings == ()


def test_a_heartbeat_from_the_future_is_a_problem(clock):
    services.retry_pending()
    clock.advance(hours=-1)
    assert ["clock" in problem for problem in services.health().problems] == [True]


@pytest.mark.parametrize("cause", ["unreadable", "denied"])
def test_a_lost_sale_stays_one_when_its_callback_comes_again_too_late(obh, settings, cause):
    obh.use_bank("sepehr")
    tab = obh.open_tab(attempt := start()).pay()
    if cause == "unreadable":
        browse("GET", tab.way_back.url)
    else:
        settings.OBH_SEPEHR_TERMINAL_ID = "12345678"
        tab.come_back()
    services.close_attempt(attempt)
    tab.come_back()
    assert list(BankSession.current().values_list("state", "loss")) == [("untaken", cause)]


def sessions():
    return list(BankSession.current().values_list("state", "loss"))


@pytest.mark.parametrize("fault", ["terminal", "unreachable"])
def test_a_verify_that_was_only_ever_refused_ends_as_a_lost_sale(obh, clock, settings, fault):
    obh.use_bank("saman")
    tab = obh.open_tab(attempt := start()).pay()
    name, wrong = {
        "terminal": ("OBH_SAMAN_TERMINAL_ID", "1234"),
        "unreachable": ("OBH_SAMAN_URL", f"http://127.0.0.1:{free_port()}"),
    }[fault]
    right = getattr(settings, name)
    setattr(settings, name, wrong)
    tab.come_back()
    run_worker(clock, 35, step=5)
    setattr(settings, name, right)
    run_worker(clock, 120, step=20)
    assert obh.kept() == 0
    assert (fresh(attempt).status, sessions()) == ("failed", [("untaken", "too_late")])


@pytest.mark.parametrize("finder", ["the customer", "the worker"])
@pytest.mark.parametrize("bank", ["zarinpal", "irankish", "pasargad"])
def test_money_that_went_back_while_the_shop_was_down_is_a_lost_sale(obh, clock, bank, finder):
    obh.use_bank(bank)
    tab = obh.open_tab(start()).pay()
    clock.advance(minutes=26)
    if finder == "the worker":
        services.retry_pending()
    else:
        tab.come_back()
    assert [loss for _state, loss in sessions()] == ["too_late"]


def test_a_customer_who_gave_up_at_a_bank_that_can_be_asked_is_no_lost_sale(obh, clock):
    obh.use_bank("zarinpal")
    obh.open_tab(start()).cancel()
    run_worker(clock, 1)
    assert sessions() == [("unpaid", "")]


def test_a_failing_signal_is_excused_only_while_it_waits_for_a_whole_refund(obh, clock):
    obh.use_bank("mellat")
    [tab] = paid_tabs(obh, "1")
    with receiving(payment_completed, raising(KeyError())):
        tab.come_back()
        run_worker(clock, 6, step=3)
        assert not services.health().ok
        obh.drop_answer(2)
        services.refund_payment(attempts().get(), amount=10_000)
        assert not services.health().ok
        services.refund_payment(attempts().get())
        assert services.health().problems == ()
