"""Shows that the tests can fail: each guard is weakened in a copy of the source, and a named test must notice."""

import ast
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import pytest
from django.db import connection

from tests.helpers import ROOT, commits
from tests.promises.model import MODELS, frame
from tests.promises.mutations import MUTATIONS, Story

STORIES = {guard: each.judge for guard, each in MUTATIONS.items() if isinstance(each.judge, Story)}
#: A mutation that cannot even run shows nothing.
BROKEN = "NameError|SyntaxError|ImportError|UnboundLocalError"


@pytest.mark.slow
@pytest.mark.mutation
@pytest.mark.parametrize("guard", MUTATIONS)
def test_a_mutation_fits_todays_source_and_tests(guard):
    for edit in MUTATIONS[guard].edits:
        ast.parse(mutated(ROOT, *edit)[1])
    assert find(guard)


@commits
@pytest.mark.slow
@pytest.mark.mutation
@pytest.mark.parametrize("guard", STORIES)
def test_a_story_passes_while_its_guard_is_in_place(guard, clock):
    gateway, steps, _words = STORIES[guard]
    if error := frame.play(MODELS[gateway], gateway, 0, clock, steps):
        raise error


@pytest.mark.mutation
def test_the_named_tests_pass_while_their_guards_are_in_place(copy):
    result = run(copy, *{find(guard) for guard in MUTATIONS.keys() - STORIES.keys()})
    assert result.returncode == 0, result.stdout


@pytest.mark.mutation
@pytest.mark.parametrize("guard", MUTATIONS)
def test_a_weakened_guard_is_noticed(guard, copy):
    mutation = MUTATIONS[guard]
    if mutation.needs_row_locks and not connection.features.has_select_for_update:
        pytest.skip("SQLite has one lock for everything.")
    with ExitStack() as stack:
        for edit in mutation.edits:
            stack.enter_context(edited(copy, *edit))
        result = run(copy, find(guard))
    errors = "\n".join(re.findall("^E .*", result.stdout, re.MULTILINE))
    assert result.returncode == pytest.ExitCode.TESTS_FAILED, result.stdout
    assert not re.search(BROKEN, result.stdout), result.stdout
    if guard in STORIES:
        assert re.search(STORIES[guard].words, errors), errors


@pytest.fixture(scope="session")
def copy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mutated")
    for name in ("obh_django", "tests", "docs"):
        shutil.copytree(ROOT / name, folder / name)
    for name in ("conftest.py", "pyproject.toml"):
        shutil.copy(ROOT / name, folder)
    return folder


def mutated(root, place, old, new):
    """`place` is a module of the app, and after a colon perhaps a function or class in it. `old` must be there once."""
    module, _, name = place.partition(":")
    path = root / "obh_django" / f"{module.replace('.', '/')}.py"
    source = part = path.read_text()
    if name:
        [node] = [each for each in ast.walk(ast.parse(source)) if getattr(each, "name", None) == name]
        part = ast.get_source_segment(source, node)
    assert part.count(old) == 1, f"{place} has changed, so bring this mutation up to date."
    return path, source.replace(part, part.replace(old, new))


@contextmanager
def edited(copy, *edit):
    path, weakened = mutated(copy, *edit)
    source = path.read_text()
    path.write_text(weakened)
    try:
        yield
    finally:
        path.write_text(source)


def find(guard):
    """The test that should notice, wherever it is."""
    if guard in STORIES:
        return f"tests/promises/test_mutations.py::test_a_story_passes_while_its_guard_is_in_place[{guard}]"
    name = MUTATIONS[guard].judge
    definition = f"def {name.partition('[')[0]}("
    [path] = [each for each in ROOT.glob("tests/**/test_*.py") if definition in each.read_text()]
    return f"{path.relative_to(ROOT)}::{name}"


def run(copy, *tests):
    """Without migrations, so that the tables have the constraints that the mutated models give them."""
    options = ["-qx", "--tb=short", "--no-migrations", "-m", "", "-p", "no:cacheprovider"]
    env = os.environ | {"PYTHONPATH": str(copy), "PYTHONDONTWRITEBYTECODE": ""}
    command = [sys.executable, "-m", "pytest", *options, *tests]
    return subprocess.run(command, cwd=copy, env=env, capture_output=True, text=True, timeout=300)
