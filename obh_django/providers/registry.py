"""The banks that are installed, and which providers an account uses."""

import inspect
import re
from collections.abc import Iterator, Mapping
from functools import cache

from django.core.exceptions import ImproperlyConfigured
from django.utils.module_loading import import_string

from obh_django import conf, dates
from obh_django.accounts import Account
from obh_django.providers.bank import Bank
from obh_django.providers.obh import Finance, Hosted
from obh_django.providers.provider import Provider
from obh_django.text import one_line, without_secrets

#: In the order in which they are tried, unless OBH_GATEWAYS gives another.
_BUILT_IN = [
    f"obh_django.providers.{name.lower()}.{name}"
    for name in (
        *("Zarinpal", "Sadad", "Mellat", "Digipay", "Saman", "Zibal"),
        *("Parsian", "AsanPardakht", "Pasargad", "IranKish", "Sepehr", "SnappPay"),
    )
]


@cache
def _load(further: str) -> tuple[dict[str, type[Bank]], list[str]]:
    """The banks, and what is wrong with OBH_PROVIDERS. A bad entry must not stop payments at other banks."""
    banks = {bank.code: bank for bank in map(import_string, _BUILT_IN)}
    problems = []
    for path in dict.fromkeys(conf.split(further)):
        try:
            bank = import_string(path)
            problem = _flaw_of(bank, banks)
        except ImportError as error:
            problem = f"cannot be imported ({error})"
        if problem:
            problems.append(f"OBH_PROVIDERS names {path!r}, which {problem}.")
        else:
            banks[bank.code] = bank
    return banks, problems


def _flaw_of(bank: object, others: Mapping[str, type[Bank]]) -> str | None:
    if not (isinstance(bank, type) and issubclass(bank, Bank)):
        return "is not a subclass of obh_django.providers.Bank"
    missing = [name for name in ("code", "name", "settings", "verify_within") if not hasattr(bank, name)]
    if missing or inspect.isabstract(bank):
        return f"lacks {', '.join([*missing, *sorted(bank.__abstractmethods__)])}"
    if not re.fullmatch("[a-z][a-z0-9_]{0,15}", bank.code):
        return "needs a code of up to 16 lower-case letters, digits or '_'"
    if bank.code in (*others, Hosted.code, Finance.code):
        return f"has the code {bank.code!r} of another provider"
    return None


class _Installed(Mapping[str, type[Bank]]):
    def __getitem__(self, code: str) -> type[Bank]:
        return self._banks()[code]

    def __iter__(self) -> Iterator[str]:
        return iter(self._banks())

    def __len__(self) -> int:
        return len(self._banks())

    def _banks(self) -> dict[str, type[Bank]]:
        return _load(conf.text("OBH_PROVIDERS"))[0]


BANKS = _Installed()


def require_importable() -> None:
    if problems := _load(conf.text("OBH_PROVIDERS"))[1]:
        raise ImproperlyConfigured(" ".join(problems))


def installed(code: str) -> type[Bank]:
    if bank := BANKS.get(code):
        return bank
    raise ImproperlyConfigured(
        f"The provider {code!r} is not installed, so its payments wait. Add it to OBH_PROVIDERS."
    )


def display_name(code: str) -> str:
    """The name of a gateway such as "mellat", in the active language."""
    if (bank := BANKS.get(code)) is None:
        return Hosted.name if code == Hosted.code else code
    return bank.persian_name if bank.persian_name and dates.is_persian() else bank.name


def banks_of(account: Account) -> list[Bank]:
    """An account with any is direct. Any other is hosted."""
    return [bank for each in BANKS.values() if (bank := each(account)).config.is_set()]


def default_banks(account: Account, banks: list[Bank]) -> list[Bank]:
    """Those of its `banks` to try, in order, for a checkout that names no gateway."""
    cards = {bank.code: bank for bank in banks if bank.kind == "card"}
    codes = conf.split(account.text("GATEWAYS").lower()) or list(cards)
    if unknown := [code for code in codes if code not in cards]:
        raise account.error("GATEWAYS", f"names {unknown[0]!r}, which is not a card bank with credentials.")
    return [cards[code] for code in dict.fromkeys(codes)]


def in_use(account: Account) -> list[Provider]:
    """Those that the account's new payments call."""
    if banks := banks_of(account):
        return [*banks, Finance(account)] if account.reports() else [*banks]
    return [Hosted(account)] if account.has_service_key() and not account.text("GATEWAYS") else []


def require_named_gateways(account: Account) -> None:
    """A shop that names its gateways must not have its payments go to hosted OBH on a host that lacks their secrets."""
    if account.text("GATEWAYS") and not banks_of(account):
        raise account.error(
            "GATEWAYS", "names gateways, but none has credentials. Set them, or unset this for hosted OBH."
        )


def validate(account: Account) -> list[Bank]:
    """Raise ImproperlyConfigured unless the account can take a new payment. Return its banks."""
    require_importable()
    if not (banks := banks_of(account)):
        require_named_gateways(account)
    if not banks or account.has_service_key() or account.reports():
        account.service_key()
    elif not account.text("SIMULATOR"):
        raise account.error(
            "SIMULATOR", "is not set. Without a service key it must be true (test) or false (live)."
        )
    if banks:
        account.site_url("")
        default_banks(account, banks)
    for bank in banks:
        bank.validate()
    return banks


def redact(text: str, account: Account) -> str:
    """Make the words of a receiver's error safe to store and to log."""
    providers = [Hosted(account), *banks_of(account)]
    return one_line(without_secrets(text, [s.value for each in providers for s in each.secret_values()]), 500)
