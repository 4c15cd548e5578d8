"""Odd requests and bad settings get a quick 4xx or a truthful page."""

from urllib.parse import urlencode, urlsplit

import pytest
from django.test import Client

from tests.helpers import fresh, prepare

pytestmark = pytest.mark.usefixtures("obh")

FORM = "application/x-www-form-urlencoded"


@pytest.mark.parametrize("rest", ["", "/", "/1b4e28ba-2fa1", "/…/x/", "/%00", "/a%0Ab"])
def test_a_cut_off_pay_link_gets_the_apps_own_page(client, rest):
    page = client.get(f"/obh/pay{rest}")
    assert (page.status_code, "cannot find this payment" in page.text) == (404, True)


@pytest.mark.parametrize("end", ["", "/).", "%E2%80%8F", "/%20Thanks"])
def test_a_pay_link_whose_id_is_whole_still_works(client, end):
    attempt = prepare()
    assert client.get(f"/obh/pay/{str(attempt.public_id).upper()}{end}").url == attempt.get_absolute_url()


def test_a_links_preview_opens_no_session(obh, client):
    obh.use_bank("mellat")
    attempt = prepare()
    assert client.head(attempt.get_absolute_url()).status_code == 200
    assert (obh.calls, len(fresh(attempt).sessions)) == ([], 0)


def test_the_page_after_a_get_callback_can_be_reloaded_without_repeating_it(obh, client):
    obh.use_bank("zarinpal")
    url = obh.open_tab(prepare()).pay().come_back().url
    calls = len(obh.calls)
    assert url.startswith("/obh/return/")
    assert ["Payment received" in client.get(url).text for _ in range(2)] == [True, True]
    assert len(obh.calls) == calls


@pytest.mark.parametrize(
    ("body", "meta", "status"),
    [
        (b"--x\r\nbroken", {"CONTENT_TYPE": "multipart/form-data"}, 400),
        (b"--x\r\nbroken", {"CONTENT_TYPE": "multipart/form-data; boundary=x"}, 400),
        (b"ResCode=\xff\xfe", {"CONTENT_TYPE": f"{FORM}; charset=hex"}, 400),
        (b"ResCode=0%00&RefId=%00", {}, 400),
        (b"a&" * 2000, {}, 400),
        (b"1\r\na\r\n0\r\n\r\n", {"CONTENT_LENGTH": "", "HTTP_TRANSFER_ENCODING": "chunked"}, 400),
        (b"a=1", {"CONTENT_LENGTH": "-1"}, 413),
        (b"a=1", {"CONTENT_LENGTH": "9" * 30}, 413),
        (b"a" * 17_000, {}, 413),
    ],
    ids=["no boundary", "multipart", "charset", "NUL", "fields", "chunked", "negative", "huge", "long"],
)
def test_a_malformed_callback_is_refused_truthfully_and_costs_nothing(obh, client, body, meta, status):
    obh.use_bank("mellat")
    attempt = prepare()
    tab = obh.open_tab(attempt).pay()
    page = client.generic("POST", urlsplit(tab.way_back.url).path, body, FORM, **meta)
    assert page.status_code == status
    assert "does not mean that your payment failed" in page.text
    assert "not finished" in client.get(page.context["check_url"]).text
    tab.come_back()
    assert (fresh(attempt).outcome, obh.kept()) == ("paid", 50_000)


def test_a_callback_that_names_another_charset_is_still_heard(obh, client):
    obh.use_bank("mellat")
    way_back = obh.open_tab(prepare()).pay().way_back
    client.generic("POST", urlsplit(way_back.url).path, urlencode(way_back.fields), f"{FORM}; charset=cp1256")
    assert obh.kept() == 50_000


@pytest.mark.slow
@pytest.mark.parametrize("banks", [[], ["mellat"]], ids=["hosted", "mellat"])
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("OBH_ACCOUNTS", {}),
        ("OBH_ACCOUNTS", {"tea": "oops"}),
        ("OBH_ACCOUNTS", "no.such.function"),
        *((f"OBH_{name}", "?") for name in ("SIMULATOR", "DEADLINE", "CHECKOUT_WINDOW", "APP_SCHEMES")),
    ],
)
def test_a_broken_or_removed_account_never_breaks_a_public_page(obh, client, settings, banks, name, value):
    obh.add_account("tea", *banks)
    paid, unsent, at_the_bank = (prepare(order, account="tea", success_url="/thanks/") for order in "123")
    obh.pay(paid)
    tab = obh.open_tab(at_the_bank).pay()
    setattr(settings, name, value)

    assert tab.come_back().status_code in (200, 302)
    for attempt in (paid, unsent, at_the_bank):
        for url in (attempt.get_absolute_url(), f"/obh/status/{attempt.public_id}/"):
            assert client.get(url).status_code in (200, 302)
    assert "Payment received" in client.get(paid.get_absolute_url()).text
    assert Client().post("/obh/webhook/tea/", b"{}", "application/json").status_code in (403, 503)
