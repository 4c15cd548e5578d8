"""A database that release 0.2 or 0.3 left behind survives the upgrade, and its payments are finished.

Each file in released/ holds a release's rows, the stand-ins' books, and what that release made of those rows.
released/record.py says what happened to each order. Never record one again with newer code.
"""

import csv
import io
import json
from collections import Counter
from datetime import datetime

import pytest
from django.core.management import call_command
from django.urls import reverse
from django.utils import timezone
from django.utils.html import escape

from obh_django import services, signals
from obh_django.exceptions import OrderAlreadyPaid, OutcomeUnknown, PaymentConflict, ReconciliationError
from obh_django.models import HistoryEntry
from obh_django.testing.tabs import browse
from tests.helpers import commits, prepare, receiving
from tests.migrations.released import FOLDER, Release, all_attempts, as_stored, latest
from tests.orders.models import Heard, Order, User

pytestmark = [commits, pytest.mark.slow]

PRICE = 50_000
GATEWAYS_NUMBERS = ("Bank order number", "Refund number", "Refund reference")
LAST_MIGRATIONS = {"0.2.0": "0003_fill_from_first_release", "0.3.0": "0004_gateways"}

#: The customer has paid, and the shop has yet to fulfil the order.
OWED = (
    *("waiting", "claimed", "died-verifying", "lost-request", "lost-answer", "two-tabs", "unread", "unclear"),
    *("unsettled", "credit-claimed", "bank-down", "cannot-verify-0", "cannot-verify-1", "cannot-verify-2"),
    *("undelivered", "receiver-failed", "receiver-failing", "leased", "paid-unseen", "unconfirmed"),
)


class Shop(Release):
    """The shop's settings and its gateways' books, twenty seconds after the recording."""

    def __init__(self, version, obh, clock, settings):
        super().__init__(LAST_MIGRATIONS[version])
        text = (FOLDER / f"{version}.json").read_text(encoding="utf-8")
        self.recording = json.loads(text.replace(json.loads(text)["stand_ins_url"], obh.server.url))
        self.banks = list(self.recording["ledger"]["banks"])
        clock.moment = as_stored(datetime.fromisoformat(self.recording["recorded_at"]))
        clock.advance(seconds=20)
        obh.use_bank(*self.banks)
        obh.add_account("books", "mellat", "zarinpal", "sadad", "saman", "parsian")
        obh.add_account("tea")
        obh.add_account("keeps", "zibal")
        settings.OBH_ACCOUNTS["keeps"]["ZIBAL_LAZY"] = False
        obh.server.ledger.load(self.recording["ledger"])

    def fill(self):
        for attempt in self.recording["attempts"]:
            self.store(**attempt)
        for model, name in (("ProviderState", "provider_states"), ("Heartbeat", "heartbeats")):
            for row in self.recording[name]:
                self.insert(model, row)

    def orders(self, *stories):
        """An order's id is its gateway or account, and then its story. The later release has more of both."""
        ids = {attempt["order_id"] for attempt in self.recording["attempts"]}
        found = sorted(each for each in ids if each.partition("-")[2] in stories)
        assert found
        return found

    def at_each_bank(self, *stories):
        return [order for order in self.orders(*stories) if order.partition("-")[0] in self.banks]

    def come_back(self, order, **changes):
        """Make the request with which the gateway sent this order's customer back."""
        request = self.recording["ways_back"][order]
        return browse(**request | {"fields": request["fields"] | changes})


@pytest.fixture(params=LAST_MIGRATIONS)
def old_shop(request, obh, clock, settings):
    """Its database is still empty."""
    return Shop(request.param, obh, clock, settings)


@pytest.fixture
def shop(old_shop):
    with old_shop.schema():
        old_shop.fill()
    return old_shop


only_0_3 = pytest.mark.parametrize("old_shop", ["0.3.0"], indirect=True)


def heard(signal):
    return sorted(Heard.objects.filter(signal=signal).values_list("order_id", flat=True))


def calls(obh, kind):
    return [call for call in obh.calls if call.kind == kind]


def refunds_of(order):
    return latest(order).refunds.using(all_attempts().db)


def under_review():
    return {each.order_id: sorted(each.review_reasons) for each in all_attempts().needing_review()}


def assert_exports_as_released(export, lines):
    call_command("obh_export", export, stdout=(output := io.StringIO()))
    for now, released in zip(
        csv.DictReader(output.getvalue().splitlines()), csv.DictReader(lines), strict=True
    ):
        # Staff are no longer shown a number that the gateway does not have.
        hidden = {name: "" for name in GATEWAYS_NUMBERS if name in released and not now[name]}
        assert {name: now[name] for name in released} == released | hidden


def keep_running(clock, *gaps):
    """A pass of `retry-pending` after each of these numbers of seconds, on the schedule that the release stored."""
    for seconds in gaps:
        clock.advance(seconds=seconds)
        tally = services.retry_pending(workers=2)  # CI runs other tests on the same server.
        assert (tally.errors, tally.failed_deliveries) == (0, 0)
    return tally


@pytest.mark.databases
def test_an_upgrade_keeps_the_books_and_what_each_row_means(old_shop):
    with old_shop.schema():
        old_shop.fill()
        before = old_shop.rows()
        reviews = dict(old_shop.table("PaymentAttempt").values_list("pk", "review_reasons"))
    assert old_shop.rows() == before
    assert all(before.values())
    for attempt in all_attempts():
        assert attempt.review_reasons | {"stray": ""} == reviews[attempt.pk] | {"stray": ""}
        strays = [str(each.pk) for each in attempt.sessions if each.state == "stray"]
        assert attempt.review_reasons.get("stray", "").split() == strays

    meanings = {each.idempotency_key: [each.outcome, each.refunded_amount] for each in all_attempts()}
    assert meanings == old_shop.recording["meanings"]
    for export in ("statement", "attempts"):
        assert_exports_as_released(export, old_shop.recording[f"{export}.csv"])
    order = Order.objects.create(pk=1001)
    assert (latest(order).order, latest(order).metadata) == (order, {"سبد": [1, 2]})


def test_a_checkout_meets_what_the_release_left_of_its_order(shop):
    obstacles = {
        OrderAlreadyPaid: shop.orders("paid", "undelivered"),
        OutcomeUnknown: shop.orders("claimed", "died-verifying", "lost-request", "unclear"),
        PaymentConflict: ["sadad-late", "sadad-mismatch", "mellat-stray", "mellat-replayed", "tea-conflict"],
    }
    for error, orders in obstacles.items():
        for order in orders:
            with pytest.raises(error):
                prepare(order)
    numbers = {1: ("at-the-bank", "denied"), 2: ("cancelled", "returned", "abandoned", "closed")}
    for number, stories in numbers.items():
        for order in shop.at_each_bank(*stories):
            again = prepare(order, gateway=order.partition("-")[0], customer_mobile="09121234567")
            assert again.number == number, order


def test_every_page_opens(shop, staff, client):
    attempts = list(all_attempts())
    assert staff.get(reverse("admin:obh_django_paymentattempt_changelist")).status_code == 200
    for attempt in attempts:
        page = staff.get(reverse("admin:obh_django_paymentattempt_change", args=[attempt.pk]))
        assert f"Order {attempt.order_id}, attempt {attempt.number}" in page.text
        assert page.status_code == 200
    for attempt in attempts:
        urls = [attempt.get_absolute_url(), reverse("obh:status", args=[attempt.public_id])]
        if attempt.reference:
            urls.append(f"{reverse('obh:return')}?reference={attempt.reference}")
        for url in urls:
            assert client.get(url).status_code in (200, 302), (attempt, url)


def test_a_customer_who_is_at_the_gateway_during_the_upgrade_is_charged_once_and_served(shop, obh, client):
    on_the_way = shop.orders("on-the-way-back", "unreadable")
    for order in on_the_way * 2:
        assert shop.come_back(order).status_code == 302
    at_the_bank = shop.orders("at-the-bank", "over", "second-attempt", "no-second-page", "older-cancelled")
    at_the_bank += ["zarinpal-denied", "mellat-denied"]
    for order in at_the_bank:
        obh.pay(order)
    # The session that `start_payment` opened is still the first that the customer sees.
    unshown = shop.orders("unshown")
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


def test_a_customer_who_has_not_reached_the_gateway_can_still_pay(shop, obh, clock):
    clock.advance(minutes=1)
    stories = ("unsent", "unopened", "denied", "declined-once", "shop-refused", "paused", "down-0", "busy-0")
    for order in shop.orders(*stories):
        obh.open_tab(order).pay().come_back()
        assert (latest(order).number, latest(order).outcome, obh.kept(order)) == (1, "paid", PRICE), order


def test_a_receipt_from_before_the_upgrade_pays_nothing_again(shop, obh):
    for order in shop.at_each_bank("paid"):
        assert shop.come_back(order).status_code == 302
    for bank, field in (("mellat", "SaleReferenceId"), ("digipay", "trackingCode")):
        used = shop.recording["ways_back"][f"{bank}-paid"]["fields"][field]
        assert shop.come_back(f"{bank}-on-the-way-back", **{field: used}).status_code == 400
    assert (calls(obh, "verify"), heard("completed")) == ([], [])


@pytest.mark.parametrize(
    "old_shop", ["0.2.0", pytest.param("0.3.0", marks=pytest.mark.databases)], indirect=True
)
def test_the_worker_finishes_all_that_the_release_left_open(shop, obh, clock):
    reviews = under_review()
    # These gateways can be asked, so they need no callback.
    asked = [
        each
        for each in shop.at_each_bank("on-the-way-back")
        if obh.banks[each.partition("-")[0]].can_be_asked
    ]
    owed = {*shop.orders(*OWED), *asked} - {"tea-lost-answer"}  # That was the answer to its opening.
    delivered = HistoryEntry.objects.using(all_attempts().db).filter(
        signal="payment_completed", deliver_at=None
    )
    owed = sorted(owed - set(delivered.values_list("attempt__order_id", flat=True)))
    refunded = []
    with receiving(signals.payment_refunded, lambda attempt, **kwargs: refunded.append(attempt.order_id)):
        keep_running(clock, 0, 40, 90)
        assert {order: obh.kept(order) for order in owed} == dict.fromkeys(owed, PRICE) | {
            order: 2 * PRICE for order in owed if order == "keeps-two-tabs"
        }
        assert keep_running(clock, 600, 1800, 600, 1800, 60).backlog == 0
    assert heard("completed") == owed
    assert not all_attempts().open().exists()
    assert services.health().problems == ()

    # A refund is looked up where the gateway allows it, and never sent again.
    assert calls(obh, "refund") == []
    assert len(refunded) == len(set(refunded))
    made = {"zarinpal-refund-unanswered": PRICE, "digipay-refund-unanswered": PRICE}
    made |= {"digipay-refund-registered": 20_000, "sadad-marked-refunded": 20_000}
    assert {order: latest(order).refunded_amount for order in made if order in refunded} == made
    assert refunds_of("digipay-refund-lost").get().status == "failed"

    ended = shop.orders("unclear", "receiver-failing")
    reviews = {order: reasons for order, reasons in reviews.items() if order not in ended}
    reviews |= {"digipay-refund-lost": ["refund_failed"], "mellat-refund-unsent": ["refund_unclear"]}
    if "saman" in shop.banks:
        extra = ("unconfirmed", "surplus", "two-tabs", "second-unseen")
        reviews |= {f"keeps-{story}": ["stray"] for story in extra}
        reviews |= {"keeps-late-unseen": ["late"], "tea-late-unseen": ["late"]}
    assert under_review() == reviews

    assert len(calls(obh, "deliver")) == 1
    reported = Counter(json.loads(call.body)["data"]["orderId"] for call in calls(obh, "report"))
    assert reported.keys().isdisjoint(shop.orders("reported", "report-refused"))
    stories = ("paid", "cancelled", "closed", "undelivered", "lost-answer", "at-the-bank", "report-failing")
    unreported = [
        each for each in shop.orders(*stories) if each.startswith(("zarinpal", "sadad", "mellat", "digipay"))
    ]
    assert {order: reported[order] for order in unreported} == dict.fromkeys(unreported, 1)

    # Each gateway has kept exactly what our books say, but for the orders that staff have, or have settled by hand.
    by_hand = {*reviews, "sadad-marked-refunded", "keeps-dismissed"}
    booked = Counter()
    for each in all_attempts().exclude(order_id__in=by_hand):
        booked[each.order_id] += (each.received_amount or 0) - each.refunded_amount
    assert {order: obh.kept(order) for order in booked} == dict(booked)


def test_a_payment_from_before_the_upgrade_can_be_refunded_once(shop, obh, clock):
    for order in shop.orders("refunded", "part-refunded", "refund-unanswered"):
        if refunds_of(order).get().status != "failed":
            services.refund_payment(latest(order), amount=refunds_of(order).get().amount, key="return-1")
    with pytest.raises(ReconciliationError):
        services.refund_payment(latest("mellat-refund-refused"), key="return-1")
    assert calls(obh, "refund") == []

    clock.advance(minutes=1)  # Zarinpal has just refused the account "books", which gets one call a minute.
    whole = [
        each for each in shop.at_each_bank("paid") if obh.banks[each.partition("-")[0]].refunds != "none"
    ]
    whole += shop.orders("erased", "refund-refused", "credit", "basket")
    for order in [*whole, "zarinpal-reported", "mellat-part-refunded", "digipay-part-refunded", "books-paid"]:
        attempt = services.refund_payment(latest(order), key="return-2")
        assert (attempt.refunded_amount, obh.kept(order)) == (PRICE, 0), order


def test_digipay_hears_once_of_the_delivery_of_a_credit_purchase_from_before_the_upgrade(shop, obh):
    for order in ("digipay-paid", "digipay-credit-delivered"):
        services.confirm_delivery(latest(order))
    assert calls(obh, "deliver") == []
    for _ in range(2):
        assert not services.confirm_delivery(latest("digipay-credit")).needs_review
    assert len(calls(obh, "deliver")) == 1


def test_staff_settle_what_the_release_put_before_them(shop, obh):
    user = User.objects.create(email="maryam@shop.example")
    reviews = under_review()
    accepted = ["mellat-replayed", "sadad-late", "sadad-mismatch", "tea-late", "zarinpal-objection"]
    for order in accepted:
        assert services.accept_payment(latest(order), version=latest(order).version).outcome == "paid"
    closed = shop.orders("unclear", "conflict")
    for order in closed:
        assert services.close_attempt(latest(order), user=user).status == "abandoned"
    services.settle_refund(refunds_of("mellat-refund-unanswered").get(), succeeded=True)

    assert (heard("completed"), heard("abandoned")) == (accepted, closed)
    assert latest("mellat-refund-unanswered").refunded_amount == PRICE
    assert under_review().keys() == reviews.keys() - {*accepted, *closed, "mellat-refund-unanswered"}


@only_0_3
def test_a_completion_that_waited_for_a_whole_refund_is_sent_only_if_that_fails(shop, clock):
    order = "mellat-undelivered-refunding"
    clock.advance(minutes=10)
    services.retry_pending(order=order)
    assert heard("completed") == []
    services.settle_refund(refunds_of(order).get(), succeeded=False)
    clock.advance(minutes=10)
    services.retry_pending(order=order)
    assert heard("completed") == [order]


@only_0_3
def test_a_failed_refund_stays_before_staff_until_it_is_made_good(shop):
    attempt = services.mark_refunded(latest("digipay-refund-failed"), amount=10_000)
    assert list(attempt.review_reasons) == ["refund_failed"]
    assert not services.mark_refunded(attempt).needs_review
    assert not refunds_of("mellat-refund-refused").get().needs_review  # Its sender was told at once.


@only_0_3
def test_staff_can_still_see_why_a_payment_did_not_open(shop, staff):
    recorded = next(each for each in shop.recording["attempts"] if each["order_id"] == "books-shop-refused")
    page = staff.get(
        reverse("admin:obh_django_paymentattempt_change", args=[latest("books-shop-refused").pk])
    )
    assert escape(recorded["sessions"][-1]["detail"]) in page.text
    assert latest("failed-over").last_error == ""


@only_0_3
def test_an_open_attempt_keeps_its_accounts_window(old_shop, obh, clock, settings):
    settings.OBH_ACCOUNTS["books"]["CHECKOUT_WINDOW"] = 7200
    settings.OBH_ACCOUNTS["tea"]["CHECKOUT_WINDOW"] = "unreadable"
    with old_shop.schema():
        old_shop.fill()
    del settings.OBH_ACCOUNTS["tea"]["CHECKOUT_WINDOW"]
    clock.advance(hours=1)
    orders = ("books-shop-refused", "saman-unsent", "tea-unsent")
    for order in orders:
        services.retry_pending(order=order)
    assert [latest(order).status for order in orders] == ["started", "abandoned", "abandoned"]
    # Its checkout chose Zarinpal. Mellat is the default.
    assert obh.pay("books-shop-refused").gateway == "zarinpal"


@only_0_3
def test_a_paid_tab_that_waited_for_no_claim_goes_back_if_its_order_has_since_been_paid(old_shop, obh, clock):
    order = "mellat-waiting"
    with old_shop.schema():
        old_shop.fill()
        attempts = old_shop.table("PaymentAttempt")
        attempts.filter(order_id=order).update(number=2)
        attempts.filter(order_id="mellat-paid").update(order_id=order)
    clock.advance(minutes=31)
    services.retry_pending(order=order)
    assert (latest(order).status, calls(obh, "verify")) == ("abandoned", [])


@pytest.mark.databases
@only_0_3
def test_what_release_0_1_wrote_beside_a_later_one_is_booked(old_shop):
    """It set no `booked_at`, and stored no refund."""
    at = timezone.now()
    with old_shop.schema():
        old_shop.fill()
        paid = old_shop.table("PaymentAttempt").filter(order_id__in=["tea-paid", "mellat-part-refunded"])
        paid.update(booked_at=None, pays_order=None, refunded_at=at)
    for order, amounts in {"tea-paid": [PRICE], "mellat-part-refunded": [20_000, 30_000]}.items():
        attempt, refunds = latest(order), list(refunds_of(order).filter(status="succeeded"))
        assert (attempt.booked_at, attempt.refunded_amount) == (attempt.completed_at, PRICE)
        assert ([each.amount for each in refunds], refunds[-1].completed_at) == (amounts, at)
