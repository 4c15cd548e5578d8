"""Records how an attempt came out, in the same way for every provider."""

import logging
from collections.abc import Callable, Mapping
from functools import partial
from typing import Unpack

from django.db import IntegrityError
from django.utils import timezone

from obh_django.logs import log
from obh_django.models import Action, Origin, PaymentAttempt, Reason, Status
from obh_django.models.rules import Changes
from obh_django.providers.values import Answer, Conflict
from obh_django.services import orders


def differences(**pairs: tuple[object, object]) -> str:
    return "; ".join(f"{name}: {ours} ≠ {theirs}" for name, (ours, theirs) in pairs.items() if ours != theirs)


def record_money(
    attempt: PaymentAttempt,
    origin: Origin,
    action: Action,
    *,
    answer: Answer,
    doubts: Mapping[Reason, str],
    also: Callable[[], object] = lambda: None,
    **receipt: Unpack[Changes],
) -> None:
    """Complete the attempt. Its money pays the order, unless there are `doubts` or the order is paid."""
    receipt["status"], receipt["booked_at"] = Status.COMPLETED, timezone.now()
    receipt["card_last_four"] = receipt["masked_card_number"][-4:]
    complete = partial(attempt.change, origin, action, answer=answer, also=also, **receipt)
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
        log(logging.ERROR, answer.message, attempt, request_id=answer.request_id)
