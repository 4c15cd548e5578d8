from datetime import timedelta
from urllib.parse import urlsplit

from django.core import mail
from django.core.management import call_command
from django.test import TestCase
from django.utils import timezone
from shop.models import Subscription

from obh_django.models import PaymentAttempt

from .common import Shopper


class Direct(Shopper, TestCase):
    def setUp(self):
        super().setUp()
        self.end = timezone.localdate() + timedelta(days=3)
        Subscription.objects.create(email="reader@shop.example", price=250_000, paid_until=self.end)

    def links_sent_in(self, days):
        mail.outbox.clear()
        for _ in range(days):
            call_command("send_renewals")
            self.obh.advance(days=1)
        return [urlsplit(message.body).path for message in mail.outbox]

    def test_each_month_has_one_link_which_is_paid_once(self):
        first, second = self.links_sent_in(days=3)
        assert first == second
        assert "Pay 25,000 tomans" in self.client.get(first).text
        assert not PaymentAttempt.objects.exists()
        self.obh.pay(self.press(first))
        assert "Paid" in self.client.post(second).text
        assert Subscription.objects.get().paid_until == self.end + timedelta(days=30)

        [next_month] = self.links_sent_in(days=29)
        self.obh.pay(self.press(next_month))
        assert Subscription.objects.get().paid_until == self.end + timedelta(days=60)
        assert self.obh.kept() == 500_000

    def test_after_three_reminders_a_late_renewal_runs_from_its_own_day(self):
        links = self.links_sent_in(days=20)
        assert len(links) == 3
        self.obh.pay(self.press(links[0]))
        assert Subscription.objects.get().paid_until == timezone.localdate() + timedelta(days=30)


class Hosted(Direct):
    gateways = ()
