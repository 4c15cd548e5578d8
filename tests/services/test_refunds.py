"""Promise 7: a refund is stored before it is sent, is never sent twice, and never exceeds what was received."""

from decimal import Decimal
from unittest import mock

import pytest
from django.db import transaction
from django.db.models.signals import pre_save
from django.test import override_settings

from obh_django import services, signals
from obh_django.exceptions import InvalidPayment, NeedsReview, ReconciliationError
from obh_django.providers import Declined
from obh_django.providers.registry import BANKS
from obh_django.signals import payment_refunded
from tests.helpers import (
    attempts,
    commits,
    free_port,
    fresh,
    heard,
    late,
    meanwhile,
    raising,
    receiving,
    start,
)

REFUNDING = ["mellat", "digipay"]  # BankContract holds every bank to these rules.


@pytest.fixture
def paid(obh, clock):
    def pay(bank="mellat"):
        obh.use_bank(bank)
        return obh.pay(start(amount=100_000, gateway=bank, customer_mobile="09123456789"))

    return pay


def refunds(attempt):
    return list(attempt.refunds.using(attempts().db))


def states(attempt):
    return [(refund.amount, refund.status) for refund in refunds(attempt)]


def sent(obh):
    return sum(call.kind == "refund" for call in obh.calls)


@pytest.mark.parametrize("bank", REFUNDING)
def test_part_and_then_the_rest_go_back_through_the_bank_with_a_signal_each(obh, paid, bank):
    told = []
    with receiving(
        payment_refunded, lambda refund, superseded, **kwargs: told.append((refund.amount, superseded))
    ):
        attempt = services.refund_payment(paid(bank), amount="۳۰۰۰۰")
        assert (attempt.outcome, attempt.refunded_amount, attempt.refunded_at, obh.kept()) == (
            "paid",
            30_000,
            None,
            70_000,
        )
        attempt = services.refund_payment(attempt)
    assert (attempt.outcome, attempt.refunded_amount, obh.kept()) == ("unpaid", 100_000, 0)
    assert (states(attempt), told) == (
        [(30_000, "succeeded"), (70_000, "succeeded")],
        [(30_000, False), (70_000, False)],
    )
    assert attempt.refunded_at == refunds(attempt)[1].completed_at


def test_the_same_key_is_the_same_refund_even_on_a_stale_version(obh, paid):
    attempt = paid()
    for _ in range(2):
        assert services.refund_payment(attempt, key="a", version=attempt.version).refunded_amount == 100_000
    assert (sent(obh), states(attempt)) == (1, [(100_000, "succeeded")])


def test_keys_that_differ_in_case_are_two_refunds(obh, paid):
    attempt = paid()
    for key in ("a", "A", "a"):
        services.refund_payment(attempt, amount=10_000, key=key)
    assert obh.kept() == 80_000


@pytest.mark.parametrize("service", [services.refund_payment, services.mark_refunded])
def test_a_bad_amount_changes_nothing(obh, paid, service):
    attempt = paid()
    for amount in (0, -1, Decimal("10.5"), 10.0, "ten"):
        with pytest.raises(InvalidPayment, match="amount"):
            service(attempt, amount=amount)
    with pytest.raises(ReconciliationError, match="Only 100,000 rials"):
        service(attempt, amount=100_001)
    assert (fresh(attempt).version, states(attempt), sent(obh)) == (attempt.version, [], 0)


def test_an_unclear_refund_is_never_resent_counts_against_the_limit_and_goes_to_staff(obh, paid, clock):
    attempt = paid()
    obh.drop_answer()
    attempt = services.refund_payment(attempt, amount=60_000, key="k")
    [refund] = refunds(attempt)
    assert (refund.status, attempt.outcome, list(attempt.review_reasons)) == (
        "pending",
        "paid",
        ["refund_unclear"],
    )
    services.refund_payment(attempt, amount=60_000, key="k")
    obh.retry_pending()
    with pytest.raises(ReconciliationError, match="Only 40,000 rials"):
        services.refund_payment(attempt, amount=60_000)
    with pytest.raises(ReconciliationError, match="may still act"):
        services.settle_refund(refund, succeeded=False)

    attempt = services.settle_refund(refund, succeeded=True)
    assert (attempt.refunded_amount, attempt.needs_review, sent(obh), obh.kept()) == (
        60_000,
        False,
        1,
        40_000,
    )
    with pytest.raises(ReconciliationError, match="no longer pending"):
        services.settle_refund(refund, succeeded=True)


def test_staff_can_call_a_refund_failed_once_it_cannot_be_in_flight(obh, paid, clock):
    attempt = paid()
    obh.inject("lost_request")
    [refund] = refunds(services.refund_payment(attempt))
    clock.advance(minutes=5)
    assert list(services.settle_refund(refund, succeeded=False).review_reasons) == ["refund_failed"]
    attempt = services.refund_payment(attempt)
    assert (attempt.refunded_amount, attempt.needs_review, obh.kept()) == (100_000, False, 0)


@pytest.mark.parametrize("bank", ["zarinpal", "digipay"])
@pytest.mark.parametrize(
    ("fault", "status", "kept"), [("lost_answer", "succeeded", 0), ("lost_request", "failed", 100_000)]
)
def test_an_unclear_refund_is_looked_up_where_the_bank_allows(obh, paid, clock, bank, fault, status, kept):
    attempt = paid(bank)
    obh.inject(fault, on="refund")
    services.refund_payment(attempt)
    assert states(attempt) == [(100_000, "pending" if fault == "lost_request" else "succeeded")]
    clock.advance(minutes=6)
    services.retry_pending()
    assert (states(attempt), obh.kept(), sent(obh), fresh(attempt).needs_review) == (
        [(100_000, status)],
        kept,
        1,
        status == "failed",
    )


def test_a_process_that_dies_while_refunding_leaves_it_to_staff(obh, paid, clock):
    attempt = paid()

    def die():
        raise SystemExit

    with meanwhile(BANKS["mellat"], "refund", die), pytest.raises(SystemExit):
        services.refund_payment(attempt)
    clock.advance(minutes=3)
    services.retry_pending()
    assert (list(fresh(attempt).review_reasons), sent(obh)) == (["refund_unclear"], 1)


def test_a_refund_that_the_bank_has_registered_cannot_be_called_failed(obh, paid, clock):
    attempt, obh.banks["digipay"].refund_status = paid("digipay"), 2
    [refund] = refunds(services.refund_payment(attempt, amount=20_000))
    clock.advance(minutes=31)
    assert services.retry_pending().needing_review == 1
    with pytest.raises(ReconciliationError, match="has registered"):
        services.settle_refund(refund, succeeded=False)
    obh.banks["digipay"].refund_status = 0
    assert (obh.retry_pending().needing_review, fresh(attempt).refunded_amount) == (0, 20_000)


@pytest.mark.parametrize(("ending", "fulfilled"), [(0, 0), (1, 1)], ids=["succeeds", "fails"])
def test_an_order_is_not_fulfilled_while_its_whole_refund_is_pending(obh, clock, ending, fulfilled):
    obh.use_bank("digipay")
    attempt = start(gateway="digipay", customer_mobile="09123456789")
    obh.banks["digipay"].refund_status = ending
    obh.inject("unknown_status", times=None, on="refund_lookup")
    with receiving(signals.payment_completed, raising(KeyError())):
        obh.open_tab(attempt).pay().come_back()
    services.refund_payment(attempt)
    obh.retry_pending()
    assert heard() == []
    obh.come_up()
    for _ in range(2):
        obh.retry_pending()
    assert heard().count("completed 1") == fulfilled


def test_an_order_that_waits_for_its_whole_refund_is_left_to_staff(obh, client, clock):
    obh.use_bank("mellat")
    tab = obh.open_tab(attempt := start()).pay()
    with receiving(signals.payment_completed, raising(SystemExit())), pytest.raises(SystemExit):
        tab.come_back()
    obh.drop_answer()
    services.refund_payment(attempt)
    page = client.get(tab.come_back().url).content.decode()
    assert "under review" in page
    assert "another payment" not in page
    clock.advance(minutes=10)
    services.retry_pending()
    clock.advance(minutes=3)
    health = services.health()
    assert (health.problems, health.needing_review, "completed 1" in heard()) == ((), 1, False)


def test_an_unclear_refund_reaches_staff_although_the_process_dies_before_it_says_so(obh, paid):
    attempt = paid("mellat")
    obh.inject("lost_request", on="refund")

    def die_on_flagging(instance, **kwargs):
        if getattr(instance, "action", None) == "flagged":
            raise SystemExit

    with receiving(pre_save, die_on_flagging), pytest.raises(SystemExit):
        services.refund_payment(attempt, amount=30_000)
    obh.retry_pending()
    assert (list(fresh(attempt).review_reasons), sent(obh)) == (["refund_unclear"], 1)


def test_a_bank_whose_credentials_are_gone_is_sent_no_refund(obh, paid):
    attempt = paid("mellat")
    obh.use_bank("zarinpal")
    with pytest.raises(ReconciliationError, match="OBH_MELLAT_TERMINAL_ID"):
        services.refund_payment(attempt)
    assert states(attempt) == []


def test_a_pending_refund_blocks_accepting(obh, paid):
    with receiving(signals.payment_completed, raising(NeedsReview("No."))):
        attempt = paid()
    obh.drop_answer()
    services.refund_payment(attempt)
    with pytest.raises(ReconciliationError, match="pending"):
        services.accept_payment(attempt)


@pytest.mark.parametrize("why", ["hosted", "sadad", "refused"])
def test_what_cannot_be_refunded_says_to_mark_it_refunded(obh, paid, why):
    attempt = obh.pay(start()) if why == "hosted" else paid("sadad" if why == "sadad" else "mellat")
    obh.inject("revoked_key")
    for _ in range(2):
        with pytest.raises(ReconciliationError, match="mark it refunded"):
            services.refund_payment(attempt, key="k")
    assert (sent(obh), services.mark_refunded(attempt, amount=20_000).outcome) == (why == "refused", "paid")


def test_a_partly_refunded_review_stays_before_staff(obh):
    attempt = services.mark_refunded(late(obh), amount=10_000)
    assert (attempt.needs_review, services.accept_payment(attempt).outcome) == (True, "paid")
    assert heard()[-1] == "completed 1"


@commits
def test_no_refund_is_sent_from_a_transaction(obh, paid):
    attempt = paid()
    with transaction.atomic(), pytest.raises(RuntimeError, match="after the commit"):
        services.refund_payment(attempt)
    assert sent(obh) == 0


def test_a_refund_cannot_be_settled_while_it_is_being_sent(paid):
    attempt = paid()

    def staff_settle():
        with pytest.raises(ReconciliationError, match="still being sent"):
            services.settle_refund(refunds(attempt)[0], succeeded=True)
        refused.append(True)

    refused = []
    with meanwhile(BANKS["mellat"], "refund", staff_settle):
        services.refund_payment(attempt)
    assert (refused, states(attempt)) == ([True], [(100_000, "succeeded")])


@pytest.mark.parametrize("first", ["succeeded", "pending"])
def test_a_key_with_another_amount_is_refused(obh, paid, first):
    attempt = paid()
    if first == "pending":
        obh.drop_answer()
    services.refund_payment(attempt, amount=10_000, key="k")
    with pytest.raises(ReconciliationError, match="10,000"):
        services.refund_payment(attempt, amount=40_000, key="k")
    assert (states(attempt), obh.kept()) == ([(10_000, first)], 90_000)


def refused(attempt, amount):
    with (
        mock.patch.object(BANKS["mellat"], "refund", return_value=Declined(code="19")),
        pytest.raises(ReconciliationError),
    ):
        services.refund_payment(attempt, amount=amount)


@pytest.mark.parametrize("service", [services.refund_payment, services.mark_refunded])
@pytest.mark.parametrize(
    ("amount", "stays"), [(30_000, False), (None, False), (10_000, True), (40_000, True)]
)
def test_a_failed_refund_stays_before_staff_until_the_same_sum_or_the_rest_goes_back(
    paid, service, amount, stays
):
    refused(attempt := paid(), 30_000)
    assert (list(fresh(attempt).review_reasons), fresh(attempt).outcome) == (["refund_failed"], "paid")
    assert service(attempt, amount=amount).needs_review == stays


def test_one_refund_makes_good_one_of_two_failed_ones(paid):
    attempt = paid()
    refused(attempt, 30_000)
    refused(attempt, 20_000)
    assert services.refund_payment(attempt, amount=30_000).needs_review
    assert not services.refund_payment(attempt, amount=20_000).needs_review


def test_a_refund_that_was_never_sent_frees_its_key(obh, paid):
    attempt = paid()
    with (
        override_settings(OBH_MELLAT_URL=f"http://127.0.0.1:{free_port()}"),
        pytest.raises(ReconciliationError),
    ):
        services.refund_payment(attempt, key="k")
    attempt = services.refund_payment(attempt, key="k")
    assert (attempt.refunded_amount, attempt.needs_review, sent(obh), obh.kept()) == (100_000, False, 1, 0)


def test_a_refund_goes_over_a_connection_of_its_own(obh, paid):
    attempt, accepted = paid(), []
    obh.server.verify_request = lambda request, address: not accepted.append(address)
    for _ in range(2):
        services.refund_payment(attempt, amount=10_000)
    assert len(accepted) == 2


def test_a_gateway_that_takes_tomans_is_sent_no_odd_refund(obh, monkeypatch):
    obh.use_bank("mellat")
    monkeypatch.setattr(BANKS["mellat"], "amount_step", 10)
    attempt = obh.pay(start())
    with pytest.raises(ReconciliationError, match="multiple of 10 rials"):
        services.refund_payment(attempt, amount=10_005)
    assert (attempt.read_refunds().count(), obh.kept()) == (0, 50_000)
