"""The example's settings without the shop, so that no receiver is measured."""

from benchmarks.shop import settings as shop

globals().update({name: value for name, value in vars(shop).items() if name.isupper()})
INSTALLED_APPS = [app for app in shop.INSTALLED_APPS if not app.startswith("example_project")] + [
    "benchmarks"
]
ROOT_URLCONF = "benchmarks.urls"
