"""Deliberately awkward settings. TEST_DATABASE_URL, TEST_USE_TZ and TEST_ROUTED choose a variant."""

import copy
import json
import os
import tempfile

import environ

env = environ.Env()

database = env.db("TEST_DATABASE_URL", default="sqlite://:memory:")
aliases = ["default", "payments", "replica"] if env.bool("TEST_ROUTED", False) else ["default"]
DATABASES = {alias: copy.deepcopy(database) for alias in aliases}
for alias, options in DATABASES.items():
    name = f"test_obh_{alias}_{os.getpid()}"
    if "sqlite" in options["ENGINE"]:
        name = os.path.join(tempfile.gettempdir(), f"{name}.sqlite3")
        options["OPTIONS"] = {"init_command": "PRAGMA synchronous=OFF", "timeout": 20}
    options["TEST"] = {"NAME": name}
# A process that a test starts is told which databases the test is using.
for alias, name in json.loads(env.str("TEST_DATABASE_NAMES", "{}")).items():
    DATABASES[alias]["NAME"] = name
DATABASE_ROUTERS = ["tests.orders.routers.StaleReplicaRouter"] if len(aliases) > 1 else []

CELERY_BROKER_URL = env.str("REDIS_URL", "")
CELERY_BEAT_SCHEDULE = {"obh": {"task": "obh_django.tasks.retry_pending", "schedule": 0.2}}

SECRET_KEY = "tests"
SILENCED_SYSTEM_CHECKS = ["obh_django.W003"]  # The app must work on an SQLite that does not lock early.
USE_TZ = env.bool("TEST_USE_TZ", True)
TIME_ZONE = "Asia/Tehran"
LANGUAGE_CODE = "en"
USE_THOUSAND_SEPARATOR = True
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
AUTH_USER_MODEL = "orders.User"
ROOT_URLCONF = "tests.urls"
STATIC_URL = "/static/"
INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "obh_django",
    "tests.orders",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.locale.LocaleMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.auth.middleware.LoginRequiredMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]
