"""The words that attempts, sessions, reviews and the history are stored in."""

from django.db import models
from django.utils.translation import gettext_lazy as _


class Status(models.TextChoices):
    #: Stored; the provider has opened no payment for it yet.
    STARTED = "started", _("Started")
    #: The customer can pay.
    PENDING = "pending", _("Pending")
    #: The money was taken, whether or not it pays the order.
    COMPLETED = "completed", _("Completed")
    #: These three are the provider's ways to end without money.
    FAILED = "failed", _("Failed")
    CANCELLED = "cancelled", _("Cancelled")
    EXPIRED = "expired", _("Expired")
    #: The provider would not open a payment.
    REJECTED = "rejected", _("Rejected")
    #: OBH's records and ours disagree.
    CONFLICT = "conflict", _("Conflict")
    #: We stopped waiting. Hosted OBH cannot cancel, so its money may still come.
    ABANDONED = "abandoned", _("Abandoned")


OPEN = (Status.STARTED, Status.PENDING)
FAILURES = (Status.FAILED, Status.CANCELLED, Status.EXPIRED, Status.REJECTED)
#: No answer from a provider changes these. A conflict or an abandoned attempt can still get its result.
FINAL = (Status.COMPLETED, *FAILURES)


class SessionState(models.TextChoices):
    #: The customer can pay it.
    OPEN = "open", _("No result")
    #: Said to have ended without money. That is unproven, so a later "paid" is still heard.
    UNPAID = "unpaid", _("Not paid")
    #: Said to be paid while another session has the claim.
    PAID = "paid", _("Waiting to be taken")
    #: It has the claim. Or it cannot pay its order, and its gateway would keep the money anyway.
    VERIFYING = "verifying", _("Being taken")
    TAKEN = "taken", _("Taken")
    #: Verified, although the attempt could not hold it.
    STRAY = "stray", _("Taken, but not this attempt's payment")
    #: It will never be verified, so the gateway returns any money.
    UNTAKEN = "untaken", _("Not taken: the gateway returns it")
    #: Staff ended its verifies.
    CLOSED = "closed", _("Closed by staff")


class Why(models.TextChoices):
    """Why a session is in its state. It is a label for people: no decision on money reads it."""

    CANCELLED = "cancelled", _("Cancelled by the customer")
    FAILED = "failed", _("Failed at the gateway")
    LAPSED = "lapsed", _("Ended at the gateway")
    DENIED = "denied", _("Not confirmed by the gateway")
    LATE = "late", _("Not taken: the gateway returns it")
    REFUSED = "refused", _("Refused by the shop: the gateway returns it")
    RETURNED = "returned", _("Returned by the gateway")


class Loss(models.TextChoices):
    """Why the money of a customer who may have paid was not taken."""

    UNREADABLE = "unreadable", _("The callback could not be read")
    DENIED = "denied", _("The gateway did not confirm the payment")
    TOO_LATE = "too_late", _("It was too late to verify")


class RefundStatus(models.TextChoices):
    PENDING = "pending", _("Pending")
    SUCCEEDED = "succeeded", _("Succeeded")
    FAILED = "failed", _("Failed")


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
    UNCONFIRMED = "unconfirmed", _("Never confirmed")
    UNREADABLE = "unreadable", _("Can no longer be read")
    UNCLEAR = "unclear", _("The gateway's answer is unclear")
    REPLAYED = "replayed", _("Receipt used before")
    STRAY = "stray", _("Extra money taken")
    REFUND_UNCLEAR = "refund_unclear", _("A refund is unclear")
    REFUND_FAILED = "refund_failed", _("A refund failed")
    REPORT_REFUSED = "report_refused", _("OBH refused the report")
    DELIVERY_REFUSED = "delivery_refused", _("The gateway refused the delivery notice")


#: These are the shop's own business, and leave what the customer is told as it is.
INTERNAL_REASONS = frozenset(
    {
        Reason.RECEIVER_FAILED,
        Reason.REFUND_UNCLEAR,
        Reason.REFUND_FAILED,
        Reason.REPORT_REFUSED,
        Reason.DELIVERY_REFUSED,
    }
)
#: These concern the attempt's own payment, so a new status or a decision about that payment clears them.
PAYMENT_REASONS = frozenset(Reason) - INTERNAL_REASONS - {Reason.UNLINKED, Reason.STRAY}
#: Staff settle these outside the app, and then dismiss them.
DISMISSIBLE_REASONS = frozenset(
    {
        Reason.UNLINKED,
        Reason.UNCONFIRMED,
        Reason.UNREADABLE,
        Reason.STRAY,
        Reason.REFUND_FAILED,
        Reason.REPORT_REFUSED,
        Reason.DELIVERY_REFUSED,
    }
)


class Action(models.TextChoices):
    CHANGED = "changed", _("Status changed")
    FLAGGED = "flagged", _("Put before staff")
    OFFERED = "offered", _("OBH reported a payment")
    RECOVERED = "recovered", _("Signal delivered at last")
    LINKED = "linked", _("Payment linked")
    CLOSED = "closed", _("Attempt closed")
    ACCEPTED = "accepted", _("Payment accepted")
    REFUNDED = "refunded", _("Marked refunded")
    DISMISSED = "dismissed", _("Review dismissed")
    REFUND_SENT = "refund_sent", _("Refund sent")
    REFUND_DONE = "refund_done", _("Refund made")
    REFUND_FAILED = "refund_failed", _("Refund failed")
    HANDED_OVER = "handed_over", _("Delivery confirmed to the gateway")
    REFUSED = "refused", _("The shop refused the payment")
    NOT_RECEIVED = "not_received", _("Marked as never received")
    RESENT = "resent", _("Signal sent again")
    ERASED = "erased", _("Personal data erased")


class Route(models.TextChoices):
    CHECKOUT = "checkout", _("checkout")
    PAY = "pay", _("pay page")
    RETURN = "return", _("customer's return")
    CALLBACK = "callback", _("the gateway's callback")
    STATUS = "status", _("status poll")
    WEBHOOK = "webhook", _("webhook")
    RETRY = "retry-pending", _("retry-pending")
    SYNC = "sync", _("check with the gateway")
    RECONCILIATION = "reconciliation", _("reconciliation")
    RECEIVER = "receiver", _("the shop's code")


class Event(models.TextChoices):
    """The names of `obh_django.signals`."""

    COMPLETED = "payment_completed", "payment_completed"
    FAILED = "payment_failed", "payment_failed"
    ABANDONED = "payment_abandoned", "payment_abandoned"
    NEEDS_REVIEW = "payment_needs_review", "payment_needs_review"
    REFUNDED = "payment_refunded", "payment_refunded"
