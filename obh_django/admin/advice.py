"""What an attempt's page says is true of the money, and what to do. No advice may move the same money twice."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from django.core.exceptions import ImproperlyConfigured
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from obh_django import dates
from obh_django.admin.rows import has_lost_its_order, in_both_units
from obh_django.amounts import rials
from obh_django.books.numbers import labelled
from obh_django.exceptions import ReconciliationError, ServiceRefused
from obh_django.models import (
    Action,
    BankSession,
    Event,
    HistoryEntry,
    PaymentAttempt,
    Reason,
    Refund,
    SessionState,
    Status,
    Why,
)
from obh_django.models.attempt import blocker
from obh_django.services import staff

# What to find in a gateway's panel.

Numbers = list[tuple[str, str]]
#: A session has these before its customer's browser brings anything back.
_OF_OPENING = ("order_number", "token")


@dataclass(frozen=True, kw_only=True)
class Lookup:
    """A payment, or one of its refunds, as its gateway knows it. No other number can be found in the panel."""

    session: BankSession
    numbers: Numbers
    amount: int
    time: str
    refund: Refund | None = None
    refund_numbers: Numbers = field(default_factory=list)
    refund_time: str = ""


def refunds_of(attempt: PaymentAttempt) -> list[tuple[Refund, Numbers]]:
    return [(each, labelled(each.numbers)) for each in attempt.read_refunds()]


def look_up_payment(session: BankSession, *, trusts_receipt: bool) -> Lookup:
    """A receipt that is in doubt may be another payment's, which staff would find paid."""
    from_opening = {name: value for name, value in session.numbers.items() if name in _OF_OPENING}
    return Lookup(
        session=session,
        numbers=labelled(session.numbers if trusts_receipt else from_opening),
        amount=session.received_amount or session.attempt.amount,
        time=_as_in_panels(session.called_back_at or session.created_at),
    )


def look_up_refund(refund: Refund) -> Lookup:
    """By its payment too: it may have no number of its own, and one that was not made is found by none."""
    [session] = refund.attempt.sessions_in(SessionState.TAKEN)
    return replace(
        look_up_payment(session, trusts_receipt=True),
        refund=refund,
        refund_numbers=labelled(refund.numbers),
        refund_time=_as_in_panels(refund.created_at),
    )


def _as_in_panels(moment: datetime) -> str:
    """A panel keeps Tehran's time and the Jalali calendar, whatever the site's zone and language."""
    in_tehran = moment.astimezone(ZoneInfo("Asia/Tehran")).replace(tzinfo=None)
    return dates.local_digits(dates.jalali(in_tehran).replace("-", "/"))


# Reviews.

_FIND_AND_LINK = _(
    "Look up this attempt's order id in OBH's dashboard. If that payment belongs to this order, link it. "
    "If not, close this attempt, and the customer can pay again."
)
_CHECK_OR_CLOSE = _(
    "Check with OBH again. If nothing changes, close this attempt, and the customer can pay again."
)
_ACCEPT_OR_REFUND = _(
    "If the order can still be fulfilled for this money, accept the payment. If not, return the money."
)
_SETTLE_FIRST = _("A refund of this payment is pending. Settle that first.")

#: What happened, and what to do unless `_what_to_do` knows better.
_REVIEWS: dict[str, tuple[Any, Any]] = {
    Reason.IDEMPOTENCY_CONFLICT: (
        _(
            "OBH has seen this attempt's key before, with another request. "
            "A restored database or a copy of this site can cause that."
        ),
        _FIND_AND_LINK,
    ),
    Reason.ORDER_CONFLICT: (
        _("OBH already has a payment under this order id, with other details."),
        _FIND_AND_LINK,
    ),
    Reason.OTHER_CONFLICT: (
        _("OBH refused the request because of a payment that it already has."),
        _FIND_AND_LINK,
    ),
    Reason.NOT_FOUND: (
        _("OBH no longer shows this payment. It was deleted, or the service key is now another service's."),
        _CHECK_OR_CLOSE,
    ),
    Reason.MISMATCH: (
        _("The payment differs from what this attempt asked for, so it does not pay the order."),
        _CHECK_OR_CLOSE,
    ),
    Reason.LATE: (
        _("The customer paid after the shop had stopped waiting for this attempt."),
        _ACCEPT_OR_REFUND,
    ),
    Reason.DUPLICATE: (_("This money arrived when the order was already paid."), _ACCEPT_OR_REFUND),
    Reason.OBJECTION: (
        _("The money arrived, but the shop's code declined to fulfil the order."),
        _("Put the order right and accept the payment, or return the money."),
    ),
    Reason.UNLINKED: (
        _("OBH reported a completed payment under this order id, and it is not attached to any attempt."),
        _(
            "Link it if it belongs to this attempt. Otherwise settle it in OBH's dashboard, then dismiss it here."
        ),
    ),
    Reason.RECEIVER_FAILED: (
        _(
            "The shop's code fails each time that it is told about this attempt, so the order may be out of date."
        ),
        _("Give a developer the error below. Once it is mended, deliver the signal, or wait up to an hour."),
    ),
    Reason.UNCONFIRMED: (
        _("The customer came back from the gateway and may have paid, but the payment was never confirmed."),
        _(
            "Look up the reference in OBH's dashboard. If it is not paid there, dismiss the review. "
            "If it is paid and does not show here, settle it with the customer first."
        ),
    ),
    Reason.UNREADABLE: (
        _("OBH can no longer be asked about this payment, and the customer may have paid it."),
        _(
            "Look up the reference in OBH's dashboard, or ask OBH. If it was paid, fulfil the order by hand "
            "or return the money. Then dismiss the review."
        ),
    ),
    Reason.UNCLEAR: (
        _(
            "The customer paid, and the gateway has not said whether it kept the money. "
            "The shop is still asking, and until it knows the customer cannot pay again."
        ),
        _(
            "First find the payment below in the gateway's panel. If the money went back, close this attempt. "
            "If the gateway kept it, leave the attempt open: it is paid as soon as the gateway answers. "
            "If that cannot wait, first close the attempt, which ends the asking. "
            "Then return the money from the panel."
        ),
    ),
    Reason.REPLAYED: (
        _("The gateway says that this receipt was used before, so the money may belong to another payment."),
        _(
            "Find the payment below in the gateway's panel. "
            "If it was not paid there, no money came: return nothing, and press “Mark as never received”."
        ),
    ),
    Reason.STRAY: (
        _(
            "The gateway kept a payment that this attempt could no longer hold. It is not in the books, "
            "and the order can take no new payment meanwhile."
        ),
        _(
            "Find the payment below in the gateway's panel, and return it from there. "
            "Then dismiss the review. The refund buttons here are never for this money."
        ),
    ),
    Reason.REFUND_UNCLEAR: (
        _("A refund was sent, and the gateway has not said whether it made it. It is never sent again."),
        _(
            "Do not refund it again. Find the payment below in the gateway's panel, and see whether it has "
            "this refund. Then press “Settle the refund”, and say what you found."
        ),
    ),
    Reason.REFUND_FAILED: (
        _("A refund was not made, so the customer may be waiting for that money."),
        _(
            "If “Refunds” shows that money as returned since, dismiss the review. "
            "If it was returned in another way and is not listed, press “Mark refunded”. "
            "Otherwise return it once: a refund of the same amount ends this review."
        ),
    ),
    Reason.REPORT_REFUSED: (
        _("OBH refused the report of this payment. The money and the order are not affected."),
        _(
            "The report is not sent again. Give OBH the reference and the answer below, then dismiss the review."
        ),
    ),
    Reason.DELIVERY_REFUSED: (
        _("This was bought on credit, and the gateway refused to hear that the goods were handed over."),
        _("Record the delivery in the gateway's panel, or ask the gateway to. Then dismiss the review."),
    ),
}
#: At a gateway, "Never confirmed" is about a claim that the shop's code closed, or about an extra payment.
_CLOSED_UNCONFIRMED = (
    _REVIEWS[Reason.UNCONFIRMED][0],
    _(
        "Find the payment below in the gateway's panel. If the gateway kept the money, return it from there. "
        "Then dismiss the review."
    ),
)
_EXTRA_UNCONFIRMED = (
    _(
        "The customer may have made a payment that cannot pay the order. This gateway would keep it, "
        "and has not confirmed it. The shop is still asking."
    ),
    _(
        "Return nothing yet: once the gateway answers, this page says what to do. If that cannot wait, "
        "first dismiss the review, which ends the asking. Then find the payment below in the gateway's panel, "
        "and return it from there if it was kept."
    ),
)
_ABOUT_MONEY = (Reason.MISMATCH, Reason.LATE, Reason.DUPLICATE, Reason.OBJECTION)


def reviews(attempt: PaymentAttempt, buttons: Collection[str], *, may_decide: bool) -> list[dict[str, Any]]:
    """`buttons` names the actions that the reader has on the page."""
    found = []
    for reason, detail in attempt.review_reasons.items():
        if may_decide:
            what_to_do = _what_to_do(attempt, reason, buttons)
        else:
            what_to_do = [_("Pass this page to a colleague who may decide about payments.")]
        found.append(
            {
                "title": Reason(reason).label,
                "happened": _texts(attempt, reason)[0],
                "what_to_do": _join(what_to_do),
                "lookups": lookups(attempt, reason),
                "mismatch": in_words(detail) if reason == Reason.MISMATCH else "",
                # What is stored of the last two is not for staff: a used receipt, and the ids of sessions.
                "detail": "" if reason in (Reason.MISMATCH, Reason.REPLAYED, Reason.STRAY) else detail,
                "failed_refunds": attempt.read_refunds().filter(needs_review=True)
                if reason == Reason.REFUND_FAILED
                else [],
            }
        )
    return found


def _texts(attempt: PaymentAttempt, reason: str) -> tuple[Any, Any]:
    if reason == Reason.UNCONFIRMED and attempt.is_direct:
        return _EXTRA_UNCONFIRMED if _extra_payments(attempt) else _CLOSED_UNCONFIRMED
    return _REVIEWS[reason]


def _extra_payments(attempt: PaymentAttempt) -> list[BankSession]:
    """Those that are being verified only because their gateway would keep them anyway."""
    return [each for each in attempt.sessions_in(SessionState.VERIFYING) if each.pk != attempt.claim]


def lookups(attempt: PaymentAttempt, reason: str) -> list[Lookup]:
    match reason:
        case Reason.REFUND_UNCLEAR:
            return [look_up_refund(each) for each in attempt.pending_refunds()]
        case Reason.STRAY:
            undismissed = attempt.review_reasons[reason].split()
            sessions = [each for each in attempt.sessions if str(each.pk) in undismissed]
        case Reason.REPLAYED | Reason.DELIVERY_REFUSED:
            sessions = attempt.sessions_in(SessionState.TAKEN)
        case Reason.UNCLEAR:
            sessions = [each for each in attempt.sessions if each.pk == attempt.claim]
        case Reason.UNCONFIRMED:
            sessions = _extra_payments(attempt) or attempt.sessions_in(SessionState.CLOSED)
        case _:
            return []
    trusts_receipt = reason in (Reason.STRAY, Reason.DELIVERY_REFUSED)
    return [look_up_payment(each, trusts_receipt=trusts_receipt) for each in sessions]


def _what_to_do(attempt: PaymentAttempt, reason: str, buttons: Collection[str]) -> list[Any]:
    texts = _texts(attempt, reason)
    usual = texts[1]
    if reason in _ABOUT_MONEY and attempt.status == Status.COMPLETED:
        return _about_money_in_review(attempt, reason, buttons)
    if reason == Reason.REFUND_FAILED:
        return [_SETTLE_FIRST] if attempt.refunding_sum else [usual, _how_to_return(buttons)]
    if reason == Reason.REPLAYED and "accept" in buttons:
        return [usual, _("If it was paid there, accept the payment.")]
    if reason == Reason.REPLAYED:
        return [usual, _("If it was paid there, return it from the panel, and press “Mark refunded”.")]
    if reason == Reason.STRAY:
        return [*_earlier_notes(attempt), usual]
    if reason == Reason.UNCLEAR or texts is _CLOSED_UNCONFIRMED:
        unverified_goes_back = _(
            "Money is kept only if the panel shows it as verified or settled. Any other goes back by itself."
        )
        keeps_money = any(each.keeps_money for each in attempt.sessions)
        return [usual] if keeps_money else [usual, unverified_goes_back]
    if reason == Reason.UNLINKED and "link" not in buttons:
        return [
            _("It cannot be linked to this attempt. Settle it in OBH's dashboard, then dismiss the review.")
        ]
    if usual is _CHECK_OR_CLOSE or (usual is _FIND_AND_LINK and "link" not in buttons):
        close = _("Close this attempt, and the customer can pay again.")
        return [_CHECK_OR_CLOSE if "check" in buttons else close]
    return [usual]


def _about_money_in_review(attempt: PaymentAttempt, reason: str, buttons: Collection[str]) -> list[Any]:
    if Reason.REPLAYED in attempt.review_reasons:
        return [_("This money may never have arrived. Follow the advice under “Receipt used before”.")]
    if attempt.refunding_sum:
        return [_SETTLE_FIRST]
    if has_lost_its_order(attempt):
        advice: Any = _("The order has been deleted. Return this money to the customer.")
    elif any(each.pays_order for each in attempt.other_attempts()):
        advice = _("Another attempt pays this order. Return this money to the customer.")
    elif obstacle := staff.why_not_accept(attempt):
        return [obstacle]
    else:
        advice = _REVIEWS[reason][1] if reason == Reason.OBJECTION else _ACCEPT_OR_REFUND
    return [*_earlier_notes(attempt), advice, _how_to_return(buttons)]


def _how_to_return(buttons: Collection[str]) -> Any:
    if "send_refund" in buttons:
        return _("To return it, press “Refund through the gateway”.")
    return _("Once it has been returned outside this site, press “Mark refunded”.")


def _earlier_notes(attempt: PaymentAttempt) -> list[Any]:
    """Staff may have returned, from a panel, money that the shop only heard of afterwards."""
    noted = HistoryEntry.current().filter(attempt=attempt).exclude(note="")
    warning = _(
        "First read the notes in the history: staff dealt with this attempt before, "
        "and money that they have returned must not be returned again."
    )
    return [warning] if noted.filter(action__in=[Action.CLOSED, Action.DISMISSED]).exists() else []


_DIFFERENCE = re.compile(r"(\w+): (.*?) ≠ (.*?)(?:; (?=\w+: .* ≠ )|$)")
_DIFFERENCES = {
    "amount": _("The shop asked for %(ours)s, but the payment is for %(theirs)s."),
    "currency": _("The shop asked for the currency %(ours)s, but the payment is in %(theirs)s."),
    "environment": _("The shop expects the environment “%(ours)s”, but the payment's is “%(theirs)s”."),
    "external_order_id": _("The attempt's order id at OBH is %(ours)s, but the payment's is %(theirs)s."),
    "order_number": _("The shop sent the order number %(ours)s, but the payment's is %(theirs)s."),
}


def in_words(mismatch: str) -> str:
    """Turn what `models.attempt.differences` stored into sentences. Any other text gives none."""
    sentences = []
    for name, *values in _DIFFERENCE.findall(mismatch):
        if name == "amount":
            values = [in_both_units(int(each)) if each.isdecimal() else each for each in values]
        elif name == "environment":
            values = [{"live": gettext("Live"), "test": gettext("Test")}.get(each, each) for each in values]
        sentence = _DIFFERENCES.get(name, _("The shop expected %(ours)s, but the payment has %(theirs)s."))
        sentences.append(sentence % {"ours": values[0], "theirs": values[1]})
    return _join(sentences)


# What is true of the money.

_GOES_BACK = _("The bank returns any money that left the customer's account, so do not return it yourself.")
_UNREAD = _(
    "A result has come back, and the shop cannot read it until a developer mends this gateway's settings or code. "
    "The customer should not pay again."
)
_EXTRA = _(
    "It is said to be paid, and cannot pay the order. This gateway keeps it anyway, "
    "so the shop is confirming it, and will then put it before staff. Return nothing yet."
)
_HOSTED = {
    Status.STARTED: _("OBH has opened no payment yet, so nothing was charged."),
    Status.PENDING: _("The customer was sent to the gateway, and OBH has no result yet."),
    Status.REJECTED: _("OBH refused the request, and nothing was charged. The history says why."),
    Status.ABANDONED: _("The shop stopped waiting. Money that still arrives will be put before staff."),
}
_WHY = {
    Why.CANCELLED: _("The result that came back says that the customer cancelled."),
    Why.FAILED: _("The result that came back says that the payment failed."),
    Why.LAPSED: _("The gateway says that this payment was never made, or has gone back to the customer."),
    Why.DENIED: _("The result that came back said “paid”, but the gateway did not confirm it."),
    Why.LATE: _("The shop did not take this payment, since it came too late or after another."),
    Why.REFUSED: _("The shop's code refused this payment before the money was taken."),
    Why.RETURNED: _("It was not confirmed in time."),
}
#: The shop will not take their money unless it hears something new.
_UNVERIFIED = (SessionState.OPEN, SessionState.UNPAID, SessionState.UNTAKEN)


def summary(attempt: PaymentAttempt) -> str:
    """For an attempt that needs no review, or that pays its order all the same."""
    if attempt.refunded_at:
        return gettext("This money was returned to the customer. It does not pay the order.")
    if attempt.status == Status.COMPLETED:
        return _join(_with_money(attempt))
    if attempt.is_direct:
        return _join(_without_money(attempt))
    ended = _("The payment ended at OBH without any money being taken.")
    return str(_HOSTED.get(Status(attempt.status), ended))


def _with_money(attempt: PaymentAttempt) -> list[Any]:
    unheard = attempt.undelivered_signals().filter(signal=Event.COMPLETED).first()
    if unheard and unheard.last_error:
        failing = _("Paid, not yet fulfilled: the shop's code failed, and will be tried again. %(error)s")
        facts: list[Any] = [failing % {"error": unheard.last_error}]
    elif unheard:
        facts = [_("Paid, not yet fulfilled: the shop's code has not been told yet.")]
    elif attempt.is_trial:
        facts = [_("This was a trial payment, made with obh_check. It has no order.")]
    elif has_lost_its_order(attempt):
        facts = [_("This money was received for an order that has been deleted.")]
    elif attempt.pays_order:
        facts = [_("This payment pays its order.")]
    else:
        facts = [_("This money does not pay the order.")]

    if attempt.refunded_amount:
        facts.append(_("Refunded so far: %(amount)s.") % {"amount": rials(attempt.refunded_amount)})
    if attempt.refunding_sum:
        waiting = _("A refund of %(amount)s is waiting for the gateway's answer. Do not refund it again.")
        facts.append(waiting % {"amount": rials(attempt.refunding_sum)})
    if len(_visited(attempt)) > 1:
        facts.append(
            _(
                "The customer went to a gateway more than once. If they were charged twice, "
                "do not refund this payment: “Sessions” says what becomes of the other."
            )
        )
    return facts


def _without_money(attempt: PaymentAttempt) -> list[Any]:
    visited = _visited(attempt)
    if any(each.unread_callbacks for each in visited):
        return [_UNREAD]
    if attempt.claim:
        return [_("The customer has paid, and the shop is confirming it. They should not pay again.")]
    if _extra_payments(attempt):
        return [_EXTRA]
    if attempt.sessions_in(SessionState.CLOSED, SessionState.STRAY):
        return [_("Staff dealt with this payment outside the site. The history says what they found.")]
    if not visited:
        return [_("The customer has not been sent to a gateway, so nothing was charged.")]
    if attempt.is_open:
        taken = _("The customer was sent to the gateway, and the shop has taken no money so far.")
    else:
        taken = _("The shop did not take this payment.")
    return [taken, _fate(attempt, visited)]


def to_tell(attempt: PaymentAttempt) -> str:
    """For a customer who says that they paid, if whatever they did pay is sure to go back."""
    visited = _visited(attempt)
    if not visited or not all(
        each.state in _UNVERIFIED and not each.may_keep_money_unseen and not each.unread_callbacks
        for each in visited
    ):
        return ""
    if attempt.is_open:
        return gettext(
            "We have not confirmed a payment yet. If we do not, your bank returns the money by itself."
        )
    words = [
        _("We did not take this payment. Any money that left your account is returned by the bank itself.")
    ]
    others = attempt.other_attempts()
    if not (has_lost_its_order(attempt) or blocker(others) or any(each.is_open for each in others)):
        words.append(_("It is safe to pay again."))
    return _join(words)


def of_session(session: BankSession) -> str:
    if session.unread_callbacks:
        return str(_UNREAD)
    match session.state:
        case SessionState.TAKEN:
            return ""
        case SessionState.PAID:
            return gettext("It is said to be paid, and waits until another session is confirmed or denied.")
        case SessionState.VERIFYING if session.attempt.claim == session.pk:
            return gettext("It is said to be paid, and the shop is confirming it with the gateway.")
        case SessionState.VERIFYING:
            return str(_EXTRA)
        case SessionState.STRAY:
            return gettext("The gateway kept this extra payment. It is not in the books.")
        case SessionState.CLOSED:
            return gettext("The shop no longer asks about this payment. The history says why.")
    if session not in _visited(session.attempt):
        return gettext("The gateway opened this payment, and the customer was not sent to it.")
    if session.why:
        happened = _WHY[Why(session.why)]
    elif session.loss:
        happened = _("A result came back, but it could not be read.")
    else:
        happened = _(
            "The customer went to the gateway, and no result has come back. "
            "Without one, the shop never learns their card or the numbers on their receipt."
        )
    return _join([happened, _fate(session.attempt, [session])])


def _visited(attempt: PaymentAttempt) -> list[BankSession]:
    """The sessions in which the customer may have paid."""
    return [each for each in attempt.sessions if each.shown_at or each.called_back_at or each.loss]


def _fate(attempt: PaymentAttempt, unverified: list[BankSession]) -> Any:
    """What becomes of any money that was paid in these sessions."""
    may_be_kept = any(each.may_keep_money_unseen for each in unverified)
    if may_be_kept and (attempt.is_open or attempt.watch_until):
        return _(
            "This gateway keeps a payment even if the shop never confirms it. "
            "The shop may still learn of one, so return nothing yet."
        )
    if may_be_kept:
        return _(
            "This gateway keeps a payment even if the shop never confirms it, and the shop has stopped waiting. "
            "If the customer says that they paid, look in the gateway's panel for the numbers under “Sessions”."
        )
    if attempt.is_open and any(each.state != SessionState.UNTAKEN for each in unverified):
        return _("A payment may still be confirmed. If it is not, the bank returns it by itself.")
    return _GOES_BACK


def of_error(error: Exception) -> str:
    if isinstance(error, ReconciliationError):
        return str(error)
    if isinstance(error, ServiceRefused):
        text = gettext("The gateway refuses this shop. Give this to a developer: %(error)s")
    elif isinstance(error, ImproperlyConfigured):
        text = gettext("A setting is wrong. Give this to a developer: %(error)s")
    else:
        text = gettext("No clear answer came, so try again later. %(error)s")
    return text % {"error": error}


def _join(sentences: list[Any]) -> str:
    return " ".join(map(str, sentences))
