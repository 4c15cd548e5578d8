"""From a button or a list's action, through its confirmation, to the decision."""

import re
from typing import Any

from django.contrib import admin, messages
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.core.exceptions import BadRequest, PermissionDenied
from django.db.models import Max
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import get_object_or_404
from django.utils.translation import gettext

from obh_django import dates
from obh_django.admin import columns, performing
from obh_django.admin.base import PagesAdmin
from obh_django.admin.finding import Attempts
from obh_django.admin.operations import OPERATIONS, Operation
from obh_django.models import HistoryEntry, PaymentAttempt, balance
from obh_django.text import redirect_target


def _as_action(operation: Operation) -> Any:
    @admin.action(description=operation.label, permissions=[operation.permission])
    def action(model_admin: "DecidingAdmin", request: HttpRequest, attempts: Attempts) -> HttpResponse | None:
        if request.POST.get("select_across", "0") == "0":
            # Without the filters: a rival's decision may since have taken a ticked row out of the list.
            ticked = request.POST.getlist(ACTION_CHECKBOX_NAME)
            attempts = model_admin.get_queryset(request).filter(pk__in=ticked)
        return model_admin.operate(request, operation, attempts)

    action.__name__ = operation.name
    return action


def _seen(request: HttpRequest) -> dict[int, int]:
    """Each attempt's version on the page where the decision began. Every later page passes it on."""
    pairs = re.findall(r"\b([0-9]{1,18}):([0-9]{1,9})\b", " ".join(request.POST.getlist("seen")))
    return {int(pk): int(version) for pk, version in pairs}


class DecidingAdmin(PagesAdmin):
    actions = [_as_action(operation) for operation in OPERATIONS.values()]

    def has_check_permission(self, request: HttpRequest) -> bool:
        return request.user.has_perm("obh_django.check_paymentattempt")

    def has_reconcile_permission(self, request: HttpRequest) -> bool:
        return request.user.has_perm("obh_django.reconcile_paymentattempt")

    def has_refund_permission(self, request: HttpRequest) -> bool:
        return request.user.has_perm("obh_django.refund_paymentattempt")

    def operation_view(self, request: HttpRequest, object_id: int, name: str) -> HttpResponse:
        attempt = self._get(request, object_id)
        if name not in OPERATIONS:
            raise Http404
        if not self._may(request, OPERATIONS[name]):
            raise PermissionDenied
        if request.method != "POST":  # Signing in again comes back here, without the form.
            messages.warning(request, gettext("Nothing was done just now. If you meant to act, start again."))
            return HttpResponseRedirect(self._url("change", attempt.pk))
        chosen = _seen(request) or [attempt.pk]
        response = self.operate(request, OPERATIONS[name], self.get_queryset(request).filter(pk__in=chosen))
        return response or HttpResponseRedirect(self._back(request, attempt))

    def operate(self, request: HttpRequest, operation: Operation, selection: Attempts) -> HttpResponse | None:
        """Return the page that asks for confirmation, or None once the messages say what was done."""
        attempts = list(selection[: operation.most + 1])
        if len(attempts) <= operation.most:
            if operation.warning and attempts:
                return self._confirm(request, operation, attempts)
            performing.perform(request, operation, attempts)
        elif operation.warning:
            problem = gettext("Select no more than %(count)s for this action.")
            messages.error(request, problem % {"count": dates.local_digits(operation.most)})
        else:
            performing.leave_rest(request, operation, selection)
        return None

    def _confirm(
        self, request: HttpRequest, operation: Operation, attempts: list[PaymentAttempt]
    ) -> HttpResponse | None:
        seen, is_confirmed = _seen(request), "confirm" in request.POST
        if is_confirmed and any(attempt.pk not in seen for attempt in attempts):
            raise BadRequest("The confirmation does not say which version was shown.")
        seen = {attempt.pk: seen.get(attempt.pk, attempt.version) for attempt in attempts}
        obstacles = [performing.obstacle(operation, attempt, seen[attempt.pk]) for attempt in attempts]
        newest = HistoryEntry.current().aggregate(pk=Max("pk", default=0))["pk"]
        initial = {"since": newest, "note": request.POST.get("note", "")}
        form = operation.form(request.POST if is_confirmed else None, attempts, initial=initial)

        # After a double click the form no longer fits the attempt, and `perform` says what the first click did.
        if is_confirmed and (form.is_valid() or all(obstacles)):
            performing.perform(request, operation, attempts, seen, form)
            return None
        if all(obstacles):
            messages.error(request, " ".join(sorted(set(filter(None, obstacles)))))
            return None
        context = {
            "operation": operation,
            "form": form,
            "rows": list(zip(columns.rows(attempts), obstacles, strict=True)),
            "has_claim": any(attempt.claimed_at for attempt in attempts),
            "has_pending_refund": any(balance.pending_refunds(attempt).exists() for attempt in attempts),
            "owed": sum(map(balance.owed, attempts)),
            "reasons": {reason for attempt in attempts for reason in attempt.review_reasons},
            # A row that is shown as skipped stays so, even if its obstacle goes away.
            "seen": " ".join(
                f"{pk}:{seen[pk]}" for pk, problem in zip(seen, obstacles, strict=True) if not problem
            ),
            "target": self._url("operate", attempts[0].pk, operation.name),
            "back": self._back(request, attempts[0]),
            **operation.preview(attempts[0], request.POST),
        }
        return self._render(request, operation.template, operation.label, **context)

    def _back(self, request: HttpRequest, attempt: PaymentAttempt) -> str:
        """The page where the decision began."""
        the_list, back = self._url("changelist"), request.POST.get("next", "")
        if back.startswith(the_list) and redirect_target(back):
            return back
        return request.get_full_path() if request.path == the_list else self._url("change", attempt.pk)

    def _get(self, request: HttpRequest, object_id: int) -> PaymentAttempt:
        if not self.has_view_permission(request):
            raise PermissionDenied
        attempt: PaymentAttempt = get_object_or_404(self.get_queryset(request), pk=object_id)
        return attempt

    def _may(self, request: HttpRequest, operation: Operation) -> bool:
        return bool(getattr(self, f"has_{operation.permission}_permission")(request))
