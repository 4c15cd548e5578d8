"""What staff can do to an attempt, from the button to the message that says what came of it."""

import logging
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from django.contrib import admin, messages
from django.contrib.messages import ERROR, INFO, SUCCESS, WARNING
from django.core.exceptions import ImproperlyConfigured
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from obh_django import dates
from obh_django.admin import advice, forms, pages, rows
from obh_django.admin.pages import Attempts
from obh_django.admin.rows import in_both_units
from obh_django.exceptions import CheckoutError
from obh_django.logs import log
from obh_django.models import (
    Action,
    Event,
    HistoryEntry,
    PaymentAttempt,
    Reason,
    Refund,
    RefundStatus,
    Status,
)
from obh_django.services import refunds, staff

MOST_AT_ONCE = 100
#: With one slow call on top, this stays below a web server's 30 s.
SECONDS_PER_REQUEST = 15

#: A message's level and its text.
Message = tuple[int, str]


@dataclass(frozen=True, kw_only=True)
class Button:
    label: Any
    permission: str = "reconcile"
    #: Says why it does not apply to an attempt, or returns None.
    obstacle: Callable[[PaymentAttempt], str | None]
    run: Callable[..., Message]
    #: A button with a form is a decision. Its page shows `warning` and takes a note.
    form: type[forms.DecisionForm] | None = None
    warning: Any = ""


# Each action. A decision passes its `user`, `note` and `version` on to the service.


def _check(attempt: PaymentAttempt, user: Any) -> Message:
    if staff.check_now(attempt, user=user).version == attempt.version:
        return INFO, gettext("Checked, and nothing is new.")
    return SUCCESS, gettext("Checked.")


def _deliver(attempt: PaymentAttempt, user: Any) -> Message:
    staff.deliver_now(attempt, user=user)
    return SUCCESS, gettext("The signal was delivered.")


def _link(attempt: PaymentAttempt, **decision: Any) -> Message:
    staff.link_payment(attempt, **decision)
    return SUCCESS, gettext("The payment was linked.")


def _close(attempt: PaymentAttempt, **decision: Any) -> Message:
    status = staff.close_attempt(attempt, **decision).status
    if status == Status.COMPLETED:
        return WARNING, gettext("It was not closed, because it turned out to be paid.")
    if status != Status.ABANDONED:
        return INFO, gettext("There was no need to close it, because it had already ended.")
    return SUCCESS, gettext("The attempt was closed.")


def _accept(attempt: PaymentAttempt, **decision: Any) -> Message:
    if Reason.OBJECTION in PaymentAttempt.reread(staff.accept_payment(attempt, **decision)).review_reasons:
        text = gettext("You accepted the payment, but the shop's code objected. The order is not fulfilled.")
        return WARNING, text
    return SUCCESS, gettext("The payment was accepted.")


def _mark_not_received(attempt: PaymentAttempt, **decision: Any) -> Message:
    staff.mark_not_received(attempt, **decision)
    return SUCCESS, gettext("The payment was taken off the books.")


def _dismiss(attempt: PaymentAttempt, **decision: Any) -> Message:
    staff.dismiss_review(attempt, **decision)
    return SUCCESS, gettext("The review was dismissed.")


def _send_refund(attempt: PaymentAttempt, amount: int, **decision: Any) -> Message:
    earlier = attempt.read_refunds().count()
    after = refunds.refund_payment(attempt, amount=amount, **decision)
    refund = after.read_refunds()[earlier]  # `version` let no other refund in before it.
    if refund.status == RefundStatus.FAILED:
        return ERROR, gettext("The gateway did not make the refund. %(why)s") % {"why": refund.detail}
    if refund.status == RefundStatus.PENDING:
        text = gettext("The refund of %(amount)s was sent, and the gateway has not confirmed it.")
        return WARNING, text % _sums(amount, after)
    text = gettext("The gateway refunded %(amount)s. Left to refund: %(left)s.")
    return SUCCESS, text % _sums(amount, after)


def _mark_refunded(attempt: PaymentAttempt, amount: int, **decision: Any) -> Message:
    after = refunds.mark_refunded(attempt, amount=amount or None, **decision)
    text = gettext("A refund of %(amount)s is recorded. Left to refund: %(left)s.")
    return SUCCESS, text % _sums(amount, after)


def _settle_refund(attempt: PaymentAttempt, refund: Refund, succeeded: bool, **decision: Any) -> Message:
    after = refunds.settle_refund(refund, succeeded=succeeded, **decision)
    if succeeded:
        text = gettext("A refund of %(amount)s is recorded. Left to refund: %(left)s.")
    else:
        text = gettext("The refund of %(amount)s is recorded as failed. Left to refund: %(left)s.")
    return SUCCESS, text % _sums(refund.amount, after)


def _sums(amount: int, after: PaymentAttempt) -> dict[str, str]:
    return {"amount": in_both_units(amount), "left": in_both_units(after.left_to_refund)}


def _why_not_send(attempt: PaymentAttempt) -> str | None:
    problem = refunds.why_not_send(attempt) or _why_not_mark(attempt)
    return problem or refunds.why_the_bank_cannot(attempt, attempt.left_to_refund)


def _why_not_mark(attempt: PaymentAttempt) -> str | None:
    if attempt.refunding_sum and not attempt.left_to_refund:
        return gettext("A refund of this payment is pending. Settle that first.")
    return refunds.why_not_refund(attempt)


def _why_not_settle(attempt: PaymentAttempt) -> str | None:
    return None if attempt.refunding_sum else gettext("No refund of this payment is pending.")


BUTTONS = {
    "check": Button(label=_("Check now"), permission="check", obstacle=staff.why_not_check, run=_check),
    "link": Button(
        label=_("Link a payment"),
        obstacle=staff.why_not_link,
        run=_link,
        form=forms.LinkForm,
        warning=_(
            "The payment becomes this attempt's for good. If it is completed, it may pay the order at once."
        ),
    ),
    "close": Button(
        label=_("Close the attempt"),
        obstacle=staff.why_not_close,
        run=_close,
        form=forms.CloseForm,
        warning=_("The shop stops waiting, and the customer can pay again. No money moves."),
    ),
    "accept": Button(
        label=_("Accept the payment"),
        obstacle=staff.why_not_accept,
        run=_accept,
        form=forms.DecisionForm,
        warning=_("This money will pay its order, and the shop will fulfil it."),
    ),
    "settle_refund": Button(
        label=_("Settle the refund"),
        obstacle=_why_not_settle,
        run=_settle_refund,
        form=forms.SettleRefundForm,
        warning=_(
            "Look in the gateway's panel first, and wait if it shows the refund as still under way. "
            "If you call a refund failed that the gateway made, the customer could be refunded twice."
        ),
    ),
    "send_refund": Button(
        label=_("Refund through the gateway"),
        permission="refund",
        obstacle=_why_not_send,
        run=_send_refund,
        form=forms.RefundForm,
        warning=_("The gateway returns this money to the customer. This cannot be undone."),
    ),
    "refund": Button(
        label=_("Mark refunded"),
        obstacle=_why_not_mark,
        run=_mark_refunded,
        form=forms.MarkRefundedForm,
        warning=_("This moves no money, and cannot be undone. Return the money first, then record it here."),
    ),
    "not_received": Button(
        label=_("Mark as never received"),
        obstacle=staff.why_not_mark_not_received,
        run=_mark_not_received,
        form=forms.NotReceivedForm,
        warning=_(
            "Do this only if the gateway's panel does not show this payment as paid. "
            "The attempt fails and leaves the books, and no money moves. This cannot be undone."
        ),
    ),
    "dismiss": Button(
        label=_("Dismiss the review"),
        obstacle=staff.why_not_dismiss,
        run=_dismiss,
        form=forms.DismissForm,
        warning=_("This moves no money, and adds none to the books. Say in the note what you found and did."),
    ),
    "deliver": Button(label=_("Deliver the signal now"), obstacle=staff.why_not_deliver, run=_deliver),
}


# From an attempt's page.


def press(
    model_admin: "admin.ModelAdmin[Any]", request: HttpRequest, attempt: PaymentAttempt, name: str
) -> HttpResponse | None:
    """Return the page that asks for confirmation, or None once a message says what came of it."""
    button = BUTTONS[name]
    if button.form is None:
        message = _perform(request, name, attempt)
    elif request.POST.get("version") != str(attempt.version):
        message = _has_changed(attempt)
    elif problem := button.obstacle(attempt):
        message = ERROR, problem
    elif (form := button.form(attempt, request.POST)).is_valid():
        message = _perform(request, name, attempt, version=attempt.version, **form.cleaned_data)
    else:
        context = {**rows.describe([attempt])[0], **form.preview(), "refunds": advice.refunds_of(attempt)}
        return pages.render(
            model_admin, request, form.page, button.label, name=name, button=button, form=form, **context
        )
    messages.add_message(request, *message)
    return None


def _perform(request: HttpRequest, name: str, attempt: PaymentAttempt, **decision: Any) -> Message:
    """Green is only for an action that did what it says, and left nothing to do."""
    button = BUTTONS[name]
    try:
        if problem := button.obstacle(attempt):
            level, text = INFO, problem  # As after a double click on a check.
        else:
            level, text = button.run(attempt, user=request.user, **decision)
    except (CheckoutError, ImproperlyConfigured) as error:
        has_changed = getattr(error, "code", None) == "changed"
        return _has_changed(attempt) if has_changed else (ERROR, advice.of_error(error))
    except Exception:
        log(logging.ERROR, "The admin's action %s failed", name, attempt=attempt, exc_info=True)
        return ERROR, gettext("An unexpected error was logged. Look at the attempt before you try again.")

    attempt.reload()
    if attempt.needs_review:
        reasons = gettext(", ").join(str(Reason(reason).label) for reason in attempt.review_reasons)
        state = gettext("It needs review: %(reasons)s.") % {"reasons": reasons}
    else:
        state = advice.summary(attempt)
    if attempt.needs_review or attempt.undelivered_signals().filter(signal=Event.COMPLETED).exists():
        level = max(level, WARNING)
    return level, f"{text} {state}"


def _has_changed(attempt: PaymentAttempt) -> Message:
    """After a double click this is all that staff see, so it must not say that nothing was done."""
    text = gettext(
        "This attempt had already changed, so your last click did nothing. Look at it before you act again."
    )
    decisions = HistoryEntry.current().filter(attempt=attempt).exclude(note="").exclude(action=Action.FLAGGED)
    if last := decisions.select_related("refund").last():
        what = last.get_action_display()
        if last.refund:
            what += gettext(", ") + in_both_units(last.refund.amount)
        facts = {
            "what": what,
            "who": last.actor or last.get_route_display(),
            "when": dates.display(last.created_at),
        }
        text += " " + gettext("The latest decision: %(what)s, by %(who)s at %(when)s.") % facts
    return WARNING, text


# From the list. No action here is a decision on money.


@admin.action(description=_("Check now"), permissions=["check"])
def check(model_admin: "admin.ModelAdmin[Any]", request: HttpRequest, selection: Attempts) -> None:
    _for_each(request, _chosen(request, selection), lambda attempt: _perform(request, "check", attempt))


@admin.action(description=_("Deliver the signal now"), permissions=["reconcile"])
def deliver(model_admin: "admin.ModelAdmin[Any]", request: HttpRequest, selection: Attempts) -> None:
    _for_each(request, _chosen(request, selection), lambda attempt: _perform(request, "deliver", attempt))


@admin.action(description=_("Close the attempt"), permissions=["reconcile"])
def close(
    model_admin: "admin.ModelAdmin[Any]", request: HttpRequest, selection: Attempts
) -> HttpResponse | None:
    if not (attempts := _chosen(request, selection)):
        return None
    button, form = BUTTONS["close"], forms.DecisionForm(attempts[0], request.POST)
    if not form.is_valid():
        listed = [
            row | {"obstacle": _why_not_close_with_others(row["attempt"])} for row in rows.describe(attempts)
        ]
        return pages.render(
            model_admin, request, "close_several", button.label, button=button, form=form, rows=listed
        )

    def close_one(attempt: PaymentAttempt) -> Message:
        if request.POST.get(f"version-{attempt.pk}") != str(attempt.version):
            return _has_changed(attempt)
        if problem := _why_not_close_with_others(attempt):
            return ERROR, problem
        return _perform(request, "close", attempt, version=attempt.version, **form.cleaned_data)

    _for_each(request, attempts, close_one)
    return None


def _why_not_close_with_others(attempt: PaymentAttempt) -> str | None:
    if attempt.claim:
        return gettext("The gateway may have kept this money, so decide on the attempt's own page.")
    return staff.why_not_close(attempt)


def _chosen(request: HttpRequest, selection: Attempts) -> list[PaymentAttempt]:
    attempts = list(selection[: MOST_AT_ONCE + 1])
    if len(attempts) <= MOST_AT_ONCE:
        return attempts
    problem = gettext("Select no more than %(count)s for this action.")
    messages.error(request, problem % {"count": dates.local_digits(MOST_AT_ONCE)})
    return []


def _for_each(
    request: HttpRequest, attempts: list[PaymentAttempt], act: Callable[[PaymentAttempt], Message]
) -> None:
    """Give one message for each kind of result."""
    deadline = time.monotonic() + SECONDS_PER_REQUEST
    out_of_time = WARNING, gettext("Time ran out. Select these again: they are the last of the list.")
    results = Counter(act(each) if time.monotonic() < deadline else out_of_time for each in attempts)
    for (level, text), count in results.items():
        if len(attempts) > 1:
            counts = {"count": dates.local_digits(count), "total": dates.local_digits(len(attempts))}
            text = gettext("%(count)s of %(total)s: %(result)s") % {**counts, "result": text}
        messages.add_message(request, level, text)
