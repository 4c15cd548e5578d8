"""Makes the README's shop outside the checkout, from the docs' own blocks, and plays its customer."""

import re
import shutil
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import requests

from tests import outside
from tests.helpers import ROOT, wait_until

README = (ROOT / "README.md").read_text()
ENV = outside.ENV | {"PYTHONPATH": str(ROOT), "no_proxy": "*"}


def section(page, heading):
    [text] = [each for each in (ROOT / page).read_text().split("\n## ") if each.startswith(f"{heading}\n")]
    return text


def add_blocks(text, project):
    """Add each block to the end of the file that its first line names."""
    for name, code in re.findall(r"```\w+\n\{?# (\w\S+\.(?:py|html))(?: #\})?\n(.*?)```", text, re.S):
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        with (project / name).open("a") as file:
            file.write(f"\n{code}")


def manage(project, *arguments, env=ENV):
    return outside.run(sys.executable, "manage.py", *arguments, cwd=project, env=env)


def make_shop(project):
    project.mkdir(parents=True, exist_ok=True)
    outside.run(sys.executable, "-m", "django", "startproject", "mysite", ".", cwd=project)
    manage(project, "startapp", "shop")
    add_blocks(README, project)
    return project


def run_checks(project, *names):
    """Run these modules of `checks` in the shop."""
    shutil.copytree(Path(__file__).with_name("checks"), project / "checks")
    manage(project, "makemigrations", "shop")
    output = manage(project, "test", *(f"checks.{name}" for name in names))
    assert re.search(r"Ran [1-9]\d* tests? in .*\n\nOK\n", output), output


@contextmanager
def serving(*command, cwd, env=ENV, **options):
    with subprocess.Popen(command, cwd=cwd, env=env, **options) as server:
        try:
            yield server
        finally:
            server.terminate()


class Customer(requests.Session):
    def __init__(self):
        super().__init__()
        self.trust_env = False

    def visit(self, url):
        """Wait for a server that is starting."""

        def answer():
            with suppress(requests.ConnectionError):
                return (page := self.get(url)).status_code != 502 and [page]

        return wait_until(answer)[0]

    def press_pay(self, order_url):
        token = re.search('name="csrfmiddlewaretoken" value="(.*?)"', self.visit(order_url).text)[1]
        return self.post(order_url, {"csrfmiddlewaretoken": token}, headers={"Referer": order_url})

    def pay(self, order_url):
        """Pay at a stand-in that is entered by a link. Return the address to which it sends the customer back."""
        gateway = self.press_pay(order_url)
        assert gateway.history, gateway.text
        return self.post(gateway.url, {"action": "pay"}, allow_redirects=False).headers["Location"]
