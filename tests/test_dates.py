from datetime import UTC, date, datetime

import jdatetime
import pytest
from django.template import Context, Template
from django.utils import timezone, translation

from obh_django import dates


@pytest.mark.parametrize(
    "text",
    [
        "1405-10-05",
        "1405/10/5",
        "۱۴۰۵/۱۰/۰۵",
        "١٤٠٥.١٠.٥",
        " 1405 / 10 / 05\n",
        "1405 10 5",
        "\u200f۱۴۰۵\u200e/۱۰\u200e/۰۵\u202c",
        "2026-12-26",
        "۲۰۲۶/۱۲/۲۶",
    ],
)
def test_a_day_is_read_in_either_calendar_as_people_type_it(text):
    assert dates.parse_day(text) == date(2026, 12, 26)


def test_the_leap_days_of_both_calendars_exist():
    assert dates.parse_day("1403-12-30") == date(2025, 3, 20)
    assert dates.parse_day("2028-02-29") == date(2028, 2, 29)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1405-07-31", "Month 7 of 1405 has 30 days"),
        ("1404-12-30", "Month 12 of 1404 has 29 days"),
        ("2026-02-29", "Month 2 of 2026 has 28 days"),
        ("1405-01-00", "no day 0"),
        ("1405-13-01", "no month 13"),
        ("9999-12-31", "The year 9999"),
        ("05/10/1405", "year, month and day in that order"),
        ("05/10/05", "year, month and day in that order"),
        ("1405-10", "year, month and day in that order"),
        ("", "year, month and day in that order"),
    ],
)
def test_an_impossible_day_is_refused_with_its_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        dates.parse_day(text)


def test_the_cause_is_given_in_persian():
    with translation.override("fa"), pytest.raises(ValueError, match="ماه ۷ سال ۱۴۰۵"):
        dates.parse_day("1405-07-31")


def test_a_month_runs_from_its_first_day_to_its_last():
    assert dates.parse_month("۱۴۰۵/۸") == (date(2026, 10, 23), date(2026, 11, 21))
    assert dates.parse_month("1403-12") == (date(2025, 2, 19), date(2025, 3, 20))
    assert dates.parse_month("2026-12") == (date(2026, 12, 1), date(2026, 12, 31))
    with pytest.raises(ValueError, match="the year and then the month"):
        dates.parse_month("1405-08-01")


@pytest.fixture(params=[True, False], ids=["aware", "naive"])
def nowruz(request, settings):
    """Half past midnight in Tehran on the first day of 1405, when it is still 1404 in UTC."""
    settings.USE_TZ = request.param
    return datetime(2026, 3, 20, 21, tzinfo=UTC) if request.param else datetime(2026, 3, 21, 0, 30)


def test_days_and_months_turn_at_local_midnight(nowruz, monkeypatch):
    monkeypatch.setattr(timezone, "now", lambda: nowruz)
    assert dates.this_month(jalali=True) == (date(2026, 3, 21), date(2026, 4, 20))
    assert dates.last_month(jalali=True) == (date(2026, 2, 20), date(2026, 3, 20))
    assert dates.this_month(jalali=False) == (date(2026, 3, 1), date(2026, 3, 31))
    assert dates.last_month(jalali=False) == (date(2026, 2, 1), date(2026, 2, 28))
    assert (nowruz - dates.midnight(date(2026, 3, 21))).total_seconds() == 30 * 60


def test_the_active_time_zone_is_used():
    with timezone.override("UTC"):
        assert dates.jalali(datetime(2026, 3, 20, 21, tzinfo=UTC)) == "1404-12-29 21:00:00"


def test_a_date_that_is_already_jalali_is_not_converted_twice():
    page = Template("{% load obh %}{{ moment|when }}|{{ day|when }}")
    values = Context({"moment": jdatetime.datetime(1405, 10, 5, 14, 30), "day": jdatetime.date(1405, 10, 5)})
    assert page.render(values) == "2026-12-26 14:30:00|2026-12-26"
    with translation.override("fa"):
        assert page.render(values) == "۱۴۰۵/۱۰/۰۵ ۱۴:۳۰:۰۰|۱۴۰۵/۱۰/۰۵"


@pytest.mark.parametrize(
    ("language", "shown"),
    [
        ("en", "2026-03-21 00:30:00|2026-12-26||&lt;1200&gt;"),
        ("fa", "۱۴۰۵/۰۱/۰۱ ۰۰:۳۰:۰۰|۱۴۰۵/۱۰/۰۵||&lt;۱۲۰۰&gt;"),
        ("fa-IR", "۱۴۰۵/۰۱/۰۱ ۰۰:۳۰:۰۰|۱۴۰۵/۱۰/۰۵||&lt;۱۲۰۰&gt;"),
    ],
)
def test_pages_follow_the_language_and_exports_do_not(nowruz, language, shown):
    page = Template("{% load obh %}{{ moment|when }}|{{ day|when }}|{{ never|when }}|{{ text|digits }}")
    values = {"moment": nowruz, "day": date(2026, 12, 26), "never": None, "text": "<1200>"}
    with translation.override(language):
        assert page.render(Context(values)) == shown
        assert (dates.jalali(nowruz), dates.jalali(values["day"])) == ("1405-01-01 00:30:00", "1405-10-05")
