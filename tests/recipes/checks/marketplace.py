from django.test import TestCase
from shop.models import Order
from shop.views import OUR_IBAN

from .common import Shopper

SELLER, OTHER_SELLER = "IR430120000000000000000001", "IR860120000000000000000003"


class Direct(Shopper, TestCase):
    gateways = ("mellat", "zarinpal")

    def test_each_seller_is_paid_their_share_unless_the_sellers_have_changed(self):
        order = Order.objects.create(total=250_000)
        for total in (100_005, 50_000, 80_000):
            line = order.line_set.create(seller_iban=SELLER, total=total)
        url = f"/market/orders/{order.pk}/pay/"
        attempt = self.press(url)
        line.seller_iban = OTHER_SELLER
        line.save()
        assert (self.obh.pay(attempt).status, self.obh.kept()) == ("cancelled", 0)

        self.obh.use_bank("mellat")
        assert "not valid" in self.client.post(url).text
        self.obh.use_bank("mellat", "zarinpal")
        assert self.obh.pay(self.press(url)).order.is_paid
        (kept,) = [each for each in self.obh.banks["zarinpal"].payments.values() if each.is_kept]
        assert kept.shares == {SELLER: 135_004, OTHER_SELLER: 72_000, OUR_IBAN: 42_996}
