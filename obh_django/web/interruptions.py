"""The pages for a checkout that an open payment has stopped.

Their button sends the customer's own form to the shop's view again. So the view needs no change, and what is charged is
the price that it works out then.
"""

from django.http import HttpRequest, HttpResponse
from django.utils.http import escape_leading_slashes

from obh_django.models import PaymentAttempt
from obh_django.web import browsers, pages, redirects, situations

#: The field with which a customer asks to start over.
START_OVER = "obh_start_over"

_FORM_TYPES = ("application/x-www-form-urlencoded", "multipart/form-data")


def in_progress(request: HttpRequest, attempt: PaymentAttempt | None, amount: int) -> HttpResponse:
    """The open payment has other terms. `amount` is what this checkout asked for."""
    return _show(
        request,
        "in_progress",
        attempt,
        status=409,
        new_amount=amount if attempt and attempt.amount != amount else None,
        goes_back=attempt and situations.untaken_money_goes_back(attempt),
    )


def try_again(request: HttpRequest, attempt: PaymentAttempt) -> HttpResponse:
    """The open payment could not be checked."""
    return _show(request, "try_again", attempt, status=200)


def _show(
    request: HttpRequest, name: str, attempt: PaymentAttempt | None, *, status: int, **context: object
) -> HttpResponse:
    if attempt and not attempt.is_open:  # It has ended since, and its own page says how.
        return browsers.redirect(request, attempt.get_absolute_url())
    response = pages.page(
        request,
        name,
        status=status,
        shop_url=redirects.shop_url(attempt, attempt.failure_url if attempt else ""),
        attempt=attempt,
        form=_form_of(request),
        is_in_place=browsers.shows_in_place(request),
        **context,
    )
    return browsers.in_place(request, response)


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
