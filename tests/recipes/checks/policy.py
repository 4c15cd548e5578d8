from fnmatch import fnmatch
from urllib.parse import urlsplit

from django.conf import settings
from django.test import TestCase

from obh_django import services
from obh_django.providers.registry import BANKS
from obh_django.testing import OBHTestMixin


class Policy(OBHTestMixin, TestCase):
    def test_it_allows_every_gateway_that_is_entered_by_a_form(self):
        self.obh.use_bank(*self.obh.banks)
        by_form = set()
        for code in self.obh.banks:
            details = {"gateway": code, "customer_mobile": "09123456789", "description": "Tea"}
            attempt = services.prepare_payment(code, amount=1_000_000, **details)
            page = self.client.get(attempt.get_absolute_url(), headers={"Accept": "text/html"}).text
            if f'action="{self.obh.server.url}' in page:
                by_form.add(code)
        assert by_form | {"sepehr"} == {"mellat", "saman", "asanpardakht", "irankish", "sepehr"}
        # Asan Pardakht's page is not on the host of its API, and Saman may name another.
        urls = ["https://asan.shaparak.ir", "https://neo-pg.sep.ir"]
        urls += [BANKS[code].live_url for code in ("mellat", "saman", "irankish", "sepehr")]
        for url in urls:
            origin = f"https://{urlsplit(url).hostname}"
            assert any(fnmatch(origin, allowed) for allowed in settings.PAYMENT_HOSTS), origin
