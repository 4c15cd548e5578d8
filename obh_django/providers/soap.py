"""SOAP 1.1, without a WSDL."""

import re
from collections.abc import Mapping
from xml.etree import ElementTree
from xml.sax.saxutils import escape, quoteattr

from obh_django.providers.bank import Bank
from obh_django.providers.errors import Unclear

_ENVELOPE = "http://schemas.xmlsoap.org/soap/envelope/"
_NOT_XML = re.compile(r"[\x00-\x1f\ud800-\udfff\ufffe\uffff]")


def call(
    bank: Bank,
    url: str,
    namespace: str,
    operation: str,
    fields: Mapping[str, object],
    *,
    action: str = "",
    qualified: bool = False,
) -> dict[str, str]:
    """Send `fields` in order, and return the text of each innermost element of the answer, by its name.

    A field may be a mapping of further fields. They are in `namespace` only if `qualified`. A fault is `Unclear`.
    """
    tag, declaration = (operation, "xmlns") if qualified else (f"bank:{operation}", "xmlns:bank")
    content = f"<{tag} {declaration}={quoteattr(namespace)}>{_elements(fields)}</{tag}>"
    envelope = f'<soap:Envelope xmlns:soap="{_ENVELOPE}"><soap:Body>{content}</soap:Body></soap:Envelope>'
    headers = {"Content-Type": "text/xml; charset=utf-8", "SOAPAction": f'"{action}"'}
    response = bank.post(url, envelope.encode(), headers=headers)

    body = _body(response.text)
    if (fault := body.find("{*}Fault")) is not None:
        raise Unclear("with a SOAP fault", fault.findtext("{*}faultstring"))
    if (answer := body.find(f"{{*}}{operation}Response")) is None or not len(answer):
        raise response.unreadable()
    return {each.tag.rpartition("}")[2]: (each.text or "").strip() for each in answer.iter() if not len(each)}


def _elements(value: object) -> str:
    if not isinstance(value, Mapping):
        return escape(_NOT_XML.sub(" ", str(value)))
    return "".join(f"<{name}>{_elements(inner)}</{name}>" for name, inner in value.items())


def _body(document: str) -> ElementTree.Element:
    """The Body element, or an empty one if `document` is anything but plain SOAP."""
    nothing = ElementTree.Element("Body")
    # Entities need a DTD, and only an encoding with NULs could hide one from this search.
    if "<!DOCTYPE" in document or "\0" in document:
        return nothing
    try:
        return next(ElementTree.fromstring(document).iterfind(f"{{{_ENVELOPE}}}Body"), nothing)
    except ElementTree.ParseError:
        return nothing
