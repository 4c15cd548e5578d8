"""The recipes that need other packages. `.ci/recipes` installs them."""

import re
import shutil
import sys
from importlib.metadata import distribution

import pytest

from obh_django.testing.ledger import SERVICE_KEY
from tests.helpers import ROOT
from tests.test_docs import ENV, add_blocks, run

pytestmark = pytest.mark.recipes


def test_the_recipes_work_with_rest_framework_and_django_csp(tmp_path):
    project = tmp_path / "mysite"
    run(sys.executable, "-m", "django", "startproject", "mysite", cwd=tmp_path)
    run(sys.executable, "manage.py", "startapp", "shop", cwd=project)
    for page in ("README.md", "docs/recipes.md", "docs/mobile.md"):
        add_blocks((ROOT / page).read_text(), project)
    shutil.copy(ROOT / "tests/recipe_checks.py", project / "shop/test_recipes.py")
    shutil.copy(ROOT / "tests/recipes/mobile_checks.py", project / "shop/test_mobile.py")
    env = ENV | {"OBH_SERVICE_KEY": SERVICE_KEY, "OBH_BASE_URL": "http://127.0.0.1:8001"}
    run(sys.executable, "manage.py", "makemigrations", "shop", cwd=project, env=env)
    labels = ("shop.test_mobile", "shop.test_recipes.Policy")
    output = run(sys.executable, "manage.py", "test", *labels, cwd=project, env=env)
    assert "Ran 4 tests" in output
    assert "skipped" not in output


@pytest.mark.parametrize(
    ("theirs", "ours"), [("ZARINPAL", "zarinpal"), ("BMI", "sadad"), ("MELLAT", "mellat")]
)
def test_the_moving_guide_maps_every_setting_that_az_requires(obh, theirs, ours):
    source = distribution("az-iranian-bank-gateways").locate_file(f"azbankgateways/banks/{theirs.lower()}.py")
    required = re.findall(r"\w+", re.search(r"for item in \[(.*)\]", source.read_text())[1])
    rows = re.findall(rf"^\| `{theirs}`: `(\w+)` \| `OBH_(\w+)`", (ROOT / "docs/moving.md").read_text(), re.M)
    assert [name for name, _ in rows] == required
    assert {name for _, name in rows} <= {*obh.banks[ours].settings(), "SIMULATOR"}
