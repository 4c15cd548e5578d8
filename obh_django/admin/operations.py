"""What staff can do to an attempt. The list's actions and the detail page's buttons are both made from this."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from django.contrib import messages
from django.core.exceptions import ImproperlyConfigured
from django.http import HttpRequest
from django.utils import timezone
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from obh_django import services
from obh_django.admin.finding import Attempts
from obh_django.exceptions import CheckoutError, ReconciliationError
from obh_django.logs import log
from obh_django.models import PaymentAttempt
from obh_django.services import reconciliation, refunds
from obh_django.services.decisions import Obstacle
from obh_django.services.delivery import undelivered
from obh_django.services.settling import ASKABLE

MAX_CHECKED_AT_ONCE = 20
MAX_DECIDED_AT_ONCE = 100
#: With one slow call on top, this stays below a web server's 30 s.
SECONDS_PER_REQUEST = 15
EXPECTED_ERRORS = (CheckoutError, ImproperlyConfigured)


@dataclass(frozen=True, kw_only=True)
class Operation:
    name: str
    label: Any
    permission: str
    obstacle: Obstacle
    run: Callable[..., object]
    #: What confirming will do. An operation that has one asks first, and takes a note.
    warning: Any = None


OPERATIONS = {
    operation.name: operation
    for operation in [
        Operation(
            name="check",
            label=_("Check with OBH"),
            permission="check",
            obstacle=reconciliation.why_not_check,
            run=lambda attempt, user, version: reconciliation.check_now(attempt, user=user),
        ),
        Operation(
            name="link",
            label=_("Link a payment"),
            permission="reconcile",
            obstacle=reconciliation.why_not_link,
            run=services.link_payment,
            warning=_(
                "The payment becomes this attempt's for good. If it is completed, it may pay the order at once."
            ),
        ),
        Operation(
            name="close",
            label=_("Close the attempt"),
            permission="reconcile",
            obstacle=reconciliation.why_not_close,
            run=services.close_attempt,
            warning=_(
                "The shop stops waiting, and the customer can pay again. Money that still arrives comes back to staff."
            ),
        ),
        Operation(
            name="accept",
            label=_("Accept the payment"),
            permission="reconcile",
            obstacle=reconciliation.why_not_accept,
            run=services.accept_payment,
            warning=_("This money will pay its order, and the shop will fulfil it."),
        ),
        Operation(
            name="refund",
            label=_("Mark refunded"),
            permission="reconcile",
            obstacle=refunds.why_not_refund,
            run=services.mark_refunded,
            warning=_(
                "This moves no money, and cannot be undone. Return the money first, then record it here."
            ),
        ),
        Operation(
            name="dismiss",
            label=_("Dismiss unlinked money"),
            permission="reconcile",
            obstacle=reconciliation.why_not_dismiss,
            run=reconciliation.dismiss_review,
            warning=_(
                "The reported payment stays out of this shop's books. Say in the note what became of it."
            ),
        ),
        Operation(
            name="deliver",
            label=_("Deliver the signal now"),
            permission="reconcile",
            obstacle=reconciliation.why_not_deliver,
            run=lambda attempt, user, version: reconciliation.deliver_now(attempt, user=user),
        ),
    ]
}


def explain(error: Exception) -> str:
    if isinstance(error, ReconciliationError):
        return str(error)
    return gettext("OBH could not be asked, so nothing changed. %(error)s") % {"error": error}


def perform(
    request: HttpRequest,
    operation: Operation,
    attempts: Sequence[PaymentAttempt],
    versions: dict[int, int] | None = None,
    **arguments: str,
) -> None:
    """Carry on past a bad row, and report the counts."""
    deadline = time.monotonic() + SECONDS_PER_REQUEST
    done: Counter[str] = Counter()
    problems: Counter[str] = Counter()
    for index, attempt in enumerate(attempts):
        if time.monotonic() > deadline:
            leave_rest(
                request, operation, PaymentAttempt.current().filter(pk__in=[a.pk for a in attempts[index:]])
            )
            break
        try:
            if versions is None and (obstacle := operation.obstacle(attempt)):
                raise ReconciliationError(obstacle)
            operation.run(attempt, user=request.user, version=(versions or {}).get(attempt.pk), **arguments)
            attempt.reload()
            done[gettext("Needs review") if attempt.needs_review else attempt.get_status_display()] += 1
        except EXPECTED_ERRORS as error:
            problems[explain(error)] += 1
        except Exception:
            log(logging.ERROR, f"The admin could not {operation.name}", attempt, exc_info=True)
            problems[gettext("An unexpected error was logged.")] += 1

    if done:
        now = ", ".join(f"{state} ({count})" for state, count in done.items())
        report = gettext("%(action)s: %(count)s done. Now: %(states)s.")
        messages.success(request, report % {"action": operation.label, "count": done.total(), "states": now})
    for problem, count in problems.items():
        report = gettext("%(action)s: %(count)s not done. %(problem)s")
        messages.error(request, report % {"action": operation.label, "count": count, "problem": problem})


def leave_rest(request: HttpRequest, operation: Operation, attempts: Attempts) -> None:
    """Deal with attempts that one request has no time for."""
    now = timezone.now()
    if operation.name == "check":
        count = attempts.filter(ASKABLE).order_by().update(check_at=now)
    elif operation.name == "deliver":
        count = undelivered().filter(attempt__in=attempts).update(deliver_at=now)
    else:
        messages.warning(
            request,
            gettext("Time ran out, and %(count)s were not done. Select them again.")
            % {"count": attempts.count()},
        )
        return
    messages.info(
        request,
        gettext("Too many for one request: %(count)s were left for retry-pending, which takes them next.")
        % {"count": count},
    )
