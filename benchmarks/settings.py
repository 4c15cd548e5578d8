"""The example's settings without the shop, so that no receiver is measured."""

from example_project import settings as example

globals().update({name: value for name, value in vars(example).items() if name.isupper()})
INSTALLED_APPS = [app for app in example.INSTALLED_APPS if not app.startswith("example_project")] + [
    "benchmarks"
]
ROOT_URLCONF = "benchmarks.urls"
