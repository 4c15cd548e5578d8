"""What the test kit plays when a shop's test chooses nothing, and its clock."""

from datetime import timedelta

import pytest
from django.utils import timezone

from obh_django.exceptions import RefusePayment
from obh_django.signals import before_capture
from obh_django.testing import OBH
from tests.helpers import attempts, fresh, heard, paid_tabs, prepare, raising, receiving, start

pytestmark = pytest.mark.django_db(databases="__all__")
REAL = "11111111-2222-3333-4444-555555555555"


@pytest.mark.parametrize(
    ("project", "played"),
    [
        ({}, "obh"),
        ({"OBH_SERVICE_KEY": "svc_real.secret"}, "obh"),
        ({"OBH_ZARINPAL_MERCHANT_ID": REAL}, "zarinpal"),
        ({"OBH_GATEWAYS": "saman, mellat"}, "saman"),
        ({"OBH_GATEWAYS": ["Mellat"], "OBH_ZARINPAL_MERCHANT_ID": REAL}, "mellat"),
    ],
    ids=str,
)
def test_it_plays_the_projects_own_gateways(settings, project, played):
    for name, value in project.items():
        setattr(settings, name, value)
    with OBH() as obh:
        assert (obh.pay(prepare()).provider, obh.kept()) == (played, 50_000)
        assert not [call for call in obh.calls if REAL.encode() in call.body]


def test_a_bank_only_shops_check_is_asked_unless_the_test_chooses_hosted_obh(monkeypatch):
    monkeypatch.setenv("OBH_GATEWAYS", "mellat")
    with OBH() as obh, receiving(before_capture, raising(RefusePayment())):
        assert obh.pay(prepare("1")).status == "cancelled"
        obh.use_hosted()
        assert (obh.pay(prepare("2")).provider, obh.kept()) == ("obh", 50_000)


def test_its_clock_moves_the_shop_and_the_banks_until_the_test_ends():
    before = timezone.now()
    with OBH() as obh:
        obh.use_bank("mellat")
        [tab] = paid_tabs(obh, "1")
        obh.advance(minutes=11)
        obh.advance(minutes=10)
        assert timedelta(minutes=21) < timezone.now() - before < timedelta(minutes=30)
        tab.come_back()
        assert (attempts().get().outcome, obh.kept()) == ("unpaid", 0)
    assert timezone.now() - before < timedelta(minutes=10)


@pytest.mark.parametrize("banks", [[], ["mellat"], ["zarinpal"]], ids=str)
def test_a_customer_who_walks_away_leaves_an_unpaid_order(obh, banks):
    obh.use_bank(*banks)
    other = start("other")
    assert (obh.walk_away(prepare()).outcome, len(heard()), fresh(other).status) == ("unpaid", 1, "pending")
