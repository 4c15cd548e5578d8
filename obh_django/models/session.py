from __future__ import annotations

import secrets
import uuid
from datetime import datetime

from django.db import models
from django.utils import timezone

from obh_django.models.base import Row
from obh_django.models.choices import Loss, SessionState, Why
from obh_django.providers import Opened, Purchase, registry

MAX_INDEXED_LENGTH = 191


def new_order_number() -> int:
    """Random, so that a restored backup reuses none. Below 2^53, so that it survives as a JSON number."""
    return 10**14 + secrets.randbelow(9 * 10**14)


class BankSession(Row):
    """One opening of a gateway's page. It changes only under its attempt's lock."""

    attempt = models.ForeignKey("PaymentAttempt", models.PROTECT, related_name="bank_sessions")
    #: The unguessable part of its callback URL.
    public_id = models.UUIDField(default=uuid.uuid4, unique=True, editable=False)
    bank = models.CharField(max_length=16)
    order_number = models.BigIntegerField(default=new_order_number, unique=True)
    state = models.CharField(max_length=16, choices=SessionState, default=SessionState.OPEN)
    why = models.CharField(max_length=16, choices=Why, blank=True, default="")
    created_at = models.DateTimeField()

    #: A token that is too long for an index is in `long_token` instead. Read `whole_token`.
    token = models.CharField(max_length=MAX_INDEXED_LENGTH, blank=True)
    long_token = models.TextField(blank=True, default="")
    page_url = models.TextField(blank=True)
    page_fields = models.JSONField(null=True)
    opening_data = models.JSONField(null=True)
    #: The gateway keeps this payment even if it is never verified.
    keeps_money = models.BooleanField(default=False)
    #: When a customer was sent to its page, which may open only once.
    shown_at = models.DateTimeField(null=True)

    #: The different callbacks that it has accepted, and when it last heard a result.
    callbacks = models.JSONField(default=list)
    called_back_at = models.DateTimeField(null=True)
    #: The fields of callbacks that came while their provider could not be run.
    unread_callbacks = models.JSONField(null=True)
    callback_data = models.JSONField(null=True)
    receipt = models.CharField(max_length=MAX_INDEXED_LENGTH, blank=True, default="")
    method = models.CharField(max_length=64, blank=True)
    reference_number = models.CharField(max_length=64, blank=True)
    trace_number = models.CharField(max_length=64, blank=True)
    masked_card_number = models.CharField(max_length=64, blank=True)
    card_last_four = models.CharField(max_length=4, blank=True)

    #: Verifies that were sent and not answered with a no. Any of them may have taken the money.
    open_verifies = models.IntegerField(default=0)
    verified_receipt = models.CharField(max_length=MAX_INDEXED_LENGTH, null=True)  # noqa: DJ001
    received_amount = models.BigIntegerField(null=True)
    #: When the shop handed over a purchase on credit. It is set only while the gateway has yet to hear of that.
    handed_over_at = models.DateTimeField(null=True)
    delivery_confirmed_at = models.DateTimeField(null=True)
    #: Set while it is a lost sale.
    loss = models.CharField(max_length=16, choices=Loss, blank=True, default="")
    lost_at = models.DateTimeField(null=True)
    #: The gateway's last word on it, or the shop's reason for refusing it.
    code = models.CharField(max_length=64, blank=True)
    detail = models.TextField(blank=True)

    class Meta:
        ordering = ["id"]
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["verified_receipt", "bank"], name="obh_one_receipt")]
        indexes = [
            models.Index(fields=["state"], name="obh_session_state"),
            models.Index(fields=["token"], name="obh_session_token"),
            models.Index(fields=["receipt"], name="obh_session_receipt"),
            models.Index(fields=["reference_number"], name="obh_session_reference"),
            models.Index(fields=["card_last_four"], name="obh_session_card"),
            models.Index(fields=["created_at"], name="obh_session_created"),
            models.Index(fields=["lost_at"], name="obh_session_lost"),
        ]

    def __str__(self) -> str:
        return f"{self.bank} {self.order_number}"

    @property
    def whole_token(self) -> str:
        return self.token or self.long_token

    @property
    def numbers(self) -> dict[str, str]:
        """Those that its gateway has too, so that staff can find them in its panel. The best comes first."""
        bank = registry.BANKS.get(self.bank)
        values = vars(self) | {"token": self.whole_token, "receipt": self.receipt or self.verified_receipt}
        return {name: str(values[name]) for name in (bank.payment_numbers if bank else ()) if values[name]}

    @property
    def verifying_since(self) -> datetime:
        claimed_at = self.attempt.claimed_at if self.attempt.claim == self.pk else None
        return claimed_at or self.called_back_at or self.created_at

    @property
    def may_keep_money_unseen(self) -> bool:
        """Whether money could reach the shop through it without any callback, even after its attempt has ended."""
        return self.keeps_money and self.state in (SessionState.OPEN, SessionState.UNPAID)

    def purchase(self, callback_url: str = "") -> Purchase:
        attempt = self.attempt
        whole_order = {"name": attempt.description, "quantity": 1, "unit_amount": attempt.amount}
        return Purchase(
            order_number=self.order_number,
            order_id=attempt.external_order_id,
            amount=attempt.amount,
            description=attempt.description,
            mobile=attempt.customer_mobile,
            callback_url=callback_url,
            national_id=attempt.national_id,
            shares=attempt.shares or {},
            items=attempt.items or [whole_order],
            metadata=attempt.metadata,
            token=self.whole_token,
            receipt=self.receipt,
            method=self.method,
            reference_number=self.reference_number,
            data={**(self.callback_data or {}), **(self.opening_data or {})},
        )

    def become(self, state: SessionState, why: Why | None = None) -> None:
        if self.attempt.new_entries is None:
            raise RuntimeError("A session changes only in locked().")
        if state != self.state:
            self.attempt.version += 1
        self.state, self.why = state, why or ""

    def keep_page(self, opened: Opened) -> None:
        if len(opened.token) <= MAX_INDEXED_LENGTH:
            self.token = opened.token
        else:
            self.long_token = opened.token
        self.page_url, self.page_fields, self.opening_data = opened.url, opened.form, opened.data
        self.keeps_money = opened.verify_within is None

    def keep_card(self, masked: str) -> None:
        self.masked_card_number, self.card_last_four = masked, masked[-4:]

    def mark_lost(self, loss: Loss | None) -> None:
        """With None it is no longer a lost sale."""
        self.loss, self.lost_at = loss or "", timezone.now() if loss else None
