"""Runs the recipes of docs/monitoring.md, each in processes of its own, since both libraries change global state."""

import json
import re

import pytest
from django.conf import settings
from prometheus_client.parser import text_string_to_metric_families

from tests.helpers import ROOT, commits, prepare, spawn

pytestmark = [pytest.mark.slow, commits]

RECIPES = dict(re.findall(r"```python\n# (\S+)\n(.*?)```", (ROOT / "docs/monitoring.md").read_text(), re.S))
SETUP = "import django; django.setup()"
#: Everything that Sentry would send is printed instead.
SENTRY_IN_MEMORY = """
import functools, json, sentry_sdk

class InMemory(sentry_sdk.Transport):
    def capture_envelope(self, envelope):
        for item in envelope.items:
            print(json.dumps([item.type, item.get_bytes().decode()]))

sentry_sdk.init = functools.partial(sentry_sdk.init, transport=InMemory)
"""
FAILING_RECEIVER = """
from obh_django.signals import payment_completed

def send_the_parcel(**kwargs):
    raise ConnectionError("The warehouse is closed.")

payment_completed.connect(send_the_parcel)
"""


def run(*code):
    with spawn("-c", "\n".join(code)) as process:
        output = process.stdout.read()
    assert process.returncode == 0
    return output


def test_prometheus_gets_the_calls_of_every_process_and_each_providers_state(obh, monkeypatch, tmp_path):
    monkeypatch.setenv("PROMETHEUS_MULTIPROC_DIR", str(tmp_path))
    obh.use_bank("mellat", "zarinpal")
    obh.inject("lost_request", times=None, provider="mellat")
    recipe = (SETUP, RECIPES["shop/metrics.py"])

    run(*recipe, "for order in '123': services.start_payment(order, amount=50_000, description='Tea')")
    obh.pay("1", come_back=False)
    page = run(*recipe, "services.retry_pending(order='1')", "print(metrics(None).content.decode())")

    samples = [sample for family in text_string_to_metric_families(page) for sample in family.samples]

    def read(name, *labels):
        return {tuple(map(each.labels.get, labels)): each.value for each in samples if each.name == name}

    assert read("obh_call_seconds_count", "account", "provider", "call", "outcome") == {
        ("default", "mellat", "open", "no_answer"): 3,
        ("default", "zarinpal", "open", "ok"): 3,
        ("default", "zarinpal", "inquire", "ok"): 1,
        ("default", "zarinpal", "verify", "ok"): 1,
        ("default", "reports", "report", "ok"): 1,
    }
    assert all(read("obh_call_seconds_sum", "provider", "call").values())
    assert read("obh_provider_up", "provider") == {("mellat",): 0, ("zarinpal",): 1}
    assert read("obh_ok") == {(): 0}


def test_sentry_gets_a_failing_receiver_with_its_order_and_without_credentials(obh, monkeypatch):
    monkeypatch.setenv("SENTRY_DSN", obh.server.url.replace("//", "//key@") + "/1")
    obh.use_bank("mellat")
    back = obh.open_tab(prepare("51")).pay().way_back
    come_back = (
        "from django.test import Client, override_settings",
        "override_settings(ALLOWED_HOSTS=['testserver']).enable()",
        f"assert Client().post({back.url!r}, {back.fields!r}).status_code == 302",
    )

    sent = run(SENTRY_IN_MEMORY, RECIPES["mysite/settings.py"], SETUP, FAILING_RECEIVER, *come_back)

    [event] = [json.loads(body) for kind, body in map(json.loads, sent.splitlines()) if kind == "event"]
    [error] = event["exception"]["values"]
    assert (error["type"], error["value"]) == ("ConnectionError", "The warehouse is closed.")
    assert error["stacktrace"]["frames"][-1]["function"] == "send_the_parcel"
    assert event["extra"]["order_id"] == "51"
    assert settings.OBH_MELLAT_PASSWORD not in sent
