import json
import os
import subprocess
import sys

from tests.helpers import ROOT

SHOW = """
import json, os
from example_project import settings
print(json.dumps([settings.SECRET_KEY, settings.DEBUG, settings.ALLOWED_HOSTS, os.environ["OBH_ORDER_PREFIX"]]))
"""


def test_the_example_reads_its_env_file_as_people_write_it(tmp_path):
    lines = [
        'SECRET_KEY="$ab#cd${ef}"',
        "DEBUG = true  # Not in production",
        "export ALLOWED_HOSTS='a.example, b.example'",
        "OBH_ORDER_PREFIX=from-the-file",
    ]
    (tmp_path / ".env").write_text("\n".join(lines), encoding="utf-8-sig", newline="\r\n")
    env = {name: os.environ[name] for name in os.environ.keys() - {"SECRET_KEY", "DEBUG", "ALLOWED_HOSTS"}}
    env |= {"ENV_FILE": str(tmp_path / ".env"), "OBH_ORDER_PREFIX": "from-the-shell"}
    shown = subprocess.check_output([sys.executable, "-c", SHOW], cwd=ROOT, env=env)
    assert json.loads(shown) == ["$ab#cd${ef}", True, ["a.example", "b.example"], "from-the-shell"]
