"""Steps that tell a short tale. They reach the states that single steps seldom do, and others go on from there."""

from functools import partial

from django.db import connection

from obh_django import services
from obh_django.exceptions import NeedsReview
from tests.helpers import attempts, fresh
from tests.promises.model.banks import AT_A_CALL, DEATHS, FAULTS, PAUSES, Steps
from tests.promises.model.frame import rule
from tests.promises.model.processes import Stop

LOST = ("lost_answer", 1, "verify")
ALL_LOST = ("lost_answer", 3, "verify")
NONE_ARRIVES = ("outage", 3, "verify")


class Shop(Steps):
    steps = 16

    def new_order(self, tabs=1, **details):
        """Return its name, or None if the bank counts as down."""
        self.every_verify_suffers(None)
        order, before = f"order-{next(self.serials)}", len(self.tabs)
        for _ in range(tabs):
            self.check_out(order, **details)
        return order if len(self.tabs) == before + tabs else None

    def is_well(self):
        return all(each.state == "up" for each in services.health().providers)

    @rule(
        2,
        deeds=[("pay", "pay"), ("pay", "pay"), ("cancel", "pay"), ("pay", "cancel")],
        starts_over=[0, 0, 1],
        returns=[True, True, True, False],
        stop=[None] * 15 + PAUSES + DEATHS[::2],
        fault=FAULTS,
    )
    def use_two_tabs(self, deeds, starts_over, returns, stop, fault):
        if order := self.new_order(tabs=2):
            older, newer = self.tabs[-2:]
            for tab, deed in zip((older, newer), deeds, strict=True):
                getattr(tab, deed)()
            self.call_back(older, older.way_back, stop, fault)
            self.check()
            if starts_over:
                self.check_out(order, 60_000)
                self.check()
            if returns:
                self.call_back(newer, newer.way_back)

    @rule(1.5, spare=[0, 1], pays_first=[True, False], wait=[0, 0, 60])
    def cancel_a_spare_tab(self, spare, pays_first, wait):
        if not (order := self.new_order(tabs=2)):
            return
        cancelled, wanted = self.tabs[-1 - spare], self.tabs[-2 + spare]
        if pays_first:
            wanted.pay()
        self.call_back(cancelled, cancelled.cancel().way_back)
        self.time_passes(wait)
        self.check()
        self.call_back(wanted, wanted.pay().way_back)
        self.expect_one_payment(order, "a cancel in a spare tab cost a sale")

    @rule(1.5, pays=[[0], [0], [1], [0, 1], [1, 0]], cancels_the_other=[True, False])
    def change_banks(self, pays, cancels_the_other):
        if not (order := self.new_order()):
            return
        before = len(self.tabs)
        self.check_out(order, bank="second")
        if len(tabs := self.tabs[before - 1 :]) < 2:
            return
        assert tabs[1].books is self.second_bank, "a customer was sent to a bank that they had left"
        paid = [tabs[index].pay() for index in pays]
        others = [tab.cancel() for tab in tabs if cancels_the_other and not tab.way_back]
        for tab in others + paid:
            self.call_back(tab, tab.way_back)
            self.check()
        self.expect_one_payment(order, "a change of bank cost a sale")

    def expect_one_payment(self, order, complaint):
        assert [each.status for each in attempts().for_order(order)] == ["completed"], complaint

    @rule(1.5, pays=["in time", "late", "late, with no reload", "with a slow verify"], works=[True, False])
    def hold_a_seat(self, pays, works):
        if not (order := self.new_order(hold=100)):
            return
        attempt, tab, tabs = attempts().for_order(order).get(), self.tabs[-1], len(self.tabs)
        if not (is_late := pays.startswith("late")):
            self.call_back(tab, tab.pay().way_back, fault=None if pays == "in time" else NONE_ARRIVES)
        self.time_passes(100, works=works)
        if pays != "late, with no reload":  # The pay page would end the attempt.
            self.open_a_page(0, "pay")
        assert len(self.tabs) == tabs, "a customer was sent to pay after the deadline"
        if is_late:
            self.call_back(tab, tab.pay().way_back)
            assert not fresh(attempt).pays_order, "a seat was sold after its deadline"
        else:
            self.time_passes(20)
            self.expect_one_payment(order, "a deadline cost a sale that was made in time")

    @rule(0.6, wait=[60, 200])
    def sell_at_a_bank_whose_inquiries_fail(self, wait):
        if not all(self.new_order() for _ in range(4)) or attempts().exclude(claimed_at=None).exists():
            return
        self.every_inquiry_fails()
        for _ in range(3):
            self.time_passes(wait)
        before = len(self.tabs)
        self.check_out(f"order-{next(self.serials)}")
        assert len(self.tabs) > before, "failing inquiries turned a customer away"
        self.finish_at_the_bank(0)

    @rule(0.8, ending=["wakes", "is killed"], wait=[20, 130, 600])
    def hang_in_a_receiver(self, ending, wait):
        if not (order := self.new_order()) or not (other := self.new_order()):
            return
        self.troubles.clear()
        # A receiver holds SQLite's only lock, so nothing else there can go on until it is killed.
        stop = Stop("receiver", dies=not connection.features.has_select_for_update)
        before = len(self.slow)
        tab = self.finish_at_the_bank(1, stop=stop)
        hanging = self.slow[before:]
        self.finish_at_the_bank(0, fault=NONE_ARRIVES)
        for seconds in (20, wait):
            self.time_passes(seconds)
            self.call_back(tab, tab.way_back)
        assert self.heard()["completed", other, 1], "one order's receiver held up another order"
        for process in hanging:
            process.go() if ending == "wakes" else process.kill()
            self.slow.remove(process)
        self.time_passes(600)
        assert self.heard()["completed", order, 1], "an order whose receiver hung was never fulfilled"

    @rule(0.7, returns=[True, False], pays_both=[True, False])
    def start_over_and_pay_the_old_tab(self, returns, pays_both):
        if order := self.new_order():
            self.check_out(order, 60_000)
            if pays_both:
                self.finish_at_the_bank(0)
            self.finish_at_the_bank(int(not pays_both), returns=returns)

    @rule(0.5, stop=[Stop("call"), Stop("answer")])
    def forge_a_second_tabs_callback_and_pay_it_unseen(self, stop):
        if self.new_order(tabs=2):
            before = len(self.slow)
            self.finish_at_the_bank(1, stop=stop)
            self.forge_a_callback(0, "invented", stop=Stop("call", dies=True))
            for process in self.slow[before:]:
                self.go(process)
            self.finish_at_the_bank(0, returns=False)

    @rule(1, stop=[*DEATHS, *["closes the tab"] * 6])
    def leave_a_payment_to_the_worker(self, stop):
        """Once the shop has stored a callback, or can ask, the money must not go back."""
        if not self.new_order():
            return
        has_left = stop == "closes the tab"
        tab = self.finish_at_the_bank(0, returns=not has_left, stop=None if has_left else stop)
        payment = tab.books.by_token(tab.token)
        can_be_asked = (self.bank.can_be_asked or payment.keeps_unverified) and self.is_well()
        is_known = self.session_of(tab).state != "open"
        self.time_passes(60)
        if is_known or can_be_asked:
            assert self.session_of(tab).attempt.status == "completed", "the worker left a payment untaken"

    @rule(
        1, stop=[None, Stop("answer"), Stop("answer", dies=True)], wait=[20, 1900], fault=[None, "wrong key"]
    )
    def lose_the_answer_to_a_verify(self, stop, wait, fault):
        if self.new_order():
            self.finish_at_the_bank(0, stop=stop, fault=ALL_LOST)
            self.time_passes(wait, fault=fault)

    @rule(
        1,
        stop=[*AT_A_CALL, Stop("consent")],
        wait=[20, 1900, 1900],
        wakes=[True, True, False],
        fault=[None, LOST],
    )
    def close_a_claim_whose_verify_is_slow(self, stop, wait, wakes, fault):
        if order := self.new_order():
            self.finish_at_the_bank(0, stop=stop)
            self.time_passes(wait, works=False)
            self.staff_decide(0, "close")
            self.check_out(order)
            if wakes:
                self.a_slow_process_goes_on(0, fault=fault)
            self.finish_at_the_bank(0)

    @rule(1.5, when=["at the bank", "at the bank", "before the verify", "after an unanswered verify"])
    def change_an_order_that_is_being_paid(self, when):
        if not (order := self.new_order()):
            return
        if when == "at the bank":
            self.an_order_changes(0)
            tab = self.finish_at_the_bank(0)
            attempt, payment = attempts().for_order(order).get(), tab.books.by_token(tab.token)
            expected = ("completed", True) if payment.keeps_unverified else ("cancelled", False)
            assert payment.is_kept == expected[1], "money was taken for an order that had changed"
            if not self.troubles:
                assert (attempt.status, attempt.needs_review) == expected, "a changed order ended wrongly"
            return
        before = len(self.slow)
        if when == "before the verify":
            # The customer's page has had the shop's yes. It verifies while the worker is getting a no.
            self.finish_at_the_bank(0, stop=Stop("consent"))
            last_answer = Stop("answer", skip=len(self.bank.usual_calls) - 2)
            self.meanwhile += [partial(self.go, process, last_answer) for process in self.slow[before:]]
        else:
            self.finish_at_the_bank(0, fault=ALL_LOST)
        self.an_order_changes(0)
        self.time_passes(20)
        self.meanwhile.clear()

    @rule(0.6, fault=["outage", "lost_request", "lost_answer"], wait=[20, 200, 1900], mends=[True, False])
    def pay_at_a_bank_that_opens_but_cannot_verify(self, fault, wait, mends):
        if not all(self.new_order() for _ in range(3)):
            return
        self.every_verify_suffers(fault)
        paid = [self.finish_at_the_bank(0) for _ in range(3)]
        # Some banks show by an inquiry what the lost answer said.
        if not any(self.session_of(tab).attempt.status == "completed" for tab in paid):
            before = len(self.tabs)
            for bank in ("first", None):
                self.check_out(f"order-{next(self.serials)}", bank=bank)
            sent_to = [tab.books for tab in self.tabs[before:]]
            assert self.bank not in sent_to, "a customer was sent to a bank that cannot verify"
            problems = services.health().problems
            assert any("cannot verify" in each for each in problems), (
                "health() misses a bank that cannot verify"
            )
        self.every_verify_suffers(None if mends else fault)
        self.time_passes(wait)

    @rule(0.8, cause=["emptied", "too late", "wrong key"], reloads=[True, False])
    def lose_three_sales(self, cause, reloads):
        if not all(self.new_order() for _ in range(3)):
            return
        tabs = [self.finish_at_the_bank(0, returns=False) for _ in range(3)]
        if cause == "too late":
            self.time_passes(self.bank.verify_within + 1, works=False)
        for tab in tabs:
            if cause == "emptied":
                self.call_back(tab, type(tab.way_back)("GET", tab.way_back.url, {}))
            else:
                self.call_back(tab, tab.way_back, fault="wrong key" if cause == "wrong key" else None)
        # Money that is still claimed is not lost yet.
        if all(self.session_of(tab).state not in ("taken", "verifying") for tab in tabs):
            warnings = services.health().warnings
            assert any("lost sales" in each for each in warnings), "health() misses three lost sales"
        if reloads:
            self.time_passes(1900)
            self.call_back(tabs[0], tabs[0].way_back)

    @rule(1, deed=["underpay", "forge", "forge"], fault=[None, LOST])
    def cheat(self, deed, fault):
        if not self.new_order():
            return
        if deed == "underpay":
            self.finish_at_the_bank(0, deed, fault=fault)
        else:
            self.forge_a_callback(0, "invented", fault=fault)

    @rule(1, paid_first=[True, False], stop=[None, None, Stop("call")], fault=[None, LOST])
    def pay_for_one_order_and_show_the_receipt_to_another(self, paid_first, stop, fault):
        if self.new_order() and self.new_order():
            tab = self.finish_at_the_bank(1, returns=paid_first)
            self.forge_a_callback(0, "another's", stop)
            if stop:
                self.call_back(tab, tab.way_back)
                self.a_slow_process_goes_on(0, fault=fault)

    @rule(
        2,
        objects=[True, False],
        whole=[True, False],
        then=["refund", "refund", "settle", "accept", "mark", "work"],
        stop=[None, None, Stop("write"), *map(Stop, ["call", "answer"] * 2), DEATHS[0], DEATHS[4]],
        fault=[None, None, ("lost_answer", 1, "refund"), ("lost_request", 1, "refund")],
    )
    def pay_and_refund(self, objects, whole, then, stop, fault):
        if self.new_order():
            self.troubles[:] = [NeedsReview("Sold out.")] * objects
            self.finish_at_the_bank(0)
            self.refund(0, whole or self.bank.refunds != "partial", "k", stop, fault)
            if then == "refund":
                self.refund(0, whole, "k")
            elif then == "work":
                self.time_passes(130)
            else:
                self.staff_decide(0, then)
                self.a_slow_process_goes_on(0)
