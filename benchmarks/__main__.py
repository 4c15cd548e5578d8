"""Measures what docs/performance.md reports. PostgreSQL is found in POSTGRES_URL."""

import argparse
import os
import subprocess
import sys

import django
from django.core.management import call_command

from benchmarks.support import QUIET, new_database

MEASURES = ["cost", "drain", "growth", "memory"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=MEASURES, default=MEASURES)
    parser.add_argument("--on", nargs="+", choices=["sqlite", "postgresql"], default=["sqlite", "postgresql"])
    parser.add_argument("--scale", type=float, default=1, help="0.02 only shows that the benchmark runs")
    parser.add_argument("--measure-here", help=argparse.SUPPRESS)
    options = parser.parse_args()

    if options.measure_here:
        django.setup()
        call_command("migrate", run_syncdb=True, verbosity=0)
        from benchmarks import measures

        getattr(measures, options.measure_here)(options.scale)
        return
    for kind in options.on:
        print(f"== {kind}", flush=True)
        for measure in options.only:
            with new_database(kind) as url:
                env = {
                    "DJANGO_SETTINGS_MODULE": "benchmarks.settings",
                    "DATABASE_URL": url,
                    "LOG_LEVEL": "CRITICAL",
                }
                command = [
                    sys.executable,
                    "-m",
                    "benchmarks",
                    f"--measure-here={measure}",
                    f"--scale={options.scale}",
                ]
                subprocess.run(command, env={**os.environ, **QUIET, **env}, check=True)


if __name__ == "__main__":
    main()
