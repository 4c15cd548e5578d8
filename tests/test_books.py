import csv
import io
from datetime import timedelta

import pytest

from obh_django import services
from obh_django.exceptions import NeedsReview
from obh_django.signals import payment_completed
from tests.helpers import at_obh, late, raising, receiving, start

LIST = "/office/obh_django/paymentattempt/"


def listed(staff, **query):
    return list(staff.get(LIST, query).context["cl"].result_list)


def test_the_list_is_filtered_by_date(staff, clock):
    old = start("1")
    clock.advance(days=4)
    new = start("2")
    day = (old.created_at + timedelta(days=2)).date().isoformat()
    assert listed(staff, to=day) == [old]
    assert listed(staff, **{"from": day, "to": "2199-01-01"}) == [new]
    assert staff.get(f"{LIST}export/", {"from": "soon"}).status_code == 400


def exported(staff, **query):
    response = staff.get(f"{LIST}export/", query)
    content = b"".join(response.streaming_content)
    assert content.startswith(b"\xef\xbb\xbf")
    return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"), newline="")))


@pytest.mark.parametrize(
    ("text", "cell"),
    [("چای", "چای"), ("=1+1", "'=1+1"), ("@x", "'@x"), ("-2", "'-2"), ("a;=1+1", "a;'=1+1"), ("007", "'007")],
)
def test_the_export_keeps_text_and_long_numbers_as_they_are(obh, staff, text, cell):
    attempt = obh.pay(start("1234567", description=text))
    [row] = exported(staff)
    assert (row["Description"], row["Bank reference number"]) == (cell, f"'{attempt.reference_number}")
    assert (row["Order"], row["Received (rials)"]) == ("1234567", "50000")


def test_the_export_and_totals_tell_money_apart(obh, staff, settings):
    obh.pay(start("paid"))
    late(obh, "late")
    services.mark_refunded(obh.pay(start("refunded")))
    obh.fail(start("failed"))
    with receiving(payment_completed, raising(NeedsReview())):
        obh.pay(start("objected"))
    at_obh(obh, start("short"))["amount"] = "7"
    obh.pay("short")
    settings.OBH_SIMULATOR = False
    obh.pay(start("live", amount=3 * 10**9))

    money = {row["Order"]: row["Money"] for row in exported(staff, environment__exact="test")}
    assert money == {"paid": "paid", "refunded": "refunded", "failed": ""} | dict.fromkeys(
        ["late", "objected", "short"], "review"
    )
    totals = staff.get(f"{LIST}totals/").context["totals"]
    assert [(each["received_environment"], each["money"], each["rials"]) for each in totals] == [
        ("live", "paid", 3 * 10**9),
        ("test", "paid", 50_000),
        ("test", "refunded", 50_000),
        ("test", "review", 100_007),
    ]
