from django.utils.translation import gettext as _

from obh_django import dates, providers


def environment(code: str) -> str:
    return {"live": _("Live money"), "test": _("Test money")}.get(code, code)


def bank(code: str) -> str:
    """Hosted OBH may name a gateway that the app does not know."""
    if known := providers.BANKS.get(code):
        return known.persian_name if dates.is_persian() else known.name
    return providers.Hosted.name if code == providers.Hosted.code else code
