"""For projects outside the checkout: the files of docs/adding-a-gateway.md, and processes that inherit no settings."""

import os
import re
import subprocess
from contextlib import contextmanager

from tests.helpers import ROOT

GUIDE = (ROOT / "docs/adding-a-gateway.md").read_text()
ENV = {
    name: value for name, value in os.environ.items() if not name.startswith(("DJANGO_", "OBH_", "PYTHON"))
}


def write_the_guides_files(folder):
    for name, code in re.findall(r"```\w+\n# (\S+\.(?:py|toml))\n(.*?)```", GUIDE, re.S):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(code)


def guides_command(start):
    """The arguments of the guide's `python` command that starts so."""
    return re.search(rf"^python ({start}.*)", GUIDE, re.M)[1].split()


def run(*command, cwd, env=ENV):
    result = subprocess.run(
        command, cwd=cwd, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    assert result.returncode == 0, result.stdout
    return result.stdout


@contextmanager
def serving(*command, cwd, env=ENV):
    with subprocess.Popen(command, cwd=cwd, env=env, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server
        finally:
            server.terminate()
