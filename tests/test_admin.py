import re
from datetime import timedelta
from html import unescape

import pytest
from django.contrib.auth.models import Permission
from django.db import connections
from django.test import Client
from django.test.utils import CaptureQueriesContext

from obh_django import services
from obh_django.models import Reason
from obh_django.signals import payment_completed
from tests.helpers import (
    at_obh,
    attempts,
    commits,
    conflict,
    duplicate,
    fresh,
    heard,
    history,
    late,
    pay_unseen,
    prepare,
    raising,
    receiving,
    start,
)
from tests.orders.models import Order, User

LIST = "/office/obh_django/paymentattempt/"


def listed(staff, **query):
    return list(staff.get(LIST, query).context["cl"].result_list)


def buttons(client, attempt):
    return re.findall(r'formaction="[^"]+/(\w+)/"', client.get(f"{LIST}{attempt.pk}/change/").text)


def advice(client, attempt):
    """What the attempt's page says to do, by the title of each review."""
    page = unescape(page_of(client, attempt).text)
    return dict(re.findall(r"<h2>(.*)</h2>\s*<p>.*</p>\s*<p><strong>What to do:</strong> (.*)</p>", page))


def act(staff, action, selection, **extra):
    return staff.post(
        LIST, {"action": action, "_selected_action": [each.pk for each in selection], **extra}, follow=True
    )


def page_of(client, attempt):
    return client.get(f"{LIST}{attempt.pk}/change/")


def seen_on(page):
    return re.findall(r'name="seen" value="([^"]*)"', page.text)


def press(client, attempt, name, page=None):
    """Press a button on the attempt's page, which may have been open for a while."""
    seen = seen_on(page or page_of(client, attempt))
    return client.post(f"{LIST}{attempt.pk}/{name}/", {"seen": seen}, follow=True)


def submit(staff, page, **typed):
    """Submit the page's decision form, as a browser would."""
    target, form = re.search(r'action="([^"]+)" class="obh-decision">(.*?)</form>', page.text, re.S).groups()
    hidden = dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', form))
    return staff.post(target, hidden | typed, follow=True)


def confirm(staff, page, note="Checked.", **typed):
    return submit(staff, page, note=note, confirm="yes", **typed)


def told(page):
    [message] = page.context["messages"]
    return f"{message.level_tag}: {message}"


def member(*permissions):
    user = User.objects.create(email=f"{'.'.join(permissions)}@shop.example")
    user.user_permissions.set(
        Permission.objects.filter(codename__in=[f"{p}_paymentattempt" for p in permissions])
    )
    client = Client()
    client.force_login(user)
    return client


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


def test_the_list_warns_when_retry_pending_is_not_running(staff, clock):
    assert "retry-pending has never run" in staff.get(LIST).text
    services.retry_pending()
    assert "obh-alarm" not in staff.get(LIST).text
    prepare()
    clock.advance(minutes=10)
    assert "retry-pending has not run in the last five minutes. Its last run:" in staff.get(LIST).text
    services.retry_pending()
    attempts().update(check_at=clock() - timedelta(minutes=6))
    assert "Work is overdue" in staff.get(LIST).text


def test_search_finds_what_a_customer_can_quote(obh, staff):
    start("other")
    attempt = obh.pay(start("77", customer_mobile="09123456789"))
    quoted = [
        "#۷۷",
        attempt.reference.lower(),
        attempt.idempotency_key,
        attempt.trace_number,
        "+۹۸ ۹۱۲ ۳۴۵ ۶۷۸۹",
    ]
    for term in [*quoted, f" '{attempt.reference_number} ", attempt.masked_card_number[-4:]]:
        assert listed(staff, q=term) == [attempt], term
    assert listed(staff, q="\u200e") == listed(staff, q="%") == []


def test_search_finds_unlinked_money(obh, staff):
    attempt = conflict(obh)
    reference = pay_unseen(obh, attempt)
    obh.send_webhook(attempt)
    assert listed(staff, q=reference) == [attempt]


def test_filters(obh, staff, settings):
    old = conflict(obh, "1")
    settings.OBH_SIMULATOR = False
    new = start("2", gateway="mellat")
    assert listed(staff, review="yes") == listed(staff, status__exact="conflict") == [old]
    assert listed(staff, gateway="mellat") == listed(staff, environment__exact="live") == [new]
    assert staff.get(LIST, {"status__exact": "\0"}).status_code == 400


def test_paging_goes_on_past_where_counting_stopped(staff, monkeypatch):
    monkeypatch.setattr("obh_django.admin.finding.COUNT_AHEAD", 60)
    first, *_others = [prepare(number) for number in range(101)]
    assert "Counting stopped" in staff.get(LIST).text
    assert listed(staff, p=3) == [first]


def test_only_the_buttons_that_apply_are_shown(obh, staff):
    assert buttons(staff, start("1")) == ["check", "close"]
    assert buttons(staff, conflict(obh, "2")) == ["link", "close"]
    assert buttons(staff, late(obh, "3")) == ["accept", "refund"]
    assert buttons(staff, duplicate(obh, "4")) == ["refund"]
    assert buttons(staff, obh.fail(start("5"))) == []


def test_every_reason_is_explained_and_outside_text_stays_text(staff):
    attempt = start(description="<i>tea</i>")
    attempts().update(review_reasons=dict.fromkeys(Reason, "<i>why</i>"))
    page = page_of(staff, attempt).text
    explained = re.findall(r"</h2>\s*<p>.{40,}</p>\s*<p><strong>What to do:</strong> .{40,}</p>", page)
    assert len(explained) == len(Reason)
    assert history(attempt)[0].request_id in page
    assert "<i>" not in page
    assert attempt.get_absolute_url() not in page


def test_linking_compares_first_and_warns_of_an_older_payment(obh, staff):
    attempt = conflict(obh)
    reference = pay_unseen(obh, attempt)
    obh.send_webhook(attempt)
    at_obh(obh, attempt).update(description="Coffee", createdAt="2020-01-01T00:00:00Z")
    assert f'value="{reference}"' in act(staff, "link", [attempt]).text

    page = staff.post(f"{LIST}{attempt.pk}/link/", {"reference": f" {reference.lower()}"})
    assert (page.text.count('class="obh-differs"'), fresh(attempt).status) == (1, "conflict")
    assert "older than this attempt" in page.text
    confirm(staff, page)
    assert (fresh(attempt).outcome, fresh(attempt).needs_review) == ("paid", False)


def test_a_decision_needs_a_note_and_is_recorded_with_its_user(obh, staff):
    attempt = late(obh)
    page = confirm(staff, staff.post(f"{LIST}{attempt.pk}/accept/"), note=" ")
    assert fresh(attempt).needs_review
    confirm(staff, page, note="Rang them.")
    assert (history(attempt)[-1].actor, history(attempt)[-1].note) == ("staff@shop.example", "Rang them.")


def test_the_second_of_two_people_gets_a_message(obh, staff):
    attempt = late(obh)
    accepting, refunding = act(staff, "accept", [attempt]), act(staff, "refund", [attempt])
    confirm(staff, accepting)
    assert "changed while you were deciding" in confirm(staff, refunding).text
    assert fresh(attempt).outcome == "paid"


def test_a_decision_that_applies_to_nothing_says_why(staff):
    assert "No money was received" in act(staff, "accept", [start()]).text


def test_a_bulk_decision_counts_and_carries_on(obh, staff):
    chosen = [late(obh, "1"), start("2"), late(obh, "3"), late(obh, "4")]
    asked = act(staff, "accept", chosen)
    assert "Will be skipped. No money was received" in asked.text
    services.mark_refunded(chosen[2])
    page = confirm(staff, asked).text
    assert "2 of 3: The payment was accepted." in page
    assert "1 of 3: This attempt changed" in page
    assert attempts().paid().count() == 2


@commits
def test_checking_resends_under_atomic_requests_and_an_outage_is_a_message(obh, staff):
    selection = [prepare("1"), prepare("2")]
    obh.inject("outage")
    page = act(staff, "check", selection).text
    assert "1 of 2: Checked." in page
    assert "1 of 2: No clear answer came" in page
    obh.go_down()
    assert staff.post(f"{LIST}{selection[0].pk}/check/").status_code == 302


def test_a_large_selection_is_left_for_retry_pending(obh, staff):
    selection = [prepare(number) for number in range(21)]
    assert "21 were left for retry-pending" in act(staff, "check", selection[:1], select_across=1).text
    assert (len(obh.calls), services.retry_pending().resent) == (0, 21)


def test_a_failed_signal_can_be_delivered_now(obh, staff):
    with receiving(payment_completed, raising(KeyError("stock"))):
        attempt = services.sync_payment(obh.pay(start(), come_back=False))
        assert "failed again" in staff.post(f"{LIST}{attempt.pk}/deliver/", follow=True).text
    act(staff, "deliver", [attempt])
    assert heard() == ["completed 1"]


@pytest.mark.parametrize(
    ("permission", "allowed"), [("view", []), ("check", ["check"]), ("reconcile", ["close"])]
)
def test_permissions_separate_viewing_checking_and_deciding(obh, permission, allowed):
    attempt, client = start(), member("view", permission)
    assert buttons(client, attempt) == allowed
    for name in {"check", "close"} - set(allowed):
        assert client.post(f"{LIST}{attempt.pk}/{name}/").status_code == 403
        act(client, name, [attempt], confirm="yes", note="x", seen=f"{attempt.pk}:{attempt.version}")
    assert (len(obh.calls), fresh(attempt).status) == (1, "pending")


def test_staff_without_the_view_permission_see_nothing(obh):
    attempt, client = start(), member()
    assert {
        client.get(LIST + page).status_code for page in ("", "export/", "totals/", f"{attempt.pk}/change/")
    } == {403}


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
