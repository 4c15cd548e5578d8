"""The first two parts of a soak run: trouble, and then rest."""

import time
from dataclasses import dataclass

from django.utils import timezone

from benchmarks.soak import books, clock
from benchmarks.soak.crowd import Crowd
from benchmarks.soak.site import Site
from obh_django import services
from obh_django.testing.faults import Faults
from obh_django.testing.server import StandIn

FAULT_RATE = 0.3
REQUESTS_AT_ONCE = 16
SECONDS_BETWEEN_KILLS = 2
#: Or a slow machine would do little but restart processes.
STEPS_BETWEEN_KILLS = 15
#: An unclear refund is looked up for 30 minutes before staff get it.
SECONDS_TO_REST = 40 * 60
SECONDS_FOR_A_PASS = 120


@dataclass
class Outage:
    faults: Faults
    #: The kind of call that fails.
    on: str
    #: It begins once this many customers have come.
    after: int
    seconds: float
    began: float = 0

    def keep_up(self, crowd: Crowd) -> None:
        if not self.began and crowd.started >= self.after:
            self.began = clock.now()
            self.faults.inject("outage", times=None, on=self.on)
        elif self.began and clock.now() > self.began + self.seconds:
            self.faults.clear()


def trouble(site: Site, server: StandIn, crowd: Crowd, outages: list[Outage], minutes: float) -> None:
    """Until all have left but those who mean to pay late."""
    began = told = killed_at = clock.now()
    steps_at_kill = 0
    while not crowd.is_idle_for(5):
        time.sleep(0.1)
        now = clock.now()
        if now > killed_at + SECONDS_BETWEEN_KILLS and crowd.steps >= steps_at_kill + STEPS_BETWEEN_KILLS:
            killed_at, steps_at_kill = now, crowd.steps
            site.kill_something()
        for outage in outages:
            outage.keep_up(crowd)
        if now > told + 60:
            told = now
            print(f"{crowd.started:,} customers after {now - began:.0f} s", flush=True)
        if now > began + minutes * 60:
            crowd.close_the_door()
    server.faults.rate = 0
    for outage in outages:
        outage.faults.clear()


def rest(site: Site, crowd: Crowd) -> None:
    """Let passes be made, ever further apart. The clock skips the time between them."""
    site.stop_loops()
    began = clock.now()
    while clock.now() < began + SECONDS_TO_REST:
        clock.skip(max(15, (clock.now() - began) / 4))
        if site.loops:
            services.retry_pending()  # In place of the loops, which would sleep between passes.
        else:
            _wait_for_the_web_processes(site)
        while not crowd.is_idle_for(0):
            time.sleep(0.05)


def _wait_for_the_web_processes(site: Site) -> None:
    """Until they have done the work that is due now."""
    due_by, gives_up_at = timezone.now(), clock.now() + SECONDS_FOR_A_PASS
    while books.has_work_due(due_by):
        if clock.now() > gives_up_at:
            raise RuntimeError(f"Work that was due has waited for {SECONDS_FOR_A_PASS} s.")
        # A process that replaced a killed one recovers nothing before its first request.
        site.browser.get("/")
        time.sleep(0.2)
