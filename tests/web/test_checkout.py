"""What `checkout` answers when it cannot simply send the customer to pay."""

from html.parser import HTMLParser

import pytest
from asgiref.sync import async_to_sync
from django.test import Client
from django.views.decorators.debug import sensitive_post_parameters

from obh_django.exceptions import OutcomeUnknown
from obh_django.shortcuts import acheckout, checkout
from tests import urls
from tests.helpers import attempts, conflict, start
from tests.orders.models import Order

pytestmark = pytest.mark.usefixtures("obh")

HTMX = {"HX-Request": "true"}


class Form(HTMLParser):
    """The one form of a page."""

    def __init__(self, page):
        super().__init__()
        self.action, self.fields = None, {}
        self.feed(page.text)

    def handle_starttag(self, tag, attrs):
        attrs = dict(attrs)
        if tag == "form":
            self.method, self.action = attrs["method"].lower(), attrs.get("action", "")
        elif tag == "input":
            self.fields.setdefault(attrs["name"], []).append(attrs["value"])

    def submit(self, page):
        strict = Client(enforce_csrf_checks=True)
        strict.cookies = page.client.cookies
        return getattr(strict, self.method)(self.action, self.fields)


def press_the_button(page):
    return Form(page).submit(page)


@pytest.fixture
def repriced(order):
    start(order)
    Order.objects.update(total=60_000)
    return f"/pay/{order.pk}/"


@pytest.mark.parametrize("method", ["get", "post"])
def test_starting_over_is_the_only_way_on_and_charges_the_price_of_that_moment(client, repriced, method):
    page = getattr(client, method)(repriced, {"gift": ["a", '"><b>']})
    assert page.status_code == 409
    assert page.text.index("60,000 rials") < page.text.index("50,000 rials") < page.text.index("Start over")
    assert attempts().get().get_absolute_url() not in page.text  # The shop would refuse the old amount.
    assert Form(page).fields["gift"] == ["a", '"><b>']

    Order.objects.update(total=70_000)
    assert press_the_button(page).url == attempts().last().get_absolute_url()
    assert list(attempts().values_list("status", "amount")) == [("abandoned", 50_000), ("started", 70_000)]


def test_a_failed_read_during_start_over_gives_a_button_that_works(obh, client, repriced):
    page = client.post(repriced)
    obh.inject("outage")
    page = press_the_button(page)
    assert "Please try again" in page.text
    assert 'http-equiv="refresh"' not in page.text
    assert press_the_button(page).url == attempts().get(amount=60_000).get_absolute_url()


@pytest.mark.parametrize(
    ("banks", "is_safe"),
    [(["mellat"], True), (["zibal"], False), ([], False)],
    ids=["mellat", "zibal", "hosted"],
)
def test_starting_over_is_called_safe_only_where_unconfirmed_money_goes_back(
    obh, client, settings, order, banks, is_safe
):
    obh.use_bank(*banks)
    settings.OBH_ZIBAL_LAZY = False
    obh.open_tab(start(order))
    Order.objects.update(total=60_000)
    page = client.post(f"/pay/{order.pk}/").text
    assert ("You can safely start over" in page) == is_safe
    assert ("close the earlier payment" in page) != is_safe


def test_a_form_with_secrets_is_never_written_into_a_page(rf, client, order, repriced):
    declared = sensitive_post_parameters("pin")(urls.pay)(rf.post(repriced, {"pin": "hunter2"}), order.pk)
    as_json = client.post(repriced, {"pin": "hunter2"}, "application/json")
    for page in (declared, as_json, client.post(repriced, {"new_password1": "hunter2"})):
        assert (page.status_code, Form(page).action, "hunter2" in page.text) == (409, None, False)


@pytest.mark.parametrize("state", ["new", "paid", "held"])
def test_htmx_is_told_where_to_go(obh, client, order, state):
    if state == "paid":
        obh.pay(start(order, success_url="/thanks/"))
    elif state == "held":
        conflict(obh, order)
    response = client.post(f"/pay/{order.pk}/", headers=HTMX)
    expected = "/thanks/" if state == "paid" else attempts().get().get_absolute_url()
    assert (response.status_code, response["HX-Redirect"]) == (200, expected)


@pytest.mark.parametrize("fields", [{}, {"replace": ""}], ids=["in progress", "try again"])
def test_htmx_can_start_over_from_a_page_that_is_shown_in_place(obh, client, repriced, fields):
    obh.go_down()
    page = client.post(repriced, fields, headers=HTMX)
    obh.come_up()
    assert (page.status_code, page["HX-Retarget"], set(page.cookies)) == (200, "body", {"csrftoken"})
    assert press_the_button(page).url == attempts().get(amount=60_000).get_absolute_url()


@pytest.mark.parametrize("gateway", ["sadad", "mellat"], ids=["the same bank", "another bank"])
def test_after_an_outage_that_kept_the_customer_from_every_bank_pay_simply_works(obh, rf, client, gateway):
    obh.use_bank("sadad", "mellat")
    obh.go_down()
    with pytest.raises(OutcomeUnknown) as caught:
        start(gateway="sadad")
    assert "nothing has been charged" in caught.value.user_message
    obh.come_up()
    assert "nothing has been charged" in attempts().get().user_message

    response = checkout(rf.post("/"), "1", amount=50_000, description="Tea", gateway=gateway)
    assert response.url == attempts().last().get_absolute_url()
    assert (obh.pay("1").gateway, obh.kept()) == (gateway, 50_000)


def test_choosing_another_bank_first_asks_the_one_that_may_have_been_paid(obh, rf, client, clock):
    obh.use_bank("zarinpal", "mellat")
    obh.pay(start(gateway="zarinpal"), come_back=False)
    clock.advance(minutes=1)
    response = checkout(rf.post("/"), "1", amount=50_000, description="Tea", gateway="mellat")
    assert "Payment received" in client.get(response.url).text
    assert (attempts().count(), obh.kept()) == (1, 50_000)


def test_an_async_view_can_check_out_and_be_told_that_the_order_is_paid(obh, rf, order):
    async def view(request):
        return await acheckout(request, order, amount=50_000, description="Tea", success_url="/thanks/")

    assert async_to_sync(view)(rf.post("/")).url == attempts().get().get_absolute_url()
    obh.pay(order)
    assert async_to_sync(view)(rf.post("/")).url == "/thanks/"
