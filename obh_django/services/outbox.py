"""How an attempt changes, and how the shop hears of each change exactly once.

A change is committed together with a history entry, which holds its signal. The shop's receivers later run in one
transaction with the note that the entry is delivered. Locks are taken in this order: history entry, order, attempt.
"""

import copy
import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from datetime import datetime
from functools import partial
from traceback import TracebackException

from django.db import DEFAULT_DB_ALIAS, connections, router, transaction
from django.db import Error as DatabaseError
from django.db.models import Q
from django.urls import get_resolver
from django.utils import timezone, translation

from obh_django import signals
from obh_django.exceptions import NeedsReview, RefusePayment
from obh_django.logs import log
from obh_django.models import Action, Event, HistoryEntry, PaymentAttempt, Reason, Route, Status, schedule
from obh_django.providers import registry
from obh_django.services.transactions import after_commit, in_transaction, unbroken, write_alias, writing
from obh_django.text import without_secrets

TRIES_BEFORE_REVIEW = 5
_ENDINGS = (Event.FAILED, Event.ABANDONED)


@contextmanager
def locked(attempt: PaymentAttempt, *, entries: Iterable[HistoryEntry] = ()) -> Iterator[None]:
    """The one way to change an attempt or its sessions. Make no call and run no receiver in it.

    It reads them afresh, stores what the block assigns, and delivers the block's signals after the commit.
    Name any history `entries` that the block changes. That waits for whoever is delivering them.
    """
    new_entries: list[HistoryEntry] = []
    try:
        with writing():
            for entry in entries:
                entry.refresh_from_db(from_queryset=HistoryEntry.current().select_for_update())
            attempt.refresh_from_db(from_queryset=PaymentAttempt.current().select_for_update())
            rows = [*attempt.sessions, attempt]
            for row in rows:
                row.track_changes()
            attempt.new_entries = new_entries

            yield

            # Never later than it was, or a page that keeps reloading would keep the worker away.
            due = attempt.next_check()
            attempt.check_at = due and min(due, attempt.check_at or due)
            for row in rows:
                row.store_changes()
            ours = _store(attempt, new_entries)
    except Exception:
        with suppress(DatabaseError, PaymentAttempt.DoesNotExist):
            attempt.reload()  # The rollback has not undone what the block assigned.
        raise
    finally:
        attempt.new_entries = None
    for entry in new_entries:
        _log_change(attempt, entry)
    if ours:
        after_commit([_shop_alias(attempt), write_alias()], partial(_deliver_ours, attempt, ours))


def _store(attempt: PaymentAttempt, entries: list[HistoryEntry]) -> list[HistoryEntry]:
    """Return those whose signals this thread is to deliver. The worker has other threads for that."""
    ours = []
    for entry in entries:
        if entry.signal and attempt.origin.route == Route.RETRY:
            entry.deliver_at = entry.created_at
        elif entry.signal:
            entry.tries, entry.deliver_at = 1, entry.created_at + schedule.HEAD_START
            ours.append(entry)
        entry.save(using=write_alias())
    return ours


def _log_change(attempt: PaymentAttempt, entry: HistoryEntry) -> None:
    if entry.action == Action.FLAGGED:
        level, template = logging.ERROR, "Attempt %s by %s: %s, and needs review (%s)"
        known = [", ".join(attempt.review_reasons)]
    else:
        level, template, known = logging.INFO, "Attempt %s by %s: %s", []
    result = f"{entry.status} {entry.code}".strip()
    log(
        level,
        template,
        entry.action,
        entry.route,
        result,
        *known,
        attempt=attempt,
        request_id=entry.request_id,
    )


def _deliver_ours(attempt: PaymentAttempt, entries: list[HistoryEntry]) -> None:
    for entry in entries:
        _deliver(entry, waits=False)
    # A receiver may have changed the attempt that the caller holds. Nothing after the commit may fail the caller.
    with suppress(DatabaseError, PaymentAttempt.DoesNotExist):
        attempt.catch_up()


def deliver_again(entry: HistoryEntry, *, due_by: datetime | None = None) -> bool | None:
    """Count a try at a stored signal, and make it. Return whether it succeeded, or None if it was skipped."""
    with writing():
        waiting = _lock_undelivered(entry, waits=False)
        if waiting is None or (due_by and waiting.deliver_at and waiting.deliver_at > due_by):
            return None
        waiting.write(tries=waiting.tries + 1, deliver_at=schedule.back_off(waiting.created_at))
    if waiting.tries > TRIES_BEFORE_REVIEW and Reason.RECEIVER_FAILED not in entry.attempt.review_reasons:
        with locked(entry.attempt):  # No earlier try lived to flag it.
            _review_receivers(entry.attempt)
    # A rival worker may lock the entry just to learn that this try is ours. If both skipped it, neither would deliver.
    return _deliver(entry, waits=True)


def _lock_undelivered(entry: HistoryEntry, *, waits: bool) -> HistoryEntry | None:
    """Unless this `waits`, an entry that another process is delivering is skipped, since a receiver may hang."""
    can_skip = not waits and connections[write_alias()].features.has_select_for_update_skip_locked
    found = HistoryEntry.current().select_for_update(skip_locked=can_skip).filter(pk=entry.pk).first()
    # SQLite reuses the id of a row that was rolled back.
    is_same = found and (found.attempt_id, found.signal) == (entry.attempt_id, entry.signal)
    return found if found and is_same and found.deliver_at else None


def _deliver(entry: HistoryEntry, *, waits: bool) -> bool | None:
    """Make a try that has been counted. A receiver's error is recorded, and never raised."""
    try:
        _import_receivers()
        with _in_language_of(entry.attempt), ExitStack() as marking:
            marking.enter_context(writing())
            if (waiting := _lock_undelivered(entry, waits=waits)) is None:
                return None
            # The attempt is read and not locked, since receivers lock the order, which comes first.
            attempt = PaymentAttempt.current().get(pk=entry.attempt_id)
            if entry.signal == Event.COMPLETED and attempt.is_being_refunded():
                # The goods wait until it is known whether the money has gone back. That was no try.
                waiting.write(tries=waiting.tries - 1, deliver_at=timezone.now() + schedule.SHORTEST_GAP)
                return None
            waiting.write(deliver_at=None, delivered_at=timezone.now())
            with _receivers_transaction(attempt, commit_mark=marking.close):
                _send(waiting, attempt)
    except Exception as error:
        try:
            return _note_failure(entry, error)
        except Exception:  # The try is counted, so the worker makes another.
            log(logging.ERROR, "Could not deliver %s", entry.signal, attempt=entry.attempt, exc_info=True)
            return False
    return True


@contextmanager
def _receivers_transaction(attempt: PaymentAttempt, *, commit_mark: Callable[[], None]) -> Iterator[None]:
    """If orders are in another database, its transaction commits first, and the delivery's mark right after."""
    shop = _shop_alias(attempt)
    with ExitStack() as blocks:
        if shop != write_alias():
            if in_transaction(shop):
                raise transaction.TransactionManagementError(f"Receivers need autocommit on {shop!r}.")
            blocks.enter_context(transaction.atomic(using=shop))
            # First in line, so that a process which dies in a receiver's callback does not deliver again.
            transaction.on_commit(commit_mark, using=shop)
            blocks.enter_context(unbroken(shop))
        blocks.enter_context(unbroken(write_alias()))
        yield


def _send(entry: HistoryEntry, attempt: PaymentAttempt) -> None:
    superseded = entry.signal in _ENDINGS and _is_superseded(entry, attempt)
    extra = {}
    if entry.signal == Event.REFUNDED:
        extra["refund"] = attempt.read_refunds().get(pk=entry.refund_id or 0)
    getattr(signals, entry.signal).send(PaymentAttempt, attempt=attempt, superseded=superseded, **extra)

    if Reason.RECEIVER_FAILED in attempt.review_reasons:
        with locked(attempt):
            _review_receivers(attempt)
    if entry.signal == Event.COMPLETED:
        attempt.report(Status.COMPLETED)


def _is_superseded(entry: HistoryEntry, attempt: PaymentAttempt) -> bool:
    has_money = Q(status=Status.COMPLETED, refunded_at=None)
    rivals = attempt.siblings().filter(Q(number__gt=attempt.number) | has_money)
    earlier_endings = HistoryEntry.current().filter(attempt=attempt, signal__in=_ENDINGS, pk__lt=entry.pk)
    return rivals.exists() or earlier_endings.exists()


def _note_failure(entry: HistoryEntry, error: Exception) -> bool:
    """Return whether the signal is done with all the same."""
    attempt = PaymentAttempt.current().get(pk=entry.attempt_id)
    words = _words_of(error, attempt)
    is_objection = isinstance(error, NeedsReview) and entry.signal == Event.COMPLETED
    with locked(attempt, entries=[entry]):
        # If it is delivered, the error came from a callback that a receiver left for the commit.
        is_delivered = entry.deliver_at is None
        if is_objection and not is_delivered:
            entry.write(deliver_at=None)
            attempt.flag({Reason.OBJECTION: words}, detail=words)
        elif not is_delivered:
            entry.write(last_error=f"{type(error).__name__}: {words}".strip())
        _review_receivers(attempt)
    if is_delivered or not is_objection:
        culprit = "A receiver or an on_commit callback" if is_delivered else "A receiver"
        log(logging.ERROR, "%s of %s failed", culprit, entry.signal, attempt=attempt, exc_info=True)
    return is_delivered or is_objection


def _review_receivers(attempt: PaymentAttempt) -> None:
    """Under the lock: keep the attempt before staff for as long as one of its signals keeps failing."""
    failing = attempt.undelivered_signals().filter(tries__gte=TRIES_BEFORE_REVIEW).first()
    is_flagged = Reason.RECEIVER_FAILED in attempt.review_reasons
    if failing and not is_flagged:
        error = f"{failing.signal}: {failing.last_error or 'The process died while it delivered.'}"
        attempt.flag({Reason.RECEIVER_FAILED: error}, detail=error)
    elif is_flagged and not failing:
        attempt.clear(Reason.RECEIVER_FAILED)
        attempt.record(Action.RECOVERED)


def undelivered_completions(attempt: PaymentAttempt) -> list[HistoryEntry]:
    return list(attempt.undelivered_signals().filter(signal=Event.COMPLETED))


def drop_completion(attempt: PaymentAttempt) -> None:
    """Under a lock that names `undelivered_completions`: the shop must not fulfil an order whose money is back."""
    for entry in undelivered_completions(attempt):
        entry.write(deliver_at=None)
    if not attempt.undelivered_signals().filter(tries__gte=TRIES_BEFORE_REVIEW).exists():
        attempt.clear(Reason.RECEIVER_FAILED)


def ask_before_capture(attempt: PaymentAttempt) -> str | None:
    """The shop's reason for refusing a claimed payment, if it has one. This question is not stored."""
    try:
        _import_receivers()
        with _in_language_of(attempt):
            signals.before_capture.send(PaymentAttempt, attempt=copy.copy(attempt), superseded=False)
    except RefusePayment as refusal:
        return _words_of(refusal, attempt)
    except Exception:
        log(logging.ERROR, "A receiver of %s failed", "before_capture", attempt=attempt, exc_info=True)
    return None


def _import_receivers() -> None:
    """Receivers are often written beside a view, which a command or a Celery worker has not yet imported."""
    get_resolver().url_patterns  # noqa: B018


def _in_language_of(attempt: PaymentAttempt) -> AbstractContextManager[None]:
    return translation.override(attempt.language or translation.get_language())


def _words_of(error: Exception, attempt: PaymentAttempt) -> str:
    words = str(TracebackException.from_exception(error))  # Unlike str(error), this cannot raise.
    return registry.redact(without_secrets(words, [attempt.national_id]), attempt.merchant)


def _shop_alias(attempt: PaymentAttempt) -> str:
    model = attempt.order_class
    return router.db_for_write(model) if model else DEFAULT_DB_ALIAS
