"""Promise 8: a provider that is down, slow or refusing delays only its own payments."""

import json
import threading

import pytest
from django.test import Client

from obh_django import services
from obh_django.exceptions import CheckoutInProgress, OutcomeUnknown, PaymentRejected
from obh_django.providers import http
from obh_django.providers.obh import Finance
from obh_django.providers.registry import BANKS
from obh_django.services.calling import budgets
from obh_django.services.worker import passes
from obh_django.signals import payment_completed
from tests.helpers import attempts, fresh, heard, prepare, raising, receiving, start
from tests.test_recovery import run

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("obh", "clock")]


def visit(attempt):
    return Client().get(attempt.get_absolute_url())


def called(obh):
    return [(call.provider, call.kind) for call in obh.calls]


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


def test_a_page_that_reloads_does_not_keep_its_attempt_from_the_worker(obh, clock):
    attempt = prepare()
    obh.go_down()
    for _ in range(10):
        visit(attempt)
        clock.advance(seconds=5)
    obh.come_up()
    assert services.retry_pending().resent == 1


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


def test_one_banks_hanging_claims_do_not_hold_back_anothers(obh, clock, monkeypatch):
    obh.use_bank("sadad", "zarinpal")
    tabs = [
        obh.open_tab(start(order, gateway=bank)).pay()
        for order, bank in enumerate(["sadad"] * 3 + ["zarinpal"])
    ]
    obh.inject("unknown_status", times=None)
    for tab in tabs:
        tab.come_back()
    obh.come_up()
    clock.advance(seconds=5)

    zarinpal_is_paid, verify = threading.Event(), BANKS["sadad"].verify
    monkeypatch.setattr(BANKS["sadad"], "verify", lambda *args: zarinpal_is_paid.wait(20) and verify(*args))
    tally = services.retry_pending(
        workers=1, progress=lambda tally: tally.completed and zarinpal_is_paid.set()
    )
    assert tally.completed == 4


def test_a_pass_works_in_the_order_of_what_a_delay_costs(obh, clock):
    obh.use_bank("mellat")
    obh.fail(start("reported"))
    claimed = obh.open_tab(start("claimed")).pay()
    obh.use_bank()
    old = start("old")
    clock.advance(minutes=16)
    with receiving(payment_completed, raising(KeyError())):
        services.sync_payment(obh.pay(start("signal"), come_back=False))
    young = start("young")
    obh.use_bank("mellat")
    obh.go_down()
    claimed.come_back()
    clock.advance(minutes=1)
    assert run("--dry-run")[1].splitlines() == [
        "order-claimed-attempt-1: take the money",
        f"{young}: read",
        "order-signal-attempt-1: deliver payment_completed",
        f"{old}: read",
        "order-reported-attempt-1: report to OBH",
    ]
    obh.come_up()
    assert services.retry_pending(limit=1).completed == 1


def test_money_that_is_paid_during_a_long_pass_does_not_wait_for_its_end(obh, clock, monkeypatch):
    for order in range(12):
        start(order)
    clock.advance(minutes=16)
    just_paid = obh.pay(start("just-paid"), come_back=False)
    obh.calls.clear()
    monkeypatch.setattr(passes, "TOP_UP_SECONDS", 0)
    services.retry_pending(workers=1, progress=lambda tally: tally.read == 1 and clock.advance(minutes=1))
    assert [call.target for call in obh.calls].index(just_paid.reference) < 6


def test_a_clock_that_steps_back_gives_each_row_one_turn(obh, clock):
    for order in range(60):
        start(order)
    clock.advance(minutes=10)
    tally = services.retry_pending(
        progress=lambda tally: tally.read == 1 and clock.advance(minutes=-5), limit=200
    )
    assert tally.read == 60


def test_retry_after_rewrites_no_other_row_and_hides_no_backlog(obh, clock):
    for order in range(5):
        start(order)
    clock.advance(hours=3)
    before = dict(attempts().values_list("pk", "check_at"))
    obh.inject("rate_limited")
    ages = [services.retry_pending(workers=1).oldest_age for _ in range(2)]
    assert len(set(attempts().values_list("pk", "check_at")) - set(before.items())) == 1
    assert min(ages) > 10_000


def test_a_backlogs_age_counts_from_when_the_trouble_began(obh, clock):
    start()
    clock.advance(hours=3)
    obh.go_down()
    assert services.retry_pending().oldest_age > 10_000


@pytest.mark.parametrize("fault", ["provider_error", "gateway_not_available", "live_not_available"])
def test_a_payment_that_obh_never_opens_is_rejected_after_a_few_rounds(obh, fault, caplog):
    obh.inject(fault, times=None)
    for error in (OutcomeUnknown, OutcomeUnknown, PaymentRejected):
        with pytest.raises(error):
            start()
    assert (attempts().get().status, heard(), caplog.records[-1].levelname) == (
        "rejected",
        ["failed 1"],
        "ERROR",
    )


def test_an_attempt_that_could_not_be_sent_gives_way_to_other_details(obh):
    first = prepare(amount=9_999, gateway="zarinpal")
    with pytest.raises(CheckoutInProgress):
        prepare(amount=9_999, gateway="mellat")
    visit(first)
    assert start(amount=9_999, gateway="mellat").number == 2


def test_a_slow_bank_behind_obh_uses_the_deadline_and_not_the_tries(obh, settings):
    settings.OBH_TIMEOUT = 0.2
    obh.inject("hang")
    obh.inject("null_url", times=4)
    assert (start().status, len(obh.calls)) == ("pending", 6)


def test_a_lost_race_at_obh_is_resent_before_staff_are_asked(obh):
    obh.inject("payment_conflict")
    assert start().status == "pending"
    obh.inject("payment_conflict", times=None)
    assert services.sync_payment(prepare("2")).status == "conflict"


@pytest.mark.parametrize("trouble", ["retired", "no key"])
@pytest.mark.parametrize("by", ["worker", "checkout"])
def test_a_hosted_attempt_that_can_no_longer_be_read_goes_to_staff_and_frees_its_order(
    obh, clock, settings, trouble, by
):
    hosted = start()
    obh.use_bank("zarinpal")
    assert prepare() == hosted
    obh.inject("retired", times=None)
    if trouble == "no key":
        settings.OBH_SERVICE_KEY = ""
    clock.advance(minutes=16)
    if by == "worker":
        assert services.retry_pending().abandoned == 1
    assert obh.pay(start()).outcome == "paid"
    assert (fresh(hosted).status, list(fresh(hosted).review_reasons)) == ("abandoned", ["unreadable"])
    for _ in range(2):
        clock.advance(hours=13)
        assert services.retry_pending().exit_status == 0
    assert fresh(hosted).check_at is None


def test_monitoring_sees_the_last_passs_refusal(obh, clock):
    assert not services.health().ok
    services.retry_pending()
    assert (services.health().ok, services.health().problems) == (True, ())
    prepare()
    clock.advance(minutes=1)
    obh.inject("revoked_key")
    services.retry_pending()
    obh.calls.clear()
    assert "OBH_SERVICE_KEY" in json.loads(run("--dry-run", "--json")[1])["refused"]
    health = services.health()
    assert (health.ok, health.backlog, obh.calls) == (False, 1, [])
    services.retry_pending()
    assert services.health().ok
    clock.advance(minutes=6)
    assert "has not run" in services.health().problems[0]


def test_a_worker_without_the_shops_settings_logs_an_error_even_when_idle(settings, caplog):
    settings.OBH_SERVICE_KEY = ""
    assert services.retry_pending().exit_status == 2
    assert (caplog.records[-1].levelname, "OBH_SERVICE_KEY" in caplog.text) == ("ERROR", True)


def test_the_worker_gives_way_to_the_next_bank_when_the_first_refuses(obh, clock):
    obh.use_bank("zarinpal", "mellat")
    obh.inject("inactive", times=None, provider="zarinpal")
    attempt = prepare()
    clock.advance(minutes=1)
    services.retry_pending()
    assert (fresh(attempt).status, fresh(attempt).provider) == ("pending", "mellat")


@pytest.fixture
def slow_reports(obh, clock, monkeypatch):
    """A pass with one worker needs ten minutes for them."""
    obh.use_bank("mellat", "zarinpal")
    for number in range(20):
        obh.pay(start(f"old-{number}"))
    report = Finance.report

    def slowly(*args):
        clock.advance(seconds=30)
        return report(*args)

    monkeypatch.setattr(Finance, "report", slowly)
    monkeypatch.setattr(passes, "TOP_UP_SECONDS", 0.001)


def test_a_long_pass_delivers_a_signal_that_falls_due_meanwhile(obh, slow_reports):
    with receiving(payment_completed, raising(KeyError())):
        obh.open_tab(start()).pay().come_back()
    assert services.retry_pending(workers=1).delivered == 1


def test_a_long_pass_goes_back_to_a_bank_that_has_come_back(obh, clock, slow_reports):
    obh.open_tab(attempt := start(gateway="zarinpal")).pay()
    obh.inject("lost_request", times=4, provider="zarinpal")  # Three tries, and the pass's first probe.
    with pytest.raises(OutcomeUnknown):
        services.sync_payment(attempt)
    clock.advance(minutes=1)
    services.retry_pending(workers=1)
    assert (fresh(attempt).status, obh.kept("1")) == ("completed", 50_000)
