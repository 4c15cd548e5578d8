from __future__ import annotations

from typing import TYPE_CHECKING

from django.db import models
from django.utils import timezone

from obh_django.models.base import ScheduledRow

if TYPE_CHECKING:
    from obh_django.models import PaymentAttempt


class Report(ScheduledRow):
    """The outbox for telling OBH how a bank payment ended. With neither `check_at` nor `sent_at`, it was given up."""

    attempt = models.OneToOneField("PaymentAttempt", models.PROTECT, related_name="obh_report")
    status = models.CharField(max_length=16)
    created_at = models.DateTimeField()
    sent_at = models.DateTimeField(null=True)
    last_error = models.TextField(blank=True)

    class Meta:
        ordering = ["id"]
        default_permissions = ()
        indexes = [models.Index(fields=["check_at"], name="obh_report_due")]

    def __str__(self) -> str:
        return self.status

    @classmethod
    def file(cls, attempt: PaymentAttempt, status: str) -> None:
        """The first one stands, since OBH never changes a final status."""
        now = timezone.now()
        report = cls(attempt_id=attempt.pk, status=status, created_at=now, check_at=now)
        cls.current().bulk_create([report], ignore_conflicts=True)
