"""A project that holds the two other Django payment apps, and nothing else."""

SECRET_KEY = "only-for-tests"
ALLOWED_HOSTS = ["testserver"]
INSTALLED_APPS = ["azbankgateways", "django_iranian_payment.contrib.django"]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}}
ROOT_URLCONF = "tests.peers.urls"
SECURE_REFERRER_POLICY = "strict-origin-when-cross-origin"
