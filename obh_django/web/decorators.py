from collections.abc import Callable
from functools import wraps
from typing import TypeVar, cast

from django.conf import settings
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.utils.cache import add_never_cache_headers
from django.views.decorators.csrf import csrf_exempt

View = TypeVar("View", bound=Callable[..., HttpResponse])


def never_atomic(view: View) -> View:
    """For a view that calls a provider. Under ATOMIC_REQUESTS, a rollback would forget what the call did."""
    for alias in settings.DATABASES:
        view = transaction.non_atomic_requests(using=alias)(view)
    return view


def public(view: View) -> View:
    """Needs no login and no CSRF token: customers come back from the bank without cookies, and OBH has none."""

    @wraps(view)
    def wrapper(request: HttpRequest, *args: object, **kwargs: object) -> HttpResponse:
        if request.encoding:  # A request can name a charset, such as "hex", that decodes no text.
            request.encoding = "utf-8"
        response = view(request, *args, **kwargs)
        if "Cache-Control" not in response:
            add_never_cache_headers(response)
        return response

    # What login_not_required sets. Importing it would need django.contrib.auth.
    wrapper.login_required = False  # type: ignore[attr-defined]
    return cast(View, never_atomic(csrf_exempt(wrapper)))


def sets_no_cookie(view: View) -> View:
    """A bank's POST brings no cookies, so a session cookie in the answer would replace the customer's own."""

    @wraps(view)
    def wrapper(request: HttpRequest, *args: object, **kwargs: object) -> HttpResponse:
        response = view(request, *args, **kwargs)
        # Middleware sets its cookies after the view has returned, so the response itself has to ignore them.
        response.set_cookie = lambda *args, **kwargs: None  # type: ignore[method-assign]
        return response

    return cast(View, wrapper)
