"""Payments on a day when the bank works."""

from html.parser import HTMLParser
from itertools import product
from urllib.parse import urlencode

import requests
from django.http import HttpResponse

from obh_django.exceptions import InvalidPayment, OrderAlreadyPaid
from obh_django.providers.registry import BANKS
from obh_django.testing.contract.base import ContractCase
from obh_django.testing.sandbox import return_url
from obh_django.testing.tabs import Tab, browse


class PaymentTests(ContractCase):
    def test_an_ordinary_payment_makes_only_the_calls_that_its_bank_requires(self) -> None:
        attempt, tab = self.at_the_bank(success_url="/thanks/")
        tab.pay()
        self.assertEqual([tab.come_back().url, tab.come_back().url], ["/thanks/", "/thanks/"], self.log.text)
        self.come_to_rest()
        self.assert_paid_once(attempt, tab)
        self.assertEqual(self.calls(), list(self.stand_in.usual_calls))
        with self.assertRaises(OrderAlreadyPaid):
            self.prepare(attempt.order_id)

    def test_an_odd_amount_is_paid_to_the_rial_or_refused(self) -> None:
        step = self.stand_in.amount_step
        self.paid(amount=self.amount + step)
        if step > 1:
            with self.assertRaises(InvalidPayment, msg="The provider needs the stand-in's amount_step."):
                self.prepare(amount=self.amount + step // 2)

    def test_the_provider_allows_no_longer_for_a_verify_than_the_bank_does(self) -> None:
        ours, theirs = BANKS[self.bank].verify_within, self.stand_in.verify_within
        if ours is None or theirs is None:
            self.skipTest("The bank keeps unverified money.")
        self.assertLessEqual(ours.total_seconds(), theirs, "Compare the two classes' verify_within.")

    def test_the_receipt_is_the_banks_own(self) -> None:
        attempt, tab = self.paid()
        payment = self.books(tab)
        self.assertEqual((attempt.gateway, attempt.received_amount), (self.bank, payment.amount))
        self.assertEqual(attempt.fee, payment.fee)
        self.assertIn(attempt.masked_card_number or payment.card, payment.card)
        self.assertTrue(attempt.reference_number, "The customer has no number to quote.")
        numbers = (payment.receipt, payment.reference_number, payment.order_number, payment.token)
        self.assertIn(attempt.reference_number, numbers)

    def test_a_browser_finds_its_way_to_the_banks_page_and_back(self) -> None:
        attempt = self.prepare()
        leaving = _Way(browse("GET", attempt.get_absolute_url()))
        self.assertTrue(leaving.url.startswith(self.stand_in.url), f"It leaves for {leaving.url!r}.")
        with requests.Session() as browser:
            browser.trust_env, browser.headers["Referer"] = False, return_url()
            page = browser.request(leaving.method, leaving.url, data=leaving.fields, allow_redirects=False)
            self.assertEqual(page.status_code, 200, f"The bank has no page at {leaving.url}.")
            pay = _Way(page).fields | {"action": "pay"}
            back = _Way(browser.post(page.url, pay, allow_redirects=False))
        browse(back.method, back.url, back.body(), content_type=back.encoding)
        self.assert_paid_once(attempt, *(Tab(self.stand_in, token) for token in self.stand_in.payments))

    def test_every_way_to_pay_that_the_page_offers_works(self) -> None:
        for choice in self.stand_in.choices(self.books(self.at_the_bank()[1])) or [""]:
            with self.subTest(choice):
                attempt, tab = self.at_the_bank()
                tab.pay(choice=choice).come_back()
                self.assert_paid_once(attempt, tab)

    def test_any_description_and_order_id_that_a_checkout_accepts_can_be_paid(self) -> None:
        self.paid(
            order="<donation&'\"%>-".ljust(172, "9"), description='چای <b>&amp; "tea" 🍵'.ljust(499, "ی")
        )

    def test_an_order_paid_in_two_tabs_is_charged_once_or_goes_to_staff(self) -> None:
        attempt, first = self.at_the_bank()
        second = self.obh.open_tab(attempt)
        for tab in (first.pay(), second.pay(), first):
            tab.come_back()
        self.come_to_rest()
        if self.books(second).keeps_unverified:
            self.assert_with_staff(attempt)
            self.assertEqual((self.fresh(attempt).outcome, self.fulfilments(attempt)), ("paid", 1))
        else:
            self.assert_paid_once(attempt, first, second)

    def test_a_cancel_in_either_tab_does_not_void_the_payment_in_the_other(self) -> None:
        for cancelled, has_paid_already in product(("older", "newer"), (False, True)):
            with self.subTest(cancelled=cancelled, has_paid_already=has_paid_already):
                attempt, older = self.at_the_bank()
                newer = self.obh.open_tab(attempt)
                spare, tab = (older, newer) if cancelled == "older" else (newer, older)
                if has_paid_already:
                    tab.pay()
                spare.cancel().come_back()
                self.run_worker(after=61)
                tab.pay().come_back()
                self.come_to_rest()
                self.assert_paid_once(attempt, tab, spare)

    def test_late_money_goes_back_by_itself_or_to_staff(self) -> None:
        old, tab = self.at_the_bank()
        self.prepare(old.order_id, amount=2 * self.amount, replace=True)
        tab.pay().come_back()
        self.come_to_rest()
        if self.books(tab).keeps_unverified:
            self.assert_with_staff(old)
            self.assertEqual((self.fresh(old).received_amount, self.fulfilments(old)), (self.amount, 0))
        else:
            self.assert_unpaid(old, tab)

    def test_a_customer_who_comes_back_too_late_has_paid_only_if_the_bank_kept_the_money(self) -> None:
        attempt, tab = self.at_the_bank()
        tab.pay()
        self.advance((self.stand_in.verify_within or 0) + 1)
        tab.come_back()
        self.come_to_rest()
        if not self.books(tab).keeps_unverified:
            self.assert_unpaid(attempt, tab)
        elif not self.fresh(attempt).needs_review:
            self.assert_paid_once(attempt, tab)

    def test_a_cancel_ends_the_attempt_without_a_verify(self) -> None:
        attempt, tab = self.at_the_bank(failure_url="/cart/")
        self.assertEqual(tab.cancel().come_back().get("Location"), "/cart/", self.log.text)
        self.assert_unpaid(attempt, tab)
        self._assert_no_needless_verify()

    def test_a_page_that_has_lapsed_pays_nothing(self) -> None:
        attempt, tab = self.at_the_bank()
        self.advance(self.stand_in.pay_within + 1)
        self.assertEqual(tab.pay().come_back().status_code, 302, self.log.text)
        self.come_to_rest()
        self.assert_unpaid(attempt, tab)

    def test_without_a_callback_the_money_is_found_if_the_bank_can_be_asked(self) -> None:
        attempt, tab = self.at_the_bank()
        tab.pay()
        self.come_to_rest()
        if self.stand_in.can_be_asked:
            self.assert_paid_once(attempt, tab)
        else:
            self.assertEqual(self.fresh(attempt).status, "abandoned")
            self.assertLessEqual(set(self.calls()), {"open", "inquire"} & set(self.stand_in.usual_calls))

    def test_a_slow_customer_can_still_pay_after_the_worker_has_run(self) -> None:
        attempt, tab = self.at_the_bank()
        for _ in range(2):
            self.run_worker(after=61)
        self.assert_still_open(attempt)
        self._assert_no_needless_verify()
        self.advance(5)
        tab.pay().come_back()
        self.assert_paid_once(attempt, tab)

    def _assert_no_needless_verify(self) -> None:
        if self.stand_in.inquiry_tells_unpaid:
            self.assertNotIn("verify", self.calls())


class _Way(HTMLParser):
    """Where a browser goes from this response: to its redirect, or with its form."""

    def __init__(self, response: HttpResponse | requests.Response) -> None:
        super().__init__()
        self.method, self.url = "GET", response.headers.get("Location", "")
        self.encoding = "application/x-www-form-urlencoded"
        self.fields: dict[str, str] = {}
        self.feed(response.content.decode())

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        given = {name: value or "" for name, value in attrs}
        if tag == "form":
            self.method, self.url = given["method"].upper(), given.get("action", "")
            self.encoding = given.get("enctype", self.encoding)
        elif tag == "input" and given.get("type") == "hidden":
            self.fields[given["name"]] = given["value"]

    def body(self) -> str:
        if self.encoding == "text/plain":
            return "".join(f"{name}={value}\r\n" for name, value in self.fields.items())
        return urlencode(self.fields)
