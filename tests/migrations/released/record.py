"""Wrote 0.3.0.json, and says what happened to each of its orders. Those of 0.2.0.json are named in the same way.

It runs only on that release: copy it over tests/released/record.py in a checkout of commit 925be1a, and give
pytest that path. The file that it replaces there wrote 0.2.0.json.
"""

import io
import json
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest import mock

from django.core.management import call_command
from django.test import Client
from django.utils import translation

from obh_django import accounts, models, services, signals
from obh_django.exceptions import CheckoutError, NeedsReview, RefusePayment
from obh_django.providers import Busy, Declined
from obh_django.providers.registry import BANKS
from obh_django.services import review
from obh_django.services.bank import trial
from obh_django.testing.tabs import browse
from tests.helpers import commits, meanwhile, prepare, raising, receiving, start
from tests.orders.models import Order, User

MOBILE = "09121234567"
#: These get the stories that take half an hour.
FIRST_BANKS = ("zarinpal", "sadad", "mellat", "digipay")


class Death(BaseException):
    """Plays a process that is killed."""


@contextmanager
def dying_at(name):
    with mock.patch(f"obh_django.services.{name}", side_effect=Death), suppress(Death):
        yield


class Shop:
    def __init__(self, obh):
        self.obh, self.ways_back = obh, {}

    def start(self, order, begin=start, **details):
        """An order's id begins with its bank, or else with its account."""
        place = order.split("-")[0]
        where = {"gateway": place} if place in BANKS else {"account": place}
        return begin(order, customer_mobile=MOBILE, **where, **details)

    def tab(self, order, **details):
        return self.obh.open_tab(self.start(order, **details))

    def pay(self, order):
        return self.obh.pay(self.start(order))

    def books(self, tab):
        return tab.books.payments[tab.token]

    def latest(self, order):
        return models.PaymentAttempt.objects.for_order(order).last()

    @contextmanager
    def fault(self, name, on, provider=None):
        self.obh.inject(name, times=None, on=on, provider=provider)
        with suppress(CheckoutError):
            yield
        self.obh.come_up()

    def forge_callback(self, tab):
        tab.way_back = tab.books.forge(tab.token)
        tab.come_back()

    def two_paid_tabs(self, order):
        return [tab.pay() for tab in (self.tab(order), self.obh.open_tab(order))]

    def unreadable_callback(self, tab):
        """As after a redirect, which drops the fields."""
        browse("GET", tab.way_back.url)


def long_before(shop, obh, clock):
    staff = User.objects.create(email="maryam@shop.example")

    def close_overdue():
        clock.advance(minutes=31)
        services.close_attempt(shop.latest("sadad-late"), user=staff)

    with meanwhile(BANKS["sadad"], "verify", close_overdue):
        shop.pay("sadad-late")

    def hear_that_it_went_back():
        shop.books(stray).state = "returned"
        services.sync_payment(shop.latest("mellat-stray"))
        shop.books(stray).state = "kept"

    stray = shop.tab("mellat-stray").pay()
    with meanwhile(BANKS["mellat"], "verify", hear_that_it_went_back):
        stray.come_back()

    for order in ("keeps-unconfirmed", "keeps-dismissed"):
        first, second = shop.two_paid_tabs(order)
        first.come_back()
        with shop.fault("lost_request", "verify"):
            second.come_back()
    attempt = shop.pay("digipay-refund-failed")
    with shop.fault("lost_request", "refund"):
        services.refund_payment(attempt, key="return-1")
    attempt = shop.pay("zarinpal-report-refused")
    obh.server.reports[attempt.reference] = {"amount": "1", "status": "completed", "orderId": "1"}

    slow_tabs = []
    for bank in FIRST_BANKS:
        shop.pay(f"{bank}-reported")
        shop.tab(f"{bank}-abandoned")
        slow_tabs.append(shop.tab(f"{bank}-returned").pay())
        for story, fault in {"unclear": "lost_answer", "closed": "lost_request"}.items():
            with shop.fault(fault, "verify"):
                shop.pay(f"{bank}-{story}")
    with shop.fault("lost_request", "verify"):
        shop.pay("mellat-closed-by-code")
    clock.advance(minutes=21)
    for tab in slow_tabs:
        tab.come_back()
    clock.advance(minutes=10)
    with shop.fault("lost_request", "verify"):
        obh.retry_pending()
    obh.retry_pending("digipay-refund-failed")
    review.dismiss_review(shop.latest("keeps-dismissed"), user=staff)
    for bank in FIRST_BANKS:
        services.close_attempt(shop.latest(f"{bank}-closed"), user=staff, note="The panel shows it returned.")
    services.close_attempt(shop.latest("mellat-closed-by-code"))


def at_each_bank(shop, obh, bank):
    shop.start(f"{bank}-unsent", prepare)
    with shop.fault("lost_answer", "open"):
        shop.start(f"{bank}-unopened")
    shop.start(f"{bank}-unshown")
    shop.tab(f"{bank}-at-the-bank", success_url="/thanks/{public_id}/")
    shop.ways_back[f"{bank}-on-the-way-back"] = shop.tab(f"{bank}-on-the-way-back").pay().way_back
    shop.forge_callback(shop.tab(f"{bank}-denied"))

    with dying_at("bank.capture._verify"):
        shop.pay(f"{bank}-claimed")
    with dying_at("bank.capture._complete"):
        shop.pay(f"{bank}-died-verifying")
    with mock.patch.object(BANKS[bank], "read_callback", side_effect=ZeroDivisionError):
        shop.pay(f"{bank}-unread")
    for fault in ("lost_request", "lost_answer"):
        with shop.fault(fault, "verify"):
            shop.pay(f"{bank}-{fault.replace('_', '-')}")
    tabs = shop.two_paid_tabs(f"{bank}-two-tabs")
    with shop.fault("lost_answer", "verify"):
        for tab in tabs:
            tab.come_back()

    first, second = shop.tab(f"{bank}-paid"), obh.open_tab(f"{bank}-paid")
    first.pay().come_back()
    second.pay().come_back()
    shop.ways_back[f"{bank}-paid"] = first.way_back
    obh.fail(shop.start(f"{bank}-cancelled"))
    with suppress(Death), receiving(signals.payment_completed, raising(Death())):
        shop.pay(f"{bank}-undelivered")


def tabs_and_lost_sales(shop, obh):
    # A forged claim has ended, and the process dies before the paid tab behind it is claimed.
    forged, paid = shop.tab("mellat-waiting"), obh.open_tab("mellat-waiting")
    with dying_at("bank.capture._verify"):
        shop.forge_callback(forged)
    with dying_at("bank.capture.log"):
        paid.pay().come_back()
        services.sync_payment(shop.latest("mellat-waiting"))

    older, _newer = shop.tab("saman-older-cancelled"), obh.open_tab("saman-older-cancelled")
    older.cancel().come_back()
    older, newer = shop.tab("saman-newer-cancelled"), obh.open_tab("saman-newer-cancelled")
    newer.cancel().come_back()
    older.pay().come_back()
    with dying_at("bank._end_if_over"):
        obh.fail(shop.start("saman-cancelled-and-died"))
    shop.tab("sadad-wrong-card", national_id="0012345679").pay(card_owner="0499370899").come_back()
    with receiving(signals.before_capture, raising(RefusePayment("Sold out."))):
        shop.pay("saman-unwanted")

    tab = shop.tab("sepehr-unreadable").pay()
    shop.unreadable_callback(tab)
    shop.ways_back["sepehr-unreadable"] = tab.way_back
    tab = shop.tab("sepehr-unreadable-then-late").pay()
    shop.unreadable_callback(tab)
    services.close_attempt(shop.latest("sepehr-unreadable-then-late"))
    tab.come_back()

    with mock.patch.object(BANKS["saman"], "read_callback", side_effect=ZeroDivisionError):
        obh.fail(shop.start("saman-unread-cancel"))
        tab = shop.tab("saman-unread-late").pay()
        services.close_attempt(shop.latest("saman-unread-late"))
        tab.come_back()


def kept_money(shop, obh):
    """The account "keeps" has a Zibal that keeps money which is never verified."""
    for tab in shop.two_paid_tabs("keeps-stray"):
        tab.come_back()
    first, second = shop.two_paid_tabs("keeps-surplus")
    first.come_back()
    with shop.fault("lost_answer", "verify"):
        second.come_back()
    with shop.fault("lost_request", "verify"):
        for tab in shop.two_paid_tabs("keeps-two-tabs"):
            tab.come_back()
    shop.two_paid_tabs("keeps-second-unseen")[0].come_back()
    tab = shop.tab("keeps-late-unseen")
    services.close_attempt(shop.latest("keeps-late-unseen"))
    tab.pay()


def failing_signals(shop, obh):
    with receiving(signals.payment_completed, raising(ValueError("No mail."))):
        for order, retries in {"zarinpal-receiver-failed": 0, "saman-receiver-failing": 5}.items():
            with suppress(AssertionError):
                shop.pay(order)
            for _ in range(retries):
                obh.retry_pending(order)
    with receiving(signals.payment_completed, raising(Death())):
        for order in ("saman-leased", "mellat-undelivered-refunding"):
            with suppress(Death):
                shop.pay(order)
        with suppress(Death):
            obh.retry_pending("saman-leased")
    with shop.fault("lost_answer", "refund"), shop.fault("lost_request", "inquire"):
        services.refund_payment(shop.latest("mellat-undelivered-refunding"), key="return-1")
    with suppress(Death), receiving(signals.payment_failed, raising(Death())):
        obh.fail(shop.start("saman-undelivered-failure"))


def odd_payments(shop, obh):
    with shop.fault("lost_request", "settle"):
        shop.pay("mellat-unsettled")
    with shop.fault("provider_error", "open"):
        attempt = shop.start("sadad-rejected", prepare)
        for _ in range(3):
            with suppress(CheckoutError):
                services.sync_payment(attempt)
    with shop.fault("provider_error", "open"):
        shop.start("sadad-declined-once")
    with shop.fault("provider_error", "open", "zarinpal"):
        obh.open_tab(start("failed-over"))
    shop.tab("mellat-no-second-page")
    with shop.fault("outage", "open"):
        Client().get(shop.latest("mellat-no-second-page").get_absolute_url())
    services.sync_payment(obh.fail(shop.start("zarinpal-lapsed"), come_back=False))
    obh.fail(shop.start("sadad-second-attempt"))
    shop.tab("sadad-second-attempt")

    tab = shop.tab("sadad-mismatch").pay()
    shop.books(tab).amount = 40_000
    tab.come_back()
    for order in ("mellat-replayed", "mellat-not-received"):
        tab = shop.tab(order).pay()
        shop.books(tab).state = "kept"
        tab.come_back()
    review.mark_not_received(shop.latest("mellat-not-received"))
    shop.books(tab).state = "returned"
    with receiving(signals.payment_completed, raising(NeedsReview("Sold out."))):
        shop.pay("zarinpal-objection")
    shop.pay("zarinpal-report-failing")
    with shop.fault("internal_error", "report"):
        obh.retry_pending("zarinpal-report-failing")

    shares = {"IR430120000000000000000001": 45_000, "IR160120000000000000000002": 5_000}
    shop.tab("zibal-restricted", national_id="0012345679", shares=shares)
    items = [{"name": "چای", "quantity": 2, "unit_amount": 25_000, "id": 71}]
    obh.pay(shop.start("snapppay-basket", items=items))

    with translation.override("fa"):
        obh.pay(start(Order.objects.create(pk=1001), description="چای", metadata={"سبد": [1, 2]}))
    shop.pay("mellat-erased")
    services.erase_personal_data("mellat-erased")
    obh.pay(
        trial.Trial(accounts.get("default"), "zarinpal", print).open(
            amount=None, mobile=None, national_id=None
        ),
        come_back=False,
    )


def refunds(shop, obh):
    def refund(order, amount=None, fault=None):
        attempt = shop.pay(order)
        if fault:
            obh.inject("lost_request", times=None, on="refund_lookup")
            obh.inject(fault, on="refund")
        if fault == "lost_answer":
            obh.inject("lost_request", times=None, on="inquire")
        with suppress(CheckoutError):
            services.refund_payment(attempt, amount=amount, key="return-1")
        obh.come_up()

    for bank, stand_in in obh.banks.items():
        if stand_in.refunds != "none":
            refund(f"{bank}-refunded")
            refund(f"{bank}-refund-unanswered", fault="lost_answer")
        if stand_in.refunds == "partial":
            refund(f"{bank}-part-refunded", 20_000)
    refund("mellat-refund-refused", fault="revoked_key")
    refund("digipay-refund-lost", fault="lost_request")
    obh.banks["digipay"].refund_status = 2
    refund("digipay-refund-registered", 20_000)
    obh.banks["digipay"].refund_status = 0
    attempt = shop.pay("mellat-refund-unsent")
    with dying_at("bank.refunding.send"):
        services.refund_payment(attempt, key="return-1")
    attempt = shop.pay("sadad-marked-refunded")
    with suppress(Death), receiving(signals.payment_refunded, raising(Death())):
        services.mark_refunded(attempt, amount=20_000)


def credit(shop, obh):
    obh.banks["digipay"].usual_type = 5
    shop.pay("digipay-credit")
    services.confirm_delivery(shop.pay("digipay-credit-delivered"))
    attempt = shop.pay("digipay-credit-notice")
    with shop.fault("lost_request", "deliver"):
        services.confirm_delivery(attempt)
    with mock.patch.object(BANKS["digipay"], "confirm_delivery", return_value=Declined(message="No.")):
        services.confirm_delivery(shop.pay("digipay-credit-refused"))
    with shop.fault("lost_request", "verify"):
        shop.pay("digipay-credit-claimed")
    obh.banks["digipay"].usual_type = 0


def further_accounts(shop, obh):
    shop.start("tea-unsent", prepare)
    with shop.fault("lost_answer", "create"):
        shop.start("tea-lost-answer")
    shop.start("tea-at-the-bank")
    obh.pay(services.close_attempt(shop.start("tea-late-unseen")), come_back=False)
    attempt = shop.start("tea-unconfirmed")
    with shop.fault("lost_request", "read"):
        obh.pay(attempt)
    obh.pay(shop.start("tea-paid-unseen"), come_back=False)
    shop.pay("tea-paid")
    obh.pay(services.close_attempt(shop.start("tea-late")))
    with shop.fault("order_conflict", "create"):
        shop.start("tea-conflict")
    attempt = shop.start("tea-expired")
    obh.server.ledger.payments[attempt.reference]["status"] = "expired"
    services.sync_payment(attempt)

    shop.pay("books-paid")
    shop.tab("books-at-the-bank")


def trouble(shop, obh):
    """Last, and never mended, so that what the release knows of each kind of trouble is recorded."""
    tabs = [shop.tab(f"books-cannot-verify-{number}", gateway="mellat").pay() for number in range(3)]
    obh.inject("lost_request", times=None, provider="mellat")
    for tab in tabs:
        tab.come_back()
    for story, gateway, fault, orders in (
        ("shop-refused", "zarinpal", "revoked_key", [""]),
        ("paused", "sadad", "rate_limited", [""]),
        ("down", "saman", "lost_request", ["-0", "-1", "-2"]),
    ):
        obh.inject(fault, times=None, provider=gateway)
        for suffix in orders:
            with suppress(CheckoutError):
                shop.start(f"books-{story}{suffix}", gateway=gateway)
    for number in range(3):
        with mock.patch.object(BANKS["parsian"], "open", side_effect=Busy("-1")), suppress(CheckoutError):
            shop.start(f"books-busy-{number}", gateway="parsian")


def columns(row):
    """Without ids, or columns that hold their default."""
    values = {}
    for field in row._meta.concrete_fields:
        value = getattr(row, field.attname)
        if not (field.primary_key or field.is_relation or value == field.get_default()):
            values[field.name] = bytes(value).decode() if field.name == "request_body" else value
    return values


def written(attempt):
    refunds = list(attempt.refunds.all())
    return columns(attempt) | {
        "sessions": [columns(each) for each in attempt.bank_sessions.all()],
        "refunds": [columns(each) for each in refunds],
        "reports": [columns(each) for each in models.Report.objects.filter(attempt=attempt)],
        "history": [
            columns(each) | ({"refund": refunds.index(each.refund)} if each.refund else {})
            for each in attempt.history.all()
        ],
    }


def exported(kind):
    call_command("obh_export", kind, stdout=(output := io.StringIO()))
    return output.getvalue().splitlines()


def as_json(value):
    def as_text(other):
        return other.isoformat() if isinstance(other, datetime) else str(other)

    if isinstance(value, list):
        return "[\n" + ",\n".join(map(as_json, value)) + "]"
    return json.dumps(value, default=as_text, ensure_ascii=False, separators=(",", ":"))


@commits
def test_record(obh, clock, settings):
    clock.moment = datetime.now(UTC).replace(microsecond=0) - timedelta(hours=2)
    obh.use_bank(*BANKS)
    obh.add_account("books", "mellat", "zarinpal", "sadad", "saman", "parsian")
    obh.add_account("keeps", "zibal")
    settings.OBH_ACCOUNTS["keeps"]["ZIBAL_LAZY"] = False
    obh.add_account("tea")
    shop = Shop(obh)
    long_before(shop, obh, clock)
    for bank in BANKS:
        at_each_bank(shop, obh, bank)
    for stories in (tabs_and_lost_sales, kept_money, failing_signals, odd_payments, refunds, credit):
        stories(shop, obh)
    further_accounts(shop, obh)
    trouble(shop, obh)
    assert set(models.BankSession.objects.values_list("state", flat=True)) == set(models.SessionState)
    assert set(models.BankSession.objects.values_list("loss", flat=True)) == {"", *models.Loss}

    attempts = list(models.PaymentAttempt.objects.all())
    recording = {
        "recorded_at": clock(),
        "stand_ins_url": obh.server.url,
        "attempts": [written(each) for each in attempts],
        "provider_states": [columns(each) for each in models.ProviderState.objects.all()],
        "heartbeats": [columns(each) for each in models.Heartbeat.objects.all()],
        "meanings": {each.idempotency_key: [each.outcome, each.refunded_amount] for each in attempts},
        "statement.csv": exported("statement"),
        "attempts.csv": exported("attempts"),
        "ways_back": {order: vars(request) for order, request in shop.ways_back.items()},
        "ledger": obh.server.ledger.dump(),
    }
    text = ",\n".join(f'"{name}":{as_json(value)}' for name, value in recording.items())
    (Path(__file__).parent / "0.3.0.json").write_text(f"{{{text}}}\n", encoding="utf-8")
