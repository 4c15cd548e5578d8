import pytest

from obh_django import services
from obh_django.models import BankSession
from obh_django.testing.tabs import browse
from tests.helpers import free_port, fresh, run_worker, start


@pytest.mark.parametrize("cause", ["unreadable", "denied"])
def test_a_lost_sale_stays_one_when_its_callback_comes_again_too_late(obh, settings, cause):
    obh.use_bank("sepehr")
    tab = obh.open_tab(attempt := start()).pay()
    if cause == "unreadable":
        browse("GET", tab.way_back.url)
    else:
        settings.OBH_SEPEHR_TERMINAL_ID = "12345678"
        tab.come_back()
    services.close_attempt(attempt)
    tab.come_back()
    assert list(BankSession.current().values_list("state", "loss")) == [("refused", cause)]


def sessions():
    return list(BankSession.current().exclude(state="unopened").values_list("state", "loss"))


@pytest.mark.parametrize("fault", ["terminal", "unreachable"])
def test_a_verify_that_was_only_ever_refused_ends_as_a_lost_sale(obh, clock, settings, fault):
    obh.use_bank("saman")
    tab = obh.open_tab(attempt := start()).pay()
    name, wrong = {
        "terminal": ("OBH_SAMAN_TERMINAL_ID", "1234"),
        "unreachable": ("OBH_SAMAN_URL", f"http://127.0.0.1:{free_port()}"),
    }[fault]
    right = getattr(settings, name)
    setattr(settings, name, wrong)
    tab.come_back()
    run_worker(clock, 35, step=5)
    setattr(settings, name, right)
    run_worker(clock, 120, step=20)
    assert obh.kept() == 0
    assert (fresh(attempt).status, sessions()) == ("failed", [("returned", "too_late")])


@pytest.mark.parametrize("finder", ["the customer", "the worker"])
@pytest.mark.parametrize("bank", ["zarinpal", "irankish", "pasargad"])
def test_money_that_went_back_while_the_shop_was_down_is_a_lost_sale(obh, clock, bank, finder):
    obh.use_bank(bank)
    tab = obh.open_tab(start()).pay()
    clock.advance(minutes=26)
    if finder == "the worker":
        services.retry_pending()
    else:
        tab.come_back()
    assert [loss for _state, loss in sessions()] == ["too_late"]


def test_a_customer_who_gave_up_at_a_bank_that_can_be_asked_is_no_lost_sale(obh, clock):
    obh.use_bank("zarinpal")
    obh.open_tab(start()).cancel()
    run_worker(clock, 1)
    assert sessions() == [("lapsed", "")]
