import pytest

from obh_django import services
from obh_django.exceptions import NeedsReview, OutcomeUnknown, ReconciliationError
from obh_django.providers.obh import Hosted
from obh_django.services.staff import dismiss_review
from obh_django.signals import payment_abandoned, payment_completed
from tests.helpers import (
    at_obh,
    attempts,
    conflict,
    duplicate,
    fresh,
    heard,
    history,
    late,
    meanwhile,
    pay_unseen,
    prepare,
    raising,
    receiving,
    start,
)
from tests.orders.models import Order, User

pytestmark = pytest.mark.usefixtures("obh")


def test_linking_a_completed_payment_pays_the_order(obh):
    attempt = conflict(obh)
    pasted = f" \u200e{pay_unseen(obh, attempt).lower()}\n"
    attempt = services.link_payment(attempt, pasted, user=User(email="staff@shop.example"), note="Theirs.")
    assert (attempt.outcome, attempt.needs_review, heard()) == (
        "paid",
        False,
        ["needs_review 1", "completed 1"],
    )
    row = history(attempt)[-1]
    assert (row.action, row.actor, row.note) == ("linked", "staff@shop.example", "Theirs.")


def test_linking_a_pending_payment_resumes_the_checkout(obh):
    attempt = conflict(obh)
    services.link_payment(attempt, at_obh(obh, attempt)["reference"])
    assert start().checkout_url == obh.payments[0]["checkoutUrl"]


def test_a_payment_linked_to_an_abandoned_attempt_is_watched_and_late(obh, clock):
    attempt = services.close_attempt(conflict(obh))
    clock.advance(days=3)
    assert services.link_payment(attempt, at_obh(obh, attempt)["reference"]).status == "abandoned"
    pay_unseen(obh, attempt)
    clock.advance(minutes=55)
    services.retry_pending()
    assert list(fresh(attempt).review_reasons) == ["late"]


def test_linking_refuses_what_is_not_this_attempts(obh):
    attempt = conflict(obh)
    wrong = {
        "nonsense": "OBH- and",
        "OBH-0123456789ABCDEF": "has no payment",
        start("2").reference: "another order",
    }
    for reference, message in wrong.items():
        with pytest.raises(ReconciliationError, match=message):
            services.link_payment(attempt, reference)
    obh.go_down()
    with pytest.raises(OutcomeUnknown):
        services.link_payment(attempt, at_obh(obh, attempt)["reference"])
    assert fresh(attempt).version == attempt.version


def test_closing_a_conflict_frees_the_order(obh):
    attempt = services.close_attempt(conflict(obh))
    assert (attempt.status, attempt.needs_review, start().number) == ("abandoned", False, 2)


def test_closing_reads_obh_first(obh):
    assert services.close_attempt(obh.pay(start(), come_back=False)).outcome == "paid"


def test_closing_sends_nothing_and_works_in_an_outage(obh):
    assert (services.close_attempt(prepare("1")).status, obh.calls) == ("abandoned", [])
    attempt = start("2")
    obh.go_down()
    assert services.close_attempt(attempt).status == "abandoned"
    assert history(attempt)[-1].code == "PROVIDER_UNAVAILABLE"


def test_closing_keeps_unlinked_money_before_staff_until_it_is_dismissed(obh):
    attempt = conflict(obh)
    pay_unseen(obh, attempt)
    obh.send_webhook(attempt)
    assert list(services.close_attempt(attempt).review_reasons) == ["unlinked"]
    dismiss_review(attempt)
    obh.send_webhook(attempt)
    assert not fresh(attempt).needs_review


def test_accepting_late_money_fulfils_once(obh):
    stale = late(obh)
    assert services.accept_payment(stale).outcome == "paid"
    with pytest.raises(ReconciliationError, match="already pays"):
        services.accept_payment(stale)
    assert heard().count("completed 1") == 1


def test_accepting_after_an_objection_delivers_again(obh):
    with receiving(payment_completed, raising(NeedsReview("No."))):
        attempt = services.accept_payment(obh.pay(start()))
    assert attempt.outcome == "review"
    assert (services.accept_payment(attempt).outcome, heard().count("completed 1")) == ("paid", 1)


def test_a_review_about_something_else_cannot_be_accepted_into_a_second_fulfilment(obh):
    with receiving(payment_abandoned, raising(KeyError())):
        attempt = services.close_attempt(start())
        for _ in range(4):
            obh.retry_pending()
    attempt = services.accept_payment(services.sync_payment(obh.pay(attempt, come_back=False)))
    assert list(attempt.review_reasons) == ["receiver_failed"]
    with pytest.raises(ReconciliationError):
        services.accept_payment(attempt)


def test_a_duplicate_can_be_refunded_but_not_accepted(obh):
    attempt = duplicate(obh)
    with pytest.raises(ReconciliationError, match="Another attempt"):
        services.accept_payment(attempt)
    attempt = services.mark_refunded(attempt)
    assert (attempt.outcome, attempt.needs_review, attempts().paid().get().number) == ("unpaid", False, 1)


def test_a_refund_drops_the_undelivered_signal_and_frees_the_order(obh):
    with receiving(payment_completed, raising(KeyError())):
        attempt = services.sync_payment(obh.pay(start(), come_back=False))
        for _ in range(4):
            obh.retry_pending()
    assert not services.mark_refunded(attempt).needs_review
    obh.retry_pending()
    obh.fail(start())
    assert heard() == ["needs_review 1", "failed 2"]


@pytest.mark.parametrize(
    "decide",
    [
        services.close_attempt,
        services.accept_payment,
        services.mark_refunded,
        lambda each: services.link_payment(each, "x"),
    ],
)
def test_no_decision_applies_to_a_failed_or_refunded_attempt(obh, decide):
    for attempt in (obh.fail(start("1")), services.mark_refunded(obh.pay(start("2")))):
        with pytest.raises(ReconciliationError):
            decide(attempt)
        assert fresh(attempt).version == attempt.version


def test_closing_returns_an_attempt_that_a_webhook_settled_during_the_read(obh):
    attempt = start()
    with meanwhile(Hosted, "read", lambda: obh.pay(attempt)):
        assert services.close_attempt(attempt).outcome == "paid"


@pytest.mark.parametrize(
    "service",
    [
        services.sync_payment,
        services.close_attempt,
        services.accept_payment,
        services.mark_refunded,
        lambda each: services.link_payment(each, "x"),
    ],
)
def test_an_order_in_place_of_an_attempt_touches_nobody_elses_payment(service):
    other = start("another-customers")
    with pytest.raises(TypeError, match="not Order"):
        service(Order.objects.create(pk=other.pk))
    assert fresh(other).version == other.version
