"""As much of SOAP 1.1 as Mellat uses: flat requests, each answered with one string."""

import re
from dataclasses import dataclass
from xml.etree import ElementTree
from xml.sax.saxutils import escape

from obh_django.testing.web import Request, Response

_ENVELOPE = "http://schemas.xmlsoap.org/soap/envelope/"
_XML = {"Content-Type": "text/xml; charset=utf-8"}


class Fault(Exception):
    def response(self) -> Response:
        reason = f"<faultcode>soap:Client</faultcode><faultstring>{escape(str(self))}</faultstring>"
        return _envelope(500, f"<soap:Fault>{reason}</soap:Fault>")


@dataclass(frozen=True)
class Service:
    namespace: str
    #: Each operation's fields, in order, with their types. A `string` may be left out; a `long` may not.
    operations: dict[str, dict[str, str]]

    def read(self, request: Request) -> tuple[str, dict[str, str]]:
        """Return the operation's name and all its fields, or raise a Fault."""
        if request.headers.get_content_type() != "text/xml" or request.headers["SOAPAction"] != '""':
            raise Fault("A request needs the type text/xml and an empty, quoted SOAPAction.")
        try:
            call = ElementTree.fromstring(request.body).find(f"{{{_ENVELOPE}}}Body/{{{self.namespace}}}*")
        except ElementTree.ParseError as error:
            raise Fault(f"The XML cannot be read: {error}") from None
        if call is None or (name := call.tag.partition("}")[2]) not in self.operations:
            raise Fault("The operation was not recognised.")

        types, given = self.operations[name], {child.tag: child.text or "" for child in call}
        if [child.tag for child in call] != [field for field in types if field in given]:
            raise Fault(f"Unmarshalling Error: expected {', '.join(types)}, unqualified and in that order.")
        fields = dict.fromkeys(types, "") | given
        for field, value in fields.items():
            if types[field] == "long":
                if not re.fullmatch("-?[0-9]{1,19}", value) or abs(int(value)) >= 2**63:
                    raise Fault(f"Unmarshalling Error: {field} is not a number.")
                fields[field] = str(int(value))
        return name, fields

    def answer(self, name: str, result: str) -> Response:
        tag = f"ns2:{name}Response"
        return _envelope(200, f'<{tag} xmlns:ns2="{self.namespace}"><return>{result}</return></{tag}>')

    def wsdl(self, address: str) -> Response:
        elements = messages = operations = bindings = ""
        for name, fields in self.operations.items():
            for message, children in ((name, fields), (f"{name}Response", {"return": "string"})):
                sequence = "".join(
                    f'<xs:element name="{child}" type="xs:{kind}" minOccurs="{int(kind == "long")}"/>'
                    for child, kind in children.items()
                )
                elements += f"""<xs:element name="{message}">
                  <xs:complexType><xs:sequence>{sequence}</xs:sequence></xs:complexType></xs:element>"""
                messages += f"""<message name="{message}">
                  <part name="parameters" element="tns:{message}"/></message>"""
            operations += f"""<operation name="{name}">
              <input message="tns:{name}"/><output message="tns:{name}Response"/></operation>"""
            bindings += f"""<operation name="{name}"><soap:operation soapAction=""/>
              <input><soap:body use="literal"/></input><output><soap:body use="literal"/></output></operation>"""
        document = f"""<definitions xmlns="http://schemas.xmlsoap.org/wsdl/"
            xmlns:soap="http://schemas.xmlsoap.org/wsdl/soap/" xmlns:xs="http://www.w3.org/2001/XMLSchema"
            xmlns:tns="{self.namespace}" targetNamespace="{self.namespace}">
          <types><xs:schema targetNamespace="{self.namespace}">{elements}</xs:schema></types>
          {messages}
          <portType name="Gateway">{operations}</portType>
          <binding name="Binding" type="tns:Gateway">
            <soap:binding style="document" transport="http://schemas.xmlsoap.org/soap/http"/>{bindings}
          </binding>
          <service name="Service">
            <port name="Port" binding="tns:Binding"><soap:address location="{address}"/></port>
          </service>
        </definitions>"""
        return Response(200, document.encode(), _XML)


def _envelope(status: int, content: str) -> Response:
    document = f'<soap:Envelope xmlns:soap="{_ENVELOPE}"><soap:Body>{content}</soap:Body></soap:Envelope>'
    return Response(status, document.encode(), _XML)
