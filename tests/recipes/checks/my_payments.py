import re

from django.test import TestCase
from shop.models import CustomerOrder

from .common import Shopper


class Direct(Shopper, TestCase):
    def check_out(self, name, total):
        order = CustomerOrder.objects.create(customer=self.sign_in(name), total=total)
        return self.press(f"/orders/{order.pk}/")

    def test_a_customer_sees_their_own_payments_and_receipts(self):
        assert self.client.get("/my-payments/").status_code == 302
        self.obh.pay(self.check_out("stranger", 990_000))
        self.obh.fail(self.check_out("customer", 110_000))
        paid = self.obh.pay(self.check_out("customer", 220_000))

        page = self.client.get("/my-payments/").text
        assert re.findall(r"([\d,]+) tomans: (\w+ \w+ \w+ \w+)", page) == [
            ("22,000", "Your payment was received"),
            ("11,000", "We have not received"),
        ]
        [receipt] = re.findall('href="(.*?)"', page)
        assert paid.reference_number in self.client.get(receipt).text


class Hosted(Direct):
    gateways = ()
