from django.test import TestCase
from shop.models import Order
from shop.views import balance

from obh_django import services

from .common import Shopper


class Direct(Shopper, TestCase):
    def setUp(self):
        super().setUp()
        self.user = self.sign_in()

    def top_up(self):
        return self.press("/wallet/top-up/")

    def test_top_ups_count_less_their_refunds(self):
        first, second = self.obh.pay(self.top_up()), self.obh.pay(self.top_up())
        self.obh.fail(self.top_up())
        assert balance(self.user) == 1_000_000
        refund = services.refund_payment if self.gateways else services.mark_refunded
        refund(first, amount=100_000)
        refund(second)
        assert balance(self.user) == 400_000

    def test_the_card_pays_what_the_wallet_lacks_or_the_gateways_minimum(self):
        self.obh.pay(self.top_up())
        for total, by_card, left in [(200_000, 0, 300_000), (303_000, 10_000, 7_000), (57_000, 50_000, 0)]:
            order, before = Order.objects.create(total=total), self.obh.kept()
            url = f"/wallet/orders/{order.pk}/pay/"
            if by_card:
                assert self.press(url) == self.press(url)
                assert self.obh.pay(self.press(url)).order.for_order.is_paid
            assert self.client.post(url).url == f"/orders/{order.pk}/"
            order.refresh_from_db()
            assert (order.is_paid, self.obh.kept() - before, balance(self.user)) == (True, by_card, left)

    def test_a_wallet_that_was_spent_meanwhile_keeps_the_cards_money(self):
        self.obh.pay(self.top_up())
        cheap, dear = Order.objects.create(total=250_000), Order.objects.create(total=600_000)
        attempt = self.press(f"/wallet/orders/{dear.pk}/pay/")
        self.client.post(f"/wallet/orders/{cheap.pk}/pay/")
        assert (self.obh.pay(attempt).order.for_order.is_paid, balance(self.user)) == (False, 350_000)
        attempt = self.obh.pay(self.press(f"/wallet/orders/{dear.pk}/pay/"))
        assert (attempt.amount, attempt.order.for_order.is_paid, balance(self.user)) == (250_000, True, 0)


class Hosted(Direct):
    gateways = ()

    def test_refunding_late_money_takes_nothing_from_the_wallet(self):
        late = self.obh.walk_away(self.top_up())
        self.obh.pay(services.start_payment(late.order, amount=late.amount, description="Wallet"))
        services.mark_refunded(self.obh.pay(late))
        assert balance(self.user) == 500_000
