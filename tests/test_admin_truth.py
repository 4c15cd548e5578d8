"""What staff are told is what happened, and what they decide applies to what they saw."""

import re
from datetime import timedelta

import pytest
from django.contrib import admin
from django.contrib.auth.models import Permission
from django.db import connections
from django.test import Client, RequestFactory
from django.urls import reverse
from django.utils import timezone

from obh_django import services
from obh_django.admin import OrderPaymentsMixin
from obh_django.exceptions import NeedsReview, RefusePayment
from obh_django.models import BankSession
from obh_django.signals import before_capture, payment_completed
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
from tests.test_admin import (
    LIST,
    act,
    advice,
    buttons,
    confirm,
    listed,
    member,
    page_of,
    press,
    seen_on,
    submit,
    told,
)
from tests.urls import office

pytestmark = pytest.mark.slow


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
    forwards = ["603799******1234", "6037-99**-****-1234", "۶۰۳۷ ۹۹۱۱ ۲۲۲۲ ۱۲۳۴", "6037–99**–****–1234"]
    backwards = ["1234******603799", "1234-****-**99-6037", "۱۲۳۴ ۲۲۲۲ ۹۹۱۱ ۶۰۳۷"]
    for term in ["4217", "۰۰۴۲۱۷", *forwards, *backwards, "Order 77", "order #77", "شمارهٔ سفارش: ۷۷"]:
        assert listed(staff, q=term) == [attempt], term
    assert "Search for one whole value" in staff.get(LIST, {"q": "421"}).text


def test_a_payment_that_was_not_taken_is_found_and_explained(obh, staff):
    attempt, session = refused_payment(obh)
    session.write(card_last_four="0042")
    for term in [session.reference_number, session.token, session.order_number, "0042"]:
        assert listed(staff, q=term) == [attempt], term
    page = page_of(staff, attempt).text
    assert session.reference_number in page
    assert "The shop did not take this payment, since it came too late or after another." in page
    assert "If they were charged twice, do not refund this payment" in page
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


@pytest.mark.parametrize("term", ["1234", "50,000 tomans", "09123456789", "PAY-0123456789ABCDEF"])
def test_search_reads_no_whole_table(staff, term):
    if connections[attempts().db].vendor != "sqlite":
        pytest.skip("Other databases choose a scan for a small table.")
    plan = staff.get(LIST, {"q": term}).context["cl"].queryset.order_by().explain()
    assert "SEARCH" in plan
    assert "SCAN" not in plan


def test_the_list_has_one_filter_for_banks_and_an_address_with_a_provider_still_works(obh, staff):
    obh.add_account("books", "mellat")
    hosted, direct = start("1"), start("2", account="books")
    assert listed(staff, account="books") == listed(staff, provider="mellat") == [direct]
    assert listed(staff, account="default") == listed(staff, provider="obh") == [hosted]
    assert listed(staff, gateway="mellat") == [direct]
    page = staff.get(LIST).text
    assert ("Mellat · Test" in page, "?gateway=mellat" in page, "?provider=" in page) == (True, True, False)


def test_closing_an_unclear_claim_sends_staff_to_the_bank_first(obh, staff, clock):
    obh.use_bank("mellat")
    obh.inject("lost_answer", on="verify", times=None)
    attempt = obh.pay(start())
    assert buttons(staff, attempt) == ["check"]
    clock.advance(minutes=31)
    obh.retry_pending()
    assert "If the bank kept it, leave the attempt open" in page_of(staff, attempt).text
    assert "return it from the panel as soon as you have closed" in press(staff, attempt, "close").text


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


def test_a_bank_payments_page_has_no_bare_code_and_does_not_speak_of_obh(obh, staff):
    obh.use_bank("mellat")
    cancelled = obh.fail(start("1"))
    obh.inject("lost_answer", on="verify")
    repeated = obh.pay(start("2"))
    assert history(repeated)[-1].replayed
    for attempt in (cancelled, repeated, obh.pay(start("3"))):
        page = page_of(staff, attempt).text
        assert not re.search(r"<code[^>]*>\d+</code>|OBH replayed|OBH reference", page)


def test_only_a_bank_that_can_be_asked_has_a_button_to_ask_it(obh, staff):
    obh.use_bank("mellat", "zarinpal")
    silent, askable = (obh.pay(start(bank, gateway=bank), come_back=False) for bank in ("mellat", "zarinpal"))
    assert (buttons(staff, silent), buttons(staff, askable)) == (["close"], ["check", "close"])
    assert "This bank cannot be asked" in told(act(staff, "check", [silent]))


def test_a_double_click_on_check_or_deliver_is_told_the_result(obh, staff):
    checked = obh.pay(start("1"), come_back=False)
    with receiving(payment_completed, raising(KeyError())):
        delivered = services.sync_payment(obh.pay(start("2"), come_back=False))
    for attempt, button in ((checked, "check"), (delivered, "deliver")):
        page = page_of(staff, attempt)
        said = [told(press(staff, attempt, button, page)) for _click in range(2)]
        assert [each.split(":")[0] for each in said] == ["success", "info"]
        assert all(each.endswith("This payment pays its order.") for each in said)


def test_a_mellat_customer_who_never_came_back_is_found_by_amount_and_day(obh, staff, clock):
    obh.use_bank("mellat")
    attempt, day = start(amount=1_250_000), clock()
    tab = obh.open_tab(attempt).pay()
    start("other")
    assert "Tell the customer:</strong> We have not confirmed a payment yet." in page_of(staff, attempt).text
    clock.advance(hours=2)
    services.retry_pending()
    nothing = staff.get(LIST, {"q": obh.banks["mellat"].by_token(tab.token).receipt}).text
    for words in ("the shop never learns their card", "The bank returns that money", "search for the amount"):
        assert words in nothing
    for term in ("1250000", "1,250,000 rials", "۱۲۵٬۰۰۰", "۱۲۵ ۰۰۰ تومان", "125.000"):
        assert listed(staff, q=term) == [attempt], term
    assert listed(staff, q="125,000 rials") == []

    attempts().update(created_at=(day := day - timedelta(days=20)))
    typed = timezone.localdate(day).isoformat()
    assert listed(staff, q="125000") == []
    assert listed(staff, q="125000", **{"from": typed, "to": typed}) == [attempt]
    assert listed(staff, q=f"{typed} 125000") == listed(staff, q=f"125,000 {typed}") == [attempt]
    page = page_of(staff, attempt).text
    assert "the shop never learns their card or the numbers on their receipt" in page
    assert "Tell the customer:</strong> We did not take this payment." in page
    assert "It is safe to pay again." in page
    obh.pay(start(amount=1_250_000))
    assert "It is safe to pay again." not in page_of(staff, attempt).text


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


def test_the_page_shows_what_the_checkout_asked_for_and_masks_the_national_id(obh, staff):
    obh.use_bank("zibal")
    iban = "IR062960000000100324200001"
    items = [{"name": "<b>Tea</b>", "quantity": 2, "unit_amount": 25_000}]
    attempt = obh.pay(start(national_id="0499370899", shares={iban: 50_000}, items=items))
    attempt.write(fee=1_200)
    page = page_of(staff, attempt).text
    for fact in ("*******899", iban, "&lt;b&gt;Tea", "2 × 25,000 rials", "1,200 rials"):
        assert fact in page
    assert "0499370" not in page


def test_a_payment_that_the_shop_refused_shows_the_reason(obh, staff):
    obh.use_bank("mellat")
    with receiving(before_capture, raising(RefusePayment("Sold <out>"))):
        page = page_of(staff, obh.pay(start())).text
    assert "The shop's reason</dt><dd><bdi>Sold &lt;out&gt;" in page
    assert "do not return it yourself" in page


def test_persian_pages_count_in_persian_digits_and_refuse_in_persian(obh, staff, settings):
    settings.LANGUAGE_CODE = "fa"
    chosen = [late(obh, "2"), late(obh, "3")]
    obh.use_bank("saman")
    paid = obh.pay(start("1"))
    assert '?review=yes">۲ ' in staff.get(LIST).text
    [problem] = (
        submit(staff, press(staff, paid, "send_refund"), amount="100").context["amount_form"].errors["amount"]
    )
    for text in (problem, told(act(staff, "link", chosen)), told(act(staff, "check", chosen))):
        assert not re.search("[A-Za-z0-9]", text.removeprefix("error").removeprefix("warning")), text


def test_snapppays_own_number_finds_a_payment_that_has_had_no_callback(obh, staff):
    obh.use_bank("snapppay")
    attempt = start(gateway="snapppay", customer_mobile="09123456789")
    tab = obh.open_tab(attempt).pay()
    assert listed(staff, q=tab.way_back.fields["transactionId"]) == [attempt]
