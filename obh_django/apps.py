import re

from django.apps import AppConfig
from django.core.signals import request_started
from django.utils.translation import gettext_lazy as _
from django.views.debug import SafeExceptionReporterFilter, get_default_exception_reporter_filter

_HARMLESS = (
    "SIMULATOR|GATEWAYS|PROVIDERS|REPORTS|TIMEOUT|DEADLINE|MAX_TRIES|MAX_WAITING|CHECKOUT_WINDOW|ORDER_PREFIX"
    "|AUTO_RETRY"
)


class OBHConfig(AppConfig):
    name = "obh_django"
    verbose_name = _("OBH payments")
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from obh_django import checks  # noqa: F401
        from obh_django.services import background

        request_started.connect(background.start)
        _hide_credentials_from_error_reports()


def _hide_credentials_from_error_reports() -> None:
    """Debug pages and error mails list the settings, and Django would take a merchant id for harmless."""
    reporter = get_default_exception_reporter_filter()
    if isinstance(reporter, SafeExceptionReporterFilter):
        # All but the harmless ones, so that a provider which is not installed in this process is covered too.
        ours = f"^OBH_(?!(?:{_HARMLESS}|.*_URL)$)"
        pattern = f"{reporter.hidden_settings.pattern}|{ours}"
        reporter.hidden_settings = re.compile(pattern, reporter.hidden_settings.flags)
