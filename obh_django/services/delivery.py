"""Delivers stored signals, so that each takes effect once."""

import copy
import gc
import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from traceback import TracebackException
from typing import Any

from django.db import DEFAULT_DB_ALIAS, router, transaction
from django.db.models import Q, QuerySet
from django.urls import get_resolver
from django.utils import timezone

from obh_django import signals
from obh_django.exceptions import NeedsReview
from obh_django.logs import log, redact
from obh_django.models import (
    Action,
    Announcement,
    Cause,
    HistoryEntry,
    PaymentAttempt,
    Reason,
    Route,
    Status,
    schedule,
    sql,
)
from obh_django.services.scheduling import unindexed
from obh_django.services.transactions import after_commit, in_transaction, unbroken, write_alias
from obh_django.text import one_line

FAILURES_BEFORE_REVIEW = 5
#: The `last_error` of a leased signal. It is still there after the lease if the process died.
UNFINISHED = "The delivery began and has not finished."
_ENDINGS = (Announcement.FAILED, Announcement.ABANDONED)
#: Replaced at each call to a service, in any thread. While it stands, no receiver has changed an attempt.
_latest_call = object()


@contextmanager
def delivering(route: Route, user: Any = None, note: str = "") -> Iterator[Cause]:
    """Deliver the signals that the block stores, after it has ended and its changes are committed."""
    actor = "" if user is None else one_line(user.get_username() or "", 255)
    cause = Cause(route=route, actor=actor, note="\n".join(one_line(s, 2000) for s in note.splitlines()))
    global _latest_call
    _latest_call = object()
    try:
        yield cause
    finally:
        if cause.signals:
            aliases = [_shop_alias(cause.signals[0].attempt), write_alias()]
            is_deferred = any(map(in_transaction, aliases))
            after_commit(aliases, partial(deliver, cause.signals, just_stored=not is_deferred))


def undelivered() -> QuerySet[HistoryEntry]:
    return HistoryEntry.current().filter(deliver_at__isnull=False)


def still_waiting(*ids: int) -> QuerySet[Any]:
    """These entries, if they are undelivered, for an UPDATE. `due` is their `deliver_at`."""
    return HistoryEntry.current().alias(due=unindexed("deliver_at")).filter(pk__in=ids, due__isnull=False)


def lease_signal(entry: HistoryEntry) -> bool:
    """Take the signal for this process, and count a lease that ran out as a failure."""
    now = timezone.now()
    has_died = entry.last_error == UNFINISHED and entry.deliver_at is not None and entry.deliver_at <= now
    unmoved = still_waiting(entry.pk).filter(due=entry.deliver_at)
    with delivering(Route.RETRY) as cause, transaction.atomic(using=write_alias()):
        is_ours = unmoved.update(
            deliver_at=now + schedule.LEASE, last_error=UNFINISHED, failures=entry.failures + has_died
        )
        if is_ours and has_died:
            _review_failures(_fresh(entry, lock=True), cause)
    return bool(is_ours)


def deliver(entries: list[HistoryEntry], *, just_stored: bool = False) -> list[bool]:
    """Try each signal, and any that this leads to. Return whether each try succeeded; never raise.

    `just_stored` says that the entries' attempts are as they were committed, and need not be read again.
    """
    cause = Cause(route=Route.RECEIVER, signals=list(entries))
    results = []
    for entry in cause.signals:
        try:
            succeeded = _try_delivery(entry, cause, just_stored)
        except Exception:
            log(logging.ERROR, f"Could not deliver {entry.signal}", entry.attempt, exc_info=True)
            succeeded = False
        if succeeded is not None:
            results.append(succeeded)
    return results


def failing_signals(attempt: PaymentAttempt) -> QuerySet[HistoryEntry]:
    return undelivered().filter(attempt=attempt, failures__gte=FAILURES_BEFORE_REVIEW)


def _review_failures(attempt: PaymentAttempt, cause: Cause) -> None:
    """Keep the attempt before staff for as long as one of its signals keeps failing."""
    failing = failing_signals(attempt).first()
    flagged = Reason.RECEIVER_FAILED in attempt.review_reasons
    if failing and not flagged:
        error = f"{failing.signal}: {failing.last_error}"
        attempt.change(cause, Action.FLAGGED, detail=error, flag={Reason.RECEIVER_FAILED: error})
    elif flagged and not failing:
        attempt.change(cause, Action.RECOVERED, clear=[Reason.RECEIVER_FAILED])


def _try_delivery(entry: HistoryEntry, cause: Cause, just_stored: bool) -> bool | None:
    """Return None if someone else delivered the signal first."""
    latest_call = _latest_call
    try:
        _import_receivers()
        with ExitStack() as marking:
            marking.enter_context(transaction.atomic(using=write_alias()))
            # The mark comes first: its row lock makes a rival wait, and then find nothing left to do.
            if not _claim(entry, deliver_at=None, delivered_at=timezone.now()):
                if just_stored:
                    entry.attempt.reload()  # The rival's receivers may have objected.
                return None
            is_current = just_stored and entry.signal == Announcement.COMPLETED
            attempt = _copy(entry.attempt) if is_current else _fresh(entry, lock=entry.signal in _ENDINGS)
            if Reason.RECEIVER_FAILED in attempt.review_reasons:
                attempt, is_current = _fresh(entry, lock=True), False
                _review_failures(attempt, cause)
            _send(entry, attempt, commit_mark=marking.close)
    except Exception as error:
        succeeded, is_current = _note_failure(entry, error, cause), False
    else:
        succeeded = True
    if not is_current or _latest_call is not latest_call:
        entry.attempt.reload()
    return succeeded


def _import_receivers() -> None:
    """They are often written beside a view, which a command or a Celery worker has not yet imported."""
    resolver = get_resolver()
    if "url_patterns" not in vars(resolver):
        gc.collect()  # Receivers from an import that failed halfway would run beside their new copies.
        resolver.url_patterns  # noqa: B018


def _claim(entry: HistoryEntry, **changes: object) -> bool:
    """Change the entry if it is still undelivered."""
    # Not by id alone: SQLite reuses the id of a row that was rolled back. COALESCE is `unindexed`.
    condition = "id = %s AND attempt_id = %s AND signal_name = %s AND COALESCE(deliver_at, NULL) IS NOT NULL"
    return sql.update(HistoryEntry, changes, condition, entry.pk, entry.attempt_id, str(entry.signal))


def _send(entry: HistoryEntry, attempt: PaymentAttempt, *, commit_mark: Callable[[], None]) -> None:
    signal, shop = getattr(signals, entry.signal), _shop_alias(attempt)
    if not signal.has_listeners(PaymentAttempt):
        return
    superseded = entry.signal in _ENDINGS and _is_superseded(entry, attempt)
    with ExitStack() as blocks:
        if shop != write_alias():
            if in_transaction(shop):
                raise transaction.TransactionManagementError(f"Receivers need autocommit on {shop!r}.")
            blocks.enter_context(transaction.atomic(using=shop))
            # First in line, so that a process which dies in a receiver's callback does not deliver again.
            transaction.on_commit(commit_mark, using=shop)
            blocks.enter_context(unbroken(shop))
        blocks.enter_context(unbroken(write_alias()))
        signal.send(PaymentAttempt, attempt=attempt, superseded=superseded)


def _note_failure(entry: HistoryEntry, error: Exception, cause: Cause) -> bool:
    """Return whether the signal is done with all the same."""
    message = str(TracebackException.from_exception(error))  # Unlike str(error), this cannot raise.
    with transaction.atomic(using=write_alias()):
        is_objection = isinstance(error, NeedsReview) and entry.signal == Announcement.COMPLETED
        if is_objection and _claim(entry, deliver_at=None):
            attempt, reason = _fresh(entry, lock=True), redact(message)
            attempt.change(cause, Action.FLAGGED, detail=reason, flag={Reason.OBJECTION: reason})
            _review_failures(attempt, cause)
            return True
        is_undelivered = _claim(entry, last_error=redact(f"{type(error).__name__}: {message}"))
        if is_undelivered:
            failures = HistoryEntry.current().get(pk=entry.pk).failures + 1  # Rivals may have failed too.
            _claim(entry, failures=failures, deliver_at=schedule.next_delivery(failures))
            _review_failures(_fresh(entry, lock=True), cause)
    culprit = "A receiver" if is_undelivered else "A receiver or an on_commit callback"
    log(logging.ERROR, f"{culprit} of {entry.signal} failed", entry.attempt, exc_info=True)
    return not is_undelivered


def _is_superseded(entry: HistoryEntry, attempt: PaymentAttempt) -> bool:
    rivals = PaymentAttempt.current().filter(
        Q(number__gt=attempt.number) | Q(status=Status.COMPLETED, refunded_at=None), order_id=attempt.order_id
    )
    announced = HistoryEntry.current().filter(
        attempt=attempt, signal__in=_ENDINGS, delivered_at__isnull=False
    )
    return rivals.exists() or announced.exclude(pk=entry.pk).exists()


def _copy(attempt: PaymentAttempt) -> PaymentAttempt:
    """Nothing that a receiver does to it outlives a rollback, and its order is read anew."""
    duplicate = copy.copy(attempt)
    vars(duplicate).pop("order", None)
    return duplicate


def _fresh(entry: HistoryEntry, *, lock: bool) -> PaymentAttempt:
    rows = PaymentAttempt.current()
    return (rows.select_for_update() if lock else rows).get(pk=entry.attempt_id)


def _shop_alias(attempt: PaymentAttempt) -> str:
    model = attempt.order_class
    return router.db_for_write(model) if model else DEFAULT_DB_ALIAS
