"""The overview: whether payments are working, and the money of the last days."""

from dataclasses import dataclass, replace
from datetime import date
from typing import Any

from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _

from obh_django import accounts, dates
from obh_django.admin import pages
from obh_django.admin.books import money_name
from obh_django.admin.pages import Attempts
from obh_django.admin.periods import PeriodForm
from obh_django.books import banks
from obh_django.books.periods import DAY, MOST_DAYS, Period, today
from obh_django.books.statement import Figures, Statement
from obh_django.providers.registry import display_name
from obh_django.services import losses, monitoring

#: The height of the chart, in the units of its SVG.
HEIGHT = 500


@dataclass(frozen=True)
class Bar:
    """Payments rise from the axis, and refunds hang from it, on one scale."""

    day: date
    figures: Figures
    axis: int
    up: int
    down: int

    @property
    def top(self) -> int:
        return self.axis - self.up

    @property
    def label(self) -> str:
        return dates.display(self.day)[-2:]


def overview_view(model_admin: "admin.ModelAdmin[Any]", request: HttpRequest) -> HttpResponse:
    attempts, health = model_admin.get_queryset(request), monitoring.health()
    form = PeriodForm(request.GET, Period(today() - 29 * DAY, today()))
    unsent, unsent_since = monitoring.unsent_reports()
    context: dict[str, Any] = {
        "form": form,
        "health": health,
        "gateways": sorted(health.providers, key=lambda each: each.state == "up"),
        "default_account": accounts.DEFAULT,
        "unsent": unsent,
        "unsent_since": unsent_since,
        "recent": _today_and_yesterday(attempts),
    }
    try:
        days = _days_of(form.require())
    except ValueError as error:
        return pages.render(
            model_admin, request, "overview", _("Overview"), status=400, error=error, **context
        )
    sections = _sections(Statement(attempts, Period(days[0], days[-1])), days)
    return pages.render(model_admin, request, "overview", _("Overview"), sections=sections, **context)


def _days_of(period: Period) -> list[date]:
    if not period.is_short:
        message = _(
            "The chart needs a first day, and shows up to %(count)s days. The statement takes any period."
        )
        raise ValueError(message % {"count": dates.local_digits(MOST_DAYS)})
    return period.days()


def _today_and_yesterday(attempts: Attempts) -> list[dict[str, Any]]:
    """For each environment that had money on either day. Days without any are shown too."""
    days = [today() - DAY, today()]
    by_day = Statement(attempts, Period(*days)).by_day(days)
    return [
        {"label": label, "day": days[index], "code": code, "figures": by_day.get((code, index), Figures())}
        for code in sorted({code for code, _index in by_day}) or [""]
        for index, label in ((1, _("Today")), (0, _("Yesterday")))
    ]


def _sections(statement: Statement, days: list[date]) -> list[dict[str, Any]]:
    """One for each environment, since test money is never added to live money."""
    by_day, lost = statement.by_day(days), banks.lost_sales(statement)
    success = [replace(each, bank=display_name(each.bank)) for each in banks.success(statement)]
    found = []
    for code in sorted({code for code, _day in by_day} | {each.environment for each in success} | set(lost)):
        figures = [by_day.get((code, index), Figures()) for index in range(len(days))]
        found.append(
            {
                "code": code,
                "name": money_name(code),
                "total": Figures.sum(figures),
                "days": [pair for pair in zip(days, figures, strict=True) if pair[0] <= today()][::-1],
                "success": [each for each in success if each.environment == code],
                "losses": [
                    {"cause": cause, "count": at.total(), "banks": dict(at), "remedy": losses.REMEDIES[cause]}
                    for cause, at in lost[code].items()
                ],
                **_chart(days, figures),
            }
        )
    return found


def _chart(days: list[date], figures: list[Figures]) -> dict[str, Any]:
    most_in, most_out = max(each.received for each in figures), max(each.refunded for each in figures)

    def height(rials: int) -> int:
        return max(HEIGHT * rials // (most_in + most_out), 6) if rials else 0  # A little is still seen.

    bars = [
        Bar(day, each, axis=height(most_in), up=height(each.received), down=height(each.refunded))
        for day, each in zip(days, figures, strict=True)
    ]
    return {"bars": bars, "most_in": most_in, "height": height(most_in) + height(most_out)}
