from __future__ import annotations

from dataclasses import dataclass, field

from django.db import models, router
from django.utils.translation import gettext_lazy as _

from obh_django.models.states import Action, Announcement, Route, Status


@dataclass(kw_only=True)
class Cause:
    """Who or what is changing attempts, and the signals that it has stored and should deliver."""

    route: Route
    actor: str = ""
    note: str = ""
    signals: list[HistoryEntry] = field(default_factory=list)


class HistoryEntry(models.Model):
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

    # SIGNAL is a reserved word in MySQL.
    signal = models.CharField(max_length=32, choices=Announcement, blank=True, db_column="signal_name")
    #: Null once the signal is delivered, objected to or dropped.
    deliver_at = models.DateTimeField(null=True)
    delivered_at = models.DateTimeField(null=True)
    failures = models.IntegerField(default=0)
    last_error = models.TextField(blank=True)

    class Meta:
        verbose_name = _("history entry")
        verbose_name_plural = _("history")
        ordering = ["id"]
        default_permissions = ()
        indexes = [models.Index(fields=["deliver_at"], name="obh_history_due")]

    def __str__(self) -> str:
        return f"{self.get_action_display()}: {self.get_status_display()}"

    @classmethod
    def current(cls) -> models.QuerySet[HistoryEntry]:
        """Rows from the write database, since a replica may be behind."""
        return cls.objects.using(router.db_for_write(cls))
