"""The example shop under gunicorn, with faults at OBH and its own processes killed, and then an audit."""

import argparse
import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from pathlib import Path

import django
import requests
from django.core.management import call_command
from django.db import connections

from benchmarks.soak.audit import audit
from benchmarks.soak.customers import Customer
from benchmarks.support import QUIET, free_port, new_database
from obh_django.testing.server import StandIn
from obh_django.testing.standalone import serve_shop

CUSTOMERS_AT_ONCE = 24
SECONDS_BETWEEN_KILLS = 2
SECONDS_TO_SETTLE = 8 * 60


class Site:
    """Gunicorn with four workers, and two retry-pending loops."""

    def __init__(self, port: int) -> None:
        gunicorn = f"-m gunicorn example_project.wsgi -b 127.0.0.1:{port} -w 4 --threads 4 --preload"
        self.master = subprocess.Popen([sys.executable, *gunicorn.split(), "--log-level=critical"])
        self.loops = [self.start_loop(), self.start_loop()]
        self.kills: Counter[str] = Counter()

    def start_loop(self) -> subprocess.Popen[bytes]:
        return subprocess.Popen([sys.executable, "manage.py", "retry-pending", "--loop", "-v0"])

    def kill_something(self) -> None:
        workers = Path(f"/proc/{self.master.pid}/task/{self.master.pid}/children").read_text().split()
        if workers and random.random() < 0.7:
            with suppress(ProcessLookupError):
                os.kill(int(random.choice(workers)), signal.SIGKILL)
                self.kills["gunicorn workers"] += 1
        else:
            loop = self.loops.pop(0)
            loop.kill()
            loop.wait()
            self.loops.append(self.start_loop())
            self.kills["retry-pending loops"] += 1

    def stop(self) -> None:
        for process in (self.master, *self.loops):
            process.terminate()
            process.wait()


def soak(obh: StandIn, site: Site, shop: str, orders: int, minutes: float) -> bool:
    from example_project.shop.models import Order, Product, Shipment
    from obh_django.models import PaymentAttempt
    from obh_django.services.delivery import undelivered

    products = [Product.objects.create(name="Tea", price=500_000, stock=orders).pk for _ in range(50)]
    began = time.monotonic()

    def visit() -> None:
        with requests.Session() as session:
            Customer(shop, session).shop_once(random.choice(products))

    with ThreadPoolExecutor(CUSTOMERS_AT_ONCE) as pool:
        visits = [pool.submit(visit) for _ in range(orders)]
        while (
            wait(visits, timeout=SECONDS_BETWEEN_KILLS).not_done and time.monotonic() < began + minutes * 60
        ):
            site.kill_something()
        pool.shutdown(cancel_futures=True)
    failed_visits = Counter(
        "not made in time" if each.cancelled() else str(each.exception() or "") for each in visits
    )
    del failed_visits[""]
    faults, calls, shopped = sum(bool(call.fault) for call in obh.calls), len(obh.calls), time.monotonic()

    obh.faults.rate = 0
    taken = {
        reference for reference, payment in obh.ledger.payments.items() if payment["status"] == "completed"
    }
    while True:
        shipments = list(Shipment.objects.values_list("order_id", "payment_reference"))
        in_review = {str(attempt.reference) for attempt in PaymentAttempt.objects.needing_review()}
        stuck = PaymentAttempt.objects.filter(is_open=True).count() + undelivered().count()
        findings = audit(taken, shipments, in_review, stuck)
        if not any(findings.values()) or time.monotonic() > shopped + SECONDS_TO_SETTLE:
            break
        time.sleep(3)

    reasons = Counter(
        reason for each in PaymentAttempt.objects.needing_review() for reason in each.review_reasons
    )
    print(
        f"{Order.objects.count():,} orders and {PaymentAttempt.objects.count():,} attempts in {shopped - began:.0f} s"
    )
    print(f"{faults:,} faults in {calls:,} calls to OBH; killed: {dict(site.kills)}")
    print(
        f"{len(taken):,} payments taken, {len(shipments):,} shipped, {len(in_review):,} in review {dict(reasons)}"
    )
    print(f"Audit {time.monotonic() - shopped:.0f} s later: {findings}; failed visits: {dict(failed_visits)}")
    return bool(taken) and not failed_visits and not any(findings.values())


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--orders", type=int, default=10_000)
    parser.add_argument("--minutes", type=float, default=40, help="stop shopping, and fail, after this long")
    options = parser.parse_args()

    with ExitStack() as stack:
        port = free_port()
        shop = f"http://127.0.0.1:{port}"
        obh = stack.enter_context(serve_shop(f"{shop}/obh/", 0))
        obh.faults.rate = 0.3
        os.environ.update(
            QUIET,
            DJANGO_SETTINGS_MODULE="example_project.settings",
            DATABASE_URL=stack.enter_context(new_database("postgresql")) + "?conn_max_age=600",
            LOG_LEVEL="CRITICAL",
            OBH_BASE_URL=obh.url,
            OBH_RETURN_URL=f"{shop}/obh/return/",
            OBH_CHECKOUT_WINDOW="60",
        )
        django.setup()
        call_command("migrate", verbosity=0)
        stack.callback(connections.close_all)
        site = Site(port)
        stack.callback(site.stop)
        with requests.Session() as session:
            for _ in range(15):
                if Customer(shop, session).go(f"{shop}/admin/"):
                    break
        sys.exit(0 if soak(obh, site, shop, options.orders, options.minutes) else 1)


if __name__ == "__main__":
    main()
