import secrets
import uuid

from django.db import models
from django.utils.translation import gettext_lazy as _

from obh_django.models.base import ScheduledRow
from obh_django.providers.values import Answer, Purchase


def new_order_number() -> int:
    """Random, so that a restored backup reuses none. Below 2^53, so that it survives as a JSON number."""
    return 10**14 + secrets.randbelow(9 * 10**14)


class SessionState(models.TextChoices):
    #: Stored before the call. It stays so if the bank refuses, or its answer is lost.
    UNOPENED = "unopened", _("Not opened")
    OPEN = "open", _("No result")
    #: The next two are a callback's word, which not verifying makes true.
    CANCELLED = "cancelled", _("Cancelled by the customer")
    FAILED = "failed", _("Failed at the bank")
    #: An inquiry says that it ended without money.
    LAPSED = "lapsed", _("Ended at the bank")
    #: Said to be paid, and next in line for a claim.
    WAITING = "waiting", _("Waiting to be taken")
    CLAIMED = "claimed", _("Being taken")
    #: The bank said no to every verify. A later callback can still pay it.
    DENIED = "denied", _("Not confirmed by the bank")
    TAKEN = "taken", _("Taken")
    #: Taken by a verify that landed when the attempt could no longer hold it.
    STRAY = "stray", _("Taken, but not this attempt's payment")
    #: Said to be paid, and never verified, so the bank returns it.
    REFUSED = "refused", _("Not taken: the bank returns it")
    RETURNED = "returned", _("Returned by the bank")
    #: Staff ended its claim.
    CLOSED = "closed", _("Closed by staff")


#: The customer may still pay it.
PAYABLE = (SessionState.OPEN, SessionState.DENIED)
UNPAID = (SessionState.CANCELLED, SessionState.FAILED)
IN_LINE = (SessionState.WAITING, SessionState.CLAIMED)
#: Any money that left the customer's account goes back.
GOING_BACK = (SessionState.REFUSED, SessionState.RETURNED, SessionState.DENIED)


class BankSession(ScheduledRow):
    """One visit to a bank's page. Its `check_at` is for telling the bank of a delivery."""

    attempt = models.ForeignKey("PaymentAttempt", models.PROTECT, related_name="bank_sessions")
    #: The unguessable part of its callback URL.
    public_id = models.UUIDField(default=uuid.uuid4, unique=True, editable=False)
    bank = models.CharField(max_length=16)
    order_number = models.BigIntegerField(default=new_order_number, unique=True)
    state = models.CharField(max_length=16, choices=SessionState, default=SessionState.UNOPENED)
    created_at = models.DateTimeField()

    token = models.CharField(max_length=191, blank=True)
    page_url = models.TextField(blank=True)
    page_fields = models.JSONField(null=True)
    #: When a customer was sent to its page, which may open only once.
    shown_at = models.DateTimeField(null=True)

    #: The different callbacks that it has accepted, and when the last that changed it came.
    callbacks = models.JSONField(default=list)
    called_back_at = models.DateTimeField(null=True)
    method = models.CharField(max_length=64, blank=True)
    reference_number = models.CharField(max_length=64, blank=True)
    trace_number = models.CharField(max_length=64, blank=True)
    masked_card_number = models.CharField(max_length=64, blank=True)
    card_last_four = models.CharField(max_length=4, blank=True)

    #: Verifies that were sent and not answered with a no. Any of them may have taken the money.
    open_verifies = models.IntegerField(default=0)
    verified_receipt = models.CharField(max_length=191, null=True)  # noqa: DJ001
    received_amount = models.BigIntegerField(null=True)
    delivery_confirmed_at = models.DateTimeField(null=True)
    #: The bank's last word on it.
    code = models.CharField(max_length=64, blank=True)
    detail = models.TextField(blank=True)

    class Meta:
        ordering = ["id"]
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["verified_receipt", "bank"], name="obh_one_receipt")]
        indexes = [
            models.Index(fields=["state"], name="obh_session_state"),
            models.Index(fields=["check_at"], name="obh_session_due"),
            models.Index(fields=["token"], name="obh_session_token"),
            models.Index(fields=["reference_number"], name="obh_session_reference"),
            models.Index(fields=["card_last_four"], name="obh_session_card"),
            models.Index(fields=["created_at"], name="obh_session_created"),
        ]

    def __str__(self) -> str:
        return f"{self.bank} {self.order_number}"

    def note(self, word: Answer | Exception) -> None:
        """Keep the bank's last word, for staff."""
        detail = word.message if isinstance(word, Answer) else str(word)
        self.write(code=getattr(word, "code", None) or "", detail=detail)

    def purchase(self, callback_url: str = "") -> Purchase:
        return Purchase(
            order_number=self.order_number,
            order_id=self.attempt.external_order_id,
            amount=self.attempt.amount,
            description=self.attempt.description,
            mobile=self.attempt.customer_mobile,
            callback_url=callback_url,
            token=self.token,
            reference_number=self.reference_number,
            method=self.method,
        )
