"""Settings that lead every account to the stand-ins, so that no real credential is used and no real bank is called."""

from collections.abc import Iterable, Mapping, Sequence

from django.urls import reverse
from django.utils.module_loading import import_string

from obh_django import accounts, conf
from obh_django.accounts import Account
from obh_django.providers import registry
from obh_django.testing.ledger import SERVICE_KEY, WEBHOOK_SECRET
from obh_django.testing.server import StandIn

_KEPT = (
    "TIMEOUT",
    "DEADLINE",
    "MAX_TRIES",
    "CHECKOUT_WINDOW",
    "ORDER_PREFIX",
    "GATEWAYS",
    "REPORTS",
    "SHOP_URL",
)


def return_url() -> str:
    return f"http://testserver{reverse('obh:return')}"


def add_stand_ins(server: StandIn) -> None:
    """Those that the providers in OBH_PROVIDERS name."""
    for code, provider in registry.BANKS.items():
        if provider.stand_in and code not in server.banks:
            stand_in = import_string(provider.stand_in)
            if stand_in.code == code:  # A subclass with a code of its own inherits its parent's stand-in.
                server.add_bank(stand_in)


def projects_own_settings(server: StandIn) -> dict[str, object]:
    """The default account, with the gateways that the project names. With none it is hosted."""
    named = [code for code in _named(Account()) if code in server.banks]
    settings = plain_settings(server, _played(server, Account()))
    return settings | {"OBH_GATEWAYS": named} if named else settings


def _named(account: Account) -> list[str]:
    return conf.split(account.text("GATEWAYS").lower())


def _played(server: StandIn, account: Account) -> list[str]:
    """Its gateways that have a stand-in. A machine that runs tests may have only their names, and no credentials."""
    theirs = {*_named(account), *(bank.code for bank in registry.banks_of(account))}
    return [code for code in registry.BANKS if code in theirs and code in server.banks]


def plain_settings(server: StandIn, banks: Sequence[str] = ()) -> dict[str, object]:
    """The default account, with these banks. With none it is hosted."""
    settings: dict[str, object] = {}
    for code, provider in registry.BANKS.items():
        config = provider(Account()).config
        settings |= dict.fromkeys(config.credential_names(), "")
        settings |= {name: f"{server.url}/{code}" for name in config.full_names() if name.endswith("_URL")}
    for code, bank in server.banks.items():
        settings |= {
            name: value for name, value in bank.settings().items() if code in banks or name.endswith("_URL")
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
    theirs = registry.banks_of(real)
    banks = _played(server, real)
    unplayed = {*_named(real), *(bank.code for bank in theirs)} - set(banks)
    switches = [setting for bank in theirs for setting in bank.config.switch_names()]
    kept = {setting: value for setting, value in own.items() if setting in (*_KEPT, *switches)}
    if unplayed:
        kept["GATEWAYS"] = [code for code in _named(real) if code not in unplayed]
    has_key = real.has_service_key() or bool(unplayed and not banks)
    return kept | account_settings(server, name, banks, has_key=has_key)
