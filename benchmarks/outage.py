"""What one bank's trouble does to the rest of the shop, when a crowd arrives at the same moment."""

import os
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from django.core.management import call_command
from django.db import connection

from benchmarks.shop.crowd import Crowd
from benchmarks.shop.site import Site
from benchmarks.support import environment, free_port, table
from example_project.shop.models import Order, Product
from obh_django.models import BankSession
from obh_django.testing.server import StandIn
from obh_django.testing.standalone import serve_shop
from obh_django.testing.web import Operation, Request, Response

#: The other bank cannot be asked about a payment, so a callback that is lost there is a lost sale.
BANK, OTHER_BANK = "mellat", "sadad"
#: The threads of each of the two workers. Uvicorn starts one for every request.
SERVERS = {"gunicorn, 2 workers of 32 threads": 32, "uvicorn, 2 workers with a pool each": None}
TROUBLES = ("is healthy", "hangs", "hangs on verify", "is slow")
HOME_PAGE_INTERVAL = 0.25

#: When a visitor comes, in seconds from the first moment, and what they do.
Visit = tuple[float, Callable[[], None]]


class Result(NamedTuple):
    #: The home page's worst time, in seconds.
    worst: float
    figures: dict[str, object]


@dataclass(frozen=True)
class Size:
    at_once: int
    #: For this long, one more customer arrives each second, and one comes back from the other bank.
    seconds: int
    timeout: float
    deadline: float
    slow_call: float

    @classmethod
    def at(cls, scale: float) -> "Size":
        """A small run only shows that the measure works, and need not wait out the real time limits."""
        pace = min(max(scale, 0.2), 1)
        return cls(max(round(120 * scale), 8), max(round(28 * scale), 8), 10 * pace, 25 * pace, 5 * pace)


class TroubledBank:
    """Gives the stand-in its trouble, and notes from the bank's side when verifies failed."""

    def __init__(self, banks: StandIn, trouble: str, size: Size) -> None:
        self.banks, self.trouble, self.size = banks, trouble, size
        self.first_verifies: dict[str, float] = {}
        bank = banks.banks[BANK]
        vars(bank)["route"] = partial(self._route, bank.route)
        if trouble.startswith("hangs"):
            bank.faults.inject("hang", times=None, on="verify" if trouble == "hangs on verify" else "any")

    def _route(self, route: Callable[[Request], Operation | Response], request: Request) -> object:
        answer = route(request)
        if not isinstance(answer, Operation):
            return answer
        if answer.kind == "verify":
            self.first_verifies.setdefault(answer.target, time.monotonic())
        return replace(answer, run=partial(self._slowly, answer)) if self.trouble == "is slow" else answer

    def _slowly(self, operation: Operation, fault: str | None) -> Response:
        self.banks.closing.wait(self.size.slow_call)
        return operation.run(fault)

    def third_failure(self) -> float | None:
        """A verify that hangs has failed once the shop's timeout is over."""
        if self.trouble != "hangs on verify":
            return None
        assert len(self.first_verifies) >= 3, "Fewer than three customers came back from the bank."
        return sorted(self.first_verifies.values())[2] + self.size.timeout


def new_orders(count: int) -> list[str]:
    product = Product.objects.create(name="Tea", price=500_000, stock=count)
    orders = Order.objects.bulk_create(Order(product=product) for _ in range(count))
    return [order.get_absolute_url() for order in orders]


def warm_up(crowd: Crowd) -> None:
    """Each worker's first requests are slow."""

    def buy(order: str, gateway: str) -> None:
        crowd.load_home_page()
        if tab := crowd.go_to_the_bank(order, gateway):
            crowd.pay_and_come_back(tab)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(buy, new_orders(8), [BANK, OTHER_BANK] * 4))
    assert len(crowd.callbacks) == 8, crowd.errors


def timetable(crowd: Crowd, size: Size) -> list[Visit]:
    arrivals = [0] * size.at_once + list(range(1, size.seconds))
    # One in four insists on the troubled bank. The rest take any, and that one is the shop's first choice.
    visits: list[Visit] = [
        (at, partial(crowd.buy, order, "" if index % 4 else BANK))
        for index, (at, order) in enumerate(zip(arrivals, new_orders(len(arrivals)), strict=True))
    ]
    for second, order in enumerate(new_orders(size.seconds)):
        tab = crowd.go_to_the_bank(order, OTHER_BANK)
        assert tab, crowd.errors
        visits.append((second, partial(crowd.pay_and_come_back, tab)))
    loads = range(round(size.seconds / HOME_PAGE_INTERVAL))
    visits += [(index * HOME_PAGE_INTERVAL, crowd.load_home_page) for index in loads]
    return sorted(visits, key=lambda visit: visit[0])


def run(threads: int | None, trouble: str, size: Size) -> Result:
    call_command("flush", interactive=False, verbosity=0)
    port = free_port()
    with serve_shop(f"http://127.0.0.1:{port}/obh/", 0) as banks:
        os.environ.update(environment(banks, hosted=False), OBH_GATEWAYS=f"{BANK},{OTHER_BANK}")
        with Site(port, threads=threads) as site:
            warm_up(Crowd(site.browser, banks))
            crowd = Crowd(site.browser, banks)
            visits = timetable(crowd, size)
            bank = TroubledBank(banks, trouble, size)
            began = time.monotonic()
            play(crowd, visits, began)
    for error, count in Counter(crowd.errors).most_common():
        print(f"{count} times while {BANK} {trouble}: {error}")
    return Result(max(crowd.home_page_seconds), figures(crowd, bank.third_failure(), began))


def play(crowd: Crowd, visits: list[Visit], began: float) -> None:
    running = {}
    with ThreadPoolExecutor(len(visits)) as pool:
        for at, visit in visits:
            time.sleep(max(0, began + at - time.monotonic()))
            running[pool.submit(visit)] = visit
        wait([each for each, visit in running.items() if visit == crowd.load_home_page])
        crowd.closing.set()
        # Calls that hang end now, so that the last customers are answered without a long wait.
        crowd.banks.closing.set()
    for each in running:
        each.result()


def figures(crowd: Crowd, failed_at: float | None, began: float) -> dict[str, object]:
    tokens = [tab.token for tab in crowd.callbacks if tab.provider == OTHER_BANK]
    stored = sum(bool(each.callbacks) for each in BankSession.objects.filter(token__in=tokens))
    later = [each.bank for each in crowd.departures if failed_at and each.asked_at > failed_at]
    bank, other = BANK.title(), OTHER_BANK.title()
    return {
        "Requests that got a 500, another error or no answer": len(crowd.errors),
        f"Callbacks from {other} that were stored": f"{stored} of {len(tokens)}",
        f"Customers sent to {bank}": sum(each.bank == BANK for each in crowd.departures),
        "Three payments had failed to verify after": f"{failed_at - began:.1f} s" if failed_at else "",
        f"Of those sent to a bank since, to {bank}": f"{later.count(BANK)} of {len(later)}"
        if failed_at
        else "",
    }


def measure(scale: float) -> None:
    size = Size.at(scale)
    os.environ.update(OBH_TIMEOUT=str(size.timeout), OBH_DEADLINE=str(size.deadline))
    with connection.cursor() as cursor:
        cursor.execute("SHOW max_connections")
        print(f"PostgreSQL allows {cursor.fetchone()[0]} connections.")
    print(f"{size.at_once} customers at once, then one a second, for {size.seconds} s.")
    print(
        f"A call times out after {size.timeout:g} s, and a slow one takes {size.slow_call:g} s.", flush=True
    )
    for server, threads in SERVERS.items():
        results = [run(threads, trouble, size) for trouble in TROUBLES]
        healthy = results[0]
        table(
            [server, *(f"{BANK.title()} {trouble}" for trouble in TROUBLES)],
            [
                ["The home page's worst time", *(f"{each.worst:.2f} s" for each in results)],
                ["Against the healthy bank", *(f"{each.worst / healthy.worst:.2f}" for each in results)],
                *([name, *(each.figures[name] for each in results)] for name in healthy.figures),
            ],
        )
