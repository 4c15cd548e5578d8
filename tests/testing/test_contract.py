"""Every built-in bank passes the contract."""

import pytest
from django.test import TestCase

from obh_django.providers.registry import BANKS
from obh_django.testing import BankContract
from obh_django.testing.banks import built_in
from tests.providers.canned import answering


class BuiltInContract(BankContract):
    def tearDown(self):
        self.assert_no_crash()  # The contract forgives a crash on an odd answer, which counts as unclear.

    def test_json_of_another_shape_neither_pays_nor_costs_the_payment(self):
        attempt, tab = self.at_the_bank()
        for document in (None, [], [{}], {}, "ok", {"data": None, "result": [], "response": 1}):
            with answering(self.stand_in, "verify", document):
                tab.pay().come_back()
            self.assert_still_open(attempt)
            self.advance(5)
        self.run_worker(after=61)
        self.assert_paid_once(attempt, tab)


for stand_in in built_in():
    for mode in ("", *stand_in.modes):
        name = f"Test{stand_in.__name__}{mode.title().replace('_', '')}"
        case = type(name, (BuiltInContract, TestCase), {"bank": stand_in.code, "mode": mode})
        globals()[name] = case if name == "TestSaman" else pytest.mark.slow(case)
del case


def test_every_built_in_provider_has_a_stand_in():
    assert [stand_in.code for stand_in in built_in()] == list(BANKS)
