from __future__ import annotations

import copy
import logging
import uuid
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Unpack

from django.apps import apps
from django.core.exceptions import ImproperlyConfigured
from django.db import models, router, transaction
from django.db.models import Q
from django.urls import reverse
from django.utils import timezone
from django.utils.functional import cached_property
from django.utils.translation import gettext_lazy as _

from obh_django import accounts
from obh_django.exceptions import CheckoutError, OutcomeUnknown
from obh_django.logs import log
from obh_django.models import rules, schedule, situations
from obh_django.models.base import ScheduledRow
from obh_django.models.history import HistoryEntry, Origin
from obh_django.models.queries import AttemptQuerySet, OrderProperty, load_orders
from obh_django.models.report import Report
from obh_django.models.session import MAX_SHOWN, BankSession, Move, SessionState
from obh_django.models.states import (
    INTERNAL_REASONS,
    OPEN,
    TRANSITIONS,
    Action,
    Event,
    Outcome,
    Reason,
    Status,
)
from obh_django.providers.obh import Finance, Hosted
from obh_django.providers.values import Answer

if TYPE_CHECKING:
    from obh_django.models.refund import Refund


class LostRace(Exception):
    """Someone else changed the attempt since it was read."""


class PaymentAttempt(ScheduledRow):
    """One try at paying an order, under one idempotency key."""

    public_id = models.UUIDField(default=uuid.uuid4, unique=True, editable=False)
    order_id = models.CharField(_("order"), max_length=191)
    # A label, not a content type: nothing can cascade from the order, which may be in another database.
    order_model = models.CharField(max_length=191, null=True)  # noqa: DJ001
    order_pk = models.CharField(max_length=191, null=True)  # noqa: DJ001
    account = models.CharField(_("account"), max_length=64, default="default", db_default="default")
    #: "obh", or the bank of its newest or its claimed session.
    provider = models.CharField(_("provider"), max_length=16, default="obh", db_default="obh")
    number = models.IntegerField(_("attempt"))
    idempotency_key = models.CharField(_("idempotency key"), max_length=191)
    external_order_id = models.CharField(_("order id at OBH"), max_length=191)
    #: The bytes that a hosted provider gets on every send. Empty for a bank.
    request_body = models.BinaryField()
    amount = models.BigIntegerField(_("amount in rials"))
    description = models.TextField(_("description"))
    environment = models.CharField(
        _("environment"), max_length=8, choices=[("test", _("Test")), ("live", _("Live"))]
    )
    gateway = models.CharField(_("gateway"), max_length=40)
    #: The checkout named no gateway, so any of the account's card banks will do.
    any_gateway = models.BooleanField(default=False, db_default=False)
    metadata = models.JSONField(default=dict, db_default={})
    language = models.CharField(max_length=35, blank=True, default="", db_default="")
    reports_to_obh = models.BooleanField(default=False, db_default=False)
    #: Made by `obh_check --pay`. It has no order, so it sends no signal.
    is_trial = models.BooleanField(default=False, db_default=False)
    customer_mobile = models.CharField(_("mobile"), max_length=11, blank=True)
    national_id = models.CharField(_("national id"), max_length=10, blank=True, default="", db_default="")
    #: Rials by IBAN, and the basket. Each is null if the checkout gave none.
    shares = models.JSONField(null=True)
    items = models.JSONField(null=True)
    #: Where its customer checked out, such as "https://www.shop.example", if that is one of the shop's hosts.
    checkout_origin = models.CharField(max_length=300, blank=True, default="", db_default="")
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
    #: Set while one of its sessions is being verified. Until then nothing can end the attempt.
    claimed_at = models.DateTimeField(null=True)
    #: When the customer came back from a hosted payment that they may have made, and OBH had not confirmed.
    unconfirmed_since = models.DateTimeField(null=True)

    reference = models.CharField(_("reference"), max_length=48, null=True)  # noqa: DJ001
    checkout_url = models.TextField(blank=True)
    #: What was taken, which differs from what was asked for when the payment does not match.
    received_amount = models.BigIntegerField(null=True)
    received_environment = models.CharField(max_length=8, blank=True)
    #: What the shop pays the bank for it, where the bank says so.
    fee = models.BigIntegerField(_("fee"), null=True)
    trace_number = models.CharField(_("trace number"), max_length=64, blank=True)
    reference_number = models.CharField(_("bank reference number"), max_length=64, blank=True)
    masked_card_number = models.CharField(_("card"), max_length=64, blank=True)
    card_last_four = models.CharField(max_length=4, blank=True)
    completed_at = models.DateTimeField(_("completed"), null=True)
    #: When the money was recorded here, so that a closed month stays closed. If null, `completed_at` stands in.
    booked_at = models.DateTimeField(null=True)
    refunded_sum = models.BigIntegerField(default=0, db_default=0)
    #: Set once nothing is left.
    refunded_at = models.DateTimeField(_("refunded"), null=True)

    unanswered_since = models.DateTimeField(null=True)
    declined_rounds = models.IntegerField(default=0, db_default=0)
    watch_until = models.DateTimeField(null=True)
    #: When a page last started a round of calls about it, and when the customer first came back.
    polled_at = models.DateTimeField(null=True)
    returned_at = models.DateTimeField(null=True)
    #: When it could not be sent, unless its customer has been given a way to pay since.
    session_wanted_at = models.DateTimeField(null=True)

    objects = AttemptQuerySet.as_manager()

    class Meta:
        verbose_name = _("payment attempt")
        verbose_name_plural = _("payment attempts")
        ordering = ["id"]
        default_permissions = ["view"]
        permissions = [
            ("check_paymentattempt", "Can check payment attempts with OBH"),
            ("reconcile_paymentattempt", "Can decide about payment attempts"),
            ("refund_paymentattempt", "Can refund payments through the bank"),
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
            models.CheckConstraint(
                condition=Q(claimed_at=None) | Q(status="pending"), name="obh_claim_is_open"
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
            models.Index(fields=["booked_at", "completed_at"], name="obh_booked"),
            models.Index(fields=["refunded_at"], name="obh_refunded"),
        ]

    def __str__(self) -> str:
        return self.idempotency_key

    def save(self, **kwargs: Any) -> None:
        if not self._state.adding:
            raise TypeError("Saving an attempt could undo a payment. Use obh_django.services.")
        super().save(**kwargs)

    def get_absolute_url(self) -> str:
        return reverse("obh:pay", args=[self.public_id])

    @property
    def pay_url(self) -> str:
        """The pay page, on the host that banks know. A hosted account without a return URL has only its path."""
        path = self.get_absolute_url()
        with suppress(ImproperlyConfigured):
            return self.merchant.site_url(f"pay/{self.public_id}/")
        return self.checkout_url if self.is_direct else path

    @classmethod
    def current(cls) -> AttemptQuerySet:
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

    def refresh_from_db(self, *args: Any, **kwargs: Any) -> None:
        vars(self).pop("order", None)
        vars(self).pop("sessions", None)
        super().refresh_from_db(*args, **kwargs)

    @property
    def order_class(self) -> type[models.Model] | None:
        try:
            return apps.get_model(self.order_model) if self.order_model else None
        except LookupError:
            return None

    @OrderProperty
    def order(self) -> Any:
        """The instance that was passed to checkout, or None if there was none or it is deleted."""
        return next(iter(load_orders([self])), None)

    @cached_property
    def merchant(self) -> accounts.Account:
        return accounts.get(self.account)

    def __getstate__(self) -> dict[str, Any]:
        # A pickle may be cached or queued, and an account holds credentials.
        return {
            name: value
            for name, value in super().__getstate__().items()
            if name not in ("merchant", "sessions")
        }

    @property
    def is_direct(self) -> bool:
        return self.provider != Hosted.code

    @property
    def is_reported(self) -> bool:
        """OBH takes reports of its own gateways only, and limits the length of an order's id."""
        is_short = len(self.external_order_id.partition("~")[0]) <= Finance.max_order_id_length
        return self.reports_to_obh and self.provider in Finance.gateways and is_short

    @cached_property
    def sessions(self) -> list[BankSession]:
        """Those that a bank has opened, oldest first. `version` guards their states, so decide on these."""
        can_have_any = self.is_direct and self.status != Status.STARTED
        return list(self.read_sessions().exclude(state=SessionState.UNOPENED)) if can_have_any else []

    @property
    def outcome(self) -> str:
        """The one definition of "paid"."""
        if self.pays_order and Reason.OBJECTION not in self.review_reasons:
            return Outcome.PAID
        if self.review_reasons.keys() - INTERNAL_REASONS:
            return Outcome.REVIEW
        return Outcome.WAITING if self.is_open else Outcome.UNPAID

    @property
    def has_unread_callbacks(self) -> bool:
        return any(each.unread_callbacks for each in self.sessions)

    @property
    def awaits_payment(self) -> bool:
        """It is open, and no money of its own is being verified or waits to be read."""
        return bool(self.is_open) and not self.claimed_at and not self.has_unread_callbacks

    @property
    def user_message(self) -> str:
        return situations.message_of(self)

    @property
    def refunded_amount(self) -> int:
        # The first release sets `refunded_at` alone, and may still run during a deploy.
        return (self.received_amount or 0) if self.refunded_at else self.refunded_sum

    @property
    def holds_order(self) -> bool:
        surplus = self.status == Status.COMPLETED and not self.pays_order and not self.refunded_at
        return surplus or self.status == Status.CONFLICT or Reason.STRAY in self.review_reasons

    @property
    def is_fresh(self) -> bool:
        in_window = timezone.now() < self.created_at + self.merchant.checkout_window()
        return in_window and self.environment == self.merchant.environment()

    @property
    def is_used_up(self) -> bool:
        return sum(bool(each.shown_at) for each in self.sessions) >= MAX_SHOWN

    @property
    def can_be_synced(self) -> bool:
        is_readable = self.reference is not None and self.status in TRANSITIONS and not self.is_direct
        return bool(self.is_open or self.check_at) or is_readable

    def unchanged(self) -> models.QuerySet[Any]:
        return super().unchanged().filter(version=self.version)

    def read_sessions(self) -> models.QuerySet[BankSession]:
        """All its sessions, oldest first, from the write database. Each has this instance as its attempt."""
        return self.bank_sessions.using(router.db_for_write(BankSession))

    def catch_up(self) -> bool:
        """Reload it if someone else has changed it. Return whether they had."""
        if is_behind := not self.current().filter(pk=self.pk, version=self.version).exists():
            self.reload()
        return is_behind

    def retry_if_raced(self, decision: Callable[[], object]) -> None:
        """Run `decision`, and run it again on the new state each time that it loses a race."""
        while True:
            try:
                decision()
            except LostRace:
                if not self.catch_up():
                    raise OutcomeUnknown(
                        "The attempt changed outside this transaction's snapshot. Try again in a new one.",
                        attempt=self,
                    ) from None
            else:
                return

    def change(
        self,
        origin: Origin,
        action: Action = Action.CHANGED,
        *,
        moves: Sequence[Move] = (),
        answer: Answer | CheckoutError | None = None,
        detail: str = "",
        flag: Mapping[Reason, str] | None = None,
        clear: Collection[Reason] = (),
        refund: Refund | None = None,
        also: Callable[[], object] = lambda: None,
        **changes: Unpack[rules.Changes],
    ) -> None:
        """The one place where state changes: a compare-and-set, committed with its history and events.

        `moves` are its sessions' transitions. `also` writes any other row that this version should guard.
        """
        after = copy.copy(self)
        vars(after).update(changes, sessions=self.sessions)
        vars(self).pop("sessions")  # They change in place below, which only a commit makes true.
        rules.check_transition(self, after, action)
        after.is_open = (after.status in OPEN) or None
        after.review_reasons = rules.reasons(self, after, flag or {}, clear)
        moves = after._apply(moves)
        columns = {**changes, **self._consequences(after, has_moves=bool(moves))}

        events = rules.events(self, after, pays=bool(changes.get("pays_order")), is_flagged=bool(flag))
        is_news = after.status != self.status or events or action != Action.CHANGED
        events = [] if self.is_trial else events
        entries = (
            HistoryEntry.about(self, after.status, origin, action, events, answer, detail) if is_news else []
        )

        alias = router.db_for_write(PaymentAttempt)
        with transaction.atomic(using=alias):
            if not self.current().filter(pk=self.pk, version=self.version).update(**columns):
                raise LostRace
            for move in moves:
                move.store()
            also()
            if report_status := rules.report_status(self, after):
                Report.file(self, report_status)
            for entry in entries:
                entry.refund, entry.made_version = refund, columns["version"]
                entry.save(using=alias)
        vars(self).update(columns, sessions=after.sessions)
        origin.events.extend(entry for entry in entries if entry.signal)
        if entries:
            self._log(entries[0], needs_review=Event.NEEDS_REVIEW in events)

    def _apply(self, moves: Sequence[Move]) -> list[Move]:
        """Make the moves in memory. An attempt that has ended also sets aside the sessions that waited for it."""
        for move in moves:
            move.apply()
        self.sessions = sorted({*(move.session for move in moves), *self.sessions}, key=lambda each: each.pk)
        waiting = [each for each in self.sessions if each.state == SessionState.WAITING and not self.is_open]
        return [*moves, *(self._apply([each.set_aside() for each in waiting]) if waiting else ())]

    def _consequences(self, after: PaymentAttempt, *, has_moves: bool) -> dict[str, Any]:
        """The columns that follow from a change."""
        now, columns = timezone.now(), dict[str, Any](version=self.version + 1)
        if after.review_reasons != self.review_reasons:
            columns.update(review_reasons=after.review_reasons, needs_review=bool(after.review_reasons))
        if is_new_phase := (after.status, after.reference) != (self.status, self.reference):
            columns.update(is_open=after.is_open, unanswered_since=None, polled_at=None)
            if after.status == Status.ABANDONED and after.reference and not after.is_direct:
                columns["watch_until"] = after.watch_until = now + schedule.HOSTED_WATCH
        if is_new_phase or after.claimed_at != self.claimed_at:
            columns["check_at"] = schedule.next_due(after, now, has_changed=True)
        elif has_moves and (due := schedule.next_due(after, now, has_changed=True)):
            columns["check_at"] = min(due, self.check_at or due)  # A visitor must not put the worker off.
        return columns

    def _log(self, entry: HistoryEntry, *, needs_review: bool) -> None:
        facts = (entry.action, entry.route, f"{self.status} {entry.code}".strip())
        if needs_review:
            level, template = logging.ERROR, "Attempt %s by %s: %s, and needs review (%s)"
            log(
                level,
                template,
                *facts,
                ", ".join(self.review_reasons),
                attempt=self,
                request_id=entry.request_id,
            )
        else:
            log(logging.INFO, "Attempt %s by %s: %s", *facts, attempt=self, request_id=entry.request_id)
