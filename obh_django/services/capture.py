"""Claim, then take: how an order is charged once through a bank.

A bank keeps only money that the shop verifies. An order has one open attempt, that attempt has one claim, and only a
claimed session is ever verified. Every other payment is left alone, and the bank returns it.
"""

import logging
from contextlib import suppress
from dataclasses import replace
from functools import partial

from django.db import IntegrityError
from django.db.models import F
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
from obh_django.models.base import unindexed
from obh_django.models.session import IN_LINE, PAYABLE, UNPAID
from obh_django.models.states import TRANSITIONS
from obh_django.providers import BANKS, Bank
from obh_django.providers.values import Answer, Declined, GoneBack, Standing, Taken
from obh_django.services import calls, orders, results
from obh_django.services.calls import NO_ANSWER, Patience, Work
from obh_django.services.outages import InOutage
from obh_django.services.transactions import in_transaction, write_alias


class _VerifyInFlight(Exception):
    """Another verify of the session has had no answer, and may have taken the money."""


def advance(attempt: PaymentAttempt, origin: Origin, patience: Patience) -> Work[None]:
    """Take whatever money may be taken, and end the attempt if none can come."""
    try:
        yield from collect(attempt, origin, patience)
    except NO_ANSWER:
        end_if_over(attempt, origin)  # Not verifying makes a failure true, whatever an inquiry would say.
        if attempt.is_open:
            raise
    end_if_over(attempt, origin)


def collect(attempt: PaymentAttempt, origin: Origin, patience: Patience) -> Work[None]:
    claim(attempt, origin)
    if attempt.is_open and not attempt.claimed_at and timezone.now() < schedule.give_up_at(attempt):
        yield from _look(attempt, origin, patience)
    # A rollback would forget money that the bank has kept.
    while attempt.claimed_at and not in_transaction(write_alias()):
        yield from _take(attempt, origin, patience)
        claim(attempt, origin)


def claim(attempt: PaymentAttempt, origin: Origin) -> None:
    """Claim the session that has waited longest, or refuse them all if the order can take no money."""

    def decide() -> None:
        if not attempt.is_open or attempt.claimed_at:
            return
        waiting = attempt.read_sessions().filter(state=SessionState.WAITING)
        if (session := waiting.order_by("called_back_at").first()) is None:
            return
        if orders.blocker(orders.siblings(attempt)) or attempt.environment != attempt.merchant.environment():
            attempt.change(origin, also=partial(waiting.update, state=SessionState.REFUSED))
            return
        now, mark = timezone.now(), partial(session.write, state=SessionState.CLAIMED)
        attempt.change(
            origin, claimed_at=now, provider=session.bank, check_at=now + schedule.CLAIM_LEASE, also=mark
        )

    attempt.retry_if_raced(decide)


def end_if_over(attempt: PaymentAttempt, origin: Origin) -> None:
    def decide() -> None:
        if not attempt.is_open or attempt.claimed_at:
            return
        shown = list(attempt.read_sessions().exclude(shown_at=None))
        states = {session.state for session in shown}
        if not states.isdisjoint(IN_LINE):
            return
        bank = shown[-1].bank if shown else attempt.provider  # Not that of a spare which nobody saw.
        end = partial(attempt.change, origin, provider=bank, gateway=bank if shown else attempt.gateway)
        if shown and (shown[-1].state in UNPAID or states.isdisjoint(PAYABLE)):
            status = Status.CANCELLED if shown[-1].state == SessionState.CANCELLED else Status.FAILED
            end(answer=Answer(code=shown[-1].code), status=status)
        elif timezone.now() >= schedule.give_up_at(attempt):
            end(status=Status.ABANDONED)

    attempt.retry_if_raced(decide)


def _look(attempt: PaymentAttempt, origin: Origin, patience: Patience) -> Work[None]:
    """Ask, where the bank allows it, about sessions that may be paid although no callback says so."""
    shown = list(attempt.read_sessions().exclude(shown_at=None))
    for session in reversed(shown):
        is_in_doubt = session.state in PAYABLE or (session.state in UNPAID and session is shown[-1])
        if is_in_doubt and BANKS[session.bank].can_inquire and attempt.is_open and not attempt.claimed_at:
            # A bank that the attempt has left is in trouble of its own, which must not pass for this one's.
            with suppress(*NO_ANSWER if session.bank != attempt.provider else ()):
                yield from _inquire(session, origin, patience)
            claim(attempt, origin)


def _inquire(session: BankSession, origin: Origin, patience: Patience) -> Work[None]:
    attempt = session.attempt
    bank = calls.bank_of(attempt, session.bank)
    standing = yield from calls.ask(bank, partial(bank.inquire, session.purchase()), patience, attempt)
    attempt.retry_if_raced(partial(_record_standing, session, standing, origin))


def _record_standing(session: BankSession, standing: Standing, origin: Origin) -> None:
    if standing is Standing.UNPAID:
        return
    attempt = session.attempt
    session.reload_own_columns()
    if standing is Standing.PAID and session.state in (*PAYABLE, *UNPAID):
        state = SessionState.WAITING if attempt.is_open else SessionState.REFUSED
        attempt.change(origin, also=partial(session.write, state=state, called_back_at=timezone.now()))
    elif standing is Standing.ENDED and session.state in PAYABLE:
        attempt.change(origin, also=partial(session.write, state=SessionState.LAPSED))


def _take(attempt: PaymentAttempt, origin: Origin, patience: Patience) -> Work[None]:
    session = attempt.read_sessions().filter(state=SessionState.CLAIMED).first()
    if patience.in_outage is InOutage.PROBE:
        patience = replace(patience, in_outage=InOutage.INSIST)
    try:
        result = None
        if session:
            bank = calls.bank_of(attempt, session.bank)
            one_try = partial(_verify, bank, session, patience.until)
            result = yield from calls.retrying(bank, one_try, patience, attempt)
        if session is None or result is None:
            if not attempt.catch_up():  # Someone else should have ended the claim.
                raise OutcomeUnknown(f"{attempt} is claimed, but none of its sessions is.", attempt=attempt)
        elif isinstance(result, Taken):
            _record_taken(session, result, origin)
        else:
            _release(session, result, origin)
    except NO_ANSWER as error:
        if session and calls.trouble_of(error) is not Trouble.NOT_CALLED:
            session.note(error)
        attempt.retry_if_raced(partial(_flag_if_overdue, attempt, origin, error))
        raise


def _verify(bank: Bank, session: BankSession, until: float) -> Work[Taken | GoneBack | Declined | None]:
    """Count the verify, and then send it. Send nothing if the claim has ended."""
    # With the receipt, since the claim may have been released and made again for another callback.
    still_claimed = BankSession.current().alias(now=unindexed("state"), receipt=unindexed("reference_number"))
    same = {"now": SessionState.CLAIMED, "receipt": session.reference_number, "method": session.method}
    if not still_claimed.filter(pk=session.pk, **same).update(open_verifies=F("open_verifies") + 1):
        return None
    return (yield from calls.send(partial(bank.take, session.purchase(), until)))


def _release(session: BankSession, answer: GoneBack | Declined, origin: Origin) -> None:
    attempt, row = session.attempt, BankSession.current().filter(pk=session.pk)
    is_gone = isinstance(answer, GoneBack)
    if not is_gone:
        row.update(open_verifies=F("open_verifies") - 1)

    def end_claim() -> None:
        state = SessionState.RETURNED if is_gone else SessionState.DENIED
        # A mere "no" proves nothing while another verify is unanswered.
        if not (row if is_gone else row.filter(open_verifies=0)).update(state=state):
            raise _VerifyInFlight
        session.note(answer)

    def decide() -> None:
        session.reload_own_columns()
        if session.state == SessionState.CLAIMED:
            is_next = attempt.read_sessions().filter(state=SessionState.WAITING).exists()
            soon = timezone.now() + (schedule.AT_ONCE if is_next else schedule.FIRST_READ)
            attempt.change(origin, clear=[Reason.UNCLEAR], claimed_at=None, check_at=soon, also=end_claim)
            log(logging.WARNING, f"The claim ended without money. {answer.message}", attempt)
        else:
            attempt.reload()

    with suppress(_VerifyInFlight):
        return attempt.retry_if_raced(decide)
    message = f"{answer.message} An earlier verify had no answer, so the money may still have been taken."
    raise OutcomeUnknown(message, attempt=attempt, code=answer.code)


def _flag_if_overdue(attempt: PaymentAttempt, origin: Origin, error: Exception) -> None:
    is_overdue = attempt.claimed_at and timezone.now() >= attempt.claimed_at + schedule.UNCLEAR_LIMIT
    if is_overdue and Reason.UNCLEAR not in attempt.review_reasons:
        attempt.change(origin, Action.FLAGGED, flag={Reason.UNCLEAR: str(error)})


def _record_taken(session: BankSession, taken: Taken, origin: Origin) -> None:
    decide = partial(_complete, session, taken, origin)
    try:
        session.attempt.retry_if_raced(decide)
    except IntegrityError:  # Its receipt has paid another attempt.
        session.attempt.retry_if_raced(partial(decide, is_replay=True))


def _complete(session: BankSession, taken: Taken, origin: Origin, *, is_replay: bool = False) -> None:
    attempt = session.attempt
    session.reload_own_columns()
    if session.state in (SessionState.TAKEN, SessionState.STRAY):
        return attempt.reload()
    amount = attempt.amount if taken.amount is None else taken.amount
    reference_number = taken.reference_number or session.reference_number
    card = taken.masked_card_number or session.masked_card_number
    store = partial(
        BankSession.current().filter(pk=session.pk).update,
        verified_receipt=None if is_replay else taken.receipt,
        received_amount=amount,
        reference_number=reference_number,
        trace_number=taken.trace_number,
        masked_card_number=card,
        card_last_four=card[-4:],
        code=taken.code,
        detail="",
    )

    is_claimed = session.state == SessionState.CLAIMED
    if not is_claimed and (attempt.claimed_at or attempt.status not in TRANSITIONS):
        flag = {Reason.STRAY: f"{session}: {amount} rials"}
        return attempt.change(
            origin, Action.FLAGGED, flag=flag, also=partial(store, state=SessionState.STRAY)
        )
    results.record_money(
        attempt,
        origin,
        Action.CHANGED,
        answer=taken,
        doubts=_doubts(session, taken, amount, is_replay=is_replay),
        also=partial(store, state=SessionState.TAKEN),
        claimed_at=None,
        provider=session.bank,
        gateway=session.bank,
        completed_at=timezone.now(),
        received_amount=amount,
        received_environment=attempt.environment,
        reference_number=reference_number,
        trace_number=taken.trace_number,
        masked_card_number=card,
    )


def _doubts(session: BankSession, taken: Taken, amount: int, *, is_replay: bool) -> dict[Reason, str]:
    ours, doubts = str(session.order_number), {}
    theirs = ours if taken.order_number is None else taken.order_number
    if mismatch := results.differences(amount=(session.attempt.amount, amount), order_number=(ours, theirs)):
        doubts[Reason.MISMATCH] = mismatch
    # "Already verified" is expected only after a verify of our own that went unanswered.
    if is_replay or (taken.may_be_anothers and session.open_verifies == 1):
        doubts[Reason.REPLAYED] = taken.reference_number
    if session.state != SessionState.CLAIMED:
        doubts[Reason.LATE] = ""
    return doubts
