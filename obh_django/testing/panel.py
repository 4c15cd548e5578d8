"""A stand-in's panel, where staff look a payment up. It shows what its gateway knows, and nothing else."""

import jdatetime  # type: ignore[import-untyped]

from obh_django.testing import pages
from obh_django.testing.banks import StandInBank
from obh_django.testing.banks.payment import Payment, Refund
from obh_django.testing.report import TEHRAN
from obh_django.testing.web import Response
from obh_django.text import as_typed

_PAYMENT_STATUSES = {
    "opened": "Not paid yet",
    "in_bank": "Not paid yet",
    "cancelled": "Not paid",
    "paid": "Paid, not verified",
    "verified": "Verified, not settled",
    "returned": "Returned to the customer",
}
_REFUND_STATUSES = {"made": "Refunded", "pending": "Pending", "failed": "Failed"}


def page(bank: StandInBank, *, search: str, merchant: str | None) -> Response:
    """Every payment and refund, or those that have exactly the number searched for."""
    number = as_typed(search)
    payments = [
        payment
        for payment in list(bank.payments.values())
        if merchant in (None, payment.merchant) and (not number or number in _numbers_of(bank, payment))
    ]
    return pages.panel(
        bank.code,
        bank.display_names,
        search=search,
        merchant=merchant,
        payments=[_payment_row(bank, payment) for payment in payments],
        refunds=[
            _refund_row(bank, each, refund) for each in payments for refund in bank.listed_refunds(each)
        ],
    )


def _numbers_of(bank: StandInBank, payment: Payment) -> list[str]:
    of_refunds = [
        each for refund in bank.listed_refunds(payment) for each in (refund.number, refund.order_number)
    ]
    return [*bank.numbers(payment).values(), *of_refunds]


def _payment_row(bank: StandInBank, payment: Payment) -> dict[str, str]:
    return {
        "Status": "Successful" if payment.is_kept else _PAYMENT_STATUSES[payment.state],
        "Rials": f"{payment.amount:,}",
        "Time": _time(payment.paid_at or payment.opened_at),
        "Card": payment.card,
        **bank.numbers(payment),
    }


def _refund_row(bank: StandInBank, payment: Payment, refund: Refund) -> dict[str, str]:
    return {
        "Status": _REFUND_STATUSES[refund.status],
        "Rials": f"{refund.amount:,}",
        "Time": _time(refund.at),
        "Payment": bank.numbers(payment)["Reference"],
        "Order": refund.order_number,
        "Reference": refund.number,
    }


def _time(seconds: float) -> str:
    return str(jdatetime.datetime.fromtimestamp(seconds, TEHRAN).strftime("%Y/%m/%d %H:%M:%S"))
