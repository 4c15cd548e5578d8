"""The last part of a soak run: the audit, as tables."""

from collections import Counter
from pathlib import Path

from benchmarks.soak import books, clock, records
from benchmarks.soak.audit import Cause, Order, audit, faults
from benchmarks.soak.records import Record
from benchmarks.support import table
from obh_django.testing.server import StandIn

#: In a smaller run, a gateway may get no customer by chance.
ENOUGH_FOR_EVERY_GATEWAY = 1000


def judge(server: StandIn, customers: list[Record], gateways: int, folder: Path) -> list[str]:
    """Print what happened, describe each faulty order in the folder, and return what is wrong."""
    attempts = books.read(server)
    clock.skip(24 * 60 * 60)  # The banks return whatever has not been verified and settled.
    orders = list(records.read(server, customers))
    with (folder / "faulty-orders.txt").open("w") as file:
        for record, order in zip(customers, orders, strict=True):
            order.attempts = attempts.get(record.order, [])
            if found := [name for name, is_found in faults(order).items() if is_found]:
                print(found, record, order, *books.describe(order), "", sep="\n", file=file)

    _print_totals(orders, reached_no_bank=sum(not record.tabs for record in customers))
    paid = Counter(each.gateway for order in orders for each in order.payments)
    kept = Counter(each.gateway for order in orders for each in order.kept)
    table(["Gateway", "Paid", "Kept"], [(name, paid[name], kept[name]) for name in sorted(paid)])
    causes = Counter(cause for order in orders for cause in order.causes())
    table(["Returned by the bank", "Payments"], [(_sentence(each.value), causes[each]) for each in Cause])
    reasons = Counter(reason for order in orders for each in order.attempts for reason in each.reasons)
    table(["With staff", "Attempts"], [(f"`{name}`", count) for name, count in sorted(reasons.items())])
    findings = audit(orders)
    table(["Fault", "Orders"], [(_sentence(name), count) for name, count in findings.items()])

    problems = [f"{name}: {count:,}" for name, count in findings.items() if count]
    if len(kept) < (gateways if len(orders) >= ENOUGH_FOR_EVERY_GATEWAY else 1):
        problems.append(f"only {len(kept)} of {gateways} gateways kept any money")
    return problems


def _print_totals(orders: list[Order], reached_no_bank: int) -> None:
    attempts = [each for order in orders for each in order.attempts]
    totals = {
        "Orders": len(orders),
        "Customers who reached no bank in three tries": reached_no_bank,
        "Attempts": len(attempts),
        "Payments made at a bank": sum(len(order.payments) for order in orders),
        "Payments kept": sum(len(order.kept) for order in orders),
        "Orders shipped": sum(each.shipments for each in attempts),
        "Not shipped until staff settle a refund": sum(each.waits_for_a_refund for each in attempts),
        "Refunds asked for": sum(len(order.refunds_asked) for order in orders),
        "Refunds made": sum(len(order.refunds_made) for order in orders),
        "Attempts reported to OBH": sum(bool(each.reported) for each in attempts),
    }
    table(["Trade", ""], totals.items())


def _sentence(words: str) -> str:
    return words[0].upper() + words[1:]
