from django.test import TestCase
from shop.models import Invoice

from .common import Shopper


class Direct(Shopper, TestCase):
    def test_two_tabs_share_a_part_and_the_parts_add_up_to_the_invoice(self):
        invoice = Invoice.objects.create(due=2_000_000_003)
        url = f"/invoices/{invoice.pk}/pay/"
        for _ in range(3):
            for tab in [self.obh.open_tab(self.press(url)) for _ in range(2)]:
                tab.pay().come_back()
        assert "is paid" in self.client.post(url).text
        assert (Invoice.objects.get().due, self.obh.kept()) == (0, 2_000_000_003)
        assert min(part.total for part in invoice.part_set.all()) == 666_666_667

    def test_a_part_that_exceeds_a_lowered_invoice_does_not_count(self):
        url = f"/invoices/{Invoice.objects.create(due=1_500_000_000).pk}/pay/"
        attempt = self.press(url)
        Invoice.objects.update(due=600_000_000)
        assert self.obh.pay(attempt).outcome == ("unpaid" if self.gateways else "review")
        assert self.obh.pay(self.press(url)).amount == 600_000_000
        assert Invoice.objects.get().due == 0


class Hosted(Direct):
    gateways = ()
