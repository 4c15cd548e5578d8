"""Other packages' middleware, with the settings that the docs give it."""

from importlib.util import find_spec

from django.conf import settings
from django.test import Client, TestCase
from shop.models import Order

from .common import Shopper


class Middleware(Shopper, TestCase):
    gateways = ("mellat",)

    def test_the_content_security_policy_is_sent(self):
        names = ["csp.middleware.CSPMiddleware"]
        if find_spec("django.middleware.csp"):
            names.append("django.middleware.csp.ContentSecurityPolicyMiddleware")
        for name in names:
            with self.modify_settings(MIDDLEWARE={"append": name}):
                policy = Client().get("/obh/return/")["Content-Security-Policy"]
            assert all(host in policy.partition("form-action")[2] for host in settings.PAYMENT_HOSTS)

    def test_a_customer_who_comes_back_during_maintenance_is_served(self):
        order = Order.objects.create(total=250_000)
        tab = self.obh.open_tab(self.press(f"/orders/{order.pk}/")).pay()
        with (
            self.modify_settings(
                INSTALLED_APPS={"append": "maintenance_mode"},
                MIDDLEWARE={"append": "maintenance_mode.middleware.MaintenanceModeMiddleware"},
            ),
            self.settings(MAINTENANCE_MODE=True),
        ):
            assert Client().get(f"/orders/{order.pk}/").status_code == 503
            tab.come_back()
        assert (Order.objects.get().is_paid, self.obh.kept()) == (True, 250_000)
