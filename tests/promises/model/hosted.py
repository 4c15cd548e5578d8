"""The steps of a shop that pays through hosted OBH, checked against OBH's ledger."""

from collections import defaultdict
from contextlib import suppress
from datetime import timedelta

from django.conf import settings
from django.db import transaction
from django.test import Client
from django.utils import timezone

from obh_django import services
from obh_django.exceptions import CheckoutError, NeedsReview
from obh_django.services import outbox
from obh_django.testing import faults
from tests.helpers import attempts, post_webhook, prepare, start
from tests.promises.model.frame import ORDERS, RECENT, Model, pick, rule, undelivered
from tests.promises.model.processes import Process, Stop, stoppable


class Shop(Model):
    def begin(self):
        super().begin()
        settings.OBH_TIMEOUT = 0.25  # Some faults are an answer that never comes.
        self.ledger = self.obh.server.ledger
        self.tabs, self.messages, self.slow, self.slow_signals = [], [], [], []
        self.enter_context(stoppable())
        self.callback(lambda: [process.kill() for process in self.slow])
        self.abandoned, self.accepted = set(), set()
        self.ledger.deliver = lambda body, headers: self.messages.append(("webhook", body))
        self.check_out("a", 50_000, replace=False)

    def hand_out(self, order, url):
        rows = list(attempts().for_order(order))
        [attempt] = [row for row in rows if row.checkout_url == url]
        assert attempt.status == "pending", "a URL was handed out for an attempt that is not pending"
        assert (timezone.now() - attempt.created_at).total_seconds() < 901, "a stale URL was handed out"
        assert not attempt.expires_at or timezone.now() < attempt.expires_at, "a URL outlived its deadline"
        blocked = [
            row
            for row in rows
            if row.status == "conflict" or (row.status == "completed" and not row.refunded_at)
        ]
        assert not blocked, "a URL was handed out for a paid or held order"
        self.tabs.append(url.rpartition("/")[2])

    @rule(order=ORDERS, amount=[50_000, 60_000], replace=[True, False], hold=[None, None, 100])
    def check_out(self, order, amount, replace, hold=None):
        """The description differs each time, and must not change the bytes of a request."""
        now = timezone.now()
        details = {"description": f"Tea at {now}", "expires_at": hold and now + timedelta(seconds=hold)}
        with suppress(CheckoutError):
            attempt = start(order, amount=amount, replace=replace, **details)
            self.hand_out(order, attempt.checkout_url)

    @rule(order=ORDERS, amount=[60_000, 70_000], rolls_back=[True, False])
    def start_over_in_a_transaction(self, order, amount, rolls_back):
        with transaction.atomic(using=attempts().db), suppress(CheckoutError):
            prepare(order, amount=amount, replace=True)
            transaction.set_rollback(rolls_back, using=attempts().db)

    @rule(index=RECENT)
    def open_the_pay_page(self, index):
        self.visit(pick(attempts(), index))

    def visit(self, attempt):
        response = Client().get(attempt.get_absolute_url())
        if response.status_code == 302:
            self.hand_out(attempt.order_id, response.url)

    @rule(index=RECENT, deed=["pay", "pay", "pay", "underpay", "cancel"], returns=[True, False])
    def finish_at_the_bank(self, index, deed, returns):
        reference = pick(self.tabs, index)
        if deed == "underpay" and self.ledger.payments[reference]["status"] == "pending":
            self.ledger.payments[reference]["amount"] = "10"
        self.messages.append(("return", self.ledger.finish(reference, paid=deed != "cancel")))
        if returns:
            self.ask_slowly(attempts().get(reference=reference))
            self.a_message_arrives(0, crashes=False)

    @rule(order=ORDERS, staff_accept=[True, False])
    def start_over_and_pay_in_both_tabs(self, order, staff_accept):
        for amount in (50_000, 60_000):
            self.check_out(order, amount, replace=True)
        for index in (1, 0):
            self.finish_at_the_bank(index, "pay", returns=True)
            if staff_accept:
                self.staff_decide(0, "accept")

    @rule(index=RECENT, crashes=[True, False])
    def a_message_arrives(self, index, crashes):
        """Any return or webhook may come late, twice or never, and the process may die in a receiver."""
        kind, content = pick(self.messages, index) or (None, None)

        def arrive():
            if kind == "return":
                assert Client().get(content).status_code in (200, 404)
            elif kind == "webhook":
                assert post_webhook(content, self.ledger.sign(content)).status_code == 200

        Process(arrive).go(Stop("receiver", dies=True) if crashes else None)

    @rule(index=RECENT)
    def a_slow_process_asks(self, index):
        self.ask_slowly(pick(attempts(), index))

    def ask_slowly(self, attempt):
        def sync():
            with suppress(CheckoutError):
                services.sync_payment(attempt)

        (process := Process(sync)).go(Stop("answer"))
        self.slow += [] if process.has_ended else [process]

    @rule()
    def the_slow_processes_wake(self):
        while self.slow:
            self.slow.pop().go()
        while self.slow_signals:
            outbox.deliver_again(self.slow_signals.pop())

    @rule(fault=faults.NAMES, times=[1, 3])
    def obh_misbehaves(self, fault, times):
        self.obh.inject(fault, times=1 if fault in ("drip", "hang") else times)

    @rule(error=[KeyError, NeedsReview], times=[1, 6])
    def receivers_fail(self, error, times):
        self.troubles[:] = [error("trouble")] * times

    @rule(index=RECENT, decision=["close", "close", "accept", "accept", "refund", "link"])
    def staff_decide(self, index, decision):
        attempt = pick(attempts().needing_review(), index) or pick(attempts(), index)
        with suppress(CheckoutError):
            if decision == "link":
                services.link_payment(attempt, self.ledger.orders.get(attempt.external_order_id, ""))
            elif decision == "accept":
                services.accept_payment(attempt)
                self.accepted.add(attempt.pk)
            else:
                (services.close_attempt if decision == "close" else services.mark_refunded)(attempt)

    @rule(seconds=[901, 130, 1801, 5], works=[True, False])
    def time_passes(self, seconds, works):
        self.clock.advance(seconds=seconds)
        if not works:
            for attempt in attempts().filter(status="pending"):  # Customers come back to tabs that they left.
                self.visit(attempt)
        # A slow process has picked up the same signals, and will try them later.
        self.slow_signals += undelivered().select_related("attempt")
        if works:
            assert services.retry_pending(workers=1).errors == 0

    def check(self):
        rows, bodies = super().check(), defaultdict(set)
        for call in self.obh.calls:
            if call.kind == "create":
                bodies[call.target].add(call.body)
        stored = {row.idempotency_key: {bytes(row.request_body)} for row in rows}
        assert all(sent == stored.get(key) for key, sent in bodies.items()), "a key was sent with other bytes"

        for row in rows:
            if row.status == "abandoned":
                self.abandoned.add(row.pk)
            if row.pays_order:
                payment = self.ledger.payments[row.reference]
                assert payment["status"] == "completed", "an order was paid without money"
                is_regular = payment["amount"] == str(row.amount) and row.pk not in self.abandoned
                assert is_regular or row.pk in self.accepted, "late or mismatched money paid an order"

    def come_to_rest(self):
        self.obh.come_up()
        self.troubles.clear()
        for _ in range(3):
            self.time_passes(9 * 3600, works=True)
        super().come_to_rest()
        self.the_slow_processes_wake()
        self.check()

        heard = self.heard()
        for reference, payment in self.ledger.payments.items():
            if payment["status"] == "completed":
                row = attempts().get(reference=reference)
                is_fulfilled = row.pays_order and heard["completed", row.order_id, row.number]
                assert is_fulfilled or row.needs_review or row.refunded_at, "money was lost"
