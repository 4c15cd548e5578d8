"""Claim, then verify: how an order is charged once through a bank.

A bank keeps only money that the shop verifies. An order has one open attempt, that attempt has one claim, and only the
claimed session is verified. Every other payment is set aside, and the bank returns it. If its gateway would keep it
instead, it is verified all the same, and goes to staff.
"""

import hashlib
import logging
from contextlib import suppress
from functools import partial
from typing import Any

from django.db import IntegrityError
from django.utils import timezone

from obh_django.exceptions import OutcomeUnknown, Trouble
from obh_django.logs import log
from obh_django.models import (
    Action,
    BankSession,
    Origin,
    PaymentAttempt,
    Reason,
    SessionState,
    Status,
    schedule,
)
from obh_django.models.session import MAX_INDEXED_LENGTH, VerifyOpen
from obh_django.providers import Declined, Expired, Paid, Returned
from obh_django.services import calling, orders, outbox, pacing, results
from obh_django.services.calling import NO_ANSWER, Budget, Round, Work
from obh_django.services.transactions import in_transaction, write_alias

Verdict = Paid | Returned | Expired | Declined
_BEING_VERIFIED = (SessionState.CLAIMED, SessionState.SURPLUS)


def receive(session: BankSession, origin: Origin, **heard: Any) -> None:
    """The claim rule, for a session that is said to be paid. It may lose a race."""
    attempt = session.attempt
    if attempt.claimed_at:
        attempt.change(origin, moves=[session.queue(**heard)])
    elif attempt.is_open and _can_pay_its_order(attempt):
        # Whoever makes the claim goes on to verify it, which is this attempt's turn at calling.
        now, bank = timezone.now(), session.bank
        moves = [session.claim(**heard)]
        attempt.change(origin, moves=moves, claimed_at=now, polled_at=now, provider=bank, gateway=bank)
    else:
        attempt.change(origin, moves=[session.set_aside(**heard)])


def _can_pay_its_order(attempt: PaymentAttempt) -> bool:
    is_of_today = attempt.environment == attempt.merchant.environment()
    return is_of_today and not orders.blocker(orders.siblings(attempt))


def claim(attempt: PaymentAttempt, origin: Origin) -> None:
    """Once a claim has ended without money, the session that has waited longest is next."""

    def decide() -> None:
        while not attempt.claimed_at and (waiting := _in_state(attempt, SessionState.WAITING)):
            receive(min(waiting, key=lambda each: each.called_back_at or each.created_at), origin)

    attempt.retry_if_raced(decide)


def _in_state(attempt: PaymentAttempt, state: str) -> list[BankSession]:
    return [each for each in attempt.sessions if each.state == state]


def verify_all(attempt: PaymentAttempt, origin: Origin, budget: Budget) -> Work[None]:
    while True:
        claim(attempt, origin)
        due = [each for state in _BEING_VERIFIED for each in _in_state(attempt, state)]
        if attempt.claimed_at and not due and attempt.catch_up():
            continue
        if not due or in_transaction(write_alias()):  # A rollback would forget money that the bank has kept.
            return
        try:
            if not _is_refused_by_the_shop(due[0], origin):
                yield from _verify(due[0], origin, budget)
        except NO_ANSWER as error:
            if calling.was_called(error):
                due[0].note(error)
            attempt.retry_if_raced(partial(_flag_if_overdue, attempt, origin, error))
            pacing.check_by(attempt, schedule.next_due(attempt, timezone.now()))
            raise


def _is_refused_by_the_shop(session: BankSession, origin: Origin) -> bool:
    attempt = session.attempt
    if session.keeps_money or attempt.is_trial or session.open_verifies:
        return False
    if (reason := outbox.ask_before_capture(session)) is None:
        return False
    claimed_at = attempt.claimed_at

    def refuse() -> None:
        if session.latest().state == SessionState.CLAIMED and attempt.claimed_at == claimed_at:
            moves = [session.latest().refuse(reason)]
            attempt.change(
                origin, Action.REFUSED, moves=moves, detail=reason, status=Status.CANCELLED, claimed_at=None
            )

    with suppress(VerifyOpen):  # It came too late, and is ignored.
        attempt.retry_if_raced(refuse)
        return True
    return False


def _verify(session: BankSession, origin: Origin, budget: Budget) -> Work[None]:
    attempt = session.attempt
    calls = Round(calling.bank_of(attempt, session.bank), "verify", budget, attempt)
    verdict = yield from calls.retrying(partial(_verify_once, calls, session))
    if verdict is None:
        attempt.reload()
    elif isinstance(verdict, Paid):
        try:
            attempt.retry_if_raced(partial(_complete, session, verdict, origin))
        except IntegrityError:  # Its receipt has paid another attempt.
            attempt.retry_if_raced(partial(_complete, session, verdict, origin, is_replay=True))
    else:
        try:
            return attempt.retry_if_raced(partial(_release, session, verdict, origin))
        except VerifyOpen:
            doubt = "An earlier verify had no answer, so the money may still have been taken."
        raise OutcomeUnknown(f"{verdict.message} {doubt}", attempt=attempt, code=verdict.code)


def _verify_once(calls: Round, session: BankSession) -> Work[Verdict | None]:
    """A verify is counted before it is sent, and stays counted for as long as it may have taken the money."""
    if not session.count_verify():
        return None
    try:
        verdict: Verdict = yield from calls.once(session.purchase())
    except NO_ANSWER as error:
        if getattr(error, "trouble", None) is Trouble.KEEPS_MONEY:
            session.write(keeps_money=True)
        if not calls.was_sent:
            session.uncount_verify()
        raise
    if not isinstance(verdict, Paid):
        session.uncount_verify()
    return verdict


def _release(session: BankSession, verdict: Returned | Expired | Declined, origin: Origin) -> None:
    attempt, current = session.attempt, session.latest()
    if current.state not in _BEING_VERIFIED or current.called_back_at != session.called_back_at:
        return attempt.reload()  # Someone else has ended that claim.
    ending = {Returned: current.mark_returned, Expired: current.expire, Declined: current.deny}[type(verdict)]
    if current.state == SessionState.CLAIMED:
        attempt.change(origin, moves=[ending(verdict)], clear=[Reason.UNCLEAR], claimed_at=None)
    else:
        attempt.change(origin, moves=[ending(verdict)], clear=_settled_by(current))
    log(logging.WARNING, "A verify ended without money. %s", verdict.message, attempt=attempt)


def _flag_if_overdue(attempt: PaymentAttempt, origin: Origin, error: Exception) -> None:
    since = schedule.verifying_since(attempt)
    reason = Reason.UNCLEAR if attempt.claimed_at else Reason.UNCONFIRMED
    if since and timezone.now() >= since + schedule.UNCLEAR_LIMIT and reason not in attempt.review_reasons:
        attempt.change(origin, Action.FLAGGED, flag={reason: str(error)})


def _settled_by(session: BankSession) -> list[Reason]:
    """An answer about surplus money ends the review that its silence began, unless another session needs it."""
    others = [each for each in session.attempt.sessions if each != session]
    is_needed = any(each.state in (SessionState.SURPLUS, SessionState.CLOSED) for each in others)
    return [Reason.UNCONFIRMED] if session.state == SessionState.SURPLUS and not is_needed else []


def _complete(session: BankSession, paid: Paid, origin: Origin, *, is_replay: bool = False) -> None:
    attempt, session = session.attempt, session.latest()
    if session.state in (SessionState.TAKEN, SessionState.STRAY):
        return attempt.reload()
    amount = attempt.amount if paid.amount is None else paid.amount
    card = paid.card or session.masked_card_number
    receipt: dict[str, Any] = {
        "received_amount": amount,
        "reference_number": paid.reference_number or session.reference_number,
        "trace_number": paid.trace_number,
        "masked_card_number": card,
        "card_last_four": card[-4:],
    }
    is_stray = session.state != SessionState.CLAIMED and attempt.status != Status.ABANDONED
    verified_receipt = None if is_replay else _indexable(paid.receipt or session.whole_token)
    move = session.mark_verified(
        is_stray=is_stray, verified_receipt=verified_receipt, code=paid.code, **receipt
    )
    if is_stray:
        strays = filter(None, [attempt.review_reasons.get(Reason.STRAY), f"{session}: {amount} rials"])
        flag = {Reason.STRAY: "; ".join(strays)}
        return attempt.change(origin, Action.FLAGGED, moves=[move], flag=flag, clear=_settled_by(session))
    results.record_money(
        attempt,
        origin,
        answer=paid,
        doubts=_doubts(session, paid, amount, is_replay=is_replay),
        moves=[move],
        claimed_at=None,
        provider=session.bank,
        gateway=session.bank,
        completed_at=timezone.now(),
        received_environment=attempt.environment,
        fee=paid.fee,
        **receipt,
    )


def _indexable(receipt: str) -> str:
    return receipt if len(receipt) <= MAX_INDEXED_LENGTH else hashlib.sha256(receipt.encode()).hexdigest()


def _doubts(session: BankSession, paid: Paid, amount: int, *, is_replay: bool) -> dict[Reason, str]:
    ours, doubts = session.order_number, {}
    theirs = ours if paid.order_number is None else paid.order_number
    if mismatch := results.differences(amount=(session.attempt.amount, amount), order_number=(ours, theirs)):
        doubts[Reason.MISMATCH] = mismatch
    # "Already verified" may be another order's payment, unless it is tied to us or an earlier verify explains it.
    is_tied = paid.receipt == session.whole_token or paid.order_number == ours
    if is_replay or (paid.repeated and not is_tied and session.read_open_verifies() == 1):
        doubts[Reason.REPLAYED] = paid.reference_number or session.reference_number
    if session.state != SessionState.CLAIMED:
        doubts[Reason.LATE] = ""
    return doubts
