"""Trouble at one provider holds up no other provider, and no page that does not need it."""

from unittest import mock

import pytest

from obh_django import services
from obh_django.exceptions import (
    OutcomeUnknown,
)
from obh_django.models import BankSession
from obh_django.providers import http
from obh_django.providers.registry import BANKS
from obh_django.services.calling import budgets
from obh_django.testing.banks import base
from obh_django.testing.web import Response
from tests.helpers import (
    fresh,
    meanwhile,
    prepare,
    run_worker,
    start,
    visit,
)

pytestmark = pytest.mark.usefixtures("obh", "clock")


def called(obh):
    return [(call.provider, call.kind) for call in obh.calls]


def states():
    return {(each.account, each.code): each.state for each in services.health().providers}


def kinds(obh, provider="mellat"):
    return [call.kind for call in obh.calls if call.provider == provider]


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


def test_many_loads_of_a_waiting_page_start_one_round_in_two_seconds(obh, client, clock):
    unsent, sent = prepare("unsent"), start("sent")
    obh.go_down()
    obh.calls.clear()
    for seconds in (0, 2):
        clock.advance(seconds=seconds)
        for _ in range(10):
            visit(unsent)
            client.get(f"/obh/return/?obh_reference={sent.reference}&status=completed")
            client.get(f"/obh/status/{sent.public_id}/")
            prepare("sent")
    # The first send and the first return have three tries each. A page that only waits has one.
    assert sorted(kind for _provider, kind in called(obh)) == ["create"] * 4 + ["read"] * 4


def test_a_page_that_only_waits_allows_its_call_three_seconds(obh, clock, monkeypatch):
    attempt, allowed = prepare(), []
    obh.go_down()
    visit(attempt)
    clock.advance(seconds=5)
    exchange = http.exchange
    monkeypatch.setattr(
        http, "exchange", lambda request, **how: allowed.append(how["seconds"]) or exchange(request, **how)
    )
    visit(attempt)
    assert [seconds <= 3 for seconds in allowed] == [True]


@pytest.mark.parametrize("banks", [[], ["zarinpal"]], ids=str)
def test_after_three_silences_pages_answer_from_the_database_until_a_probe_succeeds(obh, clock, banks):
    obh.use_bank(*banks)
    obh.inject("lost_request", times=None)
    visit(prepare("first"))
    later = [prepare(order) for order in "abc"]
    assert ({visit(each).context["situation"] for each in later}, len(obh.calls)) == ({"unavailable"}, 3)
    assert "is down" in " ".join(services.health().problems)

    clock.advance(seconds=31)
    assert ([visit(each).status_code for each in later], len(obh.calls)) == ([200] * 3, 4)
    obh.server.faults.clear()
    clock.advance(seconds=31)
    assert [visit(each).status_code for each in later] == [302] * 3


def test_waiting_pages_that_give_up_on_a_slow_provider_do_not_make_it_an_outage(
    obh, client, clock, monkeypatch
):
    waiting = start("waiting")
    monkeypatch.setattr(budgets, "PAGE_SECONDS", 0.02)
    obh.server.latency = 0.1
    for _ in range(4):
        clock.advance(seconds=2)
        client.get(f"/obh/status/{waiting.public_id}/")
    assert [each.state for each in services.health().providers] == ["up"]
    assert visit(prepare("new")).status_code == 302


def test_a_status_poll_does_not_keep_the_pay_page_from_the_bank(obh, client, clock):
    obh.use_bank("zarinpal")
    attempt = prepare()
    visit(attempt)
    clock.advance(seconds=5)
    client.get(f"/obh/status/{attempt.public_id}/")
    assert [visit(attempt).status_code for _ in range(2)] == [302, 200]


def test_an_outage_at_the_bank_that_an_attempt_has_left_holds_up_nothing(obh, clock):
    obh.use_bank("zarinpal", "mellat")
    attempt = start()
    obh.open_tab(attempt)
    obh.go_down("zarinpal")
    obh.open_tab(attempt)
    for _ in range(3):
        clock.advance(minutes=1)
        assert services.retry_pending().exit_status == 0


def test_refusals_that_a_visitor_can_provoke_are_no_outage(obh):
    for order in range(3):
        visit(prepare(order, amount=9_999, gateway="zarinpal"))
    assert visit(prepare("sound")).status_code == 302


def test_a_checkout_gives_way_to_the_next_bank_and_later_ones_do_not_wait(obh, clock):
    obh.use_bank("zarinpal", "sadad")
    obh.go_down("zarinpal")
    for order in range(5):
        assert obh.pay(prepare(order)).gateway == "sadad"
    assert called(obh).count(("zarinpal", "open")) == 3
    assert start("again") == start("again")

    obh.banks["zarinpal"].faults.clear()
    services.retry_pending()
    assert start("back").provider == "zarinpal"


@pytest.mark.parametrize(
    ("setting", "tried"), [("", ["zarinpal", "sadad", "mellat"]), ("mellat, sadad", ["mellat", "sadad"])]
)
def test_card_banks_are_tried_in_the_order_of_the_setting_or_the_default(obh, settings, setting, tried):
    obh.use_bank("digipay", "mellat", "sadad", "zarinpal")
    settings.OBH_GATEWAYS, settings.OBH_MAX_TRIES = setting, 1
    obh.inject("provider_error", times=None)
    with pytest.raises(OutcomeUnknown):
        start(customer_mobile="09123456789")
    assert [provider for provider, _kind in called(obh)] == tried


def test_the_last_bank_gets_every_try_and_a_named_one_never_gives_way(obh):
    obh.use_bank("zarinpal", "sadad")
    obh.inject("provider_error", times=None)
    for order, gateway in (("any", None), ("named", "zarinpal")):
        with pytest.raises(OutcomeUnknown):
            start(order, gateway=gateway)
    assert [provider for provider, _kind in called(obh)] == ["zarinpal", *["sadad"] * 3, *["zarinpal"] * 3]


def test_a_bank_that_refuses_the_shop_gives_way_and_is_reported(obh, settings, clock):
    obh.use_bank("mellat", "sadad")
    settings.OBH_MELLAT_PASSWORD = "wrong"
    assert start().provider == "sadad"
    assert "OBH_MELLAT_" in " ".join(services.health().problems)
    obh.use_bank("mellat", "sadad")
    clock.advance(minutes=16)
    services.retry_pending()
    assert services.health().ok


def test_paid_money_is_verified_although_opening_is_down(obh):
    obh.use_bank("sadad")
    tab = obh.open_tab(attempt := start()).pay()
    obh.inject("outage", times=None, on="open")
    visit(prepare("other"))
    tab.come_back()
    assert (fresh(attempt).outcome, [each.state for each in services.health().providers]) == (
        "paid",
        ["down"],
    )
