from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from obh_django.exceptions import CheckoutError
from obh_django.models import schedule
from obh_django.models.base import Row
from obh_django.models.states import Action, Event, Route, Status
from obh_django.providers.values import Answer

if TYPE_CHECKING:
    from obh_django.models import PaymentAttempt


@dataclass(kw_only=True)
class Origin:
    """Who or what is changing attempts, and the events that it has stored and should deliver."""

    route: Route
    actor: str = ""
    note: str = ""
    events: list[HistoryEntry] = field(default_factory=list)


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

    # SIGNAL is a reserved word in MySQL.
    signal = models.CharField(max_length=32, choices=Event, blank=True, db_column="signal_name")
    #: Null once the signal is delivered, objected to or dropped.
    deliver_at = models.DateTimeField(null=True)
    delivered_at = models.DateTimeField(null=True)
    failures = models.IntegerField(default=0)
    last_error = models.TextField(blank=True)
    #: `retry-pending` has begun to deliver it. If this outlasts the lease, that process died.
    is_leased = models.BooleanField(default=False, db_default=False)
    refund = models.ForeignKey("Refund", models.PROTECT, null=True, related_name="+")
    #: Not stored. The version that this entry's change gave the attempt, known to the process that made it.
    made_version: int | None = None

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

    @classmethod
    def about(
        cls,
        attempt: PaymentAttempt,
        status: str,
        origin: Origin,
        action: Action,
        events: list[Event],
        answer: Answer | CheckoutError | None,
        detail: str,
    ) -> list[HistoryEntry]:
        """Unsaved rows for one change: one for each event, or just one."""
        now = timezone.now()
        return [
            cls(
                attempt=attempt,
                created_at=now,
                action=Action.FLAGGED if index else action,
                status=status,
                route=origin.route,
                actor=origin.actor,
                note=origin.note,
                detail=detail,
                code=(answer and answer.code) or "",
                request_id=(answer and answer.request_id) or "",
                replayed=bool(getattr(answer, "repeated", False)),
                signal=event,
                # This process delivers it next, so others leave it alone for a while.
                deliver_at=now + schedule.LEASE if event else None,
            )
            for index, event in enumerate(events or [""])
        ]
