from datetime import timedelta

from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from obh_django.models.base import ScheduledRow

#: Far longer than a call may take, since a bank can act on a request after we have stopped waiting.
IN_FLIGHT = timedelta(minutes=5)
#: The same for a refund that the bank has registered, and says that it is still working on.
REGISTERED = timedelta(days=3)


class RefundStatus(models.TextChoices):
    PENDING = "pending", _("Pending")
    SUCCEEDED = "succeeded", _("Succeeded")
    FAILED = "failed", _("Failed")


class Refund(ScheduledRow):
    """Money returned to the customer. It is stored before it is sent, and sent once at most."""

    attempt = models.ForeignKey("PaymentAttempt", models.PROTECT, related_name="refunds")
    amount = models.BigIntegerField()
    status = models.CharField(max_length=16, choices=RefundStatus, default=RefundStatus.PENDING)
    #: A digest of the caller's key, since MySQL would take keys that differ in case for one.
    key = models.CharField(max_length=64, null=True)  # noqa: DJ001
    #: Our number for it at the bank. Null for money that was returned elsewhere.
    order_number = models.BigIntegerField(null=True, unique=True)
    #: The bank's.
    reference = models.CharField(max_length=64, blank=True)
    created_at = models.DateTimeField()
    #: When it was recorded as succeeded.
    completed_at = models.DateTimeField(null=True)
    #: The bank's last word on it.
    detail = models.TextField(blank=True)

    class Meta:
        ordering = ["id"]
        default_permissions = ()
        constraints = [
            models.UniqueConstraint(fields=["attempt", "key"], name="obh_one_refund_key"),
            models.CheckConstraint(condition=models.Q(amount__gte=0), name="obh_refund_returns_money"),
        ]
        indexes = [
            models.Index(fields=["check_at"], name="obh_refund_due"),
            models.Index(fields=["completed_at"], name="obh_refund_completed"),
        ]

    def __str__(self) -> str:
        return f"{self.amount} rials, {self.status}"

    @property
    def may_be_in_flight(self) -> bool:
        wait = REGISTERED if self.reference else IN_FLIGHT
        return self.status == RefundStatus.PENDING and timezone.now() < self.created_at + wait
