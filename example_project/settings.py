import os
from pathlib import Path

import environ  # type: ignore[import-untyped]
from dotenv import load_dotenv

BASE_DIR = Path(__file__).resolve().parent.parent

# obh_django finds its OBH_ settings in the environment by itself.
env = environ.Env()
env_file = BASE_DIR / env.str("ENV_FILE", ".env" if (BASE_DIR / ".env").exists() else ".env.example")
with env_file.open(encoding="utf-8-sig") as stream:
    load_dotenv(stream=stream, interpolate=False)

# Not env.str(), which takes a leading "$" for the name of another variable.
SECRET_KEY = os.environ.get("SECRET_KEY", "")
DEBUG = env.bool("DEBUG", False)
ALLOWED_HOSTS = [host.strip() for host in env.list("ALLOWED_HOSTS")]
DATABASES = {"default": env.db(default=f"sqlite:///{BASE_DIR / 'demo.sqlite3'}")}
if "sqlite" in DATABASES["default"]["ENGINE"]:
    DATABASES["default"]["OPTIONS"] = {"transaction_mode": "IMMEDIATE"}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
SHOP_IBAN = "IR160120000000000000000002"  # Gets the commission on what other sellers sell here.
CELERY_BROKER_URL = env.str("CELERY_BROKER_URL", "redis://127.0.0.1:6379")
CELERY_BEAT_SCHEDULE = {
    "obh": {"task": "obh_django.tasks.retry_pending", "schedule": 30},
}

INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "example_project.demo",  # The panel of faults and the seed data. A real shop has neither.
    "example_project.shop",
    "obh_django",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.locale.LocaleMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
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
ROOT_URLCONF = "example_project.urls"
STATIC_URL = "static/"

LANGUAGE_CODE = "en"
LANGUAGES = [("en", "English"), ("fa", "فارسی")]
LOCALE_PATHS = [BASE_DIR / "example_project" / "locale"]
TIME_ZONE = "Asia/Tehran"

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"obh": {"format": "{levelname} {message}", "style": "{"}},
    "handlers": {"obh": {"class": "logging.StreamHandler", "formatter": "obh"}},
    "loggers": {"obh_django": {"handlers": ["obh"], "level": env.str("LOG_LEVEL", "INFO")}},
}
