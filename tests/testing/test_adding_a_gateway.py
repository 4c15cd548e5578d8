"""The guide's gateway passes the contract and takes a payment, and wrong providers fail the contract."""

import ast
import io
import re
import sys
import unittest
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from importlib import import_module

import pytest
from django.core.management import call_command
from django.test import override_settings

from obh_django import providers, services, testing
from obh_django.management import trial
from obh_django.providers import (
    Callback,
    Declined,
    Expired,
    Inquiry,
    Paid,
    Refunded,
    Returned,
    Setting,
    registry,
)
from obh_django.providers.mellat import Mellat
from obh_django.testing import OBH, BankContract
from tests.helpers import ROOT, attempts, start
from tests.outside import ENV, GUIDE, guides_command, run, write_the_guides_files


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guide")
    write_the_guides_files(folder)
    return folder


@pytest.fixture(scope="module", autouse=True)
def acme(package):
    with pytest.MonkeyPatch.context() as patch, override_settings(OBH_PROVIDERS=["acme.Acme"]):
        patch.syspath_prepend(package)
        registry._load.cache_clear()  # Another test may have found no such package.
        yield import_module("acme").Acme
    # Other tests expect that there is no such package.
    del sys.modules["acme"]
    registry._load.cache_clear()


@pytest.mark.slow
def test_the_guides_own_project_passes_the_contract(package):
    env = ENV | {"PYTHONPATH": str(ROOT)}
    output = run(sys.executable, *guides_command("-m django test"), cwd=package, env=env)
    assert f"Ran {sum(name.startswith('test_') for name in dir(BankContract))} tests" in output


def test_a_shops_tests_can_use_it(obh):
    obh.use_bank("acme")
    assert (obh.pay(start()).gateway, obh.kept("1")) == ("acme", 50_000)


@pytest.mark.django_db(databases="__all__")
@pytest.mark.parametrize("stand_in", ["acme.stand_in.AcmeStandIn", ""])
def test_the_kit_hides_its_real_credentials_with_or_without_a_stand_in(acme, stand_in, settings, monkeypatch):
    monkeypatch.setattr(acme, "stand_in", stand_in)
    monkeypatch.setenv("OBH_ACME_KEY", "real-key")
    settings.OBH_ACME_URL = "http://127.0.0.1:1"
    settings.OBH_ACCOUNTS = {
        "branch": {"ACME_KEY": "real-key", "ACME_URL": "http://127.0.0.1:1", "GATEWAYS": "acme"},
        "outlet": {"ACME_KEY": "real-key", "SAMAN_TERMINAL_ID": "123", "GATEWAYS": "acme,saman"},
    }
    with OBH() as obh:
        paid_at = [obh.pay(start(name, account=name)).provider for name in ("default", "branch", "outlet")]
        assert paid_at == (["acme", "acme", "acme"] if stand_in else ["obh", "obh", "saman"])
        obh.use_bank("saman")
        assert [gateway.code for gateway in services.list_gateways()] == ["saman"]
        assert not any(b"real-key" in call.body for call in obh.calls)
        if not stand_in:
            with pytest.raises(ValueError, match="stand_in"):
                obh.use_bank("acme")


def test_obh_check_follows_a_payment_through_it_and_hides_its_key(obh, settings, monkeypatch):
    obh.use_bank("acme")
    monkeypatch.setattr(trial.time, "sleep", lambda seconds: obh.open_tab(attempts().get()).pay().come_back())
    call_command("obh_check", stdout=(report := io.StringIO()))
    call_command("obh_check", "--pay", "acme", stdout=(transcript := io.StringIO()))
    assert re.search("Acme: .* try --pay", report.getvalue())
    assert transcript.getvalue().count('{"key": "[secret]"') == len(obh.calls) - 1 == 3
    assert (settings.OBH_ACME_KEY in transcript.getvalue(), obh.kept()) == (False, 10_000)


def changing(method, change):
    """A flaw: what `method` returns passes through `change`."""
    return lambda right: {method: lambda self, *args: change(getattr(right, method)(self, *args))}


def swapping(kind, other):
    return changing("verify", lambda result: other if isinstance(result, kind) else result)


def paid_with(**fields):
    return changing(
        "verify", lambda result: replace(result, **fields) if isinstance(result, Paid) else result
    )


def answering(error, result):
    def flaw(right):
        def verify(self, purchase):
            try:
                return right.verify(self, purchase)
            except error:
                return result

        return {"verify": verify}

    return flaw


def insisting(right):
    def open_twice(self, purchase):
        with suppress(providers.ShopRefused):
            return right.open(self, purchase)
        return right.open(self, purchase)

    return {"open": open_twice}


def rounding_down(right):
    def open_in_tomans(self, purchase):
        return right.open(self, replace(purchase, amount=purchase.amount // 10 * 10))

    # Without the answer's amount, only the stand-in's books can show it.
    return {"open": open_in_tomans, **paid_with(amount=None)(right)}


def having(**attributes):
    return lambda right: attributes


FLAWS = {
    "believes the callback": (swapping(Declined, Paid(receipt="1")), "a_forged_callback"),
    "ends a payment on a forgery": (swapping(Declined, Returned()), "a_forged_callback"),
    "drops the amount": (paid_with(amount=None), "the_receipt_of_a_cheaper"),
    "drops the reference": (paid_with(reference_number="-"), "the_receipt_is_the_banks"),
    "invents a fee": (paid_with(fee=5), "the_receipt_is_the_banks"),
    "calls too late returned": (swapping(Expired, Returned()), "money_that_a_lost_verify"),
    "calls too late paid": (swapping(Expired, Paid(receipt="1")), "a_customer_who_comes_back"),
    "takes silence for a no": (answering(providers.NoAnswer, Declined()), "an_unreadable_answer_after"),
    "takes a wrong key for a no": (answering(providers.ShopRefused, Declined()), "a_payment_survives"),
    "repeats a wrong key": (insisting, "wrong_credentials_reject"),
    "names the wrong page": (changing("open", lambda o: replace(o, url=f"{o.url}/x")), "a_browser_finds"),
    "ignores a cancel": (changing("read_callback", lambda _: Callback(paid=True)), "a_cancel_ends"),
    "says that money is kept": (having(verify_within=None), "an_order_paid_in_two_tabs"),
    "rounds down to tomans": (rounding_down, "an_odd_amount"),
    "allows too long to verify": (having(verify_within=timedelta(minutes=21)), "the_provider_allows"),
    "invents a trace number": (
        lambda right: {"payment_numbers": ("token", "trace_number"), **paid_with(trace_number="7")(right)},
        "the_gateway_has_each_number_that_staff_are_shown_for_a_payment",
    ),
    "has no number before a verify": (
        having(payment_numbers=("reference_number",)),
        "the_gateway_has_each_number_that_staff_are_shown_for_a_payment",
    ),
    "shows its key": (having(settings={"KEY": Setting()}), "secrets_stay_out"),
    "drops the national id": (having(checks_national_id=True), "a_national_id_is"),
    "drops the shares": (having(max_shares=9), "shares_are_paid"),
    "pretends to refund": (having(refund=lambda self, refund: Refunded()), "a_whole_refund"),
    "pretends to ask": (having(inquire=lambda self, purchase: Inquiry.RETURNED), "a_slow_customer"),
}


def failures_of(test_prefix, bank="acme"):
    case = type("Case", (BankContract, unittest.TestCase), {"bank": bank})
    [name] = [name for name in dir(case) if name.startswith(f"test_{test_prefix}")]
    result = case(name).run()
    assert (result.errors, result.skipped) == ([], [])
    return result.failures


@pytest.mark.slow
@pytest.mark.django_db(databases="__all__")
@pytest.mark.parametrize("flaw", FLAWS)
def test_the_contract_fails_a_provider_that(flaw, acme, monkeypatch, settings):
    attributes, test_prefix = FLAWS[flaw]
    name = flaw.replace(" ", "_")
    monkeypatch.setattr(f"acme.{name}", type(name, (acme,), attributes(acme)), raising=False)
    settings.OBH_PROVIDERS = [f"acme.{name}"]
    assert failures_of(test_prefix)


@pytest.mark.django_db(databases="__all__")
def test_a_provider_that_declares_no_numbers_passes_the_contract(acme, monkeypatch):
    monkeypatch.delattr(acme, "payment_numbers")
    assert failures_of("the_gateway_has_each_number_that_staff_are_shown_for_a_payment") == []


@pytest.fixture
def in_tomans(acme, monkeypatch):
    monkeypatch.setattr(acme, "amount_step", 10)
    monkeypatch.setattr(import_module("acme.stand_in").AcmeStandIn, "amount_step", 10)


def test_made_to_take_tomans_it_is_left_out_for_an_odd_amount(obh, in_tomans):
    obh.use_bank("acme", "saman")
    listed = [[each.code for each in services.list_gateways(amount=amount)] for amount in (123_455, 123_450)]
    assert [sorted(codes) for codes in listed] == [["saman"], ["acme", "saman"]]
    assert obh.pay(start(amount=123_455)).gateway == "saman"


@pytest.mark.django_db(databases="__all__")
def test_made_to_take_tomans_it_passes_the_contract(in_tomans):
    assert failures_of("an_odd_amount") == []


@pytest.mark.django_db(databases="__all__")
def test_the_contract_fails_a_provider_that_rounds_a_refund_down_to_tomans(monkeypatch):
    exactly = Mellat.refund

    def in_tomans(self, refund):
        return exactly(self, replace(refund, amount=refund.amount // 10 * 10))

    monkeypatch.setattr(Mellat, "refund", in_tomans)
    assert failures_of("an_odd_part", bank="mellat")


def test_built_in_providers_use_only_public_names():
    public = {
        "obh_django.providers": {*providers.__all__, "helpers", "soap"},
        "obh_django.providers.helpers": documented_in("The module `helpers`"),
        "obh_django.providers.soap": documented_in("The module `soap`"),
    }
    hidden = {name for name in {*dir(providers.Bank), "account", "_channel"} if not is_documented(name)}
    private = []
    for stand_in in testing.banks.built_in():
        for node in ast.walk(ast.parse((ROOT / f"obh_django/providers/{stand_in.code}.py").read_text())):
            match node:
                case ast.ImportFrom(module=module) if node.level or module.startswith("obh_django"):
                    names = {alias.name for alias in node.names} - public.get(module, set())
                case ast.Import():
                    names = {alias.name for alias in node.names if alias.name.startswith("obh_django")}
                case ast.Attribute(value=ast.Name(id="self")):
                    names = {node.attr} & hidden
                case _:
                    names = set()
            private += [f"{stand_in.code}: {name}" for name in names]
    assert private == []


def documented_in(row):
    return set(re.findall(r"`(\w+)\(", re.search(f"{row}.*", GUIDE)[0]))


def is_documented(name):
    return re.search(rf"`(self\.)?{name}\b", GUIDE)


def test_the_guide_names_all_that_is_exported():
    names = {*providers.__all__, *testing.__all__} - {"OBH", "OBHTestMixin"}
    assert [name for name in names if not re.search(rf"\b{name}\b", GUIDE)] == []
