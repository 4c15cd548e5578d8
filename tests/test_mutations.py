"""Shows that the model-based test can fail: each guard is removed in turn, and the test must notice."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.helpers import ROOT

pytestmark = pytest.mark.mutation

GUARDS = {
    "compare-and-set": ("models/attempt.py", "AND version = %s", "AND version >= %s"),
    "one paying attempt": (
        "migrations/0001_initial.py",
        '("order_id", "pays_order")',
        '("id", "pays_order")',
    ),
    "stored signals are retried": ("services/recovery.py", "self._deliver([entry])", "pass"),
    "the delivered mark": ("services/delivery.py", " AND COALESCE(deliver_at, NULL) IS NOT NULL", ""),
    "the stored bytes are resent": (
        "services/sync.py",
        "bytes(attempt.request_body)",
        'bytes(attempt.request_body) + b" "',
    ),
    "answers must match": ("services/sync.py", "mismatch = _mismatch(attempt, payment)", 'mismatch = ""'),
    "late money is reviewed": ("services/sync.py", 'flag[Reason.LATE] = ""', "pass"),
    "abandoned attempts are watched": ("models/attempt.py", "timezone.now() + schedule.WATCH", "None"),
    "a held order is not payable": ("services/checkout.py", "if attempt.holds_order:", "if False:"),
    "a stale attempt is not payable": ("models/attempt.py", "return in_window and", "return True and"),
}


@pytest.mark.parametrize("guard", GUARDS)
def test_the_model_notices_a_missing_guard(guard, tmp_path):
    for name in ("obh_django", "tests"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "conftest.py"):
        shutil.copy(ROOT / name, tmp_path)
    file, present, removed = GUARDS[guard]
    source = tmp_path / "obh_django" / file
    assert source.read_text().count(present) == 1
    source.write_text(source.read_text().replace(present, removed))

    env = os.environ | {"MODEL_MUTANT": guard, "MODEL_EXAMPLES": "600"}
    command = [sys.executable, "-m", "pytest", "tests/test_model.py", "--tb=line", "--show-capture=no"]
    run = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    print(run.stdout)
    assert "1 failed" in run.stdout
    assert "AssertionError" in run.stdout
