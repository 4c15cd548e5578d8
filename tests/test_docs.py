"""Follows the README in a new project outside the checkout, so that it cannot rot."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
import requests

from tests.helpers import ROOT, free_port, wait_until

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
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

    exports = " ".join(re.findall(r"^export (.*)", README, re.M)).replace(":8001", f":{obh_port}")
    env = ENV | dict(pair.split("=") for pair in exports.split())
    commands = re.findall(r"^python (manage\.py (?!startapp|runserver).*)", README, re.M)
    output = "".join(run(python, *shlex.split(command), cwd=project, env=env) for command in commands)
    assert "Ran 16 tests" in output

    shop = f"http://127.0.0.1:{shop_port}"
    with ExitStack() as stack:
        for command in (
            f"-m obh_django.testing --port {obh_port} --shop {shop}/obh/",
            f"manage.py runserver {shop_port} --noreload",
        ):
            server = stack.enter_context(subprocess.Popen([python, *command.split()], cwd=project, env=env))
            stack.callback(server.terminate)
        browser = stack.enter_context(requests.Session())
        browser.trust_env = False

        def both_answer():
            with suppress(requests.ConnectionError):
                return browser.get(f"http://127.0.0.1:{obh_port}/control/ledger") and browser.get(
                    f"{shop}/orders/1/"
                )

        assert "Pay 25,000 tomans" in wait_until(both_answer).text
        bank = browser.post(f"{shop}/orders/1/", {"csrfmiddlewaretoken": browser.cookies["csrftoken"]})
        assert "Paid. Thank you!" in browser.post(bank.url, {"action": "pay"}).text
        assert browser.get(f"{shop}/static/obh_django/pages.css").ok


def test_the_readme_leads_to_a_paid_order_and_the_recipes_work(tmp_path):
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
    assert {".html", ".css", ".mo", ".typed"} <= {Path(name).suffix for name in shipped}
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
    sources = "".join(file.read_text() for file in ROOT.glob("tests/test_*.py"))
    assert [name for name in re.findall(r"`(test_\w+)`", text) if f"def {name}(" not in sources] == []
