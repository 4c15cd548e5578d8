"""Opens a session at the first bank that works, and gives its page to the customer."""

from dataclasses import replace
from datetime import timedelta
from functools import partial

from django.utils import timezone

from obh_django.exceptions import OutcomeUnknown, Trouble
from obh_django.models import BankSession, Origin, PaymentAttempt, SessionState, Status
from obh_django.providers import Declined, Opened, registry
from obh_django.services.bank import choice
from obh_django.services.calling import NO_ANSWER, Budget, Condition, Round, Work
from obh_django.services.results import BankPage

#: A session that nobody was sent to is used for this long, which is well within any bank's patience.
SHELF_LIFE = timedelta(minutes=3)


def open_session(attempt: PaymentAttempt, origin: Origin, budget: Budget) -> Work[Opened | Declined]:
    """A bank that fails or refuses gives way at once to the next. Only the last is tried again."""
    registry.installed(attempt.provider)
    candidates = Condition.of_each(choice.banks_for(attempt, registry.banks_of(attempt.merchant)))
    candidates = [each for each in candidates if each.would_open()] or candidates

    result: Opened | Declined = Declined(
        message="No bank that can take this payment has credentials any more."
    )
    no_answer = None
    for known in candidates:
        allowed = budget if known is candidates[-1] else replace(budget, tries=1)
        calls = Round(known.provider, "open", allowed, attempt, known)
        try:
            result = yield from calls.retrying(partial(_open_once, calls, attempt, origin))
        except NO_ANSWER as error:
            no_answer = error
        if isinstance(result, Opened):
            return result
    if no_answer:
        raise no_answer
    return result


def _open_once(calls: Round, attempt: PaymentAttempt, origin: Origin) -> Work[Opened | Declined]:
    """Each try is a new session, so a lost answer costs nothing."""
    bank = calls.provider.code
    session = attempt.read_sessions().create(attempt=attempt, bank=bank, created_at=timezone.now())
    callback_url = attempt.merchant.site_url(f"callback/{session.public_id}/")
    try:
        result: Opened | Declined = yield from calls.once(session.purchase(callback_url))
    except NO_ANSWER as error:
        session.note(error)
        if isinstance(error, OutcomeUnknown) and error.trouble is Trouble.UNCLEAR:
            error.trouble = Trouble.DECLINED
        raise
    if isinstance(result, Declined):
        session.note(result)
        return result
    opening = session.open(result)

    def record() -> None:
        if attempt.is_open and not attempt.claimed_at:
            attempt.change(origin, moves=[opening], status=Status.PENDING, provider=bank, gateway=bank)

    attempt.retry_if_raced(record)
    return result


def ready_to_show(attempt: PaymentAttempt, *, is_new: bool) -> BankSession | None:
    """A session that no customer has had, since a bank's page may open only once."""
    since = timezone.now() - SHELF_LIFE
    for session in reversed(attempt.sessions):
        if session.state == SessionState.OPEN and not session.shown_at and session.created_at > since:
            # Its bank may have stopped verifying since it was opened.
            bank = registry.installed(session.bank)(attempt.merchant)
            return session if is_new or attempt.is_trial or not Condition.of(bank).verify_error else None
    return None


def show(session: BankSession) -> BankPage | None:
    """None if another tab has just had it."""
    session.shown_at = timezone.now()
    if not BankSession.current().filter(pk=session.pk, shown_at=None).update(shown_at=session.shown_at):
        return None
    return BankPage(url=session.page_url, fields=session.page_fields)


def was_opened_within(attempt: PaymentAttempt, time: timedelta) -> bool:
    return attempt.read_sessions().filter(created_at__gt=timezone.now() - time).exists()
