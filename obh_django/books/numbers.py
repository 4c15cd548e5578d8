"""The numbers by which staff can find a payment or a refund in its gateway's panel."""

from collections.abc import Mapping

from django.utils.translation import gettext_lazy as _

LABELS = {
    "order_number": _("Bank order number"),
    "token": _("Token"),
    "receipt": _("Receipt number"),
    "reference_number": _("Bank reference number"),
    "reference": _("Bank reference number"),
    "trace_number": _("Trace number"),
}


def labelled(numbers: Mapping[str, str]) -> list[tuple[str, str]]:
    """For the `numbers` of a session or a refund."""
    return [(str(LABELS[name]), value) for name, value in numbers.items()]
