"""What a provider that hangs, with 50 tabs waiting on it, does to the rest of the shop."""

import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median

from benchmarks.payments import AMOUNT, at_the_bank, prepare, token_of
from benchmarks.remote import finish
from benchmarks.shop.browser import Browser, Page, read_bank_page
from benchmarks.shop.site import Site
from benchmarks.support import environment, free_port
from example_project.shop.models import Order, Product
from obh_django.models import PaymentAttempt, ProviderState
from obh_django.testing.server import StandIn
from obh_django.testing.standalone import serve_shop

TABS = 50
OTHER_BANK = "zarinpal"
#: Seconds. The watch is long enough to take in one of the probes that look for the outage's end.
QUIET, LONGEST_UNKNOWN, WATCH = 8, 90, 45
FEWEST_SAMPLES = 3


class Timer:
    """Repeats an action in the background, and notes when it began and how long it took."""

    def __init__(
        self, pool: ThreadPoolExecutor, action: Callable[[], object], pause: float, stop: threading.Event
    ) -> None:
        self.samples: list[tuple[float, float]] = []
        self._running = pool.submit(self._repeat, action, pause, stop)

    def _repeat(self, action: Callable[[], object], pause: float, stop: threading.Event) -> None:
        while not stop.wait(pause):
            began = time.monotonic()
            action()
            self.samples.append((began, time.monotonic() - began))

    def wait_for_samples(self, since: float) -> None:
        while sum(began >= since for began, _took in self.samples) < FEWEST_SAMPLES:
            self.raise_any_error()
            time.sleep(0.1)

    def raise_any_error(self) -> None:
        if self._running.done():
            self._running.result()


def watch(timers: list[Timer], seconds: float) -> None:
    began = time.monotonic()
    time.sleep(seconds)
    for timer in timers:
        timer.wait_for_samples(began)


def buy_and_pay(browser: Browser, server: StandIn, product: int) -> None:
    order = browser.post(f"/buy/{product}/").location
    page = browser.get(browser.post(f"{order}pay/", gateway=OTHER_BANK).location)
    bank_page = read_bank_page(page.location, page.body)
    assert bank_page
    browser.come_back(finish(server, *bank_page))
    assert server.banks[OTHER_BANK].payments[bank_page.token].state == "kept"


def wait_in_a_tab(browser: Browser, load: Callable[[], Page], after: float, stop: threading.Event) -> int:
    """Reload as the page asks, or every five seconds if it does not. Return the number of loads."""
    loads = 0
    while not stop.wait(after):
        page, loads, after = load(), loads + 1, 5
        if page.location:
            load, after = partial(browser.get, page.location), 0
        elif page.refresh:
            load, after = partial(browser.get, page.refresh[1]), page.refresh[0]
    return loads


def first_loads(browser: Browser, server: StandIn, provider: str) -> list[Callable[[], Page]]:
    """Half the customers are on their way to the bank, and half have paid and are on their way back."""
    loads: list[Callable[[], Page]] = []
    for _ in range(TABS // 2):
        back = finish(server, provider, token_of(at_the_bank(provider)))
        loads += [
            partial(browser.get, prepare(provider).get_absolute_url()),
            partial(browser.come_back, back),
        ]
    return loads


def wait_until_known(provider: str) -> float:
    give_up_at = time.monotonic() + LONGEST_UNKNOWN
    while not ProviderState.current().filter(provider=provider, down_at__isnull=False).exists():
        assert time.monotonic() < give_up_at, "The outage never became known."
        time.sleep(0.1)
    return time.monotonic()


def hang(provider: str, scale: float) -> None:
    port, stop = free_port(), threading.Event()
    product = Product.objects.create(name="Tea", price=AMOUNT, stock=10_000).pk
    with serve_shop(f"http://127.0.0.1:{port}/obh/", 0) as server:
        os.environ.update(environment(server, hosted=False))
        with Site(port, threads=1, loops=1) as site, ThreadPoolExecutor(TABS + 2) as pool:
            browser, loads = site.browser, first_loads(site.browser, server, provider)
            for _ in range(8):  # Each worker's first requests are slow.
                buy_and_pay(browser, server, product)
                browser.get("/")
            try:
                home = Timer(pool, partial(browser.get, "/"), 0.05, stop)
                payments = Timer(pool, partial(buy_and_pay, browser, server, product), 0.5, stop)
                watch([home, payments], QUIET * scale)
                server.own_faults[provider].inject("hang", times=None)
                hung_at = time.monotonic()
                tabs = [
                    pool.submit(wait_in_a_tab, browser, load, 5 * index / TABS, stop)
                    for index, load in enumerate(loads)
                ]
                known_at = wait_until_known(provider)
                watch([home, payments], max(WATCH * scale, 8))
            finally:
                stop.set()
    assert not Order.objects.filter(is_paid=False).exists()
    made = sum(tab.result() for tab in tabs)
    print(f"{provider} hangs: known after {known_at - hung_at:.1f} s; {TABS} tabs made {made} loads")
    report("home page", home, hung_at, known_at)
    report(f"payments through {OTHER_BANK}", payments, hung_at, known_at)


def report(name: str, timer: Timer, hung_at: float, known_at: float) -> None:
    timer.raise_any_error()
    samples = timer.samples
    quiet = [took * 1000 for began, took in samples if began + took < hung_at]
    meanwhile = [took for began, took in samples if began + took >= hung_at and began < known_at]
    known = [took * 1000 for began, took in samples if began >= known_at]
    print(f"  {name}: quiet median {median(quiet):.1f} ms; worst before it was known {max(meanwhile):.1f} s")
    print(
        f"    once known: {len(known)} made, median {median(known):.1f} ms, "
        f"ratio {median(known) / median(quiet):.2f}, worst {max(known) / 1000:.1f} s",
        flush=True,
    )


def measure(scale: float) -> None:
    # A small run only shows that the measure works, and need not wait out the real time limits.
    os.environ.update(OBH_TIMEOUT=f"{max(10 * scale, 2):.1f}", OBH_DEADLINE=f"{max(25 * scale, 5):.1f}")
    for provider in ("mellat", "obh"):
        hang(provider, scale)
        PaymentAttempt.objects.update(check_at=None)
        ProviderState.current().delete()
