"""Calls that fail, and answers that are lost or make no sense."""

from contextlib import suppress
from itertools import product

from obh_django import services
from obh_django.exceptions import OutcomeUnknown, ServiceRefused
from obh_django.testing.contract.base import UNREADABLE, ContractCase


class TroubleTests(ContractCase):
    def test_trouble_in_opening_never_rejects_the_payment(self) -> None:
        refusals = [each for each in ("provider_error", "order_conflict") if each in self.stand_in.refusals]
        for fault in (*UNREADABLE, *refusals):
            with self.subTest(fault):
                attempt = self.prepare()
                with self.suffering(fault, on="open"), suppress(OutcomeUnknown, ServiceRefused):
                    services.sync_payment(attempt)
                self.assert_still_open(attempt)
        tab = self.obh.open_tab(attempt).pay()
        tab.come_back()
        self.assert_paid_once(attempt, tab)

    def test_an_unreadable_answer_after_the_customer_has_paid_ends_paid_once(self) -> None:
        for kind, fault in product(dict.fromkeys(self.stand_in.usual_calls[1:]), UNREADABLE):
            with self.subTest(call=kind, fault=fault):
                attempt, tab = self.at_the_bank()
                with self.suffering(fault, on=kind):
                    tab.pay().come_back()
                if self.books(tab).state != "kept":
                    self.assert_still_open(attempt)
                self.run_worker(after=31)
                self.assert_paid_once(attempt, tab)

    def test_money_that_a_lost_verify_took_is_never_called_returned(self) -> None:
        attempt, tab = self.at_the_bank()
        with self.suffering("lost_answer", on="verify"):
            tab.pay().come_back()
        self.advance(self.stand_in.verify_within or 0)
        self.come_to_rest()
        if self.stand_in.confirms_late_repeats or self.fulfilments(attempt):
            self.assert_paid_once(attempt, tab)
        else:
            self.assert_with_staff(attempt)

    def test_money_that_went_back_during_an_outage_never_pays(self) -> None:
        attempt, tab = self.at_the_bank()
        with self.suffering("lost_request", on="verify"):
            tab.pay().come_back()
        self.advance(self.stand_in.verify_within or 0)
        self.come_to_rest()
        if self.books(tab).keeps_unverified:
            self.assert_paid_once(attempt, tab)
        elif self.stand_in.states_returns:
            self.assert_unpaid(attempt, tab)
        else:
            self.assert_with_staff(attempt)
            self.assertEqual(self.fulfilments(attempt), 0)

    def test_an_unreadable_answer_to_an_inquiry_ends_nothing(self) -> None:
        if not self.stand_in.can_be_asked:
            self.skipTest("The bank cannot be asked.")
        for fault in UNREADABLE:
            with self.subTest(fault):
                attempt, tab = self.at_the_bank()
                tab.pay()
                with self.suffering(fault, on="inquire"):
                    self.run_worker(after=61)
                self.run_worker(after=61)
                self.assert_paid_once(attempt, tab)
