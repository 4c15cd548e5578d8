"""The gateways that a customer can choose among."""

import hashlib
from contextlib import suppress
from decimal import Decimal

from django.core.cache import cache

from obh_django import validation
from obh_django.providers import Bank, Offer, registry
from obh_django.providers.obh import Hosted
from obh_django.providers.values import Gateway
from obh_django.services import calling
from obh_django.services.bank import choice
from obh_django.services.calling import NO_ANSWER, Budget

OFFER_SECONDS = 300
#: A gateway that has kept a page waiting in vain is not asked again for this long.
SILENCE_SECONDS = 30


def list_gateways(*, account: str | None = None, amount: int | Decimal | str | None = None) -> list[Gateway]:
    """The account's banks, or for a hosted account what OBH offers. With `amount`, those that can take it."""
    merchant, rials = validation.account(account), None if amount is None else validation.amount(amount)
    if not (banks := registry.validate(merchant)):
        offered: list[Gateway] = calling.run(
            calling.ask(Hosted(merchant), "gateways", budget=Budget.customer(merchant, probes_early=True))
        )
        return [each for each in offered if rials is None or rials >= (each.min_amount or 0)]
    offers = {bank.code: _offer(bank, rials) for bank in banks}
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
    if amount is not None and not choice.takes_amount(bank, amount):
        return None
    if amount is None or not bank.defines("offer"):
        return Offer(title="")
    merchant = hashlib.sha256(f"{bank.account.name} {bank.code} {bank.base_url}".encode()).hexdigest()
    answered, silent = f"obh:offer:{merchant}:{amount}", f"obh:offer:{merchant}"
    cached = cache.get_many([answered, silent])
    if answered in cached or silent in cached:
        return Offer(**cached[answered]) if cached.get(answered) else None
    budget = Budget.page(bank.account)
    with suppress(*NO_ANSWER):
        offer: Offer | None = calling.run(calling.ask(bank, "offer", amount, budget=budget))
        cache.set(answered, vars(offer) if offer else {}, OFFER_SECONDS)
        return offer
    if budget.is_spent:
        cache.set(silent, True, SILENCE_SECONDS)
    return None
