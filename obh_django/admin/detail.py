"""An attempt's own page."""

import json

from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext

from obh_django import dates
from obh_django.admin import columns, summaries
from obh_django.admin.deciding import DecidingAdmin
from obh_django.admin.guidance import Guide
from obh_django.admin.operations import OPERATIONS
from obh_django.admin.outcomes import naming_buttons
from obh_django.models import HistoryEntry, PaymentAttempt, Report, balance
from obh_django.services import orders, refunds


class DetailAdmin(DecidingAdmin):
    def detail_view(self, request: HttpRequest, object_id: int) -> HttpResponse:
        attempt = self._get(request, object_id)
        siblings = self.get_queryset(request).filter(order_id=attempt.order_id)
        others = list(siblings.exclude(pk=attempt.pk).order_by("number"))
        buttons = {
            name: operation.label_for(attempt)
            for name, operation in OPERATIONS.items()
            if self._may(request, operation) and not operation.obstacle(attempt)
        }
        guide = Guide(
            attempt=attempt,
            paid_by_another=any(other.pays_order for other in others),
            buttons=buttons,
            may_decide=self.has_reconcile_permission(request),
        )
        is_orphan = columns.has_lost_its_order(attempt)
        may_pay_again = not (is_orphan or orders.blocker(others) or any(each.is_open for each in others))
        context = {
            **columns.rows([attempt])[0],
            "summary": summaries.of_attempt(attempt),
            "to_tell": summaries.to_tell(attempt, may_pay_again=may_pay_again),
            "reviews": guide.reviews(),
            "buttons": buttons,
            "no_bank_refund": _why_only_by_hand(attempt) if "refund" in buttons else None,
            "order_link": None if is_orphan else columns.order_link(self.admin_site, request, attempt),
            "national_id": attempt.national_id and "*" * 7 + attempt.national_id[-3:],
            "sessions": [(each, summaries.of_session(each)) for each in attempt.read_sessions()],
            "refunds": balance.refunds(attempt),
            "left": balance.left(attempt),
            "report": Report.current().filter(attempt=attempt).first(),
            "others": columns.rows(others),
            "history": HistoryEntry.current().filter(attempt=attempt).select_related("refund"),
        }
        if body := bytes(attempt.request_body):
            context["stored_request"] = json.dumps(json.loads(body), indent=2, ensure_ascii=False)
        names = {"order": attempt.order_id, "number": dates.local_digits(attempt.number)}
        return self._render(
            request, "detail", gettext("Order %(order)s, attempt %(number)s") % names, **context
        )


def _why_only_by_hand(attempt: PaymentAttempt) -> str | None:
    """Why a bank that does make refunds cannot make this one."""
    if refunds.why_not_send(attempt):
        return None
    problem = refunds.why_the_bank_cannot(attempt, balance.left(attempt))
    return problem and naming_buttons(problem)
