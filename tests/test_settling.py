from datetime import UTC, datetime, timedelta

import pytest
from django.db import IntegrityError, connections, transaction
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from obh_django import services
from obh_django.providers.obh import Hosted
from obh_django.services.transactions import write_alias
from obh_django.signals import payment_completed
from tests.helpers import (
    at_obh,
    attempts,
    commits,
    duplicate,
    fresh,
    heard,
    history,
    late,
    meanwhile,
    prepare,
    start,
)
from tests.orders.models import hear

pytestmark = pytest.mark.usefixtures("obh")


def test_a_matching_payment_pays_its_order_with_a_receipt(obh):
    stale = obh.pay(start(), come_back=False)
    attempt = services.sync_payment(stale)
    receipt = obh.payments[0]["receipt"]
    assert (attempt.outcome, attempts().paid().get(), heard()) == ("paid", attempt, ["completed 1"])
    assert (attempt.trace_number, attempt.masked_card_number) == (
        receipt["traceNumber"],
        receipt["maskedCardNumber"],
    )
    assert (services.sync_payment(stale).status, len(obh.calls)) == ("completed", 2)


def test_obhs_time_is_not_shifted(obh):
    attempt = obh.pay(start(), come_back=False)
    at_obh(obh, attempt)["completedAt"] = "2026-03-01T08:00:00.000Z"
    stored = fresh(services.sync_payment(attempt)).completed_at
    assert stored.astimezone(UTC) == datetime(2026, 3, 1, 8, tzinfo=UTC)
    assert abs(timezone.now() - attempt.created_at) < timedelta(hours=1)


@pytest.mark.parametrize("status", ["failed", "cancelled", "expired"])
def test_obhs_other_results_are_failures(obh, status):
    at_obh(obh, start())["status"] = status
    attempt = services.sync_payment(attempts().get())
    assert (attempt.status, attempt.outcome, heard()) == (status, "unpaid", ["failed 1"])


MISMATCHES = [
    {"amount": "5000"},
    {"amount": "50000.50"},
    {"currency": "IRT"},
    {"environment": "live"},
    {"externalOrderId": "2"},
]


@pytest.mark.parametrize("theirs", MISMATCHES)
def test_mismatched_money_is_recorded_but_does_not_pay(obh, theirs):
    at_obh(obh, start()).update(theirs)
    attempt = obh.pay("1")
    assert (attempt.status, attempt.outcome, list(attempt.review_reasons)) == (
        "completed",
        "review",
        ["mismatch"],
    )
    assert (attempts().paid().count(), heard()) == (0, ["needs_review 1"])


def test_test_money_does_not_pay_once_the_shop_is_live(obh, settings):
    attempt = start()
    settings.OBH_SIMULATOR = False
    assert list(obh.pay(attempt).review_reasons) == ["mismatch"]


def test_a_mismatched_pending_answer_is_a_conflict_that_clears_by_itself(obh):
    attempt = start()
    at_obh(obh, attempt)["amount"] = "1"
    assert services.sync_payment(attempt).status == "conflict"
    at_obh(obh, attempt)["amount"] = "50000.00"
    attempt = services.sync_payment(attempt)
    assert (attempt.status, attempt.needs_review) == ("pending", False)


def test_a_payment_that_obh_has_lost_is_a_conflict(obh):
    attempt = start()
    obh.server.ledger.payments.clear()
    assert services.sync_payment(attempt).review_reasons == {"not_found": "PAYMENT_NOT_FOUND"}


def test_late_money_goes_to_staff(obh):
    assert (list(late(obh).review_reasons), heard()) == (["late"], ["abandoned 1", "needs_review 1"])


def test_a_second_payment_goes_to_staff(obh):
    assert list(duplicate(obh).review_reasons) == ["duplicate"]
    assert heard()[-2:] == ["completed 1", "needs_review 2"]


def test_a_slow_answer_does_not_set_the_attempt_back(obh):
    stale = prepare()
    with meanwhile(Hosted, "create", lambda: obh.pay(stale)):
        services.sync_payment(stale)
    assert (fresh(stale).outcome, heard()) == ("paid", ["completed 1"])


def test_a_stale_instance_cannot_be_saved_over_a_payment(obh):
    stale = start()
    obh.pay(stale)
    for fields in (None, ["status", "pays_order"]):
        with pytest.raises(TypeError, match="services"):
            stale.save(update_fields=fields)


def test_an_old_attempt_that_fails_late_is_superseded(obh):
    first = services.close_attempt(start())
    second = obh.pay(start())
    obh.fail(first)
    assert (heard(), fresh(second).version) == (
        ["abandoned 1", "completed 2", "failed 1 superseded"],
        second.version,
    )


def test_an_end_is_announced_as_news_only_once(obh):
    obh.fail(services.close_attempt(start()))
    assert heard() == ["abandoned 1", "failed 1 superseded"]


def test_polling_adds_no_history(obh):
    attempt = start()
    services.sync_payment(attempt)
    obh.pay(attempt)
    assert [(row.status, row.route) for row in history(attempt)] == [
        ("pending", "checkout"),
        ("completed", "return"),
    ]


@pytest.mark.parametrize(
    "forged",
    [
        {"status": "pending", "is_open": True},
        {"status": "pending"},
        {"status": "completed", "pays_order": True},
        {"pays_order": True},
    ],
)
def test_the_database_itself_allows_one_open_and_one_paying_attempt(obh, forged):
    first = obh.fail(start())
    second = start()
    if "pays_order" in forged:
        obh.pay(second)
    with pytest.raises(IntegrityError), transaction.atomic(using=write_alias()):
        attempts().filter(pk=first.pk).update(**forged)


def statements(action):
    with CaptureQueriesContext(connections[write_alias()]) as queries:
        action()
    return len([query for query in queries if query["sql"] not in ("BEGIN", "COMMIT")])


@pytest.fixture
def no_receivers():
    payment_completed.disconnect(hear)
    yield
    payment_completed.connect(hear)


@commits
@pytest.mark.parametrize(
    ("banks", "counts"), [([], (8, 12)), (["zarinpal"], (11, 17)), (["sadad", "mellat"], (11, 17))], ids=str
)
def test_the_number_of_statements_is_pinned(obh, client, no_receivers, banks, counts):
    obh.use_bank(*banks)
    to_the_bank = statements(lambda: client.get(prepare().get_absolute_url()))
    tab = obh._at_the_bank(attempts().get()).pay()
    assert (to_the_bank, statements(tab.come_back)) == counts
    assert attempts().get().outcome == "paid"
