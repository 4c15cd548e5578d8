"""The steps of a shop that has the four banks and two accounts. `bank_books` says what must hold."""

from contextlib import ExitStack, suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial
from itertools import count
from unittest import mock

from django.utils import timezone

from obh_django import services
from obh_django.exceptions import CheckoutError, NeedsReview
from obh_django.models import ProviderState, Refund
from obh_django.services.calling import rounds
from obh_django.services.worker import passes
from obh_django.testing.tabs import Tab, browse
from tests.helpers import attempts, fresh, start
from tests.model import processes
from tests.model.bank_books import Books, sessions
from tests.model.frame import ORDERS, RECENT, pick, rule
from tests.model.processes import Process, Stop

BANKS = ["zarinpal", "sadad", "mellat", "digipay"]
AT_A_CALL = [Stop(point, skip) for point in ("call", "answer") for skip in (0, 0, 1)]
PAUSES = AT_A_CALL + [Stop("write", skip) for skip in range(6)]
DEATHS = [stop._replace(dies=True) for stop in AT_A_CALL + [Stop("write", n) for n in range(1, 19, 2)]]
STOPS = [None] * 40 + PAUSES + DEATHS
#: Each is what befalls the step's next calls, as (fault, times, kind of call).
FAULTS = [None] * 12 + [
    *[("lost_answer", times, "any") for times in (1, 1, 3)],
    *[(fault, 3, "settle") for fault in ("lost_request", "lost_answer")],
    *[(fault, 1, "any") for fault in ("lost_request", "outage", "unknown_status", "revoked_key")],
    *[(fault, 3, "any") for fault in ("outage", "unknown_status")],
    "wrong key",
]
LOST = ("lost_answer", 1, "any")
TROUBLE = {"stop": STOPS, "fault": FAULTS}
#: Around each bank's deadline, a claim's lease, and the half hour after which staff step in.
WAITS = [5, 20, 20, 60, 200, 320, 950, 1250, 1900]


class Shop(Books):
    steps = 16

    def __init__(self, obh, clock, troubles, seed):
        super().__init__(obh, clock, troubles, seed)
        self.bank, self.account = BANKS[seed % 4], ["default", "default", "branch"][seed % 3]
        obh.use_bank(self.bank, *[bank for bank in BANKS if bank != self.bank])
        obh.add_account("branch", *BANKS)
        self.tabs, self.slow, self.serials = [], [], count(1)
        self.patches = ExitStack()
        self.patches.enter_context(mock.patch("obh_django.providers.http.exchange", processes.exchange))
        self.patches.enter_context(mock.patch.object(passes, "ThreadPoolExecutor", processes.OwnThread))
        self.patches.enter_context(mock.patch.object(rounds, "send", partial(self.watch, rounds.send)))

    def close(self):
        for process in self.slow:
            process.kill()
        self.patches.close()

    def run(self, action, stop=None, fault=None, *, ends_by=None):
        """Run `action` as a process. One that pauses stays in `self.slow`."""

        def act():
            with suppress(CheckoutError):
                action()

        self.clock.advance(seconds=2)
        if stop is None:
            return self.with_fault(fault, act)
        self.slow.append(process := Process(act))
        process.ends_by = ends_by
        self.go(process, stop, fault)

    def go(self, process, stop=None, fault=None):
        self.has_raced = True
        self.with_fault(fault, partial(process.go, stop))
        if process.has_ended:
            self.slow.remove(process)

    def with_fault(self, fault, action):
        with ExitStack() as stack:
            if fault == "wrong key":  # Sadad then answers a verify as it does for an unknown payment.
                for credentials in self.obh.banks["sadad"].merchants.values():
                    stack.enter_context(mock.patch.dict(credentials, SADAD_TERMINAL_KEY="A" * 32))
            elif fault:
                self.obh.inject(fault[0], times=fault[1], on=fault[2])
                stack.callback(self.obh.server.faults.clear)
            action()
        known = {tab.token for tab in self.tabs}
        for session in sessions().exclude(shown_at=None).exclude(token__in=known):
            self.tabs.append(Tab(self.obh.banks[session.bank], session.token))

    # Customers.

    @rule(
        3,
        order=ORDERS,
        amount=[50_000, 50_000, 60_000],
        named=[True, False],
        account=[None, "default", "branch"],
        **TROUBLE,
    )
    def check_out(self, order, amount=50_000, named=True, account=None, stop=None, fault=None):
        """A checkout that names no gateway fails over."""
        details = {
            "gateway": self.bank if named else None,
            "account": account or self.account,
            "replace": True,
        }

        def check_out():
            attempt = start(order, amount=amount, customer_mobile="09123456789", **details)
            browse("GET", attempt.checkout_url)

        self.run(check_out, stop, fault)

    def new_order(self, tabs=1):
        """Return its name, or None if the bank counts as down."""
        order, before = f"order-{next(self.serials)}", len(self.tabs)
        for _ in range(tabs):
            self.check_out(order)
        return order if len(self.tabs) == before + tabs else None

    @rule(2, index=RECENT, page=["pay", "pay", "status"], **TROUBLE)
    def open_a_page(self, index, page, stop=None, fault=None):
        if attempt := pick(attempts(), index):
            self.run(partial(browse, "GET", f"/obh/{page}/{attempt.public_id}/"), stop, fault)

    @rule(5, index=RECENT, deed=["pay"] * 5 + ["cancel"] * 2 + ["underpay"], returns=[1, 1, 1, 0], **TROUBLE)
    def finish_at_the_bank(self, index, deed="pay", returns=True, stop=None, fault=None):
        if not (tab := pick([tab for tab in self.tabs if not tab.way_back], index)):
            return
        tab.cancel() if deed == "cancel" else tab.pay()
        payment = tab.books.payments[tab.token]
        if deed == "underpay" and tab.books.name in ("sadad", "digipay"):  # Only they state the amount.
            payment.amount = 40_000
        if returns:
            self.call_back(tab, tab.way_back, stop, fault)

    @rule(2, index=RECENT, **TROUBLE)
    def a_callback_comes_late_or_again(self, index, stop=None, fault=None):
        if tab := pick([tab for tab in self.tabs if tab.way_back], index):
            self.call_back(tab, tab.way_back, stop, fault)

    @rule(2, index=RECENT, receipt=["none", "invented", "another's", "another's"], **TROUBLE)
    def forge_a_callback(self, index, receipt, stop=None, fault=None):
        if not (tab := pick(self.tabs, index)):
            return
        bank, number = tab.books, "" if receipt == "none" else "9" * tab.books.receipt_length
        others = [each for each in bank.payments.values() if each.receipt and each.token != tab.token]
        if receipt == "another's" and others:
            number = others[-1].receipt
            if bank.name == "digipay":
                self.excused.add(others[-1].token)
        forged = bank.callback(replace(bank.payments[tab.token], receipt=number), lapsed=False)
        self.call_back(tab, forged, stop, fault)

    def call_back(self, tab, way_back, stop, fault):
        session, payment = sessions().get(token=tab.token), tab.books.payments[tab.token]
        can_pay = session.attempt.is_open and not self.is_paid_or_held(session.attempt.order_id)
        is_plain = not (stop or fault or session.attempt.claimed_at or ProviderState.current().exists())
        is_first = way_back == payment.callback and session.state == "open" and payment.state == "paid"
        before = len(self.obh.calls)

        self.run(partial(browse, way_back.method, way_back.url, way_back.fields), stop, fault)

        if not can_pay and not session.attempt.claimed_at:
            made = [call.kind for call in self.obh.calls[before:]]
            assert "verify" not in made, "a late or second payment was verified"
        if can_pay and is_plain and is_first and tab.token not in self.excused:
            assert fresh(session.attempt).status == "completed", "a good payment was not taken"

    # The shop's own processes, and time.

    @rule(4, seconds=WAITS, works=[True, True, False], **TROUBLE)
    def time_passes(self, seconds, works=True, stop=None, fault=None):
        self.clock.advance(seconds=seconds)
        for process in [each for each in self.slow if each.ends_by and each.ends_by < timezone.now()]:
            process.kill()
            self.slow.remove(process)
        if works:
            self.spare_reports += bool(stop) * attempts().count()
            self.run(self.work, stop, fault)

    def work(self):
        assert services.retry_pending(workers=1).errors == 0, "retry-pending met an error"

    @rule(4, index=RECENT, stop=[None, None, None, *AT_A_CALL[:2], Stop("write", 1)], fault=FAULTS)
    def a_slow_process_goes_on(self, index, stop=None, fault=None):
        if process := pick(self.slow, index):
            self.go(process, stop, fault)

    @rule(0.5, error=[KeyError, NeedsReview], times=[1, 6])
    def receivers_fail(self, error, times):
        self.troubles[:] = [error("trouble")] * times

    # Staff.

    @rule(3, index=RECENT, whole=[True, False, False], key=[None, "k", "k"], **TROUBLE)
    def refund(self, index, whole, key=None, stop=None, fault=None):
        if not (attempt := pick(self.with_sound_money(), index)):
            return
        # No two parts are alike, so that each can be found in the bank's books.
        amount, key = (None, None) if whole else (20_000 + next(self.serials), key)
        if key:
            self.keyed_amounts[attempt.pk].add(amount)
        # The app assumes that a bank acts on a refund within five minutes, or never.
        ends_by = timezone.now() + timedelta(minutes=4)
        self.run(
            partial(services.refund_payment, attempt, amount=amount, key=key), stop, fault, ends_by=ends_by
        )

    @rule(3, index=RECENT, decision=["close", "close", "accept", "mark", "settle", "settle"])
    def staff_decide(self, index, decision):
        with suppress(CheckoutError):
            if decision == "close" and (attempt := pick(attempts().filter(is_open=True), index)):
                self.close_attempt(attempt)
            elif decision == "settle" and (refund := pick(Refund.current().filter(status="pending"), index)):
                services.settle_refund(refund, succeeded=self.is_in_the_banks_panel(refund))
            elif decision == "mark" and (attempt := pick(self.with_sound_money(), index)):
                services.mark_refunded(attempt, amount=[None, 15_000][index % 2])
            elif decision == "accept" and (attempt := pick(self.with_sound_money(needs_review=True), index)):
                services.accept_payment(attempt)
                self.accepted.add(attempt.pk)
                is_pending = Refund.current().filter(attempt=attempt, status="pending").exists()
                assert not is_pending, "money was accepted while it was being refunded"

    def close_attempt(self, attempt):
        claimed = sessions().filter(attempt=attempt, state="claimed").first()
        services.close_attempt(attempt)
        self.abandoned.add(attempt.pk)
        if claimed:
            assert timezone.now() - attempt.claimed_at > timedelta(minutes=30), "a young claim was closed"
            self.excused.add(claimed.token)

    # Plots. They reach the states that single steps seldom do, and other steps go on from there.

    @rule(
        2,
        deeds=[("pay", "pay"), ("pay", "pay"), ("cancel", "pay")],
        starts_over=[0, 0, 1],
        stop=[None] * 15 + PAUSES + DEATHS,
        fault=FAULTS,
    )
    def use_two_tabs(self, deeds, starts_over, stop, fault):
        if order := self.new_order(tabs=2):
            self.finish_at_the_bank(1, deeds[0], stop=stop, fault=fault)
            self.check()
            if starts_over:
                self.check_out(order, 60_000)
                self.check()
            self.finish_at_the_bank(starts_over, deeds[1])

    @rule(
        1, stop=[None, Stop("answer"), Stop("answer", dies=True)], wait=[20, 1900], fault=[None, "wrong key"]
    )
    def lose_the_answer_to_a_verify(self, stop, wait, fault):
        if self.new_order():
            self.finish_at_the_bank(0, stop=stop, fault=("lost_answer", 3, "verify"))
            self.time_passes(wait, fault=fault)

    @rule(1, stop=AT_A_CALL, wait=[20, 1900, 1900], wakes=[True, True, False], fault=[None, LOST])
    def close_a_claim_whose_verify_is_slow(self, stop, wait, wakes, fault):
        if order := self.new_order():
            self.finish_at_the_bank(0, stop=stop)
            self.time_passes(wait, works=False)
            self.staff_decide(0, "close")
            self.check_out(order)
            if wakes:
                self.a_slow_process_goes_on(0, fault=fault)
            self.finish_at_the_bank(0)

    @rule(1, deed=["underpay", "forge", "forge"], fault=[None, LOST])
    def cheat(self, deed, fault):
        if not self.new_order():
            return
        if deed == "underpay":
            self.finish_at_the_bank(0, deed, fault=fault)
        else:
            self.forge_a_callback(0, "invented", fault=fault)

    @rule(1, paid_first=[True, False])
    def pay_for_one_order_and_show_the_receipt_to_another(self, paid_first):
        if self.new_order() and self.new_order():
            self.finish_at_the_bank(1, returns=paid_first)
            self.forge_a_callback(0, "another's")

    @rule(
        3,
        objects=[True, False],
        whole=[True, False, False],
        then=["refund", "refund", "settle", "accept", "mark", "work"],
        stop=[None, None, Stop("write"), *map(Stop, ["call", "answer"] * 2), DEATHS[0], DEATHS[3]],
        fault=[None, None, ("lost_answer", 1, "refund"), ("lost_request", 1, "refund")],
    )
    def pay_and_refund(self, objects, whole, then, stop, fault):
        if self.new_order():
            self.troubles[:] = [NeedsReview("Sold out.")] * objects
            self.finish_at_the_bank(0)
            self.refund(0, whole, "k", stop, fault)
            if then == "refund":
                self.refund(0, False, "k")
            elif then == "work":
                self.time_passes(130)
            else:
                self.staff_decide(0, then)
                self.a_slow_process_goes_on(0)

    def come_to_rest(self):
        self.troubles.clear()
        while self.slow:
            self.a_slow_process_goes_on(0)
            self.check()
        for _ in range(3):
            self.time_passes(4 * 3600)
        self.check()
        # A "no" after an unanswered verify, and a refund that cannot be looked up, are for staff.
        for attempt in attempts().exclude(claimed_at=None):
            assert "unclear" in attempt.review_reasons, "an unclear claim never reached staff"
            services.close_attempt(attempt)
        for refund in Refund.current().filter(status="pending").select_related("attempt"):
            assert "refund_unclear" in refund.attempt.review_reasons, "an unclear refund never reached staff"
            services.settle_refund(refund, succeeded=self.is_in_the_banks_panel(refund))
        self.time_passes(3600)
        super().come_to_rest()
