"""Measures what docs/performance.md reports. PostgreSQL is found in POSTGRES_URL."""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

import django
from django.core.management import call_command
from django.utils.module_loading import import_string

from benchmarks.support import QUIET, new_database

#: Each measure's function, and the settings that it runs under.
MEASURES = {
    "cost": ("cost.measure", "settings"),
    "peers": ("peers.cost.measure", "peers.settings"),
    "outage": ("outage.measure", "shop.settings"),
    "urgent": ("passes.urgent", "settings"),
    "drain": ("passes.drain", "settings"),
    "memory": ("memory.measure", "settings"),
    "growth": ("growth.measure", "settings"),
}
PEERS_PYTHON = Path(".venv-peers/bin/python")
PEERS_ARE_READY = Path(".venv-peers/has-benchmark")


def run(measure: str, database: str, scale: float) -> bool:
    """Each measure has a process and a database of its own."""
    python = PEERS_PYTHON if measure == "peers" else sys.executable
    with new_database(database) as url:
        env = {"DJANGO_SETTINGS_MODULE": f"benchmarks.{MEASURES[measure][1]}", "DATABASE_URL": url}
        command = [str(python), "-m", "benchmarks", f"--measure-here={measure}", f"--scale={scale}"]
        return subprocess.run(command, env={**os.environ, **QUIET, **env}).returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=MEASURES)
    parser.add_argument("--on", nargs="+", choices=["postgresql", "sqlite"], default=["postgresql"])
    parser.add_argument("--scale", type=float, default=1, help="0.01 only shows that the benchmark runs")
    parser.add_argument("--measure-here", help=argparse.SUPPRESS)
    options = parser.parse_args()

    if options.measure_here:
        django.setup()
        call_command("migrate", run_syncdb=True, verbosity=0)
        import_string(f"benchmarks.{MEASURES[options.measure_here][0]}")(options.scale)
        return

    measures, failed = options.only or list(MEASURES), []
    if "peers" in measures and not PEERS_ARE_READY.exists():
        problem = f"The peers are not installed: make {PEERS_ARE_READY}."
        if options.only:
            parser.error(problem)
        print(f"{problem} They are left out.")
        measures.remove("peers")
    for database in options.on:
        for measure in measures:
            print(f"== {measure}, on {database}", flush=True)
            began = time.monotonic()
            if not run(measure, database, options.scale):
                failed.append(f"{measure} on {database}")
            print(f"({time.monotonic() - began:.0f} s)", flush=True)
    if failed:
        sys.exit(f"Could not measure {', '.join(failed)}.")


if __name__ == "__main__":
    main()
