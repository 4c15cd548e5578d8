"""A database that release 0.1.0 left behind survives the upgrade, and its open work is finished.

released/0.1.0.json was recorded by running that release (commit 1a8868c) against its stand-in OBH, and then
writing out the stand-in's ledger and every row, without ids or columns that hold their default. A receiver
that raised a BaseException played a process that dies. Each order is named for what happened to it, but for
1001, a paid model instance. Never record it again with newer code.
"""

import json
import re
from datetime import UTC, datetime, timedelta

import pytest
from django.core.management import call_command
from django.urls import reverse

from obh_django import services
from obh_django.exceptions import OrderAlreadyPaid, PaymentConflict, ReconciliationError
from tests.helpers import commits, prepare
from tests.migrations.released import FOLDER, Release, all_attempts, latest
from tests.orders.models import Heard, Order

pytestmark = [commits, pytest.mark.slow]

UNFINISHED = "The delivery began and has not finished."
TIME = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+Z")
#: Long enough for all the recorded work to be due, and within the checkout window.
AGE = timedelta(minutes=10)


def read_recording():
    text = (FOLDER / "0.1.0.json").read_text(encoding="utf-8")
    shift = datetime.now(UTC) - AGE - datetime.fromisoformat(json.loads(text)["recorded_at"])
    return json.loads(TIME.sub(lambda time: (datetime.fromisoformat(time[0]) + shift).isoformat(), text))


@pytest.fixture
def release(obh):
    """Fills the released schema, and migrates it. `rows_before` is what the migrations were given."""
    recording, release = read_recording(), Release("0001_initial")
    with release.schema():
        for attempt in recording["attempts"]:
            release.store(**attempt)
        release.rows_before = release.rows()
    for name, book in recording["ledger"].items():
        getattr(obh.server.ledger, name).update(book)
    return release


def signals_heard():
    return sorted(Heard.objects.values_list("order_id", "signal"))


@pytest.mark.databases
def test_an_upgrade_keeps_every_row_and_what_it_means(release, staff):
    before, after = release.rows_before, release.rows()
    # Only the note that stood for a lease may go.
    [died] = [row for row in before["HistoryEntry"] if row["last_error"] == UNFINISHED]
    died["last_error"] = ""
    assert after == before

    assert all_attempts().get(metadata__cart=7) == latest("lost-answer")
    assert (latest("unsent").metadata, latest("1001").metadata) == ({"سبد": [1, 2], "coupon": 'A"1'}, {})
    refunded = latest("refunded")
    refunds = refunded.refunds.using(all_attempts().db).values_list("amount", "status", "completed_at")
    assert list(refunds) == [(50_000, "succeeded", refunded.refunded_at)]

    order = Order.objects.create(pk=1001)
    assert latest(order).order == order
    outcomes = {"1001": "paid", "refunded": "unpaid", "objection": "review", "pending": "waiting"}
    assert {order: latest(order).outcome for order in outcomes} == outcomes
    with pytest.raises(OrderAlreadyPaid):
        prepare(order)
    with pytest.raises(PaymentConflict):
        prepare("late")
    with pytest.raises(ReconciliationError):
        services.mark_refunded(latest("refunded"))
    assert prepare("unsent", metadata=latest("unsent").metadata).number == 1
    assert [prepare(order).number for order in ("pending", "failed", "refunded")] == [1, 2, 2]

    for row in after["PaymentAttempt"]:
        page = staff.get(reverse("admin:obh_django_paymentattempt_change", args=[row["id"]]))
        assert page.status_code == 200
        assert row["idempotency_key"] in page.text


def test_retry_pending_finishes_the_work_that_the_release_left_open(release, obh):
    call_command("retry-pending")

    attempts_before = release.rows_before["PaymentAttempt"]
    unsent = {
        row["idempotency_key"]: row["request_body"] for row in attempts_before if row["status"] == "started"
    }
    assert sorted((call.target, call.body) for call in obh.calls if call.kind == "create") == sorted(
        unsent.items()
    )
    paid = ["died", "failed-once", "failing", "lost-answer", "paid-unseen", "undelivered"]
    owed = [(order, "completed") for order in paid]
    owed = sorted([*owed, ("undelivered-failure", "failed"), ("watched", "needs_review")])
    assert signals_heard() == owed
    assert {(latest(order).outcome, latest(order).needs_review) for order in paid} == {("paid", False)}

    assert obh.retry_pending().backlog == 0
    assert signals_heard() == owed
    assert [obh.pay(order).outcome for order in ("unsent", "pending")] == ["paid", "paid"]


def test_staff_settle_what_the_release_put_before_them(release, obh):
    references = obh.server.ledger.orders
    for order in ("mismatch", "late", "objection"):
        assert services.accept_payment(latest(order), version=latest(order).version).outcome == "paid"
    assert services.mark_refunded(latest("duplicate")).refunded_at
    assert services.link_payment(latest("order-conflict"), references["order-conflict"]).outcome == "paid"
    linked = services.link_payment(latest("unlinked"), references["unlinked"])
    assert services.accept_payment(linked).outcome == "paid"
    for order in ("key-conflict", "other-conflict", "not-found"):
        assert services.close_attempt(latest(order)).status == "abandoned"
    obh.retry_pending("failing")  # Its receiver has been mended.

    assert not all_attempts().needing_review().exists()
    fulfilled = [order for order, signal in signals_heard() if signal == "completed"]
    assert fulfilled == ["failing", "late", "mismatch", "objection", "order-conflict", "unlinked"]
