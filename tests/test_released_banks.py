"""A database that release 0.2.0 left behind survives the upgrade, and its payments at the banks are finished.

released/0.2.0.json holds that release's rows, the stand-ins' books, and what it made of those rows.
released/record.py says what happened to each order. Never record it again with newer code.
"""

import csv
import io
import json
from collections import Counter
from datetime import datetime

import pytest
from django.core.management import call_command
from django.test import Client
from django.urls import reverse

from obh_django import services, signals
from obh_django.exceptions import OrderAlreadyPaid, OutcomeUnknown, PaymentConflict, ReconciliationError
from tests.helpers import commits, prepare, receiving
from tests.orders.models import Heard, Order, User
from tests.released import FOLDER, Release, all_attempts, as_stored, latest

pytestmark = [commits, pytest.mark.slow]

BANKS = ("zarinpal", "sadad", "mellat", "digipay")
PRICE = 50_000
TEXT = (FOLDER / "0.2.0.json").read_text(encoding="utf-8")
RECORDING = json.loads(TEXT)


def at_each_bank(*stories):
    return [f"{bank}-{story}" for bank in BANKS for story in stories]


#: The customer has paid, and the shop has yet to fulfil the order. Zarinpal and OBH can be asked without a callback.
OWED = [
    *at_each_bank("waiting", "claimed", "lost-request", "lost-answer", "two-tabs", "unclear", "undelivered"),
    *("mellat-unsettled", "digipay-credit-claimed", "books-bank-down", "zarinpal-receiver-failed"),
    *("zarinpal-on-the-way-back", "tea-paid-unseen"),
]


def fill(release, obh):
    recording = json.loads(TEXT.replace(RECORDING["stand_ins_url"], obh.server.url))
    for attempt in recording["attempts"]:
        release.store(**attempt)
    for model, name in (("ProviderState", "provider_states"), ("Heartbeat", "heartbeats")):
        for row in recording[name]:
            release.insert(model, row)
    obh.server.ledger.load(recording["ledger"])


@pytest.fixture
def release(obh, clock):
    """The shop's settings, twenty seconds after the recording, and an empty database."""
    clock.moment = as_stored(datetime.fromisoformat(RECORDING["recorded_at"]))
    clock.advance(seconds=20)
    obh.use_bank(*BANKS)
    obh.add_account("books", "mellat", "zarinpal")
    obh.add_account("tea")
    return Release("0003_fill_from_first_release")


@pytest.fixture(params=["stored before migrate", "stored after migrate"])
def _upgraded(request, release, obh):
    """The release goes on running during a deploy, so it also stores rows that no migration sees."""
    if request.param == "stored before migrate":
        with release.schema():
            fill(release, obh)
    else:
        fill(release, obh)


upgraded = pytest.mark.usefixtures("_upgraded")


def heard(signal):
    return sorted(Heard.objects.filter(signal=signal).values_list("order_id", flat=True))


def calls(obh, kind):
    return [call for call in obh.calls if call.kind == kind]


def refunds_of(order):
    return latest(order).refunds.using(all_attempts().db)


def come_back(order, **changes):
    """Make the request with which the bank sent this order's customer back."""
    request = RECORDING["ways_back"][order]
    send = Client().get if request["method"] == "GET" else Client().post
    return send(request["url"], request["fields"] | changes)


def keep_running(clock, *gaps):
    """A pass of `retry-pending` after each of these numbers of seconds, on the schedule that the release stored."""
    for seconds in gaps:
        clock.advance(seconds=seconds)
        tally = services.retry_pending()
        assert (tally.errors, tally.failed_deliveries) == (0, 0)
    return tally


def test_an_upgrade_keeps_every_column_and_what_it_means(release, obh):
    with release.schema():
        fill(release, obh)
        before = release.rows()
    assert release.rows() == before
    assert all(before.values())

    meanings = {each.idempotency_key: [each.outcome, each.refunded_amount] for each in all_attempts()}
    assert meanings == RECORDING["meanings"]
    order = Order.objects.create(pk=1001)
    assert (latest(order).order, latest(order).metadata) == (order, {"سبد": [1, 2]})
    obstacles = {
        OrderAlreadyPaid: at_each_bank("paid", "undelivered"),
        OutcomeUnknown: at_each_bank("claimed", "lost-answer", "unclear"),
        PaymentConflict: ["sadad-late", "sadad-mismatch", "mellat-stray", "mellat-replayed", "tea-conflict"],
    }
    for error, orders in obstacles.items():
        for order in orders:
            with pytest.raises(error):
                prepare(order)
    for bank in BANKS:
        again = {"gateway": bank, "customer_mobile": "09121234567"}
        stories = ("at-the-bank", "denied", "cancelled", "returned", "abandoned", "closed")
        assert [prepare(f"{bank}-{story}", **again).number for story in stories] == [1, 1, 2, 2, 2, 2]


@upgraded
def test_the_books_export_as_they_did_with_any_new_column_last():
    for export in ("statement", "attempts"):
        call_command("obh_export", export, stdout=(output := io.StringIO()))
        released = list(csv.reader(RECORDING[f"{export}.csv"]))
        assert [row[: len(released[0])] for row in csv.reader(output.getvalue().splitlines())] == released


def test_every_page_opens(release, obh, staff, client):
    with release.schema():
        fill(release, obh)
    attempts = list(all_attempts())
    assert staff.get(reverse("admin:obh_django_paymentattempt_changelist")).status_code == 200
    for attempt in attempts:
        page = staff.get(reverse("admin:obh_django_paymentattempt_change", args=[attempt.pk]))
        assert attempt.idempotency_key in page.text
        assert page.status_code == 200
    for attempt in attempts:
        urls = [attempt.get_absolute_url(), reverse("obh:status", args=[attempt.public_id])]
        if attempt.reference:
            urls.append(f"{reverse('obh:return')}?reference={attempt.reference}")
        for url in urls:
            assert client.get(url).status_code in (200, 302), (attempt, url)


@upgraded
def test_a_customer_who_is_at_the_bank_during_the_upgrade_is_charged_once_and_served(obh, client):
    on_the_way = at_each_bank("on-the-way-back")
    for order in on_the_way * 2:
        assert come_back(order).status_code == 302
    at_the_bank = [*at_each_bank("at-the-bank"), "failed-over", "sadad-second-attempt", "tea-at-the-bank"]
    at_the_bank += ["books-at-the-bank", "mellat-no-second-page", "zarinpal-denied", "mellat-denied"]
    for order in at_the_bank:
        obh.pay(order)
    # The session that `start_payment` opened is still the first that the customer sees.
    unshown = at_each_bank("unshown")
    for order in unshown:
        obh.open_tab(order).pay().come_back()
    assert calls(obh, "open") == calls(obh, "create") == []

    orders = sorted(on_the_way + at_the_bank + unshown)
    assert {order: (latest(order).outcome, obh.kept(order)) for order in orders} == dict.fromkeys(
        orders, ("paid", PRICE)
    )
    assert heard("completed") == orders
    attempt = latest("sadad-at-the-bank")
    page = client.get(reverse("obh:return"), {"reference": attempt.reference})
    assert page.url == f"/thanks/{attempt.public_id}/"


@upgraded
def test_a_customer_who_has_not_reached_the_bank_can_still_pay(obh):
    orders = [*at_each_bank("unsent", "unopened", "denied"), "tea-unsent", "books-shop-refused"]
    for order in orders:
        obh.open_tab(order).pay().come_back()
        assert (latest(order).number, latest(order).outcome, obh.kept(order)) == (1, "paid", PRICE), order


@upgraded
def test_a_receipt_from_before_the_upgrade_pays_nothing_again(obh):
    for order in at_each_bank("paid"):
        assert come_back(order).status_code == 302
    for bank, field in (("mellat", "SaleReferenceId"), ("digipay", "trackingCode")):
        used = RECORDING["ways_back"][f"{bank}-paid"]["fields"][field]
        assert come_back(f"{bank}-on-the-way-back", **{field: used}).status_code == 400
    assert (calls(obh, "verify"), heard("completed")) == ([], [])


@upgraded
def test_retry_pending_finishes_all_that_the_release_left_open(obh, clock):
    under_review = set(all_attempts().needing_review().values_list("order_id", flat=True))
    refunded = []
    with receiving(signals.payment_refunded, lambda attempt, **kwargs: refunded.append(attempt.order_id)):
        keep_running(clock, 0, 40, 90)
        assert heard("completed") == sorted(OWED)
        assert {order: obh.kept(order) for order in OWED} == dict.fromkeys(OWED, PRICE)
        assert keep_running(clock, 600, 1800, 600, 60).backlog == 0
    assert heard("completed") == sorted(OWED)
    assert not all_attempts().open().exists()
    assert services.health().problems == ()

    # A refund is looked up where the bank allows it, and never sent again.
    made = ["zarinpal-refund-unanswered", "digipay-refund-unanswered", "digipay-refund-registered"]
    assert sorted(refunded) == sorted([*made, "sadad-marked-refunded"])
    assert [latest(order).refunded_amount for order in made] == [PRICE, PRICE, 20_000]
    assert refunds_of("digipay-refund-lost").get().status == "failed"
    assert calls(obh, "refund") == []
    assert set(all_attempts().needing_review().values_list("order_id", flat=True)) == (
        under_review - set(at_each_bank("unclear")) | {"digipay-refund-lost", "mellat-refund-unsent"}
    )

    assert len(calls(obh, "deliver")) == 1
    reported = Counter(json.loads(call.body)["data"]["orderId"] for call in calls(obh, "report"))
    assert reported.keys().isdisjoint(at_each_bank("reported"))
    unreported = at_each_bank("paid", "cancelled", "closed", "undelivered", "lost-answer", "at-the-bank")
    assert {order: reported[order] for order in unreported} == dict.fromkeys(unreported, 1)

    # The banks have kept exactly what the books say, and the one payment that no attempt could hold.
    services.settle_refund(refunds_of("mellat-refund-unanswered").get(), succeeded=True)
    booked = sum((each.received_amount or 0) - each.refunded_amount for each in all_attempts())
    returned_by_hand = latest("sadad-marked-refunded").refunded_amount
    assert obh.kept() == booked + returned_by_hand + obh.kept("mellat-stray")


@upgraded
def test_a_payment_from_before_the_upgrade_can_be_refunded_once(obh, clock):
    for bank in ("zarinpal", "mellat", "digipay"):
        for story in ("refunded", "part-refunded", "refund-unanswered"):
            services.refund_payment(latest(f"{bank}-{story}"), key="return-1")
    with pytest.raises(ReconciliationError):
        services.refund_payment(latest("mellat-refund-refused"), key="return-1")
    assert calls(obh, "refund") == []

    clock.advance(minutes=1)  # Zarinpal has just refused the account "books", which gets one call a minute.
    whole = ["zarinpal-paid", "zarinpal-reported", "mellat-paid", "mellat-erased", "mellat-refund-refused"]
    for order in [*whole, "mellat-part-refunded", "digipay-part-refunded", "digipay-credit", "books-paid"]:
        attempt = services.refund_payment(latest(order), key="return-2")
        assert (attempt.refunded_amount, obh.kept(order)) == (PRICE, 0), order


@upgraded
def test_digipay_hears_once_of_the_delivery_of_a_credit_purchase_from_before_the_upgrade(obh):
    for order in ("digipay-paid", "digipay-credit-delivered"):
        services.confirm_delivery(latest(order))
    assert calls(obh, "deliver") == []
    for _ in range(2):
        assert not services.confirm_delivery(latest("digipay-credit")).needs_review
    assert len(calls(obh, "deliver")) == 1


@upgraded
def test_staff_settle_what_the_release_put_before_them(obh, clock):
    user = User.objects.create(email="maryam@shop.example")
    accepted = ["mellat-replayed", "sadad-late", "sadad-mismatch", "tea-late", "zarinpal-objection"]
    for order in accepted:
        assert services.accept_payment(latest(order), version=latest(order).version).outcome == "paid"
    closed = [*at_each_bank("unclear"), "tea-conflict"]
    for order in closed:
        assert services.close_attempt(latest(order), user=user).status == "abandoned"
    services.settle_refund(refunds_of("mellat-refund-unanswered").get(), succeeded=True)

    assert (heard("completed"), heard("abandoned")) == (accepted, sorted(closed))
    assert latest("mellat-refund-unanswered").refunded_amount == PRICE
    # These two are settled in the bank's panel.
    left = all_attempts().needing_review().values_list("order_id", flat=True)
    assert sorted(left) == ["mellat-closed-by-code", "mellat-stray"]
