"""A payment straight through a bank: we open its sessions, and we verify its money. See `progress.Flow`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial

from django.utils import timezone

from obh_django.exceptions import CheckoutError, OutcomeUnknown
from obh_django.models import Action, Origin, PaymentAttempt, Reason, SessionState, Status, schedule
from obh_django.models.session import IN_CAPTURE, PAYABLE, UNPAID
from obh_django.providers import registry
from obh_django.providers.values import Answer, Declined
from obh_django.services import calling, pacing, results
from obh_django.services.bank import callbacks, capture, inquiries, sessions
from obh_django.services.calling import NO_ANSWER, Budget, Condition, Work
from obh_django.services.results import BankPage


def advance(attempt: PaymentAttempt, origin: Origin, budget: Budget) -> Work[Answer | None]:
    if attempt.is_trial and budget.is_public:
        return None  # Pages leave its calls to obh_check, which shows them.
    if attempt.status == Status.STARTED and attempt.is_fresh:
        answer = yield from sessions.open_session(attempt, origin, budget)
        if isinstance(answer, Declined):
            attempt.retry_if_raced(
                partial(results.record_refusal, attempt, answer, origin, asked_as=Status.STARTED)
            )
        return answer
    try:
        yield from _collect(attempt, origin, budget)
    except NO_ANSWER:
        was_open = attempt.is_open
        _end_if_over(attempt, origin)  # Not verifying makes a failure true, whatever an inquiry would say.
        if attempt.is_open or not was_open:
            raise
    _end_if_over(attempt, origin)
    return None


def _collect(attempt: PaymentAttempt, origin: Origin, budget: Budget) -> Work[None]:
    """Verify the money that is said to be paid, and then ask about any that nobody has told of."""
    callbacks.read_kept(attempt, origin)
    yield from capture.verify_all(attempt, origin, budget)
    registry.installed(attempt.provider)
    if attempt.is_open or not budget.is_public:  # No customer waits for what can only go to staff.
        yield from inquiries.ask_about(attempt, origin, budget)
        yield from capture.verify_all(attempt, origin, budget)
    if attempt.has_unread_callbacks:
        raise OutcomeUnknown(f"A callback of {attempt} cannot be read yet.", attempt=attempt)


def _end_if_over(attempt: PaymentAttempt, origin: Origin) -> None:
    def decide() -> None:
        if not attempt.is_open or attempt.provider not in registry.BANKS or attempt.has_unread_callbacks:
            return
        if any(each.state in IN_CAPTURE for each in attempt.sessions):
            return
        shown = [each for each in attempt.sessions if each.shown_at]
        # Record the bank that the customer last visited.
        provider, gateway = (shown[-1].bank,) * 2 if shown else (attempt.provider, attempt.gateway)
        end = partial(attempt.change, origin, provider=provider, gateway=gateway)
        if shown and (shown[-1].state in UNPAID or not any(each.state in PAYABLE for each in shown)):
            status = Status.CANCELLED if shown[-1].state == SessionState.CANCELLED else Status.FAILED
            end(answer=Answer(code=shown[-1].code, message=shown[-1].detail), status=status)
        elif timezone.now() >= schedule.give_up_at(attempt):
            end(status=Status.ABANDONED)

    attempt.retry_if_raced(decide)


@contextmanager
def waiting_budget(attempt: PaymentAttempt) -> Iterator[Budget]:
    bank = registry.installed(attempt.provider)(attempt.merchant)
    with Condition.of(bank).budget_for_a_waiting_page() as budget:
        yield budget


def way_to_pay(attempt: PaymentAttempt, origin: Origin, *, is_new: bool) -> BankPage | None:
    registry.installed(attempt.provider)
    ready = sessions.ready_to_show(attempt, is_new=is_new)
    is_first = not any(each.shown_at for each in attempt.sessions)
    if is_first and ready and (page := sessions.show(ready)):
        return page
    is_waiting = pacing.is_waiting(attempt)
    if pacing.take_turn(attempt):
        with suppress(*NO_ANSWER):  # The customer may have paid in an earlier session, and not come back.
            calling.run(_collect(attempt, origin, Budget.page(attempt.merchant)))
    elif not ready and sessions.was_opened_within(attempt, pacing.TURN_INTERVAL):
        return None  # Not for want of a turn alone, since a status poll may take every one.
    if not attempt.awaits_payment:
        return None
    if ready and (page := sessions.show(ready)):
        return page
    with waiting_budget(attempt) if is_waiting else nullcontext(Budget.customer(attempt.merchant)) as budget:
        if isinstance(calling.run(sessions.open_session(attempt, origin, budget)), Declined):
            raise OutcomeUnknown(f"No bank would open another session of {attempt}.", attempt=attempt)
    ready = (
        sessions.ready_to_show(attempt, is_new=True) if attempt.is_open and not attempt.claimed_at else None
    )
    return sessions.show(ready) if ready else None


def come_back(attempt: PaymentAttempt, origin: Origin, *, may_have_paid: bool) -> bool:
    if attempt.can_be_synced and attempt.status != Status.STARTED and pacing.take_turn(attempt):
        with suppress(*NO_ANSWER):
            calling.run(advance(attempt, origin, Budget.page(attempt.merchant)))
    return False


def look_before_checkout(
    attempt: PaymentAttempt, draft: PaymentAttempt, origin: Origin, *, is_resumed: bool, is_ending: bool
) -> CheckoutError | None:
    """No answer is needed, since money that is never claimed goes back, or is found later and goes to staff."""
    capture.claim(attempt, origin)
    # The pay page asks about one that is resumed. Money for other details could not pay the order as it is now.
    is_wanted = all(getattr(attempt, name) == getattr(draft, name) for name in results.TERMS)
    if is_wanted and not is_resumed and (is_ending or pacing.take_turn(attempt)):
        with suppress(*NO_ANSWER):
            calling.run(_collect(attempt, origin, Budget.page(attempt.merchant)))
    if attempt.has_unread_callbacks:
        return OutcomeUnknown(
            f"A callback of {attempt} cannot be read yet. Do not charge again.", attempt=attempt
        )
    return None


def closing(attempt: PaymentAttempt, *, by_staff: bool) -> Callable[[Origin], None]:
    def close(origin: Origin) -> None:
        # Closing a claim ends all calls about it, since verifying it later could charge the order twice.
        moves = [each.close() for each in attempt.sessions if each.state == SessionState.CLAIMED]
        # If the shop's code closes an attempt whose money may have been taken, staff are asked to check it.
        flag = {Reason.UNCONFIRMED: ""} if moves and not by_staff else {}
        attempt.change(
            origin, Action.CLOSED, moves=moves, flag=flag, status=Status.ABANDONED, claimed_at=None
        )

    return close
