"""Drives the two other Django payment apps from checkout to receipt, as a shop that uses them would.

Use them inside `configured(settings)`, where `settings` joins `settings()` of all the stand-in banks.
"""

import secrets
from contextlib import contextmanager
from dataclasses import dataclass
from unittest import mock
from urllib.parse import urlencode

from azbankgateways import default_settings as az_settings
from azbankgateways.bankfactories import BankFactory
from django.test import Client, RequestFactory, override_settings
from django.urls import reverse
from django_iranian_payment import get_gateway
from django_iranian_payment.contrib.django import services
from django_iranian_payment.core import gateways
from django_iranian_payment.core.experimental.digipay import DigipayGateway
from django_iranian_payment.core.experimental.sadad import SadadGateway

from tests.peers.loopback import on_loopback, readdress

MOBILE = "09123456789"


@dataclass
class Checkout:
    """The app's own row, the bank's token, and how the app sends the customer to the bank."""

    row: object
    token: str
    method: str
    url: str
    fields: dict


@contextmanager
def configured(settings):
    with (
        on_loopback(settings),
        override_settings(IRANIAN_PAYMENT=IranianPayment(settings).configuration()),
        # Its Sadad and Digipay are marked experimental, and a shop has to register them.
        mock.patch.dict(gateways._REGISTRY, sadad=SadadGateway, digipay=DigipayGateway),
        mock.patch.dict(az_settings.BANK_GATEWAYS, AzBankGateways(settings).configuration()),
    ):
        yield


class Shop:
    def __init__(self, settings):
        self.settings, self.browser = settings, Client()

    def call_back(self, back):
        if back.as_json:
            self.browser.post(back.url, back.fields, content_type="application/json")
        elif back.method == "POST":
            self.browser.post(back.url, back.fields)
        else:
            self.browser.get(f"{back.url}{'&' if '?' in back.url else '?'}{urlencode(back.fields)}")


class IranianPayment(Shop):
    """django-iranian-payment. Its Sadad and Digipay need `suit(banks)` first."""

    banks = ("zarinpal", "sadad", "mellat", "digipay", "saman", "zibal")

    @staticmethod
    def suit(banks):
        banks["sadad"].numeric_codes = True
        banks["digipay"].accepts_plain_login = True
        banks["digipay"].usual_type = 11  # It verifies with the ticket's type, not the callback's.

    def configuration(self):
        banks = {bank: {} for bank in self.banks}
        for name, value in self.settings.items():
            bank, _, key = name.lower().partition("_")
            if bank in banks:
                banks[bank][key] = value
        banks["mellat"]["settle_mode"] = "verify_only"
        banks["digipay"]["provider_id"] = "unused"
        return {"gateways": banks, "return_url": "/thanks/"}

    def checkout(self, bank, amount):
        row, url = services.start_payment(
            bank,
            amount=amount,
            order_id=str(1 + secrets.randbelow(10**15)),
            callback_url=f"http://testserver{reverse('iranian_payment:callback', args=[bank])}",
            mobile=MOBILE,
        )
        method, fields = row.raw.get("redirect_method", "GET"), row.raw.get("redirect_fields", {})
        return Checkout(row, str(row.authority), method, readdress(url, self.settings), fields)

    def come_back(self, checkout, back):
        """Send the bank's callback to the app, and return whether it counts the order as paid."""
        self.call_back(back)
        row = checkout.row
        row.refresh_from_db()
        paid = row.status == services.PaymentStatus.COMPLETE
        if paid and row.gateway_slug == "mellat":  # In this mode, settling is left to the shop.
            sale = {"sale_order_id": row.order_id, "sale_reference_id": row.reference_id}
            return get_gateway("mellat").settle(order_id=row.order_id, **sale).is_success
        return paid


class AzBankGateways(Shop):
    """az-iranian-bank-gateways."""

    banks = {"zarinpal": "ZARINPAL", "sadad": "BMI", "mellat": "MELLAT", "saman": "SEP", "zibal": "ZIBAL"}

    def configuration(self):
        settings = self.settings
        return {
            "ZARINPAL": {"MERCHANT_CODE": settings["ZARINPAL_MERCHANT_ID"], "SANDBOX": 0},
            "BMI": {
                "MERCHANT_CODE": settings["SADAD_MERCHANT_ID"],
                "TERMINAL_CODE": settings["SADAD_TERMINAL_ID"],
                "SECRET_KEY": settings["SADAD_TERMINAL_KEY"],
            },
            "MELLAT": {
                "TERMINAL_CODE": settings["MELLAT_TERMINAL_ID"],
                "USERNAME": settings["MELLAT_USERNAME"],
                "PASSWORD": settings["MELLAT_PASSWORD"],
            },
            "SEP": dict.fromkeys(("MERCHANT_CODE", "TERMINAL_CODE"), settings["SAMAN_TERMINAL_ID"]),
            "ZIBAL": {"MERCHANT_CODE": settings["ZIBAL_MERCHANT"]},
        }

    def checkout(self, bank, amount):
        client = BankFactory().create(self.banks[bank])
        client.set_request(RequestFactory().get("/"))
        client.set_amount(amount)
        client.set_mobile_number(MOBILE)
        client.set_client_callback_url("/thanks/")
        if bank == "sadad":  # Its own value has punctuation, which the guide forbids.
            client.set_custom_data({"AdditionalData": "order"})
        row = client.ready()
        page = client.get_gateway()
        url = readdress(page["url"], self.settings)
        return Checkout(row, str(row.reference_number), page["method"], url, page["params"])

    def come_back(self, checkout, back):
        """Send the bank's callback to the app, and return whether it counts the order as paid."""
        self.call_back(back)
        checkout.row.refresh_from_db()
        return checkout.row.is_success
