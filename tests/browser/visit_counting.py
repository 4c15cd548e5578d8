"""The example shop's settings, with a middleware that writes to every visitor's session."""

from example_project import settings as example
from example_project.settings import *  # noqa: F403

MIDDLEWARE = [*example.MIDDLEWARE, f"{__name__}.count_visits"]


def count_visits(get_response):
    def middleware(request):
        request.session["visits"] = request.session.get("visits", 0) + 1
        return get_response(request)

    return middleware
