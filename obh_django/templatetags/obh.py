from decimal import Decimal

from django import template
from django.utils.translation import gettext as _

from obh_django import dates
from obh_django.models import BankSession, PaymentAttempt, SessionState
from obh_django.providers import registry

register = template.Library()
register.filter("when", dates.display)
register.filter("digits", dates.local_digits)
bank_name = register.filter("bank_name", registry.display_name)

_RIALS_IN = {"IRR": 1, "IRT": 10}
_PERSIAN_SEPARATORS = str.maketrans(",.", "٬٫")


@register.filter
def rials(amount: object) -> str:
    """1250000 becomes "1,250,000 rials"."""
    return _in_unit(amount, "IRR", _("%(amount)s rials"))


@register.filter
def tomans(amount: object) -> str:
    """1250000, which is in rials, becomes "125,000 tomans"."""
    return _in_unit(amount, "IRT", _("%(amount)s tomans"))


@register.filter
def bank_reference(attempt: PaymentAttempt) -> str:
    """The number to quote to the gateway. Its reference can be lost with an answer, and then another will do."""
    session = None if attempt.reference_number else taken_session(attempt)
    return next(iter(session.numbers.values()), "") if session else attempt.reference_number


@register.filter
def taken_session(attempt: PaymentAttempt) -> BankSession | None:
    """Private: the session that the attempt's receipt is for."""
    return next((each for each in attempt.sessions if each.state == SessionState.TAKEN), None)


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
