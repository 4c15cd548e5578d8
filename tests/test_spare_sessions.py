"""A worker opens a spare session for a pay page that cannot wait for the bank."""

import time
from unittest import mock

import pytest
from django.test import Client

from obh_django import services
from obh_django.providers import http
from obh_django.services import calls, recovery
from tests.helpers import commits, fresh, heard, start
from tests.test_outages import called, visit

pytestmark = pytest.mark.usefixtures("obh", "clock")


def shown(attempt):
    return attempt.read_sessions().exclude(shown_at=None).count()


def kinds(obh, provider=None):
    return [call.kind for call in obh.calls if provider in (None, call.provider)]


@pytest.fixture
def slow(monkeypatch):
    """Each bank answers, but later than a waiting page's patience (scaled down from 3 s)."""
    exchange = http.exchange

    def slowly(request, *, seconds, proxy=None):
        time.sleep(min(seconds, 0.15) + 0.002)
        if seconds < 0.15:
            raise http.NoResponse("timed out")
        return exchange(request, seconds=seconds, proxy=proxy)

    def begin():
        monkeypatch.setattr(calls, "BRIEF_SECONDS", 0.1)
        monkeypatch.setattr(http, "exchange", slowly)

    return begin


def wait_on_the_pay_page(attempt, clock, reloads=36):
    """The page reloads every 5 s, and --loop runs as often."""
    for _ in range(reloads):
        clock.advance(seconds=5)
        if b"cannot be reached" not in visit(attempt).content:
            return True
        services.retry_pending()
    return False


def left_waiting(obh, clock):
    tab = obh.open_tab(attempt := start())
    clock.advance(seconds=5)
    obh.inject("provider_error", times=None, on="open")
    assert b"cannot be reached" in visit(attempt).content
    obh.come_up()
    clock.advance(seconds=5)
    return attempt, tab


def with_a_spare(obh, clock, *failing):
    attempt, tab = left_waiting(obh, clock)
    for bank in failing:
        obh.inject("provider_error", times=None, on="open", provider=bank)
    services.retry_pending()
    assert attempt.read_sessions().filter(state="open", shown_at=None).count() == 1
    return attempt, tab


def test_the_worker_opens_the_session_that_a_waiting_pay_page_could_not(obh, clock):
    obh.use_bank("mellat")
    obh.open_tab(attempt := start())
    clock.advance(seconds=5)
    obh.go_down()
    assert b"cannot be reached" in visit(attempt).content
    obh.come_up()
    for _ in range(2):
        clock.advance(minutes=2)
        obh.calls.clear()
        services.retry_pending()
    assert called(obh) == []  # One spare session is enough.
    assert b"cannot be reached" not in visit(attempt).content
    assert (called(obh), attempt.read_sessions().exclude(shown_at=None).count()) == ([], 2)


@commits
@pytest.mark.parametrize("bank", ["mellat", "zarinpal"])
def test_a_waiting_page_gets_a_session_from_a_slow_bank(obh, clock, slow, bank):
    obh.use_bank(bank)
    obh.open_tab(attempt := start())
    slow()
    clock.advance(seconds=5)
    Client().get(f"/obh/status/{attempt.public_id}/")  # Or the "not finished" page. Then Pay again.
    obh.calls.clear()
    assert wait_on_the_pay_page(attempt, clock), (kinds(obh), list(attempt.read_sessions()))


@commits
def test_the_worker_opens_a_spare_at_the_second_bank_while_the_first_is_down(obh, clock, slow):
    obh.use_bank("zarinpal", "mellat")
    obh.open_tab(start("ahead"))
    obh.open_tab(attempt := start())
    obh.go_down("zarinpal")
    for _ in range(6):
        clock.advance(seconds=31)
        services.retry_pending()
    slow()
    clock.advance(seconds=5)
    Client().get(f"/obh/status/{attempt.public_id}/")
    obh.calls.clear()
    assert wait_on_the_pay_page(attempt, clock), kinds(obh, "mellat")


def test_a_spare_does_not_send_a_customer_who_has_paid_to_pay_again(obh, clock):
    obh.use_bank("zarinpal")
    attempt, tab = with_a_spare(obh, clock)
    clock.advance(seconds=30)
    tab.pay()  # And the callback is lost.
    services.retry_pending()
    visit(attempt)
    assert (shown(attempt), fresh(attempt).status) == (1, "completed")


def test_an_attempt_ends_at_the_bank_that_the_customer_saw(obh, clock):
    obh.use_bank("mellat", "sadad")
    attempt, tab = with_a_spare(obh, clock, "mellat")
    tab.cancel().come_back()
    obh.retry_pending()
    (report,) = obh.server.reports.values()
    assert (report["status"], report["gateway"], report["resultCode"]) == ("cancelled", "mellat", 17)
    assert (fresh(attempt).provider, fresh(attempt).gateway) == ("mellat", "mellat")


def while_the_worker_opens(obh, action):
    """Make a pass, and return what `action` gave between the bank's answer and its being stored."""
    resume, results = recovery._Pass._resume, []

    def act_first(self, call):
        if "open" in kinds(obh) and not results:
            results.append(action())
        resume(self, call)

    obh.calls.clear()
    with mock.patch.object(recovery._Pass, "_resume", act_first):
        services.retry_pending()
    return results[0]


def test_a_payment_that_lands_while_the_worker_opens_a_spare_is_taken(obh, clock):
    obh.use_bank("mellat")
    attempt, tab = left_waiting(obh, clock)
    while_the_worker_opens(obh, lambda: tab.pay().come_back())
    assert (fresh(attempt).status, fresh(attempt).check_at) == ("completed", None)
    assert (obh.kept(), heard()) == (50_000, ["completed 1"])


def test_a_spare_that_came_too_late_does_not_invite_a_second_payment(obh, clock):
    obh.use_bank("zarinpal")
    attempt, _ = left_waiting(obh, clock)
    tab = while_the_worker_opens(obh, lambda: obh.open_tab(attempt))
    clock.advance(seconds=40)
    tab.pay()  # And the callback is lost.
    visit(attempt)
    assert (shown(attempt), fresh(attempt).status) == (2, "completed")


def test_the_worker_stops_trying_soon_after_the_customer_has_left(obh, clock):
    obh.use_bank("mellat")
    obh.open_tab(attempt := start())
    clock.advance(seconds=5)
    obh.inject("provider_error", times=None, on="open")
    visit(attempt)
    for is_tried in (True, False):
        obh.calls.clear()
        clock.advance(minutes=2)
        services.retry_pending()
        assert ("open" in kinds(obh)) == is_tried
