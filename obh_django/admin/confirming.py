"""The pages that stand between a button and a decision about money."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from django import forms
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from obh_django.admin.operations import EXPECTED_ERRORS, explain
from obh_django.models import PaymentAttempt, Status
from obh_django.providers import Hosted
from obh_django.providers.values import Payment
from obh_django.services import reconciliation
from obh_django.templatetags.obh import rials

#: OBH's clock and ours may differ by this much before a payment counts as older than its attempt.
CLOCK_ALLOWANCE = timedelta(seconds=5)


class DecisionForm(forms.Form):
    note = forms.CharField(
        label=_("Note for the history"), max_length=2000, widget=forms.Textarea({"rows": 3, "dir": "auto"})
    )
    #: The attempts as they were shown, so that nobody decides on a state that they have not seen.
    seen = forms.RegexField(
        r"^[0-9]{1,18}:[0-9]{1,9}( [0-9]{1,18}:[0-9]{1,9}){0,99}\Z", widget=forms.HiddenInput
    )

    @classmethod
    def about(cls, attempts: Sequence[PaymentAttempt]) -> "DecisionForm":
        return cls(initial={"seen": " ".join(f"{attempt.pk}:{attempt.version}" for attempt in attempts)})

    def versions(self) -> dict[int, int]:
        is_known = self.is_bound and "seen" not in self.errors
        pairs = (pair.split(":") for pair in self.cleaned_data["seen"].split()) if is_known else ()
        return {int(pk): int(version) for pk, version in pairs}


def preview_link(attempt: PaymentAttempt, reference: str | None) -> dict[str, Any]:
    """The context for linking: first a field for the reference, then our attempt beside OBH's payment."""
    if reference is None:
        return {"reference": attempt.offered_reference}
    try:
        payment = reconciliation.find_payment(attempt, reference)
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
        (_("Gateway"), attempt.gateway, payment.gateway),
        (_("Description"), attempt.description, payment.description),
    ]
    shown = [
        (_("Status"), attempt.get_status_display(), Status(payment.status).label),
        (_("Created"), attempt.created_at, payment.created_at),
    ]
    return [(*row, row[1] != row[2]) for row in compared] + [(*row, False) for row in shown]
