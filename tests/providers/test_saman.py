"""What is particular to Saman. `BankContract` covers the rest."""

import pytest
from django.test import override_settings

from obh_django import services
from obh_django.exceptions import InvalidPayment, ReconciliationError, ServiceRefused
from obh_django.providers import Response
from obh_django.providers.saman import Saman
from tests.helpers import fresh, start
from tests.providers.canned import answering, come_back_with, sent
from tests.providers.direct import ask, new_purchase, with_settings

pytestmark = pytest.mark.slow

IBANS = ("IR062960000000100324200001", "IR820540102680020817909002")


@pytest.fixture(autouse=True)
def bank(obh, clock, settings):
    obh.use_bank("saman")
    settings.OBH_MAX_TRIES = 1
    return obh.banks["saman"]


def test_opening_adds_no_surcharge_and_gives_each_share_a_purchase_id(obh):
    start(shares={IBANS[0]: 20_000, IBANS[1]: 30_000}, customer_mobile="09123456789")
    [request] = sent(obh, "open")
    usual = {"action", "TerminalId", "Amount", "ResNum", "RedirectUrl", "CellNumber"}
    assert request.keys() == {*usual, "SettlementIbanInfo"}
    assert request["SettlementIbanInfo"][1] == {"IBAN": IBANS[1], "Amount": 30_000, "PurchaseId": "0" * 30}


def test_a_national_id_is_refused_and_not_dropped(obh):
    with pytest.raises(InvalidPayment, match="national"):
        start(national_id="0012345679", gateway="saman")
    assert obh.calls == []


@pytest.mark.parametrize("is_short", [False, True])
def test_the_callback_of_either_guide_pays_and_the_reference_is_the_rrn(obh, bank, is_short):
    bank.short_callback = is_short
    attempt = obh.pay(start())
    [payment] = bank.payments.values()
    assert (attempt.outcome, attempt.reference_number) == ("paid", payment.reference_number)
    assert (attempt.masked_card_number, attempt.trace_number) == (payment.card, payment.details["trace"])


@pytest.mark.parametrize(("is_short", "status"), [(False, "cancelled"), (True, "failed")])
def test_an_empty_receipt_is_not_verified(obh, bank, is_short, status):
    bank.short_callback = is_short
    assert (obh.fail(start()).status, sent(obh, "verify")) == (status, [])


def test_a_receipts_unescaped_plus_sign_is_restored(obh, bank):
    bank.short_callback = True
    attempt = start()
    tab = obh.open_tab(attempt).pay()
    come_back_with(tab, RefNum=tab.way_back.fields["RefNum"].replace("+", " "))
    assert fresh(attempt).outcome == "paid"


@pytest.mark.parametrize("field", ["Token", "ResNum", "Amount"])
def test_a_callback_that_differs_from_its_session_is_not_verified(obh, field):
    tab = obh.open_tab(start()).pay()
    assert (come_back_with(tab, **{field: "1234"}).status_code, sent(obh, "verify")) == (400, [])


@pytest.mark.parametrize("was_verified", [False, True])
def test_a_cheaper_payments_receipt_goes_to_staff_and_is_not_reversed(obh, bank, was_verified):
    cheap = obh.open_tab(start("cheap", amount=10_000)).pay()
    if was_verified:
        bank.keep(bank.payments[cheap.token])
    attempt = start()
    tab = obh.open_tab(attempt)
    tab.way_back = bank.forge(tab.token, receipt=bank.payments[cheap.token].receipt)
    tab.come_back()
    obh.retry_pending()
    attempt = fresh(attempt)
    assert (attempt.outcome, attempt.received_amount, sent(obh, "refund")) == ("review", 10_000, [])
    assert "mismatch" in attempt.review_reasons


def test_a_receipt_that_another_system_verified_goes_to_staff(obh, bank):
    attempt = start()
    tab = obh.open_tab(attempt).pay()
    bank.keep(bank.payments[tab.token])
    tab.come_back()
    assert (fresh(attempt).outcome, list(fresh(attempt).review_reasons)) == ("review", ["replayed"])
    with pytest.raises(ReconciliationError):
        services.refund_payment(attempt)
    assert bank.kept() == 50_000


def test_a_success_without_an_amount_pays_nothing_and_ends_with_staff(obh, bank, clock):
    with answering(bank, "verify", {"ResultCode": 0, "Success": True}):
        attempt = obh.pay(start())
    assert attempt.outcome == "waiting"
    clock.advance(minutes=31)
    obh.retry_pending()
    assert list(fresh(attempt).review_reasons) == ["unclear"]


def test_too_late_after_a_lost_answer_stays_for_staff(obh, bank, clock):
    obh.inject("lost_answer", on="verify")
    attempt = obh.pay(start())
    clock.advance(minutes=31)
    obh.retry_pending()
    attempt = fresh(attempt)
    assert (attempt.status, list(attempt.review_reasons), bank.kept()) == ("pending", ["unclear"], 50_000)


@pytest.mark.parametrize("code", [-102, -103, -104, -105, -106])
def test_a_code_about_the_bank_or_the_terminal_fails_no_payment(obh, bank, code):
    with answering(bank, "verify", {"ResultCode": code}):
        attempt = obh.pay(start())
    assert attempt.outcome == "waiting"
    obh.retry_pending()
    assert fresh(attempt).outcome == "paid"


def test_an_answer_is_read_in_any_letter_case_with_numbers_as_text(obh, bank):
    answer = {"resultcode": "0", "transactiondetail": {"orginalamount": "50000", "rrn": 77}}
    with answering(bank, "verify", answer):
        attempt = obh.pay(start())
    assert (attempt.outcome, attempt.reference_number) == ("paid", "77")


@pytest.mark.parametrize(("code", "remedy"), [(8, "IP address"), (12, "OBH_SAMAN_TERMINAL_ID")])
def test_a_refused_terminal_names_its_remedy(bank, code, remedy):
    with (
        answering(bank, "open", {"status": -1, "errorCode": code}),
        pytest.raises(ServiceRefused, match=remedy),
    ):
        start()


def test_a_late_reversal_is_not_sent_and_says_why(obh, clock):
    attempt = obh.pay(start())
    clock.advance(minutes=46)
    with pytest.raises(ReconciliationError, match="45 minutes"):
        services.refund_payment(attempt)
    assert sent(obh, "refund") == []


def test_a_reversal_whose_answer_was_lost_is_found_without_staff(obh, bank):
    attempt = obh.pay(start())
    obh.inject("lost_answer", on="refund")
    services.refund_payment(attempt)
    obh.retry_pending()
    attempt = fresh(attempt)
    assert (attempt.refunded_amount, attempt.needs_review, len(sent(obh, "refund"))) == (50_000, False, 1)


def test_a_reversal_that_cannot_be_found_goes_to_staff_and_is_not_called_failed(obh, clock):
    attempt = obh.pay(start())
    obh.inject("lost_request", on="refund")
    services.refund_payment(attempt)
    for minutes in (10, 21):
        clock.advance(minutes=minutes)
        obh.retry_pending()
    attempt = fresh(attempt)
    assert (attempt.refunds.get().status, list(attempt.review_reasons)) == ("pending", ["refund_unclear"])


def opened_with(header):
    """Where the customer is sent by a live Saman that gives this header. No request leaves the process."""

    class Canned(Saman):
        def request(self, method, url, **options):
            return Response(
                status_code=200, headers={"X-IPG-Url": header}, content=b'{"status": 1, "token": "t"}'
            )

    with override_settings(OBH_SAMAN_URL=None):
        opened = ask(
            with_settings(Canned, {"SAMAN_TERMINAL_ID": "123", "SIMULATOR": "false"}), "open", new_purchase()
        )
    assert opened.form == {"Token": "t"}
    return opened.url


@pytest.mark.parametrize(
    "page",
    ["https://neo-pg.sep.ir/transaction/init", "https://sep.ir/pay?a=1", "https://SEP2.Shaparak.ir:443/x"],
)
def test_the_token_is_posted_to_the_page_that_saman_names(page):
    assert opened_with(f" {page} ") == page


@pytest.mark.parametrize(
    "page",
    [
        "",
        "/transaction/init",
        "http://neo-pg.sep.ir/init",
        "javascript://sep.ir/%0Aalert(1)",
        "https://notsep.ir/init",
        "https://sep.ir.shop.example/init",
        "https://sep.ir@shop.example/init",
        "https://sep.ir:443@shop.example/init",
        "https://shop.example\\@sep.ir/init",
        "https://shop.example\\.sep.ir/init",
        "https://shop.example#.sep.ir/init",
        "https://shop.example?.sep.ir/init",
        "https://\u017fep.ir/init",
    ],
)
def test_a_page_that_a_browser_would_not_find_at_saman_is_ignored(page):
    assert opened_with(page) == "https://sep.shaparak.ir/OnlinePG/OnlinePG"
