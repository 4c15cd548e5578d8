"""One payment for each reason that staff may have to act on."""

from datetime import timedelta

from django.urls import reverse

from example_project.demo.models import WarehouseFault
from example_project.demo.stage import Stage
from example_project.demo.stand_ins import HOSTED
from example_project.shop.admin import send_order
from example_project.shop.models import Order
from obh_django import services
from obh_django.models import HistoryEntry, PaymentAttempt
from obh_django.services.outbox import TRIES_BEFORE_REVIEW

#: Digipay's numbers for how a customer paid.
CARD, CREDIT = 0, 5


def seed(stage: Stage) -> None:
    at_hosted_obh(stage)
    at_the_banks(stage)
    # retry-pending would settle these two before a visitor has seen them. Staff can still try them at once.
    later = stage.now + timedelta(days=30)
    PaymentAttempt.objects.exclude(claimed_at=None).update(check_at=later)
    HistoryEntry.objects.exclude(last_error="").exclude(deliver_at=None).update(deliver_at=later)


def at_hosted_obh(stage: Stage) -> None:
    obh, ledger = stage.obh, stage.obh.server.ledger

    def send(order: Order | None = None, fault: str | None = None) -> PaymentAttempt:
        attempt = stage.check_out(order or stage.order(account=HOSTED))
        if fault:
            obh.inject(fault, times=None)
        attempt = services.sync_payment(attempt)
        obh.server.faults.clear()
        return attempt

    def pay(attempt: PaymentAttempt) -> str:
        """Pay whatever OBH holds under the attempt's order id."""
        reference = ledger.orders[f"{HOSTED}: {attempt.external_order_id}"]
        ledger.finish(reference, paid=True, webhook=False)
        services.sync_payment(attempt)
        return reference

    send(fault="idempotency_conflict")
    send(fault="payment_conflict")
    pay(send(fault="order_conflict"))

    body, headers = ledger.webhook(pay(services.close_attempt(send(fault="order_conflict"))))  # Unlinked.
    stage.browser.post(reverse("obh:webhook", args=[HOSTED]), body, "application/json", headers=headers)

    not_found = send()
    del ledger.payments[str(not_found.reference)]
    services.sync_payment(not_found)

    mismatched = send()
    ledger.payments[str(mismatched.reference)]["amount"] = str(mismatched.amount // 10)
    pay(mismatched)

    pay(services.close_attempt(send()))  # Late.

    first = services.close_attempt(send())
    duplicate = send(first.order)
    pay(first)
    services.accept_payment(first, note="The customer paid in an old tab.")
    pay(duplicate)

    unconfirmed, unreadable = send(), send()
    stage.browser.get(ledger.finish(str(unconfirmed.reference), paid=True, confirmed=False))
    stage.wait(minutes=31)
    obh.inject("retired")
    obh.retry_pending(unreadable.order)
    obh.come_up()
    obh.retry_pending(unconfirmed.order)


def at_the_banks(stage: Stage) -> None:
    obh = stage.obh

    objected_to = stage.check_out(stage.order(), "zarinpal")
    obh.inject("lost_answer", on="verify")
    obh.pay(objected_to)
    Order.objects.filter(pk=objected_to.order.pk).update(quantity=2)  # Too late for before_capture.
    obh.retry_pending(objected_to.order)

    replayed = obh.open_tab(stage.check_out(stage.order(), "mellat")).pay()
    obh.banks["mellat"].payments[replayed.token].state = "verified"
    replayed.come_back()

    unclear_refund = obh.pay(stage.check_out(stage.order(quantity=2), "zibal"))
    obh.inject("lost_answer", on="refund")
    services.refund_payment(unclear_refund, amount=unclear_refund.amount // 2)

    failed_refund = obh.pay(stage.check_out(stage.order(quantity=2), "mellat"))
    obh.inject("lost_request", on="refund")
    services.refund_payment(failed_refund, amount=failed_refund.amount // 2)
    stage.wait(minutes=10)
    services.settle_refund(failed_refund.refunds.get(), succeeded=False, note="It is not in Mellat's panel.")

    refused = obh.pay(stage.check_out(stage.order(), "digipay"))
    obh.server.reports[str(refused.reference)] = {"amount": refused.amount // 10, "status": "completed"}
    obh.retry_pending()

    on_credit = stage.check_out(stage.order(), "digipay")
    tab = obh.open_tab(on_credit).pay(choice=str(CREDIT))
    tab.come_back()
    obh.banks["digipay"].payments[tab.token].details["type"] = CARD
    send_order(on_credit.order)
    obh.retry_pending()

    unheard, unclear = stage.order(), stage.order()
    warehouse = WarehouseFault.objects.create(order=unheard)
    obh.open_tab(stage.check_out(unheard, "zarinpal")).pay().come_back()
    for _ in range(TRIES_BEFORE_REVIEW - 1):
        obh.retry_pending(unheard)
    warehouse.delete()

    obh.inject("outage", on="verify", times=None)
    obh.pay(stage.check_out(unclear, "sadad"))
    stage.wait(minutes=31)
    obh.retry_pending(unclear)
    obh.come_up()
