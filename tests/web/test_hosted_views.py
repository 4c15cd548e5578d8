import json
import uuid

import pytest
from django.test import Client
from django.utils import translation

from obh_django import services
from obh_django.exceptions import NeedsReview
from obh_django.providers import http
from obh_django.signals import payment_completed
from obh_django.testing.ledger import WEBHOOK_SECRET
from tests.helpers import (
    at_obh,
    attempts,
    commits,
    conflict,
    fresh,
    heard,
    history,
    late,
    pay_unseen,
    post_webhook,
    prepare,
    raising,
    receiving,
    start,
)
from tests.orders.models import Order

pytestmark = pytest.mark.usefixtures("obh")


def come_back(attempt, **headers):
    return Client().get(
        "/obh/return/", {"obh_reference": attempt.reference, "status": "completed"}, headers=headers
    )


@commits
def test_a_purchase_under_atomic_requests_without_cookies(obh, order, client, atomic_requests):
    to_pay_page = client.post(f"/pay/{order.pk}/")
    assert obh.calls == []
    to_bank = client.get(to_pay_page.url)
    assert (to_bank.url, to_bank["Referrer-Policy"]) == (attempts().get().checkout_url, "origin")

    back = come_back(obh.pay(order, come_back=False))
    assert (back.url, back.cookies, heard()) == ("/thanks/", {}, ["completed 1"])
    assert "no-store" in back["Cache-Control"]
    assert "no-store" in to_bank["Cache-Control"]
    assert client.post(f"/pay/{order.pk}/").url == "/thanks/"


def test_checkout_shows_a_busy_or_unreadable_order_a_page_that_does_not_redirect(obh, order, client):
    attempt = start(order)
    Order.objects.update(total=60_000)
    assert "already in progress" in client.post(f"/pay/{order.pk}/").text
    obh.go_down()
    page = client.post(f"/pay/{order.pk}/", {"replace": ""}).text
    assert "Please try again" in page
    assert attempt.get_absolute_url() not in page


def test_checkout_shows_a_held_order_its_review(obh, order, client):
    conflict(obh, order)
    assert "under review" in client.post(f"/pay/{order.pk}/", follow=True).text


@pytest.mark.parametrize("reason", ["window", "environment", "held", "paid"])
def test_the_pay_page_hands_out_only_a_payable_url(obh, client, clock, settings, reason):
    first = services.close_attempt(start())
    attempt = start()
    if reason == "window":
        clock.advance(seconds=900)
    elif reason == "environment":
        settings.OBH_SIMULATOR = False
    elif reason == "held":
        obh.pay(first)
    else:
        services.accept_payment(obh.pay(first))
    response = client.get(attempt.get_absolute_url())
    assert (response.status_code, attempts().count()) == (200, 2)
    assert attempt.checkout_url not in response.text


def test_the_query_string_is_not_believed():
    attempt = start()
    page = come_back(attempt).text
    assert "do not pay again" in page
    assert f'content="5; url=/obh/return/?obh_reference={attempt.reference}"' in page
    assert attempt.checkout_url not in page
    assert attempt.get_absolute_url() not in page


def test_a_pending_return_is_read_again_soon(obh, clock):
    attempt = services.close_attempt(start())
    come_back(attempt)
    obh.pay(attempt, come_back=False)
    clock.advance(seconds=31)
    assert services.retry_pending().completed == 1


def test_a_return_during_an_outage_never_says_unpaid(obh):
    attempt = obh.pay(services.close_attempt(start(failure_url="/cart/")), come_back=False)
    obh.go_down()
    assert "do not pay again" in come_back(attempt).text
    assert "do not pay again" in Client().get("/obh/return/", {"obh_reference": attempt.reference}).text


def test_a_failed_return_goes_to_failure_url_under_either_parameter_name(obh, client):
    attempt = obh.fail(start(failure_url="/سبد/"), come_back=False)
    assert client.get("/obh/return/", {"reference": attempt.reference}).url == "/%D8%B3%D8%A8%D8%AF/"


def test_the_receipt_is_text_in_the_checkouts_language_despite_a_failing_receiver(obh):
    with translation.override("fa"):
        attempt = obh.pay(start("1234567", description="<script>x</script>"), come_back=False)
    with receiving(payment_completed, raising(KeyError())):
        assert come_back(attempt).context["outcome"] == "paid"
    page = come_back(attempt, accept_language="en").text
    assert "<script>" not in page
    assert 'dir="rtl"' in page
    assert "۵۰٬۰۰۰ ریال" in page
    for value in ("1234567", attempt.reference, fresh(attempt).masked_card_number):
        assert f'<bdi dir="ltr">{value}</bdi>' in page


def test_late_money_is_shown_as_under_review(obh):
    assert "under review" in come_back(late(obh)).text


@pytest.mark.parametrize(
    ("url", "status"),
    [
        ("/obh/return/", 400),
        ("/obh/return/?obh_reference=../x%00", 400),
        ("/obh/return/?obh_reference=OBH-0123456789ABCDEF", 404),
        (f"/obh/pay/{uuid.UUID(int=1)}/", 404),
        (f"/obh/status/{uuid.UUID(int=1)}/", 404),
        ("/obh/webhook/", 405),
    ],
)
def test_a_bad_request_never_reaches_obh(obh, client, url, status):
    assert (client.get(url).status_code, obh.calls) == (status, [])


def test_status_reads_obh_at_most_once_in_two_seconds(obh, client, clock):
    attempt = start()
    url = f"/obh/status/{attempt.public_id}/"
    client.get(url)
    obh.pay(attempt, come_back=False)
    assert client.get(url).json().items() >= {("status", "pending"), ("outcome", "waiting")}
    clock.advance(seconds=2)
    assert client.get(url).json().items() >= {("status", "completed"), ("outcome", "paid")}
    assert len(obh.calls) == 3


def test_a_repeated_webhook_changes_nothing(obh):
    attempt = obh.pay(start(), come_back=False)
    assert [obh.send_webhook(attempt).status_code for _ in range(2)] == [200, 200]
    assert (heard(), len(history(attempt)), len(obh.calls)) == (["completed 1"], 2, 2)


def test_a_webhook_body_is_not_believed(obh):
    attempt = obh.pay(start(), come_back=False)
    webhook = obh.server.ledger.webhook(attempt.reference)
    at_obh(obh, attempt)["status"] = "pending"
    assert (post_webhook(*webhook).status_code, fresh(attempt).status) == (200, "pending")


def test_a_webhook_leaves_the_attempt_due_until_obh_answers(obh, clock):
    attempt = services.close_attempt(start())
    clock.advance(days=30)
    services.retry_pending()
    obh.pay(attempt, come_back=False)
    obh.go_down()
    assert obh.send_webhook(attempt).status_code == 200
    assert services.retry_pending().unanswered == 1
    obh.come_up()
    clock.advance(hours=1)
    assert services.retry_pending().completed == 1


def unanswered_but_paid(obh):
    attempt = prepare()
    obh.drop_answer()
    obh.retry_pending()
    return attempt, pay_unseen(obh, attempt)


def test_a_webhook_that_beats_the_creates_answer_settles_the_attempt(obh):
    attempt, _reference = unanswered_but_paid(obh)
    obh.send_webhook(attempt)
    assert (fresh(attempt).needs_review, heard()) == (False, ["completed 1"])


def test_reported_money_is_not_forgotten_if_the_attempt_is_abandoned_unanswered(obh, clock):
    attempt, reference = unanswered_but_paid(obh)
    obh.go_down()
    obh.send_webhook(attempt)
    clock.advance(hours=1)
    services.retry_pending()
    assert (fresh(attempt).review_reasons, heard()) == (
        {"unlinked": reference},
        ["abandoned 1", "needs_review 1"],
    )


def test_unlinked_money_is_offered_to_staff_once(obh):
    attempt = services.close_attempt(conflict(obh))
    reference = pay_unseen(obh, attempt)
    obh.send_webhook(attempt)
    obh.send_webhook(attempt)
    assert fresh(attempt).review_reasons == {"unlinked": reference}
    assert heard() == ["needs_review 1", "abandoned 1", "needs_review 1"]


def test_money_that_matches_nothing_is_logged_as_an_error(obh, caplog):
    ledger = obh.server.ledger
    attempt = obh.pay(start("abc"), come_back=False)
    at_obh(obh, attempt).update(reference="OBH-SOMEONEELSE", externalOrderId="ABC")
    assert post_webhook(*ledger.webhook(attempt.reference)).status_code == 200
    assert (caplog.records[-1].levelname, caplog.records[-1].reference) == ("ERROR", "OBH-SOMEONEELSE")
    assert not fresh(attempt).needs_review


@pytest.mark.parametrize(
    "flaw", ["no secret", "other secret", "old", "future", "tampered", "unsigned", "non-ASCII"]
)
def test_an_unverified_webhook_is_refused(obh, settings, clock, flaw):
    body, headers = obh.server.ledger.webhook(obh.pay(start(), come_back=False).reference)
    settings.OBH_WEBHOOK_SECRET = {"no secret": "", "other secret": "whsec_other"}.get(flaw, WEBHOOK_SECRET)
    clock.advance(seconds={"old": 302, "future": -302}.get(flaw, 0))
    headers = {"unsigned": {}, "non-ASCII": {"OBH-Signature": "t=۱,v1=é"}}.get(flaw, headers)
    assert post_webhook(body + b" " * (flaw == "tampered"), headers).status_code == 403
    assert len(obh.calls) == 1


def test_either_secret_works_while_rotating(obh, settings):
    settings.OBH_WEBHOOK_SECRET = f"whsec_new , {WEBHOOK_SECRET},"
    obh.send_webhook(obh.pay(start(), come_back=False))
    assert heard() == ["completed 1"]


@pytest.mark.parametrize(
    ("body", "status"),
    [(b" " * 65537, 413), (b"[" * 60000, 400), (json.dumps({"type": "refund.created"}).encode(), 200)],
    ids=["oversized", "deep", "another event"],
)
def test_signed_webhooks_that_are_not_payments(obh, body, status):
    assert post_webhook(body, obh.server.ledger.sign(body)).status_code == status


@commits
@pytest.mark.parametrize("atomic", [False, True])
def test_checkout_does_not_thank_for_money_that_a_receiver_objects_to(obh, order, client, request, atomic):
    if atomic:
        request.getfixturevalue("atomic_requests")
    obh.pay(start(order, success_url="/thanks/"), come_back=False)
    with receiving(payment_completed, raising(NeedsReview("The cart changed."))):
        assert "under review" in client.post(f"/pay/{order.pk}/", follow=True).text


def test_a_customer_back_from_a_payment_that_obh_never_confirms_is_not_told_that_it_failed(client):
    attempt = start(failure_url="/cart/")
    refresh_url = come_back(attempt).context["refresh_url"]
    services.close_attempt(attempt)
    assert client.get(refresh_url).context["outcome"] == "review"
    assert (list(fresh(attempt).review_reasons), start().number) == (["unconfirmed"], 2)


def test_reported_money_that_obh_then_cannot_find_is_logged_as_an_error(obh, caplog):
    attempt = obh.pay(services.close_attempt(start()), come_back=False)
    webhook = obh.server.ledger.webhook(attempt.reference)
    obh.server.ledger.payments.clear()
    post_webhook(*webhook)
    assert (caplog.records[-1].levelname, caplog.records[-1].reference) == ("ERROR", attempt.reference)


def test_a_webhook_makes_one_try_that_fits_in_obhs_five_seconds(obh, monkeypatch):
    attempt, allowed = obh.pay(start(), come_back=False), []

    def exchange(*args, seconds, **kwargs):
        allowed.append(seconds)
        raise http.NoResponse

    monkeypatch.setattr(http, "exchange", exchange)
    assert obh.send_webhook(attempt).status_code == 200
    assert [seconds <= 3 for seconds in allowed] == [True]


def test_a_merchant_can_override_one_block_of_the_outcome_page(obh, settings, tmp_path):
    (tmp_path / "obh_django").mkdir()
    override = '{% extends "obh_django/outcome.html" %}{% block paid %}Enjoy your tea{% endblock %}'
    (tmp_path / "obh_django/outcome.html").write_text(override)
    settings.TEMPLATES = [{**settings.TEMPLATES[0], "DIRS": [tmp_path]}]
    attempt = obh.pay(start())
    page = come_back(attempt).text
    assert "Enjoy your tea" in page
    assert attempt.reference in page
