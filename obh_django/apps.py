from django.apps import AppConfig
from django.utils.translation import gettext_lazy as _


class OBHConfig(AppConfig):
    name = "obh_django"
    verbose_name = _("OBH payments")
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from obh_django import checks  # noqa: F401
