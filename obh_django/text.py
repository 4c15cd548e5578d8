"""Text from outside, made regular."""

import json
import re
import unicodedata
from collections.abc import Iterable
from html import escape
from urllib.parse import quote_plus, urlsplit

from django.utils.encoding import iri_to_uri

MAX_URL_LENGTH = 2048
_MOBILE = re.compile(r"(?<![0-9A-Za-z])(\+?98|0)9[0-9]{9}(?![0-9A-Za-z])")


def as_typed(text: str) -> str:
    """Give `text` ASCII digits, and drop its spaces and invisible direction marks."""
    if text.isascii():
        return "".join(text.split())
    return "".join(
        str(unicodedata.decimal(char, char))
        for char in text
        if not char.isspace() and unicodedata.category(char) != "Cf"
    )


def one_line(text: str, limit: int) -> str:
    """Make `text` fit any database column and unable to forge a line of a log."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]", " ", text[:limit]).strip()


def without_secrets(text: str, secrets: Iterable[str]) -> str:
    """For an error's words. Mobile numbers go too."""
    spellings = {each for secret in secrets if secret for each in _spellings(secret)}
    for secret in sorted(spellings, key=len, reverse=True):
        text = text.replace(secret, "[secret]")
    return _MOBILE.sub("[mobile]", text)


def _spellings(secret: str) -> list[str]:
    """As it is, and as it would stand in JSON, XML, a URL or a repr."""
    in_url = quote_plus(secret, errors="replace")
    return [secret, json.dumps(secret)[1:-1], escape(secret, quote=False), in_url, repr(secret)[1:-1]]


def field_text(value: object, limit: int = 64) -> str:
    """A field of an answer that may come as text or as a whole number. Anything else is dropped."""
    return one_line(str(value), limit) if type(value) in (str, int) else ""


def redirect_target(url: str, app_schemes: Iterable[str] = (), limit: int = MAX_URL_LENGTH) -> str | None:
    """Return `url` ready for a Location header, if it is a path, an http(s) URL or a link into an app."""
    if "\\" in url or one_line(url, limit) != url:
        return None
    try:
        parts = urlsplit(url)
    except ValueError:
        return None
    is_absolute = parts.hostname if parts.scheme in {"http", "https"} else parts.scheme in app_schemes
    is_path = url.startswith("/") and not url.startswith("//")
    url = iri_to_uri(url)
    return url if (is_absolute or is_path) and len(url) <= limit else None


def absolute_url(url: str, limit: int = MAX_URL_LENGTH) -> str | None:
    return None if url.startswith("/") else redirect_target(url, limit=limit)
