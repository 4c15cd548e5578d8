from __future__ import annotations

import copy
import logging
import uuid
from collections.abc import Callable, Collection, Iterable, Mapping
from datetime import datetime
from typing import Any, Self

from django.apps import apps
from django.db import models, router, transaction
from django.db.models import Q, Value
from django.urls import reverse
from django.utils import timezone
from django.utils.functional import cached_property
from django.utils.translation import gettext_lazy as _

from obh_django import conf, validation
from obh_django.client.values import Payment
from obh_django.exceptions import CheckoutError, OutcomeUnknown
from obh_django.logs import log
from obh_django.models import schedule, sql
from obh_django.models.history import Cause, HistoryEntry
from obh_django.models.states import (
    FAILURES,
    OPEN,
    PAYMENT_REASONS,
    TRANSITIONS,
    Action,
    Announcement,
    Outcome,
    Reason,
    Status,
)

#: OBH's word on an attempt: a payment, or a conflict or rejection.
Answer = Payment | CheckoutError


class LostRace(Exception):
    """Someone else changed the attempt since it was read."""


class AttemptQuerySet(models.QuerySet["PaymentAttempt"]):
    def for_order(self, order: validation.Order) -> Self:
        identity = validation.identify(order)
        # MySQL's "=" ignores letter case, and its startswith does not.
        same_id = Q(order_id=identity.id, order_id__startswith=identity.id)
        if identity.model is None:
            return self.filter(same_id)
        return self.filter(
            Q(order_model=identity.model, order_pk=identity.pk) | same_id & Q(order_model=None)
        )

    def paid(self) -> Self:
        return self.filter(pays_order=True)

    def needing_review(self) -> Self:
        # Value() spells out the comparison, without which SQLite ignores the index.
        return self.filter(needs_review=Value(True))


class PaymentAttempt(models.Model):
    """One try at paying an order, under one idempotency key."""

    public_id = models.UUIDField(default=uuid.uuid4, unique=True, editable=False)
    order_id = models.CharField(_("order"), max_length=191)
    # A label, not a content type: nothing can cascade from the order, which may be in another database.
    order_model = models.CharField(max_length=191, null=True)  # noqa: DJ001
    order_pk = models.CharField(max_length=191, null=True)  # noqa: DJ001
    number = models.IntegerField(_("attempt"))
    idempotency_key = models.CharField(_("idempotency key"), max_length=191)
    external_order_id = models.CharField(_("order id at OBH"), max_length=191)
    request_body = models.BinaryField()
    amount = models.BigIntegerField(_("amount in rials"))
    description = models.TextField(_("description"))
    environment = models.CharField(
        _("environment"), max_length=8, choices=[("test", _("Test")), ("live", _("Live"))]
    )
    gateway = models.CharField(_("gateway"), max_length=40)
    customer_mobile = models.CharField(_("mobile"), max_length=11, blank=True)
    success_url = models.TextField(blank=True)
    failure_url = models.TextField(blank=True)
    created_at = models.DateTimeField(_("created"))

    status = models.CharField(_("status"), max_length=16, choices=Status, default=Status.STARTED)
    version = models.IntegerField(default=0)
    # True or null, never false: nulls escape a unique constraint, and MySQL has no conditional one.
    is_open = models.BooleanField(null=True, default=True)
    pays_order = models.BooleanField(null=True, default=None)
    needs_review = models.BooleanField(_("needs review"), default=False)
    #: Each `Reason`, with what is known about it.
    review_reasons = models.JSONField(default=dict)
    #: A completed payment that a webhook reported under this attempt's `external_order_id`.
    offered_reference = models.CharField(max_length=48, blank=True)

    reference = models.CharField(_("OBH reference"), max_length=48, null=True)  # noqa: DJ001
    checkout_url = models.TextField(blank=True)
    #: What OBH took, which differs from what was asked for when the payment does not match.
    received_amount = models.BigIntegerField(null=True)
    received_environment = models.CharField(max_length=8, blank=True)
    trace_number = models.CharField(_("trace number"), max_length=64, blank=True)
    reference_number = models.CharField(_("bank reference number"), max_length=64, blank=True)
    masked_card_number = models.CharField(_("card"), max_length=64, blank=True)
    card_last_four = models.CharField(max_length=4, blank=True)
    completed_at = models.DateTimeField(_("completed"), null=True)
    refunded_at = models.DateTimeField(_("refunded"), null=True)

    #: When `retry-pending` next asks OBH. A worker takes its lease by moving this forward.
    check_at = models.DateTimeField(null=True)
    unanswered_since = models.DateTimeField(null=True)
    watch_until = models.DateTimeField(null=True)
    polled_at = models.DateTimeField(null=True)

    objects = AttemptQuerySet.as_manager()

    class Meta:
        verbose_name = _("payment attempt")
        verbose_name_plural = _("payment attempts")
        ordering = ["id"]
        default_permissions = ["view"]
        permissions = [
            ("check_paymentattempt", "Can check payment attempts with OBH"),
            ("reconcile_paymentattempt", "Can decide about payment attempts"),
        ]
        constraints = [
            models.UniqueConstraint(fields=["order_id", "number"], name="obh_one_number"),
            models.UniqueConstraint(fields=["order_id", "is_open"], name="obh_one_open"),
            models.UniqueConstraint(fields=["order_id", "pays_order"], name="obh_one_pays"),
            models.UniqueConstraint(fields=["order_pk", "order_model", "number"], name="obh_one_identity"),
            models.UniqueConstraint(fields=["idempotency_key"], name="obh_one_key"),
            models.UniqueConstraint(fields=["reference"], name="obh_one_reference"),
            models.CheckConstraint(
                condition=Q(status__in=["started", "pending"], is_open=True, is_open__isnull=False)
                | Q(~Q(status__in=["started", "pending"]), is_open=None),
                name="obh_open_follows_status",
            ),
            models.CheckConstraint(
                condition=Q(pays_order=None) | Q(pays_order=True, status="completed", refunded_at=None),
                name="obh_only_money_pays",
            ),
        ]
        indexes = [
            models.Index(fields=["check_at"], name="obh_due"),
            models.Index(fields=["needs_review", "id"], name="obh_review"),
            models.Index(fields=["external_order_id"], name="obh_external_id"),
            models.Index(fields=["created_at"], name="obh_created"),
            models.Index(fields=["customer_mobile"], name="obh_mobile"),
            models.Index(fields=["trace_number"], name="obh_trace"),
            models.Index(fields=["reference_number"], name="obh_bank_reference"),
            models.Index(fields=["card_last_four"], name="obh_card"),
        ]

    def __str__(self) -> str:
        return self.idempotency_key

    def save(self, **kwargs: Any) -> None:
        if not self._state.adding and kwargs.get("update_fields") is None:
            raise TypeError("Saving a whole attempt could undo a payment. Use obh_django.services.")
        super().save(**kwargs)

    def get_absolute_url(self) -> str:
        return reverse("obh:pay", args=[self.public_id])

    @classmethod
    def current(cls) -> AttemptQuerySet:
        """Rows from the write database, since a replica may be behind."""
        return cls.objects.using(router.db_for_write(cls))

    @classmethod
    def reread(cls, attempt: PaymentAttempt) -> PaymentAttempt:
        """A fresh copy of what a caller passed. An order's pk would name another customer's attempt."""
        if not isinstance(attempt, PaymentAttempt):
            raise TypeError(
                f"Expected a PaymentAttempt, not {type(attempt).__name__}. "
                "Find an order's attempts with PaymentAttempt.objects.for_order(order)."
            )
        return cls.current().get(pk=attempt.pk)

    def reload(self) -> None:
        self.refresh_from_db(using=router.db_for_write(PaymentAttempt))

    def refresh_from_db(self, *args: Any, **kwargs: Any) -> None:
        self.__dict__.pop("order", None)
        super().refresh_from_db(*args, **kwargs)

    @property
    def order_class(self) -> type[models.Model] | None:
        try:
            return apps.get_model(self.order_model) if self.order_model else None
        except LookupError:
            return None

    @cached_property
    def order(self) -> Any:
        """The instance that was passed to checkout, or None if there was none or it is deleted."""
        if (model := self.order_class) is None:
            return None
        rows = model._base_manager.using(router.db_for_write(model))
        return rows.filter(pk=model._meta.pk.to_python(self.order_pk)).first()

    @property
    def outcome(self) -> str:
        if self.pays_order and Reason.OBJECTION not in self.review_reasons:
            return Outcome.PAID
        if self.review_reasons.keys() - {Reason.RECEIVER_FAILED}:
            return Outcome.REVIEW
        return Outcome.WAITING if self.is_open else Outcome.UNPAID

    @property
    def holds_order(self) -> bool:
        surplus = self.status == Status.COMPLETED and not self.pays_order and not self.refunded_at
        return surplus or self.status == Status.CONFLICT

    @property
    def is_fresh(self) -> bool:
        in_window = timezone.now() < self.created_at + conf.checkout_window()
        return in_window and self.environment == conf.environment()

    @property
    def can_be_read(self) -> bool:
        return self.reference is not None and self.status in TRANSITIONS

    @property
    def can_be_synced(self) -> bool:
        return self.status == Status.STARTED or self.can_be_read

    def decide(self, decision: Callable[[], object]) -> None:
        """Run `decision`, and run it again on the new state each time that it loses a race."""
        while True:
            version = self.version
            try:
                decision()
            except LostRace:
                self.reload()
                if self.version == version:
                    raise OutcomeUnknown(
                        "The attempt changed outside this transaction's snapshot. Try again in a new one.",
                        attempt=self,
                    ) from None
            else:
                return

    def change(
        self,
        cause: Cause,
        action: Action = Action.CHANGED,
        *,
        answer: Answer | None = None,
        detail: str = "",
        flag: Mapping[Reason, str] | None = None,
        clear: Collection[Reason] = (),
        **fields: Any,
    ) -> None:
        """The one place where state changes: a compare-and-set, committed with its history and signals."""
        status = fields.get("status", self.status)
        moved = status != self.status
        if moved and status not in TRANSITIONS.get(self.status, ()):
            raise ValueError(f"A {self.status} attempt cannot become {status}.")

        after = copy.copy(self)
        after.__dict__.update(fields)
        cleared = {*clear, Reason.UNLINKED, *(PAYMENT_REASONS if moved else ())}
        reasons = {reason: known for reason, known in self.review_reasons.items() if reason not in cleared}
        reasons.update(flag or {})
        if status != Status.STARTED and after.offered_reference not in ("", after.reference):
            reasons[Reason.UNLINKED] = after.offered_reference
        newly_unlinked = reasons.get(Reason.UNLINKED) not in (None, self.review_reasons.get(Reason.UNLINKED))

        if reasons != self.review_reasons:
            fields.update(review_reasons=reasons, needs_review=bool(reasons))
        if moved or "reference" in fields:
            fields.update(after._first_schedule(), is_open=(status in OPEN) or None)
        fields["version"] = self.version + 1

        signals = []
        if fields.get("pays_order"):
            signals.append(Announcement.COMPLETED)
        elif moved and status in FAILURES:
            signals.append(Announcement.FAILED)
        elif moved and status == Status.ABANDONED:
            signals.append(Announcement.ABANDONED)
        if flag or newly_unlinked:
            signals.append(Announcement.NEEDS_REVIEW)

        entries = list(self._entries(cause, action, status, answer, detail, signals))
        alias = router.db_for_write(PaymentAttempt)
        with transaction.atomic(using=alias):
            if not sql.update(PaymentAttempt, fields, "id = %s AND version = %s", self.pk, self.version):
                raise LostRace
            for entry in entries:
                sql.insert(entry)
        self.__dict__.update(fields)
        cause.signals.extend(entry for entry in entries if entry.signal)

        level, message = logging.INFO, f"Attempt {action} by {cause.route}: {status}"
        if Announcement.NEEDS_REVIEW in signals:
            level, message = logging.ERROR, f"{message}, and needs review ({', '.join(reasons)})"
        log(level, f"{message} {entries[0].code}".strip(), self, request_id=entries[0].request_id)

    def _first_schedule(self) -> dict[str, datetime | None]:
        if self.status == Status.ABANDONED and self.reference:
            self.watch_until = timezone.now() + schedule.WATCH
        is_pending = self.status == Status.PENDING
        check_at = timezone.now() + schedule.FIRST_READ if is_pending else schedule.next_read(self)
        return {"check_at": check_at, "watch_until": self.watch_until, "unanswered_since": None}

    def _entries(
        self,
        cause: Cause,
        action: Action,
        status: str,
        answer: Answer | None,
        detail: str,
        signals: list[Announcement],
    ) -> Iterable[HistoryEntry]:
        now = timezone.now()
        for index, signal in enumerate(signals or [""]):
            yield HistoryEntry(
                attempt=self,
                created_at=now,
                action=Action.FLAGGED if index else action,
                status=status,
                route=cause.route,
                actor=cause.actor,
                note=cause.note,
                detail=detail,
                code=getattr(answer, "code", None) or "",
                request_id=getattr(answer, "request_id", None) or "",
                replayed=getattr(answer, "replayed", False),
                signal=signal,
                # This process delivers it next, so it starts out leased.
                deliver_at=now + schedule.LEASE if signal else None,
            )
