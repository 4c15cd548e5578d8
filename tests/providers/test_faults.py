"""Whatever a provider's own code does, or if it is missing, no money is lost and no secret shows."""

import sys
from contextlib import contextmanager
from dataclasses import replace
from unittest import mock

import pytest
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.test import RequestFactory
from django.views.debug import ExceptionReporter

from obh_django import services
from obh_django.exceptions import InvalidPayment, OutcomeUnknown
from obh_django.models import BankSession, Report
from obh_django.providers import Callback, Expired, Paid, Unclear
from obh_django.providers.mellat import Mellat
from obh_django.testing.tabs import browse
from tests.helpers import attempts, fresh, heard, start


@pytest.fixture(autouse=True)
def _mellat(obh, clock):
    obh.use_bank("mellat")


def altered(method, change):
    """`change` is given the provider and what its method returned."""
    original = getattr(Mellat, method)
    return mock.patch.object(Mellat, method, lambda self, *args: change(self, original(self, *args)))


def test_a_surprise_after_a_verify_is_an_error_with_its_traceback_and_is_tried_again(obh, settings, caplog):
    with altered("verify", lambda self, paid: {}[self.config["PASSWORD"]]):
        attempt = obh.pay(start())
    record = next(each for each in caplog.records if each.levelname == "ERROR")
    assert ("Traceback" in record.message, "KeyError: '[secret]'" in record.message) == (True, True)
    assert (settings.OBH_MELLAT_PASSWORD in caplog.text, services.health().providers[0].state) == (
        False,
        "up",
    )
    obh.retry_pending()
    assert (fresh(attempt).outcome, fresh(attempt).needs_review) == ("paid", False)


def test_an_error_leaves_the_providers_frames_behind(settings):
    def unclear(self, opened):
        password = self.config["PASSWORD"]
        raise Unclear("7", password)

    try:
        with altered("open", unclear):
            start()
    except OutcomeUnknown:
        page = ExceptionReporter(RequestFactory().get("/"), *sys.exc_info()).get_traceback_html()
    assert ("Mellat answered 7" in page, settings.OBH_MELLAT_PASSWORD in page) == (True, False)


def test_the_debug_page_hides_the_settings_of_a_provider_that_is_not_installed(settings):
    settings.OBH_ACME_MERCHANT, settings.OBH_ACME_URL = "-".join("hidden"), "https://acme.example"
    shown = ExceptionReporter(None, None, None, None).get_traceback_data()["settings"]
    assert (set(shown["OBH_ACME_MERCHANT"]), shown["OBH_ACME_URL"]) == ({"*"}, "https://acme.example")


@pytest.mark.parametrize("after_a_lost_answer", [False, True])
def test_too_late_ends_a_claim_only_if_every_verify_was_answered(obh, after_a_lost_answer):
    if after_a_lost_answer:
        obh.inject("lost_answer", on="verify")
    with altered("verify", lambda self, paid: Expired()):
        attempt = obh.pay(start())
    assert (attempt.status, bool(attempt.claimed_at)) == (
        ("pending", True) if after_a_lost_answer else ("failed", False)
    )


def test_tokens_and_receipts_are_never_cut(obh):
    seen = []
    with altered("open", lambda self, opened: replace(opened, token="t" * 3000, data={"mode": "open's"})):
        attempt = start()
    (session,) = fresh(attempt).sessions

    def call_back(length):
        callback = Callback(paid=True, receipt="r" * length, data={"mode": "callback's", "type": 5})
        with (
            mock.patch.object(Mellat, "read_callback", return_value=callback),
            mock.patch.object(
                Mellat, "verify", lambda self, it: seen.append(it) or Paid(receipt=it.token, repeated=True)
            ),
        ):
            return browse("POST", f"/obh/callback/{session.public_id}/", {"any": "thing"}).status_code

    assert ([call_back(192), call_back(191)], fresh(attempt).outcome) == ([400, 302], "paid")
    assert [(len(each.token), len(each.receipt), each.data) for each in seen] == [
        (3000, 191, {"mode": "open's", "type": 5})
    ]


@contextmanager
def uninstalled():
    """As a process sees an attempt whose provider it lacks."""
    attempts().update(provider="acme"), BankSession.current().update(bank="acme")
    yield
    attempts().update(provider="mellat"), BankSession.current().update(bank="mellat")


def test_an_attempt_whose_provider_is_not_installed_waits_and_keeps_its_callback(obh, clock, caplog):
    tab = obh.open_tab(attempt := start()).pay()
    obh.calls.clear()
    with uninstalled():
        assert tab.come_back().status_code == 302
        clock.advance(minutes=1)
        assert services.retry_pending().exit_status == 2
        assert "'acme' is not installed" in caplog.text
        assert "acme is not installed" in " ".join(services.health().problems)
    assert (obh.calls, fresh(attempt).status, fresh(attempt).needs_review) == ([], "pending", False)
    clock.advance(minutes=1)
    services.retry_pending()
    assert (heard(), obh.kept(), BankSession.current().get().unread_callbacks) == (
        ["completed 1"],
        50_000,
        None,
    )


def test_a_callback_that_cannot_be_read_holds_no_attempt_open(obh, clock):
    tab = obh.open_tab(attempt := start()).pay()
    with uninstalled():
        tab.come_back()
        clock.advance(hours=1)
        services.retry_pending()
    obh.retry_pending()
    assert (fresh(attempt).status, obh.kept(), BankSession.current().get().unread_callbacks) == (
        "abandoned",
        0,
        None,
    )


@pytest.mark.parametrize("is_mended", [True, False])
def test_a_callback_that_the_provider_fails_on_is_kept_until_the_attempts_time_is_up(obh, clock, is_mended):
    with altered("read_callback", lambda self, callback: 1 / 0):
        attempt = obh.pay(start())
        clock.advance(minutes=1 if is_mended else 31)
        services.retry_pending()
    obh.retry_pending()
    expected = ("completed", "") if is_mended else ("abandoned", "unreadable")
    assert (fresh(attempt).status, BankSession.current().get().loss) == expected


@pytest.mark.parametrize(
    ("path", "problem"),
    [
        ("acme.Acme", "cannot be imported"),
        ("datetime.date", "is not a subclass"),
        ("obh_django.providers.Bank", "lacks code"),
        ("obh_django.providers.mellat.Mellat", "of another provider"),
    ],
)
def test_a_bad_entry_in_providers_stops_new_checkouts_and_no_payment_in_flight(obh, settings, path, problem):
    attempt = start()
    settings.OBH_PROVIDERS = [path]
    with pytest.raises(ImproperlyConfigured, match=problem):
        start("2")
    assert "obh_django.E010" in [each.id for each in checks.run_checks(tags=["obh_django"])]
    assert obh.pay(attempt).outcome == "paid"


@pytest.mark.parametrize("missing", ["SHOP_ACCOUNTS", "books"])
def test_the_work_of_an_account_whose_function_raises_key_error_waits(obh, settings, missing):
    obh.add_account("books", "mellat")
    obh.pay(start(account="books"))
    working, settings.OBH_ACCOUNTS = settings.OBH_ACCOUNTS, lambda name: {}[missing]
    assert obh.retry_pending().exit_status == 2
    with pytest.raises(InvalidPayment if missing == "books" else ImproperlyConfigured):
        start("2", account="books")
    settings.OBH_ACCOUNTS = working
    assert (obh.retry_pending().reported, bool(Report.current().get().sent_at)) == (1, True)


@pytest.mark.parametrize(
    ("written", "read"), [("s3cret'", "s3cret'"), ("'s3cret''", "s3cret'"), ("'a\"", "'a\"")]
)
def test_only_a_matching_pair_of_quotes_is_stripped_from_a_setting(obh, settings, written, read):
    settings.OBH_MELLAT_PASSWORD, obh.banks["mellat"].merchants["default"]["MELLAT_PASSWORD"] = written, read
    assert start().status == "pending"


def test_a_phone_number_object_is_a_mobile():
    class PhoneNumber:
        as_e164 = "+989123456789"

        def __str__(self):
            return "tel:+98-912-345-6789"

    assert start(customer_mobile=PhoneNumber()).customer_mobile == "09123456789"
