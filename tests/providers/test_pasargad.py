"""What is particular to Pasargad. `BankContract` covers the rest."""

import json
from dataclasses import replace

import pytest
from django.core.exceptions import ImproperlyConfigured

from obh_django import services
from obh_django.exceptions import InvalidPayment
from obh_django.providers import Declined, Expired, Inquiry, Paid, Refunded, Returned
from obh_django.testing.server import StandIn
from tests.helpers import attempts, fresh, run_worker, start
from tests.providers.canned import answering, come_back_with
from tests.providers.direct import AMOUNT, Shop, new_purchase, refund_of

pytestmark = pytest.mark.slow

IBANS = ("IR062960000000100324200001", "IR820540102680020817909002")


@pytest.fixture(scope="module")
def server():
    with StandIn() as server:
        yield server


@pytest.fixture
def shop(server):
    return Shop(server, "pasargad")


@pytest.fixture
def bank(obh, clock):
    obh.use_bank("pasargad")
    return obh.banks["pasargad"]


def answered(shop, method, code, status=None):
    """What the provider makes of that code, when an inquiry would give that status."""
    purchase = new_purchase(token="77")
    with (
        answering(shop.books, method, {"ResultCode": str(code)}, 400),
        answering(shop.books, "inquire", {"resultCode": 0, "data": {"status": status}}),
    ):
        result = shop.ask(method, refund_of(purchase) if method == "refund" else purchase)
    return getattr(result, "kind", type(result))


@pytest.mark.parametrize(
    ("codes", "meaning"),
    [
        ([13028, 13047, 13099, 13300, 13399, 13402, 13422, 13008], "refused"),
        ([13000, 13055, 13068, 13403, 13416], Declined),
        ([500, 13005, 13339, 9999], "busy"),
        ([13003, 0], "unclear"),
    ],
)
def test_each_answer_to_an_opening_has_its_meaning(shop, codes, meaning):
    assert {code: answered(shop, "open", code) for code in codes} == dict.fromkeys(codes, meaning)


@pytest.mark.parametrize(
    ("method", "code", "status", "meaning"),
    [
        ("verify", 13025, 13029, Returned),
        ("verify", 13030, 13029, Declined),
        ("verify", 13033, 13029, Returned),
        ("verify", 13422, 13029, "refused"),
        ("verify", 13029, 2, Paid),
        ("verify", 13428, 13016, Paid),
        ("verify", 13428, 13033, Returned),
        ("verify", 13075, 13029, Paid),
        ("verify", 13075, 13033, Returned),
        ("verify", 13075, 13016, Expired),
        ("verify", 13075, 2, "unclear"),
        ("verify", 13016, 13016, Declined),
        ("verify", 13016, 0, "unclear"),
        ("verify", 13005, 2, "busy"),
        ("verify", 9999, 13034, Paid),
        ("refund", 13046, 13033, Refunded),
        ("refund", 13046, 13029, Declined),
        ("refund", 13046, 2, "unclear"),
        ("refund", 13076, 13033, Declined),
        ("refund", 13422, 13033, Declined),
        ("refund", 9999, 13034, "unclear"),
    ],
)
def test_an_inquiry_decides_only_what_a_call_leaves_open(shop, method, code, status, meaning):
    assert answered(shop, method, code, status) == meaning


def test_each_status_of_an_inquiry_has_its_meaning(shop):
    meanings = dict.fromkeys((0, 2, 13029, 13034), Inquiry.PAID) | {13016: Inquiry.UNPAID}
    for status, meaning in (meanings | {13025: Inquiry.FAILED, 13033: Inquiry.RETURNED}).items():
        with answering(shop.books, "inquire", {"resultCode": 0, "data": {"status": status}}):
            assert shop.ask("inquire", new_purchase()) is meaning, status


@pytest.mark.parametrize("code", [0, 13428])
def test_a_repeated_verify_has_the_receipt_of_the_first(shop, monkeypatch, code):
    monkeypatch.setattr(shop.books, "repeat_code", code)
    purchase = shop.paid()
    payment = shop.books.payments[purchase.token]
    for paid in (shop.verify(purchase), shop.verify(purchase)):
        assert (paid.amount, paid.reference_number, paid.card) == (AMOUNT, payment.receipt, payment.card)


def test_a_login_is_kept_and_is_renewed_when_pasargad_forgets_or_ends_it(shop):
    shop.open()
    before, logins = len(shop.calls("login")), shop.books.logins
    shop.open()
    assert len(shop.calls("login")) == before
    logins.update(dict.fromkeys(logins, ("default", 0)))
    shop.open()
    logins.clear()
    shop.open()
    assert len(shop.calls("login")) == before + 2


def test_the_credentials_test_only_logs_in_and_a_refusal_names_the_settings(shop):
    before = len(shop.server.calls)
    assert shop.ask("ping") is None
    assert [call.kind for call in shop.server.calls[before:]] == ["login"]
    with answering(shop.books, "login", "Unauthorized", 401):
        assert "PASARGAD_PASSWORD" in shop.ask("ping").message


def test_a_mobile_is_never_sent_since_it_would_restrict_the_card(shop):
    shop.open(national_id="0012345679", description="چ" * 200)
    request = json.loads(shop.calls("open")[-1].body)
    assert (request["nationalCode"], len(request["description"])) == ("0012345679", 100)
    assert "mobileNumber" not in request


def test_its_address_is_required_and_the_simulator_never_reaches_the_live_one(shop):
    for url, problem in {"": "address of its own", "https://pep.shaparak.ir/dorsa1": "live host"}.items():
        shop.settings["PASARGAD_URL"] = url
        with pytest.raises(ImproperlyConfigured, match=problem):
            shop.bank.validate()
    shop.settings["SIMULATOR"] = "false"
    shop.bank.validate()


def test_a_share_that_would_be_read_as_a_percentage_is_refused(obh, bank):
    with pytest.raises(InvalidPayment, match="share"):
        start(shares={IBANS[0]: 100, IBANS[1]: 49_900})
    start(shares={IBANS[0]: 101, IBANS[1]: 49_899})
    assert [each.shares for each in bank.payments.values()] == [{IBANS[0]: 101, IBANS[1]: 49_899}]


def test_a_callback_that_does_not_know_leads_to_a_verify(obh, bank):
    attempt = start()
    come_back_with(obh.open_tab(attempt).pay(), status="Unknown", referenceNumber="")
    assert [call.kind for call in obh.calls] == ["login", "open", "verify"]
    assert fresh(attempt).outcome == "paid"


def test_a_sale_that_the_terminal_confirmed_by_itself_pays_its_order(obh, bank, clock):
    bank.verify_within, attempt = None, start()
    tab = obh.open_tab(attempt).pay()
    clock.advance(minutes=26)
    tab.come_back()
    assert (fresh(attempt).outcome, fresh(attempt).needs_review, bank.kept()) == ("paid", False, 50_000)


def test_a_second_payment_at_a_terminal_that_keeps_it_goes_to_staff(obh, bank, settings):
    bank.verify_within, settings.OBH_PASARGAD_KEEPS_UNVERIFIED = None, True
    attempt = start()
    for tab in [obh.open_tab(attempt), obh.open_tab(attempt)]:
        tab.pay().come_back()
    assert (attempts().needing_review().count(), bank.kept()) == (1, 100_000)
    assert "bank returns" not in fresh(attempt).user_message


def test_a_reversal_whose_answer_is_lost_is_looked_up_and_not_sent_again(obh, bank):
    attempt = obh.pay(start())
    obh.inject("lost_answer", on="refund")
    attempt = services.refund_payment(attempt)
    assert (attempt.refunds.get().status, obh.kept()) == ("succeeded", 0)
    assert [call.kind for call in obh.calls][-2:] == ["refund", "inquire"]


def test_a_firm_failure_frees_the_order_after_an_unknown(obh, clock, bank):
    tab = obh.open_tab(attempt := start()).cancel()
    with answering(bank, "inquire", {"resultCode": 0, "data": {"status": 2}}):
        come_back_with(tab, status="unknown")
    bank.by_token(tab.token).wrong_owner = True  # From now on, verify and inquiry both answer 13025.
    run_worker(clock, 31, step=31)
    assert (fresh(attempt).claimed_at, fresh(attempt).review_reasons) == (None, {})


@pytest.mark.parametrize("code", [13018, 13021, 13022, 13045])
@pytest.mark.parametrize("is_the_status", [True, False])
def test_each_code_for_not_paid_holds_no_order_and_is_not_final(obh, bank, clock, code, is_the_status):
    bank.unpaid_code = code
    attempt = start()
    tab = obh.open_tab(attempt)
    answer = {"resultCode": 0, "data": {"status": code}} if is_the_status else {"resultCode": code}
    with answering(bank, "inquire", answer):
        replace(tab, way_back=bank.forge(tab.token)).come_back()
        assert obh.retry_pending().exit_status == 0
    assert (fresh(attempt).outcome, fresh(attempt).claimed_at) == ("waiting", None)
    clock.advance(seconds=5)
    tab.pay().come_back()
    assert fresh(attempt).outcome == "paid"


@pytest.mark.parametrize(
    ("code", "status", "kind"),
    [(13352, 400, "refused"), (1, 200, "refused"), (9999, 403, "refused"), (9999, 400, "busy")],
)
def test_an_unknown_answer_to_a_login_is_no_refusal_of_the_shop(code, status, kind):
    with StandIn() as server, answering(server.banks["pasargad"], "login", {"resultCode": code}, status):
        assert Shop(server, "pasargad").ask("open", new_purchase()).kind == kind
