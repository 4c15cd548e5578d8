"""What an operation really did, read from the attempt afterwards."""

from django.contrib.messages import ERROR, INFO, SUCCESS, WARNING
from django.core.exceptions import ImproperlyConfigured
from django.utils.translation import gettext as _

from obh_django.admin import summaries
from obh_django.exceptions import CheckoutError, ReconciliationError, ServiceRefused
from obh_django.models import HistoryEntry, PaymentAttempt, Reason, Refund, RefundStatus, Status, balance
from obh_django.services import outbox
from obh_django.templatetags.obh import rials, tomans

EXPECTED_ERRORS = (CheckoutError, ImproperlyConfigured)
#: A message's level and its text.
Told = tuple[int, str]


def after(name: str, attempt: PaymentAttempt, refund: Refund | None, *, has_changed: bool) -> Told:
    """Green is only for an operation that did what it says, and left nothing to do."""
    level, text = _of_refund(name, refund) if refund else _of_operation(name, attempt, has_changed)
    return _with_its_state(attempt, level, text, is_complete=bool(refund))


def nothing_to_do(attempt: PaymentAttempt, reason: str) -> Told:
    """A check or a delivery that is no longer needed, as after a double click, is no error."""
    return _with_its_state(attempt, INFO, reason)


def _with_its_state(attempt: PaymentAttempt, level: int, text: str, *, is_complete: bool = False) -> Told:
    if attempt.needs_review:
        reasons = _(", ").join(str(Reason(reason).label) for reason in attempt.review_reasons)
        return max(level, WARNING), text + " " + _("It needs review: %(reasons)s.") % {"reasons": reasons}
    if outbox.unsent_completions(attempt):
        level = max(level, WARNING)
    return level, text if is_complete else f"{text} {summaries.of_attempt(attempt)}"


def _of_operation(name: str, attempt: PaymentAttempt, has_changed: bool) -> Told:
    if name == "check":
        return (SUCCESS, _("Checked.")) if has_changed else (INFO, _("Checked, and nothing is new."))
    if name == "close" and attempt.status == Status.COMPLETED:
        return WARNING, _("It was not closed, because it turned out to be paid.")
    if name == "close" and attempt.status != Status.ABANDONED:
        return INFO, _("There was no need to close it, because it had already ended.")
    if name == "accept" and Reason.OBJECTION in attempt.review_reasons:
        return WARNING, _(
            "You accepted the payment, but the shop's code objected. The order is not fulfilled."
        )
    done = {
        "link": _("The payment was linked."),
        "close": _("The attempt was closed."),
        "accept": _("The payment was accepted."),
        "not_received": _("The payment was taken off the books."),
        "dismiss": _("The review was dismissed."),
        "deliver": _("The signal was delivered."),
    }
    return SUCCESS, done.get(name, _("Done."))


def _of_refund(name: str, refund: Refund) -> Told:
    facts = {"amount": in_both_units(refund.amount), "left": in_both_units(balance.left(refund.attempt))}
    if refund.status == RefundStatus.PENDING:
        text = _(
            "The refund of %(amount)s was sent, and the bank has not confirmed it. Do not refund it again."
        )
        return WARNING, text % facts
    if refund.status == RefundStatus.FAILED and name == "send_refund":
        text = _("The bank refused the refund, so nothing was refunded. %(why)s")
        return ERROR, text % {"why": refund.detail}
    if refund.status == RefundStatus.FAILED:
        return SUCCESS, _("The refund of %(amount)s is recorded as failed. Left to refund: %(left)s.") % facts
    if name == "send_refund":
        return SUCCESS, _("The bank refunded %(amount)s. Left to refund: %(left)s.") % facts
    return SUCCESS, _("A refund of %(amount)s is recorded. Left to refund: %(left)s.") % facts


def changed(attempt: PaymentAttempt) -> str:
    text = _("This attempt changed while you were deciding, so nothing was done. Look at it again.")
    last = HistoryEntry.current().filter(attempt=attempt).last()
    if last is None or not last.actor:
        return text
    facts = {"what": last.get_action_display(), "who": last.actor}
    return text + " " + _("The latest in its history: %(what)s, by %(who)s.") % facts


def explain(error: Exception) -> str:
    if isinstance(error, ReconciliationError):
        return naming_buttons(str(error))
    if isinstance(error, ServiceRefused):
        return _("The provider refuses this shop. Give this to a developer: %(error)s") % {"error": error}
    if isinstance(error, ImproperlyConfigured):
        return _("A setting is wrong. Give this to a developer: %(error)s") % {"error": error}
    return _("No clear answer came, so try again later. %(error)s") % {"error": error}


def naming_buttons(text: str) -> str:
    """The services speak to developers too, and so name a function."""
    return text.replace("mark_refunded", _("“%(button)s”") % {"button": _("Mark refunded")})


def in_both_units(amount: int) -> str:
    return f"{rials(amount)} ({tomans(amount)})"
