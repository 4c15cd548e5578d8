"""Days and months in the Iranian (Jalali) and Gregorian calendars, in the current time zone."""

import re
import unicodedata
from datetime import date, datetime, time, timedelta

import jdatetime  # type: ignore[import-untyped]
from django.conf import settings
from django.utils import timezone
from django.utils.translation import get_language
from django.utils.translation import gettext as _

_JALALI_YEARS = range(1300, 1600)
_GREGORIAN_YEARS = range(1900, 2200)
_SEPARATOR = r"[\s/.٫\u2010-\u2015-]+"
_MONTH = rf"(\d{{4}}){_SEPARATOR}(\d\d?)"
_DAY = rf"{_MONTH}{_SEPARATOR}(\d\d?)"
_PERSIAN_DIGITS = str.maketrans("0123456789", "۰۱۲۳۴۵۶۷۸۹")


def parse_day(text: str) -> date:
    """Read a day such as 1405/10/05 or 2026-12-26, in any digits. The year tells the calendar."""
    hint = _("Write the year, month and day in that order, like 1405/10/05 or 2026-12-26.")
    year, month, day = _numbers(_DAY, text, hint)
    first, last = _month(year, month)
    length = (last - first).days + 1
    if not 1 <= day <= length:
        message = _("Month %(month)s of %(year)s has %(length)s days, so it has no day %(day)s.")
        raise ValueError(local_digits(message % {"year": year, "month": month, "day": day, "length": length}))
    return first + timedelta(days=day - 1)


def parse_month(text: str) -> tuple[date, date]:
    """Return the first and last day of a month such as 1405/08 or 2026-11."""
    hint = _("Write the year and then the month, like 1405/08 or 2026-11.")
    return _month(*_numbers(_MONTH, text, hint))


def this_month(jalali: bool) -> tuple[date, date]:
    return _month_around(_local(timezone.now()).date(), jalali)


def last_month(jalali: bool) -> tuple[date, date]:
    return _month_around(this_month(jalali)[0] - timedelta(days=1), jalali)


def midnight(day: date) -> datetime:
    """The moment at which `day` begins, to compare with a DateTimeField."""
    return datetime.combine(day, time.min, timezone.get_current_timezone() if settings.USE_TZ else None)


def jalali(value: date | None) -> str:
    """For an export: "1405-10-05", or "1405-10-05 14:30:00" for a datetime, in any language."""
    if not value:
        return ""
    if isinstance(value := _gregorian(value), datetime):
        value = _local(value)
        return f"{jalali(value.date())} {value:%H:%M:%S}"
    day = jdatetime.date.fromgregorian(date=value)
    return f"{day.year}-{day.month:02}-{day.day:02}"


def display(value: date | None) -> str:
    """For a page: Jalali in Persian, and Gregorian in any other language."""
    if not value:
        return ""
    value = _gregorian(value)
    if is_persian():
        # In right-to-left text, hyphens would make a browser put the day first.
        return local_digits(jalali(value).replace("-", "/"))
    return f"{_local(value):%Y-%m-%d %H:%M:%S}" if isinstance(value, datetime) else value.isoformat()


def local_digits(text: object) -> str:
    return str(text).translate(_PERSIAN_DIGITS) if is_persian() else str(text)


def is_persian() -> bool:
    return (get_language() or "").partition("-")[0] == "fa"


def _gregorian(value: date) -> date:
    """django-jalali's fields give jdatetime's objects, whose year is already the Iranian one."""
    return value.togregorian() if isinstance(value, jdatetime.date) else value


def _local(moment: datetime) -> datetime:
    return timezone.localtime(moment) if timezone.is_aware(moment) else moment


def _numbers(pattern: str, text: str, hint: str) -> list[int]:
    # Copying from a right-to-left page brings invisible direction marks along.
    visible = "".join(char for char in text if unicodedata.category(char) != "Cf")
    if not (match := re.fullmatch(pattern, visible.strip())):
        raise ValueError(hint)
    return [int(number) for number in match.groups()]


def _month(year: int, month: int) -> tuple[date, date]:
    if year not in _JALALI_YEARS and year not in _GREGORIAN_YEARS:
        message = _("The year %(year)s is too far from today in both the Iranian and the Gregorian calendar.")
        raise ValueError(local_digits(message % {"year": year}))
    if not 1 <= month <= 12:
        message = _("A year has 12 months, so it has no month %(month)s.")
        raise ValueError(local_digits(message % {"month": month}))
    following = _first_day(year, month + 1) if month < 12 else _first_day(year + 1, 1)
    return _first_day(year, month), following - timedelta(days=1)


def _first_day(year: int, month: int) -> date:
    if year >= _GREGORIAN_YEARS.start:
        return date(year, month, 1)
    first: date = jdatetime.date(year, month, 1).togregorian()
    return first


def _month_around(day: date, jalali: bool) -> tuple[date, date]:
    named = jdatetime.date.fromgregorian(date=day) if jalali else day
    return _month(named.year, named.month)
