"""Zibal: JSON calls on two pairs of paths. The lazy pair returns unverified money, and the usual pair keeps it."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from typing import Any

from django.utils import timezone
from django.utils.translation import gettext

from obh_django.providers import (
    Bank,
    Busy,
    Callback,
    Declined,
    Inquiry,
    NoAnswer,
    Opened,
    Paid,
    Purchase,
    Refunded,
    RefundRequest,
    Returned,
    Setting,
    ShopRefused,
    Unclear,
)
from obh_django.providers.helpers import any_case, callback_field, result_code, text

#: It pays with no money, on the live host.
_TEST_MERCHANT = "zibal"
_LAZY_LIMIT = timedelta(minutes=20)
_REFUND_SETTINGS = ("ACCESS_TOKEN", "ACCOUNT_ID")
_OPENING_REFUSALS = {
    "105": "The amount is too small.",
    "113": "The amount is over this terminal's limit.",
    "114": "The national id is invalid.",
    "140": "A field of the request is missing or invalid.",
    "110": "No share pays the fee.",
    "111": "The shares do not add up to the amount.",
    "141": "The largest share is too small to pay the fee.",
    **dict.fromkeys(("108", "109", "118"), "A share's IBAN is not a payee of this terminal."),
}
# A payment's `status`, as opposed to a call's `result`.
_VERIFIED, _UNVERIFIED, _CANCELLED = "1", "2", "3"
_GONE_BACK = ("15", "16", "18")


class Zibal(Bank):
    code = "zibal"
    name = "Zibal"
    persian_name = "زیبال"
    live_url = "https://gateway.zibal.ir"
    settings = {
        "MERCHANT": Setting(secret=True, pattern="[!-~]+", hint="the merchant code from Zibal's panel"),
        "ACCESS_TOKEN": Setting(
            secret=True,
            required=False,
            pattern="(?!Bearer)[!-~]+",
            hint="the access token from the panel, without 'Bearer'",
        ),
        "ACCOUNT_ID": Setting(
            secret=True, required=False, pattern="[!-~]+", hint="the id of the account that pays refunds"
        ),
        "LAZY": Setting(default=True),
    }
    verify_within = _LAZY_LIMIT
    min_amount = 1_000
    max_amount = 4_000_000_000
    checks_national_id = True
    max_shares = 20
    payment_numbers = ("token", "order_number", "reference_number")
    refund_numbers = ("reference",)
    assumptions = {
        "The customer's browser brings the callback, in lazy mode too.": "callback",
        "A repeated verify answers 201, however late it comes.": None,
        "In lazy mode, 202 over 20 minutes after opening means that any money has gone back.": None,
        "In the usual mode, Zibal keeps money that is never verified.": None,
        "The inquiry may not know lazy payments, so nothing depends on it in that mode.": None,
        "Zibal takes up to 20 shares, and each IBAN must be registered with it.": None,
        "Refunds need Zibal's corporate banking, besides the two settings.": None,
        "A refund that Zibal accepts is made, and one that it answers with HTTP 400, 401 or 403 is not.": None,
        "A payment's page opens only once.": None,
    }

    @property
    def base_url(self) -> str:
        self.check_settings()
        return self.host(self.live_url, self.live_url)

    def check_settings(self) -> None:
        merchant = self.config["MERCHANT"]
        if self.is_live and merchant.lower() == _TEST_MERCHANT:
            raise self.config.error("MERCHANT", "is Zibal's test merchant, which pays with no money.")
        if not self.is_live and merchant != _TEST_MERCHANT and not self.config["URL"]:
            raise self.config.error(
                "MERCHANT",
                f"would take real money in the simulator. Set it to '{_TEST_MERCHANT}', "
                f"or set {self.config.label('URL')}.",
            )

    def ping(self) -> None:
        if isinstance(answer := self.open(self.sample_purchase(10_000)), Declined):
            raise Unclear(answer.code, answer.message)

    def open(self, purchase: Purchase) -> Opened | Declined:
        is_lazy = self.config["LAZY"]
        optional: dict[str, Any] = {
            "description": purchase.description,
            "mobile": purchase.mobile,
            "nationalCode": purchase.national_id,
            "multiplexingInfos": _payees(purchase.shares),
        }
        code, answer = self._call(
            "/request/lazy" if is_lazy else "/v1/request",
            amount=purchase.amount,
            callbackUrl=purchase.callback_url,
            orderId=str(purchase.order_number),
            **{name: value for name, value in optional.items() if value},
        )
        token = text(answer.get("trackId"))
        if code == "100" and re.fullmatch("[1-9][0-9]{0,19}", token):
            return Opened(
                code=code,
                token=token,
                url=f"{self.base_url}/start/{token}",
                data={"lazy": is_lazy, "opened_at": timezone.now().timestamp()},
                verify_within=_LAZY_LIMIT if is_lazy else None,
            )
        if code in _OPENING_REFUSALS:
            return Declined(code=code, message=_OPENING_REFUSALS[code])
        raise Busy(code)

    def read_callback(self, purchase: Purchase, fields: Mapping[str, str]) -> Callback:
        callback_field(fields, "trackId", purchase.token)
        if fields.get("orderid"):
            callback_field(fields, "orderId", str(purchase.order_number))
        success = callback_field(fields, "success", "(?ai)[01]|true|false").lower()
        status, card = result_code(fields.get("status")), fields.get("cardnumber", "")
        if success in ("1", "true"):
            return Callback(paid=True, code=status, card=card)
        return Callback(paid=False, cancelled=status == _CANCELLED, code=status, card=card)

    def verify(self, purchase: Purchase) -> Paid | Returned | Declined:
        is_lazy = purchase.data["lazy"]
        code, answer = self._call("/verify" if is_lazy else "/v1/verify", trackId=int(purchase.token))
        status = result_code(answer.get("status"))
        if code == "100" and status in ("", _VERIFIED):
            return _paid(purchase, code, answer)
        if code == "201":
            if not answer.get("refNumber"):
                with suppress(NoAnswer, ShopRefused, Unclear):  # It is paid, with or without its details.
                    answer = self._inquiry(purchase)
            if result_code(answer.get("status")) in _GONE_BACK:
                raise Unclear(code, "It was verified before, and some or all of it has been refunded since.")
            return _paid(purchase, code, answer)
        if code == "202":
            if status in _GONE_BACK or (is_lazy and _may_have_expired(purchase)):
                return Returned(code=code, message="It was not paid, or the money has gone back.")
            return Declined(code=code, message="It is not paid, so far.")
        if code == "203":
            words = (
                f"It knows no such payment. Has {self.config.label('MERCHANT')} changed since it was opened?"
            )
            if is_lazy:
                return Declined(code=code, message=words)
            raise Unclear(code, words)  # Any money stays with the merchant that opened it.
        if code == "-1":
            raise Busy(code, "Another verify of this payment is running.")
        raise Unclear(code)

    def can_inquire(self, purchase: Purchase) -> bool:
        return not purchase.data.get("lazy", True)

    def inquire(self, purchase: Purchase) -> Inquiry:
        status = result_code(self._inquiry(purchase).get("status"))
        if status in (_VERIFIED, _UNVERIFIED):
            return Inquiry.PAID
        if status in _GONE_BACK:
            return Inquiry.RETURNED
        # Nothing says that a card's refusal ends the payment, and a later success would be kept.
        return Inquiry.FAILED if status == _CANCELLED else Inquiry.UNPAID

    def why_not_refund(self, refund: RefundRequest) -> str | None:
        if not self.is_live and not self.config["URL"]:
            return gettext("Zibal's test merchant has no refund service.")
        if missing := [self.config.label(name) for name in _REFUND_SETTINGS if not self.config[name]]:
            return gettext("Zibal needs %(settings)s for a refund.") % {"settings": ", ".join(missing)}
        return None

    def refund(self, refund: RefundRequest) -> Refunded | Declined:
        response = self.post(
            f"{self.host('https://api.zibal.ir')}/v1/account/refund",
            headers={"Authorization": f"Bearer {self.config['ACCESS_TOKEN']}"},
            json={
                "accountId": self.config["ACCOUNT_ID"],
                "trackId": int(refund.purchase.token),
                "amount": refund.amount,
                "tryReverse": refund.is_whole,
            },
        )
        if response.status_code in (401, 403):
            self.quote(f"HTTP {response.status_code}", response.text)
            settings = " and ".join(map(self.config.label, _REFUND_SETTINGS))
            return Declined(
                code=f"HTTP {response.status_code}",
                message=f"Check {settings}, and that Zibal's corporate banking is active.",
            )
        answer = any_case(response.json())
        code, data = result_code(answer.get("result")), any_case(answer.get("data"))
        if code == "1" and (data.get("refundId") or data.get("reversed") is True):
            return Refunded(code=code, message="It is refunded.", reference=data.get("refundId", ""))
        # This service's codes are unknown, so only its HTTP status can show that nothing was done.
        if response.status_code == 400 and code != "1":
            return Declined(code=code, message=answer.get("message", ""))
        raise Unclear(code, answer.get("message"))

    def _inquiry(self, purchase: Purchase) -> Mapping[str, Any]:
        code, answer = self._call("/v1/inquiry", harmless=True, trackId=int(purchase.token))
        if code != "100":
            raise Unclear(code)
        return answer

    def _call(self, path: str, *, harmless: bool = False, **fields: Any) -> tuple[str, Mapping[str, Any]]:
        response = self.post(path, json={"merchant": self.config["MERCHANT"], **fields}, harmless=harmless)
        answer = any_case(response.json())
        if response.status_code >= 500 or "result" not in answer:
            raise response.unreadable()
        code = result_code(answer["result"])
        self.quote(code, answer.get("message"))
        if remedy := self._remedy(code):
            raise ShopRefused(remedy, code)
        return code, answer

    def _remedy(self, code: str) -> str:
        label = self.config.label
        if code in ("102", "103", "104"):
            return f"Check {label('MERCHANT')}, and in Zibal's panel that the gateway is active."
        return {
            "106": f"Register the domain of {label('RETURN_URL')} with Zibal.",
            "112": "Top up the wallet from which Zibal takes its fee.",
            "115": f"Register this server's IP address with Zibal, or set {label('BANK_PROXY')}.",
        }.get(code, "")


def _payees(shares: Mapping[str, int]) -> list[dict[str, object]]:
    largest = max(shares, key=lambda iban: shares[iban], default=None)
    return [
        {"bankAccount": iban, "amount": rials, "wagePayer": iban == largest} for iban, rials in shares.items()
    ]


def _may_have_expired(purchase: Purchase) -> bool:
    """Zibal answers 202 both too early and too late, and only the time can tell which."""
    opened_at: float = purchase.data["opened_at"]
    return timezone.now().timestamp() > opened_at + _LAZY_LIMIT.total_seconds()


def _paid(purchase: Purchase, code: str, details: Mapping[str, Any]) -> Paid:
    return Paid(
        code=code,
        message="It was verified before." if code == "201" else "It is verified.",
        receipt=purchase.token,
        repeated=code == "201",
        amount=details.get("amount"),
        order_number=details.get("orderId"),
        reference_number=details.get("refNumber", ""),
        card=details.get("cardNumber", ""),
    )
