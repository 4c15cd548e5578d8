"""Follows the README in a new project outside the checkout, so that it cannot rot."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import requests

from obh_django.testing.ledger import SERVICE_KEY
from tests.helpers import ROOT, free_port, wait_until

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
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

    exports = " ".join(re.findall(r"^export (.*)", README, re.M))
    exports = exports.replace(":8001", f":{obh_port}").replace(":8000", f":{shop_port}")
    zarinpal = ENV | dict(pair.split("=") for pair in exports.split())
    hosted = ENV | {"OBH_BASE_URL": f"http://127.0.0.1:{obh_port}", "OBH_SERVICE_KEY": SERVICE_KEY}
    *setup, refund = map(
        shlex.split, re.findall(r"^python (manage\.py (?!startapp|runserver).*)", README, re.M)
    )
    output = "".join(run(python, *command, cwd=project, env=zarinpal) for command in setup)
    assert "Ran 16 tests" in output
    run(python, *setup[-1], cwd=project, env=hosted)

    shop, stand_ins = f"http://127.0.0.1:{shop_port}", f"http://127.0.0.1:{obh_port}"

    def pay(order, env):
        with serving(python, f"manage.py runserver {shop_port} --noreload", project, env):
            assert "Pay 25,000 tomans" in wait_until(lambda: answers(f"{shop}/orders/{order}/")).text
            form = {"csrfmiddlewaretoken": browser.cookies["csrftoken"]}
            bank = browser.post(f"{shop}/orders/{order}/", form, headers={"Referer": f"{shop}/"})
            assert "Paid. Thank you!" in browser.post(bank.url, {"action": "pay"}).text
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


@pytest.mark.install
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_installed_package_is_whole_and_takes_a_payment(source, tmp_path):
    requirement = f"git+file://{ROOT}"
    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path, cwd=ROOT)
        [requirement] = tmp_path.glob("*.whl")
        with zipfile.ZipFile(requirement) as wheel:
            assert {name.split("/")[0].split("-")[0] for name in wheel.namelist()} == {"obh_django"}
    run(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    python = tmp_path / "venv/bin/python"
    run(python, "-m", "pip", "install", requirement, cwd=tmp_path)

    [packages] = tmp_path.glob("venv/lib/*/site-packages")
    shipped = run("git", "ls-files", "obh_django", cwd=ROOT).split()
    assert {".html", ".css", ".js", ".mo", ".typed"} <= {Path(name).suffix for name in shipped}
    assert [name for name in shipped if not (packages / name).exists()] == []
    assert [name for name in ("tests", "example_project", "benchmarks") if (packages / name).exists()] == []
    follow_the_readme(python, tmp_path)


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
    sources = "".join(file.read_text() for file in ROOT.glob("tests/**/test_*.py"))
    assert [name for name in re.findall(r"`(test_\w+)`", text) if f"def {name}(" not in sources] == []
