import pytest

from obh_django import services
from obh_django.models import BankSession
from obh_django.testing.tabs import browse
from tests.helpers import start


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
