"""The rows beside an attempt: its history, refunds and report, and what every process knows of the machinery."""

from __future__ import annotations

from datetime import timedelta
from typing import Any, NamedTuple, Self

from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from obh_django.models.base import Row
from obh_django.models.choices import Action, Event, RefundStatus, Route, Status
from obh_django.providers import registry
from obh_django.text import one_line


class Origin(NamedTuple):
    """Who or what is changing an attempt."""

    route: Route
    actor: str = ""
    note: str = ""

    @classmethod
    def of(cls, route: Route, user: Any, note: str) -> Self:
        actor = "" if user is None else one_line(user.get_username() or "", 255)
        return cls(route, actor, "\n".join(one_line(line, 2000) for line in note.splitlines()))


class Offer(NamedTuple):
    """A payment that only a webhook vouches for. It is kept as an OFFERED entry's `detail`, a field a line."""

    reference: str
    trace_number: str = ""
    reference_number: str = ""
    masked_card_number: str = ""

    def __str__(self) -> str:
        return "\n".join(self).rstrip()


class HistoryEntry(Row):
    """One change to an attempt. The row is also the outbox for the signal that announces the change."""

    attempt = models.ForeignKey("PaymentAttempt", models.PROTECT, related_name="history")
    created_at = models.DateTimeField()
    action = models.CharField(max_length=16, choices=Action)
    status = models.CharField(max_length=16, choices=Status)
    route = models.CharField(max_length=16, choices=Route)
    # A name, not a foreign key: it outlives the user, who may be in another database.
    actor = models.CharField(max_length=255, blank=True)
    note = models.TextField(blank=True)
    detail = models.TextField(blank=True)
    code = models.CharField(max_length=64, blank=True)
    request_id = models.CharField(max_length=64, blank=True)
    replayed = models.BooleanField(default=False)
    refund = models.ForeignKey("Refund", models.PROTECT, null=True, related_name="+")

    # SIGNAL is a reserved word in MySQL.
    signal = models.CharField(max_length=32, choices=Event, blank=True, db_column="signal_name")
    #: Null once the signal is delivered, objected to or dropped.
    deliver_at = models.DateTimeField(null=True)
    delivered_at = models.DateTimeField(null=True)
    #: Each is counted before it is made, so that a receiver which kills its process counts too.
    tries = models.IntegerField(default=0)
    #: Set once a try has failed.
    last_error = models.TextField(blank=True)

    class Meta:
        verbose_name = _("history entry")
        verbose_name_plural = _("history")
        ordering = ["id"]
        default_permissions = ()
        indexes = [models.Index(fields=["deliver_at"], name="obh_history_due")]

    def __str__(self) -> str:
        return f"{self.get_action_display()}: {self.get_status_display()}"

    @property
    def offer(self) -> Offer | None:
        return Offer(*self.detail.split("\n")) if self.action == Action.OFFERED else None


class Refund(Row):
    """Money returned to the customer. It is stored before it is sent, and sent once at most."""

    attempt = models.ForeignKey("PaymentAttempt", models.PROTECT, related_name="refunds")
    amount = models.BigIntegerField()
    status = models.CharField(max_length=16, choices=RefundStatus, default=RefundStatus.PENDING)
    #: A digest of the caller's key, since MySQL would take keys that differ in case for one.
    key = models.CharField(max_length=64, null=True)  # noqa: DJ001
    #: Our number for it. Null for money that was returned elsewhere.
    order_number = models.BigIntegerField(null=True, unique=True)
    #: The gateway's number for it.
    reference = models.CharField(max_length=64, blank=True)
    created_at = models.DateTimeField()
    #: When it was recorded as succeeded.
    completed_at = models.DateTimeField(null=True)
    #: The gateway's last word on it.
    detail = models.TextField(blank=True)
    #: It failed, and has been neither made good nor dismissed.
    needs_review = models.BooleanField(default=False)

    class Meta:
        ordering = ["id"]
        default_permissions = ()
        constraints = [
            models.UniqueConstraint(fields=["attempt", "key"], name="obh_one_refund_key"),
            models.CheckConstraint(condition=models.Q(amount__gte=0), name="obh_refund_returns_money"),
        ]
        indexes = [models.Index(fields=["completed_at"], name="obh_refund_completed")]

    def __str__(self) -> str:
        return f"{self.amount} rials, {self.status}"

    @property
    def numbers(self) -> dict[str, str]:
        """Those that its gateway has too, so that staff can find them in its panel. The best comes first."""
        bank = registry.BANKS.get(self.attempt.provider)
        values = vars(self)
        return {name: str(values[name]) for name in (bank.refund_numbers if bank else ()) if values[name]}

    @property
    def is_being_sent(self) -> bool:
        """The process that stored it has recorded no answer, and may still be waiting for one."""
        has_answer = self.status != RefundStatus.PENDING or self.detail or self.reference
        return not has_answer and timezone.now() < self.created_at + timedelta(minutes=2)

    @property
    def may_be_in_flight(self) -> bool:
        """A gateway can act on a request long after we have stopped waiting, above all one that it has registered."""
        wait = timedelta(days=3) if self.reference else timedelta(minutes=5)
        return self.status == RefundStatus.PENDING and timezone.now() < self.created_at + wait


class Report(Row):
    """The outbox for telling OBH how a bank payment ended. With neither `check_at` nor `sent_at`, it was given up."""

    attempt = models.OneToOneField("PaymentAttempt", models.PROTECT, related_name="obh_report")
    status = models.CharField(max_length=16)
    created_at = models.DateTimeField()
    check_at = models.DateTimeField(null=True)
    sent_at = models.DateTimeField(null=True)
    last_error = models.TextField(blank=True)

    class Meta:
        ordering = ["id"]
        default_permissions = ()
        indexes = [models.Index(fields=["check_at"], name="obh_report_due")]

    def __str__(self) -> str:
        return self.status


class Breaker(Row):
    """How one kind of call to one provider is going, for one account. There is a row only while such calls fail."""

    account = models.CharField(max_length=64)
    provider = models.CharField(max_length=16)
    #: "opening", "asking", "offering" or "verifying".
    kind = models.CharField(max_length=16)
    #: Rounds of tries that have failed in a row.
    failures = models.IntegerField(default=0)
    #: How the last one failed, which is "down", "refused" or "paused", and in what words.
    cause = models.CharField(max_length=16)
    error = models.TextField(blank=True)
    failed_at = models.DateTimeField()
    #: Set once it has tripped. The next call is let through then.
    retry_at = models.DateTimeField(null=True)

    class Meta:
        default_permissions = ()
        constraints = [
            models.UniqueConstraint(fields=["account", "provider", "kind"], name="obh_one_breaker")
        ]

    def __str__(self) -> str:
        return f"{self.kind} at {self.provider} for {self.account}"


class Heartbeat(Row):
    """One row, which each pass of the worker rewrites."""

    at = models.DateTimeField()
    refused = models.TextField(blank=True)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return str(self.at)
