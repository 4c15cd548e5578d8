"""Pasargad (PEP): JSON calls behind a short login, and an inquiry that may call a paid sale "unknown"."""

import re
import secrets
from collections.abc import Callable
from functools import partial
from typing import Any

from obh_django.testing import (
    NOT_FOUND,
    Mode,
    Operation,
    Payment,
    Refused,
    Request,
    Response,
    Return,
    StandInBank,
    json_response,
)
from obh_django.testing.banks.base import MINUTE, host_of, number, text

_LOGIN_LASTS = 10 * MINUTE
#: The HTTP status that goes with a result. Other refusals come with 400.
_STATUSES = {401: 401, 500: 500, 13008: 200, 13029: 200}


class Pasargad(StandInBank):
    code = "pasargad"
    display_names = ("Pasargad", "پرداخت الکترونیک پاسارگاد")
    refusals = {"revoked_key": 13352, "inactive": 13300, "provider_error": 13005, "order_conflict": 13003}
    #: None plays a terminal that confirms a payment which the shop has not verified.
    verify_within: int | None = 10 * MINUTE
    can_be_asked = True
    refunds = "whole"
    refund_within: int = 25 * MINUTE
    checks_owner = True
    splits = True
    checks_owner_of_split = False
    not_secret = ("PASARGAD_TERMINAL_ID",)
    #: An inquiry may also show a payment that is not yet verified as 0.
    paid_status = 2
    #: A repeated verify may also be answered as the first was, with 0.
    repeat_code = 13428
    #: A page that is not paid may also be answered with 13018, 13021, 13022 or 13045.
    unpaid_code = 13016
    modes = {"other_codes": Mode(settings={}, quirks={"unpaid_code": 13022})}

    def __init__(self, url: str, clock: Callable[[], float]) -> None:
        super().__init__(url, clock)
        #: Each access token's merchant, and when it expires.
        self.logins: dict[str, tuple[str, float]] = {}

    def credentials(self, merchant: str) -> dict[str, str]:
        return {
            "PASARGAD_TERMINAL_ID": self.derive_digits(merchant, "terminal", 8),
            "PASARGAD_USERNAME": f"ERP_{self.derive_digits(merchant, 'user', 7)}",
            "PASARGAD_PASSWORD": self.derive(merchant, "password").hex()[:12],
        }

    def route(self, request: Request) -> Operation | Response:
        fields = request.json
        match request.method, *request.path:
            case "POST", "token", "getToken":
                return self.operation("login", "", lambda: self._log_in(fields), _refuse)
            case "POST", "api", "payment", *path:
                return self._call(request, "/".join(path))
            case _, token:
                return self.visit(request, token)
        return NOT_FOUND

    def trace_number(self, payment: Payment) -> str:
        return _track_id(payment)

    def callback(self, payment: Payment, *, lapsed: bool) -> Return:
        unpaid = "expire" if lapsed else "failed" if payment.wrong_owner else "cancel"
        fields = {
            "invoiceId": payment.order_number,
            "status": "success" if payment.receipt else unpaid,
            "referenceNumber": payment.receipt,
            "trackId": _track_id(payment),
        }
        return Return("GET", payment.callback_url, fields)

    def _log_in(self, fields: dict[str, Any]) -> Response:
        login = {"PASARGAD_USERNAME": fields.get("username"), "PASARGAD_PASSWORD": fields.get("password")}
        if not (merchant := self.merchant_with(**login)):
            raise Refused(13352)
        token = f"eyJ{secrets.token_urlsafe(60)}"
        self.logins[token] = merchant, self.clock() + _LOGIN_LASTS
        return _success(token=token)

    def _call(self, request: Request, name: str) -> Operation | Response:
        fields = request.json
        merchant, expires_at = self.logins.get(request.bearer, ("", 0))
        sale = self.by_order(
            merchant, text(fields.get("invoiceId" if name == "payment-inquiry" else "invoice"))
        )
        new_token = secrets.token_hex(20) + "000000006217318"
        calls: dict[str, tuple[str, Callable[[], Response]]] = {
            "purchase": ("open", partial(self._purchase, merchant, new_token, fields, is_split=False)),
            "multiacc/purchase": (
                "open",
                partial(self._purchase, merchant, new_token, fields, is_split=True),
            ),
            "payment-inquiry": ("inquire", lambda: self._inquire(sale, fields)),
            "verify-payment": ("verify", lambda: self._verify(_named(sale, fields))),
            "confirm-transactions": ("verify", lambda: self._confirm(_named(sale, fields))),
            "reverse-transactions": ("refund", lambda: self._reverse(_named(sale, fields))),
        }
        if name not in calls:
            return NOT_FOUND
        # A stale login is turned away at the door, so it is no call and uses up no fault.
        if not merchant or self.clock() > expires_at:
            return _refuse(Refused(13008 if merchant else 401))
        kind, work = calls[name]
        if kind == "open":
            return self.operation(kind, new_token, work, _refuse, url_key="url")
        return self.operation(kind, sale.token if sale else "", work, _refuse)

    def _purchase(self, merchant: str, token: str, fields: dict[str, Any], *, is_split: bool) -> Response:
        invoice, amount = text(fields.get("invoice")), fields.get("amount")
        terminal = fields.get("terminalNumber")
        service = ("9", "MULTIACCPURCHASE") if is_split else ("8", "PURCHASE")
        # A split has no such field, so it would be passed over without a word.
        national_id = "" if is_split else text(fields.get("nationalCode"))
        for code, is_valid in {
            13000: invoice
            and text(fields.get("invoiceDate"))
            and (str(fields.get("serviceCode")), fields.get("serviceType")) == service
            and type(amount) is type(terminal) is int,
            13399: str(terminal) == self.merchants[merchant]["PASARGAD_TERMINAL_ID"],
            13055: number(amount),
            13028: host_of(fields.get("callbackApi")),
            13302: re.fullmatch("([0-9]{10})?", national_id),
            13003: not self.by_order(merchant, invoice),
        }.items():
            if not is_valid:
                raise Refused(code)
        self.open(
            token=token,
            merchant=merchant,
            order_number=invoice,
            amount=amount,
            callback_url=fields["callbackApi"],
            description=text(fields.get("description")),
            national_id=national_id,
            shares=_shares(fields.get("sheba"), fields.get("sharedValue"), number(amount))
            if is_split
            else {},
            details={"mobile": text(fields.get("mobileNumber"))},
        )
        return _success(data={"urlId": token, "url": f"{self.url}/{token}"})

    def _inquire(self, sale: Payment | None, fields: dict[str, Any]) -> Response:
        if not sale:
            raise Refused(13016)
        status = self._status(sale)
        if status == 13034 and fields.get("checkVerify") is not True:
            status = self.paid_status
        details = _receipt(sale) | {"cardNumber": sale.card} if sale.receipt else {}
        return _success(data={"status": status, **details})

    def _verify(self, sale: Payment) -> Response:
        status = self._status(sale)
        if status == 13034 and self.repeat_code:
            raise Refused(self.repeat_code)
        if status == 13033 and not sale.refunded and "reversed" not in sale.details:
            raise Refused(13075)
        if status not in (self.paid_status, 13034):
            raise Refused(status)
        self.keep(sale)
        return _success(data=_receipt(sale) | {"maskedCardNumber": sale.card})

    def _confirm(self, sale: Payment) -> Response:
        if (status := self._status(sale)) not in (self.paid_status, 13034):
            raise Refused(status)
        self.keep(sale)
        sale.details["confirmed"] = True
        return _success(data=_receipt(sale) | {"maskedCardNumber": sale.card})

    def _reverse(self, sale: Payment) -> Response:
        status = self._status(sale)
        if status == 13033 or "confirmed" in sale.details:
            raise Refused(13046)
        if status not in (self.paid_status, 13034):
            raise Refused(13076 if status == 13029 else status)
        if sale.is_kept:
            self.refund(sale, sale.amount)
        else:
            sale.state, sale.details["reversed"] = "returned", True
        return _success()

    def _status(self, sale: Payment) -> int:
        """Pasargad confirms a sale by itself once the time for a reversal has passed."""
        if sale.paid_at is None:
            return 13025 if sale.wrong_owner else self.unpaid_code
        if sale.state == "returned" or sale.refunded:
            return 13033
        if "confirmed" in sale.details or (sale.is_kept and self.clock() > sale.paid_at + self.refund_within):
            return 13029
        return 13034 if sale.state == "kept" else self.paid_status


def _named(sale: Payment | None, fields: dict[str, Any]) -> Payment:
    if not sale:
        raise Refused(13016)
    if fields.get("urlId") != sale.token:
        raise Refused(13009)
    return sale


def _shares(ibans: object, values: object, amount: int) -> dict[str, int]:
    if not (isinstance(ibans, list) and isinstance(values, list) and 1 <= len(ibans) == len(values) <= 10):
        raise Refused(13416)
    if not all(re.fullmatch("[0-9]{24}", text(iban)) for iban in ibans):
        raise Refused(13403)
    # A value of up to 100 is a percentage.
    rials = [each if each > 100 else amount * each // 100 for each in map(number, map(text, values))]
    if sum(rials) != amount:
        raise Refused(13416)
    return {f"IR{iban}": share for iban, share in zip(ibans, rials, strict=True)}


def _track_id(sale: Payment) -> str:
    return sale.receipt[-6:]


def _receipt(sale: Payment) -> dict[str, object]:
    return {
        "invoice": sale.order_number,
        "amount": sale.amount,
        "referenceNumber": sale.receipt,
        "trackId": _track_id(sale),
    }


def _success(**fields: object) -> Response:
    return json_response(200, {"resultMsg": "Successful", "resultCode": 0, **fields})


def _refuse(refused: Refused) -> Response:
    document = {"resultMsg": "Request failed", "resultCode": refused.code}
    return json_response(_STATUSES.get(refused.code, 400), document)
