"""Each page says what became of the money, and no more than is known."""

import pytest
from django.test import Client
from django.urls import set_script_prefix
from django.utils import translation

from obh_django import services
from obh_django.models import Situation
from obh_django.signals import payment_completed
from obh_django.testing.tabs import browse
from tests.helpers import conflict, duplicate, fresh, prepare, raising, receiving, start
from tests.orders.models import User

pytestmark = pytest.mark.usefixtures("obh")

MINUTES_TO_VERIFY = {"zarinpal": 15, "sadad": 15, "mellat": 20, "digipay": 3}
URLS = {"success_url": "/thanks/", "failure_url": "/cart/"}
MOBILE = {"customer_mobile": "09123456789"}
REFRESH = 'http-equiv="refresh"'
ALREADY_PAID = "This order is already paid by another payment"


def page_of(attempt):
    return Client().get(attempt.get_absolute_url())


def back_from(tab):
    response = tab.come_back()
    return browse("GET", response.url) if response.url.startswith("/obh/") else response


def two_tabs(obh, bank="mellat"):
    obh.use_bank(bank)
    attempt = prepare(gateway=bank, **MOBILE, **URLS)
    return attempt, obh.open_tab(attempt), obh.open_tab(attempt)


@pytest.fixture
def override(settings, tmp_path):
    def write(name, text):
        (tmp_path / "obh_django").mkdir(exist_ok=True)
        (tmp_path / "obh_django" / name).write_text(text)
        settings.TEMPLATES = [{**settings.TEMPLATES[0], "DIRS": [tmp_path]}]

    return write


@pytest.mark.parametrize("fault", ["outage", "revoked_key"])
@pytest.mark.parametrize("banks", [[], ["sadad"]], ids=["hosted", "sadad"])
def test_before_any_bank_the_customer_is_told_that_nothing_was_charged(obh, banks, fault):
    obh.use_bank(*banks)
    obh.inject(fault, times=None)
    attempt = prepare(**URLS)
    page = page_of(attempt).text
    assert "Nothing has been charged." in page
    assert "not pay again" not in page
    assert 'href="/cart/">Back to the shop' in page
    assert "nothing has been charged" in fresh(attempt).user_message


def test_a_conflict_before_any_bank_says_that_nothing_was_charged_and_does_not_reload(obh):
    page = page_of(conflict(obh)).text
    assert "Nothing has been charged." in page
    assert REFRESH not in page


@pytest.mark.parametrize("banks", [[], ["sadad"]], ids=["hosted", "sadad"])
def test_a_second_tab_does_not_deny_what_the_first_may_have_paid(obh, banks):
    obh.use_bank(*banks)
    first = prepare()
    tab = obh.open_tab(first)
    if not banks:  # A hosted attempt has one page, so only the next attempt needs a call.
        services.close_attempt(first)
    tab.pay()
    obh.go_down()
    page = page_of(prepare()).text
    assert "Nothing has been charged" not in page
    assert "in another tab, do not pay again" in page


@pytest.mark.parametrize("reason", ["hosted window", "window", "sessions"])
def test_an_attempt_that_cannot_go_on_offers_a_new_start_and_stops_reloading(obh, clock, reason):
    if reason != "hosted window":
        obh.use_bank("sadad")
    attempt = prepare(**URLS)
    for _ in range(10 if reason == "sessions" else 1):
        obh.open_tab(attempt)
    clock.advance(seconds=0 if reason == "sessions" else 901)
    page = page_of(attempt)
    for each in (page.text, Client().get(page.context["check_url"]).text):
        assert "start again from the shop" in each
        assert 'href="/cart/"' in each
        assert REFRESH not in each
    assert prepare().number == 2


@pytest.mark.parametrize(("bank", "minutes"), MINUTES_TO_VERIFY.items())
def test_a_tab_whose_money_goes_back_is_told_when_and_that_the_order_is_paid(obh, bank, minutes):
    attempt, first, second = two_tabs(obh, bank)
    assert back_from(first.pay()).url == "/thanks/"
    page = back_from(second.pay()).text
    taken, refused = attempt.read_sessions()
    for text in ("was not taken", f"about {minutes} minutes", ALREADY_PAID, str(refused.order_number)):
        assert text in page
    for text in (str(taken.order_number), taken.reference_number, "/cart/", REFRESH):
        assert text not in page
    assert obh.kept() == 50_000


def test_a_tab_that_paid_too_late_is_told_to_start_again(obh):
    attempt, tab, _ = two_tabs(obh)
    services.close_attempt(attempt)
    for page in (back_from(tab.pay()).text, page_of(attempt).text):
        assert "was not taken" in page
        assert "start again from the shop" in page
    assert obh.kept() == 0


def test_a_cancelled_tab_is_not_invited_to_pay_an_order_that_another_is_paying(obh):
    attempt, first, second = two_tabs(obh, "sadad")
    obh.inject("lost_answer", times=None, on="verify")
    assert "Confirming your payment" in back_from(second.pay()).text
    page = back_from(first.cancel())
    assert "Another payment for this order is being checked" in page.text
    obh.come_up()
    obh.retry_pending(attempt.order_id)
    assert ALREADY_PAID in Client().get(page.context["check_url"]).text


def test_a_claim_that_staff_closed_promises_nothing_about_the_money(obh, clock):
    attempt, tab, _ = two_tabs(obh, "sadad")
    obh.inject("lost_answer", times=None, on="verify")
    check_url = back_from(tab.pay()).context["refresh_url"]
    clock.advance(minutes=31)
    obh.retry_pending()
    assert "under review" in Client().get(check_url).text
    services.close_attempt(attempt, user=User(email="staff@shop.example"))
    for page in (Client().get(check_url).text, page_of(attempt).text):
        assert "Our staff closed this payment" in page
        assert "returns it" not in page
    assert "contact us" in fresh(attempt).user_message


def test_surplus_money_says_that_the_order_is_paid_before_and_after_its_refund(obh):
    surplus = duplicate(obh)
    assert ALREADY_PAID in page_of(surplus).text
    assert "staff" in surplus.user_message
    refunded = services.mark_refunded(surplus)
    assert ALREADY_PAID in page_of(surplus).text
    assert refunded.user_message == "This payment was refunded."


def test_a_partial_refund_shows_what_was_returned(obh):
    obh.use_bank("mellat")
    attempt = services.refund_payment(obh.pay(prepare()), amount=20_000)
    assert "Of this payment, 20,000 rials was refunded." in page_of(attempt).text
    assert "part of it was refunded" in attempt.user_message


def test_paid_money_that_the_shop_has_not_heard_of_stays_on_the_receipt(obh):
    _, tab, _ = two_tabs(obh)
    with receiving(payment_completed, raising(KeyError())):
        page = back_from(tab.pay()).text
    assert "Your order is being prepared" in page
    assert "/thanks/" not in page


def test_the_receipt_has_what_sadad_requires_in_persian_with_latin_references(obh, clock):
    obh.use_bank("sadad")
    clock.moment = clock.moment.replace(year=2026, month=3, day=22, hour=8)
    with translation.override("fa"):
        attempt = prepare()
    obh.open_tab(attempt)
    obh.open_tab(attempt)
    attempt = obh.pay(attempt)
    (at_the_bank,) = [each for each in obh.banks["sadad"].payments.values() if each.state == "kept"]
    page = page_of(attempt)
    for value in (at_the_bank.order_number, attempt.trace_number, attempt.reference_number):
        assert f'<bdi dir="ltr">{value}</bdi>' in page.text
    for text in ("۵۰٬۰۰۰ ریال", "پرداخت‌شده", "سداد", "۱۴۰۵/۰۱/۰۲"):
        assert text in page.text
    assert page["Content-Language"] == "fa"


def test_every_situation_has_a_sentence_of_its_own():
    assert len({str(situation.message) for situation in Situation}) == len(Situation)


def test_a_shops_own_blocks_appear_only_where_they_are_true(obh, override):
    blocks = "".join(
        f"{{% block {name} %}}[{name}]{{% endblock %}}" for name in ("waiting", "unpaid", "receipt")
    )
    override("outcome.html", '{% extends "obh_django/outcome.html" %}' + blocks)

    def used(page):
        return [name for name in ("waiting", "unpaid", "receipt") if f"[{name}]" in page.text]

    attempt, first, second = two_tabs(obh, "sadad")
    assert used(page_of(obh.fail(prepare("cancelled")))) == ["unpaid", "receipt"]
    obh.inject("lost_answer", times=None, on="verify")
    assert used(back_from(first.pay())) == ["waiting"]
    obh.come_up()
    obh.retry_pending(attempt.order_id)
    assert used(back_from(second.pay())) == []
    obh.go_down()
    assert used(page_of(prepare("unsent"))) == ["receipt"]


def test_a_shops_own_layout_frames_every_page_but_one_that_came_without_cookies(obh, override, client):
    override(
        "base.html",
        "Tea shop {% csrf_token %}{% block head %}{% endblock %}{% block content %}{% endblock %}",
    )
    attempt, tab, _ = two_tabs(obh)
    refused = client.post(tab.pay().way_back.url, {"ResCode": "?"})
    assert (refused.status_code, refused.cookies) == (400, {})
    assert "Tea shop" in client.get(refused.context["check_url"]).text
    assert "Tea shop" in page_of(obh.pay(attempt)).text


def test_an_apps_scheme_and_the_public_id_work_in_redirects_and_links(obh, settings):
    settings.OBH_APP_SCHEMES = ["tea"]
    obh.use_bank("mellat")
    attempt = prepare(success_url="tea://paid/{public_id}")
    url = f"tea://paid/{attempt.public_id}"
    assert obh.open_tab(attempt).pay().come_back().url == url
    assert f'href="{url}"' in page_of(attempt).text


def test_a_site_under_a_prefix_can_be_paid_and_gone_back_to(obh, settings, request):
    settings.FORCE_SCRIPT_NAME = "/shop"
    set_script_prefix("/shop")
    request.addfinalizer(lambda: set_script_prefix("/"))
    attempt = obh.pay(start())
    assert attempt.outcome == "paid"
    for url in (attempt.get_absolute_url(), "/shop/obh/pay/cut"):
        assert 'href="/shop/">Back to the shop' in browse("GET", url).text
