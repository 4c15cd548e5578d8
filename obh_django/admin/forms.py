"""What each decision asks staff for, and what its page shows before they confirm."""

import re
from datetime import timedelta
from typing import Any

from django import forms
from django.core.exceptions import ImproperlyConfigured
from django.http import QueryDict
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from obh_django import dates
from obh_django.admin import advice
from obh_django.admin.rows import in_both_units
from obh_django.amounts import rials
from obh_django.exceptions import CheckoutError
from obh_django.models import PaymentAttempt, Reason, Refund, Status
from obh_django.models.choices import DISMISSIBLE_REASONS
from obh_django.providers.obh import Hosted
from obh_django.providers.obh.values import Payment
from obh_django.providers.registry import display_name
from obh_django.services import refunds, staff
from obh_django.text import as_typed

#: OBH's clock and ours may differ by this much before a payment counts as older than its attempt.
CLOCK_ALLOWANCE = timedelta(seconds=5)
_WHOLE_RIALS = r"-?([0-9]{1,30}|[0-9]{1,3}([,٬،/'’][0-9]{3}){1,9})(rials?|ر[یي]ال)?"


class DecisionForm(forms.Form):
    """Its cleaned data are the arguments of the decision. It is bound once staff have pressed to confirm."""

    page = "confirm"
    note = forms.CharField(
        label=_("Note for the history"), max_length=2000, widget=forms.Textarea({"rows": 3, "dir": "auto"})
    )

    def __init__(self, attempt: PaymentAttempt, posted: QueryDict) -> None:
        super().__init__(posted if "confirm" in posted else None, initial=posted.dict())
        self.attempt, self.posted = attempt, posted

    def preview(self) -> dict[str, Any]:
        """More context for its page."""
        return {}


class CloseForm(DecisionForm):
    page = "close"

    def preview(self) -> dict[str, Any]:
        return {"lookups": advice.lookups(self.attempt, Reason.UNCLEAR)}


class NotReceivedForm(DecisionForm):
    def preview(self) -> dict[str, Any]:
        return {"lookups": advice.lookups(self.attempt, Reason.REPLAYED)}


class DismissForm(DecisionForm):
    page = "dismiss"

    def preview(self) -> dict[str, Any]:
        ending = DISMISSIBLE_REASONS & self.attempt.review_reasons.keys()
        return {"ending": sorted(str(Reason(reason).label) for reason in ending)}


class RefundAmountField(forms.CharField):
    """Whole rials, in any digits, and no more than is left."""

    def __init__(self, attempt: PaymentAttempt, *, through_gateway: bool) -> None:
        self.attempt, self.through_gateway = attempt, through_gateway
        super().__init__(
            label=_("Amount to refund, in rials"),
            # After any other refund, made or not, only staff know what the next one is for.
            initial=None if attempt.read_refunds().exists() else attempt.left_to_refund,
            widget=forms.TextInput({"dir": "ltr", "inputmode": "numeric", "autocomplete": "off"}),
        )

    def clean(self, value: Any) -> int:
        text = super().clean(as_typed(value or ""))
        if not re.fullmatch(_WHOLE_RIALS, text):
            raise forms.ValidationError(gettext("Write whole rials, without a fraction, like 250,000."))
        amount, left = int(re.sub(r"[^-0-9]", "", text)), self.attempt.left_to_refund
        if amount < 1 and left:  # A payment of nothing can still be marked refunded.
            raise forms.ValidationError(gettext("A refund must be more than zero."))
        if not 0 <= amount <= left:
            problem = gettext("That is too much. Left to refund: %(left)s.")
            raise forms.ValidationError(problem % {"left": in_both_units(left)})
        if self.through_gateway and (obstacle := refunds.why_the_bank_cannot(self.attempt, amount)):
            raise forms.ValidationError(obstacle)
        return amount


class MarkRefundedForm(DecisionForm):
    """Staff type the amount first, and then confirm it in both units, since rials are taken for tomans."""

    page = "refund"
    through_gateway = False

    def __init__(self, attempt: PaymentAttempt, posted: QueryDict) -> None:
        super().__init__(attempt, posted)
        self.fields["amount"] = RefundAmountField(attempt, through_gateway=self.through_gateway)

    def preview(self) -> dict[str, Any]:
        first_step = forms.Form(self.posted if "amount" in self.posted else None)
        first_step.fields["amount"] = self.fields["amount"]
        if not first_step.is_valid() or "edit" in self.posted:
            return {"amount_form": first_step}
        amount = first_step.cleaned_data["amount"]
        return {"amount": amount, "left_afterwards": self.attempt.left_to_refund - amount}


class RefundForm(MarkRefundedForm):
    through_gateway = True


class SettleRefundForm(DecisionForm):
    page = "settle_refund"
    succeeded = forms.TypedChoiceField(
        label=_("What the gateway's panel shows"),
        choices=[("yes", _("The gateway made this refund")), ("no", _("The gateway did not make it"))],
        coerce=lambda answer: answer == "yes",
        widget=forms.RadioSelect,
    )
    field_order = ["refund", "succeeded", "note"]

    def __init__(self, attempt: PaymentAttempt, posted: QueryDict) -> None:
        super().__init__(attempt, posted)
        pending = {str(refund.pk): refund for refund in attempt.pending_refunds()}
        self.fields["refund"] = forms.TypedChoiceField(
            label=_("Refund"),
            choices=[(pk, _describe(refund)) for pk, refund in pending.items()],
            coerce=pending.get,
            initial=next(iter(pending)) if len(pending) == 1 else None,
            widget=forms.RadioSelect,
        )
        self.order_fields(self.field_order)

    def clean(self) -> None:
        refund, succeeded = self.cleaned_data.get("refund"), self.cleaned_data.get("succeeded")
        if refund is None or succeeded is None:
            return
        if problem := refunds.why_not_settle(refund, succeeded=succeeded):
            self.add_error("succeeded", problem)

    def preview(self) -> dict[str, Any]:
        return {"lookups": advice.lookups(self.attempt, Reason.REFUND_UNCLEAR)}


def _describe(refund: Refund) -> str:
    facts = {"amount": in_both_units(refund.amount), "when": dates.display(refund.created_at)}
    return gettext("%(amount)s, sent %(when)s") % facts


class LinkForm(DecisionForm):
    """Staff type the reference first, and then see our attempt beside OBH's payment."""

    page = "link"
    reference = forms.CharField(widget=forms.HiddenInput)

    def preview(self) -> dict[str, Any]:
        attempt = self.attempt
        if (reference := self.posted.get("reference")) is None:
            return {"reference": attempt.offered_reference}
        try:
            payment = staff.find_payment(attempt, reference)
        except (CheckoutError, ImproperlyConfigured) as error:
            return {"reference": reference, "link_error": advice.of_error(error)}
        is_foreign = payment.external_order_id != attempt.external_order_id
        return {
            "reference": payment.reference,
            "comparison": _compare(attempt, payment),
            "is_older": payment.created_at and payment.created_at < attempt.created_at - CLOCK_ALLOWANCE,
            "link_error": is_foreign and gettext("That payment belongs to another order or attempt."),
        }


def _compare(attempt: PaymentAttempt, payment: Payment) -> list[tuple[object, ...]]:
    compared = [
        (_("Order id at OBH"), attempt.external_order_id, payment.external_order_id),
        (_("Amount"), rials(attempt.amount), rials(payment.amount)),
        (_("Currency"), Hosted.currency, payment.currency),
        (_("Environment"), attempt.environment, payment.environment),
        (_("Gateway"), display_name(attempt.gateway), display_name(payment.gateway)),
        (_("Description"), attempt.description, payment.description),
    ]
    shown = [
        (_("Status"), attempt.get_status_display(), Status(payment.status).label),
        (_("Created"), dates.display(attempt.created_at), dates.display(payment.created_at)),
    ]
    return [(*row, row[1] != row[2]) for row in compared] + [(*row, False) for row in shown]
