"""The example shop, with a hosted account beside its own."""

from example_project import settings as example
from obh_django.testing.ledger import SERVICE_KEY

globals().update({name: value for name, value in vars(example).items() if name.isupper()})
INSTALLED_APPS = example.INSTALLED_APPS
ALLOWED_HOSTS = ["127.0.0.1", "testserver"]
if pool_size := example.env.int("DATABASE_POOL_SIZE", 0):
    example.DATABASES["default"]["OPTIONS"] = {"pool": {"min_size": 4, "max_size": pool_size}}
OBH_ACCOUNTS = {"hosted": {"SERVICE_KEY": SERVICE_KEY}}
# Faults are made on purpose, so only errors that nobody expected are shown.
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "filters": {"crashes": {"()": "django.utils.log.CallbackFilter", "callback": lambda line: line.exc_info}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "level": "ERROR", "filters": ["crashes"]}},
    "root": {"handlers": ["stderr"]},
}
