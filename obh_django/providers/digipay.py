"""Digipay: JSON calls behind an OAuth login. Its customers pay by card, from a wallet or on credit."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any, NamedTuple

from django.utils import timezone

from obh_django.providers import (
    Bank,
    Busy,
    Callback,
    Declined,
    Login,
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

_BAD_INPUT, _NOT_FOUND, _USED_ORDER_NUMBER = "1054", "9000", "9008"
_NEVER_OPENS = {_BAD_INPUT, "9030", "9031"}
_TOO_LATE = {"9003", "9009"}
_FINAL = {_NOT_FOUND, "9005", "9007", "9010", *_NEVER_OPENS, *_TOO_LATE}
_MEANINGS = {
    _BAD_INPUT: "A field of the request is not valid.",
    _NOT_FOUND: "It found no such payment or refund.",
    "9003": "The payment has expired.",
    "9004": "The payment is still in progress.",
    "9005": "The payment cannot be made.",
    "9006": "It could not reach the card gateway.",
    "9007": "The payment was not completed.",
    _USED_ORDER_NUMBER: "The order number was used before.",
    "9009": "It is too late to verify, and the money goes back to the customer.",
    "9010": "The verify failed.",
    "9011": "It does not know the result of the verify yet.",
    "9012": "The payment's state does not allow this call.",
    "9030": "It needs the customer's mobile number.",
    "9031": "It has no offer for this customer.",
}
_HEADERS = {"Accept": "application/json", "Agent": "WEB", "Digipay-Version": "2022-02-02"}
_CARD, _CREDIT_CARD = "0", "24"
_SERVICE = 3


class _Reply(NamedTuple):
    code: str
    data: Mapping[str, Any]
    words: str


class Digipay(Bank):
    code = "digipay"
    name = "Digipay"
    persian_name = "دیجی‌پی"
    kind = "installment"
    live_url = "https://api.mydigipay.com/digipay/api"
    test_url = "https://uat.mydigipay.info/digipay/api"
    settings = {
        "USERNAME": Setting(secret=True, pattern=r"[!-~]+", hint="the username, in Latin letters and digits"),
        "PASSWORD": Setting(
            secret=True, pattern=r"[ -~]+", hint="the password, in Latin letters, digits and signs"
        ),
        "CLIENT_ID": Setting(
            secret=True, pattern=r"[!-~]+", hint="the client id, in Latin letters and digits"
        ),
        "CLIENT_SECRET": Setting(
            secret=True, pattern=r"[ -~]+", hint="the client secret, in Latin letters, digits and signs"
        ),
    }
    verify_within = timedelta(minutes=3)
    needs_mobile = True
    credit_methods = {"5": "CREDIT", "13": "BNPL"}
    payment_numbers = ("order_number", "reference_number", "trace_number")
    refund_numbers = ("order_number", "reference")
    assumptions = {
        "Digipay gives credit for a basket whose items are services, of the brand 'shop'.": None,
        "A verify is safe to repeat.": "repeat",
        "A delivery notice is safe to repeat.": None,
        "Unverified money goes back after no less than 3 minutes.": None,
        "A customer who comes back with no fields has cancelled.": None,
        "A payment's page opens only once.": None,
        "A payment by credit card (type 24) may have to be refunded as one by card (type 0).": None,
        "A refund whose answer was lost, and that Digipay cannot find (code 9000), was never made.": None,
    }

    def ping(self) -> None:
        self.log_in()

    def log_in(self) -> Login:
        form = {
            "username": self.config["USERNAME"],
            "password": self.config["PASSWORD"],
            "grant_type": "password",
        }
        response = self.post(
            "/oauth/token",
            auth=(self.config["CLIENT_ID"], self.config["CLIENT_SECRET"]),
            files={name: (None, value) for name, value in form.items()},
        )
        answer = {} if response.status_code == 401 else any_case(response.json())
        if token := text(answer.get("access_token")):
            return Login(token=token, seconds=stated_number(answer.get("expires_in")) or 0)
        if response.status_code == 401 or (response.status_code in {400, 403} and answer):
            self.quote(response.status_code, response.text)
            raise ShopRefused(
                f"Check {', '.join(map(self.config.label, self.settings))}.", response.status_code
            )
        code, _, words = _read_reply(response)
        raise Busy(code, words)

    def open(self, purchase: Purchase) -> Opened | Declined:
        fields = {
            "amount": purchase.amount,
            "cellNumber": purchase.mobile,
            "providerId": str(purchase.order_number),
            "callbackUrl": purchase.callback_url,
            # Credit is offered only for a basket.
            "basketDetailsDto": {"basketId": str(purchase.order_number), "items": self._basket(purchase)},
        }
        code, data, words = self._call("/tickets/business?type=11", fields)
        if code == "0":
            return Opened(code=code, token=data.get("ticket", ""), url=data.get("redirectUrl", ""))
        if code in _NEVER_OPENS:
            return Declined(code=code, message=words)
        raise (Unclear if code == _USED_ORDER_NUMBER else Busy)(code, words)

    def read_callback(self, purchase: Purchase, fields: Mapping[str, str]) -> Callback:
        if not fields:
            return Callback(paid=False, cancelled=True)
        result = callback_field(fields, "result", r"[0-9A-Za-z_ -]{1,64}").upper()
        for name, ours in (("providerId", purchase.order_number), ("amount", purchase.amount)):
            if result == "SUCCESS" or fields.get(name.lower()):
                callback_field(fields, name, f"0*{ours}")
        if result != "SUCCESS":
            return Callback(paid=False, cancelled=result.startswith("CANCEL"), code=result)
        return Callback(
            paid=True,
            code=result,
            receipt=callback_field(fields, "trackingCode", r"[0-9]{1,64}"),
            method=callback_field(fields, "type", "0|5|11|13|24"),
        )

    def verify(self, purchase: Purchase) -> Paid | Returned | Declined:
        fields = {"trackingCode": purchase.receipt, "providerId": str(purchase.order_number)}
        code, data, words = self._call(f"/purchases/verify?type={purchase.method}", fields)
        if code == "0":
            return Paid(
                code=code,
                message="Done.",
                # A repeated verify looks like a first one, so only the order number ties it to this session.
                repeated=stated_number(data.get("providerId")) is None,
                receipt=purchase.receipt,
                amount=data.get("amount"),
                order_number=data.get("providerId"),
                reference_number=purchase.receipt,
                trace_number=data.get("rrn", ""),
                card=data.get("maskedPan", ""),
            )
        if code in _TOO_LATE:  # A repeated success answers 0, so no earlier verify has taken the money.
            return Returned(code=code, message=words)
        if code in _FINAL:
            return Declined(code=code, message=words)
        raise Unclear(code, words)

    def confirm_delivery(self, purchase: Purchase) -> Declined | None:
        fields = {
            "deliveryDate": int(timezone.now().timestamp() * 1000),
            "invoiceNumber": str(purchase.order_number),
            "trackingCode": purchase.receipt,
            "products": [item["productCode"] for item in self._basket(purchase)],
        }
        code, _, words = self._call(f"/purchases/deliver?type={purchase.method}", fields)
        if code in _FINAL:
            return Declined(code=code, message=words)
        if code != "0":
            raise Unclear(code, words)
        return None

    def refund(self, refund: RefundRequest) -> Refunded | Declined:
        fields = {
            "providerId": str(refund.order_number),
            "amount": refund.amount,
            "saleTrackingCode": refund.purchase.receipt,
        }
        try:
            code, data, words = self._refund_call("/refunds", refund.purchase, fields)
        except ShopRefused as refusal:
            return Declined(code=text(refusal.code), message=text(refusal.message))
        if code == "0":
            reference = data.get("trackingCode", "")
            return Refunded(
                code=code, message="The refund is registered.", reference=reference, is_final=False
            )
        if code in _FINAL:
            return Declined(code=code, message=words)
        raise Unclear(code, words)

    def look_up_refund(self, refund: RefundRequest) -> Refunded | Declined:
        code, data, words = self._refund_call(f"/refunds/{refund.order_number}", refund.purchase)
        status = result_code(data.get("status")) if code == "0" else ""
        reference = refund.reference or data.get("trackingCode", "")
        if status == "0":
            return Refunded(code=status, message="The refund is made.", reference=reference)
        if status == "2":
            return Refunded(
                code=status, message="The refund is registered.", reference=reference, is_final=False
            )
        if status == "1":
            return Declined(code=status, message="The refund failed.")
        # "Not found" proves nothing about a refund that Digipay has already registered.
        if code == _NOT_FOUND and not refund.reference:
            return Declined(code=code, message=words)
        raise Unclear(code, words)

    def _basket(self, purchase: Purchase) -> list[dict[str, object]]:
        """An item without an id is named after the order, and numbered from the second on."""
        return [
            {
                "sellerId": self.config["USERNAME"],
                "supplierId": self.config["USERNAME"],
                "productCode": item.get("id") or purchase.order_id + (f"-{number}" if number > 1 else ""),
                "brand": "shop",
                "productType": _SERVICE,
                "count": item["quantity"],
                "categoryId": item.get("category") or "service",
            }
            for number, item in enumerate(purchase.items, start=1)
        ]

    def _refund_call(
        self, path: str, purchase: Purchase, fields: Mapping[str, object] | None = None
    ) -> _Reply:
        """A payment by credit card may be refunded only as a card's. Both tries have one id, which works once."""
        reply = self._call(f"{path}?type={purchase.method}", fields)
        if purchase.method == _CREDIT_CARD and reply.code in {_NOT_FOUND, _BAD_INPUT}:
            return self._call(f"{path}?type={_CARD}", fields)
        return reply

    def _call(self, path: str, fields: Mapping[str, object] | None) -> _Reply:
        """Without `fields` it is a look-up, which is a POST in one guide and a GET in another."""

        def send(token: str) -> Response:
            headers = {**_HEADERS, "Authorization": f"Bearer {token}"}
            response = self.post(path, json=fields or {}, headers=headers)
            return self.get(path, headers=headers) if not fields and response.status_code == 405 else response

        response = self.with_login(send)
        status = response.status_code
        if status == 401 or (status == 403 and "error" in any_case(response.json())):
            self.quote(status, response.text)
            raise ShopRefused("Ask Digipay whether this account is active, and may make this call.", status)
        return _read_reply(response)


def _read_reply(response: Response) -> _Reply:
    answer = any_case(response.json())
    result = any_case(answer.get("result"))
    if "status" not in result:
        raise response.unreadable()
    code = result_code(result["status"])
    return _Reply(code, answer, f"{_MEANINGS.get(code, '')} {text(result.get('message'))}".strip())
