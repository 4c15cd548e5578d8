from django.test import RequestFactory, TestCase
from shop.models import Order, Shop

from obh_django.exceptions import InvalidPayment
from obh_django.shortcuts import checkout

from .common import Shopper


def order_at(slug):
    order = Order.objects.create(total=250_000)
    checkout(RequestFactory().post("/"), order, amount=order.total, description="Tea", account=slug)
    return order


class Direct(Shopper, TestCase):
    def test_each_shop_is_paid_into_its_own_account(self):
        for slug in ("tea", "books"):
            Shop.objects.create(slug=slug, zarinpal_merchant_id=slug)
            attempt = self.obh.pay(order_at(slug))
            assert (attempt.account, attempt.provider, attempt.order.is_paid) == (slug, "zarinpal", True)
        assert len({each.merchant for each in self.obh.banks["zarinpal"].payments.values()}) == 2
        with self.assertRaisesMessage(InvalidPayment, "nobody"):
            order_at("nobody")
