"""What sent a request, and how to move it on: a browser's own navigation, htmx, Turbo, or another client."""

import re
from urllib.parse import urlsplit

from django.http import HttpRequest, HttpResponse, HttpResponseRedirect

_TURBO_STREAM = "text/vnd.turbo-stream.html"


class ShopRedirect(HttpResponseRedirect):
    """To a `success_url` or a `failure_url`. Checkout has checked its scheme, which may be an app's."""

    def __init__(self, url: str) -> None:
        self.allowed_schemes = [urlsplit(url).scheme]
        super().__init__(url)


def is_browser(request: HttpRequest) -> bool:
    return "text/html" in request.headers.get("Accept", "") or is_htmx(request)


def is_htmx(request: HttpRequest) -> bool:
    return request.headers.get("HX-Request") == "true"


def is_in_background(request: HttpRequest) -> bool:
    """Whether a script is fetching the page, and so cannot follow it to another origin."""
    return is_htmx(request) or "X-Turbo-Request-Id" in request.headers


def redirect(request: HttpRequest, url: str) -> HttpResponse:
    return HttpResponse(headers={"HX-Redirect": url}) if is_htmx(request) else ShopRedirect(url)


def shows_in_place(request: HttpRequest) -> bool:
    return is_htmx(request) or _TURBO_STREAM in request.headers.get("Accept", "")


def in_place(request: HttpRequest, page: HttpResponse) -> HttpResponse:
    """Have htmx or Turbo show a whole page in answer to a form, whatever part that form was to replace."""
    if is_htmx(request):
        page.status_code = 200  # htmx shows no other.
        page["HX-Retarget"], page["HX-Reswap"], page["HX-Push-Url"] = "body", "innerHTML", "false"
        page["HX-Reselect"] = ":not(* *)"  # The whole body, in place of the form's own hx-select.
    elif shows_in_place(request):
        body = re.sub(r"(?is)<head[\s>].*?</head>", "", page.text, count=1)
        page.content = (
            f'<turbo-stream action="update" targets="body"><template>{body}</template></turbo-stream>'
        )
        page["Content-Type"] = f"{_TURBO_STREAM}; charset={page.charset}"
    return page
