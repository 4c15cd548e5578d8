"""Keeps Oscar's baskets, orders and payment sources in step with the payments. There may be no request."""

from typing import Any

from django.db import transaction
from django.dispatch import receiver
from django.http import HttpRequest
from django.utils.translation import gettext as _
from oscar.apps.order.exceptions import UnableToPlaceOrder
from oscar.core.loading import get_class, get_model

from obh_django import signals
from obh_django.contrib.oscar import money, quotes
from obh_django.exceptions import NeedsReview, RefusePayment
from obh_django.models import PaymentAttempt, RefundStatus

Basket = get_model("basket", "Basket")
Line = get_model("basket", "Line")
Source = get_model("payment", "Source")
SourceType = get_model("payment", "SourceType")
StockRecord = get_model("partner", "StockRecord")


@receiver(signals.before_capture)
def check_basket(attempt: PaymentAttempt, **kwargs: Any) -> None:
    """Money that could place no order is left for the bank to return."""
    if _is_for_a_basket(attempt):
        _checked_submission(attempt, attempt.order)


@receiver(signals.payment_completed)
def place_order(attempt: PaymentAttempt, **kwargs: Any) -> None:
    if not _is_for_a_basket(attempt):
        return
    basket = _locked_basket(attempt)
    ids = list(Line.objects.filter(basket_id=attempt.order_pk).values_list("stockrecord_id", flat=True))
    list(StockRecord.objects.select_for_update().filter(pk__in=ids).order_by("pk"))
    submission = _checked_submission(attempt, basket)

    # The shop's own view, so that what it overrides holds here too.
    view = get_class("checkout.views", "PaymentDetailsView")()
    view.request = HttpRequest()
    view.request.user = submission["user"]
    currency = submission["order_total"].currency
    paid = money.from_rials(attempt.received_amount or 0, currency)
    view.add_payment_event("Paid", paid, attempt.reference)
    try:
        order = view.place_order(**submission)
    except (ValueError, UnableToPlaceOrder) as error:  # Such as a voucher that was used up just now.
        raise NeedsReview(str(error)) from error
    basket.submit()

    source = order.sources.create(
        source_type=SourceType.objects.get_or_create(
            code=attempt.gateway, defaults={"name": attempt.gateway}
        )[0],
        currency=currency,
        amount_allocated=paid,
        reference=attempt.reference,
        label=attempt.masked_card_number,
    )
    source.debit(paid, attempt.reference_number)
    _record_refunds(attempt, source)  # Staff may have returned a part before they accepted the rest.
    transaction.on_commit(lambda: view.send_order_placed_email(order), robust=True)


@receiver([signals.payment_failed, signals.payment_abandoned, signals.payment_refunded])
def thaw_basket(attempt: PaymentAttempt, **kwargs: Any) -> None:
    basket = _locked_basket(attempt) if _is_for_a_basket(attempt) else None
    if basket is None or basket.status != Basket.FROZEN:
        return
    if not any(each.is_open or each.pays_order or each.holds_order for each in attempt.siblings()):
        basket.thaw()


@receiver(signals.payment_refunded)
def record_refund(attempt: PaymentAttempt, **kwargs: Any) -> None:
    if _is_for_a_basket(attempt):
        _locked_basket(attempt)  # Waits for an order that is being placed.
        for source in Source.objects.select_for_update().filter(reference=attempt.reference):
            _record_refunds(attempt, source)


def _record_refunds(attempt: PaymentAttempt, source: Any) -> None:
    for refund in attempt.read_refunds().filter(status=RefundStatus.SUCCEEDED):
        reference = f"{attempt.reference}/{refund.pk}"
        if not source.transactions.filter(reference=reference).exists():
            source.refund(money.from_rials(refund.amount, source.currency), reference)


def _checked_submission(attempt: PaymentAttempt, basket: Any) -> dict[str, Any]:
    if basket is None or "oscar" not in attempt.metadata:
        raise RefusePayment(_("The basket, or the record of its checkout, has been deleted."))
    submission = quotes.read(attempt.metadata["oscar"], basket)
    # Oscar reserves no stock and no voucher until an order is placed, so another customer may have come first.
    for line in basket.lines.all():
        is_permitted, reason = line.purchase_info.availability.is_purchase_permitted(line.quantity)
        if not is_permitted:
            raise RefusePayment(f"{line.product.get_title()}: {reason}")
    for voucher in basket.vouchers.all():
        is_available, reason = voucher.is_available_to_user(submission["user"])
        if voucher.is_active() and not is_available:
            raise RefusePayment(str(reason))
    return submission


def _is_for_a_basket(attempt: PaymentAttempt) -> bool:
    return attempt.order_class is Basket


def _locked_basket(attempt: PaymentAttempt) -> Any:
    return Basket.objects.select_for_update().filter(pk=attempt.order_pk).first()
