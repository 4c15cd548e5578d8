"""Copied into the README's project, to try the recipes there."""

from fnmatch import fnmatch
from importlib.util import find_spec
from urllib.parse import urlsplit

from django.conf import settings
from django.contrib.auth.models import User
from django.test import Client, RequestFactory, TestCase
from shop.models import Donation, Order, Shop, TopUp
from shop.views import paid_in, pay_link, pay_shop

from obh_django import accounts, providers, services
from obh_django.exceptions import InvalidPayment
from obh_django.models import PaymentAttempt
from obh_django.testing import OBHTestMixin


class OnAnyProvider:
    def setUp(self):
        super().setUp()
        self.obh.use_bank(*self.banks)
        self.order = Order.objects.create(total=250_000)

    def test_json_api(self):
        url = f"/api/orders/{self.order.pk}/pay/"
        urls = self.client.post(url).json()
        assert self.client.get(urls["pay_url"]).url.startswith(self.obh.server.url)
        self.obh.pay(self.order)
        assert self.client.get(urls["status_url"]).json()["outcome"] == "paid"
        assert self.client.post(url).json()["error"] == "OrderAlreadyPaid"

    def test_two_models(self):
        for order in (self.order, Donation.objects.create(pk=self.order.pk, total=20_000)):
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

    def top_up(self):
        self.user = User.objects.get_or_create(username="customer")[0]
        self.client.force_login(self.user)
        self.client.post("/wallet/top-up/")
        return TopUp.objects.last()

    def test_wallet(self):
        first, second = self.obh.pay(self.top_up()), self.obh.pay(self.top_up())
        self.obh.fail(self.top_up())
        assert paid_in(self.user) == 1_000_000
        refund = services.refund_payment if self.banks else services.mark_refunded
        refund(first, amount=100_000)
        refund(second)
        assert paid_in(self.user) == 400_000


class Hosted(OnAnyProvider, OBHTestMixin, TestCase):
    banks = ()

    def test_refunding_late_money_takes_nothing_from_the_wallet(self):
        row = self.top_up()
        late = self.obh.walk_away(row)
        self.obh.pay(services.start_payment(row, amount=row.total, description="Wallet"))
        services.mark_refunded(self.obh.pay(late))
        assert paid_in(self.user) == 500_000


class ThroughABank(OnAnyProvider, OBHTestMixin, TestCase):
    banks = ("zarinpal",)

    def test_each_shop_is_paid_into_its_own_account(self):
        request = RequestFactory().post("/")
        for slug in ("tea", "books"):
            order = Order.objects.create(total=250_000)
            pay_shop(request, order, Shop.objects.create(slug=slug, zarinpal_merchant_id=slug))
            attempt = self.obh.pay(order)
            assert (attempt.account, attempt.provider, attempt.order.is_paid) == (slug, "zarinpal", True)
        assert len({each.merchant for each in self.obh.banks["zarinpal"].payments.values()}) == 2
        with self.assertRaisesMessage(InvalidPayment, "nobody"):
            pay_shop(request, self.order, Shop(slug="nobody"))

    def test_the_monitor_hears_when_retry_pending_is_not_running(self):
        answer = self.client.get("/health/payments/")
        assert (answer.status_code, answer.json()) == (503, {})
        self.client.force_login(User.objects.create(username="staff", is_staff=True))
        assert "retry-pending" in self.client.get("/health/payments/").json()["problems"][0]
        self.obh.retry_pending()
        assert self.client.get("/health/payments/").status_code == 200


class Policy(TestCase):
    def test_it_allows_every_providers_real_host(self):
        with self.settings(OBH_BASE_URL=""):
            urls = [accounts.get().base_url()]
        urls += [url for bank in providers.BANKS.values() for url in (bank.live_url, bank.test_url) if url]
        for url in urls:
            origin = f"https://{urlsplit(url).hostname}"
            assert any(fnmatch(origin, allowed) for allowed in settings.PAYMENT_HOSTS), origin

    def test_the_middleware_sends_it(self):
        names = ("django.middleware.csp.ContentSecurityPolicyMiddleware", "csp.middleware.CSPMiddleware")
        modules = ("django.middleware.csp", "csp")
        installed = [name for name, module in zip(names, modules, strict=True) if find_spec(module)]
        if not installed:
            self.skipTest("It needs Django 6 or django-csp.")
        for name in installed:
            with self.modify_settings(MIDDLEWARE={"append": name}):
                policy = Client().get("/obh/return/")["Content-Security-Policy"]
            assert all(host in policy.partition("form-action")[2] for host in settings.PAYMENT_HOSTS)
