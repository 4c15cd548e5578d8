"""Oscar counts in a currency with two decimals, and banks in whole rials."""

from decimal import ROUND_HALF_UP, Decimal

from django.core.exceptions import ImproperlyConfigured

_RIALS_IN = {"IRR": 1, "IRT": 10}


def to_rials(amount: Decimal, currency: str) -> int:
    if currency not in _RIALS_IN:
        raise ImproperlyConfigured(f"The basket is priced in {currency}. Use IRR (rials) or IRT (tomans).")
    return int((amount * _RIALS_IN[currency]).to_integral_value(ROUND_HALF_UP))


def from_rials(rials: int, currency: str) -> Decimal:
    return Decimal(rials) / _RIALS_IN[currency]
