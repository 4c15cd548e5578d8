import re

from django.apps import AppConfig
from django.utils.translation import gettext_lazy as _
from django.views.debug import SafeExceptionReporterFilter, get_default_exception_reporter_filter


class OBHConfig(AppConfig):
    name = "obh_django"
    verbose_name = _("OBH payments")
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from obh_django import checks  # noqa: F401

        _hide_credentials_from_error_reports()


def _hide_credentials_from_error_reports() -> None:
    """Debug pages and error mails list the settings, and Django would take a merchant id for harmless."""
    from obh_django.providers import BANKS

    names = [name for bank in BANKS.values() for name in (*bank.credentials, *bank.optional_credentials)]
    reporter = get_default_exception_reporter_filter()
    if isinstance(reporter, SafeExceptionReporterFilter):
        pattern = "|".join([reporter.hidden_settings.pattern, *names, "BANK_PROXY", "OBH_ACCOUNTS"])
        reporter.hidden_settings = re.compile(pattern, reporter.hidden_settings.flags)
