"""Trouble at one provider holds up no other provider, and no page that does not need it."""

from unittest import mock

import pytest
from django.core.cache import cache
from django.db import connections, transaction
from django.test.utils import CaptureQueriesContext

from obh_django import services
from obh_django.exceptions import (
    OutcomeUnknown,
    ServiceRefused,
)
from obh_django.providers import Busy, NoAnswer, Unclear
from obh_django.providers.registry import BANKS
from obh_django.testing import Response
from tests.helpers import (
    PAYMENTS_DB,
    calls_of,
    commits,
    fresh,
    meanwhile,
    paid_tabs,
    prepare,
    run_worker,
    start,
    visit,
)
from tests.orders.models import User

pytestmark = pytest.mark.usefixtures("obh", "clock")


def called(obh):
    return [(call.provider, call.kind) for call in obh.calls]


def states():
    return {(each.account, each.code): each.state for each in services.health().providers}


def kinds(obh, provider="mellat"):
    return [call.kind for call in obh.calls if call.provider == provider]


@pytest.mark.slow
def test_unclear_verifies_and_failing_refunds_are_no_trouble(obh):
    obh.use_bank("mellat")
    paid, tabs = obh.pay(start("paid")), paid_tabs(obh, "a", "b", "c")
    obh.inject("unknown_status", times=None, on="verify")
    obh.inject("lost_answer", times=None, on="refund")
    for tab in tabs:
        tab.come_back()
        services.refund_payment(paid, amount=1000)
    assert (kinds(obh).count("refund"), set(states().values())) == (3, {"up"})


@pytest.mark.slow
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


def test_pages_beyond_the_limit_get_the_next_bank_and_their_callbacks_are_stored(obh, settings, clock):
    obh.use_bank("mellat", "sadad")
    settings.OBH_MAX_WAITING, (tab,), seen = 1, paid_tabs(obh, "paid"), {}

    def crowd():
        tab.come_back()
        seen.update(next_bank=start("any").provider, waiting=visit(prepare("named", gateway="mellat")))

    obh.calls.clear()
    with meanwhile(BANKS["mellat"], "open", crowd):
        start("first")
    assert (seen["next_bank"], seen["waiting"].status_code) == ("sadad", 200)
    assert (kinds(obh), set(states().values())) == (["open"], {"up"})
    clock.advance(seconds=16)
    assert (services.retry_pending().completed, obh.kept("paid")) == (1, 50_000)


def test_a_refunds_retry_after_does_not_stop_checkouts(obh):
    obh.use_bank("zibal")
    paid = obh.pay(start("paid"))
    obh.inject("rate_limited", on="refund")
    services.refund_payment(paid, amount=1000)
    assert start("next").status == "pending"


def test_a_long_pause_of_the_only_bank_is_a_problem(obh, clock):
    obh.use_bank("zarinpal")
    maintenance = Response(503, b"<html>Maintenance</html>", {"Retry-After": "3600"})
    with mock.patch.object(obh.banks["zarinpal"], "route", return_value=maintenance):
        visit(prepare())
    clock.advance(minutes=10)
    with pytest.raises(OutcomeUnknown, match="pause"):
        start("next")
    assert (obh.calls, set(states().values())) == ([], {"paused"})
    assert "asked for a pause" in " ".join(services.health().problems)


def test_listing_gateways_with_a_wrong_password_makes_one_call_a_minute(obh, clock, settings):
    obh.use_bank("mellat", "snapppay")
    settings.OBH_SNAPPPAY_PASSWORD = "wrong"
    for basket in range(10):
        services.list_gateways(amount=5_000_000 + 1000 * basket)
    assert len([call for call in obh.calls if call.provider == "snapppay"]) == 1


@pytest.mark.slow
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
    # The pay page and the first return have three tries each. A page that only waits has one.
    assert sorted(kind for _provider, kind in called(obh)) == ["create"] * 6 + ["read"] * 4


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
        assert (services.retry_pending().backlog, fresh(attempt).status) == (0, "pending")


def test_refusals_that_a_visitor_can_provoke_are_no_outage(obh):
    for order in range(3):
        visit(prepare(order, amount=9_999, gateway="zarinpal"))
    assert visit(prepare("sound")).status_code == 302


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


def test_paid_money_is_verified_although_opening_is_down(obh):
    obh.use_bank("sadad")
    tab = obh.open_tab(attempt := start()).pay()
    obh.inject("outage", times=None, on="open")
    for order in "abc":
        visit(prepare(order))
    tab.come_back()
    assert (fresh(attempt).outcome, [each.state for each in services.health().providers]) == (
        "paid",
        ["down"],
    )


# Verifies.


def fail_to_verify(obh, *orders, fault="lost_request"):
    tabs = paid_tabs(obh, *orders)
    obh.inject(fault, times=None, on="verify", provider="mellat")
    for tab in tabs:
        tab.come_back()


def test_no_customer_is_sent_to_a_bank_that_failed_to_verify_three_claims(obh, clock):
    obh.use_bank("mellat", "sadad")
    tabs = paid_tabs(obh, "a", "b", "c")
    obh.inject("lost_request", times=None, on="verify", provider="mellat")
    for tab in (tabs[0], tabs[0], tabs[1], tabs[0], tabs[1]):
        clock.advance(seconds=3)
        tab.come_back()
    assert start("two-claims").provider == "mellat"

    tabs[2].come_back()
    assert start("three-claims").provider == "sadad"
    with pytest.raises(OutcomeUnknown, match="cannot verify"):
        start("named", gateway="mellat")
    assert states()["default", "mellat"] == "cannot_verify"

    obh.banks["mellat"].faults.clear()
    clock.advance(seconds=16)
    assert services.retry_pending().completed == 3
    assert (start("after").provider, services.health().ok) == ("mellat", True)


@pytest.mark.slow
def test_a_session_that_was_opened_before_the_verifies_failed_is_not_shown(obh):
    obh.use_bank("mellat", "sadad")
    opened_before = start("opened")
    fail_to_verify(obh, "a", "b", "c")
    assert obh.open_tab(opened_before).books.code == "sadad"


def test_a_refusal_of_the_shop_at_verify_stops_openings_at_once(obh):
    obh.use_bank("mellat", "sadad")
    fail_to_verify(obh, "a", fault="revoked_key")
    assert (start("next").provider, states()["default", "mellat"]) == ("sadad", "cannot_verify")


@pytest.mark.slow
def test_a_bank_that_cannot_verify_gets_one_customer_in_five_minutes_and_stays_marked(obh, clock):
    obh.use_bank("mellat", "sadad")
    fail_to_verify(obh, "a", "b", "c")
    for round_ in range(2):
        run_worker(clock, 4, step=2)
        assert start(f"early-{round_}").provider == "sadad"
        run_worker(clock, 1)
        assert [start(f"later-{round_}-{each}").provider for each in range(3)] == ["mellat", "sadad", "sadad"]
        assert states()["default", "mellat"] == "cannot_verify"
        assert "Mellat cannot verify" in " ".join(services.health().problems)


@pytest.mark.slow
def test_three_stuck_receipts_close_a_bank_only_once(obh, clock):
    obh.use_bank("saman")
    stuck, verify = paid_tabs(obh, "a", "b", "c"), BANKS["saman"].verify

    def all_but_the_stuck(self, purchase):
        if purchase.token in [tab.token for tab in stuck]:
            raise NoAnswer
        return verify(self, purchase)

    with mock.patch.object(BANKS["saman"], "verify", all_but_the_stuck):
        for tab in stuck:
            tab.come_back()
        assert states()["default", "saman"] == "cannot_verify"
        run_worker(clock, 5, step=5)
        for order in range(4):
            assert "saman" in visit(attempt := prepare(order)).content.decode()
            assert obh.pay(attempt).outcome == "paid"
            run_worker(clock, 1)
            assert states()["default", "saman"] == "up"


@pytest.mark.slow
def test_claims_with_a_wrong_password_are_tried_at_growing_gaps(obh, clock, settings):
    obh.use_bank("mellat")
    tabs = paid_tabs(obh, "a", "b")
    settings.OBH_MELLAT_PASSWORD = "wrong"
    for tab in tabs:
        tab.come_back()
    clock.advance(minutes=10)
    obh.calls.clear()
    for _ in range(20):
        services.retry_pending()
        clock.advance(seconds=5)
    assert kinds(obh) == ["verify"] * 4


# Openings and inquiries.


@pytest.mark.parametrize("banks", [[], ["zarinpal"]], ids=str)
@pytest.mark.slow
def test_after_three_silent_rounds_one_call_in_thirty_seconds_is_made_until_an_answer(
    obh, clock, settings, banks
):
    obh.use_bank(*banks)
    obh.inject("lost_request", times=None)
    waiting = [prepare(order) for order in "abcdef"]
    for attempt in waiting[:3]:
        assert set(states().values()) == {"up"}
        visit(attempt)
    assert ({visit(each).status_code for each in waiting[3:]}, len(obh.calls)) == ({200}, 3 * 3)
    assert "is down" in " ".join(services.health().problems)

    settings.OBH_MAX_TRIES = 1
    for seconds, calls in [(25, 9), (6, 10), (25, 10)]:
        clock.advance(seconds=seconds)
        assert ({visit(each).status_code for each in waiting}, len(obh.calls)) == ({200}, calls)
    obh.server.faults.clear()
    clock.advance(seconds=6)
    assert ({visit(each).status_code for each in waiting}, set(states().values())) == ({302}, {"up"})


def test_an_answer_between_failures_starts_the_count_again(obh):
    obh.use_bank("mellat", "sadad")
    errors = [NoAnswer(), Busy("34"), Unclear("9999"), NoAnswer(), Busy("34")]
    with mock.patch.object(BANKS["mellat"], "open", side_effect=errors):
        assert {start(order).provider for order in range(5)} == {"sadad"}
    assert (states()["default", "mellat"], start("next").provider) == ("up", "mellat")


def test_a_checkout_gives_way_to_the_next_bank_and_later_ones_do_not_wait(obh, clock):
    obh.use_bank("zarinpal", "sadad")
    obh.go_down("zarinpal")
    assert {start(order).provider for order in range(5)} == {"sadad"}
    assert calls_of(obh, "open", "zarinpal") == 3

    obh.banks["zarinpal"].faults.clear()
    clock.advance(seconds=31)
    assert start("back").provider == "zarinpal"


@pytest.mark.slow
def test_a_bank_that_refuses_the_shop_gets_one_call_a_minute_and_is_a_problem(obh, settings, clock):
    obh.use_bank("mellat", "sadad")
    settings.OBH_MELLAT_PASSWORD = "wrong"
    for order in range(10):
        assert start(order).provider == "sadad"
        clock.advance(seconds=16)
    assert (kinds(obh), states()["default", "mellat"]) == (["open"] * 3, "refused")
    assert "OBH_MELLAT_" in " ".join(services.health().problems)

    obh.use_bank("mellat", "sadad")
    run_worker(clock, 1)
    assert (start("mended").provider, services.health().ok) == ("mellat", True)


def test_each_account_has_its_own_breaker(obh):
    obh.use_bank("mellat")
    obh.add_account("twin", "mellat")
    obh.inject("outage", times=9)
    for order in range(3):
        visit(prepare(order))
    assert start("theirs", account="twin").status == "pending"
    assert states() == {("default", "mellat"): "down", ("twin", "mellat"): "up"}


@pytest.mark.slow
def test_failing_inquiries_stop_no_sale_and_are_only_a_warning(obh, clock):
    obh.use_bank("zarinpal")
    for order in range(5):
        obh.open_tab(start(f"left-{order}"))
    obh.inject("outage", times=None, on="inquire")
    run_worker(clock, 2)
    health = services.health()
    assert (health.problems, ["Zarinpal" in each for each in health.warnings]) == ((), [True])
    for order in range(3):
        assert visit(attempt := prepare(order)).status_code == 302
        assert obh.pay(attempt).outcome == "paid"


def test_failing_hosted_reads_stop_no_opening_and_are_a_problem(obh, clock):
    for order in range(3):
        start(order)
    obh.inject("lost_request", times=None, on="read")
    run_worker(clock, 1)
    assert (visit(prepare("new")).status_code, services.health().ok) == (302, False)


@pytest.mark.slow
def test_an_outage_that_nothing_has_tested_for_an_hour_is_only_a_warning(obh, clock):
    obh.use_bank("mellat", "sadad")
    obh.inject("provider_error", times=None)
    for order in range(3):
        visit(prepare(order))
    obh.server.faults.clear()
    run_worker(clock, 1)
    assert start("after").provider == "mellat"
    obh.calls.clear()
    run_worker(clock, 58, step=58)
    assert ["Sadad" in each for each in services.health().problems] == [True]
    run_worker(clock, 2, step=2)
    health = services.health()
    assert (health.problems, ["Sadad" in each for each in health.warnings]) == ((), [True])
    assert kinds(obh, "sadad") == []


def test_a_call_that_staff_ask_for_goes_through(obh, clock):
    waiting = [start(order) for order in range(3)]
    obh.inject("lost_request", times=3, on="read")
    run_worker(clock, 1)
    assert set(states().values()) == {"down"}
    obh.server.ledger.finish(waiting[0].reference, paid=True, webhook=False)
    assert services.close_attempt(waiting[0], user=User(email="staff@shop.example")).outcome == "paid"
    assert set(states().values()) == {"up"}


@commits
def test_the_breaker_is_not_written_in_the_shops_transaction(obh, clock):
    attempt = start()
    obh.inject("revoked_key")
    with CaptureQueriesContext(connections[PAYMENTS_DB]) as queries, transaction.atomic(using=PAYMENTS_DB):
        with pytest.raises(ServiceRefused):
            services.sync_payment(attempt)
        assert {query["sql"].split()[0] for query in queries} <= {"BEGIN", "SELECT"}


def offered():
    cache.clear()
    return "snapppay" in [each.code for each in services.list_gateways(amount=5_000_000)]


@commits
def test_a_shop_with_atomic_requests_lists_a_gateway_again_after_its_outage(obh, clock):
    obh.use_bank("zarinpal", "snapppay")
    obh.inject("outage", times=3, on="eligible")
    assert [offered() for _ in range(4)] == [False] * 4
    health = services.health()
    assert "does not list it" in health.warnings[0]
    assert {each.state for each in health.providers} == {"up"}
    clock.advance(minutes=2)
    with transaction.atomic(using=PAYMENTS_DB):
        assert offered()
    assert services.health().warnings == ()


def test_failing_inquiries_do_not_take_a_gateway_off_the_list(obh, clock):
    obh.use_bank("zarinpal", "snapppay")
    for order in "123":
        obh.open_tab(start(order, gateway="snapppay", customer_mobile="09121234567", amount=5_000_000))
    obh.inject("outage", times=None, on="inquire", provider="snapppay")
    run_worker(clock, 2)
    assert "answers no inquiries" in services.health().warnings[0]
    assert offered()


def test_an_inquiry_that_crashes_is_a_problem(obh, clock):
    obh.use_bank("zarinpal")
    paid_tabs(obh, "1")
    with mock.patch.object(BANKS["zarinpal"], "inquire", side_effect=KeyError("status")):
        run_worker(clock, 10)
    assert services.health().problems == ("Some work has waited for more than five minutes.",)
    run_worker(clock, 1)
    assert (services.health().ok, obh.kept()) == (True, 50_000)
