"""What staff see before they link one of OBH's payments to an attempt."""

from datetime import timedelta
from typing import Any

from django.http import QueryDict
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from obh_django import dates
from obh_django.admin.outcomes import EXPECTED_ERRORS, explain
from obh_django.models import PaymentAttempt, Status
from obh_django.providers.obh import Hosted
from obh_django.providers.obh.values import Payment
from obh_django.services import review
from obh_django.templatetags.obh import bank_name, rials

#: OBH's clock and ours may differ by this much before a payment counts as older than its attempt.
CLOCK_ALLOWANCE = timedelta(seconds=5)


def preview(attempt: PaymentAttempt, posted: QueryDict) -> dict[str, Any]:
    """First a field for the reference, then our attempt beside OBH's payment."""
    if (reference := posted.get("reference")) is None:
        return {"reference": attempt.offered_reference}
    try:
        payment = review.find_payment(attempt, reference)
    except EXPECTED_ERRORS as error:
        return {"reference": reference, "link_error": explain(error)}
    is_foreign = payment.external_order_id != attempt.external_order_id
    return {
        "reference": payment.reference,
        "payment": payment,
        "comparison": _compare(attempt, payment),
        "is_older": bool(payment.created_at and payment.created_at < attempt.created_at - CLOCK_ALLOWANCE),
        "link_error": gettext("That payment belongs to another order or attempt.") if is_foreign else None,
    }


def _compare(attempt: PaymentAttempt, payment: Payment) -> list[tuple[object, ...]]:
    compared = [
        (_("Order id at OBH"), attempt.external_order_id, payment.external_order_id),
        (_("Amount"), rials(attempt.amount), rials(payment.amount)),
        (_("Currency"), Hosted.currency, payment.currency),
        (_("Environment"), attempt.environment, payment.environment),
        (_("Gateway"), bank_name(attempt.gateway), bank_name(payment.gateway)),
        (_("Description"), attempt.description, payment.description),
    ]
    shown = [
        (_("Status"), attempt.get_status_display(), Status(payment.status).label),
        (_("Created"), dates.display(attempt.created_at), dates.display(payment.created_at)),
    ]
    return [(*row, row[1] != row[2]) for row in compared] + [(*row, False) for row in shown]
