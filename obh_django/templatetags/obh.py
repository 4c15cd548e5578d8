from django import template

from obh_django import amounts, dates
from obh_django.models import BankSession, PaymentAttempt, SessionState
from obh_django.providers import registry

register = template.Library()
register.filter("when", dates.display)
register.filter("digits", dates.local_digits)
register.filter("rials", amounts.rials)
register.filter("tomans", amounts.tomans)
register.filter("bank_name", registry.display_name)


@register.filter
def bank_reference(attempt: PaymentAttempt) -> str:
    """The number to quote to the gateway. Its reference can be lost with an answer, and then another will do."""
    session = None if attempt.reference_number else taken_session(attempt)
    return next(iter(session.numbers.values()), "") if session else attempt.reference_number


@register.filter
def taken_session(attempt: PaymentAttempt) -> BankSession | None:
    """Private: the session that the attempt's receipt is for."""
    return next((each for each in attempt.sessions if each.state == SessionState.TAKEN), None)
