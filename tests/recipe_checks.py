"""Copied into the README's project, to try the recipes there."""

from django.test import TestCase
from shop.models import Donation, Order
from shop.views import pay_link

from obh_django import services
from obh_django.models import PaymentAttempt
from obh_django.testing import OBHTestMixin


class RecipeTests(OBHTestMixin, TestCase):
    def setUp(self):
        super().setUp()
        self.order = Order.objects.create(total=250_000)

    def test_json_api(self):
        url = f"/api/orders/{self.order.pk}/pay/"
        urls = self.client.post(url).json()
        assert "/bank/" in self.client.get(urls["pay_url"]).url
        self.obh.pay(self.order, come_back=False)
        assert self.client.get(urls["status_url"]).json()["outcome"] == "paid"
        assert self.client.post(url).json()["error"] == "OrderAlreadyPaid"

    def test_two_models(self):
        for order in (self.order, Donation.objects.create(pk=self.order.pk, total=1000)):
            attempt = services.start_payment(order, amount=order.total, description="Tea")
            assert self.obh.pay(attempt).order.is_paid

    def test_pay_link(self):
        link = pay_link(self.order)
        assert (self.client.get(link).status_code, PaymentAttempt.objects.count()) == (200, 0)
        assert self.client.post(link.replace(":", "0:")).status_code == 404
        self.client.post(link)
        assert self.obh.pay(self.order).order.is_paid

    def test_async_view(self):
        self.client.post(f"/async/orders/{self.order.pk}/pay/")
        assert self.obh.pay(self.order).order.is_paid
