"""Amounts as people read them, in the active language."""

from decimal import Decimal

from django.utils.translation import gettext as _

from obh_django import dates

_RIALS_IN = {"IRR": 1, "IRT": 10}
_PERSIAN_SEPARATORS = str.maketrans(",.", "٬٫")


def rials(amount: object) -> str:
    """1250000 becomes "1,250,000 rials"."""
    return _in_unit(amount, "IRR", _("%(amount)s rials"))


def tomans(amount: object) -> str:
    """1250000, which is in rials, becomes "125,000 tomans"."""
    return _in_unit(amount, "IRT", _("%(amount)s tomans"))


def _in_unit(amount: object, unit: str, label: str) -> str:
    if (in_rials := _in_rials(amount)) is None:
        return "" if amount is None else str(amount)  # A price is never blank.
    number = f"{(in_rials / _RIALS_IN[unit]).normalize():,f}"
    if dates.is_persian():
        number = dates.local_digits(number).translate(_PERSIAN_SEPARATORS)
    return label % {"amount": number}


def _in_rials(amount: object) -> Decimal | None:
    """Read a number of rials, or a money object such as django-money's."""
    currency = "IRR"
    if hasattr(amount, "amount") and hasattr(amount, "currency"):
        currency, amount = str(amount.currency), amount.amount
    try:
        number = Decimal(str(amount)) * _RIALS_IN[currency]
    except (ArithmeticError, KeyError):
        return None
    return number if number.is_finite() else None
