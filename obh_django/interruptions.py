"""The pages for a checkout that an open payment has stopped.

Their button sends the customer's own form to the shop's view again. So the view needs no change, and what is charged is
the price that it works out then.
"""

from dataclasses import asdict, dataclass
from datetime import timedelta
from typing import Self

from django.core import signing
from django.http import HttpRequest, HttpResponse
from django.urls import reverse
from django.utils import translation
from django.utils.http import escape_leading_slashes

from obh_django import pages
from obh_django.models import PaymentAttempt

#: The field with which a customer asks to start over.
START_OVER = "obh_start_over"

_COOKIE = "obh_interrupted"
_COOKIE_AGE = timedelta(minutes=15)
_MAX_COOKIE_LENGTH = 3800
_FORM_TYPES = ("application/x-www-form-urlencoded", "multipart/form-data")


@dataclass(frozen=True)
class Interruption:
    #: The open payment could not be checked. Otherwise it has other details.
    is_unchecked: bool = False
    public_id: str | None = None
    #: What this checkout asked for.
    amount: int | None = None
    language: str | None = None
    form: dict[str, object] | None = None

    @classmethod
    def of(
        cls, request: HttpRequest, attempt: PaymentAttempt | None, amount: int, *, is_unchecked: bool
    ) -> Self:
        public_id = str(attempt.public_id) if attempt else None
        return cls(is_unchecked, public_id, amount, translation.get_language(), _form_of(request))

    def show(self, request: HttpRequest) -> HttpResponse:
        attempt = (
            PaymentAttempt.current().filter(public_id=self.public_id).first() if self.public_id else None
        )
        if attempt and not attempt.is_open:  # It has ended since, and its own page says how.
            return pages.ShopRedirect(attempt.get_absolute_url())
        with translation.override(self.language or translation.get_language()):
            return pages.page(
                request,
                "try_again" if self.is_unchecked else "in_progress",
                status=200 if self.is_unchecked else 409,
                shop_url=attempt.failure_url if attempt else "",
                attempt=attempt,
                new_amount=self.amount if attempt and attempt.amount != self.amount else None,
                form=self.form,
            )

    def keep_in_cookie(self, request: HttpRequest, response: HttpResponse) -> None:
        """For htmx, which shows a whole page only by fetching it. A URL would put the form in logs."""
        value = signing.dumps(asdict(self), salt=_COOKIE, compress=True)
        if len(value) > _MAX_COOKIE_LENGTH:
            value = signing.dumps(asdict(self) | {"form": None}, salt=_COOKIE)
        response.set_cookie(
            _COOKIE,
            value,
            max_age=_COOKIE_AGE,
            path=reverse("obh:interrupted"),
            secure=request.is_secure(),
            httponly=True,
            samesite="Lax",
        )


def from_cookie(request: HttpRequest) -> Interruption | None:
    try:
        return Interruption(
            **signing.loads(request.COOKIES.get(_COOKIE, ""), salt=_COOKIE, max_age=_COOKIE_AGE)
        )
    except signing.BadSignature:
        return None


def asks_to_start_over(request: HttpRequest) -> bool:
    return START_OVER in (request.POST if _is_posted_form(request) else request.GET)


def _form_of(request: HttpRequest) -> dict[str, object] | None:
    """None for a request that a page cannot repeat, or whose fields must not be written into one."""
    if request.method == "GET":
        data = request.GET
    elif _is_posted_form(request) and not request.FILES:
        data = request.POST
    else:
        return None
    sensitive = getattr(request, "sensitive_post_parameters", ())
    filled = [name for name, values in data.lists() if any(values)]
    if any(sensitive == "__ALL__" or name in sensitive or "password" in name.lower() for name in filled):
        return None
    return {
        "method": request.method,
        "action": escape_leading_slashes(request.get_full_path()),
        "fields": [
            (name, each) for name, values in data.lists() if name != "csrfmiddlewaretoken" for each in values
        ],
    }


def _is_posted_form(request: HttpRequest) -> bool:
    return request.method == "POST" and (request.content_type or "").startswith(_FORM_TYPES)
