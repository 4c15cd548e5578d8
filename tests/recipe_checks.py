"""Copied into the README's project, to try the recipes there."""

import time
from fnmatch import fnmatch
from importlib.util import find_spec
from unittest.mock import patch
from urllib.parse import urlsplit

from django.conf import settings
from django.contrib.auth.models import User
from django.test import Client, RequestFactory, TestCase
from shop.models import Donation, Invoice, Order, Shop, TopUp
from shop.views import OUR_IBAN, balance, paid_in, pay_link, pay_shop

from obh_django import services
from obh_django.exceptions import InvalidPayment
from obh_django.models import PaymentAttempt
from obh_django.providers.registry import BANKS
from obh_django.testing import OBHTestMixin

SELLER, OTHER_SELLER = "IR430120000000000000000001", "IR860120000000000000000003"
DAY = 24 * 60 * 60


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

    def test_an_expired_link_takes_no_payment_but_shows_one_that_was_made(self):
        link = pay_link(self.order)
        with patch("time.time", return_value=time.time() + 3 * DAY - 60):
            assert self.client.post(link).status_code == 302
        with patch("time.time", return_value=time.time() + 3 * DAY + 60):
            assert self.client.post(link).status_code == 410
        self.obh.pay(self.order)
        with patch("time.time", return_value=time.time() + 3 * DAY + 60):
            assert "Paid" in self.client.get(link).text

    def press(self, url):
        """Press Pay, and return the attempt that it leads to."""
        pay_page = self.client.post(url).url
        return next(each for each in PaymentAttempt.objects.all() if each.get_absolute_url() == pay_page)

    def test_two_tabs_share_a_part_and_the_parts_add_up_to_the_invoice(self):
        invoice = Invoice.objects.create(total=2_000_000_003)
        url = f"/invoices/{invoice.pk}/pay/"
        for _ in range(3):
            for tab in [self.obh.open_tab(self.press(url)) for _ in range(2)]:
                tab.pay().come_back()
        assert "is paid" in self.client.post(url).text
        assert (Invoice.objects.get().paid, self.obh.kept()) == (invoice.total, invoice.total)
        assert min(part.total for part in invoice.part_set.all()) == 666_666_667

    def test_a_part_that_exceeds_a_lowered_invoice_does_not_count(self):
        invoice = Invoice.objects.create(total=1_500_000_000)
        attempt = self.press(f"/invoices/{invoice.pk}/pay/")
        Invoice.objects.update(total=600_000_000)
        assert self.obh.pay(attempt).outcome == ("unpaid" if self.banks else "review")
        assert self.obh.pay(self.press(f"/invoices/{invoice.pk}/pay/")).amount == 600_000_000
        assert Invoice.objects.get().due == 0

    def test_the_card_pays_what_the_wallet_lacks_or_the_banks_minimum(self):
        self.obh.pay(self.top_up())
        for total, by_card, left in [(200_000, 0, 300_000), (303_000, 10_000, 7_000), (57_000, 50_000, 0)]:
            order, before = Order.objects.create(total=total), self.obh.kept()
            url = f"/wallet/orders/{order.pk}/pay/"
            if by_card:
                assert self.press(url) == self.press(url)
                self.obh.pay(self.press(url))
            assert self.client.post(url).url == f"/orders/{order.pk}/"
            order.refresh_from_db()
            assert (order.is_paid, self.obh.kept() - before, balance(self.user)) == (True, by_card, left)

    def test_a_wallet_that_was_spent_meanwhile_keeps_the_cards_money(self):
        self.obh.pay(self.top_up())
        dear = Order.objects.create(total=600_000)
        attempt = self.press(f"/wallet/orders/{dear.pk}/pay/")
        self.client.post(f"/wallet/orders/{self.order.pk}/pay/")
        assert (self.obh.pay(attempt).order.for_order.is_paid, balance(self.user)) == (False, 350_000)
        attempt = self.obh.pay(self.press(f"/wallet/orders/{dear.pk}/pay/"))
        assert (attempt.amount, attempt.order.for_order.is_paid, balance(self.user)) == (250_000, True, 0)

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

    def test_each_seller_is_paid_their_share_unless_the_sellers_have_changed(self):
        self.obh.use_bank("mellat", "zarinpal")
        for iban, total in [(SELLER, 100_005), (SELLER, 50_000), (SELLER, 80_000)]:
            line = self.order.line_set.create(seller_iban=iban, total=total)
        url = f"/market/orders/{self.order.pk}/pay/"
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

    def test_the_monitor_hears_when_retry_pending_is_not_running(self):
        answer = self.client.get("/health/payments/")
        assert (answer.status_code, answer.json()) == (503, {})
        self.client.force_login(User.objects.create(username="staff", is_staff=True))
        assert "retry-pending" in self.client.get("/health/payments/").json()["problems"][0]
        self.obh.retry_pending()
        assert self.client.get("/health/payments/").status_code == 200


class Policy(OBHTestMixin, TestCase):
    def test_it_allows_every_bank_that_is_entered_by_a_form(self):
        self.obh.use_bank(*self.obh.banks)
        by_form = set()
        for code in self.obh.banks:
            details = {"gateway": code, "customer_mobile": "09123456789", "description": "Tea"}
            attempt = services.prepare_payment(code, amount=1_000_000, **details)
            page = self.client.get(attempt.get_absolute_url(), headers={"Accept": "text/html"}).text
            if f'action="{self.obh.server.url}' in page:
                by_form.add(code)
        assert by_form == {"mellat", "saman", "asanpardakht", "irankish", "sepehr"}
        # Asan Pardakht's page is not on the host of its API.
        urls = ["https://asan.shaparak.ir", *(BANKS[code].live_url for code in by_form - {"asanpardakht"})]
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
