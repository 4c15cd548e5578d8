pytest_plugins = ["obh_django.testing.fixtures"]
