import os
from importlib import import_module

from django.apps import AppConfig


class ShopConfig(AppConfig):
    name = "benchmarks.soak.shop"

    def ready(self) -> None:
        import_module(f"{self.name}.receivers")
        if plant := os.environ["SOAK_PLANT"]:
            import_module("benchmarks.soak.plants").PLANTS[plant]()
