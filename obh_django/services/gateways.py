"""Which gateways can take a payment as it was asked for. No detail is ever dropped to suit one."""

import hashlib
from contextlib import suppress
from decimal import Decimal

from django.core.cache import cache
from django.utils.translation import gettext as _

from obh_django import validation
from obh_django.amounts import rials
from obh_django.exceptions import InvalidPayment
from obh_django.models import Breaker, PaymentAttempt
from obh_django.providers import Bank, Offer, registry
from obh_django.providers.obh import Hosted
from obh_django.providers.values import Gateway
from obh_django.services import breaker, calls
from obh_django.services.calls import NO_ANSWER, Wait

OFFER_SECONDS = 300
#: A gateway that has kept a page waiting in vain is not asked again for this long.
SILENCE_SECONDS = 30


def list_gateways(*, account: str | None = None, amount: int | Decimal | str | None = None) -> list[Gateway]:
    """The account's banks, or for a hosted account what OBH offers. With `amount`, those that can take it."""
    merchant = validation.account(account)
    amount = None if amount is None else validation.amount(amount)
    if not (banks := registry.validate(merchant)):
        offered: list[Gateway] = calls.ask(Hosted(merchant), "gateways", wait=Wait.customer(merchant))
        return [each for each in offered if amount is None or amount >= (each.min_amount or 0)]
    offers = {bank.code: _offer(bank, amount) for bank in banks}
    default = next((bank.code for bank in registry.default_banks(merchant, banks) if offers[bank.code]), None)
    return [
        Gateway(
            code=bank.code,
            name=bank.name,
            display_name=offer.title or bank.persian_name or bank.name,
            description=offer.description,
            kind=bank.kind,
            requires_customer_mobile=bank.needs_mobile,
            min_amount=bank.min_amount,
            max_amount=bank.max_amount,
            is_default=bank.code == default,
            environment=merchant.environment(),
        )
        for bank in banks
        if (offer := offers[bank.code])
    ]


def _offer(bank: Bank, amount: int | None) -> Offer | None:
    if amount is not None and not _takes_amount(bank, amount):
        return None
    if amount is None or not bank.defines("offer"):
        return Offer(title="")
    merchant = hashlib.sha256(f"{bank.account.name} {bank.code} {bank.base_url}".encode()).hexdigest()
    answered, silent = f"obh:offer:{merchant}:{amount}", f"obh:offer:{merchant}"
    cached = cache.get_many([answered, silent])
    if answered in cached or silent in cached:
        return Offer(**cached[answered]) if cached.get(answered) else None
    wait = Wait.page(bank.account)
    with suppress(*NO_ANSWER):
        offer: Offer | None = calls.ask(bank, "offer", amount, wait=wait)
        cache.set(answered, vars(offer) if offer else {}, OFFER_SECONDS)
        return offer
    if wait.is_spent:
        cache.set(silent, True, SILENCE_SECONDS)
    return None


def able_to_take(attempt: PaymentAttempt, banks: list[Bank]) -> list[Bank]:
    """In the order in which to try them."""
    return [bank for bank in _candidates(attempt, banks) if not _objection(bank, attempt)]


def first_able(attempt: PaymentAttempt, banks: list[Bank]) -> Bank:
    """Raises InvalidPayment if there is none."""
    if able := able_to_take(attempt, banks):
        return able[0]
    if not (candidates := _candidates(attempt, banks)):
        codes = ", ".join(bank.code for bank in banks)
        raise validation.invalid("gateway", f"must name a bank that has credentials: {codes}")
    # Name the amount only if that alone is in the way, and then the limit that it comes closest to.
    fitting = [bank for bank in candidates if not _objection_to_details(bank, attempt)]
    nearest = min(fitting, key=lambda bank: _distance(bank, attempt.amount), default=candidates[0])
    raise _objection(nearest, attempt) or AssertionError


def can_choose_another(attempt: PaymentAttempt) -> bool:
    """Whether the customer chose a gateway, and another that is not known to be failing could take the payment."""
    if not (attempt.is_direct and attempt.chosen_gateway):
        return False
    stops_sales = Breaker.current().filter(kind__in=[breaker.OPENING, breaker.VERIFYING])
    tripped = stops_sales.filter(account=attempt.account, retry_at__isnull=False)
    failing = {attempt.chosen_gateway, *tripped.values_list("provider", flat=True)}
    return any(
        bank.code not in failing and not _objection(bank, attempt)
        for bank in registry.banks_of(attempt.merchant)
    )


def _takes_amount(bank: Bank, amount: int) -> bool:
    return not _distance(bank, amount) and amount % bank.amount_step == 0


def _distance(bank: Bank, amount: int) -> int:
    return max(0, (bank.min_amount or 1) - amount, amount - (bank.max_amount or amount))


def _candidates(attempt: PaymentAttempt, banks: list[Bank]) -> list[Bank]:
    if attempt.chosen_gateway:
        return [bank for bank in banks if bank.code == attempt.chosen_gateway]
    return registry.default_banks(attempt.merchant, banks)


def _objection(bank: Bank, attempt: PaymentAttempt) -> InvalidPayment | None:
    if (error := _objection_to_details(bank, attempt)) or _takes_amount(bank, attempt.amount):
        return error
    if not _distance(bank, attempt.amount):
        error = validation.invalid(
            "amount", f"must be a multiple of {bank.amount_step:,} rials at {bank.name}"
        )
        problem = _("This gateway takes only amounts that are a multiple of %(step)s.")
        error.user_message = problem % {"step": rials(bank.amount_step)}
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
    if any(share % bank.amount_step for share in shares.values()):
        return invalid("shares", f"must each be a multiple of {bank.amount_step:,} rials at {bank.name}")
    if shares and attempt.national_id and not bank.shares_with_national_id:
        return invalid("shares", f"cannot be combined with national_id at {bank.name}")
    return None
