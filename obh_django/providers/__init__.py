"""The providers, and which of them an account uses. All of this is private."""

from obh_django import conf
from obh_django.accounts import Account
from obh_django.providers.base import Bank, Provider
from obh_django.providers.digipay import Digipay
from obh_django.providers.finance import Finance
from obh_django.providers.hosted import Hosted
from obh_django.providers.mellat import Mellat
from obh_django.providers.sadad import Sadad
from obh_django.providers.zarinpal import Zarinpal
from obh_django.text import one_line, without_secrets

__all__ = ["BANKS", "Bank", "Finance", "Hosted", "Provider"]

#: In the order in which they are tried, unless OBH_GATEWAYS gives another.
BANKS: dict[str, type[Bank]] = {bank.code: bank for bank in (Zarinpal, Sadad, Mellat, Digipay)}


def banks_of(account: Account) -> list[Bank]:
    """An account with any is direct. Any other is hosted."""
    return [bank for each in BANKS.values() if (bank := each(account)).is_configured()]


def default_banks(account: Account) -> list[Bank]:
    """Those to try, in order, for a checkout that names no gateway."""
    cards = {bank.code: bank for bank in banks_of(account) if bank.kind == "card"}
    codes = conf.split(account.text("GATEWAYS").lower()) or list(cards)
    if unknown := [code for code in codes if code not in cards]:
        raise account.error("GATEWAYS", f"names {unknown[0]!r}, which is not a card bank with credentials.")
    return [cards[code] for code in dict.fromkeys(codes)]


def in_use(account: Account) -> list[Provider]:
    """Those that the account's new payments call."""
    if banks := banks_of(account):
        return [*banks, Finance(account)] if account.reports() else [*banks]
    return [Hosted(account)] if account.has_service_key() else []


def validate(account: Account) -> None:
    """Raise ImproperlyConfigured unless the account can take a new payment."""
    banks = banks_of(account)
    if not banks or account.has_service_key() or account.reports():
        account.service_key()
    elif not account.text("SIMULATOR"):
        raise account.error(
            "SIMULATOR", "is not set. Without a service key it must be true (test) or false (live)."
        )
    if banks:
        account.site_url("")
        default_banks(account)
    for bank in banks:
        bank.validate()


def redact(text: str, account: Account) -> str:
    """Make the words of a receiver's error safe to store and to log."""
    providers = [Hosted(account), *banks_of(account)]
    return one_line(without_secrets(text, [s.value for each in providers for s in each.secrets()]), 500)
