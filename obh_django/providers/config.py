"""The settings that a provider declares, and their values in one account."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from django.core.exceptions import ImproperlyConfigured

from obh_django.accounts import Account
from obh_django.conf import Secret
from obh_django.text import as_typed


@dataclass(frozen=True, kw_only=True)
class Setting:
    """One whose name ends in `_URL` is a further base, which accounts inherit. It is optional."""

    #: Kept out of errors, logs and transcripts.
    secret: bool = False
    #: An optional one that is not set reads as "".
    required: bool = True
    #: True or False makes it a switch, which reads as a bool.
    default: bool | None = None
    #: A regular expression that the whole value must match, and a few words that describe such a value.
    pattern: str = r"(?s).+"
    hint: str = ""


class Config(Mapping[str, Any]):
    """`config["KEY"]` is checked when it is read. It has no repr, so a debug page cannot print a secret."""

    def __init__(self, account: Account, code: str, settings: Mapping[str, Setting]) -> None:
        self._account, self._prefix = account, f"{code.upper()}_"
        self._settings = {**settings, "URL": Setting()}

    def __getitem__(self, name: str) -> Any:
        setting, full_name = self._settings[name], self._prefix + name
        if setting.default is not None:
            return self._account.boolean(full_name, setting.default)
        if full_name.endswith("_URL"):
            return self._account.server_url(full_name) or ""
        value, form = self._account.secret(full_name), f" It should be {setting.hint}." * bool(setting.hint)
        if not value.value:
            if setting.required:
                raise self.error(name, f"is not set.{form}")
            return ""
        # An id may be pasted with Persian digits or direction marks. A password is taken as it is.
        for spelling in (value, Secret(as_typed(value.value))):
            if re.fullmatch(setting.pattern, spelling.value):
                return spelling.value
        raise self.error(name, f"is malformed.{form}")

    def __iter__(self) -> Iterator[str]:
        return iter(self._settings)

    def __len__(self) -> int:
        return len(self._settings)

    def label(self, name: str) -> str:
        """A setting as its owner wrote it, for a message. It may be a general one, such as RETURN_URL."""
        return self._account.label(self._prefix + name if name in self._settings else name)

    def error(self, name: str, problem: str) -> ImproperlyConfigured:
        return ImproperlyConfigured(f"{self.label(name)} {problem}")

    def full_names(self) -> list[str]:
        return [self._prefix + name for name in self._settings]

    def switch_names(self) -> list[str]:
        return [
            self._prefix + name for name, setting in self._settings.items() if setting.default is not None
        ]

    def credential_names(self) -> list[str]:
        """The full names of those that are neither a switch nor a base."""
        names = [self._prefix + name for name, setting in self._settings.items() if setting.default is None]
        return [name for name in names if not name.endswith("_URL")]

    def is_set(self) -> bool:
        """Half a set of credentials counts, so that it is an error and never "no bank"."""
        return any(map(self._account.text, self.credential_names()))

    def secrets(self) -> list[Secret]:
        written = [
            self._account.secret(self._prefix + n) for n, each in self._settings.items() if each.secret
        ]
        return [*written, *(Secret(as_typed(secret.value)) for secret in written)]
