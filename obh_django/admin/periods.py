from collections.abc import Iterator
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from typing import Any

from django.conf import settings
from django.contrib import admin
from django.contrib.admin.options import IncorrectLookupParameters
from django.http import HttpRequest
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from obh_django.admin.finding import Attempts
from obh_django.text import as_typed


class DateFilter(admin.ListFilter):
    """Any range of days, since a Persian month is none of Django's presets."""

    title = _("date")
    template = "admin/obh_django/paymentattempt/date_filter.html"

    def __init__(self, request: HttpRequest, params: dict[str, Any], *args: Any) -> None:
        super().__init__(request, params, *args)
        self.days = {name: as_typed(params.pop(name, [""])[-1]) for name in self.expected_parameters()}

    def has_output(self) -> bool:
        return True

    def expected_parameters(self) -> list[Any]:
        return ["from", "to"]

    def choices(self, changelist: Any) -> Iterator[Any]:
        kept = {name: value for name, value in changelist.params.items() if name not in self.days}
        yield {"kept": kept, **self.days}

    def queryset(self, request: HttpRequest, queryset: Attempts) -> Attempts:
        if self.days["from"]:
            queryset = queryset.filter(created_at__gte=_midnight(self.days["from"], days_later=0))
        if self.days["to"]:
            queryset = queryset.filter(created_at__lt=_midnight(self.days["to"], days_later=1))
        return queryset


def _midnight(day: str, *, days_later: int) -> datetime:
    with suppress(ValueError, OverflowError):
        moment = datetime.combine(date.fromisoformat(day) + timedelta(days=days_later), time.min)
        if 1900 < moment.year < 9000:
            return timezone.make_aware(moment) if settings.USE_TZ else moment
    raise IncorrectLookupParameters(day)
