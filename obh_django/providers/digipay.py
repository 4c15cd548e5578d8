"""Digipay: JSON calls behind an OAuth login. Its customers pay by card, from a wallet or on credit."""

import re
from collections.abc import Mapping
from datetime import timedelta
from typing import Any, NamedTuple

import requests
from django.utils import timezone

from obh_django.conf import Secret
from obh_django.exceptions import OutcomeUnknown, ServiceRefused, Trouble
from obh_django.providers import http
from obh_django.providers.base import Bank, callback_field, json_post, masked_card, result_code, stated_number
from obh_django.providers.values import (
    BankPage,
    Callback,
    Declined,
    GoneBack,
    Opened,
    Purchase,
    Refunded,
    RefundOrder,
    Taken,
)
from obh_django.text import absolute_url, field_text

_NEVER_OPENS = {"1054", "9030", "9031"}
_GONE_BACK = {"9003", "9009"}
_FINAL = {"9000", "9005", "9007", "9010", *_NEVER_OPENS, *_GONE_BACK}
_HEADERS = {"Agent": "WEB", "Digipay-Version": "2022-02-02"}
_RENEW_EARLY_SECONDS = 60


class _Login(NamedTuple):
    token: Secret
    renew_at: float


class _Reply(NamedTuple):
    code: str
    data: dict[str, Any]
    words: object


class _NoLogin(OutcomeUnknown):
    """The login went unanswered, so the call that needed it was not made."""


#: By base and credentials. Threads only get and replace whole entries, so none waits for another's login.
_logins: dict[tuple[object, ...], _Login] = {}


class Digipay(Bank):
    code = "digipay"
    name = "Digipay"
    persian_name = "دیجی‌پی"
    kind = "installment"
    live_url = "https://api.mydigipay.com/digipay/api"
    test_url = "https://uat.mydigipay.info/digipay/api"
    credentials = {
        "DIGIPAY_USERNAME": (r"[!-~]+", "the username, in Latin letters and digits"),
        "DIGIPAY_PASSWORD": (r"[ -~]+", "the password, in Latin letters, digits and signs"),
        "DIGIPAY_CLIENT_ID": (r"[!-~]+", "the client id, in Latin letters and digits"),
        "DIGIPAY_CLIENT_SECRET": (r"[ -~]+", "the client secret, in Latin letters, digits and signs"),
    }
    needs_mobile = True
    verify_within = timedelta(minutes=3)
    can_refund = True
    credit_methods = {"5": "CREDIT", "13": "BNPL"}

    def secrets(self) -> list[Secret]:
        return [*super().secrets(), *(login.token for login in _logins.copy().values())]

    def ping(self, until: float) -> None:
        self._token(until, renew=True)

    def open(self, purchase: Purchase, until: float) -> Opened | Declined:
        reply = self._call("/tickets/business?type=11", self._ticket(purchase), until)
        ticket = field_text(reply.data.get("ticket"), 191)
        url = absolute_url(field_text(reply.data.get("redirectUrl"), 4096))
        if reply.code == "0" and ticket and url:
            return Opened(code=reply.code, token=ticket, page=BankPage(url=url))
        if reply.code in _NEVER_OPENS:
            return self.declined(reply.code, reply.words)
        raise self.unclear(reply.code, Trouble.DECLINED)

    @classmethod
    def read_callback(cls, fields: Mapping[str, str], purchase: Purchase) -> Callback:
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
            reference_number=callback_field(fields, "trackingCode", r"[0-9]{1,64}"),
            method=callback_field(fields, "type", "0|5|11|13|24"),
        )

    def take(self, purchase: Purchase, until: float) -> Taken | GoneBack | Declined:
        fields = {"trackingCode": purchase.reference_number, "providerId": str(purchase.order_number)}
        reply = self._call(f"/purchases/verify?type={purchase.method}", fields, until)
        if reply.code == "0":
            order_number = stated_number(reply.data.get("providerId"))
            return Taken(
                code=reply.code,
                receipt=purchase.reference_number,
                amount=stated_number(reply.data.get("amount")),
                order_number=None if order_number is None else str(order_number),
                reference_number=purchase.reference_number,
                trace_number=field_text(reply.data.get("rrn")),
                masked_card_number=masked_card(reply.data.get("maskedPan")),
                # The tracking code came through the browser, and a repeated verify succeeds too.
                may_be_anothers=order_number is None,
            )
        if reply.code in _GONE_BACK:
            return GoneBack(code=reply.code, message="Digipay says that it is too late to verify.")
        if reply.code in _FINAL:
            return self.declined(reply.code, reply.words)
        raise self.unclear(reply.code)

    def confirm_delivery(self, purchase: Purchase, until: float) -> Declined | None:
        fields = {
            "deliveryDate": int(timezone.now().timestamp() * 1000),
            "invoiceNumber": str(purchase.order_number),
            "trackingCode": purchase.reference_number,
            "products": [purchase.order_id],
        }
        reply = self._call(f"/purchases/deliver?type={purchase.method}", fields, until)
        if reply.code in _FINAL:
            return self.declined(reply.code, reply.words)
        if reply.code != "0":
            raise self.unclear(reply.code)
        return None

    def refund(self, refund: RefundOrder, until: float) -> Refunded | Declined:
        fields = {
            "providerId": str(refund.order_number),
            "amount": refund.amount,
            "saleTrackingCode": refund.purchase.reference_number,
        }
        try:
            reply = self._call(f"/refunds?type={refund.purchase.method}", fields, until)
        except (_NoLogin, ServiceRefused) as problem:
            return Declined(code=problem.code or "", message=f"{problem} No refund was made.")
        if reply.code == "0":
            reference = field_text(reply.data.get("trackingCode"))
            return Refunded(code=reply.code, reference=reference, is_final=False)
        if reply.code in _FINAL:
            return self.declined(reply.code, reply.words)
        raise self.unclear(reply.code)

    def can_look_up(self, refund: RefundOrder) -> bool:
        return True

    def look_up_refund(self, refund: RefundOrder, until: float) -> Refunded | Declined:
        reply = self._call(f"/refunds/{refund.order_number}?type={refund.purchase.method}", {}, until)
        status = result_code(reply.data.get("status")) if reply.code == "0" else ""
        if status in {"0", "2"}:
            reference = refund.reference or field_text(reply.data.get("trackingCode"))
            return Refunded(code=status, reference=reference, is_final=status == "0")
        if status == "1":
            return self.declined(status, "The refund failed.")
        # "Not found" proves nothing about a refund that Digipay has already registered.
        if reply.code == "9000" and not refund.reference:
            return self.declined(reply.code, reply.words)
        raise self.unclear(reply.code)

    def _ticket(self, purchase: Purchase) -> dict[str, object]:
        # Credit is offered only for a basket. The order goes as one item, a service.
        item = {
            "sellerId": self.credential("DIGIPAY_USERNAME"),
            "supplierId": self.credential("DIGIPAY_USERNAME"),
            "productCode": purchase.order_id,
            "brand": "shop",
            "productType": 3,
            "count": 1,
            "categoryId": "service",
        }
        return {
            "amount": purchase.amount,
            "cellNumber": purchase.mobile,
            "providerId": str(purchase.order_number),
            "callbackUrl": purchase.callback_url,
            "basketDetailsDto": {"basketId": str(purchase.order_number), "items": [item]},
        }

    def _call(self, path: str, fields: Mapping[str, object], until: float) -> _Reply:
        for renew in (False, True):
            token = self._token(until, renew=renew)
            response = self.send(json_post(self.base_url() + path, fields, token, _HEADERS), until)
            if response.status != 401:
                break
        answer = http.json_object(response.body)
        if response.status == 401 or (response.status == 403 and "error" in answer):
            remedy = "Ask Digipay whether this account is active, and may make this call."
            raise self.refusal(str(response.status), remedy)
        result = http.as_object(answer.get("result"))
        if "status" not in result:
            raise self.unreadable(response)
        return _Reply(result_code(result["status"]), answer, result.get("message"))

    def _token(self, until: float, *, renew: bool) -> Secret:
        key = (self.base_url(), *map(self.credential, self.credentials))
        login = _logins.get(key)
        if renew or login is None or login.renew_at <= timezone.now().timestamp():
            try:
                login = _logins[key] = self._log_in(until)
            except OutcomeUnknown as problem:
                raise _NoLogin(
                    str(problem), code=problem.code, retry_after=problem.retry_after, trouble=problem.trouble
                ) from None
        return login.token

    def _log_in(self, until: float) -> _Login:
        username, password, client_id, client_secret = map(self.credential, self.credentials)
        request = requests.Request(
            "POST",
            f"{self.base_url()}/oauth/token",
            auth=(client_id.value, client_secret.value),
            files={
                "username": (None, username.value),
                "password": (None, password.value),
                "grant_type": (None, "password"),
            },
        )
        response = self.send(request, until)
        answer = http.json_object(response.body)
        token = Secret(field_text(answer.pop("access_token", None), 16_000))
        if re.fullmatch(r"[!-~]+", token.value):
            lifetime = stated_number(answer.get("expires_in")) or 0
            return _Login(token, timezone.now().timestamp() + lifetime - _RENEW_EARLY_SECONDS)
        if response.status == 401 or (response.status in {400, 403} and answer):
            names = ", ".join(map(self.account.label, self.credentials))
            raise self.refusal(str(response.status), f"Check {names}.")
        if code := result_code(http.as_object(answer.get("result")).get("status")):
            raise self.unclear(code)
        raise self.unreadable(response)
