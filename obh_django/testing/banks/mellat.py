"""Mellat (Behpardakht): SOAP calls, and money that is kept only once it is verified and then settled."""

import re
import secrets
from collections.abc import Callable
from functools import partial

from obh_django.testing import NOT_FOUND, Operation, Payment, Refused, Request, Response, Return, StandInBank
from obh_django.testing.banks import soap
from obh_django.testing.banks.base import MINUTE, host_of, number, random_digits

_LOGIN = {"terminalId": "long", "userName": "string", "userPassword": "string", "orderId": "long"}
_SALE = _LOGIN | {"saleOrderId": "long", "saleReferenceId": "long"}
_SERVICE = soap.Service(
    namespace="http://interfaces.core.sw.bps.com/",
    operations={
        "bpPayRequest": _LOGIN
        | {"amount": "long", "localDate": "string", "localTime": "string", "additionalData": "string"}
        | {"callBackUrl": "string", "payerId": "long", "mobileNo": "string"}
        | dict.fromkeys(("encPan", "panHiddenMode", "cartItem", "enc"), "string"),
        "bpVerifyRequest": _SALE,
        "bpSettleRequest": _SALE,
        "bpRefundRequest": _SALE | {"refundAmount": "long"},
    },
)
#: What verify and settle answer about a sale that is in each state, where they change nothing.
_CODES = {"paid": 44, "verified": 43, "kept": 45, "returned": 48}


class Mellat(StandInBank):
    code = "mellat"
    display_names = ("Mellat", "درگاه ملت")
    refusals = {"revoked_key": 24, "inactive": 21, "provider_error": 34, "order_conflict": 41}
    receipt_length = 12
    verify_within = 20 * MINUTE
    usual_calls = ("open", "verify", "settle")
    refunds = "partial"
    checks_owner = True
    not_secret = ("MELLAT_TERMINAL_ID", "MELLAT_USERNAME")

    def credentials(self, merchant: str) -> dict[str, str]:
        return {
            "MELLAT_TERMINAL_ID": self.derive_digits(merchant, "terminal", 7),
            "MELLAT_USERNAME": f"shop{self.derive_digits(merchant, 'user', 6)}",
            "MELLAT_PASSWORD": self.derive(merchant, "password").hex()[:16],
        }

    def route(self, request: Request) -> Operation | Response:
        match request.method, *request.path:
            case "GET", "services", "pgw" if request.query_string.lower() == "wsdl":
                wsdl = _SERVICE.wsdl(f"{self.url}/services/pgw")
                return Operation("wsdl", "", lambda fault: wsdl, faults=frozenset())
            case "POST", "services", "pgw":
                try:
                    return self._call(*_SERVICE.read(request))
                except soap.Fault as fault:
                    return fault.response()
            case "POST", "startpay.mellat":
                token = request.form.get("RefId", "")
                if (payment := self.by_token(token)) and "MobileNo" in request.form:
                    payment.details["saved_cards_of"] = request.form["MobileNo"]
                return self.visit(request, token, {"RefId": token})
        return NOT_FOUND

    def callback(self, payment: Payment, *, lapsed: bool) -> Return:
        fields = {"RefId": payment.token, "ResCode": "415" if lapsed else "17"}
        fields["SaleOrderId"] = payment.order_number
        if payment.receipt:
            fields |= {"ResCode": "0", "SaleReferenceId": payment.receipt, "CardHolderPan": payment.card}
            fields["FinalAmount"] = str(payment.amount)
        return Return("POST", payment.callback_url, fields)

    def _call(self, name: str, fields: dict[str, str]) -> Operation:
        terminal = fields["terminalId"]
        merchant = self.merchant_with(MELLAT_TERMINAL_ID=terminal)
        sale = self.by_order(merchant, fields.get("saleOrderId", ""))
        token = sale.token if sale else ""
        if name == "bpPayRequest":
            token = secrets.token_hex(8).upper()
        calls: dict[str, tuple[str, Callable[[str, dict[str, str]], str]]] = {
            "bpPayRequest": ("open", partial(self._pay, token)),
            "bpVerifyRequest": ("verify", self._verify),
            "bpSettleRequest": ("settle", self._settle),
            "bpRefundRequest": ("refund", self._refund),
        }
        kind, work = calls[name]

        def answer() -> Response:
            if not merchant:
                raise Refused(21)
            login = {"MELLAT_USERNAME": fields["userName"], "MELLAT_PASSWORD": fields["userPassword"]}
            if not self.merchant_with(MELLAT_TERMINAL_ID=terminal, **login):
                raise Refused(24)
            return _SERVICE.answer(name, work(merchant, fields))

        return self.operation(kind, token, answer, lambda refused: _SERVICE.answer(name, str(refused.code)))

    def _pay(self, token: str, merchant: str, fields: dict[str, str]) -> str:
        for code, is_valid in {
            25: number(fields["amount"]),
            35: re.fullmatch("20[0-9]{6} [0-9]{6}", f"{fields['localDate']} {fields['localTime']}"),
            32: len(fields["additionalData"]) <= 1000 and re.fullmatch("(989[0-9]{9})?", fields["mobileNo"]),
            62: host_of(fields["callBackUrl"]),
            41: not self.by_order(merchant, fields["orderId"]),
        }.items():
            if not is_valid:
                raise Refused(code)
        self.open(
            token=token,
            merchant=merchant,
            order_number=fields["orderId"],
            amount=int(fields["amount"]),
            callback_url=fields["callBackUrl"],
            description=fields["additionalData"],
            national_id=fields["enc"] and _national_id(fields["enc"]),
        )
        return f"0,{token}"

    def _verify(self, merchant: str, fields: dict[str, str]) -> str:
        sale = self._sale(merchant, fields)
        if sale.state != "paid":
            return str(_CODES[sale.state])
        sale.state = "verified"
        return "0"

    def _settle(self, merchant: str, fields: dict[str, str]) -> str:
        sale = self._sale(merchant, fields)
        if sale.state != "verified":
            return str(_CODES[sale.state])
        self.keep(sale)
        return "0"

    def _refund(self, merchant: str, fields: dict[str, str]) -> str:
        sale, amount = self._sale(merchant, fields), number(fields["refundAmount"])
        for code, is_valid in {
            41: not self.by_order(merchant, fields["orderId"]),
            42: sale.state == "kept",
            25: amount,
            19: amount <= sale.amount - sale.refunded,
        }.items():
            if not is_valid:
                raise Refused(code)
        self.use_order_number(sale, fields["orderId"])
        self.refund(sale, amount, tracking := random_digits(12), fields["orderId"])
        return f"0,{tracking}"

    def _sale(self, merchant: str, fields: dict[str, str]) -> Payment:
        sale = self.by_receipt(merchant, fields["saleReferenceId"])
        if not sale or sale.order_number != fields["saleOrderId"]:
            raise Refused(42)
        return sale


def _national_id(encrypted: str) -> str:
    """One block of DES under the guide's key. In hex, it holds the ten digits and their padding."""
    # Only a shop that sends a national id has this package.
    from cryptography.hazmat.decrepit.ciphers.algorithms import TripleDES
    from cryptography.hazmat.primitives.ciphers import Cipher, modes

    if not re.fullmatch("[0-9A-Fa-f]{16}", encrypted):
        raise Refused(32)
    decryptor = Cipher(TripleDES(bytes.fromhex("2C7D202B960A96AA" * 3)), modes.ECB()).decryptor()
    if not (found := re.fullmatch("([0-9]{10})030303", decryptor.update(bytes.fromhex(encrypted)).hex())):
        raise Refused(32)
    return found[1]
