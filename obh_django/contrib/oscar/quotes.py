"""A quote is what the customer agreed to, as JSON, so that the order can be placed without their session."""

import json
from dataclasses import dataclass
from decimal import Decimal
from types import SimpleNamespace
from typing import Any

from django.contrib.auth import get_user_model
from django.contrib.auth.models import AnonymousUser
from django.core import serializers
from django.core.serializers.json import DjangoJSONEncoder
from django.utils.translation import gettext as _
from oscar.core.loading import get_class, get_model
from oscar.core.prices import Price

from obh_django.exceptions import RefusePayment

Quote = dict[str, Any]

_ADDRESSES = ("shipping_address", "billing_address")


def write(order_number: object, submission: dict[str, Any]) -> Quote:
    """`submission` is what Oscar's `build_submission` gives."""
    basket, method = submission["basket"], submission["shipping_method"]
    quote = {
        "order_number": order_number,
        "user": submission["user"].pk,
        "order_kwargs": submission.get("order_kwargs") or {},
        "lines": {
            line.line_reference: {
                "quantity": line.quantity,
                "price": _write_price(line.purchase_info.price),
                "offers_include_tax": line.unit_effective_price != line.unit_price_excl_tax,
            }
            for line in basket.all_lines()
        },
        "offers": [
            [each["offer"].pk, each["voucher"] and each["voucher"].pk] for each in basket.offer_applications
        ],
        "basket_total": basket.total_incl_tax,
        "shipping_method": [method.code, method.name, method.discount(basket)],
        "shipping_charge": _write_price(submission["shipping_charge"]),
        "surcharges": [
            [each.surcharge.code, each.surcharge.name, _write_price(each.price)]
            for each in submission.get("surcharges") or ()
        ],
        "order_total": _write_price(submission["order_total"]),
        **{name: serializers.serialize("json", filter(None, [submission[name]])) for name in _ADDRESSES},
    }
    return dict(json.loads(json.dumps(quote, cls=DjangoJSONEncoder)))


def read(quote: Quote, basket: Any) -> dict[str, Any]:
    """Price the basket as it was quoted, and return the arguments of Oscar's `place_order`."""
    user = get_user_model()._default_manager.filter(pk=quote["user"]).first() or AnonymousUser()
    _price_as_quoted(basket, quote, user)
    code, name, discount = quote["shipping_method"]
    return {
        "order_number": quote["order_number"],
        "user": user,
        "basket": basket,
        "shipping_method": SimpleNamespace(code=code, name=name, discount=lambda basket: Decimal(discount)),
        "shipping_charge": _read_price(quote["shipping_charge"]),
        "surcharges": [
            SimpleNamespace(surcharge=SimpleNamespace(code=code, name=name), price=_read_price(price))
            for code, name, price in quote["surcharges"]
        ],
        "order_total": _read_price(quote["order_total"]),
        **{name: _read_address(quote[name]) for name in _ADDRESSES},
        **quote["order_kwargs"],
    }


def _price_as_quoted(basket: Any, quote: Quote, user: Any) -> None:
    quantities = {reference: line["quantity"] for reference, line in quote["lines"].items()}
    if dict(basket.lines.values_list("line_reference", "quantity")) != quantities:
        raise RefusePayment(_("The basket has changed since the customer went to pay."))
    strategy = get_class("partner.strategy", "Selector")().strategy(user=user)
    basket.strategy = _QuotedPrices(strategy, quote["lines"])

    offers = []
    for offer_id, voucher_id in quote["offers"]:
        # Not only the active ones: an offer that has ended since was still promised.
        if offer := get_model("offer", "ConditionalOffer").objects.filter(pk=offer_id).first():
            offer.set_voucher(get_model("voucher", "Voucher").objects.filter(pk=voucher_id).first())
            offers.append(offer)
    get_class("offer.applicator", "Applicator")().apply_offers(basket, offers)
    if basket.total_incl_tax != Decimal(quote["basket_total"]):
        raise RefusePayment(_("A discount has changed since the customer went to pay."))


@dataclass
class _QuotedPrices:
    """The shop's strategy, with today's stock and the quote's prices."""

    strategy: Any
    lines: dict[str, Any]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.strategy, name)

    def fetch_for_line(self, line: Any, stockrecord: Any = None) -> Any:
        quoted = self.lines[line.line_reference]
        price = _read_price(quoted["price"])
        policy = "TaxInclusiveFixedPrice" if quoted["offers_include_tax"] else "FixedPrice"
        fixed = get_class("partner.prices", policy)(price.currency, price.excl_tax, price.tax, price.tax_code)
        return self.strategy.fetch_for_line(line, stockrecord)._replace(price=fixed)


def _write_price(price: Any) -> list[object]:
    return [price.currency, price.excl_tax, price.incl_tax, price.tax_code]


def _read_price(written: list[Any]) -> Any:
    currency, excl_tax, incl_tax, tax_code = written
    return Price(currency, Decimal(excl_tax), Decimal(incl_tax), tax_code=tax_code)


def _read_address(written: str) -> Any:
    return next((each.object for each in serializers.deserialize("json", written)), None)
