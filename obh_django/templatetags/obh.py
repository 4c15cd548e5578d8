from decimal import Decimal, InvalidOperation

from django import template
from django.utils.translation import gettext as _

register = template.Library()


@register.filter
def rials(amount: object) -> str:
    """1250000 becomes "1,250,000 rials"."""
    return _in_unit(amount, 1, _("%(amount)s rials"))


@register.filter
def tomans(amount: object) -> str:
    """1250000, which is in rials, becomes "125,000 tomans"."""
    return _in_unit(amount, 10, _("%(amount)s tomans"))


def _in_unit(amount: object, rials_per_unit: int, label: str) -> str:
    try:
        number = (Decimal(str(amount)) / rials_per_unit).normalize()
    except InvalidOperation:
        return ""
    return label % {"amount": f"{number:,f}"}
