"""Copied into the README's project, to try docs/mobile.md there."""

from django.contrib.auth.models import User
from rest_framework.test import APITestCase
from shop.models import Order

from obh_django.testing import OBHTestMixin


class MobileTests(OBHTestMixin, APITestCase):
    def test_the_customer_returns_to_the_app_which_learns_the_outcome(self):
        self.client.force_authenticate(User.objects.create(username="customer"))
        for banks in ([], ["zarinpal"], ["mellat"]):
            self.obh.use_bank(*banks)
            order, messages = Order.objects.create(total=250_000), set()
            self.client.post(f"/orders/{order.pk}/")  # Begun on the website.
            for act, outcome in (("cancel", "unpaid"), ("pay", "paid")):
                started = self.client.post(f"/app/orders/{order.pk}/pay/").json()
                assert started["pay_url"] == f"http://testserver/obh/pay/{started['id']}/"
                status = f"/app/payments/{started['id']}/"
                assert self.client.get(status).json()["outcome"] == "waiting"
                back = getattr(self.obh.open_tab(order), act)().come_back()
                assert back["Location"] == f"myapp://payments/{started['id']}"
                answer = self.client.get(status).json()
                assert answer["outcome"] == outcome
                messages.add(answer["message"])
            again = self.client.post(f"/app/orders/{order.pk}/pay/")
            assert (again.status_code, again.json()) == (409, {"detail": "This order is already paid."})
            assert len(messages) == 2

    def test_a_stranger_starts_nothing(self):
        order = Order.objects.create(total=250_000)
        assert self.client.post(f"/app/orders/{order.pk}/pay/").status_code == 403
