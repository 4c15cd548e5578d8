"""The names and signatures in release 0.1.0's docs. They may be added to, but never removed or changed."""

import dataclasses
import inspect
import logging
import subprocess
import sys
from uuid import UUID

import pytest
from django.contrib import admin
from django.contrib.auth.models import Permission
from django.core import checks
from django.core.management import get_commands, load_command_class
from django.dispatch import Signal
from django.template import Context, Template
from django.urls import reverse
from django.utils.module_loading import import_string

from obh_django import exceptions, services, signals
from obh_django.admin import PaymentAttemptAdmin
from obh_django.models import PaymentAttempt
from obh_django.shortcuts import checkout
from obh_django.testing import OBHTestMixin
from tests.helpers import ROOT, commits, prepare, receiving, start

DETAILS = (
    "order, *, amount, description, gateway=None, customer_mobile=None, metadata=None, "
    "success_url=None, failure_url=None, replace=False"
)
DECISION = "*, user=None, note='', version=None"
SIGNATURES = {
    "shortcuts.checkout": "request, order",
    "services.prepare_payment": DETAILS,
    "services.start_payment": "order",
    "services.sync_payment": "attempt",
    "services.list_gateways": "",
    "services.link_payment": f"attempt, reference, {DECISION}",
    "services.close_attempt": f"attempt, {DECISION}",
    "services.accept_payment": f"attempt, {DECISION}",
    "services.mark_refunded": f"attempt, {DECISION}",
    "services.retry_pending": "*, workers=8, limit=None, order=None",
}
KIT_SIGNATURES = {
    "pay": "target, *, come_back=True",
    "fail": "target, *, come_back=True",
    "walk_away": "target",
    "send_webhook": "target",
    "drop_answer": "times=1",
    "go_down": "",
    "come_up": "",
    "inject": "fault, *, times=1, on='any'",
    "retry_pending": "order=None",
}
ATTEMPT = """order_id order number idempotency_key external_order_id public_id get_absolute_url status outcome
    needs_review amount description environment gateway customer_mobile reference checkout_url trace_number
    reference_number masked_card_number created_at completed_at refunded_at version history order_model"""
HISTORY = "created_at action status route actor note code request_id replayed"
GATEWAY = "code name display_name description kind requires_customer_mobile min_amount is_default environment"
TALLY = """resent read completed abandoned delivered unanswered failed_deliveries errors ended_early refused
    backlog oldest_age needing_review exit_status"""
ERRORS = """InvalidPayment OrderAlreadyPaid CheckoutInProgress PaymentConflict OutcomeUnknown PaymentRejected
    ServiceRefused ReconciliationError"""
FAULTS = """outage internal_error rate_limited lost_request lost_answer cut_answer drip hang html_502
    unknown_status bad_url null_url revoked_key inactive retired redirect provider_error order_conflict
    idempotency_conflict"""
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
}


def missing(names, thing):
    return [name for name in names.split() if not hasattr(thing, name)]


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
    }
    attempt = services.start_payment("1", **details)
    assert checkout(rf.post("/"), "1", **details).url == attempt.get_absolute_url()


@commits
def test_values_keep_their_attributes(obh):
    attempt = obh.pay(start("7"))
    assert missing(ATTEMPT, attempt) == []
    assert (attempt.idempotency_key, attempt.external_order_id) == ("order-7-attempt-1", "7")
    assert missing(HISTORY, attempt.history.using(attempt._state.db).first()) == []
    assert missing("for_order paid needing_review", PaymentAttempt.objects) == []

    gateway, tally = services.list_gateways()[0], services.retry_pending()
    assert (type(gateway), type(tally)) == (services.Gateway, services.Tally)
    assert missing(GATEWAY, gateway) == missing(TALLY, tally) == []
    with pytest.raises(dataclasses.FrozenInstanceError):
        gateway.code = "another"


def test_exceptions_keep_their_family_and_attributes():
    for name in ERRORS.split():
        error = getattr(exceptions, name)("Why")
        assert isinstance(error, exceptions.CheckoutError)
        assert missing("attempt code request_id details retryable user_message", error) == []
    assert str(exceptions.NeedsReview("Why")) == "Why"


def test_signals_keep_their_names_and_arguments(obh):
    for name in ("completed", "failed", "abandoned", "needs_review"):
        assert isinstance(getattr(signals, f"payment_{name}"), Signal)
    sent = []
    with receiving(signals.payment_completed, lambda **arguments: sent.append(arguments)):
        attempt = obh.pay(prepare())
    [arguments] = sent
    assert arguments.items() >= {"sender": PaymentAttempt, "attempt": attempt, "superseded": False}.items()


def test_log_records_keep_their_attributes(obh, caplog):
    with caplog.at_level(logging.INFO, "obh_django"):
        start()
    assert missing("order_id idempotency_key reference request_id", caplog.records[-1]) == []


def test_settings_keep_their_names_and_checks(obh, settings):
    def problems():
        ids = [
            problem.id or "" for problem in checks.run_checks(include_deployment_checks=True, databases=[])
        ]
        return {each.removeprefix("obh_django.") for each in ids if each.startswith("obh_django.")}

    usual = problems()
    for name, (value, check) in SETTINGS.items():
        usable = getattr(settings, name, None)
        setattr(settings, name, value)
        assert check in problems() - usual, name
        setattr(settings, name, usable)


def test_urls_keep_their_names_and_paths():
    # Merchants have registered these paths with OBH, and customers hold links to them.
    for name in ("return", "webhook"):
        assert reverse(f"obh:{name}") == f"/obh/{name}/"
    for name in ("pay", "status"):
        assert reverse(f"obh:{name}", kwargs={"public_id": UUID(int=1)}) == f"/obh/{name}/{UUID(int=1)}/"


def test_templates_keep_their_names_blocks_and_filters(obh):
    attempt = start()

    def render(source, **context):
        return Template(source).render(Context({"attempt": attempt, **context}))

    def shows_block(template, block, **context):
        source = f'{{% extends "obh_django/{template}.html" %}}{{% block {block} %}}Our own{{% endblock %}}'
        return "Our own" in render(source, **context)

    for template in ("base", "outcome", "in_progress", "to_bank", "not_found"):
        for block in ("title", "head", "content"):
            assert shows_block(template, block), (template, block)
    for outcome in ("paid", "unpaid", "review", "waiting"):
        for block in (outcome, "receipt", "actions"):
            assert shows_block("outcome", block, outcome=outcome), (outcome, block)
    assert "/again/" in render('{% include "obh_django/outcome.html" %}', refresh_url="/again/")
    assert attempt.reference in render('{% include "obh_django/receipt.html" %}')
    amounts = render("{% load obh %}{{ 1250000|rials }}; {{ 1250000|tomans }}")
    assert amounts == "1,250,000 rials; 125,000 tomans"


def test_commands_keep_their_names_and_flags():
    assert get_commands()["obh_check"] == "obh_django"
    for name in ("retry-pending", "retry_pending"):
        parser = load_command_class("obh_django", name).create_parser("manage.py", name)
        flags = {"--workers", "--limit", "--order", "--dry-run", "--json", "--loop"}
        assert flags <= set(parser.format_help().split())
    usage = subprocess.check_output(
        [sys.executable, "-m", "obh_django.testing", "--help"], cwd=ROOT, text=True
    )
    assert {"--port", "--shop", "--state", "--latency", "--fault-rate"} <= set(usage.split())


def test_the_celery_task_keeps_its_name_and_arguments():
    pytest.importorskip("celery")
    task = import_string("obh_django.tasks.retry_pending")
    assert task.name == "obh_django.tasks.retry_pending"
    assert_keeps_signature(task.run, "*, workers=8, limit=None")


def test_the_admin_keeps_its_class_and_permissions(obh):
    assert isinstance(admin.site.get_model_admin(PaymentAttempt), PaymentAttemptAdmin)
    permissions = Permission.objects.filter(content_type__app_label="obh_django")
    released = {"view_paymentattempt", "check_paymentattempt", "reconcile_paymentattempt"}
    assert released <= set(permissions.values_list("codename", flat=True))


def test_the_kit_keeps_its_methods_and_faults(obh):
    for name, signature in KIT_SIGNATURES.items():
        assert_keeps_signature(getattr(obh, name), signature)
    assert isinstance(obh, import_string("obh_django.testing.OBH"))
    assert callable(OBHTestMixin.setUp)
    attempt = start()
    assert [payment["reference"] for payment in obh.payments] == [attempt.reference]
    assert missing("kind target body fault", obh.calls[0]) == []
    for fault in FAULTS.split():
        for on in ("any", "create", "read", "gateways"):
            obh.inject(fault, times=None, on=on)
