"""Compares OBH's ledger with the shop's fulfilments."""

from collections import Counter
from collections.abc import Collection


def audit(
    taken: set[str], shipments: Collection[tuple[int, str]], in_review: set[str], stuck: int
) -> dict[str, int]:
    """Count each kind of fault. Payments go by reference, and a shipment is (order, reference)."""
    shipped = {reference for _order, reference in shipments}
    return {
        "lost": len(taken - shipped - in_review),
        "doubled": sum(count - 1 for count in Counter(order for order, _reference in shipments).values()),
        "shipped without money": len(shipped - taken),
        "stuck": stuck,
    }
