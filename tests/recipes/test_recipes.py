"""Runs each recipe in a copy of the README's shop that has no other."""

import re
import shutil
import sys

import pytest

from tests.helpers import ROOT, heard, start
from tests.outside import run
from tests.recipes.readme_shop import ENV, add_blocks, make_shop, manage, run_checks, section

RECIPES = {
    "seats": ("docs/recipes.md", "Seats held for ten minutes"),
    "subscription": ("docs/recipes.md", "A monthly subscription"),
    "my_payments": ("docs/recipes.md", "My payments"),
    "pay_link": ("docs/recipes.md", "A lasting pay-by-SMS link"),
    "parts": ("docs/recipes.md", "One order in several parts"),
    "wallet": ("docs/recipes.md", "A wallet"),
    "marketplace": ("docs/recipes.md", "A marketplace with shares"),
    "shops": ("docs/recipes.md", "Several shops in one project"),
    "policy": ("docs/recipes.md", "A Content-Security-Policy"),
    "monitor": ("docs/monitoring.md", "A page for your monitor"),
}
TASK, TENANTS = "A `django.tasks` task", "django-tenants"


@pytest.fixture(scope="module")
def readme_shop(tmp_path_factory):
    return make_shop(tmp_path_factory.mktemp("shop"))


@pytest.fixture
def project(readme_shop, tmp_path):
    return shutil.copytree(readme_shop, tmp_path / "mysite")


def test_every_recipe_that_has_code_is_run():
    sections = (ROOT / "docs/recipes.md").read_text().split("\n## ")
    with_code = {each.partition("\n")[0] for each in sections if "```" in each}
    assert with_code - {heading for _, heading in RECIPES.values()} == {TASK, TENANTS}


@pytest.mark.slow
@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_works_by_itself(project, name):
    add_blocks(section(*RECIPES[name]), project)
    run_checks(project, name)


@pytest.mark.slow
def test_the_recipes_work_together(project):
    for recipe in RECIPES.values():
        add_blocks(section(*recipe), project)
    run_checks(project, *RECIPES)


@pytest.mark.slow
def test_the_testing_guides_test_passes_under_either_runner(project):
    page = (ROOT / "docs/testing.md").read_text()
    add_blocks(page, project)
    manage(project, "makemigrations", "shop")
    assert "Ran 1 test" in manage(project, "test")
    (project / "conftest.py").write_text(re.search("`(pytest_plugins = .*?)`", page)[1])
    (project / "shop/test_fixture.py").write_text("def test_it(obh):\n    assert obh.kept() == 0\n")
    pytest_run = (
        sys.executable,
        "-m",
        "pytest",
        "--ds=mysite.settings",
        "shop/tests.py",
        "shop/test_fixture.py",
    )
    assert "2 passed" in run(*pytest_run, cwd=project, env=ENV)


def test_the_task_finishes_a_payment_and_its_result_can_be_stored(obh):
    pytest.importorskip("django.tasks", reason="It needs Django 6.")
    recipe = {"__name__": "shop.tasks"}
    exec(re.search(r"```python\n(.*?)```", section("docs/recipes.md", TASK), re.S)[1], recipe)
    obh.pay(start(), come_back=False)
    obh.advance(minutes=1)

    result = recipe["retry_pending"].enqueue()

    assert (result.errors, result.return_value["completed"], heard()) == ([], 1, ["completed 1"])
