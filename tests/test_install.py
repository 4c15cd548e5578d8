"""Installed outside the checkout, with no extras, the package is whole and takes payments."""

import html
import re
import shutil
import sys
import zipfile
from contextlib import suppress
from pathlib import Path

import pytest
import requests

from tests.helpers import ROOT, free_port, wait_until
from tests.outside import ENV, guides_command, run, serving, write_the_guides_files

pytestmark = pytest.mark.install

SETTINGS = """
import os

INSTALLED_APPS += ["django.contrib.staticfiles"]
OBH_ACCOUNTS = {"hosted": {"SERVICE_KEY": os.environ["OBH_SERVICE_KEY"]}}
"""
VIEWS = """
from django.http import JsonResponse

from obh_django.shortcuts import checkout
from obh_django.signals import payment_completed

fulfilled = {}


def fulfil(attempt, **kwargs):
    fulfilled[attempt.order_id] = attempt.provider


def buy(request, order):
    return checkout(request, order, amount=250_000, description="Tea", **request.GET.dict())


payment_completed.connect(fulfil)
urlpatterns += [path("buy/<order>/", buy), path("fulfilled/", lambda request: JsonResponse(fulfilled))]
"""


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    """The wheel of the guide's gateway."""
    folder = tmp_path_factory.mktemp("acme")
    write_the_guides_files(folder)
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", ".", cwd=folder)
    return next(folder.glob("*.whl"))


def our_wheel(folder):
    run(sys.executable, "-m", "build", "--outdir", folder, cwd=ROOT)
    [wheel] = folder.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {name.split("/")[0].split("-")[0] for name in archive.namelist()} == {"obh_django"}
    return wheel


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_takes_a_payment_through_obh_saman_and_an_outside_gateway(source, gateway, tmp_path):
    python, project = tmp_path / "venv/bin/python", tmp_path / "project"
    requirement = our_wheel(tmp_path) if source == "wheel" else f"git+file://{ROOT}"
    run(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=tmp_path)
    install = (sys.executable, "-m", "pip", "--python", python, "install", "--no-compile")
    run(*install, requirement, gateway, cwd=tmp_path)

    [packages] = tmp_path.glob("venv/lib/*/site-packages")
    shipped = run("git", "ls-files", "obh_django", cwd=ROOT).split()
    assert {".html", ".css", ".js", ".mo", ".typed"} <= {Path(name).suffix for name in shipped}
    assert [name for name in shipped if not (packages / name).exists()] == []
    unwanted = ("tests", "example_project", "benchmarks", "cryptography", "pytest")
    assert [name for name in unwanted if (packages / name).exists()] == []

    write_the_guides_files(project)
    shutil.rmtree(project / "acme")  # Only the installed copy can be imported.
    for name, code in {"settings.py": SETTINGS, "project.py": VIEWS}.items():
        (project / name).write_text((project / name).read_text() + code)
    fulfilled, ledger = buy_three_orders(python, project)

    assert fulfilled == {"1": "obh", "2": "saman", "3": "acme"}
    assert [each["status"] for each in ledger["payments"].values()] == ["completed"]
    at_banks = [(bank, each["state"]) for bank, books in ledger["banks"].items() for each in books.values()]
    assert at_banks == [("saman", "kept"), ("acme", "kept")]


def buy_three_orders(python, project):
    port = free_port()
    shop = f"http://127.0.0.1:{port}"
    stand_ins = [*guides_command("-m obh_django.testing"), "--bank", "saman", "--port", "0"]
    with serving(python, *stand_ins, "--shop", f"{shop}/obh/", cwd=project) as banks:
        env = ENV | {"DJANGO_SETTINGS_MODULE": "settings"}
        while "OBH_SAMAN_URL" not in env:  # The last of the settings that it prints.
            env |= re.findall("^(OBH_.*?)=(.*)", next(banks.stdout))
        run(python, "-m", "django", "migrate", cwd=project, env=env)
        with (
            serving(python, "-m", "django", "runserver", str(port), "--noreload", cwd=project, env=env),
            requests.Session() as browser,
        ):
            browser.trust_env, browser.headers["Referer"] = False, f"{shop}/"
            wait_until(lambda: is_served(browser, f"{shop}/static/obh_django/pages.css"))
            for order in ("1/?account=hosted", "2/?gateway=saman", "3/?gateway=acme"):
                assert "250,000" in press_pay_to_the_end(browser, browser.get(f"{shop}/buy/{order}")).text
            ledger = browser.get(f"{env['OBH_BASE_URL']}/control/ledger").json()
            return browser.get(f"{shop}/fulfilled/").json(), ledger


def is_served(browser, url):
    with suppress(requests.ConnectionError):
        return browser.get(url).ok


def press_pay_to_the_end(browser, page):
    while form := re.search("<form[^>]*>", page.text):
        page.raise_for_status()
        action = re.search('action="(.*?)"', form[0])
        hidden = re.findall('type="hidden" name="(.*?)" value="(.*?)"', page.text)
        fields = {name: html.unescape(value) for name, value in hidden}
        page = (
            browser.post(action[1], fields) if action else browser.post(page.url, fields | {"action": "pay"})
        )
    page.raise_for_status()
    return page
