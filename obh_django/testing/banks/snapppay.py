"""SnappPay: instalments, a basket that must add up, and one error for every call in the wrong state."""

import base64
import re
import secrets
import uuid
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from obh_django.testing import faults
from obh_django.testing.banks.base import MINUTE, Refused, StandInBank, host_of, number, text
from obh_django.testing.banks.payment import Payment, Return
from obh_django.testing.banks.quirks import Mode
from obh_django.testing.web import NOT_FOUND, Operation, Request, Response, json_response

_HTTP_STATUSES = {1000: 500, 1003: 401, 1007: 404, 1009: 409, 1013: 401, 1053: 429}
_SETTLES_ITSELF_AFTER = 150 * MINUTE


class SnappPay(StandInBank):
    code = "snapppay"
    display_names = ("SnappPay", "اسنپ‌پی")
    refusals = {"revoked_key": 1003, "inactive": 1013, "provider_error": 1000, "order_conflict": 1009}
    verify_within = 10 * MINUTE
    settle_within = None
    usual_calls = ("open", "inquire", "verify", "settle")
    can_be_asked = True
    refunds = "partial"
    takes_items = True
    login_lasts = 60 * MINUTE
    #: The smallest and the largest amount that is eligible. Each merchant has its own.
    limits = (40_000, 1_000_000_000)
    #: Whether `status` says REGISTERED of a token that is not paid, and does not deny knowing it.
    shows_unpaid = True
    #: Whether the amount in `status` is what remains after an update, and not the first amount.
    shows_updates = True
    #: False refuses every call as from an unregistered IP address.
    knows_our_address = True
    #: Its list of errors asks for a mobile number in an update, and its guide does not.
    update_needs_mobile = False
    modes = {
        "always_pending": Mode(
            settings={}, quirks={"inquiry_tells_unpaid": False, "update_needs_mobile": True}
        )
    }

    def __init__(self, url: str, clock: Callable[[], float]) -> None:
        super().__init__(url, clock)
        #: The merchant behind each access token, and when it expires.
        self.logins: dict[str, tuple[str, float]] = {}

    def credentials(self, merchant: str) -> dict[str, str]:
        return {
            f"SNAPPPAY_{name}": self.derive(merchant, name).hex()[:24]
            for name in ("USERNAME", "PASSWORD", "CLIENT_ID", "CLIENT_SECRET")
        }

    def choices(self, payment: Payment) -> dict[str, tuple[str, str]]:
        return {
            "instalments": ("In four instalments", "در چهار قسط"),
            "coupon": ("In four instalments, with a SnappPay coupon", "در چهار قسط، با کد تخفیف اسنپ‌پی"),
        }

    def route(self, request: Request) -> Operation | Response:
        if request.path[:1] == ("api",) and not self.knows_our_address:
            return Response(403, b"Access denied", {"Content-Type": "text/plain"})
        merchant, expires_at = self.logins.get(request.bearer, ("", 0))
        fields: dict[str, Any] = request.query if request.method == "GET" else request.json
        token = text(fields.get("paymentToken"))
        ours = partial(self._payment, merchant, token)
        work: Callable[[], dict[str, Any]]
        match request.method, "/".join(request.path).removeprefix("api/online/"):
            case "POST", "v1/oauth/token":
                login = self.operation("login", "", partial(self._login, request), _refuse)
                return replace(login, faults=faults.COMMON)
            case "GET", "offer/v1/eligible":
                kind, work = "eligible", partial(self._eligible, number(fields.get("amount")))
            case "POST", "payment/v1/token":
                token = str(uuid.uuid4())
                kind, work = "open", partial(self._token, merchant, token, fields)
            case "GET", "payment/v1/status":
                kind, work = "inquire", lambda: self._status(ours())
            case "POST", "payment/v1/verify":
                kind, work = "verify", lambda: self._verify(ours("PENDING"))
            case "POST", "payment/v1/settle":
                kind, work = "settle", lambda: self._settle(ours("VERIFY"))
            case "POST", "payment/v1/revert":
                kind, work = "refund", lambda: self._revert(ours("PENDING", "VERIFY"))
            case "POST", "payment/v1/cancel":
                kind, work = "refund", lambda: self._cancel(ours("SETTLE"))
            case "POST", "payment/v1/update":
                kind, work = "refund", lambda: self._update(ours("SETTLE"), fields)
            case _, page if page.startswith("pay/"):
                return self.visit(request, page.removeprefix("pay/"))
            case _:
                return NOT_FOUND

        def answer() -> Response:
            if self.clock() >= expires_at:
                raise Refused(1003)
            return json_response(200, {"successful": True, "response": work()})

        return self.operation(kind, token, answer, _refuse, url_key="paymentPageUrl" * (kind == "open"))

    def charge(self, payment: Payment) -> None:
        super().charge(payment)
        payment.receipt, payment.card = payment.order_number, ""

    def callback(self, payment: Payment, *, lapsed: bool) -> Return:
        fields = {
            "transactionId": payment.receipt or payment.order_number,
            "state": "OK" if payment.receipt else "FAILED",
            "amount": str(payment.amount),
        }
        return Return("POST", payment.callback_url, fields)

    def status_of(self, payment: Payment) -> str:
        """In SnappPay's own words. Verified money never goes back by itself, so the books count it as kept."""
        if payment.state != "kept":
            return {"paid": "PENDING", "returned": "REVERT"}.get(payment.state, "REGISTERED")
        if payment.refunded == payment.amount:
            return "CANCEL"
        return "SETTLE" if self.clock() >= payment.details["settled_at"] else "VERIFY"

    def _login(self, request: Request) -> Response:
        form = request.form
        merchant = self.merchant_with(
            SNAPPPAY_USERNAME=form.get("username"), SNAPPPAY_PASSWORD=form.get("password")
        )
        if not merchant or (form.get("grant_type"), form.get("scope")) != ("password", "online-merchant"):
            return json_response(400, {"error": "invalid_grant"})
        client = "{SNAPPPAY_CLIENT_ID}:{SNAPPPAY_CLIENT_SECRET}".format_map(self.merchants[merchant])
        if request.headers["Authorization"] != f"Basic {base64.b64encode(client.encode()).decode()}":
            return json_response(401, {"error": "invalid_client"})
        token = secrets.token_urlsafe(32)
        self.logins[token] = merchant, self.clock() + self.login_lasts
        return json_response(200, {"access_token": token, "expires_in": self.login_lasts})

    def _is_eligible(self, amount: int) -> bool:
        return self.limits[0] <= amount <= self.limits[1]

    def _eligible(self, amount: int) -> dict[str, Any]:
        return {
            "eligible": self._is_eligible(amount),
            "title_message": "پرداخت اقساطی با اسنپ‌پی",
            "description": f"چهار قسط ماهانهٔ {amount // 4:,} ریالی",
        }

    def _token(self, merchant: str, token: str, fields: dict[str, Any]) -> dict[str, Any]:
        amount, transaction_id = number(fields.get("amount")), text(fields.get("transactionId"))
        _check(
            amount=self._is_eligible(amount),
            mobile=_is_mobile(fields.get("mobile")),
            transactionId=re.fullmatch(".{5,10}|(?=.*[A-Za-z]).{11,}", transaction_id),
            externalSourceAmount=fields.get("externalSourceAmount") == 0,
        )
        items = _items(fields)
        if not host_of(fields.get("returnURL")):
            raise Refused(1051)
        if self.by_order(merchant, transaction_id):
            raise Refused(1009)
        self.open(
            token=token,
            merchant=merchant,
            order_number=transaction_id,
            amount=amount,
            callback_url=fields["returnURL"],
            items=items,
        )
        return {"paymentToken": token, "paymentPageUrl": f"{self.url}/pay/{token}"}

    def _payment(self, merchant: str, token: str, *statuses: str) -> Payment:
        if not (payment := self.by_token(token)):
            raise Refused(1007)
        if payment.merchant != merchant:
            raise Refused(1048)
        if statuses and self.status_of(payment) not in statuses:
            raise Refused(1011)
        return payment

    def _status(self, payment: Payment) -> dict[str, Any]:
        status = self.status_of(payment)
        if status == "REGISTERED" and not self.shows_unpaid:
            raise Refused(1007)
        if status == "REGISTERED" and not self.inquiry_tells_unpaid:
            status = "PENDING"
        updated = payment.refunded if status == "SETTLE" and self.shows_updates else 0
        return _named(payment) | {"status": status, "amount": payment.amount - updated}

    def _verify(self, payment: Payment) -> dict[str, Any]:
        self.keep(payment)
        payment.details["settled_at"] = self.clock() + _SETTLES_ITSELF_AFTER
        return _named(payment)

    def _settle(self, payment: Payment) -> dict[str, Any]:
        payment.details["settled_at"] = self.clock()
        return _named(payment)

    def _revert(self, payment: Payment) -> dict[str, Any]:
        payment.state = "returned"
        return _named(payment)

    def _cancel(self, payment: Payment) -> dict[str, Any]:
        self.refund(payment, payment.amount - payment.refunded)
        return _named(payment)

    def _update(self, payment: Payment, fields: dict[str, Any]) -> dict[str, Any]:
        items, before, after = _items(fields), payment.amount - payment.refunded, fields["amount"]
        _check(mobile=not self.update_needs_mobile or _is_mobile(fields.get("mobile")))
        if payment.choice == "coupon":
            raise Refused(1078)
        if after > before:
            raise Refused(1042)
        if after < before:
            self.refund(payment, before - after)
        payment.items = items
        return _named(payment)


def _is_mobile(value: object) -> bool:
    return bool(re.fullmatch(r"\+989[0-9]{9}", text(value)))


def _named(payment: Payment) -> dict[str, Any]:
    return {"transactionId": payment.order_number}


def _items(fields: dict[str, Any]) -> list[dict[str, Any]]:
    """The items of a basket that adds up to its amount."""
    carts, discount = fields.get("cartList", []), fields.get("discountAmount", "")
    _check(
        amount=isinstance(fields.get("amount"), int) and fields["amount"] > 0,
        paymentMethodTypeDto=fields.get("paymentMethodTypeDto") == "INSTALLMENT",
        discountAmount=isinstance(discount, int) and discount >= 0,
        cartList=isinstance(carts, list) and carts,
    )
    items = [item for cart in carts for item in _cart_items(cart)]
    _check(amount=sum(cart["totalAmount"] for cart in carts) - discount == fields["amount"])
    return items


def _cart_items(cart: object) -> list[dict[str, Any]]:
    match cart:
        case {
            "cartId": int(),
            "totalAmount": int(total),
            "cartItems": [_, *_] as rows,
            "isShipmentIncluded": bool(has_shipping),
            "isTaxIncluded": bool(has_tax),
            "shippingAmount": int(shipping),
            "taxAmount": int(tax),
        }:
            items = [_item(row) for row in rows]
            goods = sum(item["quantity"] * item["unit_amount"] for item in items)
            _check(totalAmount=total == goods + (0 if has_shipping else shipping) + (0 if has_tax else tax))
            return items
    raise Refused(1005, "cartList")


def _item(row: object) -> dict[str, Any]:
    match row:
        case {
            "id": int(),
            "name": str(name),
            "category": str(category),
            "count": int(count),
            "amount": int(price),
            "commissionType": 100,
        } if name and category and count > 0 and price >= 0:
            return {"name": name, "quantity": count, "unit_amount": price}
    raise Refused(1005, "cartItems")


def _check(**is_valid: object) -> None:
    for name in is_valid:
        if not is_valid[name]:
            raise Refused(1005, name)


def _refuse(refused: Refused) -> Response:
    message = f"Not valid: {refused.about}" if refused.about else "Refused"
    return json_response(
        _HTTP_STATUSES.get(refused.code, 400),
        {"successful": False, "errorData": {"errorCode": refused.code, "message": message}},
    )
