from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import Self

from django.db.models import Q
from django.utils import timezone
from django.utils.translation import gettext as _

from obh_django import dates

DAY = timedelta(days=1)
MOST_DAYS = 93


def today() -> date:
    return day_of(timezone.now())


def day_of(moment: datetime) -> date:
    return timezone.localdate(moment) if timezone.is_aware(moment) else moment.date()


@dataclass(frozen=True)
class Period:
    """Whole days in the current time zone, both ends included. An end that is None is open."""

    first: date | None = None
    last: date | None = None

    def __post_init__(self) -> None:
        if self.first and self.last and self.first > self.last:
            raise ValueError(_("The first day is after the last day. Swap them."))

    @classmethod
    def parse(cls, first: str, last: str) -> Self:
        """Raises ValueError, with a message for whoever typed the days."""
        return cls(*(dates.parse_day(text) if text.strip() else None for text in (first, last)))

    def __str__(self) -> str:
        ends = {"first": dates.display(self.first), "last": dates.display(self.last)}
        if self.first and self.first == self.last:
            return ends["first"]
        if self.first and self.last:
            return _("%(first)s to %(last)s") % ends
        if self.first:
            return _("From %(first)s") % ends
        return _("Up to %(last)s") % ends if self.last else _("All time")

    @property
    def has_ended(self) -> bool:
        return self.last is not None and self.last < today()

    def days(self) -> list[date]:
        """Up to today, if the last day is open. The first must be known."""
        assert self.first
        return [self.first + index * DAY for index in range(((self.last or today()) - self.first).days + 1)]

    @property
    def is_short(self) -> bool:
        """Whether its days are few enough to be shown one by one."""
        return self.first is not None and 0 <= ((self.last or today()) - self.first).days < MOST_DAYS

    def holds(self, column: str) -> Q:
        """Compares with moments, since `__date` uses no index and needs MySQL's time zone tables."""
        found = Q((f"{column}__isnull", False))
        if self.first:
            found &= Q((f"{column}__gte", dates.midnight(self.first)))
        if self.last:
            found &= Q((f"{column}__lt", dates.midnight(self.last + DAY)))
        return found
