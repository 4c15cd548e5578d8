"""Promises 8 and 9: opening and verifying are judged apart, and no sale is lost in silence."""

import threading
from unittest import mock

import pytest
from django.test import Client

from obh_django import services, signals
from obh_django.exceptions import OrderAlreadyPaid, OutcomeUnknown, ServiceRefused
from obh_django.models import BankSession
from obh_django.providers.registry import BANKS
from obh_django.services.calling import budgets
from obh_django.services.worker import backlog
from obh_django.testing.banks import base
from obh_django.testing.tabs import browse
from obh_django.testing.web import Response
from tests.helpers import attempts, fresh, heard, meanwhile, prepare, raising, receiving, run_worker, start

pytestmark = pytest.mark.usefixtures("obh", "clock")


def states():
    return {(each.account, each.code): each.state for each in services.health().providers}


def kinds(obh, provider="mellat"):
    return [call.kind for call in obh.calls if call.provider == provider]


def visit(attempt):
    return Client().get(attempt.get_absolute_url())


def paid_tabs(obh, *orders, **details):
    return [obh.open_tab(start(order, **details)).pay() for order in orders]


@pytest.mark.parametrize("fault", ["lost_request", "revoked_key"])
def test_no_customer_is_sent_to_a_bank_that_failed_to_verify_three_orders(obh, clock, fault):
    obh.use_bank("mellat", "sadad")
    tabs, opened_before = paid_tabs(obh, "a", "b", "c"), start("opened")
    obh.inject(fault, times=None, on="verify", provider="mellat")
    for tab in (tabs[0], tabs[0], tabs[1]):
        clock.advance(seconds=3)
        tab.come_back()
    assert start("two-orders").provider == "mellat"

    tabs[2].come_back()
    assert (start("three-orders").provider, obh.open_tab(opened_before).books.code) == ("sadad", "sadad")
    with pytest.raises(OutcomeUnknown, match="cannot verify"):
        start("named", gateway="mellat")
    assert states()["default", "mellat"] == "cannot_verify"
    assert "Mellat cannot verify" in " ".join(services.health().problems)

    obh.banks["mellat"].faults.clear()
    clock.advance(seconds=5)
    assert services.retry_pending().completed == 3
    assert (start("after").provider, services.health().ok) == ("mellat", True)


def test_customers_return_five_minutes_after_the_last_order_that_failed_to_verify(obh, clock):
    obh.use_bank("mellat", "sadad")
    tabs = paid_tabs(obh, "a", "b", "c")
    obh.inject("lost_request", times=None, on="verify")
    for tab in tabs:
        tab.come_back()
    clock.advance(minutes=4)
    assert (services.retry_pending().unanswered, start("early").provider) == (3, "sadad")
    clock.advance(minutes=1)
    assert start("later").provider == "mellat"


def test_unclear_verifies_and_failing_refunds_are_no_trouble(obh):
    obh.use_bank("mellat")
    paid, tabs = obh.pay(start("paid")), paid_tabs(obh, "a", "b", "c")
    obh.inject("unknown_status", times=None, on="verify")
    obh.inject("lost_answer", times=None, on="refund")
    for tab in tabs:
        tab.come_back()
        services.refund_payment(paid, amount=1000)
    assert (kinds(obh).count("refund"), set(states().values())) == (3, {"up"})


def test_a_bank_that_answers_three_orders_with_its_own_error_is_down_until_it_opens_one(obh, clock):
    obh.use_bank("zarinpal", "sadad")
    asked_about = start("asked-about")
    obh.open_tab(asked_about)
    obh.inject("provider_error", times=None, provider="zarinpal")
    assert {start(order).provider for order in range(6)} == {"sadad"}
    assert kinds(obh, "zarinpal").count("open") == 1 + 3
    services.sync_payment(asked_about)
    assert states()["default", "zarinpal"] == "down"

    obh.banks["zarinpal"].faults.clear()
    clock.advance(seconds=31)
    assert (start("probe").provider, states()["default", "zarinpal"]) == ("zarinpal", "up")


def test_accounts_share_a_banks_silence_and_not_its_refusals(obh, settings):
    obh.use_bank("mellat")
    for name in ("twin", "patient"):
        obh.add_account(name, "mellat")
    settings.OBH_ACCOUNTS["patient"]["TIMEOUT"] = 20
    obh.inject("revoked_key")
    with pytest.raises(ServiceRefused):
        start("refused", account="patient")
    obh.go_down()
    visit(prepare("silent"))
    obh.calls.clear()
    visit(prepare("spared", account="twin"))
    assert (obh.calls, list(states().values())) == ([], ["down", "down", "refused"])


def test_a_bank_that_refuses_an_account_gets_one_call_a_minute(obh, settings, clock):
    obh.use_bank("mellat")
    settings.OBH_MELLAT_PASSWORD = "wrong"
    attempt = prepare()
    for _ in range(30):
        visit(attempt)
        assert services.retry_pending().exit_status in (0, 2)
        clock.advance(seconds=5)
    assert (kinds(obh), BankSession.current().count()) == (["open"] * 3, 3)


def test_pages_beyond_the_limit_get_the_next_bank_and_their_callbacks_are_stored(obh, settings, clock):
    obh.use_bank("mellat", "sadad")
    settings.OBH_MAX_WAITING, (tab,), seen = 1, paid_tabs(obh, "paid"), {}

    def crowd():
        tab.come_back()
        seen.update(next_bank=start("any").provider, waiting=visit(prepare("named", gateway="mellat")))

    obh.calls.clear()
    with meanwhile(BANKS["mellat"], "open", crowd):
        start("first")
    assert (seen["next_bank"], seen["waiting"].context["situation"]) == ("sadad", "connecting")
    assert (kinds(obh), set(states().values())) == (["open"], {"up"})
    clock.advance(seconds=4)
    assert (services.retry_pending().completed, obh.kept("paid")) == (1, 50_000)


def test_one_waiting_page_at_a_time_can_wait_for_a_slow_bank(obh, clock, monkeypatch):
    obh.use_bank("mellat")
    first, second, pages = prepare("first"), prepare("second"), []
    obh.inject("provider_error", times=6)
    visit(first), visit(second)
    monkeypatch.setattr(budgets, "PAGE_SECONDS", 0.02)
    obh.server.latency = 0.1
    clock.advance(seconds=5)
    with meanwhile(BANKS["mellat"], "open", lambda: pages.append(visit(second))):
        visit(first)
    assert [fresh(each).status for each in (first, second)] == ["pending", "started"]
    clock.advance(seconds=5)
    visit(second)
    assert fresh(second).status == "pending"


def test_an_attempt_that_only_the_worker_could_send_gives_way_to_other_details(obh, clock):
    obh.use_bank("mellat", "sadad")
    obh.go_down()
    visit(prepare(gateway="mellat"))
    obh.come_up()
    assert obh.retry_pending().resent == 1
    assert start(gateway="sadad").number == 2


def test_a_bank_that_can_be_asked_is_asked_before_the_customer_pays_at_another(obh):
    obh.use_bank("zarinpal", "mellat")
    first = obh.pay(start(gateway="zarinpal"), come_back=False)
    with pytest.raises(OrderAlreadyPaid):
        start(gateway="mellat", replace=True)
    assert (fresh(first).outcome, attempts().count()) == ("paid", 1)


def test_every_due_claim_gets_a_try_before_any_signal_and_a_failed_one_holds_nothing_back(obh, clock):
    obh.use_bank("sadad")
    tabs, verified = paid_tabs(obh, *range(5)), []
    obh.go_down()
    for tab in tabs:
        tab.come_back()
    obh.come_up()
    obh.calls.clear()
    obh.inject("lost_request")
    clock.advance(seconds=5)
    with receiving(signals.payment_completed, lambda **kwargs: verified.append(len(obh.calls))):
        services.retry_pending(workers=1)
    assert verified == [5] * 4


def test_accounts_take_turns_at_a_bank(obh, clock):
    obh.use_bank("zarinpal")
    obh.add_account("small", "zarinpal")
    for order in range(6):
        obh.open_tab(start(order))
    only = obh.open_tab(start("only", account="small"))
    clock.advance(minutes=1)
    obh.calls.clear()
    services.retry_pending(workers=1)
    assert [call.target for call in obh.calls].index(only.token) == 1


def test_a_backlog_of_several_pages_is_read_once_each_without_a_cursor(obh, clock, monkeypatch):
    references = {start(order).reference for order in range(5)}
    attempts().update(check_at=clock())
    monkeypatch.setattr(backlog, "PAGE_SIZE", 2)
    obh.calls.clear()
    with mock.patch("django.db.models.QuerySet.iterator", side_effect=AssertionError):
        services.retry_pending()
    assert sorted(call.target for call in obh.calls) == sorted(references)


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
    [("unreadable", "redirect"), ("denied", "credentials"), ("too_late", "retry-pending")],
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


def test_each_try_is_signalled_for_metrics_whatever_its_receivers_do(obh):
    obh.use_bank("sadad")
    tries = []

    def note(account, provider, call, seconds, outcome, **kwargs):
        tries.append((account, provider, call, outcome, seconds > 0, threading.current_thread().name))

    obh.inject("provider_error")
    obh.inject("lost_answer", on="verify")
    with receiving(signals.provider_called, raising(KeyError())), receiving(signals.provider_called, note):
        obh.pay(start())
    outcomes = [("open", "busy"), ("open", "ok"), ("verify", "no_answer"), ("verify", "ok")]
    assert tries == [("default", "sadad", *each, True, "MainThread") for each in outcomes]
    assert heard() == ["completed 1"]


def test_a_spare_bank_that_was_busy_does_not_keep_health_bad_for_ever(obh, clock):
    obh.use_bank("mellat", "sadad")
    obh.inject("provider_error", times=None)
    for order in range(3):
        with pytest.raises(OutcomeUnknown):
            start(order)
    obh.server.faults.clear()
    clock.advance(minutes=1)
    assert obh.pay(start("after")).provider == "mellat"
    assert states()["default", "sadad"] == "down"
    run_worker(clock, 60, step=30)
    assert services.health().problems == ()


def test_watching_a_session_at_a_bank_that_is_down_holds_up_no_other_banks_inquiries(obh, clock, settings):
    obh.use_bank("zibal", "pasargad")
    settings.OBH_ZIBAL_LAZY = False
    obh.open_tab(moved := start("moved"))
    obh.go_down("zibal")
    clock.advance(seconds=30)
    obh.open_tab(moved).pay().come_back()
    assert (fresh(moved).provider, fresh(moved).outcome) == ("pasargad", "paid")
    for order in range(3):
        obh.pay(start(order))

    clock.advance(seconds=30)
    obh.open_tab(victim := start("victim", gateway="pasargad")).pay()  # The customer closes the tab.
    run_worker(clock, 2)
    assert (fresh(victim).outcome, obh.kept("victim")) == ("paid", 50_000)


def test_silence_at_the_newer_bank_does_not_cost_the_payment_at_the_older(obh, clock):
    obh.use_bank("zarinpal", "irankish")
    first = obh.open_tab(attempt := start())
    obh.inject("provider_error", provider="zarinpal")
    clock.advance(seconds=30)
    assert obh.open_tab(attempt).books.code == "irankish"
    obh.go_down("irankish")
    first.pay()
    run_worker(clock, 2)
    assert (fresh(attempt).outcome, obh.kept()) == ("paid", 50_000)


def test_a_refunds_retry_after_does_not_stop_checkouts(obh):
    obh.use_bank("zibal")
    paid = obh.pay(start("paid"))
    obh.inject("rate_limited", on="refund")
    services.refund_payment(paid, amount=1000)
    assert start("next").status == "pending"


def test_a_long_pause_of_the_only_bank_is_a_problem(obh, clock):
    obh.use_bank("zarinpal")
    obh.open_tab(start()).pay()
    page = Response(503, b"<html>Maintenance</html>", {"Retry-After": "3600"})
    obh.inject("rate_limited")
    with mock.patch.dict(base._ERROR_PAGES, rate_limited=page):
        run_worker(clock, 1)
    with pytest.raises(OutcomeUnknown, match="pause"):
        start("next")
    assert "long pause" in " ".join(services.health().problems)


def test_listing_gateways_with_a_wrong_password_makes_one_call_a_minute(obh, clock, settings):
    obh.use_bank("mellat", "snapppay")
    settings.OBH_SNAPPPAY_PASSWORD = "wrong"
    for basket in range(10):
        services.list_gateways(amount=5_000_000 + 1000 * basket)
    assert len([call for call in obh.calls if call.provider == "snapppay"]) == 1
