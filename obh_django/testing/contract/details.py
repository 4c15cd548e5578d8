"""What a checkout can ask for. A national id and shares reach the bank, or the checkout is refused."""

from typing import Any

from obh_django.exceptions import InvalidPayment
from obh_django.testing.contract.base import ContractCase

_NATIONAL_ID, _ANOTHER_PERSON = "0012345679", "0499370899"
_IBANS = ("IR820540102680020817909002", "IR062960000000100324200001")


class DetailTests(ContractCase):
    def test_a_national_id_is_enforced_or_refused(self) -> None:
        if not self.stand_in.checks_owner:
            return self._assert_refused(national_id=_NATIONAL_ID)
        attempt, tab = self.at_the_bank(national_id=_NATIONAL_ID)
        tab.pay(card_owner=_ANOTHER_PERSON).come_back()
        self.assert_unpaid(attempt, tab)

        attempt, tab = self.at_the_bank(national_id=_NATIONAL_ID)
        tab.pay(card_owner=_NATIONAL_ID).come_back()
        self.assert_paid_once(attempt, tab)
        self.assertNotIn(_NATIONAL_ID, self.log.text)

    def test_shares_are_paid_out_or_refused(self) -> None:
        if not self.stand_in.splits:
            return self._assert_refused(shares=self._shares())
        _attempt, tab = self.paid(shares=self._shares())
        self.assertEqual(self.books(tab).shares, self._shares())

    def test_neither_a_national_id_nor_shares_is_dropped_for_the_other(self) -> None:
        details: dict[str, Any] = {"national_id": _NATIONAL_ID, "shares": self._shares()}
        if not (self.stand_in.checks_owner and self.stand_in.splits and self.stand_in.checks_owner_of_split):
            return self._assert_refused(**details)
        payment = self.books(self.paid(**details)[1])
        self.assertEqual({"national_id": payment.national_id, "shares": payment.shares}, details)

    def test_a_basket_can_be_paid_with_shipping_or_a_discount(self) -> None:
        for case, cups in {"shipping": 2, "exact": 3, "discount": 4}.items():
            with self.subTest(case):
                items = [
                    {"name": "چای", "quantity": cups, "unit_amount": self.amount // 5},
                    {"name": "Pot", "quantity": 1, "unit_amount": 2 * self.amount // 5},
                ]
                _attempt, tab = self.paid(items=items)
                if self.stand_in.takes_items:
                    told = [{key: each[key] for key in items[0]} for each in self.books(tab).items]
                    self.assertEqual(told, items)

    def _shares(self) -> dict[str, int]:
        return dict(zip(_IBANS, (self.amount // 5, self.amount - self.amount // 5), strict=True))

    def _assert_refused(self, **details: object) -> None:
        with self.assertRaises(InvalidPayment, msg="The stand-in says that the bank cannot honour this."):
            self.prepare("refused", **details)
