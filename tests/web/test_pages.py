"""Each page says what became of the money, and no more than is known."""

import pytest
from django.template import Context, Template
from django.test import Client
from django.urls import set_script_prefix
from django.utils import translation

from obh_django import services
from obh_django.testing.tabs import browse
from tests.helpers import duplicate, fresh, prepare, start
from tests.web.unhappy_paths import PATHS, URLS, back_from, two_tabs

pytestmark = pytest.mark.usefixtures("obh")

MINUTES_TO_VERIFY = {"zarinpal": 15, "sadad": 15, "mellat": 20, "digipay": 3}
REFRESH = 'http-equiv="refresh"'
ALREADY_PAID = "This order is already paid by another payment"


def page_of(attempt):
    return Client().get(attempt.get_absolute_url())


@pytest.fixture
def override(settings, tmp_path):
    def write(name, text):
        (tmp_path / "obh_django").mkdir(exist_ok=True)
        (tmp_path / "obh_django" / name).write_text(text)
        settings.TEMPLATES = [{**settings.TEMPLATES[0], "DIRS": [tmp_path]}]

    return write


@pytest.mark.parametrize("path", PATHS, ids=lambda path: path.walk.__name__)
def test_each_unhappy_path_ends_on_a_page_that_is_true_of_the_money(obh, clock, path):
    page = Client().get(path.walk(obh, clock, "1"))
    assert page.context["situation"] == path.situation
    assert [words for words in path.says if words not in page.text] == []
    assert [words for words in path.never if words in page.text] == []
    assert obh.kept() == path.kept


@pytest.mark.parametrize("banks", [[], ["sadad"]], ids=["hosted", "sadad"])
@pytest.mark.parametrize("fault", ["outage", "revoked_key"])
def test_before_any_bank_nothing_is_charged(obh, banks, fault):
    obh.use_bank(*banks)
    obh.inject(fault, times=None)
    attempt = prepare(**URLS)
    for page in (page_of(attempt).text, page_of(attempt).text):
        assert "Nothing has been charged." in page
        assert "not pay again" not in page
        assert 'href="/cart/">Back to the shop' in page
    assert "nothing has been charged" in fresh(attempt).user_message


@pytest.mark.parametrize("ending", ["cancel", "walk away", "closed", "second tab", "unverified"])
def test_where_the_gateway_keeps_unverified_money_nobody_is_told_that_it_goes_back(obh, clock, ending):
    attempt, first, second = two_tabs(obh, "zibal", ZIBAL_LAZY=False)
    pages = []
    if ending == "cancel":
        second.cancel().come_back()
    elif ending == "walk away":
        clock.advance(minutes=16)
        pages.append(page_of(attempt))
        obh.walk_away(attempt)
    elif ending == "closed":
        services.close_attempt(attempt)
    else:
        first.pay().come_back()
        obh.inject("outage", times=None if ending == "unverified" else 1)
        pages.append(back_from(second.pay()))
    for text in (*(page.text for page in pages), page_of(attempt).text, fresh(attempt).user_message):
        assert "bank returns" not in text
        assert "not taken" not in text


def test_the_shops_own_page_can_say_which_bank_is_down_and_whose_card_must_pay(obh):
    obh.use_bank("mellat", "sadad")
    restricted = prepare("1", gateway="sadad", national_id="0012345679")
    obh.open_tab(restricted).pay(card_owner="0499370899").come_back()
    assert "your own name" in fresh(restricted).user_message

    closed_the_tab = obh.pay(prepare("2", gateway="mellat"), come_back=False)
    assert "do not pay again" not in closed_the_tab.user_message

    obh.go_down("mellat")
    page_of(unavailable := prepare("3", gateway="mellat"))
    assert "Mellat" in fresh(unavailable).user_message


def test_the_order_number_stands_in_for_a_reference_that_was_lost_with_an_answer(obh):
    obh.use_bank("sadad")
    usual = obh.pay(start("1"))
    obh.inject("lost_answer", on="verify")
    lost = obh.pay(start("2"))
    number = str(fresh(lost).sessions[0].order_number)
    template = Template("{% load obh %}{{ usual|bank_reference }} {{ lost|bank_reference }}")
    assert template.render(Context({"usual": usual, "lost": lost})) == f"{usual.reference_number} {number}"
    assert number in page_of(lost).text
    assert "Bank reference" not in page_of(lost).text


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
    assert ("the bank returns it" if banks else "in another tab, do not pay again") in page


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
    taken, refused = fresh(attempt).sessions
    for text in ("was not taken", f"about {minutes} minutes", ALREADY_PAID):
        assert text in page
    assert (str(refused.order_number) in page) == (bank != "zarinpal")  # Zarinpal is never sent that number.
    for text in (str(taken.order_number), taken.reference_number, "/cart/", REFRESH):
        assert text not in page
    assert obh.kept() == 50_000


def test_a_cancelled_tab_is_not_invited_to_pay_an_order_that_another_is_paying(obh):
    attempt, first, second = two_tabs(obh, "sadad")
    obh.inject("lost_answer", times=None, on="verify")
    assert "Confirming your payment" in back_from(second.pay()).text
    page = back_from(first.cancel())
    assert "Another payment for this order is being checked" in page.text
    obh.come_up()
    obh.retry_pending(attempt.order_id)
    assert ALREADY_PAID in Client().get(page.context["check_url"]).text


def test_surplus_money_says_that_the_order_is_paid_before_and_after_its_refund(obh):
    surplus = duplicate(obh)
    assert ALREADY_PAID in page_of(surplus).text
    assert "staff" in surplus.user_message
    refunded = services.mark_refunded(surplus)
    assert ALREADY_PAID in page_of(surplus).text
    assert refunded.user_message == "This payment was refunded."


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


def test_a_shops_own_template_can_say_what_is_true_of_this_tab(obh, override):
    override("outcome.html", "{{ outcome }}: {{ situation.message }}")
    attempt, first, second = two_tabs(obh)
    first.pay().come_back()
    assert back_from(second.pay()).text.startswith("unpaid: This payment was not taken")
    assert page_of(attempt).text == "paid: Your payment was received."


@pytest.mark.parametrize("banks", [[], ["zarinpal"]], ids=["hosted", "zarinpal"])
def test_an_old_reference_shows_only_the_outcome(obh, clock, client, override, banks):
    override("base.html", "{{ attempt.public_id }}{% block content %}{% endblock %}")
    obh.use_bank(*banks)
    back = {"success_url": "/signed/{public_id}/", "failure_url": "/signed/{public_id}/"}
    paid, cancelled = obh.pay(prepare("1", **back)), obh.fail(prepare("2", **back))
    clock.advance(minutes=89)
    for attempt in (paid, cancelled):
        assert client.get("/obh/return/", {"obh_reference": attempt.reference}).url.startswith("/signed/")

    clock.advance(minutes=2)
    for attempt, outcome in ((paid, "was received"), (cancelled, "was cancelled")):
        page = client.get("/obh/return/", {"obh_reference": attempt.reference})
        assert (page.status_code, outcome in page.text) == (200, True)
        for secret in (str(attempt.public_id), "/signed/", "Tea", "50,000", paid.masked_card_number):
            assert secret not in page.text + str(page.headers)
    assert paid.masked_card_number in page_of(paid).text


def test_an_old_reference_still_asks_the_provider(obh, clock, client):
    attempt = obh.pay(start(), come_back=False)
    clock.advance(hours=2)
    assert "was received" in client.get("/obh/return/", {"obh_reference": attempt.reference}).text
    assert fresh(attempt).outcome == "paid"


def test_checking_out_an_order_that_was_paid_long_ago_shows_its_receipt(obh, clock, client, order):
    attempt = obh.pay(start(order))
    clock.advance(days=2)
    assert attempt.masked_card_number in client.post(f"/pay/{order.pk}/", follow=True).text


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


def test_a_site_under_a_prefix_can_be_paid_and_gone_back_to(obh, settings, request):
    settings.FORCE_SCRIPT_NAME = "/shop"
    set_script_prefix("/shop")
    request.addfinalizer(lambda: set_script_prefix("/"))
    attempt = obh.pay(start())
    assert attempt.outcome == "paid"
    for url in (attempt.get_absolute_url(), "/shop/obh/pay/cut"):
        assert 'href="/shop/">Back to the shop' in browse("GET", url).text
