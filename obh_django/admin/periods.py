"""Choosing a period, in the list and in the books."""

from collections.abc import Iterator, Mapping
from datetime import date
from typing import Any

import jdatetime  # type: ignore[import-untyped]
from django.contrib import admin
from django.http import HttpRequest, QueryDict
from django.utils.dates import MONTHS
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from obh_django import dates
from obh_django.admin.pages import Attempts
from obh_django.books.periods import Period


class PeriodForm:
    """The query's `from` and `to`, for date_filter.html. It has a `period` or an `error`."""

    def __init__(self, query: QueryDict, default: Period | None = None) -> None:
        self.first, self.last = query.get("from", ""), query.get("to", "")
        if default and not (self.first + self.last).strip():
            self.first, self.last = dates.display(default.first), dates.display(default.last)
        self.rest = query.copy()
        for name in ("from", "to", "p"):
            self.rest.pop(name, None)
        self.period: Period | None = None
        self.error = ""
        try:
            self.period = Period.parse(self.first, self.last)
        except ValueError as error:
            self.error = str(error)

    @property
    def example(self) -> str:
        """A date, since a pattern in Persian words would be drawn from the right and seem to begin with the day."""
        return dates.display(dates.this_month(jalali=dates.is_persian())[0])

    def require(self) -> Period:
        if self.period is None:
            raise ValueError(self.error)
        return self.period

    def months(self) -> Iterator[dict[str, Any]]:
        """This month and the last. Iranian shops close Jalali months, whatever language they read."""
        labels = {
            dates.this_month: gettext("This month (%(name)s)"),
            dates.last_month: gettext("Last month (%(name)s)"),
        }
        for jalali in [True] if dates.is_persian() else [True, False]:
            for month, label in labels.items():
                first, last = month(jalali)
                ends = {"from": _typed(first, jalali), "to": _typed(last, jalali)}
                yield self.link(label % {"name": _month_name(first, jalali)}, ends, Period(first, last))

    def link(self, label: str, ends: Mapping[str, str], period: Period) -> dict[str, Any]:
        query = self.rest.copy()
        query.update(ends)
        return {
            **ends,
            "display": label,
            "query_string": f"?{query.urlencode()}",
            "selected": period == self.period,
        }


class DateFilter(admin.ListFilter):
    """Any range of days, since a Jalali month is none of Django's presets."""

    title = _("date")

    def __init__(self, request: HttpRequest, params: dict[str, Any], *args: Any) -> None:
        super().__init__(request, params, *args)
        self.period_form = PeriodForm(request.GET)
        for name in self.expected_parameters():
            params.pop(name, None)

    def has_output(self) -> bool:
        return True

    def expected_parameters(self) -> list[Any]:
        return ["from", "to"]

    def choices(self, changelist: Any) -> Iterator[Any]:
        yield self.period_form.link(gettext("All time"), {}, Period())
        yield from self.period_form.months()

    def queryset(self, request: HttpRequest, queryset: Attempts) -> Attempts:
        # Django's answer to a bad filter is to drop it. Here the form says what is wrong, above no rows.
        if self.period_form.period is None:
            return queryset.none()
        return (
            queryset
            if self.period_form.period == Period()
            else queryset.filter(self.period_form.period.holds("created_at"))
        )


def _typed(day: date, jalali: bool) -> str:
    return dates.local_digits(dates.jalali(day).replace("-", "/")) if jalali else day.isoformat()


def _month_name(day: date, jalali: bool) -> str:
    if not jalali:
        return str(MONTHS[day.month])
    names = jdatetime.date.j_months_fa if dates.is_persian() else jdatetime.date.j_months_en
    return str(names[jdatetime.date.fromgregorian(date=day).month - 1])
