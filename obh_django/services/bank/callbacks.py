"""Records what a customer's browser brings back from a bank. It proves nothing, and no call is made here."""

import logging
from collections.abc import Mapping
from functools import partial

from django.core.exceptions import ImproperlyConfigured
from django.utils import timezone

from obh_django import transcript
from obh_django.logs import log
from obh_django.models import BankSession, Loss, Origin, PaymentAttempt, SessionState, schedule
from obh_django.models.session import PAYABLE, SESSION_TRANSITIONS, lost
from obh_django.providers import Callback, boundary, registry
from obh_django.providers.boundary import BadCallback, ProviderFault
from obh_django.services.bank import capture
from obh_django.text import one_line

MAX_DIFFERENT = 3


def record(session: BankSession, fields: Mapping[str, str], origin: Origin) -> bool:
    """Return whether it brought something new. Raise BadCallback for one that is refused."""
    known = len(session.callbacks)
    try:
        _read_and_record(session, fields, origin)
    except (ImproperlyConfigured, ProviderFault) as error:
        _log_unread(session, error)
        session.attempt.retry_if_raced(partial(_keep, session, fields, origin))
        return False
    return len(session.latest().callbacks) > known


def note_unreadable(session: BankSession, problem: BadCallback) -> None:
    """Its customer may have paid, so it is a lost sale until something better is heard."""
    if session.attempt.is_open:
        row = BankSession.current().filter(pk=session.pk, state=SessionState.OPEN)
        detail = f"{session.detail} {problem}" if session.attempt.is_trial else str(problem)
        row.update(detail=detail, **lost(Loss.UNREADABLE))


def _read_and_record(session: BankSession, fields: Mapping[str, str], origin: Origin) -> None:
    callback = _read(session, fields)
    session.attempt.retry_if_raced(partial(_record, session, callback, origin, is_empty=not fields))


def _read(session: BankSession, fields: Mapping[str, str]) -> Callback:
    bank = registry.installed(session.bank)(session.attempt.merchant)
    if session.attempt.is_trial:
        hidden = [session.attempt.national_id, *(secret.value for secret in bank.secret_values())]
        session.write(detail=f"Callback: {transcript.of_fields(fields, hidden)}")
    callback = boundary.read_callback(bank, session.purchase(), fields)
    paid_elsewhere = BankSession.current().filter(verified_receipt=callback.receipt, bank=session.bank)
    if callback.receipt and paid_elsewhere.exclude(pk=session.pk).exists():
        raise BadCallback("The callback's receipt has already paid for something else.")
    return callback


def _record(session: BankSession, callback: Callback, origin: Origin, *, is_empty: bool) -> None:
    session = session.latest()
    can_be_paid = SessionState.WAITING in SESSION_TRANSITIONS.get(session.state, ())
    if not (can_be_paid if callback.paid else session.state in PAYABLE):
        return
    # A repeat is heard too: at some banks the real callback looks just like a forged one that came first.
    summary: list[object] = [callback.paid, callback.code, callback.receipt, callback.method]
    summary += [callback.data] if callback.data else []
    callbacks = session.callbacks if summary in session.callbacks else [*session.callbacks, summary]
    if len(callbacks) > MAX_DIFFERENT:
        raise BadCallback("This payment has had too many different callbacks.")
    heard = {
        "callbacks": callbacks,
        "called_back_at": timezone.now(),
        "code": callback.code,
        **({} if session.attempt.is_trial else {"detail": callback.message}),
        "receipt": callback.receipt,
        "reference_number": callback.reference_number
        or (callback.receipt if len(callback.receipt) <= 64 else ""),
        "method": callback.method,
        "callback_data": callback.data,
        "masked_card_number": callback.card,
        "card_last_four": callback.card[-4:],
    }
    if callback.paid:
        return capture.receive(session, origin, **heard)
    # A redirect on the way back empties a callback that said "paid", too.
    heard |= lost(Loss.UNREADABLE) if is_empty and session.attempt.is_open else {}
    session.attempt.change(origin, moves=[session.fail(cancelled=callback.cancelled, **heard)])


def _keep(session: BankSession, fields: Mapping[str, str], origin: Origin) -> None:
    """For a process that has the provider and its settings."""
    session, storable = session.latest(), {one_line(k, 200): one_line(v, 4000) for k, v in fields.items()}
    kept = session.unread_callbacks or []
    if storable not in kept and len(kept) < MAX_DIFFERENT:
        session.attempt.change(origin, moves=[session.keep_callbacks([*kept, storable])])


def read_kept(attempt: PaymentAttempt, origin: Origin) -> None:
    for session in [each for each in attempt.sessions if each.unread_callbacks]:
        try:
            for fields in (read := session.unread_callbacks or []):
                _record_kept(session, fields, origin)
        except (ImproperlyConfigured, ProviderFault) as error:
            _log_unread(session, error)
        else:
            attempt.retry_if_raced(partial(_forget, session, read, origin))


def _record_kept(session: BankSession, fields: Mapping[str, str], origin: Origin) -> None:
    try:
        _read_and_record(session, fields, origin)
    except BadCallback as problem:
        note_unreadable(session, problem)
    except ProviderFault as fault:
        if timezone.now() < schedule.give_up_at(session.attempt):
            raise
        note_unreadable(session, BadCallback(str(fault)))


def _forget(session: BankSession, read: list[dict[str, str]], origin: Origin) -> None:
    session = session.latest()
    left = [fields for fields in session.unread_callbacks or () if fields not in read]
    session.attempt.change(origin, moves=[session.keep_callbacks(left or None)])


def _log_unread(session: BankSession, error: Exception) -> None:
    words = f"{error}\n{error.trace}" if isinstance(error, ProviderFault) else str(error)
    log(logging.ERROR, "A callback is kept until it can be read. %s", words, attempt=session.attempt)
