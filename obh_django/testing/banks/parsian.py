"""Parsian (PEC): three SOAP services, and a confirmation that names a payment by its token alone."""

import re
from typing import NamedTuple
from xml.etree import ElementTree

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
)
from obh_django.testing.banks.base import MINUTE, host_of, number, random_digits
from obh_django.testing.banks.soap import Fault

_ENVELOPE = "http://schemas.xmlsoap.org/soap/envelope/"
_XML = {"Content-Type": "text/xml; charset=utf-8"}


class _Service(NamedTuple):
    """One operation, with the types of its fields and of its answer's."""

    namespace: str
    operation: str
    fields: dict[str, str]
    results: dict[str, str]

    def read(self, request: Request) -> dict[str, str]:
        action = f'"{self.namespace}/{self.operation}"'
        if request.headers.get_content_type() != "text/xml" or request.headers["SOAPAction"] != action:
            raise Fault("Server did not recognize the value of HTTP Header SOAPAction.")
        try:
            envelope = ElementTree.fromstring(request.body)
        except ElementTree.ParseError as error:
            raise Fault(f"Server was unable to read request: {error}") from None
        data = envelope.find(f"{{{_ENVELOPE}}}Body/{self.operation}/requestData", {"": self.namespace})
        if data is None:
            raise Fault("The request has no requestData in the service's namespace.")
        # A field in any other namespace is passed over without a word.
        fields = {name: data.findtext(f"{{{self.namespace}}}{name}", "") for name in self.fields}
        for name, value in fields.items():
            if self.fields[name] == "long" and not re.fullmatch("(-?[0-9]{1,19})?", value):
                raise Fault(f"Server was unable to read request: {name} is not a number.")
        return fields

    def answer(self, **given: object) -> Response:
        """A number is always there, as 0 if it has no value. Text is left out."""
        values = {name: 0 for name, kind in self.results.items() if kind != "string"} | given
        content = "".join(f"<{name}>{values[name]}</{name}>" for name in self.results if name in values)
        document = f"""<soap:Envelope xmlns:soap="{_ENVELOPE}"><soap:Body>
          <{self.operation}Response xmlns="{self.namespace}">
            <{self.operation}Result>{content}</{self.operation}Result>
          </{self.operation}Response>
        </soap:Body></soap:Envelope>"""
        return Response(200, document.encode(), _XML)

    def wsdl(self, address: str) -> Response:
        name = self.operation
        document = f"""<definitions xmlns="http://schemas.xmlsoap.org/wsdl/" xmlns:own="{self.namespace}"
            xmlns:soap="http://schemas.xmlsoap.org/wsdl/soap/" xmlns:s="http://www.w3.org/2001/XMLSchema"
            targetNamespace="{self.namespace}">
          <types><s:schema elementFormDefault="qualified" targetNamespace="{self.namespace}">
            {_schema(name, {"requestData": self.fields})}
            {_schema(f"{name}Response", {f"{name}Result": self.results})}
          </s:schema></types>
          <message name="In"><part name="parameters" element="own:{name}"/></message>
          <message name="Out"><part name="parameters" element="own:{name}Response"/></message>
          <portType name="Soap">
            <operation name="{name}"><input message="own:In"/><output message="own:Out"/></operation>
          </portType>
          <binding name="Soap" type="own:Soap">
            <soap:binding transport="http://schemas.xmlsoap.org/soap/http"/>
            <operation name="{name}"><soap:operation soapAction="{self.namespace}/{name}" style="document"/>
              <input><soap:body use="literal"/></input><output><soap:body use="literal"/></output>
            </operation>
          </binding>
          <service name="Service">
            <port name="Soap" binding="own:Soap"><soap:address location="{address}"/></port>
          </service>
        </definitions>"""
        return Response(200, document.encode(), _XML)


def _schema(name: str, kind: object) -> str:
    if not isinstance(kind, dict):
        return f'<s:element name="{name}" type="s:{kind}" minOccurs="{int(kind != "string")}"/>'
    children = "".join(_schema(*child) for child in kind.items())
    return f'<s:element name="{name}"><s:complexType><s:sequence>{children}</s:sequence></s:complexType></s:element>'


_BY_TOKEN = {"LoginAccount": "string", "Token": "long"}
_SALE = _Service(
    "https://pec.Shaparak.ir/NewIPGServices/Sale/SaleService",
    "SalePaymentRequest",
    {"LoginAccount": "string", "Amount": "long", "OrderId": "long", "CallBackUrl": "string"}
    | {"AdditionalData": "string", "Originator": "string"},
    {"Token": "long", "Message": "string", "Status": "short"},
)
_CONFIRM = _Service(
    "https://pec.Shaparak.ir/NewIPGServices/Confirm/ConfirmService",
    "ConfirmPayment",
    _BY_TOKEN,
    {"Status": "short", "CardNumberMasked": "string", "RRN": "long", "Token": "long"},
)
_REVERSAL = _Service(
    "https://pec.Shaparak.ir/NewIPGServices/Reversal/ReversalService",
    "ReversalRequest",
    _BY_TOKEN,
    {"Status": "short", "Message": "string", "Token": "long"},
)
_SERVICES = {
    "Sale/SaleService.asmx": _SALE,
    "Confirm/ConfirmService.asmx": _CONFIRM,
    "Reverse/ReversalService.asmx": _REVERSAL,
}


class Parsian(StandInBank):
    code = "parsian"
    display_names = ("Parsian", "تجارت الکترونیک پارسیان")
    refusals = {"revoked_key": -126, "inactive": -100, "provider_error": -1, "order_conflict": -112}
    verify_within = 15 * MINUTE
    early_verify_spoils = True
    states_returns = False
    refunds = "whole"
    #: Parsian counts it from the opening.
    refund_within: int = 20 * MINUTE
    #: A repeated confirmation may also be answered with 2, -1532 or -1505.
    repeat_status = -1533
    #: The confirmation of money that has gone back may also be answered with -1551 or -102.
    returned_status = -1531
    #: Either service can be switched off for a terminal.
    confirms = True
    reverses = True
    modes = {
        "other_codes": Mode(
            settings={}, quirks={"repeat_status": -1532, "returned_status": -1551, "states_returns": True}
        )
    }

    def credentials(self, merchant: str) -> dict[str, str]:
        return {"PARSIAN_LOGIN_ACCOUNT": self.derive(merchant, "login").hex()[:20]}

    def route(self, request: Request) -> Operation | Response:
        if request.path == ("NewIPG",):
            return self.visit(request, request.query.get("Token", ""))
        path = "/".join(request.path[1:])
        if request.path[:1] != ("NewIPGServices",) or not (service := _SERVICES.get(path)):
            return NOT_FOUND
        if request.method == "GET":
            is_wsdl = request.query_string.lower() == "wsdl"
            return service.wsdl(f"{self.url}/NewIPGServices/{path}") if is_wsdl else NOT_FOUND
        try:
            return self._call(service, service.read(request))
        except Fault as fault:
            return fault.response()

    def trace_number(self, payment: Payment) -> str:
        return payment.receipt[-6:]

    def callback(self, payment: Payment, *, lapsed: bool) -> Return:
        fields = {"Token": payment.token, "OrderId": payment.order_number}
        if not payment.receipt:
            return Return("POST", payment.callback_url, fields | {"status": "-130" if lapsed else "-138"})
        fields |= {
            "status": "0",
            "RRN": payment.receipt,
            "Amount": f"{payment.amount:,}",
            "STraceNo": self.trace_number(payment),
            "HashCardNumber": self.derive(payment.card, "card").hex().upper(),
        }
        return Return("POST", payment.callback_url, fields)

    def _call(self, service: _Service, fields: dict[str, str]) -> Operation:
        token = random_digits(15) if service is _SALE else fields["Token"]
        kind, work = {
            _SALE.operation: ("open", self._sell),
            _CONFIRM.operation: ("verify", self._confirm),
            _REVERSAL.operation: ("refund", self._reverse),
        }[service.operation]

        def answer() -> Response:
            if not (merchant := self.merchant_with(PARSIAN_LOGIN_ACCOUNT=fields["LoginAccount"])):
                raise Refused(-126)
            return work(merchant, fields | {"Token": token})

        return self.operation(
            kind,
            token,
            answer,
            lambda refused: service.answer(Status=refused.code, Message="درخواست پذیرفته نشد"),
        )

    def _sell(self, merchant: str, fields: dict[str, str]) -> Response:
        order_number, amount = str(number(fields["OrderId"])), number(fields["Amount"])
        for status, is_valid in {
            -132: amount >= 1000,
            -113: order_number != "0" and host_of(fields["CallBackUrl"]),
            -116: len(fields["AdditionalData"]) <= 500 and len(fields["Originator"]) <= 50,
            -112: not self.by_order(merchant, order_number),
        }.items():
            if not is_valid:
                raise Refused(status)
        self.open(
            token=fields["Token"],
            merchant=merchant,
            order_number=order_number,
            amount=amount,
            callback_url=fields["CallBackUrl"],
            keeps_unverified=not self.confirms,
            details={"mobile": fields["Originator"]},
        )
        return _SALE.answer(Token=fields["Token"], Message="عملیات موفق")

    def _confirm(self, merchant: str, fields: dict[str, str]) -> Response:
        if not self.confirms:
            raise Refused(-107)
        payment = self._payment(merchant, fields["Token"])
        if payment.is_open:  # An early confirmation may spoil the token, so here it does.
            payment.state = "cancelled"
        if payment.state == "kept" and not payment.refunded:
            return _CONFIRM.answer(Status=self.repeat_status, Token=payment.token)
        if payment.state != "paid":
            raise Refused(self.returned_status if payment.receipt else -1531)
        self.keep(payment)
        return _CONFIRM.answer(CardNumberMasked=payment.card, RRN=payment.receipt, Token=payment.token)

    def _reverse(self, merchant: str, fields: dict[str, str]) -> Response:
        payment = self._payment(merchant, fields["Token"])
        for status, is_valid in {
            -108: self.reverses,
            -1550: payment.receipt,
            -1551: payment.state != "returned" and not payment.refunded,
            -1549: self.clock() <= payment.opened_at + self.refund_within,
        }.items():
            if not is_valid:
                raise Refused(status)
        if payment.is_kept:
            self.refund(payment, payment.amount)
        else:
            payment.state = "returned"
        return _REVERSAL.answer(Token=payment.token)

    def _payment(self, merchant: str, token: str) -> Payment:
        if not (payment := self.by_token(token)):
            raise Refused(-1528)
        if payment.merchant != merchant:
            raise Refused(-1530)
        return payment
