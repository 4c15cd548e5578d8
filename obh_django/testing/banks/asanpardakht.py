"""Asan Pardakht: the HTTP status is the result, and the same status means different things in each call."""

import re
import secrets
from collections.abc import Callable, Mapping
from datetime import datetime
from functools import partial
from typing import Any
from zoneinfo import ZoneInfo

from obh_django.testing import (
    NOT_FOUND,
    Operation,
    Payment,
    Refused,
    Request,
    Response,
    Return,
    StandInBank,
    json_response,
)
from obh_django.testing.banks.base import MINUTE, UNKNOWN, host_of, number, random_digits, text

#: Each call has a status of its own for a merchant that it does not accept.
_NO_MERCHANT = "no merchant"
_MAX_PORTIONS = 10


class AsanPardakht(StandInBank):
    code = "asanpardakht"
    display_names = ("Asan Pardakht", "آسان پرداخت")
    refusals = {"revoked_key": 401, "inactive": _NO_MERCHANT, "provider_error": 574, "order_conflict": 489}
    receipt_length = 10
    verify_within = 15 * MINUTE
    usual_calls = ("open", "inquire", "verify", "settle")
    can_be_asked = True
    callback_names_payment = False
    splits = True
    not_secret = ("ASANPARDAKHT_CONFIGURATION_ID",)
    #: A token usually comes in quotes, as JSON.
    quotes_tokens = True
    #: One client puts the fields of a GET in its body.
    reads_body_of_get = False
    #: The only IBANs that may have a share. None allows any.
    registered_ibans: set[str] | None = None

    def credentials(self, merchant: str) -> dict[str, str]:
        return {
            "ASANPARDAKHT_CONFIGURATION_ID": self.derive_digits(merchant, "configuration", 6),
            "ASANPARDAKHT_USERNAME": f"shop{self.derive_digits(merchant, 'user', 7)}",
            "ASANPARDAKHT_PASSWORD": self.derive(merchant, "password").hex()[:14],
        }

    def route(self, request: Request) -> Operation | Response:
        in_query = request.method == "GET" and not (self.reads_body_of_get and request.body)
        fields: Mapping[str, Any] = request.query if in_query else request.json
        merchant = self.merchant_with(
            ASANPARDAKHT_CONFIGURATION_ID=str(number(fields.get("merchantConfigurationId"))),
            **_login(request),
        )
        call = partial(self._call, request, merchant)
        match request.method, *request.path:
            case ("POST",):
                token = request.form.get("RefId", "")
                return self.visit(request, token, {"RefId": token})
            case "GET", "v1", "Time":
                now = datetime.fromtimestamp(self.clock(), ZoneInfo("Asia/Tehran"))
                return json_response(200, f"{now:%Y%m%d %H%M%S}")
            case "POST", "v1", "Token":
                token = secrets.token_hex(10)
                return call("open", token, 473, lambda: self._token(merchant or "", token, fields))
            case "GET", "v1", "TranResult":
                sale = self.by_order(merchant, str(number(fields.get("localInvoiceId"))))
                return call("inquire", sale.token if sale else "", 471, lambda: self._result(sale))
            case "POST", "v1", "Verify" | "Settlement" | "Reverse" | "Cancel" as name:
                kind, work = {
                    "Verify": ("verify", self._verify),
                    "Settlement": ("settle", self._settle),
                    "Reverse": ("refund", self._reverse),
                    "Cancel": ("refund", self._cancel),
                }[name]
                # Any of the merchant's payments will do, whichever order it was for.
                sale = self.by_receipt(merchant, str(number(fields.get("payGateTranId"))))
                return call(
                    kind, sale.token if sale else "", 477, lambda: Response(work(sale) if sale else 471)
                )
        return NOT_FOUND

    def charge(self, payment: Payment) -> None:
        super().charge(payment)
        payment.reference_number = random_digits(12)

    def callback(self, payment: Payment, *, lapsed: bool) -> Return:
        fields = {"ReturningParams": secrets.token_urlsafe(48)}
        if payment.receipt:
            fields |= {"PayGateTranID": payment.receipt, "MerchantShaparakFee": "1200"}
        elif lapsed:
            fields["PayGateTranID"] = ""
        return Return("POST", payment.callback_url, fields)

    def _call(
        self,
        request: Request,
        merchant: str | None,
        kind: str,
        token: str,
        no_merchant: int,
        work: Callable[[], Response],
    ) -> Operation:
        def answer() -> Response:
            if not merchant:
                raise Refused(_NO_MERCHANT if self.merchant_with(**_login(request)) else 401)
            return work()

        statuses = {_NO_MERCHANT: no_merchant, UNKNOWN: 499}
        return self.operation(kind, token, answer, lambda no: Response(statuses.get(no.code, no.code)))

    def _token(self, merchant: str, token: str, fields: Mapping[str, Any]) -> Response:
        invoice, amount = number(fields.get("localInvoiceId")), number(fields.get("amountInRials"))
        for status, is_valid in {
            475: invoice,
            476: number(fields.get("serviceTypeId")) == 1 and "paymentId" in fields,
            485: re.fullmatch("20[0-9]{6} [0-9]{6}", text(fields.get("localDate"))),
            486: amount,
            488: host_of(fields.get("callbackURL")),
            489: not self.by_order(merchant, str(invoice)),
        }.items():
            if not is_valid:
                raise Refused(status)
        self.open(
            token=token,
            merchant=merchant,
            order_number=str(invoice),
            amount=amount,
            callback_url=fields["callbackURL"],
            shares=self._shares(fields.get("settlementPortions") or [], amount),
        )
        return json_response(200, token) if self.quotes_tokens else Response(200, token.encode())

    def _shares(self, portions: object, amount: int) -> dict[str, int]:
        if not isinstance(portions, list) or not all(isinstance(each, dict) for each in portions):
            raise Refused(400)
        shares = {text(each.get("iban")): number(each.get("amountInRials")) for each in portions}
        for status, is_valid in {
            491: len(portions) <= _MAX_PORTIONS,
            483: all(re.fullmatch("IR[0-9]{24}", iban) for iban in shares)
            and (self.registered_ibans is None or self.registered_ibans >= set(shares)),
            482: not shares or (all(shares.values()) and sum(shares.values()) == amount),
        }.items():
            if not is_valid:
                raise Refused(status)
        return shares

    def _result(self, sale: Payment | None) -> Response:
        """The answer is the same whether the money has since been verified or returned."""
        if not sale or not sale.receipt:
            raise Refused(472)
        result = {
            "cardNumber": sale.card,
            "rrn": sale.reference_number,
            "refID": sale.token,
            "amount": sale.amount,
            "payGateTranID": int(sale.receipt),
            "salesOrderID": int(sale.order_number),
            "serviceStatusCode": None,
        }
        return json_response(200, result)

    def _verify(self, sale: Payment) -> int:
        if sale.state != "paid":
            return _status(sale, verified=472, kept=473, returned=476)
        sale.state = "verified"
        return 200

    def _settle(self, sale: Payment) -> int:
        if sale.state != "verified":
            return _status(sale, paid=472, kept=474, returned=475)
        self.keep(sale)
        return 200

    def _reverse(self, sale: Payment) -> int:
        if sale.state != "paid":
            return _status(sale, verified=472, kept=474, returned=473)
        sale.state = "returned"
        return 200

    def _cancel(self, sale: Payment) -> int:
        if sale.state != "verified":
            return 499  # Its refusals are unknown.
        sale.state, sale.details["cancelled"] = "returned", True
        return 200


def _login(request: Request) -> dict[str, object]:
    return {"ASANPARDAKHT_USERNAME": request.headers["usr"], "ASANPARDAKHT_PASSWORD": request.headers["pwd"]}


def _status(sale: Payment, **by_state: int) -> int:
    return 478 if sale.details.get("cancelled") else by_state[sale.state]
