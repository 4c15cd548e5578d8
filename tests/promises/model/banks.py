"""The single steps of a shop that has two banks and two accounts. `bank_books` says what must hold."""

import random
from contextlib import ExitStack, suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial
from itertools import count
from unittest import mock

from django.conf import settings
from django.db.models import Q
from django.utils import timezone

from obh_django import services, signals
from obh_django.exceptions import CheckoutError, NeedsReview, RefusePayment
from obh_django.models import Refund
from obh_django.providers.registry import BANKS
from obh_django.services import staff
from obh_django.testing.banks import built_in
from obh_django.testing.tabs import Tab, browse
from tests.helpers import attempts, fresh, receiving, start
from tests.promises.model import processes
from tests.promises.model.bank_books import (
    BY_RECEIPT_ALONE,
    Books,
    has_the_claim,
    is_past_its_deadline,
    sessions,
)
from tests.promises.model.frame import ORDERS, RECENT, pick, rule
from tests.promises.model.processes import Process, Stop

#: Zibal with LAZY off, which keeps money that is never verified.
KEEPING = "zibal-keeping"
GATEWAYS = [*(bank.code for bank in built_in()), KEEPING]
#: Their verify's answer has no amount.
NEVER_STATE_THE_AMOUNT = ("zarinpal", "mellat", "parsian")

AT_A_CALL = [Stop(point, skip) for point in ("call", "answer") for skip in (0, 0, 1, 2)]
PAUSES = [*AT_A_CALL, Stop("consent")] + [Stop("write", skip) for skip in range(6)]
WRITES = [Stop("write", skip) for skip in range(1, 25, 2)]
DEATHS = [stop._replace(dies=True) for stop in [*AT_A_CALL, Stop("receiver"), *WRITES]]
STOPS = [None] * 45 + PAUSES + DEATHS
#: Each is what befalls the step's next calls, as (fault, times, kind of call).
FAULTS = [None] * 14 + [
    *[("lost_answer", times, "any") for times in (1, 3)],
    *[("lost_answer", times, "verify") for times in (1, 3)],
    *[(fault, 3, "settle") for fault in ("lost_request", "lost_answer")],
    *[(fault, 1, "any") for fault in ("lost_request", "outage", "unknown_status", "revoked_key")],
    *[(fault, 3, "any") for fault in ("outage", "unknown_status")],
    "wrong key",
]
#: Each step takes this long, so that the limit on an attempt's rounds of calls has run out.
STEP = timedelta(seconds=2)
TROUBLE = {"stop": STOPS, "fault": FAULTS}
#: Around each bank's deadline, a claim's lease, and the half hour after which staff step in.
WAITS = [5, 20, 20, 60, 200, 320, 650, 950, 1250, 1900]


class Steps(Books):
    def begin(self):
        super().begin()
        chance, code = random.Random(self.seed), self.gateway.removesuffix("-keeping")
        second = chance.choice([each for each in BANKS if each != code and BANKS[each].kind == "card"])
        self.bank, self.account = self.obh.banks[code], chance.choice(["default", "default", "branch"])
        self.second_bank = self.obh.banks[second]
        self.obh.use_bank(code, second)
        self.obh.add_account("branch", code, second)
        self.set_zibal(lazy=self.gateway != KEEPING)
        self.tabs, self.slow, self.serials = [], [], count(1)
        #: The fault that every verify at the first bank suffers, until it is mended.
        self.verify_fault = None
        #: What happens while `before_capture` is being asked.
        self.meanwhile = []

        self.enter_context(processes.stoppable())
        for provider in (BANKS[code], BANKS[second]):
            self.enter_context(mock.patch.object(provider, "verify", self.watched(provider.verify)))
        self.enter_context(receiving(signals.before_capture, self.refuse_if_outdated))
        self.enter_context(receiving(signals.payment_completed, self.refuse_if_outdated))
        self.callback(lambda: [process.kill() for process in self.slow])

    def set_zibal(self, lazy):
        settings.OBH_ZIBAL_LAZY = settings.OBH_ACCOUNTS["branch"]["ZIBAL_LAZY"] = lazy

    def refuse_if_outdated(self, signal, attempt, **kwargs):
        if signal is signals.before_capture and self.meanwhile:
            self.meanwhile.pop()()
        if attempt.pk in self.outdated - self.accepted:
            raise RefusePayment("The order changed.")
        if signal is signals.before_capture:
            processes.reach("consent")

    def run(self, action, stop=None, fault=None, *, ends_by=None):
        """Run `action` as a process. One that pauses stays in `self.slow`."""

        def act():
            with suppress(CheckoutError):
                action()

        self.clock.advance(seconds=STEP.seconds)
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
            if fault == "wrong key":  # Some banks then answer a verify as they do for an unknown payment.
                for credentials in self.bank.merchants.values():
                    stack.enter_context(mock.patch.dict(credentials, dict.fromkeys(credentials, "1" * 32)))
            elif fault:
                self.obh.inject(fault[0], times=fault[1], on=fault[2])
                stack.callback(self.obh.server.faults.clear)
            action()
        known = {tab.token for tab in self.tabs}
        for session in sessions().exclude(shown_at=None):
            if session.whole_token not in known:
                self.tabs.append(Tab(self.obh.banks[session.bank], session.whole_token))

    def session_of(self, tab):
        return sessions().get(Q(token=tab.token) | Q(long_token=tab.token))

    # Customers.

    @rule(
        3,
        order=ORDERS,
        amount=[50_000, 50_000, 60_000],
        bank=["first", "first", "second", None, None],
        account=[None, "default", "branch"],
        hold=[None, None, None, 60, 600],
        **TROUBLE,
    )
    def check_out(self, order, amount=50_000, bank="first", account=None, hold=None, stop=None, fault=None):
        """A checkout that names no bank fails over. `hold` is the seconds until its deadline."""
        details = {
            "gateway": {"first": self.bank.code, "second": self.second_bank.code}.get(bank),
            "account": account or self.account,
            "expires_at": hold and timezone.now() + timedelta(seconds=hold),
        }

        def check_out():
            attempt = start(order, amount=amount, customer_mobile="09123456789", replace=True, **details)
            browse("GET", attempt.checkout_url)

        self.run(check_out, stop, fault)

    @rule(2, index=RECENT, page=["pay", "pay", "status"], **TROUBLE)
    def open_a_page(self, index, page, stop=None, fault=None):
        if attempt := pick(attempts(), index):
            self.run(partial(browse, "GET", f"/obh/{page}/{attempt.public_id}/"), stop, fault)

    @rule(5, index=RECENT, deed=["pay"] * 5 + ["cancel"] * 2 + ["underpay"], returns=[1, 1, 1, 0], **TROUBLE)
    def finish_at_the_bank(self, index, deed="pay", returns=True, stop=None, fault=None):
        if not (tab := pick([tab for tab in self.tabs if not tab.way_back], index)):
            return None
        tab.cancel() if deed == "cancel" else tab.pay()
        if deed == "underpay" and tab.books.code not in NEVER_STATE_THE_AMOUNT:
            tab.books.payments[tab.token].amount = 45_000
        if returns:
            self.call_back(tab, tab.way_back, stop, fault)
        return tab

    @rule(2, index=RECENT, emptied=[False, False, False, True], **TROUBLE)
    def a_callback_comes_late_or_again(self, index, emptied=False, stop=None, fault=None):
        """A redirect on its way turns a callback into a GET with no fields."""
        if tab := pick([tab for tab in self.tabs if tab.way_back], index):
            way_back = replace(tab.way_back, method="GET", fields={}) if emptied else tab.way_back
            self.call_back(tab, way_back, stop, fault)

    @rule(2, index=RECENT, receipt=["none", "invented", "another's", "another's"], **TROUBLE)
    def forge_a_callback(self, index, receipt, stop=None, fault=None):
        if not (tab := pick(self.tabs, index)):
            return
        bank = tab.books
        others = [each for each in bank.payments.values() if each.receipt and each.token != tab.token]
        if receipt == "none":
            forged = bank.callback(replace(bank.payments[tab.token], receipt=""), lapsed=False)
        elif receipt == "another's" and others:
            forged = bank.forge(tab.token, receipt=others[-1].receipt)
            if bank.code in BY_RECEIPT_ALONE:
                self.excused.add(others[-1].token)
        else:
            forged = bank.forge(tab.token)
        self.call_back(tab, forged, stop, fault)

    def call_back(self, tab, way_back, stop=None, fault=None):
        session, payment = self.session_of(tab), tab.books.by_token(tab.token)
        attempt, before = session.attempt, len(self.verified)
        can_pay = (
            attempt.is_open
            and not self.is_paid_or_held(attempt.order_id)
            and not is_past_its_deadline(attempt, timezone.now() + STEP)
        )
        is_plain = not (
            stop or fault or self.verify_fault or attempt.claimed_at or attempt.pk in self.outdated
        )
        is_own = way_back == payment.callback
        is_first = is_own and session.state == "open" and payment.state == "paid"
        if not is_own:
            self.falsified.add(tab.token)
        is_heard = not stop and (is_own or (not way_back.fields and session.state == "open"))
        if can_pay and is_heard and payment.paid_at and len(session.callbacks) < 3:
            self.offered.add(tab.token)

        self.run(partial(browse, **vars(way_back)), stop, fault)

        if not can_pay and not attempt.claimed_at and not payment.keeps_unverified:
            assert tab.token not in self.verified[before:], "a late or second payment was verified"
        if (
            can_pay
            and is_plain
            and is_first
            and tab.token not in self.excused
            and payment.amount == attempt.amount
        ):
            assert fresh(attempt).status == "completed", "a good payment was not taken"

    @rule(1, index=RECENT)
    def an_order_changes(self, index):
        """From now on the shop's receiver refuses this attempt."""
        if attempt := pick(attempts().open(), index):
            self.outdated.add(attempt.pk)
            untouched = [each for each in sessions().filter(attempt=attempt) if not has_the_claim(each)]
            self.unwanted |= {each.whole_token for each in untouched} - {*self.verified}

    # The banks, the shop's own processes, and time.

    @rule(1, fault=[None, None, "outage", "lost_answer", "revoked_key"])
    def every_verify_suffers(self, fault):
        self.verify_fault = fault
        self.bank.faults.clear()
        if fault:
            self.obh.inject(fault, times=None, on="verify", provider=self.bank.code)

    @rule(0.5)
    def every_inquiry_fails(self):
        """Until the next change to what verifies suffer. Some banks' verifies begin with an inquiry."""
        self.every_verify_suffers(None)
        self.verify_fault = "outage" if "inquire" in self.bank.usual_calls else None
        self.obh.inject("outage", times=None, on="inquire", provider=self.bank.code)

    @rule(0.2, lazy=[True, False])
    def the_shop_switches_zibals_mode(self, lazy):
        self.set_zibal(lazy)

    @rule(4, seconds=WAITS, works=[True, True, False], **TROUBLE)
    def time_passes(self, seconds, works=True, stop=None, fault=None):
        self.clock.advance(seconds=seconds)
        for process in [each for each in self.slow if each.ends_by and each.ends_by < timezone.now()]:
            process.kill()
            self.slow.remove(process)
        if works:
            self.spare_reports += attempts().count() if stop else 0
            self.run(self.work, stop, fault)

    def work(self):
        assert services.retry_pending(workers=1).errors == 0, "retry-pending met an error"

    @rule(
        4, index=RECENT, stop=[None, None, None, Stop("call"), Stop("answer"), Stop("write", 1)], fault=FAULTS
    )
    def a_slow_process_goes_on(self, index, stop=None, fault=None):
        if process := pick(self.slow, index):
            self.go(process, stop, fault)

    @rule(0.5, error=[KeyError, NeedsReview], times=[1, 6])
    def receivers_fail(self, error, times):
        self.troubles[:] = [error("trouble")] * times

    # Staff.

    @rule(2, index=RECENT, whole=[True, True, False], key=[None, "k", "k"], **TROUBLE)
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

    @rule(3, index=RECENT, decision=["close", "close", "accept", "mark", "settle", "settle", "dismiss"])
    def staff_decide(self, index, decision):
        with suppress(CheckoutError):
            if decision == "close" and (attempt := pick(attempts().open(), index)):
                self.close_attempt(attempt)
            elif decision == "settle" and (refund := pick(Refund.current().filter(status="pending"), index)):
                services.settle_refund(refund, succeeded=self.is_in_the_banks_panel(refund))
            elif decision == "mark" and (attempt := pick(self.with_sound_money(), index)):
                services.mark_refunded(attempt, amount=[None, 15_000][index % 2])
            elif decision == "accept" and (attempt := pick(self.with_sound_money(needs_review=True), index)):
                self.accept(attempt)
            elif decision == "dismiss" and (attempt := pick(attempts().needing_review(), index)):
                staff.dismiss_review(attempt)
                self.dismissed.add(attempt.pk)

    def accept(self, attempt):
        with mock.patch.object(self, "accepted", self.accepted | {attempt.pk}):
            services.accept_payment(attempt)
        self.accepted.add(attempt.pk)
        is_pending = Refund.current().filter(attempt=attempt, status="pending").exists()
        assert not is_pending, "money was accepted while it was being refunded"

    def close_attempt(self, attempt):
        claimed = sessions().filter(pk=attempt.claim).first()
        services.close_attempt(attempt)
        self.abandoned.add(attempt.pk)
        if claimed:
            assert timezone.now() - attempt.claimed_at > timedelta(minutes=30), "a young claim was closed"
            self.excused.add(claimed.whole_token)

    def come_to_rest(self):
        self.troubles.clear()
        self.every_verify_suffers(None)
        while self.slow:
            self.a_slow_process_goes_on(0)
            self.check()
        for _ in range(3):
            self.time_passes(4 * 3600)
        self.check()
        # A "no" after an unanswered verify, and a refund that cannot be looked up, are for staff.
        for attempt in attempts().exclude(claimed_at=None):
            assert "unclear" in attempt.review_reasons, "an unclear claim never reached staff"
            self.close_attempt(attempt)
        for refund in Refund.current().filter(status="pending").select_related("attempt"):
            assert "refund_unclear" in refund.attempt.review_reasons, "an unclear refund never reached staff"
            self.clock.advance(days=3)
            services.settle_refund(refund, succeeded=self.is_in_the_banks_panel(refund))
        self.time_passes(3600)
        super().come_to_rest()
