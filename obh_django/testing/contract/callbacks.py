"""Callbacks that are forged, borrowed or damaged. Only the bank's own answer counts."""

from dataclasses import replace

from obh_django.models import PaymentAttempt
from obh_django.testing.banks.payment import Return
from obh_django.testing.contract.base import ContractCase
from obh_django.testing.tabs import Tab


class CallbackTests(ContractCase):
    def test_a_forged_callback_pays_nothing_and_does_not_cost_the_real_payment(self) -> None:
        attempt, tab = self.at_the_bank()
        self._send(tab, self.stand_in.forge(tab.token))
        self.assertEqual(self.fulfilments(attempt), 0)
        if self.stand_in.early_verify_spoils:
            attempt, tab = self.at_the_bank(order=attempt.order_id)
        tab.pay().come_back()
        self.assert_paid_once(attempt, tab)

    def test_a_receipt_that_has_paid_one_order_pays_no_other(self) -> None:
        first, paid = self.paid()
        second = self._pay_with_the_receipt_of(paid)
        self.assertEqual(self.fulfilments(second), 0)
        self.assertEqual((self.fresh(first).outcome, self.kept(paid)), ("paid", self.amount))

    def test_a_receipt_that_is_not_yet_verified_pays_one_order_at_most(self) -> None:
        first, paid = self.at_the_bank()
        second = self._pay_with_the_receipt_of(paid.pay())
        paid.come_back()
        self.assertLessEqual(self.fulfilments(first) + self.fulfilments(second), 1)

    def test_the_receipt_of_a_cheaper_order_does_not_pay_a_dearer_one(self) -> None:
        _cheap, paid = self.at_the_bank()
        dear = self._pay_with_the_receipt_of(paid.pay(), amount=2 * self.amount)
        self.assertEqual(self.fulfilments(dear), 0)

    def test_another_payments_callback_loses_nothing(self) -> None:
        (attempt, tab), (_other, others_tab) = self.at_the_bank(), self.at_the_bank()
        cancel = self.stand_in.finish(others_tab.token, paid=False)
        forged = self.stand_in.forge(others_tab.token)
        any_cancel = self.stand_in.finish(self.at_the_bank()[1].token, paid=False)
        cancel_names_payment = self.stand_in.callback_names_payment and cancel.fields != any_cancel.fields
        for theirs in (forged, cancel) if cancel_names_payment else (forged,):
            ours = theirs.url.replace(self.books(others_tab).callback_url, self.books(tab).callback_url)
            self._send(tab, replace(theirs, url=ours))
        self.assert_still_open(attempt)
        if self.stand_in.callback_names_payment:
            self.assertNotIn("verify", self.calls())
        elif self.stand_in.early_verify_spoils:
            tab = self.obh.open_tab(attempt)
        tab.pay().come_back()
        self.assert_paid_once(attempt, tab)

    def test_a_damaged_callback_pays_nothing_and_breaks_nothing(self) -> None:
        for name in self.stand_in.forge(self.at_the_bank()[1].token).fields:
            with self.subTest(name):
                attempt, tab = self.at_the_bank()
                forged = self.stand_in.forge(tab.token)
                others = {key: value for key, value in forged.fields.items() if key != name}
                for fields in (others, others | {name: ""}, others | {name: "²<é&'\"/>"}):
                    self._send(tab, replace(forged, fields=fields))
                self.assertEqual(self.fulfilments(attempt), 0)

    def _pay_with_the_receipt_of(self, paid: Tab, **details: object) -> PaymentAttempt:
        attempt, tab = self.at_the_bank(**details)
        self._send(tab, self.stand_in.forge(tab.token, receipt=self.books(paid).receipt))
        self.run_worker(after=31)
        return attempt

    def _send(self, tab: Tab, callback: Return) -> None:
        self.assertLess(replace(tab, way_back=callback).come_back().status_code, 500)
        self.assert_no_crash()
        self.advance(5)
