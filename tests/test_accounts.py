"""Several merchant accounts, and where their credentials may and may not go."""

import pickle
from unittest import mock

import pytest
from django.apps import apps
from django.core.exceptions import ImproperlyConfigured
from django.test import RequestFactory
from django.views.debug import ExceptionReporter

from obh_django import services
from obh_django.exceptions import CheckoutError, CheckoutInProgress, InvalidPayment
from obh_django.providers.registry import BANKS
from obh_django.testing import OBH
from obh_django.testing.tabs import browse
from tests.helpers import fresh, heard, prepare, problems, run_worker, start

TENANTS = {}


def tenant(name):
    return TENANTS[name]


def test_each_account_pays_into_its_own_terminal_or_service(obh):
    obh.use_bank("mellat")
    obh.add_account("books", "mellat")
    obh.add_account("tea")
    for account in ("default", "books", "tea"):
        assert obh.pay(start(account, account=account)).account == account
    assert [payment.merchant for payment in obh.banks["mellat"].payments.values()] == ["default", "books"]
    assert [payment["service"] for payment in obh.server.ledger.payments.values()] == ["tea"]
    assert [len(services.list_gateways(account=name)) for name in ("books", "tea")] == [1, 4]


def test_another_account_is_other_terms_and_an_unknown_one_is_invalid(obh):
    obh.add_account("books", "zarinpal")
    start()
    with pytest.raises(CheckoutInProgress):
        prepare(account="books")
    for call in (prepare, services.list_gateways):
        with pytest.raises(InvalidPayment, match="nobody"):
            call(account="nobody")


def test_an_account_from_a_function_inherits_urls_and_never_a_credential(obh, settings, monkeypatch):
    obh.use_bank("mellat", "zarinpal")
    settings.OBH_ACCOUNTS = f"{__name__}.tenant"
    monkeypatch.setitem(TENANTS, "t1", obh.banks["zarinpal"].credentials("t1"))
    monkeypatch.setitem(TENANTS, "half", {"MELLAT_TERMINAL_ID": "123"})
    obh.banks["zarinpal"].settings("t1")
    assert [gateway.code for gateway in services.list_gateways(account="t1")] == ["zarinpal"]
    assert obh.pay(start(account="t1")).outcome == "paid"
    assert obh.retry_pending().reported == 0
    with pytest.raises(ImproperlyConfigured, match="MELLAT_USERNAME of the account 'half'"):
        prepare("2", account="half")
    with pytest.raises(InvalidPayment, match="deleted"):
        prepare("2", account="deleted")


def test_one_accounts_wrong_key_stops_no_other(obh, settings, clock):
    obh.add_account("books")
    ours, theirs = obh.pay(start("1"), come_back=False), obh.pay(start("2", account="books"), come_back=False)
    settings.OBH_SERVICE_KEY = "svc_test_revoked.secret"
    clock.advance(minutes=1)
    assert services.retry_pending(workers=1).exit_status == 2
    assert (fresh(ours).status, fresh(theirs).outcome) == ("pending", "paid")


def test_a_webhook_counts_only_for_the_account_that_signed_it(obh):
    obh.add_account("books")
    attempt = obh.pay(start(account="books"), come_back=False)
    body, headers = obh.server.ledger.webhook(attempt.reference)
    for url, signed, status in (
        ("", headers, 403),
        ("nobody/", headers, 403),
        ("", obh.server.ledger.sign(body), 200),
    ):
        response = browse(
            "POST", f"/obh/webhook/{url}", body, content_type="application/json", headers=signed
        )
        assert (response.status_code, heard()) == (status, [])
    obh.send_webhook(attempt)
    assert heard() == ["completed 1"]


def test_an_attempt_is_finished_where_it_began(obh):
    hosted = obh.open_tab(start("hosted"))
    obh.use_bank("zarinpal", "mellat")
    direct = obh.open_tab(start("direct"))
    obh.use_bank("mellat", "zarinpal")
    for tab in (hosted, direct):
        tab.pay().come_back()
    assert (heard(), obh.banks["zarinpal"].kept()) == (["completed 1"] * 2, 50_000)


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"OBH_MELLAT_PASSWORD": ""}, "OBH_MELLAT_PASSWORD"),
        ({"OBH_MELLAT_TERMINAL_ID": "12x"}, "OBH_MELLAT_TERMINAL_ID"),
        ({"OBH_ZARINPAL_MERCHANT_ID": "${MERCHANT}"}, "OBH_ZARINPAL_MERCHANT_ID"),
        ({"OBH_MELLAT_URL": ""}, "never reaches a live bank"),
        ({"OBH_MELLAT_URL": "http://bank.invalid"}, "unencrypted"),
        ({"OBH_RETURN_URL": ""}, "OBH_RETURN_URL"),
        ({"OBH_SERVICE_KEY": "", "OBH_SIMULATOR": ""}, "OBH_SIMULATOR"),
        ({"OBH_SERVICE_KEY": "", "OBH_REPORTS": True}, "OBH_SERVICE_KEY"),
        ({"OBH_GATEWAYS": "mellat, sadad"}, "OBH_GATEWAYS"),
    ],
    ids=str,
)
def test_a_banks_bad_setting_is_named_by_a_check_and_stops_checkout(obh, settings, changes, named):
    obh.use_bank("mellat")
    assert problems() == {}
    for name, value in changes.items():
        setattr(settings, name, value)
    assert named in problems()["E007"]
    with pytest.raises(ImproperlyConfigured, match=named):
        prepare()


def test_a_further_accounts_settings_are_checked_too(obh, settings):
    settings.OBH_ACCOUNTS = {"books": {"OBH_SERVICE_KEY": "svc_a.b", "MELLAT_USERNAME": "books"}}
    found = problems()
    assert ("Did you mean SERVICE_KEY?" in found["W002"], "of the account 'books'" in found["E007"]) == (
        True,
        True,
    )
    settings.OBH_ACCOUNTS = "no.such.function"
    assert list(problems()) == ["E008"]


@pytest.mark.slow
@pytest.mark.parametrize("bank", BANKS)
@pytest.mark.parametrize("fault", ["lost_answer", "revoked_key", "html_502"])
def test_credentials_reach_no_row_log_pickle_or_debug_page(obh, settings, caplog, bank, fault):
    settings.DEBUG = True
    obh.use_bank(bank)
    obh.add_account("books", bank)
    details = {"gateway": bank, "customer_mobile": "09123456789"}
    paid = obh.pay(start("paid", account="books", **details))
    obh.inject(fault, times=None)
    with pytest.raises(CheckoutError) as caught:
        start(**details)
    report = ExceptionReporter(RequestFactory().get("/"), caught.type, caught.value, caught.tb)
    models = apps.get_app_config("obh_django").get_models()
    rows = {model.__name__: list(model.current().values()) for model in models}
    if bank == "sepehr":  # It has no secret, and the customer's browser must bring it the terminal's number.
        for row in rows["BankSession"]:
            del row["page_url"], row["page_fields"]
    assert paid.merchant.own
    page = report.get_traceback_html()
    for frame in report.get_traceback_frames():  # Its id is an address, which can spell a terminal's number.
        page = page.replace(str(frame["id"]), "")
    everything = page + caplog.text + repr(rows) + repr(pickle.dumps(paid))
    secrets = [value for name in ("default", "books") for value in obh.banks[bank].credentials(name).values()]
    assert [secret for secret in secrets if secret in everything] == []


@pytest.mark.django_db(databases="__all__")
def test_the_kit_keeps_a_shops_real_credentials_from_every_bank(settings, monkeypatch):
    real = "11111111-2222-3333-4444-555555555555"
    monkeypatch.setenv("OBH_ZARINPAL_MERCHANT_ID", real)
    settings.OBH_ACCOUNTS = {
        "books": {"ZARINPAL_MERCHANT_ID": real, "ZARINPAL_URL": "https://bank.invalid", "SIMULATOR": False}
    }
    with OBH() as obh:
        assert obh.pay(start("1")).provider == "zarinpal"
        assert obh.pay(start("2", account="books")).provider == "zarinpal"
        assert not [call for call in obh.calls if real.encode() in call.body]


@pytest.mark.parametrize("error", [KeyError("vault"), ConnectionError("vault")], ids=["key", "connection"])
def test_a_callback_is_kept_when_the_accounts_function_fails(obh, clock, settings, error):
    obh.add_account("books", "mellat")
    tab = obh.open_tab(attempt := start(account="books")).pay()
    working, settings.OBH_ACCOUNTS = settings.OBH_ACCOUNTS, mock.Mock(spec=lambda name: 0, side_effect=error)
    tab.come_back()
    settings.OBH_ACCOUNTS = working
    run_worker(clock, 1)
    assert fresh(attempt).outcome == "paid"


def test_one_accounts_failing_look_up_does_not_stop_the_worker_for_all(obh, clock, settings, caplog):
    obh.use_bank("zarinpal")
    obh.add_account("books", "mellat")
    obh.inject("lost_request")  # So that the worker knows of the account.
    obh.open_tab(start("theirs", account="books"))
    obh.open_tab(attempt := start()).pay()
    settings.OBH_ACCOUNTS = mock.Mock(spec=lambda name: 0, side_effect=ValueError("cannot decrypt s3cret"))
    run_worker(clock, 1)
    assert fresh(attempt).outcome == "paid"
    assert "ValueError" in caplog.text
    assert "s3cret" not in caplog.text


def test_a_live_payment_survives_a_minute_of_a_mistyped_simulator_setting(obh, clock, settings):
    obh.use_bank("mellat")
    settings.OBH_SIMULATOR = False
    tab = obh.open_tab(attempt := start()).pay()
    settings.OBH_SIMULATOR = "flase"
    tab.come_back()
    assert obh.kept() == 0
    settings.OBH_SIMULATOR = False
    run_worker(clock, 1)
    assert fresh(attempt).outcome == "paid"
