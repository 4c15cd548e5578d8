"""A shop under gunicorn, with faults at the banks and its own processes killed, and then an audit."""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import mkdtemp

import django
from django.core.management import call_command
from django.db import connections

from benchmarks.soak import clock
from benchmarks.soak.crowd import Crowd
from benchmarks.soak.customers import HABITS, PRICE, WINDOW, Customer
from benchmarks.soak.plants import PLANTS
from benchmarks.soak.records import Record
from benchmarks.soak.site import Site
from benchmarks.support import QUIET, environment, free_port, new_database, table
from obh_django.testing import rules
from obh_django.testing.banks import built_in
from obh_django.testing.server import StandIn
from obh_django.testing.standalone import serve_shop

#: The account whose Zibal is not lazy, and so keeps unverified money.
KEEPING = "keeping"


def parse() -> argparse.Namespace:
    banks = [bank.code for bank in built_in()]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    add = parser.add_argument
    add("--orders", type=int, default=10_000)
    add("--minutes", type=float, default=40, help="let no more customers in, and fail, after this long")
    add("--down", choices=banks, default="zarinpal", help="the bank that has an outage")
    add("--cannot-verify", choices=banks, default="mellat", help="the bank that fails only on verify")
    add("--cannot-inquire", choices=banks, default="zibal", help="the bank that fails only on inquiries")
    add(
        "--no-loop", action="store_true", help="run no retry-pending, and leave recovery to the web processes"
    )
    add("--hosted", action="store_true", help="pay through hosted OBH, which has the outage")
    add("--plant", choices=PLANTS, default=None, help="put a fault into the shop, which the audit must find")
    options = parser.parse_args()
    if options.orders < 1 or len({options.down, options.cannot_verify, options.cannot_inquire}) < 3:
        parser.error(
            "--orders must be at least 1, and --down, --cannot-verify and --cannot-inquire must differ."
        )
    if "POSTGRES_URL" not in os.environ:
        parser.error("POSTGRES_URL must name a PostgreSQL server. `make soak` starts one.")
    return options


def configure(server: StandIn, options: argparse.Namespace, database: str, folder: Path) -> None:
    zibal = server.banks["zibal"].settings(KEEPING) | {"ZIBAL_LAZY": "false"}
    os.environ.update(
        QUIET | environment(server, hosted=options.hosted),
        DJANGO_SETTINGS_MODULE="benchmarks.soak.shop.settings",
        DATABASE_URL=database,
        OBH_CHECKOUT_WINDOW=str(WINDOW),
        SOAK_ACCOUNTS=json.dumps({KEEPING: zibal | {"RETURN_URL": server.ledger.return_urls[0]}}),
        SOAK_FOLDER=str(folder),
        SOAK_PLANT=options.plant or "",
    )
    server.ledger.clock = clock.now
    django.setup()
    call_command("migrate", run_syncdb=True, verbosity=0)


def soak(server: StandIn, port: int, options: argparse.Namespace, folder: Path) -> list[str]:
    """Return what is wrong."""
    from benchmarks.soak import run, verdict  # They import models.

    count, faults = options.orders, server.own_faults
    habits = random.choices(list(HABITS), list(HABITS.values()), k=count)
    records = [Record(order, PRICE, habit) for order, habit in enumerate(habits, 1)]
    seconds = min(max(count * 0.018, 5), 180)
    for record in records[count // 10 :: max(count // 3, 1)]:
        record.hangs_for = 2 * seconds
    choices = [("default", code) for code in ("", *(rules.GATEWAYS if options.hosted else server.banks))]
    if options.hosted:
        outages = [run.Outage(faults["obh"], "any", count // 3, seconds)]
    else:
        choices.append((KEEPING, "zibal"))
        outages = [
            run.Outage(faults[options.down], "any", count // 4, seconds),
            run.Outage(faults[options.cannot_verify], "verify", count // 2, seconds),
            run.Outage(faults[options.cannot_inquire], "inquire", count * 3 // 4, seconds),
        ]

    with Site(port, loops=0 if options.no_loop else 2) as site:
        began, server.faults.rate = clock.now(), run.FAULT_RATE
        crowd = Crowd(
            (Customer(site, server, choices, each).shop() for each in records), run.REQUESTS_AT_ONCE
        )
        run.trouble(site, server, crowd, outages, options.minutes)
        trouble = {
            "Seconds of trouble": round(clock.now() - began),
            "Seconds of each outage": round(seconds),
            "Orders whose receiver hangs": sum(bool(each.hangs_for) for each in records),
            "Calls": len(server.calls),
            "Calls that suffered a fault": sum(bool(call.fault) for call in server.calls),
            "Web workers killed": len(site.web_kills),
            "Loops killed": site.loop_kills,
        }
        table(["Trouble", ""], trouble.items())
        run.rest(site, crowd)

    gateways = 1 if options.hosted else len(server.banks) + 1
    problems = verdict.judge(server, records[: crowd.started], gateways, folder)
    problems += [f"{times:,} customers ended in {error}" for error, times in crowd.errors.items()]
    if crowd.started < count:
        problems.append(f"only {crowd.started:,} customers had come after {options.minutes:g} minutes")
    if (folder / "crashes.log").stat().st_size:
        problems.append("the shop logged a traceback")
    if site.has_lost_a_loop:
        problems.append("a retry-pending loop ended by itself")
    return problems


def keep(server: StandIn, database: str, folder: Path) -> None:
    """As files, since `make soak` throws its database server away."""
    subprocess.run(["pg_dump", "--no-owner", f"--file={folder / 'database.sql'}", database], check=True)
    (folder / "stand-ins.json").write_text(json.dumps(server.ledger.dump()))
    calls = (f"{each.provider} {each.kind} {each.target} {each.fault or ''}\n" for each in server.calls)
    (folder / "calls.txt").write_text("".join(calls))
    print(f"The database, the logs, the stand-ins' books and each faulty order are kept in {folder}")


def main() -> None:
    options, port, folder = parse(), free_port(), Path(mkdtemp(prefix="obh-soak-"))
    with serve_shop(f"http://127.0.0.1:{port}/obh/", 0) as server, new_database("postgresql") as database:
        problems = ["the run broke off"]
        try:
            configure(server, options, database, folder)
            problems = soak(server, port, options, folder)
        finally:
            if problems:
                keep(server, database, folder)
        connections.close_all()
    if problems:
        sys.exit(f"FAILED: {'; '.join(problems)}")
    shutil.rmtree(folder)
    print("PASSED")


if __name__ == "__main__":
    main()
