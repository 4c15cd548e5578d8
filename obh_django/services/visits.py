"""What happens when a customer opens one of the app's pages. Silence is no error here, since the page reloads."""

from collections.abc import Mapping
from contextlib import suppress

from django.utils import timezone

from obh_django.exceptions import OutcomeUnknown, ServiceRefused, Trouble
from obh_django.models import BankSession, PaymentAttempt, Route, SessionState, Status
from obh_django.providers.boundary import BadCallback
from obh_django.services import bank, calls, hosted
from obh_django.services.calls import Wait
from obh_django.services.checkout import flow_of, why_not_payable
from obh_django.services.openings import BankPage

_SILENCE = (OutcomeUnknown, ServiceRefused)


def pay(attempt: PaymentAttempt) -> BankPage | None:
    """Where the customer can pay now, if anywhere."""
    flow = flow_of(attempt.by(Route.PAY))
    # The pay page has a turn of its own, since a status poll could take every one of the others.
    has_turn = bool(attempt.is_open) and calls.take_turn(attempt, "opening_at")
    if has_turn and attempt.status == Status.PENDING:
        _ask(attempt, Wait.page(attempt.merchant))  # They may have paid in an earlier tab, and not come back.
    if why_not_payable(attempt):
        return None
    with suppress(*_SILENCE):
        return flow.page_to_pay(attempt, Wait.customer(attempt.merchant) if has_turn else None)
    return None


def store_callback(session: BankSession, fields: Mapping[str, str]) -> bool:
    """Return whether it brought something new. Raises BadCallback for one that is refused."""
    session.attempt.by(Route.CALLBACK)
    try:
        return bank.hear_callback(session, fields)
    except BadCallback as problem:
        bank.note_unreadable(session, problem)
        raise


def after_callback(attempt: PaymentAttempt, is_new: bool) -> None:
    if is_new and attempt.sessions_in(SessionState.VERIFYING):
        _ask(attempt, Wait.customer(attempt.merchant))
    elif is_new or _take_turn(attempt):
        _ask(attempt, Wait.page(attempt.merchant))


def come_back(attempt: PaymentAttempt, *, may_have_paid: bool) -> bool:
    """The return page. Return whether OBH has yet to say what became of a payment that we have abandoned."""
    attempt.by(Route.RETURN)
    if attempt.is_direct:
        if _take_turn(attempt):
            _ask(attempt, Wait.page(attempt.merchant))
        return False

    now, unvisited = timezone.now(), PaymentAttempt.current().filter(pk=attempt.pk, returned_at=None)
    is_heard = True
    if attempt.can_be_synced and not attempt.returned_at and unvisited.update(returned_at=now, polled_at=now):
        is_heard = _ask(attempt, Wait.customer(attempt.merchant))
    elif _take_turn(attempt):
        is_heard = _ask(attempt, Wait.page(attempt.merchant))
    if (
        may_have_paid
        and attempt.status in (Status.PENDING, Status.ABANDONED)
        and not attempt.unconfirmed_since
    ):
        hosted.note_unconfirmed(attempt)
    return not is_heard and attempt.status == Status.ABANDONED


def poll(attempt: PaymentAttempt) -> None:
    if _take_turn(attempt.by(Route.STATUS)):
        _ask(attempt, Wait.page(attempt.merchant))


def _take_turn(attempt: PaymentAttempt) -> bool:
    return attempt.can_be_synced and calls.take_turn(attempt)


def _ask(attempt: PaymentAttempt, wait: Wait) -> bool:
    """Return False if an answer is still to come."""
    try:
        flow_of(attempt).advance(attempt, wait)
    except _SILENCE as error:
        return error.trouble is Trouble.GONE
    return True
