"""What hosted and bank payments share: where the customer pays, and how a result is recorded."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Unpack

from django.db import IntegrityError
from django.utils import timezone

from obh_django.logs import log
from obh_django.models import Action, Origin, PaymentAttempt, Reason, Status
from obh_django.models.rules import Changes
from obh_django.models.session import Move
from obh_django.providers.obh.values import Conflict
from obh_django.providers.values import Answer
from obh_django.services import orders

#: What a payment is for. Money for other terms cannot stand in for it.
TERMS = ("amount", "account", "national_id", "shares")


@dataclass(frozen=True, kw_only=True)
class BankPage:
    """Where the customer pays. With `fields` the browser must POST them."""

    url: str = field(repr=False)
    fields: dict[str, str] | None = field(default=None, repr=False)


def differences(**pairs: tuple[object, object]) -> str:
    return "; ".join(f"{name}: {ours} ≠ {theirs}" for name, (ours, theirs) in pairs.items() if ours != theirs)


def record_money(
    attempt: PaymentAttempt,
    origin: Origin,
    action: Action = Action.CHANGED,
    *,
    answer: Answer,
    doubts: Mapping[Reason, str],
    moves: Sequence[Move] = (),
    **receipt: Unpack[Changes],
) -> None:
    """Complete the attempt. Its money pays the order, unless there are `doubts` or the order is paid."""
    receipt["status"], receipt["booked_at"] = Status.COMPLETED, timezone.now()
    complete = partial(attempt.change, origin, action, answer=answer, moves=moves, **receipt)
    if not doubts:
        try:
            return complete(pays_order=True)
        except IntegrityError:  # The database, not a read that could be stale, picks the one that pays.
            if not orders.is_paid(attempt):
                raise
    flag = {**doubts, Reason.DUPLICATE: ""} if not doubts or orders.is_paid(attempt) else doubts
    complete(flag=flag, detail=doubts.get(Reason.MISMATCH, ""))


def record_refusal(attempt: PaymentAttempt, answer: Answer, origin: Origin, *, asked_as: str) -> None:
    if not attempt.is_open or attempt.status != asked_as:
        return
    if isinstance(answer, Conflict):
        attempt.change(
            origin, answer=answer, flag={Reason(answer.reason): answer.code}, status=Status.CONFLICT
        )
    else:
        attempt.change(origin, answer=answer, detail=answer.message, status=Status.REJECTED)
        log(
            logging.ERROR,
            "A payment was rejected. %s",
            answer.message,
            attempt=attempt,
            request_id=answer.request_id,
        )
