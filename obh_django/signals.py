"""Each is sent with `sender=PaymentAttempt`, `attempt` and `superseded`."""

from typing import Any

from asgiref.sync import async_to_sync
from django.dispatch import Signal


class _SerialSignal(Signal):
    """Runs async receivers in turn. Django gathers them, so one could write on after another's rollback."""

    def _live_receivers(self, sender: Any) -> tuple[list[Any], list[Any]]:
        synchronous, asynchronous = super()._live_receivers(sender)
        return [*synchronous, *map(async_to_sync, asynchronous)], []


payment_completed = _SerialSignal()
payment_failed = _SerialSignal()
payment_abandoned = _SerialSignal()
payment_needs_review = _SerialSignal()
