"""Records what a customer's browser brings back from a bank. It proves nothing, and no call is made here."""

from collections.abc import Mapping
from functools import partial

from django.utils import timezone

from obh_django import transcript
from obh_django.models import BankSession, Origin, SessionState, schedule
from obh_django.models.session import PAYABLE, UNPAID
from obh_django.providers import BANKS
from obh_django.providers.values import Callback

MAX_DIFFERENT = 3
#: A callback that says "paid" is heard in these. In any other, the session's fate is settled or being settled.
_UNSETTLED = (*PAYABLE, *UNPAID, SessionState.LAPSED, SessionState.WAITING)


class BadCallback(Exception):
    """Its message says why, and holds nothing that the visitor sent."""


def record(session: BankSession, fields: Mapping[str, str], origin: Origin) -> bool:
    """Return whether it brought something new."""
    if session.attempt.is_trial:
        hidden = [secret.value for secret in BANKS[session.bank](session.attempt.merchant).secrets()]
        session.write(detail=f"Callback: {transcript.of_fields(fields, hidden)}")
    try:
        callback = BANKS[session.bank].read_callback(fields, session.purchase())
    except ValueError as problem:
        raise BadCallback(problem) from None
    if callback.reference_number:
        paid_elsewhere = BankSession.current().filter(
            verified_receipt=callback.reference_number, bank=session.bank
        )
        if paid_elsewhere.exclude(pk=session.pk).exists():
            raise BadCallback("The callback's receipt has already paid for something else.")
    known = len(session.callbacks)
    session.attempt.retry_if_raced(partial(_record, session, callback, origin))
    return len(session.callbacks) > known


def _record(session: BankSession, callback: Callback, origin: Origin) -> None:
    attempt, now = session.attempt, timezone.now()
    session.reload_own_columns()
    if session.state not in (_UNSETTLED if callback.paid else PAYABLE):
        return
    # A repeat is heard too: at some banks the real callback looks just like a forged one that came first.
    summary = [callback.paid, callback.code, callback.reference_number, callback.method]
    callbacks = session.callbacks if summary in session.callbacks else [*session.callbacks, summary]
    if len(callbacks) > MAX_DIFFERENT:
        raise BadCallback("This payment has had too many different callbacks.")

    if callback.paid:
        state = SessionState.WAITING if attempt.is_open else SessionState.REFUSED
    else:
        state = SessionState.CANCELLED if callback.cancelled else SessionState.FAILED
    store = partial(
        session.write,
        state=state,
        callbacks=callbacks,
        called_back_at=now,
        code=callback.code,
        reference_number=callback.reference_number,
        method=callback.method,
        masked_card_number=callback.masked_card_number,
        card_last_four=callback.masked_card_number[-4:],
    )
    if attempt.is_open and not attempt.claimed_at:
        # In case this process dies before it has acted on the callback.
        attempt.change(origin, check_at=now + schedule.AT_ONCE, also=store)
    else:
        attempt.change(origin, also=store)
