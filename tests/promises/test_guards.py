"""Guards that no story reaches. Each test is the judge of a mutation."""

from contextlib import suppress

import pytest
from django.db import IntegrityError

from obh_django.services.outbox import locked
from obh_django.signals import payment_completed
from tests.helpers import fresh, heard, receiving, start
from tests.orders.models import Heard


def test_a_live_claim_waits_while_the_shop_is_set_to_test(obh, settings):
    obh.use_bank("sadad")
    settings.OBH_SIMULATOR = False
    tab = obh.open_tab(attempt := start()).pay()
    obh.go_down()
    tab.come_back()
    obh.come_up()

    settings.OBH_SIMULATOR = True
    obh.calls.clear()
    obh.retry_pending()
    assert (obh.calls, fresh(attempt).outcome) == ([], "waiting")

    settings.OBH_SIMULATOR = False
    obh.retry_pending()
    assert fresh(attempt).outcome == "paid"


def test_a_receiver_that_catches_a_failed_write_is_tried_again(obh):
    def receiver(**kwargs):
        with suppress(IntegrityError):
            Heard.objects.create()

    with receiving(payment_completed, receiver):
        obh.open_tab(start()).pay().come_back()
    assert heard() == []
    obh.retry_pending()
    assert heard() == ["completed 1"]


def test_a_change_that_is_rolled_back_is_undone_in_memory_too(obh):
    attempt = start()

    def abandon_and_fail():
        with locked(attempt):
            attempt.become("abandoned")
            raise KeyError

    with pytest.raises(KeyError):
        abandon_and_fail()
    assert (attempt.status, fresh(attempt).status) == ("pending", "pending")
