"""The shop of the soak run. The run gives it its database, its banks and a folder through the environment."""

import json
import os

import environ  # type: ignore[import-untyped]

from benchmarks.soak import clock

clock.give_to_django()

SECRET_KEY = "only-for-the-soak-run"
ALLOWED_HOSTS = ["127.0.0.1"]
INSTALLED_APPS = ["obh_django", "benchmarks.soak.shop"]
DATABASES = {"default": environ.Env().db() | {"CONN_MAX_AGE": 600}}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
TEMPLATES = [{"BACKEND": "django.template.backends.django.DjangoTemplates", "APP_DIRS": True}]
ROOT_URLCONF = "benchmarks.soak.shop.urls"
STATIC_URL = "static/"
OBH_ACCOUNTS = json.loads(os.environ["SOAK_ACCOUNTS"])

_FILE = {"class": "logging.FileHandler", "formatter": "timed"}
# Faults are made on purpose, so only a record with a traceback is an error that nobody expected.
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"timed": {"format": "{created:.2f} {process} {levelname} {message}", "style": "{"}},
    "filters": {
        "crashes": {
            "()": "django.utils.log.CallbackFilter",
            "callback": lambda record: record.exc_info or "Traceback" in record.getMessage(),
        }
    },
    "handlers": {
        "all": _FILE | {"filename": f"{os.environ['SOAK_FOLDER']}/shop.log"},
        "crashes": _FILE | {"filename": f"{os.environ['SOAK_FOLDER']}/crashes.log", "filters": ["crashes"]},
    },
    "root": {"handlers": ["all", "crashes"], "level": "INFO"},
}
