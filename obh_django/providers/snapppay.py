"""SnappPay. One error stands for repeated, too early and too late, so a payment's status always decides."""

import re
from collections.abc import Mapping
from datetime import timedelta
from typing import Any, NamedTuple

from django.utils.translation import gettext as _

from obh_django.providers import (
    Bank,
    Busy,
    Callback,
    Declined,
    Inquiry,
    Login,
    NoAnswer,
    Offer,
    Opened,
    Paid,
    Purchase,
    Refunded,
    RefundRequest,
    Response,
    Returned,
    Setting,
    ShopRefused,
    Unclear,
)
from obh_django.providers.helpers import any_case, callback_field, result_code, stated_number, text

_LOGGED_OUT, _WRONG_STATE = "1003", "1011"
_UNKNOWN_TOKEN = ("1007", "1036")
_USED_NUMBER = ("1008", "1009")
_BUSY = {"1000": "It has an internal error.", "1053": "It is busy."}
_REMEDIES = {
    "403": "Register this server's IP address with SnappPay.",
    _LOGGED_OUT: "Check {USERNAME}, {PASSWORD}, {CLIENT_ID} and {CLIENT_SECRET}.",
    "1013": "Ask SnappPay why the merchant is blocked.",
    "1051": "Register the domain of {RETURN_URL} with SnappPay.",
}
_WORDS = {
    **dict.fromkeys(_UNKNOWN_TOKEN, "It has no such payment."),
    **dict.fromkeys(_USED_NUMBER, "The order number has been used."),
    "1005": "It refuses the amount, the basket or the mobile number.",
    _WRONG_STATE: "The payment's status does not allow this.",
    "1042": "Less is left of the payment than this refund would leave.",
    "1048": "The payment belongs to another merchant. Have the credentials changed?",
    "1078": "A purchase with a SnappPay coupon can only be refunded whole.",
}
_INQUIRIES = {
    "REGISTERED": Inquiry.UNPAID,
    **dict.fromkeys(("PENDING", "VERIFY", "SETTLE"), Inquiry.PAID),
    **dict.fromkeys(("REVERT", "CANCEL"), Inquiry.RETURNED),
}


class _Answer(NamedTuple):
    #: Empty for a success.
    code: str
    words: str
    fields: Mapping[str, Any]


class _Status(NamedTuple):
    name: str
    amount: int | None = None
    transaction_id: str = ""


class SnappPay(Bank):
    code, name, persian_name = "snapppay", "SnappPay", "اسنپ‌پی"
    kind = "installment"
    live_url = "https://api.snapppay.ir"
    settings = dict.fromkeys(("USERNAME", "PASSWORD", "CLIENT_ID", "CLIENT_SECRET"), Setting(secret=True))
    verify_within = timedelta(minutes=10)
    worker_timeout = 30
    needs_mobile = True
    # It has the order number only with a letter before it, which is the reference number.
    payment_numbers = ("reference_number", "token")
    assumptions = {
        "An access token can be used again until it expires.": "verify",
        "SnappPay accepts the category general, and items that are numbered by their place.": "open",
        "The status is PENDING as soon as the customer comes back.": "verify",
        "A token that is not paid is REGISTERED, unknown, or PENDING with 1011 to a verify.": "cancel",
        "A token can still be paid after SnappPay has said that it is not.": None,
        "Unverified money goes back after no less than 10 minutes, with no revert from the shop.": None,
        "An update can be repeated, and takes a discount and a mobile number as a new purchase does.": None,
        "A status that has the remaining amount proves an update.": None,
        "A payment's page opens only once.": None,
    }

    def log_in(self) -> Login:
        form = {"grant_type": "password", "scope": "online-merchant"}
        form |= {"username": self.config["USERNAME"], "password": self.config["PASSWORD"]}
        client = self.config["CLIENT_ID"].encode(), self.config["CLIENT_SECRET"].encode()
        response = self.post("/api/online/v1/oauth/token", form, auth=client)
        if response.status_code in (400, 401):
            raise self._error(self._refusal_of_login(response))
        if response.status_code != 200:
            raise self._error(self._read(response), otherwise=Busy)
        body = any_case(response.json())
        return Login(token=text(body.get("access_token")), seconds=stated_number(body.get("expires_in")) or 0)

    def ping(self) -> None:
        self.offer(1_000_000)

    def offer(self, amount: int) -> Offer | None:
        answer = self._call("GET", "offer/v1/eligible", params={"amount": amount})
        if answer.code:
            raise self._error(answer)
        if answer.fields.get("eligible") is not True:
            return None
        return Offer(
            title=text(answer.fields.get("title_message")), description=text(answer.fields.get("description"))
        )

    def open(self, purchase: Purchase) -> Opened | Declined:
        fields = _basket(purchase, purchase.amount) | {
            "externalSourceAmount": 0,
            "transactionId": _transaction_id(purchase),
            "returnURL": purchase.callback_url,
        }
        answer = self._call("POST", "payment/v1/token", json=fields)
        if answer.code == "1005":
            return Declined(code=answer.code, message=answer.words)
        if answer.code:
            raise self._error(answer, otherwise=Unclear if answer.code in _USED_NUMBER else Busy)
        return Opened(
            token=text(answer.fields.get("paymentToken")), url=text(answer.fields.get("paymentPageUrl"))
        )

    def read_callback(self, purchase: Purchase, fields: Mapping[str, str]) -> Callback:
        transaction_id = callback_field(fields, "transactionId", _transaction_id(purchase))
        state = callback_field(fields, "state", "(?i)OK|FAILED").upper()
        if state == "FAILED":
            words = "The customer cancelled, or SnappPay refused them."
            return Callback(paid=False, code=state, message=words, data={"failed": True})
        return Callback(paid=True, code=state, reference_number=transaction_id)

    def can_inquire(self, purchase: Purchase) -> bool:
        # A token that is not paid may be PENDING too, and asking would then undo the customer's cancel.
        return not purchase.data.get("failed")

    def inquire(self, purchase: Purchase) -> Inquiry:
        return _INQUIRIES[self._status(purchase).name]

    def verify(self, purchase: Purchase) -> Paid | Returned | Declined:
        status = first = self._status(purchase)
        if status.name == "REGISTERED":
            return Declined(code=status.name, message="The customer has not paid.")
        if status.name == "PENDING":
            status = self._advance(purchase, status, "verify", "VERIFY")
            if status.name == "PENDING":  # Guide 2.1 has no other status for a token that is not paid.
                return Declined(code=_WRONG_STATE, message="The customer has not paid.")
        if status.name == "VERIFY":
            status = self._advance(purchase, status, "settle", "SETTLE")
        if status.name in ("REVERT", "CANCEL"):
            return Returned(code=status.name)
        if status.name != "SETTLE":
            raise Unclear(_WRONG_STATE, f"It refused, though the payment's status is {status.name}.")
        return Paid(
            code=status.name,
            receipt=_transaction_id(purchase),
            repeated=first.name != "PENDING",
            amount=status.amount,
            order_number=status.transaction_id.removeprefix("P"),
            reference_number=_transaction_id(purchase),
        )

    def why_not_refund(self, refund: RefundRequest) -> str | None:
        # SnappPay is told what remains, and would also return whatever else that figure leaves out.
        if refund.pending_before:
            return _("SnappPay takes one refund at a time. Wait until the pending one has ended.")
        if refund.sent_before + refund.amount + refund.left != refund.purchase.amount:
            return _("Part of this payment was returned in another way, so SnappPay might return it again.")
        return None

    def refund(self, refund: RefundRequest) -> Refunded | Declined:
        path, fields = ("update", _basket(refund.purchase, refund.left)) if refund.left else ("cancel", {})
        answer = self._call(
            "POST", f"payment/v1/{path}", json=fields | {"paymentToken": refund.purchase.token}
        )
        if not answer.code:
            return Refunded()
        if answer.code == _WRONG_STATE and _shows(self._status(refund.purchase), refund):
            return Refunded()
        if answer.code in _REMEDIES:
            return Declined(code=answer.code, message=self._remedy(answer.code))
        if answer.code in _WORDS:
            return Declined(code=answer.code, message=answer.words)
        raise self._error(answer)

    def look_up_refund(self, refund: RefundRequest) -> Refunded | Declined:
        status = self._status(refund.purchase)
        if _shows(status, refund):
            return Refunded()
        # The status may go on showing the first amount, so that amount never proves that an update failed.
        is_unchanged = status.amount == refund.left + refund.amount < refund.purchase.amount
        if status.name == "SETTLE" and (is_unchanged or not refund.left):
            return Declined(code=status.name, message="It has not made this refund.")
        raise Unclear(status.name, "The payment's status does not show whether this refund was made.")

    def _status(self, purchase: Purchase) -> _Status:
        answer = self._call("GET", "payment/v1/status", params={"paymentToken": purchase.token})
        if answer.code in _UNKNOWN_TOKEN:
            return _Status("REGISTERED")
        if answer.code:
            raise self._error(answer)
        name = text(answer.fields.get("status")).upper()
        if name not in _INQUIRIES:
            raise Unclear(name, "That is not a known status.")
        return _Status(
            name, stated_number(answer.fields.get("amount")), text(answer.fields.get("transactionId"))
        )

    def _advance(self, purchase: Purchase, status: _Status, path: str, reached: str) -> _Status:
        answer = self._call("POST", f"payment/v1/{path}", json={"paymentToken": purchase.token})
        if answer.code == _WRONG_STATE:
            return self._status(purchase)
        if answer.code:
            raise self._error(answer)
        return status._replace(name=reached)

    def _call(self, method: str, path: str, **options: Any) -> _Answer:
        def send(token: str) -> Response:
            headers = {"Authorization": f"Bearer {token}"}
            return self.request(
                method, f"/api/online/{path}", headers=headers, harmless=method == "GET", **options
            )

        return self._read(self.with_login(send, lambda response: self._read(response).code == _LOGGED_OUT))

    def _read(self, response: Response) -> _Answer:
        if response.status_code == 401:
            return self._refusal_of_login(response)
        if response.status_code == 403 and not response.text.lstrip().startswith("{"):
            return _Answer("403", "", {})
        body = any_case(response.json())
        if body.get("successful") is True:
            return _Answer("", "", any_case(body.get("response")))
        if not (code := self._code_in(body)):
            raise response.unreadable()
        return _Answer(code, _WORDS.get(code, ""), {})

    def _refusal_of_login(self, response: Response) -> _Answer:
        """A blocked merchant gets HTTP 401 too, and only the body's code says so."""
        try:
            code = self._code_in(any_case(response.json()))
        except NoAnswer:
            code = ""
        return _Answer(code if code in _REMEDIES else _LOGGED_OUT, "", {})

    def _code_in(self, body: Mapping[str, Any]) -> str:
        error = any_case(body.get("errorData"))
        code = result_code(error.get("errorCode"))
        self.quote(code, error.get("message"))
        return code

    def _error(self, answer: _Answer, otherwise: type[Busy | Unclear] = Unclear) -> Exception:
        if answer.code in _REMEDIES:
            return ShopRefused(self._remedy(answer.code), answer.code)
        if answer.code in _BUSY:
            return Busy(answer.code, _BUSY[answer.code])
        return otherwise(answer.code, answer.words)

    def _remedy(self, code: str) -> str:
        return _REMEDIES[code].format_map(
            {name: self.config.label(name) for name in (*self.settings, "RETURN_URL")}
        )


def _transaction_id(purchase: Purchase) -> str:
    return f"P{purchase.order_number}"  # One of over ten characters needs a letter.


def _basket(purchase: Purchase, amount: int) -> dict[str, Any]:
    """The purchase's items, with the shipping or the discount that brings them to `amount`."""
    ids = [text(item.get("id")) for item in purchase.items]
    has_numbers = len(set(ids)) == len(ids) and all(re.fullmatch("[1-9][0-9]{0,8}", each) for each in ids)
    items = [
        {
            "id": int(item["id"]) if has_numbers else place,
            "name": item["name"],
            "category": item.get("category") or "general",
            "count": item["quantity"],
            "amount": item["unit_amount"],
            "commissionType": 100,
        }
        for place, item in enumerate(purchase.items, 1)
    ]
    goods = sum(item["quantity"] * item["unit_amount"] for item in purchase.items)
    total = max(goods, amount)
    cart = {
        "cartId": 1,
        "cartItems": items,
        "isShipmentIncluded": False,
        "shippingAmount": total - goods,
        "isTaxIncluded": True,
        "taxAmount": 0,
        "totalAmount": total,
    }
    return {
        "amount": amount,
        "cartList": [cart],
        "discountAmount": total - amount,
        "paymentMethodTypeDto": "INSTALLMENT",
        # The shop may have erased it by the time of a refund.
        **({"mobile": f"+98{purchase.mobile[1:]}"} if purchase.mobile else {}),
    }


def _shows(status: _Status, refund: RefundRequest) -> bool:
    """Whether the customer has had this refund."""
    return status.name == "CANCEL" or (status.name == "SETTLE" and 0 < refund.left == status.amount)
