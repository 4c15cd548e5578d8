"""Calls and callbacks as text that is fit for a bug report: no credentials, tokens, mobiles, ids or card data."""

import json
import re
from collections.abc import Iterable, Mapping

from obh_django.text import one_line, without_secrets

_WORDS = "pan card accno hash mobile cell token ticket password username signdata merchant terminal seller supplier"
_PRIVATE = rf"(?:\w*(?:{_WORDS.replace(' ', '|')}|acceptor|national|secret|phrase)\w*|enc)"
_IN_QUERY = re.compile(rf"([?&]{_PRIVATE}=)[^&\s\"]+", re.IGNORECASE)
_IN_JSON = re.compile(rf'("{_PRIVATE}"\s*:\s*)("(?:[^"\\]|\\.)*"|[0-9]+)', re.IGNORECASE)
_IN_XML = re.compile(rf"(<{_PRIVATE}>)[^<]+", re.IGNORECASE)
_CARD = re.compile(r"(?<![0-9])[0-9]{4,6}[-0-9]{0,3}[*xX][-*xX]{3,}[0-9]{4}(?![0-9])")
_CALLBACK_ID = re.compile(r"(?<=/callback/)[0-9a-f-]{36}")
MAX_LENGTH = 3000


def of_body(body: bytes | str | None, secrets: Iterable[str]) -> str:
    text = body.decode(errors="replace") if isinstance(body, bytes) else body or ""
    text = _IN_XML.sub(r"\1[removed]", _IN_JSON.sub(r'\1"[removed]"', text))
    text = _IN_QUERY.sub(r"\1[removed]", text)
    text = _CALLBACK_ID.sub("[id]", _CARD.sub("[card]", without_secrets(text, secrets)))
    return one_line(text, MAX_LENGTH)


def of_fields(fields: Mapping[str, str], secrets: Iterable[str]) -> str:
    return of_body(json.dumps(dict(fields), ensure_ascii=False), secrets)
