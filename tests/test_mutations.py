"""Shows that the models can fail: each guard is removed in turn, and a story must notice.

A guard that another backs up is removed together with it. Each names the seed of a story that notices, which keeps
the run short. Once that story no longer does, others are tried, and the output (`-rP`) gives the new seed.
"""

import os
import shutil
import subprocess
import sys

import pytest

from tests.helpers import ROOT

pytestmark = pytest.mark.mutation

STORIES = os.environ.get("MODEL_EXAMPLES", "200")
CAPTURE, REFUNDS, REFUND_CALLS = "services/capture.py", "services/refunds.py", "services/refund_calls.py"
COMPARE_AND_SET = ("models/attempt.py", "pk=self.pk, version=self.version).update(", "pk=self.pk).update(")
CLAIM_IS_OPEN = ("migrations/0002_banks.py", '("claimed_at", None)', '("id__gt", 0)')
VERIFY = "return (yield from calls.send(partial(bank.take, session.purchase(), until)))"
COUNT = '.update(open_verifies=F("open_verifies") + 1)'
COUNT_AFTERWARDS = f"""answer = yield partial(bank.take, session.purchase(), until)
    still_claimed.filter(pk=session.pk){COUNT}
    if isinstance(answer, Exception):
        raise answer
    return answer"""
MAY_CLAIM = "if not attempt.is_open or attempt.claimed_at:\n            return\n        waiting"
MAY_END = MAY_CLAIM.replace("waiting", "shown")

#: A seed, and then each edit as (file, what is there, what takes its place).
HOSTED = {
    "compare-and-set": (1, COMPARE_AND_SET),
    "one paying attempt": (
        3,
        ("migrations/0001_initial.py", '("order_id", "pays_order")', '("id", "pays_order")'),
    ),
    "stored signals are retried": (0, ("services/recovery.py", "self._deliver([row])", "pass")),
    "the delivered mark": (0, ("services/delivery.py", ", due__isnull=False)", ")")),
    "the stored bytes are resent": (
        0,
        ("services/hosted.py", "bytes(attempt.request_body)", 'bytes(attempt.request_body) + b" "'),
    ),
    "answers must match": (11, ("services/hosted.py", "= _mismatch(attempt, payment)", '= ""')),
    "late money is reviewed": (10, ("services/hosted.py", 'doubts[Reason.LATE] = ""', "pass")),
    "abandoned attempts are watched": (8, ("models/rules.py", "now + schedule.FIRST_WATCH,", "None,")),
    "a held order is not payable": (1, ("services/orders.py", "if attempt.holds_order:", "if False:")),
    "a stale attempt is not payable": (3, ("models/attempt.py", "return in_window and", "return True and")),
}
BANKS = {
    "compare-and-set": (4578, COMPARE_AND_SET),
    "only an open attempt is claimed": (
        222,
        (CAPTURE, MAY_CLAIM, MAY_CLAIM.replace("not attempt.is_open or ", "")),
        ("services/callbacks.py", "WAITING if attempt.is_open", "WAITING if True"),
        CLAIM_IS_OPEN,
    ),
    "a paid or held order is not claimed": (
        917,
        (CAPTURE, "orders.blocker(orders.siblings(attempt))", "False"),
    ),
    "one claim": (252, (CAPTURE, MAY_CLAIM, MAY_CLAIM.replace(" or attempt.claimed_at", ""))),
    "only a claimed session is verified": (1617, (CAPTURE, "pk=session.pk, **same", "pk=session.pk")),
    "a verify is counted before it is sent": (
        1721,
        (CAPTURE, COUNT, ".exists()"),
        (CAPTURE, VERIFY, COUNT_AFTERWARDS),
    ),
    "a no after an unanswered verify keeps the claim": (
        413,
        (CAPTURE, "row.filter(open_verifies=0)", "row"),
    ),
    "a claimed attempt is not replaced": (
        500,
        ("services/checkout.py", "(latest and _being_paid(latest))", "None"),
        CLAIM_IS_OPEN,
    ),
    "a claimed attempt is not abandoned": (
        1,
        (CAPTURE, MAY_END, MAY_END.replace(" or attempt.claimed_at", "")),
        (CAPTURE, "if not states.isdisjoint(IN_LINE):", "if False:"),
        CLAIM_IS_OPEN,
    ),
    "a young claim is not closed": (
        74,
        ("services/reconciliation.py", "attempt.claimed_at + schedule.UNCLEAR_LIMIT", "attempt.claimed_at"),
    ),
    "an unclear claim reaches staff": (105, (CAPTURE, "if is_overdue and", "if False and")),
    "money taken after its claim ended is reviewed": (917, (CAPTURE, 'doubts[Reason.LATE] = ""', "pass")),
    "only the newest session fails an attempt": (
        77,
        (CAPTURE, "shown[-1].state in UNPAID or", "states & {*UNPAID} or"),
    ),
    "a receipt pays once": (479, (CAPTURE, "None if is_replay else taken.receipt", "None")),
    "the amount must match": (2741, (CAPTURE, "amount=(session.attempt.amount, amount), ", "")),
    "the order number must match": (115, (CAPTURE, ", order_number=(ours, theirs)", "")),
    "Mellat's payments are settled": (
        2,
        ("providers/mellat.py", 'self._call("bpSettleRequest", sale, until)[0]', '"0"'),
    ),
    "an attempt keeps its account": (
        2,
        ("models/attempt.py", "accounts.get(self.account)", 'accounts.get("default")'),
    ),
    "a key makes one refund": (459, (REFUNDS, "digest = digest_of(key)", "digest = None")),
    "pending refunds count against the limit": (
        52,
        ("models/balance.py", "refunded_amount - pending", "refunded_amount"),
    ),
    "a refund is never resent": (302, (REFUND_CALLS, "tries=1)", "tries=2)")),
    "a refund ends once": (135, (REFUND_CALLS, "refund.reload_own_columns()", "pass")),
    "a refund in flight is not called failed": (
        15,
        (REFUNDS, "not succeeded and refund.may_be_in_flight:", "False:"),
        (REFUNDS, "if not (refund.detail or refund.reference) and", "if False and"),
    ),
    "a refund outlives its process": (
        2,
        (REFUNDS, "refund.check_at = timezone.now() + schedule.LEASE", "pass"),
    ),
    "money that is being refunded is not accepted": (
        627,
        ("services/reconciliation.py", "if balance.pending_refunds(attempt).exists():", "if False:"),
    ),
    "an ended attempt is reported": (0, ("models/attempt.py", "Report.file(self, report_status)", "pass")),
    "a report is sent once": (0, ("services/reports.py", "check_at=None, sent_at=", "sent_at=")),
}
GUARDS = {"hosted": HOSTED, "banks": BANKS}


def run_model(model, edits, folder, **env):
    for name in ("obh_django", "tests"):
        shutil.copytree(ROOT / name, folder / name)
    for name in ("pyproject.toml", "conftest.py"):
        shutil.copy(ROOT / name, folder)
    for file, present, removed in edits:
        source = folder / "obh_django" / file
        assert source.read_text().count(present) == 1, f"{file} no longer has {present!r}, once."
        source.write_text(source.read_text().replace(present, removed))
    command = [
        sys.executable,
        "-m",
        "pytest",
        "tests/test_model.py",
        "-mslow",
        "-k",
        model,
        "-qs",
        "--tb=no",
        "--assert=plain",
    ]
    env = os.environ | env | {"MODEL_MUTANT": "1", "PYTHONPATH": str(folder)}
    run = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    print(run.stdout)
    return run.stdout


@pytest.mark.parametrize("model", GUARDS)
def test_with_every_guard_in_place_the_same_stories_pass(model, tmp_path):
    seeds = {str(seed) for seed, *edits in GUARDS[model].values()}
    output = run_model(model, [], tmp_path, MODEL_SEED=",".join(seeds), MODEL_EXAMPLES=str(len(seeds)))
    assert "1 passed" in output


@pytest.mark.parametrize(("model", "guard"), [(model, guard) for model in GUARDS for guard in GUARDS[model]])
def test_the_model_notices_a_missing_guard(model, guard, tmp_path):
    seed, *edits = GUARDS[model][guard]
    output = run_model(model, edits, tmp_path, MODEL_SEED=str(seed), MODEL_EXAMPLES=STORIES)
    assert "fails: AssertionError" in output
