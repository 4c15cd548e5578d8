"""As much of a browser as a shop's pages need. It is cheap, since it shares the cores with the shop."""

import html
import json
import re
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from urllib.parse import urlencode, urlsplit

from obh_django.testing import Return

CSRF = "x" * 32
FORM = "application/x-www-form-urlencoded"


class Dropped(Exception):
    """The shop's worker died, or is not there yet."""


@dataclass(frozen=True)
class Page:
    status: int
    location: str
    body: str

    @property
    def refresh(self) -> tuple[int, str] | None:
        """After how many seconds the page loads which address."""
        found = re.search(r'http-equiv="refresh" content="(\d+); ?url=([^"]+)"', self.body)
        return (int(found[1]), html.unescape(found[2])) if found else None

    def way_to(self, site: str) -> tuple[str, dict[str, str] | None] | None:
        """The address on `site` to which the page sends its visitor, and the fields if it does so by a form."""
        if self.location.startswith(site):
            return self.location, None
        if not (found := re.search(f'(action|href)="({re.escape(site)}[^"]*)"', self.body)):
            return None
        inputs = re.findall(r'type="hidden" name="([^"]+)" value="([^"]*)"', self.body)
        fields = {name: html.unescape(value) for name, value in inputs} if found[1] == "action" else None
        return html.unescape(found[2]), fields


@dataclass(frozen=True)
class Browser:
    """It speaks only to this port on loopback, whatever host an address names."""

    port: int

    def get(self, url: str) -> Page:
        return self._request("GET", url)

    def post(self, url: str, **form: str) -> Page:
        return self._request("POST", url, urlencode(form))

    def come_back(self, back: Return) -> Page:
        if back.as_json:
            return self._request("POST", back.url, json.dumps(back.fields), "application/json")
        if back.method == "POST":
            return self._request("POST", back.url, urlencode(back.fields))
        return self.get(f"{back.url}?{urlencode(back.fields)}" if back.fields else back.url)

    def _request(self, method: str, url: str, body: str | None = None, content_type: str = FORM) -> Page:
        parts = urlsplit(url)
        headers = {
            "Accept": "text/html",
            "Cookie": f"csrftoken={CSRF}",
            "X-CSRFToken": CSRF,
            "Content-Type": content_type,
            "Connection": "close",
        }
        try:
            with closing(HTTPConnection("127.0.0.1", self.port, timeout=120)) as connection:
                connection.request(method, f"{parts.path}?{parts.query}", body, headers)
                response = connection.getresponse()
                page = Page(response.status, response.getheader("Location", ""), response.read().decode())
        except (OSError, HTTPException) as error:
            raise Dropped(type(error).__name__) from None
        if page.status >= 500:
            raise RuntimeError(f"{re.sub('[0-9a-f-]{36}', '<id>', parts.path)} answered {page.status}.")
        return page
