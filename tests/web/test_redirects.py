"""The way to the bank and back: from another host, to an app, and for a front end that asks for itself."""

from urllib.parse import urlsplit

import pytest
from django.test import Client
from django.utils import translation

from obh_django.exceptions import RefusePayment
from obh_django.signals import before_capture, payment_completed
from tests.helpers import attempts, fresh, prepare, raising, receiving, start

BROWSER = {"Accept": "text/html,*/*"}


@pytest.fixture(autouse=True)
def _sadad(obh, settings):
    obh.use_bank("sadad")
    settings.ALLOWED_HOSTS = ["testserver", ".tea.example", "*"]


def status_of(attempt):
    return Client().get(f"/obh/status/{attempt.public_id}/")


@pytest.mark.parametrize(
    ("headers", "status"), [(BROWSER, 200), ({"Sec-Fetch-Site": "none"}, 200), ({"Accept": "*/*"}, 302)]
)
def test_a_browser_leaves_from_a_page_and_any_other_client_is_redirected(client, headers, status):
    headers = {"Referer": "http://testserver/cart/", **headers}
    response = client.get(start().get_absolute_url(), headers=headers)
    assert (response.status_code, response["Referrer-Policy"]) == (status, "origin")
    assert ('<meta name="referrer" content="origin">' in response.text) == (status == 200)


def test_a_browser_on_another_host_is_moved_once_and_uses_up_no_banks_page_before(obh, client):
    attempt, elsewhere = prepare(), {"Host": "www.tea.example"}
    moved = client.get(attempt.get_absolute_url(), headers=BROWSER | elsewhere).context["url"]
    assert (moved.partition("?")[0], obh.calls) == (attempt.pay_url, [])
    # Behind a proxy that rewrites Host, the second request looks just like the first.
    assert obh.server.url in client.get(moved, headers=BROWSER | elsewhere).text
    assert client.get(prepare("2").get_absolute_url(), headers=elsewhere).url.startswith(obh.server.url)


@pytest.mark.parametrize(
    ("origin", "back_to"),
    [
        ("https://www.tea.example", "https://www.tea.example"),
        ("https://www.tea.example:8443", "https://www.tea.example:8443"),
        ("http://testserver", ""),
        ("https://stranger.example", ""),
        ("https://stranger.example/.tea.example", ""),
        ("null", ""),
    ],
)
def test_the_customer_comes_back_to_the_origin_of_their_checkout_if_it_is_the_shops(
    obh, client, order, origin, back_to
):
    client.post(f"/pay/{order.pk}/", headers={"Origin": origin})
    first, second = obh.open_tab(order), obh.open_tab(order)
    assert first.pay().come_back().url == f"{back_to}/thanks/"
    assert second.pay().come_back().url.startswith(f"{back_to}/obh/return/")


@pytest.mark.parametrize(
    ("urls", "shop_url", "link"),
    [
        ({"success_url": "/orders/1/", "failure_url": "/orders/1/"}, "https://tea.example/", "/orders/1/"),
        (
            {"success_url": "/thanks/", "failure_url": "/cart/"},
            "https://tea.example/",
            "https://tea.example/",
        ),
        ({}, "", "/"),
    ],
)
def test_while_confirming_back_to_the_shop_is_the_order_or_else_the_shops_url(
    obh, client, settings, urls, shop_url, link
):
    settings.OBH_SHOP_URL = shop_url
    obh.inject("outage", times=None, on="verify")
    attempt = obh.pay(start(**urls))
    assert f'href="{link}">Back to the shop' in client.get(attempt.get_absolute_url()).text
    assert f'href="{shop_url or "/"}">Back to the shop' in client.get("/obh/pay/cut").text


def test_on_the_way_to_an_app_a_browser_gets_the_result_and_a_button(obh, client, settings):
    settings.OBH_APP_SCHEMES = ["tea"]
    attempt = prepare(success_url="tea://paid/{public_id}")
    tab, url = obh.open_tab(attempt).pay(), f"tea://paid/{attempt.public_id}"
    callback = client.post(urlsplit(tab.way_back.url).path, tab.way_back.fields, headers=BROWSER)
    page = client.get(callback.url, headers=BROWSER).text
    for text in ("Payment received", f'content="0; url={url}"', f'href="{url}">Back to the app'):
        assert text in page
    assert tab.come_back().url == url


def test_status_tells_any_origin_what_to_show_in_the_checkouts_language(obh):
    with translation.override("fa"):
        attempt = obh.pay(start())
    answer = status_of(attempt)
    assert answer.json() == {
        "status": "completed",
        "outcome": "paid",
        "fulfilled": True,
        "message": "پرداخت شما دریافت شد.",
        "can_pay": False,
        "pay_url": f"http://testserver/obh/pay/{attempt.public_id}/",
    }
    assert (answer["Access-Control-Allow-Origin"], answer.cookies) == ("*", {})
    assert "Access-Control-Allow-Credentials" not in answer


def test_status_never_gives_the_shops_reason_for_a_refusal(obh):
    with receiving(before_capture, raising(RefusePayment("The card looks stolen."))):
        answer = status_of(obh.pay(start()))
    assert (answer.json()["outcome"], "stolen" in answer.text) == ("unpaid", False)


def test_status_says_fulfilled_only_once_the_receivers_have_accepted_the_payment(obh):
    attempt = start()
    assert status_of(attempt).json()["fulfilled"] is False
    with receiving(payment_completed, raising(KeyError())):
        obh.open_tab(attempt).pay().come_back()
        assert status_of(attempt).json().items() >= {("outcome", "paid"), ("fulfilled", False)}
    obh.retry_pending()
    assert status_of(attempt).json()["fulfilled"] is True


@pytest.mark.parametrize("state", ["new", "at the bank", "too old", "used up", "confirming", "cancelled"])
def test_can_pay_says_whether_the_pay_page_would_lead_to_a_bank(obh, client, clock, state):
    attempt = prepare()
    for _ in range({"new": 0, "used up": 10}.get(state, 1)):
        obh.open_tab(attempt)
    if state == "confirming":
        obh.inject("outage", times=None, on="verify")
        obh.pay(attempt)
    elif state == "cancelled":
        obh.fail(attempt)
    clock.advance(minutes=16 if state == "too old" else 1)
    can_pay = status_of(attempt).json()["can_pay"]
    clock.advance(seconds=3)
    assert can_pay == (client.get(attempt.get_absolute_url()).status_code == 302)
    assert can_pay == (state in ("new", "at the bank"))


def test_asking_for_the_status_finishes_a_payment_without_a_worker(obh, clock):
    obh.use_bank("zarinpal", "mellat")
    paid = obh.pay(start("1", gateway="zarinpal"), come_back=False)
    obh.open_tab(left := start("2", gateway="mellat"))
    clock.advance(minutes=1)
    assert [status_of(each).json()["outcome"] for each in attempts()] == ["paid", "waiting"]
    clock.advance(minutes=30)
    assert (status_of(left).json()["outcome"], fresh(paid).outcome, obh.kept()) == ("unpaid", "paid", 50_000)
