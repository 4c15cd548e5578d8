import json
import logging
import signal
import threading
import time
from argparse import ArgumentTypeError
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from itertools import islice
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.db import Error as DatabaseError
from django.db import connections

from obh_django import services
from obh_django.exceptions import InvalidPayment
from obh_django.logs import log
from obh_django.models import PaymentAttempt
from obh_django.services import Tally, calls, monitoring, worker
from obh_django.text import as_typed, one_line

_COUNTS = (
    "resent",
    "read",
    "completed",
    "abandoned",
    "delivered",
    "reported",
    "unanswered",
    "failed_deliveries",
    "errors",
)


def positive(text: str) -> int:
    if int(text) < 1:
        raise ArgumentTypeError("must be at least 1")
    return int(text)


class Command(BaseCommand):
    help = (
        "Brings payments to rest: takes paid money, reads, resends, abandons, delivers signals and reports. "
        "Exits with 1 if work was left, and with 2 if a provider refuses the shop."
    )
    # A warning would be mailed by cron every minute, and an error would hold back signals.
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        add = parser.add_argument
        add(
            "--workers",
            type=positive,
            default=8,
            metavar="N",
            help="Threads for each provider, and for signals (default 8). With 1, no thread is started.",
        )
        add("--limit", type=positive, metavar="N", help="Take at most N attempts and signals in a pass.")
        add("--order", type=as_typed, metavar="ID", help="Work on this order now, whatever its schedule.")
        add("--dry-run", action="store_true", help="List what would be done. Change and call nothing.")
        add("--json", action="store_true", help="Print the tally and the backlog as one JSON object.")
        add("--loop", action="store_true", help="Keep making passes until SIGTERM or Ctrl-C.")

    def handle(self, *args: Any, **options: Any) -> None:
        self.as_json, self.verbosity = options["json"], options["verbosity"]
        is_watched = self.stdout.isatty() and self.verbosity > 0 and not self.as_json
        self.progress = self.show_progress if is_watched else None
        if options["loop"] and (options["dry_run"] or options["order"] is not None):
            raise CommandError("--loop cannot be combined with --dry-run or --order.")
        if options["order"] is not None:
            self.require_order(options["order"])
        if options["dry_run"]:
            return self.show_plan(options["order"], options["limit"])

        with self.stop_on_signal() as stop:
            if options["loop"]:
                return self.loop(stop, options["workers"], options["limit"])
            scope = {name: options[name] for name in ("workers", "limit", "order")}
            tally = services.retry_pending(**scope, stop=stop, progress=self.progress)
        self.show_tally(tally, announce_idle=True)
        if tally.exit_status:
            message = tally.refused or "Some work is left for the next pass. The obh_django log says why."
            raise CommandError(message, returncode=tally.exit_status)

    def require_order(self, order: str) -> None:
        try:
            exists = PaymentAttempt.current().for_order(order).exists()
        except InvalidPayment as error:
            raise CommandError(f"--order: {error}") from None
        if not exists:
            raise CommandError(
                f"Order {order} has no payment attempts. Give its id without OBH_ORDER_PREFIX."
            )

    def show_plan(self, order: str | None, limit: int | None) -> None:
        steps = islice(worker.plan(order), limit)
        if self.as_json:
            planned = [{"key": key, "action": action} for key, action in steps]
            last_pass = monitoring.last_pass()
            tally = Tally(refused=(last_pass and last_pass.refused) or None).with_backlog()
            self.stdout.write(json.dumps({**asdict(tally), "planned": planned}))
        else:
            for key, action in steps:
                self.stdout.write(f"{key}: {action}")

    def loop(self, stop: threading.Event, workers: int, limit: int | None) -> None:
        """A pass does not wait for the jobs of the one before, so a job that hangs holds up no other."""
        runner = worker.Worker(workers=workers, limit=limit, stop=stop, progress=self.progress)
        refused = None
        while not stop.is_set():
            next_pass = time.monotonic() + worker.PASS_SECONDS
            try:
                runner.begin_pass()
                runner.wait(worker.PASS_SECONDS)
                if stop.is_set():
                    runner.wait(calls.WORKER_SECONDS)
                tally = runner.end_pass().with_backlog()
            except DatabaseError as error:
                log(
                    logging.ERROR,
                    "retry-pending met a database error, and will retry: %s",
                    one_line(str(error), 200),
                )
            else:
                self.show_tally(tally, announce_idle=False)
                if tally.refused and tally.refused != refused:
                    self.stderr.write(tally.refused)
                refused = tally.refused
            # The next pass connects afresh, so a database restart costs at most one pass.
            connections.close_all()
            self.stdout.flush()  # systemd's journal is a pipe, which would hold output back.
            stop.wait(next_pass - time.monotonic())

    def show_tally(self, tally: Tally, *, announce_idle: bool) -> None:
        done = _summary(tally)
        if self.as_json:
            if done or announce_idle:
                self.stdout.write(json.dumps(asdict(tally)))
        elif self.verbosity > 0 and (done or (announce_idle and (self.progress or self.verbosity > 1))):
            state = f"Backlog: {tally.backlog}. Needing review: {tally.needing_review}."
            self.stdout.write(f"{done or 'Nothing was done'}. {state}")

    def show_progress(self, tally: Tally) -> None:
        self.stdout.write(_summary(tally), ending="\r")
        self.stdout.flush()

    @contextmanager
    def stop_on_signal(self) -> Iterator[threading.Event]:
        stop = threading.Event()
        is_main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGTERM, signal.SIGINT) if is_main else ()
        previous = {number: signal.signal(number, lambda *args: stop.set()) for number in numbers}
        try:
            yield stop
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)


def _summary(tally: Tally) -> str:
    counts = {name.replace("_", " "): getattr(tally, name) for name in _COUNTS}
    return ", ".join(f"{count} {name}" for name, count in counts.items() if count)
