"""Stand-ins for the banks. They share no code with the app's providers, so that they cannot share a mistake."""

from django.utils.module_loading import import_string

from obh_django.testing.banks.base import Bank, StandInBank

__all__ = ["Bank", "StandInBank", "built_in"]

_BUILT_IN = (
    *("Zarinpal", "Sadad", "Mellat", "Digipay", "Saman", "Zibal"),
    *("Parsian", "AsanPardakht", "Pasargad", "IranKish", "Sepehr", "SnappPay"),
)


def built_in() -> list[type[StandInBank]]:
    """Imported late, since they use the public names of `obh_django.testing`, as anyone's stand-in does."""
    return [import_string(f"{__name__}.{name.lower()}.{name}") for name in _BUILT_IN]
