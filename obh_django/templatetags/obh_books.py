"""Private: for the admin's pages of the books."""

from django import template
from django.http import HttpRequest
from django.utils import timezone
from django.utils.http import urlencode

from obh_django import dates
from obh_django.books import spreadsheet

register = template.Library()


@register.filter
def grouped(number: int) -> str:
    """For a column whose heading names the unit. The mark keeps a minus on the left in right-to-left text."""
    text = f"{number:,}"
    return (
        "\N{LEFT-TO-RIGHT MARK}" + dates.local_digits(text).replace(",", "٬") if dates.is_persian() else text
    )


@register.simple_tag
def has_excel() -> bool:
    return spreadsheet.can_write("xlsx")


@register.simple_tag
def time_zone() -> str:
    return timezone.get_current_timezone_name()


@register.simple_tag
def books_query(request: HttpRequest) -> str:
    """Those of the list's filters that the statement has too."""
    kept = {name: value for name in ("from", "to", "account", "gateway") if (value := request.GET.get(name))}
    return f"?{urlencode(kept)}" if kept else ""
