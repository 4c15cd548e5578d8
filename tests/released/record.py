"""Wrote 0.2.0.json, and says what happened to each of its orders.

It runs only on that release: copy it into a checkout of commit f99f33d, and run `pytest tests/released/record.py`.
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
from obh_django.exceptions import CheckoutError, NeedsReview
from obh_django.providers import BANKS
from obh_django.services import trial
from tests.helpers import commits, meanwhile, prepare, raising, receiving, start
from tests.orders.models import Order, User

MOBILE = "09121234567"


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
        payment = self.books(tab)
        payment.receipt = "1" * tab.books.receipt_length
        tab.way_back, payment.receipt = tab.books.callback(payment, lapsed=False), ""
        tab.come_back()


def long_before(shop, obh, clock):
    staff = User.objects.create(email="maryam@shop.example")

    def close_overdue():
        clock.advance(minutes=31)
        services.close_attempt(shop.latest("sadad-late"), user=staff)

    with meanwhile(BANKS["sadad"], "take", close_overdue):
        shop.pay("sadad-late")

    def hear_that_it_went_back():
        shop.books(stray).state = "returned"
        services.sync_payment(shop.latest("mellat-stray"))
        shop.books(stray).state = "kept"

    stray = shop.tab("mellat-stray").pay()
    with meanwhile(BANKS["mellat"], "take", hear_that_it_went_back):
        stray.come_back()

    slow_tabs = []
    for bank in BANKS:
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
    for bank in BANKS:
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

    with dying_at("capture.claim"):
        shop.pay(f"{bank}-waiting")
    with dying_at("capture._verify"):
        shop.pay(f"{bank}-claimed")
    for fault in ("lost_request", "lost_answer"):
        with shop.fault(fault, "verify"):
            shop.pay(f"{bank}-{fault.replace('_', '-')}")
    tabs = shop.tab(f"{bank}-two-tabs"), obh.open_tab(f"{bank}-two-tabs")
    with shop.fault("lost_answer", "verify"):
        for tab in tabs:
            tab.pay().come_back()

    first, second = shop.tab(f"{bank}-paid"), obh.open_tab(f"{bank}-paid")
    first.pay().come_back()
    second.pay().come_back()
    shop.ways_back[f"{bank}-paid"] = first.way_back
    obh.fail(shop.start(f"{bank}-cancelled"))
    with suppress(Death), receiving(signals.payment_completed, raising(Death())):
        shop.pay(f"{bank}-undelivered")


def odd_payments(shop, obh):
    with shop.fault("lost_request", "settle"):
        shop.pay("mellat-unsettled")
    with shop.fault("provider_error", "open"):
        attempt = shop.start("sadad-rejected", prepare)
        for _ in range(3):
            with suppress(CheckoutError):
                services.sync_payment(attempt)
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
    tab = shop.tab("mellat-replayed").pay()
    shop.books(tab).state = "kept"
    tab.come_back()
    with receiving(signals.payment_completed, raising(NeedsReview("Sold out."))):
        shop.pay("zarinpal-objection")
    with suppress(AssertionError), receiving(signals.payment_completed, raising(ValueError("No mail."))):
        shop.pay("zarinpal-receiver-failed")

    with translation.override("fa"):
        obh.pay(start(Order.objects.create(pk=1001), description="چای", metadata={"سبد": [1, 2]}))
    shop.pay("mellat-erased")
    services.erase_personal_data("mellat-erased")
    obh.pay(
        trial.Trial(accounts.get("default"), "zarinpal", print).open(amount=None, mobile=None),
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

    for bank in ("zarinpal", "mellat", "digipay"):
        refund(f"{bank}-refunded")
        refund(f"{bank}-part-refunded", 20_000)
        refund(f"{bank}-refund-unanswered", fault="lost_answer")
    refund("mellat-refund-refused", fault="revoked_key")
    refund("digipay-refund-lost", fault="lost_request")
    obh.banks["digipay"].refund_status = 2
    refund("digipay-refund-registered", 20_000)
    obh.banks["digipay"].refund_status = 0
    attempt = shop.pay("mellat-refund-unsent")
    with dying_at("refund_calls.send"):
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
    with shop.fault("lost_request", "verify"):
        shop.pay("digipay-credit-claimed")
    obh.banks["digipay"].usual_type = 0


def further_accounts(shop, obh):
    shop.start("tea-unsent", prepare)
    shop.start("tea-at-the-bank")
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
    # Last, and never mended, so that what the release knows of this trouble is recorded.
    tab = shop.tab("books-bank-down", gateway="mellat").pay()
    obh.inject("lost_request", times=None, provider="mellat")
    tab.come_back()
    obh.inject("revoked_key", times=None, provider="zarinpal")
    with suppress(CheckoutError):
        shop.start("books-shop-refused", gateway="zarinpal")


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
def test_record(obh, clock):
    clock.moment = datetime.now(UTC).replace(microsecond=0) - timedelta(hours=2)
    obh.use_bank(*BANKS)
    obh.add_account("books", "mellat", "zarinpal")
    obh.add_account("tea")
    shop = Shop(obh)
    long_before(shop, obh, clock)
    for bank in BANKS:
        at_each_bank(shop, obh, bank)
    for stories in (odd_payments, refunds, credit, further_accounts):
        stories(shop, obh)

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
    (Path(__file__).parent / "0.2.0.json").write_text(f"{{{text}}}\n", encoding="utf-8")
