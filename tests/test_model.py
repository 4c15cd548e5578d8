"""Customers, faults, staff, crashes and the clock, interleaved at random and checked against OBH's ledger.

MODEL_EXAMPLES=2000 makes a long run, with fresh randomness.
"""

import os
from collections import Counter, defaultdict
from contextlib import suppress
from unittest import mock

from django.db import transaction
from django.test import Client
from django.utils import timezone
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from obh_django import services, signals
from obh_django.exceptions import CheckoutError, NeedsReview
from obh_django.models import HistoryEntry, Refund, Route
from obh_django.services import calls, delivery, hosted
from obh_django.testing import faults
from tests.helpers import attempts, commits, post_webhook, prepare, receiving, start
from tests.orders.models import Heard

FINAL = {"completed", "failed", "cancelled", "expired", "rejected"}
orders = st.sampled_from(["a", "a", "b"])
#: Counted back from the newest, which is where things happen.
recent = st.sampled_from([0, 0, 0, 1, 1, 2, 3])


def pick(items, index):
    items = list(items)
    return items[-1 - index % len(items)] if items else None


class Shop(RuleBasedStateMachine):
    def __init__(self, obh, clock, troubles):
        super().__init__()
        self.obh, self.ledger, self.clock, self.troubles = obh, obh.server.ledger, clock, troubles
        for books in (self.ledger.payments, self.ledger.keys, self.ledger.orders, obh.calls, troubles):
            books.clear()
        obh.come_up()
        for rows in (HistoryEntry.current(), Refund.current(), attempts(), Heard.objects.all()):
            rows.delete()
        self.tabs, self.messages, self.slow_answers = [], [], []
        self.statuses, self.abandoned, self.accepted = {}, set(), set()
        self.ledger.deliver = lambda body, headers: self.messages.append(("webhook", body))

    def hand_out(self, order, url):
        rows = list(attempts().for_order(order))
        [attempt] = [row for row in rows if row.checkout_url == url]
        assert attempt.status == "pending", "a URL was handed out for an attempt that is not pending"
        assert (timezone.now() - attempt.created_at).total_seconds() < 901, "a stale URL was handed out"
        blocked = [
            row
            for row in rows
            if row.status == "conflict" or (row.status == "completed" and not row.refunded_at)
        ]
        assert not blocked, "a URL was handed out for a paid or held order"
        self.tabs.append(url.rpartition("/")[2])

    @initialize()
    def first_customer(self):
        self.check_out("a", 50_000, replace=False)

    @rule(order=orders, amount=st.sampled_from([50_000, 60_000]), replace=st.booleans())
    def check_out(self, order, amount, replace):
        with suppress(CheckoutError):
            attempt = start(order, amount=amount, replace=replace, metadata={"at": timezone.now()})
            self.hand_out(order, attempt.checkout_url)

    @rule(order=orders, amount=st.sampled_from([60_000, 70_000]), rolls_back=st.booleans())
    def start_over_in_a_transaction(self, order, amount, rolls_back):
        with transaction.atomic(using=attempts().db), suppress(CheckoutError):
            prepare(order, amount=amount, replace=True)
            transaction.set_rollback(rolls_back, using=attempts().db)

    @rule(index=recent)
    def open_the_pay_page(self, index):
        self.visit(pick(attempts(), index))

    def visit(self, attempt):
        response = Client().get(attempt.get_absolute_url())
        if response.status_code == 302:
            self.hand_out(attempt.order_id, response.url)

    @rule(
        index=recent, deed=st.sampled_from(["pay", "pay", "pay", "underpay", "cancel"]), returns=st.booleans()
    )
    def finish_at_the_bank(self, index, deed, returns):
        reference = pick(self.tabs, index)
        if deed == "underpay" and self.ledger.payments[reference]["status"] == "pending":
            self.ledger.payments[reference]["amount"] = "10"
        self.messages.append(("return", self.ledger.finish(reference, paid=deed != "cancel")))
        if returns:
            self.ask_slowly(attempts().get(reference=reference))
            self.a_message_arrives(0, crashes=False)

    @rule(order=orders, staff_accept=st.booleans())
    def start_over_and_pay_in_both_tabs(self, order, staff_accept):
        for amount in (50_000, 60_000):
            self.check_out(order, amount, replace=True)
        for index in (1, 0):
            self.finish_at_the_bank(index, "pay", returns=True)
            if staff_accept:
                self.staff_decide(0, "accept")

    @rule(index=recent, crashes=st.booleans())
    def a_message_arrives(self, index, crashes):
        """Any return or webhook may come late, twice or never, and the process may die before its signals."""
        kind, content = pick(self.messages, index) or (None, None)
        with mock.patch.object(delivery, "deliver", (lambda entries: None) if crashes else delivery.deliver):
            if kind == "return":
                assert Client().get(content).status_code in (200, 404)
            elif kind == "webhook":
                assert post_webhook(content, self.ledger.sign(content)).status_code == 200

    @rule(index=recent)
    def a_slow_process_asks(self, index):
        self.ask_slowly(pick(attempts(), index))

    def ask_slowly(self, stale):
        if stale.can_be_synced:
            with suppress(*calls.NO_ANSWER):
                self.slow_answers.append(
                    (stale, calls.run(hosted.ask(stale, calls.Patience.brief(stale.merchant))))
                )

    @rule()
    def the_slow_processes_wake(self):
        while self.slow_answers:
            stale, answer = self.slow_answers.pop()
            if answer is None:
                delivery.deliver([stale])
            else:
                with delivery.delivering(Route.SYNC) as cause:
                    hosted.record(stale, answer, cause)

    @rule(fault=st.sampled_from(faults.NAMES), times=st.sampled_from([1, 3]))
    def obh_misbehaves(self, fault, times):
        self.obh.inject(fault, times=1 if fault in ("drip", "hang") else times)

    @rule(error=st.sampled_from([KeyError, NeedsReview]), times=st.sampled_from([1, 6]))
    def receivers_fail(self, error, times):
        self.troubles[:] = [error("trouble")] * times

    @rule(index=recent, decision=st.sampled_from(["close", "close", "accept", "accept", "refund", "link"]))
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

    @rule(seconds=st.sampled_from([901, 130, 1801, 5]), works=st.booleans())
    def time_passes(self, seconds, works):
        self.clock.advance(seconds=seconds)
        if not works:
            for attempt in attempts().filter(status="pending"):  # Customers come back to tabs that they left.
                self.visit(attempt)
        # A slow process has picked up the same signals, and will try them later.
        self.slow_answers.extend((entry, None) for entry in delivery.undelivered().select_related("attempt"))
        if works:
            assert services.retry_pending(workers=1).errors == 0

    @invariant()
    def promises_hold(self):
        rows = list(attempts())
        for holds in (lambda row: row.status in ("started", "pending"), lambda row: row.pays_order):
            assert max(Counter(row.order_id for row in rows if holds(row)).values(), default=0) <= 1, (
                "two at once"
            )

        bodies = defaultdict(set)
        for call in self.obh.calls:
            if call.kind == "create":
                bodies[call.target].add(call.body)
        stored = {row.idempotency_key: {bytes(row.request_body)} for row in rows}
        assert all(sent == stored.get(key) for key, sent in bodies.items()), "a key was sent with other bytes"

        fulfilments = self.fulfilments()
        for row in rows:
            before, self.statuses[row.pk] = self.statuses.get(row.pk), row.status
            assert before not in FINAL or before == row.status, "a final status changed"
            assert fulfilments[row.order_id, row.number] <= bool(row.pays_order or row.refunded_at), (
                "fulfilled twice"
            )
            if row.status == "abandoned":
                self.abandoned.add(row.pk)
            if row.pays_order:
                payment = self.ledger.payments[row.reference]
                assert payment["status"] == "completed", "an order was paid without money"
                is_regular = payment["amount"] == str(row.amount) and row.pk not in self.abandoned
                assert is_regular or row.pk in self.accepted, "late or mismatched money paid an order"

    def fulfilments(self):
        return Counter(Heard.objects.filter(signal="completed").values_list("order_id", "number"))

    def teardown(self):
        """Once the faults stop and time passes, every rial is accounted for."""
        self.obh.come_up()
        self.troubles.clear()
        for _ in range(3):
            self.time_passes(9 * 3600, works=True)
        assert not attempts().filter(status__in=["started", "pending"]).exists(), "an attempt is stuck"
        assert not delivery.undelivered().exists(), "a signal is stuck"
        self.the_slow_processes_wake()
        self.promises_hold()

        fulfilments = self.fulfilments()
        for reference, payment in self.ledger.payments.items():
            if payment["status"] == "completed":
                row = attempts().get(reference=reference)
                is_fulfilled = row.pays_order and fulfilments[row.order_id, row.number] == 1
                assert is_fulfilled or row.needs_review or row.refunded_at, "money was lost"


@commits
def test_every_rial_pays_once_or_is_under_review_or_refunded(obh, clock, settings, monkeypatch):
    monkeypatch.setattr("obh_django.services.calls.time.sleep", lambda seconds: None)
    settings.OBH_TIMEOUT = 0.25
    troubles = []

    def troubled(**kwargs):
        if troubles:
            raise troubles.pop()

    with receiving(signals.payment_completed, troubled), receiving(signals.payment_abandoned, troubled):
        run_state_machine_as_test(lambda: Shop(obh, clock, troubles), settings=PROFILE)


PROFILE = settings(
    max_examples=int(os.environ.get("MODEL_EXAMPLES", 25)),
    derandomize="MODEL_EXAMPLES" not in os.environ or "MODEL_MUTANT" in os.environ,
    phases=[Phase.generate] if "MODEL_MUTANT" in os.environ else [Phase.generate, Phase.shrink],
    stateful_step_count=40,
    deadline=None,
    database=None,
    report_multiple_bugs=False,
    suppress_health_check=list(HealthCheck),
)
