"""What `checkout` answers when it cannot simply send the customer to pay."""

from html.parser import HTMLParser

import pytest
from django.test import Client
from django.views.decorators.debug import sensitive_post_parameters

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
            self.method, self.action = attrs["method"].lower(), attrs["action"]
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
def test_starting_over_comes_first_and_charges_the_price_of_that_moment(client, repriced, method):
    page = getattr(client, method)(repriced, {"gift": ["a", '"><b>']})
    assert page.status_code == 409
    positions = [
        page.text.index(text) for text in ("60,000 rials", "50,000 rials", "Start over", "Finish the")
    ]
    assert positions == sorted(positions)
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
def test_htmx_can_start_over_from_a_page_in_the_checkouts_language(obh, client, repriced, fields):
    obh.inject("outage")
    url = client.post(repriced, fields, headers=HTMX | {"Accept-Language": "fa"})["HX-Redirect"]
    assert Client().get(url).status_code == 404
    page = client.get(url)
    assert 'dir="rtl"' in page.text
    assert press_the_button(page).url == attempts().get(amount=60_000).get_absolute_url()
    assert client.get(url).url == attempts().first().get_absolute_url()
