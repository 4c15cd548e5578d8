from django.contrib.auth.models import User
from django.test import override_settings
from rest_framework.test import APITestCase
from shop.models import Order

from obh_django.models import PaymentAttempt
from obh_django.testing import OBHTestMixin


@override_settings(ALLOWED_HOSTS=["testserver", "api.example"])
class MobileTests(OBHTestMixin, APITestCase):
    def start(self, order):
        return self.client.post(f"/app/orders/{order.pk}/pay/", headers={"Host": "api.example"})

    def status(self, urls):
        self.obh.advance(seconds=3)  # The app asks every few seconds.
        answer = self.client.get(urls["status_url"]).json()
        return answer["outcome"], answer["can_pay"]

    def test_the_app_learns_the_outcome_whether_or_not_the_browser_returns_to_it(self):
        self.client.force_authenticate(User.objects.create(username="customer"))
        for banks in ([], ["zarinpal"], ["mellat"]):
            self.obh.use_bank(*banks)
            order = Order.objects.create(total=250_000)
            self.client.post(f"/orders/{order.pk}/")  # Begun on the website.
            urls = self.start(order).json()
            public_id = PaymentAttempt.objects.last().public_id
            assert (
                urls["pay_url"] == f"http://{'testserver' if banks else 'api.example'}/obh/pay/{public_id}/"
            )
            assert self.status(urls) == ("waiting", True)
            assert (
                self.obh.open_tab(order).cancel().come_back()["Location"] == f"myapp://payments/{public_id}"
            )
            assert self.status(urls) == ("unpaid", False)

            urls = self.start(order).json()
            self.obh.pay(order, come_back=banks == ["mellat"])  # The others can be asked.
            assert self.status(urls) == ("paid", False)
            again = self.start(order)
            assert (again.status_code, again.json()) == (409, {"detail": "This order is already paid."})

    def test_a_stranger_starts_nothing(self):
        assert self.start(Order.objects.create(total=250_000)).status_code == 403
