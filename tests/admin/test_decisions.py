"""A decision applies to what staff saw, and they are told what came of it."""

import re

import pytest

from obh_django import services
from obh_django.exceptions import NeedsReview
from obh_django.signals import payment_completed
from tests.admin.helpers import (
    LIST,
    act,
    ask_refund,
    buttons,
    confirm,
    member,
    page_of,
    press,
    told,
)
from tests.helpers import (
    at_obh,
    conflict,
    duplicate,
    fresh,
    history,
    late,
    pay_unseen,
    raising,
    receiving,
    start,
)
from tests.orders.models import User

pytestmark = pytest.mark.slow


def test_only_the_buttons_that_apply_are_shown(obh, staff):
    assert buttons(staff, start("1")) == ["check", "close"]
    assert buttons(staff, conflict(obh, "2")) == ["link", "close"]
    assert buttons(staff, late(obh, "3")) == ["accept", "refund"]
    assert buttons(staff, duplicate(obh, "4")) == ["refund"]
    assert buttons(staff, obh.fail(start("5"))) == []


def test_only_a_bank_that_can_be_asked_has_a_button_to_ask_it(obh, staff):
    obh.use_bank("mellat", "zarinpal")
    silent, askable = (obh.pay(start(bank, gateway=bank), come_back=False) for bank in ("mellat", "zarinpal"))
    assert (buttons(staff, silent), buttons(staff, askable)) == (["close"], ["check", "close"])
    assert "cannot be asked" in told(act(staff, "check", [silent]))


def test_linking_compares_first_and_warns_of_an_older_payment(obh, staff):
    attempt = conflict(obh)
    reference = pay_unseen(obh, attempt)
    obh.send_webhook(attempt)
    at_obh(obh, attempt).update(description="Coffee", createdAt="2020-01-01T00:00:00Z")
    assert f'value="{reference}"' in press(staff, attempt, "link").text

    page = staff.post(
        f"{LIST}{attempt.pk}/link/", {"version": fresh(attempt).version, "reference": f" {reference.lower()}"}
    )
    assert (page.text.count('class="obh-differs"'), fresh(attempt).status) == (1, "conflict")
    assert "older than this attempt" in page.text
    confirm(staff, page)
    assert (fresh(attempt).outcome, fresh(attempt).needs_review) == ("paid", False)


def test_a_decision_needs_a_note_and_is_recorded_with_its_user(obh, staff):
    attempt = late(obh)
    page = confirm(staff, press(staff, attempt, "accept"), note=" ")
    assert fresh(attempt).needs_review
    confirm(staff, page, note="Rang them.")
    assert (history(attempt)[-1].actor, history(attempt)[-1].note) == ("staff@shop.example", "Rang them.")


def test_a_decision_that_does_not_apply_says_why(staff):
    assert told(press(staff, start(), "accept")).startswith("error: No money was received")


def test_the_second_of_two_people_is_told_what_the_first_decided(obh, staff):
    attempt, colleague = late(obh), member("view", "reconcile")
    page, asked = page_of(staff, attempt), ask_refund(staff, attempt, "50000", "refund")
    confirm(colleague, press(colleague, attempt, "accept"))
    for message in (told(press(staff, attempt, "refund", page)), told(confirm(staff, asked))):
        assert message.startswith("warning: This attempt had already changed")
        assert "Payment accepted, by view.reconcile@shop.example" in message
    assert fresh(attempt).outcome == "paid"


def test_a_double_click_decides_once_and_is_told_what_its_first_click_did(obh, staff):
    attempt = late(obh)
    page = press(staff, attempt, "accept")
    assert told(confirm(staff, page)) == "success: The payment was accepted. This payment pays its order."
    assert "The latest decision: Payment accepted, by staff@shop.example" in told(confirm(staff, page))
    assert [entry.action for entry in history(attempt)].count("accepted") == 1


def test_a_confirmation_without_its_version_does_nothing(obh, staff):
    attempt = late(obh)
    staff.post(f"{LIST}{attempt.pk}/accept/", {"confirm": "yes", "note": "Blindly."})
    assert fresh(attempt).outcome == "review"


def test_a_double_click_on_check_or_deliver_is_told_the_result(obh, staff):
    checked = obh.pay(start("1"), come_back=False)
    with receiving(payment_completed, raising(KeyError())):
        delivered = services.sync_payment(obh.pay(start("2"), come_back=False))
    for attempt, button in ((checked, "check"), (delivered, "deliver")):
        page = page_of(staff, attempt)
        said = [told(press(staff, attempt, button, page)) for _click in range(2)]
        assert [each.split(":")[0] for each in said] == ["success", "info"]
        assert all(each.endswith("This payment pays its order.") for each in said)


def test_accepting_says_so_when_the_shop_objects(obh, staff):
    attempt = late(obh)
    with receiving(payment_completed, raising(NeedsReview("Sold out"))):
        message = told(confirm(staff, press(staff, attempt, "accept")))
    assert message.startswith("warning: You accepted the payment, but the shop's code objected.")


def test_closing_says_so_when_it_turns_out_paid(obh, staff):
    attempt = obh.pay(start(), come_back=False)
    message = told(confirm(staff, press(staff, attempt, "close")))
    assert message.startswith("warning: It was not closed, because it turned out to be paid.")


def test_closing_an_unclear_claim_sends_staff_to_the_bank_first(obh, staff, clock):
    obh.use_bank("mellat")
    obh.inject("lost_answer", on="verify", times=None)
    attempt = obh.pay(start())
    assert buttons(staff, attempt) == ["check"]
    clock.advance(minutes=31)
    obh.retry_pending()
    assert "If the gateway kept it, leave the attempt open" in page_of(staff, attempt).text
    assert "return it from the panel as soon as you have closed" in press(staff, attempt, "close").text


def test_a_paid_order_that_is_not_fulfilled_says_why_and_delivering_is_signed(obh, staff):
    with receiving(payment_completed, raising(KeyError("stock"))):
        attempt = services.sync_payment(obh.pay(start(), come_back=False))
    assert "Paid, not yet fulfilled" in staff.get(LIST).text
    summary = page_of(staff, attempt).context["summary"]
    assert summary.startswith("Paid, not yet fulfilled")
    assert summary.endswith("KeyError: 'stock'")
    assert told(press(staff, attempt, "deliver")).startswith("success")
    assert history(attempt)[-1].actor == "staff@shop.example"


@pytest.mark.parametrize(
    ("permission", "allowed"), [("view", []), ("check", ["check"]), ("reconcile", ["close"])]
)
def test_permissions_separate_viewing_checking_and_deciding(obh, permission, allowed):
    attempt, client = start(), member("view", permission)
    assert buttons(client, attempt) == allowed
    for name in {"check", "close"} - set(allowed):
        assert client.post(f"{LIST}{attempt.pk}/{name}/").status_code == 403
        act(client, name, [attempt], confirm="yes", note="x", **{f"version-{attempt.pk}": attempt.version})
    assert (len(obh.calls), fresh(attempt).status) == (1, "pending")


def test_staff_without_the_view_permission_see_nothing(obh):
    attempt, client = start(), member()
    assert {
        client.get(LIST + page).status_code for page in ("", "export/", "totals/", f"{attempt.pk}/change/")
    } == {403}


def test_view_only_staff_get_no_link_or_advice_that_they_cannot_use(obh, order):
    attempt, viewer = late(obh, order), member("view")
    for page in (viewer.get(LIST).text, page_of(viewer, attempt).text):
        assert "/orders/order/" not in page
        assert "accept" not in page.lower()
    assert "Pass this page to a colleague" in page


def test_nothing_is_added_edited_or_deleted_and_acting_needs_a_post_with_csrf(staff):
    url = f"{LIST}{start().pk}"
    assert [staff.post(page).status_code for page in (f"{LIST}add/", f"{url}/delete/", f"{url}/change/")] == [
        404,
        404,
        405,
    ]
    assert staff.get(f"{url}/check/").url == f"{url}/change/"
    assert "delete_selected" not in staff.get(LIST).text
    staff.handler.enforce_csrf_checks = True
    assert staff.post(f"{url}/check/").status_code == 403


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


def test_persian_pages_count_in_persian_digits_and_refuse_in_persian(obh, staff, settings):
    settings.LANGUAGE_CODE = "fa"
    chosen = [late(obh, "2"), late(obh, "3")]
    obh.use_bank("parsian")
    paid = obh.pay(start("1"))
    assert '?review=yes">۲ ' in staff.get(LIST).text
    [problem] = ask_refund(staff, paid, "100").context["amount_form"].errors["amount"]
    for text in (problem, told(press(staff, paid, "accept")), told(act(staff, "check", chosen))):
        assert not re.search("[A-Za-z0-9]", text.removeprefix("error").removeprefix("warning")), text
