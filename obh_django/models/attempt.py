from __future__ import annotations

import uuid
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any, Self

from django.apps import apps
from django.core.exceptions import ImproperlyConfigured
from django.db import models, router
from django.db.models import Q
from django.urls import reverse
from django.utils import timezone
from django.utils.functional import cached_property
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from obh_django import accounts
from obh_django.exceptions import CheckoutError, OrderAlreadyPaid, PaymentConflict
from obh_django.models import schedule
from obh_django.models.base import Row
from obh_django.models.choices import (
    FAILURES,
    FINAL,
    INTERNAL_REASONS,
    OPEN,
    PAYMENT_REASONS,
    Action,
    Event,
    Outcome,
    Reason,
    RefundStatus,
    Route,
    SessionState,
    Status,
)
from obh_django.models.queries import AttemptQuerySet, OrderProperty, load_orders
from obh_django.models.records import HistoryEntry, Origin, Refund, Report
from obh_django.models.session import BankSession
from obh_django.providers import registry
from obh_django.providers.obh import Finance, Hosted
from obh_django.providers.values import Answer

#: An attempt sends its customer to a gateway this many times at most.
MAX_SHOWN = 10


class PaymentAttempt(Row):
    """One try at paying an order, under one idempotency key. It changes only in `services.outbox.locked()`."""

    public_id = models.UUIDField(default=uuid.uuid4, unique=True, editable=False)
    order_id = models.CharField(_("order"), max_length=191)
    # A label, not a content type: nothing can cascade from the order, which may be in another database.
    order_model = models.CharField(max_length=191, null=True)  # noqa: DJ001
    order_pk = models.CharField(max_length=191, null=True)  # noqa: DJ001
    account = models.CharField(_("account"), max_length=64, default="default")
    #: "obh", or the bank of its newest or its claimed session.
    provider = models.CharField(_("provider"), max_length=16, default="obh")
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
    #: The gateway that the latest checkout named. If it named none, any of the account's card gateways will do.
    chosen_gateway = models.CharField(max_length=40, blank=True, default="")
    metadata = models.JSONField(default=dict)
    language = models.CharField(max_length=35, blank=True, default="")
    reports_to_obh = models.BooleanField(default=False)
    #: Made by `obh_check --pay`. It has no order, so it sends no signal.
    is_trial = models.BooleanField(default=False)
    customer_mobile = models.CharField(_("mobile"), max_length=11, blank=True)
    national_id = models.CharField(_("national id"), max_length=10, blank=True, default="")
    #: Rials by IBAN, and the basket. Each is null if the checkout gave none.
    shares = models.JSONField(null=True)
    items = models.JSONField(null=True)
    #: Where its customer checked out, such as "https://www.shop.example", if that is one of the shop's hosts.
    checkout_origin = models.CharField(max_length=300, blank=True, default="")
    success_url = models.TextField(blank=True)
    failure_url = models.TextField(blank=True)
    created_at = models.DateTimeField(_("created"))
    #: `OBH_CHECKOUT_WINDOW` as it was then, so that the schedule reads no setting.
    window = models.DurationField(default=timedelta(minutes=15))
    expires_at = models.DateTimeField(null=True)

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
    #: The id of the one session whose money may pay the order. Only staff can end an attempt that has a claim.
    claim = models.BigIntegerField(null=True)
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
    #: When the money was recorded here, so that a closed month stays closed.
    booked_at = models.DateTimeField(null=True)
    #: The rials of its refunds that have succeeded, and of those that are pending.
    refunded_sum = models.BigIntegerField(default=0)
    refunding_sum = models.BigIntegerField(default=0)
    #: Set once nothing is left.
    refunded_at = models.DateTimeField(_("refunded"), null=True)

    #: When the worker next looks at it. Null once nothing is left to do.
    check_at = models.DateTimeField(null=True)
    #: It has ended, but money could still reach the shop through it, so its provider is asked until then.
    watch_until = models.DateTimeField(null=True)
    #: Since when every try at its work has failed.
    failing_since = models.DateTimeField(null=True)
    #: Why no payment could be opened the last time, for staff.
    last_error = models.TextField(blank=True, default="")
    declined_rounds = models.IntegerField(default=0)
    #: When the pay page last began a round of calls, and when any other page did.
    opening_at = models.DateTimeField(null=True)
    polled_at = models.DateTimeField(null=True)
    #: When the customer first came back from a hosted payment.
    returned_at = models.DateTimeField(null=True)

    #: Not stored. Who is working on this instance, for the history.
    origin = Origin(Route.RECEIVER)
    #: Not stored. The history that the open `locked()` block will store. None outside such a block.
    new_entries: list[HistoryEntry] | None = None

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
        with suppress(ImproperlyConfigured):
            return self.merchant.site_url(f"pay/{self.public_id}/")
        return self.checkout_url if self.is_direct else self.get_absolute_url()

    # Reading it, and what belongs to it.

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

    def catch_up(self) -> None:
        """Reload it if someone else has changed it."""
        if not self.current().filter(pk=self.pk, version=self.version).exists():
            self.reload()

    def __getstate__(self) -> dict[str, Any]:
        # A pickle may be cached or queued, and an account holds credentials.
        left_out = ("merchant", "sessions", "origin")
        return {name: value for name, value in super().__getstate__().items() if name not in left_out}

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

    @cached_property
    def sessions(self) -> list[BankSession]:
        """Oldest first. Each has this instance as its attempt. Taking the lock reads them again."""
        can_have_any = self.is_direct and self.status != Status.STARTED
        return list(self.read_sessions()) if can_have_any else []

    def read_sessions(self) -> models.QuerySet[BankSession]:
        return self.bank_sessions.using(router.db_for_write(BankSession))

    def session(self, pk: int) -> BankSession:
        return next(each for each in self.sessions if each.pk == pk)

    def sessions_in(self, *states: str) -> list[BankSession]:
        return [each for each in self.sessions if each.state in states]

    @property
    def shown_sessions(self) -> list[BankSession]:
        """Those that a customer was sent to."""
        return [each for each in self.sessions if each.shown_at]

    def read_refunds(self) -> models.QuerySet[Refund]:
        return self.refunds.using(router.db_for_write(Refund))

    def pending_refunds(self) -> list[Refund]:
        return list(self.read_refunds().filter(status=RefundStatus.PENDING)) if self.refunding_sum else []

    def undelivered_signals(self) -> models.QuerySet[HistoryEntry]:
        return self.history.using(router.db_for_write(HistoryEntry)).filter(deliver_at__isnull=False)

    def siblings(self) -> AttemptQuerySet:
        """Every attempt of its order, itself included."""
        return self.current().filter(order_id=self.order_id)

    def other_attempts(self) -> list[PaymentAttempt]:
        # Only an order's latest attempt can be open, so an open first attempt is the only one.
        is_alone = self.is_open and self.number == 1
        return [] if is_alone else list(self.siblings().exclude(pk=self.pk))

    # What is true of it.

    @property
    def is_direct(self) -> bool:
        return self.provider != Hosted.code

    @property
    def is_reported(self) -> bool:
        """OBH takes reports of its own gateways only, and limits the length of an order's id."""
        is_short = len(self.external_order_id.partition("~")[0]) <= Finance.max_order_id_length
        return self.reports_to_obh and self.provider in Finance.gateways and is_short

    @property
    def outcome(self) -> str:
        """The one definition of "paid"."""
        if self.pays_order and Reason.OBJECTION not in self.review_reasons:
            return Outcome.PAID
        if self.review_reasons.keys() - INTERNAL_REASONS:
            return Outcome.REVIEW
        return Outcome.WAITING if self.is_open else Outcome.UNPAID

    def is_fulfilled(self) -> bool:
        """Whether it is paid, and the shop's receivers have accepted that."""
        unheard = self.undelivered_signals().filter(signal=Event.COMPLETED)
        return self.outcome == Outcome.PAID and not unheard.exists()

    @property
    def user_message(self) -> str:
        """It reads only the attempt's own columns, so an async view can show it."""
        if self.outcome == Outcome.PAID and self.refunded_sum:
            return gettext("Your payment was received, and part of it was refunded.")
        if self.outcome == Outcome.PAID:
            return gettext("Your payment was received.")
        if self.outcome == Outcome.REVIEW:
            return gettext("Our staff need to check this payment, so please do not pay again.")
        if self.refunded_at:
            return gettext("This payment was refunded.")
        if self.is_being_paid:
            return gettext("We are confirming your payment with the bank, so please do not pay again.")
        if self.status == Status.STARTED and self.last_error and self.chosen_gateway:
            return gettext(
                "Payment through %(bank)s is not available right now, and nothing has been charged for this payment."
            ) % {"bank": registry.display_name(self.chosen_gateway)}
        if self.status == Status.STARTED and self.last_error:
            return gettext(
                "Online payment is not available right now, and nothing has been charged for this payment."
            )
        if self.status == Status.STARTED:
            return gettext("You have not been to the bank yet, so nothing has been charged for this payment.")
        if self.status == Status.PENDING and self.is_direct:
            return gettext(
                "This payment is not finished, so you can still pay; "
                "if money left your account and does not come back by itself, contact us."
            )
        if self.status == Status.PENDING:
            return gettext("This payment is not finished; if you have just paid, please do not pay again.")
        if self.status == Status.REJECTED:
            return gettext("This payment could not be started, and nothing was charged for it.")
        if self.national_id and self.status in FAILURES:
            return gettext(
                "We have not received this payment, which needs a card in your own name; "
                "if money left your account and does not come back, contact us."
            )
        return gettext(
            "We have not received this payment; if money left your account and does not come back, contact us."
        )

    @property
    def pay_until(self) -> datetime:
        """From then nobody is sent to pay it."""
        return min(filter(None, [self.created_at + self.window, self.expires_at]))

    @property
    def give_up_at(self) -> datetime:
        """Its time is up. A customer who left for the gateway at the last moment has had a window to pay in."""
        return min(filter(None, [self.created_at + 2 * self.window, self.expires_at]))

    @property
    def is_payable(self) -> bool:
        """Whether a customer may be sent to pay it, as far as this attempt alone can tell."""
        if not self.is_open or self.claim or timezone.now() >= self.pay_until:
            return False
        return self.environment == self.merchant.environment() and len(self.shown_sessions) < MAX_SHOWN

    @property
    def is_being_paid(self) -> bool:
        """Its customer may have paid, and the provider has yet to confirm it."""
        return bool(self.is_open and (self.claim or self.unconfirmed_since))

    @property
    def can_be_synced(self) -> bool:
        is_readable_at_obh = not self.is_direct and self.reference is not None and self.status not in FINAL
        return bool(self.is_open or self.check_at) or is_readable_at_obh

    @property
    def holds_order(self) -> bool:
        surplus = self.status == Status.COMPLETED and not self.pays_order and not self.refunded_at
        return surplus or self.status == Status.CONFLICT or Reason.STRAY in self.review_reasons

    @property
    def refunded_amount(self) -> int:
        return self.refunded_sum

    @property
    def left_to_refund(self) -> int:
        """A pending refund may yet succeed, so it counts."""
        return (self.received_amount or 0) - self.refunded_sum - self.refunding_sum

    def is_being_refunded(self) -> bool:
        """Whether refunds that are made or pending cover the whole payment."""
        return bool(self.refunded_sum or self.refunding_sum) and self.left_to_refund <= 0

    def next_check(self) -> datetime | None:
        """When the worker should next look at it. This reads no setting, so a bad one cannot stop a change."""
        times = [schedule.back_off(each.created_at) for each in self.pending_refunds()]
        for session in self.sessions:
            if session.state == SessionState.VERIFYING:
                since = session.verifying_since
                times.append(max(since + schedule.HEAD_START, schedule.back_off(since, schedule.VERIFY_GAP)))
            if session.unread_callbacks:
                times.append(schedule.back_off(session.created_at))
            if session.handed_over_at:
                times.append(schedule.back_off(session.handed_over_at))
        if self.is_open and timezone.now() < self.give_up_at:
            times.append(min(timezone.now() + schedule.PAYABLE_GAP, self.give_up_at))
        elif self.is_open or self.watch_until:
            times.append(schedule.back_off(self.created_at))
        return min(times, default=None)

    # Changes. Each needs the lock, whose end stores it.

    def by(self, route: Route, user: Any = None, note: str = "") -> Self:
        """Say who makes the changes that follow."""
        self.origin = Origin.of(route, user, note)
        return self

    def record(
        self,
        action: Action,
        *,
        signal: Event | None = None,
        answer: Answer | CheckoutError | None = None,
        detail: str = "",
        refund: Refund | None = None,
    ) -> None:
        """Add an entry to the history. Its signal goes out after the commit."""
        if self.new_entries is None:
            raise RuntimeError("An attempt changes only in locked().")
        self.version += 1
        self.new_entries.append(
            HistoryEntry(
                attempt=self,
                created_at=timezone.now(),
                action=action,
                status=self.status,
                route=self.origin.route,
                actor=self.origin.actor,
                note=self.origin.note,
                detail=detail,
                code=(answer and answer.code) or "",
                request_id=(answer and answer.request_id) or "",
                replayed=bool(getattr(answer, "repeated", False)),
                signal="" if self.is_trial else signal or "",
                refund=refund,
            )
        )

    def become(
        self,
        status: str,
        action: Action = Action.CHANGED,
        *,
        answer: Answer | CheckoutError | None = None,
        detail: str = "",
    ) -> None:
        if self.status in FINAL and action != Action.NOT_RECEIVED:
            raise ValueError(f"A {self.status} attempt cannot become {status}.")
        has_ended_unpaid = status in (*FAILURES, Status.ABANDONED)
        if has_ended_unpaid and self.status != Status.STARTED:
            self.report(Status.EXPIRED if status == Status.ABANDONED else status)

        self.status, self.is_open = status, (status in OPEN) or None
        self.claim = self.claimed_at = self.failing_since = None
        self.clear(*PAYMENT_REASONS)
        self.watch()

        signal = Event.COMPLETED if self.pays_order else None
        if has_ended_unpaid:
            signal = Event.ABANDONED if status == Status.ABANDONED else Event.FAILED
        self.record(action, signal=signal, answer=answer, detail=detail)

    def complete(
        self, doubts: Mapping[Reason, str], action: Action = Action.CHANGED, *, answer: Answer
    ) -> None:
        """The money is taken. It pays the order, unless there are `doubts` or the order is paid.

        If a rival pays the order at this very moment, a unique constraint refuses the change. Make it again.
        """
        if any(each.pays_order for each in self.other_attempts()):
            doubts = {**doubts, Reason.DUPLICATE: ""}
        self.pays_order, self.booked_at = None if doubts else True, timezone.now()
        self.become(Status.COMPLETED, action, answer=answer)
        if doubts:
            self.flag(doubts, detail=doubts.get(Reason.MISMATCH, ""))

    def flag(
        self,
        reasons: Mapping[Reason, str],
        *,
        answer: Answer | None = None,
        detail: str = "",
        refund: Refund | None = None,
    ) -> None:
        """Put it before staff. Each reason comes with what is known about it."""
        self.review_reasons, self.needs_review = {**self.review_reasons, **reasons}, True
        self.record(Action.FLAGGED, signal=Event.NEEDS_REVIEW, answer=answer, detail=detail, refund=refund)

    def clear(self, *reasons: Reason) -> None:
        self.review_reasons = {key: known for key, known in self.review_reasons.items() if key not in reasons}
        self.needs_review = bool(self.review_reasons)

    def keep_card(self, masked: str) -> None:
        self.masked_card_number, self.card_last_four = masked, masked[-4:]

    def watch(self) -> None:
        """Go on asking about an attempt that has ended, if money could still reach the shop through it."""
        if self.status == Status.ABANDONED and not self.is_direct and self.reference:
            self.watch_until = timezone.now() + schedule.HOSTED_WATCH
        elif not self.is_open and any(each.may_keep_money_unseen for each in self.sessions):
            self.watch_until = timezone.now() + schedule.SESSION_WATCH
        else:
            self.watch_until = None

    def report(self, status: str) -> None:
        """Have OBH told how it ended. The first report stands, since OBH never changes a final status."""
        if self.is_reported:
            now = timezone.now()
            report = Report(attempt_id=self.pk, status=status, created_at=now, check_at=now)
            Report.current().bulk_create([report], ignore_conflicts=True)


def blocker(attempts: list[PaymentAttempt]) -> CheckoutError | None:
    """Why the order of these attempts can take no more money: it is paid, or held."""
    for attempt in sorted(attempts, key=lambda each: not each.pays_order):
        if attempt.pays_order:
            error = OrderAlreadyPaid(
                f"{attempt} already pays this order. Do not charge again.", attempt=attempt
            )
            if attempt.outcome != Outcome.PAID:  # A receiver has put it before staff.
                error.user_message = attempt.user_message
            return error
        if attempt.holds_order:
            return PaymentConflict(f"{attempt} holds this order until staff reconcile it.", attempt=attempt)
    return None


def differences(**pairs: tuple[object, object]) -> str:
    """What is stored about a mismatch. Each pair is our value, and then the provider's."""
    return "; ".join(f"{name}: {ours} ≠ {theirs}" for name, (ours, theirs) in pairs.items() if ours != theirs)
