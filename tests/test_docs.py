"""Follows the README outside the checkout, and holds the other pages to the code, so that they cannot rot."""

import inspect
import os
import re
import sys
from pathlib import Path

import pytest

from obh_django import services, shortcuts
from obh_django.testing import OBH
from tests.helpers import ROOT, free_port, wait_until
from tests.outside import run
from tests.recipes.readme_shop import ENV, README, Customer, add_blocks, serving

PAGES = [
    *ROOT.glob("*.md"),
    *(page for folder in ("docs", "tests", "benchmarks") for page in ROOT.glob(f"{folder}/**/*.md")),
]
TEST_FILES = [*ROOT.glob("tests/**/test_*.py"), *ROOT.glob("obh_django/testing/contract/*.py")]


class Terminal:
    """Runs lines in a shell, and keeps the folder and the variables that they leave."""

    def __init__(self, folder):
        self.folder, self.state = folder, folder / "variables"
        self.env = ENV | {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}

    def type(self, lines):
        output = run("bash", "-ec", f"{lines}\nenv -0 > {self.state}", cwd=self.folder, env=self.env)
        self.env = dict(pair.split("=", 1) for pair in self.state.read_text().split("\0")[:-1])
        self.folder = Path(self.env["PWD"])
        return output


@pytest.mark.slow
def test_the_readme_pays_and_refunds_at_zarinpal_and_then_at_hosted_obh_in_one_terminal(tmp_path):
    shop, stand_ins = f"127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}"
    readme = README.replace("127.0.0.1:8000", shop).replace("127.0.0.1:8001", stand_ins)
    _make, start, to_zarinpal, refund, to_obh, mark_refunded = re.findall(r"```sh\n(.*?)```", readme, re.S)
    first_order, second_order = re.findall(r"<(http://\S+/orders/\d+/)>", readme)
    terminal, log = Terminal(tmp_path), tmp_path / "runserver.log"
    terminal.type(re.sub("pip install .*", "", start))
    add_blocks(readme, terminal.folder)

    def serve(lines):
        *setup, runserver = lines.splitlines()
        assert "obh_django.W" not in terminal.type("\n".join(setup))
        command = (*runserver.split(), shop, "--noreload")
        return serving(*command, cwd=terminal.folder, env=terminal.env, stderr=output)

    command = re.search("start the stand-ins: `(.*?)`", readme)[1].split()
    command += ["--port", stand_ins.partition(":")[2], "--shop", f"http://{shop}/obh/"]
    with serving(*command, cwd=tmp_path, env=terminal.env), Customer() as customer, log.open("w") as output:
        customer.visit(f"http://{stand_ins}/")
        with serve(to_zarinpal):
            assert "Pay 25,000 tomans" in customer.visit(first_order).text
            assert "Paid. Thank you!" in customer.get(customer.pay(first_order)).text
            assert customer.get(f"http://{shop}/static/obh_django/pages.css").ok
        terminal.type(refund)
        with serve(to_obh):
            assert "Paid. Thank you!" in customer.get(customer.pay(second_order)).text
            webhook = wait_until(lambda: re.search(r'POST /obh/webhook/ \S+" (\d+)', log.read_text()))
            assert webhook[1].startswith("2")
        terminal.type(mark_refunded)
        ledger = customer.get(f"http://{stand_ins}/control/ledger").json()

    [at_zarinpal], [at_obh] = ledger["banks"]["zarinpal"].values(), ledger["payments"].values()
    assert (at_zarinpal["amount"], at_zarinpal["refunded"], at_obh["status"]) == (
        250_000,
        250_000,
        "completed",
    )
    show = "print([(each.provider, each.refunded_amount) for each in PaymentAttempt.objects.all()])"
    assert "[('zarinpal', 250000), ('obh', 250000)]" in terminal.type(f'python manage.py shell -c "{show}"')


def test_the_persian_start_page_has_the_readmes_code():
    blocks = re.compile(r"```.*?```", re.S)
    assert blocks.findall((ROOT / "README.fa.md").read_text()) == blocks.findall(README) != []


def test_the_reference_has_every_function_detail_check_and_call_of_the_kit():
    twins = [name for name in vars(shortcuts) if name.endswith("checkout")]
    expected = {
        "api.md": [*services.__all__, *twins, *inspect.signature(services.prepare_payment).parameters],
        "settings.md": re.findall(r"\b[EW]0\d\d\b", (ROOT / "obh_django/checks.py").read_text()),
        "testing.md": [f"obh.{name}" for name in vars(OBH) if not name.startswith("_")],
    }
    for page, names in expected.items():
        text = (ROOT / "docs" / page).read_text()
        assert [name for name in names if not re.search(rf"[`.]{name}\b", text)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_and_the_tests_that_docs_name_exist(page):
    text = page.read_text()
    for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", re.sub("(?s)```.*?```", "", text)):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]
    sources = "".join(file.read_text() for file in TEST_FILES)
    assert [name for name in re.findall(r"`(test_\w+)`", text) if f"def {name}(" not in sources] == []
