from django.contrib.auth.models import User
from django.test import TestCase

from .common import Shopper


class Direct(Shopper, TestCase):
    def test_the_monitor_hears_when_no_worker_runs_and_only_staff_see_why(self):
        answer = self.client.get("/health/payments/")
        assert (answer.status_code, answer.json()) == (503, {})
        self.client.force_login(User.objects.create(username="staff", is_staff=True))
        assert "retry-pending" in self.client.get("/health/payments/").json()["problems"][0]
        self.obh.retry_pending()
        assert self.client.get("/health/payments/").status_code == 200
