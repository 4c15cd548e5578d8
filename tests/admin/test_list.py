"""The list of attempts, its filters and its actions."""

import logging
import re
from datetime import timedelta

from django.contrib import admin
from django.contrib.auth.models import Permission
from django.db import connections
from django.test import Client, RequestFactory
from django.test.utils import CaptureQueriesContext
from django.urls import reverse

from obh_django import services
from obh_django.admin import OrderPaymentsMixin
from obh_django.exceptions import NeedsReview
from obh_django.signals import payment_completed
from tests.admin.helpers import (
    LIST,
    act,
    advice,
    confirm,
    listed,
    page_of,
    press,
    told,
)
from tests.helpers import (
    attempts,
    commits,
    conflict,
    fresh,
    heard,
    history,
    late,
    prepare,
    raising,
    receiving,
    run_worker,
    start,
)
from tests.orders.models import Order, User
from tests.urls import office


def test_the_list_links_the_order_and_names_both_units(obh, staff):
    conflict(obh, Order.objects.create(pk=1234567))
    page = staff.get(LIST).text
    for text in (
        "/office/orders/order/1234567/change/",
        "50,000 rials",
        "5,000 tomans",
        "1 attempt needs review",
    ):
        assert text in page
    assert "/order/1234567/" not in staff.get("/admin/obh_django/paymentattempt/").text


def test_the_list_warns_when_nothing_recovers_payments(staff, clock):
    assert "Interrupted payments may be lost" in staff.get(LIST).text
    services.retry_pending()
    assert "obh-alarm" not in staff.get(LIST).text
    prepare()
    clock.advance(minutes=10)
    assert "Recovery last ran" in staff.get(LIST).text
    services.retry_pending()
    attempts().update(check_at=clock() - timedelta(minutes=6))
    assert "Work is overdue" in staff.get(LIST).text


def test_filters(obh, staff, settings):
    old = conflict(obh, "1")
    settings.OBH_SIMULATOR = False
    new = start("2", gateway="mellat")
    assert listed(staff, review="yes") == listed(staff, status__exact="conflict") == [old]
    assert listed(staff, gateway="mellat") == listed(staff, environment__exact="live") == [new]
    assert staff.get(LIST, {"status__exact": "\0"}).status_code == 400


def test_the_list_has_one_filter_for_banks_and_an_address_with_a_provider_still_works(obh, staff):
    obh.add_account("books", "mellat")
    hosted, direct = start("1"), start("2", account="books")
    assert listed(staff, account="books") == listed(staff, provider="mellat") == [direct]
    assert listed(staff, account="default") == listed(staff, provider="obh") == [hosted]
    assert listed(staff, gateway="mellat") == [direct]
    page = staff.get(LIST).text
    assert ("Mellat · Test" in page, "?gateway=mellat" in page, "?provider=" in page) == (True, True, False)


def test_lost_sales_are_filtered_and_explained_by_cause(obh, staff, clock):
    obh.use_bank("mellat")
    unreadable, too_late = start("1"), start("2")
    obh.open_tab(unreadable).pay()
    Client().get(reverse("obh:callback", args=[fresh(unreadable).sessions[-1].public_id]))
    tab = obh.open_tab(too_late).pay()
    obh.banks["mellat"].by_token(tab.token).state = "returned"
    tab.come_back()
    obh.fail(start("3"))
    assert (listed(staff, loss="unreadable"), listed(staff, loss="too_late")) == ([unreadable], [too_late])
    assert (listed(staff, loss="any"), listed(staff, loss="denied")) == ([too_late, unreadable], [])
    assert "Lost sale:</strong> The callback could not be read" in page_of(staff, unreadable).text
    assert "Lost sale:</strong> It was too late to verify" in page_of(staff, too_late).text


def test_paging_goes_on_past_where_counting_stopped(staff, monkeypatch):
    monkeypatch.setattr("obh_django.admin.filters.COUNT_AHEAD", 60)
    first, *_others = [prepare(number) for number in range(101)]
    assert "Counting stopped" in staff.get(LIST).text
    assert listed(staff, p=3) == [first]


def test_the_list_offers_no_decision_on_money(obh, staff):
    chosen = [late(obh, "1"), late(obh, "2")]
    offered = re.findall(r'<option value="(\w+)"', staff.get(LIST).text)
    assert offered == ["check", "close", "deliver"]
    for action in ("refund", "send_refund", "accept", "dismiss"):
        act(staff, action, chosen, confirm="yes", note="Both.", amount="1000")
    assert [fresh(each).version for each in chosen] == [each.version for each in chosen]


def test_closing_several_counts_the_results_and_leaves_an_attempt_that_has_changed(obh, staff):
    chosen = [start("1"), late(obh, "2"), start("3"), start("4")]
    asked = act(staff, "close", chosen)
    assert "Will be skipped. Only an open attempt" in asked.text
    obh.pay(chosen[2])
    page = confirm(staff, asked).text
    assert "2 of 4: The attempt was closed." in page
    assert "1 of 4: This attempt had already changed" in page
    assert [fresh(each).status for each in chosen] == ["abandoned", "completed", "completed", "abandoned"]
    assert history(chosen[0])[-1].note == "Checked."


def test_an_attempt_whose_money_may_be_kept_is_not_closed_with_others(obh, staff, clock):
    obh.use_bank("mellat")
    obh.inject("lost_answer", on="verify", times=None)
    attempt = obh.pay(start())
    run_worker(clock, 31, step=31)
    assert "decide on the attempt's own page" in told(confirm(staff, act(staff, "close", [attempt])))
    assert fresh(attempt).status == "pending"


@commits
def test_checking_resends_under_atomic_requests_and_an_outage_is_a_message(obh, staff):
    selection = [prepare("1"), prepare("2")]
    obh.inject("outage")
    page = act(staff, "check", selection).text
    assert "1 of 2: Checked." in page
    assert "1 of 2: No clear answer came" in page
    obh.go_down()
    assert staff.post(f"{LIST}{selection[0].pk}/check/").status_code == 302


def test_too_large_a_selection_is_refused(obh, staff):
    selection = [prepare(number) for number in range(101)]
    assert "no more than 100" in told(act(staff, "check", selection[:1], select_across=1))
    assert obh.calls == []


def test_rows_that_a_request_has_no_time_for_are_counted(obh, staff, monkeypatch):
    monkeypatch.setattr("obh_django.admin.actions.SECONDS_PER_REQUEST", 0)
    assert "2 of 2: Time ran out" in told(act(staff, "check", [prepare("1"), prepare("2")]))
    assert obh.calls == []


def test_an_unexpected_error_is_logged_with_its_order_and_stops_no_other_row(obh, staff, caplog, monkeypatch):
    def check_now(attempt, user):
        if attempt.order_id == "broken":
            raise KeyError("surprise")
        return services.sync_payment(attempt)

    monkeypatch.setattr("obh_django.services.staff.check_now", check_now)
    page = act(staff, "check", [prepare("sound"), prepare("broken")]).text
    assert ("1 of 2: An unexpected error was logged" in page, "1 of 2: Checked." in page) == (True, True)
    [record] = [each for each in caplog.records if each.levelno == logging.ERROR]
    assert "action check failed [order_id=broken" in record.getMessage()
    assert record.exc_info[0] is KeyError


def test_a_failed_signal_can_be_delivered_now(obh, staff):
    with receiving(payment_completed, raising(KeyError("stock"))):
        attempt = services.sync_payment(obh.pay(start(), come_back=False))
        assert "failed again" in staff.post(f"{LIST}{attempt.pk}/deliver/", follow=True).text
    act(staff, "deliver", [attempt])
    assert heard() == ["completed 1"]


def test_each_page_makes_a_constant_number_of_queries(obh, staff, order):
    def count(url):
        with CaptureQueriesContext(connections[attempts().db]) as queries:
            assert staff.get(url).status_code == 200
        return len(queries)

    attempt, _sibling = obh.fail(start(order)), obh.fail(start(order))
    pages = [LIST, f"{LIST}{attempt.pk}/change/", f"{LIST}totals/"]
    before = [count(url) for url in pages]
    for _ in range(5):
        obh.fail(start(order))
        late(obh, Order.objects.create())
    assert [count(url) for url in pages] == before


class OrderAdmin(OrderPaymentsMixin, admin.ModelAdmin):
    pass


def order_page(order, *codenames):
    request = RequestFactory().get("/")
    request.user = User.objects.create(email=f"{User.objects.count()}@shop.example")
    request.user.user_permissions.set(Permission.objects.filter(codename__in=["view_order", *codenames]))
    return OrderAdmin(Order, office).change_view(request, str(order.pk)).render().text


def test_an_order_shows_its_attempts_to_those_who_may_see_them(obh, order):
    own, other = obh.pay(start(order)), start(Order.objects.create())
    page = order_page(order, "view_paymentattempt")
    assert f"{LIST}{own.pk}/change/" in page
    assert f"{LIST}{other.pk}/change/" not in page
    assert "field-total" in page
    assert "Pays the order" in page
    assert "rials" not in order_page(order)


def test_a_pending_refund_shows_in_the_list_and_on_the_order(obh, staff, order):
    obh.use_bank("digipay")
    obh.banks["digipay"].refund_status = 2
    attempt = obh.pay(start(order, gateway="digipay", customer_mobile="09123456789"))
    assert "do not refund it again" not in staff.get(LIST).text
    [refund] = services.refund_payment(attempt, amount=20_000).refunds.using(attempts().db)
    assert not fresh(attempt).needs_review
    for page in (staff.get(LIST).text, order_page(order, "view_paymentattempt")):
        assert "Refund pending: do not refund it again" in page
    assert "A refund of 20,000 rials is waiting" in page_of(staff, attempt).text
    assert listed(staff, q=refund.order_number) == listed(staff, q=refund.reference) == [attempt]


def test_only_money_that_pays_an_order_is_said_to(obh, staff, order):
    with receiving(payment_completed, raising(NeedsReview("Sold out"))):
        declined = obh.pay(start(order))
    assert (
        "Pays the order"
        not in order_page(order, "view_paymentattempt") + press(staff, declined, "refund").text
    )
    orphan = obh.pay(start(Order.objects.create()))
    Order.objects.all().delete()
    assert "for an order that has been deleted" in page_of(staff, orphan).text
    assert "Pays the order" not in press(staff, orphan, "refund").text
    assert advice(staff, declined)["The shop objected"].startswith("The order has been deleted. Return")
