"""One project and one database for this app and its two peers."""

import environ  # type: ignore[import-untyped]

SECRET_KEY = "only-for-the-benchmark"
ALLOWED_HOSTS = ["testserver"]
INSTALLED_APPS = ["obh_django", "azbankgateways", "django_iranian_payment.contrib.django"]
DATABASES = {"default": environ.Env().db()}
TEMPLATES = [{"BACKEND": "django.template.backends.django.DjangoTemplates", "APP_DIRS": True}]
ROOT_URLCONF = "benchmarks.peers.urls"
STATIC_URL = "static/"
SECURE_REFERRER_POLICY = "strict-origin-when-cross-origin"
