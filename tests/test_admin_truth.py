"""What staff are told is what happened, and what they decide applies to what they saw."""

import re

import pytest
from django.contrib import admin
from django.contrib.auth.models import Permission
from django.db import connections

from obh_django import services
from obh_django.admin import OrderPaymentsMixin, finding
from obh_django.exceptions import NeedsReview
from obh_django.models import BankSession
from obh_django.signals import payment_completed
from tests.helpers import (
    at_obh,
    attempts,
    conflict,
    fresh,
    history,
    late,
    pay_unseen,
    raising,
    receiving,
    start,
)
from tests.orders.models import Order, User
from tests.test_admin import LIST, act, buttons, confirm, listed, member, page_of, press, seen_on, told
from tests.urls import office


def refused_payment(obh):
    """The order is paid in two tabs. Returns the attempt, and the session that was not taken."""
    obh.use_bank("mellat")
    attempt = start()
    first, second = obh.open_tab(attempt).pay(), obh.open_tab(attempt).pay()
    first.come_back()
    second.come_back()
    return fresh(attempt), BankSession.current().get(state="refused")


def test_a_decision_is_bound_to_the_page_where_it_began(obh, staff):
    attempt, colleague = late(obh), member("view", "reconcile")
    page = page_of(staff, attempt)
    confirm(colleague, press(colleague, attempt, "accept"))
    message = told(press(staff, attempt, "refund", page))
    assert message.startswith("error: This attempt changed")
    assert "Payment accepted, by view.reconcile@shop.example" in message
    assert fresh(attempt).outcome == "paid"


def test_a_decision_is_bound_to_the_list_where_it_began_even_if_the_row_has_left_it(obh, staff):
    taken, other = late(obh, "1"), late(obh, "2")
    ticked = {"_selected_action": [taken.pk, other.pk], "seen": seen_on(staff.get(LIST, {"review": "yes"}))}
    services.accept_payment(taken)
    page = staff.post(f"{LIST}?review=yes", {"action": "refund", **ticked})
    assert "Will be skipped. This attempt changed" in page.text
    confirm(staff, page)
    assert (fresh(taken).refunded_amount, fresh(other).refunded_amount) == (0, 50_000)


def test_a_double_click_is_told_what_its_first_click_did(obh, staff):
    attempt = late(obh)
    page = press(staff, attempt, "accept")
    first, second = told(confirm(staff, page)), told(confirm(staff, page))
    assert first == second == "success: The payment was accepted. This payment pays its order."
    assert [entry.action for entry in history(attempt)].count("accepted") == 1
    assert told(confirm(staff, page, note="Another decision.")).startswith("error")


def test_accepting_says_so_when_the_shop_objects(obh, staff):
    attempt = late(obh)
    with receiving(payment_completed, raising(NeedsReview("Sold out"))):
        message = told(confirm(staff, press(staff, attempt, "accept")))
    assert message.startswith("warning: You accepted the payment, but the shop's code objected.")


def test_closing_says_so_when_it_turns_out_paid(obh, staff):
    attempt = obh.pay(start(), come_back=False)
    message = told(confirm(staff, press(staff, attempt, "close")))
    assert message.startswith("warning: It was not closed, because it turned out to be paid.")


def test_asked_and_received_stand_side_by_side_where_they_differ(obh, staff):
    at_obh(obh, start())["amount"] = "5000"
    attempt = obh.pay("1")
    for page in (staff.get(LIST), page_of(staff, attempt), act(staff, "accept", [attempt])):
        assert re.search(r"Asked .*50,000 rials.*Received .*>5,000 rials", page.text)


def test_a_paid_order_that_is_not_fulfilled_says_why_and_delivering_is_signed(obh, staff):
    with receiving(payment_completed, raising(KeyError("stock"))):
        attempt = services.sync_payment(obh.pay(start(), come_back=False))
    assert "Paid, not yet fulfilled" in staff.get(LIST).text
    summary = page_of(staff, attempt).context["summary"]
    assert summary.startswith("Paid, not yet fulfilled")
    assert summary.endswith("KeyError: 'stock'")
    assert told(press(staff, attempt, "deliver")).startswith("success")
    assert history(attempt)[-1].actor == "staff@shop.example"


def test_search_finds_a_card_and_a_trace_as_people_write_them(obh, staff):
    start("other")
    attempt = obh.pay(start("77"))
    attempt.write(trace_number="004217", masked_card_number="603799******1234", card_last_four="1234")
    for term in ["4217", "۰۰۴۲۱۷", "603799******1234", "6037-99**-****-1234", "۶۰۳۷ ۹۹۱۱ ۲۲۲۲ ۱۲۳۴"]:
        assert listed(staff, q=term) == [attempt], term
    assert "Search for one whole value" in staff.get(LIST, {"q": "421"}).text


def test_a_payment_that_was_not_taken_is_found_and_explained(obh, staff):
    attempt, session = refused_payment(obh)
    session.write(card_last_four="0042")
    for term in [session.reference_number, session.token, session.order_number, "0042"]:
        assert listed(staff, q=term) == [attempt], term
    page = page_of(staff, attempt).text
    assert session.reference_number in page
    assert "The shop did not take this payment." in page
    for hidden in (str(session.public_id), session.public_id.hex, session.page_url, "dashboard"):
        assert hidden not in page


def test_unlinked_money_is_found_by_its_receipt_until_its_card_is_erased(obh, staff):
    attempt = services.close_attempt(conflict(obh))
    pay_unseen(obh, attempt)
    obh.send_webhook(attempt)
    receipt = at_obh(obh, attempt)["receipt"]
    card = receipt["maskedCardNumber"]
    assert listed(staff, q=card) == listed(staff, q=receipt["traceNumber"]) == [attempt]
    assert card in page_of(staff, attempt).text
    services.erase_personal_data("1")
    assert listed(staff, q=card) == []
    assert card not in page_of(staff, attempt).text


@pytest.mark.parametrize("term", ["1234", "09123456789", "PAY-0123456789ABCDEF"])
def test_search_reads_no_whole_table(obh, term):
    if connections[attempts().db].vendor != "sqlite":
        pytest.skip("Other databases choose a scan for a small table.")
    plan = attempts().filter(finding.search(term)).order_by().explain()
    assert "SEARCH" in plan
    assert "SCAN" not in plan


def test_the_list_filters_by_account_and_provider_and_names_the_bank(obh, staff):
    obh.add_account("books", "mellat")
    hosted, direct = start("1"), start("2", account="books")
    assert listed(staff, account="books") == listed(staff, provider="mellat") == [direct]
    assert listed(staff, account="default") == listed(staff, provider="obh") == [hosted]
    assert "Mellat · Test" in staff.get(LIST).text


def test_closing_an_unclear_claim_sends_staff_to_the_bank_first(obh, staff, clock):
    obh.use_bank("mellat")
    obh.inject("lost_answer", on="verify", times=None)
    attempt = obh.pay(start())
    assert buttons(staff, attempt) == ["check"]
    clock.advance(minutes=31)
    obh.retry_pending()
    assert "If the bank kept it, leave the attempt open" in page_of(staff, attempt).text
    assert "return it from the panel before you close" in press(staff, attempt, "close").text


def test_view_only_staff_get_no_link_or_advice_that_they_cannot_use(obh, order):
    attempt, viewer = late(obh, order), member("view")
    for page in (viewer.get(LIST).text, page_of(viewer, attempt).text):
        assert "/orders/order/" not in page
        assert "accept" not in page.lower()
    assert "Pass this page to a colleague" in page


def test_signing_in_again_on_a_confirmation_leads_back_to_the_attempt(obh, staff):
    attempt = late(obh)
    page = press(staff, attempt, "accept")
    staff.logout()
    wanted = confirm(staff, page).context["next"]
    staff.force_login(User.objects.get())
    page = staff.get(wanted, follow=True)
    assert page.redirect_chain == [(f"{LIST}{attempt.pk}/change/", 302)]
    assert told(page).startswith("warning: Nothing was done")
    assert fresh(attempt).needs_review


def test_an_order_shows_its_attempts_to_those_who_may_see_them(obh, rf, order):
    class OrderAdmin(OrderPaymentsMixin, admin.ModelAdmin):
        pass

    def order_page(*codenames):
        request = rf.get("/")
        request.user = User.objects.create(email=f"{len(codenames)}@shop.example")
        request.user.user_permissions.set(Permission.objects.filter(codename__in=codenames))
        return OrderAdmin(Order, office).change_view(request, str(order.pk)).render().text

    own, other = obh.pay(start(order)), start(Order.objects.create())
    page = order_page("view_order", "view_paymentattempt")
    assert f"{LIST}{own.pk}/change/" in page
    assert f"{LIST}{other.pk}/change/" not in page
    assert "field-total" in page
    assert "rials" not in order_page("view_order")
