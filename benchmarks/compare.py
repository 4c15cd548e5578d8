"""The time and peak memory of obh_compare, on reports of up to 100,000 rows against a million sessions.

PostgreSQL is found in POSTGRES_URL.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import django
from django.core.management import call_command

from benchmarks.support import QUIET, new_database

SESSIONS, ROWS = 1_000_000, (25_000, 50_000, 100_000)
#: Thirteen columns, as in the one real export of which a description was found.
HEADER = [
    *("ردیف", "شماره پیگیری", "شماره کارت", "شناسه شعبه", "نام شعبه", "شناسه پایانه", "نوع تراکنش"),
    *("مبلغ تراکنش", "زمان تراکنش", "تاریخ تراکنش", "تاریخ تایید", "شماره درخواست", "وضعیت تراکنش"),
]
AMOUNT, ORDER_NUMBER = 7, 11
#: Runs the command as `manage.py` would, and then prints its CPU time and its peak memory in KiB.
MEASURED = """
import atexit, time, django.core.management
atexit.register(lambda: print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]))
atexit.register(lambda: print(time.process_time()))
django.core.management.execute_from_command_line()
"""


def fill(count: int) -> None:
    """Payments at Mellat, a minute apart, with order numbers that are scattered as real ones are."""
    from django.db.models import F

    from benchmarks.filling import analyse, copy_attempt
    from benchmarks.payments import at_the_bank, come_back, pay
    from benchmarks.remote import stand_ins
    from obh_django.models import BankSession, PaymentAttempt

    with stand_ins(hosted=False) as remote:
        template = at_the_bank("mellat")
        come_back(pay(remote, template))
    copy_attempt(PaymentAttempt.reread(template), range(1, count), minutes_apart=1)
    # The factor and the modulus share no divisor, so no two are the same.
    scattered = 10**14 + F("order_number") * 982_451_653_009 % (9 * 10**14)
    BankSession.objects.exclude(attempt=template).update(order_number=scattered)
    analyse()


def report(count: int) -> Iterator[list[object]]:
    """The newest payments, with one line replaced by a stranger and one amount changed."""
    from obh_django import dates
    from obh_django.models import BankSession

    newest = BankSession.objects.order_by("-attempt__booked_at")
    columns = ("order_number", "reference_number", "received_amount", "attempt__booked_at")
    yield list(HEADER)
    for index, (number, reference, amount, moment) in enumerate(newest.values_list(*columns)[:count]):
        day, clock = dates.jalali(moment).replace("-", "/").split()
        row: list[object] = [
            index,
            reference,
            f"603799******{index % 10_000:04} ",
            1,
            "فروشگاه اینترنتی",
            7654321,
        ]
        row += ["خريد", amount, clock, day, day, number, "موفق"]
        if index == 10:
            row[ORDER_NUMBER] = 123456789012345
        if index == 20:
            row[AMOUNT] = amount + 10
        yield row


def save(count: int, path: Path) -> None:
    if path.suffix == ".csv":
        with path.open("w", encoding="utf-8-sig", newline="") as file:
            csv.writer(file).writerows(report(count))
        return
    import xlsxwriter  # type: ignore[import-untyped]

    with xlsxwriter.Workbook(path) as workbook:
        sheet = workbook.add_worksheet()
        for index, row in enumerate(report(count)):
            sheet.write_row(index, 0, row)


def measure(scale: float) -> None:
    from obh_django import dates
    from obh_django.books.periods import day_of
    from obh_django.models import PaymentAttempt

    sessions = max(int(SESSIONS * scale), 10_000)
    fill(sessions)
    moments = PaymentAttempt.objects.order_by("-booked_at").values_list("booked_at", flat=True)
    with TemporaryDirectory() as folder:
        for kind in ("csv", "xlsx"):
            path = Path(folder) / f"report.{kind}"
            for count in sorted({max(int(rows * scale), 2000) for rows in ROWS}):
                save(count, path)
                oldest = moments[count - 1]
                assert oldest
                first = day_of(oldest)
                # The report ends in mid-day, and so leaves out the earlier payments of that day.
                left_out = moments.filter(booked_at__gte=dates.midnight(first)).count() - count
                command = [sys.executable, "-c", MEASURED, "obh_compare", "mellat", str(path), "--json"]
                began = time.perf_counter()
                done = subprocess.run([*command, f"--from={first}"], capture_output=True, text=True)
                seconds = time.perf_counter() - began
                assert done.returncode == 1, done.stderr
                printed, cpu, peak = done.stdout.splitlines()
                result = json.loads(printed)
                assert result["matched"] == count - 2
                kinds = [each["kind"] for each in result["differences"]]
                assert kinds == ["only_at_bank", "amount", *["only_here"] * (1 + left_out)]
                print(
                    f"{count:,} rows of {kind}, against {sessions:,} sessions: "
                    f"{seconds:.1f} s ({float(cpu):.1f} s of CPU), {int(peak) / 1024:.0f} MiB",
                    flush=True,
                )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.compare", description=__doc__)
    parser.add_argument("--on", choices=["postgresql", "sqlite"], default="postgresql")
    parser.add_argument("--scale", type=float, default=1, help="0.02 only shows that the benchmark runs")
    options = parser.parse_args()
    with new_database(options.on) as url:
        os.environ.update(QUIET, DJANGO_SETTINGS_MODULE="benchmarks.settings", DATABASE_URL=url)
        django.setup()
        call_command("migrate", run_syncdb=True, verbosity=0)
        measure(options.scale)


if __name__ == "__main__":
    main()
