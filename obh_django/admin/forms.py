"""What a decision asks staff for."""

import re
import uuid
from collections.abc import Sequence
from typing import Any

from django import forms
from django.http import QueryDict
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from obh_django import dates
from obh_django.admin.outcomes import in_both_units, naming_buttons
from obh_django.models import HistoryEntry, PaymentAttempt, Refund, balance
from obh_django.services import refunds
from obh_django.text import as_typed

_WHOLE_NUMBER = r"-?([0-9]{1,30}|[0-9]{1,3}([,٬،'’][0-9]{3}){1,9})"


class RefundAmountField(forms.CharField):
    """Whole rials, in any digits, and no more than is left."""

    def __init__(self, attempt: PaymentAttempt, **kwargs: Any) -> None:
        self.left = balance.left(attempt)
        kwargs.setdefault("initial", balance.owed(attempt) or None)
        kwargs.setdefault(
            "widget", forms.TextInput({"dir": "ltr", "inputmode": "numeric", "autocomplete": "off"})
        )
        super().__init__(label=_("Amount to refund, in rials"), **kwargs)

    def clean(self, value: Any) -> int | None:
        if not (text := super().clean(as_typed(value or ""))):
            return None
        if not re.fullmatch(_WHOLE_NUMBER, text):
            raise forms.ValidationError(gettext("Write whole rials, without a fraction, like 250,000."))
        amount = int(re.sub(r"[^-0-9]", "", text))
        if amount < 1:
            raise forms.ValidationError(gettext("A refund must be more than zero."))
        if amount > self.left:
            problem = gettext("That is too much. Left to refund: %(left)s.")
            raise forms.ValidationError(problem % {"left": in_both_units(self.left)})
        return amount


class DecisionForm(forms.Form):
    note = forms.CharField(
        label=_("Note for the history"), max_length=2000, widget=forms.Textarea({"rows": 3, "dir": "auto"})
    )
    #: The newest history entry when the page was drawn. What this form did comes after it.
    since = forms.IntegerField(min_value=0, max_value=2**62, widget=forms.HiddenInput)

    def __init__(self, data: QueryDict | None, attempts: Sequence[PaymentAttempt], **kwargs: Any) -> None:
        super().__init__(data, **kwargs)
        self.fields = {**self.own_fields(attempts), **self.fields}

    def own_fields(self, attempts: Sequence[PaymentAttempt]) -> dict[str, forms.Field]:
        return {}

    def arguments(self) -> dict[str, Any]:
        """For the operation's service."""
        return {name: value for name, value in self.cleaned_data.items() if name != "since"}

    def could_have_made(self, entry: HistoryEntry) -> bool:
        return bool(entry.note.split() == self.cleaned_data.get("note", "").split())


class LinkForm(DecisionForm):
    def arguments(self) -> dict[str, Any]:
        return {**super().arguments(), "reference": self.data.get("reference", "")}


class MarkRefundedForm(DecisionForm):
    def own_fields(self, attempts: Sequence[PaymentAttempt]) -> dict[str, forms.Field]:
        if len(attempts) > 1:
            return {}
        amount = RefundAmountField(attempts[0], required=False)
        hint = gettext("Leave it empty for all that is left: %(left)s.")
        amount.help_text = hint % {"left": in_both_units(amount.left)}
        return {"amount": amount}

    def could_have_made(self, entry: HistoryEntry) -> bool:
        # As typed: after a double click the amount is more than is left, and so is not clean.
        typed = re.sub(r"[^0-9]", "", as_typed(self.data.get("amount", ""))).lstrip("0")
        return super().could_have_made(entry) and typed in ("", str(entry.refund and entry.refund.amount))


class RefundForm(DecisionForm):
    #: Sent twice, it is still one refund.
    key = forms.UUIDField(initial=uuid.uuid4, widget=forms.HiddenInput)

    def own_fields(self, attempts: Sequence[PaymentAttempt]) -> dict[str, forms.Field]:
        return {"amount": RefundAmountField(attempts[0], widget=forms.HiddenInput)}

    def could_have_made(self, entry: HistoryEntry) -> bool:
        return entry.refund is not None and entry.refund.key == refunds.digest_of(
            self.cleaned_data.get("key")
        )


def preview_refund(attempt: PaymentAttempt, posted: QueryDict) -> dict[str, Any]:
    """First a field for the amount, and then that amount in both units, since rials are taken for tomans."""
    form = forms.Form(posted if "amount" in posted else None)
    field = form.fields["amount"] = RefundAmountField(attempt)
    field.initial = field.initial or field.left
    if form.is_valid() and (problem := refunds.why_the_bank_cannot(attempt, form.cleaned_data["amount"])):
        form.add_error("amount", naming_buttons(problem))
    context = {"attempt": attempt, "amount_form": form, "left": field.left, "note": posted.get("note", "")}
    if not form.is_valid() or "edit" in posted:
        return context
    amount = form.cleaned_data["amount"]
    return {**context, "amount": amount, "left_afterwards": field.left - amount}


class SettleRefundForm(DecisionForm):
    def own_fields(self, attempts: Sequence[PaymentAttempt]) -> dict[str, forms.Field]:
        pending = {str(refund.pk): refund for refund in balance.pending_refunds(attempts[0])}
        return {
            "refund": forms.TypedChoiceField(
                label=_("Refund"),
                choices=[(pk, _describe(refund)) for pk, refund in pending.items()],
                coerce=pending.get,
                initial=next(iter(pending), None),
                widget=forms.RadioSelect,
            ),
            "succeeded": forms.TypedChoiceField(
                label=_("What the bank's panel shows"),
                choices=[("yes", _("The bank returned the money")), ("no", _("The bank did not return it"))],
                coerce=lambda answer: answer == "yes",
                widget=forms.RadioSelect,
            ),
        }

    def clean(self) -> None:
        refund, succeeded = self.cleaned_data.get("refund"), self.cleaned_data.get("succeeded")
        if (
            refund
            and succeeded is not None
            and (problem := refunds.why_not_settle(refund, succeeded=succeeded))
        ):
            self.add_error("succeeded", problem)


def _describe(refund: Refund) -> str:
    facts = {
        "amount": in_both_units(refund.amount),
        "when": dates.display(refund.created_at),
        "number": refund.order_number,
    }
    return gettext("%(amount)s, sent %(when)s, bank order number %(number)s") % facts
