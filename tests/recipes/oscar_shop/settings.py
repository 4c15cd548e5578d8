"""A stock Oscar shop. Its last lines are those of docs/oscar.md."""

import environ
import oscar
from oscar.defaults import *  # noqa: F403

SECRET_KEY = "only-for-tests"
SITE_ID = 1
ROOT_URLCONF = "oscar_shop.urls"
STATIC_URL = "/static/"
MEDIA_URL = "/media/"
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
DATABASES = {
    "default": environ.Env().db("TEST_DATABASE_URL", "sqlite://:memory:") | {"ATOMIC_REQUESTS": True}
}
INSTALLED_APPS = [*oscar.INSTALLED_APPS, "sorl.thumbnail"]
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "oscar.apps.basket.middleware.BasketMiddleware",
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
                "oscar.apps.search.context_processors.search_form",
                "oscar.apps.checkout.context_processors.checkout",
                "oscar.core.context_processors.metadata",
            ]
        },
    }
]
HAYSTACK_CONNECTIONS = {"default": {"ENGINE": "haystack.backends.simple_backend.SimpleEngine"}}
OSCAR_ALLOW_ANON_CHECKOUT = True

INSTALLED_APPS.remove("oscar.apps.checkout.apps.CheckoutConfig")
INSTALLED_APPS += ["oscar_shop.checkout.apps.CheckoutConfig", "obh_django"]
OSCAR_DEFAULT_CURRENCY = "IRT"  # Tomans. For rials, "IRR".
