"""What is particular to Sepehr. `BankContract` covers the rest."""

from urllib.parse import parse_qsl, urlsplit

import pytest

from obh_django import services
from obh_django.exceptions import ReconciliationError, ServiceRefused
from tests.helpers import fresh, start
from tests.providers.canned import answering, come_back_with, sent

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def bank(obh, clock, settings):
    obh.use_bank("sepehr")
    settings.OBH_MAX_TRIES = 1
    return obh.banks["sepehr"]


def test_a_token_of_3000_characters_reaches_the_bank_whole(obh, bank, client):
    bank.token_length = 3000
    attempt = start()
    page = client.get(attempt.get_absolute_url())
    [token] = bank.payments
    assert (len(token), f'value="{token}"' in page.text) == (3000, True)
    assert obh.pay(attempt).outcome == "paid"


@pytest.mark.parametrize("was_lost", [False, True])
def test_the_receipts_details_come_from_the_callback(obh, was_lost):
    attempt = start()
    tab = obh.open_tab(attempt).pay()
    if was_lost:
        obh.inject("lost_answer", on="verify")
    tab.come_back()
    obh.retry_pending()
    attempt, fields = fresh(attempt), tab.way_back.fields
    assert (attempt.outcome, attempt.reference_number) == ("paid", fields["rrn"])
    assert (attempt.trace_number, attempt.masked_card_number) == (fields["tracenumber"], fields["cardnumber"])


@pytest.mark.parametrize(("code", "status"), [("-1", "cancelled"), ("-2", "failed")])
def test_a_callback_that_is_not_paid_needs_no_other_field(obh, code, status):
    attempt = start()
    come_back_with(obh.open_tab(attempt).cancel(), respcode=code, invoiceid="0", amount="0")
    assert (fresh(attempt).status, sent(obh, "verify")) == (status, [])


@pytest.mark.parametrize("change", [{"invoiceid": "1234"}, {"amount": "5000"}, {"digitalreceipt": ""}])
def test_a_callback_that_differs_from_its_session_is_not_verified(obh, change):
    tab = obh.open_tab(start()).pay()
    assert (come_back_with(tab, **change).status_code, sent(obh, "verify")) == (400, [])


def test_another_orders_receipt_takes_nothing_and_still_pays_its_own(obh, bank):
    owner, borrower = start("owner"), start("borrower")
    theirs, tab = obh.open_tab(owner).pay(), obh.open_tab(borrower)
    tab.way_back = bank.forge(tab.token, receipt=bank.payments[theirs.token].receipt)
    tab.come_back()
    assert (len(sent(obh, "verify")), bank.kept(), fresh(borrower).needs_review) == (1, 0, False)
    theirs.come_back()
    assert (fresh(owner).outcome, fresh(borrower).outcome) == ("paid", "waiting")


@pytest.mark.parametrize(
    ("answer", "outcome"),
    [
        ({"status": "OK", "returnid": 50_000}, "paid"),
        ({"Status": "duplicate", "ReturnId": "50000"}, "paid"),
        ({"Status": "Ok", "ReturnId": "5000"}, "review"),
        ({"Status": "NOK", "ReturnId": -2}, "unpaid"),
        *(({"Status": "NOk", "ReturnId": code}, "waiting") for code in ("-3", "-4", "-5", "50000")),
        ({"Status": "Perhaps", "ReturnId": "-2"}, "waiting"),
    ],
)
def test_the_status_says_whether_returnid_is_an_amount_or_a_code(obh, bank, answer, outcome):
    with answering(bank, "verify", answer):
        assert obh.pay(start()).outcome == outcome


@pytest.mark.parametrize(("code", "remedy"), [(-2, "IP address"), (-4, "OBH_RETURN_URL"), (-5, "IP address")])
def test_a_refused_terminal_names_its_remedy(bank, code, remedy):
    with answering(bank, "open", {"Status": code}), pytest.raises(ServiceRefused, match=remedy):
        start()


def test_a_terminal_without_rollback_fails_the_refund_and_says_what_to_ask_for(obh, bank):
    bank.allows_rollback = False
    attempt = obh.pay(start())
    with pytest.raises(ReconciliationError, match="switch it on"):
        services.refund_payment(attempt)
    assert (attempt.refunds.get().status, bank.kept()) == ("failed", 50_000)


def test_a_late_reversal_is_not_sent_and_says_why(obh, clock):
    attempt = obh.pay(start())
    clock.advance(minutes=26)
    with pytest.raises(ReconciliationError, match="25 minutes"):
        services.refund_payment(attempt)
    assert sent(obh, "refund") == []


def test_a_reversal_whose_answer_was_lost_is_found_without_staff(obh):
    attempt = obh.pay(start())
    obh.inject("lost_answer", on="refund")
    services.refund_payment(attempt)
    obh.retry_pending()
    attempt = fresh(attempt)
    assert (attempt.refunded_amount, attempt.needs_review, len(sent(obh, "refund"))) == (50_000, False, 1)


def test_a_token_that_fits_in_an_address_is_sent_by_get(bank, client):
    leaving = urlsplit(client.get(start().get_absolute_url())["Location"])
    [token], terminal = bank.payments, bank.settings()["SEPEHR_TERMINAL_ID"]
    assert leaving.path == "/sepehr/Payment/Pay"
    assert dict(parse_qsl(leaving.query)) == {"token": token, "terminalid": terminal}


@pytest.mark.parametrize(
    ("status", "answer"), [(500, {}), (403, {}), (200, {}), (404, {"Status": "NOk", "ReturnId": "-7"})]
)
def test_only_a_missing_call_leads_to_plain_advice(obh, bank, status, answer):
    with answering(bank, "verify", answer, status):
        obh.pay(start())
    assert {"InvoiceID" in request for request in sent(obh, "verify")} == {True}


@pytest.mark.parametrize(
    ("answer", "outcome"),
    [({"Status": "Ok"}, "waiting"), ({"Status": "Duplicate", "ReturnId": "50000"}, "review")],
)
def test_plain_advice_ties_no_receipt_to_our_order(obh, bank, answer, outcome):
    bank.has_guides_routes = False
    with answering(bank, "verify", answer):
        assert obh.pay(start()).outcome == outcome
