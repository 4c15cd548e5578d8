"""What a change to an attempt may set, and what follows from it. These functions change nothing."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from datetime import datetime
from typing import TYPE_CHECKING, TypedDict

from obh_django.models import balance
from obh_django.models.states import FAILURES, PAYMENT_REASONS, TRANSITIONS, Action, Event, Reason, Status

if TYPE_CHECKING:
    from obh_django.models import PaymentAttempt


class Changes(TypedDict, total=False):
    """The columns that `PaymentAttempt.change()` takes. It works out the rest."""

    status: str
    pays_order: bool | None
    provider: str
    gateway: str
    reference: str
    offered_reference: str
    checkout_url: str
    claimed_at: datetime | None
    polled_at: datetime
    unconfirmed_since: datetime
    completed_at: datetime | None
    booked_at: datetime | None
    received_amount: int | None
    fee: int | None
    received_environment: str
    trace_number: str
    reference_number: str
    masked_card_number: str
    card_last_four: str
    refunded_sum: int
    refunded_at: datetime


def check_transition(before: PaymentAttempt, after: PaymentAttempt, action: Action) -> None:
    """Only the decision that no money ever arrived can undo a completion."""
    allowed = {Status.FAILED} if action == Action.NOT_RECEIVED else TRANSITIONS.get(before.status, ())
    if after.status not in (before.status, *allowed):
        raise ValueError(f"A {before.status} attempt cannot become {after.status}.")


def reasons(
    before: PaymentAttempt, after: PaymentAttempt, flag: Mapping[Reason, str], clear: Collection[Reason]
) -> dict[str, str]:
    moved = after.status != before.status
    cleared = {*clear, Reason.UNLINKED, *(PAYMENT_REASONS if moved else ())}
    found = {reason: known for reason, known in before.review_reasons.items() if reason not in cleared}
    if Reason.REFUND_FAILED in found and _makes_failed_refunds_good(before, after):
        del found[Reason.REFUND_FAILED]
    found.update(flag)
    if after.status != Status.STARTED and after.offered_reference not in ("", after.reference):
        found[Reason.UNLINKED] = after.offered_reference
    if _is_given_up_unconfirmed(after) and not _is_given_up_unconfirmed(before):
        found[Reason.UNCONFIRMED] = ""
    return found


def _makes_failed_refunds_good(before: PaymentAttempt, after: PaymentAttempt) -> bool:
    """Whether the customer now has all that the shop set out to return."""
    repaid = after.refunded_sum - before.refunded_sum
    return repaid > 0 and repaid >= balance.pending(before) + balance.owed(before)


def _is_given_up_unconfirmed(attempt: PaymentAttempt) -> bool:
    return attempt.status == Status.ABANDONED and attempt.unconfirmed_since is not None


def events(before: PaymentAttempt, after: PaymentAttempt, *, pays: bool, is_flagged: bool) -> list[Event]:
    moved = after.status != before.status
    happened = {
        Event.COMPLETED: pays,
        Event.FAILED: moved and after.status in FAILURES,
        Event.ABANDONED: moved and after.status == Status.ABANDONED,
        Event.REFUNDED: after.refunded_sum > before.refunded_sum,
        Event.NEEDS_REVIEW: is_flagged or after.review_reasons.items() - before.review_reasons.items(),
    }
    return [event for event, has_happened in happened.items() if has_happened]


def report_status(before: PaymentAttempt, after: PaymentAttempt) -> str | None:
    """What OBH should now be told. "completed" is not here: it waits for its signal to be delivered."""
    if not after.is_reported or before.status == Status.STARTED:
        return None
    if after.refunded_at and not before.refunded_at:
        return Status.CANCELLED
    if after.status == before.status or after.status == Status.COMPLETED:
        return None
    return Status.EXPIRED if after.status == Status.ABANDONED else after.status
