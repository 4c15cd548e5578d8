"""Which of an account's banks can take a payment as it was asked for. No detail is ever dropped to suit one."""

from django.utils.translation import gettext as _

from obh_django import validation
from obh_django.exceptions import InvalidPayment
from obh_django.models import PaymentAttempt
from obh_django.providers import Bank, registry
from obh_django.templatetags.obh import rials


def banks_for(attempt: PaymentAttempt, banks: list[Bank]) -> list[Bank]:
    """In the order in which to try them."""
    return [bank for bank in _candidates(attempt, banks) if not _objection(bank, attempt)]


def first_bank(attempt: PaymentAttempt, banks: list[Bank]) -> Bank:
    """Raises InvalidPayment if there is none."""
    if able := banks_for(attempt, banks):
        return able[0]
    if not (candidates := _candidates(attempt, banks)):
        codes = ", ".join(bank.code for bank in banks)
        raise validation.invalid("gateway", f"must name a bank that has credentials: {codes}")
    # Name the amount only if that alone is in the way, and then the limit that it comes closest to.
    fitting = [bank for bank in candidates if not _objection_to_details(bank, attempt)]
    nearest = min(fitting, key=lambda bank: _distance(bank, attempt.amount), default=candidates[0])
    raise _objection(nearest, attempt) or AssertionError


def takes_amount(bank: Bank, amount: int) -> bool:
    return not _distance(bank, amount)


def _distance(bank: Bank, amount: int) -> int:
    return max(0, (bank.min_amount or 1) - amount, amount - (bank.max_amount or amount))


def _candidates(attempt: PaymentAttempt, banks: list[Bank]) -> list[Bank]:
    if attempt.any_gateway:
        return registry.default_banks(attempt.merchant, banks)
    return [bank for bank in banks if bank.code == attempt.gateway]


def _objection(bank: Bank, attempt: PaymentAttempt) -> InvalidPayment | None:
    if (error := _objection_to_details(bank, attempt)) or takes_amount(bank, attempt.amount):
        return error
    least, most = bank.min_amount or 1, f" to {bank.max_amount:,}" if bank.max_amount else ""
    error = validation.invalid("amount", f"must be from {least:,}{most} rials at {bank.name}")
    if attempt.amount < least:
        error.user_message = _("The smallest amount that can be paid online is %(limit)s.") % {
            "limit": rials(least)
        }
    else:
        limit = rials(bank.max_amount)
        error.user_message = _("The largest amount that can be paid at once is %(limit)s.") % {"limit": limit}
    return error


def _objection_to_details(bank: Bank, attempt: PaymentAttempt) -> InvalidPayment | None:
    invalid, shares = validation.invalid, attempt.shares or {}
    if bank.needs_mobile and not attempt.customer_mobile:
        return invalid("customer_mobile", f"is needed by {bank.name}")
    if attempt.national_id and not bank.checks_national_id:
        return invalid("national_id", f"cannot be enforced by {bank.name}")
    if len(shares) > bank.max_shares:
        problem = f"can be at most {bank.max_shares} at" if bank.max_shares else "cannot be paid out by"
        return invalid("shares", f"{problem} {bank.name}")
    if shares and min(shares.values()) < bank.min_share:
        return invalid("shares", f"must each be at least {bank.min_share:,} rials at {bank.name}")
    if shares and attempt.national_id and not bank.shares_with_national_id:
        return invalid("shares", f"cannot be combined with national_id at {bank.name}")
    return None
