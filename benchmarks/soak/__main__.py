"""The example shop under gunicorn, with faults at the banks and its own processes killed, and then an audit."""

import argparse
import os
import sys
from contextlib import ExitStack

import django
from django.core.management import call_command
from django.db import connections

from benchmarks.shop.site import Site
from benchmarks.support import BANKS, QUIET, environment, free_port, new_database
from obh_django.testing.standalone import serve_shop


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--orders", type=int, default=10_000)
    parser.add_argument("--minutes", type=float, default=40, help="stop shopping, and fail, after this long")
    parser.add_argument("--down", choices=BANKS, default=BANKS[0], help="the bank that has the outage")
    parser.add_argument("--hosted", action="store_true", help="pay through hosted OBH, which has the outage")
    options = parser.parse_args()

    with ExitStack() as stack:
        port = free_port()
        server = stack.enter_context(serve_shop(f"http://127.0.0.1:{port}/obh/", 0))
        os.environ.update(
            QUIET | environment(server, hosted=options.hosted),
            DJANGO_SETTINGS_MODULE="benchmarks.shop.settings",
            DATABASE_URL=stack.enter_context(new_database("postgresql")),
            OBH_CHECKOUT_WINDOW="60" if options.orders > 1000 else "30",
        )
        django.setup()
        call_command("migrate", verbosity=0)
        stack.callback(connections.close_all)
        from benchmarks.soak import run  # It imports models.

        with Site(port, threads=4, loops=2) as site:
            customers = run.invite(site, server, options.orders)
            down = "obh" if options.hosted else options.down
            all_came = run.trouble(site, server, customers, down, options.minutes)
        run.rest(server)
        is_sound = run.judge(server, customers, hosted=options.hosted)
    print("PASSED" if all_came and is_sound else "FAILED")
    sys.exit(0 if all_came and is_sound else 1)


if __name__ == "__main__":
    main()
