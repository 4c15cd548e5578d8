"""Opens a session at the first bank that works, and hands its page to the customer."""

from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial

from django.db.models import Exists, QuerySet
from django.utils import timezone

from obh_django import providers
from obh_django.accounts import Account
from obh_django.models import BankSession, Origin, PaymentAttempt, Route, SessionState, Status
from obh_django.providers import Bank
from obh_django.providers.values import BankPage, Declined, Opened
from obh_django.services import calls, outages
from obh_django.services.calls import NO_ANSWER, Patience, Work

MAX_SHOWN = 10
#: A session that nobody was sent to is used for this long, which is well within any bank's patience.
SHELF_LIFE = timedelta(minutes=3)


def candidates(account: Account, gateway: str | None) -> list[Bank]:
    if gateway is None:
        return providers.default_banks(account)
    return [bank for bank in providers.banks_of(account) if bank.code == gateway]


def open_session(attempt: PaymentAttempt, origin: Origin, patience: Patience) -> Work[Opened | Declined]:
    """A bank that fails or refuses gives way at once to the next. Only the last is tried again."""
    banks = candidates(attempt.merchant, None if attempt.any_gateway else attempt.gateway)
    banks = [bank for bank in banks if bank.accepts(attempt.amount, attempt.customer_mobile)]
    if len(banks) > 1:
        banks = [bank for bank in banks if not outages.is_down(bank)] or banks

    result: Opened | Declined = Declined(
        message="No bank that can take this payment has credentials any more."
    )
    no_answer = None
    for bank in banks:
        allowed = patience if bank is banks[-1] else replace(patience, tries=1)
        try:
            one_try = partial(_open_at, bank, attempt, origin, patience.until)
            result = yield from calls.retrying(bank, one_try, allowed, attempt)
        except NO_ANSWER as error:
            no_answer = error
        if isinstance(result, Opened):
            return result
    if no_answer:
        raise no_answer
    return result


def _open_at(bank: Bank, attempt: PaymentAttempt, origin: Origin, until: float) -> Work[Opened | Declined]:
    """Each try is a new session, so a lost answer costs nothing."""
    session = attempt.read_sessions().create(attempt=attempt, bank=bank.code, created_at=timezone.now())
    purchase = session.purchase(attempt.merchant.site_url(f"callback/{session.public_id}/"))
    try:
        result = yield from calls.send(partial(bank.open, purchase, until))
    except NO_ANSWER as error:
        session.note(error)
        raise
    if isinstance(result, Declined):
        session.note(result)
        return result

    page = {"token": result.token, "page_url": result.page.url, "page_fields": result.page.fields}

    def record() -> None:
        if attempt.is_open and not attempt.claimed_at:
            also = partial(session.write, state=SessionState.OPEN, **page)
            attempt.change(origin, status=Status.PENDING, provider=bank.code, gateway=bank.code, also=also)

    attempt.retry_if_raced(record)
    return result


def open_spare(attempt: PaymentAttempt, origin: Origin, patience: Patience) -> Work[None]:
    """For a pay page that is waiting in vain. A worker can wait longer for the bank than a page."""
    is_wanted = attempt.session_wanted_at and attempt.session_wanted_at > timezone.now() - SHELF_LIFE
    can_be_paid = attempt.is_open and not attempt.claimed_at and attempt.is_fresh
    if origin.route == Route.RETRY and is_wanted and can_be_paid and not unshown(attempt).exists():
        with suppress(*NO_ANSWER):
            yield from open_session(attempt, origin, patience)


def unshown(attempt: PaymentAttempt) -> QuerySet[BankSession]:
    since = timezone.now() - SHELF_LIFE
    return attempt.read_sessions().filter(state=SessionState.OPEN, shown_at=None, created_at__gt=since)


def hand_over(attempt: PaymentAttempt, *, only_if_first: bool = False) -> BankPage | None:
    """The page of a session that no customer has had, since a bank's page may open only once."""
    shown = attempt.read_sessions().exclude(shown_at=None)
    for session in unshown(attempt).exclude(Exists(shown)) if only_if_first else unshown(attempt):
        if BankSession.current().filter(pk=session.pk, shown_at=None).update(shown_at=timezone.now()):
            if attempt.session_wanted_at:
                attempt.write(session_wanted_at=None)
            return BankPage(url=session.page_url, fields=session.page_fields)
    return None


def was_opened_within(attempt: PaymentAttempt, time: timedelta) -> bool:
    return attempt.read_sessions().filter(created_at__gt=timezone.now() - time).exists()


def is_used_up(attempt: PaymentAttempt) -> bool:
    return attempt.is_direct and attempt.read_sessions().exclude(shown_at=None).count() >= MAX_SHOWN
