"""The three parts of a soak run: trouble, rest and the audit."""

import random
import time
from collections import Counter
from datetime import UTC, datetime
from unittest import mock

from django.utils import timezone

from benchmarks.shop.site import Site
from benchmarks.soak import books
from benchmarks.soak.audit import audit
from benchmarks.soak.crowd import Crowd
from benchmarks.soak.customers import HABITS, PRICE, Customer
from example_project.shop.models import Product
from obh_django import accounts, services
from obh_django.management.commands.retry_pending import LOOP_SECONDS
from obh_django.models import schedule
from obh_django.testing.server import StandIn

FAULT_RATE = 0.3
REQUESTS_AT_ONCE = 16
SECONDS_BETWEEN_KILLS = 2
#: Or a slow machine would do little but restart processes.
STEPS_BETWEEN_KILLS = 15
SECONDS_TO_REST = 15 * 60


def invite(site: Site, server: StandIn, count: int) -> list[Customer]:
    given_up = max(2 * accounts.get().checkout_window(), schedule.FIRST_READ + schedule.SOON)
    habits = random.choices(list(HABITS), list(HABITS.values()), k=count)
    # The run would only wait for those who are late among the last.
    habits[count * 4 // 5 :] = ["pays" if each == "pays late" else each for each in habits[count * 4 // 5 :]]
    return [Customer(site.browser, server, habit, given_up.total_seconds() + 10) for habit in habits]


def trouble(site: Site, server: StandIn, customers: list[Customer], down: str, minutes: float) -> bool:
    """Return whether every visit was made, with no error page."""
    count, began = len(customers), time.monotonic()
    products = [Product.objects.create(name="Tea", price=PRICE, stock=count).pk for _ in range(50)]
    outage, outage_began, told = min(max(count * 0.018, 15), 180), None, began
    server.faults.rate = FAULT_RATE
    crowd = Crowd((customer.shop(random.choice(products)) for customer in customers), REQUESTS_AT_ONCE)
    steps_at_kill = 0
    while not crowd.wait(SECONDS_BETWEEN_KILLS):
        now = time.monotonic()
        if crowd.steps >= steps_at_kill + STEPS_BETWEEN_KILLS:
            steps_at_kill = crowd.steps
            site.kill_something()
        if outage_began is None and crowd.started >= count / 3:
            outage_began = now
            server.own_faults[down].inject("outage", times=None)
        elif outage_began and now > outage_began + outage:
            server.own_faults[down].clear()
        if now > told + 60:
            told = now
            print(f"{crowd.started:,} customers after {now - began:.0f} s", flush=True)
        if now > began + minutes * 60:
            crowd.stop.set()
    server.faults.rate = 0
    server.own_faults[down].clear()

    faults = sum(bool(call.fault) for call in server.calls)
    print(f"{crowd.started:,} of {count:,} customers in {time.monotonic() - began:.0f} s")
    print(f"Faults: {faults:,} in {len(server.calls):,} calls, with {down} down for {outage:.0f} s")
    print(f"Killed: {listed(site.kills)}")
    print(
        f"Failed visits: {listed(crowd.errors)}{'; STOPPED at the time limit' * crowd.stop.is_set()}",
        flush=True,
    )
    return not crowd.errors and not crowd.stop.is_set()


def rest(server: StandIn) -> None:
    """Make the passes that a loop would. The app's clock and the banks' skip the sleeps between them."""
    skipped = 0.0
    server.ledger.clock = lambda: time.time() + skipped
    began = server.ledger.clock()

    def now() -> datetime:
        return datetime.fromtimestamp(server.ledger.clock(), UTC)

    with mock.patch.object(timezone, "now", now):
        while books.unfinished() and server.ledger.clock() < began + SECONDS_TO_REST:
            services.retry_pending()
            skipped += LOOP_SECONDS
    print(f"Passes went on for {server.ledger.clock() - began:.0f} s, of which {skipped:.0f} s were skipped")
    skipped += 24 * 60 * 60  # The banks return whatever has not been verified and settled.


def judge(server: StandIn, customers: list[Customer], *, hosted: bool) -> bool:
    orders = books.read_orders(server, customers)
    attempts = [attempt for order in orders for attempt in order.attempts]
    kept, findings = sum(len(order.kept) for order in orders), audit(orders, hosted=hosted)
    pages = {payment.page for customer in customers for payment in customer.payments}
    paid = Counter(page.provider for page in pages)
    print(f"{len(orders):,} orders, {len(attempts):,} attempts, {len(server.reports):,} reported")
    print(f"Paid at the bank: {paid.total():,} ({listed(paid)})")
    print(f"Kept: {kept:,}; shipped: {sum(attempt.shipments for attempt in attempts):,}")
    if not hosted:
        print(f"Returned by the bank: {listed(books.returned(server, customers))}")
    asked, made = sum(len(o.refunds_asked) for o in orders), sum(len(o.refunds_made) for o in orders)
    print(f"Refunds: {asked:,} asked for, {made:,} made")
    print(f"With staff: {listed(Counter(reason for attempt in attempts for reason in attempt.reasons))}")
    print(f"Unshipped until staff settle a refund: {sum(each.waits_for_a_refund for each in attempts)}")
    for order in [each for each in orders if any(audit([each], hosted=hosted).values())][:10]:
        print(f"Faulty: {books.describe(order)}")
    print(f"Audit: {listed(findings)}")
    return bool(kept) and not any(findings.values())


def listed(counts: dict[str, int]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in sorted(counts.items())) or "none"
