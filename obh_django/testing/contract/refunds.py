"""Refunds. The app's books agree with the bank's, or staff are told that they may not."""

from contextlib import suppress

from obh_django import services
from obh_django.exceptions import ReconciliationError
from obh_django.models import PaymentAttempt, Refund
from obh_django.testing.contract.base import UNREADABLE, ContractCase
from obh_django.testing.tabs import Tab


class RefundTests(ContractCase):
    def test_a_whole_refund_is_made_once_if_the_bank_can_refund(self) -> None:
        attempt, tab = self.paid()
        if self.stand_in.refunds == "none":
            return self._assert_no_refund(attempt, tab)
        for _ in range(2):
            services.refund_payment(attempt, key="return")
        self._assert_refunded(attempt, tab, self.amount)
        self.assertEqual(self.calls().count("refund"), 1)

    def test_a_part_is_refunded_exactly_or_not_at_all(self) -> None:
        attempt, tab = self.paid()
        part = self.amount // 5
        if self.stand_in.refunds != "partial":
            return self._assert_no_refund(attempt, tab, amount=part)
        services.refund_payment(attempt, amount=part)
        self._assert_refunded(attempt, tab, part)

    def test_an_odd_part_is_refunded_to_the_rial_or_refused(self) -> None:
        if self.stand_in.refunds != "partial":
            self.skipTest("The bank refunds no parts.")
        attempt, tab = self.paid()
        with suppress(ReconciliationError):
            services.refund_payment(attempt, amount=self.amount // 5 + 5)
        self.come_to_rest()
        self.assertEqual(self.fresh(attempt).refunded_amount, self.amount - self.kept(tab))

    def test_the_rest_is_refunded_after_a_part_if_the_bank_allows_two_refunds(self) -> None:
        if self.stand_in.refunds != "partial":
            self.skipTest("The bank refunds no parts.")
        attempt, tab = self.paid()
        part = self.amount // 5
        services.refund_payment(attempt, amount=part)
        self.run_worker(after=61)
        with suppress(ReconciliationError):
            services.refund_payment(attempt)
        if self.stand_in.refunds_once:
            self._assert_refunded(attempt, tab, part, with_staff=self._has_failed_refund(attempt))
        else:
            self._assert_refunded(attempt, tab, self.amount)

    def test_a_refund_that_is_too_late_is_not_booked(self) -> None:
        if self.stand_in.refund_within is None:
            self.skipTest("The bank has no time limit for refunds.")
        attempt, tab = self.paid()
        self.advance(self.stand_in.refund_within + 1)
        with suppress(ReconciliationError):
            services.refund_payment(attempt)
        self.come_to_rest()
        self.assertEqual((self.fresh(attempt).refunded_amount, self.kept(tab)), (0, self.amount))

    def test_an_unclear_refund_is_never_sent_again_and_never_booked_wrongly(self) -> None:
        if self.stand_in.refunds == "none":
            self.skipTest("The bank cannot refund.")
        payments = {}
        for fault in UNREADABLE:
            attempt, _tab = payments[fault] = self.paid()
            with self.suffering(fault, on="refund"), suppress(ReconciliationError):
                services.refund_payment(attempt)
        self.come_to_rest()
        self.assertEqual(self.calls().count("refund"), len(UNREADABLE))
        for fault, (attempt, tab) in payments.items():
            with self.subTest(fault):
                attempt = self.fresh(attempt)
                if Refund.current().get(attempt=attempt).status == "pending":
                    self.assert_with_staff(attempt)
                else:
                    self.assertEqual(attempt.refunded_amount, self.amount - self.kept(tab))

    def _assert_no_refund(self, attempt: PaymentAttempt, tab: Tab, *, amount: int | None = None) -> None:
        with self.assertRaises(ReconciliationError):
            services.refund_payment(attempt, amount=amount)
        self._assert_refunded(attempt, tab, 0, with_staff=self._has_failed_refund(attempt))

    def _has_failed_refund(self, attempt: PaymentAttempt) -> bool:
        """Staff are told of a refund that the gateway declined. One that `why_not_refund` rules out is not stored."""
        return Refund.current().filter(attempt=attempt, status="failed").exists()

    def _assert_refunded(
        self, attempt: PaymentAttempt, tab: Tab, rials: int, *, with_staff: bool = False
    ) -> None:
        self.come_to_rest()
        attempt = self.fresh(attempt)
        self.assertEqual(
            {"here": attempt.refunded_amount, "at the bank": self.amount - self.kept(tab)},
            {"here": rials, "at the bank": rials},
            self.log.text,
        )
        self.assertEqual(attempt.needs_review, with_staff, self.log.text)
