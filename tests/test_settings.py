import io
import types

import pytest
from django.conf.urls.i18n import i18n_patterns
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.core.management import call_command
from django.db import connections
from django.test import override_settings
from django.urls import include, path
from django.utils import translation

from obh_django import services
from obh_django.accounts import Account
from obh_django.signals import payment_completed
from obh_django.testing.ledger import SERVICE_KEY
from tests.helpers import PAYMENTS_DB, attempts, prepare, problems, receiving
from tests.orders.models import Order, hear


@pytest.fixture(autouse=True)
def _key(settings):
    settings.OBH_SERVICE_KEY = "svc_id.secret"


def read(name):
    return getattr(Account(), name.removeprefix("OBH_").lower())()


def test_defaults():
    names = "WEBHOOK_SECRETS SIMULATOR BASE_URL RETURN_URL TIMEOUT DEADLINE MAX_TRIES CHECKOUT_WINDOW ORDER_PREFIX"
    defaults = {f"OBH_{name}": read(name) for name in names.split()}
    assert defaults.pop("OBH_CHECKOUT_WINDOW").total_seconds() == 900
    assert defaults == {
        "OBH_WEBHOOK_SECRETS": [],
        "OBH_SIMULATOR": False,
        "OBH_BASE_URL": "https://obhco.ir/api/v1",
        "OBH_RETURN_URL": None,
        "OBH_TIMEOUT": 10,
        "OBH_DEADLINE": 25,
        "OBH_MAX_TRIES": 3,
        "OBH_ORDER_PREFIX": "",
    }
    assert problems() == {}


def test_only_a_test_key_turns_the_simulator_on_by_default(settings):
    settings.OBH_SERVICE_KEY = "svc_test_id.secret"
    assert Account().simulator()


@pytest.mark.parametrize(
    ("name", "written", "value"),
    [
        *[("OBH_SIMULATOR", written, True) for written in ("True", " yes\r", "'1'", '"ON" ')],
        *[("OBH_SIMULATOR", written, False) for written in ("0", "No", "false\r\n")],
        ("OBH_TIMEOUT", ' "2.5"', 2.5),
        ("OBH_MAX_TRIES", "۵", 5),
        ("OBH_BASE_URL", "https://obh.example/api/v1/ ", "https://obh.example/api/v1"),
        ("OBH_BASE_URL", "http://[::1]:8001", "http://[::1]:8001/api/v1"),
    ],
)
def test_environment_values_as_people_write_them(monkeypatch, name, written, value):
    monkeypatch.setenv(name, written)
    assert read(name) == value


def test_a_django_setting_beats_the_environment(monkeypatch, settings):
    monkeypatch.setenv("OBH_TIMEOUT", "1")
    settings.OBH_TIMEOUT = 2
    assert Account().timeout() == 2


@pytest.mark.parametrize(
    ("name", "value", "check"),
    [
        ("OBH_SERVICE_KEY", "", "W001"),
        ("OBH_SERVICE_KEY", "whsec_mixed-up", "E001"),
        ("OBH_SERVICE_KEY", "svc_only-the-id", "E001"),
        ("OBH_BASE_URL", "http://obh.example", "E002"),
        ("OBH_BASE_URL", "http://127.0.0.1.example", "E002"),
        ("OBH_BASE_URL", "obh.example", "E002"),
        ("OBH_SIMULATOR", "ture", "E003"),
        ("OBH_TIMEOUT", "10s", "E003"),
        ("OBH_DEADLINE", "nan", "E003"),
        ("OBH_CHECKOUT_WINDOW", 0, "E003"),
        ("OBH_MAX_TRIES", 1.5, "E003"),
        ("OBH_ORDER_PREFIX", "a~", "E003"),
        ("OBH_RETURN_URL", "/obh/return/", "E004"),
        ("OBH_RETURN_URL", "https://shop.example/obh/return", "E004"),
        ("OBH_SIMULATER", True, "W002"),
    ],
)
def test_each_bad_setting_is_named(settings, name, value, check):
    setattr(settings, name, value)
    assert list(problems()) == [check]
    assert name in problems()[check]


@pytest.mark.parametrize(
    ("patterns", "check"), [([], "E005"), (i18n_patterns(path("obh/", include("obh_django.urls"))), "E006")]
)
def test_misplaced_urls(settings, patterns, check):
    urls = types.ModuleType("urls")
    urls.urlpatterns = patterns
    settings.ROOT_URLCONF = urls
    assert list(problems()) == [check]
    assert messages()[0].is_serious() == (check == "E006")


@pytest.mark.skipif(connections["default"].vendor != "sqlite", reason="about SQLite")
def test_sqlite_is_advised_to_lock_early(settings, monkeypatch):
    settings.SILENCED_SYSTEM_CHECKS = []
    assert list(problems()) == ["W003"]
    monkeypatch.setitem(connections[PAYMENTS_DB].settings_dict["OPTIONS"], "transaction_mode", "immediate")
    assert problems() == {}


@pytest.mark.parametrize(
    ("vendor", "level", "found"),
    [("postgresql", 2, ["W007"]), ("mysql", "repeatable read", ["W007"]), ("mysql", "read committed", [])],
)
def test_an_isolation_level_that_breaks_returns(monkeypatch, vendor, level, found):
    connection = connections[PAYMENTS_DB]
    monkeypatch.setattr(connection, "vendor", vendor)
    monkeypatch.setitem(connection.settings_dict["OPTIONS"], "isolation_level", level)
    assert list(problems()) == found


@pytest.mark.skipif(connections["default"].vendor != "postgresql", reason="about PostgreSQL")
@pytest.mark.django_db(databases="__all__")
def test_a_postgresql_server_whose_default_is_repeatable_read():
    def found():
        return [message.id for message in checks.run_checks(tags=["database"], databases=[PAYMENTS_DB])]

    assert found() == []
    with connections[PAYMENTS_DB].cursor() as cursor:
        cursor.execute("SET LOCAL default_transaction_isolation = 'repeatable read'")
    assert found() == ["obh_django.W007"]


@pytest.mark.parametrize(("zone", "found"), [("Europe/Berlin", ["W008"]), ("Asia/Tehran", [])])
def test_daylight_saving_without_use_tz(settings, zone, found):
    settings.USE_TZ, settings.TIME_ZONE = False, zone
    assert list(problems()) == found


@pytest.mark.parametrize(
    ("host", "www", "is_warned"),
    [
        ("http://shop.example", False, True),
        ("https://shop.example", True, True),
        ("https://shop.example", False, False),
        ("https://www.shop.example", True, False),
    ],
)
def test_a_live_return_url_that_would_lose_callbacks_is_warned_of(settings, host, www, is_warned):
    settings.OBH_SIMULATOR, settings.OBH_RETURN_URL, settings.PREPEND_WWW = False, f"{host}/obh/return/", www
    assert ("W009" in problems(include_deployment_checks=True)) == is_warned


def test_deployment_checks(settings):
    settings.OBH_SIMULATOR = True
    assert sorted(problems(include_deployment_checks=True)) == ["W004", "W005"] + ["W006"] * (
        PAYMENTS_DB != "default"
    )


@pytest.mark.django_db(transaction=True, databases="__all__")
def test_migrations_are_complete_in_any_language_and_need_no_key():
    with override_settings(OBH_SERVICE_KEY=""), translation.override("fa"):
        call_command("makemigrations", "obh_django", "--check", "--dry-run", verbosity=0)
        warnings = io.StringIO()
        call_command("migrate", verbosity=0, skip_checks=False, stderr=warnings)
    assert "W001" in warnings.getvalue()


@pytest.mark.parametrize("written", ["${USE_SIMULATOR}", "$USE_SIMULATOR"])
def test_an_unexpanded_variable_never_selects_live_money(monkeypatch, written):
    monkeypatch.setenv("OBH_SIMULATOR", written)
    assert "OBH_SIMULATOR is '$" in problems()["E003"]


@pytest.mark.parametrize(("seconds", "is_error"), [(10, True), (119, True), (120, False)])
def test_a_window_that_was_meant_as_minutes_is_an_error(settings, seconds, is_error):
    settings.OBH_CHECKOUT_WINDOW = seconds
    found = [(each.is_serious(), "OBH_CHECKOUT_WINDOW" in str(each)) for each in messages()]
    assert found == [(True, True)] * is_error


def messages(**options):
    return [each for each in checks.run_checks(tags=["obh_django"], **options) if not each.is_silenced()]


@pytest.mark.parametrize("sender", [None, Order])
def test_a_shop_that_never_hears_of_its_payments_is_warned(no_receivers, sender):
    assert [(each.is_serious(), "payment_completed" in str(each)) for each in messages()] == [(False, True)]
    with receiving(payment_completed, hear, sender):
        assert messages() == []


@pytest.mark.parametrize(
    ("same_site", "is_warned"), [("Strict", True), ("strict", True), ("Lax", False), (False, False)]
)
def test_a_strict_session_cookie_is_warned_of_on_deploying(settings, same_site, is_warned):
    settings.SESSION_COOKIE_SAMESITE = same_site
    assert messages() == []
    found = [
        each for each in messages(include_deployment_checks=True) if "SESSION_COOKIE_SAMESITE" in str(each)
    ]
    assert [each.is_serious() for each in found] == [False] * is_warned


def test_named_gateways_without_credentials_never_fall_back_on_hosted_obh(obh, settings):
    settings.OBH_SERVICE_KEY, settings.OBH_GATEWAYS = SERVICE_KEY, "mellat"
    for call in (prepare, services.list_gateways):
        with pytest.raises(ImproperlyConfigured, match="OBH_GATEWAYS"):
            call()
    assert (attempts().count(), obh.calls) == (0, [])
    assert [(each.is_serious(), "OBH_GATEWAYS" in str(each)) for each in messages()] == [(False, True)]
    on_deploying = messages(include_deployment_checks=True)
    assert ["OBH_GATEWAYS" in str(each) for each in on_deploying if each.is_serious()] == [True]
