import time
from unittest.mock import patch

from django.test import TestCase
from shop.models import Order
from shop.views import pay_link

from obh_django.models import PaymentAttempt

from .common import Shopper

DAY = 24 * 60 * 60


class Direct(Shopper, TestCase):
    def setUp(self):
        super().setUp()
        self.order = Order.objects.create(total=250_000)
        self.link = pay_link(self.order)

    def test_only_a_post_to_the_true_link_checks_out(self):
        assert (self.client.get(self.link).status_code, PaymentAttempt.objects.count()) == (200, 0)
        assert self.client.post(self.link.replace(":", "0:")).status_code == 404
        assert self.obh.pay(self.press(self.link)).order.is_paid

    def test_an_expired_link_takes_no_payment_but_shows_one_that_was_made(self):
        with patch("time.time", return_value=time.time() + 3 * DAY - 60):
            assert self.client.post(self.link).status_code == 302
        with patch("time.time", return_value=time.time() + 3 * DAY + 60):
            assert self.client.post(self.link).status_code == 410
        self.obh.pay(self.order)
        with patch("time.time", return_value=time.time() + 3 * DAY + 60):
            assert "Paid" in self.client.get(self.link).text


class Hosted(Direct):
    gateways = ()
