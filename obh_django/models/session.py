"""A session, and its state machine."""

from __future__ import annotations

import secrets
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from django.db import models
from django.db.models import F
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from obh_django.models.base import ScheduledRow, unindexed
from obh_django.providers import Opened, Purchase
from obh_django.providers.values import Answer

MAX_INDEXED_LENGTH = 191
#: An attempt sends its customer to a bank this many times at most.
MAX_SHOWN = 10


def new_order_number() -> int:
    """Random, so that a restored backup reuses none. Below 2^53, so that it survives as a JSON number."""
    return 10**14 + secrets.randbelow(9 * 10**14)


class SessionState(models.TextChoices):
    #: Stored before the call. It stays so if the bank refuses, or its answer is lost.
    UNOPENED = "unopened", _("Not opened")
    OPEN = "open", _("No result")
    #: These two are only a callback's word. Not verifying makes it true.
    CANCELLED = "cancelled", _("Cancelled by the customer")
    FAILED = "failed", _("Failed at the bank")
    #: An inquiry says that it ended without money.
    LAPSED = "lapsed", _("Ended at the bank")
    #: Said to be paid while another session had the claim.
    WAITING = "waiting", _("Waiting to be taken")
    CLAIMED = "claimed", _("Being taken")
    #: Said to be paid, and cannot pay its order. It is verified all the same, since its gateway would keep it.
    SURPLUS = "surplus", _("Extra payment being confirmed")
    #: The bank said no to every verify. A later callback can still pay it.
    DENIED = "denied", _("Not confirmed by the bank")
    TAKEN = "taken", _("Taken")
    #: Verified, although the attempt could not hold it.
    STRAY = "stray", _("Taken, but not this attempt's payment")
    #: Said to be paid, late or second, and never verified.
    REFUSED = "refused", _("Not taken: the bank returns it")
    #: Never verified, because a receiver of `before_capture` refused it.
    UNWANTED = "unwanted", _("Refused by the shop: the bank returns it")
    RETURNED = "returned", _("Returned by the bank")
    #: Staff ended its verifies.
    CLOSED = "closed", _("Closed by staff")


class Loss(models.TextChoices):
    """Why the money of a customer who may have paid was not taken."""

    UNREADABLE = "unreadable", _("The callback could not be read")
    DENIED = "denied", _("The bank did not confirm the payment")
    TOO_LATE = "too_late", _("It was too late to verify")


_S = SessionState
#: The customer may still pay it.
PAYABLE = (_S.OPEN, _S.DENIED)
UNPAID = (_S.CANCELLED, _S.FAILED)
#: Its money is, or is about to be, verified.
IN_CAPTURE = (_S.WAITING, _S.CLAIMED, _S.SURPLUS)
#: Any money that left the customer's account goes back, unless the gateway keeps unverified money.
GOING_BACK = (_S.REFUSED, _S.UNWANTED, _S.RETURNED, _S.DENIED)

_SAID_PAID = {_S.WAITING, _S.CLAIMED, _S.SURPLUS, _S.REFUSED}
_VERIFIED = {_S.TAKEN, _S.STRAY}
#: A state that is not a key here is final. A verify that was in flight may still land on any that can follow one.
SESSION_TRANSITIONS: dict[str, set[SessionState]] = {
    _S.UNOPENED: {_S.OPEN},
    _S.OPEN: {*_SAID_PAID, *UNPAID, _S.LAPSED},
    _S.DENIED: {*_SAID_PAID, *UNPAID, _S.LAPSED, *_VERIFIED},
    _S.CANCELLED: _SAID_PAID,
    _S.FAILED: _SAID_PAID,
    _S.LAPSED: _SAID_PAID,
    _S.WAITING: _SAID_PAID,
    _S.CLAIMED: {_S.TAKEN, _S.DENIED, _S.RETURNED, _S.UNWANTED, _S.CLOSED},
    _S.SURPLUS: {*_VERIFIED, _S.DENIED, _S.RETURNED, _S.CLOSED},
    _S.RETURNED: _VERIFIED,
    _S.CLOSED: _VERIFIED,
    #: Staff found that its receipt was another payment's, and that nothing arrived.
    _S.TAKEN: {_S.CLOSED},
}


class VerifyOpen(Exception):
    """A verify of the session has had no answer, and may have taken the money."""


@dataclass(frozen=True)
class Move:
    """A session's transition. `PaymentAttempt.change()` stores it, so the attempt's version guards it too."""

    session: BankSession
    state: str
    fields: Mapping[str, Any] = field(default_factory=dict)
    #: It says that no money was taken, so it raises `VerifyOpen` unless every verify has been answered.
    needs_no_open_verify: bool = False

    def __post_init__(self) -> None:
        if self.state not in (self.session.state, *SESSION_TRANSITIONS.get(self.session.state, ())):
            raise ValueError(f"A {self.session.state} session cannot become {self.state}.")

    def apply(self) -> None:
        vars(self.session).update(state=self.state, **self.fields)

    def store(self) -> None:
        row = BankSession.current().filter(pk=self.session.pk)
        row = row.filter(open_verifies=0) if self.needs_no_open_verify else row
        if not row.update(state=self.state, **self.fields):
            raise VerifyOpen


class BankSession(ScheduledRow):
    """One visit to a bank's page. Its `check_at` is for telling the bank of a delivery."""

    attempt = models.ForeignKey("PaymentAttempt", models.PROTECT, related_name="bank_sessions")
    #: The unguessable part of its callback URL.
    public_id = models.UUIDField(default=uuid.uuid4, unique=True, editable=False)
    bank = models.CharField(max_length=16)
    order_number = models.BigIntegerField(default=new_order_number, unique=True)
    state = models.CharField(max_length=16, choices=SessionState, default=SessionState.UNOPENED)
    created_at = models.DateTimeField()

    #: A token that is too long for an index is in `long_token` instead. Read `whole_token`.
    token = models.CharField(max_length=MAX_INDEXED_LENGTH, blank=True)
    long_token = models.TextField(blank=True, default="", db_default="")
    page_url = models.TextField(blank=True)
    page_fields = models.JSONField(null=True)
    opening_data = models.JSONField(null=True)
    #: The gateway keeps this payment even if it is never verified.
    keeps_money = models.BooleanField(default=False, db_default=False)
    #: When a customer was sent to its page, which may open only once.
    shown_at = models.DateTimeField(null=True)

    #: The different callbacks that it has accepted, and when the last that changed it came.
    callbacks = models.JSONField(default=list)
    called_back_at = models.DateTimeField(null=True)
    #: The fields of callbacks that came while their provider could not be run.
    unread_callbacks = models.JSONField(null=True)
    callback_data = models.JSONField(null=True)
    receipt = models.CharField(max_length=MAX_INDEXED_LENGTH, blank=True, default="", db_default="")
    method = models.CharField(max_length=64, blank=True)
    reference_number = models.CharField(max_length=64, blank=True)
    trace_number = models.CharField(max_length=64, blank=True)
    masked_card_number = models.CharField(max_length=64, blank=True)
    card_last_four = models.CharField(max_length=4, blank=True)

    #: Verifies that were sent and not answered with a no. Any of them may have taken the money.
    open_verifies = models.IntegerField(default=0)
    verified_receipt = models.CharField(max_length=MAX_INDEXED_LENGTH, null=True)  # noqa: DJ001
    received_amount = models.BigIntegerField(null=True)
    delivery_confirmed_at = models.DateTimeField(null=True)
    #: Set while it is a lost sale.
    loss = models.CharField(max_length=16, choices=Loss, blank=True, default="", db_default="")
    lost_at = models.DateTimeField(null=True)
    #: The bank's last word on it, or the shop's reason for refusing it.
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
    def is_watched(self) -> bool:
        """Whether money could reach the shop through it without any callback, even after its attempt has ended."""
        return self.keeps_money and self.state in (*PAYABLE, *UNPAID)

    @property
    def is_being_confirmed(self) -> bool:
        return self.state in IN_CAPTURE or bool(self.unread_callbacks)

    def latest(self) -> BankSession:
        """This session among its attempt's `sessions`, which are read again after a lost race."""
        return next(each for each in self.attempt.sessions if each.pk == self.pk)

    def purchase(self, callback_url: str = "") -> Purchase:
        attempt = self.attempt
        return Purchase(
            order_number=self.order_number,
            order_id=attempt.external_order_id,
            amount=attempt.amount,
            description=attempt.description,
            mobile=attempt.customer_mobile,
            callback_url=callback_url,
            national_id=attempt.national_id,
            shares=attempt.shares or {},
            items=attempt.items
            or [{"name": attempt.description, "quantity": 1, "unit_amount": attempt.amount}],
            metadata=attempt.metadata,
            token=self.whole_token,
            # Release 0.2, which may still run during a deploy, keeps a callback's receipt in `reference_number`.
            receipt=self.receipt or (self.reference_number if self.callback_data is None else ""),
            method=self.method,
            reference_number=self.reference_number,
            data={**(self.callback_data or {}), **(self.opening_data or {})},
        )

    # Transitions. `heard` holds the columns of a callback.

    def open(self, opened: Opened) -> Move:
        fields = {
            "token" if len(opened.token) <= MAX_INDEXED_LENGTH else "long_token": opened.token,
            "page_url": opened.url,
            "page_fields": opened.form,
            "opening_data": opened.data,
            "keeps_money": opened.verify_within is None,
        }
        return Move(self, _S.OPEN, fields)

    def fail(self, *, cancelled: bool, **heard: Any) -> Move:
        return Move(self, _S.CANCELLED if cancelled else _S.FAILED, heard)

    def keep_callbacks(self, unread: list[dict[str, str]] | None) -> Move:
        return Move(self, self.state, {"unread_callbacks": unread})

    def lapse(self, *, was_paid: bool) -> Move:
        return Move(self, _S.LAPSED, lost(Loss.TOO_LATE) if was_paid and self.attempt.is_open else {})

    def queue(self, **heard: Any) -> Move:
        return Move(self, _S.WAITING, heard | lost(None))

    def claim(self, **heard: Any) -> Move:
        return Move(self, _S.CLAIMED, heard | lost(None))

    def set_aside(self, **heard: Any) -> Move:
        """It is said to be paid, and cannot pay its order. A sale that was lost stays so if its money goes back."""
        if self.keeps_money:
            return Move(self, _S.SURPLUS, heard | lost(None))
        return Move(self, _S.REFUSED, heard)

    def refuse(self, reason: str) -> Move:
        return Move(self, _S.UNWANTED, {"code": "", "detail": reason}, needs_no_open_verify=True)

    def deny(self, answer: Answer) -> Move:
        return Move(self, _S.DENIED, self._ending(answer, Loss.DENIED), needs_no_open_verify=True)

    def expire(self, answer: Answer) -> Move:
        return Move(self, _S.RETURNED, self._ending(answer, Loss.TOO_LATE), needs_no_open_verify=True)

    def mark_returned(self, answer: Answer) -> Move:
        return Move(self, _S.RETURNED, self._ending(answer, Loss.TOO_LATE))

    def mark_verified(self, *, is_stray: bool, **receipt: Any) -> Move:
        return Move(self, _S.STRAY if is_stray else _S.TAKEN, {**receipt, **lost(None), "detail": ""})

    def close(self) -> Move:
        return Move(self, _S.CLOSED)

    def _ending(self, answer: Answer, loss: Loss) -> dict[str, Any]:
        was_a_sale = self.state == _S.CLAIMED
        return {"code": answer.code, "detail": answer.message, **lost(loss if was_a_sale else None)}

    # These are outside the attempt's version.

    def count_verify(self) -> bool:
        """Do this before sending one. False if the session has moved on, or has since heard another callback."""
        row = BankSession.current().alias(now=unindexed("state"), heard=unindexed("called_back_at"))
        same = row.filter(pk=self.pk, now=self.state, heard=self.called_back_at)
        return bool(same.update(open_verifies=F("open_verifies") + 1))

    def uncount_verify(self) -> None:
        """For one that was never sent, or was answered with a no."""
        BankSession.current().filter(pk=self.pk).update(open_verifies=F("open_verifies") - 1)

    def read_open_verifies(self) -> int:
        return BankSession.current().values_list("open_verifies", flat=True).get(pk=self.pk)

    def note(self, word: Answer | Exception) -> None:
        """Keep the bank's last word, for staff."""
        detail = word.message if isinstance(word, Answer) else str(word)
        self.write(code=getattr(word, "code", None) or "", detail=detail)


def lost(loss: Loss | None) -> dict[str, Any]:
    """The columns that say whether a session is a lost sale."""
    return {"loss": loss or "", "lost_at": loss and timezone.now()}
