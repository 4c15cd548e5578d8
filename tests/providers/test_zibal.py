"""What is particular to Zibal. `BankContract` covers the rest, in both modes."""

from unittest import mock

import pytest
from django.core.exceptions import ImproperlyConfigured

from obh_django import services
from obh_django.accounts import Account
from obh_django.exceptions import ReconciliationError, ServiceRefused
from obh_django.providers.zibal import Zibal
from tests.helpers import fresh, prepare, start
from tests.providers.canned import answering, come_back_with, sent

pytestmark = pytest.mark.slow

IBANS = ("IR062960000000100324200001", "IR820540102680020817909002")


@pytest.fixture(autouse=True)
def bank(obh, clock, settings):
    obh.use_bank("zibal")
    settings.OBH_MAX_TRIES = 1
    return obh.banks["zibal"]


@pytest.fixture
def usual(bank, settings):
    settings.OBH_ZIBAL_LAZY = "false"


@pytest.mark.parametrize("is_lazy", [True, False])
def test_a_payment_finishes_in_the_mode_that_opened_it(obh, bank, settings, is_lazy):
    settings.OBH_ZIBAL_LAZY = is_lazy
    attempt = start()
    tab = obh.open_tab(attempt).pay()
    settings.OBH_ZIBAL_LAZY = not is_lazy
    tab.come_back()
    assert (fresh(attempt).outcome, bank.payments[tab.token].keeps_unverified) == ("paid", not is_lazy)


def test_by_default_a_payment_without_a_callback_is_left_to_go_back(obh, bank, clock):
    obh.pay(start(), come_back=False)
    for minutes in (5, 16):
        clock.advance(minutes=minutes)
        obh.retry_pending()
    assert [call.kind for call in obh.calls if call.provider == "zibal"] == ["open"]
    assert [payment.state for payment in bank.payments.values()] == ["returned"]


def test_in_the_usual_mode_a_second_tabs_money_reaches_staff_whatever_the_setting_is_now(
    obh, bank, usual, settings
):
    attempt = start()
    first, second = obh.open_tab(attempt), obh.open_tab(attempt)
    first.pay(), second.pay()
    settings.OBH_ZIBAL_LAZY = "true"
    first.come_back(), second.come_back()
    obh.retry_pending()
    assert (fresh(attempt).pays_order, list(fresh(attempt).review_reasons)) == (True, ["stray"])
    assert [payment.state for payment in bank.payments.values()] == ["kept", "kept"]


def test_in_the_usual_mode_a_cards_refusal_does_not_end_the_inquiries(obh, bank, usual):
    attempt = start()
    tab = obh.open_tab(attempt)
    with answering(bank, "inquire", {"result": 100, "status": 5}):
        obh.retry_pending()
    assert len(sent(obh, "inquire")) == 1
    tab.pay()
    obh.retry_pending()
    assert fresh(attempt).outcome == "paid"


@pytest.mark.parametrize("is_known", [True, False])
def test_201_is_paid_whether_or_not_the_inquiry_has_its_details(obh, bank, is_known):
    bank.knows_lazy_payments = is_known
    obh.inject("lost_answer", on="verify")
    attempt = obh.pay(start())
    obh.retry_pending()
    [payment], attempt = bank.payments.values(), fresh(attempt)
    assert (attempt.outcome, attempt.reference_number) == ("paid", payment.receipt if is_known else "")


def test_a_lazy_payment_that_went_back_during_an_outage_needs_no_staff(obh, bank, clock):
    obh.inject("lost_request", on="verify")
    attempt = obh.pay(start())
    clock.advance(minutes=31)
    obh.retry_pending()
    assert (fresh(attempt).outcome, fresh(attempt).needs_review, bank.kept()) == ("unpaid", False, 0)


@pytest.mark.parametrize(
    ("answer", "status"),
    [
        *(({"result": code}, 200) for code in (-1, 102, 115, 203)),
        ({"result": 202}, 503),
        ({"result": 100, "status": 2}, 200),
    ],
)
def test_money_that_zibal_keeps_is_not_given_up_on_a_doubtful_answer(obh, bank, usual, answer, status):
    with answering(bank, "verify", answer, status):
        attempt = obh.pay(start())
    assert attempt.outcome == "waiting"
    obh.retry_pending()
    assert fresh(attempt).outcome == "paid"


@pytest.mark.parametrize(("amount", "outcome"), [("50000", "paid"), (5_000, "review")])
def test_the_amount_is_compared_and_a_test_payment_needs_no_reference(obh, bank, amount, outcome):
    answer = {"result": "100", "status": "1", "amount": amount, "refNumber": None, "cardNumber": None}
    with answering(bank, "verify", answer):
        assert obh.pay(start()).outcome == outcome


@pytest.mark.parametrize("field", ["trackId", "orderId"])
def test_a_callback_that_names_another_payment_is_not_verified(obh, field):
    tab = obh.open_tab(start()).pay()
    assert (come_back_with(tab, **{field: "1234"}).status_code, sent(obh, "verify")) == (400, [])


@pytest.mark.parametrize("success", [1, True])
def test_a_json_callback_may_have_numbers_for_text(obh, success):
    attempt = start()
    tab = obh.open_tab(attempt).pay()
    come_back_with(tab, success=success, trackId=int(tab.token), status=None)
    assert fresh(attempt).outcome == "paid"


def test_the_largest_share_pays_the_fee(obh):
    start(shares={IBANS[0]: 20_000, IBANS[1]: 30_000})
    [request] = sent(obh, "open")
    assert [row["bankAccount"] for row in request["multiplexingInfos"] if row["wagePayer"]] == [IBANS[1]]


@pytest.mark.parametrize(("code", "remedy"), [(106, "OBH_RETURN_URL"), (112, "wallet"), (115, "IP address")])
def test_a_refused_terminal_names_its_remedy(bank, code, remedy):
    with answering(bank, "open", {"result": code}), pytest.raises(ServiceRefused, match=remedy):
        start()


@pytest.mark.parametrize("merchant", ["zibal", "Zibal"])
def test_the_test_merchant_is_refused_when_live(obh, settings, merchant):
    settings.OBH_ZIBAL_MERCHANT, settings.OBH_SIMULATOR = merchant, False
    settings.OBH_SERVICE_KEY = ""
    with pytest.raises(ImproperlyConfigured, match=r"OBH_ZIBAL_MERCHANT .* no money"):
        prepare()


def test_the_simulator_has_the_real_host_for_the_test_merchant_alone(settings):
    settings.OBH_ZIBAL_URL = ""
    with pytest.raises(ImproperlyConfigured, match="real money"):
        Zibal(Account()).base_url  # noqa: B018
    settings.OBH_ZIBAL_MERCHANT = "zibal"
    assert Zibal(Account()).base_url == "https://gateway.zibal.ir"


def test_a_refund_without_its_settings_names_them_and_sends_nothing(obh, settings):
    attempt = obh.pay(start())
    settings.OBH_ZIBAL_ACCOUNT_ID = ""
    with pytest.raises(ReconciliationError, match="OBH_ZIBAL_ACCOUNT_ID"):
        services.refund_payment(attempt)
    assert sent(obh, "refund") == []


def test_a_refused_access_token_fails_the_refund_and_stops_no_payment(obh, bank):
    attempt = obh.pay(start())
    with (
        mock.patch.dict(bank.merchants["default"], ZIBAL_ACCESS_TOKEN="another"),
        pytest.raises(ReconciliationError, match="OBH_ZIBAL_ACCESS_TOKEN"),
    ):
        services.refund_payment(attempt)
    assert (attempt.refunds.get().status, obh.pay(start("2")).outcome) == ("failed", "paid")


@pytest.mark.parametrize(("amount", "may_reverse"), [(50_000, True), (20_000, False)])
def test_only_a_whole_refund_may_be_made_as_a_reversal(obh, amount, may_reverse):
    attempt = services.refund_payment(obh.pay(start()), amount=amount)
    assert (attempt.refunded_amount, sent(obh, "refund")[0]["tryReverse"]) == (amount, may_reverse)


@pytest.mark.parametrize("answer", [{"result": 1}, {"result": 7}])
def test_a_refund_with_an_answer_that_no_client_explains_goes_to_staff(obh, bank, answer):
    attempt = obh.pay(start())
    with answering(bank, "refund", answer):
        attempt = services.refund_payment(attempt)
    assert (attempt.refunds.get().status, list(attempt.review_reasons)) == ("pending", ["refund_unclear"])


def test_money_that_the_inquiry_calls_refunded_pays_no_order(obh, clock, settings):
    settings.OBH_ZIBAL_LAZY = False
    obh.inject("lost_answer", on="verify", times=None)
    attempt, bank = obh.pay(start()), obh.banks["zibal"]
    bank.refund(bank.by_token(attempt.sessions[0].token), 50_000)
    obh.come_up()
    obh.retry_pending()
    assert (fresh(attempt).pays_order, obh.kept()) == (None, 0)
