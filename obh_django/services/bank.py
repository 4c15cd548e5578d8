"""A payment straight through a gateway, from its opening to its end.

A gateway keeps only money that the shop verifies. An order has one open attempt, that attempt has one claim, and only
the claimed session is verified. So every other payment goes back by itself, and the order is charged once. Where a
gateway would keep such a payment anyway, it is verified all the same, and goes to staff.

A claim ends when the gateway says that it has kept nothing, or with the attempt's `become()`. Until then the worker
repeats the verify, and after 30 minutes it calls in staff.
"""

import hashlib
import logging
from collections.abc import Mapping
from dataclasses import replace
from datetime import timedelta
from functools import partial

from django.core.exceptions import ImproperlyConfigured
from django.db import IntegrityError
from django.utils import timezone

from obh_django.exceptions import CheckoutError, OutcomeUnknown, Trouble
from obh_django.logs import log
from obh_django.models import Action, BankSession, Loss, PaymentAttempt, Reason, SessionState, Status, Why
from obh_django.models.attempt import blocker, differences
from obh_django.models.session import MAX_INDEXED_LENGTH
from obh_django.providers import (
    Bank,
    Callback,
    Declined,
    Expired,
    Inquiry,
    Opened,
    Paid,
    Returned,
    boundary,
    registry,
    transcript,
)
from obh_django.providers.boundary import BadCallback, ProviderFault
from obh_django.providers.values import Answer
from obh_django.services import breaker, calls, gateways, openings, outbox
from obh_django.services.calls import NO_ANSWER, Wait
from obh_django.services.openings import BankPage
from obh_django.services.outbox import locked
from obh_django.services.transactions import in_transaction, write_alias
from obh_django.text import one_line

#: A session that nobody was sent to is used for this long, which is well within any gateway's patience.
SHELF_LIFE = timedelta(minutes=3)
MAX_DIFFERENT_CALLBACKS = 3


# 1. Opening a session.


def page_to_pay(attempt: PaymentAttempt, wait: Wait | None) -> BankPage | None:
    """A page that no tab has had, since it may open only once. Without a `wait`, no new session is opened."""
    if ready := _unshown_session(attempt):
        with locked(attempt):
            session = attempt.session(ready.pk)
            if attempt.is_payable and not session.shown_at:
                session.shown_at = timezone.now()
                return BankPage(url=session.page_url, fields=session.page_fields)
    if wait and attempt.is_payable:
        answer = open_payment(attempt, wait, is_shown=True)
        for session in attempt.shown_sessions:
            if isinstance(answer, Opened) and session.whole_token == answer.token:
                return BankPage(url=session.page_url, fields=session.page_fields)
    return None


def _unshown_session(attempt: PaymentAttempt) -> BankSession | None:
    """One that `start_payment` or `sync_payment` has opened."""
    for session in reversed(attempt.sessions_in(SessionState.OPEN)):
        is_fresh = not session.shown_at and timezone.now() < session.created_at + SHELF_LIFE
        if is_fresh and session.bank == attempt.gateway:
            bank = calls.bank_of(attempt, session.bank)
            return None if breaker.has_stopped_verifying(bank, since=session.created_at) else session
    return None


def open_payment(attempt: PaymentAttempt, wait: Wait, *, is_shown: bool = False) -> Answer:
    """Open a session for a customer who is about to pay. The worker never does this."""
    chosen = attempt.chosen_gateway
    try:
        answer = _open_at_any(attempt, wait, is_shown)
    except NO_ANSWER as error:
        answer = openings.note_failure(attempt, error)
    if isinstance(answer, Declined):
        with locked(attempt):
            if attempt.chosen_gateway == chosen:  # Otherwise the customer has moved on to another gateway.
                openings.reject(attempt, answer)
    return answer


def _open_at_any(attempt: PaymentAttempt, wait: Wait, is_shown: bool) -> Opened | Declined:
    """A gateway that fails or refuses gives way at once to the next. Only the last is tried more than once."""
    banks = gateways.able_to_take(attempt, registry.banks_of(attempt.merchant))
    if not banks:
        raise ImproperlyConfigured(f"No gateway that can take {attempt} is installed and has credentials.")
    unanswered = None
    for bank in banks:
        allowed = wait if bank is banks[-1] else replace(wait, tries=1)
        one_try = partial(_open_once, attempt, bank, allowed, is_shown)
        try:
            answer = calls.retrying(one_try, bank, "open", wait=allowed, attempt=attempt)
        except NO_ANSWER as error:
            unanswered = error
        else:
            if isinstance(answer, Opened):
                return answer
    if unanswered:
        raise unanswered
    return answer


def _open_once(attempt: PaymentAttempt, bank: Bank, wait: Wait, is_shown: bool) -> Opened | Declined:
    """Nobody can pay a session that is not stored, so a lost answer costs nothing. Each try has a new number."""
    session = BankSession(attempt=attempt, bank=bank.code, created_at=timezone.now())
    purchase = session.purchase(attempt.merchant.site_url(f"callback/{session.public_id}/"))
    answer: Opened | Declined = calls.call(bank, "open", purchase, wait=wait, attempt=attempt)
    if not isinstance(answer, Opened):
        return answer
    session.keep_page(answer)
    with locked(attempt):
        if attempt.is_payable and attempt.chosen_gateway in ("", bank.code):
            session.shown_at = timezone.now() if is_shown else None
            session.save(using=write_alias())
            attempt.sessions.append(session)
            attempt.provider = attempt.gateway = bank.code
            attempt.last_error = ""
            if attempt.status == Status.STARTED:
                attempt.become(Status.PENDING)
    return answer


# 2. Hearing its callback.


def hear_callback(ours: BankSession, fields: Mapping[str, str]) -> bool:
    """Store what the browser brought back. Return whether it is new. Raises BadCallback for one that is refused."""
    try:
        return _hear(ours, fields)
    except (ImproperlyConfigured, ProviderFault) as error:
        _log_unread(ours, error)
    storable = {one_line(name, 200): one_line(value, 4000) for name, value in fields.items()}
    with locked(attempt := ours.attempt):
        session = attempt.session(ours.pk)
        unread = session.unread_callbacks or []
        if storable not in unread and len(unread) < MAX_DIFFERENT_CALLBACKS:
            session.unread_callbacks = [*unread, storable]
    return False


def _hear(ours: BankSession, fields: Mapping[str, str]) -> bool:
    """A callback proves nothing, since anyone can forge one. So this makes no call, and never ends the attempt."""
    said = _read_callback(ours, fields)
    with locked(attempt := ours.attempt):
        session = attempt.session(ours.pk)
        can_be_paid = session.state in (SessionState.OPEN, SessionState.UNPAID, SessionState.PAID)
        if not (can_be_paid if said.paid else session.state == SessionState.OPEN):
            return False
        # A repeat is heard too: at some gateways the real callback looks just like a forged one that came first.
        summary = [said.paid, said.code, said.receipt, said.method, *([said.data] if said.data else [])]
        if is_new := summary not in session.callbacks:
            if len(session.callbacks) >= MAX_DIFFERENT_CALLBACKS:
                raise BadCallback("This payment has had too many different callbacks.")
            session.callbacks = [*session.callbacks, summary]
            attempt.polled_at = timezone.now()

        session.called_back_at = timezone.now()
        session.code, session.method, session.callback_data = said.code, said.method, said.data
        session.receipt = said.receipt
        session.reference_number = said.reference_number or (said.receipt if len(said.receipt) <= 64 else "")
        session.keep_card(said.card)
        if not attempt.is_trial:  # A trial's detail is the callback itself, which obh_check shows.
            session.detail = said.message

        if said.paid:
            session.become(SessionState.PAID)
            decide(attempt)
        else:
            session.become(SessionState.UNPAID, Why.CANCELLED if said.cancelled else Why.FAILED)
            # A redirect on the way back empties a callback that said "paid".
            if not fields and attempt.is_open:
                session.mark_lost(Loss.UNREADABLE)
    return is_new


def _read_callback(session: BankSession, fields: Mapping[str, str]) -> Callback:
    bank = registry.installed(session.bank)(session.attempt.merchant)
    if session.attempt.is_trial:
        hidden = [session.attempt.national_id, *(secret.value for secret in bank.secret_values())]
        session.write(detail=f"Callback: {transcript.of_fields(fields, hidden)}")
    said = boundary.read_callback(bank, session.purchase(), fields)
    if said.receipt and _has_paid_elsewhere(session, said.receipt):
        raise BadCallback("The callback's receipt has already paid for something else.")
    return said


def note_unreadable(ours: BankSession, problem: Exception) -> None:
    """Its customer may have paid, so it is a lost sale until something better is heard."""
    with locked(attempt := ours.attempt):
        session = attempt.session(ours.pk)
        if attempt.is_open and session.state == SessionState.OPEN:
            session.detail = f"{session.detail} {problem}" if attempt.is_trial else str(problem)
            session.mark_lost(Loss.UNREADABLE)


def _hear_unread_callbacks(attempt: PaymentAttempt) -> None:
    for ours in attempt.sessions:
        for fields in ours.unread_callbacks or ():
            try:
                _hear(ours, fields)
            except BadCallback as problem:
                note_unreadable(ours, problem)
            except ProviderFault as fault:
                _log_unread(ours, fault)
                if timezone.now() < attempt.give_up_at:  # Until then, a mended provider may yet read it.
                    raise
                note_unreadable(ours, fault)
            with locked(attempt):
                session = attempt.session(ours.pk)
                left = [each for each in session.unread_callbacks or () if each != fields]
                session.unread_callbacks = left or None


def _log_unread(session: BankSession, error: Exception) -> None:
    words = f"{error}\n{error.trace}" if isinstance(error, ProviderFault) else str(error)
    log(logging.ERROR, "A callback is kept until it can be read. %s", words, attempt=session.attempt)


# 3. Claiming.


def decide(attempt: PaymentAttempt) -> None:
    """Under the lock: the claim rule, for each session that is said to be paid, in the order in which they came."""
    for session in sorted(attempt.sessions_in(SessionState.PAID), key=lambda each: each.verifying_since):
        if attempt.claim:
            session.mark_lost(None)  # It waits, and is next if the claim brings no money.
        elif _can_pay_its_order(attempt):
            attempt.claim, attempt.claimed_at, attempt.provider = session.pk, timezone.now(), session.bank
            attempt.failing_since = attempt.check_at = None  # This process gets a head start to verify it.
            session.become(SessionState.VERIFYING)
            session.mark_lost(None)
        elif session.keeps_money:
            # Its gateway keeps the money anyway, so staff will have to return it.
            session.become(SessionState.VERIFYING)
            session.mark_lost(None)
        else:
            session.become(SessionState.UNTAKEN, Why.LATE)


def _can_pay_its_order(attempt: PaymentAttempt) -> bool:
    if not attempt.is_open or (attempt.expires_at and timezone.now() >= attempt.expires_at):
        return False
    is_same_environment = attempt.environment == attempt.merchant.environment()
    return is_same_environment and not blocker([attempt, *attempt.other_attempts()])


# 4. Verifying, and asking about sessions that sent no callback.


def advance(attempt: PaymentAttempt, wait: Wait) -> None:
    """All that is left to do. The callback, a waiting page and the worker all run this."""
    if attempt.is_trial and wait.is_for_a_visitor:
        return  # Pages leave its calls to obh_check, which shows them.
    unanswered = None
    try:
        try:
            _hear_unread_callbacks(attempt)
        except NO_ANSWER as error:
            unanswered = error
        _verify_all(attempt, wait)
        asked = set[int]()
        # No customer waits for a question about an attempt that has ended, whose money could only go to staff.
        while attempt.is_open or not wait.is_for_a_visitor:
            # Each answer can change what is worth asking next.
            if (session := next((each for each in askable(attempt) if each.pk not in asked), None)) is None:
                break
            asked.add(session.pk)
            try:
                _inquire(session, wait)
            except NO_ANSWER as error:  # One gateway's silence must not keep another from being asked.
                unanswered = unanswered or error
            _verify_all(attempt, wait)
        if unanswered:
            raise unanswered
    finally:
        _end_if_over(attempt)  # Only now, after asking.


def _verify_all(attempt: PaymentAttempt, wait: Wait) -> None:
    # Never in the caller's transaction, whose rollback would forget money that the gateway has kept.
    while (due := attempt.sessions_in(SessionState.VERIFYING)) and not in_transaction(write_alias()):
        session = attempt.session(attempt.claim) if attempt.claim else due[0]
        if not _is_refused_by_the_shop(session):
            _verify(session, wait)


def _is_refused_by_the_shop(ours: BankSession) -> bool:
    attempt = ours.attempt
    if ours.keeps_money or ours.open_verifies or attempt.is_trial:
        return False
    if (reason := outbox.ask_before_capture(attempt)) is None:
        return False
    with locked(attempt):
        if (session := _still_verifying(ours)) is None:
            return True
        if session.open_verifies:  # The refusal comes too late, since the money may be taken.
            return False
        session.code, session.detail = "", reason
        session.become(SessionState.UNTAKEN, Why.REFUSED)
        attempt.become(Status.CANCELLED, Action.REFUSED, detail=reason)
        decide(attempt)
    return True


def _still_verifying(ours: BankSession) -> BankSession | None:
    """Under the lock: the session as it is now. None if it has moved on, or a newer callback has claimed it again."""
    session = ours.attempt.session(ours.pk)
    is_same = session.state == SessionState.VERIFYING and session.called_back_at == ours.called_back_at
    return session if is_same else None


def _verify(session: BankSession, wait: Wait) -> None:
    attempt = session.attempt
    bank = calls.bank_of(attempt, session.bank)
    one_try = partial(_verify_once, session, bank, wait)
    has_failed = attempt.failing_since is not None
    answer = calls.retrying(one_try, bank, "verify", wait=wait, attempt=attempt, is_repeat=has_failed)
    if isinstance(answer, Paid):
        try:
            _take(session, answer)
        except IntegrityError:  # Its receipt is used, or its order was paid at that very moment.
            _take(session, answer, checks_receipt=True)
    elif answer and not _release(session, answer):
        doubt = "An earlier verify had no answer, so the money may still have been taken."
        raise OutcomeUnknown(f"{answer.message} {doubt}", attempt=attempt, code=answer.code)


def _verify_once(ours: BankSession, bank: Bank, wait: Wait) -> Answer | None:
    """A verify is counted before it is sent, and stays counted for as long as it may have taken the money."""
    with locked(attempt := ours.attempt):
        if (session := _still_verifying(ours)) is None:
            return None
        session.open_verifies += 1
    try:
        answer: Answer = calls.call(bank, "verify", session.purchase(), wait=wait, attempt=attempt)
    except NO_ANSWER as error:
        _note_unanswered(ours, bank, error, wait)
        raise
    return answer


def _note_unanswered(ours: BankSession, bank: Bank, error: Exception, wait: Wait) -> None:
    """The claim stays, and the verify is repeated until the gateway answers or staff close the attempt."""
    with locked(attempt := ours.attempt):
        session = attempt.session(ours.pk)
        if not calls.was_sent(error):
            session.open_verifies -= 1
        if session.state != SessionState.VERIFYING or not isinstance(error, CheckoutError):
            return
        session.code, session.detail = error.code or "", str(error)
        session.keeps_money |= error.trouble is Trouble.KEEPS_MONEY
        if calls.has_learnt(error, bank, wait) and breaker.is_failure("verify", error):
            attempt.failing_since = attempt.failing_since or timezone.now()


def _release(ours: BankSession, answer: Answer) -> bool:
    """The gateway says that it has kept no money, so end the claim. Return False if that cannot be believed."""
    with locked(attempt := ours.attempt):
        attempt.session(ours.pk).open_verifies -= 1
        if (session := _still_verifying(ours)) is None:
            return True
        session.code, session.detail = answer.code, answer.message
        # After a verify that had no answer, "no" and "too late" may only mean that that verify took the money.
        if session.open_verifies and not isinstance(answer, Returned):
            return False
        is_too_late = isinstance(answer, Returned | Expired)
        if is_too_late:
            session.become(SessionState.UNTAKEN, Why.RETURNED)
        else:
            # If the callback was forged, the customer can still pay.
            session.become(SessionState.OPEN, Why.DENIED)
        if attempt.claim == session.pk:
            attempt.claim = attempt.claimed_at = attempt.failing_since = None
            attempt.clear(Reason.UNCLEAR)
            if is_too_late or session.callbacks:  # Some inquiries cannot tell a paid page from an open one.
                session.mark_lost(Loss.TOO_LATE if is_too_late else Loss.DENIED)
        else:
            _clear_unconfirmed(attempt)
            attempt.watch()  # The customer may yet pay this session, and its gateway would keep the money.
        decide(attempt)
    log(logging.WARNING, "A verify ended without money. %s", answer.message, attempt=attempt)
    return True


def _take(ours: BankSession, paid: Paid, *, checks_receipt: bool = False) -> None:
    """The gateway has kept this money. It pays the order or goes to staff, even if they have closed its claim."""
    with locked(attempt := ours.attempt):
        session = attempt.session(ours.pk)
        if session.state in (SessionState.TAKEN, SessionState.STRAY):
            return
        receipt = _indexable(paid.receipt or session.whole_token)
        is_used = checks_receipt and _has_paid_elsewhere(session, receipt)
        session.verified_receipt = None if is_used else receipt
        session.received_amount = attempt.amount if paid.amount is None else paid.amount
        session.reference_number = paid.reference_number or session.reference_number
        session.trace_number, session.code, session.detail = paid.trace_number, paid.code, ""
        session.keep_card(paid.card or session.masked_card_number)
        session.mark_lost(None)

        # Late money is booked on its attempt, whether or not the worker has come first to abandon that.
        if attempt.is_open and not attempt.claim and timezone.now() >= attempt.give_up_at:
            attempt.become(Status.ABANDONED)
        if attempt.claim == session.pk or attempt.status == Status.ABANDONED:
            session.become(SessionState.TAKEN)
            attempt.provider = attempt.gateway = session.bank
            attempt.completed_at, attempt.fee = timezone.now(), paid.fee
            attempt.received_amount = session.received_amount
            attempt.received_environment = attempt.environment
            attempt.reference_number, attempt.trace_number = session.reference_number, session.trace_number
            attempt.keep_card(session.masked_card_number)
            attempt.complete(_doubts(session, paid), answer=paid)
        else:
            session.become(SessionState.STRAY)
            _clear_unconfirmed(attempt)
            # The review lists the ids of the stray sessions that staff have yet to deal with.
            earlier = attempt.review_reasons.get(Reason.STRAY, "")
            attempt.flag({Reason.STRAY: f"{earlier} {session.pk}".strip()})
        decide(attempt)


def _doubts(session: BankSession, paid: Paid) -> dict[Reason, str]:
    attempt, doubts = session.attempt, {}
    stated_number = session.order_number if paid.order_number is None else paid.order_number
    if mismatch := differences(
        amount=(attempt.amount, session.received_amount), order_number=(session.order_number, stated_number)
    ):
        doubts[Reason.MISMATCH] = mismatch
    # "Already verified" may be another order's payment, unless it is tied to us or an earlier verify explains it.
    is_tied = paid.receipt == session.whole_token or paid.order_number == session.order_number
    if session.verified_receipt is None or (paid.repeated and not is_tied and session.open_verifies == 1):
        doubts[Reason.REPLAYED] = session.reference_number
    if attempt.claim != session.pk:
        doubts[Reason.LATE] = ""
    return doubts


def _has_paid_elsewhere(session: BankSession, receipt: str) -> bool:
    others = BankSession.current().filter(verified_receipt=receipt, bank=session.bank).exclude(pk=session.pk)
    return others.exists()


def _indexable(receipt: str) -> str:
    return receipt if len(receipt) <= MAX_INDEXED_LENGTH else hashlib.sha256(receipt.encode()).hexdigest()


def _clear_unconfirmed(attempt: PaymentAttempt) -> None:
    """Clear "never confirmed" once the gateway has answered about each extra payment."""
    if not attempt.sessions_in(SessionState.VERIFYING, SessionState.CLOSED):
        attempt.clear(Reason.UNCONFIRMED)


def askable(attempt: PaymentAttempt) -> list[BankSession]:
    """The sessions that may be paid although no callback says so, newest first."""
    if attempt.claim:
        return []
    if attempt.is_open:
        # A callback's "not paid" is doubted only once it is about to end the attempt.
        states = (SessionState.OPEN, SessionState.UNPAID) if _is_over(attempt) else (SessionState.OPEN,)
        in_doubt = [
            each for each in attempt.shown_sessions if each.state in states or each.may_keep_money_unseen
        ]
    else:
        in_doubt = [each for each in attempt.sessions if attempt.watch_until and each.may_keep_money_unseen]
    return [
        each
        for each in reversed(in_doubt)
        if each.bank in registry.BANKS
        and registry.BANKS[each.bank](attempt.merchant).can_inquire(each.purchase())
    ]


def _inquire(ours: BankSession, wait: Wait) -> None:
    attempt = ours.attempt
    answer = calls.ask(
        calls.bank_of(attempt, ours.bank), "inquire", ours.purchase(), wait=wait, attempt=attempt
    )
    if answer is Inquiry.UNPAID:
        return
    with locked(attempt):
        session = attempt.session(ours.pk)
        if answer is Inquiry.PAID and session.state in (SessionState.OPEN, SessionState.UNPAID):
            session.called_back_at = timezone.now()
            session.become(SessionState.PAID)
            decide(attempt)
        elif answer is Inquiry.RETURNED and session.state == SessionState.OPEN:
            session.become(SessionState.UNTAKEN, Why.RETURNED)
            session.mark_lost(Loss.TOO_LATE if attempt.is_open else None)
        elif answer is Inquiry.FAILED and session.state == SessionState.OPEN:
            session.become(SessionState.UNPAID, Why.LAPSED)


# 5. Ending without money.


def _is_over(attempt: PaymentAttempt) -> bool:
    if not attempt.is_open or attempt.claim:
        return False
    return _has_no_tab_left(attempt) or timezone.now() >= attempt.give_up_at


def _has_no_tab_left(attempt: PaymentAttempt) -> bool:
    """A cancel in one tab must not void the payment that the customer is making in another."""
    shown = attempt.shown_sessions
    return bool(shown) and all(each.state != SessionState.OPEN for each in shown)


def _end_if_over(attempt: PaymentAttempt) -> None:
    if not _is_over(attempt):
        return
    with locked(attempt):
        if not _is_over(attempt):
            return
        last = attempt.shown_sessions[-1] if attempt.shown_sessions else None
        if last:
            attempt.provider = attempt.gateway = last.bank
        if last and _has_no_tab_left(attempt) and last.why != Why.LATE:
            status = Status.CANCELLED if last.why == Why.CANCELLED else Status.FAILED
            attempt.become(status, answer=Answer(code=last.code, message=last.detail))
        else:
            attempt.become(Status.ABANDONED)


def abandon(attempt: PaymentAttempt, action: Action = Action.CHANGED) -> None:
    """Under the lock. A claim is closed for good, since verifying it later could charge the order twice."""
    if attempt.claim:
        attempt.session(attempt.claim).become(SessionState.CLOSED)
    attempt.become(Status.ABANDONED, action)
    decide(attempt)
