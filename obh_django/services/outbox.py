"""Delivers stored events as signals, so that each takes effect once."""

import copy
import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from traceback import TracebackException
from typing import Any

from django.db import DEFAULT_DB_ALIAS, Error, router, transaction
from django.db.models import F, Q, QuerySet
from django.urls import get_resolver
from django.utils import timezone, translation

from obh_django import signals
from obh_django.exceptions import NeedsReview, RefusePayment
from obh_django.logs import log
from obh_django.models import (
    Action,
    BankSession,
    Event,
    HistoryEntry,
    Origin,
    PaymentAttempt,
    Reason,
    Refund,
    Report,
    Route,
    Status,
    balance,
    schedule,
)
from obh_django.models.base import unindexed
from obh_django.providers import registry
from obh_django.services import orders
from obh_django.services.transactions import after_commit, in_transaction, unbroken, write_alias
from obh_django.text import one_line, without_secrets

FAILURES_BEFORE_REVIEW = 5
_ENDINGS = (Event.FAILED, Event.ABANDONED)


@contextmanager
def delivering(route: Route, user: Any = None, note: str = "") -> Iterator[Origin]:
    """Deliver the events that the block stores, after it has ended and its changes are committed."""
    actor = "" if user is None else one_line(user.get_username() or "", 255)
    origin = Origin(route=route, actor=actor, note="\n".join(one_line(s, 2000) for s in note.splitlines()))
    try:
        yield origin
    finally:
        if origin.events:
            aliases = [_shop_alias(origin.events[0].attempt), write_alias()]
            after_commit(aliases, partial(_deliver_and_catch_up, origin.events))


def _deliver_and_catch_up(entries: list[HistoryEntry]) -> None:
    """A receiver, here or in a rival process, may change the attempt that the caller holds."""
    deliver(entries)
    for entry in entries:
        with suppress(Error, PaymentAttempt.DoesNotExist):  # Nothing after the commit may fail the caller.
            entry.attempt.catch_up()


def undelivered() -> QuerySet[HistoryEntry]:
    return HistoryEntry.current().filter(deliver_at__isnull=False)


def lease(entry: HistoryEntry) -> bool:
    """Take the event for this process, and count a lease that ran out as a failure."""
    now = timezone.now()
    has_died = entry.is_leased and entry.deliver_at is not None and entry.deliver_at <= now
    death = {"failures": entry.failures + 1, "last_error": "The process died while it delivered."}
    unmoved = _still_waiting(entry).filter(due=entry.deliver_at)
    with delivering(Route.RETRY) as origin, transaction.atomic(using=write_alias()):
        is_ours = unmoved.update(
            deliver_at=now + schedule.LEASE, is_leased=True, **(death if has_died else {})
        )
        if is_ours and has_died:
            _review_failures(entry, origin)
    return bool(is_ours)


def deliver(entries: list[HistoryEntry]) -> list[bool]:
    """Try each event, and any that this leads to. Return whether each try succeeded; never raise."""
    origin = Origin(route=Route.RECEIVER, events=list(entries))
    results = []
    for entry in origin.events:
        try:
            with translation.override(entry.attempt.language or translation.get_language()):
                succeeded = _try_delivery(entry, origin)
        except Exception:
            log(logging.ERROR, "Could not deliver %s", entry.signal, attempt=entry.attempt, exc_info=True)
            succeeded = False
        if succeeded is not None:
            results.append(succeeded)
    return results


def unsent_completions(attempt: PaymentAttempt) -> list[HistoryEntry]:
    return list(undelivered().filter(attempt=attempt, signal=Event.COMPLETED))


@contextmanager
def withdrawing_completion(attempt: PaymentAttempt) -> Iterator[tuple[bool, list[Reason]]]:
    """A transaction that drops an undelivered `payment_completed`. Gives whether it did, and the reasons to clear."""
    unsent = unsent_completions(attempt)
    with transaction.atomic(using=write_alias()):
        dropped = [_still_waiting(entry).update(deliver_at=None) for entry in unsent]
        # Locks the attempt, so that a delivery which succeeds now is either seen here or sees the decision.
        PaymentAttempt.current().filter(pk=attempt.pk).update(version=F("version"))
        yield any(dropped), [] if _failing(attempt).exists() else [Reason.RECEIVER_FAILED]


def _still_waiting(entry: HistoryEntry) -> QuerySet[Any]:
    # Not by id alone: SQLite reuses the id of a row that was rolled back.
    same = HistoryEntry.current().alias(due=unindexed("deliver_at"), owner=unindexed("attempt_id"))
    return same.filter(pk=entry.pk, owner=entry.attempt_id, signal=entry.signal, due__isnull=False)


def _failing(attempt: PaymentAttempt) -> QuerySet[HistoryEntry]:
    return undelivered().filter(attempt=attempt, failures__gte=FAILURES_BEFORE_REVIEW)


def _review_failures(entry: HistoryEntry, origin: Origin) -> PaymentAttempt:
    """Keep the attempt before staff for as long as one of its signals keeps failing. Return it, locked."""
    attempt = PaymentAttempt.current().select_for_update().get(pk=entry.attempt_id)
    failing = _failing(attempt).first()
    flagged = Reason.RECEIVER_FAILED in attempt.review_reasons
    if failing and not flagged:
        error = f"{failing.signal}: {failing.last_error}"
        attempt.change(origin, Action.FLAGGED, detail=error, flag={Reason.RECEIVER_FAILED: error})
    elif flagged and not failing:
        attempt.change(origin, Action.RECOVERED, clear=[Reason.RECEIVER_FAILED])
    return attempt


def _try_delivery(entry: HistoryEntry, origin: Origin) -> bool | None:
    """Return None if someone else delivered it first, or it waits for a refund."""
    try:
        _import_receivers()
        with ExitStack() as marking:
            marking.enter_context(transaction.atomic(using=write_alias()))
            # The mark comes first: its row lock makes a rival wait, and then find nothing left to do.
            if not _still_waiting(entry).update(
                deliver_at=None, delivered_at=timezone.now(), is_leased=False
            ):
                return None
            # Not locked: a checkout locks the order and then the attempt, and receivers lock the order.
            attempt = PaymentAttempt.current().get(pk=entry.attempt_id)
            has_changed = attempt.version != entry.made_version
            if entry.signal == Event.COMPLETED and has_changed and balance.is_being_refunded(attempt):
                entry.write(deliver_at=timezone.now() + schedule.LEASE, delivered_at=None)
                return None
            if Reason.RECEIVER_FAILED in attempt.review_reasons:
                attempt = _review_failures(entry, origin)
            with _receivers_transaction(attempt, commit_mark=marking.close):
                _send(entry, attempt)
    except Exception as error:
        return _note_failure(entry, error, origin)
    return True


@contextmanager
def _receivers_transaction(attempt: PaymentAttempt, *, commit_mark: Callable[[], None]) -> Iterator[None]:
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
    extra = (
        {"refund": Refund.current().get(pk=entry.refund_id or 0)} if entry.signal == Event.REFUNDED else {}
    )
    getattr(signals, entry.signal).send(PaymentAttempt, attempt=attempt, superseded=superseded, **extra)
    if entry.signal == Event.COMPLETED and attempt.is_reported:
        Report.file(attempt, Status.COMPLETED)


def _note_failure(entry: HistoryEntry, error: Exception, origin: Origin) -> bool:
    """Return whether the event is done with all the same."""
    words, row = _words_of(error, entry.attempt), _still_waiting(entry)
    with transaction.atomic(using=write_alias()):
        is_objection = isinstance(error, NeedsReview) and entry.signal == Event.COMPLETED
        if is_objection and row.update(deliver_at=None, is_leased=False):
            attempt = _review_failures(entry, origin)
            attempt.change(origin, Action.FLAGGED, detail=words, flag={Reason.OBJECTION: words})
            return True
        last_error = f"{type(error).__name__}: {words}".strip()
        if is_undelivered := row.update(failures=F("failures") + 1, last_error=last_error, is_leased=False):
            failed = HistoryEntry.current().get(pk=entry.pk)  # Rivals may have failed too.
            row.update(deliver_at=schedule.next_due(failed, timezone.now()))
            _review_failures(entry, origin)
    culprit = "A receiver" if is_undelivered else "A receiver or an on_commit callback"
    log(logging.ERROR, "%s of %s failed", culprit, entry.signal, attempt=entry.attempt, exc_info=True)
    return not is_undelivered


def ask_before_capture(session: BankSession) -> str | None:
    """The shop's reason for refusing a claimed payment, if it has one. This question is not stored."""
    try:
        _import_receivers()
        if signals.before_capture.has_listeners(PaymentAttempt) and not session.read_open_verifies():
            attempt = copy.copy(session.attempt)
            vars(attempt).pop("order", None)
            with translation.override(attempt.language or translation.get_language()):
                signals.before_capture.send(PaymentAttempt, attempt=attempt, superseded=False)
    except RefusePayment as refusal:
        return _words_of(refusal, session.attempt)
    except Exception:
        log(
            logging.ERROR, "A receiver of %s failed", "before_capture", attempt=session.attempt, exc_info=True
        )
    return None


def _import_receivers() -> None:
    """Receivers are often written beside a view, which a command or a Celery worker has not yet imported."""
    get_resolver().url_patterns  # noqa: B018


def _words_of(error: Exception, attempt: PaymentAttempt) -> str:
    words = str(TracebackException.from_exception(error))  # Unlike str(error), this cannot raise.
    return registry.redact(without_secrets(words, [attempt.national_id]), attempt.merchant)


def _is_superseded(entry: HistoryEntry, attempt: PaymentAttempt) -> bool:
    has_money = Q(status=Status.COMPLETED, refunded_at=None)
    rivals = orders.siblings(attempt).filter(Q(number__gt=attempt.number) | has_money)
    earlier_endings = HistoryEntry.current().filter(attempt=attempt, signal__in=_ENDINGS, pk__lt=entry.pk)
    return rivals.exists() or earlier_endings.exists()


def _shop_alias(attempt: PaymentAttempt) -> str:
    model = attempt.order_class
    return router.db_for_write(model) if model else DEFAULT_DB_ALIAS
