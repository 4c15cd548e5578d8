"""What has become of the money of some attempts, as of now. A statement, in contrast, is about a period."""

from typing import Any

from django.db.models import Case, Count, Q, QuerySet, Sum, Value, When
from django.utils.translation import gettext_lazy as _

from obh_django.models import PaymentAttempt, Reason, Status

#: `PaymentAttempt.outcome == "paid"`, in SQL.
PAID = Q(pays_order=True) & ~Q(review_reasons__has_key=Reason.OBJECTION.value)

MONEY = Case(
    When(~Q(status=Status.COMPLETED), then=Value("")),
    When(refunded_at__isnull=False, then=Value("refunded")),
    When(PAID, then=Value("paid")),
    default=Value("review"),
)
_LABELS = {"paid": _("Paid an order"), "review": _("Under review"), "refunded": _("Refunded in full")}


def totals(attempts: QuerySet[PaymentAttempt]) -> list[dict[str, Any]]:
    groups = (
        attempts.filter(status=Status.COMPLETED)
        .annotate(money=MONEY)
        .values("received_environment", "money")
        .annotate(
            count=Count("*"), rials=Sum("received_amount", default=0), refunded=Sum("refunded_sum", default=0)
        )
        .order_by("received_environment", "money")
    )
    return [
        {**group, "label": _LABELS[group["money"]], "kept": group["rials"] - group["refunded"]}
        for group in groups
    ]
