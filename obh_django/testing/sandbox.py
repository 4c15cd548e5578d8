"""Settings that lead every account to the stand-ins, so that no real credential is used and no real bank is called."""

from collections.abc import Iterable, Mapping, Sequence

from django.urls import reverse

from obh_django import accounts
from obh_django.accounts import Account
from obh_django.providers import registry
from obh_django.testing.ledger import SERVICE_KEY, WEBHOOK_SECRET
from obh_django.testing.server import StandIn

_KEPT = ("TIMEOUT", "DEADLINE", "MAX_TRIES", "CHECKOUT_WINDOW", "ORDER_PREFIX", "GATEWAYS", "REPORTS")


def return_url() -> str:
    return f"http://testserver{reverse('obh:return')}"


def plain_settings(server: StandIn, banks: Sequence[str] = ()) -> dict[str, object]:
    """The default account, with these banks. With none it is hosted."""
    settings: dict[str, object] = {}
    for code, bank in server.banks.items():
        theirs = bank.settings()
        settings |= {
            name: value if code in banks or name.endswith("_URL") else "" for name, value in theirs.items()
        }
    settings |= {
        "BASE_URL": server.url,
        "SERVICE_KEY": SERVICE_KEY,
        "WEBHOOK_SECRET": WEBHOOK_SECRET,
        "SIMULATOR": True,
        "RETURN_URL": return_url() if banks else None,
        "BANK_PROXY": "",
        "GATEWAYS": [code for code in banks if registry.BANKS[code].kind == "card"],
    }
    return {f"OBH_{name}": value for name, value in settings.items()}


def further_accounts(server: StandIn) -> accounts.Source:
    """The shop's OBH_ACCOUNTS, each as a merchant of its own at the stand-ins."""
    source = accounts.further_accounts()
    if isinstance(source, Mapping):
        return {name: _twin(server, name, own) for name, own in source.items()}
    return lambda name: _twin(server, name, source(name))


def account_settings(server: StandIn, name: str, banks: Iterable[str], *, has_key: bool) -> dict[str, object]:
    settings: dict[str, object] = {
        "RETURN_URL": return_url(),
        **(server.add_service(name) if has_key else {}),
    }
    for code in banks:
        settings |= server.banks[code].settings(name)
    return settings


def _twin(server: StandIn, name: str, own: object) -> object:
    if not isinstance(own, Mapping):
        return own
    real = Account(name, own)
    banks = [bank.code for bank in registry.banks_of(real)]
    kept = {setting: value for setting, value in own.items() if setting in _KEPT}
    return kept | account_settings(server, name, banks, has_key=real.has_service_key())
