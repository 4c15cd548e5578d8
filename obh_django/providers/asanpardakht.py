"""Asan Pardakht: the HTTP status is the result. A payment is looked up, verified, and then settled."""

import re
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from obh_django.providers import (
    Bank,
    Busy,
    Callback,
    Declined,
    Inquiry,
    Opened,
    Paid,
    Purchase,
    Response,
    Returned,
    Setting,
    ShopRefused,
    Unclear,
)
from obh_django.providers.helpers import any_case, stated_number, tehran_now, text

_PAGE_HOST = "https://asan.shaparak.ir"
#: Any other status is a proxy's or a web server's, and says nothing of the payment.
_OWN_STATUSES = {200, 401, *range(470, 500), *range(570, 600)}
_TRY_AGAIN = {
    571: "It has not processed the request yet.",
    572: "It does not know the payment's state yet.",
    573: "It had an error of its own.",
}
# One status means different things in different calls, so each call has its own tables.
_TOKEN_REFUSALS = {
    **dict.fromkeys(range(475, 481), "A field of the request is not valid."),
    482: "The shares do not add up to the amount.",
    483: "An IBAN is not registered with Asan Pardakht.",
    485: "The date is not valid. Check this server's clock.",
    486: "The amount is outside this terminal's limits.",
    491: "There are too many shares.",
}
_VERIFIED = {
    200: "Done.",
    472: "The payment was verified before.",
    **dict.fromkeys((473, 475), "The payment was verified and settled before."),
}
_VERIFY_RETURNED = {474, 476, 478}
_SETTLED = {200, 474, 476}
_SETTLE_RETURNED = {473, 475, 478}


class AsanPardakht(Bank):
    code = "asanpardakht"
    name = "Asan Pardakht"
    persian_name = "آسان پرداخت"
    live_url = "https://ipgrest.asanpardakht.ir"
    settings = {
        "CONFIGURATION_ID": Setting(
            secret=True, pattern=r"[0-9]{1,18}", hint="the merchant configuration id, in digits"
        ),
        "USERNAME": Setting(secret=True, pattern=r"[!-~]+", hint="the username, in Latin letters and digits"),
        "PASSWORD": Setting(
            secret=True, pattern=r"[!-~]+( +[!-~]+)*", hint="the password, in Latin letters and digits"
        ),
    }
    verify_within = timedelta(minutes=15)
    max_shares = 10
    # The receipt is its transaction id.
    payment_numbers = ("order_number", "receipt", "reference_number")
    assumptions = {
        "Token opens a payment, and its answer is the token.": "open",
        "The callback of a payment has PayGateTranID.": "callback",
        "The callback of a cancel has some field, but no PayGateTranID or an empty one.": None,
        "TranResult states the token, the amount and the order number of a payment.": "verify",
        "Verify and then Settlement make the gateway keep the money.": "verify",
        "A repeated Verify is answered with 472, 473 or 475, and a repeated Settlement with 474 or 476.": "repeat",
        "TranResult still finds a payment after it is verified.": "repeat",
        "472 from TranResult covers a cancel and an open page alike, so it is not final.": None,
        "A payment can be verified for at least 15 minutes, and goes back if it is not.": None,
        "A verify that comes too late is answered with 474 or 476.": None,
        "A payment that is verified but not settled may go back.": None,
        "A payment can have ten shares, and each IBAN must be registered beforehand.": None,
        "The callback and the browser's Referer must be on the registered domain.": None,
        "A payment's page opens only once.": None,
    }

    def ping(self) -> None:
        self._look_up(self.sample_purchase())

    def open(self, purchase: Purchase) -> Opened | Declined:
        fields: dict[str, object] = {
            "serviceTypeId": 1,
            "localInvoiceId": purchase.order_number,
            "amountInRials": purchase.amount,
            "localDate": f"{tehran_now():%Y%m%d %H%M%S}",
            "callbackURL": purchase.callback_url,
            "paymentId": "0",
        }
        if purchase.shares:
            fields["settlementPortions"] = [
                {"iban": iban, "amountInRials": rials, "paymentId": "0"}
                for iban, rials in purchase.shares.items()
            ]
        response = self._call("POST", "Token", fields)
        status = response.status_code
        if status == 200:
            token = response.text.strip().strip('"')
            if not re.fullmatch(r"[A-Za-z0-9+/=_.-]+", token):
                raise response.unreadable()
            form = {"RefId": token} | ({"mobileap": purchase.mobile} if purchase.mobile else {})
            return Opened(code="200", token=token, url=f"{self.host(_PAGE_HOST)}/", form=form)
        if remedy := self._remedy_for_token(status):
            raise ShopRefused(remedy, status)
        if status in _TOKEN_REFUSALS:
            return Declined(code=str(status), message=_TOKEN_REFUSALS[status])
        if status == 489:
            raise Unclear(status, "The order number was used before.")
        raise Busy(status, "It cannot open a payment now.")

    def read_callback(self, purchase: Purchase, fields: Mapping[str, str]) -> Callback:
        # A redirect on the way to the shop empties a POST, and that must not pass for a cancel.
        if not fields:
            raise ValueError("The callback has no fields.")
        # Its id is never used: a verify would accept that of any payment of the shop's.
        paid = bool(fields.get("paygatetranid", "").strip())
        words = "" if paid else "The customer cancelled, or the card was refused."
        return Callback(paid=paid, cancelled=not paid, message=words)

    def inquire(self, purchase: Purchase) -> Inquiry:
        return Inquiry.UNPAID if self._look_up(purchase) is None else Inquiry.PAID

    def verify(self, purchase: Purchase) -> Paid | Returned | Declined:
        if (payment := self._look_up(purchase)) is None:
            return Declined(code="472", message="It has no payment for this order number so far.")
        _require_match(payment, purchase)
        transaction = stated_number(payment["payGateTranID"])
        verified = self._act("Verify", transaction)
        if verified == 471:
            return Declined(code="471", message="The payment failed.")
        if verified in _VERIFY_RETURNED:
            return Returned(code=str(verified))
        if verified not in _VERIFIED:
            raise Unclear(verified)

        settled = self._act("Settlement", transaction)
        # Money that Verify has just called settled is not believed to have gone back.
        if settled in _SETTLE_RETURNED and verified in (200, 472):
            return Returned(code=str(settled), message="The money went back before it was settled.")
        if settled not in _SETTLED:
            raise Unclear(settled, "The payment is verified, but it would not settle it.")
        return Paid(
            code=str(verified),
            message=_VERIFIED[verified],
            receipt=str(transaction),
            repeated=verified != 200,
            amount=payment["amount"],
            order_number=payment["salesOrderID"],
            reference_number=payment.get("rrn", ""),
            card=payment.get("cardNumber", ""),
        )

    def _look_up(self, purchase: Purchase) -> Mapping[str, Any] | None:
        """The payment, if one was made. The answer is the same once it has been verified or returned."""
        response = self._call("GET", "TranResult", {"localInvoiceId": purchase.order_number})
        status = response.status_code
        if status == 472:
            return None
        self._raise_for_trouble(status, wrong_merchant=471)
        if status != 200:
            raise Unclear(status)
        payment = any_case(response.json())
        if not stated_number(payment.get("payGateTranID")):
            raise response.unreadable()
        return payment

    def _act(self, name: str, transaction: int | None) -> int:
        status = self._call("POST", name, {"payGateTranId": transaction}).status_code
        self._raise_for_trouble(status, wrong_merchant=477)
        return status

    def _raise_for_trouble(self, status: int, *, wrong_merchant: int) -> None:
        if status == wrong_merchant:
            raise ShopRefused(self._check_credentials(), status)
        if status in _TRY_AGAIN:
            raise Busy(status, _TRY_AGAIN[status])

    def _check_credentials(self) -> str:
        return "Check {}, {} and {}.".format(*map(self.config.label, self.settings))

    def _remedy_for_token(self, status: int) -> str | None:
        label = self.config.label
        return {
            473: self._check_credentials(),
            474: f"Register this server's IP address with Asan Pardakht, or set {label('BANK_PROXY')}.",
            488: f"Register the domain of {label('RETURN_URL')} with Asan Pardakht.",
            **dict.fromkeys(
                (487, 490, 571, 572, 573),
                f"Check {label('CONFIGURATION_ID')}, and ask Asan Pardakht whether it is set up for sales.",
            ),
        }.get(status)

    def _call(self, method: str, name: str, fields: Mapping[str, object]) -> Response:
        fields = {"merchantConfigurationId": int(self.config["CONFIGURATION_ID"]), **fields}
        headers = {"usr": self.config["USERNAME"], "pwd": self.config["PASSWORD"]}
        if method == "GET":
            response = self.get(f"/v1/{name}", fields, headers=headers, harmless=True)
        else:
            response = self.post(f"/v1/{name}", json=fields, headers=headers)
        # A success may have no body, so only its markup tells a firewall's page from one.
        is_page = response.status_code == 200 and response.text.lstrip().startswith("<")
        if is_page or response.status_code not in _OWN_STATUSES:
            raise response.unreadable()
        if response.status_code != 200:
            self.quote(response.status_code, response.text)
        if response.status_code == 401:
            raise ShopRefused(self._check_credentials(), 401)
        return response


def _require_match(payment: Mapping[str, Any], purchase: Purchase) -> None:
    """Verify's answer says nothing of the payment, so this is the only proof that it is the right one."""
    for name, agrees in {
        "token": text(payment.get("refID")) == purchase.token,
        "order number": stated_number(payment.get("salesOrderID")) == purchase.order_number,
        "amount": stated_number(payment.get("amount")) == purchase.amount,
    }.items():
        if not agrees:
            raise Unclear(200, f"Its record of the payment has another {name}, so no verify was sent.")
