"""What happens when a customer opens one of the app's pages, and what they should then be told."""

import logging
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass

from django.core.exceptions import ImproperlyConfigured

from obh_django.exceptions import (
    CheckoutError,
    OrderAlreadyPaid,
    OutcomeUnknown,
    PaymentConflict,
    ServiceRefused,
    Trouble,
)
from obh_django.logs import log
from obh_django.models import BankSession, Origin, PaymentAttempt, Route, Situation, Status, situations
from obh_django.models.session import IN_CAPTURE
from obh_django.providers import registry
from obh_django.services import orders, pacing, progress
from obh_django.services.bank import callbacks
from obh_django.services.calling import NO_ANSWER, Budget, Condition
from obh_django.services.checkout import note_offered, why_not_payable
from obh_django.services.outbox import deliver, delivering, undelivered
from obh_django.services.results import BankPage


@dataclass(frozen=True)
class Visit:
    #: The attempt to tell of. For an order that is paid or held, it is the one that pays or holds it.
    attempt: PaymentAttempt
    situation: Situation
    #: The session that this tab came back from.
    session: BankSession | None = None
    #: Where to send the customer, if they may pay.
    bank_page: BankPage | None = None


def pay(attempt: PaymentAttempt) -> Visit:
    is_new = attempt.status == Status.STARTED
    with delivering(Route.PAY) as origin:
        if is_new:
            _send(attempt, origin)
        obstacle = why_not_payable(attempt) if attempt.is_open else None
        if attempt.is_open and obstacle is None:
            if visit := _way_to_pay(attempt, origin, is_new=is_new):
                return visit
        elif isinstance(obstacle, OutcomeUnknown) and not is_new:
            _ask(attempt, origin)  # It is too late to pay, but the customer may have paid and closed the tab.
    if isinstance(obstacle, OrderAlreadyPaid | PaymentConflict):
        attempt = obstacle.attempt or attempt
    return _tell(attempt)


def _way_to_pay(attempt: PaymentAttempt, origin: Origin, *, is_new: bool) -> Visit | None:
    """None if the attempt turns out to be no longer payable."""
    situation = Situation.CONNECTING
    try:
        if page := progress.flow_of(attempt).way_to_pay(attempt, origin, is_new=is_new):
            note_offered(attempt)
            return Visit(attempt, Situation.UNFINISHED, bank_page=page)
    except (OutcomeUnknown, ServiceRefused) as error:
        situation = Situation.CONNECTING if error.trouble is Trouble.CROWDED else Situation.UNAVAILABLE
    except ImproperlyConfigured as error:
        log(logging.ERROR, "A setting is unusable: %s", str(error), attempt=attempt)
        situation = Situation.UNAVAILABLE
    return Visit(attempt, situation) if attempt.awaits_payment else None


def can_pay(attempt: PaymentAttempt) -> bool:
    """Whether its pay page would try to send the customer to a bank."""
    try:
        if attempt.is_direct:
            registry.installed(attempt.provider)
        is_usable = attempt.awaits_payment and attempt.is_fresh and not attempt.is_used_up
    except ImproperlyConfigured:
        return False
    return is_usable and not orders.blocker(orders.siblings(attempt))


def is_bank_at_fault(attempt: PaymentAttempt) -> bool:
    """For a payment that is unavailable. Otherwise the shop's settings are, or the bank is up and cannot verify."""
    with suppress(ImproperlyConfigured):
        for provider in registry.in_use(attempt.merchant):
            if provider.code == attempt.provider:
                return Condition.of(provider).state not in ("refused", "cannot_verify")
    return False


def _send(attempt: PaymentAttempt, origin: Origin) -> None:
    is_waiting = pacing.is_waiting(attempt)
    if pacing.take_turn(attempt):
        first = nullcontext(Budget.customer(attempt.merchant))
        with (
            progress.flow_of(attempt).waiting_budget(attempt) if is_waiting else first as budget,
            suppress(*NO_ANSWER),
        ):
            progress.sync(attempt, origin, budget)


def come_back(attempt: PaymentAttempt, *, may_have_paid: bool, session: BankSession | None = None) -> Visit:
    """The return from a hosted payment, and every later look of a page that is waiting."""
    with delivering(Route.RETURN) as origin:
        is_unheard = progress.flow_of(attempt).come_back(attempt, origin, may_have_paid=may_have_paid)
    visit = _after_the_bank(attempt, origin, session)
    # Until the provider answers, "not paid" would be a guess that invites a second payment.
    return (
        Visit(attempt, Situation.CONFIRMING)
        if is_unheard and visit.situation in situations.PLAINLY_UNPAID
        else visit
    )


def call_back(session: BankSession, fields: Mapping[str, str]) -> Visit:
    """Raises `BadCallback` for one that is refused."""
    attempt = session.attempt
    with delivering(Route.CALLBACK) as origin:
        # The real callback may look just like a forged one that came first, and its claim would use up the turn.
        has_turn = bool(session.callbacks) and _take_turn(attempt)
        is_new = callbacks.record(session, fields, origin)
        has_turn = has_turn or _take_turn(attempt)
        has_money = is_new and session.latest().state in IN_CAPTURE
        if is_new or has_turn:
            with suppress(*NO_ANSWER):
                progress.sync(
                    attempt, origin, (Budget.customer if has_money else Budget.page)(attempt.merchant)
                )
    return _after_the_bank(attempt, origin, session)


def poll(attempt: PaymentAttempt) -> None:
    with delivering(Route.STATUS) as origin:
        _ask(attempt, origin)


def _ask(attempt: PaymentAttempt, origin: Origin) -> None:
    with suppress(*NO_ANSWER):
        if _take_turn(attempt):
            progress.sync(attempt, origin, Budget.page(attempt.merchant))


def _take_turn(attempt: PaymentAttempt) -> bool:
    return attempt.can_be_synced and pacing.take_turn(attempt)


def instead_of_checkout(error: CheckoutError) -> Visit:
    """For a checkout that found its order paid, held, being paid, or impossible to check."""
    attempt = error.attempt
    assert attempt is not None
    visit = as_stored(attempt)
    is_unchecked = attempt.is_open and visit.situation in (
        Situation.READY,
        Situation.UNFINISHED,
        Situation.EXPIRED,
    )
    return Visit(attempt, Situation.TRY_AGAIN) if is_unchecked else visit


def as_stored(attempt: PaymentAttempt, session: BankSession | None = None) -> Visit:
    """What the database says now. It makes no call, changes nothing, and needs no setting."""
    attempt.reload()
    return _tell(attempt, session)


def _after_the_bank(attempt: PaymentAttempt, origin: Origin, session: BankSession | None) -> Visit:
    # Another process recorded the money, and is still delivering or has died. Its receivers may yet object.
    if attempt.pays_order and not origin.events:
        deliver(
            list(undelivered().filter(attempt=attempt, failures=0, is_leased=False).select_related("attempt"))
        )
        attempt.reload()
    return _tell(attempt, session)


def _tell(attempt: PaymentAttempt, session: BankSession | None = None) -> Visit:
    session = session and session.latest()
    situation = situations.of_session(session) if session else situations.of_attempt(attempt)
    return Visit(attempt, situation, session)
