import asyncio
import threading
from contextlib import ExitStack, suppress

import pytest
from asgiref.sync import sync_to_async
from django.db import DatabaseError, IntegrityError, connection, connections, transaction
from django.utils import timezone
from django.utils.translation import gettext_lazy

from obh_django import services
from obh_django.exceptions import NeedsReview, OrderAlreadyPaid, ReconciliationError
from obh_django.models import PaymentAttempt
from obh_django.signals import before_capture, payment_completed, payment_failed, payment_needs_review
from tests.helpers import (
    PAYMENTS_DB,
    attempts,
    commits,
    fresh,
    heard,
    history,
    paid_tabs,
    prepare,
    race,
    raising,
    receiving,
    run_worker,
    spawn,
    start,
    unverified,
)
from tests.orders.models import Heard, Order, ShoeOrder, TextOrder

pytestmark = commits


@pytest.fixture
def paid_at_bank(obh, order):
    return obh.pay(start(order), come_back=False)


def failures(attempt):
    return sum(entry.tries for entry in history(attempt) if entry.last_error)


def test_receivers_get_the_documented_arguments_inside_a_transaction(paid_at_bank, order):
    seen = []

    def receiver(sender, attempt, superseded, **kwargs):
        seen.append(
            (sender, attempt.order, attempt.status, superseded, transaction.get_connection().in_atomic_block)
        )

    with receiving(payment_completed, receiver):
        services.sync_payment(paid_at_bank)
    assert seen == [(PaymentAttempt, order, "completed", False, True)]


@pytest.mark.parametrize("alias", sorted({"default", PAYMENTS_DB}))
def test_a_signal_waits_for_the_callers_commit(paid_at_bank, order, alias):
    with transaction.atomic(using=alias):
        with pytest.raises(OrderAlreadyPaid):
            prepare(order, amount=60_000, replace=True)
        assert heard() == []
    assert heard() == ["completed 1"]


def test_a_receiver_never_gets_an_order_that_was_read_before_the_commit(paid_at_bank):
    totals = []
    with (
        receiving(payment_completed, lambda attempt, **kwargs: totals.append(attempt.order.total)),
        transaction.atomic(),
    ):
        assert services.sync_payment(paid_at_bank).order.total == 50_000
        Order.objects.update(total=1)
    assert totals == [1]


def refund(attempt, **kwargs):
    services.mark_refunded(attempt)


async def refund_asynchronously(attempt, **kwargs):
    await sync_to_async(services.mark_refunded)(attempt)


@pytest.mark.parametrize("receiver", [refund, refund_asynchronously])
def test_the_result_shows_what_a_receiver_did_to_the_attempt(paid_at_bank, receiver):
    with receiving(payment_completed, receiver):
        assert services.sync_payment(paid_at_bank).outcome == "unpaid"


def test_a_manual_transaction_leaves_the_signal_to_retry_pending(obh, paid_at_bank):
    transaction.set_autocommit(False, using=PAYMENTS_DB)
    try:
        services.sync_payment(paid_at_bank)
        transaction.commit(using=PAYMENTS_DB)
    finally:
        transaction.set_autocommit(True, using=PAYMENTS_DB)
    assert obh.retry_pending().delivered == 1


def test_a_callers_rollback_loses_nothing(obh, paid_at_bank):
    with transaction.atomic():
        services.sync_payment(paid_at_bank)
        transaction.set_rollback(True)
    obh.retry_pending()
    assert heard() == ["completed 1"]


def swallow_a_database_error(attempt, **kwargs):
    with suppress(IntegrityError):
        Order.objects.create(pk=attempt.order.pk)


@pytest.mark.parametrize("receiver", [raising(KeyError("stock")), swallow_a_database_error])
def test_a_failing_receiver_is_rolled_back_and_retried(obh, paid_at_bank, receiver):
    with receiving(payment_completed, receiver):
        attempt = services.sync_payment(paid_at_bank)
    assert (attempt.outcome, heard(), failures(attempt)) == ("paid", [], 1)
    obh.retry_pending()
    obh.retry_pending()
    assert heard() == ["completed 1"]


@pytest.mark.skipif(connection.vendor != "postgresql", reason="Only there does it spoil the transaction.")
@pytest.mark.parametrize("alias", sorted({"default", PAYMENTS_DB}))
def test_a_receiver_that_catches_a_failed_read_has_failed(obh, paid_at_bank, alias):
    receipts = []

    def receiver(**kwargs):
        transaction.on_commit(lambda: receipts.append("sent"))
        with suppress(DatabaseError), connections[alias].cursor() as cursor:
            cursor.execute("SELECT 1 FROM no_such_table")

    with receiving(payment_completed, receiver):
        attempt = services.sync_payment(paid_at_bank)
    assert (heard(), receipts, failures(attempt)) == ([], [], 1)
    obh.retry_pending()
    assert heard() == ["completed 1"]


def test_a_receiver_may_catch_a_database_error_around_its_own_atomic_block(paid_at_bank):
    def receiver(**kwargs):
        with suppress(DatabaseError), transaction.atomic(), connection.cursor() as cursor:
            cursor.execute("SELECT 1 FROM no_such_table")

    with receiving(payment_completed, receiver):
        services.sync_payment(paid_at_bank)
    assert heard() == ["completed 1"]


@pytest.mark.parametrize("alias", sorted({"default", PAYMENTS_DB}))
def test_retry_pending_refuses_a_transaction_on_any_database(obh, paid_at_bank, order, alias):
    calls = list(obh.calls)
    with pytest.raises(RuntimeError, match="after the commit"), transaction.atomic(using=alias):
        services.retry_pending(order=order)
    assert obh.calls == calls
    obh.retry_pending()
    assert heard() == ["completed 1"]


@pytest.mark.parametrize("alias", sorted({"default", PAYMENTS_DB}))
def test_without_autocommit_nothing_passes_for_delivered(obh, paid_at_bank, order, alias, monkeypatch):
    connections[alias].close()
    delivered = 0
    with monkeypatch.context() as patch, suppress(RuntimeError):  # It may refuse to run at all.
        patch.setitem(connections[alias].settings_dict, "AUTOCOMMIT", False)
        delivered = services.retry_pending(order=order).delivered
    connections[alias].close()
    assert (delivered, heard()) == (0, [])
    obh.retry_pending()
    assert heard() == ["completed 1"]


def test_a_signal_that_was_rolled_back_is_not_delivered(obh, paid_at_bank):
    with transaction.atomic(), transaction.atomic(using=PAYMENTS_DB):
        services.sync_payment(paid_at_bank)
        transaction.set_rollback(True, using=PAYMENTS_DB)
    assert heard() == []
    obh.retry_pending()
    assert heard() == ["completed 1"]


def test_commit_callbacks_of_chained_signals_keep_their_order(obh):
    mail = []

    def review(attempt, **kwargs):
        transaction.on_commit(lambda: mail.append("under review"))
        services.accept_payment(attempt)

    def fulfil(**kwargs):
        transaction.on_commit(lambda: mail.append("paid"))

    with receiving(payment_needs_review, review), receiving(payment_completed, fulfil):
        obh.pay(services.close_attempt(start()))
    assert mail == ["under review", "paid"]


def test_dying_in_a_commit_callback_does_not_repeat_the_delivery(obh, paid_at_bank):
    with (
        receiving(payment_completed, lambda **kwargs: transaction.on_commit(raising(SystemExit(1)))),
        pytest.raises(SystemExit),
    ):
        services.sync_payment(paid_at_bank)
    obh.retry_pending()
    assert heard() == ["completed 1"]


@pytest.mark.parametrize("error", [OSError("no mail"), NeedsReview("Too late.")])
def test_a_failing_commit_callback_does_not_repeat_the_delivery(obh, paid_at_bank, caplog, error):
    with receiving(payment_completed, lambda **kwargs: transaction.on_commit(raising(error))):
        services.sync_payment(paid_at_bank)
    obh.retry_pending()
    assert heard() == ["completed 1"]
    assert "on_commit callback" in caplog.text


def test_five_failures_need_review_until_a_delivery_succeeds(paid_at_bank, clock):
    waits, reviewed = [], []
    with receiving(payment_completed, raising(KeyError("stock"))):
        services.sync_payment(paid_at_bank)
        for _ in range(12):
            reviewed.append(fresh(paid_at_bank).needs_review)
            waits.append(history(paid_at_bank)[1].deliver_at - timezone.now())
            assert services.retry_pending().failed_deliveries == 0
            clock.advance(seconds=waits[-1].total_seconds())
            assert services.retry_pending().exit_status == 1
    assert reviewed == [False] * 4 + [True] * 8
    assert [round(wait.total_seconds()) for wait in waits] == [15, *[30] * 10, 32]
    assert fresh(paid_at_bank).outcome == "paid"

    clock.advance(hours=1)
    services.retry_pending()
    assert (heard(), fresh(paid_at_bank).needs_review) == (["needs_review 1", "completed 1"], False)


def test_an_objection_goes_to_staff_at_once_and_is_not_retried(obh, paid_at_bank):
    with receiving(payment_completed, raising(NeedsReview("Out of stock."))):
        attempt = services.sync_payment(paid_at_bank)
    obh.retry_pending()
    assert (attempt.outcome, attempt.review_reasons) == ("review", {"objection": "Out of stock."})
    assert heard() == ["needs_review 1"]


def test_only_payment_completed_can_be_objected_to(obh):
    with receiving(payment_failed, raising(NeedsReview("No."))):
        attempt = services.sync_payment(obh.fail(start(), come_back=False))
    assert (attempt.needs_review, failures(attempt)) == (False, 1)


def test_a_receiver_may_decide_by_itself(obh):
    with receiving(payment_needs_review, lambda attempt, **kwargs: services.accept_payment(attempt)):
        attempt = obh.pay(services.close_attempt(start()))
    assert (attempt.outcome, heard()) == ("paid", ["abandoned 1", "needs_review 1", "completed 1"])


def test_no_async_receiver_is_still_running_when_another_raises(paid_at_bank):
    steps = []

    async def slow(**kwargs):
        await asyncio.sleep(0.01)
        steps.append("finished")

    async def failing(**kwargs):
        steps.append("raised")
        raise ConnectionError

    with receiving(payment_completed, slow), receiving(payment_completed, failing):
        services.sync_payment(paid_at_bank)
    assert (steps, heard()) == (["finished", "raised"], [])


@pytest.mark.parametrize(("base", "failed"), [(Exception, 1), (NeedsReview, 0)])
def test_an_error_that_cannot_be_printed_is_recorded(paid_at_bank, base, failed):
    class Unprintable(base):
        def __str__(self):
            return gettext_lazy("Out of stock")

    with receiving(payment_completed, raising(Unprintable("stock"))):
        attempt = services.sync_payment(paid_at_bank)
    assert (failures(attempt), attempt.needs_review) == (failed, base is NeedsReview)


@pytest.mark.slow
def test_receivers_that_kill_the_process_reach_staff_and_block_no_other_order(obh, clock):
    def fatal(attempt, **kwargs):
        if attempt.order_id != "sound":
            raise SystemExit(1)

    def run_cron(minutes):
        for _ in range(minutes):
            clock.advance(minutes=1)
            with suppress(SystemExit):
                services.retry_pending()

    doomed = [obh.pay(start(name), come_back=False) for name in "abc"]
    with receiving(payment_completed, fatal):
        run_cron(10)
        obh.pay(start("sound"), come_back=False)
        run_cron(3)
        assert heard().count("completed 1") == 1
        run_cron(20)
    assert [fresh(attempt).needs_review for attempt in doomed] == [True] * 3
    run_cron(4)
    assert [fresh(attempt).needs_review for attempt in doomed] == [False] * 3
    assert heard().count("completed 1") == 4


URLCONF_THAT_FAILS_ONCE = """
import os
from obh_django.signals import payment_completed
from tests.orders.models import Heard

def credit(attempt, **kwargs):
    Heard.objects.create(signal="credit", order_id=attempt.order_id, number=1, superseded=False)

payment_completed.connect(credit, sender={sender!r})
if "CACHE_IS_BACK" not in os.environ:
    os.environ["CACHE_IS_BACK"] = "1"
    raise ConnectionError
urlpatterns = []
"""


@pytest.mark.slow
@pytest.mark.parametrize("sender", [None, "orders.Order"])
def test_a_urlconf_that_fails_once_does_not_double_its_receivers(obh, tmp_path, sender):
    for _ in range(2):
        obh.pay(start(Order.objects.create()), come_back=False).current().update(check_at=timezone.now())
    (tmp_path / "flaky_urls.py").write_text(URLCONF_THAT_FAILS_ONCE.format(sender=sender))
    code = (
        f"import sys, django; sys.path.append({str(tmp_path)!r}); from django.conf import settings;"
        "settings.ROOT_URLCONF = 'flaky_urls'; django.setup();"
        "from obh_django import services; services.retry_pending()"
    )
    spawn("-c", code).communicate(timeout=60)
    assert Heard.objects.filter(signal="credit").count() == 1


@pytest.mark.parametrize("signal", [before_capture, payment_completed], ids=["before_capture", "completed"])
def test_a_sender_hears_of_its_own_models_orders_even_deleted_ones(obh, signal):
    obh.use_bank("mellat")
    made = [model.objects.create(pk=pk) for model, pk in [(Order, 1), (ShoeOrder, 2), (Order, 3)]]
    tabs = paid_tabs(obh, *made, TextOrder.objects.create(pk="text"), "bare")
    made[2].delete()
    everything = ["1", "2", "3", "text", "bare"]
    expected = {
        Order: ["1", "2", "3"],
        ShoeOrder: ["2"],
        TextOrder: ["text"],
        "orders.ShoeOrder": ["2"],
        "obh_django.PaymentAttempt": everything,
        PaymentAttempt: everything,
        None: everything,
    }
    told = {sender: [] for sender in expected}
    with ExitStack() as stack:
        for sender, orders in told.items():
            stack.enter_context(
                receiving(
                    signal, lambda attempt, orders=orders, **kwargs: orders.append(attempt.order_id), sender
                )
            )
        for tab in tabs:
            tab.come_back()
    assert told == expected


def test_an_async_receiver_may_name_a_sender(paid_at_bank):
    told = []

    async def receiver(attempt, **kwargs):
        told.append(attempt.order_id)

    with receiving(payment_completed, receiver, sender=Order):
        services.sync_payment(paid_at_bank)
    assert told == [paid_at_bank.order_id]


def test_a_receiver_of_a_model_and_of_its_parent_hears_once(obh):
    told = []

    def receiver(attempt, **kwargs):
        told.append(attempt.order_id)

    with receiving(payment_completed, receiver, Order), receiving(payment_completed, receiver, ShoeOrder):
        obh.pay(start(ShoeOrder.objects.create(pk=1)))
    assert told == ["1"]


def test_a_check_that_names_a_sender_still_comes_before_a_fulfilment_that_names_none(paid_at_bank):
    steps = []
    with (
        receiving(payment_completed, lambda **kwargs: steps.append("check"), sender=Order),
        receiving(payment_completed, lambda **kwargs: steps.append("fulfil")),
        receiving(payment_completed, lambda **kwargs: steps.append("thank"), sender=Order),
    ):
        services.sync_payment(paid_at_bank)
    assert steps == ["check", "fulfil", "thank"]


@pytest.mark.slow
def test_a_payment_whose_signal_is_merely_stuck_cannot_be_accepted(obh, paid_at_bank):
    with receiving(payment_completed, raising(KeyError())):
        for _ in range(6):
            obh.retry_pending()
    assert list(fresh(paid_at_bank).review_reasons) == ["receiver_failed"]
    with pytest.raises(ReconciliationError):
        services.accept_payment(paid_at_bank)
    obh.retry_pending()
    assert heard().count("completed 1") == 1


@pytest.mark.databases
@pytest.mark.skipif(
    connection.vendor == "sqlite", reason="There a receiver's transaction holds the whole file."
)
def test_a_signal_that_is_being_delivered_is_skipped_and_only_a_refund_waits(obh, clock):
    obh.use_bank("mellat")
    [tab], attempt = paid_tabs(obh, "hung"), attempts().get()
    [other] = unverified(obh, "other")
    entered, may_finish, runs = threading.Event(), threading.Event(), []

    def hang(attempt, **kwargs):
        runs.append(attempt.order_id)
        if attempt.order_id == "hung":
            entered.set()
            assert may_finish.wait(30)

    def meanwhile_elsewhere():
        try:
            assert entered.wait(30)
            run_worker(clock, 30, step=5)
            assert tab.come_back().status_code in (200, 302)
            assert (fresh(other).outcome, heard(), fresh(attempt).needs_review) == (
                "paid",
                ["completed 1"],
                False,
            )
            threading.Timer(0.2, may_finish.set).start()
            services.refund_payment(attempt)
            assert may_finish.is_set()
        finally:
            may_finish.set()

    with receiving(payment_completed, hang):
        _response, error = race(tab.come_back, meanwhile_elsewhere)
    if error:
        raise error
    assert (runs, heard(), obh.kept("hung")) == (["hung", "other"], ["completed 1"] * 2, 0)


def test_metadata_is_not_erased_before_the_order_is_fulfilled(obh, clock):
    attempt, told = start(metadata={"plan": "pro"}), []
    with receiving(payment_completed, raising(ValueError())):
        obh.open_tab(attempt).pay().come_back()
    assert services.erase_personal_data("1") == 0
    with receiving(payment_completed, lambda attempt, **kwargs: told.append(attempt.metadata)):
        run_worker(clock, 1)
    assert (told, services.erase_personal_data("1"), fresh(attempt).metadata) == ([{"plan": "pro"}], 1, {})
