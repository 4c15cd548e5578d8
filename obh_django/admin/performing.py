"""Runs an operation on the chosen attempts, and tells staff what came of it."""

import logging
import time
from collections import Counter
from collections.abc import Mapping, Sequence

from django.contrib import messages
from django.http import HttpRequest
from django.utils import timezone
from django.utils.translation import gettext

from obh_django import dates
from obh_django.admin import outcomes
from obh_django.admin.finding import Attempts
from obh_django.admin.forms import DecisionForm
from obh_django.admin.operations import Operation
from obh_django.admin.outcomes import EXPECTED_ERRORS, Told
from obh_django.logs import log
from obh_django.models import HistoryEntry, PaymentAttempt
from obh_django.models.queries import ASKABLE
from obh_django.services.outbox import undelivered

#: With one slow call on top, this stays below a web server's 30 s.
SECONDS_PER_REQUEST = 15


def obstacle(operation: Operation, attempt: PaymentAttempt, version: int) -> str | None:
    if attempt.version != version:
        return outcomes.changed(attempt)
    problem = operation.obstacle(attempt)
    return problem and outcomes.naming_buttons(problem)


def perform(
    request: HttpRequest,
    operation: Operation,
    attempts: Sequence[PaymentAttempt],
    seen: Mapping[int, int] | None = None,
    form: DecisionForm | None = None,
) -> None:
    """Carry on past a bad row, and give one message for each kind of result."""
    deadline = time.monotonic() + SECONDS_PER_REQUEST
    results: Counter[Told] = Counter()
    for index, attempt in enumerate(attempts):
        if time.monotonic() > deadline:
            rest = PaymentAttempt.current().filter(pk__in=[each.pk for each in attempts[index:]])
            leave_rest(request, operation, rest)
            break
        try:
            results[
                _run(request, operation, attempt, (seen or {}).get(attempt.pk, attempt.version), form)
            ] += 1
        except Exception:
            log(logging.ERROR, f"The admin could not {operation.name}", attempt, exc_info=True)
            results[messages.ERROR, gettext("An unexpected error was logged.")] += 1

    for (level, text), count in results.items():
        if len(attempts) > 1:
            counts = {"count": dates.local_digits(count), "total": dates.local_digits(len(attempts))}
            text = gettext("%(count)s of %(total)s: %(result)s") % {**counts, "result": text}
        messages.add_message(request, level, text)


def _run(
    request: HttpRequest,
    operation: Operation,
    attempt: PaymentAttempt,
    version: int,
    form: DecisionForm | None,
) -> Told:
    problem = obstacle(operation, attempt, version)
    try:
        if not problem:
            operation.run(
                attempt, user=request.user, **({**form.arguments(), "version": version} if form else {})
            )
    except EXPECTED_ERRORS as error:
        problem = outcomes.explain(error)
    attempt.reload()
    # The second request of a double click is refused, but its page is the one that staff see.
    entry = _record_of(request, operation, attempt, form) if form else None
    if problem and not form and (reason := obstacle(operation, attempt, attempt.version)):
        return outcomes.nothing_to_do(attempt, reason)
    if problem and not entry:
        return messages.ERROR, problem
    return outcomes.after(
        operation.name, attempt, entry.refund if entry else None, has_changed=attempt.version != version
    )


def _record_of(
    request: HttpRequest, operation: Operation, attempt: PaymentAttempt, form: DecisionForm
) -> HistoryEntry | None:
    """The entry that this very form made, in this request or in an earlier one."""
    if (since := form.cleaned_data.get("since")) is None:
        return None
    entries = (
        HistoryEntry.current()
        .select_related("refund__attempt")
        .filter(
            attempt=attempt, pk__gt=since, action__in=operation.recorded_as, actor=request.user.get_username()
        )
    )
    return next(filter(form.could_have_made, entries), None)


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
            % {"count": dates.local_digits(attempts.count())},
        )
        return
    messages.info(
        request,
        gettext("Too many for one request: %(count)s were left for retry-pending, which takes them next.")
        % {"count": dates.local_digits(count)},
    )
