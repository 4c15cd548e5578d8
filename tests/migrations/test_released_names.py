"""The names in the docs of releases 0.1 to 0.3. One is removed or changed only with a step in CHANGELOG.md."""

import dataclasses
import hashlib
import inspect
import io
import json
import logging
import re
import subprocess
import sys
import tomllib
from uuid import UUID

import pytest
import requests
from django.conf.urls.i18n import i18n_patterns
from django.contrib import admin
from django.contrib.auth.models import Permission
from django.contrib.staticfiles import finders
from django.core import checks
from django.core.management import call_command, get_commands, load_command_class
from django.dispatch import Signal
from django.template import Context, Template
from django.template.loader import get_template
from django.test import override_settings
from django.urls import include, path, reverse
from django.utils.module_loading import import_string

from obh_django import exceptions, services, signals
from obh_django.admin import PaymentAttemptAdmin
from obh_django.models import PaymentAttempt
from obh_django.shortcuts import checkout
from obh_django.testing import OBHTestMixin
from tests.helpers import ROOT, commits, prepare, raising, receiving, start
from tests.migrations.released import FOLDER, latest

DETAILS = (
    "order, *, amount, description, gateway=None, customer_mobile=None, metadata=None, "
    "success_url=None, failure_url=None, replace=False, account=None, "
    "national_id=None, shares=None, items=None"
)
DECISION = "*, user=None, note='', version=None"
SIGNATURES = {
    "shortcuts.checkout": "request, order",
    "services.prepare_payment": DETAILS,
    "services.start_payment": "order",
    "services.sync_payment": "attempt",
    "services.list_gateways": "*, account=None, amount=None",
    "services.link_payment": f"attempt, reference, {DECISION}",
    "services.close_attempt": f"attempt, {DECISION}",
    "services.accept_payment": f"attempt, {DECISION}",
    "services.mark_refunded": f"attempt, {DECISION}, amount=None",
    "services.refund_payment": f"attempt, {DECISION}, amount=None, key=None",
    "services.settle_refund": f"refund, {DECISION}, succeeded",
    "services.confirm_delivery": "attempt",
    "services.erase_personal_data": "order",
    "services.health": "",
    "services.retry_pending": "*, workers=8, limit=None, order=None",
}
KIT_SIGNATURES = {
    "pay": "target, *, come_back=True",
    "fail": "target, *, come_back=True",
    "walk_away": "target",
    "send_webhook": "target",
    "drop_answer": "times=1",
    "go_down": "provider=None",
    "come_up": "",
    "inject": "fault, *, times=1, on='any', provider=None",
    "retry_pending": "order=None",
    "use_bank": "",
    "add_account": "name",
    "open_tab": "target",
    "kept": "order=None",
}
ATTEMPT = """order_id order number idempotency_key external_order_id public_id get_absolute_url status outcome
    needs_review amount description environment gateway customer_mobile reference checkout_url trace_number
    reference_number masked_card_number created_at completed_at refunded_at version history
    account provider user_message metadata received_amount refunds refunded_amount pay_url national_id
    shares items fee pays_order"""
REFUND = "amount status reference created_at completed_at"
HEALTH = "ok problems warnings providers backlog oldest_age needing_review last_pass_at"
HISTORY = "created_at action status route actor note code request_id replayed"
GATEWAY = """code name display_name description kind requires_customer_mobile min_amount max_amount is_default
    environment"""
TALLY = """resent read completed abandoned delivered unanswered failed_deliveries errors ended_early refused
    backlog oldest_age needing_review reported exit_status"""
ERRORS = """InvalidPayment OrderAlreadyPaid CheckoutInProgress PaymentConflict OutcomeUnknown PaymentRejected
    ServiceRefused ReconciliationError"""
FAULTS = """outage internal_error rate_limited lost_request lost_answer cut_answer drip hang html_502
    unknown_status bad_url null_url revoked_key inactive retired redirect provider_error order_conflict
    idempotency_conflict empty_answer gateway_not_available live_not_available payment_conflict"""
CALLS = "any create read gateways open inquire verify settle refund refund_lookup deliver eligible login ping report"
CREDENTIALS = {
    "zarinpal": "MERCHANT_ID ACCESS_TOKEN TERMINAL_ID",
    "sadad": "MERCHANT_ID TERMINAL_ID TERMINAL_KEY",
    "mellat": "TERMINAL_ID USERNAME PASSWORD",
    "digipay": "USERNAME PASSWORD CLIENT_ID CLIENT_SECRET",
}
FLAGS = {
    "retry-pending": "--workers --limit --order --dry-run --json --loop",
    "retry_pending": "--workers --limit --order --dry-run --json --loop",
    "obh_check": "--account --pay --amount --mobile --national-id",
    "obh_export": "--month --from --to --account --output",
    "obh_compare": "--month --from --to --account",
}
#: The SHA-256 of each migration that merchants have applied.
MIGRATIONS = {
    "0001_initial": "33f20f1c652cc04776202d066b0f45474634fbff99b89e7d45fa4f40926f0735",
    "0002_banks": "90292e5076804ee764b9bf8ec0ea67a32b506fb01f40e20e2d26391608527dcf",
    "0003_fill_from_first_release": "fbf0669ceb9b9fa404f9678c1934586c72da48cf1ccef9401aeb41c0aedf43a2",
    "0004_gateways": "6ad6b6f86303dceb95fb591255ec105428500e84e4c5c74c576f4bcdf4dd18d9",
}
#: An unusable value for each setting, and the check that shows that the setting is still read.
SETTINGS = {
    "OBH_SERVICE_KEY": ("key", "E001"),
    "OBH_BASE_URL": ("http://shop.example", "E002"),
    "OBH_SIMULATOR": ("maybe", "E003"),
    "OBH_TIMEOUT": ("soon", "E003"),
    "OBH_DEADLINE": ("soon", "E003"),
    "OBH_MAX_TRIES": ("many", "E003"),
    "OBH_CHECKOUT_WINDOW": ("long", "E003"),
    "OBH_ORDER_PREFIX": ("~", "E003"),
    "OBH_RETURN_URL": ("/obh/return/", "E004"),
    "OBH_WEBHOOK_SECRET": ("", "W005"),
    "OBH_BANK_PROXY": ("proxy", "E002"),
    "OBH_REPORTS": ("maybe", "E003"),
    "OBH_APP_SCHEMES": ("javascript", "E003"),
    "OBH_ACCOUNTS": ("no.such.function", "E008"),
    "OBH_MAX_WAITING": ("many", "E003"),
    "OBH_SHOP_URL": ("javascript:", "E003"),
    "OBH_PROVIDERS": ("no.such.Provider", "E010"),
    "OBH_TIMEOUTS": ("10", "W002"),
}


def missing(names, thing):
    return [name for name in names.split() if not hasattr(thing, name)]


def failed_checks():
    ids = [problem.id or "" for problem in checks.run_checks(include_deployment_checks=True, databases=[])]
    return {each.removeprefix("obh_django.") for each in ids if each.startswith("obh_django.")}


def assert_keeps_signature(function, released):
    """Each released argument keeps its name, place and default, and any new one is optional."""
    before = inspect.signature(eval(f"lambda {released}: None")).parameters
    now = inspect.signature(function).parameters
    for place, (name, argument) in enumerate(before.items()):
        assert now[name].kind in (argument.kind, argument.POSITIONAL_OR_KEYWORD), name
        assert argument.kind == argument.KEYWORD_ONLY or list(now)[place] == name
        assert argument.default in (argument.empty, now[name].default), name
    inspect.signature(function).bind(**dict.fromkeys([*before, *required_details(now)]))


def required_details(arguments):
    """`checkout` and `start_payment` may spell out the details that they pass on."""
    return ["amount", "description"] if "description" in arguments else []


@pytest.mark.parametrize("name", MIGRATIONS)
def test_released_migrations_are_never_edited(name):
    source = (ROOT / "obh_django" / "migrations" / f"{name}.py").read_text(encoding="utf-8")
    assert hashlib.sha256(source.encode()).hexdigest() == MIGRATIONS[name]


def test_extras_keep_their_names():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    assert {"celery", "crypto", "excel"} <= project["optional-dependencies"].keys()


@pytest.mark.parametrize("name", SIGNATURES)
def test_functions_keep_their_signatures(name):
    assert_keeps_signature(import_string(f"obh_django.{name}"), SIGNATURES[name])


def test_every_way_to_check_out_takes_every_detail(obh, rf):
    details = {
        "amount": 50_000,
        "description": "Tea",
        "gateway": services.list_gateways()[0].code,
        "customer_mobile": "09121234567",
        "metadata": {"cart": 7},
        "success_url": "/thanks/",
        "failure_url": "/cart/",
        "replace": True,
        "account": "default",
    }
    attempt = services.start_payment("1", **details)
    assert checkout(rf.post("/"), "1", **details).url == attempt.get_absolute_url()


@commits
def test_values_keep_their_attributes(obh):
    attempt = obh.pay(start("7"))
    assert missing(ATTEMPT, attempt) == []
    assert (attempt.idempotency_key, attempt.external_order_id) == ("order-7-attempt-1", "7")
    assert missing(HISTORY, attempt.history.using(attempt._state.db).first()) == []
    assert missing("for_order for_orders open paid needing_review with_orders", PaymentAttempt.objects) == []

    gateway, tally = services.list_gateways()[0], services.retry_pending()
    assert (type(gateway), type(tally)) == (services.Gateway, services.Tally)
    assert missing(GATEWAY, gateway) == missing(TALLY, tally) == []
    with pytest.raises(dataclasses.FrozenInstanceError):
        gateway.code = "another"
    assert missing(HEALTH, services.health()) == []


@pytest.mark.parametrize("bank", CREDENTIALS)
def test_banks_keep_their_codes_and_settings(obh, settings, bank):
    obh.use_bank(bank)
    attempt = obh.pay(start(gateway=bank, customer_mobile="09121234567"))
    assert (attempt.provider, attempt.gateway, attempt.outcome) == (bank, bank, "paid")
    assert re.fullmatch("PAY-[0-9A-F]{16}", attempt.reference)
    assert attempt.checkout_url == f"http://testserver{attempt.get_absolute_url()}"

    def check_fails_with(name, value):
        with override_settings(**{f"OBH_{name}".upper(): value}):
            return "E007" in failed_checks()

    assert failed_checks().isdisjoint({"E007", "W002"})
    assert all(check_fails_with(f"{bank}_{name}", "") for name in CREDENTIALS[bank].split())
    assert check_fails_with("gateways", "no-such-bank")
    names = [f"{bank.upper()}_{name}" for name in (*CREDENTIALS[bank].split(), "URL")]
    names += ["ZARINPAL_GRAPHQL_URL"] if bank == "zarinpal" else []
    settings.OBH_ACCOUNTS = {"books": {name: getattr(settings, f"OBH_{name}") for name in names}}
    assert failed_checks().isdisjoint({"E007", "E008", "W002"})
    assert obh.pay(start("2", account="books", gateway=bank, customer_mobile="09121234567")).outcome == "paid"


def test_refunds_keep_their_attributes_and_signal(obh):
    obh.use_bank("mellat")
    sent = []
    with receiving(signals.payment_refunded, lambda **arguments: sent.append(arguments)):
        attempt = services.refund_payment(obh.pay(start()), amount=20_000, key="return-1")
    [arguments] = sent
    assert arguments.items() >= {"sender": PaymentAttempt, "attempt": attempt, "superseded": False}.items()
    assert missing(REFUND, arguments["refund"]) == []
    assert (arguments["refund"].status, attempt.refunded_amount) == ("succeeded", 20_000)


def test_json_keeps_its_keys(obh, client):
    answer = client.get(reverse("obh:status", args=[start().public_id])).json()
    assert answer.items() >= {"status": "pending", "outcome": "waiting", "can_pay": True}.items()
    assert answer.keys() >= {"message", "pay_url"}
    call_command("retry-pending", "--json", stdout=(output := io.StringIO()))
    assert json.loads(output.getvalue()).keys() >= set(TALLY.split()) - {"exit_status"}


def test_checkout_keeps_its_field_header_and_placeholder(obh, rf):
    details = {"description": "Tea", "success_url": "/thanks/{public_id}/"}
    start()
    response = checkout(rf.post("/", {"obh_start_over": "1"}), "1", amount=60_000, **details)
    for_htmx = checkout(rf.post("/", headers={"HX-Request": "true"}), "1", amount=60_000, **details)
    attempt = latest("1")
    assert (attempt.number, response.url) == (2, attempt.get_absolute_url())
    assert for_htmx["HX-Redirect"].endswith(attempt.get_absolute_url())
    assert obh.open_tab("1").pay().come_back().url == f"/thanks/{attempt.public_id}/"


def test_exceptions_keep_their_family_and_attributes():
    for name in ERRORS.split():
        error = getattr(exceptions, name)("Why")
        assert isinstance(error, exceptions.CheckoutError)
        assert missing("attempt code request_id details retryable user_message", error) == []
    assert str(exceptions.NeedsReview("Why")) == str(exceptions.RefusePayment("Why")) == "Why"


def test_bad_input_is_still_named_in_the_details(obh):
    with pytest.raises(exceptions.InvalidPayment) as raised:
        prepare(amount=0)
    assert raised.value.details[0]["field"] == "amount"


def test_signals_keep_their_names_and_arguments(obh):
    for name in ("completed", "failed", "abandoned", "needs_review"):
        assert isinstance(getattr(signals, f"payment_{name}"), Signal)
    assert isinstance(signals.before_capture, Signal)
    sent = []
    with receiving(signals.payment_completed, lambda **arguments: sent.append(arguments)):
        attempt = obh.pay(prepare())
    [arguments] = sent
    assert arguments.items() >= {"sender": PaymentAttempt, "attempt": attempt, "superseded": False}.items()


def test_log_records_keep_their_attributes(obh, caplog):
    with caplog.at_level(logging.INFO, "obh_django"):
        start()
    assert missing("order_id idempotency_key reference request_id", caplog.records[-1]) == []


def test_settings_keep_their_names_and_checks(obh):
    usual = failed_checks()
    for name, (value, check) in SETTINGS.items():
        with override_settings(**{name: value}):
            assert check in failed_checks() - usual, name

    def urlconf(patterns):
        return type("URLconf", (), {"urlpatterns": patterns})

    projects = {
        "E005": {"ROOT_URLCONF": urlconf([])},
        "E006": {"ROOT_URLCONF": urlconf(i18n_patterns(path("obh/", include("obh_django.urls"))))},
        "W001": {"OBH_SERVICE_KEY": ""},
        "W008": {"USE_TZ": False, "TIME_ZONE": "Europe/Berlin"},
    }
    for check, project in projects.items():
        with override_settings(**project):
            assert check in failed_checks() - usual
    assert "W004" in usual  # The kit turns the simulator on.


def test_urls_keep_their_names_and_paths():
    # Merchants have registered these paths with OBH and the banks, and customers hold links to them.
    for name in ("return", "webhook"):
        assert reverse(f"obh:{name}") == f"/obh/{name}/"
    for name in ("pay", "status"):
        assert reverse(f"obh:{name}", kwargs={"public_id": UUID(int=1)}) == f"/obh/{name}/{UUID(int=1)}/"
    assert reverse("obh:callback", args=[UUID(int=1)]) == f"/obh/callback/{UUID(int=1)}/"
    assert reverse("obh:webhook", args=["tea"]) == "/obh/webhook/tea/"


def test_templates_keep_their_names_and_filters(obh):
    attempt, paid = start(), obh.pay(start("2"))

    def render(source):
        return Template(source).render(Context({"attempt": attempt, "paid": paid}))

    for name in ("base", "outcome", "in_progress", "to_bank", "not_found"):
        get_template(f"obh_django/{name}.html")
    assert attempt.reference in render('{% include "obh_django/receipt.html" %}')
    amounts = render("{% load obh %}{{ 1250000|rials }}; {{ 1250000|tomans }}")
    assert amounts == "1,250,000 rials; 125,000 tomans"
    assert render('{% load obh %}{{ 12|digits }} {{ "mellat"|bank_name }}') == "12 Mellat"
    assert str(attempt.created_at.year) in render("{% load obh %}{{ attempt.created_at|when }}")
    assert render("{% load obh %}{{ paid|bank_reference }}") == paid.reference_number
    assert finders.find("obh_django/pages.css")


@pytest.fixture
def override(settings, tmp_path):
    """Give the shop a template of its own, as docs/pages.md shows."""
    (tmp_path / "obh_django").mkdir()
    settings.TEMPLATES = [settings.TEMPLATES[0] | {"DIRS": [tmp_path]}]
    return lambda name, source: (tmp_path / "obh_django" / f"{name}.html").write_text(source)


def test_a_shops_own_templates_are_used_and_keep_their_context(obh, client, override):
    override("outcome", "{{ attempt.number }}|{{ outcome }}|{{ shop_url }}|{{ situation.message }}")
    override("not_found", "Lost")
    attempt = obh.fail(start(failure_url="/cart/"))
    assert re.fullmatch(r"1\|unpaid\|/cart/\|\w.+\.", client.get(attempt.get_absolute_url()).text)
    assert client.get(reverse("obh:pay", args=[UUID(int=1)])).text == "Lost"


def test_the_outcome_page_keeps_its_blocks(obh, client, override):
    names = ("title", "head", "paid", "unpaid", "review", "waiting", "receipt", "actions")
    blocks = "".join(f"{{% block {name} %}}<our {name}>{{% endblock %}}" for name in names)
    override("outcome", f'{{% extends "obh_django/outcome.html" %}}{blocks}')
    obh.use_bank("mellat")
    attempts = {"paid": obh.pay(start("1")), "unpaid": obh.fail(start("2"))}
    with receiving(signals.payment_completed, raising(exceptions.NeedsReview("Sold out."))):
        attempts["review"] = obh.pay(start("3"))
    obh.inject("lost_request", times=None, on="verify")
    attempts["waiting"] = obh.pay(start("4"))

    shown = {
        outcome: set(re.findall("<our (.*?)>", client.get(attempt.get_absolute_url()).text))
        for outcome, attempt in attempts.items()
    }
    assert all(found & attempts.keys() == {outcome} for outcome, found in shown.items()), shown
    assert set().union(*shown.values()) == set(names)


def test_commands_keep_their_names_and_flags():
    for name, flags in FLAGS.items():
        parser = load_command_class(get_commands()[name], name).create_parser("manage.py", name)
        assert set(flags.split()) <= set(parser.format_help().split())
    usage = subprocess.check_output(
        [sys.executable, "-m", "obh_django.testing", "--help"], cwd=ROOT, text=True
    )
    assert {"--bank", "--port", "--shop", "--state", "--latency", "--fault-rate"} <= set(usage.split())


def test_exports_keep_their_columns_in_their_places(obh):
    recording = json.loads((FOLDER / "0.3.0.json").read_text(encoding="utf-8"))
    for export in ("statement", "attempts"):
        call_command("obh_export", export, stdout=(output := io.StringIO()))
        released = recording[f"{export}.csv"][0].split(",")
        assert output.getvalue().splitlines()[0].split(",")[: len(released)] == released


def test_the_celery_task_keeps_its_name_and_arguments():
    pytest.importorskip("celery")
    task = import_string("obh_django.tasks.retry_pending")
    assert task.name == "obh_django.tasks.retry_pending"
    assert_keeps_signature(task.run, "*, workers=8, limit=None")


def test_the_admin_keeps_its_class_and_permissions(obh):
    assert isinstance(admin.site.get_model_admin(PaymentAttempt), PaymentAttemptAdmin)
    assert inspect.isclass(import_string("obh_django.admin.OrderPaymentsMixin"))
    permissions = Permission.objects.filter(content_type__app_label="obh_django")
    released = {f"{verb}_paymentattempt" for verb in ("view", "check", "reconcile", "refund")}
    assert released <= set(permissions.values_list("codename", flat=True))


def test_the_kit_keeps_its_methods_and_faults(obh):
    for name, signature in KIT_SIGNATURES.items():
        assert_keeps_signature(getattr(obh, name), signature)
    assert isinstance(obh, import_string("obh_django.testing.OBH"))
    assert callable(OBHTestMixin.setUp)
    attempt = start()
    assert [payment["reference"] for payment in obh.payments] == [attempt.reference]
    assert obh.payments[0].keys() >= {"externalOrderId", "gateway", "amount", "description", "status"}
    assert missing("provider kind target body fault", obh.calls[0]) == []
    obh.use_bank("zarinpal", "mellat")
    obh.add_account("books", "sadad", "mellat")
    assert missing("pay cancel come_back", obh.open_tab(start("2", account="books"))) == []
    for provider in ("obh", *CREDENTIALS):
        obh.go_down(provider)
    for fault in FAULTS.split():
        for on in CALLS.split():
            obh.inject(fault, times=None, on=on)


def test_the_stand_ins_keep_their_route_for_faults(obh):
    plan = {"name": "lost_answer", "times": 1, "on": "create"}
    with requests.Session() as session:
        session.trust_env = False
        assert session.post(f"{obh.server.url}/control/fault", json=plan).ok
    start()
    assert [call.fault for call in obh.calls if call.kind == "create"] == ["lost_answer", None]
