"""Follows the README in a new project outside the checkout, so that it cannot rot."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import contextmanager, suppress

import pytest
import requests

from tests.helpers import ROOT, free_port, wait_until

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
TEST_FILES = [*ROOT.glob("tests/**/test_*.py"), *ROOT.glob("obh_django/testing/contract/*.py")]
README = (ROOT / "README.md").read_text()
ENV = {
    name: value for name, value in os.environ.items() if not name.startswith(("DJANGO_", "OBH_", "PYTHON"))
}


def run(*command, cwd, env=ENV):
    result = subprocess.run(
        command, cwd=cwd, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    assert result.returncode == 0, result.stdout
    return result.stdout


def add_blocks(page, project):
    for name, code in re.findall(r"```\w+\n\{?# (\S+\.(?:py|html))(?: #\})?\n(.*?)```", page, re.S):
        (project / name).parent.mkdir(exist_ok=True)
        with (project / name).open("a") as file:
            file.write(f"\n{code}")


def follow_the_readme(python, folder):
    project, shop_port, obh_port = folder / "mysite", free_port(), free_port()
    run(python, "-m", "django", "startproject", "mysite", cwd=folder)
    run(python, "manage.py", "startapp", "shop", cwd=project)
    add_blocks(README, project)
    add_blocks((ROOT / "docs/recipes.md").read_text(), project)
    shutil.copy(ROOT / "tests/recipe_checks.py", project / "shop/test_recipes.py")

    *to_zarinpal, to_obh = (
        dict(
            pair.split("=")
            for pair in line.replace(":8001", f":{obh_port}").replace(":8000", f":{shop_port}").split()
        )
        for line in re.findall(r"^export (.*)", README, re.M)
    )
    zarinpal, hosted = ENV | to_zarinpal[0] | to_zarinpal[1], ENV | to_obh | to_zarinpal[1]
    *setup, refund = map(
        shlex.split, re.findall(r"^python (manage\.py (?!startapp|runserver).*)", README, re.M)
    )
    output = "".join(run(python, *command, cwd=project, env=zarinpal) for command in setup)
    written = README + (ROOT / "tests/recipe_checks.py").read_text()
    assert int(re.search(r"Ran (\d+) tests", output)[1]) >= written.count("def test_")
    run(python, *setup[-1], cwd=project, env=hosted)
    run(python, "manage.py", "shell", "-c", "Order.objects.create(total=5)", cwd=project, env=zarinpal)

    shop, stand_ins = f"http://127.0.0.1:{shop_port}", f"http://127.0.0.1:{obh_port}"

    def pay(order, env):
        with serving(python, f"manage.py runserver {shop_port} --noreload", project, env):
            assert "Pay 25,000 tomans" in wait_until(lambda: answers(f"{shop}/orders/{order}/")).text
            form = {"csrfmiddlewaretoken": browser.cookies["csrftoken"]}
            bank = browser.post(f"{shop}/orders/{order}/", form, headers={"Referer": f"{shop}/"})
            assert "Paid. Thank you!" in browser.post(bank.url, {"action": "pay"}).text
            if env is zarinpal:
                assert "The smallest amount" in browser.post(f"{shop}/orders/3/", form).text
            assert browser.get(f"{shop}/static/obh_django/pages.css").ok

    def answers(url):
        with suppress(requests.ConnectionError):
            return browser.get(url)

    command = f"-m obh_django.testing --bank zarinpal --port {obh_port} --shop {shop}/obh/"
    with serving(python, command, project, ENV), requests.Session() as browser:
        browser.trust_env = False
        wait_until(lambda: answers(stand_ins))
        pay(1, zarinpal)
        run(python, *refund, cwd=project, env=zarinpal)
        pay(2, hosted)
        ledger = browser.get(f"{stand_ins}/control/ledger").json()
    assert [(each["amount"], each["refunded"]) for each in ledger["banks"]["zarinpal"].values()] == [
        (250_000,) * 2
    ]
    assert [each["status"] for each in ledger["payments"].values()] == ["completed"]


@contextmanager
def serving(python, command, project, env):
    with subprocess.Popen([python, *command.split()], cwd=project, env=env) as server:
        try:
            yield
        finally:
            server.terminate()


@pytest.mark.slow
def test_the_readmes_project_pays_through_zarinpal_or_hosted_obh_by_settings_alone(tmp_path):
    follow_the_readme(sys.executable, tmp_path)
    add_blocks((ROOT / "docs/testing.md").read_text(), tmp_path / "mysite")
    pytest_run = (sys.executable, "-m", "pytest", "--ds", "mysite.settings", "shop/test_payments.py")
    assert "1 passed" in run(*pytest_run, cwd=tmp_path / "mysite")


def test_the_persian_start_page_has_the_readmes_code():
    blocks = re.compile(r"```.*?```", re.S)
    assert blocks.findall((ROOT / "README.fa.md").read_text()) == blocks.findall(README) != []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_the_tests_that_docs_name_exist(page):
    text = page.read_text()
    for path, anchor in re.findall(r"\]\(([^)#:]+)#?([^)]*)\)", text):
        target = page.parent / path
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]
    sources = "".join(file.read_text() for file in TEST_FILES)
    assert [name for name in re.findall(r"`(test_\w+)`", text) if f"def {name}(" not in sources] == []
