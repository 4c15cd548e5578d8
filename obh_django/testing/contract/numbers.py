"""The numbers that staff are told to look up. A number that the gateway lacks makes them refund twice."""

from contextlib import suppress

from obh_django import services
from obh_django.exceptions import ReconciliationError
from obh_django.models import PaymentAttempt
from obh_django.providers.registry import BANKS
from obh_django.testing.contract.base import ContractCase
from obh_django.testing.tabs import Tab

_OF_PAYMENTS = {"order_number", "token", "receipt", "reference_number", "trace_number"}
_OF_REFUNDS = {"order_number", "reference"}


class NumberTests(ContractCase):
    def test_the_gateway_has_each_number_that_staff_are_shown_for_a_payment(self) -> None:
        self.assertLessEqual(set(BANKS[self.bank].payment_numbers), _OF_PAYMENTS)
        attempt, tab = self.at_the_bank()
        self._assert_can_be_found(attempt, tab)
        with self.suffering("lost_answer", on="verify"):
            tab.pay().come_back()
        self._assert_can_be_found(attempt, tab)
        self._assert_can_be_found(*self.paid())

    def test_the_gateway_has_each_number_that_staff_are_shown_for_a_refund(self) -> None:
        self.assertLessEqual(set(BANKS[self.bank].refund_numbers), _OF_REFUNDS)
        if self.stand_in.refunds == "none":
            self.skipTest("The bank cannot refund.")
        for amount in (None, self.amount // 5) if self.stand_in.refunds == "partial" else (None,):
            attempt, tab = self.paid()
            with suppress(ReconciliationError):
                services.refund_payment(attempt, amount=amount)
            [theirs] = self.books(tab).refunds
            self._assert_known(attempt.read_refunds().get().numbers, {theirs.number, theirs.order_number})

    def _assert_can_be_found(self, attempt: PaymentAttempt, tab: Tab) -> None:
        ours = attempt.read_sessions().get().numbers
        self.assertTrue(ours, "Staff have no number to look up. Declare order_number or token.")
        self._assert_known(ours, set(self.stand_in.numbers(self.books(tab)).values()))

    def _assert_known(self, ours: dict[str, str], theirs: set[str]) -> None:
        unknown = {name: number for name, number in ours.items() if number not in theirs}
        self.assertEqual(unknown, {}, "The provider declares these, and the stand-in's books lack them.")
