"""What is particular to SnappPay. The shared contract covers the rest."""

from functools import partial

import pytest

from obh_django import services
from obh_django.exceptions import PaymentRejected, ReconciliationError, ServiceRefused
from tests import helpers
from tests.helpers import attempts, fresh
from tests.providers.canned import answering, sent

pytestmark = pytest.mark.slow

TEA = {"name": "چای", "quantity": 2, "unit_amount": 200_000}
CUP = {"name": "Cup", "quantity": 1, "unit_amount": 50_000}
start = partial(helpers.start, amount=500_000, gateway="snapppay", customer_mobile="09123456789")


@pytest.fixture
def bank(obh):
    obh.use_bank("snapppay")
    return obh.banks["snapppay"]


def kinds(obh):
    return [call.kind for call in obh.calls if call.kind not in ("login", "report")]


def statuses(bank):
    return [bank.status_of(payment) for payment in bank.payments.values()]


def test_the_reference_is_the_transaction_id_which_has_a_letter(obh, bank):
    attempt = obh.pay(start())
    [opening] = sent(obh, "open")
    assert attempt.reference_number == opening["transactionId"] == f"P{attempt.sessions[0].order_number}"
    assert (opening["mobile"], statuses(bank)) == ("+989123456789", ["SETTLE"])


@pytest.mark.parametrize(
    ("amount", "shipping", "discount"), [(450_000, 0, 0), (500_000, 50_000, 0), (420_000, 0, 30_000)]
)
def test_the_basket_is_brought_to_the_amount_by_shipping_or_a_discount(obh, bank, amount, shipping, discount):
    start(amount=amount, items=[TEA, CUP])
    [opening], [payment] = sent(obh, "open"), bank.payments.values()
    assert (opening["cartList"][0]["shippingAmount"], opening["discountAmount"]) == (shipping, discount)
    assert (payment.amount, payment.items) == (amount, [TEA, CUP])


@pytest.mark.parametrize(
    ("ids", "numbers"), [((71, "9"), [71, 9]), (("2", "SKU-1"), [1, 2]), (("7", "7"), [1, 2])]
)
def test_items_keep_their_ids_only_if_all_are_different_numbers(obh, bank, ids, numbers):
    start(items=[TEA | {"id": ids[0], "category": "Food"}, CUP | {"id": ids[1]}])
    items = sent(obh, "open")[0]["cartList"][0]["cartItems"]
    assert [item["id"] for item in items] == numbers
    assert [item["category"] for item in items] == ["Food", "general"]


def test_an_amount_that_is_not_eligible_is_rejected_in_words(bank):
    with pytest.raises(PaymentRejected, match="refuses the amount"):
        start(amount=bank.limits[0] - 1)


def test_an_unregistered_address_is_named(bank):
    bank.knows_our_address = False
    with pytest.raises(ServiceRefused, match="IP address"):
        start()


def test_a_login_that_has_ended_early_is_renewed(obh, bank):
    attempt = start()
    bank.logins.clear()
    assert obh.pay(attempt).status == "completed"
    assert len(bank.logins) == 1


@pytest.mark.parametrize("call", ["verify", "settle"])
def test_after_a_lost_answer_the_status_decides_and_nothing_is_repeated(obh, bank, call):
    attempt = start()
    obh.inject("lost_answer", on=call)
    obh.pay(attempt)
    obh.retry_pending()
    assert (fresh(attempt).status, statuses(bank)) == ("completed", ["SETTLE"])
    assert (kinds(obh).count("verify"), kinds(obh).count("settle")) == (1, 1)


def test_a_sale_that_snapppay_settles_by_itself_pays_its_order(obh, bank, clock):
    attempt = start()
    obh.inject("outage", on="settle", times=None)
    obh.pay(attempt)
    assert (fresh(attempt).status, statuses(bank)) == ("pending", ["VERIFY"])
    clock.advance(hours=3)
    obh.retry_pending()
    assert (fresh(attempt).status, obh.kept()) == ("completed", 500_000)


@pytest.mark.parametrize("shows_unpaid", [True, False])
def test_a_token_that_is_not_paid_yet_can_still_be_paid(obh, bank, shows_unpaid):
    bank.shows_unpaid = shows_unpaid
    attempt = start()
    tab = obh.open_tab(attempt)
    obh.retry_pending()
    assert kinds(obh) == ["open", "inquire"]
    tab.pay().come_back()
    assert fresh(attempt).status == "completed"


def test_a_second_payment_is_left_to_go_back_and_is_sent_no_revert(obh, bank, clock):
    attempt = start()
    tabs = [obh.open_tab(attempt) for _ in range(2)]
    for tab in tabs:
        tab.pay()
    for tab in tabs:
        tab.come_back()
    obh.retry_pending()
    assert statuses(bank) == ["SETTLE", "PENDING"]
    clock.advance(minutes=11)
    obh.retry_pending()
    assert statuses(bank) == ["SETTLE", "REVERT"]
    assert "refund" not in kinds(obh)


def test_a_purchase_is_refunded_in_parts_and_then_in_whole(obh, bank):
    attempt = obh.pay(start(items=[TEA, CUP]))
    for amount, kept in ((30_000, 470_000), (200_000, 270_000), (None, 0)):
        services.refund_payment(attempt, amount=amount)
        assert obh.kept() == kept
    first, second, last = sent(obh, "refund")
    assert (first["amount"], first["cartList"][0]["shippingAmount"]) == (470_000, 20_000)
    assert (second["amount"], second["discountAmount"]) == (270_000, 180_000)
    assert (list(last), statuses(bank)) == (["paymentToken"], ["CANCEL"])
    assert fresh(attempt).refunded_amount == 500_000


def test_a_purchase_with_a_coupon_can_only_be_refunded_whole(obh, bank):
    attempt = start()
    obh.open_tab(attempt).pay(choice="coupon").come_back()
    with pytest.raises(ReconciliationError, match="coupon"):
        services.refund_payment(attempt, amount=100_000)
    assert (services.refund_payment(attempt).refunded_amount, obh.kept()) == (500_000, 0)


def test_a_purchase_that_was_cancelled_in_the_panel_counts_as_refunded(obh, bank):
    attempt = obh.pay(start())
    [payment] = bank.payments.values()
    bank.refund(payment, payment.amount)
    assert services.refund_payment(attempt).refunded_amount == 500_000


@pytest.mark.parametrize("amount", [100_000, None])
def test_a_part_returned_in_another_way_is_not_returned_again(obh, bank, amount):
    attempt = services.mark_refunded(obh.pay(start()), amount=50_000)
    with pytest.raises(ReconciliationError, match="another way"):
        services.refund_payment(attempt, amount=amount)
    assert obh.kept() == 500_000


def test_a_refund_waits_for_a_pending_one_which_it_would_otherwise_make_too(obh, bank):
    attempt = obh.pay(start())
    obh.inject("lost_request", on="refund")
    services.refund_payment(attempt, amount=100_000)
    with pytest.raises(ReconciliationError, match="one refund at a time"):
        services.refund_payment(attempt, amount=50_000)
    assert obh.kept() == 500_000


@pytest.mark.parametrize(
    ("earlier", "amount", "fault", "shows_updates", "status"),
    [
        (0, 100_000, "lost_answer", True, "succeeded"),
        (0, 100_000, "lost_answer", False, "pending"),
        (0, 100_000, "lost_request", True, "pending"),
        (50_000, 100_000, "lost_request", True, "failed"),
        (50_000, 100_000, "lost_answer", False, "pending"),
        (50_000, None, "lost_answer", False, "succeeded"),
        (50_000, None, "lost_request", False, "failed"),
    ],
)
def test_an_unclear_refund_ends_only_when_the_status_proves_what_happened(
    obh, bank, clock, earlier, amount, fault, shows_updates, status
):
    bank.shows_updates = shows_updates
    attempt = obh.pay(start())
    if earlier:
        services.refund_payment(attempt, amount=earlier)
    obh.inject(fault, on="refund")
    services.refund_payment(attempt, amount=amount)
    clock.advance(minutes=6)
    obh.retry_pending()
    assert attempt.refunds.latest("pk").status == status
    assert len(sent(obh, "refund")) == 1 + bool(earlier)


@pytest.mark.parametrize("amount", [500_000, 600_000])
def test_a_cancelled_order_can_be_paid_again_when_its_status_stays_pending(obh, bank, clock, amount):
    bank.inquiry_tells_unpaid = False
    obh.open_tab(start()).cancel().come_back()
    clock.advance(seconds=5)
    assert (obh.pay(start(amount=amount)).outcome, obh.kept()) == ("paid", amount)
    assert not attempts().needing_review().exists()


def test_an_abandoned_order_is_not_locked_when_its_status_stays_pending(obh, bank):
    bank.inquiry_tells_unpaid = False
    obh.open_tab(attempt := start())
    obh.retry_pending()
    attempt = obh.walk_away(attempt)
    assert (attempt.outcome, attempt.needs_review, "verify" in kinds(obh)) == ("unpaid", False, True)
    assert obh.pay(start(amount=600_000)).outcome == "paid"


def test_a_customer_who_walks_away_is_no_lost_sale(obh, bank, clock):
    bank.inquiry_tells_unpaid = False
    obh.open_tab(attempt := start())
    helpers.run_worker(clock, minutes=35, step=5)
    assert (fresh(attempt).outcome, helpers.sessions_of(attempt, "loss")) == ("unpaid", [("",)])


def test_an_order_is_held_while_a_slow_verify_may_take_the_money(obh, bank, clock):
    """The inquiry claims it before the callback comes, and the first verify acts after a repeat is refused."""
    tab = obh.open_tab(attempt := start()).pay()
    clock.advance(minutes=1)
    with answering(bank, "verify", {}, 504):
        services.retry_pending()
        tab.come_back()
    with answering(bank, "verify", {"successful": False, "errorData": {"errorCode": 1011}}, 400):
        clock.advance(seconds=20)
        services.retry_pending()
    assert not fresh(attempt).is_payable

    [payment] = bank.payments.values()
    bank._verify(payment)
    helpers.run_worker(clock, minutes=2)
    assert (fresh(attempt).outcome, obh.kept()) == ("paid", 500_000)


@pytest.mark.parametrize("call", ["login", "open"])
def test_a_blocked_merchant_is_not_told_that_its_credentials_are_wrong(obh, bank, call):
    blocked = {"successful": False, "errorData": {"errorCode": 1013}}
    with answering(bank, call, blocked, 401), pytest.raises(ServiceRefused, match=r"\(1013\).*blocked"):
        start()
    assert [each.kind for each in obh.calls].count("login") == 1


def test_an_update_has_the_customers_mobile(obh, bank):
    services.refund_payment(obh.pay(start()), amount=100_000)
    assert sent(obh, "refund")[0]["mobile"] == "+989123456789"
