"""What docs/moving.md says about a hosted shop that adds a gateway."""

import re
from types import SimpleNamespace

import pytest

from obh_django import services
from obh_django.exceptions import CheckoutInProgress
from obh_django.models import PaymentAttempt
from tests.helpers import ROOT
from tests.orders.models import Order


def start(order):
    return services.start_payment(order, amount=250_000, description="Tea")


def unfinished():
    """The guide's own query."""
    return eval(
        re.search(r"```python\n(.*)\n", (ROOT / "docs/moving.md").read_text())[1],
        {"PaymentAttempt": SimpleNamespace(objects=PaymentAttempt.current())},
    )


@pytest.mark.parametrize(("setting", "reports"), [("", 1), ("false", 0)])
def test_a_payment_in_flight_ends_at_obh_and_only_new_ones_are_reported(
    obh, order, settings, setting, reports
):
    hosted = start(order)
    obh.use_bank("zarinpal")
    settings.OBH_REPORTS = setting
    with pytest.raises(CheckoutInProgress):
        start(order)
    assert unfinished() == 1
    paid = [obh.pay(hosted), obh.pay(start(Order.objects.create()))]
    assert [(each.provider, each.outcome) for each in paid] == [("obh", "paid"), ("zarinpal", "paid")]
    obh.retry_pending()
    assert (unfinished(), len(obh.server.reports)) == (0, reports)


@pytest.mark.parametrize("loss", ["retired", "key"])
def test_a_hosted_payment_that_cannot_be_read_goes_to_staff_and_frees_its_order(
    obh, order, settings, clock, loss
):
    hosted = start(order)
    obh.use_bank("zarinpal")
    if loss == "key":
        settings.OBH_SERVICE_KEY = ""
    else:
        obh.inject("retired", times=None, provider="obh")
    obh.retry_pending()
    assert PaymentAttempt.current().open().get() == hosted
    clock.advance(minutes=16)
    obh.retry_pending()
    assert PaymentAttempt.current().needing_review().get(status="abandoned") == hosted
    assert obh.pay(start(order)).outcome == "paid"
