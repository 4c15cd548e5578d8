"""The state machine, and the words that history and review are written in."""

from django.db import models
from django.utils.translation import gettext_lazy as _


class Status(models.TextChoices):
    #: Stored; OBH has given neither a checkout URL nor a result.
    STARTED = "started", _("Started")
    #: OBH has a checkout.
    PENDING = "pending", _("Pending")
    #: OBH took the money, whether or not it pays the order.
    COMPLETED = "completed", _("Completed")
    #: These three are OBH's ways to end without money.
    FAILED = "failed", _("Failed")
    CANCELLED = "cancelled", _("Cancelled")
    EXPIRED = "expired", _("Expired")
    #: OBH refused the request as invalid.
    REJECTED = "rejected", _("Rejected")
    #: OBH's records and ours disagree.
    CONFLICT = "conflict", _("Conflict")
    #: We stopped waiting. OBH cannot cancel, so money may still come.
    ABANDONED = "abandoned", _("Abandoned")


OPEN = (Status.STARTED, Status.PENDING)
FAILURES = (Status.FAILED, Status.CANCELLED, Status.EXPIRED, Status.REJECTED)
_OBH_RESULTS = {Status.COMPLETED, Status.FAILED, Status.CANCELLED, Status.EXPIRED}

#: A status that is not a key here is final.
TRANSITIONS: dict[str, set[Status]] = {
    Status.STARTED: {*_OBH_RESULTS, Status.PENDING, Status.REJECTED, Status.CONFLICT, Status.ABANDONED},
    Status.PENDING: {*_OBH_RESULTS, Status.CONFLICT, Status.ABANDONED},
    Status.CONFLICT: {*_OBH_RESULTS, Status.PENDING, Status.ABANDONED},
    Status.ABANDONED: _OBH_RESULTS,
}


class Outcome(models.TextChoices):
    """What to tell the customer."""

    PAID = "paid", _("Paid")
    UNPAID = "unpaid", _("Not paid")
    REVIEW = "review", _("Under review")
    WAITING = "waiting", _("Still checking")


class Reason(models.TextChoices):
    """Why staff must act."""

    IDEMPOTENCY_CONFLICT = "idempotency_conflict", _("Key already used")
    ORDER_CONFLICT = "order_conflict", _("Order id already used")
    OTHER_CONFLICT = "other_conflict", _("Conflict at OBH")
    NOT_FOUND = "not_found", _("Not found at OBH")
    MISMATCH = "mismatch", _("Does not match")
    LATE = "late", _("Late money")
    DUPLICATE = "duplicate", _("Paid twice")
    OBJECTION = "objection", _("The shop objected")
    UNLINKED = "unlinked", _("Unlinked money")
    RECEIVER_FAILED = "receiver_failed", _("The shop's code keeps failing")


#: These concern the attempt's own payment, so a new status or a decision about that payment clears them.
PAYMENT_REASONS = frozenset(Reason) - {Reason.UNLINKED, Reason.RECEIVER_FAILED}


class Action(models.TextChoices):
    CHANGED = "changed", _("Status changed")
    FLAGGED = "flagged", _("Put before staff")
    OFFERED = "offered", _("OBH reported a payment")
    RECOVERED = "recovered", _("Signal delivered at last")
    LINKED = "linked", _("Payment linked")
    CLOSED = "closed", _("Attempt closed")
    ACCEPTED = "accepted", _("Payment accepted")
    REFUNDED = "refunded", _("Marked refunded")
    DISMISSED = "dismissed", _("Unlinked money dismissed")


class Route(models.TextChoices):
    CHECKOUT = "checkout", _("checkout")
    PAY = "pay", _("pay page")
    RETURN = "return", _("customer's return")
    STATUS = "status", _("status poll")
    WEBHOOK = "webhook", _("webhook")
    RETRY = "retry-pending", _("retry-pending")
    SYNC = "sync", _("check with OBH")
    RECONCILIATION = "reconciliation", _("reconciliation")
    RECEIVER = "receiver", _("the shop's code")


class Announcement(models.TextChoices):
    """The names of `obh_django.signals`."""

    COMPLETED = "payment_completed", "payment_completed"
    FAILED = "payment_failed", "payment_failed"
    ABANDONED = "payment_abandoned", "payment_abandoned"
    NEEDS_REVIEW = "payment_needs_review", "payment_needs_review"
