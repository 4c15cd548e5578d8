"""The peak memory of a pass and of the exports, with 10,000 attempts and then with 100,000."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from django.utils import timezone

from benchmarks.filling import analyse, copy_attempt
from benchmarks.payments import at_the_bank, come_back, pay, prepare
from benchmarks.remote import stand_ins
from benchmarks.support import table
from obh_django.models import PaymentAttempt, Report


def measure(scale: float) -> None:
    counts = max(int(10_000 * scale), 100), max(int(100_000 * scale), 1000)
    exports = _of_exports(*counts)
    Report.objects.update(check_at=None)
    passes = [_of_a_pass(count, first=index * counts[-1]) for index, count in enumerate(counts, 1)]
    rows = [("A pass", *passes), *((f"An export of the {what}", *peaks) for what, peaks in exports.items())]
    table(["Peak memory", *(f"{count:,} attempts" for count in counts)], rows)


def _peak(*statements: str) -> str:
    """Of a new process that runs them."""
    status = "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    script = "\n".join(["import django", "django.setup()", *statements, status])
    return f"{int(subprocess.check_output([sys.executable, '-c', script]).split()[-1]) / 1024:.1f} MiB"


def _of_exports(few: int, many: int) -> dict[str, list[str]]:
    peaks: dict[str, list[str]] = {"statement": [], "attempts": []}
    with stand_ins(hosted=False) as remote, TemporaryDirectory() as folder:
        template, file = at_the_bank("zarinpal"), Path(folder) / "export.csv"
        come_back(pay(remote, template))
        for first, count in ((1, few), (few, many)):
            copy_attempt(PaymentAttempt.reread(template), range(first, count), minutes_apart=1)
            analyse()
            for what, theirs in peaks.items():
                peak = _peak(
                    "from django.core.management import call_command",
                    f"call_command('obh_export', {what!r}, output={str(file)!r})",
                )
                assert file.read_bytes().count(b"\n") > count
                theirs.append(peak)
    return peaks


def _of_a_pass(count: int, first: int) -> str:
    limit = count // 25
    with stand_ins(hosted=False):
        template = prepare("obh")
        template.write(check_at=timezone.now())
        copy_attempt(template, range(first, first + count - 1))
        analyse()
        peak = _peak(
            "from obh_django import services",
            f"tally = services.retry_pending(limit={limit})",
            f"assert tally.resent + tally.read == {limit}, tally",
        )
    PaymentAttempt.objects.exclude(check_at=None).update(check_at=None)
    return peak
